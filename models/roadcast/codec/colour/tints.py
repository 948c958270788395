"""Tints: the true mean colour of each block of a still, which a decoder upholds.

A wrong tint over a lawn or a sky costs little in squared error, so shallow layers leave many. The stream
gives a range for each block's two colour differences, and a picture that lies within them is left as it is.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.adaptive import NUMBER_CONTEXTS, Contexts, SideCoder, code_bin, code_natural
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.entropy.range_coder import State
from roadcast.codec.jit import kernel
from roadcast.codec.picture import Rgb
from roadcast.codec.simd import WIDTH, broadcast, clip, load, store

Tints = NDArray[np.int32]
"""For each block, its two colour differences in `_STEP`s."""

SIDE = 32
_STEP = 7.0
"""Half of it, in both differences at once, is about 5 in CIELAB, and a tint shows from 6."""
_LARGEST = 32
_DOUBT = 0.15
"""With this mean square outside the ranges, a block moves half way to the middle of its own."""
_TO_DIFFERENCES = np.array([[-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32)
"""Cb and Cr of BT.601."""
_TO_RGB = np.linalg.pinv(_TO_DIFFERENCES)
"""The smallest change in red, green and blue that makes a change in them."""
_SHARPENING = 3
"""Rounds that make up for how interpolation spreads a block's correction over its neighbours."""
_SPREAD = np.array([1, 6, 1], np.float32) / 8

_DIFFERS, _RISES = 0, 3 * 3 * 2 * 2
_SIZE = _RISES + 3 * 3
CONTEXTS = _SIZE + 2 * NUMBER_CONTEXTS


def measure_tints(padded: Rgb) -> Tints:
    return np.asarray(np.rint(_differences(padded) / _STEP), np.int32)


def code_tints(coder: SideCoder, tints: Tints) -> Tints:
    """Write `tints`, or read into them."""
    coder.run(_code, tints)
    return tints


def blank_tints(height: int, width: int) -> Tints:
    return np.zeros((height // SIDE, width // SIDE, 2), np.int32)


def uphold_tints(padded: Rgb, tints: Tints) -> None:
    """Into their ranges. The more lie outside, the less the picture is trusted within them too."""
    off = (_STEP * tints - _differences(padded)).astype(np.float32)
    within = off.clip(-_STEP / 2, _STEP / 2)
    outside = np.square(off - within).mean()
    if not outside:
        return
    lack = off - within * np.float32(_DOUBT / (_DOUBT + outside))
    nodes = lack
    for _ in range(_SHARPENING):
        nodes = nodes + lack - cv2.sepFilter2D(nodes, -1, _SPREAD, _SPREAD, borderType=cv2.BORDER_REPLICATE)
    _add_rows(np.asarray(cv2.resize(nodes @ _TO_RGB.T, (padded.shape[1], len(nodes))), np.float32), padded)


def _differences(padded: Rgb) -> Floats:
    sums = padded.reshape(-1, SIDE, padded[0].size).sum(1, np.uint16).astype(np.float32)
    means = cv2.resize(sums.reshape(len(sums), -1, 3), None, fx=1 / SIDE, fy=1, interpolation=cv2.INTER_AREA)
    return np.asarray(means @ _TO_DIFFERENCES.T / SIDE, np.float32)


@kernel
def _add_rows(rows: Floats, padded: Rgb) -> None:
    """`rows` has one for the middle of each row of blocks."""
    for y in range(len(padded)):
        place = min(max((y + 0.5) / SIDE - 0.5, 0.0), len(rows) - 1.0)
        above, below, share = rows[int(place)], rows[min(int(place) + 1, len(rows) - 1)], broadcast(place % 1)
        for x in range(0, padded[y].size, WIDTH):
            value = load(padded[y], x) + load(above, x) + share * (load(below, x) - load(above, x))
            store(padded[y], x, clip(value, broadcast(0.0), broadcast(255.0)))


@kernel
def _code(mode: int, state: State, contexts: Contexts, tints: Tints) -> State:
    """Each is coded as its difference from the one to its left, in the context of the row above."""
    rows, columns, _ = tints.shape
    for y in range(rows):
        for x in range(columns):
            first_differs = False
            for axis in range(2):
                above = tints[y - 1, x, axis] if y else tints[y, x - 1, axis] if x else 0
                left = tints[y, x - 1, axis] if x else above
                corner = tints[y - 1, x - 1, axis] if x and y else left
                ahead = tints[y - 1, x + 1, axis] if y and x + 1 < columns else above
                start = above if corner == left and ahead == above else left
                trend, lean = np.sign(above + left - 2 * start), np.sign(ahead - start)
                change = tints[y, x, axis] - start
                context = _DIFFERS + 12 * min(abs(above - left), 2) + 4 * min(abs(ahead - start), 2)
                context += 2 * (corner != start) + first_differs
                state, first_differs = code_bin(mode, state, contexts, context, change != 0)
                if first_differs:
                    state, rises = code_bin(mode, state, contexts, _RISES + 3 * trend + lean + 4, change > 0)
                    context = _SIZE + NUMBER_CONTEXTS * (abs(above - left) > 1)
                    state, size = code_natural(mode, state, contexts, context, abs(change) - 1)
                    start += size + 1 if rises else -size - 1
                tints[y, x, axis] = min(max(start, -_LARGEST), _LARGEST)
    return state
