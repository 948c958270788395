"""The packets to one destination, a receiver or the group: their pacing, and their repair."""

import math
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from roadcast.protocol.datagram import downlink
from roadcast.protocol.datagram.erasure import ShardEncoder, ShardLayout
from roadcast.protocol.datagram.redundancy import PacketSizes
from roadcast.protocol.datagram.sealing import ENVELOPE, Seal, seal
from roadcast.protocol.datagram.uplink import Want
from roadcast.protocol.datagram.wire import IP_UDP_BYTES, MAX_DATAGRAM_BYTES
from roadcast.protocol.path.black_hole import SHORT_PACKET_BYTES
from roadcast.protocol.path.estimator import PathEstimator, SendLog
from roadcast.protocol.path.fair_share import FairShare
from roadcast.protocol.route import Address

_BURST_MS, _BURST_BYTES = 45.0, 64_000
"""The most that is put into the network's queue at once. A frame that fits leaves back to back, which is
what lets its receivers measure the path; a longer one follows in halves of this."""
_IDLE_MS, _STALLED_MS = 400.0, 80.0
"""Between paddings: on an idle path, and on one that seems far behind and may only have dropped its queue."""
_UNHEARD_MS = 300.0
"""Under the time between paddings, so that replies go on."""
HOPELESS_MS = 100.0
"""A frame is given up if it would arrive this long after it is due."""
_REPAIRABLE_MS, _MOST_FRAMES = 1500.0, 256
_MOST_OVERHANG = 1.25
"""A shard grows by no more than this to take in one of its reference's."""
_IN_FLIGHT_SLACK_MS = 8.0
_LONG_PACKET_GAP_MS = 10_000.0
"""Between the paddings that try whether long packets pass again. They take 1 kbit/s."""


class TimeBucket:
    """A token bucket of time on the link."""

    def __init__(self, share: float, depth_ms: float) -> None:
        self._share, self._depth_ms, self._full_ms = share, depth_ms, -math.inf

    def take(self, airtime_ms: float, now_ms: float) -> bool:
        """A full bucket allows anything up to twice its depth, or a slow link could repair nothing."""
        used_ms = max(self._full_ms - now_ms, 0.0) * self._share
        if used_ms + airtime_ms > self._depth_ms * (1 if used_ms else 2):
            return False
        self._full_ms = now_ms + (used_ms + airtime_ms) / self._share
        return True


@dataclass(eq=False)
class SentFrame:
    number: int
    layers: int
    layout: ShardLayout
    encoder: ShardEncoder
    planned: int
    receivers: Collection[str]
    due_ms: float
    kept: bool
    """Later frames may be predicted from it, so it is worth repairing past its deadline."""
    droppable: bool
    """It was planned to be in time, and its depth was not asked for."""
    reference: "SentFrame | None"
    sent_ms: float
    arrivals_ms: list[float] = field(default_factory=list)
    """When each shard that was queued should arrive; infinite until it leaves."""
    refused: set[str] = field(default_factory=set)


class _Queued(NamedTuple):
    message: downlink.Message
    kind: str
    frame: SentFrame | None = None
    starts_frame: bool = False


@dataclass
class SenderCounts:
    datagrams: Counter[str] = field(default_factory=Counter)
    """Sent as `data`, `parity`, `repair` or `control`, or received as `feedback`."""
    size_bytes: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)

    def add(self, kind: str, datagram: bytes) -> None:
        self.datagrams[kind] += 1
        self.size_bytes[kind] += len(datagram) + IP_UDP_BYTES


class Flow:
    def __init__(self, number: int, with_seal: Seal, address: Address, counts: SenderCounts) -> None:
        self.number, self.seal, self.address = number, with_seal, address
        self.log, self.fair_share = SendLog(), FairShare()
        self.path = PathEstimator(self.log)
        """That of its slowest covered receiver."""
        self.calmest_path = self.path
        """That which waits least. Other traffic delays all receivers, and a poor path only one."""
        self.feedback_interval_ms = 0.0
        self.sent_ms = self.frame_ms = -math.inf
        """When its last packet left, and when its last frame or packet train did."""
        self.short_packets = False
        """Long ones do not reach one of its receivers."""
        self.queued_bytes = 0
        self.frames: dict[int, SentFrame] = {}
        """By the low two bytes of their numbers."""
        self._counts, self._padded_ms, self._long_ms = counts, -math.inf, -math.inf
        self._queue: deque[_Queued] = deque()
        self._trailers: deque[_Queued] = deque()
        self._repairs, self._weak_repairs = TimeBucket(0.25, 100.0), TimeBucket(0.02, 50.0)
        """The second is for uncovered receivers, whose repairs take only the time that frames leave idle."""

    @property
    def sizes(self) -> PacketSizes:
        around = ENVELOPE.size + self.seal.overhead_bytes
        most_bytes = SHORT_PACKET_BYTES - IP_UDP_BYTES if self.short_packets else MAX_DATAGRAM_BYTES
        most_width = (most_bytes - around - downlink.LONGEST_SHARD_HEADER_BYTES) // 2 * 2
        least_bytes = int(self.path.ration.slot_ms * self.path.bytes_per_ms)
        return PacketSizes(IP_UDP_BYTES + around + downlink.SHARD_HEADER_BYTES, most_width, least_bytes)

    @property
    def busy(self) -> bool:
        return bool(self._queue or self._trailers)

    def behind_ms(self, now_ms: float) -> float:
        """When all that it was given will have left. A radio that rations packets reaches one hop, so a long
        delay there is a standing queue."""
        path = self.path
        standing_ms = 2 * path.delay_ms if path.ration.slot_ms else 0.0
        return max(path.free_ms(), now_ms) + standing_ms + self.queued_bytes / path.bytes_per_ms

    def awaits_report(self, now_ms: float) -> bool:
        """Whether replies should pause. The last two may be in a queue, which more would only prolong."""
        unheard = not self.frames and self.path.unreported_ms(now_ms, 2) > 0
        return unheard and now_ms < self.sent_ms + _UNHEARD_MS

    def send_frame(self, frame: SentFrame, packets: int, *, probe: bool) -> None:
        """The first `packets` leave at once. The rest of those planned follow when the path has drained, and
        so find what other traffic came meanwhile; if there are none, `probe` sends a padding to do that."""
        for trailer in self._trailers:
            if trailer.frame and isinstance(trailer.message, downlink.Shard):
                trailer.frame.arrivals_ms[trailer.message.position] = -math.inf
        for position in range(packets):
            self._push(self._shard(frame, "data" if position < frame.layout.needed else "parity", True))
        self._queue[-1] = self._mixed(self._queue[-1], frame)
        self._trailers = deque(self._shard(frame, "parity") for _ in range(packets, frame.planned))
        overdue = frame.sent_ms > self._padded_ms + _IDLE_MS
        if ((probe and not self._trailers) or overdue) and not self.path.grants.period_ms:
            self._trailers.append(_Queued(downlink.Padding(), "control"))
        if not self.short_packets:
            self._long_ms = frame.sent_ms
        elif frame.sent_ms > self._long_ms + _LONG_PACKET_GAP_MS:
            self._long_ms = frame.sent_ms
            longest = MAX_DATAGRAM_BYTES - ENVELOPE.size - self.seal.overhead_bytes - 1
            self._push(_Queued(downlink.Padding(longest), "control"))
        self.frames.pop(frame.number & 0xFFFF, None)
        self.frames[frame.number & 0xFFFF], self.frame_ms = frame, frame.sent_ms

    def send_train(self, packets: int, size_bytes: int, now_ms: float) -> None:
        """A short packet at its start gives the path's least delay, and one at its end shows a ration."""
        for each in (0, *[size_bytes] * packets, 0):
            self._push(_Queued(downlink.Padding(each), "control"))
        self.frame_ms = now_ms

    def repair(self, want: Want, receiver: str, now_ms: float, *, covered: bool) -> int | None:
        """How many more shards it is sent; None if the frame is given up for this receiver.

        Any new shard mends any loss, so what is on its way to another receiver counts for this one too.
        """
        frame, path = self.frames[want.frame], self.path
        asked_ms = now_ms - path.delay_ms - path.grants.period_ms - _IN_FLIGHT_SLACK_MS
        missing = (
            frame.layout.needed - want.held - sum(each > asked_ms for each in frame.arrivals_ms[want.seen :])
        )
        if receiver in frame.refused or (frame.reference and receiver in frame.reference.refused):
            return None
        if missing <= 0:
            return 0
        size_bytes = missing * self.sizes.cost_bytes(frame.layout.width)
        in_time = covered and path.arrival_ms(size_bytes, now_ms) <= frame.due_ms
        bucket = self._repairs if covered else self._weak_repairs
        useful = frame.kept or want.held < frame.layout.base_needed
        if len(frame.arrivals_ms) + missing > frame.layout.most_shards or not (
            in_time or (useful and bucket.take(size_bytes / path.bytes_per_ms, now_ms))
        ):
            return None
        shards = [self._shard(frame, "repair") for _ in range(missing)]
        for queued in reversed(shards) if covered else shards:
            self._push(queued, first=covered)
        return missing

    def drop_hopeless(self, now_ms: float) -> list[SentFrame]:
        """After a fall in rate, stops sending the frames that were planned for the old one."""
        ends_ms, free_ms = dict[SentFrame, float](), max(self.path.free_ms(), now_ms)
        for queued in self._queue:
            free_ms += self._size_of(queued) / self.path.bytes_per_ms
            if queued.frame and queued.frame.droppable and queued.kind == "data":
                ends_ms[queued.frame] = free_ms
        dropped = [
            frame for frame, ms in ends_ms.items() if ms > max(frame.due_ms, frame.sent_ms) + HOPELESS_MS
        ]
        if dropped:
            self._queue = deque(each for each in self._queue if each.frame not in dropped)
            self._trailers = deque(each for each in self._trailers if each.frame not in dropped)
            self.queued_bytes = sum(map(self._size_of, self._queue))
            for frame in dropped:
                frame.arrivals_ms = [each if math.isfinite(each) else -math.inf for each in frame.arrivals_ms]
        return dropped

    def forget_old(self, now_ms: float) -> None:
        while self.frames:
            number, oldest = next(iter(self.frames.items()))
            left_ms = max(oldest.sent_ms, oldest.arrivals_ms[oldest.layout.needed - 1])
            if left_ms > now_ms - _REPAIRABLE_MS and len(self.frames) <= _MOST_FRAMES:
                return
            self.frames.pop(number).reference = None

    def clear(self) -> None:
        self._queue.clear()
        self._trailers.clear()
        self.frames.clear()
        self.queued_bytes = 0

    def release_ms(self) -> float:
        """When the next burst may begin."""
        if self._queue:
            return self.path.free_ms() - self._burst_ms() / 2
        return self.path.free_ms() if self._trailers else math.inf

    def padding_ms(self, now_ms: float) -> float:
        if self.path.free_ms() <= now_ms + 2 * _BURST_MS:
            return self._padded_ms + _IDLE_MS / 2 if self.path.grants.period_ms else self.sent_ms + _IDLE_MS
        tenth_of_the_rate_ms = 10 * self.sizes.cost_bytes(0) / self.path.bytes_per_ms
        return self.sent_ms + max(_STALLED_MS, tenth_of_the_rate_ms)

    def release(self, now_ms: float) -> bytes | None:
        """The next packet of a burst that has begun, if it has room for one."""
        if self._queue and self.path.free_ms() < now_ms + self._burst_ms():
            queued = self._queue.popleft()
            self.queued_bytes -= self._size_of(queued)
        elif self._trailers and not self._queue and self.path.free_ms() <= now_ms:
            queued = self._trailers.popleft()
        else:
            return None
        datagram = self.write(queued.message, now_ms, queued.kind, starts_frame=queued.starts_frame)
        if queued.frame and isinstance(queued.message, downlink.Shard):
            queued.frame.arrivals_ms[queued.message.position] = self.path.arrival_ms(0, now_ms)
        return datagram

    def write(
        self, message: downlink.Message, now_ms: float, kind: str = "control", *, starts_frame: bool = False
    ) -> bytes:
        """A packet that leaves now."""
        datagram = seal(
            self.seal, self.number, self.log.count, downlink.write(message, self.feedback_interval_ms)
        )
        self.log.add(len(datagram) + IP_UDP_BYTES, now_ms, starts_frame=starts_frame)
        self._counts.add(kind, datagram)
        self.sent_ms = now_ms
        if isinstance(message, downlink.Padding):
            self._padded_ms = now_ms
        return datagram

    def _burst_ms(self) -> float:
        """Even on the slowest path it holds a pair of packets, which can show the path to be faster."""
        pair_bytes = 3 * self._size_of(self._queue[0]) if self._queue else 0
        pair_ms = max(pair_bytes / self.path.bytes_per_ms, 3 * self.path.ration.slot_ms)
        return max(min(_BURST_MS, _BURST_BYTES / self.path.bytes_per_ms), pair_ms)

    def _shard(self, frame: SentFrame, kind: str, starts_frame: bool = False) -> _Queued:
        position = len(frame.arrivals_ms)
        frame.arrivals_ms.append(math.inf)
        shard = downlink.Shard(
            frame.number, position, frame.planned, frame.layout, frame.encoder.shard(position)
        )
        return _Queued(shard, kind, frame, starts_frame and position < 3)

    def _mixed(self, parity: _Queued, frame: SentFrame) -> _Queued:
        """With one more shard of the reference, which mends it without waiting for a request."""
        shard, earlier = parity.message, frame.reference
        if earlier is None or not isinstance(shard, downlink.Shard):
            return parity
        width, position = frame.layout.width, len(earlier.arrivals_ms)
        widest = min(_MOST_OVERHANG * width, self.sizes.most_width - downlink.MIX_BYTES)
        if (
            max(width, earlier.layout.width) > widest
            or max(frame.layout.needed, earlier.layout.needed) > downlink.MOST_MIXED_SHARDS
            or position >= earlier.layout.most_shards
        ):
            return parity
        earlier.arrivals_ms.append(-math.inf)  # it may not be of use, so requests are answered all the same
        both = shard.added(earlier.encoder.shard(position))
        mix = downlink.Mix(earlier.number & 0xFFFF, position, both[width:])
        return parity._replace(message=shard._replace(payload=both[:width], mix=mix))

    def _push(self, queued: _Queued, *, first: bool = False) -> None:
        (self._queue.appendleft if first else self._queue.append)(queued)
        self.queued_bytes += self._size_of(queued)

    def _size_of(self, queued: _Queued) -> int:
        width = queued.frame.layout.width if queued.frame else getattr(queued.message, "size_bytes", 0)
        return width + self.sizes.overhead_bytes
