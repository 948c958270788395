"""Finding the motion that is worth its bytes. This is the encoder's choice alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import motion
from roadcast.codec.inter.motion import ACTION, BLUR, CANDIDATE, MOVE, MV_X, MV_Y, SIDES, Tier
from roadcast.codec.inter.motion_compensation import (
    BORDER,
    FIXED_POINT_SCALE,
    FixedPoint,
    PredictionBuffers,
    bordered,
    compensate_block,
    source_corner,
    window,
)
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import Rgb
from roadcast.codec.simd import WIDTH, broadcast, load, store, total

_HUGE_COST = 1e30
"""Kernels are compiled on the promise that nothing is infinite."""
_SHRINK = 4
_RANGE_ACROSS, _RANGE_DOWN = WIDTH, 8
"""Of the wide search, in shrunk pixels either way."""
_WORTH_TRYING, _WORTH_SEARCHING = 20.0, 50.0
"""The bits that a block's error must cost before its candidates are tried, and before a search goes further.
These and the coarse steps below cost 1.7% in bytes against a full search."""
_STEPS = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)], np.int32)
_MOST_STRIDES = 2
_FIRST_STRIDES, _ROW_STEPS = (4, 2, 1), (3, 2, 1)
"""By tier. The descent looks at every nth row; what it finds is then judged on all."""
_NUMBER_BITS = (2 * np.log2(1.0 + np.arange(2 * motion.LONGEST_VECTOR + 1)) + 1).astype(np.float32)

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
    small_now: Floats
    small_earlier: Floats
    shares: Floats
    wanted: Floats
    """For the block in hand: what its source, times its shares, would have to be."""
    scratch: Floats
    candidates: NDArray[np.int32]
    bits: Floats
    """Of each flag, unset and set."""
    first_stride: int
    row_step: int


def estimate_motion(padded: Rgb, earlier: FixedPoint, squared_steps: Floats) -> MotionEstimate:
    """`squared_steps` says for each cell how finely what motion leaves will be coded."""
    height, width, _ = padded.shape
    buffers, tiers, now = PredictionBuffers(earlier), list[Tier](), bordered(padded)
    small_now, small_earlier = _small_green(padded) * np.float32(FIXED_POINT_SCALE), _small_green(earlier)
    wanted, candidates = np.empty_like(buffers.scratch), np.zeros((motion.MOST_CANDIDATES, 2), np.int32)
    weights = 1 / (3 * FIXED_POINT_SCALE**2 * squared_steps)
    by_tier = [
        np.asarray(
            cv2.resize(weights, (width // side, height // side), interpolation=cv2.INTER_AREA),
            np.float32,
        )
        for side in SIDES
    ]
    for number, side in enumerate(SIDES):
        tier, counts = motion.blank_tier(height, width, tiers), motion.first_counts(number)
        bits = np.log2(counts.sum(1, keepdims=True) / counts).astype(np.float32)
        beneath = buffers.next_tier()
        search = _SearchState(
            now, buffers.picture, beneath, buffers.sharp, buffers.blurred, small_now, small_earlier,
            window(number), wanted, buffers.scratch, candidates, bits,
            _FIRST_STRIDES[number], _ROW_STEPS[number],
        )  # fmt: skip
        _estimate_tier(search, tier, side, by_tier[number])
        tiers.append(tier)
    return MotionEstimate(tiers, buffers.picture, *_costs(now, buffers.picture, by_tier[0]))


def _small_green(picture: Rgb | FixedPoint) -> Floats:
    """Green stands in for grey, in which a red car can look just like the road."""
    small = cv2.resize(
        cv2.extractChannel(picture, 1), None, fx=1 / _SHRINK, fy=1 / _SHRINK, interpolation=cv2.INTER_AREA
    )
    margins = _RANGE_DOWN, _RANGE_DOWN, _RANGE_ACROSS, _RANGE_ACROSS
    return np.asarray(cv2.copyMakeBorder(small, *margins, cv2.BORDER_REPLICATE), np.float32)


@kernel
def _costs(now: Rgb, prediction: FixedPoint, weights: Floats) -> tuple[float, float]:
    """Of the largest blocks' errors: from the prediction, and from the picture itself four pixels away."""
    side, pitch = SIDES[0], now.shape[1] * 3
    tokens, after, alone = (side / 8) ** 2, 0.0, 0.0
    noise = (_STILL_NOISE * FIXED_POINT_SCALE) ** 2 * 3 * side**2 / 2
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            errors = details = broadcast(0.0)
            for y in range(BORDER + row * side, BORDER + (row + 1) * side, 2):
                for x in range(0, 3 * side, WIDTH):
                    at = y * pitch + 3 * (BORDER + column * side) + x
                    value = load(now, at)
                    error = value * broadcast(float(FIXED_POINT_SCALE)) - load(prediction, at)
                    detail = (value - load(now, at - 4 * pitch - 12)) * broadcast(float(FIXED_POINT_SCALE))
                    errors, details = errors + error * error, details + detail * detail
            weight = 2 * weights[row, column] / tokens
            after += tokens * _TOKEN_BITS * math.log1p(weight * total(errors))
            alone += tokens * _TOKEN_BITS * math.log1p(weight * (total(details) + noise)) + _BITS_FOR_A_MEAN
    return after, alone


@inlined
def _search_widely(search: _SearchState, top: int, left: int, side: int) -> tuple[int, int]:
    """Every whole vector within range on the shrunk pictures, a SIMD lane for each."""
    pitch, errors = search.small_now.shape[1], search.scratch[0]
    least, across, down = _HUGE_COST, 0, 0
    for v in range(-_RANGE_DOWN, _RANGE_DOWN + 1):
        leftwards = rightwards = broadcast(0.0)
        for y in range(top + _RANGE_DOWN, top + _RANGE_DOWN + side):
            for x in range(left + _RANGE_ACROSS, left + _RANGE_ACROSS + side):
                value, at = broadcast(search.small_now[y, x]), (y + v) * pitch + x
                first = load(search.small_earlier, at - WIDTH) - value
                second = load(search.small_earlier, at) - value
                leftwards, rightwards = leftwards + first * first, rightwards + second * second
        store(errors, 0, leftwards)
        store(errors, WIDTH, rightwards)
        for u in range(-WIDTH, WIDTH):
            error = errors[u + WIDTH] * (50 + abs(u) + abs(v))  # of two alike, the shorter
            if error < least:
                least, across, down = error, u, v
    return 2 * _SHRINK * across, 2 * _SHRINK * down


@inlined
def _error_so_far(search: _SearchState, top: int, left: int, fill_wanted: bool) -> float:
    (rows, columns), pitch = search.shares.shape, 3 * search.now.shape[1]
    squares = broadcast(0.0)
    for y in range(rows):
        for x in range(0, columns, WIDTH):
            place, at = (top + y) * pitch + 3 * left + x, y * columns + x
            error = load(search.now, place) * broadcast(float(FIXED_POINT_SCALE)) - load(
                search.picture, place
            )
            squares = squares + error * error
            if fill_wanted:
                store(search.wanted, at, error + load(search.shares, at) * load(search.beneath, place))
    return total(squares)


@inlined
def _error(
    search: _SearchState, source: FixedPoint, top: int, left: int, across: int, down: int, row_step: int
) -> float:
    """A half pixel is the plain mean of two here, on the diagonal if it is half both ways."""
    (rows, columns), pitch = search.shares.shape, 3 * source.shape[1]
    corner = source_corner(source, search.shares, top, left, across, down)
    other = 3 * (across & 1) + pitch * (down & 1)
    squares = broadcast(0.0)
    for y in range(0, rows, row_step):
        in_row = broadcast(0.0)
        for x in range(0, columns, WIDTH):
            place, at = corner + y * pitch + x, y * columns + x
            value = load(source, place)
            if other:
                value = (value + load(source, place + other)) * broadcast(0.5)
            error = load(search.wanted, at) - load(search.shares, at) * value
            in_row = in_row + error * error
        squares = squares + in_row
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
    return (
        block.bits * math.log1p(block.weight * error)
        + _cheapest_candidate(search, block.candidate_count, across, down)[0]
    )


@inlined
def _descend(search: _SearchState, block: _Block, across: int, down: int) -> tuple[int, int]:
    """To the best neighbour, in strides that halve."""
    least = _cost(search, block, across, down, search.row_step)
    stride, strides, came_from = search.first_stride, 0, (across, down)
    while stride:
        centre = across, down
        for step in _STEPS:
            x, y = centre[0] + stride * step[0], centre[1] + stride * step[1]
            if max(abs(x), abs(y)) <= motion.LONGEST_VECTOR and (x, y) != came_from:
                cost = _cost(search, block, x, y, search.row_step)
                if cost < least:
                    least, across, down = cost, x, y
        strides, came_from = strides + 1, centre
        if centre == (across, down) or strides == _MOST_STRIDES:
            stride, strides = stride // 2, 0
    return across, down


@inlined
def _better(search: _SearchState, block: _Block, best: _Choice, across: int, down: int) -> _Choice:
    cost = _cost(search, block, across, down, 1)
    return (cost, across, down) if cost < best[0] else best


@inlined
def _best_vector(search: _SearchState, block: _Block, side: int, row: int, column: int) -> _Choice:
    best = _HUGE_COST, 0, 0
    for candidate in range(block.candidate_count):
        x, y = int(search.candidates[candidate, 0]), int(search.candidates[candidate, 1])
        best = _better(search, block, best, x, y)
    if best[0] > _WORTH_SEARCHING:
        if side == SIDES[0]:
            x, y = _search_widely(search, row * side // _SHRINK, column * side // _SHRINK, side // _SHRINK)
            best = _better(search, block, best, x, y)
        x, y = _descend(search, block, best[1], best[2])
        if (x, y) != best[1:]:
            best = _better(search, block, best, x, y)
    return best


@kernel
def _estimate_tier(search: _SearchState, tier: Tier, side: int, weights: Floats) -> None:
    start = BORDER - (len(search.shares) - side) // 2
    tokens = side * len(search.shares) / 64
    bits = _TOKEN_BITS * tokens
    for row in range(tier.shape[0]):
        for column in range(tier.shape[1]):
            block, top, left = tier[row, column], start + row * side, start + column * side
            weight = weights[row, column] / tokens
            replaced, blurred = motion.flag_contexts(tier, row, column)
            kept = bits * math.log1p(weight * _error_so_far(search, top, left, False))
            kept += search.bits[replaced, 0] - search.bits[replaced, 1]
            if kept < _WORTH_TRYING:
                continue
            _error_so_far(search, top, left, True)
            soft = bits * math.log1p(
                weight * _error(search, search.soft, top, left, block[MV_X], block[MV_Y], 1)
            )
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
