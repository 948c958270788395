"""From a working picture back to the caller's size.

The filter is OpenCV's cubic one. Written for twofold enlarging alone, it takes half of OpenCV's time.
"""

import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import Rgb, extend, working_size
from roadcast.codec.simd import (
    WIDTH,
    Vector,
    broadcast,
    clip,
    first_pixels_in_turn,
    last_pixels_in_turn,
    load,
    store,
)
from roadcast.codec.stream import Header
from roadcast.codec.workers import Workers

_REACH = 2
_STEP = 15
"""Five pixels."""
_LEAST_COLUMNS = 6
"""They fill a vector."""
_RING = 8
"""Rows that are kept once they are widened: a power of two, and five or more."""


def restore(padded: Rgb, header: Header, workers: Workers) -> Rgb:
    """Undo `shrink` and `pad`. The result never shares memory with `padded`, which is contiguous."""
    rows, columns = working_size(header.height, header.width, header.half_size)
    if not header.half_size:
        return padded[:rows, :columns].copy()
    if columns < _LEAST_COLUMNS:
        padded, columns = extend(padded[:rows, :columns], rows, _LEAST_COLUMNS), _LEAST_COLUMNS
    doubled = np.empty((2 * rows, 2 * columns, 3), np.uint8)

    def fill(start: int, stop: int) -> None:
        line = np.zeros(3 * columns + 4 * WIDTH, np.float32)
        _enlarge(padded, line, np.empty((_RING, 6 * columns + 2 * WIDTH), np.float32), doubled, start, stop)

    workers.in_strips(rows, rows * columns, fill)
    return np.ascontiguousarray(doubled[: header.height, : header.width])


@inlined
def _between(behind: Vector, own: Vector, near: Vector, far: Vector) -> Vector:
    """A quarter of the way from `own` to `near`."""
    return (
        broadcast(-27 / 256) * behind
        + broadcast(225 / 256) * own
        + broadcast(67 / 256) * near
        + broadcast(-9 / 256) * far
    )


@inlined
def _widen(row: Rgb, values: int, line: Floats, widened: Floats) -> None:
    """`line` is scratch, for the row with its ends repeated."""
    margin = 3 * _REACH
    for x in range(0, values, WIDTH):
        at = min(x, values - WIDTH)
        store(line, margin + at, load(row, at))
    for x in range(margin):
        line[x], line[margin + values + x] = row[0, x % 3], row[values // 3 - 1, x % 3]
    for x in range(0, values, _STEP):
        a, b, c, d, e = (
            load(line, x),
            load(line, x + 3),
            load(line, x + 6),
            load(line, x + 9),
            load(line, x + 12),
        )
        left, right = _between(d, c, b, a), _between(b, c, d, e)
        store(widened, 2 * x, first_pixels_in_turn(left, right))
        store(widened, 2 * x + 2 * _STEP - WIDTH, last_pixels_in_turn(left, right))


@kernel
def _enlarge(rgb: Rgb, line: Floats, ring: Floats, doubled: Rgb, start: int, stop: int) -> None:
    rows, values = len(doubled) // 2, 3 * doubled.shape[1]
    black, white = broadcast(0.0), broadcast(255.0)
    for y in range(start - 2 * _REACH, stop):
        _widen(rgb[min(max(y + _REACH, 0), rows - 1)], values // 2, line, ring[y + _REACH & _RING - 1])
        if y < start:
            continue
        first, second, third = ring[y - 2 & _RING - 1], ring[y - 1 & _RING - 1], ring[y & _RING - 1]
        fourth, fifth = ring[y + 1 & _RING - 1], ring[y + 2 & _RING - 1]
        for x in range(0, values, WIDTH):
            at = min(x, values - WIDTH)
            a, b, c, d, e = (
                load(first, at),
                load(second, at),
                load(third, at),
                load(fourth, at),
                load(fifth, at),
            )
            store(doubled[2 * y], at, clip(_between(d, c, b, a), black, white))
            store(doubled[2 * y + 1], at, clip(_between(b, c, d, e), black, white))
