"""Finding where something has come or gone, so that even a shallow frame shows it and leaves no ghost."""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.focus.salience import cell_peaks, isolation, strongest_channel
from roadcast.codec.picture import Rgb, halve

# Errors of the prediction, in levels of its worst channel.
_LEAST_PEAK = 26
"""The least over a patch of 6x6 pixels."""
_ALONE_ON_ROAD, _ALONE_ELSEWHERE = 2.5, 6.0
"""How many times the mean error around it that peak must be. A moving tree or its shadow errs all over."""
_ROAD_SHARE = 0.3
_LARGE, _LARGE_EDGE = 40, 14
"""The change in a cell's mean colour where there is a large object, and in a cell beside that."""


def find_occlusions(wanted: Rgb, prediction: Rgb, road: Floats) -> NDArray[np.bool_]:
    """For each cell, whether the prediction shows something else than the picture, given halved."""
    predicted = halve(prediction)
    errors = _errors(wanted, predicted)
    peaks = cell_peaks(np.asarray(cv2.blur(errors, (3, 3)), np.uint8))
    alone = isolation(peaks, errors) > np.where(road > _ROAD_SHARE, _ALONE_ON_ROAD, _ALONE_ELSEWHERE)
    means = _errors(*(halve(halve(halve(each))) for each in (wanted, predicted)))
    large = (cv2.dilate(means, np.ones((3, 3), np.uint8)) > _LARGE) & (means > _LARGE_EDGE)
    return np.asarray((peaks > _LEAST_PEAK) & alone | large)


def _errors(wanted: Rgb, predicted: Rgb) -> Rgb:
    return strongest_channel(np.asarray(cv2.absdiff(wanted, predicted), np.uint8))
