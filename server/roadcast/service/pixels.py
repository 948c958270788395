"""Checks a published frame's raw pixels, and converts them to RGB."""

import cv2
import numpy as np

from roadcast.client.connection import MAX_FRAME_PIXELS
from roadcast.client.pixels import LAYOUTS
from roadcast.codec.stream import size_fault
from roadcast.media.pictures import Rgb
from roadcast.service.limits import over_limit
from roadcast.v1 import sender_pb2

_NAMES = {code: name.removeprefix("PIXEL_FORMAT_").lower() for name, code in sender_pb2.PixelFormat.items()}
_TO_RGB = {
    "bgr": cv2.COLOR_BGR2RGB,
    "grey": cv2.COLOR_GRAY2RGB,
    "rgba": cv2.COLOR_RGBA2RGB,
    "bgra": cv2.COLOR_BGRA2RGB,
    "nv12": cv2.COLOR_YUV2RGB_NV12,
    "nv21": cv2.COLOR_YUV2RGB_NV21,
    "i420": cv2.COLOR_YUV2RGB_I420,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
}


def to_rgb(frame: sender_pb2.Frame, data: bytes | memoryview) -> Rgb:
    """RGB itself is not copied."""
    width, height = frame.width, frame.height
    if (name := _NAMES.get(frame.pixel_format or sender_pb2.PIXEL_FORMAT_RGB)) is None:
        raise ValueError(f"pixel_format {frame.pixel_format} is not known")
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
    return pixels if name == "rgb" else np.asarray(cv2.cvtColor(pixels, _TO_RGB[name]), np.uint8)
