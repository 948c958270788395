"""Charts as inline SVG. Each is drawn at a phone's width, so that its text is never scaled down."""

import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

# Okabe and Ito's colours, which colour-blind readers can tell apart. Warm ones are for roadcast.
_OUR_COLOURS = ("#d55e00", "#000000", "#e69f00")
_RIVAL_COLOURS = ("#0072b2", "#009e73", "#cc79a7", "#999999", "#56b4e9")
_DASHES = ("solid", "dashed", "dotted")  # CSS and Matplotlib share these names
_WIDTH_INCHES, _HEIGHT_INCHES, _BAR_INCHES = 4.0, 2.9, 0.42
_SETTINGS = {
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "roadcast",  # the same figures give the same file
    "text.parse_math": False,  # a user's name for a codec may hold a dollar sign
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Style:
    colour: str
    dashes: str
    is_ours: bool


@dataclass(frozen=True)
class Curve:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    interval: tuple[Sequence[float], Sequence[float]] | None = None
    """The low and high ends of each point's whisker."""


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str


def curve_styles(labels: Iterable[str]) -> dict[str, Style]:
    """Labels read "codec, variant". A codec has one colour, and each of its variants a kind of line."""
    by_codec: dict[str, list[str]] = {}
    for label in dict.fromkeys(labels):
        by_codec.setdefault(label.partition(", ")[0], []).append(label)
    colours = {True: itertools.cycle(_OUR_COLOURS), False: itertools.cycle(_RIVAL_COLOURS)}
    styles = {}
    for codec, variants in by_codec.items():
        is_ours = codec.startswith("roadcast")
        colour = next(colours[is_ours])
        for label, dashes in zip(variants, itertools.cycle(_DASHES)):
            styles[label] = Style(colour, dashes, is_ours)
    return styles


@matplotlib.rc_context(_SETTINGS)  # type: ignore[arg-type]
def line_chart(
    title: str,
    x_label: str,
    curves: Sequence[Curve],
    styles: Mapping[str, Style],
    *,
    log_x: bool = False,
    percent: bool = False,
    ceiling: tuple[str, float] | None = None,
) -> Chart:
    """`ceiling` names a level to draw across, such as the uncoded frames' score."""
    figure, axes = _canvas(_HEIGHT_INCHES)
    axes.set_xlabel(x_label)
    axes.grid(alpha=0.3)
    for curve in curves:
        style = styles[curve.label]
        weight = {"linewidth": 2.2, "zorder": 3} if style.is_ours else {"linewidth": 1.2, "zorder": 2}
        axes.plot(curve.x, curve.y, ".", color=style.colour, linestyle=style.dashes, **weight)  # type: ignore[arg-type]
        if curve.interval:
            axes.vlines(curve.x, *curve.interval, color=style.colour, alpha=0.5, linewidth=1)
    if ceiling:
        axes.axhline(ceiling[1], color="#444444", linewidth=0.8)
        axes.margins(y=0.1)  # room for its name
        axes.annotate(ceiling[0], (0, ceiling[1]), (3, 3), axes.get_yaxis_transform(), "offset points")
    if log_x:
        axes.set_xscale("log")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _chart(title, figure)


@matplotlib.rc_context(_SETTINGS)  # type: ignore[arg-type]
def bar_chart(title: str, bars: Sequence[Bar], styles: Mapping[str, Style]) -> Chart:
    """Best first, on a scale from 0 to 1, each with its name and figure above it."""
    figure, axes = _canvas(_BAR_INCHES * (len(bars) + 1))
    for row, bar in enumerate(sorted(bars, key=lambda bar: -bar.value)):
        error = [[bar.value - bar.low], [bar.high - bar.value]]
        axes.barh(row, bar.value, 0.36, color=styles[bar.label].colour, xerr=error)
        axes.text(0.01, row - 0.3, f"{bar.value:.3f}  {bar.label}")
    axes.set(xlim=(0, 1), ylim=(len(bars) - 0.6, -0.8), yticks=[])
    return _chart(title, figure)


def _canvas(height_inches: float) -> tuple[Figure, Axes]:
    figure = Figure((_WIDTH_INCHES, height_inches), layout="constrained")
    return figure, figure.add_subplot()


def _chart(title: str, figure: Figure) -> Chart:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return Chart(title, "<svg" + buffer.getvalue().partition("<svg")[2])
