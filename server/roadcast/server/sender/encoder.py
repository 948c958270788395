"""Chooses each frame's depth, encodes it, and hands it to the air."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from roadcast.codec import Codec
from roadcast.codec.stream import read_stream
from roadcast.radio import Conditions, Group, Menu, Pace, PaceEstimator, Plan, Policy
from roadcast.server.clocks import Clock
from roadcast.server.menus import menu_for
from roadcast.server.metrics import Metrics
from roadcast.server.sender.air import Air
from roadcast.server.sender.intake import Order
from roadcast.server.sender.ledger import Ledger
from roadcast.server.sender.roster import Roster
from roadcast.v1 import link_pb2, sender_pb2

REASONS = ("requested", "no_report", "at_risk", "deepest", "processing", "link")
_DETAIL_WEIGHT = 0.5


@dataclass
class Stream:
    """What is remembered of one camera."""

    published_ms: float
    frames: int = 0
    size_bytes: int = 0
    detail: float = 1.0
    """Its recent frames' bytes over the profile's."""


class Encoder:
    def __init__(
        self, codec: Codec, roster: Roster, air: Air, ledger: Ledger, metrics: Metrics, clock: Clock
    ) -> None:
        self.menu = Menu.from_profile(codec.profile, layered=codec.layered)
        self.thread = ThreadPoolExecutor(1, "roadcast-encode")
        self._codec, self._roster, self._air, self._ledger = codec, roster, air, ledger
        self._metrics, self._clock = metrics, clock
        self._pace = PaceEstimator()
        self._reasons = metrics.counters("choices", "Depth choices, by what bounded them.", "reason", REASONS)
        self._kinds = metrics.counters("coded_frames", "Frames encoded.", "kind", ("still", "predicted"))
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
        link, menu = self._air.link, menu_for(self.menu, height, width, stream.detail)
        started_ms = self._clock()
        depth = order.policy.plan(link, menu, self._conditions(order, menu, flows, streams)).sent_depth
        job = partial(self._codec.encode, order.rgb, depth, focus=order.focus)
        data = await asyncio.get_running_loop().run_in_executor(self.thread, job)
        encode_ms = self._clock() - started_ms

        option = menu.option(depth)
        self._pace.add(encode_ms, menu.encode_ms[option])
        stream.detail *= (len(data) / menu.size_bytes[option]) ** _DETAIL_WEIGHT
        conditions = self._conditions(order, menu, flows, streams)
        plan = order.policy.plan(link, menu.encoded(depth, read_stream(data).layer_ends), conditions)
        audience = self._roster.audience(order.stream)

        receipt.depth, receipt.sent_depth, receipt.size_bytes = plan.depth, plan.sent_depth, plan.size_bytes
        receipt.queue_ms, receipt.encode_ms = started_ms - order.received_ms, encode_ms
        receipt.expected_latency_ms, receipt.group_sinr_db = plan.expected_latency_ms, plan.group_sinr_db
        receipt.reason, receipt.reason_code = plan.reason, _reason_code(order, plan, menu, conditions)
        receipt.receivers = len(audience)
        announcement = link_pb2.Announcement(
            frame=receipt.frame,
            stream=order.stream,
            received_ms=order.received_ms,
            deadline_ms=order.deadline_ms,
            width=width,
            height=height,
            sent_depth=plan.sent_depth,
        )
        entry = self._ledger.open(receipt, order.received_ms, audience, set(plan.group.names[plan.covered :]))
        self._air.send(entry, announcement, data, plan)
        stream.size_bytes += plan.size_bytes
        self._record(receipt, flows)

    def skip(self, order: Order, receipt: sender_pb2.Receipt, cause: str) -> None:
        """A frame that is never sent is a miss for all who would have had it."""
        group, audience = self._group(order), self._roster.audience(order.stream)
        receipt.receivers = len(audience)
        uncovered = set(group.names[self._air.link.covered(len(group.names)) :])
        entry = self._ledger.open(receipt, order.received_ms, audience, uncovered)
        self._ledger.drop(entry, audience, cause)

    def _group(self, order: Order) -> Group:
        return self._roster.group(order.stream) if order.sinr_db is None else Group.of({"": order.sinr_db})

    def _conditions(self, order: Order, menu: Menu, flows: int, streams: int) -> Conditions:
        now_ms, group = self._clock(), self._group(order)
        backlog = self._air.transmitter.backlog(now_ms)
        conditions = Conditions(
            group, flows, order.deadline_ms, now_ms - order.received_ms, backlog, self._pace.pace
        )
        uncovered = set(group.names[self._air.link.covered(len(group.names)) :])
        paces = [
            each.pace
            for each in self._roster.audience(order.stream)
            if each.pace and each.name not in uncovered
        ]
        left_ms = order.deadline_ms - self._pace.pace.factor * menu.encode_ms[0]
        return replace(
            conditions, decode=_decode_pace(paces, left_ms / max(menu.decode_ms[0], 1e-3)), streams=streams
        )

    def _record(self, receipt: sender_pb2.Receipt, flows: int) -> None:
        self._metrics.stages["queue"].observe(receipt.queue_ms / 1000)
        self._metrics.stages["encode"].observe(receipt.encode_ms / 1000)
        self._metrics.depth.observe(receipt.depth)
        self._metrics.size.observe(receipt.size_bytes)
        self._reasons[receipt.reason_code].inc()
        self._kinds["predicted" if receipt.predicted else "still"].inc()
        self._group_sinr.set(receipt.group_sinr_db)
        self._flows.set(flows)


def _decode_pace(paces: list[Pace], hopeless_factor: float) -> Pace:
    """The slowest that can be in time at all: to wait for one that cannot would only cost the others."""
    if hopeful := [pace for pace in paces if pace.cautious_factor < hopeless_factor]:
        return max(hopeful, key=lambda pace: pace.cautious_factor)
    return min(paces, key=lambda pace: pace.cautious_factor, default=Pace())


def _reason_code(order: Order, plan: Plan, menu: Menu, conditions: Conditions) -> str:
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
