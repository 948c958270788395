import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import cv2
import numpy as np
import pytest

from roadcast.codec import MAX_DEPTH, Codec, read_stream
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.demo.scene import draw_road
from roadcast.inference.sessions import BoundSession, ProviderError
from roadcast.media.pictures import list_pictures, read_picture

SIZE = (360, 480, 3)


def writing():
    rgb = np.full(SIZE, 250, np.uint8)
    for row in range(6):
        cv2.putText(rgb, "no road here", (10, 50 + 55 * row), 0, 1.8, (40 * row, 0, 200), 3)
    return rgb


PICTURES = {
    "road": lambda: draw_road(1.0),
    "black": lambda: np.zeros(SIZE, np.uint8),
    "white": lambda: np.full(SIZE, 255, np.uint8),
    "magenta": lambda: np.full(SIZE, (255, 0, 255), np.uint8),
    "noise": lambda: np.random.default_rng(0).integers(256, size=SIZE, dtype=np.uint8),
    "writing": writing,
}


def error(a, b):
    return np.square(a.astype(float) - b).mean()


@pytest.mark.parametrize("focus", [True, False])
@pytest.mark.parametrize("name", PICTURES)
def test_size_and_quality_never_fall_with_depth(codec, name, focus):
    rgb = PICTURES[name]()
    data = codec.encode(rgb, MAX_DEPTH, focus=focus)
    errors = [error(rgb, codec.decode(data, depth)) for depth in codec.depths]
    assert read_stream(data).depth == len(errors) == MAX_DEPTH
    assert all(later <= earlier for earlier, later in pairwise(errors)), errors
    assert errors[-1] < max(rgb.std((0, 1)).mean() ** 2, 3**2)  # better than its mean, or within 3 levels


def test_the_first_layers_of_a_deep_stream_are_the_shallow_stream(codec, road):
    deep = codec.encode(road, MAX_DEPTH)
    for depth in (1, 4, 9, 16, 18):
        shallow = codec.encode(road, depth)
        assert shallow == deep[: read_stream(deep).layer_ends[depth - 1]]
        assert (codec.decode(deep[: len(shallow) + 20]) == codec.decode(deep, depth)).all()


@pytest.mark.parametrize(
    "size", [(1, 1), (1, 700), (33, 2), (240, 320), (719, 1279), (1280, 720), (1080, 1920), (2160, 3840)]
)
def test_a_picture_comes_back_at_its_own_size(codec, road, size):
    rgb = cv2.resize(road, size[::-1], interpolation=cv2.INTER_AREA)
    decoded = codec.decode(codec.encode(rgb, 8))
    assert (decoded.shape, decoded.dtype, decoded.flags.c_contiguous) == (rgb.shape, np.uint8, True)
    assert cv2.PSNR(rgb, decoded) > 26


@pytest.mark.parametrize("name", PICTURES)
def test_max_bytes_is_kept_and_nearly_filled(codec, name):
    rgb = PICTURES[name]()
    for limit in (64, 65, 100, 150, 333, 1000, 1011, 4000, 20_000, 100_000):
        data = codec.encode(rgb, max_bytes=limit)
        assert len(data) <= limit
        assert len(data) >= 0.9 * limit or read_stream(data).depth >= 16
        assert codec.decode(data).shape == rgb.shape
    assert len(codec.encode(rgb, max_bytes=32)) <= 32


def test_depth_and_max_bytes_both_hold(codec, road):
    assert codec.encode(road, 2, max_bytes=50_000) == codec.encode(road, 2)
    assert 900 <= len(codec.encode(road, 16, max_bytes=1000)) <= 1000


def test_boxes_and_masks_draw_the_bytes_to_themselves(codec):
    rgb = np.tile(writing(), (2, 2, 1))
    mask = np.zeros(rgb.shape[:2], bool)
    mask[64:256, 128:384] = True
    by_box = codec.encode(rgb, max_bytes=3000, focus=[(128, 64, 384, 256)])
    assert by_box == codec.encode(rgb, max_bytes=3000, focus=mask)
    focused, even = codec.decode(by_box), codec.decode(codec.encode(rgb, max_bytes=3000, focus=False))
    assert error(rgb[mask], focused[mask]) < 0.6 * error(rgb[mask], even[mask])


def test_real_frames_keep_their_size_and_their_road_users_are_found(codec, shared):
    frames = [read_picture(path) for path in list_pictures(shared / "data/bdd100k/val")[::6]]
    streams = [codec.encode(rgb, 4, focus=False) for rgb in frames]
    assert 3500 < np.mean([len(data) for data in streams]) < 4500
    assert (
        np.mean([cv2.PSNR(rgb, codec.decode(data)) for rgb, data in zip(frames, streams, strict=True)]) > 28
    )
    assert all(len(data) < codec.fixed_length_bytes(data) for data in streams)
    importance = np.mean([codec.importance(rgb) for rgb in frames], 0)
    assert importance[9:14].mean() > 5 * importance[:3].mean()


def test_threads_change_nothing(codec, road):
    data = codec.encode(road)
    assert np.abs(Codec.load(threads=2).decode(data).astype(int) - codec.decode(data)).max() <= 1
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(codec.encode, [road] * 6)) == {data}


def test_a_strided_or_read_only_picture_is_the_same_picture(codec, road):
    view = road[::2, ::-2, ::-1]
    frozen = np.frombuffer(view.tobytes(), np.uint8).reshape(view.shape)
    assert codec.encode(view) == codec.encode(frozen)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"depth": 0}, "depth"),
        ({"depth": MAX_DEPTH + 1}, "depth"),
        ({"depth": 2.5}, "depth"),
        ({"max_bytes": 5}, "max_bytes"),
        ({"focus": "yes"}, "focus"),
        ({"focus": None}, "focus"),
        ({"focus": [[0, 0, np.nan, 1]]}, "finite"),
        ({"focus": [[9, 0, 1, 1]]}, "x1 <= x2"),
        ({"focus": np.ones((3, 5))}, "8 x 8 mask"),
        ({"focus": np.full((8, 8), 255)}, "from 0 to 1"),
        ({"rgb": np.zeros((8, 8), np.uint8)}, "height x width x 3"),
        ({"rgb": np.zeros((8, 8, 3))}, "uint8"),
        ({"rgb": np.zeros((0, 8, 3), np.uint8)}, "empty"),
        ({"rgb": np.zeros((1, 20_000, 3), np.uint8)}, "limit"),
        ({"rgb": "road.jpg"}, "NumPy array"),
    ],
)
def test_bad_arguments_name_the_cause(codec, options, cause):
    with pytest.raises(ValueError, match=cause):
        codec.encode(**{"rgb": np.zeros((8, 8, 3), np.uint8)} | options)


def test_a_changed_or_missing_model_is_refused(tmp_path, road):
    with pytest.raises(ValueError, match="not a model folder"):
        Codec.load(tmp_path)
    model = shutil.copytree(SHIPPED_MODEL, tmp_path / "model")
    (model / "even/quantizer.npz").write_bytes(b"other tables")
    with pytest.raises(ValueError, match="changed after export"):
        Codec.load(model).encode(road, focus=False)


def test_cuda_is_refused_where_there_is_none():
    import onnxruntime

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this ONNX Runtime has CUDA")
    with pytest.raises(ProviderError, match="gpu extra"):
        Codec.load(provider="cuda")


def test_the_gpu_path_gives_the_same_pictures_with_the_cpu_as_its_device(codec, road, monkeypatch):
    def bound(path, **_):
        return BoundSession("cpu", path)

    def pictures(codec):
        encoder, decoder = codec.video_encoder(), codec.video_decoder()
        return [decoder.decode(encoder.encode(rgb)) for rgb in (road, road, road[:200, :300])]

    expected = pictures(codec)
    monkeypatch.setattr("roadcast.codec.model.open_session", bound)
    assert all(cv2.PSNR(*pair) > 45 for pair in zip(pictures(Codec.load()), expected, strict=True))


def test_the_codec_runs_without_torch():
    script = (
        "import sys; from roadcast.codec import Codec; Codec.load().warm_up(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_the_shipped_model_is_small_enough_for_a_wheel_under_25_mb():
    assert sum(file.stat().st_size for file in SHIPPED_MODEL.rglob("*.*")) < 23.5e6


def test_importing_the_codec_leaves_opencvs_threads_alone():
    script = "import cv2; cv2.setNumThreads(3); from roadcast.codec import Codec; print(cv2.getNumThreads())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "3\n"
