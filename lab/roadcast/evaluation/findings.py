"""Who wins an evaluation, on what, and how surely."""

from collections.abc import Iterator, Sequence

from roadcast.evaluation.ratios import PLAIN_PEERS
from roadcast.evaluation.results import BEST_PEER, STILLS, VIDEO, Comparison, Ratio, Report, SceneScore
from roadcast.evaluation.tables import (
    LAMP_COLUMNS,
    SCENE_COLUMNS,
    levels_text,
    main_codec,
    ratio_text,
    scene_levels_text,
)
from roadcast.reporting.findings import LEAST_SAMPLES, Finding, Outcome, listed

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
    frames = f"{report.frames:,} frame{'s' * (report.frames > 1)}"
    text = f"{model}, on {frames} of {listed(report.sources)}."
    if main_codec(report) == VIDEO:
        kind = "in a steady stream" if report.rates else "with a key frame each second"
        text += f" The findings are for predicted frames, at 10 a second {kind}."
    if report.segments < LEAST_SAMPLES:
        unit = "clips" if report.clips else "pictures"
        return f"{text} That is too little to be sure of a winner, which takes {LEAST_SAMPLES} {unit}."
    return f"{text} A win or a loss is sure at 95%; brackets hold that interval."


def findings(report: Report) -> Iterator[Finding]:
    """Against the best peer, and against any rival that is stronger still."""
    codec, sure = main_codec(report), report.segments >= LEAST_SAMPLES
    for measure, subject in _SUBJECTS.items():
        rivals = {
            one.rival: one for one in report.comparisons if (one.codec, one.measure) == (codec, measure)
        }
        if best := rivals.get(BEST_PEER):
            peers = [one for name, one in rivals.items() if name in PLAIN_PEERS]
            strongest = min(peers, key=lambda one: (one.headline.bound == "at least", one.headline.value))
            name = f"The best peer, mostly {strongest.rival}," if len(peers) > 1 else strongest.rival
            yield _byte_finding(best, f"on {subject}", name, sure, bool(report.rates))
        for name, one in rivals.items():
            is_stronger = not best or one.headline.value < best.headline.value
            if is_stronger and name not in (*PLAIN_PEERS, BEST_PEER, STILLS):
                yield _byte_finding(one, f"on {subject} against {name}", name, sure, bool(report.rates))
        scene = [one for one in report.scene if (one.codec, one.measure) == (codec, measure)]
        scene = [one for one in scene if one.rival_value is not None]
        if any(one.value or one.rival_value for one in scene):
            yield _scene_finding(scene, f"on {subject}", sure)
    for size in report.full_size:
        if size.codec == codec and size.ratio:
            evidence = (
                f"Full-size {size.rival} needs {ratio_text(size.ratio, interval=sure)} times our bytes."
            )
            yield Finding(_outcome(size.ratio, sure), f"at {size.psnr_db} dB", evidence)


def _outcome(ratio: Ratio, sure: bool) -> Outcome:
    """A bound decides only if the true ratio lies further still from 1."""
    if ratio.bound not in (None, "at least" if ratio.value > 1 else "at most"):
        return Outcome.UNDECIDED
    if not sure or ratio.low is None or ratio.high is None:
        return Outcome.of(ratio.value - 1, None, None)
    return Outcome.of(ratio.value - 1, ratio.low - 1, ratio.high - 1)


def _byte_finding(comparison: Comparison, subject: str, rival: str, sure: bool, are_rates: bool) -> Finding:
    outcome = _outcome(comparison.headline, sure)
    evidence = (
        f"{rival} needs {ratio_text(comparison.headline, interval=sure)} times our bytes "
        f"for the same score, at {levels_text(comparison.headline_depths, are_rates=are_rates)}."
    )
    if outcome is Outcome.UNDECIDED:
        evidence += " Our score lies beyond the ends of its curve, so that is only a bound."
    behind = [depth for depth, one in comparison.by_depth.items() if _outcome(one, False) is Outcome.BEHIND]
    if behind and tuple(behind) != comparison.headline_depths:
        evidence += f" It needs fewer than we do at {levels_text(behind, are_rates=are_rates)}."
    return Finding(outcome, subject, evidence)


def _scene_finding(scores: Sequence[SceneScore], subject: str, sure: bool) -> Finding:
    """A loss at any level decides, since the link chooses the level."""

    def outcome(score: SceneScore) -> Outcome:
        assert score.rival_value is not None
        sign = -1 if score.measure in _FAULTS else 1
        ends = sorted(sign * end for end in (score.low, score.high) if end is not None)
        low, high = ends if ends and sure and score.samples >= LEAST_SAMPLES else (None, None)
        return Outcome.of(sign * (score.value - score.rival_value), low, high)

    spec, unit = (
        (SCENE_COLUMNS | LAMP_COLUMNS)[scores[0].measure][1],
        " dB" * scores[0].measure.endswith("_db"),
    )
    figures = (
        f"{one.value:{spec}} against {one.rival_value:{spec}}{unit} at {scene_levels_text([one])}"
        for one in scores
    )
    evidence = f"Beside {scores[0].rival} at the same bytes: {listed(figures)}."
    overall = min(map(outcome, scores), key=_DECIDING_ORDER.index)
    if overall in (Outcome.WINS, Outcome.LOSES):
        evidence += (
            f" That is sure at {scene_levels_text([one for one in scores if outcome(one) is overall])}."
        )
    return Finding(overall, subject, evidence)
