"""Small things that stand out from their surroundings: lane marks, debris, cones, lamps.

No network knows every obstacle, so these are found by rule.
"""

from typing import NamedTuple

import cv2
import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.picture import CELL, Rgb

_OPPONENT_COLOURS = np.array(
    [[1 / 3, 1 / 3, 1 / 3, 0], [0.4, 0.4, -0.8, 128], [0.6, -0.6, 0, 128]], np.float32
)
"""Brightness, yellow against blue, and red against green."""
_WIDEST = np.ones((11, 11), np.uint8)
"""In halved pixels. Anything wider has enough energy to be coded unaided."""
# Chosen on the frames that training sets aside, by the lane marks and obstacles kept beside HEVC.
_MARK_IMPORTANCE, _OBSTACLE_IMPORTANCE = 0.18, 0.6
_CONTRASTS, _ROAD_SHARES, _ISOLATIONS = (18, 34), (0.6, 0.9), (9, 13)
"""A cell's importance grows from nothing to the most between each pair. A thing that stands alone counts
wherever it is, since the road is not always recognised."""


def contrast(halved: Rgb) -> Rgb:
    """By how many levels each pixel of a halved working picture stands out on all sides."""
    small = cv2.transform(halved, _OPPONENT_COLOURS)
    peaks = cv2.max(
        *(cv2.morphologyEx(small, kind, _WIDEST) for kind in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT))
    )
    # A top-hat also marks the gap between two things, which is no different from the median around it.
    usual = cv2.resize(cv2.medianBlur(np.ascontiguousarray(small[2::4, 2::4]), 5), small.shape[1::-1])
    return strongest_channel(np.asarray(cv2.min(peaks, cv2.absdiff(small, usual)), np.uint8))


class Contrast(NamedTuple):
    """For each cell, from 0 to 1: how strongly something in it stands out, and how alone that is."""

    strength: Floats
    alone: Floats

    @classmethod
    def by_cell(cls, contrasts: Rgb) -> "Contrast":
        peaks = cell_peaks(contrasts)
        return cls(_ramp(peaks, _CONTRASTS), _ramp(isolation(peaks, contrasts), _ISOLATIONS))

    def added_to(self, importance: Floats, road: Floats) -> Floats:
        """Raises each cell's `importance` to what its contrast and its share of road call for."""
        on_road = _ramp(road, _ROAD_SHARES)
        marks, obstacles = np.maximum(on_road, self.alone), on_road * self.alone
        worth = np.maximum(_MARK_IMPORTANCE * marks, _OBSTACLE_IMPORTANCE * obstacles)
        return np.asarray(np.maximum(importance, worth * self.strength), np.float32)


def _ramp(values: Floats, ends: tuple[float, float]) -> Floats:
    return np.asarray(np.minimum(np.maximum((values - ends[0]) / (ends[1] - ends[0]), 0), 1), np.float32)


def isolation(peaks: Floats, halved: Rgb) -> Floats:
    """Each cell's peak, as a multiple of the mean over the 3x3 cells around it."""
    means = cv2.resize(halved, peaks.shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray(peaks / (cv2.blur(means, (3, 3)) + 1), np.float32)


def strongest_channel(picture: Rgb) -> Rgb:
    first, second, third = cv2.split(picture)
    return np.asarray(cv2.max(first, cv2.max(second, third)), np.uint8)


def cell_peaks(halved: Rgb) -> Floats:
    """The highest value in each cell of a plane that has half the working picture's size."""
    side = CELL // 2
    peaks = cv2.dilate(halved, np.ones((side, side), np.uint8), anchor=(0, 0))[::side, ::side]
    return peaks.astype(np.float32)
