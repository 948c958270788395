"""Video in the simulator, on round figures, so that retraining moves no test of the model."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from roadcast.cli.simulate import app
from roadcast.media.video import VideoWriter
from roadcast.protocol.processing import ProcessingTime
from roadcast.radio import SCENARIOS, Link, Policy, Scenario
from roadcast.simulation.clips import read_clips, write_clips
from roadcast.simulation.engine import simulate
from roadcast.simulation.measures import measure
from roadcast.simulation.settings import SimulationSettings
from roadcast.simulation.studies import best_of, video_study

DEPTHS = (1, 2, 4, 8, 16)
CLEAR = Scenario("clear", (3, 3), 30, (1, 1), 100, sinr_spread_db=0)
LOSSY = replace(CLEAR, mean_sinr_db=4.87)
UNREPAIRED = Link(max_retransmissions=0)


def row(codec, variant, level, key_bytes, other_bytes, agreement):
    sizes = [key_bytes, *[other_bytes] * 4] * 2
    figures = {"encode_ms": 10, "decode_ms": 5, "vehicle_ap50": agreement, "size_bytes": np.mean(sizes)}
    return {"codec": codec, "variant": variant, "level": level, "frame_bytes": sizes, **figures}


@pytest.fixture(scope="module")
def evaluation():
    rows = [row("hevc-video", "half size", 42, 2000, 500, 0.6)]
    for rank, depth in enumerate(DEPTHS):
        rows.append(row("roadcast", "focus on", depth, 1000 * depth, 1000 * depth, 0.5 + rank / 10))
        rows.append(row("roadcast-video", "focus on", depth, 1000 * depth, 300 * depth, 0.5 + rank / 10))
    return {"key_frames": [0, 5], "rows": rows}


@pytest.fixture(scope="module")
def clips(evaluation, tmp_path_factory):
    """An older reference costs a dB and half as many bytes again; halving either depth costs a dB."""
    age, held, own = np.indices((3, 5, 5))
    references = {
        "ages": [1, 3, 6],
        "still_share": np.zeros((3, 5)).tolist(),
        "size_bytes": (300 * 2**own * (1 + age / 2)).tolist(),
        "psnr_db": (24 + held + own - age).tolist(),
    }
    path = tmp_path_factory.mktemp("clips") / "clips.json"
    path.write_text(json.dumps(evaluation | {"references": references}))
    return read_clips(path)


def test_without_loss_each_codec_has_its_measured_sizes_and_agreement(clips):
    for codec, policy, first, later, agreement in (
        (clips.predicted, Policy("fixed", 4), 4000, 1200, 0.7),
        (clips.stills, Policy("fixed", 4), 4000, 4000, 0.7),
        (clips.x265[0], Policy(), 2000, 500, 0.6),
    ):
        outcomes = simulate(SimulationSettings(CLEAR, codec, policy, trials=1, frames=12))
        assert outcomes.size_bytes == pytest.approx([first, *[later] * 11], abs=1)
        assert outcomes.quality == pytest.approx(agreement)
        assert (outcomes.latency_ms < 100).all()


def test_acknowledgements_that_come_late_cost_bytes_and_agreement(clips):
    slow = replace(clips.predicted, decode=ProcessingTime(1, 0)).with_times(decode_ms=95)
    settings = SimulationSettings(
        replace(CLEAR, deadline_ms=300), slow, Policy("fixed", 4), trials=1, frames=12
    )
    outcomes = simulate(settings)
    assert outcomes.predicted.tolist() == [0, 0] + [1] * 10
    assert outcomes.size_bytes[-1] == pytest.approx(1200 * 1.25, abs=1)
    assert outcomes.quality[-1] < 0.68
    measured = simulate(replace(settings, codec=slow.with_sizes(2, spread=0)))
    assert measured.size_bytes[-1] == 2400


def test_a_loss_costs_us_one_frame_and_x265_all_until_its_next_key(clips):
    """Every frame after the first is one block, which each receiver loses one time in ten."""
    ours = SimulationSettings(LOSSY, clips.predicted, Policy("fixed", 1), UNREPAIRED, trials=12, frames=40)
    eager, _, sparing = (
        measure(replace(ours, codec=codec, policy=Policy("fixed", 1))) for codec in clips.x265
    )
    assert measure(ours).deadline_meet_ratio.value == pytest.approx(0.88, abs=0.04)
    assert sparing.deadline_meet_ratio.value < 0.6 < eager.deadline_meet_ratio.value
    assert eager.predicted_ratio.value < 0.7 < 0.89 < sparing.predicted_ratio.value
    assert best_of(ours, clips.x265[::-2]) == eager


def test_the_study_has_every_contender(clips):
    study = video_study(SimulationSettings(CLEAR, clips.stills, trials=20), clips, lambda _: None)
    assert [len(runs) for runs in study.values()] == [3, 3, 4]


def test_predicted_frames_keep_their_deadlines_in_collision():
    run = measure(SimulationSettings(SCENARIOS["collision"], read_clips().predicted, trials=15, frames=40))
    assert run.deadline_meet_ratio.value >= 0.99
    assert run.predicted_ratio.value > 0.5


def test_the_command_reports_agreement_beside_both_peers():
    def run(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout

    result = json.loads(run("--video --trials 2 --frames 5 --json"))
    assert set(result["peers"]) == set(result["timely_agreement_over"]) == {"roadcast-stills", "hevc-video"}
    assert result["timely_ap"] is None and 0 < result["timely_agreement"] <= 1
    with pytest.raises(ValueError, match="leave out --model"):
        run("--video --codec paper")


def test_figures_are_refreshed_from_an_evaluation_and_its_clips(evaluation, tmp_path):
    scene = cv2.resize(np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8), (128, 64))
    with VideoWriter(tmp_path / "pan.mp4", 10) as writer:
        for frame in range(9):
            writer.write(scene[:, frame : frame + 96].copy())
    source, target = tmp_path / "eval.json", tmp_path / "clips.json"
    source.write_text(json.dumps(evaluation | {"rows": evaluation["rows"][:-1]}))
    with pytest.raises(ValueError, match="needs --depths 1,2,4,8,16"):
        write_clips(source, [tmp_path / "pan.mp4"], target)
    source.write_text(json.dumps(evaluation))
    write_clips(source, [tmp_path / "pan.mp4"], target)
    psnr_db = np.array(json.loads(target.read_text())["references"]["psnr_db"])
    assert (psnr_db[..., -1] > psnr_db[..., 0]).all()
    assert read_clips(target).predicted.menu.size_bytes[3] == 1200
