"""The pixels of ROS's image messages. The ROS bridge imports this, so it needs only NumPy and OpenCV."""

import re
import struct
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.client.pixels import YuvCoding
from roadcast.media.levels import Levels, Pixels, Rgb
from roadcast.media.yuv import yuv_rgb

_BAYER = "bayer_(?:rggb|bggr|gbrg|grbg)"
_PLAIN = re.compile(f"(mono|rgba?|bgra?|{_BAYER})(8|16)")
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
_PACKED_YUV = {"yuv422": "uyvy", "uyvy": "uyvy", "yuv422_yuy2": "yuyv", "yuyv": "yuyv"}
_SEMI_PLANAR_YUV = ("nv12", "nv21")
_DEPTH_HEADER = struct.Struct("<4xff")
"""compressed_depth_image_transport's: a format, and the scale and offset of its inverse depths."""
_RECTIFIED = re.compile(r"(?<![a-z])rect(ified)?(?![a-z])")


def is_rectified(topic: str) -> bool:
    """ROS says so only by a topic's name, such as image_rect_color or rect/image."""
    return bool(_RECTIFIED.search(topic))


def image_rgb(message: Any, levels: Levels | None = None, yuv: YuvCoding | None = None) -> Rgb:
    """Give each frame of a camera the same `levels`."""
    return (levels or Levels()).rgb(image_pixels(message, yuv))


def image_pixels(message: Any, yuv: YuvCoding | None = None) -> Pixels:
    """Takes anything with the fields of a sensor_msgs/Image or a foxglove.RawImage."""
    encoding, width, height = message.encoding.lower(), message.width, message.height
    try:
        if encoding in _PACKED_YUV:
            packed = _rows(message, height, 2 * width, "u1").reshape(height, width, 2)
            return yuv_rgb(packed, _PACKED_YUV[encoding], yuv or "bt601")
        if encoding in _SEMI_PLANAR_YUV:
            return yuv_rgb(_rows(message, height * 3 // 2, width, "u1"), encoding, yuv or "bt601")
        layout, number_type = _layout(encoding)
        channels = _CHANNELS.get(layout, 1)
        values = _rows(message, height, width * channels, number_type)
        if channels > 1:
            values = values.reshape(height, width, channels)
        return cv2.cvtColor(values, _TO_RGB[layout]) if layout in _TO_RGB else values
    except cv2.error:
        raise ValueError(f"a {width}x{height} image cannot have the encoding {message.encoding!r}") from None


def is_plain_file(message: Any) -> bool:
    """Whether a CompressedImage holds a picture file that can be shown as it is."""
    return not re.search("bayer_|compresseddepth", message.format.lower())


def compressed_pixels(message: Any, decode: Callable[[bytes], Pixels]) -> Pixels:
    """Takes a CompressedImage, whose `format` is such as `jpeg` or `bayer_rggb8; png compressed`."""
    form, data = message.format.lower(), bytes(message.data)
    if "compresseddepth" in form:
        if "rvl" in form:
            raise ValueError(f"the format {message.format!r} is not read: compress depth as png")
        values = decode(data[_DEPTH_HEADER.size :])
        if not form.startswith("32f"):
            return values
        scale, offset = _DEPTH_HEADER.unpack_from(data)
        with np.errstate(all="ignore"):
            return np.where(values, scale / (values - offset), np.nan)
    values, mosaic = decode(data), re.search(_BAYER, form)
    if mosaic and values.ndim == 2:  # with three channels, the publisher has made the colours already
        try:
            return cv2.cvtColor(values, _TO_RGB[mosaic[0]])
        except cv2.error:
            raise ValueError(f"its pixels are no mosaic of the format {message.format!r}") from None
    return values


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
    data = np.frombuffer(message.data, np.uint8)
    # Some drivers give the step in pixels, or not at all. Without padding it is not needed.
    step = row_bytes if len(data) == count * row_bytes else message.step or row_bytes
    if not count or not row_bytes or step < row_bytes or len(data) < step * (count - 1) + row_bytes:
        raise ValueError(
            f"{len(data):,} bytes with a step of {message.step} are no "
            f"{message.width}x{message.height} image of the encoding {message.encoding!r}"
        )
    rows: NDArray[Any] = np.ndarray((count, values_each), stored, data, strides=(step, stored.itemsize))
    return np.require(rows, number_type, ["C", "A"])  # OpenCV misreads 16-bit rows at odd addresses
