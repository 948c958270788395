"""Spots: small ellipses whose true colour a stream states, and a decoder upholds.

A lamp or an obstacle has too little energy for a shallow frame to code it, yet a wrong colour is the worst
fault that a picture can have. A spot takes five bytes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.adaptive import Contexts, SideCoder, code_bits
from roadcast.codec.entropy.range_coder import State
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import FIXED_POINT_SCALE, FixedPoint, Rgb

Spots = NDArray[np.int32]
"""A row of the columns below for each spot."""
Picture = Rgb | FixedPoint

LEFT, TOP, WIDTH, HEIGHT, COLOUR = range(5)
"""Sides index `SIDES`. Red, green and blue follow from `COLOUR` on, in `COLOUR_STEP`s."""
COLUMNS = COLOUR + 3
NO_SPOTS: Spots = np.zeros((0, COLUMNS), np.int32)
SIDES = np.array([2, 3, 4, 5, 7, 10, 14, 20], np.int32)
COLOUR_STEP = 255 / 31
SPOT_BYTES = 5
MOST_SPOTS = 64

_TOLERATED, _WRONG = 12.0, 30.0
"""In a still, a spot is painted not at all, and fully, when a channel of its mean is this many levels off."""


def code_spots(coder: SideCoder, spots: Spots, shape: tuple[int, ...]) -> Spots:
    """Write one or more `spots`, or read some. `shape` is the padded working picture's."""
    return code_rows(coder, spots, shape, (3, 3, 5, 5, 5))


def code_rows(coder: SideCoder, rows: Spots, shape: tuple[int, ...], bits: tuple[int, ...]) -> Spots:
    """Their number, then for each a place and fields of so many plain bits."""
    count = np.array([[len(rows) - 1]], np.int32)
    coder.run(_code_fields, count, np.array([(MOST_SPOTS - 1).bit_length()]))
    rows = np.zeros((count[0, 0] + 1, rows.shape[1]), np.int32) if coder.coder.decoding else rows
    coder.run(_code_fields, rows, np.array([(shape[1] - 1).bit_length(), (shape[0] - 1).bit_length(), *bits]))
    return rows


@kernel
def _code_fields(mode: int, state: State, contexts: Contexts, rows: Spots, bits: NDArray[np.int64]) -> State:
    for row in rows:
        for column in range(len(bits)):
            state, row[column] = code_bits(mode, state, contexts, bits[column], row[column])
    return state


def _coverages() -> NDArray[np.float32]:
    centres = 2 * np.arange(SIDES[-1]) + 1
    coverages = np.zeros((len(SIDES), len(SIDES), SIDES[-1], SIDES[-1]), np.float32)
    for height, width in np.ndindex(coverages.shape[:2]):
        radius = np.hypot(centres[:, None] / SIDES[height] - 1, centres / SIDES[width] - 1)
        rim = math.sqrt(SIDES[height] * SIDES[width]) / 2
        coverages[height, width] = np.clip(0.5 + (1 - radius) * rim, 0, 1)
    return coverages


COVERAGES = _coverages()
"""By height and width: how much of each pixel of its box a spot covers."""


@inlined
def extent(picture: Picture, spot: Spots) -> tuple[int, int]:
    """The rows and columns of its box that lie inside the picture."""
    rows, columns = SIDES[spot[HEIGHT]], SIDES[spot[WIDTH]]
    return min(rows, picture.shape[0] - spot[TOP]), min(columns, picture.shape[1] - spot[LEFT])


@inlined
def mean_colour(picture: Picture, spot: Spots) -> tuple[float, float, float]:
    """Its middle counts most."""
    (rows, columns), coverage = extent(picture, spot), COVERAGES[spot[HEIGHT], spot[WIDTH]]
    red, green, blue, area = 0.0, 0.0, 0.0, 1e-9
    for y in range(rows):
        for x in range(columns):
            pixel, weight = picture[spot[TOP] + y, spot[LEFT] + x], coverage[y, x] ** 2
            red, green, blue = red + weight * pixel[0], green + weight * pixel[1], blue + weight * pixel[2]
            area += weight
    return red / area, green / area, blue / area


@inlined
def _paint(picture: Picture, spot: Spots, level: int, strength: float) -> None:
    (rows, columns), coverage = extent(picture, spot), COVERAGES[spot[HEIGHT], spot[WIDTH]]
    for y in range(rows):
        for x in range(columns):
            pixel = picture[spot[TOP] + y, spot[LEFT] + x]
            for channel in range(3):
                change = level * COLOUR_STEP * spot[COLOUR + channel] - pixel[channel]
                pixel[channel] = pixel[channel] + strength * coverage[y, x] * change + 0.5


@kernel
def paint(prediction: FixedPoint, spots: Spots) -> None:
    """In their order. The residual then mends their shapes, as far as it has bytes."""
    for spot in spots:
        _paint(prediction, spot, FIXED_POINT_SCALE, 1.0)


@kernel
def uphold(still: Rgb, spots: Spots) -> None:
    """Paint them as far as the picture lacks their colour, so that a deep still keeps its own detail."""
    for spot in spots:
        shown, lack = mean_colour(still, spot), 0.0
        for channel in range(3):
            lack = max(lack, abs(shown[channel] - COLOUR_STEP * spot[COLOUR + channel]))
        _paint(still, spot, 1, min(max((lack - _TOLERATED) / (_WRONG - _TOLERATED), 0.0), 1.0))
