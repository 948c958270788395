"""Frames over the emulated sidelink: planned from SINR, and sent as transport blocks with HARQ."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from roadcast.codec.sizes import LEAST_STREAM_BYTES
from roadcast.protocol.route import CodedFrame
from roadcast.protocol.sender.deliveries import OpenFrame
from roadcast.protocol.sender.planning import Dispatch, EncodeOrder, FrameDemand, StreamWrite
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.radio import Conditions, Group, Link, Menu, Policy, TransmissionPlan, Transmitter
from roadcast.radio.budget import ASSUMED_SINR_DB
from roadcast.v1 import link_pb2, pictures_pb2

_MARGIN_STEP, _MOST_MARGIN = 0.05, 0.3
"""Shares of the deadline: what one late picture adds to the margin at most, and the margin's limit."""
_SAFE_CHANCE = 0.9
"""A frame with less was expected to be late, and says nothing about the margin."""
_MARGIN_DECAY = 0.99
"""For each frame. With that step, the margin settles where a few frames in a hundred are late."""
_PAYLOAD_SHARE = 0.85
"""Of the bytes on the air, what block headers and retransmissions leave to the stream."""
_LOSS_MEMORY_BLOCKS = 200
"""Enough to tell a loss of 10% to within a fifth."""


class SidelinkScheduler:
    """Plans a frame, plans it again once it is encoded, and queues it. The simulator drives this too."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.transmitter = Transmitter(link)
        self.margin_ms = 0.0
        """Taken off each deadline, for delays that the link model does not know."""

    def order(self, demand: FrameDemand, menu: Menu, now_ms: float) -> EncodeOrder:
        afforded = menu.up_to(demand.afforded(menu, now_ms))
        plan = self.plan(demand, afforded, now_ms)
        limits = [(plan.max_bytes, "cut"), (demand.max_bytes, "max_bytes")]
        if demand.max_kbps < math.inf:
            allowed_bytes = int(_PAYLOAD_SHARE * demand.max_kbps * demand.interval_ms / 8)
            limits.append((max(allowed_bytes, LEAST_STREAM_BYTES), "max_kbps"))
        max_bytes, bound = min((each for each in limits if each[0]), default=(None, ""))
        return EncodeOrder(plan.sent_depth, max_bytes, bound, afforded.depths[-1])

    def submit(
        self, demand: FrameDemand, menu: Menu, data: bytes, now_ms: float
    ) -> TransmissionPlan | EncodeOrder:
        """Queues the frame, unless its real sizes put the first layer at risk and a smaller one would not."""
        plan = self.plan(demand, menu, now_ms)
        if plan.max_bytes is not None:
            return EncodeOrder(plan.sent_depth, plan.max_bytes, "cut")
        start_ms = now_ms + self._extras_ms(demand)
        self.transmitter.submit(demand.frame, data, plan, start_ms, demand.deadline_at_ms - self.margin_ms)
        return plan

    def plan(self, demand: FrameDemand, menu: Menu, now_ms: float) -> TransmissionPlan:
        conditions = Conditions(
            demand.group,
            demand.flows,
            max(demand.deadline_ms - self.margin_ms, demand.deadline_ms / 2),
            max(now_ms - demand.received_ms, 0) + self._extras_ms(demand),
            self.transmitter.backlog(now_ms),
            demand.encode,
            demand.decode,
            demand.streams,
        )
        if demand.detect_ms:
            reserve_ms = demand.boxes_reserve_ms(menu.decode_ms[0] * demand.decode.spread)
            sooner = replace(conditions, spent_ms=conditions.spent_ms + reserve_ms)
            plan = demand.policy.plan(self.link, menu, sooner)
            if plan.max_bytes is None and plan.chance >= demand.policy.target:
                return replace(plan, expected_latency_ms=plan.expected_latency_ms - reserve_ms)
            menu = menu.up_to(0)  # the boxes' best chance, and the picture stays safe
        return demand.policy.plan(self.link, menu, conditions)

    def _extras_ms(self, demand: FrameDemand) -> float:
        """The air time of the metadata and the pose, which go ahead of the first block."""
        if not demand.extra_bytes:
            return 0.0
        group = demand.group.sinr_db
        sinr_db = group[self.link.covered(len(group)) - 1] if len(group) else ASSUMED_SINR_DB
        return (
            8 * demand.extra_bytes * self.link.nominal_attempts / self.link.rate_kbps(sinr_db, demand.flows)
        )


@dataclass
class _Observed:
    """What one receiver's NACKs and acknowledgements have shown."""

    nacks: int = 0
    repeats: int = 0
    blocks_before: int = 0
    loss: float | None = None
    delay_ms: float | None = None


class SidelinkCarrier:
    """The scheduler's blocks, copied to every receiver's gRPC stream. Receivers draw their own errors."""

    def __init__(self, link: Link) -> None:
        self.blocks: Counter[str] = Counter()
        self._scheduler = SidelinkScheduler(link)
        self._link, self._transmitter = link, self._scheduler.transmitter
        self._observed: dict[Subscriber, _Observed] = {}
        self._flows, self._late_frame = 1, 0

    def uncovered(self, audience: Sequence[Subscriber], group: Group) -> Collection[str]:
        return set(group.names[self._link.covered(len(group.names)) :])

    def has_time(self, demand: FrameDemand, menu: Menu, spare_ms: float, now_ms: float) -> bool:
        smallest = replace(demand, policy=Policy("fixed", menu.depths[0]))
        latency_ms = self._scheduler.plan(smallest, menu, now_ms).expected_latency_ms
        return latency_ms + spare_ms + self._scheduler.margin_ms <= demand.deadline_ms

    def order(self, demand: FrameDemand, menu: Menu, now_ms: float) -> EncodeOrder:
        return self._scheduler.order(demand, menu, now_ms)

    def send(
        self, demand: FrameDemand, menu: Menu, frame: CodedFrame, now_ms: float
    ) -> Dispatch | EncodeOrder:
        plan = self._scheduler.submit(demand, menu, frame.data, now_ms)
        if isinstance(plan, EncodeOrder):
            return plan
        self._flows = demand.flows
        self._scheduler.margin_ms = min(
            _MARGIN_DECAY * self._scheduler.margin_ms, _MOST_MARGIN * demand.deadline_ms
        )
        for subscriber in demand.audience:
            self._observed.setdefault(subscriber, _Observed(blocks_before=self.blocks.total()))
        sizes = plan.depth, plan.sent_depth, plan.size_bytes
        return Dispatch(*sizes, plan.chance, plan.expected_latency_ms, plan.reason, plan.group_sinr_db)

    def answered(self, subscriber: Subscriber, ack: link_pb2.Ack, frame: OpenFrame, now_ms: float) -> None:
        """Slots and NACKs run late on a busy machine. A picture that was safe and came late shows it."""
        receipt, observed = frame.outcome.receipt, self._observed.get(subscriber)
        if observed and (blocks := self.blocks.total() - observed.blocks_before):
            loss, weight = min(observed.nacks / blocks, 1.0), min(blocks / _LOSS_MEMORY_BLOCKS, 1.0)
            observed.loss = loss if observed.loss is None else observed.loss + weight * (loss - observed.loss)
            observed.nacks, observed.blocks_before = 0, self.blocks.total()
        if observed and ack.arrivals_ms:
            observed.delay_ms = max(ack.arrivals_ms[0] - receipt.queue_ms - receipt.encode_ms, 0)
        late_ms = receipt.age_ms + ack.latency_ms - receipt.deadline_ms
        # A decoder that takes half of the deadline would be late under any margin.
        curable = (
            ack.depth
            and ack.decode_ms < receipt.deadline_ms / 2
            and (frame.planned_chance or 0) > _SAFE_CHANCE
        )
        if (
            late_ms > 0
            and curable
            and subscriber.name not in frame.uncovered
            and ack.frame != self._late_frame
        ):
            self._late_frame = ack.frame
            self._scheduler.margin_ms += min(late_ms, _MARGIN_STEP * receipt.deadline_ms)

    def nack(self, subscriber: Subscriber, nack: link_pb2.Nack, now_ms: float) -> None:
        repeated = self._transmitter.nack(subscriber.name, nack.frame, nack.block, nack.attempt, now_ms)
        if observed := self._observed.get(subscriber):
            observed.nacks += 1
            observed.repeats += repeated

    def remove(self, subscriber: Subscriber) -> None:
        self._observed.pop(subscriber, None)

    def statistics(self, subscriber: Subscriber, now_ms: float) -> pictures_pb2.LinkStatistics:
        observed, sinr_db = self._observed.get(subscriber, _Observed()), subscriber.sinr_db(now_ms)
        return pictures_pb2.LinkStatistics(
            transport="stream",
            rate_kbps=None if sinr_db is None else self._link.rate_kbps(sinr_db, self._flows),
            delay_ms=observed.delay_ms,
            loss=observed.loss,
            packets_repaired=observed.repeats,
        )

    def poll(self, now_ms: float) -> list[StreamWrite]:
        by_frame: dict[int, link_pb2.Downlink] = defaultdict(link_pb2.Downlink)
        for sent in self._transmitter.poll(now_ms):
            blocks = by_frame[sent.block.frame_id].blocks
            blocks.add(block=sent.block.to_bytes(), mcs=sent.mcs, attempt=sent.attempt)
            self.blocks["first" if sent.attempt == 1 else "repeat"] += 1
        return [StreamWrite(frame, downlink.SerializeToString()) for frame, downlink in by_frame.items()]

    def wake_ms(self) -> float | None:
        return self._transmitter.wake_ms()
