"""Frames over the emulated sidelink: planned from SINR, and sent as transport blocks with HARQ."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from roadcast.codec.sizes import LEAST_STREAM_BYTES
from roadcast.protocol.processing import RESERVE_SPREADS, TIMER_SLOP_MS
from roadcast.protocol.route import ByteBudget, CodedFrame
from roadcast.protocol.sender import planner
from roadcast.protocol.sender.deliveries import OpenFrame
from roadcast.protocol.sender.planning import Dispatch, EncodeOrder, FrameDemand, Room, Slot, StreamWrite
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.radio import Conditions, Group, Link, Menu, TransmissionPlan, Transmitter
from roadcast.radio.air import Air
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
    """Says what the slots have room for, and queues a coded frame. The simulator drives this too."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.transmitter = Transmitter(link)
        self.margin_ms = 0.0
        """Taken off each deadline, for delays that the link model does not know."""

    def room(self, demand: FrameDemand, menu: Menu, now_ms: float) -> Room:
        air = Air(self.link, self._conditions(demand, now_ms))
        extras_ms, margin_ms = self._extras_ms(demand, air), self._margin_ms(demand)
        allowed_bytes = max(_PAYLOAD_SHARE * demand.max_kbps * demand.interval_ms / 8, LEAST_STREAM_BYTES)

        def times_ms(slot: Slot) -> tuple[float, float, float]:
            """The model weighs the processors' deviation together with its own, so it keeps no reserve."""
            due_ms = slot.due_ms + RESERVE_SPREADS * slot.spread_ms + TIMER_SLOP_MS - margin_ms
            return slot.start_ms + extras_ms - now_ms, due_ms - now_ms, slot.spread_ms

        size_bytes: Callable[[float, float, float], float] = air.mean_room
        if demand.policy.name == "reliable":
            first = times_ms(planner.slot(demand, menu, 0, now_ms))
            size_bytes = air.safe_room(menu, demand.policy.target, *first)

        def room(slot: Slot) -> ByteBudget:
            link_bytes = size_bytes(*times_ms(slot))
            return ByteBudget(int(min(link_bytes, allowed_bytes)), allowed_bytes < link_bytes)

        return room

    def submit(
        self, demand: FrameDemand, menu: Menu, data: bytes, now_ms: float
    ) -> TransmissionPlan | EncodeOrder:
        """Queues the frame, unless its real sizes put the first layer at risk and a smaller one would not."""
        conditions, decode, policy = self._conditions(demand, now_ms), demand.decode, demand.policy
        air = Air(self.link, conditions)
        extras_ms = self._extras_ms(demand, air)
        spread_ms = menu.decode_ms.item(0) * decode.spread
        conditions = replace(
            conditions,
            spent_ms=conditions.spent_ms + extras_ms,
            jitter_ms=spread_ms,
            reserve_ms=decode.reserve_ms(menu.decode_ms) + demand.boxes_reserve_ms(spread_ms),
        )
        menu = replace(menu, decode_ms=menu.decode_ms * decode.factor)
        plan = policy.plan(self.link, menu, conditions)
        if policy.name == "reliable" and plan.chance < policy.target:
            left_ms = conditions.deadline_ms - conditions.spent_ms - menu.decode_ms.item(0)
            slack_ms = air.slack_ms(0.0, left_ms, deeper=False, shared=False)
            first = air.first_layer(menu, policy.target, slack_ms, spread_ms, demand.encode_again_ms)
            if first.size_bytes < menu.size_bytes[0]:
                return EncodeOrder(menu.depths[0], int(first.size_bytes), "link")
        due_ms = demand.received_ms + conditions.deadline_ms
        self.transmitter.submit(demand.frame, data, plan, now_ms + extras_ms, due_ms)
        return plan

    def _conditions(self, demand: FrameDemand, now_ms: float) -> Conditions:
        times_ms = demand.deadline_ms - self._margin_ms(demand), max(now_ms - demand.received_ms, 0)
        return Conditions(
            demand.group, demand.flows, *times_ms, self.transmitter.backlog(now_ms), demand.streams
        )

    def _margin_ms(self, demand: FrameDemand) -> float:
        return min(self.margin_ms, demand.deadline_ms / 2)

    def _extras_ms(self, demand: FrameDemand, air: Air) -> float:
        """The air time of the metadata and the pose, which go ahead of the first block."""
        rate_kbps = self.link.rate_kbps(air.group_db, demand.flows)
        return 8 * demand.extra_bytes * self.link.nominal_attempts / rate_kbps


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

    def room(self, demand: FrameDemand, menu: Menu, now_ms: float) -> Room:
        return self._scheduler.room(demand, menu, now_ms)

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
