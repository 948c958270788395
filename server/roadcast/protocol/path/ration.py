"""Notices a radio that rations packets and not bytes, as 802.11p does under congestion (ETSI TS 102 687)."""

import math
from collections import deque

from roadcast.protocol.path.rate import Gap

_LEAST_SLOT_MS = 8.0
"""A shorter ration lets a camera's frame have more packets than it wants."""
_ALIKE = 1.15
"""Gaps within this factor are one slot, and a gap shorter by its square disproves the ration."""
_UNLIKE_SIZES, _GAPS = 2, 32


class Ration:
    """Its mark is that short and long packets keep the same distance, and that none comes sooner."""

    def __init__(self) -> None:
        self.slot_ms = 0.0
        """The least time from one packet to the next; 0 for a link that counts bytes alone."""
        self._gaps: deque[Gap] = deque(maxlen=_GAPS)
        self._newest = -1

    def add(self, number: int, gap: Gap) -> None:
        """Between this packet and the one before it. Several receivers may tell of one."""
        if number <= self._newest:
            return
        self._newest = number
        self._gaps.append(gap)
        if gap.duration_ms * _ALIKE**2 < self.slot_ms:
            self.slot_ms = 0.0
        elif (
            not self.slot_ms and (least_ms := min(each.duration_ms for each in self._gaps)) >= _LEAST_SLOT_MS
        ):
            sizes = [each.size_bytes for each in self._gaps if each.duration_ms < _ALIKE * least_ms]
            if len(sizes) > 2 and max(sizes) > _UNLIKE_SIZES * min(sizes):
                self.slot_ms = least_ms

    def for_rate(self, gap: Gap, bytes_per_ms: float) -> Gap:
        """A packet that took one slot might have been longer, so it can only raise the rate."""
        if not 0 < gap.duration_ms < math.sqrt(_ALIKE) * self.slot_ms:
            return gap
        return Gap(gap.size_bytes, min(gap.size_bytes / bytes_per_ms, gap.duration_ms / _ALIKE))
