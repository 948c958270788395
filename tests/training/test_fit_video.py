from roadcast.codec import Codec, read_stream
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.training.origins import read_origins
from tests.training.drawn import as_video, command, drive, played_psnr, write_clip


def test_a_fitted_model_codes_video_and_reads_what_its_start_wrote(tmp_path):
    frames, model = drive(0, 15), tmp_path / "model"
    clip = write_clip(tmp_path / "drive.mp4", frames)
    command("fit-video", clip, "-o", model, "--fit-frames", 48, "--filter-steps", 2, "--keep-new")
    file = "video/post_filter.onnx"
    assert (model / file).read_bytes() != (SHIPPED_MODEL / file).read_bytes()
    sources = {origin.source for origin in read_origins(model, ["video"])["video"]}
    assert {clip.name, "a drive (Udacity)"} <= sources, "the filter went on from the shipped one"

    fitted, shipped = Codec.load(model), Codec.load()
    own, earlier = as_video(fitted, frames), as_video(shipped, frames)
    assert read_stream(own[1]).header.model_id not in shipped.readable_ids
    assert played_psnr(fitted, frames, own) > 26
    assert played_psnr(fitted, frames, earlier) == played_psnr(shipped, frames, earlier)
