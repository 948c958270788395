"""From a point of a distorted picture to the direction that it shows, by OpenCV's two lens models."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

PINHOLE_PARAMETERS = 14
"""Of OpenCV's fullest model. Those that a calibration leaves out are 0."""
_FISHEYE_PARAMETERS = 4
_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "radtan", "none", "")
_FISHEYE_MODELS = ("equidistant", "kannala_brandt", "fisheye")
"""One model, as ROS, Foxglove and OpenCV name it."""
_STAGES, _NEWTON_STEPS = 4, 6
"""A lens's polynomial folds back outside the picture, so the search moves out from the centre in stages."""
_DIFFERENCE = 1e-7
"""The step of a numerical derivative: about the square root of a float's precision."""
_TOLERANCE = 1e-6
"""In focal lengths, so about a thousandth of a pixel."""


def is_fisheye(model: str) -> bool:
    return model.lower() in _FISHEYE_MODELS


def ray(x: float, y: float, model: str, parameters: Sequence[float]) -> Vector | None:
    """The direction in the camera's axes. `x` and `y` are in focal lengths from the principal point.

    None where the model maps no direction to that point, as outside a fisheye's circle.
    """
    fisheye = is_fisheye(model)
    if not fisheye and model.lower() not in _PINHOLE_MODELS:
        known = ", ".join(filter(None, _PINHOLE_MODELS + _FISHEYE_MODELS))
        raise ValueError(f"the distortion model {model!r} is none of {known}")
    count = _FISHEYE_PARAMETERS if fisheye else PINHOLE_PARAMETERS
    if any(parameters[count:]):
        raise ValueError(f"the distortion model {model!r} has at most {count} parameters")
    padded = [*parameters, *[0.0] * count][:count]
    point = _invert(partial(_fisheye if fisheye else _pinhole, padded), np.array([x, y]))
    if point is None:
        return None
    if not fisheye:
        return np.append(point, 1.0)
    angle = math.hypot(*point)
    return np.append(point * np.sinc(angle / math.pi), math.cos(angle)) if angle < math.pi else None


def _fisheye(parameters: Sequence[float], point: Vector) -> Vector:
    """The length of `point` is the ray's angle from the optical axis, which may be over 90 degrees."""
    k1, k2, k3, k4 = parameters
    square = float(point @ point)
    return point * (1 + square * (k1 + square * (k2 + square * (k3 + square * k4))))


def _pinhole(parameters: Sequence[float], point: Vector) -> Vector:
    """Radial, tangential and thin-prism distortion, and then a tilted sensor."""
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = parameters
    (x, y), square = point, point @ point
    radial = (1 + square * (k1 + square * (k2 + square * k3))) / (
        1 + square * (k4 + square * (k5 + square * k6))
    )
    u = x * radial + 2 * p1 * x * y + p2 * (square + 2 * x * x) + square * (s1 + square * s2)
    v = y * radial + 2 * p2 * x * y + p1 * (square + 2 * y * y) + square * (s3 + square * s4)
    sin_x, cos_x, sin_y, cos_y = math.sin(tilt_x), math.cos(tilt_x), math.sin(tilt_y), math.cos(tilt_y)
    depth = u * sin_y - v * cos_y * sin_x + cos_y * cos_x
    return np.array([u * cos_x / depth, (v * cos_y - u * sin_x * sin_y) / depth])


def _invert(distort: Callable[[Vector], Vector], target: Vector) -> Vector | None:
    """By Newton's method. OpenCV's fixed-point iteration fails in the corners of a wide lens."""
    point = np.zeros(2)
    for stage in range(1, _STAGES + 1):
        for _ in range(_NEWTON_STEPS):
            value = distort(point)
            jacobian = np.column_stack(
                [(distort(point + step) - value) / _DIFFERENCE for step in _DIFFERENCE * np.eye(2)]
            )
            if not (np.linalg.det(jacobian) > 0 and np.trace(jacobian) > 0):  # past the fold
                return None
            error = target * stage / _STAGES - value
            point = point + np.linalg.solve(jacobian, error)
            if math.hypot(*error) < _TOLERANCE:
                break
        else:
            return None
    return point
