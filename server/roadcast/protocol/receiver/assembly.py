"""Gathers one sender's frames from blocks or datagrams, and picks the moment to decode each."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from roadcast.codec.stream import StreamError, read_stream, size_fault
from roadcast.protocol.limits import FARTHEST_MS, MAX_METADATA_BYTES, MAX_STREAMS, checked_name
from roadcast.protocol.processing import PARITY_SPREADS, RESERVE_SPREADS, decode_step
from roadcast.protocol.receiver.decoding import DecodeScheduler
from roadcast.protocol.receiver.incoming import IncomingFrame, Origin
from roadcast.protocol.route import FrameProgress
from roadcast.protocol.timing import time_allowed_ms
from roadcast.radio import BlockError, Link, Reassembler, TransportBlock
from roadcast.radio.limits import check_deadline, check_range
from roadcast.radio.link import ASSUMED_SINR_DB
from roadcast.radio.mcs import MCS_TABLE
from roadcast.radio.transmitter import LATE_MS, MAX_FRAMES
from roadcast.v1 import link_pb2

_GIVE_UP_MS = LATE_MS + 200
"""Past the deadline. By then the sender has stopped trying, and a picture would mislead."""
_CLOSED_FRAMES = 1024
"""How many are remembered, so that a repeated announcement does not open one again."""
_MOST_ARRIVALS = 16
"""More than the messages of any frame on a direct link."""


class FrameAssembler:
    """For one session of one sender."""

    def __init__(
        self,
        origin: Origin,
        link: Link,
        decoder: DecodeScheduler,
        rng: np.random.Generator,
        blocks: Counter[str],
    ) -> None:
        self.origin = origin
        self._link, self._decoder, self._rng, self._counts = link, decoder, rng, blocks
        self._blocks = Reassembler()
        self._open: dict[int, IncomingFrame] = {}
        self._closed: dict[int, None] = {}
        self._newest: dict[str, int] = {}
        """By stream, the last frame that went to the decoder."""

    def knows(self, frame: int) -> bool:
        return frame in self._open or frame in self._closed

    def announce(
        self, announcement: link_pb2.Announcement, sinr_db: float | None, now_ms: float, *, by_datagram: bool
    ) -> None:
        _check(announcement)
        if announcement.HasField("camera"):
            self.origin.keep(announcement.camera)
        if len(self._open) >= MAX_FRAMES:
            self._lose(next(iter(self._open.values())), link_pb2.Ack.LOSS_INCOMPLETE, now_ms)
        menu = self._decoder.costs.menu(
            announcement.height, announcement.width, announcement.reference_depth > 0
        )
        frame = self._open[announcement.frame] = IncomingFrame(
            announcement, self.origin, menu, sinr_db, by_datagram
        )
        frame.arrivals_ms.append(now_ms - frame.received_ms)
        newest = self._newest.get(announcement.stream)
        if newest is not None and _is_before(announcement.frame, newest):
            self._lose(
                frame, link_pb2.Ack.LOSS_OVERTAKEN, now_ms
            )  # it waited for a slot while newer ones went by
        else:
            self._review(frame, now_ms)

    def hear(
        self,
        transmissions: Iterable[link_pb2.Transmission],
        nack: Callable[[link_pb2.Nack], None],
        now_ms: float,
    ) -> None:
        touched: dict[IncomingFrame, bool] = {}
        for sent in transmissions:
            block = TransportBlock.from_bytes(sent.block)
            if (frame := self._open.get(block.frame_id)) is None or not self._blocks.wants(block):
                continue
            check_range("mcs", sent.mcs, 0, len(MCS_TABLE) - 1)
            sinr_db = ASSUMED_SINR_DB if frame.sinr_db is None else frame.sinr_db
            lost = not self._link.direct and self._link.loses(sinr_db, sent.mcs, sent.attempt, self._rng)
            self._counts["lost" if lost else "heard"] += 1
            if lost:
                nack(link_pb2.Nack(frame=block.frame_id, block=block.number, attempt=sent.attempt))
                continue
            if self._link.direct and len(frame.arrivals_ms) < _MOST_ARRIVALS:
                frame.arrivals_ms.append(now_ms - frame.received_ms)
            try:
                held, complete = self._blocks.add(block)
                frame.held, frame.complete = max(frame.held, held), frame.complete or complete
                touched[frame] = True
            except BlockError:
                self._lose(frame, link_pb2.Ack.LOSS_UNDECODABLE, now_ms)
        for frame in touched:
            self._advance(frame, now_ms)

    def progress(self, progress: FrameProgress, now_ms: float) -> None:
        announcement, depth, data = progress.announcement, 0, b""
        with suppress(StreamError):  # not even one layer is whole yet
            stream = read_stream(progress.data)
            if self._decoder.costs.profiled.layered or stream.depth == announcement.sent_depth:
                depth, data = stream.depth, progress.data[: stream.layer_ends[-1]]
        if frame := self._open.get(announcement.frame):
            if depth >= frame.held:
                frame.held, frame.data = depth, data
            frame.complete = progress.complete
            if progress.lacks_reference and not frame.held:  # or the sender would go on predicting from it
                self._lose(frame, link_pb2.Ack.LOSS_NO_REFERENCE, now_ms)
            self._advance(frame, now_ms)
        elif depth:
            self._decoder.store(self.origin, announcement, data, depth, now_ms)

    def review(self, now_ms: float) -> None:
        for frame in [frame for frame in self._open.values() if frame.review_ms <= now_ms]:
            if frame.announcement.frame in self._open:
                self._review(frame, now_ms)

    def wake_ms(self) -> float:
        return min((frame.review_ms for frame in self._open.values()), default=math.inf)

    def lose_all(self, now_ms: float) -> None:
        for frame in list(self._open.values()):
            self._lose(frame, link_pb2.Ack.LOSS_INCOMPLETE, now_ms)

    def _advance(self, frame: IncomingFrame, now_ms: float) -> None:
        if frame.announcement.frame in self._open:
            self._review(frame, now_ms)
        if frame.announcement.frame in self._open:
            self._decoder.expect(frame)

    def _review(self, frame: IncomingFrame, now_ms: float) -> None:
        """Decode the frame now, give it up, or look again later."""
        announcement = frame.announcement
        hand_over_ms = self._decoder.costs.hand_over_ms(announcement.height, announcement.width)
        left_ms = frame.received_ms + time_allowed_ms(announcement) - hand_over_ms - now_ms
        depth, wait_ms = self._step(frame, left_ms)
        if left_ms <= -_GIVE_UP_MS or (frame.complete and not depth):
            self._lose(frame, link_pb2.Ack.LOSS_INCOMPLETE, now_ms)
        elif not depth or wait_ms > 1e-6:
            frame.review_ms = now_ms + max(wait_ms, 1e-3)
        else:
            frame.depth, frame.review_ms = depth, min(frame.review_ms, now_ms)
            self._hand_over(frame, now_ms)

    def _step(self, frame: IncomingFrame, left_ms: float) -> tuple[int, float]:
        if not frame.held:
            return 0, left_ms + _GIVE_UP_MS
        # Layers left out of a reference would have to be decoded again for the next frame.
        if not frame.menu.layered or (frame.by_datagram and frame.complete and frame.announcement.keep):
            return frame.held, 0.0
        spreads = PARITY_SPREADS if frame.by_datagram else RESERVE_SPREADS
        reserve_ms = self._decoder.decode_times.estimate.reserve_ms(frame.profiled_ms, spreads)
        depth, wait_ms = decode_step(frame.held, frame.complete, float(left_ms), reserve_ms)
        if frame.announcement.boxes_planned and self._decoder.detect_times:
            wait_ms -= self._decoder.detect_times.estimate.cautious_factor
        return depth, float(wait_ms)

    def _hand_over(self, frame: IncomingFrame, now_ms: float) -> None:
        """Pictures never go back in time, so the stream's older frames have had their chance."""
        stream, number = frame.announcement.stream, frame.announcement.frame
        for older in list(self._open.values()):
            if older.announcement.stream == stream and _is_before(older.announcement.frame, number):
                self._lose(
                    older, link_pb2.Ack.LOSS_OVERTAKEN if older.held else link_pb2.Ack.LOSS_INCOMPLETE, now_ms
                )
        self._newest.pop(stream, None)
        self._newest[stream] = number
        if len(self._newest) > 4 * MAX_STREAMS:  # names come and go
            del self._newest[next(iter(self._newest))]
        self._close(frame, now_ms)
        self._decoder.queue(frame)

    def _lose(self, frame: IncomingFrame, loss: "link_pb2.Ack.Loss.ValueType", now_ms: float) -> None:
        self._close(frame, now_ms)
        self._decoder.lose(frame, loss)

    def _close(self, frame: IncomingFrame, now_ms: float) -> None:
        number = frame.announcement.frame
        del self._open[number]
        self._closed[number] = None
        if len(self._closed) > _CLOSED_FRAMES:
            del self._closed[next(iter(self._closed))]
        # A receiver that is served on the stream may hear the group too.
        frame.data = max(frame.data, self._blocks.close(number), key=len)
        if frame.data:
            self._decoder.store(self.origin, frame.announcement, frame.data, frame.held, now_ms)


def _is_before(frame: int, other: int) -> bool:
    """Frame numbers wrap (RFC 1982)."""
    return 0 < (other - frame) % 2**32 < 2**31


def _check(announcement: link_pb2.Announcement) -> None:
    checked_name("stream", announcement.stream)
    if fault := size_fault(announcement.width, announcement.height):
        raise ValueError(fault)
    check_deadline(announcement.deadline_ms)
    check_range("received_ms", announcement.received_ms, -FARTHEST_MS, FARTHEST_MS)
    check_range("age_ms", announcement.age_ms, 0, FARTHEST_MS)
    check_range("the length of the metadata", len(announcement.metadata), 0, MAX_METADATA_BYTES)
