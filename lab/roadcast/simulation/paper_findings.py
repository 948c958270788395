"""Whether each of the paper's findings holds in a set of studies. Verdicts come from the figures alone."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from roadcast.simulation.estimates import Estimate
from roadcast.simulation.measures import Measures
from roadcast.simulation.studies import (
    JPEG_AT_PAPER_DEADLINE,
    PAPER_CODEC,
    PAPER_RULE,
    RELIABLE,
    SWEPT,
    Studies,
    peer_label,
)


class Verdict(NamedTuple):
    holds: bool
    evidence: str

    def __str__(self) -> str:
        return f"{'Holds' if self.holds else 'Does not hold'}: {self.evidence}"


class PaperFinding(NamedTuple):
    claim: str
    verdicts: dict[str, Verdict]
    """By contender."""


def _estimates(runs: Sequence[Measures], measure: str) -> list[Estimate]:
    return [getattr(run, measure) for run in runs]


def falls(estimates: Sequence[Estimate]) -> bool:
    """Clearly lower at the end than at the start, and no step clearly the other way."""
    return estimates[-1].high < estimates[0].low and all(b.low <= a.high for a, b in pairwise(estimates))


def _noise(first: Estimate, last: Estimate) -> str:
    return ", within the noise" if first.low <= last.high and last.low <= first.high else ""


def _trend(runs: Sequence[Measures], measure: str, *, rising: bool) -> Verdict:
    estimates = _estimates(runs, measure)
    ends = (run.text(measure, interval=False) for run in (runs[0], runs[-1]))
    evidence = " to ".join(ends) + _noise(estimates[0], estimates[-1])
    return Verdict(falls(estimates[::-1] if rising else estimates), evidence)


def _by_scenario(runs: Sequence[Measures]) -> Verdict:
    holds = all(map(falls, pairwise(_estimates(runs, "mean_depth"))))
    return Verdict(holds, ", ".join(run.text("mean_depth", interval=False) for run in runs))


def _matters_little(runs: Sequence[Measures]) -> Verdict:
    """The paper gives no figure for "little"; a fifth of the depth is our reading."""
    depths = [estimate.value for estimate in _estimates(runs, "mean_depth")]
    return Verdict(max(depths) - min(depths) <= 0.2 * max(depths), f"{min(depths):.2f} to {max(depths):.2f}")


def _ahead(ours: Measures, theirs: Measures, measure: str) -> Verdict:
    figures = (run.text(measure, interval=False) for run in (ours, theirs))
    estimates = _estimates([ours, theirs], measure)
    return Verdict(falls(estimates), " against ".join(figures) + _noise(*estimates))


def paper_findings(studies: Studies) -> Iterator[PaperFinding]:
    scenarios, sweeps = studies.scenarios, studies.sweeps
    yield PaperFinding(
        "Depth falls from Cruise to Junction to Collision",
        {label: _by_scenario([runs[label] for runs in scenarios.values()]) for label in SWEPT},
    )
    for name, claim, rising in (
        ("deadline", "A longer deadline deepens it", True),
        ("sinr", "Better SINR deepens it", True),
        ("flows", "More flows make it shallower", False),
    ):
        curves = sweeps[name].curves
        yield PaperFinding(
            claim, {label: _trend(curves[label], "mean_depth", rising=rising) for label in SWEPT}
        )
    yield PaperFinding(
        "Group size matters little (a fifth of the depth at most)",
        {label: _matters_little(sweeps["receivers"].curves[label]) for label in SWEPT},
    )
    curves = studies.coverage.curves
    yield PaperFinding(
        "Higher coverage lowers the deadline-meet ratio",
        {label: _trend(curves[label], "deadline_meet_ratio", rising=False) for label in SWEPT},
    )
    collision = scenarios["collision"]
    if peer_label("jpeg") not in collision:
        return
    rivals = {
        RELIABLE: peer_label("jpeg"),
        PAPER_RULE: peer_label("jpeg", "paper"),
        PAPER_CODEC: JPEG_AT_PAPER_DEADLINE,
    }
    for measure, words in (("deadline_meet_ratio", "deadlines met"), ("timely_ap", "timely AP")):
        if getattr(collision[RELIABLE], measure):
            yield PaperFinding(
                f"Ahead of JPEG in Collision, in {words}",
                {
                    label: _ahead(collision[label], collision[rival], measure)
                    for label, rival in rivals.items()
                },
            )
