"""A scheduled radio, as LTE, 5G and C-V2X are, sends what has gathered in one bunch at each grant.

The spacing of its packets says nothing of its rate, and their wait is not other traffic's doing. A grant is
taken to carry what a smooth link would have in the period before it, so the rest of a path's model holds.
"""

import cmath
import math
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_PACKETS, _LEAST_BURSTS = 64, 10
"""A period is sought in this many packets, once they were sent at this many different times."""
BUNCH_MS, LEAST_PERIOD_MS = 3.0, 6.0
"""Packets this near came by one grant. Grants more frequent than the second are as good as a smooth link."""
_MOST_UNUSED = 4
"""The shortest gap between two bunches may span this many periods."""
_FOUND, _KEPT = 0.93, 0.85
"""How well arrivals must keep to the period, from 0 for random times to 1: to believe it, and to go on."""
_HELD_SHARE, _HELD_PERIODS = 1 / 8, 1 / 3
"""This share of the packets must have waited this long. Otherwise the rhythm may be the camera's own."""
_RUN_MS = 200.0
"""A busy spell is judged in parts of this length, so that a change of rate shows."""
_SPELLS = 32
_GAIN = 0.5
_FIRST_GAIN = 1.3
"""Until a grant has been full, it is taken to hold this much more than it has carried. Frames leave about
15% of it free, so they grow by a tenth with each round trip."""
_WELL_USED, _ACCELERATION, _MOST_GROWTH = 0.6, 0.002, 0.3
"""A grant that is well used and never full may be larger. The rate then grows by this much more each time, so
that it overshoots by about a tenth."""


class Timed(NamedTuple):
    sent_ms: float
    arrived_ms: float
    """On the receiver's clock."""
    size_bytes: int
    skipped_bytes: int = 0
    """Of the packets just before it that were lost, or not told of. They took part of some grant too."""


class Grants:
    """Times are on the sender's clock, and are those at which packets leave the radio."""

    def __init__(self) -> None:
        self.period_ms = 0.0
        """0 while the path shows no schedule."""
        self.bytes_per_ms = 0.0
        self.carried: deque[float] = deque(maxlen=_SPELLS)
        """The rates of the last busy spells. `bytes_per_ms` is raised beyond these, to find the limit."""
        self.packets: deque[Timed] = deque(maxlen=_PACKETS)
        self._phase_ms = self._base_ms = 0.0
        self._watched, self._was_full, self._unsure_bytes = False, False, 0
        self._run_ms, self._run_bytes, self._run_filled, self._unfilled = 0.0, 0, False, 0

    @property
    def watched(self) -> bool:
        """Whether enough packets have been timed to show a schedule."""
        self._watched = self._watched or len({each.sent_ms for each in self.packets}) >= _LEAST_BURSTS
        return self._watched

    def next_ms(self, time_ms: float) -> float:
        """The first grant from this time on. Without a schedule, any time is one."""
        if not self.period_ms or math.isinf(time_ms):
            return time_ms
        return time_ms + (self._phase_ms - self._base_ms - time_ms) % self.period_ms

    def last_ms(self, time_ms: float) -> float:
        return self.next_ms(time_ms) - self.period_ms

    def add(self, packet: Timed) -> None:
        if self.period_ms:
            self._measure(self.packets[-1], packet)
        self.packets.append(packet)

    def fit(self, base_ms: float, slot_ms: float, bytes_per_ms: float) -> bool:
        """`base_ms` is the least time that a packet has taken. True if a schedule was found just now.

        Rationed packets keep a rhythm too, which is no schedule.
        """
        self._base_ms, before_ms, self.period_ms = base_ms, self.period_ms, 0.0
        waits_ms = sorted((each.arrived_ms - each.sent_ms - base_ms for each in self.packets), reverse=True)
        longest_ms = waits_ms[int(_HELD_SHARE * len(waits_ms))] / _HELD_PERIODS if waits_ms else 0.0
        if slot_ms or not self.watched:
            return False
        times_ms = [each.arrived_ms for each in self.packets]
        gaps_ms = sorted(
            later - earlier for earlier, later in pairwise(times_ms) if later > earlier + BUNCH_MS
        )
        guesses_ms = [gap / count for gap in gaps_ms[1:2] for count in range(1, _MOST_UNUSED + 1)]
        for guess_ms in (before_ms, *(each for each in guesses_ms if each <= max(longest_ms, before_ms))):
            if guess_ms < LEAST_PERIOD_MS:
                continue
            period_ms = _refined(guess_ms, gaps_ms)
            turns = sum(cmath.rect(1, math.tau * (each - times_ms[-1]) / period_ms) for each in times_ms)
            if abs(turns) >= len(times_ms) * (_KEPT if guess_ms == before_ms else _FOUND):
                self.period_ms = period_ms
                self._phase_ms = times_ms[-1] + period_ms * cmath.phase(turns) / math.tau
                break
        if found := bool(self.period_ms and not before_ms):
            self._start(bytes_per_ms)
        return found

    def _start(self, bytes_per_ms: float) -> None:
        """From a guess, which the packets so far correct."""
        first, self.bytes_per_ms = self.packets[0], bytes_per_ms
        self._run_ms, self._run_bytes = self.last_ms(first.sent_ms), first.size_bytes
        for earlier, packet in pairwise(self.packets):
            self._measure(earlier, packet)

    def _measure(self, earlier: Timed, packet: Timed) -> None:
        """A busy spell's grants carried all that has arrived, and not the packet that they left behind."""
        if packet.arrived_ms - earlier.arrived_ms > self.period_ms / 2:
            left_ms = earlier.arrived_ms - self._base_ms
            span_ms = self.period_ms * max(round((left_ms - self._run_ms) / self.period_ms), 1)
            filled = packet.sent_ms < left_ms - BUNCH_MS / 2
            least, rate = self._run_bytes / span_ms, self.bytes_per_ms
            self.carried.append(least)
            most_bytes = self._run_bytes + self._unsure_bytes + packet.skipped_bytes + packet.size_bytes
            most = most_bytes / span_ms if filled else math.inf
            self.bytes_per_ms += _GAIN * (min(max(rate, least), most) - rate)
            if most < rate:
                self._unfilled, self._was_full = 0, True
            elif not (filled or self._run_filled) and self._run_bytes > _WELL_USED * rate * span_ms:
                self._unfilled += 1
                grown = self.bytes_per_ms * (1 + min(_ACCELERATION * self._unfilled, _MOST_GROWTH))
                self.bytes_per_ms = grown if self._was_full else max(grown, _FIRST_GAIN * least)
            self._run_filled = filled
            if not filled or span_ms >= _RUN_MS:
                self._run_ms = left_ms if filled else self.last_ms(packet.sent_ms + BUNCH_MS / 2)
                self._run_bytes, self._unsure_bytes = packet.size_bytes, packet.skipped_bytes
                return
        self._run_bytes += packet.skipped_bytes + packet.size_bytes


def _refined(period_ms: float, gaps_ms: Sequence[float]) -> float:
    """The gaps come shortest first, so that the period is known well before a long one is counted."""
    total_ms, periods = 0.0, 0
    for gap_ms in gaps_ms:
        total_ms, periods = total_ms + gap_ms, periods + round(gap_ms / period_ms)
        period_ms = total_ms / periods if periods > _MOST_UNUSED else period_ms
    return period_ms
