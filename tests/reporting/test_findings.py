from dataclasses import replace

import pytest

from roadcast.evaluation.findings import findings
from roadcast.evaluation.results import Comparison, DetectionScores, Ratio, Report, SceneScore, Support
from roadcast.reporting.findings import Finding, Outcome, headline

NOTHING = Report(("val",), None, 50, 50, None, None, None, DetectionScores(), *[()] * 8)


PLENTY = Support(200, 40)


def against(rival, *ratio, support=None):
    return Comparison("roadcast", rival, "vehicle_ap50", {4: Ratio(*ratio)}, Ratio(*ratio), (4,), support)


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


@pytest.mark.parametrize(
    ("support", "outcome", "text"),
    [
        (PLENTY, Outcome.WINS, "200, in 40 pictures"),
        (Support(1, 1), Outcome.AHEAD, "1, in 1 picture."),
        (Support(8, 8), Outcome.AHEAD, "8, in 8 pictures"),
        (Support(60, 2), Outcome.AHEAD, "60, in 2 pictures"),
    ],
)
def test_a_win_takes_enough_objects_in_enough_pictures(support, outcome, text):
    [finding] = findings(
        replace(NOTHING, comparisons=(against("hevc", 2.0, 1.5, 3.0, None, support=support),))
    )
    assert finding.outcome is outcome
    assert text in finding.evidence


def test_each_rival_has_a_sentence_and_the_strongest_comes_first():
    rivals = {"best peer": 2.0, "hevc": 2.0, "hevc-roi": 0.5, "jpeg": 1.0}
    comparisons = tuple(
        against(name, value, value - 0.1, value + 0.1, None) for name, value in rivals.items()
    )
    assert headline(findings(replace(NOTHING, comparisons=comparisons))) == (
        "Against hevc-roi, roadcast loses on vehicles. Against hevc, roadcast wins on vehicles. "
        "Against jpeg, roadcast has no sure win or loss."
    )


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
        SceneScore(
            "roadcast", depth, None, 1000, measure, 40, 0.5 + gap, "hevc", 0.5, gap - 0.1, gap + 0.1, PLENTY
        )
        for depth, gap in enumerate(gaps, 1)
    )
    assert [finding.outcome for finding in findings(replace(NOTHING, scene=scene))] == [outcome]


def test_the_headline_counts_what_would_make_a_long_list():
    outcomes = [Outcome.WINS] * 3 + [Outcome.LOSES, Outcome.AHEAD]
    found = [
        Finding(outcome, f"on {name}", "hevc", "") for name, outcome in zip("abcde", outcomes, strict=True)
    ]
    assert headline(found) == "Against hevc, roadcast wins 3 of 5 comparisons, but loses on d."
