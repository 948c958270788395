"""A report as one HTML file that needs nothing else."""

import base64
import io
import itertools
from collections.abc import Iterable
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from roadcast.evaluation.crops import Crop
from roadcast.evaluation.results import STILLS, VIDEO, Report
from roadcast.evaluation.tables import COLUMNS, losses, ratio_tables, setting_tables
from roadcast.media.pictures import picture_bytes

_CHARTS = ("vehicle_ap50", "person_ap50", "psnr_db", "map50", "wds", "ssim", "lpips", "fid")
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_OUR_COLOURS = {STILLS: "#d55e00", VIDEO: "#000000"}
_PEER_COLOURS = ("#999999", "#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#e69f00")
_LINES = ("-", "--", ":", "-.")


def render_page(report: Report, crops: Iterable[list[Crop]]) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    taken = [name for name in _CHARTS if any(getattr(row, name) is not None for row in report.rows)]
    return environment.get_template("page.html").render(
        report=report,
        ratio_tables=list(ratio_tables(report)),
        losses=list(losses(report)),
        chart=_address("image/svg+xml", _chart(report, taken)) if taken else None,
        crops=[
            [(c.caption, _address("image/png", picture_bytes(c.rgb, "png"))) for c in row] for row in crops
        ],
        setting_tables=setting_tables(report),
    )


def _chart(report: Report, measures: list[str]) -> bytes:
    columns = min(3, len(measures))
    rows = -(-len(measures) // columns)
    figure = Figure((13, 3.8 * rows + 0.9), layout="constrained")
    variants: dict[str, list[str]] = {}
    for codec, variant in dict.fromkeys((row.codec, row.variant) for row in report.rows):
        variants.setdefault(codec, []).append(variant)
    peers = [codec for codec in variants if codec not in _OUR_COLOURS]
    colours = dict(zip(peers, itertools.cycle(_PEER_COLOURS))) | _OUR_COLOURS
    for index, measure in enumerate(measures, 1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set(xscale="log", xlabel="Bytes a frame", title=COLUMNS[measure][0])
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(lambda size, _: f"{size / 1000:g}k")
        axes.grid(alpha=0.3)
        for codec, names in variants.items():
            for variant, line in zip(names, itertools.cycle(_LINES)):
                curve = [row for row in report.rows if (row.codec, row.variant) == (codec, variant)]
                points = sorted((row.size_bytes, getattr(row, measure)) for row in curve)
                ours = codec in _OUR_COLOURS
                style = {
                    "marker": ".",
                    "color": colours[codec],
                    "lw": 2.4 if ours else 1.1,
                    "zorder": 2 + ours,
                }
                label = f"{codec}, {variant}".replace("$", r"\$")
                axes.plot(*zip(*points, strict=True), linestyle=line, label=label, **style)  # type: ignore[arg-type]
        if (ceiling := getattr(report.original, measure, None)) is not None:
            axes.axhline(ceiling, color="#444444", lw=0.8, linestyle=":", label="original frames")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _address(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
