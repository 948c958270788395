"""A frame's announcement in about 30 bytes. It goes before the coded stream, and shares its parity."""

import math
from typing import NamedTuple

from google.protobuf.message import DecodeError

from roadcast.protocol.datagram.wire import PacketError, PacketReader, low_bytes, sized, varint, widened
from roadcast.v1 import link_pb2

_TICKS_PER_MS = 8
_KEEP, _BOXES_PLANNED, _CAPTURED, _AWAITS_REFERENCE = 1, 2, 4, 8
_NUMBERS = ("width", "height", "sent_depth", "reference_depth", "camera_id")
_PACKED = (
    *_NUMBERS,
    "frame",
    "stream",
    "received_ms",
    "age_ms",
    "reference_frame",
    "captured_at_ns",
    "keep",
    "boxes_planned",
)


class FrameHeader(NamedTuple):
    announcement: link_pb2.Announcement
    stream_bytes: int
    """The length of the coded stream that follows."""
    awaits_reference: bool
    """It is predicted from the whole of a frame that may still need repair."""


def write_header(header: FrameHeader) -> bytes:
    given, rest = header.announcement, link_pb2.Announcement()
    rest.CopyFrom(given)
    for name in _PACKED:
        rest.ClearField(name)  # type: ignore[arg-type]
    deadline_ms = int(given.deadline_ms) if given.deadline_ms.is_integer() else 0
    if deadline_ms:
        rest.ClearField("deadline_ms")
    captured = given.HasField("captured_at_ns")
    flags = _KEEP * given.keep | _BOXES_PLANNED * given.boxes_planned | _CAPTURED * captured
    numbers = [
        header.stream_bytes,
        given.frame >> 16,
        (given.frame - given.reference_frame) % 2**32 if given.reference_frame else 0,
        deadline_ms,
        min(round(given.age_ms * _TICKS_PER_MS), 2**62),
        *(getattr(given, name) for name in _NUMBERS),
    ]
    return b"".join(
        [
            bytes([flags | _AWAITS_REFERENCE * header.awaits_reference]),
            low_bytes(math.floor(given.received_ms * _TICKS_PER_MS), 3),
            given.captured_at_ns.to_bytes(8, "big", signed=True) if captured else b"",
            *map(varint, numbers),
            sized(given.stream.encode()),
            sized(rest.SerializeToString()),
        ]
    )


def read_header(data: bytes, frame: int, sender_ms: float) -> tuple[FrameHeader, int]:
    """The header and its length. `frame` is the low two bytes of its number, and `sender_ms` roughly now."""
    reader = PacketReader(data)
    flags, received = reader.fixed(1), widened(reader.fixed(3), 3, round(sender_ms * _TICKS_PER_MS))
    captured = reader.take(8) if flags & _CAPTURED else None
    stream_bytes, frame = reader.varint(), reader.varint(0xFFFF) << 16 | frame
    distance, deadline_ms, age = reader.varint(), reader.varint(), reader.varint(2**62)
    numbers, stream = [reader.varint() for _ in _NUMBERS], reader.sized()
    try:
        made = link_pb2.Announcement.FromString(reader.sized())
        made.stream = stream.decode()
    except (DecodeError, UnicodeDecodeError):
        raise PacketError("a frame's announcement is damaged") from None
    for name, value in zip(_NUMBERS, numbers, strict=True):
        setattr(made, name, value)
    made.frame, made.reference_frame = frame, (frame - distance) % 2**32 if distance else 0
    made.received_ms, made.age_ms = received / _TICKS_PER_MS, age / _TICKS_PER_MS
    made.keep, made.boxes_planned = bool(flags & _KEEP), bool(flags & _BOXES_PLANNED)
    made.deadline_ms = deadline_ms or made.deadline_ms
    if captured:
        made.captured_at_ns = int.from_bytes(captured, "big", signed=True)
    return FrameHeader(made, stream_bytes, bool(flags & _AWAITS_REFERENCE)), reader.position
