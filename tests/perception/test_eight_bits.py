import cv2
import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from roadcast.cli.detector import app
from roadcast.inference.overflow import products_overflow
from roadcast.inference.quantization import in_eight_bits
from roadcast.inference.sessions import open_session
from roadcast.media.pictures import write_picture
from roadcast.perception import Detector, DetectorError
from roadcast.perception.yolo import calibration
from tests.perception.small_yolo import SIZE, small_yolo


def blotches(seed):
    noise = np.random.default_rng(seed).integers(256, size=(12, 16, 3), dtype=np.uint8)
    return cv2.resize(noise, SIZE[::-1])


PICTURES = [blotches(seed) for seed in range(12)]


@pytest.fixture
def exact(tmp_path):
    onnx.save(small_yolo(), tmp_path / "float.onnx")
    return Detector.load(tmp_path / "float.onnx")


def score_error(quick, exact, rgb):
    """Root mean square over all cells and classes, as a share of the scores' own spread."""
    ours, theirs = (detector.candidates(rgb, 1e-9).class_scores for detector in (quick, exact))
    return np.sqrt(np.mean((ours - theirs) ** 2)) / theirs.std(0).mean()


def test_the_command_writes_a_detector_that_runs_in_8_bits_and_scores_alike(exact, tmp_path):
    for index, rgb in enumerate(PICTURES):
        write_picture(tmp_path / f"{index}.png", rgb)
    arguments = ["quantize", tmp_path, "--detector", exact.path, "-o", tmp_path / "8.onnx"]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0

    quick = Detector.load(tmp_path / "8.onnx")
    for rgb in (blotches(99), blotches(99)[:40]):
        assert 0 < score_error(quick, exact, rgb) < 0.2
    graph = onnx.load(quick.path).graph
    kernels = [each for each in graph.initializer if len(each.dims) == 4]
    assert [each.data_type for each in kernels].count(onnx.TensorProto.INT8) == 4
    assert quick.letterbox(blotches(99)[:40])[0].shape == (64, SIZE[1], 3)  # the sparse head still applies
    with pytest.raises(DetectorError, match="in 8 bits already"):
        calibration.quantize(quick, PICTURES, tmp_path / "again.onnx")


def test_no_sum_saturates_on_this_processor():
    """The largest weights on the largest activations."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]> g (float[1, 64, 8, 8] x) => (float[1, 32, 8, 8] y)
        { sum = Conv<kernel_shape = [1, 1]>(x, w, b) y = Identity(sum) }"""
    )
    for name, values in {"w": np.ones((32, 64, 1, 1), np.float32), "b": np.zeros(32, np.float32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    model.graph.node[0].name, feed = "conv", {"x": np.ones((1, 64, 8, 8), np.float32)}
    quick = in_eight_bits(model, ["conv"], [feed], {}, weight_bits=8)
    assert (
        max(onnx.numpy_helper.to_array(each).max() for each in quick.graph.initializer if each.dims[1:])
        == 127
    )
    (sums,) = open_session(quick.SerializeToString(), wide_products=products_overflow()).run(None, feed)
    np.testing.assert_allclose(sums, 64, rtol=0.01)


def test_nothing_is_written_or_replaced_unless_the_result_is_sound(exact, tmp_path, monkeypatch):
    out, before = tmp_path / "8.onnx", exact.path.read_bytes()
    with pytest.raises(ValueError, match="must be a new file"):
        calibration.quantize(exact, PICTURES, exact.path)
    with pytest.raises(ValueError, match="at least 8 pictures"):
        calibration.quantize(exact, PICTURES[:3], out)
    monkeypatch.setattr(calibration, "_SURE_SCORE", 0.999999)
    with pytest.raises(ValueError, match="sure of nothing"):
        calibration.quantize(exact, PICTURES, out)
    monkeypatch.setattr(calibration, "_SURE_SCORE", 0.4)
    monkeypatch.setattr(calibration, "MIN_SCORE", 0.999999)
    with pytest.raises(ValueError, match="finds 0 of"):
        calibration.quantize(exact, PICTURES, out)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_long_video_is_sampled_from_end_to_end():
    kept = calibration._spread(range(1000))
    assert 32 < len(kept) <= 64 and kept[-1] > 950 and len(set(np.diff(kept))) == 1
