"""Each machine has only its own monotonic clock, so a receiver works out what the sender's reads."""

import time
from collections import deque
from collections.abc import Callable

Clock = Callable[[], float]
_SAMPLES = 32


def monotonic_ms() -> float:
    return time.monotonic() * 1000


class SenderClock:
    """Cristian's method: of the recent round trips, the quickest bounds the offset best.

    The error is at most half of that round trip. Older samples go, since two crystals drift apart.
    """

    def __init__(self, own_ms: Clock) -> None:
        self._own_ms = own_ms
        self._samples: deque[tuple[float, float]] = deque(maxlen=_SAMPLES)
        self._offset_ms = 0.0

    def sample(self, asked_ms: float, sender_ms: float) -> None:
        """The sender's clock read `sender_ms` at some time between our `asked_ms` and now."""
        now_ms = self._own_ms()
        self._samples.append((now_ms - asked_ms, sender_ms - (asked_ms + now_ms) / 2))
        self._offset_ms = min(self._samples)[1]

    def __call__(self) -> float:
        return self._own_ms() + self._offset_ms
