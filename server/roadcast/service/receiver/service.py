"""The Receiver service: drives the receiver's state machine, and answers modems and operators."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import grpc

from roadcast.client.geometry import check_geometry
from roadcast.codec import Codec, MissingReferenceError
from roadcast.perception import Detector
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.datagram.receiver import DatagramReceiver, ReceiverCounts
from roadcast.protocol.limits import LimitError
from roadcast.protocol.receiver.events import Decode, Found, GroupEvent, Lost, ReceiverEvent
from roadcast.protocol.receiver.machine import ReceiverProtocol
from roadcast.protocol.receiver.sinr import Measurement, SinrSource
from roadcast.radio import SCENARIOS
from roadcast.service import pictures
from roadcast.service.access import Role, read_authorities
from roadcast.service.clocks import Clock, monotonic_ms
from roadcast.service.host import Ports
from roadcast.service.limits import RateLimit, Refusal
from roadcast.service.logs import event
from roadcast.service.receiver.decoding import DecodeWorker, Pixels
from roadcast.service.receiver.detection import DetectionWorker
from roadcast.service.receiver.group import GroupMember, GroupSettings
from roadcast.service.receiver.metrics import ReceiverMetrics
from roadcast.service.receiver.senders import SenderConnection, Upstream
from roadcast.service.refusals import refusing
from roadcast.service.reloading import Reloading
from roadcast.service.rpc import Call, allow
from roadcast.service.tasks import alongside
from roadcast.transport.authorities import Authorities
from roadcast.transport.driver import Driver
from roadcast.v1 import link_pb2, pictures_pb2, receiver_pb2


class Receiver:
    def __init__(
        self,
        codec: Codec,
        detector: Detector | None,
        upstream: Upstream,
        sinr: SinrSource = None,
        *,
        group: GroupSettings | None = None,
        provider: str = "cpu",
        seed: int | None = None,
        clock: Clock = monotonic_ms,
    ) -> None:
        upstream.check()
        self._info = {"provider": provider, "detector": detector.path.name if detector else "none"}
        self._upstream, self._first_sinr, self._clock = upstream, sinr, clock
        ca = upstream.credentials.ca
        self._authorities = Reloading[Authorities | None](
            [ca], lambda earlier: read_authorities(Path(ca), earlier) if ca else None
        )
        packets = ReceiverCounts()
        self._protocol = ReceiverProtocol(
            CodingCosts.of(codec),
            sinr,
            clock(),
            instance=secrets.randbits(64),
            name=upstream.name,
            streams=upstream.streams,
            connect=partial(DatagramReceiver, streams=upstream.streams, counts=packets)
            if upstream.datagrams
            else None,
            seed=seed,
        )
        self._driver = Driver(self._protocol, self._handle, clock)
        self._connections: dict[str, SenderConnection] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._pictures = pictures.PictureService(
            clock, has_detector=bool(detector), ask_for_still=self._ask_for_still
        )
        self._decoder = DecodeWorker(codec, self._decoded, self._decode_failed)
        self._detection = (
            DetectionWorker(detector, self._pictures, clock, self._detected) if detector else None
        )
        self._group: GroupMember | None = None
        if group:
            self._group = GroupMember(
                group,
                upstream,
                lambda: self._authorities.value,
                self._protocol,
                self._driver,
                clock,
                packets.rejected,
                self._pictures,
            )
        searches = self._detection.counts if self._detection else None
        self._metrics = ReceiverMetrics(
            self._protocol, self._pictures, searches, packets, clock, **self._info
        )
        self._log_rate = RateLimit(1)
        self.registry = self._metrics.registry
        self.servicers = {
            receiver_pb2.DESCRIPTOR.services_by_name["Receiver"]: self,
            pictures.SERVICE: self._pictures,
        }

    def describe(self) -> dict[str, object]:
        return {"service": "receiver", **self._info}

    @asynccontextmanager
    async def running(self, ports: Ports) -> AsyncIterator[None]:
        """On leaving, what has arrived is still decoded, searched and shown."""
        async with AsyncExitStack() as stack:
            stack.callback(self._pictures.close)
            if self._detection:
                await stack.enter_async_context(self._detecting(self._detection))
            await stack.enter_context(self._decoder.thread).run(self._decoder.warm_up)
            await stack.enter_async_context(alongside(self._driver.run(), self._review_senders()))
            try:
                for address in self._upstream.addresses:
                    self._add(address)
                async with self._group.joined() if self._group else nullcontext():
                    yield
                await self._driver.until(lambda: self._protocol.decoder.idle)
            finally:
                await asyncio.gather(*map(self._drop, list(self._connections)), *self._closing)

    @allow(Role.RECEIVER)
    async def ReportSinr(self, call: Call[receiver_pb2.SinrReport]) -> receiver_pb2.ReceiverStatus:
        call.identity.require_name(self._name)
        report = await call.request()
        with refusing():
            if not report.HasField("sinr_db"):
                raise ValueError("sinr_db is missing")
            self._protocol.sinr.follow(Measurement(report.sinr_db), self._clock())
        return self._status()

    @allow()
    async def Configure(self, call: Call[receiver_pb2.ReceiverSettings]) -> receiver_pb2.ReceiverStatus:
        settings = await call.request()
        with refusing():
            if settings.HasField("sinr_db"):
                self._protocol.sinr.follow(settings.sinr_db, self._clock())
            elif settings.HasField("scenario"):
                if settings.scenario.lower() not in SCENARIOS:
                    raise ValueError(f"scenario must be one of {', '.join(SCENARIOS)}")
                self._protocol.sinr.follow(SCENARIOS[settings.scenario.lower()], self._clock())
            elif settings.restore:
                self._protocol.sinr.follow(self._first_sinr, self._clock())
        return self._status()

    @allow()
    async def AddSender(self, call: Call[receiver_pb2.SenderAddress]) -> receiver_pb2.ReceiverStatus:
        address = (await call.request()).address
        if address not in self._connections:
            with refusing():
                self._upstream.credentials.check(address)
                self._add(address)
            event("sender added", by=call.identity.name, sender=address)
        return self._status()

    @allow()
    async def DropSender(self, call: Call[receiver_pb2.SenderAddress]) -> receiver_pb2.ReceiverStatus:
        wanted = (await call.request()).address
        names = {address: self._protocol.sender_name(address) for address in self._connections}
        addresses = [address for address, name in names.items() if wanted in (address, name)]
        with refusing():
            if self._group and self._group.discovery.taken.keys() & addresses:
                raise ValueError(f"address: {wanted} was found on the group, and is dropped when it has gone")
            if not addresses:
                known = ", ".join(dict.fromkeys(names.values())) or "none"
                raise ValueError(f"address: {wanted!r} is not among the senders ({known})")
        await asyncio.gather(*map(self._drop, addresses))
        event("sender dropped", by=call.identity.name, sender=", ".join(addresses))
        return self._status()

    @allow(Role.VIEWER, Role.MONITOR)
    async def GetStatus(self, call: Call[receiver_pb2.ReceiverStatusRequest]) -> receiver_pb2.ReceiverStatus:
        await call.request()
        return self._status()

    @allow(Role.VIEWER, Role.MONITOR)
    async def WatchNearby(self, call: Call[receiver_pb2.NearbyRequest]) -> AsyncIterator[receiver_pb2.Nearby]:
        await call.request()
        async for nearby in self._needed_group().changes():
            yield receiver_pb2.Nearby(senders=nearby)

    @allow(Role.RECEIVER)
    async def ReportPose(self, call: Call[pictures_pb2.Pose]) -> receiver_pb2.ReceiverStatus:
        call.identity.require_name(self._name)
        pose = await call.request()
        with refusing():
            check_geometry("pose", pose)
        self._needed_group().discovery.set_pose(pose, self._clock())
        return self._status()

    def _needed_group(self) -> GroupMember:
        if self._group is None:
            raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, "this receiver was started without --group")
        return self._group

    @property
    def _name(self) -> str:
        return next(
            (each.name for each in self._protocol.subscriptions.values() if each.name), self._upstream.name
        )

    def _status(self) -> receiver_pb2.ReceiverStatus:
        now_ms, results = self._clock(), self._protocol.decoder.results
        searches = self._detection.counts if self._detection else Counter[str]()
        senders = [
            receiver_pb2.Subscription(
                address=address,
                name=self._protocol.sender_name(address)
                if each.subscription.subscribed
                else each.subscription.sender,
                subscribed=each.subscription.subscribed,
                problem=each.problem,
                link=each.subscription.statistics(now_ms),
            )
            for address, each in self._connections.items()
        ]
        senders += self._group.broadcasts() if self._group else []
        return receiver_pb2.ReceiverStatus(
            group=self._group.name if self._group else "",
            nearby=self._group.discovery.nearby if self._group else None,
            name=self._name,
            subscribed=any(each.subscribed for each in senders),
            senders=senders,
            sinr_db=self._protocol.sinr.db(now_ms),
            sinr_source=self._protocol.sinr.source_name,
            provider=self._info["provider"],
            has_detector=self._detection is not None,
            frames_announced=results.total(),
            frames_decoded=results.total() - results["dropped"],
            frames_searched=searches["searched"],
            boxes_on_time=searches["on_time"],
            detections=searches["found"],
        )

    @asynccontextmanager
    async def _detecting(self, detection: DetectionWorker) -> AsyncIterator[None]:
        with detection.threads[True] as thread, detection.threads[False]:
            self._protocol.detected(await thread.run(detection.warm_up))
            async with alongside(detection.run()) as tasks:
                yield
                detection.waiting.close()
                await asyncio.wait(tasks)

    def _add(self, address: str) -> None:
        subscription = self._protocol.add(address)
        self._connections[address] = SenderConnection(
            subscription,
            self._upstream.credentials,
            lambda: self._authorities.value,
            self._clock,
            self._driver,
            lambda: self._group.certificate_at(address) if self._group else None,
        )

    def _drop(self, address: str) -> asyncio.Task[None]:
        """Its farewell is sent at once, and the result closes its connection."""
        self._protocol.drop(self._connections[address].subscription, self._clock())
        self._driver.step()
        self._closing.add(closing := self._driver.start(self._connections.pop(address).close()))
        closing.add_done_callback(self._closing.discard)
        return closing

    async def _review_senders(self) -> None:
        async for _ in self._authorities.looks():
            for connection in list(self._connections.values()):
                connection.review()

    def _ask_for_still(self, address: str) -> None:
        for subscription in self._protocol.subscriptions.values():
            if address in ("", subscription.address):
                subscription.ask_for_still(self._clock())
        self._driver.step_soon()

    def _handle(self, news: ReceiverEvent) -> None:
        if isinstance(news, Decode):
            self._decoder.decode(news)
        elif isinstance(news, GroupEvent):
            # After this step: following it may start another.
            asyncio.get_running_loop().call_soon(self._driver.feed, self._follow_group, news)
        elif connection := self._connections.get(news.address):
            connection.handle(news)

    def _follow_group(self, news: GroupEvent) -> None:
        if not (self._group and self._group.is_joined):
            return
        self._group.handle(news)
        if isinstance(news, Found) and news.address not in self._connections:
            with suppress(LimitError):  # an operator has just taken the last place
                self._add(news.address)
        elif isinstance(news, Lost) and news.address in self._connections:
            self._drop(news.address)

    def _decoded(self, pixels: Pixels | None) -> None:
        self._driver.feed(self._show, pixels)
        self._driver.step_soon()  # after the watchers, which are woken first

    def _show(self, pixels: Pixels | None) -> None:
        decoded = self._protocol.decoded(pixels.size_bytes if pixels else 0, self._clock())
        if decoded and pixels:
            picture = pictures.ShownPicture(decoded.picture, pixels.rgb, decoded.captured_ms)
            self._pictures.show(picture, decoded)
            if self._detection:
                self._detection.offer(picture, urgent=decoded.frame.announcement.boxes_planned)
            asyncio.get_running_loop().call_soon(self._metrics.decoded, decoded)

    def _decode_failed(self, error: Exception) -> None:
        """Whatever a stream does to the decoder costs that frame alone."""
        loss = link_pb2.Ack.LOSS_NO_REFERENCE
        if not isinstance(error, MissingReferenceError):
            loss = link_pb2.Ack.LOSS_UNDECODABLE
            if self._log_rate.take():
                event(
                    "cannot decode",
                    logging.ERROR,
                    cause=error if isinstance(error, ValueError) else repr(error),
                )
        self._driver.feed(self._protocol.decode_failed, loss)
        self._driver.step()

    def _detected(self, waited_ms: float, detect_ms: float) -> None:
        self._driver.feed(self._protocol.detected, waited_ms)
        self._metrics.stages["detect"].observe(detect_ms / 1000)
