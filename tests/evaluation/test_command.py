import json

import numpy as np
import pytest
from typer.testing import CliRunner

from roadcast.cli.main import app
from roadcast.codec import Codec
from roadcast.evaluation.measures import psnr_db
from roadcast.media.pictures import write_picture
from roadcast.media.sources import frames
from roadcast.media.video import VideoWriter
from tests.evaluation.scenes import HEIGHT, WIDTH, scene, write_scenes
from tests.perception.tiny_detector import write_tiny_detector

QUICK = ("--measures", "detection,psnr")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("ROADCAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ROADCAST_DETECTOR", str(write_tiny_detector(tmp_path / "tiny.onnx", (HEIGHT, WIDTH))))
    return write_scenes(tmp_path / "data")


def run(*arguments):
    return CliRunner().invoke(app, ["eval", *map(str, arguments)], catch_exceptions=False).stdout


def report(*arguments):
    return json.loads(run(*arguments, "--json"))


def test_our_rows_hold_the_real_streams_and_meet_the_peers(data, tmp_path):
    text = run(data, "--depths", "2,4,8", "--peers", "jpeg,hevc-roi", *QUICK, "-o", tmp_path / "out")
    found = json.loads((tmp_path / "out/results.json").read_text())
    codec, pictures = Codec.load(), [scene(index)[0] for index in range(3)]
    for variant, focus in (("focus on", True), ("focus off", False)):
        [row] = [row for row in found["rows"] if (row["variant"], row["level"]) == (variant, 4)]
        streams = [codec.encode(rgb, 4, focus=focus) for rgb in pictures]
        assert row["frame_bytes"] == [len(stream) for stream in streams]
        assert row["bits_per_pixel"] == pytest.approx(8 * row["size_bytes"] / (WIDTH * HEIGHT))
        assert row["psnr_db"] == pytest.approx(
            np.mean(list(map(psnr_db, pictures, map(codec.decode, streams))))
        )
    assert (found["original"]["vehicle_ap50"], found["original"]["person_ap50"]) == (1, 1)
    assert {one["rival"] for one in found["comparisons"] if one["headline"]} == {
        "best peer",
        "jpeg",
        "hevc-roi",
    }
    assert "over depths 2, 4 and 8" in text
    assert found["comparisons"][0]["support"] == {"objects": 3, "segments": 3}
    page = (tmp_path / "out/report.html").read_text()
    assert page.count('src="data:') == page.count("src=") == 3 * 3


def test_a_cached_run_equals_a_fresh_one(data):
    options = (data, "--depths", "none", "--peers", "jpeg", "--measures", "detection,psnr,ssim")
    first = report(*options)
    assert report(*options) == first
    untimed = {"encode_ms": 0, "decode_ms": 0}
    fresh = report(*options, "--no-cache")
    assert [row | untimed for row in fresh["rows"]] == [row | untimed for row in first["rows"]]


def test_the_cache_never_hides_a_change_to_our_codec(data, monkeypatch):
    options = (data, "--depths", "4", "--peers", "none", "--measures", "detection,psnr,scene")
    before, decode = report(*options), Codec.decode
    monkeypatch.setattr(Codec, "decode", lambda *arguments: 0 * decode(*arguments))
    after = report(*options)
    assert after["rows"][0]["psnr_db"] < before["rows"][0]["psnr_db"] - 3
    assert after["rows"][0]["vehicle_ap50"] < before["rows"][0]["vehicle_ap50"]
    assert after["scene"] == report(*options, "--no-cache")["scene"] != before["scene"]


def test_an_outside_codec_is_scored_and_its_name_stays_text(data, tmp_path):
    folder = tmp_path / "<b>$x^$"
    for level, shade in (("exact", 1), ("black", 0)):
        (folder / level).mkdir(parents=True)
        for index in range(3):
            write_picture(folder / level / f"f{index}.png", scene(index)[0] * shade)
            (folder / level / f"f{index}.bin").write_bytes(bytes(100 + 100 * shade))
    options = (data, "--depths", "none", "--peers", "none", "--external", folder, *QUICK)
    black, exact = report(*options, "-o", tmp_path / "out")["rows"]
    assert (black["size_bytes"], black["vehicle_ap50"], black["wds"]) == (100, 0, 0)
    assert (exact["size_bytes"], exact["person_ap50"], exact["psnr_db"]) == (200, 1, 100)
    assert "<b>" not in (tmp_path / "out/report.html").read_text()


def test_clips_are_thinned_and_judged_by_agreement(data, tmp_path):
    with VideoWriter(tmp_path / "a.mp4", 20) as writer:
        for _ in range(24):
            writer.write(scene(0)[0])
    found = report(tmp_path / "a.mp4", "--depths", "none", "--peers", "hevc-video", *QUICK)
    assert (found["frames"], found["key_frames"], found["labels"]) == (12, [0, 10], "model-labelled")
    best = found["rows"][-1]
    assert best["vehicle_ap50"] == 1
    assert best["frame_bytes"][10] > 3 * best["frame_bytes"][9]


def write_pan(path, count, step):
    with VideoWriter(path) as writer:
        for index in range(count):
            writer.write(np.roll(scene(0)[0], step * index, 1))
    return path


def test_a_steady_stream_is_warmed_up_backwards_and_scored_on_every_third_frame(data, tmp_path):
    clip = write_pan(tmp_path / "a.mp4", 14, 3)
    found = report(clip, "--peers", "none", "--measures", "psnr")
    assert (found["rates"], found["key_frames"], found["frames"]) == ([800, 1600, 3200], [], 14)
    originals, codec = [one.rgb for one in frames(str(clip))], Codec.load()
    for variant, focus in (("focus on", True), ("focus off", False)):
        [row] = [row for row in found["rows"] if (row["variant"], row["level"]) == (variant, 800)]
        encoder, decoder = codec.video_encoder(1000), codec.video_decoder()
        streams = [encoder.encode(rgb, max_bytes=800, focus=focus) for rgb in originals[10:0:-1] + originals]
        decoded = list(map(decoder.decode, streams))[10:]
        assert row["frame_bytes"] == list(map(len, streams[10:]))
        assert row["psnr_db"] == pytest.approx(np.mean(list(map(psnr_db, originals, decoded))[::3]))


def test_each_clip_has_the_figures_that_it_would_have_alone(data, tmp_path):
    clips = write_pan(tmp_path / "fixed.mp4", 5, 0), write_pan(tmp_path / "pan.mp4", 12, 7)
    options = ("--rates", "100,200", "--peer-sizes", "both", *QUICK)
    both, alone = report(*clips, *options, "-o", tmp_path / "out"), report(clips[1], *options)
    assert {one["rival"] for one in both["comparisons"]} == {"best peer", "hevc-video", "av1-video"}
    assert [clip["name"] for clip in both["clips"]] == ["fixed.mp4", "pan.mp4"]
    for part in ("comparisons", "psnr_gaps"):
        assert both["clips"][1][part] == alone[part] != both[part]
    assert "Clip by clip" in (tmp_path / "out/report.html").read_text()


def test_stills_at_a_rate_have_their_colours_and_lamps_measured(data):
    found = report(data, "--rates", "200,300", "--peers", "hevc", "--measures", "scene,lamps")
    assert all(max(row["frame_bytes"]) <= row["level"] for row in found["rows"] if row["codec"] == "roadcast")

    def levels(measure):
        return [(one["depth"], one["max_bytes"]) for one in found["scene"] if one["measure"] == measure]

    assert levels("areas_off") == [(None, 200), (None, 300)]
    assert levels("painted_lamps_missed") == [(1, None), (4, None)]


def test_the_scene_of_a_steady_stream_is_set_against_x265(data, tmp_path):
    found = report(write_pan(tmp_path / "a.mp4", 12, 7), "--rates", "100", "--measures", "scene,lamps")
    assert {(one["codec"], one["rival"]) for one in found["scene"]} == {("roadcast-video", "hevc-video")}
    samples = {one["measure"]: one["samples"] for one in found["scene"]}
    assert samples["painted_lamps_wrong"] + samples["painted_lamps_lingering"] == 5 * 4


def test_clips_are_also_coded_with_prediction(data, tmp_path):
    codec = Codec.load()
    if not codec.predicts:
        pytest.skip("the shipped model cannot predict")
    with VideoWriter(tmp_path / "a.mp4") as writer:
        for shift in range(3):
            writer.write(np.roll(scene(0)[0], 2 * shift, 1))
    found = report(tmp_path / "a.mp4", "--depths", "2", "--peers", "none", *QUICK)
    [row] = [row for row in found["rows"] if (row["codec"], row["variant"]) == ("roadcast-video", "focus on")]
    assert found["comparisons"][0]["by_depth"]["2"]["low"] is None  # one second cannot be resampled
    encoder = codec.video_encoder()
    assert row["frame_bytes"] == [len(encoder.encode(one.rgb, 2)) for one in frames(str(tmp_path / "a.mp4"))]
    assert {(one["codec"], one["rival"]) for one in found["comparisons"]} == {("roadcast-video", "roadcast")}


def test_a_long_key_interval_lasts_across_seconds_but_not_across_clips(data, tmp_path):
    for name, count in (("a.mp4", 12), ("b.mp4", 2)):
        with VideoWriter(tmp_path / name) as writer:
            for _ in range(count):
                writer.write(scene(0)[0])
    clips = tmp_path / "a.mp4", tmp_path / "b.mp4"
    found = report(*clips, "--depths", "4", "--peers", "hevc-video-roi", "--measures", "psnr")
    last_rows = {row["codec"]: np.array(row["frame_bytes"]) for row in found["rows"]}
    keys = {codec: np.flatnonzero(sizes > 0.7 * sizes[0]).tolist() for codec, sizes in last_rows.items()}
    assert keys["roadcast-video"] == [0, 10, 12]
    assert keys["roadcast-video-10s"] == keys["hevc-video-roi"] == [0, 12]


def test_the_scene_is_set_against_hevc_at_the_same_bytes(data):
    options = ("--depths", "2", "--peers", "hevc", "--peer-sizes", "half", "--measures", "scene,behaviour")
    found = report(data, *options)
    assert {row["variant"] for row in found["rows"] if row["codec"] == "hevc"} == {"half size"}
    [kept] = [score for score in found["scene"] if score["measure"] == "obstacles"]
    assert (kept["codec"], kept["depth"], kept["rival"]) == ("roadcast", 2, "hevc")
    assert kept["low"] <= kept["value"] - kept["rival_value"] <= kept["high"]
    assert any("behaviour checks are left out" in note for note in found["notes"])


def test_a_second_detector_judges_the_same_pictures(data, tmp_path):
    options = ("--depths", "2", "--peers", "jpeg", "--second-detector", tmp_path / "tiny.onnx", *QUICK)
    found = report(data, *options)
    for row in found["rows"]:
        assert row["second_vehicle_ap50"] == (None if row["variant"] == "focus off" else row["vehicle_ap50"])
    assert "second_person_ap50" in {one["measure"] for one in found["comparisons"]}


def test_a_users_own_detector_is_asked_afresh_since_its_weights_may_have_changed(data, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import os\nfrom roadcast.perception import Detector\n"
        "class Mine(Detector):\n"
        "    def __init__(self, *_, **__):\n"
        "        self.inner = Detector.load()\n"
        "        self.class_names = self.inner.class_names\n"
        "    def find(self, rgb, min_score):\n"
        "        return self.inner.detect(rgb * int(os.environ['GAIN']), min_score)\n"
    )
    for gain in (1, 0):
        monkeypatch.setenv("GAIN", str(gain))
        found = report(
            data, "--depths", "none", "--peers", "jpeg", "--detector", f"{tmp_path}/mine.py:Mine", *QUICK
        )
        assert found["original"]["vehicle_ap50"] == gain


@pytest.mark.slow
def test_a_missing_backbone_is_a_note_unless_it_was_asked_for(data, monkeypatch):
    monkeypatch.setattr("roadcast.evaluation.perceptual.LPIPS_BACKBONE", "absent")
    monkeypatch.setattr("roadcast.evaluation.perceptual.FID_BACKBONE", "absent")
    options = (data, "--depths", "none", "--peers", "jpeg", "--frames", 1)
    found = report(*options)
    assert found["rows"][0]["lpips"] is None
    assert any(note.startswith("LPIPS is left out") for note in found["notes"])
    with pytest.raises(OSError, match="ROADCAST_OFFLINE"):
        run(*options, "--measures", "fid")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--depths", "99"), "no depth 99"),
        (("--depths", "two"), "whole numbers"),
        (("--rates", "5"), "bytes a frame from 100"),
        (("--rates", "800", "--depths", "2"), "either --depths or --rates"),
        (("--peers", "vvc"), "no peer 'vvc'"),
        (("--peers", "hevc-video"), "needs clips"),
        (("--measures", "psnr", "--second-detector", "a.onnx"), "needs a first"),
        (("--depths", "none", "--peers", "none"), "nothing to evaluate"),
    ],
)
def test_a_wrong_choice_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        run(data, *QUICK, *options)
