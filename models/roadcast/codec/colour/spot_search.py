"""Finding the spots that a picture would get wrong. This is the encoder's choice alone.

One rule serves lamps that light up, change or go out, and obstacles that come or go: an ellipse of one colour
must remove an error that is far stronger than the errors around it.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.colour.spots import (
    COLOUR,
    COLOUR_STEP,
    COLUMNS,
    COVERAGES,
    HEIGHT,
    LEFT,
    MOST_SPOTS,
    SIDES,
    SPOT_BYTES,
    TOP,
    WIDTH,
    Spots,
    extent,
    mean_colour,
)
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.jit import inlined, kernel
from roadcast.codec.picture import Rgb, halve

# These were chosen by the lamps and obstacles kept, on drives that fitting set aside.
_GREY_WEIGHT = 0.05
"""Of an error in brightness, against one in colour. The quantizer is good at the first."""
_LEAST_ERROR, _USUAL_ERROR = 24.0**2, 7.0**2
"""Weighed: where a search starts, and what masks a spot even in flawless surroundings."""
_LEAST_SCORE = 6.5
_FULL_AREA, _AREA_POWER = 12, 0.7
"""A spot's score is its gain over the error around it. The gain counts for each pixel of at least this
area, and of a larger area to this power."""
_TIGHTNESS = 0.3
"""A fit seeks the most gain over this power of the area, or a lamp's spot would grow over its housing."""
_BYTES_ANYWAY, _SHARE, _MOST_SHARE = 25, 0.08, 0.25
"""Spots get at most these bytes plus the first share of a layer. A street at night can have a hundred."""
_TRIES = 3
"""Places looked at, for each spot that there is room for."""
_RING = 6
"""How far around a spot, in pixels, errors mask it."""
_MOST_MOVES = 6


def find_spots(wanted: Rgb, shown: Rgb, layer_bytes: float) -> Spots:
    """The most striking first, as many as a first layer of this size has room for."""
    room = min(_BYTES_ANYWAY + _SHARE * layer_bytes, _MOST_SHARE * layer_bytes)
    most = min(int(room / SPOT_BYTES), MOST_SPOTS)
    wanted, shown = (np.require(each, None, ["C", "W"]) for each in (wanted, shown))  # or it compiles anew
    errors = np.empty((len(wanted) // 2, wanted.shape[1] // 2), np.float32)
    _weigh(halve(wanted), halve(shown), errors)
    standing_out = errors / (np.float32(_USUAL_ERROR) + cv2.blur(errors, (9, 9)))
    is_peak = (errors == cv2.dilate(errors, np.ones((3, 3)))) & (errors > _LEAST_ERROR)
    peaks = np.flatnonzero(is_peak)
    peaks = peaks[np.argsort(-standing_out.reshape(-1)[peaks], kind="stable")[: _TRIES * most]]
    spots, scores = np.zeros((len(peaks), COLUMNS), np.int32), np.zeros(len(peaks), np.float32)
    spots[:, TOP], spots[:, LEFT] = 2 * np.array(np.divmod(peaks, errors.shape[1]))
    _fit_all(wanted, shown, errors, spots, scores, np.empty(COLUMNS, np.int32))
    return spots[np.argsort(-scores, kind="stable")[: min(most, np.count_nonzero(scores))]]


def without_small_colours(padded: Rgb) -> Rgb:
    """What a shallow still may show: the picture's grey, in the colours of its surroundings."""
    grey = cv2.cvtColor(cv2.cvtColor(padded, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    small, small_grey = (halve(halve(halve(np.asarray(each, np.uint8)))) for each in (padded, grey))
    chroma = cv2.medianBlur(cv2.addWeighted(small, 0.5, small_grey, -0.5, 128), 3)
    return np.asarray(cv2.addWeighted(grey, 1, cv2.resize(chroma, padded.shape[1::-1]), 2, -256), np.uint8)


@inlined
def _weighed(red: float, green: float, blue: float) -> float:
    """An error's square, in which colour counts for more than brightness."""
    grey = (red + green + blue) * np.float32(1 / 3)
    return float(red * red + green * green + blue * blue + np.float32(3 * _GREY_WEIGHT - 3) * grey * grey)


@kernel
def _weigh(wanted: Rgb, shown: Rgb, errors: Floats) -> None:
    for y in range(errors.shape[0]):
        for x in range(errors.shape[1]):
            a, b = wanted[y, x], shown[y, x]
            errors[y, x] = _weighed(np.float32(a[0]) - b[0], np.float32(a[1]) - b[1], np.float32(a[2]) - b[2])


@kernel
def _gain(wanted: Rgb, shown: Rgb, spot: Spots) -> float:
    """The error that painting removes, for a spot of its size. Gives the spot its colour."""
    colour, gain = mean_colour(wanted, spot), 0.0
    for channel in range(3):
        spot[COLOUR + channel] = round(colour[channel] / COLOUR_STEP)
    (rows, columns), coverage = extent(wanted, spot), COVERAGES[spot[HEIGHT], spot[WIDTH]]
    for y in range(rows):
        for x in range(columns):
            a, b, share = (
                wanted[spot[TOP] + y, spot[LEFT] + x],
                shown[spot[TOP] + y, spot[LEFT] + x],
                coverage[y, x],
            )
            red, green, blue = float(a[0]) - b[0], float(a[1]) - b[1], float(a[2]) - b[2]
            gain += _weighed(red, green, blue) - _weighed(
                red - share * (colour[0] - b[0]),
                green - share * (colour[1] - b[1]),
                blue - share * (colour[2] - b[2]),
            )
    return float(gain / (SIDES[spot[WIDTH]] * SIDES[spot[HEIGHT]]) ** _TIGHTNESS)


_MOVES = np.array(
    [(1, 0, 0, 0), (-1, 0, 0, 0), (0, 1, 0, 0), (0, -1, 0, 0), (0, 0, 1, 1), (0, 0, 1, 0), (0, 0, 0, 1),
     (-1, -1, 1, 1), (-1, 0, 1, 0), (0, -1, 0, 1), (0, 0, -1, 0), (0, 0, 0, -1)],
    np.int32,
)  # fmt: skip
"""Changes to a spot's first four columns. Its size changes about its middle."""


@inlined
def _fit(wanted: Rgb, shown: Rgb, spot: Spots, trial: Spots) -> float:
    """Moves and resizes the spot for as long as it gains."""
    best = _gain(wanted, shown, spot)
    for _ in range(_MOST_MOVES):
        before = best
        for move in _MOVES:
            for axis in range(2):
                side = min(max(spot[WIDTH + axis] + move[WIDTH + axis], 0), len(SIDES) - 1)
                growth = SIDES[side] - SIDES[spot[WIDTH + axis]]
                start = spot[LEFT + axis] + move[LEFT + axis] - growth // 2
                trial[LEFT + axis], trial[WIDTH + axis] = min(max(start, 0), wanted.shape[1 - axis] - 1), side
            gain = _gain(wanted, shown, trial)
            if gain > best:
                best = gain
                for column in range(COLUMNS):
                    spot[column] = trial[column]
        if best == before:
            break
    return best


@inlined
def _covers(spot: Spots, x: int, y: int) -> bool:
    across, down = x - spot[LEFT], y - spot[TOP]
    return bool(-1 <= across < SIDES[spot[WIDTH]] and -1 <= down < SIDES[spot[HEIGHT]])


@inlined
def _error_around(errors: Floats, spot: Spots) -> float:
    total, count = 0.0, 1e-9
    bottom, right = spot[TOP] + SIDES[spot[HEIGHT]] + _RING, spot[LEFT] + SIDES[spot[WIDTH]] + _RING
    for y in range(max(spot[TOP] - _RING, 0) // 2, min(bottom // 2, errors.shape[0])):
        for x in range(max(spot[LEFT] - _RING, 0) // 2, min(right // 2, errors.shape[1])):
            if not _covers(spot, 2 * x, 2 * y):
                total, count = total + errors[y, x], count + 1
    return total / count


@kernel
def _fit_all(
    wanted: Rgb, shown: Rgb, errors: Floats, spots: Spots, scores: NDArray[np.float32], trial: Spots
) -> None:
    """Each spot starts as 2x2 pixels. One that is not worth sending keeps a score of 0."""
    for index in range(len(spots)):
        spot, is_new = spots[index], True
        for earlier in range(index):
            is_new &= not (scores[earlier] and _covers(spots[earlier], spot[LEFT], spot[TOP]))
        if is_new:
            gain = _fit(wanted, shown, spot, trial)
            area = SIDES[spot[WIDTH]] * SIDES[spot[HEIGHT]]
            score = (
                gain
                * area**_TIGHTNESS
                / (_FULL_AREA * max(area / _FULL_AREA, 1) ** _AREA_POWER)
                / (_USUAL_ERROR + _error_around(errors, spot))
            )
            scores[index] = score if score > _LEAST_SCORE else 0
