"""Who wins an evaluation, on what, and how surely."""

from collections.abc import Iterator, Sequence

from roadcast.evaluation.results import (
    BEST_PEER,
    STILLS,
    Comparison,
    PsnrGap,
    Ratio,
    Report,
    SceneScore,
    Support,
)
from roadcast.evaluation.tables import (
    LAMP_COLUMNS,
    SCENE_COLUMNS,
    gap_text,
    levels_text,
    main_codec,
    ratio_text,
    scene_levels_text,
)
from roadcast.reporting.findings import LEAST_SAMPLES, Finding, Outcome, listed

LEAST_OBJECTS = 30
"""With fewer, one object moves a score by over 0.03, which is as much as often lies between two codecs."""

_DECIDING_ORDER = (Outcome.LOSES, Outcome.BEHIND, Outcome.WINS, Outcome.AHEAD, Outcome.LEVEL)
_FAULTS = ("lamps_wrong", "areas_off", *LAMP_COLUMNS)
"""Of these, less is better."""
_SUBJECTS = {
    "vehicle_ap50": "vehicles",
    "person_ap50": "people",
    "second_vehicle_ap50": "vehicles under the second detector",
    "second_person_ap50": "people under the second detector",
    "psnr_db": "PSNR with focus off",
    "lamps_right": "lamps",
    "lamps_wrong": "wrongly coloured lamps",
    "painted_lamps_wrong": "painted lamps in a wrong hue",
    "painted_lamps_missed": "missed painted lamps",
    "painted_lamps_lingering": "lingering painted lamps",
    "areas_off": "the colour of areas",
    "lane_marks": "lane marks",
    "obstacles": "obstacles",
    "signs_db": "signs",
}


def basis(report: Report) -> str:
    """What was measured, and how far its figures can be trusted."""
    model = f"The model {report.model}" if report.model else "The shipped model"
    text = f"{model}, on {_counted(report.frames, 'frame')} of {listed(report.sources)}."
    if main_codec(report) != STILLS:
        kind = "in a steady stream" if report.rates else "with a key frame each second"
        text += f" The findings are for predicted frames, at 10 a second {kind}."
    least = _counted(LEAST_SAMPLES, _unit(report))
    if not _is_enough(report):
        return f"{text} That is too little to be sure of a winner, which takes {least}."
    return (
        f"{text} A win or a loss is sure at 95%, and brackets hold that interval. "
        f"Where objects are scored, it takes {LEAST_OBJECTS} of them in {least}."
    )


def findings(report: Report) -> list[Finding]:
    """Rival by rival, beginning with the one that beats roadcast most often."""
    found = [one for one in _every_finding(report) if one.rival not in (BEST_PEER, STILLS)]

    def lead(rival: str) -> float:
        outcomes = [one.outcome for one in found if one.rival == rival]
        return -outcomes.count(Outcome.LOSES) - outcomes.count(Outcome.BEHIND)

    return sorted(found, key=lambda one: (lead(one.rival), one.rival))


def _every_finding(report: Report) -> Iterator[Finding]:
    codec = main_codec(report)
    yield from (_byte_finding(report, one) for one in report.comparisons if one.codec == codec)
    yield from (_gap_finding(report, gap) for gap in report.psnr_gaps if gap.codec == codec)
    for size in report.full_size:
        if size.codec == codec and size.ratio:
            sure = _is_enough(report)
            evidence = f"At full size it needs {ratio_text(size.ratio, interval=sure)} times our bytes."
            yield Finding(_outcome(size.ratio, sure), f"at {size.psnr_db} dB", size.rival, evidence)
    for measure in SCENE_COLUMNS | LAMP_COLUMNS:
        scores = [one for one in report.scene if (one.codec, one.measure) == (codec, measure)]
        scores = [one for one in scores if one.rival_value is not None]
        if any(one.value or one.rival_value for one in scores):
            yield _scene_finding(report, scores)


def _is_enough(report: Report, support: Support | None = None) -> bool:
    """For an interval to be trusted. Resampling pictures that hold no object shows nothing of its doubt."""
    if support is None:
        return report.segments >= LEAST_SAMPLES
    return support.objects >= LEAST_OBJECTS and support.segments >= LEAST_SAMPLES


def _outcome(ratio: Ratio, sure: bool) -> Outcome:
    """A bound decides only if the true ratio lies further still from 1."""
    if ratio.bound not in (None, "at least" if ratio.value > 1 else "at most"):
        return Outcome.UNDECIDED
    if not sure or ratio.low is None or ratio.high is None:
        return Outcome.of(ratio.value - 1, None, None)
    return Outcome.of(ratio.value - 1, ratio.low - 1, ratio.high - 1)


def _byte_finding(report: Report, comparison: Comparison) -> Finding:
    sure, are_rates = _is_enough(report, comparison.support), bool(report.rates)
    outcome = _outcome(comparison.headline, sure)
    evidence = (
        f"It needs {ratio_text(comparison.headline, interval=sure)} times our bytes "
        f"for the same score, at {levels_text(comparison.headline_depths, are_rates=are_rates)}."
    )
    if outcome is Outcome.UNDECIDED:
        evidence += " The score lies beyond the end of a curve, so that is only a bound."
    behind = [level for level, one in comparison.by_depth.items() if _outcome(one, False) is Outcome.BEHIND]
    if behind and tuple(behind) != comparison.headline_depths:
        evidence += f" It needs fewer than we do at {levels_text(behind, are_rates=are_rates)}."
    if comparison.support:
        evidence += _support_text(report, comparison.support)
    return Finding(outcome, f"on {_SUBJECTS[comparison.measure]}", comparison.rival, evidence)


def _gap_finding(report: Report, gap: PsnrGap) -> Finding:
    sure = _is_enough(report)
    levels = levels_text(list(gap.by_level), are_rates=bool(report.rates))
    evidence = f"Ours less its own is {gap_text(gap, interval=sure)} dB at the same bytes, over {levels}."
    outcome = Outcome.of(gap.mean_db, *((gap.low, gap.high) if sure else (None, None)))
    return Finding(outcome, "on PSNR with focus on", gap.rival, evidence)


def _scene_finding(report: Report, scores: Sequence[SceneScore]) -> Finding:
    """A loss at any level decides, since the link chooses the level."""
    measure, support = scores[0].measure, scores[0].support
    # Lane marks are scored as a share of each frame's, not one by one.
    sure = support.segments >= LEAST_SAMPLES if measure == "lane_marks" else _is_enough(report, support)

    def outcome(score: SceneScore) -> Outcome:
        assert score.rival_value is not None
        sign = -1 if measure in _FAULTS else 1
        ends = sorted(sign * end for end in (score.low, score.high) if end is not None)
        low, high = ends if ends and sure else (None, None)
        return Outcome.of(sign * (score.value - score.rival_value), low, high)

    spec, unit = (SCENE_COLUMNS | LAMP_COLUMNS)[measure][1], " dB" * measure.endswith("_db")
    figures = (
        f"{one.value:{spec}} against {one.rival_value:{spec}}{unit} at {scene_levels_text([one])}"
        for one in scores
    )
    evidence = f"At the same bytes: {listed(figures)}."
    overall = min(map(outcome, scores), key=_DECIDING_ORDER.index)
    if overall in (Outcome.WINS, Outcome.LOSES):
        evidence += (
            f" That is sure at {scene_levels_text([one for one in scores if outcome(one) is overall])}."
        )
    return Finding(
        overall, f"on {_SUBJECTS[measure]}", scores[0].rival, evidence + _support_text(report, support)
    )


def _support_text(report: Report, support: Support) -> str:
    count = f"{'at least ' * bool(report.clips)}{support.objects:,}"
    return f" The count behind it is {count}, in {_counted(support.segments, _unit(report))}."


def _unit(report: Report) -> str:
    return "clip" if report.clips else "picture"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
