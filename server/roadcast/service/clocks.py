"""The services take their clock as an argument, so that a test can skew or stop it."""

import time
from collections.abc import Callable

from roadcast.client.clock import monotonic_ms

__all__ = ["Clock", "monotonic_ms", "on_clock", "unix_ms"]

Clock = Callable[[], float]


def unix_ms() -> float:
    return time.time_ns() / 1e6


def on_clock(stamp_ms: float, clock: Clock) -> float:
    """A recent reading of the monotonic clock, as `clock` had it."""
    return stamp_ms if clock is monotonic_ms else stamp_ms + clock() - monotonic_ms()
