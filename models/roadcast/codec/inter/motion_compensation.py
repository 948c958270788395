"""Painting a prediction from an earlier picture and its motion. Blocks overlap, so no grid shows."""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter.motion import ACROSS, ACTION, BLUR, DOWN, KEEP, SIDES, Tier
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import Rgb
from roadcast.codec.simd import WIDTH, Lanes, clip, load, spread, store

Fine = NDArray[np.uint16]
"""A picture in `FINENESS`ths of a level. Whole levels would let rounding add up from frame to frame."""

_Picture = TypeVar("_Picture", Rgb, Fine)

FINENESS = 128
WHITE = 255.0 * FINENESS
BORDER = 32
OVERLAPS = (8, 4, 4)
"""By tier: how far a block reaches into its neighbours."""

_REACH = 3
"""Of the half-pixel filter, either way."""


@cache
def window(tier: int) -> Floats:
    """A block's share of each value that it reaches. Rows are filled up with zeros to whole lanes."""
    side, overlap = SIDES[tier], OVERLAPS[tier]
    places = np.arange(side + 2 * overlap)
    ramp = np.minimum((np.minimum(places, places[::-1]) + 0.5) / (2 * overlap), 1)
    shares = np.outer(ramp, ramp.repeat(3))
    return np.pad(shares, ((0, 0), (0, -shares.shape[1] % WIDTH))).astype(np.float32)


def fine(picture: Rgb) -> Fine:
    return np.multiply(picture, FINENESS, dtype=np.uint16)


def rounded(picture: Fine) -> Rgb:
    return np.asarray(cv2.convertScaleAbs(picture, alpha=1 / FINENESS), np.uint8)


def bordered(picture: _Picture) -> _Picture:
    return np.asarray(
        cv2.copyMakeBorder(picture, BORDER, BORDER, BORDER, BORDER, cv2.BORDER_REPLICATE), picture.dtype
    )


class Canvas:
    """Starts as the earlier picture. All its pictures have a border."""

    def __init__(self, earlier: Fine) -> None:
        self.sharp = bordered(earlier)
        self.picture = self.sharp
        side = SIDES[0] + 2 * OVERLAPS[0]
        self.scratch = np.empty((side + 2 * _REACH, 3 * side), np.float32)

    @cached_property
    def blurred(self) -> Fine:
        small = self.sharp
        for _ in range(2):  # OpenCV halves much faster than it quarters
            small = np.asarray(
                cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint16
            )
        return np.asarray(cv2.resize(cv2.GaussianBlur(small, (3, 3), 0), self.sharp.shape[1::-1]), np.uint16)

    def next_tier(self) -> Fine:
        """Gives the picture as the tiers so far left it."""
        beneath, self.picture = self.picture, self.picture.copy()
        return beneath


def predict(earlier: Fine, tiers: Iterable[Tier]) -> Fine:
    """With a border."""
    canvas = Canvas(earlier)
    for number, tier in enumerate(tiers):
        if tier[..., ACTION].any():
            soft = canvas.blurred if (tier[..., ACTION] == BLUR).any() else canvas.sharp
            beneath = canvas.next_tier()
            _paint_tier(
                canvas.picture,
                beneath,
                canvas.sharp,
                soft,
                tier,
                SIDES[number],
                window(number),
                canvas.scratch,
            )
    return canvas.picture


@inlined
def source_corner(picture: Fine, shares: Floats, top: int, left: int, across: int, down: int) -> int:
    """Where a window at (top, left) reads from, as an offset. It is held inside the border."""
    height, width, _ = picture.shape
    y = min(max(top + (down >> 1), _REACH), height - len(shares) - _REACH - 1)
    x = min(max(left + (across >> 1), _REACH), width - len(shares) - _REACH)
    return int((y * width + x) * 3)


@inlined
def _halfway(values: NDArray[np.generic], at: int, step: int) -> Lanes:
    """Lagrange's six taps amplify no frequency, so a difference between machines can only fade."""
    return (
        spread(150 / 256) * (load(values, at) + load(values, at + step))
        - spread(25 / 256) * (load(values, at - step) + load(values, at + 2 * step))
        + spread(3 / 256) * (load(values, at - 2 * step) + load(values, at + 3 * step))
    )


@inlined
def paint_block(
    picture: Fine,
    beneath: Fine,
    source: Fine,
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
            moved = _halfway(scratch, at, columns) if down & 1 else load(scratch, at)
            value = load(picture, place) + load(shares, y * columns + x) * (moved - load(beneath, place))
            store(picture, place, clip(value, spread(0.0), spread(WHITE)))


@kernel
def _paint_tier(
    picture: Fine,
    beneath: Fine,
    sharp: Fine,
    soft: Fine,
    tier: Tier,
    side: int,
    shares: Floats,
    scratch: Floats,
) -> None:
    start = BORDER - (len(shares) - side) // 2
    for row in range(tier.shape[0]):
        for column in range(tier.shape[1]):
            block = tier[row, column]
            if block[ACTION] != KEEP:
                source = soft if block[ACTION] == BLUR else sharp
                top, left = start + row * side, start + column * side
                paint_block(picture, beneath, source, top, left, block[ACROSS], block[DOWN], shares, scratch)


def difference(padded: Rgb, prediction: Fine) -> Floats:
    """What a prediction with a border leaves to code."""
    left_out = np.empty(padded.shape, np.float32)
    _subtract(np.require(padded, None, ["C", "W"]), prediction, left_out)  # read-only would compile anew
    return left_out


def corrected(prediction: Fine, residual: Floats) -> Fine:
    """Without the prediction's border."""
    picture = np.empty(residual.shape, np.uint16)
    _add(prediction, residual, picture)
    return picture


@kernel
def _subtract(padded: Rgb, prediction: Fine, left_out: Floats) -> None:
    for y in range(len(padded)):
        inner = prediction[BORDER + y, BORDER:]
        for x in range(0, padded[y].size, WIDTH):
            store(left_out[y], x, load(padded[y], x) - load(inner, x) * spread(1 / FINENESS))


@kernel
def _add(prediction: Fine, residual: Floats, picture: Fine) -> None:
    for y in range(len(picture)):
        inner = prediction[BORDER + y, BORDER:]
        for x in range(0, picture[y].size, WIDTH):
            value = load(inner, x) + load(residual[y], x) * spread(float(FINENESS))
            store(picture[y], x, clip(value, spread(0.0), spread(WHITE)))
