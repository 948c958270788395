"""Accounts for every pair of a frame and a receiver exactly once: on time, late or dropped."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from roadcast.protocol.results import LOSSES, RESULTS
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.radio.limits import check_range
from roadcast.v1 import link_pb2, sender_pb2

DROP_CAUSES = (
    "superseded",
    "failed",
    "no_model",
    "unsent",
    "lagging",
    "left",
    "unanswered",
    *LOSSES.values(),
)
_RESULT_CODES = {result: sender_pb2.Result.Value(f"RESULT_{result.upper()}") for result in RESULTS}
_MAX_OPEN_FRAMES = 1024
"""The acknowledgements' 3 s, at over 300 frames a second. Past it the oldest is given up."""


@dataclass(eq=False)
class OpenFrame:
    """A frame that some receivers have yet to answer for."""

    outcome: sender_pb2.Outcome
    announcement: link_pb2.Announcement
    expires_ms: float
    uncovered: Collection[str]
    waiting: dict[Subscriber, float | None] = field(default_factory=dict)
    """Those yet to answer, each with the SINR that it had reported."""
    unannounced: set[Subscriber] = field(default_factory=set)
    """Those that take it on the gRPC stream, and have been written none of it."""
    planned_chance: float | None = None
    """The plan's own figure, before it was corrected for the receipt."""


class DeliveryTracker:
    def __init__(self, settled: Callable[[OpenFrame], None]) -> None:
        self.open_frames: dict[int, OpenFrame] = {}
        self.covered: Counter[str] = Counter()
        self.all: Counter[str] = Counter()
        self.drops: Counter[str] = Counter()
        self._settled = settled

    def open(self, frame: OpenFrame, audience: Iterable[Subscriber], now_ms: float) -> None:
        if len(self.open_frames) >= _MAX_OPEN_FRAMES:
            self._give_up(next(iter(self.open_frames.values())))
        for subscriber in audience:
            frame.waiting[subscriber] = subscriber.sinr_db(now_ms)
            for tally in self._tallies(frame, subscriber):
                tally["pending"] += 1
        self.open_frames[frame.outcome.receipt.frame] = frame
        self.drop(frame, [each for each in frame.waiting if each.lacks_model], "no_model")

    def acknowledge(self, subscriber: Subscriber, ack: link_pb2.Ack) -> OpenFrame | None:
        """The frame that it answers; None if it was answered for, or given up on, already."""
        frame = self.open_frames.get(ack.frame)
        if frame is None or subscriber not in frame.waiting:
            return None
        for name in ("latency_ms", "decode_ms"):
            check_range(f"an acknowledgement's {name}", getattr(ack, name), 0, 1e9)
        for arrival_ms in ack.arrivals_ms:
            check_range("an acknowledgement's arrivals_ms", arrival_ms, -1e9, 1e9)
        if not ack.depth:
            self.drop(frame, [subscriber], LOSSES.get(ack.loss, "incomplete"))
            return frame
        receipt = frame.outcome.receipt
        check_range("an acknowledgement's depth", ack.depth, 1, receipt.sent_depth)
        on_time = receipt.age_ms + ack.latency_ms <= receipt.deadline_ms
        delivery = self._settle(frame, subscriber, "on_time" if on_time else "late")
        delivery.depth, delivery.latency_ms, delivery.decode_ms = ack.depth, ack.latency_ms, ack.decode_ms
        self._close_if_settled(frame)
        return frame

    def drop(self, frame: OpenFrame, subscribers: Iterable[Subscriber], cause: str) -> None:
        for subscriber in list(subscribers):
            self._settle(frame, subscriber, "dropped").cause = cause
            self.drops[cause] += 1
        self._close_if_settled(frame)

    def write_off(self, subscriber: Subscriber) -> None:
        for frame in [frame for frame in self.open_frames.values() if subscriber in frame.waiting]:
            self.drop(frame, [subscriber], "left")

    def expire(self, now_ms: float) -> None:
        for frame in [frame for frame in self.open_frames.values() if frame.expires_ms <= now_ms]:
            self._give_up(frame)

    def _give_up(self, frame: OpenFrame) -> None:
        self.drop(frame, [each for each in frame.waiting if each in frame.unannounced], "unsent")
        self.drop(frame, frame.waiting, "unanswered")

    def _tallies(self, frame: OpenFrame, subscriber: Subscriber) -> tuple[Counter[str], ...]:
        if subscriber.name in frame.uncovered:
            return subscriber.tally, self.all
        return subscriber.tally, self.all, self.covered

    def _settle(self, frame: OpenFrame, subscriber: Subscriber, result: str) -> sender_pb2.Delivery:
        for tally in self._tallies(frame, subscriber):
            tally["pending"] -= 1
            tally[result] += 1
        return frame.outcome.deliveries.add(
            receiver=subscriber.name,
            result=_RESULT_CODES[result],
            covered=subscriber.name not in frame.uncovered,
            sinr_db=frame.waiting.pop(subscriber),
        )

    def _close_if_settled(self, frame: OpenFrame) -> None:
        if not frame.waiting and (number := frame.outcome.receipt.frame) in self.open_frames:
            del self.open_frames[number]
            self._settled(frame)
