"""Tiny runs of each part. They assert what is measured, never how long it took."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from roadcast.bench import lossy_veth
from roadcast.bench.inputs import Inputs, Size, ping_pong
from roadcast.bench.link import network
from roadcast.bench.results import Check
from roadcast.bench.timing import TimingBudget, time_interleaved
from roadcast.cli.bench import app
from roadcast.media.pictures import write_picture
from tests.perception.tiny_detector import write_tiny_detector

TINY = ("--seconds=0", "--rounds=1", "--size=256x144", "--sizes=256x144", "--depths=2", "--kinds=night")


def bench(*arguments):
    done = CliRunner().invoke(app, [*TINY, "--json", *map(str, arguments)], catch_exceptions=False)
    return json.loads(done.stdout)


def by_name(part):
    return {check["what"]: check for check in part["checks"]}


@pytest.mark.slow
def test_targets_give_a_figure_or_say_what_is_missing(tmp_path):
    np.save(tmp_path / "maps.npy", np.random.default_rng(0).integers(0, 16, (10, 4, 4)))
    checks = bench("--indices", tmp_path / "maps.npy")["targets"]["checks"]
    missing = {check["detail"] for check in checks if check["measured"] is None}
    # On a busy machine the one timed frame can come before the acknowledgement of its reference.
    assert missing - {"the sender predicted no frame"} == {"give --detector and its --weights"}
    assert len(checks) == 18
    assert all(check["at_most"] or check["at_least"] for check in checks)


@pytest.mark.slow
def test_detection_beside_ultralytics(shared):
    models = shared / "models"
    files = ("--detector", models / "yolov8n-384x640.onnx", "--weights", models / "yolov8n.pt")
    checks = bench("detection", *files, "--day", shared / "data/clips/highway-540p.mp4")["detection"][
        "checks"
    ]
    assert [check["measured"] > 0 for check in checks] == [True, True]


@pytest.mark.slow
def test_the_grid_has_a_row_for_each_case(tmp_path):
    report = bench("grid", "--rounds=2", "--detector", write_tiny_detector(tmp_path / "tiny.onnx"))
    for part in ("codec", "commands", "sdk"):
        [row] = report[part]["rows"]
        assert (row["size"], row["picture"], row["depth"], row["runs"]) == ("256x144", "night", 2, 2)
    [row] = report["demo"]["rows"]
    assert row["frames"] == 2 >= row["decoded"] > 0
    features = {row["feature"] for row in report["features"]["rows"]}
    assert {"detect", "video decode", "publish with focus on a mask", "publish raw, watch png"} < features


@pytest.mark.parametrize(
    "transport",
    ["multicast", *(pytest.param(each, marks=pytest.mark.slow) for each in ("stream", "unicast"))],
)
def test_fanout_reaches_every_subscriber_with_every_frame(transport):
    options = ("--subscribers=12", f"--transports={transport}", "--duration-s=1", "--fps=4")
    [row] = bench("fanout", *options)["fanout"]["rows"]
    assert (row["transport"], row["subscribers"], row["frames"], row["missed"]) == (transport, 12, 4, 0)
    assert transport == "multicast" or 0 < row["spread_p99"] < row["publish_to_last_p99"]


@pytest.mark.slow
def test_pictures_cross_the_channel_by_signed_multicast():
    if reason := network.unavailable_reason():
        pytest.skip(reason)
    part = bench("link", "--case=tls,receivers=2", "--duration-s=1")["link"]
    [row] = part["rows"]
    assert row["latency_ms"] > 10
    assert 0 < row["uplink"] < row["downlink"] < 1
    assert by_name(part)["tls,receivers=2: errors logged"]["met"]


@pytest.mark.slow
def test_a_short_soak_meets_every_fault():
    checks = by_name(bench("soak", "--duration-s=1", "--fault-every-s=0.1", "--fps=4")["soak"])
    assert checks["Faults, each followed by pictures again"]["measured"] == 5
    assert [name for name, check in checks.items() if check["met"] is False and "Memory" not in name] == []


@pytest.mark.slow
def test_pictures_resume_after_a_partition():
    if reason := lossy_veth.unavailable_reason():
        pytest.skip(reason)
    part = bench("partition", "--partitions=1", "--partition-s=4", "--duration-s=1", "--fps=4")["partition"]
    checks = by_name(part)
    assert part["rows"][0]["pictures"] > 0
    for name in ("Packets lost to partitions", "Wrong pictures", "Errors that a service logged"):
        assert checks[name]["met"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("sprint", "there is no part 'sprint'"),
        ("--sizes=big", "a size is WIDTHxHEIGHT"),
        ("--depths=1,x", "--depths takes whole numbers"),
        ("--depths=25", "a depth is at most 24"),
        ("--kinds=dusk", "not 'dusk'"),
        ("--subscribers=2001", "at most 2,000"),
        ("--case=kbps=fast", "a case is one of"),
        ("--case=loss=5", "loss is from 0 to 1"),
        ("--transports=pigeon", "not 'pigeon'"),
        ("--day=nowhere", "nowhere does not exist"),
    ],
)
def test_bad_options_are_named_before_anything_runs(argument, message):
    with pytest.raises(ValueError, match=message):
        bench(argument)


def test_jobs_take_turns_after_an_untimed_round():
    calls = []
    jobs = {name: lambda number, name=name: calls.append(f"{name}{number}") for name in "ab"}
    times = time_interleaved(jobs, TimingBudget(0, 2))
    assert calls == ["a0", "b0", "a1", "b1", "a2", "b2"]
    assert [len(each.wall_ms) for each in times.values()] == [2, 2]


def test_a_check_without_a_figure_is_not_met():
    assert [Check("x", each, at_most=1).met for each in (1, 1.01, None)] == [True, False, None]
    assert [Check("x", each, at_least=1).met for each in (1, 0.99)] == [True, False]


def test_own_pictures_replace_the_drawn_ones(tmp_path):
    write_picture(tmp_path / "own.png", np.full((9, 9, 3), 77, np.uint8))
    inputs = Inputs(night=tmp_path)
    np.testing.assert_array_equal(inputs.pictures("night", Size(32, 16)), np.full((1, 16, 32, 3), 77))
    assert inputs.pictures("day", Size(32, 16), 1)[0].std() > 10


def test_a_clip_turns_round_at_its_ends():
    assert "".join(ping_pong("abc", number) for number in range(7)) == "abcbabc"
    assert ping_pong("a", 5) == "a"
