"""Models of radios that are not smooth queues. Each says when a packet leaves."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from roadcast.bench.simulated.world import Packet, Path

_TRACE_BYTES = 1500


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
