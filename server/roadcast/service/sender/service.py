"""The Sender service: drives the sender's state machine, and answers publishers and operators."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

import grpc

from roadcast.backports import timeout
from roadcast.client.wire import ZeroCopyMessage
from roadcast.codec import Codec
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.sender.events import (
    Answered,
    Encode,
    PrepareReference,
    PublishRequest,
    SendDatagram,
    SenderEvent,
    SendOpenPacket,
    Settled,
)
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.protocol.sender.settings import Settings
from roadcast.radio import Link, Policy
from roadcast.radio.mcs import normal_tail
from roadcast.service import pictures
from roadcast.service.access import Role
from roadcast.service.clocks import Clock, monotonic_ms
from roadcast.service.host import Ports
from roadcast.service.limits import (
    MAX_PUBLISH_STREAMS,
    MAX_UPLOADS,
    MAX_WAITING_BYTES,
    Refusal,
    checked_name,
    over_limit,
)
from roadcast.service.logs import event
from roadcast.service.publishers import StreamOwners
from roadcast.service.refusals import refusing
from roadcast.service.rpc import Call, allow
from roadcast.service.sender import link as link_service
from roadcast.service.sender.datagrams import DatagramPort, Datagrams
from roadcast.service.sender.encoding import EncodeWorker
from roadcast.service.sender.intake import FileReader, read_request, warm_up_reading
from roadcast.service.sender.metrics import SenderMetrics
from roadcast.service.sender.outcomes import OutcomeFeed
from roadcast.service.sender.privacy import PrivacyMasks
from roadcast.service.sender.uploads import UploadLimiter
from roadcast.service.tasks import alongside
from roadcast.service.worker import Worker
from roadcast.transport.driver import Driver
from roadcast.v1 import pictures_pb2, sender_pb2

_DRAIN_S = 3.0
"""How long a stopping sender waits for its last acknowledgements."""
_MAX_UNREAD_RECEIPTS = 64

Answer = asyncio.Future[sender_pb2.Receipt]
FrameMessage = ZeroCopyMessage[sender_pb2.Frame]


class Sender:
    def __init__(
        self,
        codec: Codec,
        link: Link,
        settings: Settings,
        *,
        name: str = "",
        datagrams: Datagrams | None = None,
        masks: PrivacyMasks | None = None,
        predict: bool = True,
        encoders: int = 1,
        provider: str = "cpu",
        seed: int | None = None,
        clock: Clock = monotonic_ms,
    ) -> None:
        self._info = {"provider": provider, "link": "direct" if link.direct else "emulated"}
        self._codec, self._clock, self._first_settings = codec, clock, settings
        self._costs = CodingCosts.of(codec)
        self._protocol = SenderProtocol(
            self._costs,
            link,
            settings,
            session=secrets.randbits(53),  # whole in JSON, too
            name=name and checked_name("name", name),
            predict=predict and codec.predicts,
            encoders=encoders,
            seed=seed,
        )
        self._driver = Driver(self._protocol, self._handle, clock)
        self._link = link_service.LinkService(self._protocol, self._driver.step_soon, clock)
        self._encoder = EncodeWorker(codec, encoders, self._encoded, self._encode_failed)
        self._metrics = SenderMetrics(self._protocol, clock, **self._info)
        self._pictures, self._outcomes = pictures.PictureService(clock), OutcomeFeed()
        self._reader, self._uploads, self._owners = Worker("read"), UploadLimiter(MAX_UPLOADS), StreamOwners()
        self._files, self._masks = FileReader(self._reader), masks or PrivacyMasks()
        self._answers: dict[PublishRequest, Answer] = {}
        self._reading_bytes = self._publish_streams = 0
        self._draining = False
        self._datagrams = datagrams or Datagrams()
        self._port: DatagramPort | None = None
        self._datagrams.check(direct=link.direct)
        self.registry = self._metrics.registry
        self.servicers = {
            sender_pb2.DESCRIPTOR.services_by_name["Sender"]: self,
            link_service.SERVICE: self._link,
            pictures.SERVICE: self._pictures,
        }

    def describe(self) -> dict[str, object]:
        public = {} if self._datagrams.broadcast_loss is None else {"broadcast": "to anyone in range"}
        return {"service": "sender", **self._info, "policy": self._protocol.settings.policy.name, **public}

    @asynccontextmanager
    async def running(self, ports: Ports) -> AsyncIterator[None]:
        with self._reader, self._encoder.threads, ExitStack() as stack:
            await self._encoder.threads.run(self._warm_up)
            await self._reader.run(warm_up_reading)
            if self._protocol.link.direct and self._datagrams.enabled:
                self._port = DatagramPort(
                    self._protocol, ports, self._datagrams, self._driver, self._clock, self._costs.models
                )
                stack.callback(self._port.close)
                self._metrics.count_datagrams(self._port.route.counts)
                self._driver.step_soon()  # for the first beacon
            async with alongside(self._driver.run()):
                yield
                self._draining = True
                await self._driver.until(lambda: not self._answers)
                with suppress(TimeoutError):
                    async with timeout(_DRAIN_S):
                        await self._driver.until(lambda: self._protocol.idle)
                self._protocol.close()
                self._driver.step()
                self._outcomes.put(None)
                self._pictures.close()

    @allow(Role.PUBLISHER)
    async def Publish(self, call: Call[FrameMessage]) -> sender_pb2.Receipt:
        return await (await self._accept(call, await self._upload(call), streamed=False))

    @allow(Role.PUBLISHER)
    async def PublishStream(self, call: Call[FrameMessage]) -> AsyncIterator[sender_pb2.Receipt]:
        if self._publish_streams >= MAX_PUBLISH_STREAMS:
            raise over_limit(f"over the limit of {MAX_PUBLISH_STREAMS} open PublishStream calls")
        answers: asyncio.Queue[Answer | Exception | None] = asyncio.Queue(_MAX_UNREAD_RECEIPTS)

        async def read() -> None:
            """Reads ahead of the encoder, or a quick camera's frames would age in buffers."""
            try:
                while (message := await call.read()) is not None:
                    await answers.put(await self._accept(call, message, streamed=True))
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
        with refusing():
            self._protocol.configure(self._protocol.settings.changed(change, self._first_settings))
        if changes := {field.name: value for field, value in change.ListFields()}:
            event("configured", by=call.identity.name, **changes)
        return self._protocol.settings.message()

    @allow(Role.VIEWER, Role.MONITOR, Role.PUBLISHER)
    async def GetStatus(self, call: Call[sender_pb2.SenderStatusRequest]) -> sender_pb2.SenderStatus:
        await call.request()
        protocol, now_ms = self._protocol, self._clock()
        receivers = [
            sender_pb2.Subscriber(
                name=name,
                sinr_db=each.sinr_db(now_ms),
                tally=sender_pb2.Tally(**each.tally),
                link=protocol.statistics(each, now_ms),
                lacks_model=each.lacks_model,
            )
            for name, each in protocol.registry.by_name.items()
        ]
        return sender_pb2.SenderStatus(
            name=protocol.name,
            session=protocol.session,
            settings=protocol.settings.message(),
            link=self._info["link"],
            provider=self._info["provider"],
            frames_published=protocol.published,
            covered=sender_pb2.Tally(**protocol.tracker.covered),
            all=sender_pb2.Tally(**protocol.tracker.all),
            receivers=receivers,
            broadcast=self._datagrams.broadcast_loss is not None,
        )

    @allow(Role.VIEWER, Role.MONITOR)
    async def WatchOutcomes(
        self, call: Call[sender_pb2.OutcomesRequest]
    ) -> AsyncIterator[sender_pb2.Outcome]:
        await call.request()
        with self._outcomes.watching() as outcomes:
            await call.confirm()
            async for outcome in outcomes:
                yield outcome

    def _warm_up(self) -> None:
        self._codec.warm_up()
        if self._protocol.link.direct:
            normal_tail(0.0)
        else:
            Policy().warm_up(self._protocol.link, self._costs.profiled)

    async def _upload(self, call: Call[FrameMessage]) -> FrameMessage:
        async with self._uploads.turn():
            return await call.request()

    def _check_room(self, size_bytes: int) -> None:
        waiting = sum(each.picture.rgb.nbytes for each in self._protocol.pipeline.waiting.values())
        if self._reading_bytes + waiting + size_bytes > MAX_WAITING_BYTES:
            raise over_limit(
                f"over the limit of {MAX_WAITING_BYTES:,} bytes of frames that wait to be encoded"
            )

    async def _accept(self, call: Call[FrameMessage], message: FrameMessage, *, streamed: bool) -> Answer:
        received_ms, size_bytes = self._clock(), len(message.data)
        self._check_room(size_bytes)
        self._reading_bytes += size_bytes
        try:
            with refusing():
                request = await read_request(
                    message, received_ms, self._files, self._masks, streamed=streamed
                )
        finally:
            self._reading_bytes -= size_bytes
        self._check_room(request.picture.rgb.nbytes)  # a small file can hold a large picture
        if self._draining:
            raise Refusal(grpc.StatusCode.UNAVAILABLE, "the sender is stopping")
        with refusing():
            self._protocol.check(request)
        if streamed or message.message.stream or request.predict:
            self._owners.claim(request.stream, call)
        self._protocol.publish(request, self._clock())
        answer = self._answers[request] = asyncio.get_running_loop().create_future()
        self._driver.step()
        if self._pictures.watchers:
            self._pictures.show(_source_picture(request, self._protocol.name))
        return answer

    def _encoded(self, request: PublishRequest, data: bytes) -> None:
        self._driver.feed(self._protocol.encoded, request, data, self._clock())
        self._driver.step()

    def _encode_failed(self, request: PublishRequest, error: Exception) -> None:
        self._driver.feed(self._protocol.encode_failed, request, error, self._clock())
        self._driver.step()

    def _handle(self, news: SenderEvent) -> None:
        if isinstance(news, SendDatagram):
            assert self._port is not None
            self._port.socket.send(*news)
        elif isinstance(news, SendOpenPacket):
            assert self._port is not None
            self._port.send_open(news.datagram)
        elif isinstance(news, Encode):
            self._encoder.encode(news)
        elif isinstance(news, PrepareReference):
            self._encoder.prepare(news)
        elif isinstance(news, Answered):
            self._answer(*news)
        elif isinstance(news, Settled):
            self._metrics.settled(news.outcome)
            self._outcomes.put(news.outcome)
        else:
            self._link.handle(news)

    def _answer(self, request: PublishRequest, error: Exception | None) -> None:
        """One frame's failure is its caller's, and the service goes on."""
        answer, receipt = self._answers.pop(request), request.receipt
        if receipt.reason_code not in ("superseded", "failed"):
            self._metrics.sent(receipt)
            event("frame", logging.DEBUG, frame=receipt.frame, stream=receipt.stream, reason=receipt.reason)
        if answer.done():
            return  # its caller has gone
        if isinstance(error, ValueError) and request.max_bytes is not None:
            answer.set_exception(Refusal(grpc.StatusCode.INVALID_ARGUMENT, f"max_bytes: {error}"))
        elif error:
            answer.set_exception(error)
        else:
            answer.set_result(receipt)


def _source_picture(request: PublishRequest, sender: str) -> pictures.ShownPicture:
    receipt = request.receipt
    header = pictures_pb2.Picture(
        sender=sender,
        stream=receipt.stream,
        session=receipt.session,
        frame=receipt.frame,
        deadline_ms=receipt.deadline_ms,
        captured_at_ns=request.captured_at_ns,
        metadata=request.metadata,
        pose=request.pose,
        calibration=request.calibration,
    )
    return pictures.ShownPicture(header, request.picture.rgb, request.received_ms - request.age_ms)
