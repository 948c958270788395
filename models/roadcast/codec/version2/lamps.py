"""The list of red and green lamps, whose colours a decoder upholds."""

import math

import numpy as np
from numpy.typing import NDArray

from roadcast.codec.colour.spots import code_rows
from roadcast.codec.entropy.adaptive import SideCoder, even_prior
from roadcast.codec.entropy.range_coder import Coder
from roadcast.codec.jit import inlined, kernel

Lamps = NDArray[np.int32]
"""A row of the columns below for each lamp."""
LEFT, TOP, WIDTH, HEIGHT, CHANNEL, FLOOR = range(6)
"""Sides index `_SIDES`. The channel is 0 for red or amber, 1 for green. The floor indexes `_FLOORS`."""

_SIDES = np.array([2, 3, 4, 5, 7, 10, 15, 24], np.int32)
_FLOORS = np.array([0, 24, 48, 96], np.int32)
"""By how many levels the lamp's channel must exceed the other. 0 stands for a lamp that has gone out."""
_GONE_OUT = 8
"""What is left of such a lamp is removed wholly from this many levels on."""


def read_lamps(coder: Coder, shape: tuple[int, ...]) -> Lamps:
    """`shape` is the padded working picture's."""
    return code_rows(SideCoder(coder, even_prior(0)), np.zeros((0, 6), np.int32), shape, (3, 3, 1, 2))


@inlined
def _coverage(lamp: Lamps, y: int, x: int) -> float:
    """An ellipse that fills the lamp's box, with a soft rim."""
    down = (2 * (y - lamp[TOP]) + 1) / _SIDES[lamp[HEIGHT]] - 1
    across = (2 * (x - lamp[LEFT]) + 1) / _SIDES[lamp[WIDTH]] - 1
    return float(min(max(3 * (1.25 - math.sqrt(down * down + across * across)), 0.0), 1.0))


@inlined
def _mean_colour(picture: NDArray[np.unsignedinteger], lamp: Lamps, least: float) -> float:
    """Each pixel counts as at least `least`."""
    total, area = 0.0, 1e-6
    for y in range(lamp[TOP], min(lamp[TOP] + _SIDES[lamp[HEIGHT]], picture.shape[0])):
        for x in range(lamp[LEFT], min(lamp[LEFT] + _SIDES[lamp[WIDTH]], picture.shape[1])):
            coverage = _coverage(lamp, y, x)
            own, other = float(picture[y, x, lamp[CHANNEL]]), float(picture[y, x, 1 - lamp[CHANNEL]])
            total += coverage * max(own - other, least)
            area += coverage
    return total / area


@kernel
def uphold_lamps(picture: NDArray[np.unsignedinteger], lamps: Lamps, level: int) -> None:
    """Give the lamps their least colours, in their order. `level` is one level's value.

    The change grows smoothly with what is lacking, so that machines whose pictures differ a little still do.
    """
    for lamp in lamps:
        floor, own = float(_FLOORS[lamp[FLOOR]] * level), lamp[CHANNEL]
        # The other colour around a lamp that has gone out must not hide what is left of it.
        colour = _mean_colour(picture, lamp, -255.0 * level if floor else 0.0)
        strength = min(max(1 - colour / floor if floor else colour / (_GONE_OUT * level), 0.0), 1.0)
        for y in range(lamp[TOP], min(lamp[TOP] + _SIDES[lamp[HEIGHT]], picture.shape[0])):
            for x in range(lamp[LEFT], min(lamp[LEFT] + _SIDES[lamp[WIDTH]], picture.shape[1])):
                pixel, share = picture[y, x], strength * _coverage(lamp, y, x)
                base = min(float(pixel[0]), float(pixel[1]), 255.0 * level - floor)
                for channel in range(3):
                    value = float(pixel[channel])
                    wanted = max(value, base + floor) if floor and channel == own else min(value, base)
                    pixel[channel] = value + share * (wanted - value) + 0.5
