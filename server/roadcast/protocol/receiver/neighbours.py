"""The senders that a receiver hears on its group, and believes."""

import math
from collections import Counter, deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf.message import DecodeError

from roadcast.protocol.datagram.open_packets import (
    BEACON_CONTEXT,
    CLOCK_TOLERANCE_MS,
    SIGNATURE_BYTES,
    Kind,
    OpenPacket,
    tag_of,
    verify,
)
from roadcast.protocol.datagram.wire import PacketError
from roadcast.protocol.limits import MAX_NEIGHBOURS, MAX_STREAMS, checked_name
from roadcast.protocol.receiver.events import Distrusted, Solicit
from roadcast.protocol.receiver.incoming import Origin
from roadcast.protocol.receiver.listening import Listener, WallClock
from roadcast.protocol.receiver.subscription import ReceiverParts
from roadcast.v1 import beacon_pb2

_SILENCE_MS, _BEACON_SILENCE_MS = 1500.0, 4500.0
"""A sender has gone after this long without any packet, or without a beacon, which alone can be checked."""
_REMEMBERED_MS = 10_000.0
"""Well over the clocks' tolerance, so that what was heard once can never be taken for new."""
_DISTRUST_MS = 10_000.0
"""A sender that was not believed is not asked for its certificate again for this long."""
_EARLY_MS, _MOST_EARLY = 300.0, 512
"""Shards are kept this long for a listener that is yet to start, as a welcome comes before its beacon."""
_MOVED_MS = 500.0
"""A sender with several interfaces keeps its address here until that has been silent for this long."""


class Trust(Protocol):
    @property
    def wants_certificates(self) -> bool: ...

    def name_of(self, credential: beacon_pb2.Credential, address: str) -> str | None:
        """The name that a sender has proved, if only by having none; None to take its word.

        Raises ValueError, with the cause, for one that is not to be believed.
        """


@dataclass(eq=False)
class Neighbour:
    """One session of one sender."""

    host: str
    beacon: beacon_pb2.Beacon
    credential: beacon_pb2.Credential
    key: Ed25519PublicKey | None
    name: str = ""
    present: bool = False
    clock_off_ms: float = 0.0
    """0 unless the time in its signed beacon is beyond the tolerance. The beacon may then be a replay."""
    heard_ms: float = -math.inf
    announced_ms: float = -math.inf
    listener: Listener | None = None
    newest_frame_unix_ms: float = -math.inf
    """Of the listeners before the present one."""

    @property
    def address(self) -> str:
        return f"{self.host}:{self.beacon.port}"


@dataclass
class NeighbourTable:
    parts: ReceiverParts
    trust: Trust
    wall: WallClock
    rejected: Counter[str]
    by_tag: dict[int, Neighbour] = field(default_factory=dict)
    _early: deque[tuple[OpenPacket, str, float]] = field(default_factory=lambda: deque(maxlen=_MOST_EARLY))
    _distrusted_ms: dict[int, float] = field(default_factory=dict)

    def receive(self, packet: OpenPacket, host: str, now_ms: float) -> None:
        known = self.by_tag.get(packet.tag)
        if known and host == known.host:
            known.heard_ms = now_ms
        try:
            if packet.kind in (Kind.BEACON, Kind.SIGNED_BEACON):
                self._take_beacon(packet, known, host, now_ms)
            elif packet.kind == Kind.SHARD and not (known and known.listener):
                self._early.append((packet, host, now_ms))
            elif packet.kind == Kind.SHARD and known and known.listener and host == known.host:
                known.listener.receive(packet.body, now_ms)
            elif packet.kind == Kind.PRESENCE and not (known and known.present):
                if len(packet.body) != 2:
                    raise PacketError("a presence holds a port, and nothing else")
                self._solicit(packet.tag, (host, int.from_bytes(packet.body, "big")), now_ms)
        except (ValueError, DecodeError) as error:
            self.rejected[error.cause if isinstance(error, PacketError) else "malformed"] += 1

    def listen_to(self, each: Neighbour, now_ms: float) -> None:
        origin = Origin(each.address, each.beacon.session, broadcast=True)
        each.listener = Listener(origin, self.parts, each.key, self.wall, each.newest_frame_unix_ms)
        for packet, host, arrived_ms in list(self._early):
            if packet.tag == tag_of(origin.session) and now_ms - arrived_ms < _EARLY_MS:
                self.receive(packet, host, arrived_ms)
        each.heard_ms = now_ms

    def review(self, live_sessions: Collection[int | None], now_ms: float) -> None:
        """A sender whose subscription is live has not gone, though Wi-Fi may lose all of its multicast."""
        for tag, each in list(self.by_tag.items()):
            is_live = each.beacon.session in live_sessions
            is_heard = now_ms < min(each.heard_ms + _SILENCE_MS, each.announced_ms + _BEACON_SILENCE_MS)
            was_present, each.present = each.present, False
            if was_present and (is_live or is_heard):
                with suppress(PacketError):  # its certificate has been revoked, or has expired
                    self._proved_name(tag, each.credential, each.address, now_ms)
                    each.present = True
            elif not each.listener and now_ms > each.announced_ms + _REMEMBERED_MS:
                del self.by_tag[tag]
        self._distrusted_ms = {tag: ms for tag, ms in self._distrusted_ms.items() if ms > now_ms}

    def _solicit(self, tag: int, address: tuple[str, int], now_ms: float) -> None:
        if now_ms >= self._distrusted_ms.get(tag, now_ms):
            self.parts.emit(Solicit(OpenPacket(Kind.SOLICITATION, tag).write(), address))

    def _take_beacon(self, packet: OpenPacket, known: Neighbour | None, host: str, now_ms: float) -> None:
        is_signed = packet.kind == Kind.SIGNED_BEACON
        beacon = _checked(packet.body[:-SIGNATURE_BYTES] if is_signed else packet.body, packet.tag)
        credential = known.credential if known and not beacon.HasField("credential") else beacon.credential
        key, clock_off_ms = None, 0.0
        if self.trust.wants_certificates and (is_signed or known):
            if not credential.verifying_key:
                self._solicit(packet.tag, (host, beacon.port), now_ms)  # UDP usually has the same port
                return
            if known and credential.verifying_key != known.credential.verifying_key:
                raise PacketError("a session keeps its key", "unauthentic")
            key = Ed25519PublicKey.from_public_bytes(credential.verifying_key)
            verify(key, BEACON_CONTEXT, packet.body)
            if abs(off_ms := beacon.sent_unix_ms - now_ms - self.wall.offset_ms()) > CLOCK_TOLERANCE_MS:
                clock_off_ms = off_ms
        elif self.trust.wants_certificates:
            credential = beacon_pb2.Credential()  # it proves nothing without a signature
        if known and beacon.number <= known.beacon.number:
            return  # a repeat, or a copy from another interface
        if known and now_ms - known.heard_ms < _MOVED_MS:
            host = known.host
        name = self._proved_name(packet.tag, credential, f"{host}:{beacon.port}", now_ms)
        if known is None and len(self.by_tag) >= MAX_NEIGHBOURS:
            raise PacketError(f"over the limit of {MAX_NEIGHBOURS} senders in range", "unknown")
        each = self.by_tag.setdefault(packet.tag, Neighbour(host, beacon, credential, key))
        each.host, each.beacon, each.credential, each.clock_off_ms = host, beacon, credential, clock_off_ms
        each.name, each.present = beacon.name if name is None else name, not beacon.leaving
        each.heard_ms = each.announced_ms = now_ms

    def _proved_name(
        self, tag: int, credential: beacon_pb2.Credential, address: str, now_ms: float
    ) -> str | None:
        try:
            return self.trust.name_of(credential, address)
        except ValueError as error:
            if tag not in self._distrusted_ms and len(self._distrusted_ms) < MAX_NEIGHBOURS:
                self._distrusted_ms[tag] = now_ms + _DISTRUST_MS
                self.parts.emit(Distrusted(address, str(error)))
            raise PacketError(str(error), "untrusted") from None


def _checked(data: bytes, tag: int) -> beacon_pb2.Beacon:
    beacon = beacon_pb2.Beacon.FromString(data)
    numbers = sum(abs(value) for _, value in beacon.pose.ListFields() if isinstance(value, float))
    if tag_of(beacon.session) != tag or not 0 < beacon.port < 2**16 or not math.isfinite(numbers):
        raise PacketError("a beacon's fields are out of range")
    if max(len(beacon.streams), len(beacon.models)) > MAX_STREAMS:
        raise PacketError("a beacon names too many streams or models")
    for name in filter(None, (beacon.name, *beacon.streams, *beacon.models)):
        checked_name("a name in a beacon", name)
    return beacon
