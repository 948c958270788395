"""A decoded video frame as a player shows it: upright, with square pixels, in ordinary colours."""

import threading
from typing import TYPE_CHECKING

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, VideoReformatter

from roadcast.codec.stream import size_fault
from roadcast.media.levels import Pixels
from roadcast.media.reading import VideoError

if TYPE_CHECKING:
    from roadcast.client.pixels import YuvCoding

# Colour tags, by their numbers in ITU-T H.273.
_BT709, _UNSPECIFIED, _BT601, _BT2020 = 1, 2, 6, 9
_RESERVED = (0, 3)
"""These mean nothing, though some cameras write them. As a matrix, 0 means RGB."""
_HDR_TRANSFERS = (16, 18)
"""PQ and HLG."""
_WIDE_PRIMARIES = (_BT2020, 11, 12)
"""BT.2020 and the two kinds of P3."""

_TO_BT709 = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
"""Keeps every colour that BT.709 can show. The perceptual intent would dim white to two thirds."""

_SENSOR_FORMATS = {"gray14": "gray16le", "gray16": "gray16le", "grayf32": "grayf32le"}
"""Thermal and machine-vision cameras fill only part of their range. The keys lack the byte order."""


class _PerThread(threading.local):
    """A scaler keeps its tables between frames. Those for HDR take seconds to make."""

    def __init__(self) -> None:
        self.scaler = VideoReformatter()
        self.mapper: tuple[str, av.filter.Graph] | None = None
        """For HDR and wide colours, with the kind of frame that it takes."""


_thread = _PerThread()


def display_rgb(
    frame: av.VideoFrame,
    pixel_aspect: float = 1.0,
    *,
    from_webcam: bool = False,
    yuv: "YuvCoding | None" = None,
) -> Pixels:
    """`pixel_aspect` is a pixel's width over its height. A sensor's deep grey stays so, for `Levels`."""
    width, height = _with_square_pixels(frame.width, frame.height, pixel_aspect)
    if fault := size_fault(width, height):
        raise VideoError(fault)
    matrix = _display_matrix(frame)
    shown_as = _SENSOR_FORMATS.get(frame.format.name[:-2], "rgb24")
    if yuv and not frame.format.is_rgb and len(frame.format.components) >= 3:
        frame.colorspace = _BT709 if yuv.startswith("bt709") else _BT601
        frame.color_range = ColorRange.JPEG if yuv.endswith("full") else ColorRange.MPEG
    _complete_tags(frame, from_webcam)
    try:
        if frame.color_trc in _HDR_TRANSFERS or frame.color_primaries in _WIDE_PRIMARIES:
            frame = _in_bt709(frame)
        rgb = _thread.scaler.reformat(frame, width, height, shown_as, threads=1).to_ndarray()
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
    return np.ascontiguousarray(rgb)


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
    return None if side_data is None else np.frombuffer(bytes(side_data), np.int32).tolist()


def _complete_tags(frame: av.VideoFrame, from_webcam: bool) -> None:
    """Players take untagged HD for BT.709, where FFmpeg would use BT.601. Webcams do use BT.601."""
    if frame.color_trc in _RESERVED:
        frame.color_trc = _UNSPECIFIED
    if frame.color_primaries in _RESERVED:
        frame.color_primaries = _UNSPECIFIED
    if frame.colorspace in (_UNSPECIFIED, _RESERVED[1]) and not frame.format.is_rgb:
        is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
        if frame.color_primaries == _BT2020:
            frame.colorspace = _BT2020
        else:
            frame.colorspace = _BT709 if is_hd and not from_webcam else _BT601


def _in_bt709(frame: av.VideoFrame) -> av.VideoFrame:
    """By the scale filter, since only that lets us choose the intent."""
    kind = (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )
    if _thread.mapper is None or _thread.mapper[0] != kind:
        graph = av.filter.Graph()
        filters = [("buffer", kind), ("scale", _TO_BT709), ("format", "rgb24"), ("buffersink", None)]
        graph.link_nodes(*(graph.add(*each) for each in filters)).configure()
        _thread.mapper = kind, graph
    _thread.mapper[1].vpush(frame)
    return _thread.mapper[1].vpull()
