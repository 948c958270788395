"""Models of radios, for real time and for the simulated clock. Each says when a packet leaves."""

import math
import random
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

_TRACE_BYTES = 1500


class Packet(NamedTuple):
    size_bytes: int
    receiver: str = ""
    """The receiver that sends it. Empty for the sender's own."""
    multicast: bool = False


@dataclass
class Path:
    """One smooth queue. Messages may wait, and be delayed, dropped, reordered and repeated."""

    shared: ClassVar[bool] = True
    """Whether the receivers' packets take the sender's queue."""
    delay_ms: float = 0.0
    kbps: float = math.inf
    jitter_ms: float = 0.0
    drop: float = 0.0
    repeat: float = 0.0
    queue_ms: float = math.inf
    """A packet that would wait longer is dropped."""
    free_ms: float = 0.0
    size_bytes: int = 0
    """Of all that it was handed."""

    def arrivals_ms(self, packet: Packet, now_ms: float, rng: random.Random) -> list[float]:
        self.size_bytes += packet.size_bytes
        if self.free_ms - now_ms > self.queue_ms and (self.shared or not packet.receiver):
            return []
        left_ms = self.leaves_ms(packet, now_ms)
        copies = (rng.random() >= self.drop) * (1 + (rng.random() < self.repeat))
        return [left_ms + self.delay_ms + self.jitter_ms * rng.random() ** 3 for _ in range(copies)]

    def leaves_ms(self, packet: Packet, now_ms: float) -> float:
        """Queues the packet."""
        self.free_ms = max(self.free_ms, now_ms) + 8 * packet.size_bytes / self.kbps
        return self.free_ms


@dataclass
class Scheduled(Path):
    """Bytes leave in a bunch at each grant, as on LTE or C-V2X. A packet may span grants."""

    period_ms: float = 20.0
    phase_ms: float = 0.0

    def leaves_ms(self, packet: Packet, now_ms: float) -> float:
        """A grant carries what the smooth link would have in the period before it."""
        paid_ms = super().leaves_ms(packet, self._grant_ms(now_ms) - self.period_ms)
        return self._grant_ms(paid_ms)

    def _grant_ms(self, from_ms: float) -> float:
        return self.phase_ms + self.period_ms * math.ceil((from_ms - self.phase_ms) / self.period_ms)


@dataclass
class Beaconed(Path):
    """Wi-Fi with a station that saves power: multicast is held until the next DTIM beacon."""

    period_ms: float = 204.8
    _held_ms: float = 0.0

    def leaves_ms(self, packet: Packet, now_ms: float) -> float:
        if not packet.multicast:
            return super().leaves_ms(packet, now_ms)
        beacon_ms = self.period_ms * math.ceil(now_ms / self.period_ms)
        self._held_ms = max(self._held_ms, beacon_ms) + 8 * packet.size_bytes / self.kbps
        return self._held_ms


@dataclass
class Rationed(Path):
    """802.11p under congestion control (ETSI TS 102 687). Each station keeps silent after a packet, for
    `gap_ms` or for as long as its share of the air asks. `kbps` is what that share carries."""

    shared = False
    gap_ms: float = 25.0
    air_share: float = 0.03
    _open_ms: dict[str, float] = field(default_factory=dict)

    def leaves_ms(self, packet: Packet, now_ms: float) -> float:
        start_ms = max(self._open_ms.get(packet.receiver, now_ms), now_ms)
        paid_ms = 8 * packet.size_bytes / self.kbps
        self._open_ms[packet.receiver] = start_ms + max(self.gap_ms, paid_ms)
        self.free_ms = self._open_ms.get("", 0.0)
        return start_ms + paid_ms * self.air_share


@dataclass
class Recorded(Path):
    """A cellular uplink, from a trace in Mahimahi's format. Feedback takes the downlink, and never waits."""

    shared = False
    chances_ms: Sequence[float] = ()
    """At each, 1,500 bytes may leave. The trace repeats."""
    _used_bytes: int = 0

    def leaves_ms(self, packet: Packet, now_ms: float) -> float:
        if packet.receiver:
            return now_ms
        self._used_bytes = max(self._used_bytes, _TRACE_BYTES * self._first_from(now_ms)) + packet.size_bytes
        self.free_ms = self._time_ms((self._used_bytes - 1) // _TRACE_BYTES)
        return self.free_ms

    def _first_from(self, now_ms: float) -> int:
        laps, within_ms = divmod(now_ms, self.chances_ms[-1])
        return int(laps) * len(self.chances_ms) + bisect_left(self.chances_ms, within_ms)

    def _time_ms(self, chance: int) -> float:
        laps, within = divmod(chance, len(self.chances_ms))
        return laps * self.chances_ms[-1] + self.chances_ms[within]
