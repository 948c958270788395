"""A coarse motion field: estimating one that is worth its bytes, and coding it.

The field is a sum of tent functions on a pyramid of meshes, 256 down to 16 pixels. Driving forward
makes a smooth zoom, which a few coarse tents describe; finer ones are spent on what moves by itself.
"""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.jit import inlined, kernel
from roadcast.codec.rangecoder import FLAG_TOTAL, Bytes, Coder, State, code_flag
from roadcast.codec.search import Floats

Heights = NDArray[np.int32]
"""A row for each tent: how far it moves its centre across and down, in units of `_UNIT`."""

SAMPLE = 8
"""The field is held at the centres of squares of this side."""

_SPACINGS = (32, 16, 8, 4, 2)
"""In samples."""
_UNIT = 0.5
_LONGEST_CODE = 11
_SWEEPS = 5
_TRUST_PIXELS = 1.5
_CAUTION = 8.0
"""Optical flow is noisy, so a tent saves only about this fraction of the error that it promises to."""

_ROW, _COLUMN, _SPACING, _LEVEL = range(4)


@lru_cache(maxsize=8)
def _tents(rows: int, columns: int) -> NDArray[np.int32]:
    """Each level has a tent on every vertex that the coarser ones lack."""
    tents = []
    for level, spacing in enumerate(_SPACINGS):
        y, x = np.mgrid[: rows + spacing : spacing, : columns + spacing : spacing]
        new = (y % (2 * spacing) + x % (2 * spacing) > 0) | (level == 0)
        tents.append(np.column_stack([y[new], x[new], np.full((new.sum(), 2), (spacing, level))]))
    return np.concatenate(tents).astype(np.int32)


def no_motion(rows: int, columns: int) -> Heights:
    return np.zeros((len(_tents(rows, columns)), 2), np.int32)


def field_of(heights: Heights, rows: int, columns: int) -> Floats:
    """[2, rows, columns], in pixels. Every term is a short binary fraction, so the sums are exact."""
    field = np.zeros((2, rows, columns), np.float32)
    _add_tents(field, _tents(rows, columns), heights)
    return field


def estimate(grey: NDArray[np.uint8], earlier: NDArray[np.uint8], bit_prices: Floats) -> Heights:
    """Where each part of `grey` was in `earlier`. `bit_prices` is a bit's worth in error, by sample."""
    rows, columns = bit_prices.shape
    now, before = (
        cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for image in (grey, earlier)
    )
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    finder.setFinestScale(1)
    flow = finder.calc(now, before, np.empty(0))
    target = np.asarray(2 * cv2.resize(flow, (columns, rows), interpolation=cv2.INTER_AREA), np.float32)
    stiffness = np.zeros((3, rows, columns), np.float32)
    _stiffness(earlier, target, stiffness)
    stiffness /= _CAUTION * bit_prices
    heights = no_motion(rows, columns)
    errors = np.ascontiguousarray(target.transpose(2, 0, 1))
    for sweep in range(_SWEEPS):
        # A field that is far off costs no more than one that is some way off, so far targets pull less.
        trust = _TRUST_PIXELS * 2.0 ** (_SWEEPS - 1 - sweep)
        weights = stiffness / (1 + np.square(errors).sum(0) / trust**2)
        _sweep(errors, weights.astype(np.float32), _tents(rows, columns), heights, sweep + 1)
    return heights


@kernel
def _stiffness(earlier: NDArray[np.uint8], target: Floats, stiffness: Floats) -> None:
    """How fast each sample's squared error grows as its motion strays: xx, xy and yy of the gradients."""
    height, width = earlier.shape
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            top = min(max(int(row * SAMPLE + target[row, column, 1]), 0), height - SAMPLE - 1)
            left = min(max(int(column * SAMPLE + target[row, column, 0]), 0), width - SAMPLE - 1)
            xx = xy = yy = 0.0
            for y in range(top, top + SAMPLE, 2):
                for x in range(left, left + SAMPLE):
                    across = float(earlier[y, x + 1]) - float(earlier[y, x])
                    down = float(earlier[y + 1, x]) - float(earlier[y, x])
                    xx, xy, yy = xx + across * across, xy + across * down, yy + down * down
            stiffness[0, row, column], stiffness[1, row, column], stiffness[2, row, column] = (
                6 * xx + 8,
                6 * xy,
                6 * yy + 8,
            )


@inlined
def _tent(centre: int, spacing: int, sample: int) -> float:
    return 1 - abs(sample + 0.5 - centre) / spacing


@inlined
def _add_tent(field: Floats, tent: NDArray[np.int32], across: float, down: float) -> None:
    row, column, spacing = tent[_ROW], tent[_COLUMN], tent[_SPACING]
    for y in range(max(row - spacing, 0), min(row + spacing, field.shape[1])):
        for x in range(max(column - spacing, 0), min(column + spacing, field.shape[2])):
            share = _UNIT * _tent(row, spacing, y) * _tent(column, spacing, x)
            field[0, y, x] += share * across
            field[1, y, x] += share * down


@kernel
def _add_tents(field: Floats, tents: NDArray[np.int32], heights: Heights) -> None:
    for index in range(len(tents)):
        if heights[index, 0] or heights[index, 1]:
            _add_tent(field, tents[index], heights[index, 0], heights[index, 1])


@inlined
def _bits(across: int, down: int, level: int) -> float:
    return (2 + 1.2 * level + 2 * np.log2((1.0 + abs(across)) * (1.0 + abs(down)))) if across or down else 0.0


@kernel
def _sweep(errors: Floats, weights: Floats, tents: NDArray[np.int32], heights: Heights, finest: int) -> None:
    """Give each tent in turn the height that costs least in error and bits."""
    limit = (1 << _LONGEST_CODE) - 1
    for index in range(len(tents)):
        row, column, spacing, level = (
            tents[index, _ROW],
            tents[index, _COLUMN],
            tents[index, _SPACING],
            tents[index, _LEVEL],
        )
        if level > finest:
            break
        xx = xy = yy = pull_x = pull_y = 0.0
        for y in range(max(row - spacing, 0), min(row + spacing, errors.shape[1])):
            for x in range(max(column - spacing, 0), min(column + spacing, errors.shape[2])):
                share = _UNIT * _tent(row, spacing, y) * _tent(column, spacing, x)
                a, b, c = share * weights[0, y, x], share * weights[1, y, x], share * weights[2, y, x]
                xx, xy, yy = xx + share * a, xy + share * b, yy + share * c
                pull_x += a * errors[0, y, x] + b * errors[1, y, x]
                pull_y += b * errors[0, y, x] + c * errors[1, y, x]
        old_x, old_y = heights[index, 0], heights[index, 1]
        pull_x, pull_y = pull_x + xx * old_x + xy * old_y, pull_y + xy * old_x + yy * old_y
        xx, yy = xx + 1e-3, yy + 1e-3
        least, best_x, best_y = 0.0, 0, 0
        both = (yy * pull_x - xy * pull_y) / (xx * yy - xy * xy)
        for wish in (both, pull_x / xx, 0.0):
            across = min(max(round(wish), -limit), limit)
            for down in (min(max(round((pull_y - xy * across) / yy), -limit), limit), 0):
                cost = (
                    across * (xx * across - 2 * pull_x)
                    + down * (yy * down - 2 * pull_y)
                    + 2 * xy * across * down
                )
                cost += _bits(across, down, level)
                if cost < least:
                    least, best_x, best_y = cost, across, down
        if best_x != old_x or best_y != old_y:
            heights[index, 0], heights[index, 1] = best_x, best_y
            _add_tent(errors, tents[index], old_x - best_x, old_y - best_y)


def code_motion(coder: Coder, heights: Heights, rows: int, columns: int) -> None:
    """Write `heights`, or read into them."""
    counts = np.ones((len(_SPACINGS), 4 + _LONGEST_CODE, 2), np.int32)
    coder.state = _code_motion(
        coder.decoding, coder.state, coder.buffer, _tents(rows, columns), heights, counts
    )


@inlined
def _code_counted(
    decoding: bool, state: State, buffer: Bytes, counts: NDArray[np.int32], flag: bool
) -> tuple[State, bool]:
    chance = max(FLAG_TOTAL * np.int64(counts[1]) // (counts[0] + counts[1]), 1)
    state, flag = code_flag(decoding, state, buffer, chance, flag)
    counts[int(flag)] += 2
    return state, flag


@kernel
def _code_motion(
    decoding: bool,
    state: State,
    buffer: Bytes,
    tents: NDArray[np.int32],
    heights: Heights,
    counts: NDArray[np.int32],
) -> State:
    """A flag for each tent; if set, two Exp-Golomb numbers. Flags and lengths adapt, level by level."""
    moved = False
    for index in range(len(tents)):
        level = counts[tents[index, _LEVEL]]
        state, moved = _code_counted(
            decoding, state, buffer, level[int(moved)], heights[index, 0] != 0 or heights[index, 1] != 0
        )
        for axis in range(2 * moved):
            size, length = abs(heights[index, axis]), 0
            while length < _LONGEST_CODE:
                context = 2 + length + (length > 0 or (axis == 1 and heights[index, 0] == 0))
                state, longer = _code_counted(decoding, state, buffer, level[context], size >> length > 0)
                if not longer:
                    break
                length += 1
            value = min(length, 1)
            for bit in range(length - 2, -1, -1):
                state, one = code_flag(decoding, state, buffer, FLAG_TOTAL // 2, size >> bit & 1 == 1)
                value = 2 * value + one
            if value:
                state, negative = code_flag(
                    decoding, state, buffer, FLAG_TOTAL // 2, heights[index, axis] < 0
                )
                heights[index, axis] = -value if negative else value
    return state
