"""The video file: a header, then a record for each frame. docs/reference/files.md has the layout.

Its version is its own, and says nothing of the version of the streams inside.
"""

import mmap
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from roadcast.codec.stream import StreamError

VERSION = 2

_MAGIC = b"\xcb"
"""A still begins with 0xCA."""
_RECORD_MARK = b"\xcbF"
_V1_STREAM_MARK = b"\xca"
_CRC_BYTES = 4
_HEADER = struct.Struct(">cBI")
_RECORD = struct.Struct(">2sIHQII")
_V1_RECORD = struct.Struct(">QI")
_STILL_OPEN = 0xFFFFFFFF
"""In place of the number of frames, until the writer has finished."""

HEADER_BYTES = _HEADER.size + _CRC_BYTES


@dataclass(frozen=True)
class Record:
    number: int
    """From 1, over all cameras."""
    camera: int
    time_s: float
    stream: bytes
    info: bytes | None = b""
    """A serialized roadcast.v1.Picture without pixels, or nothing. None if it is damaged."""


class Writer:
    """Each frame is in the operating system's hands when `write` returns, so a kill loses none."""

    def __init__(self, file: BinaryIO) -> None:
        self.count = 0
        self._file = file
        self._write_header(_STILL_OPEN)

    def write(self, time_s: float, stream: bytes, info: bytes = b"", camera: int = 0) -> None:
        info = info and _with_crc(info)
        time_us = max(round(time_s * 1e6), 0)
        head = _RECORD.pack(_RECORD_MARK, self.count + 1, camera, time_us, len(info), len(stream))
        self._file.write(_with_crc(head) + info + stream)
        self._file.flush()
        self.count += 1

    def finish(self) -> None:
        """Enters the number of frames, by which a reader can tell a later cut."""
        self._file.seek(0)
        self._write_header(self.count)

    def _write_header(self, count: int) -> None:
        self._file.write(_with_crc(_HEADER.pack(_MAGIC, VERSION, count)))
        self._file.flush()


def is_video_file(data: bytes | mmap.mmap) -> bool:
    """Even if its first byte is damaged. The first hundred bytes are enough to tell."""
    return data[:1] == _MAGIC or _checked(data, HEADER_BYTES, _RECORD) is not None


class Reader:
    """Gives every whole record of either version, and then knows what was wrong with the rest."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.lost: list[range] = []
        """The numbers of the frames whose records are damaged or missing."""
        self.faults: list[str] = []
        self.unfinished = False
        """Its writer was killed, or is still at work. That alone loses no frame."""
        self._data = data
        self._count: int | None = None
        self._version = data[1] if len(data) > 1 else VERSION
        header = _checked(data, 0, _HEADER)
        if not is_video_file(data):
            raise StreamError("not a roadcast video: its first byte is wrong")
        if header and self._version == VERSION:
            self.unfinished = header[2] == _STILL_OPEN
            self._count = None if self.unfinished else header[2]
        elif header:
            raise StreamError(f"the video has version {self._version}; this release reads up to {VERSION}")
        elif self._version != 1 or _checked(data, HEADER_BYTES, _RECORD):
            self._version = 1 if _checked(data, 2, _V1_RECORD) else VERSION
            self.faults.append("its header is damaged")

    def __iter__(self) -> Iterator[Record]:
        data, last = self._data, 0
        position = searched_from = 2 if self._version == 1 else HEADER_BYTES
        while position < len(data):
            if (found := self._record_at(position, last + 1)) is None:
                # If bytes were taken out, the next record begins inside what the last one claimed.
                resumed = self._next_record(searched_from)
                if resumed is None:
                    if self._count is None:
                        self.faults.append(f"it is cut short at frame {last + 1}")
                    break
                if self._version == 1:  # its records have no numbers, so the lost streams are counted
                    count = max(data[position:resumed].count(data[resumed + 16 : resumed + 18]), 1)
                    self.lost.append(range(last + 1, last + 1 + count))
                    last += count
                position = resumed
                continue
            record, end = found
            if record.number > last + 1:
                self.lost.append(range(last + 1, record.number))
            last, searched_from, position = record.number, position + 1, end
            yield record
        if self._count is not None and last < self._count:
            self.faults.append(f"it is cut short at frame {last + 1} of {self._count}")
            self.lost.append(range(last + 1, self._count + 1))

    def _record_at(self, position: int, least_number: int) -> tuple[Record, int] | None:
        """The record and where it ends. Its stream has checksums of its own, which are not checked here."""
        layout = _V1_RECORD if self._version == 1 else _RECORD
        if (fields := _checked(self._data, position, layout)) is None:
            return None
        if self._version == 1:
            fields = (_RECORD_MARK, 0, 0, fields[0], 0, fields[1])
        _, number, camera, time_us, info_bytes, stream_bytes = fields
        start = position + layout.size + _CRC_BYTES
        end = start + info_bytes + stream_bytes
        if end > len(self._data):
            return None
        stored = self._data[start : start + info_bytes]
        info = stored[:-_CRC_BYTES] if not stored or _with_crc(stored[:-_CRC_BYTES]) == stored else None
        # Numbers start again where two files were joined.
        number = max(number, least_number)
        return Record(number, camera, time_us / 1e6, self._data[start + info_bytes : end], info), end

    def _next_record(self, start: int) -> int | None:
        """Version 1 has no mark of its own, but each of its records ends in a stream's."""
        mark, offset = (
            (_V1_STREAM_MARK, _V1_RECORD.size + _CRC_BYTES) if self._version == 1 else (_RECORD_MARK, 0)
        )
        position = self._data.find(mark, start + offset)
        while position >= 0 and not self._record_at(position - offset, 0):
            position = self._data.find(mark, position + 1)
        return position - offset if position >= 0 else None


def _with_crc(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(_CRC_BYTES, "big")


def _checked(data: bytes | mmap.mmap, position: int, layout: struct.Struct) -> tuple[Any, ...] | None:
    """The fields at this position, if the CRC after them is right."""
    stored = data[position : position + layout.size + _CRC_BYTES]
    is_sound = len(stored) == layout.size + _CRC_BYTES and _with_crc(stored[: layout.size]) == stored
    return layout.unpack_from(stored) if is_sound else None
