"""The sparse head, on small networks of YOLO's form that need no torch."""

import numpy as np
import onnx
import pytest

from roadcast.inference.sessions import open_session
from roadcast.perception import Detector, DetectorError
from roadcast.perception.yolo.network import as_planes
from roadcast.perception.yolo.sparse_head import with_sparse_head
from tests.perception.small_yolo import SIZE, small_yolo

RGB = np.random.default_rng(0).integers(256, size=(*SIZE, 3), dtype=np.uint8)


def raw_output(model):
    return open_session(model.SerializeToString()).run(None, {"images": as_planes(RGB)})[0][0]


def load(model, folder):
    onnx.save(model, folder / "a.onnx")
    return Detector.load(folder / "a.onnx")


UNKNOWN_HEADS = [{"activation": "Tanh"}, {"box_groups": 4}]


@pytest.mark.parametrize("form", [{}, {"bins": 1}, {"stride": 4}, {"opset": 19}, *UNKNOWN_HEADS], ids=str)
def test_the_boxes_are_those_of_the_graph_as_it_was_written(form, tmp_path):
    model = small_yolo(**form)
    before = model.SerializeToString()
    assert (with_sparse_head(model, SIZE) is None) == (form in UNKNOWN_HEADS)
    assert model.SerializeToString() == before

    expected = raw_output(model).T
    best = np.sort(expected[:, 4:].max(1))
    widest = np.diff(best)[5:-5].argmax() + 5  # a floor far from every score, so that rounding cannot matter
    floor = float(best[widest : widest + 2].mean())
    expected = expected[expected[:, 4:].max(1) > floor]
    found = load(model, tmp_path).candidates(RGB, floor)
    centres, halves = expected[:, :2], expected[:, 2:4] / 2
    np.testing.assert_allclose(found.boxes, np.hstack([centres - halves, centres + halves]), atol=0.01)
    np.testing.assert_allclose(found.class_scores, expected[:, 4:], atol=1e-4)


@pytest.mark.parametrize("bins", [1, 16])
def test_a_picture_in_which_no_cell_scores(bins, tmp_path):
    """Every matrix of the box branch is then empty."""
    assert not len(load(small_yolo(bins=bins), tmp_path).detect(RGB * 0, 0.99))


@pytest.mark.parametrize(
    ("form", "rows"), [({}, 32), ({"reshapes": True}, SIZE[0]), ({"upsampling": "sizes"}, SIZE[0])], ids=str
)
def test_a_graph_that_holds_its_size_is_fed_that_size(form, rows, tmp_path):
    detector = load(small_yolo(**form), tmp_path)
    wide = RGB[:24]
    assert detector.letterbox(wide)[0].shape == (rows, SIZE[1], 3)
    assert len(detector.detect(wide, 0.01))
    assert len(detector.detect(np.rot90(wide), 0.01))


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"head": "RTDETRDecoder"}, "not a YOLO"),
        ({"task": "segment"}, "not a YOLO"),
        ({"names": "{0: 'a'}"}, "boxes"),
    ],
)
def test_a_file_whose_output_would_be_misread_is_refused(metadata, message, tmp_path):
    with pytest.raises(DetectorError, match=message):
        load(small_yolo(activation="Tanh", **metadata), tmp_path).warm_up()
