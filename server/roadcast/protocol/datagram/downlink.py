"""The bodies of the packets that a sender sends."""

import math
import struct
from typing import NamedTuple

from roadcast.protocol.datagram.erasure import MAX_NEEDED, ShardLayout
from roadcast.protocol.datagram.sealing import KEY_BYTES
from roadcast.protocol.datagram.wire import PacketError, PacketReader, low_bytes, sized, varint
from roadcast.protocol.limits import FARTHEST_MS

TOKEN_BYTES = 6
SHARD_HEADER_BYTES = 8
"""For a frame of under 128 shards."""
LONGEST_SHARD_HEADER_BYTES = 15
_LEAST_INTERVAL_MS, _STEPS_PER_DOUBLING = 20.0, 3
_TIME = struct.Struct(">dfff")


class Mix(NamedTuple):
    """A shard of an earlier frame that was added to another by XOR. Who holds either frame whole can take its
    shard out again and is left with the other, so one packet of parity serves two frames."""

    frame: int
    position: int
    overhang: bytes
    """The end of that shard, if it is the wider one."""


MIX_BYTES, MOST_MIXED_SHARDS = 6, 32
"""The most that a mix adds beside its overhang, and the most shards that either frame may need."""


class Shard(NamedTuple):
    frame: int
    """The low two bytes of its number."""
    position: int
    planned: int
    """How many of the frame's shards are sent unasked. Those from this position on are repairs."""
    layout: ShardLayout
    payload: bytes
    mix: Mix | None = None

    def added(self, other: bytes) -> bytes:
        """Its payload and overhang, XOR the other shard."""
        own = self.payload + (self.mix.overhang if self.mix else b"")
        width = max(len(own), len(other))
        return (int.from_bytes(own, "little") ^ int.from_bytes(other, "little")).to_bytes(width, "little")


class Padding(NamedTuple):
    """Shows that the path is open, and times it."""

    size_bytes: int = 0


class Challenge(NamedTuple):
    token: bytes


class Pong(NamedTuple):
    ping_ticks: int
    """The `clock_ticks` of the report that asked."""
    sender_ms: float
    held_ms: float
    """From that report's arrival to `sender_ms`."""
    transit_ms: float = 0.0
    error_ms: float = math.inf
    """How long that report took, as far as the sender can tell, and how far this can be off."""


class GroupKeys(NamedTuple):
    next_number: int
    """Of the group's packets. Earlier ones are refused."""
    keys: tuple[tuple[int, bytes], ...]
    """By flow: the key in use, and perhaps the one that will replace it."""


class Resend(NamedTuple):
    first_entry: int
    """The low two bytes of the first journal entry that the sender lacks."""


Message = Shard | Padding | Challenge | Pong | GroupKeys | Resend
_KINDS: tuple[type[Message | Mix], ...] = (Shard, Padding, Challenge, Pong, GroupKeys, Resend, Mix)


def write(message: Message, feedback_interval_ms: float) -> bytes:
    """Every packet tells the receiver how often it may send, rounded up."""
    steps = _STEPS_PER_DOUBLING * math.log2(max(feedback_interval_ms / _LEAST_INTERVAL_MS, 1))
    kind = Mix if isinstance(message, Shard) and message.mix else type(message)
    return bytes([_KINDS.index(kind) << 5 | min(math.ceil(steps), 31)]) + _fields(message)


def _fields(message: Message) -> bytes:
    match message:
        case Shard(frame, position, planned, layout, payload, mix):
            mixed = low_bytes(mix.frame, 2) + varint(mix.position) + sized(mix.overhang) if mix else b""
            numbers = [position, planned, layout.needed, layout.needed - layout.base_needed]
            numbers += [layout.base_width // 2] if layout.base_width else []
            return mixed + low_bytes(frame, 2) + b"".join(map(varint, numbers)) + payload
        case Padding(size_bytes):
            return bytes(size_bytes)
        case Challenge(token):
            return token
        case Pong(ping_ticks):
            return low_bytes(ping_ticks, 3) + _TIME.pack(*message[1:])
        case GroupKeys(next_number, keys):
            return varint(next_number) + b"".join(low_bytes(flow, 2) + key for flow, key in keys)
        case Resend(first_entry):
            return low_bytes(first_entry, 2)


def read(body: bytes) -> tuple[Message, float]:
    """The message, and the least mean time between the receiver's packets."""
    reader = PacketReader(body)
    kind, steps = divmod(reader.fixed(1), 32)
    if kind >= len(_KINDS):
        raise PacketError(f"there is no packet of kind {kind}")
    message = _read_fields(_KINDS[kind], reader)
    reader.end()
    return message, _LEAST_INTERVAL_MS * 2 ** (steps / _STEPS_PER_DOUBLING)


def _read_fields(kind: type[Message | Mix], reader: PacketReader) -> Message:
    if kind is Mix:
        mix = Mix(reader.fixed(2), reader.varint(), reader.sized())
        return _read_shard(reader)._replace(mix=mix)
    if kind is Shard:
        return _read_shard(reader)
    if kind is Padding:
        return Padding(len(reader.rest()))
    if kind is Challenge:
        return Challenge(reader.take(TOKEN_BYTES))
    if kind is Pong:
        pong = Pong(reader.fixed(3), *_TIME.unpack(reader.take(_TIME.size)))
        if not (abs(pong.sender_ms) < FARTHEST_MS and 0 <= pong.held_ms < 1e6 and pong.error_ms >= 0):
            raise PacketError("a pong's times are out of range")
        return pong
    if kind is GroupKeys:
        next_number, count = reader.varint(2**62), 1 + (reader.left > 2 + KEY_BYTES)
        return GroupKeys(next_number, tuple((reader.fixed(2), reader.take(KEY_BYTES)) for _ in range(count)))
    return Resend(reader.fixed(2))


def _read_shard(reader: PacketReader) -> Shard:
    frame, position, planned, needed = (
        reader.fixed(2),
        reader.varint(),
        reader.varint(),
        reader.varint(MAX_NEEDED),
    )
    spared = reader.varint()
    base_width, payload = 2 * reader.varint() if spared else 0, reader.rest()
    layout = ShardLayout(needed, len(payload), needed - spared, base_width)
    if layout.base_needed < 1 or layout.width % 2 or not bool(spared) <= base_width < layout.width:
        raise PacketError(f"a shard's layout is impossible: {layout}")
    if position >= layout.most_shards or not needed <= planned <= layout.most_shards:
        raise PacketError(f"shard {position} of {planned} does not fit its layout")
    return Shard(frame, position, planned, layout, payload)
