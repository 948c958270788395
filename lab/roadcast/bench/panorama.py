"""Frames that can be told apart after any amount of coding, to check pictures on their pixels."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.bench.inputs import Size
from roadcast.media.pictures import Rgb

VIEWS = 199
_THUMBNAIL = (48, 27)
_STEP = 1 / 32
"""Of the width, from one frame to the next: little enough to predict, and enough to see."""
_BLOB, _TINT = 1 / 5, 20
"""A blob's share of the width, and how far its colour strays from grey. They are large and pale because
depth 1 of a small frame is a hundred bytes, and must still show which view it is."""


class Match(NamedTuple):
    view: int | None
    """None for a picture that shows no frame of the panorama."""
    psnr_db: float
    """Of its thumbnail against that of the nearest view."""


class Panorama:
    """A camera that circles over coloured blobs, and is back where it began after `VIEWS` frames."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._radius = math.ceil(size.width * _STEP * VIEWS / math.tau)
        width, height = (side + 2 * self._radius + 1 for side in size)
        cells = [math.ceil(side / (size.width * _BLOB)) for side in (height, width)]
        rng = np.random.default_rng(0)
        blobs = (rng.integers(50, 206, (*cells, 1)) + rng.integers(-_TINT, _TINT, (*cells, 3))).astype(
            np.uint8
        )
        self._canvas = np.asarray(cv2.resize(blobs, (width, height), interpolation=cv2.INTER_CUBIC), np.uint8)
        self._thumbnails = np.stack([_thumbnail(self.frame(view)) for view in range(VIEWS)])
        self._apart = np.square(self._thumbnails - np.roll(self._thumbnails, 5, 0)).mean()

    def frame(self, number: int) -> Rgb:
        angle = math.tau * (number % VIEWS) / VIEWS
        left, top = (round(self._radius * (1 + part)) for part in (math.cos(angle), math.sin(angle)))
        return self._canvas[top : top + self._size.height, left : left + self._size.width]

    def match(self, rgb: Rgb) -> Match:
        """The nearest view, if the picture is much nearer to it than unrelated views are to each other."""
        errors = np.square(self._thumbnails - _thumbnail(rgb)).mean(1)
        view = int(errors.argmin())
        fits = rgb.shape[1::-1] == self._size and errors[view] < self._apart / 8
        return Match(view if fits else None, 10 * math.log10(255**2 / max(errors[view], 1e-3)))


def _thumbnail(rgb: Rgb) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(rgb, _THUMBNAIL, interpolation=cv2.INTER_AREA), np.float32).ravel()
