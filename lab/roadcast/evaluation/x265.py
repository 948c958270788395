"""libx265 through PyAV, on one thread, from RGB arrays to RGB arrays."""

import itertools
from fractions import Fraction

import av
import av.filter
import cv2
import numpy as np
from numpy.typing import NDArray

from roadcast.codec.picture import working_size
from roadcast.codec.sizes import wants_half_size
from roadcast.media.pictures import Rgb

BLOCK = 16
"""The side in pixels of the cells on which x265 takes regions of interest."""
_TIME_BASE = Fraction(1, 10)
_QP_RANGE = 51  # FFmpeg gives a region's offset as a share of it
_LEAST_SIDE = 64  # one coding tree unit
# Key frames at the same quantizer as others, no version text in the stream, and one thread.
_COMMON_PARAMETERS = "ipratio=1:info=0:pools=none:frame-threads=1:log-level=error"


def shrink(rgb: Rgb) -> Rgb:
    size = ((rgb.shape[1] + 1) // 2, (rgb.shape[0] + 1) // 2)
    return np.asarray(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), np.uint8)


def enlarge(rgb: Rgb, width: int, height: int) -> Rgb:
    return np.asarray(cv2.resize(rgb, (width, height), interpolation=cv2.INTER_CUBIC), np.uint8)


def padded_size(width: int, height: int) -> tuple[int, int]:
    """4:2:0 needs even sides, and an encoder a whole coding block."""
    return max(_LEAST_SIDE, width + width % 2), max(_LEAST_SIDE, height + height % 2)


def yuv_frame(rgb: Rgb, size: tuple[int, int], number: int) -> av.VideoFrame:
    """Padded to `size`, and stamped as that frame of its stream."""
    right, bottom = size[0] - rgb.shape[1], size[1] - rgb.shape[0]
    if right or bottom:
        rgb = np.pad(rgb, ((0, bottom), (0, right), (0, 0)), "edge")
    frame = av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(format="yuv420p", threads=1)
    frame.pts, frame.time_base = number, _TIME_BASE
    return frame


class X265Encoder:
    def __init__(self, width: int, height: int, tune: str, parameters: str) -> None:
        context = av.CodecContext.create("libx265", "w")
        context.width, context.height = self._size = padded_size(width, height)
        context.pix_fmt, context.time_base, context.framerate = "yuv420p", _TIME_BASE, 1 / _TIME_BASE
        context.options = {
            "preset": "medium",
            "tune": tune,
            "x265-params": f"{parameters}:{_COMMON_PARAMETERS}",
        }
        context.open()
        self._context, self._count = context, 0

    def encode(self, rgb: Rgb, qp_drops: NDArray[np.int64] | None = None, *, last: bool = False) -> bytes:
        """`qp_drops` has a cell for each block. Only tune zerolatency answers before the `last` frame."""
        frame = yuv_frame(rgb, self._size, self._count)
        self._count += 1
        packets = self._context.encode(frame if qp_drops is None else _with_regions(frame, qp_drops))
        return b"".join(map(bytes, packets + self._context.encode(None) if last else packets))


class X265Decoder:
    def __init__(self) -> None:
        self._context = av.CodecContext.create("hevc", "r")
        self._context.thread_count = 1

    def decode(self, data: bytes, width: int, height: int, *, last: bool = False) -> Rgb:
        [frame] = self._context.decode(av.Packet(data)) + (self._context.decode(None) if last else [])
        return np.ascontiguousarray(frame.to_ndarray(format="rgb24", threads=1)[:height, :width], np.uint8)


def video_parameters(rate_control: str, key_interval: int) -> str:
    return f"{rate_control}:keyint={key_interval}:psy-rd=0:aq-mode=0:scenecut=0"


class X265RoundTrip:
    """The yardstick for speed: encode and decode, with both ends kept open.

    It works on the pixels that roadcast does, so it halves a large picture and enlarges it again. By default
    every frame is coded alone; with `video`, a key frame is followed by nine predicted ones.
    """

    def __init__(self, width: int, height: int, *, video: bool = False) -> None:
        parameters = video_parameters("qp=36", 10) if video else "qp=38:keyint=1"
        self._size, self._halves = (width, height), wants_half_size(height, width)
        self._coded_size = working_size(height, width, self._halves)[::-1]
        self._encoder = X265Encoder(*self._coded_size, "zerolatency", parameters)
        self._decoder = X265Decoder()

    def encode(self, rgb: Rgb) -> bytes:
        return self._encoder.encode(shrink(rgb) if self._halves else rgb)

    def decode(self, data: bytes) -> Rgb:
        rgb = self._decoder.decode(data, *self._coded_size)
        return enlarge(rgb, *self._size) if self._halves else rgb


def _with_regions(frame: av.VideoFrame, qp_drops: NDArray[np.int64]) -> av.VideoFrame:
    """PyAV cannot write side data, but FFmpeg's addroi filter can: one for each run of equal cells."""
    graph = av.filter.Graph()
    nodes = [graph.add_buffer(width=frame.width, height=frame.height, format="yuv420p", time_base=_TIME_BASE)]
    for row, drops in enumerate(qp_drops):
        starts = np.flatnonzero(np.diff(drops, prepend=-1, append=-1))
        for start, end in itertools.pairwise(starts):
            if drops[start]:
                place = f"x={start * BLOCK}:y={row * BLOCK}:w={(end - start) * BLOCK}:h={BLOCK}"
                nodes.append(graph.add("addroi", f"{place}:qoffset={-drops[start]}/{_QP_RANGE}"))
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
