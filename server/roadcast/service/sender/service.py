"""The Sender service, and the life of the parts behind it."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import grpc
import numpy as np
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from roadcast.client.wire import ZeroCopyMessage
from roadcast.codec import Codec
from roadcast.radio import Link
from roadcast.service import gallery
from roadcast.service.access import Role
from roadcast.service.clocks import Clock, monotonic_ms
from roadcast.service.limits import (
    MAX_PUBLISH_STREAMS,
    MAX_STREAMS,
    MAX_UPLOADS,
    MAX_WAITING_BYTES,
    Refusal,
    over_limit,
)
from roadcast.service.logs import event
from roadcast.service.metrics import Metrics
from roadcast.service.newest import Newest
from roadcast.service.publishers import StreamOwners
from roadcast.service.rpc import Call, allow
from roadcast.service.sender import roster
from roadcast.service.sender.air import Air
from roadcast.service.sender.encoder import Encoder, Stream
from roadcast.service.sender.intake import Order, read_order, warm_up_reading
from roadcast.service.sender.ledger import DROP_CAUSES, Ledger
from roadcast.service.sender.settings import Settings
from roadcast.service.sender.turnstile import Turnstile
from roadcast.service.tasks import alongside
from roadcast.v1 import pictures_pb2, sender_pb2

_LAST_FRAME = 2**32 - 1
_SHARING_MS = 1000.0
"""A stream counts as using the link for this long after its last frame."""
_FORGET_STREAM_MS = 60_000.0
_TIDY_S = 0.25
_DRAIN_S = 3.0
_MAX_UNREAD_RECEIPTS = 64

Answer = asyncio.Future[sender_pb2.Receipt]


class _Job(NamedTuple):
    order: Order
    stream: Stream
    receipt: sender_pb2.Receipt
    answer: Answer


class Sender:
    def __init__(
        self,
        codec: Codec,
        link: Link,
        settings: Settings,
        *,
        predict: bool = True,
        provider: str = "cpu",
        seed: int | None = None,
        clock: Clock = monotonic_ms,
    ) -> None:
        self._info = {"provider": provider, "link": "direct" if link.direct else "emulated"}
        metrics = Metrics("sender", ("queue", "encode", "air", "decode"), DROP_CAUSES, **self._info)
        self._clock, self._rng = clock, np.random.default_rng(seed)
        self._session = secrets.randbits(53)  # whole in JSON, too
        self._ledger = Ledger(metrics)
        self._air = Air(link, self._ledger, metrics, clock)
        self._roster = roster.Roster(self._session, self._air, self._ledger, clock)
        self._encoder = Encoder(codec, self._roster, self._air, self._ledger, metrics, clock, predict)
        self._gallery = gallery.Gallery()
        self._reader = ThreadPoolExecutor(1, "roadcast-read")
        self._jobs: Newest[_Job] = Newest()
        self._streams: dict[str, Stream] = {}
        self._published = self._reading_bytes = self._publish_streams = 0
        self._uploads = Turnstile(MAX_UPLOADS)
        self._owners = StreamOwners()
        self._draining = False
        self._adopt(settings)
        metrics.live(self._collect)
        self.registry = metrics.registry
        self.servicers = {
            sender_pb2.DESCRIPTOR.services_by_name["Sender"]: self,
            roster.SERVICE: self._roster,
            gallery.SERVICE: self._gallery,
        }

    def describe(self) -> dict[str, object]:
        return {"service": "sender", **self._info, "policy": self._settings.policy.name}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with self._reader, self._encoder.thread:
            await asyncio.get_running_loop().run_in_executor(self._encoder.thread, self._encoder.warm_up)
            await asyncio.get_running_loop().run_in_executor(self._reader, warm_up_reading)
            async with alongside(self._work(), self._tidy()) as (work, _):
                try:
                    yield
                finally:
                    self._draining = True
                    self._jobs.close()
                    await asyncio.wait([work])
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._ledger.settled(), _DRAIN_S)
                    self._air.stop()
                    for part in (self._ledger, self._roster, self._gallery):
                        part.close()

    @allow(Role.PUBLISHER)
    async def Publish(self, call: Call[ZeroCopyMessage[sender_pb2.Frame]]) -> sender_pb2.Receipt:
        return await (await self._accept(call, await self._upload(call), streamed=False))

    @allow(Role.PUBLISHER)
    async def PublishStream(
        self, call: Call[ZeroCopyMessage[sender_pb2.Frame]]
    ) -> AsyncIterator[sender_pb2.Receipt]:
        if self._publish_streams >= MAX_PUBLISH_STREAMS:
            raise over_limit(f"over the limit of {MAX_PUBLISH_STREAMS} open PublishStream calls")
        answers: asyncio.Queue[Answer | Exception | None] = asyncio.Queue(_MAX_UNREAD_RECEIPTS)

        async def read() -> None:
            """Reads ahead of the encoder, or a quick camera's frames would age in buffers."""
            try:
                while (request := await call.read()) is not None:
                    await answers.put(await self._accept(call, request, streamed=True))
                await answers.put(None)
            except Exception as error:  # raised in its turn, after the receipts of the frames before it
                await answers.put(error)

        reader = asyncio.create_task(read())
        self._publish_streams += 1
        try:
            while (answer := await answers.get()) is not None:
                if isinstance(answer, Exception):
                    raise answer
                yield await answer
        finally:
            self._publish_streams -= 1
            reader.cancel()

    @allow()
    async def Configure(self, call: Call[sender_pb2.SenderSettings]) -> sender_pb2.SenderSettings:
        change = await call.request()
        self._adopt(self._settings.changed(change))
        if changes := {field.name: value for field, value in change.ListFields()}:
            event("configured", by=call.identity.name, **changes)
        return self._settings.message()

    @allow(Role.VIEWER, Role.MONITOR, Role.PUBLISHER)
    async def GetStatus(self, call: Call[sender_pb2.SenderStatusRequest]) -> sender_pb2.SenderStatus:
        await call.request()
        fresh = self._roster.group().ranks
        return sender_pb2.SenderStatus(
            session=self._session,
            settings=self._settings.message(),
            link=self._info["link"],
            provider=self._info["provider"],
            frames_published=self._published,
            covered=_tally(self._ledger.covered),
            all=_tally(self._ledger.all),
            receivers=[
                sender_pb2.Subscriber(
                    name=name, sinr_db=each.sinr_db if name in fresh else None, tally=_tally(each.tally)
                )
                for name, each in self._roster.subscribers.items()
            ],
        )

    @allow(Role.VIEWER, Role.MONITOR)
    async def WatchOutcomes(
        self, call: Call[sender_pb2.OutcomesRequest]
    ) -> AsyncIterator[sender_pb2.Outcome]:
        await call.request()
        with self._ledger.watching() as outcomes:
            await call.confirm()
            async for outcome in outcomes:
                yield outcome

    def _adopt(self, settings: Settings) -> None:
        if settings.policy.depth is not None:
            self._encoder.menu.option(settings.policy.depth)
        self._settings = settings

    async def _upload(
        self, call: Call[ZeroCopyMessage[sender_pb2.Frame]]
    ) -> ZeroCopyMessage[sender_pb2.Frame]:
        async with self._uploads.turn():
            return await call.request()

    def _check_room(self, size: int) -> None:
        waiting = self._reading_bytes + sum(job.order.rgb.nbytes for job in self._jobs.waiting)
        if waiting + size > MAX_WAITING_BYTES:
            raise over_limit(
                f"over the limit of {MAX_WAITING_BYTES:,} bytes of frames that wait to be encoded"
            )

    async def _accept(
        self,
        call: Call[ZeroCopyMessage[sender_pb2.Frame]],
        request: ZeroCopyMessage[sender_pb2.Frame],
        *,
        streamed: bool,
    ) -> Answer:
        received_ms, size = self._clock(), len(request.data)
        self._check_room(size)
        self._reading_bytes += size
        try:
            order = await read_order(
                request, received_ms, self._settings, self._encoder.menu, self._reader, streamed
            )
        finally:
            self._reading_bytes -= size
        self._check_room(order.rgb.nbytes)  # a small file can hold a large picture
        if self._draining:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "the sender is stopping")
        if order.stream not in self._streams and len(self._streams) >= MAX_STREAMS:
            raise over_limit(f"stream: over the limit of {MAX_STREAMS} in a minute")
        if streamed or request.message.stream or order.predict:
            self._owners.claim(order.stream, call)
        stream = self._streams.setdefault(order.stream, Stream(received_ms))
        stream.published_ms = received_ms
        stream.frames += 1
        frame = self._published % _LAST_FRAME + 1
        self._published += 1

        receipt = sender_pb2.Receipt(
            stream=order.stream, session=self._session, frame=frame, deadline_ms=order.deadline_ms
        )
        job = _Job(order, stream, receipt, asyncio.get_running_loop().create_future())
        if old := self._jobs.put(order.stream, job):
            old.receipt.reason_code, old.receipt.reason = (
                "superseded",
                "a newer frame came before it was encoded",
            )
            self._encoder.skip(old.order, old.receipt, "superseded")
            _answer(old)
        facts = pictures_pb2.Picture(
            stream=order.stream, session=self._session, frame=frame, deadline_ms=order.deadline_ms
        )
        self._gallery.show(gallery.Shown(facts, order.rgb))
        return job.answer

    async def _work(self) -> None:
        while job := await self._jobs.take():
            sharing = sum(
                each.published_ms >= job.order.received_ms - _SHARING_MS for each in self._streams.values()
            )
            flows = self._settings.draw_flows(self._rng)
            try:
                await self._encoder.encode(job.order, job.receipt, job.stream, flows, max(sharing, 1))
            except Exception as error:  # one frame's failure is its caller's, and the service goes on
                job.receipt.reason_code, job.receipt.reason = "failed", str(error)
                self._encoder.skip(job.order, job.receipt, "failed")
                _answer(job, error)
            else:
                receipt = job.receipt
                event(
                    "frame", logging.DEBUG, frame=receipt.frame, stream=receipt.stream, reason=receipt.reason
                )
                _answer(job)
            del job  # or its pixels would stay until the next frame

    async def _tidy(self) -> None:
        while True:
            await asyncio.sleep(_TIDY_S)
            now_ms = self._clock()
            self._roster.drop_silent()
            self._ledger.expire(now_ms)
            self._streams = {
                name: each
                for name, each in self._streams.items()
                if now_ms - each.published_ms < _FORGET_STREAM_MS
            }

    def _collect(self) -> Iterator[Metric]:
        yield from self._roster.collect()
        yield GaugeMetricFamily(
            "roadcast_sender_deadline_seconds",
            "For frames that bring none.",
            self._settings.deadline_ms / 1000,
        )
        yield CounterMetricFamily("roadcast_sender_frames", "Frames accepted.", self._published)
        frames = CounterMetricFamily(
            "roadcast_sender_stream_frames", "Its frames accepted.", labels=["stream"]
        )
        size = CounterMetricFamily("roadcast_sender_stream_bytes", "Its coded bytes.", labels=["stream"])
        for name, stream in self._streams.items():
            frames.add_metric([name], stream.frames)
            size.add_metric([name], stream.size_bytes)
        yield from (frames, size)


def _answer(job: _Job, error: Exception | None = None) -> None:
    if job.answer.done():
        return  # its caller has gone
    if error:
        job.answer.set_exception(error)
    else:
        job.answer.set_result(job.receipt)


def _tally(counts: Counter[str]) -> sender_pb2.Tally:
    return sender_pb2.Tally(**counts)
