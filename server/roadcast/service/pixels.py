"""Checks a published frame's raw pixels, and converts them to RGB."""

from typing import get_args

import cv2
import numpy as np

from roadcast.client.connection import MAX_FRAME_PIXELS
from roadcast.client.pixels import LAYOUTS, YuvCoding, yuv_code
from roadcast.codec.stream import size_fault
from roadcast.media.pictures import Rgb
from roadcast.media.yuv import yuv_rgb
from roadcast.service.limits import over_limit
from roadcast.v1 import sender_pb2

_NAMES = {code: name.removeprefix("PIXEL_FORMAT_").lower() for name, code in sender_pb2.PixelFormat.items()}
_YUV_CODINGS = {yuv_code(coding): coding for coding in get_args(YuvCoding)}
_TO_RGB = {
    "bgr": cv2.COLOR_BGR2RGB,
    "grey": cv2.COLOR_GRAY2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
}


def to_rgb(frame: sender_pb2.Frame, data: bytes | memoryview) -> Rgb:
    """RGB itself is not copied."""
    width, height = frame.width, frame.height
    if (name := _NAMES.get(frame.pixel_format or sender_pb2.PIXEL_FORMAT_RGB)) is None:
        raise ValueError(f"pixel_format {frame.pixel_format} is not known")
    if (coding := _YUV_CODINGS.get(frame.yuv or sender_pb2.YUV_CODING_BT601)) is None:
        raise ValueError(f"yuv {frame.yuv} is not known")
    if width * height > MAX_FRAME_PIXELS:
        raise over_limit(f"a {width}x{height} frame is over the limit of {MAX_FRAME_PIXELS:,} pixels")
    if fault := size_fault(width, height):
        raise ValueError(f"width and height: {fault}")
    if (shape := LAYOUTS[name].shape(width, height)) is None:
        raise ValueError(
            f"width and height: {name.upper()} is {LAYOUTS[name]}, so it cannot be {width}x{height}"
        )
    if len(data) != (size := int(np.prod(shape))):
        raise ValueError(f"data holds {len(data):,} bytes, but {width}x{height} {name.upper()} is {size:,}")
    pixels = np.frombuffer(data, np.uint8).reshape(shape)
    if LAYOUTS[name].is_yuv:
        return yuv_rgb(pixels, name, coding)
    if frame.yuv:
        raise ValueError(f"yuv is for pixels in a YUV format, and these are {name.upper()}")
    return pixels if name == "rgb" else np.asarray(cv2.cvtColor(pixels, _TO_RGB[name]), np.uint8)
