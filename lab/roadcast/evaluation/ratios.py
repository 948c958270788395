"""How many bytes a rival needs for our score, with a paired bootstrap over segments."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadcast.evaluation.peers import FULL, HEVC, HEVC_VIDEO, HEVC_VIDEO_ROI, STILL_PEERS
from roadcast.evaluation.results import (
    BEST_PEER,
    FOCUS_OFF,
    FOCUS_ON,
    LONG_VIDEO,
    STILLS,
    VIDEO,
    Bound,
    Comparison,
    FullSize,
    Ratio,
)

HEADLINE_DEPTHS = (2, 4, 8)
FULL_SIZE_DB = (36, 39)
RESAMPLES = 1000
OUR_VARIANT = {
    "vehicle_ap50": FOCUS_ON,
    "person_ap50": FOCUS_ON,
    "second_vehicle_ap50": FOCUS_ON,
    "second_person_ap50": FOCUS_ON,
    "psnr_db": FOCUS_OFF,
}
PLAIN_PEERS = (*STILL_PEERS, HEVC_VIDEO)
"""The best peer is the best of these: the ones that need no help from roadcast's importance map."""
HEVC_FOR = {STILLS: HEVC, VIDEO: HEVC_VIDEO}
"""Stills are set against stills, and predicted frames against predicted frames."""

Values = NDArray[np.float64]
"""The value on the real frames, then on each resample."""


@dataclass(frozen=True)
class Point:
    codec: str
    variant: str
    level: int | str
    size_bytes: Values
    scores: dict[str, Values]


class Bootstrap:
    """Resamples of the segments, the same for every codec so that their differences are paired."""

    def __init__(self, segment_lengths: Sequence[int]) -> None:
        count = len(segment_lengths)
        resamples = RESAMPLES if count > 1 else 0
        drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
        self.draws = np.vstack([np.ones(count), drawn]).astype(np.int32)
        """How often each segment counts: once in the first row, and as drawn in the others."""
        self.segment_of_frame = np.arange(count).repeat(segment_lengths)

    def mean(self, values: ArrayLike, counts: ArrayLike = 1) -> Values:
        """The sum of the frames' `values` over that of their `counts`; NaN where nothing is counted."""
        top, bottom = (
            self.draws @ np.bincount(self.segment_of_frame, np.broadcast_to(each, len(self.segment_of_frame)))
            for each in (values, counts)
        )
        return np.asarray(top / np.where(bottom, bottom, np.nan), np.float64)


def interval(values: Values) -> tuple[float | None, float | None]:
    """The middle 95% of the resamples, if there are any."""
    if len(values) == 1:
        return None, None
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return float(low), float(high)


def compare(points: Sequence[Point]) -> Iterator[Comparison]:
    codecs = dict.fromkeys(point.codec for point in points if point.codec not in (VIDEO, LONG_VIDEO))
    rivals = {BEST_PEER: PLAIN_PEERS} | {codec: (codec,) for codec in codecs}
    pairs = [*itertools.product((STILLS, VIDEO), rivals.items())]
    pairs.append((LONG_VIDEO, (HEVC_VIDEO_ROI, (HEVC_VIDEO_ROI,))))
    for (codec, (rival, members)), (measure, variant) in itertools.product(pairs, OUR_VARIANT.items()):
        scored = [point for point in points if measure in point.scores]
        ours = select_curve(scored, codec, variant)
        curves: dict[tuple[str, str], list[Point]] = {}
        for point in scored:
            if point.codec in members and (point.codec != STILLS or point.variant == variant):
                curves.setdefault((point.codec, point.variant), []).append(point)
        if ours and curves and rival != codec:
            yield _comparison(ours, rival, list(curves.values()), measure)


def compare_full_size(points: Sequence[Point]) -> Iterator[FullSize]:
    scored = [point for point in points if "psnr_db" in point.scores]
    for (codec, rival), psnr_db in itertools.product(HEVC_FOR.items(), FULL_SIZE_DB):
        ours, theirs = select_curve(scored, codec, FOCUS_OFF), select_curve(scored, rival, FULL)
        if ours and theirs:
            score = np.full_like(ours[0].size_bytes, psnr_db)
            (our_bytes, we_miss), (rival_bytes, they_miss) = (
                bytes_needed([curve], "psnr_db", score) for curve in (ours, theirs)
            )
            yield FullSize(
                codec,
                rival,
                psnr_db,
                None if we_miss else float(our_bytes[0]),
                None if they_miss else float(rival_bytes[0]),
                None if we_miss or they_miss else _ratio(rival_bytes / our_bytes, None),
            )


def select_curve(points: Sequence[Point], codec: str, variant: str) -> list[Point]:
    """Smallest first."""
    curve = (point for point in points if (point.codec, point.variant) == (codec, variant))
    return sorted(curve, key=lambda point: point.size_bytes[0])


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
    for point in sorted(ours, key=lambda point: int(point.level)):
        depth, score = int(point.level), point.scores[measure]
        needed, bound = bytes_needed(curves, measure, score)
        # A resample may hold no person at all.
        values[depth] = np.where(np.isnan(score), np.nan, needed / point.size_bytes)
        ratios[depth] = _ratio(values[depth], bound)
    depths = HEADLINE_DEPTHS if set(HEADLINE_DEPTHS) <= set(values) else tuple(values)
    bounds = {ratios[depth].bound for depth in depths} - {None}
    mean = np.exp(np.log([values[depth] for depth in depths]).mean(0))
    headline = _ratio(mean, "roughly" if len(bounds) > 1 else next(iter(bounds), None))
    return Comparison(ours[0].codec, rival, measure, ratios, headline, depths)


def _ratio(values: Values, bound: Bound | None) -> Ratio:
    low, high = interval(values)
    return Ratio(float(values[0]), low, high, bound)
