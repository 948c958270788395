"""A list of red, amber and green lamps, whose colours a decoder upholds at every depth.

A lamp has too little energy for a shallow frame to code it, yet the wrong colour is the worst fault that a
picture can have. Four bytes name its place and its least colour. Where the picture has that much already,
they change nothing.
"""

import math

import numpy as np
from numpy.typing import NDArray

from roadcast.codec import simd
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.range_coder import FLAG_TOTAL, Bytes, Coder, State, code_flag
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import CELL, Rgb

Lamps = NDArray[np.int32]
"""A row of the columns below for each lamp."""
LEFT, TOP, WIDTH, HEIGHT, CHANNEL, FLOOR = range(6)
"""Sides index `_SIDES`. The channel is 0 for red or amber, 1 for green. The floor indexes `_FLOORS`."""
NO_LAMPS: Lamps = np.zeros((0, 6), np.int32)
LAMP_BYTES = 4

_SIDES = np.array([2, 3, 4, 5, 7, 10, 15, 24], np.int32)
_FLOORS = np.array([0, 24, 48, 96], np.int32)
"""By how many levels the lamp's channel must exceed the other. 0 stands for a lamp that has gone out."""
_GONE_OUT = 8
"""What is left of such a lamp is removed wholly from this many levels on."""
_COUNT_BITS = 6
_MOST_CANDIDATES = 512
_NEIGHBOURS = ((-1, 0), (1, 0), (0, -1), (0, 1))
_STRETCH = simd.WIDTH
"""It divides the width of a padded picture."""
_EVERY_OTHER_RED = (np.arange(3 * _STRETCH) % 6 == 0).astype(np.float32)

# The encoder's rules, in levels of one channel over the other. Halving a picture dilutes a small lamp.
_LIT_COLOUR, _LIT_BRIGHTNESS, _LEAST_PIXELS = 40, 100, 3
_DIM_COLOUR, _DIM_BRIGHTNESS = 36, 40
_STALE, _DARK = 60, 12
"""A lamp is out if its colour has gone from over the first to under the second."""
_READS_WELL = 0.7
"""A prediction with this share of a lamp's floor needs no entry."""
_SURE_STEPS = 4.0
"""The quantizer codes a lamp whose colour, summed as energy, is this many steps long."""


def at_risk(padded: Rgb, steps: Floats) -> Lamps:
    """For a still whose first layer ends at `steps` in each cell: the lamps that it may miss, best first."""
    lamps, colours = _find(padded)
    strengths = colours * np.sqrt(_SIDES[lamps[:, WIDTH]] * _SIDES[lamps[:, HEIGHT]] / 2)
    return lamps[strengths < _SURE_STEPS * steps[lamps[:, TOP] // CELL, lamps[:, LEFT] // CELL]]


def mispredicted(padded: Rgb, prediction: Rgb, reference: Rgb) -> Lamps:
    """First the lamps that the prediction has but that are out, since they mislead; then those it lacks.

    In that order, a lamp that changes colour in place is put out before it is lit anew.
    """
    lit, _ = _find(padded)
    # A lamp that was only upheld is dim, and one that motion has blurred is a spot only in the reference.
    (moved, colours), (earlier, earlier_colours) = _find(prediction), _find(reference, _DIM_BRIGHTNESS)
    moved, left_over = moved[colours > _STALE], _colours(prediction, earlier)
    earlier = earlier[(earlier_colours > _DIM_COLOUR) & (left_over > _DARK)]
    is_new = (abs(earlier[:, None, :2] - moved[:, :2]).max(2) > 2).all(1)
    stale = np.vstack([moved, earlier[is_new]])
    stale = stale[_colours(padded, stale) < _DARK]
    # Its glow reaches further than the spot that was found.
    sides = np.minimum(stale[:, WIDTH:CHANNEL] + 2, len(_SIDES) - 1)
    stale[:, :WIDTH] = np.maximum(
        stale[:, :WIDTH] - (_SIDES[sides] - _SIDES[stale[:, WIDTH:CHANNEL]]) // 2, 0
    )
    stale[:, WIDTH:CHANNEL], stale[:, FLOOR] = sides, 0
    return np.vstack([stale, lit[_colours(prediction, lit) < _READS_WELL * _FLOORS[lit[:, FLOOR]]]])


def code_lamps(coder: Coder, lamps: Lamps, shape: tuple[int, ...]) -> Lamps:
    """Write the first 64 of `lamps`, or read some. `shape` is the padded working picture's."""
    count = np.array([[min(len(lamps), 1 << _COUNT_BITS) - 1]], np.int32)
    coder.state = _code_fields(coder.decoding, coder.state, coder.buffer, count, np.array([_COUNT_BITS]))
    lamps = np.zeros((count[0, 0] + 1, 6), np.int32) if coder.decoding else lamps[: count[0, 0] + 1].copy()
    bits = np.array([(shape[1] - 1).bit_length(), (shape[0] - 1).bit_length(), 3, 3, 1, 2])
    coder.state = _code_fields(coder.decoding, coder.state, coder.buffer, lamps, bits)
    return lamps


def _find(picture: Rgb, brightness: int = _LIT_BRIGHTNESS) -> tuple[Lamps, Floats]:
    """With their mean colours, the strongest first."""
    found = np.empty((_MOST_CANDIDATES, 6), np.int32)
    picture = np.require(picture, None, ["C", "W"])  # a read-only one would compile anew
    seen, queue = np.zeros(picture.shape[:2], np.bool_), np.empty((picture.size // 3, 2), np.int16)
    lamps = found[: _find_spots(picture, brightness, seen, queue, found)]
    colours = _colours(picture, lamps)
    lamps[:, FLOOR] = np.maximum(np.searchsorted(_FLOORS, 0.75 * colours, "right") - 1, 1)
    order = np.argsort(-colours * np.minimum(lamps[:, WIDTH] + lamps[:, HEIGHT] + 2, 6), kind="stable")
    order = order[colours[order] >= _FLOORS[1]]
    return lamps[order], colours[order]


def _colours(picture: Rgb, lamps: Lamps) -> Floats:
    colours = np.empty(len(lamps), np.float32)
    _mean_colours(np.require(picture, None, ["C", "W"]), lamps, colours)
    return colours


@inlined
def _is_lit(picture: Rgb, y: int, x: int, channel: int, brightness: int) -> bool:
    own = np.int32(picture[y, x, channel])
    return bool(own - np.int32(picture[y, x, 1 - channel]) > _LIT_COLOUR and own > brightness)


@inlined
def _may_be_lit(row: Rgb, x: int) -> bool:
    """A quick test of the 16 pixels from `x` on. It never passes over one that is lit."""
    if x + _STRETCH == len(row):  # the last load would reach past the row
        return True
    squares = simd.broadcast(0.0)
    for lane in range(0, 3 * _STRETCH, simd.WIDTH):
        differences = simd.load(row, 3 * x + lane) - simd.load(row, 3 * x + lane + 1)
        squares = simd.maximum(squares, differences * differences * simd.load(_EVERY_OTHER_RED, lane))
    return simd.any_above(squares, simd.broadcast(float(_LIT_COLOUR**2)))


@inlined
def _fill_spot(
    picture: Rgb,
    y: int,
    x: int,
    channel: int,
    brightness: int,
    seen: NDArray[np.bool_],
    queue: NDArray[np.int16],
    lamp: Lamps,
) -> bool:
    """Flood-fills from a lit pixel. If the spot has a lamp's size, describes it in `lamp`."""
    height, width, _ = picture.shape
    top, bottom, left, right, done, pixels = y, y, x, x, 0, 1
    queue[0, 0], queue[0, 1], seen[y, x] = y, x, True
    while done < pixels:
        row, column = int(queue[done, 0]), int(queue[done, 1])
        top, bottom, left, right = min(top, row), max(bottom, row), min(left, column), max(right, column)
        done += 1
        for down, across in _NEIGHBOURS:
            v, u = row + down, column + across
            inside = 0 <= v < height and 0 <= u < width
            if inside and not seen[v, u] and _is_lit(picture, v, u, channel, brightness):
                queue[pixels, 0], queue[pixels, 1], seen[v, u] = v, u, True
                pixels += 1
    if pixels < _LEAST_PIXELS or max(bottom - top, right - left) >= _SIDES[-1]:
        return False
    for axis, (first, last) in enumerate(((left, right), (top, bottom))):
        side = 0
        while _SIDES[side] + _SIDES[side] // 5 < last - first + 1:
            side += 1
        lamp[LEFT + axis], lamp[WIDTH + axis] = max((first + last + 1 - _SIDES[side]) // 2, 0), side
    lamp[CHANNEL] = channel
    return True


@kernel
def _find_spots(
    picture: Rgb, brightness: int, seen: NDArray[np.bool_], queue: NDArray[np.int16], found: Lamps
) -> int:
    """Starts from every other pixel of every other row. Gives the number of spots of a lamp's size."""
    count = 0
    for y in range(0, len(picture), 2):
        for start in range(0, picture.shape[1], _STRETCH):
            if not _may_be_lit(picture[y], start):
                continue
            for x in range(start, start + _STRETCH, 2):
                channel = int(picture[y, x, 1] > picture[y, x, 0])
                if _is_lit(picture, y, x, channel, brightness) and not seen[y, x] and count < len(found):
                    count += _fill_spot(picture, y, x, channel, brightness, seen, queue, found[count])
    return count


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
def _mean_colours(picture: Rgb, lamps: Lamps, colours: Floats) -> None:
    for index in range(len(lamps)):
        colours[index] = _mean_colour(picture, lamps[index], -255.0)


@kernel
def uphold(picture: NDArray[np.unsignedinteger], lamps: Lamps, level: int) -> None:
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


@kernel
def _code_fields(decoding: bool, state: State, buffer: Bytes, rows: Lamps, bits: NDArray[np.int64]) -> State:
    """Each column in its number of plain bits, the highest first."""
    for row in range(len(rows)):
        for column in range(len(bits)):
            value = 0
            for bit in range(bits[column] - 1, -1, -1):
                state, one = code_flag(
                    decoding, state, buffer, FLAG_TOTAL // 2, rows[row, column] >> bit & 1 == 1
                )
                value = 2 * value + one
            rows[row, column] = value
    return state
