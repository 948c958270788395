"""A ROS 1 bag's messages, by http://wiki.ros.org/Bags/Format/2.0. `rosbags` needs the bag whole."""

import re
import struct
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from roadcast.media.bags.compression import decompressed
from roadcast.media.bags.records import (
    CUT_SHORT,
    DAMAGED,
    PARSE_ERRORS,
    Buffer,
    Channel,
    Message,
    Parsed,
    mapped,
    prefixed,
    walk,
)

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"
_LIKELY_START = re.compile(rb"..\0\0.\0\0\0(?:op|conn|compression)=", re.DOTALL)
"""The length of a header, and then of its first field."""
_MOST_HEADER_BYTES = 1 << 16
"""A record's header holds a few numbers, and at most a topic's name."""


class _Record(NamedTuple):
    header: dict[bytes, bytes]
    data: bytes
    """Of a chunk, its records as they were before compression."""
    is_sound: bool = True


class Ros1File:
    def __init__(self, path: Path) -> None:
        self.faults: set[str] = set()
        self._path = path
        self._connections: dict[bytes, Channel] = {}
        self._has_index = False
        # The index repeats the connections, should their own chunk be damaged.
        with mapped(path) as data, suppress(*PARSE_ERRORS):
            (start,) = struct.unpack("<Q", _parse(data, len(MAGIC)).record.header[b"index_pos"])
            if start:  # the recorder lived to write it
                list(self._messages(self._records(data, start)))
                self._has_index = bool(self._connections) and not self.faults

    def channels(self) -> Iterator[Channel]:
        if self._has_index:
            return iter(self._connections.values())
        return (message.channel for message in self._all_messages())

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        return (message for message in self._all_messages() if message.channel.topic in topics)

    def _all_messages(self) -> Iterator[Message]:
        with mapped(self._path) as data:
            yield from self._messages(self._records(data, len(MAGIC)))
        if not self._has_index:
            self.faults.add(CUT_SHORT)

    def _note_damage(self) -> None:
        self.faults.add(DAMAGED if self._has_index else CUT_SHORT)

    def _records(self, data: Buffer, start: int) -> Iterator[_Record]:
        """With each chunk replaced by the records in it."""
        for record in walk(data, start, _parse, _LIKELY_START, self._note_damage):
            if record.header[b"op"] != _CHUNK:
                yield record
                continue
            if not record.is_sound:
                self.faults.add("has a damaged chunk")
            for inner in walk(record.data, 0, _parse, _LIKELY_START, self._note_damage):
                if record.is_sound or inner.header[b"op"] == _CONNECTION:
                    yield inner

    def _messages(self, records: Iterator[_Record]) -> Iterator[Message]:
        for header, data, _ in records:
            try:
                if header[b"op"] == _MESSAGE:
                    seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                    yield Message(self._connections[header[b"conn"]], seconds * 10**9 + nanoseconds, data)
                elif header[b"op"] == _CONNECTION:
                    about = _fields(data)
                    definition = about.get(b"message_definition", b"")
                    channel = Channel(header[b"topic"].decode(), about[b"type"].decode(), "ros1", definition)
                    self._connections.setdefault(header[b"conn"], channel)
            except PARSE_ERRORS:
                self._note_damage()


def _parse(data: Buffer, position: int) -> Parsed[_Record]:
    if struct.unpack_from("<I", data, position)[0] > _MOST_HEADER_BYTES:
        raise ValueError("the header is too long")
    fields, start = prefixed(data, position)
    header = _fields(fields)
    if header[b"op"] != _CHUNK:
        content, end = prefixed(data, start)
        return Parsed(_Record(header, content), end)
    (stored_size,), start = struct.unpack_from("<I", data, start), start + 4
    if header[b"compression"] == b"none":  # its records follow as if they stood alone
        return Parsed(_Record(header, b""), start)
    # The chunk that a recorder was writing when it died still has a size of 0.
    end = start + stored_size if stored_size else len(data)
    content = decompressed(header[b"compression"].decode(), data[start:end])
    is_cut = not stored_size or end > len(data)
    return Parsed(
        _Record(header, content, is_cut or len(content) == int.from_bytes(header[b"size"], "little")), end
    )


def _fields(data: bytes) -> dict[bytes, bytes]:
    fields, start = {}, 0
    while start < len(data):
        field, start = prefixed(data, start)
        name, value = field.split(b"=", 1)
        fields[name] = value
    return fields
