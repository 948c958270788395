"""Fits a frame to the flows that will carry it: its bytes, its layers and its parity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from roadcast.protocol.datagram import redundancy
from roadcast.protocol.datagram.flow import Flow
from roadcast.protocol.datagram.grouping import Members
from roadcast.protocol.datagram.redundancy import PacketSizes, Prices, Protection
from roadcast.protocol.path.loss import LossModel
from roadcast.protocol.route import SendWindow

_FEEDBACK_SHARE, _SLOW_FEEDBACK_MS, _MOST_FEEDBACK_SHARE = 0.06, 150.0, 0.11
"""Of a flow's rate. What its receivers send, requests for repair included, stays under the first share. It
may take the second, where each receiver would otherwise report less often than this."""
_PADDINGS_PER_MS, _PONGS_PER_MS = 1 / 400, 1 / 2000
"""The second is for each receiver."""
_CAP_BURST_MS = 100.0
"""How far sending may run ahead of the operator's limit: a camera's frame."""
_UNCONTENDED = 0.9
"""With a smaller share of the path, its idle time is left to the other senders."""
_DRAINED_SHARE = 0.6
"""Of the queue that a frame finds, the share that it makes up for, so that no queue stands."""
_KEPT_SHARE = 0.5
"""Of its room, what a frame keeps however much is to be left free."""
_PROBED_MS = 5.0
"""A frame that holds the path for less than this competes with nobody."""
_RARE_REQUESTS, _MOST_TRAILERS = 0.03, 4
"""Trailing parity is added until a frame draws this many requests for repair, over the whole group."""
_PARITY_SHARE = 0.33
"""About what parity adds to a frame's time on a narrow link, and so the most that may fall in the grace."""
_TRAILING_ROOM = 1.2
"""With this much more room than a frame takes, a packet of trailing parity fits."""
_EXPOSURE, _EXPOSURE_TRAILING = 0.065, 0.02
"""How often a frame that arrives in part makes the next one late. The first keeps 99% on time on the
simulated clock, at 220 to 400 kbit/s with a loss of 5%."""
_TRAILER_TOO_LATE, _RARE_MISSES = 0.45, 0.001
"""Trailing parity mends most base tiers, usually within the decoder's reserve; this share is still missed.
A base tier at more risk than the second always gets some."""
_REQUEST_MS = 15.0
"""What a round of repair takes beyond the round trip."""


class RateCap:
    """The operator's limit, as a queue of its own that all flows share."""

    def __init__(self) -> None:
        self.kbps = math.inf
        self._free_ms = -math.inf

    def release_ms(self) -> float:
        return self._free_ms - _CAP_BURST_MS

    def charge(self, size_bytes: int, now_ms: float) -> None:
        self._free_ms = max(self._free_ms, now_ms) + 8 * size_bytes / self.kbps

    def bytes_within(self, window: SendWindow, start_ms: float) -> float:
        if math.isinf(window.max_kbps):
            return math.inf
        backlog_ms = max(self._free_ms - start_ms, 0.0)
        airtime_ms = min(window.interval_ms, window.due_ms - start_ms + _CAP_BURST_MS / 2) - backlog_ms / 2
        return 0.97 * max(airtime_ms, 0.0) * window.max_kbps / 8  # the rest is for control packets


@dataclass
class Load:
    """What some flows can carry of one frame. They all get the same shards."""

    flows: Sequence[Flow]
    receivers: int
    """Of the largest of them."""
    loss: LossModel
    wire_bytes: float
    """That each can deliver in time."""
    spare_bytes: float
    """That each can carry before the next frame, in time or not."""
    capped: bool
    trust: float = 1.0
    """The chance that the paths still are as they were measured."""
    followers: Sequence[Flow] = ()
    """Flows that get the same shards, and limit nothing."""

    @cached_property
    def sizes(self) -> PacketSizes:
        overheads, widths, least = zip(*(flow.sizes for flow in (*self.flows, *self.followers)), strict=True)
        return PacketSizes(max(overheads), min(widths), max(least))

    def prices(self, wire_bytes: float, *, target: float, kept: bool) -> Prices:
        trailing = self.spare_bytes > _TRAILING_ROOM * wire_bytes
        prices = Prices.for_target(target, kept * (_EXPOSURE_TRAILING if trailing else _EXPOSURE))
        return prices._replace(base=prices.base * _TRAILER_TOO_LATE) if trailing and kept else prices

    def bytes_of(self, protection: Protection) -> int:
        return protection.packets * self.sizes.cost_bytes(protection.layout.width)

    def trailers(self, protection: Protection) -> int:
        """Parity for after the deadline, in time that would be idle. It makes the frame a sound reference."""
        count, packet_bytes = 0, self.sizes.cost_bytes(protection.layout.width)
        while count < _MOST_TRAILERS and (protection.packets + count + 1) * packet_bytes <= self.spare_bytes:
            risk = redundancy.risk(self.loss, protection.packets + count, protection.layout.needed)
            if risk * self.receivers < _RARE_REQUESTS and (count or protection.base_risk < _RARE_MISSES):
                break
            count += 1
        return count

    def worth_probing(self, protection: Protection) -> bool:
        size_bytes = self.bytes_of(protection)
        return any(size_bytes / flow.path.bytes_per_ms > _PROBED_MS for flow in self.flows)

    def arrival_ms(self, size_bytes: float, now_ms: float) -> float:
        return max(flow.path.arrival_ms(flow.queued_bytes + size_bytes, now_ms) for flow in self.flows)

    def chances(
        self, protection: Protection, ends: Sequence[int], due_ms: float, now_ms: float
    ) -> list[float]:
        size_bytes = self.bytes_of(protection)
        flow = max(self.flows, key=lambda each: each.path.arrival_ms(each.queued_bytes + size_bytes, now_ms))
        round_ms = (
            2 * flow.path.delay_ms + _REQUEST_MS + size_bytes / protection.packets / flow.path.bytes_per_ms
        )
        rounds = min(max(due_ms - self.arrival_ms(size_bytes, now_ms), 0.0) // round_ms, 3)
        unrepaired = max(1 - (1 - self.loss.loss) ** 2, self.loss.persistence) ** rounds
        layout, chances = protection.layout, []
        for end in ends[: protection.layers]:
            in_base = end <= layout.base_bytes
            # Most receivers need no parity, so it matters little whether that is in time.
            needed = (layout.base_needed if in_base else layout.needed) + 1
            in_time = flow.path.chance_by(
                flow.queued_bytes + size_bytes * min(needed / protection.packets, 1), now_ms, due_ms
            )
            chances.append(
                self.trust
                * in_time
                * (1 - unrepaired * (protection.base_risk if in_base else protection.rest_risk))
            )
        return chances


def feedback_interval_ms(flow: Flow, receivers: int, feedback_bytes: float) -> float:
    round_ms = receivers * feedback_bytes / flow.path.bytes_per_ms
    return max(min(round_ms / _FEEDBACK_SHARE, _SLOW_FEEDBACK_MS), round_ms / _MOST_FEEDBACK_SHARE)


def feedback_share(flow: Flow, receivers: int, feedback_bytes: float, interval_ms: float) -> float:
    """Of the flow's rate, if each receiver sends 1.3 packets a frame or as many as it may.

    Under a ration each of our own short packets takes a whole slot too.
    """
    every_ms = max(flow.feedback_interval_ms, min(interval_ms, 250.0) / 1.3)
    share = min(receivers * feedback_bytes / every_ms / flow.path.bytes_per_ms, _MOST_FEEDBACK_SHARE)
    return share + flow.path.ration.slot_ms * (_PADDINGS_PER_MS + receivers * _PONGS_PER_MS)


def load_of(
    members: Members, window: SendWindow, start_ms: float, feedback_bytes: float, cap_bytes: float
) -> Load:
    wire_bytes = spare_bytes = math.inf
    for flow, peers in members.peers.items():
        share = feedback_share(flow, len(peers), feedback_bytes, window.interval_ms)
        timely, spare = _room_bytes(flow, window, start_ms, share)
        # A packet train had the path to itself, but a frame takes turns with its other copies.
        copies = 1 if flow.path.frames_measured else len(members.peers)
        wire_bytes, spare_bytes = min(wire_bytes, timely / copies), min(spare_bytes, spare / copies)
    freed_bytes = window.free_kbps / 8 * window.interval_ms
    wire_bytes, spare_bytes = (
        max(each - freed_bytes, _KEPT_SHARE * each) for each in (wire_bytes, spare_bytes)
    )
    return Load(
        list(members.peers),
        max(map(len, members.peers.values())),
        members.loss,
        max(min(wire_bytes, cap_bytes), 0.0),
        min(spare_bytes, cap_bytes),
        cap_bytes < wire_bytes,
    )


def _room_bytes(flow: Flow, window: SendWindow, start_ms: float, feedback: float) -> tuple[float, float]:
    """What can arrive in time, and what can be sent before the next frame."""
    path, fair_share = flow.path, flow.fair_share
    air_ms = path.air_ms(start_ms, window.due_ms)
    grace_ms = min(window.grace_ms, _PARITY_SHARE * max(air_ms, 0))
    fair_bytes = fair_share.airtime_ms(air_ms + grace_ms, window.interval_ms, feedback) * path.bytes_per_ms
    fair_bytes -= _DRAINED_SHARE * max(path.free_ms() - path.grants.last_ms(start_ms), 0) * path.bytes_per_ms
    timely_bytes = min(path.bytes_by(start_ms, window.due_ms + grace_ms) - flow.queued_bytes, fair_bytes)
    if fair_share.share < _UNCONTENDED:
        return timely_bytes, 0.0
    idle_ms = fair_share.airtime_ms(math.inf, window.interval_ms, feedback) - max(
        path.free_ms() - start_ms, 0
    )
    return timely_bytes, idle_ms * path.bytes_per_ms - flow.queued_bytes
