"""From a user's videos to a whole model."""

import re
import shutil

import numpy as np
import pytest

from roadcast.codec import MAX_DEPTH, Codec, read_stream
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.training.clips import read_clips
from roadcast.training.draft import COMPARISON_FILE
from roadcast.training.machine import CPU
from roadcast.training.material import Material
from roadcast.training.origins import read_origins
from roadcast.training.run import PRETRAINED, WHOLE_RUN, RunFolder
from tests.training.drawn import (
    LABEL_WITH,
    BoxDetector,
    as_video,
    command,
    drive,
    played_psnr,
    write_clip,
    write_scenes,
)

SHORT_EXPORT = ("--fit-frames", 24, "--filter-steps", 2, "--profile-frames", 1)
IMPORTANCE_ONLY = ("--no-pretrained", "--even-steps", 0, "--focus-steps", 0, "--importance-steps")


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("camera") / "drive.mp4", drive(0, 80)).parent


def numbered(count):
    """Flat frames whose brightness gives their number."""
    return [np.full((16, 16, 3), 8 * n, np.uint8) for n in range(count)]


def test_a_whole_model_is_made_from_videos_without_any_shipped_weight(videos, tmp_path, monkeypatch):
    names_only = shutil.ignore_patterns("*.onnx", "*.npz")
    hollow = shutil.copytree(SHIPPED_MODEL, tmp_path / "hollow", ignore=names_only)
    for module in ("codec.model", "training.run", "training.fit_video"):
        monkeypatch.setattr(f"roadcast.{module}.SHIPPED_MODEL", hollow)
    steps = ("--importance-steps", 2, "--even-steps", 16, "--focus-steps", 1)
    command("train", videos, "-o", tmp_path / "run", *LABEL_WITH, "--no-pretrained", *steps)
    command("export", tmp_path / "run", "-o", model := tmp_path / "model", *SHORT_EXPORT)

    parts = ["importance", "even", "focus", "detail", "video", "video-fine"]
    sources = {
        part: [each.source for each in origins] for part, origins in read_origins(model, parts).items()
    }
    labelled = [videos.name, f"boxes model-labelled by {LABEL_WITH[1]}"]
    assert sources == {part: [videos.name] for part in parts} | {"importance": labelled}
    codec, frames = Codec.load(model), drive(20, 5)
    assert codec.model.variants["video"].post_filter and len(codec.profile) == MAX_DEPTH
    streams = as_video(codec, frames, max_bytes=1000)
    assert read_stream(streams[-1]).header.predicted and played_psnr(codec, frames, streams) > 24
    assert "and the shipped one" in (model / COMPARISON_FILE).read_text()


def test_adapting_to_a_camera_for_a_few_steps_does_not_make_its_video_worse(videos, tmp_path, capsys):
    command("train", videos, "--init", "-o", tmp_path / "run", "--even-steps", 0, "--focus-steps", 3)
    command("export", tmp_path / "run", "-o", tmp_path / "model", *SHORT_EXPORT)
    said = re.search(
        r"video: kept the old one.* gives (\S+) dB and the new (\S+) dB", capsys.readouterr().err
    )
    assert float(said[1]) - float(said[2]) > 0.6, "so short a fit does harm, which export must undo"
    frames = drive(20, 10)
    adapted, shipped = (
        played_psnr(codec, frames, as_video(codec, frames, max_bytes=600))
        for codec in (Codec.load(tmp_path / "model"), Codec.load())
    )
    assert adapted > shipped - 0.05


def test_pictures_and_frames_are_labelled_once_and_by_one_detector(videos, tmp_path, monkeypatch):
    monkeypatch.setattr(BoxDetector, "calls", 0)
    sources, run = [write_scenes(tmp_path / "stills", [(64, 48)]), videos], tmp_path / "run"
    command("train", *sources, "-o", run, *LABEL_WITH, *IMPORTANCE_ONLY, 1)
    material = RunFolder(run).prepare(Material.read(sources), CPU)
    samples = [sample for dataset in (*material.datasets, material.aside) for sample in dataset]
    assert len(samples) == BoxDetector.calls == 1 + 12 + 4
    for sample in samples:
        assert sample.labels.class_ids.tolist() == [1]
        np.testing.assert_allclose(sample.labels.corners, [[0, 0, 0.5, 1]])
    next(run.glob("labels/*/*.txt")).unlink()
    command("train", *sources, "-o", run, *LABEL_WITH, *IMPORTANCE_ONLY, 2)
    assert BoxDetector.calls == len(samples) + 1
    for more, cause in (((), "other --label-with"), ((*LABEL_WITH, "--fps", 1), "other --fps")):
        with pytest.raises(ValueError, match=cause):
            command("train", *sources, "-o", run, *more, *IMPORTANCE_ONLY, 3)


def test_a_run_of_an_earlier_release_cannot_shed_imagenets_terms_by_resuming(tmp_path):
    run = RunFolder(tmp_path)
    run.record([], {WHOLE_RUN: {"--preset": "layered"}})
    run.checkpoint("importance").touch()
    run.check({WHOLE_RUN: {"--preset": "layered", PRETRAINED: True}})
    with pytest.raises(ValueError, match="other --pretrained"):
        run.check({WHOLE_RUN: {"--preset": "layered", PRETRAINED: False}})


@pytest.mark.parametrize(("count", "aside"), [(2, 1), (3, 1), (30, 6)])
def test_the_start_of_a_lone_video_is_set_aside(tmp_path, count, aside):
    (learned,), (spared,) = read_clips([write_clip(tmp_path / "a.mp4", numbered(count))])
    numbers = [[round(rgb.mean() / 8) for rgb in clip.pictures(10)] for clip in (spared, learned)]
    assert numbers == [list(range(aside)), list(range(aside, count))]
    assert all(list(clip.pictures(0.01)) for clip in (spared, learned))


def test_of_many_videos_every_tenth_is_set_aside_whole(tmp_path):
    paths = [write_clip(tmp_path / f"{n}.mp4", numbered(2)) for n in range(11)]
    learned, aside = read_clips([tmp_path])
    assert [clip.path for clip in aside] == [paths.pop(9)]
    assert [clip.path for clip in learned] == paths


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (("--no-pretrained",), "needs an importance network of your own"),
        (("--no-pretrained", "--init"), "choose one"),
        ((*LABEL_WITH, "--importance-steps", 0), "importance stage, which has no steps"),
        (("--label-with", "tests.training.drawn:CatDetector"), "knows no vehicle or person"),
        (("--label-with", "absent.onnx"), "absent.onnx is not a file"),
    ],
)
def test_what_cannot_work_is_refused_before_any_frame_is_taken(videos, tmp_path, more, cause):
    with pytest.raises(Exception, match=cause):
        command("train", videos, "-o", tmp_path / "run", *more)
    assert not (tmp_path / "run").exists()


def test_a_bad_video_is_named_before_any_work(videos, tmp_path):
    (shutil.copytree(videos, tmp_path / "videos") / "cut.mp4").write_bytes(b"no video")
    with pytest.raises(ValueError, match=r"cut\.mp4"):
        command("train", tmp_path / "videos", "-o", tmp_path / "run")
    assert not (tmp_path / "run").exists()
