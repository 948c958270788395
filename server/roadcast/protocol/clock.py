"""Each machine has only its own monotonic clock, so a receiver works out what the sender's reads."""

from collections import deque

_SAMPLES = 32
"""About 13 s of pings. Two crystals drift apart by 1 ms in that time at worst."""


class SenderClock:
    """Cristian's method: of the recent round trips, the quickest bounds the offset best.

    The error is at most half of that round trip.
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)
        self.offset_ms = 0.0
        """The sender's clock less our own."""
        self.error_ms = 0.0
        """Half of the quickest round trip, which is also the path's delay."""

    @property
    def known(self) -> bool:
        return bool(self._samples)

    def sample(self, asked_ms: float, sender_ms: float, now_ms: float) -> None:
        """The sender's clock read `sender_ms` at some time between our `asked_ms` and `now_ms`."""
        self._samples.append((now_ms - asked_ms, sender_ms - (asked_ms + now_ms) / 2))
        round_trip_ms, self.offset_ms = min(self._samples)
        self.error_ms = round_trip_ms / 2
