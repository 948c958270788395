"""Finding the motion that is worth its bytes. This is the encoder's choice alone."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec import simd
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import motion
from roadcast.codec.inter.blurring import SHRINK
from roadcast.codec.inter.motion import ACTION, BLUR, CANDIDATE, MOVE, MV_X, MV_Y, SIDES, Tier
from roadcast.codec.inter.motion_compensation import (
    BORDER,
    KEPT_ROWS,
    FixedPoint,
    PredictionBuffers,
    bordered,
    compensate_block,
    keep_beneath,
    source_corner,
    window,
)
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import FIXED_POINT_SCALE, Rgb, halve
from roadcast.codec.simd import WIDTH, Vector, broadcast, load, load_shorts, store, total
from roadcast.codec.transform.patches import Shorts

_HUGE_COST = 1e30
"""Kernels are compiled on the promise that nothing is infinite."""
_RANGE_ACROSS, _RANGE_DOWN = WIDTH, 8
"""Of the wide search, in shrunk pixels either way."""
_WORTH_TRYING, _WORTH_SEARCHING = 20.0, 50.0
"""The bits that a block's error must cost before its candidates are tried, and before a search goes further.
These and the coarse steps below cost 1.7% in bytes against a full search."""
_STEPS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)], np.int32)
_MOST_STRIDES = 2
_FIRST_STRIDES, _ROW_STEPS = (4, 2, 1), (3, 2, 1)
"""By tier. The descent looks at every nth row; what it finds is then judged on all."""
_WIDEST_ROW = window(0).shape[1]
_NUMBER_BITS = (2 * np.log2(1.0 + np.arange(2 * motion.LONGEST_VECTOR + 1)) + 1).astype(np.float32)

_UNIT = 4
"""Blocks are compared in these parts of a level, so that their squared errors add up within 32 bits."""
_WHOLE_SHARE = (1 << 16) * _UNIT // FIXED_POINT_SCALE
"""`simd.multiply_high` by this turns fixed point into those units."""
_LENGTHS = (
    50 + np.add.outer(abs(np.arange(-_RANGE_DOWN, _RANGE_DOWN + 1)), abs(np.arange(-WIDTH, WIDTH)))
).astype(np.float32)
"""Factors on the errors of the wide search, so that of two vectors alike the shorter wins."""

_TOKEN_BITS = 29.0
"""8x8 pixels with error e cost about `_TOKEN_BITS * log(1 + e / (3 * step**2))`, in bits and error."""
_BITS_FOR_A_MEAN = 12.0
"""What a still spends on the mean colour of one of the largest blocks."""
_STILL_NOISE = 2.0
"""In levels: what a still's networks leave even on a flat picture, so a prediction may leave as much."""


@dataclass(frozen=True)
class MotionEstimate:
    tiers: list[Tier]
    prediction: FixedPoint
    """With a border."""
    bits: float
    """Roughly what the error that is left will cost."""
    bits_alone: float
    """The same for the picture with no prediction."""


class _SearchState(NamedTuple):
    now: Rgb
    picture: FixedPoint
    beneath: FixedPoint
    sharp: FixedPoint
    soft: FixedPoint
    small_now: Shorts
    small_earlier: Shorts
    shares: Floats
    terms: Shorts
    """By row of the window: its shares, then what the present block's source times those should be."""
    scratch: Floats
    candidates: NDArray[np.int32]
    bits: Floats
    """Of each flag, unset and set."""
    first_stride: int
    row_step: int


def estimate_motion(padded: Rgb, halved: Rgb, earlier: FixedPoint, squared_steps: Floats) -> MotionEstimate:
    """`squared_steps` says for each cell how finely what motion leaves will be coded."""
    height, width, _ = padded.shape
    buffers, tiers, now = PredictionBuffers(earlier), list[Tier](), bordered(padded)
    inner = slice(BORDER // SHRINK, -BORDER // SHRINK)
    small_now = _with_margins(halve(np.ascontiguousarray(halved[..., 1])))
    small_earlier = _with_margins(buffers.quartered[inner, inner, 1] * np.float32(1 / FIXED_POINT_SCALE))
    candidates = np.zeros((motion.MOST_CANDIDATES, 2), np.int32)
    weights = 1 / (3 * _UNIT**2 * squared_steps)
    by_tier = [
        np.asarray(
            cv2.resize(weights, (width // side, height // side), interpolation=cv2.INTER_AREA),
            np.float32,
        )
        for side in SIDES
    ]
    for number, side in enumerate(SIDES):
        tier, (bits, terms) = motion.blank_tier(height, width, tiers), _constants(number)
        search = _SearchState(
            now, buffers.picture, buffers.beneath, buffers.sharp, buffers.blurred, small_now, small_earlier,
            window(number), simd.aligned(terms), buffers.scratch, candidates, bits,
            _FIRST_STRIDES[number], _ROW_STEPS[number],
        )  # fmt: skip
        _estimate_tier(search, tier, side, by_tier[number])
        tiers.append(tier)
    return MotionEstimate(tiers, buffers.picture, *_costs(now, buffers.picture, by_tier[0]))


@cache
def _constants(tier: int) -> tuple[Floats, Shorts]:
    """`_SearchState.bits` and the start of `terms`."""
    counts = motion.first_counts(tier)
    bits = np.log2(counts.sum(1, keepdims=True) / counts).astype(np.float32)
    terms = np.zeros((len(window(tier)), 2, _WIDEST_ROW), np.int16)
    terms[:, 0, : window(tier).shape[1]] = np.rint(window(tier) * _WHOLE_SHARE)
    return bits, terms


def _with_margins(green: Rgb | Floats) -> Shorts:
    """For the wide search, each value with the one below it.

    Green stands in for grey, in which a red car can look just like the road.
    """
    margins = _RANGE_DOWN, _RANGE_DOWN + 1, _RANGE_ACROSS, _RANGE_ACROSS
    values = cv2.copyMakeBorder((green * np.float32(_UNIT)).astype(np.int16), *margins, cv2.BORDER_REPLICATE)
    return np.asarray(cv2.merge([values[:-1], values[1:]]), np.int16)


@inlined
def _log1p(value: float) -> float:
    """To within 0.0002, in a fraction of the time: a series for the logarithm of the mantissa."""
    bits = np.float32(1 + value).view(np.int32)
    mantissa = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    return float(((bits >> 23) - 127) * math.log(2) + ratio * (2 + ratio**2 * (2 / 3 + ratio**2 * 0.43)))


@kernel
def _costs(now: Rgb, prediction: FixedPoint, weights: Floats) -> tuple[float, float]:
    """Of the largest blocks' errors: from the prediction, and from the picture itself four pixels away."""
    side, pitch = SIDES[0], now.shape[1] * 3
    tokens, after, alone = (side / 8) ** 2, 0.0, 0.0
    noise = _STILL_NOISE**2 * 3 * side**2 / 2
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            errors = details = broadcast(0.0)
            for y in range(BORDER + row * side, BORDER + (row + 1) * side, 2):
                for x in range(0, 3 * side, WIDTH):
                    at = y * pitch + 3 * (BORDER + column * side) + x
                    value = load(now, at)
                    error = value - load(prediction, at) * broadcast(1 / FIXED_POINT_SCALE)
                    detail = value - load(now, at - 4 * pitch - 12)
                    errors, details = errors + error * error, details + detail * detail
            weight = 2 * _UNIT**2 * weights[row, column] / tokens
            after += tokens * _TOKEN_BITS * math.log1p(weight * total(errors))
            alone += tokens * _TOKEN_BITS * math.log1p(weight * (total(details) + noise)) + _BITS_FOR_A_MEAN
    return after, alone


@inlined
def _search_widely(search: _SearchState, top: int, left: int) -> tuple[int, int]:
    """Every whole vector within range on the shrunk pictures, a SIMD lane for each."""
    pitch, errors = search.small_now.shape[1], search.scratch[0]
    least, across, down = _HUGE_COST, 0, 0
    side, nothing = SIDES[0] // SHRINK, simd.no_sums(simd.load_pairs(search.small_now, 0))
    for v in range(-_RANGE_DOWN, _RANGE_DOWN + 1):
        for first in (-WIDTH, 0):
            sums = nothing
            for y in range(top + _RANGE_DOWN, top + _RANGE_DOWN + side, 2):
                in_rows, at = nothing, 2 * (y * pitch + left + _RANGE_ACROSS)
                for x in range(0, 2 * side, 2):
                    error = simd.load_pairs(search.small_earlier, at + 2 * (v * pitch + first) + x)
                    error = error - simd.broadcast_pair(search.small_now, at + x)
                    in_rows = simd.add_products(in_rows, error, error)
                sums = sums + in_rows
            squares = simd.floats(sums) * load(_LENGTHS[v + _RANGE_DOWN], first + WIDTH)
            if simd.any_above(broadcast(least), squares):
                store(errors, 0, squares)
                for lane in range(WIDTH):
                    if errors[lane] < least:
                        least, across, down = errors[lane], first + lane, v
    return 2 * SHRINK * across, 2 * SHRINK * down


@inlined
def _lacking(search: _SearchState, place: int) -> Vector:
    """What the prediction so far leaves."""
    predicted = simd.multiply_high(load_shorts(search.picture, place), simd.broadcast_short(_WHOLE_SHARE))
    return load_shorts(search.now, place) * simd.broadcast_short(_UNIT) - predicted


# The loops along a window's row run to `_WIDEST_ROW` and break, so that the compiler unrolls them.


@inlined
def _error_so_far(search: _SearchState, top: int, left: int) -> float:
    (rows, columns), pitch = search.shares.shape, 3 * search.now.shape[1]
    squares = nothing = simd.no_sums(simd.broadcast_short(0))
    for y in range(top, top + rows):
        in_row = nothing
        for x in range(0, _WIDEST_ROW, WIDTH):
            if x == columns:
                break
            error = _lacking(search, y * pitch + 3 * left + x)
            in_row = simd.add_products(in_row, error, error)
        squares = squares + in_row
    return total(squares)


@inlined
def _fill_wanted(search: _SearchState, top: int, left: int) -> None:
    (rows, columns), pitch = search.shares.shape, 3 * search.now.shape[1]
    for y in range(rows):
        for x in range(0, _WIDEST_ROW, WIDTH):
            if x == columns:
                break
            below = load_shorts(search.beneath, ((top + y) & KEPT_ROWS - 1) * pitch + 3 * left + x)
            replaced = simd.multiply_high(below, load_shorts(search.terms, 2 * y * _WIDEST_ROW + x))
            lacking = _lacking(search, (top + y) * pitch + 3 * left + x)
            simd.store_shorts(search.terms, (2 * y + 1) * _WIDEST_ROW + x, lacking + replaced)


@inlined
def _error(
    search: _SearchState, source: FixedPoint, top: int, left: int, across: int, down: int, row_step: int
) -> float:
    """A half pixel is the plain mean of two here, on the diagonal if it is half both ways."""
    (rows, columns), pitch = search.shares.shape, 3 * source.shape[1]
    place, at = source_corner(source, search.shares, top, left, across, down), 0
    other = 3 * (across & 1) + pitch * (down & 1)
    squares = nothing = simd.no_sums(simd.broadcast_short(0))
    while at < 2 * rows * _WIDEST_ROW:
        in_row = nothing
        for x in range(0, _WIDEST_ROW, WIDTH):
            if x == columns:
                break
            value = simd.mean(load_shorts(source, place + x), load_shorts(source, place + other + x))
            share, wanted = load_shorts(search.terms, at + x), load_shorts(search.terms, at + _WIDEST_ROW + x)
            error = wanted - simd.multiply_high(value, share)
            in_row = simd.add_products(in_row, error, error)
        squares, place, at = squares + in_row, place + row_step * pitch, at + 2 * row_step * _WIDEST_ROW
    return total(squares) * row_step


@inlined
def _cheapest_candidate(search: _SearchState, count: int, across: int, down: int) -> tuple[float, int]:
    least, best, passed = _HUGE_COST, 0, 0.0
    for candidate in range(count):
        context = motion.candidate_context(candidate, count)
        x, y = abs(across - search.candidates[candidate, 0]), abs(down - search.candidates[candidate, 1])
        bits = passed + search.bits[motion.EXACT + min(candidate, 2), int(x == y == 0)]
        bits += search.bits[context, 0] * (candidate < count - 1) + (
            _NUMBER_BITS[x] + _NUMBER_BITS[y] if x or y else 0
        )
        if bits < least:
            least, best = bits, candidate
        passed += search.bits[context, 1]
    return least, best


_Choice = tuple[float, int, int]
"""A vector's cost, then the vector."""


class _Block(NamedTuple):
    top: int
    left: int
    candidate_count: int
    bits: float
    weight: float
    """An error e costs `bits * log(1 + e * weight)`."""


@inlined
def _cost(search: _SearchState, block: _Block, across: int, down: int, row_step: int) -> float:
    error = _error(search, search.sharp, block.top, block.left, across, down, row_step)
    vector_bits = _cheapest_candidate(search, block.candidate_count, across, down)[0]
    return block.bits * _log1p(block.weight * error) + vector_bits


@inlined
def _better(
    search: _SearchState, block: _Block, best: _Choice, across: int, down: int, row_step: int
) -> _Choice:
    cost = _cost(search, block, across, down, row_step)
    return (cost, across, down) if cost < best[0] else best


@inlined
def _descend(search: _SearchState, block: _Block, start: _Choice) -> tuple[int, int]:
    """To the best neighbour, in strides that halve."""
    stride, strides, came_from, best = search.first_stride, 0, start[1:], start
    if search.row_step > 1:
        best = _cost(search, block, start[1], start[2], search.row_step), start[1], start[2]
    while stride:
        centre = best[1:]
        for step in range(len(_STEPS)):
            x, y = centre[0] + stride * _STEPS[step, 0], centre[1] + stride * _STEPS[step, 1]
            if max(abs(x), abs(y)) <= motion.LONGEST_VECTOR and (x, y) != came_from:
                best = _better(search, block, best, x, y, search.row_step)
        strides, came_from = strides + 1, centre
        if centre == best[1:] or strides == _MOST_STRIDES:
            stride, strides = stride // 2, 0
    return best[1:]


@inlined
def _best_vector(search: _SearchState, block: _Block, side: int, row: int, column: int) -> _Choice:
    """Tries each candidate; then, if that is not good enough, the wide search and a descent."""
    best, count = (_HUGE_COST, 0, 0), block.candidate_count
    for trial in range(count + 2):
        if trial < count:
            x, y = int(np.int64(search.candidates[trial, 0])), int(np.int64(search.candidates[trial, 1]))
        elif best[0] <= _WORTH_SEARCHING:
            break
        elif trial > count:
            x, y = _descend(search, block, best)
        elif side == SIDES[0]:
            x, y = _search_widely(search, row * side // SHRINK, column * side // SHRINK)
        else:
            continue
        if not trial or (x, y) != best[1:]:
            best = _better(search, block, best, x, y, 1)
    return best


@kernel
def _estimate_tier(search: _SearchState, tier: Tier, side: int, weights: Floats) -> None:
    start = BORDER - (len(search.shares) - side) // 2
    tokens = side * len(search.shares) / 64
    bits, rows_kept = _TOKEN_BITS * tokens, 0
    for row in range(tier.shape[0]):
        for column in range(tier.shape[1]):
            block, top, left = tier[row, column], start + row * side, start + column * side
            weight = weights[row, column] / tokens
            replaced, blurred = motion.flag_contexts(tier, row, column)
            kept = bits * _log1p(weight * _error_so_far(search, top, left))
            kept += search.bits[replaced, 0] - search.bits[replaced, 1]
            if kept < _WORTH_TRYING:
                continue
            rows_kept = keep_beneath(search.picture, search.beneath, rows_kept, top, len(search.shares))
            _fill_wanted(search, top, left)
            soft = bits * _log1p(weight * _error(search, search.soft, top, left, block[MV_X], block[MV_Y], 1))
            soft += search.bits[blurred, 1]
            count = motion.list_mv_candidates(tier, row, column, search.candidates)
            moved, x, y = _best_vector(search, _Block(top, left, count, bits, weight), side, row, column)
            if moved + search.bits[blurred, 0] < min(kept, soft):
                block[ACTION], block[MV_X], block[MV_Y] = MOVE, x, y
                block[CANDIDATE] = _cheapest_candidate(search, count, x, y)[1]
            elif soft < kept:
                block[ACTION] = BLUR
            else:
                continue
            source = search.soft if block[ACTION] == BLUR else search.sharp
            compensate_block(
                search.picture,
                search.beneath,
                source,
                top,
                left,
                block[MV_X],
                block[MV_Y],
                search.shares,
                search.scratch,
            )
