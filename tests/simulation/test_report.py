import json
import re
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from roadcast.cli.simulate import app
from roadcast.codec.profile import SHIPPED_MODEL, read_profile
from roadcast.radio import SCENARIOS
from roadcast.reporting.findings import Outcome
from roadcast.simulation.codecs import load_codec
from roadcast.simulation.estimates import Estimate
from roadcast.simulation.findings import findings
from roadcast.simulation.measures import measure
from roadcast.simulation.paper_findings import falls
from roadcast.simulation.peers import SHIPPED_PEERS, read_lineup, read_peers, write_peers
from roadcast.simulation.settings import SimulationSettings
from roadcast.simulation.studies import JPEG_AT_PAPER_DEADLINE, RELIABLE, Studies


@pytest.fixture
def simulate(model):
    def run(line, *more):
        words = ["--model", model, "--trials", 4, *line.split(), *more]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output

    return run


def evaluation(path, profile, original=0.9):
    """On frames where everything takes twice the profile's bytes, and scores 0.05 more."""
    times = {"psnr_db": 30, "encode_ms": 1, "decode_ms": 1, "size_spread": 0.1}
    rows = [
        {"codec": "roadcast", "variant": "focus on", "level": row.depth, **times}
        | {"size_bytes": 2 * row.size_bytes, "vehicle_ap50": row.vehicle_ap50 + 0.05}
        for row in (profile[1], profile[7])
    ]
    jpeg = {"codec": "jpeg", "variant": "half size", "level": 5, "size_bytes": 5000, "vehicle_ap50": 0.3}
    path.write_text(json.dumps({"original": {"vehicle_ap50": original}, "rows": [*rows, jpeg | times]}))
    return path


def test_our_ap_and_the_peers_sizes_are_brought_to_the_same_frames(model, tmp_path):
    ours, [jpeg], same_frames = read_lineup(model, evaluation(tmp_path / "e.json", read_profile(model)))
    profiled = load_codec(model).menu
    assert same_frames
    np.testing.assert_allclose(ours.menu.quality, profiled.quality + 0.05, atol=1e-3)
    np.testing.assert_array_equal(ours.menu.size_bytes, profiled.size_bytes)
    assert jpeg.menu.size_bytes[0] == pytest.approx(2500, abs=2)


def test_the_shipped_figures_are_of_the_same_frames():
    rows = json.loads(SHIPPED_PEERS.read_text())["rows"]
    assert len({row["original_ap50"] for row in rows}) == 1
    ours, _, same_frames = read_lineup()
    assert same_frames
    for row in (row for row in rows if row["codec"] == "roadcast"):
        assert ours.menu.quality[row["level"] - 1] == pytest.approx(row["vehicle_ap50"], abs=0.01)


def test_another_model_is_not_ranked_against_the_shipped_peers(simulate):
    assert "different frames" in simulate("")


def test_a_refresh_keeps_the_other_codecs_only_if_the_frames_are_the_same(tmp_path):
    shipped, copy = SHIPPED_PEERS.read_text(), tmp_path / "peers.json"
    copy.write_text(shipped)
    profile, original = read_profile(SHIPPED_MODEL), json.loads(shipped)["rows"][0]["original_ap50"]
    with pytest.raises(ValueError, match="other frames"):
        write_peers(evaluation(tmp_path / "e.json", profile), copy)
    assert copy.read_text() == shipped
    write_peers(evaluation(tmp_path / "e.json", profile, original), copy)
    assert [len(peer.menu.depths) for peer in read_peers(copy)] == [1, len(read_peers()[1].menu.depths)]


@pytest.mark.parametrize(
    ("rival_ap", "same_frames", "outcome"),
    [(0.5, True, "WINS"), (0.59, True, "LEVEL"), (0.7, True, "LOSES"), (0.5, False, "UNDECIDED")],
)
def test_the_verdict_is_against_the_strongest_rival_with_our_deadline(codec, rival_ap, same_frames, outcome):
    settings = SimulationSettings(SCENARIOS["cruise"], codec, trials=20)

    def scoring(ap):
        menu = replace(codec.menu, quality=np.full_like(codec.menu.quality, ap))
        return measure(replace(settings, codec=replace(codec, menu=menu)))

    scores = {RELIABLE: 0.6, "JPEG, reliable": 0.1, "HEVC, paper rule": rival_ap, JPEG_AT_PAPER_DEADLINE: 0.9}
    runs = {label: scoring(ap) for label, ap in scores.items()}
    [finding] = findings(Studies(settings, {"cruise": runs}, {}, {}, None, {}, same_frames))
    assert finding.outcome is Outcome[outcome]
    assert finding.rival == "HEVC" and "HEVC, paper rule" in finding.evidence


def test_a_verdict_rests_on_the_trials_that_both_sides_ran(codec):
    settings = SimulationSettings(SCENARIOS["cruise"], codec, trials=20)
    weak = replace(codec, menu=replace(codec.menu, quality=codec.menu.quality / 2))
    runs = {RELIABLE: measure(settings), "JPEG, reliable": measure(replace(settings, codec=weak, trials=3))}
    [finding] = findings(Studies(settings, {"cruise": runs}, {}, {}, None, {}, True))
    assert finding.outcome is Outcome.AHEAD
    assert "in 3 trials" in finding.evidence


def test_markdown_report_replaces_only_its_own_part(simulate, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("mine\n")
    with pytest.raises(ValueError, match="to write between"):
        simulate("--report", page)
    page.write_text("before\n<!-- figures -->\nstale\n<!-- end of figures -->\nafter\n")
    simulate("--trials 2 --no-peers --report", page)
    assert re.fullmatch(
        r"before\n<!-- figures -->\n\nA simulated.*### Scenarios.*-->\nafter\n", page.read_text(), re.S
    )
    assert "stale" not in page.read_text()


def test_a_trend_must_be_clear_of_the_noise():
    def around(*values):
        return [Estimate(value, value - 1, value + 1) for value in values]

    assert falls(around(9, 9.5, 5))
    assert not falls(around(9, 8.5, 8))
    assert not falls(around(9, 12, 5))
