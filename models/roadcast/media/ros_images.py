"""A sensor_msgs/Image as RGB. The ROS bridge imports this, so it needs only NumPy and OpenCV."""

import re
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.media.levels import Rgb, eight_bit_rgb

_PLAIN = re.compile(r"(mono|rgba?|bgra?|bayer_(?:rggb|bggr|gbrg|grbg))(8|16)")
_OPENCV_TYPE = re.compile(r"(8|16|32|64)([usf])c([134])")
"""Such as 16UC1. Three or four channels are in OpenCV's order, blue first."""
_CHANNELS = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
# OpenCV names a mosaic by its second row and column, and ROS by its first.
_TO_RGB = {
    "bgr": cv2.COLOR_BGR2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
    "bayer_rggb": cv2.COLOR_BayerBG2RGB,
    "bayer_bggr": cv2.COLOR_BayerRG2RGB,
    "bayer_gbrg": cv2.COLOR_BayerGR2RGB,
    "bayer_grbg": cv2.COLOR_BayerGB2RGB,
}
_PACKED_YUV = {
    **dict.fromkeys(("yuv422", "uyvy"), cv2.COLOR_YUV2RGB_UYVY),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), cv2.COLOR_YUV2RGB_YUY2),
}
_SEMI_PLANAR_YUV = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}


def image_rgb(message: Any) -> Rgb:
    """Takes anything with the fields of a sensor_msgs/Image or a foxglove.RawImage."""
    encoding, width, height = message.encoding.lower(), message.width, message.height
    try:
        if encoding in _PACKED_YUV:
            packed = _rows(message, height, 2 * width, "u1").reshape(height, width, 2)
            return np.asarray(cv2.cvtColor(packed, _PACKED_YUV[encoding]), np.uint8)
        if encoding in _SEMI_PLANAR_YUV:
            planes = _rows(message, height * 3 // 2, width, "u1")
            return np.asarray(cv2.cvtColor(planes, _SEMI_PLANAR_YUV[encoding]), np.uint8)
        layout, number_type = _layout(encoding)
        channels = _CHANNELS.get(layout, 1)
        values = _rows(message, height, width * channels, number_type)
        if channels > 1:
            values = values.reshape(height, width, channels)
        return eight_bit_rgb(cv2.cvtColor(values, _TO_RGB[layout]) if layout in _TO_RGB else values)
    except cv2.error:
        raise ValueError(f"a {width}x{height} image cannot have the encoding {message.encoding!r}") from None


def _layout(encoding: str) -> tuple[str, str]:
    """The channels' order, and NumPy's name for their type."""
    if named := _PLAIN.fullmatch(encoding):
        return named[1], f"u{int(named[2]) // 8}"
    if (typed := _OPENCV_TYPE.fullmatch(encoding)) and not encoding.startswith("8f"):
        layout = {"1": "mono", "3": "bgr", "4": "bgra"}[typed[3]]
        return layout, f"{typed[2].replace('s', 'i')}{int(typed[1]) // 8}"
    raise ValueError(
        f"the image encoding {encoding!r} is none of rgb, bgr, rgba, bgra, mono and bayer in 8 or 16 bits, "
        f"{', '.join([*_PACKED_YUV, *_SEMI_PLANAR_YUV])}, and OpenCV's types such as 32FC1"
    )


def _rows(message: Any, count: int, values_each: int, number_type: str) -> NDArray[Any]:
    """Without the padding at their ends, and in this machine's byte order."""
    stored = np.dtype((">" if getattr(message, "is_bigendian", False) else "<") + number_type)
    row_bytes = values_each * stored.itemsize
    step, data = message.step or row_bytes, np.frombuffer(message.data, np.uint8)
    if not count or not row_bytes or step < row_bytes or len(data) < step * (count - 1) + row_bytes:
        raise ValueError(
            f"{len(data):,} bytes with a step of {message.step} are no "
            f"{message.width}x{message.height} image of the encoding {message.encoding!r}"
        )
    rows: NDArray[Any] = np.ndarray((count, values_each), stored, data, strides=(step, stored.itemsize))
    return np.require(rows, number_type, ["C", "A"])  # OpenCV misreads 16-bit rows at odd addresses
