"""The sidelink's scheduler and HARQ: handed frames, NACKs and the time, it hands back transport blocks."""

import math
from bisect import bisect_right, insort
from dataclasses import dataclass
from typing import NamedTuple

from roadcast.radio.blocks import TransportBlock, cut_blocks
from roadcast.radio.link import Link
from roadcast.radio.plan import Backlog, TransmissionPlan

LATE_MS = 1000.0
"""A late picture beats none, so a first layer may use idle slots for this long after its deadline."""
MAX_FRAMES = 256
_ROUNDING_MS = 1e-6
_FIRST_LAYER, _PROMISED, _EXTRA, _LATE = range(4)
"""Priorities, from the highest."""


class Transmission(NamedTuple):
    block: TransportBlock
    mcs: int
    attempt: int
    """From 1."""
    slot_ms: float


@dataclass(slots=True)
class _Frame:
    plan: TransmissionPlan
    blocks: list[TransportBlock]
    block_layers: list[int]
    """The layer that each block starts in."""
    submitted_ms: float
    deadline_at_ms: float
    waiting: list[int]
    """Blocks to send or send again, in order."""
    ready_ms: list[float]
    attempts: list[int]


class Transmitter:
    """One flow's slots, shared by all its frames and streams.

    First layers go before promised layers, and those before extras; among equals the earliest deadline
    wins. So nothing that is sent for strong receivers delays what weak ones were promised.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._frames: dict[int, _Frame] = {}
        self._period_ms = 0.0
        self._last_slot_ms = -math.inf

    def submit(
        self, frame_id: int, data: bytes, plan: TransmissionPlan, now_ms: float, deadline_at_ms: float
    ) -> int:
        """Queue a frame under a plan made on its real sizes; the number of blocks."""
        blocks, owners = cut_blocks(frame_id, data, plan.layers, self._link.payload_bytes)
        count = len(blocks)
        self._period_ms = plan.slot_period_ms
        # An idle flow waits a whole period for its slot; a busy one already has slots coming.
        idle = not any(frame.waiting for frame in self._frames.values())
        ready_ms = now_ms + self._period_ms if idle and not self._link.direct else now_ms
        self._frames[frame_id] = _Frame(
            plan, blocks, owners, now_ms, deadline_at_ms, list(range(count)), [ready_ms] * count, [0] * count
        )
        for old_id, old in list(self._frames.items()):
            if len(self._frames) > MAX_FRAMES or now_ms > old.deadline_at_ms + LATE_MS:
                del self._frames[old_id]
        return count

    def blocks_of(self, frame_id: int) -> int:
        return len(self._frames[frame_id].blocks)

    def nack(self, receiver: str, frame_id: int, number: int, attempt: int, now_ms: float) -> bool:
        """Whether this NACK caused a retransmission. All NACKs of one attempt share a single one."""
        frame = self._frames.get(frame_id)
        if frame is None or not 0 <= number < len(frame.blocks):
            return False
        if attempt != frame.attempts[number] or not 0 < attempt < len(self._link.gains_db):
            return False
        # A receiver that the plan does not know counts as the weakest of the covered.
        rank = frame.plan.group.ranks.get(receiver, frame.plan.covered - 1)
        if rank >= frame.plan.layers[frame.block_layers[number]].audience or number in frame.waiting:
            return False
        frame.ready_ms[number] = max(frame.ready_ms[number], now_ms)
        insort(frame.waiting, number)
        return True

    def wake_ms(self) -> float | None:
        """When `poll` next has work, or None until another frame or NACK comes."""
        ready_ms = math.inf
        next_slot_ms = self._last_slot_ms + self._period_ms
        for frame in self._frames.values():
            for number in frame.waiting:
                ready_ms = min(ready_ms, frame.ready_ms[number])
                if ready_ms <= next_slot_ms + _ROUNDING_MS:
                    return next_slot_ms
        return None if ready_ms == math.inf else ready_ms

    def poll(self, now_ms: float) -> list[Transmission]:
        """The blocks whose slots have come. A caller that wakes late gets those that it missed."""
        return list(iter(lambda: self.next_due(now_ms), None))

    def next_due(self, now_ms: float) -> Transmission | None:
        """`poll`, one block at a time, for a caller that hands in NACKs between them."""
        while (slot_ms := self.wake_ms()) is not None and slot_ms <= now_ms:
            if transmission := self._fill(slot_ms):
                return transmission
        return None

    def backlog(self, now_ms: float) -> Backlog:
        if not self._frames:
            return Backlog()
        first_layers = promised = 0
        for frame in self._frames.values():
            if frame.waiting and now_ms < frame.deadline_at_ms:
                fit = int((frame.deadline_at_ms - now_ms) / self._period_ms)
                ranks = [self._rank(frame, number) for number in frame.waiting[:fit]]
                first_layers += ranks.count(_FIRST_LAYER)
                promised += len(ranks) - ranks.count(_EXTRA)
        block_ms = self._period_ms * self._link.nominal_attempts
        recent = tuple(
            (now_ms - frame.submitted_ms, bisect_right(frame.block_layers, 0) * block_ms)
            for frame in self._frames.values()
        )
        return Backlog(first_layers * block_ms, promised * block_ms, recent)

    def _fill(self, slot_ms: float) -> Transmission | None:
        best: tuple[tuple[int, float], _Frame, int] | None = None
        for frame in self._frames.values():
            if (offer := self._offer(frame, slot_ms)) and (best is None or offer[0] < best[0]):
                best = offer[0], frame, offer[1]
        if best is None:
            return None
        _, frame, number = best
        frame.waiting.remove(number)
        frame.attempts[number] += 1
        frame.ready_ms[number] = slot_ms + self._link.round_trip_ms
        self._last_slot_ms = slot_ms
        mcs = frame.plan.layers[frame.block_layers[number]].mcs
        return Transmission(frame.blocks[number], mcs, frame.attempts[number], slot_ms)

    def _offer(self, frame: _Frame, slot_ms: float) -> tuple[tuple[int, float], int] | None:
        """The frame's priority for this slot and the block it would send. Drops blocks that are of no use."""
        late_offer = None
        waiting, position = frame.waiting, 0
        while position < len(waiting):
            number = waiting[position]
            layer = frame.block_layers[number]
            to_go = bisect_right(waiting, bisect_right(frame.block_layers, layer) - 1) - position
            whole_ms = slot_ms + (to_go - 1) * self._period_ms - _ROUNDING_MS
            if frame.ready_ms[number] > slot_ms + _ROUNDING_MS:
                position += 1
            elif whole_ms <= frame.deadline_at_ms - frame.plan.layers[layer].due_ms:
                return (self._rank(frame, number), frame.deadline_at_ms), number
            elif layer == 0 and whole_ms <= frame.deadline_at_ms + LATE_MS:
                # Nearest to whole first, so that an overloaded link still finishes some frames.
                late_offer = late_offer or ((_LATE, to_go), number)
                if not frame.attempts[number]:
                    break
                # One receiver's repeat must not make the layer late for all who heard it the first time.
                position += 1
            else:
                # Without a block that nobody has, all that follows it is useless too.
                stop = position + 1 if frame.attempts[number] else len(waiting)
                del waiting[position:stop]
        return late_offer

    @staticmethod
    def _rank(frame: _Frame, number: int) -> int:
        layer = frame.block_layers[number]
        if layer == 0:
            return _FIRST_LAYER
        return _PROMISED if frame.plan.layers[layer].depth <= frame.plan.depth else _EXTRA
