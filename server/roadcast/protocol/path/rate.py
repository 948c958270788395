"""The rate of a path's bottleneck, from how far it spreads packets that were sent back to back."""

from collections import deque
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

INITIAL_KBPS = 300.0
"""Until a burst has been measured. A frame planned for it does little harm on a link of half that."""
_LEAST_KBPS = 16.0
_SAMPLES = 5
"""Their median outvotes two bursts that a busy machine timed wrongly."""
_LEAST_BYTES = 100
_CLOCK_TICK_MS = 0.05
"""Added to each span, so that packets stamped together give a high rate and not an infinite one."""
_DROP_SHARE, _DROP_LATE_MS = 0.7, 12.0
"""One burst is believed alone if it was this much slower than expected, and either found a long queue or
took this much longer over three packets or more."""
_GROWTH = 1.3
"""At most, from one burst to the next: from 150 to 1,000 kbit/s in eight frames."""
_KNEE, _KNEE_GAP_MS = 4.0, 2.0
"""A token bucket ran dry if a burst's last gaps are this many times slower than its first, and this long."""
_POLICED_BURSTS = 150
"""For which the rate is held after a policer showed. Each new try costs about a second of frames."""
_SHAPED_MS = 30_000.0
_SHAPED_ACCELERATION = 0.001
"""Behind a token bucket, bursts that fit it pass at line rate and say nothing. The estimate then grows by
this much more with each burst, so that it overshoots by about a tenth before the bucket runs dry again."""


class Gap(NamedTuple):
    """Between the arrivals of two packets that were sent back to back."""

    size_bytes: int
    """Of the later one."""
    duration_ms: float


def _bytes_per_ms(gaps: Sequence[Gap]) -> float:
    span_ms = max(sum(gap.duration_ms for gap in gaps), 0.0)
    return sum(gap.size_bytes for gap in gaps) / (span_ms + _CLOCK_TICK_MS)


class RateEstimator:
    """Falls at once, and rises over a few frames."""

    def __init__(self) -> None:
        self.bytes_per_ms = INITIAL_KBPS / 8
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        self._burst_ms: float | None = None
        self._before_drop: float | None = None
        self._bottlenecks_ms: deque[float] = deque(maxlen=2)
        self._rising = 0

    @property
    def measured(self) -> bool:
        return bool(self._samples)

    def add(self, gaps: Sequence[Gap], sent_ms: float, *, congested: bool) -> bool:
        """The gaps so far of the burst sent at `sent_ms`; a later call may bring more. True for a drop."""
        size_bytes = sum(gap.size_bytes for gap in gaps)
        if size_bytes < _LEAST_BYTES:
            return False
        sample, fresh = _bytes_per_ms(gaps), sent_ms != self._burst_ms
        if knee := self._rate_after_knee(gaps):
            sample = knee
            if sent_ms not in self._bottlenecks_ms:
                self._bottlenecks_ms.append(sent_ms)
        sample, first = max(sample, _LEAST_KBPS / 8), not self._samples
        if not fresh:
            self._samples.pop()
        self._samples.append(sample)
        self._burst_ms = sent_ms

        late_ms = size_bytes / sample - size_bytes / self.bytes_per_ms
        is_late = congested or (late_ms > _DROP_LATE_MS and len(gaps) > 1)
        if first or (sample < _DROP_SHARE * self.bytes_per_ms and (knee or is_late)):
            self.restart(sample, None if first or knee else self.bytes_per_ms)
            return not first
        if fresh and self._before_drop and sample > _DROP_SHARE * self._before_drop:
            self.restart(min(sample, self._before_drop))  # that was a stall, not a slower link
        elif fresh:
            self._before_drop = None
            self._follow(median_low(self._samples), sent_ms)
        return False

    def limit(self, bytes_per_ms: float, now_ms: float) -> None:
        """No more than this got through, as behind a policer, which drops packets and delays none."""
        self._bottlenecks_ms.extend((now_ms, now_ms))
        self.restart(max(min(bytes_per_ms, self.bytes_per_ms), _LEAST_KBPS / 8))
        self._rising = -_POLICED_BURSTS

    def restart(self, bytes_per_ms: float, before_drop: float | None = None) -> None:
        self._samples.clear()
        self._samples.append(bytes_per_ms)
        self.bytes_per_ms, self._before_drop, self._rising = bytes_per_ms, before_drop, 0

    def _follow(self, median: float, now_ms: float) -> None:
        self._rising = self._rising + 1 if median > self.bytes_per_ms else min(self._rising, 0)
        # One knee may be a link whose rate changed during a burst; two are a token bucket.
        shaped = len(self._bottlenecks_ms) == 2 and now_ms - self._bottlenecks_ms[0] < _SHAPED_MS
        growth = min(1 + _SHAPED_ACCELERATION * max(self._rising, 0), _GROWTH) if shaped else _GROWTH
        self.bytes_per_ms = min(median, growth * self.bytes_per_ms)
        if not shaped:  # after an outage it starts as a new path does, or tiny frames would measure it slowly
            self.bytes_per_ms = max(self.bytes_per_ms, min(INITIAL_KBPS / 8, *list(self._samples)[-2:]))

    @staticmethod
    def _rate_after_knee(gaps: Sequence[Gap]) -> float | None:
        """Two slow gaps are asked for, since a stalled machine makes one. A bucket reorders nothing."""
        if any(gap.duration_ms < -_KNEE_GAP_MS for gap in gaps):
            return None
        if len(gaps) < 3 or min(gap.duration_ms for gap in gaps[-2:]) < _KNEE_GAP_MS:
            return None
        last = _bytes_per_ms(gaps[-1:])
        return last if _bytes_per_ms(gaps[:1]) > _KNEE * max(last, _bytes_per_ms(gaps[-2:-1])) else None
