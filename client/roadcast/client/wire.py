"""Serialises Frame and Picture with their pixels beside them, not inside them.

Protobuf copies a bytes field when it is set, serialised, parsed and read, and a raw 720p frame is 2.8 MB.
Both messages keep their pixels in field 1, and fields may be concatenated in any order, so the bytes on
the wire are those of the plain message.
"""

from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from roadcast.v1 import pictures_pb2, sender_pb2

M = TypeVar("M", sender_pb2.Frame, pictures_pb2.Picture)

_FIELD_1 = b"\x0a"
"""Protobuf's tag for field 1 with a length."""
_MAX_LENGTH_BYTES = 5


@dataclass(frozen=True)
class ZeroCopyMessage(Generic[M]):
    message: M
    data: bytes | memoryview
    """Stands for `message.data`. A memoryview must be flat, and of bytes."""


def pack(whole: ZeroCopyMessage[M]) -> bytes:
    length, varint = len(whole.data), bytearray()
    while length >= 0x80:
        varint.append(length & 0x7F | 0x80)
        length >>= 7
    varint.append(length)
    return b"".join((_FIELD_1, varint, whole.data, whole.message.SerializeToString()))


def unpack(kind: type[M], wire: bytes) -> ZeroCopyMessage[M]:
    start = end = 0
    if wire.startswith(_FIELD_1):
        length = 0
        for index, byte in enumerate(wire[1 : 1 + _MAX_LENGTH_BYTES]):
            length |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                if index + 2 + length <= len(wire):
                    start, end = index + 2, index + 2 + length
                break
    message = kind.FromString(wire[end:])
    return ZeroCopyMessage(message, message.data if message.HasField("data") else memoryview(wire)[start:end])


def field_values(kind: Any, message: Message) -> dict[str, Any]:
    """The dataclass's fields that the message also has; None where an optional one is absent."""
    known = message.DESCRIPTOR.fields_by_name
    return {
        name: None if known[name].has_presence and not message.HasField(name) else getattr(message, name)
        for name in (each.name for each in fields(kind))
        if name in known
    }
