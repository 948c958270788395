"""The Receiver service, and the life of the parts behind it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager

import numpy as np
from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from roadcast.codec import Codec
from roadcast.perception import Detector
from roadcast.radio import SCENARIOS
from roadcast.service import gallery
from roadcast.service.access import Role
from roadcast.service.clocks import Clock, monotonic_ms
from roadcast.service.metrics import LOSSES, Metrics
from roadcast.service.receiver.decoder import Decoder
from roadcast.service.receiver.lookout import Lookout
from roadcast.service.receiver.sinr import Measurement, Sinr, Source
from roadcast.service.receiver.subscription import Subscription, Upstream
from roadcast.service.rpc import Call, allow
from roadcast.service.tasks import alongside
from roadcast.v1 import receiver_pb2


class Receiver:
    def __init__(
        self,
        codec: Codec,
        detector: Detector | None,
        upstream: Upstream,
        sinr: Source,
        *,
        provider: str = "cpu",
        seed: int | None = None,
        clock: Clock = monotonic_ms,
    ) -> None:
        upstream.check()
        self._info = {"provider": provider, "detector": detector.path.name if detector else "none"}
        metrics = Metrics("receiver", ("decode", "detect"), LOSSES.values(), **self._info)
        fading, errors = np.random.default_rng(seed).spawn(2)
        self._sinr = Sinr(sinr, fading, clock)
        self._gallery = gallery.Gallery(has_detector=detector is not None)
        self._decoder = Decoder(codec, metrics, self._decoded)
        self._lookout = Lookout(detector, metrics, self._gallery.show) if detector else None
        self._subscription = Subscription(upstream, self._sinr, self._decoder.sink, errors, clock)
        metrics.live(self._collect)
        self.registry = metrics.registry
        self.servicers = {
            receiver_pb2.DESCRIPTOR.services_by_name["Receiver"]: self,
            gallery.SERVICE: self._gallery,
        }

    def describe(self) -> dict[str, object]:
        return {"service": "receiver", **self._info}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On leaving, what has arrived is still decoded, searched and shown."""
        async with AsyncExitStack() as stack:
            stack.callback(self._gallery.close)
            for stage in (self._lookout, self._decoder):
                if stage:
                    await stack.enter_async_context(_working(stage))
            await stack.enter_async_context(alongside(self._subscription.run()))
            yield

    @allow(Role.RECEIVER)
    async def ReportSinr(self, call: Call[receiver_pb2.SinrReport]) -> receiver_pb2.ReceiverStatus:
        call.identity.require_name(self._subscription.name)
        report = await call.request()
        if not report.HasField("sinr_db"):
            raise ValueError("sinr_db is missing")
        self._sinr.follow(Measurement(report.sinr_db))
        return self._status()

    @allow()
    async def Configure(self, call: Call[receiver_pb2.ReceiverSettings]) -> receiver_pb2.ReceiverStatus:
        settings = await call.request()
        if settings.HasField("sinr_db"):
            self._sinr.follow(settings.sinr_db)
        elif settings.HasField("scenario"):
            if settings.scenario.lower() not in SCENARIOS:
                raise ValueError(f"scenario must be one of {', '.join(SCENARIOS)}")
            self._sinr.follow(SCENARIOS[settings.scenario.lower()])
        return self._status()

    @allow(Role.VIEWER, Role.MONITOR)
    async def GetStatus(self, call: Call[receiver_pb2.ReceiverStatusRequest]) -> receiver_pb2.ReceiverStatus:
        await call.request()
        return self._status()

    def _status(self) -> receiver_pb2.ReceiverStatus:
        return receiver_pb2.ReceiverStatus(
            name=self._subscription.name,
            subscribed=self._subscription.live,
            sinr_db=self._sinr.now_db(),
            provider=self._info["provider"],
            has_detector=self._lookout is not None,
            frames_decoded=self._decoder.frames,
            frames_searched=self._lookout.frames if self._lookout else 0,
            detections=self._lookout.detections if self._lookout else 0,
        )

    def _decoded(self, shown: gallery.Shown) -> None:
        self._gallery.show(shown)
        if self._lookout:
            self._lookout.offer(shown)

    def _collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "roadcast_receiver_watchers", "Callers watching its pictures.", self._gallery.watchers
        )
        yield GaugeMetricFamily(
            "roadcast_receiver_subscribed", "1 while it hears a sender.", self._subscription.live
        )
        if (sinr_db := self._sinr.now_db()) is not None:
            yield GaugeMetricFamily("roadcast_receiver_sinr_db", "Its own SINR.", sinr_db)


@asynccontextmanager
async def _working(stage: Decoder | Lookout) -> AsyncIterator[None]:
    with stage.thread:
        await asyncio.get_running_loop().run_in_executor(stage.thread, stage.warm_up)
        async with alongside(stage.run()) as tasks:
            yield
            stage.waiting.close()
            await asyncio.wait(tasks)
