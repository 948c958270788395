"""Between the caller's picture and the working picture that the networks see."""

from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.stream import Header, size_fault

Rgb = NDArray[np.uint8]
FixedPoint = NDArray[np.uint16]
"""A picture in parts of a level; see `FIXED_POINT_SCALE`."""
_Value = TypeVar("_Value", np.uint8, np.uint16)

ALIGNMENT, LARGEST_ALIGNMENT = 32, 64
"""A working picture is padded to whole tokens of its model's coarsest plane, which has one of these sides."""
CELL = 16
"""The side of a cell of the focus map, in working pixels."""

FIXED_POINT_SCALE = 128
"""Video is held in these parts of a level. Whole levels would let rounding add up from frame to frame."""
WHITE = 255.0 * FIXED_POINT_SCALE


def checked(rgb: object) -> Rgb:
    if not isinstance(rgb, np.ndarray):
        raise ValueError(f"the picture must be a NumPy array, not {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise ValueError(f"the picture must be uint8, height x width x 3, not {rgb.dtype} {rgb.shape}")
    if fault := size_fault(rgb.shape[1], rgb.shape[0]):
        raise ValueError(fault)
    return np.ascontiguousarray(rgb)


def working_size(height: int, width: int, half_size: bool) -> tuple[int, int]:
    """Before padding."""
    return (-(-height // 2), -(-width // 2)) if half_size else (height, width)


def padded_size(height: int, width: int, alignment: int = ALIGNMENT) -> tuple[int, int]:
    return height + -height % alignment, width + -width % alignment


def padded_working_size(header: Header) -> tuple[int, int]:
    return padded_size(*working_size(header.height, header.width, header.half_size), header.alignment)


def to_fixed_point(picture: Rgb) -> FixedPoint:
    return np.multiply(picture, FIXED_POINT_SCALE, dtype=np.uint16)


def rounded(picture: FixedPoint) -> Rgb:
    return np.asarray(cv2.convertScaleAbs(picture, alpha=1 / FIXED_POINT_SCALE), np.uint8)


def bordered(picture: NDArray[_Value], border: int) -> NDArray[_Value]:
    """Its edges are repeated."""
    return np.asarray(
        cv2.copyMakeBorder(picture, border, border, border, border, cv2.BORDER_REPLICATE), picture.dtype
    )


def grey(rgb: Rgb) -> Rgb:
    return np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), np.uint8)


def halve(picture: NDArray[_Value]) -> NDArray[_Value]:
    """Means of 2x2 pixels. The sides must be even."""
    return np.asarray(cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), picture.dtype)


def shrink(rgb: Rgb, half_size: bool) -> Rgb:
    if not half_size:
        return rgb
    height, width = working_size(rgb.shape[0], rgb.shape[1], half_size)
    return halve(extend(rgb, 2 * height, 2 * width))


def extend(rgb: Rgb, height: int, width: int) -> Rgb:
    """Repeat the last row and column."""
    below, right = height - rgb.shape[0], width - rgb.shape[1]
    if not below and not right:
        return rgb
    return np.asarray(cv2.copyMakeBorder(rgb, 0, below, 0, right, cv2.BORDER_REPLICATE), np.uint8)


def pad(working: Rgb, alignment: int = ALIGNMENT) -> Rgb:
    return extend(working, *padded_size(working.shape[0], working.shape[1], alignment))
