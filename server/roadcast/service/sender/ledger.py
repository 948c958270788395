"""Accounts for every (frame, receiver) pair exactly once: on time, late or dropped."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from roadcast.radio.limits import check_range
from roadcast.service.limits import MAX_WATCHERS, over_limit
from roadcast.service.metrics import LOSSES, RESULTS, Metrics
from roadcast.service.sender.subscriber import Subscriber
from roadcast.v1 import link_pb2, sender_pb2

DROP_CAUSES = ("superseded", "failed", "unsent", "lagging", "left", "unanswered", *LOSSES.values())
_RESULT_CODES = {result: sender_pb2.Result.Value(f"RESULT_{result.upper()}") for result in RESULTS}
_ANSWER_MS = 3000.0
"""How long past its deadline a frame waits for acknowledgements."""
_MAX_OPEN_FRAMES = 1024
_MAX_UNREAD_OUTCOMES = 256


@dataclass(eq=False)
class Entry:
    outcome: sender_pb2.Outcome
    expires_ms: float
    uncovered: Collection[str]
    waiting: dict[Subscriber, float | None] = field(default_factory=dict)
    """Those yet to answer, each with the SINR that it had reported."""
    announcement: bytes = b""
    """Emptied once it is sent."""
    answered: Callable[[Subscriber, link_pb2.Ack], None] = lambda *_: None
    """Told of each sound acknowledgement."""


class Ledger:
    def __init__(self, metrics: Metrics) -> None:
        self.entries: dict[int, Entry] = {}
        self.covered: Counter[str] = Counter()
        self.all: Counter[str] = Counter()
        self._metrics = metrics
        self._closed_one = asyncio.Event()
        self._watchers: set[asyncio.Queue[sender_pb2.Outcome | None]] = set()
        family = metrics.counter("deliveries", "Pairs of a frame and a receiver.", "result", "covered")
        self._deliveries = {
            (result, covered): family.labels(result, str(covered).lower())
            for result in RESULTS
            for covered in (True, False)
        }

    def open(
        self,
        receipt: sender_pb2.Receipt,
        received_ms: float,
        audience: Iterable[Subscriber],
        uncovered: Collection[str],
    ) -> Entry:
        if len(self.entries) >= _MAX_OPEN_FRAMES:
            self._give_up(next(iter(self.entries.values())))
        entry = Entry(
            sender_pb2.Outcome(receipt=receipt), received_ms + receipt.deadline_ms + _ANSWER_MS, uncovered
        )
        for subscriber in audience:
            entry.waiting[subscriber] = subscriber.sinr_db
            for tally in self._tallies(entry, subscriber):
                tally["pending"] += 1
        self.entries[receipt.frame] = entry
        self._close_if_settled(entry)
        return entry

    def acknowledge(self, subscriber: Subscriber, ack: link_pb2.Ack) -> None:
        entry = self.entries.get(ack.frame)
        if entry is None or subscriber not in entry.waiting:
            return  # given up on already
        if not ack.depth:
            entry.answered(subscriber, ack)
            self.drop(entry, [subscriber], LOSSES.get(ack.loss, "incomplete"))
            return
        receipt = entry.outcome.receipt
        check_range("an acknowledgement's depth", ack.depth, 1, receipt.sent_depth)
        check_range("an acknowledgement's latency_ms", ack.latency_ms, 0, 1e9)
        check_range("an acknowledgement's decode_ms", ack.decode_ms, 0, 1e9)
        entry.answered(subscriber, ack)
        air_ms = ack.latency_ms - ack.decode_ms - receipt.encode_ms - receipt.queue_ms
        self._metrics.latency.observe(ack.latency_ms / 1000)
        self._metrics.stages["air"].observe(max(air_ms, 0) / 1000)
        self._metrics.stages["decode"].observe(ack.decode_ms / 1000)
        delivery = self._settle(
            entry, subscriber, "on_time" if ack.latency_ms <= receipt.deadline_ms else "late"
        )
        delivery.depth, delivery.latency_ms, delivery.decode_ms = ack.depth, ack.latency_ms, ack.decode_ms
        self._close_if_settled(entry)

    def drop(self, entry: Entry, subscribers: Iterable[Subscriber], cause: str) -> None:
        for subscriber in list(subscribers):
            self._settle(entry, subscriber, "dropped").cause = cause
            self._metrics.drops[cause].inc()
        self._close_if_settled(entry)

    def write_off(self, subscriber: Subscriber) -> None:
        for entry in [entry for entry in self.entries.values() if subscriber in entry.waiting]:
            self.drop(entry, [subscriber], "left")

    def expire(self, now_ms: float) -> None:
        for entry in [entry for entry in self.entries.values() if entry.expires_ms <= now_ms]:
            self._give_up(entry)

    async def settled(self) -> None:
        while self.entries:
            self._closed_one.clear()
            await self._closed_one.wait()

    def close(self) -> None:
        self.expire(float("inf"))
        for watcher in self._watchers:
            watcher.put_nowait(None)

    @contextmanager
    def watching(self) -> Iterator[AsyncIterator[sender_pb2.Outcome]]:
        """Never skips an outcome: a watcher that falls too far behind gets an error."""
        if len(self._watchers) >= MAX_WATCHERS:
            raise over_limit(f"over the limit of {MAX_WATCHERS} watchers")
        queue: asyncio.Queue[sender_pb2.Outcome | None] = asyncio.Queue()

        async def outcomes() -> AsyncIterator[sender_pb2.Outcome]:
            while queue in self._watchers:
                if (outcome := await queue.get()) is None:
                    return
                yield outcome
            raise over_limit(f"the watcher fell more than {_MAX_UNREAD_OUTCOMES} outcomes behind")

        self._watchers.add(queue)
        try:
            yield outcomes()
        finally:
            self._watchers.discard(queue)

    def _give_up(self, entry: Entry) -> None:
        self.drop(entry, entry.waiting, "unsent" if entry.announcement else "unanswered")

    def _tallies(self, entry: Entry, subscriber: Subscriber) -> tuple[Counter[str], ...]:
        if subscriber.name in entry.uncovered:
            return subscriber.tally, self.all
        return subscriber.tally, self.all, self.covered

    def _settle(self, entry: Entry, subscriber: Subscriber, result: str) -> sender_pb2.Delivery:
        for tally in self._tallies(entry, subscriber):
            tally["pending"] -= 1
            tally[result] += 1
        covered = subscriber.name not in entry.uncovered
        self._deliveries[result, covered].inc()
        return entry.outcome.deliveries.add(
            receiver=subscriber.name,
            result=_RESULT_CODES[result],
            covered=covered,
            sinr_db=entry.waiting.pop(subscriber),
        )

    def _close_if_settled(self, entry: Entry) -> None:
        frame = entry.outcome.receipt.frame
        if not entry.waiting and frame in self.entries:
            del self.entries[frame]
            self._closed_one.set()
            self._watchers = {queue for queue in self._watchers if queue.qsize() < _MAX_UNREAD_OUTCOMES}
            for watcher in self._watchers:
                watcher.put_nowait(entry.outcome)
