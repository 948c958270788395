"""Building a prediction from an earlier picture and its motion. Blocks overlap, so no grid shows."""

from collections.abc import Iterable
from functools import cache
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.backports import cached_property
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import blurring
from roadcast.codec.inter.motion import ACTION, BLUR, KEEP, MV_X, MV_Y, SIDES, Tier
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import FIXED_POINT_SCALE, Rgb
from roadcast.codec.simd import WIDTH, Vector, broadcast, clip, load, load_shorts, store, store_shorts
from roadcast.codec.transform.patches import Shorts

FixedPoint = NDArray[np.uint16]
"""A picture in parts of a level; see `FIXED_POINT_SCALE`."""

_Picture = TypeVar("_Picture", Rgb, FixedPoint)

WHITE = 255.0 * FIXED_POINT_SCALE
BORDER = 32
OVERLAPS = (8, 4, 4)
"""By tier: how far a block reaches into its neighbours."""

KEPT_ROWS = 64
"""A power of two that covers the tallest window."""

_REACH = 3
"""Of the half-pixel filter, either way."""


@cache
def window(tier: int) -> Floats:
    """A block's share of each value that it reaches. Rows are filled up with zeros to whole SIMD vectors."""
    side, overlap = SIDES[tier], OVERLAPS[tier]
    places = np.arange(side + 2 * overlap)
    ramp = np.minimum((np.minimum(places, places[::-1]) + 0.5) / (2 * overlap), 1)
    shares = np.outer(ramp, ramp.repeat(3))
    return np.pad(shares, ((0, 0), (0, -shares.shape[1] % WIDTH))).astype(np.float32)


def to_fixed_point(picture: Rgb) -> FixedPoint:
    return np.multiply(picture, FIXED_POINT_SCALE, dtype=np.uint16)


def rounded(picture: FixedPoint) -> Rgb:
    return np.asarray(cv2.convertScaleAbs(picture, alpha=1 / FIXED_POINT_SCALE), np.uint8)


def bordered(picture: _Picture) -> _Picture:
    return np.asarray(
        cv2.copyMakeBorder(picture, BORDER, BORDER, BORDER, BORDER, cv2.BORDER_REPLICATE), picture.dtype
    )


class PredictionBuffers:
    """Starts as the earlier picture. All its pictures have a border."""

    def __init__(self, earlier: FixedPoint) -> None:
        self.sharp = bordered(earlier)
        self.picture = self.sharp.copy()
        self.beneath = np.empty((KEPT_ROWS, *self.sharp.shape[1:]), np.uint16)
        side = SIDES[0] + 2 * OVERLAPS[0]
        self.scratch = np.empty((side + 2 * _REACH, 3 * side), np.float32)

    @cached_property
    def quartered(self) -> Floats:
        return blurring.quartered(self.sharp)

    @cached_property
    def blurred(self) -> FixedPoint:
        return blurring.blurred(self.quartered)


def predict(earlier: FixedPoint, tiers: Iterable[Tier]) -> FixedPoint:
    """With a border."""
    buffers = PredictionBuffers(earlier)
    for number, tier in enumerate(tiers):
        soft = buffers.blurred if (tier[..., ACTION] == BLUR).any() else buffers.sharp
        _compensate_tier(
            buffers.picture, buffers.beneath, buffers.sharp, soft, tier, SIDES[number], window(number),
            buffers.scratch,
        )  # fmt: skip
    return buffers.picture


@inlined
def source_corner(picture: FixedPoint, shares: Floats, top: int, left: int, across: int, down: int) -> int:
    """Where a window at (top, left) reads from, as an offset. It is held inside the border."""
    height, width, _ = picture.shape
    y = min(max(top + (down >> 1), _REACH), height - len(shares) - _REACH - 1)
    x = min(max(left + (across >> 1), _REACH), width - len(shares) - _REACH)
    return int((y * width + x) * 3)


@inlined
def _halfway(values: NDArray[np.generic], at: int, step: int) -> Vector:
    """Lagrange's six taps amplify no frequency, so a difference between machines can only fade."""
    return (
        broadcast(150 / 256) * (load(values, at) + load(values, at + step))
        - broadcast(25 / 256) * (load(values, at - step) + load(values, at + 2 * step))
        + broadcast(3 / 256) * (load(values, at - 2 * step) + load(values, at + 3 * step))
    )


@inlined
def keep_beneath(picture: FixedPoint, beneath: FixedPoint, kept: int, top: int, rows: int) -> int:
    """Before a window changes `picture`, copy those of its rows that come after the `kept` ones.

    Gives the new count. `beneath` thus holds, as a ring, the rows as the tiers above left them.
    """
    for y in range(max(kept, top), top + rows):
        for x in range(0, 3 * picture.shape[1], WIDTH):
            store_shorts(beneath[y & KEPT_ROWS - 1], x, load_shorts(picture[y], x))
    return top + rows


@inlined
def compensate_block(
    picture: FixedPoint,
    beneath: FixedPoint,
    source: FixedPoint,
    top: int,
    left: int,
    across: int,
    down: int,
    shares: Floats,
    scratch: Floats,
) -> None:
    pitch, (rows, columns) = picture.shape[1] * 3, shares.shape
    corner = source_corner(source, shares, top, left, across, down)
    before, after = (_REACH - 1, _REACH) if down & 1 else (0, 0)
    for y in range(-before, rows + after):
        for x in range(0, columns, WIDTH):
            at = corner + y * pitch + x
            store(
                scratch,
                (y + before) * columns + x,
                _halfway(source, at, 3) if across & 1 else load(source, at),
            )
    for y in range(rows):
        for x in range(0, columns, WIDTH):
            at, place = (y + before) * columns + x, (top + y) * pitch + left * 3 + x
            below = load(beneath, ((top + y) & KEPT_ROWS - 1) * pitch + left * 3 + x)
            moved = _halfway(scratch, at, columns) if down & 1 else load(scratch, at)
            value = load(picture, place) + load(shares, y * columns + x) * (moved - below)
            store(picture, place, clip(value, broadcast(0.0), broadcast(WHITE)))


@kernel
def _compensate_tier(
    picture: FixedPoint,
    beneath: FixedPoint,
    sharp: FixedPoint,
    soft: FixedPoint,
    tier: Tier,
    side: int,
    shares: Floats,
    scratch: Floats,
) -> None:
    start, kept = BORDER - (len(shares) - side) // 2, 0
    for row in range(tier.shape[0]):
        for column in range(tier.shape[1]):
            block = tier[row, column]
            if block[ACTION] != KEEP:
                source = soft if block[ACTION] == BLUR else sharp
                top, left = start + row * side, start + column * side
                kept = keep_beneath(picture, beneath, kept, top, len(shares))
                compensate_block(
                    picture, beneath, source, top, left, block[MV_X], block[MV_Y], shares, scratch
                )


def difference(padded: Rgb, prediction: FixedPoint) -> Shorts:
    """What a prediction with a border leaves to code."""
    left_out = np.empty(padded.shape, np.int16)
    _subtract(np.require(padded, None, ["C", "W"]), prediction, left_out)  # read-only would compile anew
    return left_out


def corrected(prediction: FixedPoint, residual: Shorts) -> FixedPoint:
    """Without the prediction's border. It takes the place of `residual`."""
    picture = residual.view(np.uint16)
    _add(prediction, residual, picture)
    return picture


@kernel
def _subtract(padded: Rgb, prediction: FixedPoint, left_out: Shorts) -> None:
    for y in range(len(padded)):
        inner = prediction[BORDER + y, BORDER:]
        for x in range(0, padded[y].size, WIDTH):
            store(left_out[y], x, load(padded[y], x) * broadcast(float(FIXED_POINT_SCALE)) - load(inner, x))


@kernel
def _add(prediction: FixedPoint, residual: Shorts, picture: FixedPoint) -> None:
    for y in range(len(picture)):
        inner = prediction[BORDER + y, BORDER:]
        for x in range(0, picture[y].size, WIDTH):
            store(
                picture[y], x, clip(load(inner, x) + load(residual[y], x), broadcast(0.0), broadcast(WHITE))
            )
