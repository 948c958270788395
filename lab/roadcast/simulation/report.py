"""The studies as one HTML page that needs nothing else, or as the tables of a Markdown page."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from roadcast.simulation.charts import line_chart
from roadcast.simulation.measures import LABELS, Measures
from roadcast.simulation.studies import SWEPT, Studies, Sweep
from roadcast.simulation.tables import Table, every_measure, summaries

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = ("#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#333333", "#999999")
_HEADLINE = ("mean_depth", "deadline_meet_ratio", "timely_ap")
_BEGIN, _END = "<!-- figures -->\n", "<!-- end of figures -->\n"


def report_writer(path: Path) -> Callable[[Studies], object]:
    """Checks the destination now, before the studies take their time."""
    if path.suffix.lower() not in (".html", ".htm", ".md") or path.is_dir():
        raise ValueError(f"a report is an .html or an .md file, not {path}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() != ".md":
        return lambda studies: path.write_text(html_report(studies), encoding="utf-8")
    before, _, rest = (path.read_text(encoding="utf-8") if path.exists() else _BEGIN + _END).partition(_BEGIN)
    _, marked, after = rest.partition(_END)
    if not marked:
        raise ValueError(f"{path} has no lines {_BEGIN.strip()} and {_END.strip()} to write between")
    return lambda studies: path.write_text(
        "\n".join([before + _BEGIN, *(table.markdown() for table in summaries(studies)), _END + after]),
        encoding="utf-8",
    )


def html_report(studies: Studies) -> str:
    base, link = studies.base, studies.base.link
    labels = list(studies.scenarios["cruise"])
    colours = dict(zip(labels, _PALETTE, strict=False))
    names = [name.title() for name in studies.scenarios]
    drawn = studies.coverage.curves
    by_scenario = {label: [runs[label] for runs in studies.scenarios.values()] for label in drawn}
    *results, verdicts = summaries(studies)
    body = [
        "<h1>roadcast: adapting the depth to the link</h1>",
        f"<p>{base.trials:,} trials for each scenario, a quarter as many for each point of a sweep; "
        f"seed {base.seed}, coverage {link.coverage:g}, target BLER {link.target_bler:g}. Bands and brackets "
        "are 95% confidence intervals. The studies follow Luo et al., arXiv 2610.10886, but the link's "
        "numbers, the scenarios and the utility's scaling are roadcast's own. The paper's codec runs on its "
        "published sizes and times, with roadcast's AP at the same depths, and with deadlines long enough "
        "for it: compare its trends with the others', not its levels.</p>",
        _section(verdicts.title, _table(verdicts)),
        _section(
            "By scenario",
            _legend(drawn, colours),
            _charts("", range(len(names)), names, by_scenario, colours, _HEADLINE),
        ),
        *(_section(table.title, _table(table)) for table in results),
        _section(
            "Coverage, in Collision",
            _legend(drawn, colours),
            _sweep(studies.coverage, colours, ("deadline_meet_ratio", "whole_depth_ratio", "timely_ap")),
        ),
        _section(
            "Sweeps, in Junction",
            _legend(SWEPT, colours),
            *(_sweep(sweep, colours, _HEADLINE) for sweep in studies.sweeps.values()),
        ),
        _section(
            "Every measure",
            *(
                f"<details><summary>{name.title()}</summary>{_table(every_measure(name, runs))}</details>"
                for name, runs in studies.scenarios.items()
            ),
        ),
    ]
    style = Path(__file__).with_suffix(".css").read_text()
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>roadcast link studies</title><style>{style}</style>\n" + "\n".join(body) + "</html>\n"
    )


def _section(title: str, *parts: str) -> str:
    return f"<h2>{escape(title)}</h2>{''.join(parts)}"


def _table(table: Table) -> str:
    def cell(text: str) -> str:
        kind = {"Holds": ' class="holds"', "Does not hold": ' class="fails"'}.get(text.partition(":")[0], "")
        return f"<td{kind}>{escape(text)}</td>"

    header = "".join(f"<th>{escape(text)}</th>" for text in table.header)
    rows = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in table.rows)
    return f'<div class="scroll"><table><tr>{header}</tr>{rows}</table></div>'


def _legend(labels: Iterable[str], colours: Mapping[str, str]) -> str:
    keys = (f'<span><i style="background:{colours[label]}"></i>{escape(label)}</span> ' for label in labels)
    return f'<p class="legend">{"".join(keys)}</p>'


def _sweep(sweep: Sweep, colours: Mapping[str, str], measures: Sequence[str]) -> str:
    labels = [f"{value:g}" for value in sweep.values]
    return _charts(sweep.axis, sweep.values, labels, sweep.curves, colours, measures)


def _charts(
    axis: str,
    places: Sequence[float],
    labels: Sequence[str],
    runs: Mapping[str, Sequence[Measures]],
    colours: Mapping[str, str],
    measures: Sequence[str],
) -> str:
    charts = []
    for name in measures:
        curves = {label: [getattr(run, name) for run in curve] for label, curve in runs.items()}
        if curves := {label: curve for label, curve in curves.items() if all(curve)}:
            percent = name.endswith("ratio")
            charts.append(line_chart(LABELS[name], axis, places, labels, curves, colours, percent=percent))
    return f'<div class="charts">{"".join(charts)}</div>'
