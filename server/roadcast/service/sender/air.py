"""Runs the radio's transmitter on the event loop's clock, and copies its blocks to the receivers."""

import asyncio
from collections import defaultdict

from roadcast.radio import Link, TransmissionPlan, Transmitter
from roadcast.service.clocks import Clock
from roadcast.service.metrics import Metrics
from roadcast.service.sender.ledger import Entry, Ledger
from roadcast.v1 import link_pb2

_BURST_MS = 5.0
"""A direct link may run this far ahead of its slots: a timer for each block would be a delay of our own."""
_WRITES_PER_MS = 20
"""With many receivers a round of writes takes longer than that, and the blocks due in it go together."""


class Air:
    def __init__(self, link: Link, ledger: Ledger, metrics: Metrics, clock: Clock) -> None:
        self.link = link
        self.transmitter = Transmitter(link)
        self._ledger, self._clock = ledger, clock
        self._timer: asyncio.TimerHandle | None = None
        self._ahead_ms = 0.0
        self._blocks = metrics.counters("blocks", "Transport blocks sent.", "attempt", ("first", "repeat"))

    def send(
        self, entry: Entry, announcement: link_pb2.Announcement, data: bytes, plan: TransmissionPlan
    ) -> None:
        entry.announcement = link_pb2.Downlink(frames=[announcement]).SerializeToString()
        deadline_at_ms = announcement.received_ms + announcement.deadline_ms
        self.transmitter.submit(announcement.frame, data, plan, self._clock(), deadline_at_ms)
        if self.link.direct:
            self._ahead_ms = max(_BURST_MS, len(entry.waiting) / _WRITES_PER_MS)
        self._pump()

    def nack(self, receiver: str, nack: link_pb2.Nack) -> None:
        if self.transmitter.nack(receiver, nack.frame, nack.block, nack.attempt, self._clock()):
            self._pump()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _pump(self) -> None:
        self.stop()
        now_ms = self._clock()
        if (wake_ms := self.transmitter.wake_ms()) is not None and wake_ms <= now_ms:
            self._transmit(now_ms)
            wake_ms = self.transmitter.wake_ms()
        if wake_ms is not None:
            wait_ms = wake_ms - self._clock()
            self._timer = asyncio.get_running_loop().call_later(wait_ms / 1000, self._pump)

    def _transmit(self, now_ms: float) -> None:
        by_frame: dict[int, link_pb2.Downlink] = defaultdict(link_pb2.Downlink)
        for sent in self.transmitter.poll(now_ms + self._ahead_ms):
            by_frame[sent.block.frame_id].blocks.add(
                block=sent.block.to_bytes(), mcs=sent.mcs, attempt=sent.attempt
            )
            self._blocks["first" if sent.attempt == 1 else "repeat"].inc()
        for frame, downlink in by_frame.items():
            if (entry := self._ledger.entries.get(frame)) is None:
                continue
            message = entry.announcement + downlink.SerializeToString()
            if entry.announcement:
                entry.announcement = b""
                self._ledger.drop(
                    entry, (each for each in entry.waiting if not each.admit_frame(now_ms)), "lagging"
                )
            for subscriber in entry.waiting:
                subscriber.send(message)
