"""What a service's clock reads, worked out from round trips to it. The machines' own clocks may differ."""

import math
import time
from typing import NamedTuple

from roadcast.v1 import session_pb2

_DRIFT = 1e-4
"""How fast two clocks can move apart: each crystal is good to 50 parts in a million."""
_REFRESH_MS = 5000.0
"""Between readings, drift then adds half a millisecond at most."""
READINGS = 2
"""Taken together, since the first may have waited for a connection or for a stalled service."""


def monotonic_ms() -> float:
    return time.monotonic() * 1000


class _Reading(NamedTuple):
    clock: int
    offset_ms: float
    asked_ms: float
    error_ms: float


class ServiceClock:
    """Cristian's method: a reading is off by half of its round trip at most, so the quickest is kept."""

    def __init__(self) -> None:
        self._best: _Reading | None = None
        self._read_ms = -math.inf

    @property
    def is_known(self) -> bool:
        return self._best is not None

    def claim_refresh(self) -> bool:
        """True if readings are due, which the caller must then take."""
        if due := monotonic_ms() - self._read_ms > _REFRESH_MS:
            self._read_ms = monotonic_ms()
        return due

    def expire(self) -> None:
        """The service may have restarted."""
        self._read_ms = -math.inf

    def add(self, asked_ms: float, reading: session_pb2.Instant) -> None:
        """The service took `reading` between our `asked_ms` and now."""
        error_ms, best = (monotonic_ms() - asked_ms) / 2, self._best
        offset_ms = reading.ms - asked_ms - error_ms
        if best and best.clock == reading.clock:
            best_error_ms = best.error_ms + _DRIFT * (asked_ms - best.asked_ms)
            # The two disagree if either machine was suspended, and then the older one is void.
            agree = abs(offset_ms - best.offset_ms) <= error_ms + best_error_ms
            if agree and best_error_ms < error_ms:
                return
        self._best = _Reading(reading.clock, offset_ms, asked_ms, error_ms)

    def instant(self, own_ms: float) -> session_pb2.Instant | None:
        """A time of ours, on the service's clock."""
        best = self._best
        return session_pb2.Instant(clock=best.clock, ms=own_ms + best.offset_ms) if best else None

    def since_ms(self, instant: session_pb2.Instant) -> float:
        """0 if it is not known."""
        now = self.instant(monotonic_ms())
        return max(now.ms - instant.ms, 0.0) if now and now.clock == instant.clock else 0.0
