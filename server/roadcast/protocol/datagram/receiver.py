"""The receiving end of the datagram transport, for one subscription."""

import math
import random
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from roadcast.clock import RemoteClock
from roadcast.protocol.datagram import downlink, uplink
from roadcast.protocol.datagram.journal import JournalWriter
from roadcast.protocol.datagram.reassembly import ShardReassembler
from roadcast.protocol.datagram.sealing import ReplayWindow, Seal, flow_of, group_seal, pair_seals, seal
from roadcast.protocol.datagram.uplink import MAX_TIMED, TICKS_PER_MS, Timings
from roadcast.protocol.datagram.wire import PacketError, widened
from roadcast.protocol.limits import FARTHEST_MS
from roadcast.protocol.path.loss import LossEstimator
from roadcast.protocol.route import FrameProgress
from roadcast.v1 import datagram_pb2, link_pb2, pictures_pb2

SILENCE_MS, SILENT_INTERVALS = 1500.0, 8
"""Either end takes the path for closed after this long, or this many feedback intervals if that is longer."""
_HEARTBEAT_MS = 250.0
"""Six fit the silence, so that even a loss of a fifth does not close an idle path."""
_KNOCK_MS, _SLOWEST_KNOCK_MS = 100.0, 1000.0
"""Between packets to a sender that has not answered; it grows with the wait."""
_TIMINGS_WAIT_MS = 120.0
"""For an acknowledgement to share the packet. It is a little over a camera's interval."""
_FIRST_PING_MS, _PING_MS = 100.0, 2000.0
"""On average, doubling from the first to the second. Pings go at random times, so that some find the link
empty whatever the frames' rhythm."""
_DOUBTED_PING_MS = 400.0
"""While frames cast doubt on the sender's clock. They may only be late, and then the link has little room."""
_CREDIT, _MOST_DEBT = 2, 3
"""In feedback intervals: what a quiet receiver saves up, and what requests for repair may borrow."""
_CROWD_INTERVAL_MS, _CROWD_TIMED = 200.0, 12
"""With feedback this rare, it times only about the last frame."""
_GOODBYES = 3


@dataclass
class ReceiverCounts:
    datagrams: Counter[str] = field(default_factory=Counter)
    """`heard` and `lost`."""
    mended: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)


class _ArrivalLog:
    """One flow's packets since the last feedback."""

    def __init__(self) -> None:
        self.window = ReplayWindow()
        self.newest: int | None = None
        self.waiting_ms = math.inf
        """Since when there has been something to report."""
        self._ticks: dict[int, int] = {}
        self._reported = -1

    def add(self, number: int, now_ms: float) -> int:
        """Returns how many packets were skipped."""
        if self.newest is None:
            self.newest = self._reported = number - 1
        if number > self._reported:
            self._ticks[number], self.waiting_ms = round(now_ms * TICKS_PER_MS), min(self.waiting_ms, now_ms)
            self._ticks.pop(number - MAX_TIMED, None)
        skipped, self.newest = max(number - self.newest - 1, 0), max(number, self.newest)
        return skipped

    def take(self, now_ticks: int, most: int) -> Timings | None:
        if self.newest is None or not self._ticks:
            return None
        numbers = range(self.newest, max(self._reported, self.newest - most), -1)
        ages = [now_ticks - self._ticks[number] if number in self._ticks else None for number in numbers]
        self._ticks, self._reported, self.waiting_ms = {}, self.newest, math.inf
        return Timings(self.newest, ages)


class DatagramReceiver:
    def __init__(
        self,
        offer: datagram_pb2.DatagramOffer,
        clock: RemoteClock,
        now_ms: float,
        streams: Collection[str] = (),
        counts: ReceiverCounts | None = None,
    ) -> None:
        """`streams` is empty for all. `counts` may outlive the subscription."""
        self.counts = counts or ReceiverCounts()
        self._flow, self._clock = offer.flow & 0xFFFF, clock
        self._down_seal, self._up_seal = pair_seals(offer.secret, encrypted=offer.encrypted)
        signed = offer.encrypted and offer.group_host
        self._signer = Ed25519PublicKey.from_public_bytes(offer.verifying_key) if signed else None
        self._group_seals: dict[int, Seal] = {}
        self._has_group, self._keys_number = bool(offer.group_host), -1
        self._unicast, self._group = _ArrivalLog(), _ArrivalLog()
        self._frames, self._journal, self._losses = (
            ShardReassembler(streams),
            JournalWriter(),
            LossEstimator(),
        )
        self._random = random.Random(offer.flow)
        self._sent, self._responses = 0, list[uplink.Response]()
        self._state: link_pb2.Uplink | None = None
        self._round_trips_ms: deque[float] = deque(maxlen=8)
        self._interval_ms, self._multicast, self._urgent = 20.0, False, False
        self._heard_ms, self._unanswered_ms = -math.inf, now_ms
        self._allowed_ms, self._reported_ms, self._ping_ms = -math.inf, -math.inf, now_ms
        self._pinged_ms = now_ms

    def receive(self, datagram: bytes, now_ms: float, *, multicast: bool) -> list[FrameProgress]:
        self._frames.expire(now_ms)
        try:
            self._open(datagram, now_ms, multicast)
        except PacketError as error:
            self.counts.rejected[error.cause] += 1
        progress = self._frames.progress()
        for frame in self._frames.unannounced():
            self._journal.add(link_pb2.Ack(frame=frame, loss=link_pb2.Ack.LOSS_INCOMPLETE))
        return progress

    def acknowledge(self, ack: link_pb2.Ack, now_ms: float) -> None:
        self._journal.add(ack)

    def report(self, report: link_pb2.Report) -> None:
        self._state = self._state or link_pb2.Uplink()
        self._state.report.CopyFrom(report)

    def request_still(self) -> None:
        self._journal.add(link_pb2.Uplink(wants_still=True))

    def doubt_clock(self) -> None:
        self._ping_ms = min(self._ping_ms, self._pinged_ms + max(_DOUBTED_PING_MS, 4 * self._interval_ms))

    def is_live(self, now_ms: float) -> bool:
        silence_ms = max(SILENCE_MS, SILENT_INTERVALS * self._interval_ms)
        return bool(self._round_trips_ms) and now_ms - min(self._heard_ms, self._unanswered_ms) < silence_ms

    def goodbye(self, now_ms: float) -> list[bytes]:
        messages: list[uplink.Message] = [self._feedback(now_ms), *[uplink.Goodbye()] * _GOODBYES]
        return list(map(self._seal, messages))

    def statistics(self, now_ms: float) -> pictures_pb2.LinkStatistics:
        return pictures_pb2.LinkStatistics(
            transport="multicast" if self._multicast else "unicast",
            delay_ms=sum(self._round_trips_ms) / len(self._round_trips_ms) / 2
            if self._round_trips_ms
            else None,
            loss=self._losses.measured_loss,
            frames_mended=self._frames.mended.total(),
            packets_repaired=self._frames.repairs,
        )

    def poll(self, now_ms: float) -> list[bytes]:
        messages: list[uplink.Message] = list(self._responses)
        self._responses.clear()
        self._frames.expire(now_ms)
        if now_ms >= self._feedback_ms():
            messages.append(self._feedback(now_ms))
            self._charge(now_ms)
        if now_ms >= self._request_ms() and (wants := self._frames.wants(now_ms)):
            messages.insert(0, uplink.RepairRequest(wants))
            self._charge(now_ms)
        return list(map(self._seal, messages))

    def wake_ms(self) -> float:
        return self._heard_ms if self._responses else min(self._request_ms(), self._feedback_ms())

    def _open(self, datagram: bytes, now_ms: float, multicast: bool) -> None:
        flow, log = flow_of(datagram), self._group if multicast else self._unicast
        if multicast and flow not in self._group_seals:
            return  # several senders may use one group
        if not multicast and flow != self._flow:
            raise PacketError("the packet is for another subscription", "unknown")
        number, body = log.window.open(self._group_seals[flow] if multicast else self._down_seal, datagram)
        message, interval_ms = downlink.read(body)
        self._urgent |= multicast and log.newest is None
        skipped = log.add(number, now_ms)
        self._losses.add(skipped)
        self.counts.datagrams.update(heard=1, lost=skipped)
        self._heard_ms = max(self._heard_ms, now_ms)
        if isinstance(message, downlink.Shard):
            self._multicast = multicast
        if not multicast or self._multicast:
            if self._allowed_ms > now_ms:  # the debt is in intervals, and shrinks with them
                self._allowed_ms = now_ms + (self._allowed_ms - now_ms) * min(
                    interval_ms / self._interval_ms, 1
                )
            self._interval_ms = interval_ms
        match message:
            case downlink.Shard() if self._clock.known:
                before = self._frames.mended.copy()
                self._frames.add(message, now_ms, now_ms + self._clock.offset_ms, multicast=multicast)
                self.counts.mended += self._frames.mended - before
            case downlink.Padding(size_bytes):
                self._urgent |= size_bytes > 0 and interval_ms < _CROWD_INTERVAL_MS
            case downlink.Challenge(token):
                self._responses.append(uplink.Response(token))
                self._ping_ms, self._urgent = now_ms, True
            case downlink.Pong():
                self._take_pong(message, now_ms)
            case downlink.GroupKeys(next_number, keys) if number > self._keys_number:
                self._keys_number = number
                self._group_seals = {each: group_seal(key, self._signer) for each, key in keys}
                self._group.window.refuse_before(next_number)
            case downlink.Resend(first_entry):
                self._journal.rewind(first_entry)

    def _take_pong(self, pong: downlink.Pong, now_ms: float) -> None:
        asked_ms = widened(pong.ping_ticks, 3, round(now_ms * TICKS_PER_MS)) / TICKS_PER_MS + pong.held_ms
        self._clock.sample(min(asked_ms, now_ms), pong.sender_ms, now_ms)
        if abs(pong.transit_ms) + pong.error_ms < FARTHEST_MS:
            self._clock.sample(
                asked_ms - pong.error_ms, pong.sender_ms - pong.transit_ms, asked_ms + pong.error_ms
            )
        self._round_trips_ms.append(max(now_ms - asked_ms, 0.0))
        self._frames.round_trip_ms = min(self._round_trips_ms)
        mean_ms = min(_FIRST_PING_MS * 2 ** len(self._round_trips_ms), _PING_MS)
        self._ping_ms = now_ms + max(mean_ms, 4 * self._interval_ms) * self._random.uniform(0.5, 1.5)
        self._unanswered_ms = math.inf

    def _request_ms(self) -> float:
        """Requests borrow from the feedback's time, but must not starve it: the path would seem closed."""
        request_ms = max(self._frames.request_ms(), self._allowed_ms - _MOST_DEBT * self._interval_ms)
        starving = self._allowed_ms > self._reported_ms + max(
            _TIMINGS_WAIT_MS, _MOST_DEBT * self._interval_ms
        )
        return max(request_ms, self._feedback_ms()) if starving else request_ms

    def _feedback_ms(self) -> float:
        if self._urgent or self._journal.pending or (self._state and self._round_trips_ms):
            return max(self._reported_ms, self._allowed_ms)
        timings_ms = min(self._unicast.waiting_ms, self._group.waiting_ms) + _TIMINGS_WAIT_MS
        beat_ms = _KNOCK_MS if self._has_group and not self._group_seals else _HEARTBEAT_MS  # keys answer it
        heartbeat_ms = self._reported_ms + beat_ms if self._round_trips_ms else math.inf
        return max(min(timings_ms, heartbeat_ms, self._ping_ms), self._allowed_ms)

    def _charge(self, now_ms: float) -> None:
        """Every packet costs one interval. The randomness keeps a crowd from falling into step (RFC 3550)."""
        earliest_ms = max(self._allowed_ms, now_ms - min(_CREDIT * self._interval_ms, _CROWD_INTERVAL_MS))
        self._allowed_ms = earliest_ms + self._interval_ms * self._random.uniform(0.7, 1.3)

    def _feedback(self, now_ms: float) -> uplink.Feedback:
        if ping := now_ms >= self._ping_ms:
            self._pinged_ms, self._unanswered_ms = now_ms, min(self._unanswered_ms, now_ms)
            waited_ms = now_ms - self._unanswered_ms
            self._ping_ms = now_ms + min(
                max(_KNOCK_MS + self._frames.round_trip_ms, waited_ms / 8), _SLOWEST_KNOCK_MS
            )
        if self._state:
            self._journal.add(self._state)
        self._state, self._urgent, self._reported_ms = None, False, now_ms
        ticks = round(now_ms * TICKS_PER_MS)
        most = MAX_TIMED if self._interval_ms < _CROWD_INTERVAL_MS else _CROWD_TIMED
        group_flow = next(reversed(self._group_seals), 0)
        timings = self._unicast.take(ticks, most), self._group.take(ticks, most)
        return uplink.Feedback(
            ticks, ping, group_flow, *timings, *self._journal.take(), self._frames.mended.total()
        )

    def _seal(self, message: uplink.Message) -> bytes:
        self._sent += 1
        return seal(self._up_seal, self._flow, self._sent - 1, uplink.write(message))
