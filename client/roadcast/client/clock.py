"""This process's clock, and a service's as the SDK follows it."""

import math
import time

from roadcast.clock import RemoteClock
from roadcast.v1 import session_pb2

_REFRESH_MS = 5000.0
"""Between readings, drift then adds half a millisecond at most."""
READINGS = 2
"""Taken together, since the first may have waited for a connection or for a stalled service."""


def monotonic_ms() -> float:
    """Not `time.monotonic`, which on Windows ticks only every 15.6 ms before Python 3.13."""
    return time.perf_counter() * 1000


class ServiceClock:
    """A service that restarts has a new clock, under a new id."""

    def __init__(self) -> None:
        self._id, self._clock = 0, RemoteClock()
        self._read_ms = -math.inf

    @property
    def is_known(self) -> bool:
        return self._clock.known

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
        clock = self._clock if reading.clock == self._id else RemoteClock()
        clock.sample(asked_ms, reading.ms, monotonic_ms())
        self._id, self._clock = reading.clock, clock

    def instant(self, own_ms: float) -> session_pb2.Instant | None:
        """A time of ours, on the service's clock."""
        if not self._clock.known:
            return None
        return session_pb2.Instant(clock=self._id, ms=own_ms + self._clock.offset_ms)

    def since_ms(self, instant: session_pb2.Instant) -> float:
        """0 if it is not known."""
        now = self.instant(monotonic_ms())
        return max(now.ms - instant.ms, 0.0) if now and now.clock == instant.clock else 0.0
