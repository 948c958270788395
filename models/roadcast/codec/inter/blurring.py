"""The blurred reference, for blocks in which nothing of the earlier picture fits."""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.jit import kernel
from roadcast.codec.simd import DOZEN, WIDTH, broadcast, load, load_pixel, store, store_dozen

SHRINK = 4

_ACROSS = ((np.arange(WIDTH) // 3 + 0.5) / SHRINK).astype(np.float32)
"""For each value of four pixels, how far it lies from one small pixel towards the next."""


def quartered(picture: NDArray[np.uint16]) -> Floats:
    """Means of 4x4 pixels. The sides are multiples of 16."""
    rows, columns = picture.shape[0] // SHRINK, picture.shape[1] // SHRINK
    small = np.empty(rows * columns * 3 + WIDTH, np.float32)
    _quarter(picture, np.zeros(picture[0].size + WIDTH, np.float32), small)
    return small[:-WIDTH].reshape(rows, columns, 3)


def blurred(small: Floats) -> NDArray[np.uint16]:
    """At full size again. `small` comes from a picture with a border, so its edges are flat."""
    picture = np.empty((SHRINK * small.shape[0], SHRINK * small.shape[1], 3), np.uint16)
    _enlarge(np.asarray(cv2.GaussianBlur(small, (3, 3), 0), np.float32), picture)
    return picture


@kernel
def _quarter(picture: NDArray[np.uint16], sums: Floats, small: Floats) -> None:
    """Only the first pixel of each vector that is stored counts; the next one covers the rest."""
    pitch, at = 3 * picture.shape[1], 0
    for top in range(0, len(picture) * pitch, SHRINK * pitch):
        for x in range(0, pitch, WIDTH):
            upper = load(picture, top + x) + load(picture, top + pitch + x)
            store(sums, x, upper + load(picture, top + 2 * pitch + x) + load(picture, top + 3 * pitch + x))
        for x in range(0, pitch, DOZEN):
            total = load(sums, x) + load(sums, x + 3) + load(sums, x + 6) + load(sums, x + 9)
            store(small, at, total * broadcast(1 / SHRINK**2))
            at += 3


@kernel
def _enlarge(small: Floats, picture: NDArray[np.uint16]) -> None:
    """Bilinearly, 4x4 pixels between each four small ones. At the flat edges, such squares may overlap."""
    (rows, columns, _), across, pitch = small.shape, load(_ACROSS, 0), 3 * picture.shape[1]
    for row in range(-1, rows):
        above, below = small[max(row, 0)], small[min(row + 1, rows - 1)]
        top = min(max(SHRINK * row + 2, 0), SHRINK * (rows - 1))
        for column in range(-1, columns):
            left, right = 3 * max(column, 0), 3 * min(column + 1, columns - 1)
            upper = load_pixel(above, left) + across * (load_pixel(above, right) - load_pixel(above, left))
            lower = load_pixel(below, left) + across * (load_pixel(below, right) - load_pixel(below, left))
            at = top * pitch + 3 * min(max(SHRINK * column + 2, 0), SHRINK * (columns - 1))
            for y in range(SHRINK):
                store_dozen(picture, at + y * pitch, upper + broadcast((y + 0.5) / SHRINK) * (lower - upper))
