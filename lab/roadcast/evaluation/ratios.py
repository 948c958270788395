"""How many bytes a rival needs for our score, with a paired bootstrap over segments."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from roadcast.evaluation.peers import AV1_VIDEO, FULL, HEVC, HEVC_VIDEO, HEVC_VIDEO_ROI, STILL_PEERS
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
    PsnrGap,
    Ratio,
    Support,
)

HEADLINE_DEPTHS = (2, 4, 8)
FULL_SIZE_DB = (36, 39)
RESAMPLES = 1000
_TOP_AP = 1.0
OUR_VARIANT = {
    "vehicle_ap50": FOCUS_ON,
    "person_ap50": FOCUS_ON,
    "second_vehicle_ap50": FOCUS_ON,
    "second_person_ap50": FOCUS_ON,
    "psnr_db": FOCUS_OFF,
}
PLAIN_PEERS = (*STILL_PEERS, HEVC_VIDEO, AV1_VIDEO)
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
    support: dict[str, Support] = field(default_factory=dict)


Curve = Sequence[Point]
"""One codec and variant, smallest first."""
Draws = NDArray[np.int32]
"""How often each segment counts: a row for the real frames, then one for each resample."""


def bootstrap(segments: int) -> Draws:
    """The same for every codec, so that their differences are paired."""
    resamples = RESAMPLES if segments > 1 else 0
    drawn = np.random.default_rng(0).multinomial(segments, np.full(segments, 1 / segments), resamples)
    return np.vstack([np.ones(segments), drawn]).astype(np.int32)


def resampled_mean(draws: Draws, sums: ArrayLike, counts: ArrayLike) -> Values:
    """From each segment's sum and count. NaN where nothing is counted."""
    total = draws @ np.asarray(counts)
    return np.asarray(draws @ np.asarray(sums) / np.where(total, total, np.nan), np.float64)


def interval(values: Values) -> tuple[float | None, float | None]:
    """The middle 95% of the resamples, if there are any."""
    if len(values) == 1:
        return None, None
    low, high = np.nanpercentile(values[1:], [2.5, 97.5])
    return float(low), float(high)


def compare(points: Sequence[Point]) -> Iterator[Comparison]:
    for measure, variant in OUR_VARIANT.items():
        for ours, rival, curves in _matches(points, measure, variant):
            yield _comparison(ours, rival, curves, measure)


def psnr_gaps(points: Sequence[Point]) -> Iterator[PsnrGap]:
    """For the default picture, with focus on, against the rival's best curve at each of our sizes."""
    for ours, rival, curves in _matches(points, "psnr_db", FOCUS_ON):
        gaps = {}
        for point in ours:
            scores = (score_at(curve, "psnr_db", point.size_bytes) for curve in curves)
            if reached := [score for score in scores if score is not None]:
                gaps[int(point.level)] = point.scores["psnr_db"] - np.max(reached, 0)
        if gaps:
            mean, by_level = (
                np.mean(list(gaps.values()), 0),
                {key: float(gaps[key][0]) for key in sorted(gaps)},
            )
            yield PsnrGap(ours[0].codec, rival, by_level, float(mean[0]), *interval(mean))


def _matches(points: Sequence[Point], measure: str, variant: str) -> Iterator[tuple[Curve, str, list[Curve]]]:
    """Each of our curves with each of its rivals: the rival's name, and its curves."""
    scored = [point for point in points if measure in point.scores]
    codecs = dict.fromkeys(point.codec for point in scored if point.codec not in (VIDEO, LONG_VIDEO))
    rivals = {BEST_PEER: PLAIN_PEERS} | {codec: (codec,) for codec in codecs}
    pairs = [*itertools.product((STILLS, VIDEO), rivals.items())]
    pairs.append((LONG_VIDEO, (HEVC_VIDEO_ROI, (HEVC_VIDEO_ROI,))))
    for codec, (rival, members) in pairs:
        names = dict.fromkeys(
            (point.codec, point.variant)
            for point in scored
            if point.codec in members and (point.codec != STILLS or point.variant == variant)
        )
        if (ours := select_curve(scored, codec, variant)) and names and rival != codec:
            yield ours, rival, [select_curve(scored, *name) for name in names]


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


def select_curve(points: Sequence[Point], codec: str, variant: str) -> Curve:
    curve = (point for point in points if (point.codec, point.variant) == (codec, variant))
    return sorted(curve, key=lambda point: point.size_bytes[0])


def score_at(curve: Curve, measure: str, size_bytes: Values) -> Values | None:
    """Interpolated in log bytes; None off the curve's ends."""
    if not curve or not curve[0].size_bytes[0] <= size_bytes[0] <= curve[-1].size_bytes[0]:
        return None
    logs = np.log([point.size_bytes for point in curve]).T
    scores = np.array([point.scores[measure] for point in curve]).T
    return np.array(list(map(np.interp, np.log(size_bytes), logs, scores)))


def bytes_needed(curves: Sequence[Curve], measure: str, score: Values) -> tuple[Values, Bound | None]:
    """The fewest bytes at which any curve reaches `score`, interpolating in log bytes.

    Nothing is extrapolated: off the curves' ends, the end stands in, and the bound says which way it errs.
    """
    reach, tops, at_start = [], [], []
    for curve in curves:
        logs = np.log([point.size_bytes for point in curve])
        scores = np.array([point.scores[measure] for point in curve])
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


def _comparison(ours: Curve, rival: str, curves: list[Curve], measure: str) -> Comparison:
    """Both sides are charged the fewest bytes at which they reach the score."""
    values, ratios = {}, {}
    for point in sorted(ours, key=lambda point: int(point.level)):
        level, score = int(point.level), point.scores[measure]
        their_bytes, their_bound = bytes_needed(curves, measure, score)
        our_bytes, our_bound = bytes_needed([ours], measure, score)
        # Where our curve is flat from its start, still fewer bytes might do, which would raise the ratio.
        is_flat = our_bound is not None and (point is not ours[0] or score[0] == _TOP_AP)
        # A resample may hold no person at all.
        values[level] = np.where(np.isnan(score), np.nan, their_bytes / our_bytes)
        ratios[level] = _ratio(values[level], _combined([their_bound, "at least" if is_flat else None]))
    levels = HEADLINE_DEPTHS if set(HEADLINE_DEPTHS) <= set(values) else tuple(values)
    mean = np.exp(np.log([values[level] for level in levels]).mean(0))
    headline = _ratio(mean, _combined(ratios[level].bound for level in levels))
    return Comparison(ours[0].codec, rival, measure, ratios, headline, levels, ours[0].support.get(measure))


def _combined(bounds: Iterable[Bound | None]) -> Bound | None:
    kinds = set(bounds) - {None}
    return "roughly" if len(kinds) > 1 else next(iter(kinds), None)


def _ratio(values: Values, bound: Bound | None) -> Ratio:
    low, high = interval(values)
    return Ratio(float(values[0]), low, high, bound)
