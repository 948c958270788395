"""The studies as one HTML page that needs nothing else, or as the tables of a Markdown page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from roadcast.radio import SCENARIOS
from roadcast.reporting.charts import Bar, Chart, Curve, Style, bar_chart, curve_styles, line_chart
from roadcast.reporting.page import Section, render_page
from roadcast.simulation.findings import basis, findings
from roadcast.simulation.measures import LABELS, Measures
from roadcast.simulation.studies import AT_PAPER_DEADLINE, PAPER_CODEC, STRONGEST_RIVAL, Studies, Sweep
from roadcast.simulation.tables import every_measure, scenario_table, summaries

_BEGIN, _END = "<!-- figures -->\n", "<!-- end of figures -->\n"
_SCENARIOS_TEXT = (
    "From open road to the crowd around an accident: more receivers, a weaker signal, a busier channel and "
    "less time. Stills are frames coded alone, scored on labelled pictures; video is predicted, on clips."
)
_DEFINITIONS = {
    "Deadline-meet ratio": "The share of frames of which a covered receiver has a picture by the deadline.",
    "Whole chosen depth in time": "The share of which it has every layer that the sender chose for it.",
    "Timely AP": "Over all receivers, the vehicle AP50 of the picture shown by the deadline, and 0 for none.",
    "Timely agreement": "The same on clips, against model-labelled boxes: the detector's on the originals.",
    "Depth": "How many of a roadcast frame's layers are sent: more bytes, and a better picture.",
    "Coverage": "The share of the receivers, best signal first, that the sender plans to serve.",
    "SINR, BLER, flows": "Signal over interference and noise; the share of radio blocks that are lost; and "
    "the senders that share the channel.",
    "reliable": "The default policy: the best picture that is very likely to arrive in time.",
    "paper rule": "The rule of Luo et al., arXiv 2610.10886, which plans on expected latency. The link's "
    "numbers, the scenarios and the utility's scaling are roadcast's own.",
    "best single setting": "A rival held to the one setting with the most timely AP, whatever deadlines it "
    "then misses.",
}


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
        "\n".join([before + _BEGIN, *_markdown(studies), _END + after]), encoding="utf-8"
    )


def html_report(studies: Studies) -> str:
    styles = curve_styles([*studies.scenarios["collision"], STRONGEST_RIVAL])
    coverage = ("deadline_meet_ratio", "whole_depth_ratio", "timely_ap")
    rivals = [label for label in studies.coverage.curves if label not in AT_PAPER_DEADLINE]
    swept = [label for label in studies.sweeps["sinr"].curves if label not in AT_PAPER_DEADLINE]
    sections = [
        *_ranking("Timely AP, with every frame coded alone", studies.scenarios, "timely_ap"),
        *_ranking("Timely agreement, on video", studies.video, "timely_agreement"),
        Section(
            "The scenarios and the measures",
            _SCENARIOS_TEXT,
            table=scenario_table(),
            definitions=_DEFINITIONS,
        ),
        *map(Section.of, summaries(studies)),
        Section(
            "Coverage, in Collision",
            "Each point has a quarter of the trials. Whiskers are 95% intervals.",
            {label: styles[label] for label in rivals},
            list(_sweep_charts(studies.coverage, rivals, styles, coverage)),
        ),
        Section(
            "Sweeps, in Junction",
            "The strongest rival is the peer, policy and setting with the most timely AP at each point. "
            "The paper's codec "
            f"has {SCENARIOS['junction'].paper_deadline_ms:g} ms, and is drawn only for its depth's trend.",
            {label: styles[label] for label in (*swept, PAPER_CODEC)},
            [
                chart
                for sweep in studies.sweeps.values()
                for labels, measures in (
                    ((*swept, PAPER_CODEC), ("mean_depth",)),
                    (swept, ("deadline_meet_ratio", "timely_ap")),
                )
                for chart in _sweep_charts(sweep, labels, styles, measures)
            ],
        ),
        *(Section.of(every_measure(name, runs), folded=True) for name, runs in studies.scenarios.items()),
    ]
    return render_page("roadcast on a thin link", basis(studies), list(findings(studies)), sections)


def _markdown(studies: Studies) -> Iterator[str]:
    yield basis(studies) + "\n"
    yield "".join(f"- {finding}\n" for finding in findings(studies))
    yield from (table.markdown() for table in summaries(studies))


def _ranking(title: str, study: Mapping[str, Mapping[str, Measures]], measure: str) -> Iterator[Section]:
    """Everyone who has the scenario's own deadline."""
    styles, charts = curve_styles(label for runs in study.values() for label in runs), []
    for name, runs in study.items():
        estimates = {
            label: getattr(run, measure) for label, run in runs.items() if label not in AT_PAPER_DEADLINE
        }
        if bars := [Bar(label, one.value, one.low, one.high) for label, one in estimates.items() if one]:
            charts.append(
                bar_chart(f"{name.title()}, within {SCENARIOS[name].deadline_ms:g} ms", bars, styles)
            )
    if charts:
        yield Section(title, "Best first. Whiskers are 95% intervals.", charts=charts)


def _sweep_charts(
    sweep: Sweep, labels: Sequence[str], styles: Mapping[str, Style], measures: Sequence[str]
) -> Iterator[Chart]:
    for measure in measures:
        curves = []
        for label in labels:
            estimates = [getattr(run, measure) for run in sweep.curves[label]]
            if all(estimates):
                values, lows, highs = zip(*((one.value, one.low, one.high) for one in estimates), strict=True)
                curves.append(Curve(label, sweep.values, values, (lows, highs)))
        if curves:
            yield line_chart(LABELS[measure], sweep.axis, curves, styles, percent=measure.endswith("ratio"))
