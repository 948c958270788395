"""A decoded video frame as a player shows it: upright, with square pixels, in ordinary colours."""

import threading
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import Colorspace, VideoReformatter

from roadcast.codec.stream import size_fault
from roadcast.media.levels import Rgb, eight_bit_rgb
from roadcast.media.reading import VideoError

# Colour tags, by their numbers in ITU-T H.273.
_BT709 = 1
_RESERVED = (0, 3)
"""Transfers that mean nothing, though some cameras write them."""
_NO_MATRIX = (2, 3)
"""Unspecified, and reserved."""
_HDR_TRANSFERS = (16, 18)
"""PQ and HLG."""
_WIDE_PRIMARIES = (9, 11, 12)
"""BT.2020 and the two kinds of P3."""

_SENSOR_FORMATS = ("gray14", "gray16", "grayf32")
"""Thermal and machine-vision cameras fill only part of their range."""


class _PerThread(threading.local):
    """A scaler keeps its tables between frames. Those for HDR take seconds to make."""

    def __init__(self) -> None:
        self.scaler = VideoReformatter()


_thread = _PerThread()


def display_rgb(frame: av.VideoFrame, pixel_aspect: float = 1.0, *, from_webcam: bool = False) -> Rgb:
    """`pixel_aspect` is a pixel's width over its height."""
    width, height = _with_square_pixels(frame.width, frame.height, pixel_aspect)
    if fault := size_fault(width, height):
        raise VideoError(fault)
    matrix = _display_matrix(frame)
    if frame.format.name.startswith(_SENSOR_FORMATS):
        grey = frame.to_ndarray(format="grayf32le" if "f32" in frame.format.name else "gray16le")
        frame = av.VideoFrame.from_ndarray(eight_bit_rgb(grey), format="rgb24")
    colours = _colour_conversion(frame, from_webcam)
    try:
        rgb = _thread.scaler.reformat(frame, width, height, "rgb24", threads=1, **colours).to_ndarray()
    except av.FFmpegError as error:
        raise VideoError(
            f"its {frame.format.name} frames cannot be turned into RGB: {error.strerror}"
        ) from None
    if matrix:
        # A stored pixel at (p, q) is shown at (a p + c q, b p + d q).
        a, b, _, c, d = matrix[:5]
        if abs(b) > abs(a):
            rgb, a, d = rgb.swapaxes(0, 1), c, b
        rgb = rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return np.ascontiguousarray(rgb, np.uint8)


def _with_square_pixels(width: int, height: int, pixel_aspect: float) -> tuple[int, int]:
    """One side grows, to an even length, so that no detail is lost."""
    if abs(pixel_aspect - 1) < 0.01:  # left over from scaling to a whole size, and not worth a blur
        return width, height
    if pixel_aspect > 1:
        return 2 * round(width * pixel_aspect / 2), height
    return width, 2 * round(height / pixel_aspect / 2)


def _display_matrix(frame: av.VideoFrame) -> list[int] | None:
    # `frame.side_data` would tie the frame into a cycle, and keep its pixels until the next collection.
    side_data = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    return None if side_data is None else np.frombuffer(side_data, np.int32).tolist()


def _colour_conversion(frame: av.VideoFrame, from_webcam: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    is_wide = frame.color_primaries in _WIDE_PRIMARIES and frame.color_trc not in _RESERVED
    if is_wide or frame.color_trc in _HDR_TRANSFERS:
        options |= {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
    if frame.colorspace in _NO_MATRIX and not frame.format.is_rgb:
        # Players take untagged HD for BT.709, where FFmpeg would use BT.601. Webcams do use BT.601.
        is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
        if frame.color_primaries == _WIDE_PRIMARIES[0]:
            options["src_colorspace"] = Colorspace.BT2020
        else:
            options["src_colorspace"] = Colorspace.ITU709 if is_hd and not from_webcam else Colorspace.ITU601
    return options
