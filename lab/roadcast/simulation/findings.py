"""Who wins each scenario, and how surely."""

from collections.abc import Iterator, Mapping

from roadcast.radio import SCENARIOS
from roadcast.reporting.findings import LEAST_SAMPLES, Finding, Outcome
from roadcast.simulation.measures import LABELS, Measures
from roadcast.simulation.peers import DIFFERENT_FRAMES
from roadcast.simulation.studies import AT_PAPER_DEADLINE, PREDICTED, RELIABLE, Studies

AP_NOISE = 0.02
"""Each codec's AP comes from about a hundred frames, whose sampling error no number of trials removes."""


def basis(studies: Studies) -> str:
    base = studies.base
    text = (
        f"A simulated {'link without loss' if base.link.direct else 'radio link'}, "
        f"with seed {base.seed}, coverage "
        f"{base.link.coverage:g} and target BLER {base.link.target_bler:g}. Timely AP is how well a detector "
        "finds vehicles in the picture that a receiver has by the deadline, with 0 for none. "
        "Each rival has the same link and deadline. "
    )
    if not studies.same_frames:
        return text + DIFFERENT_FRAMES
    return text + (
        f"All AP was measured on the same frames. A win or a loss is a gap of over {AP_NOISE}, the doubt in "
        "that measurement, at 95% confidence."
    )


def findings(studies: Studies) -> Iterator[Finding]:
    for name, runs in studies.scenarios.items():
        yield from _against_strongest(runs, RELIABLE, name, "stills", studies.same_frames)
    for name, runs in studies.video.items():
        yield from _against_strongest(runs, PREDICTED, name, "video", True)


def _against_strongest(
    runs: Mapping[str, Measures], label: str, scenario: str, kind: str, same_frames: bool
) -> Iterator[Finding]:
    rivals = [name for name in runs if not name.startswith("roadcast") and name not in AT_PAPER_DEADLINE]
    if not rivals:
        return
    rival = max(rivals, key=lambda name: runs[name].timely_quality)
    ours, theirs = runs[label], runs[rival]

    def pair(measure: str) -> str:
        return " against ".join(run.text(measure, interval=False) for run in (ours, theirs))

    outcome, evidence = Outcome.UNDECIDED, [f"The strongest rival is {rival}."]
    trials = min(ours.trials, theirs.trials)  # the two are compared on the trials that they share
    if ratio := ours.ap_over(theirs):
        measure = "timely_agreement" if ours.timely_agreement else "timely_ap"
        times = f"{ratio.value:.2f} times ({ratio.low:.2f} to {ratio.high:.2f})"
        evidence.append(
            f"{LABELS[measure]} is {pair(measure)}, or {times}, in {trials:,} trial{'s' * (trials > 1)}."
        )
        lead, low, high = ((end - 1) * theirs.timely_quality for end in (ratio.value, ratio.low, ratio.high))
        if same_frames and trials >= LEAST_SAMPLES:
            outcome = Outcome.of(lead, low - AP_NOISE, high + AP_NOISE)
        elif same_frames:
            outcome = Outcome.of(lead, None, None)
            evidence.append("The trials are too few to be sure.")
    evidence.append(f"In time for {SCENARIOS[scenario].deadline_ms:g} ms: {pair('deadline_meet_ratio')}.")
    yield Finding(outcome, f"in {scenario.title()} ({kind})", rival.partition(", ")[0], " ".join(evidence))
