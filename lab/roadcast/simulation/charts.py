"""Line charts with confidence bands, as inline SVG: the simulator's install has no plotting library."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from roadcast.simulation.estimates import Estimate

_WIDTH, _HEIGHT = 360, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 26, 10, 42


def _ticks(low: float, high: float) -> list[float]:
    span = max(high - low, 0.01)
    decade = 10 ** math.floor(math.log10(span / 4))
    step = next(decade * factor for factor in (1, 2, 4, 5, 10) if span / (decade * factor) <= 5)
    last = math.ceil(high / step - 1e-9)
    return [tick * step for tick in range(min(math.floor(low / step), last - 1), last + 1)]


def line_chart(
    title: str,
    axis: str,
    places: Sequence[float],
    labels: Sequence[str],
    curves: Mapping[str, Sequence[Estimate]],
    colours: Mapping[str, str],
    *,
    percent: bool = False,
) -> str:
    """Shares are drawn over their own range, everything else from zero."""
    estimates = [estimate for curve in curves.values() for estimate in curve]
    ticks = _ticks(
        min(each.low for each in estimates) if percent else 0, max(each.high for each in estimates)
    )

    def x(place: float) -> float:
        return _LEFT + (place - places[0]) / (places[-1] - places[0]) * (_WIDTH - _LEFT - _RIGHT)

    def y(value: float) -> float:
        return _TOP + (ticks[-1] - value) / (ticks[-1] - ticks[0]) * (_HEIGHT - _TOP - _BOTTOM)

    def points(values: Sequence[float]) -> list[str]:
        return [f"{x(place):.1f},{y(value):.1f}" for place, value in zip(places, values, strict=True)]

    def number(value: float) -> str:
        return f"{value * 100:.4g}%" if percent else f"{value:.3g}"

    parts = [f'<text x="{_WIDTH / 2}" y="{_HEIGHT - 5}">{escape(axis)}</text>']
    for tick in ticks:
        parts.append(f'<path class="grid" d="M{_LEFT},{y(tick):.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text class="y" x="{_LEFT - 6}" y="{y(tick) + 4:.1f}">{number(tick)}</text>')
    for place, label in zip(places, labels, strict=True):
        parts.append(f'<text x="{x(place):.1f}" y="{_HEIGHT - _BOTTOM + 17}">{escape(label)}</text>')
    for name, curve in reversed(list(curves.items())):
        band = points([each.low for each in curve]) + points([each.high for each in curve])[::-1]
        parts.append(f'<g color="{colours[name]}"><polygon points="{" ".join(band)}"/>')
        parts.append(f'<polyline points="{" ".join(points([each.value for each in curve]))}"/>')
        for place, each in zip(places, curve, strict=True):
            tip = f"<title>{escape(name)}: {number(each.value)}</title>"
            parts.append(f'<circle cx="{x(place):.1f}" cy="{y(each.value):.1f}" r="3">{tip}</circle>')
        parts.append("</g>")
    frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}"'
    svg = f"<svg {frame}>{''.join(parts)}</svg>"
    return f"<figure><figcaption>{escape(title)}</figcaption>{svg}</figure>"
