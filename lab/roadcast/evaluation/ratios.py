"""How many bytes a rival needs for our score, with a paired bootstrap over runs of frames."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roadcast.evaluation.peers import STILL_PEERS
from roadcast.evaluation.results import BEST_PEER, EVEN, FOCUS, STILLS, VIDEO, Bound, Comparison, Ratio

HEADLINE_DEPTHS = (2, 4, 8)
RESAMPLES = 1000
OUR_VARIANT = {"vehicle_ap50": FOCUS, "person_ap50": FOCUS, "psnr_db": EVEN}

Values = NDArray[np.float64]
"""The value on the real frames, then on each resample."""


@dataclass(frozen=True)
class Point:
    codec: str
    variant: str
    level: int | str
    size_bytes: Values
    scores: dict[str, Values]


def draw_runs(count: int) -> NDArray[np.int32]:
    """How often each run counts: once in the first row, and as drawn with replacement in the others."""
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES * (count > 1))
    return np.vstack([np.ones(count), draws]).astype(np.int32)


def compare(points: Sequence[Point]) -> Iterator[Comparison]:
    codecs = list(dict.fromkeys(point.codec for point in points))
    rivals = {BEST_PEER: STILL_PEERS} | {codec: (codec,) for codec in codecs if codec != VIDEO}
    for codec, (rival, members), (measure, variant) in itertools.product(
        (STILLS, VIDEO), rivals.items(), OUR_VARIANT.items()
    ):
        scored = [point for point in points if measure in point.scores]
        ours = [point for point in scored if (point.codec, point.variant) == (codec, variant)]
        curves: dict[tuple[str, str], list[Point]] = {}
        for point in scored:
            if point.codec in members and (point.codec != STILLS or point.variant == variant):
                curves.setdefault((point.codec, point.variant), []).append(point)
        if ours and curves and rival != codec:
            yield _comparison(ours, rival, list(curves.values()), measure)


def bytes_needed(
    curves: Sequence[Sequence[Point]], measure: str, score: Values
) -> tuple[Values, Bound | None]:
    """The fewest bytes at which any curve reaches `score`, interpolating in log bytes.

    Nothing is extrapolated: off the curves' ends, the end stands in, and the bound says which way it errs.
    """
    reach, tops, at_start = [], [], []
    for curve in curves:
        ordered = sorted(curve, key=lambda point: point.size_bytes[0])
        logs = np.log([point.size_bytes for point in ordered])
        scores = np.array([point.scores[measure] for point in ordered])
        reached, columns = scores >= score, np.arange(len(score))
        above = reached.argmax(0)
        below = np.maximum(above - 1, 0)
        rise = scores[above, columns] - scores[below, columns]
        share = np.divide(score - scores[below, columns], rise, out=np.zeros_like(score), where=rise > 0)
        crossing = logs[below, columns] + share * (logs[above, columns] - logs[below, columns])
        reach.append(np.where(reached.any(0), crossing, np.inf))
        tops.append(logs[-1])
        at_start.append(reached[0, 0])
    best = np.min(reach, 0)
    bound: Bound | None = "at most" if at_start[np.argmin(reach, 0)[0]] else None
    return np.exp(np.where(np.isinf(best), np.min(tops, 0), best)), "at least" if np.isinf(best[0]) else bound


def _comparison(ours: Sequence[Point], rival: str, curves: list[list[Point]], measure: str) -> Comparison:
    values, ratios = {}, {}
    for point in ours:
        depth, score = int(point.level), point.scores[measure]
        needed, bound = bytes_needed(curves, measure, score)
        # A resample may hold no person at all.
        values[depth] = np.where(np.isnan(score), np.nan, needed / point.size_bytes)
        ratios[depth] = _ratio(values[depth], bound)
    headline = None
    if set(HEADLINE_DEPTHS) <= set(values):
        bounds = {ratios[depth].bound for depth in HEADLINE_DEPTHS} - {None}
        mean = np.exp(np.log([values[depth] for depth in HEADLINE_DEPTHS]).mean(0))
        headline = _ratio(mean, "roughly" if len(bounds) > 1 else next(iter(bounds), None))
    return Comparison(ours[0].codec, rival, measure, ratios, headline)


def _ratio(values: Values, bound: Bound | None) -> Ratio:
    if len(values) == 1:
        return Ratio(float(values[0]), None, None, bound)
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return Ratio(float(values[0]), float(low), float(high), bound)
