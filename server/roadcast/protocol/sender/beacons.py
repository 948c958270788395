"""Announces a sender on its multicast group.

A beacon goes once a second, and between beacons only a few bytes that say that someone is there. A receiver
that comes into range hears those, and solicits a beacon. Only then is the certificate sent along, as it is
several times the size of the rest. A listener cannot solicit, so a broadcast has frequent, whole beacons.
"""

import math
import random
from collections.abc import Callable, Mapping

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from roadcast.protocol.datagram.open_packets import (
    BEACON_CONTEXT,
    Kind,
    OpenPacket,
    signed,
    tag_of,
)
from roadcast.protocol.sender.streams import StreamState
from roadcast.v1 import beacon_pb2

_BROADCAST_BEACON_MS = 500.0
"""Unless a welcome calls for one sooner."""
_BEACON_MS, _PRESENCE_MS = 1000.0, 200.0
_ANSWER_GAP_MS = 200.0
"""Between two answers to solicitations. One answer serves all who wait for it."""
_JITTER = 0.1
"""Keeps two senders' packets from colliding again and again."""
_LIVE_MS = 3000.0
"""A stream and its pose are announced for this long after its last frame."""
_FAREWELLS = 3

Certify = Callable[[bytes], beacon_pb2.Credential]
"""Ties a verifying key to the sender's present certificate."""


class Announcer:
    def __init__(
        self,
        identity: beacon_pb2.Beacon,
        udp_port: int,
        unix_ms: Callable[[], float],
        certify: Certify | None = None,
    ) -> None:
        """`identity` holds what never changes: the session, name, port, models and `broadcast`.

        `unix_ms` reads the wall clock.
        """
        self.tag, self.unix_ms = tag_of(identity.session), unix_ms
        self.key = Ed25519PrivateKey.generate() if certify else None
        self._identity, self._certify = identity, certify
        self._presence = OpenPacket(Kind.PRESENCE, self.tag, udp_port.to_bytes(2, "big")).write()
        self._solicitation = OpenPacket(Kind.SOLICITATION, self.tag).write()
        self._random = random.Random(identity.session)
        self._count = 0
        self._shown: beacon_pb2.Credential | None = None
        self._beacon_ms = self._answered_ms = -math.inf
        self._presence_ms = math.inf
        self._solicited = self._left = False

    def take_solicitation(self, datagram: bytes) -> bool:
        """False for any other datagram."""
        self._solicited |= datagram == self._solicitation and not self._identity.broadcast
        return datagram == self._solicitation

    def announce_now(self, now_ms: float) -> None:
        self._beacon_ms = now_ms

    def poll(self, streams: Mapping[str, StreamState], now_ms: float) -> list[bytes]:
        if (wake_ms := self.wake_ms()) is None or now_ms < wake_ms:
            return []
        if self._identity.broadcast:
            self._beacon_ms = now_ms + _BROADCAST_BEACON_MS
            return [self._beacon(streams, now_ms, whole=True)]
        self._presence_ms = now_ms + self._jittered(_PRESENCE_MS)
        if answering := now_ms >= self._answer_ms():
            self._solicited, self._answered_ms = False, now_ms
        elif now_ms < self._beacon_ms:
            return [self._presence]
        self._beacon_ms = now_ms + self._jittered(_BEACON_MS)
        return [self._beacon(streams, now_ms, whole=answering)]

    def farewells(self) -> list[bytes]:
        self._left = True
        return [self._beacon({}, 0.0)] * _FAREWELLS

    def wake_ms(self) -> float | None:
        return None if self._left else min(self._beacon_ms, self._presence_ms, self._answer_ms())

    def _answer_ms(self) -> float:
        return self._answered_ms + _ANSWER_GAP_MS if self._solicited else math.inf

    def _jittered(self, gap_ms: float) -> float:
        return gap_ms * self._random.uniform(1 - _JITTER, 1)

    def _beacon(self, streams: Mapping[str, StreamState], now_ms: float, *, whole: bool = False) -> bytes:
        self._count += 1
        live = {name: each for name, each in streams.items() if now_ms - each.published_ms <= _LIVE_MS}
        posed = [each for each in live.values() if each.pose]
        beacon = beacon_pb2.Beacon(
            number=self._count,
            sent_unix_ms=round(self.unix_ms()),
            streams=sorted(live),
            pose=max(posed, key=lambda each: each.published_ms).pose if posed else None,
            leaving=self._left,
        )
        beacon.MergeFrom(self._identity)
        if self.key and self._certify:
            credential = self._certify(self.key.public_key().public_bytes_raw())
            if whole or credential != self._shown:  # the certificate has been renewed
                beacon.credential.CopyFrom(credential)
            self._shown = credential
        body = signed(self.key, BEACON_CONTEXT, beacon.SerializeToString())
        return OpenPacket(Kind.SIGNED_BEACON if self.key else Kind.BEACON, self.tag, body).write()
