"""A full search on shrunk pictures, which finds the long vectors that a descent would miss."""

import cv2
import numpy as np

from roadcast.codec import simd
from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.inter.motion import PHASES, Vectors
from roadcast.codec.jit import kernel
from roadcast.codec.picture import Rgb, halve
from roadcast.codec.simd import WIDTH, broadcast, load, store
from roadcast.codec.transform.patches import Shorts

SIDE = 32
"""Of the blocks that get a vector."""

_SHRINK = 4
_ACROSS, _DOWN = WIDTH, 8
"""The range, in shrunk pixels either way."""
_LENGTHS = (50 + np.add.outer(abs(np.arange(-_DOWN, _DOWN + 1)), abs(np.arange(-WIDTH, WIDTH)))).astype(
    np.float32
)
"""Factors on the errors, so that of two vectors alike the shorter wins."""


def search_widely(now: Rgb, earlier: Rgb) -> Vectors:
    """For each block of a grey picture, where it lies in the earlier one."""
    vectors = np.empty((now.shape[0] // SIDE, now.shape[1] // SIDE, 2), np.int16)
    _search(_in_pairs(now), _in_pairs(earlier), np.empty(WIDTH, np.float32), vectors)
    return vectors


def _in_pairs(grey: Rgb) -> Shorts:
    """Shrunk, with margins, and each value with the one below it."""
    values = cv2.copyMakeBorder(halve(halve(grey)), _DOWN, _DOWN + 1, _ACROSS, _ACROSS, cv2.BORDER_REPLICATE)
    return cv2.merge([values[:-1], values[1:]]).astype(np.int16)


@kernel
def _search(now: Shorts, earlier: Shorts, errors: Floats, vectors: Vectors) -> None:
    """A SIMD lane for each vector."""
    pitch, side = now.shape[1], SIDE // _SHRINK
    for row in range(vectors.shape[0]):
        for column in range(vectors.shape[1]):
            least = 1e30
            for down in range(-_DOWN, _DOWN + 1):
                for first in (-WIDTH, 0):
                    sums = simd.no_sums(simd.load_pairs(now, 0))
                    for y in range(row * side + _DOWN, (row + 1) * side + _DOWN, 2):
                        at = 2 * (y * pitch + column * side + _ACROSS)
                        for x in range(at, at + 2 * side, 2):
                            error = simd.load_pairs(earlier, x + 2 * (down * pitch + first))
                            error = error - simd.broadcast_pair(now, x)
                            sums = simd.add_products(sums, error, error)
                    squares = (simd.floats(sums) + broadcast(1.0)) * load(
                        _LENGTHS[down + _DOWN], first + WIDTH
                    )
                    if simd.any_above(broadcast(least), squares):
                        store(errors, 0, squares)
                        for lane in range(WIDTH):
                            if errors[lane] < least:
                                least = errors[lane]
                                vectors[row, column, 0] = (first + lane) * _SHRINK * PHASES
                                vectors[row, column, 1] = down * _SHRINK * PHASES
