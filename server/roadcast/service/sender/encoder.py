"""Chooses each frame's depth, encodes it, and hands it to the air."""

import asyncio
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from roadcast.codec import Codec
from roadcast.codec.stream import read_stream
from roadcast.radio import (
    Conditions,
    Group,
    Menu,
    Policy,
    ProcessingTime,
    ProcessingTimeEstimator,
    TransmissionPlan,
)
from roadcast.radio.menu import followed
from roadcast.service.clocks import Clock
from roadcast.service.histories import Histories
from roadcast.service.menus import menu_for
from roadcast.service.metrics import Metrics
from roadcast.service.sender.air import Air
from roadcast.service.sender.chain import Audience, Chain
from roadcast.service.sender.intake import Order
from roadcast.service.sender.ledger import Ledger
from roadcast.service.sender.roster import Roster
from roadcast.service.sender.subscriber import Subscriber
from roadcast.v1 import link_pb2, sender_pb2

REASONS = ("requested", "no_report", "at_risk", "cut", "deepest", "processing", "link")
STILL, PREDICTED = KINDS = ("still", "predicted")
_FILLED = 0.9
"""A stream this near its `max_bytes` says nothing of how large it would have been."""


@dataclass
class Stream:
    """What is remembered of one camera."""

    published_ms: float
    frames: int = 0
    size_bytes: int = 0
    detail: dict[str, float] = field(default_factory=lambda: {STILL: 1.0, PREDICTED: 0.3})
    """For each kind, its recent frames' bytes over the profile's."""

    def learn(self, kind: str, detail: float) -> None:
        self.detail[kind] = followed(self.detail[kind], detail)


class Encoder:
    def __init__(
        self,
        codec: Codec,
        roster: Roster,
        air: Air,
        ledger: Ledger,
        metrics: Metrics,
        clock: Clock,
        predict: bool,
    ) -> None:
        self.menu = Menu.from_profile(codec.profile, layered=codec.layered)
        self.thread = ThreadPoolExecutor(1, "roadcast-encode")
        self._codec, self._roster, self._air, self._ledger = codec, roster, air, ledger
        self._metrics, self._clock = metrics, clock
        self._predict, self._busy = predict, False
        self._chains = Histories(partial(Chain, codec))
        self._paces = {kind: ProcessingTimeEstimator() for kind in KINDS}
        self._reasons = metrics.counters("choices", "Depth choices, by what bounded them.", "reason", REASONS)
        self._kinds = metrics.counters("coded_frames", "Frames encoded.", "kind", KINDS)
        self._group_sinr = metrics.gauge("group_sinr_db", "What the last frame was planned for.")
        self._flows = metrics.gauge("flows", "Flows that shared the channel at the last frame.")
        self._group_sinr.set(np.nan)

    def warm_up(self) -> None:
        self._codec.warm_up()
        for menu in (self.menu, self.menu.encoded(self.menu.depths[0], self.menu.size_bytes[:1])):
            Policy().warm_up(self._air.link, menu)

    async def encode(
        self, order: Order, receipt: sender_pb2.Receipt, stream: Stream, flows: int, streams: int
    ) -> None:
        """Fills in the receipt."""
        height, width, _ = order.rgb.shape
        started_ms, chain = self._clock(), None
        if order.predict and self._predict and self._codec.predicts:
            chain = self._chains.of(order.stream, height, width, started_ms)
        listeners = partial(self._audience, order.stream, order.sinr_db)
        reference = chain.choose(listeners(), started_ms) if chain else None
        code = partial(chain.encoder.encode_from, chain.stream_of(reference)) if chain else self._codec.encode
        conditions = partial(self._conditions, order, flows, streams)
        data, plan, why = await self._fit(order, stream, PREDICTED if reference else STILL, code, conditions)
        if not read_stream(data, 1).header.predicted:
            reference = None
        audience = self._roster.audience(order.stream)

        receipt.depth, receipt.sent_depth, receipt.size_bytes = plan.depth, plan.sent_depth, plan.size_bytes
        receipt.queue_ms, receipt.encode_ms = started_ms - order.received_ms, self._clock() - started_ms
        receipt.expected_latency_ms, receipt.group_sinr_db = plan.expected_latency_ms, plan.group_sinr_db
        receipt.reason = f"cut to {len(data)} bytes, {plan.reason}" if why == "cut" else plan.reason
        receipt.reason_code, receipt.receivers, receipt.predicted = why, len(audience), bool(reference)
        announcement = link_pb2.Announcement(
            frame=receipt.frame,
            stream=order.stream,
            received_ms=order.received_ms,
            deadline_ms=order.deadline_ms,
            width=width,
            height=height,
            sent_depth=plan.sent_depth,
            keep=chain is not None,
        )
        if reference:
            announcement.reference_frame, announcement.reference_depth = reference
        entry = self._ledger.open(receipt, order.received_ms, audience, self._uncovered(plan.group))
        if chain:
            chain.sent(receipt.frame, data, reference, listeners(), started_ms)
            entry.answered = partial(self._answered, weakref.ref(chain), listeners)
        self._air.send(entry, announcement, data, plan)
        stream.size_bytes += plan.size_bytes
        self._record(receipt, flows)

    async def _fit(
        self,
        order: Order,
        stream: Stream,
        kind: str,
        code: Callable[..., bytes],
        conditions: Callable[[Menu, ProcessingTime], Conditions],
    ) -> tuple[bytes, TransmissionPlan, str]:
        """Plan, encode, and plan on the real sizes: the stream, its plan and the reason's code.

        The second plan is for the kind that came out: a scene cut is a still, and slower to decode.
        If those sizes put the first layer at risk, it is encoded again, smaller.
        """
        link, pace, (height, width, _) = self._air.link, self._paces[kind], order.rgb.shape
        menu = menu_for(self.menu, height, width, stream.detail[kind], predicted=kind == PREDICTED)
        plan = order.policy.plan(link, menu, conditions(menu, pace.estimate))
        while True:
            depth, max_bytes, option = plan.sent_depth, plan.max_bytes, menu.option(plan.sent_depth)
            job = partial(code, order.rgb, depth, max_bytes=max_bytes, focus=order.focus)
            data = await self._run(job, pace, menu.encode_ms[option])
            coded = read_stream(data)
            menu = menu_for(self.menu, height, width, predicted=coded.header.predicted)
            if max_bytes is None or len(data) < _FILLED * max_bytes:
                stream.learn(
                    PREDICTED if coded.header.predicted else STILL, len(data) / menu.size_bytes[option]
                )
            present = conditions(menu, pace.estimate)
            plan = order.policy.plan(link, menu.encoded(depth, coded.layer_ends), present)
            if plan.max_bytes is None:
                return data, plan, "cut" if max_bytes else _reason_code(order, plan, menu, present)

    def skip(self, order: Order, receipt: sender_pb2.Receipt, cause: str) -> None:
        """A frame that is never sent is a miss for all who would have had it."""
        audience = self._roster.audience(order.stream)
        receipt.receivers = len(audience)
        entry = self._ledger.open(
            receipt, order.received_ms, audience, self._uncovered(self._group(order.stream, order.sinr_db))
        )
        self._ledger.drop(entry, audience, cause)

    async def _run(
        self, job: Callable[[], bytes], pace: ProcessingTimeEstimator, profiled_ms: float
    ) -> bytes:
        started_ms, self._busy = self._clock(), True
        try:
            data = await asyncio.get_running_loop().run_in_executor(self.thread, job)
        finally:
            self._busy = False
        pace.add(self._clock() - started_ms, profiled_ms)
        return data

    def _answered(
        self,
        kept: "weakref.ref[Chain]",
        listeners: Callable[[], Audience],
        subscriber: Subscriber,
        ack: link_pb2.Ack,
    ) -> None:
        """A frame that waits for answers must not keep a dropped chain's memory alive."""
        if (chain := kept()) and chain.answered(subscriber, ack) and not self._busy:
            likely = chain.stream_of(chain.choose(listeners(), self._clock()))
            if likely:
                self.thread.submit(chain.encoder.prepare, likely)

    def _uncovered(self, group: Group) -> set[str]:
        return set(group.names[self._air.link.covered(len(group.names)) :])

    def _audience(self, stream: str, sinr_db: float | None) -> Audience:
        uncovered, everyone = self._uncovered(self._group(stream, sinr_db)), self._roster.audience(stream)
        return Audience(
            [each for each in everyone if each.name not in uncovered],
            [each for each in everyone if each.name in uncovered],
        )

    def _group(self, stream: str, sinr_db: float | None) -> Group:
        return self._roster.group(stream) if sinr_db is None else Group.of({"": sinr_db})

    def _conditions(
        self, order: Order, flows: int, streams: int, menu: Menu, pace: ProcessingTime
    ) -> Conditions:
        now_ms, group = self._clock(), self._group(order.stream, order.sinr_db)
        backlog = self._air.transmitter.backlog(now_ms)
        conditions = Conditions(group, flows, order.deadline_ms, now_ms - order.received_ms, backlog, pace)
        uncovered = self._uncovered(group)
        paces = [
            each.pace
            for each in self._roster.audience(order.stream)
            if each.pace and each.name not in uncovered
        ]
        left_ms = order.deadline_ms - pace.factor * menu.encode_ms[0]
        return replace(
            conditions, decode=_decode_pace(paces, left_ms / max(menu.decode_ms[0], 1e-3)), streams=streams
        )

    def _record(self, receipt: sender_pb2.Receipt, flows: int) -> None:
        self._metrics.stages["queue"].observe(receipt.queue_ms / 1000)
        self._metrics.stages["encode"].observe(receipt.encode_ms / 1000)
        self._metrics.depth.observe(receipt.depth)
        self._metrics.size.observe(receipt.size_bytes)
        self._reasons[receipt.reason_code].inc()
        self._kinds[PREDICTED if receipt.predicted else STILL].inc()
        self._group_sinr.set(receipt.group_sinr_db)
        self._flows.set(flows)


def _decode_pace(paces: list[ProcessingTime], hopeless_factor: float) -> ProcessingTime:
    """The slowest that can be in time at all: to wait for one that cannot would only cost the others."""
    if hopeful := [pace for pace in paces if pace.cautious_factor < hopeless_factor]:
        return max(hopeful, key=lambda pace: pace.cautious_factor)
    return min(paces, key=lambda pace: pace.cautious_factor, default=ProcessingTime())


def _reason_code(order: Order, plan: TransmissionPlan, menu: Menu, conditions: Conditions) -> str:
    if order.policy.depth is not None:
        return "requested"
    if not plan.group.names:
        return "no_report"
    unsure = order.policy.name == "reliable" and plan.chance < order.policy.target
    if unsure or plan.expected_latency_ms > order.deadline_ms:
        return "at_risk"
    if plan.depth == menu.depths[-1]:
        return "deepest"
    decode_ms = conditions.decode.reserve_ms(menu.decode_ms)[menu.option(plan.depth)]
    return "processing" if conditions.spent_ms + decode_ms > order.deadline_ms / 2 else "link"
