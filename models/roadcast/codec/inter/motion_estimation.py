"""Finding the motion that is worth its bytes. This is the encoder's choice alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import motion
from roadcast.codec.inter.motion import ACROSS, ACTION, BLUR, DOWN, MOVE, OFFER, SIDES, Tier
from roadcast.codec.inter.motion_compensation import (
    BORDER,
    FINENESS,
    Canvas,
    Fine,
    bordered,
    paint_block,
    source_corner,
    window,
)
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import Rgb
from roadcast.codec.simd import WIDTH, load, spread, store, total

_WORST = 1e30
"""Kernels are compiled on the promise that nothing is infinite."""
_SHRINK = 4
_RANGE_ACROSS, _RANGE_DOWN = WIDTH, 8
"""Of the wide search, in shrunk pixels either way."""
_WORTH_TRYING, _WORTH_SEARCHING = 20.0, 50.0
"""The least that a block's error must cost, in bits."""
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
class Tracked:
    tiers: list[Tier]
    prediction: Fine
    """With a border."""
    bits: float
    """Roughly what the error that is left will cost."""
    bits_alone: float
    """The same for the picture with no prediction."""


class _Scene(NamedTuple):
    now: Rgb
    picture: Fine
    beneath: Fine
    sharp: Fine
    soft: Fine
    small_now: Floats
    small_earlier: Floats
    shares: Floats
    wanted: Floats
    """For the block in hand: what its source, times its shares, would have to be."""
    scratch: Floats
    offers: NDArray[np.int32]
    bits: Floats
    """Of each flag, unset and set."""
    first_stride: int
    row_step: int


def track(padded: Rgb, earlier: Fine, squared_steps: Floats) -> Tracked:
    """`squared_steps` says for each cell how finely what motion leaves will be coded."""
    height, width, _ = padded.shape
    canvas, tiers, now = Canvas(earlier), list[Tier](), bordered(padded)
    small_now, small_earlier = _small_green(padded) * np.float32(FINENESS), _small_green(earlier)
    wanted, offers = np.empty_like(canvas.scratch), np.zeros((motion.MOST_OFFERS, 2), np.int32)
    weights = 1 / (3 * FINENESS**2 * squared_steps)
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
        beneath = canvas.next_tier()
        scene = _Scene(
            now, canvas.picture, beneath, canvas.sharp, canvas.blurred, small_now, small_earlier,
            window(number), wanted, canvas.scratch, offers, bits, _FIRST_STRIDES[number], _ROW_STEPS[number],
        )  # fmt: skip
        _track_tier(scene, tier, side, by_tier[number])
        tiers.append(tier)
    return Tracked(tiers, canvas.picture, *_costs(now, canvas.picture, by_tier[0]))


def _small_green(picture: Rgb | Fine) -> Floats:
    """Green stands in for grey, in which a red car can look just like the road."""
    small = cv2.resize(
        cv2.extractChannel(picture, 1), None, fx=1 / _SHRINK, fy=1 / _SHRINK, interpolation=cv2.INTER_AREA
    )
    margins = _RANGE_DOWN, _RANGE_DOWN, _RANGE_ACROSS, _RANGE_ACROSS
    return np.asarray(cv2.copyMakeBorder(small, *margins, cv2.BORDER_REPLICATE), np.float32)


@kernel
def _costs(now: Rgb, prediction: Fine, weights: Floats) -> tuple[float, float]:
    """Of the largest blocks' errors: from the prediction, and from the picture itself four pixels away."""
    side, pitch = SIDES[0], now.shape[1] * 3
    tokens, after, alone = (side / 8) ** 2, 0.0, 0.0
    noise = (_STILL_NOISE * FINENESS) ** 2 * 3 * side**2 / 2
    for row in range(weights.shape[0]):
        for column in range(weights.shape[1]):
            errors = details = spread(0.0)
            for y in range(BORDER + row * side, BORDER + (row + 1) * side, 2):
                for x in range(0, 3 * side, WIDTH):
                    at = y * pitch + 3 * (BORDER + column * side) + x
                    value = load(now, at)
                    error = value * spread(float(FINENESS)) - load(prediction, at)
                    detail = (value - load(now, at - 4 * pitch - 12)) * spread(float(FINENESS))
                    errors, details = errors + error * error, details + detail * detail
            weight = 2 * weights[row, column] / tokens
            after += tokens * _TOKEN_BITS * math.log1p(weight * total(errors))
            alone += tokens * _TOKEN_BITS * math.log1p(weight * (total(details) + noise)) + _BITS_FOR_A_MEAN
    return after, alone


@inlined
def _search_widely(scene: _Scene, top: int, left: int, side: int) -> tuple[int, int]:
    """Every whole vector within range on the shrunk pictures, a lane for each."""
    pitch, errors = scene.small_now.shape[1], scene.scratch[0]
    least, across, down = _WORST, 0, 0
    for v in range(-_RANGE_DOWN, _RANGE_DOWN + 1):
        leftwards = rightwards = spread(0.0)
        for y in range(top + _RANGE_DOWN, top + _RANGE_DOWN + side):
            for x in range(left + _RANGE_ACROSS, left + _RANGE_ACROSS + side):
                value, at = spread(scene.small_now[y, x]), (y + v) * pitch + x
                first = load(scene.small_earlier, at - WIDTH) - value
                second = load(scene.small_earlier, at) - value
                leftwards, rightwards = leftwards + first * first, rightwards + second * second
        store(errors, 0, leftwards)
        store(errors, WIDTH, rightwards)
        for u in range(-WIDTH, WIDTH):
            error = errors[u + WIDTH] * (50 + abs(u) + abs(v))  # of two alike, the shorter
            if error < least:
                least, across, down = error, u, v
    return 2 * _SHRINK * across, 2 * _SHRINK * down


@inlined
def _error_so_far(scene: _Scene, top: int, left: int, fill_wanted: bool) -> float:
    (rows, columns), pitch = scene.shares.shape, 3 * scene.now.shape[1]
    squares = spread(0.0)
    for y in range(rows):
        for x in range(0, columns, WIDTH):
            place, at = (top + y) * pitch + 3 * left + x, y * columns + x
            error = load(scene.now, place) * spread(float(FINENESS)) - load(scene.picture, place)
            squares = squares + error * error
            if fill_wanted:
                store(scene.wanted, at, error + load(scene.shares, at) * load(scene.beneath, place))
    return total(squares)


@inlined
def _error(scene: _Scene, source: Fine, top: int, left: int, across: int, down: int, row_step: int) -> float:
    """A half pixel is the plain mean of two here, on the diagonal if it is half both ways."""
    (rows, columns), pitch = scene.shares.shape, 3 * source.shape[1]
    corner = source_corner(source, scene.shares, top, left, across, down)
    other = 3 * (across & 1) + pitch * (down & 1)
    squares = spread(0.0)
    for y in range(0, rows, row_step):
        in_row = spread(0.0)
        for x in range(0, columns, WIDTH):
            place, at = corner + y * pitch + x, y * columns + x
            value = load(source, place)
            if other:
                value = (value + load(source, place + other)) * spread(0.5)
            error = load(scene.wanted, at) - load(scene.shares, at) * value
            in_row = in_row + error * error
        squares = squares + in_row
    return total(squares) * row_step


@inlined
def _cheapest_offer(scene: _Scene, count: int, across: int, down: int) -> tuple[float, int]:
    least, best, passed = _WORST, 0, 0.0
    for offer in range(count):
        context = motion.passed_context(offer, count)
        x, y = abs(across - scene.offers[offer, 0]), abs(down - scene.offers[offer, 1])
        bits = passed + scene.bits[motion.EXACT + min(offer, 2), int(x == y == 0)]
        bits += scene.bits[context, 0] * (offer < count - 1) + (
            _NUMBER_BITS[x] + _NUMBER_BITS[y] if x or y else 0
        )
        if bits < least:
            least, best = bits, offer
        passed += scene.bits[context, 1]
    return least, best


_Choice = tuple[float, int, int]
"""A vector's cost, then the vector."""


class _Block(NamedTuple):
    top: int
    left: int
    offer_count: int
    bits: float
    weight: float
    """An error e costs `bits * log(1 + e * weight)`."""


@inlined
def _cost(scene: _Scene, block: _Block, across: int, down: int, row_step: int) -> float:
    error = _error(scene, scene.sharp, block.top, block.left, across, down, row_step)
    return (
        block.bits * math.log1p(block.weight * error)
        + _cheapest_offer(scene, block.offer_count, across, down)[0]
    )


@inlined
def _descend(scene: _Scene, block: _Block, across: int, down: int) -> tuple[int, int]:
    """To the best neighbour, in strides that halve."""
    least = _cost(scene, block, across, down, scene.row_step)
    stride, strides, came_from = scene.first_stride, 0, (across, down)
    while stride:
        centre = across, down
        for step in _STEPS:
            x, y = centre[0] + stride * step[0], centre[1] + stride * step[1]
            if max(abs(x), abs(y)) <= motion.LONGEST_VECTOR and (x, y) != came_from:
                cost = _cost(scene, block, x, y, scene.row_step)
                if cost < least:
                    least, across, down = cost, x, y
        strides, came_from = strides + 1, centre
        if centre == (across, down) or strides == _MOST_STRIDES:
            stride, strides = stride // 2, 0
    return across, down


@inlined
def _better(scene: _Scene, block: _Block, best: _Choice, across: int, down: int) -> _Choice:
    cost = _cost(scene, block, across, down, 1)
    return (cost, across, down) if cost < best[0] else best


@inlined
def _best_vector(scene: _Scene, block: _Block, side: int, row: int, column: int) -> _Choice:
    best = _WORST, 0, 0
    for offer in range(block.offer_count):
        x, y = int(scene.offers[offer, 0]), int(scene.offers[offer, 1])
        best = _better(scene, block, best, x, y)
    if best[0] > _WORTH_SEARCHING:
        if side == SIDES[0]:
            x, y = _search_widely(scene, row * side // _SHRINK, column * side // _SHRINK, side // _SHRINK)
            best = _better(scene, block, best, x, y)
        x, y = _descend(scene, block, best[1], best[2])
        if (x, y) != best[1:]:
            best = _better(scene, block, best, x, y)
    return best


@kernel
def _track_tier(scene: _Scene, tier: Tier, side: int, weights: Floats) -> None:
    start = BORDER - (len(scene.shares) - side) // 2
    tokens = side * len(scene.shares) / 64
    bits = _TOKEN_BITS * tokens
    for row in range(tier.shape[0]):
        for column in range(tier.shape[1]):
            block, top, left = tier[row, column], start + row * side, start + column * side
            weight = weights[row, column] / tokens
            painted, blurred = motion.flag_contexts(tier, row, column)
            kept = bits * math.log1p(weight * _error_so_far(scene, top, left, False))
            kept += scene.bits[painted, 0] - scene.bits[painted, 1]
            if kept < _WORTH_TRYING:
                continue
            _error_so_far(scene, top, left, True)
            soft = bits * math.log1p(
                weight * _error(scene, scene.soft, top, left, block[ACROSS], block[DOWN], 1)
            )
            soft += scene.bits[blurred, 1]
            count = motion.list_offers(tier, row, column, scene.offers)
            moved, x, y = _best_vector(scene, _Block(top, left, count, bits, weight), side, row, column)
            if moved + scene.bits[blurred, 0] < min(kept, soft):
                block[ACTION], block[ACROSS], block[DOWN] = MOVE, x, y
                block[OFFER] = _cheapest_offer(scene, count, x, y)[1]
            elif soft < kept:
                block[ACTION] = BLUR
            else:
                continue
            source = scene.soft if block[ACTION] == BLUR else scene.sharp
            paint_block(
                scene.picture,
                scene.beneath,
                source,
                top,
                left,
                block[ACROSS],
                block[DOWN],
                scene.shares,
                scene.scratch,
            )
