"""Bare YUV pixels as RGB. The ROS bridge imports this, so it needs only NumPy and OpenCV."""

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.client.pixels import YuvCoding
from roadcast.media.levels import Rgb

_OPENCV_CONVERSIONS = {
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "i420": cv2.COLOR_YUV2RGB_I420,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
}
_LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}
"""Of red and blue, from the two standards."""


def yuv_rgb(pixels: NDArray[np.uint8], layout: str, coding: YuvCoding) -> Rgb:
    """`pixels` has the shape that `roadcast.client.pixels.LAYOUTS` gives for `layout`."""
    if coding == "bt601":  # the only one that OpenCV has, at several times the speed
        return np.asarray(cv2.cvtColor(pixels, _OPENCV_CONVERSIONS[layout]), np.uint8)
    y, *chroma = _planes(pixels, layout)
    u, v = (cv2.resize(each, y.shape[::-1], interpolation=cv2.INTER_NEAREST) for each in chroma)
    return np.asarray(cv2.transform(cv2.merge([y, u, v]), _matrix(coding)), np.uint8)


def _planes(pixels: NDArray[np.uint8], layout: str) -> list[NDArray[np.uint8]]:
    """Y, U and V."""
    if layout in ("yuyv", "uyvy"):
        y, chroma = pixels[..., layout.index("y")], pixels[..., layout.index("u")]
    else:
        y, chroma = np.split(pixels.reshape(pixels.shape[:2]), [len(pixels) * 2 // 3])
    if layout == "i420":
        return [y, *chroma.reshape(2, len(chroma), -1)]
    first, second = chroma[:, ::2], chroma[:, 1::2]
    return [y, second, first] if layout == "nv21" else [y, first, second]


def _matrix(coding: YuvCoding) -> NDArray[np.float64]:
    """Takes (Y, U, V, 1) to RGB. In the limited range, Y runs from 16 to 235, and U and V from 16 to 240."""
    standard, _, full_range = coding.partition("-")
    red, blue = _LUMA_WEIGHTS[standard]
    to_yuv = np.array(
        [[red, 1 - red - blue, blue], [-red, red + blue - 1, 1 - blue], [1 - red, red + blue - 1, -blue]]
    )
    to_yuv /= [[1], [2 - 2 * blue], [2 - 2 * red]]
    black, spans = (0, [255, 255, 255]) if full_range else (16, [219, 224, 224])
    to_rgb = np.linalg.inv(to_yuv) * 255 / spans
    return np.column_stack([to_rgb, -to_rgb @ [black, 128, 128]])
