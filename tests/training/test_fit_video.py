import av
import cv2
import numpy as np
import pytest

from roadcast.codec import Codec, read_stream
from roadcast.demo.scene import draw_road
from roadcast.training.origins import read_origins
from tests.training.drawn import command

FRAMES = [cv2.resize(draw_road(n / 10), (320, 192), interpolation=cv2.INTER_AREA) for n in range(12)]


@pytest.fixture
def clip(tmp_path):
    with av.open(path := tmp_path / "drive.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, width=320, height=192)
        for rgb in FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        container.mux(stream.encode(None))
    return path


def played(codec, streams):
    return np.mean(
        [cv2.PSNR(*pair) for pair in zip(FRAMES, map(codec.video_decoder().decode, streams), strict=True)]
    )


def test_a_fitted_model_codes_video_resumes_and_reads_what_its_start_wrote(clip, tmp_path, monkeypatch):
    monkeypatch.setattr("roadcast.training.linear_transform._LAP_STEPS", 5)
    model, options = tmp_path / "model", ("--fit-frames", 48, "--filter-steps")
    command("fit-video", clip, "-o", model, *options, 2)
    tables, filter_ = (
        (model / "video" / name).read_bytes() for name in ("quantizer.npz", "post_filter.onnx")
    )
    command("fit-video", clip, "-o", model, *options, 4)
    assert (model / "video/quantizer.npz").read_bytes() == tables
    assert (model / "video/post_filter.onnx").read_bytes() != filter_
    assert clip.name in {origin.source for origin in read_origins(model, ["video"])["video"]}

    fitted, shipped = Codec.load(model), Codec.load()
    own, earlier = (list(map(codec.video_encoder().encode, FRAMES)) for codec in (fitted, shipped))
    assert read_stream(own[1]).header.model_id not in shipped.readable_ids
    assert played(fitted, own) > 26 and played(fitted, earlier) == played(shipped, earlier)
