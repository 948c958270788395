"""Decodes frames and acknowledges them."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from roadcast.client.connection import MAX_FRAME_PIXELS
from roadcast.codec import Codec, MissingReferenceError, StreamError
from roadcast.codec.stream import Stream, read_stream
from roadcast.media.pictures import Rgb
from roadcast.radio import Menu, ProcessingTimeEstimator, decode_step
from roadcast.service.clocks import monotonic_ms
from roadcast.service.gallery import Shown
from roadcast.service.histories import Histories
from roadcast.service.limits import RateLimit
from roadcast.service.logs import event
from roadcast.service.metrics import LOSSES, RESULTS, Metrics
from roadcast.service.newest import Newest
from roadcast.service.receiver.assembly import Arrival, Sink
from roadcast.service.receiver.video import Video
from roadcast.v1 import link_pb2, pictures_pb2


class Decoder:
    def __init__(self, codec: Codec, metrics: Metrics, show: Callable[[Shown], None]) -> None:
        self.frames = 0
        self.thread = ThreadPoolExecutor(1, "roadcast-decode")
        self.waiting: Newest[Arrival] = Newest()
        self._codec, self._metrics, self._show = codec, metrics, show
        self._pace = ProcessingTimeEstimator()
        self._videos = Histories(lambda: Video(codec))
        self._preparing: Future[None] | None = None
        self._log_rate = RateLimit(1)
        self._results = metrics.counters("frames", "Frames announced to this receiver.", "result", RESULTS)
        blocks = metrics.counters("blocks", "Transport blocks that it needed.", "result", ("heard", "lost"))
        self.sink = Sink(
            Menu.from_profile(codec.profile, layered=codec.layered),
            lambda: self._pace.estimate,
            self._expect,
            self._queue,
            self._lose,
            lambda lost: blocks["lost" if lost else "heard"].inc(),
        )

    def warm_up(self) -> None:
        self._codec.warm_up_decoding()
        decode_step(1, True, 0.0, self.sink.menu.decode_ms.copy())

    async def run(self) -> None:
        while arrival := await self.waiting.take():
            await self._handle(arrival)

    async def _handle(self, arrival: Arrival) -> None:
        try:
            rgb, stream = await asyncio.get_running_loop().run_in_executor(self.thread, self._decode, arrival)
        except MissingReferenceError:
            self._lose(arrival, link_pb2.Ack.LOSS_NO_REFERENCE)
        except ValueError as error:
            self._lose(arrival, link_pb2.Ack.LOSS_UNDECODABLE)
            if self._log_rate.take():
                event("cannot decode", logging.ERROR, frame=arrival.facts.frame, cause=error)
        else:
            self._deliver(arrival, rgb, stream)

    def _decode(self, arrival: Arrival) -> tuple[Rgb, Stream]:
        depth = arrival.depth if arrival.menu.layered else None
        stream = read_stream(arrival.data, depth)
        if stream.header.width * stream.header.height > MAX_FRAME_PIXELS:
            raise StreamError(f"the picture is over the limit of {MAX_FRAME_PIXELS:,} pixels")
        if depth not in (None, stream.depth) or arrival.depth not in arrival.menu.depths:
            raise StreamError(f"the blocks claim depth {arrival.depth}, which the stream does not hold")
        facts, header = arrival.facts, stream.header
        if facts.keep and (
            video := self._videos.of(facts.stream, header.height, header.width, monotonic_ms())
        ):
            return video.decode(facts.frame, arrival.data, depth), stream
        if header.predicted:
            raise MissingReferenceError("there is no room for this stream's earlier frames")
        return self._codec.decode(arrival.data, depth), stream

    def _expect(self, facts: link_pb2.Announcement) -> None:
        def prepare() -> None:
            if video := self._videos.of(facts.stream, facts.height, facts.width, monotonic_ms()):
                video.prepare(facts.reference_frame, facts.reference_depth)

        # One at a time, so that they cannot pile up behind a slow decoder.
        if (
            facts.reference_depth
            and not self.waiting.waiting
            and (not self._preparing or self._preparing.done())
        ):
            self._preparing = self.thread.submit(prepare)

    def _deliver(self, arrival: Arrival, rgb: Rgb, stream: Stream) -> None:
        facts, now_ms, size_bytes = arrival.facts, arrival.clock(), stream.layer_ends[-1]
        decode_ms = max(now_ms - arrival.due_ms, 0)
        # An error in the clock's offset must not make a picture seem quicker than its own decoding.
        latency_ms = max(now_ms - facts.received_ms, decode_ms)
        picture = pictures_pb2.Picture(
            stream=facts.stream,
            session=arrival.session,
            frame=facts.frame,
            depth=arrival.depth,
            sent_depth=facts.sent_depth,
            size_bytes=size_bytes,
            predicted=stream.header.predicted,
            latency_ms=latency_ms,
            deadline_ms=facts.deadline_ms,
            on_time=latency_ms <= facts.deadline_ms,
            sinr_db=arrival.sinr_db,
        )
        self._show(Shown(picture, rgb))
        arrival.uplink.next().acks.add(
            frame=facts.frame, depth=arrival.depth, latency_ms=latency_ms, decode_ms=decode_ms
        )
        self._pace.add(decode_ms, arrival.menu.decode_ms[arrival.menu.option(arrival.depth)])
        self.frames += 1
        self._results["on_time" if picture.on_time else "late"].inc()
        self._metrics.latency.observe(latency_ms / 1000)
        self._metrics.stages["decode"].observe(decode_ms / 1000)
        self._metrics.depth.observe(arrival.depth)
        self._metrics.size.observe(size_bytes)

    def _queue(self, arrival: Arrival) -> None:
        if overtaken := self.waiting.put(arrival.facts.stream, arrival):
            self._lose(overtaken, link_pb2.Ack.LOSS_OVERTAKEN)

    def _lose(self, arrival: Arrival, loss: "link_pb2.Ack.Loss.ValueType") -> None:
        arrival.uplink.next().acks.add(frame=arrival.facts.frame, loss=loss)
        self._results["dropped"].inc()
        self._metrics.drops[LOSSES[loss]].inc()
