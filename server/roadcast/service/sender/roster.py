"""The Link service: who is subscribed, and what they report."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator

import grpc
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from roadcast.radio import Group, ProcessingTime, ReportBook
from roadcast.service.access import ANY_NAME, Identity, Role
from roadcast.service.clocks import Clock
from roadcast.service.limits import (
    MAX_RECEIVERS,
    MAX_STREAMS,
    SILENCE_MS,
    RateLimit,
    Refusal,
    checked_name,
    over_limit,
)
from roadcast.service.logs import event
from roadcast.service.metrics import RESULTS
from roadcast.service.rpc import Call, allow
from roadcast.service.sender.air import Air
from roadcast.service.sender.ledger import Ledger
from roadcast.service.sender.subscriber import Subscriber
from roadcast.v1 import link_pb2

SERVICE = link_pb2.DESCRIPTOR.services_by_name["Link"]


class _Farewell(Exception):
    """The receiver closed its side, which ends the call without an error."""


class Roster:
    def __init__(self, session: int, air: Air, ledger: Ledger, clock: Clock) -> None:
        self.subscribers: dict[str, Subscriber] = {}
        self._session, self._air, self._ledger, self._clock = session, air, ledger, clock
        self._reports = ReportBook()

    def audience(self, stream: str) -> list[Subscriber]:
        return [subscriber for subscriber in self.subscribers.values() if subscriber.wants(stream)]

    def group(self, stream: str | None = None) -> Group:
        """The reports that are still fresh, of all the receivers or of one stream's."""
        group = self._reports.group(self._clock())
        if stream is None or all(self.subscribers[name].wants(stream) for name in group.names):
            return group
        reports = zip(group.names, group.sinr_db.tolist(), strict=True)
        return Group.of({name: sinr_db for name, sinr_db in reports if self.subscribers[name].wants(stream)})

    def drop_silent(self) -> None:
        oldest_ms = self._clock() - SILENCE_MS
        for subscriber in [each for each in self.subscribers.values() if each.heard_ms < oldest_ms]:
            self._remove(subscriber, Refusal(grpc.StatusCode.UNAVAILABLE, f"silent for {SILENCE_MS:g} ms"))

    def close(self) -> None:
        for subscriber in list(self.subscribers.values()):
            self._remove(subscriber, _Farewell("the sender is stopping"))

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("roadcast_sender_receivers", "Receivers subscribed.", len(self.subscribers))
        labels = ["receiver"]
        sinr = GaugeMetricFamily("roadcast_sender_receiver_sinr_db", "Its fresh report.", labels=labels)
        group = self.group()
        for name, sinr_db in zip(group.names, group.sinr_db.tolist(), strict=True):
            sinr.add_metric([name], sinr_db)
        yield sinr
        frames = CounterMetricFamily(
            "roadcast_sender_receiver_frames", "Its frames since it subscribed.", labels=[*labels, "result"]
        )
        for name, subscriber in self.subscribers.items():
            for result in RESULTS:
                frames.add_metric([name, result], subscriber.tally[result])
        yield frames

    @allow(Role.RECEIVER)
    async def Subscribe(self, call: Call[link_pb2.Uplink]) -> AsyncIterator[bytes]:
        first = await call.request()
        call.rate = RateLimit()  # many receivers may share one credential and one host
        subscriber = self._join(first, call.identity)
        listener = asyncio.create_task(self._listen(call, subscriber))
        try:
            while True:
                yield await subscriber.next_message()
        except _Farewell:
            pass
        finally:
            listener.cancel()
            self._remove(subscriber, _Farewell("the connection closed"))

    def _join(self, first: link_pb2.Uplink, identity: Identity) -> Subscriber:
        if not first.HasField("hello"):
            raise ValueError("the first message must hold a hello")
        hello, now_ms = first.hello, self._clock()
        name = hello.name or identity.name
        if not hello.name and (name == ANY_NAME or identity.role is not Role.RECEIVER):
            name = f"receiver-{hello.instance & 0xFFFFFFFF:08x}"
        identity.require_name(checked_name("name", name))
        if len(hello.streams) > MAX_STREAMS:
            raise over_limit(f"streams: over the limit of {MAX_STREAMS}")
        streams = frozenset(checked_name("stream", stream) for stream in hello.streams)
        if holder := self.subscribers.get(name):
            if not hello.instance or holder.instance != hello.instance:
                raise Refusal(grpc.StatusCode.ALREADY_EXISTS, f"another receiver has the name {name}")
            self._remove(holder, _Farewell("it subscribed again"))
        if len(self.subscribers) >= MAX_RECEIVERS:
            raise over_limit(f"over the limit of {MAX_RECEIVERS} receivers")

        subscriber = Subscriber(name, hello.instance, streams, now_ms)
        welcome = link_pb2.Welcome(name=name, session=self._session)
        if not (link := self._air.link).direct:
            welcome.emulation.fading_db = link.fading_db
            welcome.emulation.max_retransmissions = link.max_retransmissions
            welcome.emulation.chase_combining = link.chase_combining
        # The first pong shares the welcome's message, so the clock is known before any frame comes.
        subscriber.send(link_pb2.Downlink(welcome=welcome).SerializeToString())
        self._hear(subscriber, first)
        self.subscribers[name] = subscriber
        event("receiver joined", name=name, receivers=len(self.subscribers))
        return subscriber

    def _remove(self, subscriber: Subscriber, cause: Exception) -> None:
        if self.subscribers.get(subscriber.name) is subscriber:
            del self.subscribers[subscriber.name]
            self._reports.forget(subscriber.name)
            self._ledger.write_off(subscriber)
            subscriber.end(cause)
            level = logging.INFO if isinstance(cause, _Farewell) else logging.WARNING
            event("receiver left", level, name=subscriber.name, cause=cause, receivers=len(self.subscribers))

    async def _listen(self, call: Call[link_pb2.Uplink], subscriber: Subscriber) -> None:
        try:
            while (uplink := await call.read()) is not None and self.subscribers.get(
                subscriber.name
            ) is subscriber:
                self._hear(subscriber, uplink)
        except Exception as error:  # it becomes the call's status
            self._remove(subscriber, error)
        else:
            self._remove(subscriber, _Farewell("it closed its side"))

    def _hear(self, subscriber: Subscriber, uplink: link_pb2.Uplink) -> None:
        subscriber.heard_ms = now_ms = self._clock()
        subscriber.has_read(uplink.frames_read, now_ms)
        if uplink.HasField("report"):
            report = uplink.report
            if report.decode_factor:
                subscriber.pace = ProcessingTime(report.decode_factor, report.decode_spread)
            if report.HasField("sinr_db"):
                self._reports.report(subscriber.name, report.sinr_db, now_ms)
                subscriber.sinr_db = report.sinr_db
            else:
                self._reports.forget(subscriber.name)
                subscriber.sinr_db = None
        for nack in uplink.nacks:
            self._air.nack(subscriber.name, nack)
        for ack in uplink.acks:
            self._ledger.acknowledge(subscriber, ack)
        if uplink.HasField("ping_ms"):
            pong = link_pb2.Pong(ping_ms=uplink.ping_ms, sender_ms=now_ms)
            subscriber.send(link_pb2.Downlink(pong=pong).SerializeToString())
