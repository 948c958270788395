from dataclasses import replace

import pytest

from roadcast.evaluation.findings import findings
from roadcast.evaluation.results import Comparison, DetectionScores, Ratio, Report, SceneScore
from roadcast.reporting.findings import Finding, Outcome, headline

NOTHING = Report(("val",), None, 50, 50, None, None, None, DetectionScores(), *[()] * 8)


def against(rival, *ratio):
    return Comparison("roadcast", rival, "vehicle_ap50", {4: Ratio(*ratio)}, Ratio(*ratio), (4,))


@pytest.mark.parametrize(
    ("ratio", "segments", "outcome"),
    [
        ((2.0, 1.5, 3.0, None), 50, Outcome.WINS),
        ((2.0, 1.5, 3.0, None), 3, Outcome.AHEAD),
        ((1.2, 0.9, 1.5, None), 50, Outcome.LEVEL),
        ((0.5, 0.4, 0.6, None), 50, Outcome.LOSES),
        ((0.5, None, None, None), 1, Outcome.BEHIND),
        ((2.0, 1.5, 3.0, "at least"), 50, Outcome.WINS),
        ((2.0, 1.5, 3.0, "at most"), 50, Outcome.UNDECIDED),
        ((0.5, 0.4, 0.6, "at least"), 50, Outcome.UNDECIDED),
    ],
)
def test_a_ratio_decides_no_more_than_its_interval_and_bound_allow(ratio, segments, outcome):
    comparisons = against("best peer", *ratio), against("hevc", *ratio)
    [finding] = findings(replace(NOTHING, segments=segments, comparisons=comparisons))
    assert finding.outcome is outcome


def test_a_rival_stronger_than_the_best_peer_has_its_own_finding():
    rivals = {"best peer": 2.0, "hevc": 2.0, "hevc-roi": 0.5, "external weak": 3.0}
    comparisons = tuple(
        against(name, value, value - 0.1, value + 0.1, None) for name, value in rivals.items()
    )
    found = list(findings(replace(NOTHING, comparisons=comparisons)))
    assert headline(found) == "roadcast wins on vehicles. It loses on vehicles against hevc-roi."


@pytest.mark.parametrize(
    ("measure", "gaps", "outcome"),
    [
        ("obstacles", (0.2, -0.2), Outcome.LOSES),
        ("obstacles", (0.2, 0.01), Outcome.WINS),
        ("lamps_wrong", (0.2, 0.01), Outcome.LOSES),
    ],
)
def test_a_loss_at_one_depth_decides_a_measure_of_the_scene(measure, gaps, outcome):
    scene = tuple(
        SceneScore("roadcast", depth, None, 1000, measure, 40, 0.5 + gap, "hevc", 0.5, gap - 0.1, gap + 0.1)
        for depth, gap in enumerate(gaps, 1)
    )
    assert [finding.outcome for finding in findings(replace(NOTHING, scene=scene))] == [outcome]


def test_the_headline_gathers_like_outcomes():
    outcomes = {"on signs": Outcome.LOSES, "on people": Outcome.WINS, "on lamps": Outcome.WINS}
    found = [Finding(outcome, subject, "") for subject, outcome in outcomes.items()]
    assert headline(found) == "roadcast wins on people and lamps. It loses on signs."
