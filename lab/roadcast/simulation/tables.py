"""Results as rows of text, which the terminal, Markdown and the HTML report each dress their own way."""

from collections.abc import Iterator, Mapping

from roadcast.radio import SCENARIOS
from roadcast.reporting.tables import Table
from roadcast.simulation.measures import LABELS, Measures
from roadcast.simulation.paper_findings import paper_findings
from roadcast.simulation.studies import AT_PAPER_DEADLINE, PREDICTED, RELIABLE, SWEPT, Studies

_Study = Mapping[str, Mapping[str, Measures]]


def every_measure(scenario: str, runs: Mapping[str, Measures]) -> Table:
    """Of those who have the scenario's own deadline."""
    own = {label: run for label, run in runs.items() if label not in AT_PAPER_DEADLINE}
    return _measures(f"Every measure in {scenario.title()}", own)


def comparison(title: str, runs: Mapping[str, Measures]) -> Table:
    """Every measure, and how the first run's timely AP compares with the others'."""
    table = _measures(title, runs)
    (label, ours), *others = runs.items()
    if others:
        quality = LABELS["timely_agreement" if ours.timely_agreement else "timely_ap"]
        table.rows.append(
            [f"{quality} of {label} over this", "", *(_ap_over(ours, run) for _, run in others)]
        )
    return table


def scenario_table() -> Table:
    rows = [
        [
            name.title(),
            "{} to {}".format(*one.receivers),
            f"{one.mean_sinr_db:g} ± {one.sinr_spread_db:g} dB",
            "{} to {}".format(*one.flows),
            f"{one.deadline_ms:g} ms",
        ]
        for name, one in SCENARIOS.items()
    ]
    return Table("Scenarios", ["Scenario", "Receivers", "SINR", "Flows", "Deadline"], rows)


def summaries(studies: Studies) -> Iterator[Table]:
    shown = ("deadline_meet_ratio", "whole_depth_ratio", "mean_depth", "timely_ap")
    yield _by_scenario("Scenarios", studies.scenarios, RELIABLE, "AP", *shown)
    if studies.video:
        shown = ("deadline_meet_ratio", "predicted_ratio", "mean_bytes", "timely_agreement")
        yield _by_scenario("Video, on the clips", studies.video, PREDICTED, "agreement", *shown)
    if studies.traces:
        yield Table(
            f"Deadline-meet ratio on recorded traces, with reports {studies.base.report_age_ms:g} ms old",
            ["Trace", *(f"{name.title()}'s load and deadline" for name in studies.scenarios)],
            [
                [name, *(run.text("deadline_meet_ratio") for run in runs.values())]
                for name, runs in studies.traces.items()
            ],
        )
    yield _at_paper_deadlines(studies.scenarios)
    rows = [
        [claim, *(str(verdicts[label]) for label in SWEPT)] for claim, verdicts in paper_findings(studies)
    ]
    caption = "The paper's codec, and JPEG where it is set against that, have the longer deadlines above."
    yield Table("The paper's findings", ["Finding", *SWEPT], rows, caption=caption)


def _measures(title: str, runs: Mapping[str, Measures]) -> Table:
    rows = [[label, *(run.text(name) for run in runs.values())] for name, label in LABELS.items()]
    rows.append(["Trials", *(f"{run.trials:,}" for run in runs.values())])
    return Table(title, ["", *runs], [row for row in rows if set(row[1:]) != {"-"}])


def _ap_over(ours: Measures, theirs: Measures) -> str:
    ratio = ours.ap_over(theirs)
    return f"{ratio.value:.2f} ({ratio.low:.2f}-{ratio.high:.2f})" if ratio else "-"


def _figures(run: Measures, shown: tuple[str, ...]) -> Iterator[str]:
    return (run.text(name, interval=name == "deadline_meet_ratio") for name in shown)


def _by_scenario(title: str, study: _Study, ours: str, quality: str, *shown: str) -> Table:
    rows = [
        [
            f"{name.title()}, {SCENARIOS[name].deadline_ms:g} ms",
            label,
            *_figures(run, shown),
            "" if label == ours else _ap_over(runs[ours], run),
        ]
        for name, runs in study.items()
        for label, run in runs.items()
        if label not in AT_PAPER_DEADLINE
    ]
    header = ["Scenario", "Codec, policy", *map(LABELS.__getitem__, shown), f"Our {quality} over it"]
    return Table(title, header, rows, 2)


def _at_paper_deadlines(study: _Study) -> Table:
    shown = ("deadline_meet_ratio", "mean_depth", "timely_ap")
    rows = [
        [f"{name.title()}, {SCENARIOS[name].paper_deadline_ms:g} ms", label, *_figures(run, shown)]
        for name, runs in study.items()
        for label, run in runs.items()
        if label in AT_PAPER_DEADLINE
    ]
    return Table(
        "With the paper's far longer deadlines",
        ["Scenario", "Codec, policy", *map(LABELS.__getitem__, shown)],
        rows,
        2,
        "The paper's codec alone takes longer than roadcast's deadlines, so these rows have about five times "
        "as long and cannot be compared with those above. It runs on its published sizes and times, with "
        "roadcast's AP at the same depths.",
    )
