"""The bodies of the packets that a receiver sends."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from google.protobuf.message import DecodeError

from roadcast.protocol.datagram.downlink import TOKEN_BYTES
from roadcast.protocol.datagram.wire import (
    PacketError,
    PacketReader,
    low_bytes,
    sized,
    unzigzag,
    varint,
    zigzag,
)
from roadcast.v1 import link_pb2

TICKS_PER_MS = 32
"""Of a receiver's clock. A full packet takes one tick at 300 Mbit/s."""
MAX_ENTRIES, MAX_TIMED, MAX_WANTS = 128, 64, 8
_PING, _UNICAST, _GROUP = 1, 2, 4
_FIRST_LOSS, _NEXT_FRAME, _MESSAGE = 32, 64, 128
"""An entry's first byte holds a depth, or a loss from 32 on, and flags for the next frame and for no ack."""


class Timings(NamedTuple):
    """When the newest packets of one flow arrived."""

    last_number: int
    """Its low two bytes."""
    ages_ticks: Sequence[int | None]
    """Before `clock_ticks`, for that packet and those before it, newest first. None if it did not arrive."""


Entry = link_pb2.Ack | link_pb2.Uplink
"""An acknowledgement, whose frame is cut to two bytes, or anything else that the gRPC stream would carry."""


class Feedback(NamedTuple):
    clock_ticks: int
    """The low three bytes of the receiver's clock."""
    ping: bool
    group_flow: int
    """The low byte of the newest group key's flow; 0 for none."""
    unicast: Timings | None
    group: Timings | None
    first_entry: int
    """Entries are numbered, so that the sender can ask for those it missed. The low two bytes."""
    entries: Sequence[Entry]
    frames_mended: int = 0
    """The low byte of how many frames needed parity or repair."""


class Want(NamedTuple):
    frame: int
    """The low two bytes of its number."""
    held: int
    """How many of its shards the receiver has."""
    seen: int
    """One more than the highest position among them."""


class RepairRequest(NamedTuple):
    wants: Sequence[Want]


class Response(NamedTuple):
    token: bytes


class Goodbye(NamedTuple):
    pass


Message = Feedback | RepairRequest | Response | Goodbye
_KINDS: tuple[type[Message], ...] = (Feedback, RepairRequest, Response, Goodbye)


def write(message: Message) -> bytes:
    flags, fields = 0, b""
    match message:
        case Feedback():
            flags = _PING * message.ping | _UNICAST * bool(message.unicast) | _GROUP * bool(message.group)
            fields = low_bytes(message.clock_ticks, 3) + low_bytes(message.group_flow, 1)
            fields += low_bytes(message.frames_mended, 1)
            fields += b"".join(_timings(each) for each in (message.unicast, message.group) if each)
            fields += low_bytes(message.first_entry, 2) + _entries(message.entries)
        case RepairRequest(wants):
            fields = b"".join(
                low_bytes(each.frame, 2) + varint(each.held) + varint(each.seen) for each in wants
            )
        case Response(token):
            fields = token
    return bytes([_KINDS.index(type(message)) << 5 | flags]) + fields


def _timings(timings: Timings) -> bytes:
    parts, later = [low_bytes(timings.last_number, 2), varint(len(timings.ages_ticks))], 0
    for age in timings.ages_ticks:
        parts.append(varint(0 if age is None else 1 + zigzag(age - later)))
        later = later if age is None else age
    return b"".join(parts)


def _entries(entries: Sequence[Entry]) -> bytes:
    parts, frame, latency_ms = [], None, 0
    for entry in entries:
        if isinstance(entry, link_pb2.Uplink):
            parts += [bytes([_MESSAGE]), sized(entry.SerializeToString())]
            continue
        follows = frame is not None and (entry.frame - frame) % 65536 == 1
        parts.append(bytes([(entry.depth or _FIRST_LOSS + entry.loss) | _NEXT_FRAME * follows]))
        frame = entry.frame
        if not follows:
            parts.append(low_bytes(frame, 2))
        if entry.depth:
            # Rounded up, so that a late picture never passes for one in time.
            earlier_ms, latency_ms = latency_ms, max(math.ceil(entry.latency_ms), 0)
            parts += [varint(zigzag(latency_ms - earlier_ms)), varint(round(2 * entry.decode_ms))]
    return b"".join(parts)


def read(body: bytes) -> Message:
    reader = PacketReader(body)
    kind, flags = divmod(reader.fixed(1), 32)
    if kind >= len(_KINDS):
        raise PacketError(f"there is no packet of kind {kind}")
    message: Message = Goodbye()
    if _KINDS[kind] is Feedback:
        clock_ticks, group_flow, mended = reader.fixed(3), reader.fixed(1), reader.fixed(1)
        unicast, group = (_read_timings(reader) if flags & flag else None for flag in (_UNICAST, _GROUP))
        first_entry, ping = reader.fixed(2), bool(flags & _PING)
        message = Feedback(
            clock_ticks, ping, group_flow, unicast, group, first_entry, _read_entries(reader), mended
        )
    elif _KINDS[kind] is RepairRequest:
        wants: list[Want] = []
        while reader.left and len(wants) < MAX_WANTS:
            wants.append(Want(reader.fixed(2), reader.varint(), reader.varint()))
        message = RepairRequest(wants)
    elif _KINDS[kind] is Response:
        message = Response(reader.take(TOKEN_BYTES))
    reader.end()
    return message


def _read_timings(reader: PacketReader) -> Timings:
    last_number, age = reader.fixed(2), 0
    ages: list[int | None] = []
    for _ in range(reader.varint(MAX_TIMED)):
        if step := reader.varint():
            age += unzigzag(step - 1)
        ages.append(age if step else None)
    return Timings(last_number, ages)


def _read_entries(reader: PacketReader) -> list[Entry]:
    entries: list[Entry] = []
    frame = latency_ms = 0
    while reader.left and len(entries) < MAX_ENTRIES:
        first = reader.fixed(1)
        if first & _MESSAGE:
            try:
                entries.append(link_pb2.Uplink.FromString(reader.sized()))
            except DecodeError:
                raise PacketError("an entry is no Uplink message") from None
            continue
        frame, result = (frame + 1) % 65536 if first & _NEXT_FRAME else reader.fixed(2), first % _NEXT_FRAME
        if result >= _FIRST_LOSS:
            entries.append(link_pb2.Ack(frame=frame, loss=link_pb2.Ack.Loss.ValueType(result - _FIRST_LOSS)))
        else:
            latency_ms += unzigzag(reader.varint())
            entries.append(
                link_pb2.Ack(frame=frame, depth=result, latency_ms=latency_ms, decode_ms=reader.varint() / 2)
            )
    return entries
