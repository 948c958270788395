"""An MCAP file's messages, by https://mcap.dev/spec. The `mcap` library stops at the first damage."""

import re
import struct
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mcap.opcode import Opcode
from mcap.reader import SeekingReader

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

MAGIC = b"\x89MCAP0\r\n"
_RECORD_HEAD = struct.Struct("<BQ")
"""Opcode and length."""
_CHUNK_HEAD = struct.Struct("<16xQI")
"""After two times, the size and the CRC-32 of the uncompressed records."""
_MESSAGE_HEAD = struct.Struct("<H4xQ8x")
"""Channel and log time."""
_FIRST_PRIVATE_OPCODE = 0x80
_NOT_YET_KNOWN = 2**64 - 1
"""A writer that streams a chunk comes back to fill in its lengths, unless it is killed."""
_LIKELY_START = re.compile(rb"\x06.{36}(?:\0\0\0\0|\x03\0\0\0lz4|\x04\0\0\0zstd)|\x05.{4}\0{4}", re.DOTALL)
"""A chunk with its compression's name, or a message."""
_DEFINITIONS = (Opcode.SCHEMA, Opcode.CHANNEL)


class _Record(NamedTuple):
    opcode: int
    content: bytes
    """Of a chunk, its records as they were before compression."""
    is_sound: bool = True


class McapFile:
    def __init__(self, path: Path) -> None:
        self.faults: set[str] = set()
        self._path = path
        self._schemas: dict[int, tuple[str, bytes]] = {}
        """Name and definition."""
        self._channels: dict[int, tuple[str, str, int]] = {}
        """Topic, encoding and schema."""
        self._counts: dict[int, int] = {}
        self._read_summary()

    def channels(self) -> Iterator[Channel]:
        if self._counts and self._counts.keys() <= self._channels.keys():
            return (self._channel(number) for number, count in self._counts.items() if count)
        return (message.channel for message in self._all_messages())

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        return (message for message in self._all_messages() if message.channel.topic in topics)

    def _read_summary(self) -> None:
        """It repeats the definitions, should their own chunk be damaged. A file need not have one."""
        with self._path.open("rb") as file, suppress(Exception):  # the library raises all sorts
            if summary := SeekingReader(file).get_summary():
                self._schemas = {each.id: (each.name, each.data) for each in summary.schemas.values()}
                for each in summary.channels.values():
                    self._channels[each.id] = each.topic, each.message_encoding, each.schema_id
                if summary.statistics and summary.statistics.message_count:
                    self._counts = summary.statistics.channel_message_counts

    def _channel(self, number: int) -> Channel:
        topic, encoding, schema = self._channels[number]
        type_name, definition = self._schemas.get(schema, ("no named type", b""))
        return Channel(topic, type_name, encoding, definition)

    def _all_messages(self) -> Iterator[Message]:
        count = 0
        for record in self._records():
            try:
                if record.opcode == Opcode.MESSAGE:
                    number, log_time_ns = _MESSAGE_HEAD.unpack_from(record.content)
                    yield Message(self._channel(number), log_time_ns, record.content[_MESSAGE_HEAD.size :])
                    count += 1
                elif record.opcode in _DEFINITIONS:
                    self._define(record)
            except PARSE_ERRORS:
                self.faults.add(DAMAGED)
        if count < sum(self._counts.values()) and not self.faults:
            self.faults.add(DAMAGED)

    def _define(self, record: _Record) -> None:
        """What a damaged chunk says counts only where nothing else is known."""
        content = record.content
        number, schema = struct.unpack_from("<HH", content)
        is_schema = record.opcode == Opcode.SCHEMA
        name, end = prefixed(content, 2 if is_schema else 4)
        encoding, end = prefixed(content, end)
        if is_schema and (record.is_sound or number not in self._schemas):
            self._schemas[number] = name.decode(), prefixed(content, end)[0]
        elif not is_schema and (record.is_sound or number not in self._channels):
            self._channels[number] = name.decode(), encoding.decode(), schema

    def _records(self) -> Iterator[_Record]:
        """With each chunk replaced by the records in it."""
        with mapped(self._path) as data:
            if is_cut := data[-len(MAGIC) :] != MAGIC:
                self.faults.add(CUT_SHORT)
            damage = CUT_SHORT if is_cut else DAMAGED
            for record in walk(data, len(MAGIC), _parse, _LIKELY_START, lambda: self.faults.add(damage)):
                if record.opcode != Opcode.CHUNK:
                    yield record
                    continue
                if not record.is_sound:
                    self.faults.add("has a damaged chunk")
                for inner in _chunk_records(record.content):
                    if record.is_sound or inner.opcode in _DEFINITIONS:
                        yield inner._replace(is_sound=record.is_sound)


def _chunk_records(content: bytes) -> Iterator[_Record]:
    """The whole ones."""
    start = 0
    while start + _RECORD_HEAD.size <= len(content):
        opcode, length = _RECORD_HEAD.unpack_from(content, start)
        start += _RECORD_HEAD.size + length
        if opcode and start <= len(content):
            yield _Record(opcode, content[start - length : start])


def _parse(data: Buffer, position: int) -> Parsed[_Record]:
    opcode, length = _RECORD_HEAD.unpack_from(data, position)
    start = position + _RECORD_HEAD.size
    end = start + length
    if opcode == Opcode.CHUNK:
        return _parse_chunk(data, start, end)
    if end > len(data):
        raise ValueError("the record leads past the end")
    if opcode < _FIRST_PRIVATE_OPCODE:
        Opcode(opcode)  # raises ValueError for one that the format does not have
    content = data[start:end] if opcode in (Opcode.MESSAGE, *_DEFINITIONS) else b""
    return Parsed(_Record(opcode, content), end + len(MAGIC) * (opcode == Opcode.FOOTER))


def _parse_chunk(data: Buffer, start: int, end: int) -> Parsed[_Record]:
    """One that the file ends in cannot be checked, and gives what it has."""
    size, crc = _CHUNK_HEAD.unpack_from(data, start)
    compression, start = prefixed(data, start + _CHUNK_HEAD.size)
    (stored_size,), start = struct.unpack_from("<Q", data, start), start + 8
    if start + stored_size != end and stored_size != _NOT_YET_KNOWN:
        raise ValueError("the chunk's two lengths differ")
    is_cut = end > len(data)
    content = decompressed(compression.decode(), data[start : min(end, len(data))])
    is_sound = is_cut or (len(content) == size and crc in (0, zlib.crc32(content)))
    return Parsed(_Record(Opcode.CHUNK, content, is_sound), min(end, len(data)), end_is_sure=True)
