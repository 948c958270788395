"""What a sender learns of one receiver's path from the times at which its packets arrive.

The path is modelled as one queue that drains at the bottleneck's rate, followed by a fixed delay. Our own
packets are replayed through that queue to tell when it is free. Whatever they wait beyond that is other
traffic, to which the sender yields. Loss sets the parity, and lowers the rate only when it is extreme.
The fixed delay is the least that any packet took, so the sender must send a short one now and then.
A radio may also serve that queue in grants, or ration its packets.
"""

import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from roadcast.protocol.path.black_hole import SHORT_PACKET_BYTES, BlackHoleDetector
from roadcast.protocol.path.grants import LEAST_PERIOD_MS, Grants, Timed
from roadcast.protocol.path.loss import LossEstimator
from roadcast.protocol.path.rate import INITIAL_KBPS, Gap, RateEstimator
from roadcast.protocol.path.ration import Ration

_LOG_MS, _LOG_LEAST = 4000.0, 128
"""A packet is forgotten once it is this old, and this many are newer."""
_MINIMUM_WINDOW_MS = 10_000.0
"""The least delay is that of the last one or two windows, so that it follows a new route and clock drift."""
_FRAMES = 20
"""Over which waiting is judged: 2 s of a camera."""
_NEW_PACKETS = 64
"""A ration that is found within this many packets has been there from the start."""
_COMPARED = 12
"""The packets of about two frames."""
_WAIT_QUANTILE = 0.8
"""Rarer waits are left to the margin that the planner takes from acknowledgements."""
_CONGESTED_MS = 150.0
"""A loss beside a packet that queued this long is overflow, which more parity would only make worse."""
_LONGEST_RUN = 12
"""A longer run of losses is an outage, which no parity covers, and counts as this many."""
_BREAKER_LOSS, _BREAKER_MS, _BREAKER_RUNS = 0.45, 1000.0, 5
"""Such a loss, over this long and in this many runs, is taken for congestion (RFC 8084)."""
NOISE_MS = 3.0
"""A wait this short may be the machines' own jitter."""
_DRAINING_SHARE, _DRAINED_MS = 0.25, 30.0
"""After a fall in rate, frames get this share of their time until a burst has found the queue this short."""
_BUNCHED_KBPS = 2000.0
"""A packet train that shows more than this may have left in one grant."""
_GRANTED_SHARE = 0.9
"""Of the grants before a deadline. Feedback comes unevenly, and what it displaces waits a whole period."""
_LEAST_QUEUE_MS, _UNKNOWN_QUEUE = 100.0, 2.5
"""A queue that has overflowed is taken to drop what would wait longer than the last packet did, or than this.
Until it has, it is taken to be this many times as long."""


class SentPacket(NamedTuple):
    size_bytes: int
    """With the IP and UDP headers."""
    sent_ms: float
    """Packets with the same time left back to back, and form a burst."""
    starts_frame: bool
    """The burst is a frame's first."""


class Arrival(NamedTuple):
    number: int
    arrived_ms: float | None
    """On the receiver's clock; None for a packet that was lost."""


class SendLog:
    """The recent packets to one destination. The members of a multicast group share one."""

    def __init__(self) -> None:
        self._packets: deque[SentPacket] = deque()
        self.count = 0
        """The number that the next packet gets."""
        self.ration = Ration()
        """It is the sender's radio's, so what one member of a group shows holds for all."""

    def add(self, size_bytes: int, now_ms: float, *, starts_frame: bool = False) -> int:
        self._packets.append(SentPacket(size_bytes, now_ms, starts_frame))
        while len(self._packets) > _LOG_LEAST and self._packets[0].sent_ms < now_ms - _LOG_MS:
            self._packets.popleft()
        self.count += 1
        return self.count - 1

    def get(self, number: int) -> SentPacket | None:
        return self._packets[number - self.count] if 0 < self.count - number <= len(self._packets) else None

    def between(self, first: int, end: int) -> Iterator[SentPacket]:
        newest_first = islice(reversed(self._packets), self.count - end, max(self.count - first, 0))
        return reversed(list(newest_first))


class _WindowedMinimum:
    def __init__(self) -> None:
        self.value = self._present = self._latest = math.inf
        self._ends_ms = -math.inf

    def add(self, value: float, now_ms: float) -> None:
        if now_ms > self._ends_ms:
            self.value, self._present, self._ends_ms = self._present, math.inf, now_ms + _MINIMUM_WINDOW_MS
        self.value, self._present = min(self.value, value), min(self._present, value)
        self._latest = value

    def keep_latest(self) -> None:
        self.value = self._present = self._latest


@dataclass(slots=True)
class _Waits:
    """What one frame waited for other traffic."""

    before_ms: float
    after_ms: float = 0.0
    """As the packets after its first burst found."""


@dataclass(slots=True)
class _Delivered:
    """The packets told of since the one numbered `first`."""

    first: int
    since_ms: float
    packets: int = 0
    lost: int = 0
    runs: int = 0


def _quantile(values: Sequence[float], share: float) -> float:
    return sorted(values)[int(share * (len(values) - 1))] if values else 0.0


class PathEstimator:
    def __init__(self, log: SendLog | None = None) -> None:
        """`log` is of datagrams. Without one it times a stream's messages, which are not packets."""
        self.log, self._of_datagrams = log or SendLog(), log is not None
        self.losses, self.black_hole = LossEstimator(), BlackHoleDetector()
        self.grants, self.ration = Grants(), self.log.ration
        self.wait_ms = 0.0
        """What a frame should expect to wait for other traffic."""
        self.contention_ms = 0.0
        """How long other traffic holds the path just before and after a frame, our own feedback included."""
        self.squeeze_ms = 0.0
        """What the last frames waited both before and after their first burst: the path has no idle time."""
        self._rate = RateEstimator()
        self._forward, self._back = _WindowedMinimum(), _WindowedMinimum()
        self._waits: deque[_Waits] = deque(maxlen=_FRAMES)
        self._gaps: list[Gap] = []
        self._delivered: _Delivered | None = None
        self._goodputs: deque[float] = deque(maxlen=3)
        """In bytes a millisecond, over the last periods of the breaker."""
        self._reported = self.log.count - 1
        self._newest: tuple[int, float, SentPacket] | None = None
        """The number, time of arrival and record of the last packet known to have arrived."""
        self._lost_run, self._draining, self._overflowed = 0, False, False
        self._is_new, self._dropped_at = True, 0
        """How many packets had been sent when the rate was last seen to fall."""
        self._replayed, self._free_ms = self.log.count, -math.inf

    @property
    def measured(self) -> bool:
        return (self._rate.measured and not self.doubted) or bool(self.grants.period_ms)

    @property
    def doubted(self) -> bool:
        """A grant sends a burst at once, however slow the link. So a high rate is not believed until there
        has been time to see grants, unless the round trip is too short for them."""
        bunched = self._of_datagrams and 8 * self._rate.bytes_per_ms > _BUNCHED_KBPS
        return bunched and not self.grants.watched and 2 * self.delay_ms > LEAST_PERIOD_MS

    @property
    def frames_measured(self) -> int:
        return len(self._waits)

    @property
    def bytes_per_ms(self) -> float:
        if self.grants.period_ms:
            return self.grants.bytes_per_ms
        return INITIAL_KBPS / 8 if self.doubted else self._rate.bytes_per_ms

    @property
    def rate_kbps(self) -> float:
        return 8 * self.bytes_per_ms

    @property
    def sustained_kbps(self) -> float:
        """For showing to people. Wi-Fi holds a frame's packets and delivers them at once, so the time for
        which a bunch was held counts as time on the link."""
        if self.grants.period_ms:
            return min(self.rate_kbps, 8 * max(self.grants.carried, default=math.inf))
        if self.rate_kbps < _BUNCHED_KBPS:
            return self.rate_kbps
        sizes, times_ms = Counter[float](), dict[float, float]()
        for each in self.grants.packets:
            sizes[each.sent_ms] += each.size_bytes
            times_ms[each.sent_ms] = each.arrived_ms - each.sent_ms - self._forward.value - NOISE_MS
        rates = [8 * size / max(times_ms[burst], 1e-3) for burst, size in sizes.most_common(_COMPARED // 4)]
        return min(self.rate_kbps, max(rates, default=math.inf))

    @property
    def loss(self) -> float:
        return self.losses.loss

    @property
    def delay_ms(self) -> float:
        """One way, with the queue empty. Without `observe_return`, arrivals must be on our own clock."""
        forward_ms, back_ms = self._forward.value, self._back.value
        if math.isinf(forward_ms):
            return 0.0
        return max(forward_ms if math.isinf(back_ms) else (forward_ms + back_ms) / 2, 0.0)

    @property
    def least_ms(self) -> tuple[float, float]:
        """The least time there and back, each from one clock to the other."""
        return self._forward.value, self._back.value

    @property
    def present_delay_ms(self) -> float:
        """The same, by the last few packets alone. It shows a longer route, or a standing queue, at once."""
        recent = islice(reversed(self.grants.packets), _COMPARED // 2)
        least_ms = min((each.arrived_ms - each.sent_ms - self._forward.value for each in recent), default=0.0)
        return self.delay_ms + max(least_ms - self.grants.period_ms, 0.0)

    @property
    def queue_ms(self) -> float:
        """What the last packet that was told of spent on the bottleneck and before it."""
        return self._newest[1] - self._newest[2].sent_ms - self._forward.value if self._newest else 0.0

    @property
    def congested(self) -> bool:
        """Whether that packet waited so long that the link may have stalled, whatever its usual rate."""
        return self.queue_ms > _CONGESTED_MS + self.grants.period_ms

    def unreported_ms(self, now_ms: float, packets: int = 1) -> float:
        """How long ago the last of the first `packets` packets left that the receiver has not told of."""
        number = self._reported + packets
        if number >= self.log.count:
            return 0.0
        packet = self.log.get(number)
        return now_ms - packet.sent_ms if packet else math.inf

    def overtaken_ms(self, other: "PathEstimator") -> float:
        """How much longer a recent packet took than one on the other path that overtook it.

        Packets with the same time of sending have no known order, so neither can overtake the other.
        """
        mine, others = (list(islice(reversed(path.grants.packets), _COMPARED)) for path in (self, other))
        return max(
            (
                (slow.arrived_ms - quick.arrived_ms) + (quick.sent_ms - slow.sent_ms)
                for quick in others
                for slow in mine
                if slow.sent_ms < quick.sent_ms and quick.arrived_ms + NOISE_MS < slow.arrived_ms
            ),
            default=0.0,
        )

    def observe_return(self, sent_ms: float, now_ms: float) -> None:
        """A message came that left at `sent_ms` on the receiver's clock. The two clocks' offset cancels."""
        self._back.add(now_ms - sent_ms, now_ms)
        self._check_clocks()

    def observe(self, arrivals: Sequence[Arrival]) -> None:
        """In the order of sending. Packets may be left out, and those already told of are passed over."""
        starts: list[tuple[int, float, SentPacket, tuple[int, float, SentPacket] | None]] = []
        for number, arrived_ms in arrivals:
            if number <= self._reported or (packet := self.log.get(number)) is None:
                continue
            self._reported, earlier = number, self._newest
            if arrived_ms is None:
                self._lost_run += 1
                self.black_hole.lost(packet.size_bytes, packet.sent_ms)
                continue
            if self.black_hole.arrived(packet.size_bytes, packet.sent_ms):
                self._delivered = None  # those losses were no sign of congestion
            skipped = self.log.between(earlier[0] + 1, number) if earlier and earlier[0] < number - 1 else ()
            skipped_bytes = sum(each.size_bytes for each in skipped)
            self.grants.add(Timed(packet.sent_ms, arrived_ms, packet.size_bytes, skipped_bytes))
            gap = (
                Gap(packet.size_bytes, arrived_ms - earlier[1])
                if earlier and earlier[0] == number - 1
                else None
            )
            if gap and earlier and self._of_datagrams:
                ahead_ms = max(
                    gap.duration_ms / 2, self.queue_ms - NOISE_MS
                )  # the earlier one was still queued
                if packet.sent_ms < earlier[2].sent_ms + ahead_ms or gap.duration_ms < self.ration.slot_ms:
                    self.ration.add(number, gap)
            if not earlier or earlier[2].sent_ms != packet.sent_ms:
                self._measure_burst()
                self._gaps = []
                starts.append((number, arrived_ms, packet, earlier))
            elif gap:
                self._gaps.append(gap)
            self._count_loss(number, arrived_ms, packet)
            self._newest = number, arrived_ms, packet
        self._measure_burst()
        if self.ration.slot_ms and self._is_new:  # its waits were for slots, and its packets too short
            self._rate.restart(SHORT_PACKET_BYTES / self.ration.slot_ms)
            self._waits, self._draining = deque([_Waits(0.0)], maxlen=_FRAMES), False
        self._is_new &= not self.ration.slot_ms and self._reported < _NEW_PACKETS
        guess = min(self._rate.bytes_per_ms, INITIAL_KBPS / 8)
        if starts and self._of_datagrams and self.grants.fit(self._forward.value, self.ration.slot_ms, guess):
            self._waits, self._draining = deque([_Waits(0.0)], maxlen=_FRAMES), False  # they were for grants
        # Only now, as a burst's own rate is needed to tell its time on the link from its wait.
        for start in starts:
            self._measure_wait(*start)
        self._check_clocks()
        if self._newest:
            self._replayed, self._free_ms = self._newest[0] + 1, self._newest[1] - self._forward.value
        if starts and self._waits:
            before = [each.before_ms for each in self._waits]
            self.wait_ms = max(_quantile(before, _WAIT_QUANTILE), min(before[-2:]))
            self.contention_ms = _quantile([each.before_ms + each.after_ms for each in self._waits], 0.7)
            self.squeeze_ms = min(*before[-2:], max(each.after_ms for each in list(self._waits)[-2:]))

    def free_ms(self) -> float:
        """When all that was sent will have left the bottleneck."""
        if self._replayed < self.log.count:
            self._free_ms = self._replay(self._free_ms, self._replayed, self.log.count)
            self._replayed = self.log.count
        return self._free_ms

    def arrival_ms(self, size_bytes: float, start_ms: float) -> float:
        """When the last of these bytes would arrive if they were sent at `start_ms`."""
        carried_ms = self._begins_ms(start_ms) + size_bytes / self.bytes_per_ms
        return self.grants.next_ms(max(carried_ms, start_ms)) + self.delay_ms

    def air_ms(self, start_ms: float, due_ms: float) -> float:
        """How long an idle path has for bytes that are sent at `start_ms` and must arrive by `due_ms`."""
        return self.grants.last_ms(due_ms - self.delay_ms) - self.grants.last_ms(start_ms)

    def bytes_by(self, start_ms: float, due_ms: float) -> float:
        """How many bytes, sent at `start_ms`, would arrive by `due_ms`."""
        airtime_ms = max(self.grants.last_ms(due_ms - self.delay_ms) - self._begins_ms(start_ms), 0.0)
        share = _DRAINING_SHARE if self._draining else _GRANTED_SHARE if self.grants.period_ms else 1
        return airtime_ms * self.bytes_per_ms * share

    def chance_by(self, size_bytes: float, start_ms: float, due_ms: float) -> float:
        """That they would, if none is lost: the share of recent frames that waited little enough."""
        spare_ms = due_ms - self.arrival_ms(size_bytes, start_ms) + self.wait_ms
        if not self._waits:
            return float(spare_ms >= 0)
        return sum(each.before_ms <= spare_ms + NOISE_MS for each in self._waits) / len(self._waits)

    def _begins_ms(self, start_ms: float) -> float:
        return max(self.grants.last_ms(start_ms), self.free_ms()) + self.wait_ms

    def _check_clocks(self) -> None:
        """A round trip of less than no time means that a clock has stepped: earlier delays are void."""
        if self._forward.value + (0 if math.isinf(self._back.value) else self._back.value) < -NOISE_MS:
            self._forward.keep_latest()
            self._back.keep_latest()
            self._waits = deque([_Waits(0.0)], maxlen=_FRAMES)
            self.grants = Grants()
            self._newest, self._gaps, self._free_ms = None, [], -math.inf

    def _replay(self, free_ms: float, first: int, end: int) -> float:
        bytes_per_ms = self.bytes_per_ms
        longest_ms = max(self.queue_ms, _LEAST_QUEUE_MS) * (1 if self._overflowed else _UNKNOWN_QUEUE)
        for packet in self.log.between(first, end):
            if free_ms < packet.sent_ms + longest_ms:
                carried_ms = (
                    max(free_ms, self.grants.last_ms(packet.sent_ms)) + packet.size_bytes / bytes_per_ms
                )
                free_ms = max(carried_ms, free_ms + self.ration.slot_ms)
        return free_ms

    def _measure_burst(self) -> None:
        if self.grants.period_ms:
            return
        before = self.bytes_per_ms
        gaps = [self.ration.for_rate(each, before) for each in self._gaps]
        sent_ms = self._newest[2].sent_ms if self._newest else 0.0
        dropped = self._rate.add(gaps, sent_ms, congested=self.congested)
        self._draining &= self.bytes_per_ms < 1.4 * before  # unless the fall was taken back
        if dropped:
            self._draining, self._dropped_at = True, self.log.count
            self._waits = deque([_Waits(0.0)], maxlen=_FRAMES)  # they were judged against the old rate

    def _measure_wait(
        self,
        number: int,
        arrived_ms: float,
        packet: SentPacket,
        earlier: tuple[int, float, SentPacket] | None,
    ) -> None:
        """For the first packet of a burst that arrived."""
        self._forward.add(arrived_ms - packet.sent_ms, packet.sent_ms)
        base_ms, first = self._forward.value, max(number - _LOG_LEAST // 4, earlier[0] + 1 if earlier else 0)
        expected_ms = self._replay(earlier[1] - base_ms if earlier else -math.inf, first, number + 1)
        # A little feedback is enough to push a packet into the next grant, which is no sign of a crowd.
        wait_ms = max(arrived_ms - base_ms - self.grants.next_ms(expected_ms) - self.grants.period_ms, 0.0)
        if self._draining:
            on_link_ms = packet.size_bytes / self.bytes_per_ms
            queued_ms = arrived_ms - packet.sent_ms - base_ms - on_link_ms
            self._draining = number < self._dropped_at or queued_ms > _DRAINED_MS
        elif packet.starts_frame:
            self._waits.append(_Waits(wait_ms))
        elif self._waits:
            self._waits[-1].after_ms = max(self._waits[-1].after_ms, wait_ms)

    def _count_loss(self, number: int, arrived_ms: float, packet: SentPacket) -> None:
        run, self._lost_run = self._lost_run, 0
        delay_ms = arrived_ms - packet.sent_ms
        if run and self._newest:
            delay_ms = max(delay_ms, self._newest[1] - self._newest[2].sent_ms)
        if delay_ms - self._forward.value >= _CONGESTED_MS:
            self._delivered, self._overflowed = None, self._overflowed or run > 1
            return
        self._overflowed &= self._draining
        self.losses.add(min(run, _LONGEST_RUN))

        self._check_breaker(number, packet.sent_ms, run)

    def _check_breaker(self, number: int, sent_ms: float, lost_before: int) -> None:
        seen = self._delivered = self._delivered or _Delivered(number, sent_ms)
        seen.packets, seen.lost = seen.packets + 1 + lost_before, seen.lost + lost_before
        seen.runs += lost_before > 0
        if (span_ms := sent_ms - seen.since_ms) < _BREAKER_MS:
            return
        sent_bytes = sum(each.size_bytes for each in self.log.between(seen.first, number))
        self._goodputs.append(sent_bytes * (1 - seen.lost / seen.packets) / span_ms)
        if seen.runs >= _BREAKER_RUNS and seen.lost > _BREAKER_LOSS * max(seen.packets, 4 * _LONGEST_RUN):
            self._rate.limit(max(self._goodputs), sent_ms)
        self._delivered = None
