"""Small parts of a picture. The scene's sizes are pixels at 720 rows, and scale with the picture."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.media.pictures import Rgb

Mask = NDArray[np.bool_]
Box = tuple[slice, slice]
"""Rows, then columns."""
Colour = tuple[float, ...]
"""Red, green and blue, from 0 to 255."""

_REFERENCE_ROWS = 720


@dataclass(frozen=True)
class Patch:
    """The pixels `mask` within `box`."""

    box: Box
    mask: Mask

    def mean(self, rgb: Rgb) -> NDArray[np.float64]:
        return np.asarray(rgb[self.box][self.mask].mean(0), np.float64)


def ellipse(x: int, y: int, width: int, height: int) -> Patch:
    """`x` and `y` are its top left corner."""
    down, across = np.ogrid[0.5:height, 0.5:width]
    mask = (2 * across / width - 1) ** 2 + (2 * down / height - 1) ** 2 <= 1
    return Patch(np.s_[y : y + height, x : x + width], mask)


def compact_blobs(mask: Mask, least_pixels: float) -> Iterator[Patch]:
    """Connected parts that fill half of their box, and are at most three times as long as wide."""
    _, numbers, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for number, (x, y, width, height, area) in enumerate(stats[1:].tolist(), 1):
        if area >= max(least_pixels, width * height / 2) and max(width, height) <= 3 * min(width, height):
            box = np.s_[y : y + height, x : x + width]
            yield Patch(box, numbers[box] == number)


def grown(box: Box, margin: int) -> Box:
    rows, columns = (slice(max(0, side.start - margin), side.stop + margin) for side in box)
    return rows, columns


def scale(rgb: Rgb) -> float:
    return float(rgb.shape[0] / _REFERENCE_ROWS)
