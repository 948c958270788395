"""The packets that anyone in range of a group may read: beacons, and the shards of a broadcast."""

import struct
from enum import IntEnum
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from roadcast.protocol.datagram.wire import PacketError

ENVELOPE = struct.Struct(">BBI")
"""The kind, a zero, and the session's tag. No sealed packet on a group has a zero in second place."""
SIGNATURE_BYTES = 64
TIME_BYTES = 6
"""A broadcast frame starts with the wall clock's reading when it was sent."""
MAX_NEEDED_SHARDS = 256
"""Of a broadcast frame. It is restored before it can be verified, which must not take long."""
CLOCK_TOLERANCE_MS = 2000.0
"""A signed beacon or frame whose time is further than this from the wall clock may be a replay. A listener
cannot ask for proof that it is not."""


class Kind(IntEnum):
    PRESENCE = 0
    """Between beacons. Its body is the sender's UDP port."""
    SOLICITATION = 1
    """To that port: asks for a beacon, with its credential."""
    BEACON = 2
    SIGNED_BEACON = 3
    SHARD = 4


class OpenPacket(NamedTuple):
    kind: int
    tag: int
    body: bytes = b""

    @classmethod
    def read(cls, datagram: bytes) -> "OpenPacket":
        kind, _, tag = ENVELOPE.unpack_from(datagram)
        return cls(kind, tag, datagram[ENVELOPE.size :])

    def write(self) -> bytes:
        return ENVELOPE.pack(self.kind, 0, self.tag) + self.body


def is_open(datagram: bytes) -> bool:
    """For one that came to a group."""
    return len(datagram) >= ENVELOPE.size and not datagram[1]


def tag_of(session: int) -> int:
    return session & 0xFFFFFFFF


def signed(key: Ed25519PrivateKey | None, context: bytes, data: bytes) -> bytes:
    """`context` is not sent. It keeps a signature of one kind of thing from passing for another's."""
    return data + (key.sign(context + data) if key else b"")


def verify(key: Ed25519PublicKey, context: bytes, data: bytes) -> None:
    """`data` ends with its signature."""
    try:
        key.verify(data[-SIGNATURE_BYTES:], context + data[:-SIGNATURE_BYTES])
    except InvalidSignature:
        raise PacketError("it was altered, or is not from whom it says", "unauthentic") from None


BEACON_CONTEXT = b"beacon"


def frame_context(frame: int) -> bytes:
    return b"frame" + frame.to_bytes(4, "big")
