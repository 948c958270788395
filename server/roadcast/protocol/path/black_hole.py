"""Notices a path that drops long packets in silence, as a tunnel can (RFC 8899, 4.3)."""

import math

SHORT_PACKET_BYTES = 576
"""With headers. Every IPv4 host must take this much."""
_STRIKES = 3
"""To be wrong costs only the headers of twice as many packets, until the next long one has passed."""


class BlackHoleDetector:
    """A strike is a burst of long packets that was lost whole, with a shorter packet arriving after it.

    An outage of any length is thus one strike. A packet that arrives clears the strikes of its size or less.
    """

    def __init__(self) -> None:
        self._strikes_bytes: list[int] = []
        self._suspect_bytes = 0
        self._passed = -math.inf, 0
        """When the last packet to arrive was sent, and its size."""

    @property
    def found(self) -> bool:
        return len(self._strikes_bytes) >= _STRIKES

    def lost(self, size_bytes: int, sent_ms: float) -> None:
        if size_bytes > SHORT_PACKET_BYTES and (sent_ms, size_bytes) > self._passed:
            self._suspect_bytes = size_bytes

    def arrived(self, size_bytes: int, sent_ms: float) -> bool:
        """True if that has just shown the black hole."""
        known = self.found
        if self._suspect_bytes or self._strikes_bytes:
            strikes = (each for each in (*self._strikes_bytes, self._suspect_bytes) if each > size_bytes)
            self._strikes_bytes = sorted(strikes)[:_STRIKES]
        self._suspect_bytes, self._passed = 0, (sent_ms, size_bytes)
        return self.found and not known
