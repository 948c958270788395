"""Building a prediction from an earlier picture and its tiers of overlapping blocks."""

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter import blurring
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import WHITE, FixedPoint, bordered
from roadcast.codec.simd import WIDTH, Vector, broadcast, clip, load, store
from roadcast.codec.version2.motion import ACTION, BLUR, KEEP, MV_X, MV_Y, SIDES, Tier

_BORDER = 32
_OVERLAPS = (8, 4, 4)
"""By tier: how far a block reaches into its neighbours."""
_REACH = 3
"""Of the half-pixel filter, either way."""


def predict(earlier: FixedPoint, tiers: list[Tier]) -> FixedPoint:
    sharp = bordered(earlier, _BORDER)
    picture, soft = sharp.copy(), blurring.blurred(blurring.quartered(sharp))
    for tier, side, overlap in zip(tiers, SIDES, _OVERLAPS, strict=True):
        places = np.arange(side + 2 * overlap)
        ramp = np.minimum((np.minimum(places, places[::-1]) + 0.5) / (2 * overlap), 1)
        shares = np.outer(ramp, np.pad(ramp.repeat(3), (0, -3 * len(ramp) % WIDTH))).astype(np.float32)
        scratch = np.empty((len(shares) + 2 * _REACH, shares.shape[1]), np.float32)
        _compensate_tier(picture, picture.copy(), sharp, soft, tier, side, shares, scratch)
    return picture[_BORDER:-_BORDER, _BORDER:-_BORDER].copy()


@inlined
def _halfway(values: NDArray[np.generic], at: int, step: int) -> Vector:
    return (
        broadcast(150 / 256) * (load(values, at) + load(values, at + step))
        - broadcast(25 / 256) * (load(values, at - step) + load(values, at + 2 * step))
        + broadcast(3 / 256) * (load(values, at - 2 * step) + load(values, at + 3 * step))
    )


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
    """`shares` is a block's share of each value that it reaches. `beneath` is what the tiers above left."""
    (height, width, _), (rows, columns) = picture.shape, shares.shape
    start, pitch = _BORDER - (rows - side) // 2, 3 * width
    for row, column in np.ndindex(tier.shape[:2]):
        block, top, left = tier[row, column], start + row * side, start + column * side
        if block[ACTION] == KEEP:
            continue
        source, across, down = soft if block[ACTION] == BLUR else sharp, block[MV_X], block[MV_Y]
        corner = min(max(top + (down >> 1), _REACH), height - rows - _REACH - 1) * pitch
        corner += 3 * min(max(left + (across >> 1), _REACH), width - rows - _REACH)
        before, after = (_REACH - 1, _REACH) if down & 1 else (0, 0)
        for y in range(-before, rows + after):
            for x in range(0, columns, WIDTH):
                at = corner + y * pitch + x
                value = _halfway(source, at, 3) if across & 1 else load(source, at)
                store(scratch, (y + before) * columns + x, value)
        for y in range(rows):
            for x in range(0, columns, WIDTH):
                at, place = (y + before) * columns + x, (top + y) * pitch + left * 3 + x
                moved = _halfway(scratch, at, columns) if down & 1 else load(scratch, at)
                value = load(picture, place) + load(shares, y * columns + x) * (moved - load(beneath, place))
                store(picture, place, clip(value, broadcast(0.0), broadcast(WHITE)))
