"""A video in one file: a mark, then each frame's time and stream."""

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from roadcast.codec.stream import FORMAT_VERSION, MAX_STREAM_BYTES, StreamError

MARK = bytes([0xCB, FORMAT_VERSION])
"""A still begins with 0xCA."""

_FRAME = struct.Struct(">QI")
_CHECKSUM = struct.Struct(">I")


def frame_record(time_s: float, data: bytes) -> bytes:
    head = _FRAME.pack(max(round(time_s * 1e6), 0), len(data))
    return head + _CHECKSUM.pack(zlib.crc32(head)) + data


def read_frames(file: BinaryIO) -> Iterator[tuple[float, bytes]]:
    """Each frame's time in seconds and its stream. Any fault is raised after the frames before it."""
    mark = file.read(len(MARK))
    if mark != MARK:
        raise StreamError(f"not a roadcast video of format version {FORMAT_VERSION}")
    number = 0
    while head := file.read(_FRAME.size + _CHECKSUM.size):
        number += 1
        if len(head) < _FRAME.size + _CHECKSUM.size:
            raise StreamError(f"the video is cut short at frame {number}")
        time_us, length = _FRAME.unpack_from(head)
        if (
            head[_FRAME.size :] != _CHECKSUM.pack(zlib.crc32(head[: _FRAME.size]))
            or length > MAX_STREAM_BYTES
        ):
            raise StreamError(f"the record of frame {number} is damaged")
        data = file.read(length)
        if len(data) < length:
            raise StreamError(f"the video is cut short at frame {number}")
        yield time_us / 1e6, data
    if not number:
        raise StreamError("the video holds no frames")
