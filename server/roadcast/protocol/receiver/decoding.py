"""Gives the receiver's one decoder its work, and answers for every frame."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.limits import MAX_SENDERS, MAX_STREAMS
from roadcast.protocol.processing import ProcessingTimeEstimator
from roadcast.protocol.receiver.events import Decode
from roadcast.protocol.receiver.incoming import IncomingFrame, Origin
from roadcast.protocol.receiver.received_frames import ReceivedFrames, StoredFrame, reference_of
from roadcast.protocol.references import Reference
from roadcast.protocol.results import LOSSES
from roadcast.v1 import link_pb2, pictures_pb2

_FILTER_OFF_SHARE, _FILTER_ON_SHARE = 0.2, 0.12
"""Once decoding needs the first share of the deadline in reserve, the post-filter's time makes a better
picture if the link has it (`roadcast bench link`). The filter is half of that reserve, so it returns only
under the second share."""


class DecodedFrame(NamedTuple):
    picture: pictures_pb2.Picture
    """All but the pixels and the boxes."""
    frame: IncomingFrame
    history: ReceivedFrames | None
    captured_ms: float
    """On our own clock."""
    decode_ms: float


class _Work(NamedTuple):
    event: Decode
    frame: IncomingFrame
    catch_up: Sequence[StoredFrame]


class DecodeScheduler:
    """Each stream's newest frame waits, and the streams take turns. Idle time rebuilds references."""

    def __init__(self, costs: CodingCosts) -> None:
        self.costs = costs
        self.decode_times = ProcessingTimeEstimator()
        self.detect_times: ProcessingTimeEstimator | None = None
        self.answers: list[tuple[IncomingFrame, link_pb2.Ack]] = []
        self.results: Counter[str] = Counter()
        self.drops: Counter[str] = Counter()
        self._waiting: dict[tuple[Origin, str], IncomingFrame] = {}
        self._expected: dict[tuple[Origin, str], IncomingFrame] = {}
        self._work: _Work | None = None

    @property
    def idle(self) -> bool:
        return not (self._work or self._waiting)

    def expect(self, frame: IncomingFrame) -> None:
        """It has begun to arrive."""
        if frame.announcement.reference_depth and not frame.prepared:
            self._expected[frame.stream] = frame

    def queue(self, frame: IncomingFrame) -> None:
        if frame.stream not in self._waiting and len(self._waiting) >= MAX_SENDERS * MAX_STREAMS:
            self.lose(self._waiting.pop(next(iter(self._waiting))), link_pb2.Ack.LOSS_OVERTAKEN)
        if overtaken := self._waiting.get(frame.stream):
            self.lose(overtaken, link_pb2.Ack.LOSS_OVERTAKEN)
        self._waiting[frame.stream] = frame
        self._expected.pop(frame.stream, None)

    def lose(self, frame: IncomingFrame, loss: "link_pb2.Ack.Loss.ValueType") -> None:
        if self._expected.get(frame.stream) is frame:
            del self._expected[frame.stream]
        self.answers.append((frame, link_pb2.Ack(frame=frame.announcement.frame, loss=loss)))
        self.results["dropped"] += 1
        self.drops[LOSSES[loss]] += 1

    def store(
        self, origin: Origin, announcement: link_pb2.Announcement, data: bytes, depth: int, now_ms: float
    ) -> None:
        """Whole layers of a frame, whether or not they will be shown."""
        if announcement.keep:
            stream, size = announcement.stream, (announcement.height, announcement.width)
            if history := origin.histories.get(stream) or origin.histories.of(stream, *size, now_ms):
                history.add(StoredFrame(announcement.frame, data, depth, reference_of(announcement)))

    def next_work(self, now_ms: float) -> Decode | None:
        if self._work:
            return None
        while not self._work and self._waiting:
            self._work = self._decoding(self._waiting.pop(next(iter(self._waiting))), now_ms)
        while not self._work and self._expected:
            self._work = self._preparing(self._expected.pop(next(iter(self._expected))))
        return self._work.event if self._work else None

    def decoded(self, size_bytes: int, now_ms: float) -> DecodedFrame | None:
        work, self._work = self._work, None
        assert work is not None
        (history, _, shown, _), frame, catch_up = work
        number, reference = frame.announcement.frame, reference_of(frame.announcement)
        if history:
            history.given |= {each.frame: each.depth for each in catch_up}
            history.rebuilt = {reference} if reference else set()
        if shown is None:
            return None
        if history:
            history.given[number] = frame.held
            history.rebuilt.add(Reference(number, frame.depth))

        decode_ms = max(now_ms - frame.review_ms, 0)
        # An error in the clock's offset must not make a picture seem quicker than its own decoding.
        latency_ms = max(now_ms - frame.received_ms, decode_ms)
        ack = link_pb2.Ack(frame=number, depth=frame.depth, latency_ms=latency_ms, decode_ms=decode_ms)
        self.answers.append((frame, ack))
        self.decode_times.add(decode_ms, frame.profiled_ms[frame.menu.option(frame.depth)])
        picture = frame.picture(latency_ms, size_bytes)
        is_late = picture.age_ms > picture.deadline_ms
        self.results["late" if is_late else "untimed" if picture.age_unknown else "on_time"] += 1
        return DecodedFrame(picture, frame, history, now_ms - picture.age_ms, decode_ms)

    def failed(self, loss: "link_pb2.Ack.Loss.ValueType") -> None:
        work, self._work = self._work, None
        assert work is not None
        if work.event.frame:
            self.lose(work.frame, loss)

    def _decoding(self, frame: IncomingFrame, now_ms: float) -> _Work | None:
        announcement, reference = frame.announcement, reference_of(frame.announcement)
        if frame.depth not in frame.menu.depths:
            self.lose(frame, link_pb2.Ack.LOSS_UNDECODABLE)
            return None
        size = announcement.height, announcement.width
        history = frame.origin.histories.of(announcement.stream, *size, now_ms) if announcement.keep else None
        if history is None:
            if reference:
                self.lose(frame, link_pb2.Ack.LOSS_NO_REFERENCE)
            return None if reference else _Work(Decode(None, [], frame), frame, ())
        history.add(StoredFrame(announcement.frame, frame.data, frame.held, reference))
        # If the reference is not here, the decoder may still hold it, so it has the last word.
        catch_up = history.lacking(reference, history.given) or []
        if reference and frame.depth > 1:  # depth 2 is the quickest that has the filter
            share = _FILTER_OFF_SHARE if history.post_filter else _FILTER_ON_SHARE
            reserve_ms = self.decode_times.estimate.reserve_ms(frame.profiled_ms).item(1)
            history.post_filter = reserve_ms < share * announcement.deadline_ms
        work = Decode(history, _at_depths(catch_up, reference), frame, history.post_filter)
        return _Work(work, frame, catch_up)

    def _preparing(self, frame: IncomingFrame) -> _Work | None:
        """Rebuilds a reference that was shown at another depth or a while ago, while the frame arrives."""
        history = frame.origin.histories.get(frame.announcement.stream)
        reference = reference_of(frame.announcement)
        if (
            not (history and reference)
            or reference in history.rebuilt
            or not (stored := history.get(reference))
        ):
            return None
        frame.prepared = True
        if (catch_up := history.lacking(reference, history.given)) is None:
            return None
        return _Work(Decode(history, _at_depths(catch_up or [stored], reference), None), frame, catch_up)


def _at_depths(chain: Sequence[StoredFrame], reference: Reference | None) -> list[tuple[bytes, int]]:
    """Each stream, and the depth at which the next is predicted from it."""
    uses = [*(each.reference for each in chain[1:]), reference]
    return [(each.data, use.depth) for each, use in zip(chain, uses, strict=False) if use]
