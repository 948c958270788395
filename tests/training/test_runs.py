"""Starting, refusing and resuming a run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from roadcast.media.dataset import Dataset
from roadcast.media.pictures import write_picture
from roadcast.perception.downloads import DownloadError
from roadcast.training.frames import POOL_SIZE, Pool
from roadcast.training.loop import read_checkpoint
from tests.training.drawn import EVEN_ONLY, SMALL_PAPER, command, write_scenes


@pytest.fixture
def labelled(tmp_path):
    write_scenes(tmp_path / "set/images", [(64, 48)])
    (tmp_path / "set/labels").mkdir()
    (tmp_path / "set/labels/0.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    (tmp_path / "set/data.yaml").write_text("train: images\nnames: [car]\n")
    return tmp_path / "set"


def test_a_run_resumes_only_as_it_began(pictures, tmp_path):
    run, moved = tmp_path / "run", shutil.copytree(pictures, tmp_path / "moved")
    command("train", pictures, "-o", run, *EVEN_ONLY, 1)
    command("train", moved, "-o", run, *EVEN_ONLY, 2)
    assert read_checkpoint(run / "even.pt")["step"] == 2
    files = {path: path.read_bytes() for path in run.iterdir()}
    (moved / "0.png").unlink()
    with pytest.raises(ValueError, match=r"other pictures: 4 with .* then, 3 with"):
        command("train", moved, "-o", run, *EVEN_ONLY, 3)
    with pytest.raises(ValueError, match="other --preset: layered then, paper now"):
        command("train", pictures, "-o", run, *SMALL_PAPER, "--depth", 1)
    assert files == {path: path.read_bytes() for path in run.iterdir()}
    (run / "even.pt").write_bytes(files[run / "even.pt"][:5000])
    with pytest.raises(ValueError, match=r"cannot read the checkpoint .*even\.pt"):
        command("train", pictures, "-o", run, *EVEN_ONLY, 3)


@pytest.mark.parametrize(
    ("more", "name"), [((*EVEN_ONLY, 9), "even"), ((*SMALL_PAPER, "--depth", 2, "--steps", 9), "depth-02")]
)
def test_one_flat_pixel_trains_to_finite_weights(tmp_path, more, name):
    write_picture(tmp_path / "grey.png", np.full((1, 1, 3), 128, np.uint8))
    command("train", tmp_path / "grey.png", "-o", tmp_path / "run", *more)
    state = read_checkpoint(tmp_path / "run" / f"{name}.pt")["stage"]
    tensors = [*state.pop("codebooks._extra_state").values(), *state.values()]
    assert all(tensor.isfinite().all() for tensor in tensors)


@pytest.mark.parametrize(
    ("more", "way_out"),
    [
        (("--focus-steps", 0), "--importance-steps 0"),
        (("--preset", "paper", "--depth", 1), "--lpips-weight 0"),
    ],
)
def test_a_backbone_that_cannot_be_had_stops_the_run_before_its_first_step(labelled, tmp_path, more, way_out):
    with pytest.raises(DownloadError, match=f"ROADCAST_OFFLINE is set.* {way_out}"):
        command("train", labelled, "-o", tmp_path / "run", *more)
    assert not list(tmp_path.glob("run/*.pt"))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (("--depth", 4), "--depth is for --preset paper"),
        (("--preset", "paper"), "name it with --depth"),
        (("--preset", "paper", "--depth", 4, "--init"), "--init is for --preset layered"),
        (("--even-steps", 0), "starts from the even one"),
        ((*EVEN_ONLY, 0), "no stage has any steps"),
        ((*EVEN_ONLY, 1, "--detector", "a.pt"), "focus stage, which has no steps"),
        (("--init", "nowhere"), "nowhere is not a model folder"),
    ],
)
def test_options_that_do_not_go_together_are_refused(pictures, tmp_path, more, cause):
    with pytest.raises(ValueError, match=cause):
        command("train", pictures, "-o", tmp_path, *more)


@pytest.mark.parametrize("file", ["images/0.png", "labels/0.txt"])
def test_a_bad_file_is_named_before_any_work(labelled, tmp_path, file):
    (labelled / file).write_text("neither a picture nor a box")
    with pytest.raises(ValueError, match=file):
        command("train", labelled, "-o", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_hundred_thousand_pictures_stream_through_a_pool_of_fixed_size():
    live = set()

    class Loaded:
        def __init__(self, sample, _):
            self.name = sample.path.name
            live.add(self.name)

        def __del__(self):
            live.discard(self.name)

    pool = Pool([Dataset(tuple(map(str, range(100_000))), ())], Loaded, np.random.default_rng(0), 1)
    assert len({pool.draw().name for _ in range(10 * POOL_SIZE)}) > 4 * POOL_SIZE
    assert len(live) == POOL_SIZE


def test_two_processes_resume_after_a_kill_and_end_alike(pictures, tmp_path):
    def torchrun(killed_at):
        launcher = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
        arguments = killed_at, tmp_path, "train", pictures, "-o", tmp_path / "run", *EVEN_ONLY, 17
        return subprocess.run(
            [sys.executable, "-m", *launcher, Path(__file__).with_name("worker.py"), *map(str, arguments)],
            capture_output=True,
            text=True,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        )

    assert torchrun(killed_at=9).returncode
    before = read_checkpoint(tmp_path / "run/even.pt")
    assert before["step"] in (8, 9)
    resumed = torchrun(killed_at=-1)
    assert resumed.returncode == 0, resumed.stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert len(first["seen"]) == 17 - before["step"]
    assert first["seen"] != second["seen"]
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)
    torch.testing.assert_close(
        first["state"], read_checkpoint(tmp_path / "run/even.pt")["stage"], rtol=0, atol=0
    )
    books = [each["codebooks._extra_state"]["vectors"] for each in (first["state"], before["stage"])]
    assert not torch.equal(*books)
