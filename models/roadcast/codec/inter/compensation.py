"""Building a prediction from a reference and a motion field.

It works in *tiles* of 8x8 pixels, each centred on a corner of the field's blocks. A tile blends the
predictions of its four blocks, so no grid shows.
"""

import numpy as np

from roadcast.backports import cached_property
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import blurring
from roadcast.codec.inter.motion import BLOCK, BLURRED, PHASES, Field, Motion, Vectors, motion_of, vector_at
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import WHITE, FixedPoint, bordered
from roadcast.codec.simd import (
    DOZEN,
    WIDTH,
    Vector,
    broadcast,
    broadcast_at,
    clip,
    load,
    load_dozen,
    load_half,
    store,
    store_dozen,
    store_half,
)

BORDER = 16
HALF = BLOCK // 2

_PLACES = np.arange(-2, 4)
_LENGTH, _BEFORE = len(_PLACES), 2
_ROW = 3 * BLOCK

TAPS = np.array(
    [
        [
            np.prod([(phase / PHASES - other) / (own - other) for other in _PLACES if other != own])
            for own in _PLACES
        ]
        for phase in range(PHASES)
    ],
    np.float32,
)
"""By phase. Lagrange's filters amplify no frequency, so a difference between two decoders can only fade."""


def _shares() -> Floats:
    ramp = (np.arange(BLOCK) + 0.5) / BLOCK
    quadrants = np.array([np.outer(down, across) for down in (1 - ramp, ramp) for across in (1 - ramp, ramp)])
    members = np.arange(16)[:, None] >> np.arange(4) & 1
    return np.tensordot(members, quadrants, 1).astype(np.float32)


SHARES = _shares()
"""Each pixel's share of a tile for a set of its blocks: 1 upper left, 2 upper right, 4 and 8 the lower."""
_RGB_SHARES = SHARES.repeat(3, 2)


class Sources:
    """The pictures that motion reads from. They have a border."""

    def __init__(self, reference: FixedPoint) -> None:
        self.sharp = bordered(reference, BORDER)

    @cached_property
    def blurred(self) -> FixedPoint:
        return blurring.blurred(blurring.quartered(self.sharp))

    def moved(self, motion: Motion) -> FixedPoint:
        rows, columns = motion.field.shape
        prediction = np.empty((BLOCK * rows, BLOCK * columns, 3), np.uint16)
        blurred = self.blurred if (motion.field & BLURRED).any() else self.sharp
        scratch = np.empty((2, (BLOCK + _LENGTH) * _ROW), np.float32)
        _compensate(self.sharp, blurred, motion, scratch, prediction)
        return prediction


@inlined
def take_alike(field: Field, row: int, column: int, blocks: int) -> tuple[int, int]:
    """The motion of the first in a set of a tile's blocks, and those in the set that share it."""
    packed, alike = 0, 0
    for block in range(4):
        if blocks >> block & 1:
            own = motion_of(field, row, column, block)
            if not alike or own == packed:
                packed, alike = own, alike | 1 << block
    return packed, alike


@inlined
def source_place(base: Vectors, packed: int, row: int, column: int) -> tuple[int, int]:
    """Where in a source a tile reads from, in `PHASES` of a pixel. Further out, the border would repeat."""
    across, down = vector_at(base, packed, row, column)
    least, start = (BORDER - BLOCK - HALF) * PHASES, (BORDER - HALF) * PHASES
    right, bottom = ((base.shape[1] - 1) * BLOCK + BORDER + 2), ((base.shape[0] - 1) * BLOCK + BORDER + 2)
    x = min(max(column * BLOCK * PHASES + start + across, least), right * PHASES)
    return x, min(max(row * BLOCK * PHASES + start + down, least), bottom * PHASES)


@inlined
def _filtered(values: FixedPoint | Floats, at: int, step: int, phase: int) -> tuple[Vector, Vector]:
    """A tile's row."""
    if not phase:
        return load(values, at + _BEFORE * step), load_half(values, at + _BEFORE * step + WIDTH)
    first = second = broadcast(0.0)
    for tap in range(_LENGTH):
        weight = broadcast_at(TAPS, phase * _LENGTH + tap)
        first = first + weight * load(values, at + tap * step)
        second = second + weight * load_half(values, at + tap * step + WIDTH)
    return first, second


@inlined
def _add_share(source: FixedPoint, x: int, y: int, shares: Floats, rows: Floats, tile: Floats) -> None:
    pitch = 3 * source.shape[1]
    corner = (y // PHASES - _BEFORE) * pitch + 3 * (x // PHASES - _BEFORE)
    for row in range(BLOCK + _LENGTH - 1):
        first, second = _filtered(source, corner + row * pitch, 3, x % PHASES)
        store(rows, row * _ROW, first)
        store_half(rows, row * _ROW + WIDTH, second)
    for at in range(0, BLOCK * _ROW, _ROW):
        first, second = _filtered(rows, at, _ROW, y % PHASES)
        store(tile, at, load(tile, at) + load(shares, at) * first)
        store_half(tile, at + WIDTH, load_half(tile, at + WIDTH) + load_half(shares, at + WIDTH) * second)


@kernel
def _compensate(
    sharp: FixedPoint, blurred: FixedPoint, motion: Motion, scratch: Floats, prediction: FixedPoint
) -> None:
    rows, tile, (height, width, _) = scratch[0], scratch[1], prediction.shape
    black, white = broadcast(0.0), broadcast(WHITE)
    for row in range(motion.base.shape[0]):
        for column in range(motion.base.shape[1]):
            for at in range(0, BLOCK * _ROW, WIDTH):
                store(tile, at, black)
            blocks = 15
            while blocks:
                packed, alike = take_alike(motion.field, row, column, blocks)
                blocks -= alike
                x, y = source_place(motion.base, packed, row, column)
                _add_share(blurred if packed & BLURRED else sharp, x, y, _RGB_SHARES[alike], rows, tile)
            top, left = row * BLOCK - HALF, column * BLOCK - HALF
            for y in range(max(top, 0), min(top + BLOCK, height)):
                at, place = (y - top) * _ROW, 3 * (y * width + left)
                if column:
                    store_dozen(prediction, place, clip(load_dozen(tile, at), black, white))
                if left + HALF < width:
                    store_dozen(prediction, place + DOZEN, clip(load_dozen(tile, at + DOZEN), black, white))
