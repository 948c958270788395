"""Results as rows of text, which the terminal, Markdown and the HTML report each dress their own way."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from roadcast.simulation.findings import findings
from roadcast.simulation.measures import LABELS, Measures
from roadcast.simulation.studies import (
    JPEG_AT_PAPER_DEADLINE,
    PAPER_CODEC,
    PREDICTED,
    RELIABLE,
    SWEPT,
    Studies,
)


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in cells)


def _ap_over(ours: Measures, theirs: Measures) -> str:
    ratio = ours.ap_over(theirs)
    return f"{ratio.value:.2f} ({ratio.low:.2f}-{ratio.high:.2f})" if ratio else "-"


def every_measure(title: str, runs: Mapping[str, Measures]) -> Table:
    rows = [[label, *(run.text(name) for run in runs.values())] for name, label in LABELS.items()]
    rows.append(["Trials", *(f"{run.trials:,}" for run in runs.values())])
    return Table(title, ["", *runs], [row for row in rows if set(row[1:]) != {"-"}])


def comparison(title: str, runs: Mapping[str, Measures]) -> Table:
    """`every_measure`, and how the first run's timely AP compares with the others'."""
    table = every_measure(title, runs)
    (label, ours), *others = runs.items()
    if others:
        quality = LABELS["timely_agreement" if ours.timely_agreement else "timely_ap"]
        table.rows.append(
            [f"{quality} of {label} over this", "", *(_ap_over(ours, run) for _, run in others)]
        )
    return table


def _by_scenario(
    title: str, study: Mapping[str, Mapping[str, Measures]], ours: str, quality: str, *shown: str
) -> Table:
    rows = []
    for scenario, runs in study.items():
        for row, (label, run) in enumerate(runs.items()):
            comparable = label not in (ours, PAPER_CODEC, JPEG_AT_PAPER_DEADLINE)
            figures = (run.text(name, interval=name == "deadline_meet_ratio") for name in shown)
            lead = _ap_over(runs[ours], run) if comparable else ""
            rows.append(["" if row else scenario.title(), label, *figures, lead])
    header = ["Scenario", "Codec, policy", *map(LABELS.__getitem__, shown), f"Our {quality} over it"]
    return Table(title, header, rows)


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
    rows = [[claim, *(str(verdicts[label]) for label in SWEPT)] for claim, verdicts in findings(studies)]
    yield Table("The paper's findings", ["Finding", *SWEPT], rows)
