"""The sender as a state machine.

Hand it frames, uplinks, datagrams and finished work, each with the time. Then call `poll` for what to do, and
call it again at `wake_ms`.
"""

import math
from collections.abc import Mapping

import numpy as np

from roadcast.codec.sizes import LEAST_STREAM_BYTES
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.limits import (
    FALL_BACK_MS,
    MAX_METADATA_BYTES,
    MAX_STREAMS,
    SILENCE_MS,
    LimitError,
    checked_name,
)
from roadcast.protocol.route import Address, DatagramRoute
from roadcast.protocol.sender.beacons import Announcer
from roadcast.protocol.sender.broadcast import BroadcastRoute, check_broadcast_rate
from roadcast.protocol.sender.chances import ChanceCalibrator
from roadcast.protocol.sender.deliveries import DeliveryTracker, OpenFrame
from roadcast.protocol.sender.events import (
    Left,
    PublishRequest,
    SendDatagram,
    SendDownlink,
    SenderEvent,
    SendOpenPacket,
    Settled,
    TransportChanged,
)
from roadcast.protocol.sender.network import NetworkCarrier
from roadcast.protocol.sender.pipeline import FramePipeline, PipelineParts
from roadcast.protocol.sender.planning import Carrier, StreamWrite
from roadcast.protocol.sender.settings import Settings
from roadcast.protocol.sender.sidelink import SidelinkCarrier
from roadcast.protocol.sender.streams import StreamState
from roadcast.protocol.sender.subscribers import ReadWindow, Subscriber, SubscriberRegistry
from roadcast.radio import Link
from roadcast.radio.limits import check_deadline, check_range, check_sinr
from roadcast.v1 import link_pb2, pictures_pb2

_LAST_FRAME = 2**32 - 1
_FORGET_STREAM_MS = 60_000.0
_TIDY_MS = 250.0
"""How often silence, unanswered frames and each receiver's transport are looked at."""
_OLDEST_MS = 1e9
"""Eleven days. A frame that claims to be older has the wrong clock."""


class SilenceError(Exception):
    """Nothing has been heard from the other end for too long."""


class SenderProtocol:
    def __init__(
        self,
        costs: CodingCosts,
        link: Link,
        settings: Settings,
        *,
        session: int,
        name: str = "",
        predict: bool = True,
        encoders: int = 1,
        seed: int | None = None,
    ) -> None:
        self.session, self.name, self.link = session, name, link
        self.registry = SubscriberRegistry(costs.models)
        self.tracker = DeliveryTracker(self._settled)
        self.published = 0
        self._costs = costs
        self._datagrams: DatagramRoute | None = None
        self._announcer: Announcer | None = None
        self._broadcast: BroadcastRoute | None = None
        self._carrier: Carrier = NetworkCarrier(link) if link.direct else SidelinkCarrier(link)
        self._calibrator = ChanceCalibrator()
        self._events: list[SenderEvent] = []
        self._tidy_ms = -math.inf
        parts = PipelineParts(
            costs,
            self._carrier,
            self.registry,
            self.tracker,
            self._calibrator,
            self._emit,
            self._patience_ms,
            lambda: self._broadcast.listeners() if self._broadcast else [],
            np.random.default_rng(seed),
            emulated=not link.direct,
            predict=predict,
            encoders=encoders,
        )
        self.pipeline = FramePipeline(parts, settings)
        self.configure(settings)

    @property
    def settings(self) -> Settings:
        return self.pipeline.settings

    @property
    def blocks(self) -> Mapping[str, int]:
        return self._carrier.blocks

    @property
    def idle(self) -> bool:
        """Whether every frame has been sent and answered for."""
        return not (self.pipeline.busy or self.tracker.open_frames)

    def use_datagrams(self, route: DatagramRoute) -> None:
        """On a direct link, before anyone subscribes."""
        assert isinstance(self._carrier, NetworkCarrier)
        self._datagrams = self._carrier.datagrams = route

    def announce(self, announcer: Announcer, broadcast: BroadcastRoute | None = None) -> None:
        """After `use_datagrams`."""
        assert isinstance(self._carrier, NetworkCarrier)
        self._announcer = announcer
        self._broadcast = self._carrier.broadcast = broadcast
        self.configure(self.settings)

    def configure(self, settings: Settings) -> None:
        if self._broadcast:
            check_broadcast_rate(settings.max_kbps)
        if settings.policy.depth is not None:
            self._costs.profiled.option(settings.policy.depth)
        self.pipeline.settings = settings

    def statistics(self, subscriber: Subscriber, now_ms: float) -> pictures_pb2.LinkStatistics:
        return self._carrier.statistics(subscriber, now_ms)

    # Frames

    def check(self, request: PublishRequest) -> None:
        """Raises for a bad frame, so that it cannot take a good one's place."""
        checked_name("stream", request.stream)
        check_range("age_ms", request.age_ms, 0, _OLDEST_MS)
        if request.deadline_ms is not None:
            check_deadline(request.deadline_ms)
        if request.sinr_db is not None:
            check_sinr(request.sinr_db)
        if request.depth is not None:
            self._costs.profiled.option(request.depth)
        if request.max_bytes is not None:
            check_range("max_bytes", request.max_bytes, LEAST_STREAM_BYTES, 2**32)
        if len(request.metadata) > MAX_METADATA_BYTES:
            raise LimitError(
                f"metadata: {len(request.metadata):,} bytes is over the limit of {MAX_METADATA_BYTES:,}"
            )
        if request.stream not in self.pipeline.streams and len(self.pipeline.streams) >= MAX_STREAMS:
            raise LimitError(f"stream: over the limit of {MAX_STREAMS} in a minute")

    def publish(self, request: PublishRequest, now_ms: float) -> None:
        """Takes a request that `check` has passed. It will be `Answered`."""
        stream = self.pipeline.streams.setdefault(request.stream, StreamState(now_ms))
        stream.published_ms, stream.pose = now_ms, request.pose
        stream.frames += 1
        receipt = request.receipt
        receipt.stream, receipt.session, receipt.age_ms = request.stream, self.session, request.age_ms
        receipt.deadline_ms = (
            self.settings.deadline_ms if request.deadline_ms is None else request.deadline_ms
        )
        receipt.frame = self.published % _LAST_FRAME + 1
        self.published += 1
        if self._broadcast:
            self._broadcast.begins_frame(now_ms)
        self.pipeline.put(request, now_ms)

    def encoded(self, request: PublishRequest, data: bytes, now_ms: float) -> None:
        self.pipeline.encoded(request, data, now_ms)

    def encode_failed(self, request: PublishRequest, error: Exception, now_ms: float) -> None:
        self.pipeline.failed(request, error, now_ms)

    # Receivers

    def subscribe(self, name: str, first: link_pb2.Uplink, now_ms: float) -> Subscriber:
        """A receiver on datagrams that calls again keeps its place, its references and its keys."""
        subscriber = self.registry.candidate(name, first.hello, now_ms)
        if first.HasField("report"):
            subscriber.report(first.report, now_ms)
        holder, offer = self.registry.by_name.get(name), None
        if holder and holder.on_datagrams and holder.instance == subscriber.instance != 0:
            subscriber, holder.window = holder, ReadWindow()
        else:
            if holder:
                self.unsubscribe(holder, "it subscribed again")
            if self._datagrams and first.hello.HasField("datagrams"):
                offer = self._datagrams.admit(name)
                subscriber.takes_datagrams, subscriber.fall_back_ms = True, now_ms + FALL_BACK_MS
                subscriber.joining = self._datagrams.is_joining(name, now_ms)
            self.registry.by_name[name] = subscriber

        welcome = link_pb2.Welcome(
            name=name,
            session=self.session,
            sender=self.name,
            models=sorted(self._costs.models),
        )
        if not (link := self.link).direct:
            welcome.emulation.fading_db = link.fading_db
            welcome.emulation.max_retransmissions = link.max_retransmissions
            welcome.emulation.chase_combining = link.chase_combining
        cameras = [
            each.camera
            for name, each in self.pipeline.streams.items()
            if each.camera and subscriber.wants(name)
        ]
        # The first pong shares the welcome's message, so the clock is known before any frame comes.
        downlink = link_pb2.Downlink(welcome=welcome, cameras=cameras, pong=_pong(first, now_ms), offer=offer)
        self._emit(SendDownlink([subscriber], downlink.SerializeToString()))
        subscriber.heard_ms = now_ms
        return subscriber

    def hear(self, subscriber: Subscriber, uplink: link_pb2.Uplink, now_ms: float) -> None:
        """From its gRPC call. A bad uplink ends that subscription alone."""
        if subscriber not in self.registry:
            return
        if subscriber.window:
            subscriber.window.has_read(uplink.frames_read, now_ms)
        if pong := _pong(uplink, now_ms):
            self._emit(SendDownlink([subscriber], link_pb2.Downlink(pong=pong).SerializeToString()))
        if uplink.wants_offer and self._datagrams and subscriber.takes_datagrams:
            downlink = link_pb2.Downlink(offer=self._datagrams.admit(subscriber.name))
            self._emit(SendDownlink([subscriber], downlink.SerializeToString()))
            self._choose_transport(subscriber, now_ms)
        self._take_feedback(subscriber, uplink, now_ms)

    def receive(self, datagram: bytes, source: Address, now_ms: float) -> None:
        if self._announcer and self._announcer.take_solicitation(datagram):
            if self._announcer.key and not self._broadcast and isinstance(self._carrier, NetworkCarrier):
                self._carrier.expect_call(now_ms)
            return
        if self._datagrams and (heard := self._datagrams.receive(datagram, source, now_ms)):
            name, uplink = heard
            if subscriber := self.registry.by_name.get(name):
                self._take_feedback(subscriber, uplink, now_ms)
                if (subscriber.joining or not subscriber.on_datagrams) and subscriber in self.registry:
                    self._choose_transport(subscriber, now_ms)

    def call_broke(self, subscriber: Subscriber) -> None:
        """Its gRPC call ended without a farewell. Datagrams go on without it."""
        subscriber.window = None
        if not subscriber.on_datagrams:
            self.unsubscribe(subscriber, "the connection closed")

    def unsubscribe(self, subscriber: Subscriber, cause: str, error: Exception | None = None) -> None:
        if subscriber not in self.registry:
            return
        del self.registry.by_name[subscriber.name]
        self._carrier.remove(subscriber)
        if self._datagrams and subscriber.takes_datagrams:
            self._datagrams.remove(subscriber.name)
        for buffer in self.pipeline.buffers:
            buffer.selector.forget(subscriber)
        self.tracker.write_off(subscriber)
        self._emit(Left(subscriber, cause, error))

    def close(self) -> None:
        self._events += map(SendOpenPacket, self._announcer.farewells() if self._announcer else ())
        self.tracker.expire(math.inf)
        for subscriber in list(self.registry.by_name.values()):
            self.unsubscribe(subscriber, "the sender is stopping")

    # Output

    def poll(self, now_ms: float) -> list[SenderEvent]:
        if now_ms >= self._tidy_ms:
            self._tidy(now_ms)
        for write in self._carrier.poll(now_ms):
            self._write(write, now_ms)
        self._events[:0] = map(SendOpenPacket, self._open_packets(now_ms))
        if self._datagrams:
            # Ahead of the receipts and the work, which are in less of a hurry.
            self._events[:0] = map(SendDatagram._make, self._datagrams.poll(now_ms))
            for name, frame in self._datagrams.withdrawn():
                for buffer in self.pipeline.buffers:
                    buffer.selector.withdraw(self.registry.by_name.get(name), frame)
        self.pipeline.start_waiting(now_ms)
        events, self._events = self._events, []
        return events

    def wake_ms(self) -> float | None:
        """None while there is no receiver or stream to look after, and nothing to announce."""
        times_ms = [self._carrier.wake_ms(), self._datagrams.wake_ms() if self._datagrams else None]
        if self.registry.by_name or self.pipeline.streams:
            times_ms.append(self._tidy_ms)
        times_ms.append(self._announcer.wake_ms() if self._announcer else None)
        return min((each for each in times_ms if each is not None), default=None)

    def _emit(self, event: SenderEvent) -> None:
        self._events.append(event)

    def _open_packets(self, now_ms: float) -> list[bytes]:
        beacons = self._announcer.poll(self.pipeline.streams, now_ms) if self._announcer else []
        for beacon in beacons:
            if self._broadcast:
                self._broadcast.charge(beacon, self.settings.max_kbps, now_ms)
            elif self._datagrams:
                self._datagrams.charge(beacon, now_ms)
        return (self._broadcast.poll() if self._broadcast else []) + beacons

    def _take_feedback(self, subscriber: Subscriber, uplink: link_pb2.Uplink, now_ms: float) -> None:
        subscriber.heard_ms = max(subscriber.heard_ms, now_ms)  # a datagram may have waited to be read
        try:
            if uplink.HasField("report"):
                subscriber.report(uplink.report, now_ms)
            for nack in uplink.nacks:
                self._carrier.nack(subscriber, nack, now_ms)
            for ack in uplink.acks:
                if frame := self.tracker.acknowledge(subscriber, ack):
                    self._carrier.answered(subscriber, ack, frame, now_ms)
                    self.pipeline.answered(subscriber, ack, frame, now_ms)
        except ValueError as error:
            self.unsubscribe(subscriber, str(error), error)
        for name in self.pipeline.streams if uplink.wants_still else ():
            if subscriber.wants(name) and (buffer := self.pipeline.buffers.get(name)):
                buffer.selector.still_wanted = True
        if uplink.goodbye:
            self.unsubscribe(subscriber, "it said goodbye")

    def _write(self, write: StreamWrite, now_ms: float) -> None:
        if (frame := self.tracker.open_frames.get(write.frame)) is None:
            return
        names = write.receivers
        recipients = [each for each in frame.waiting if names is None or each.name in names]
        if first := frame.unannounced.intersection(recipients):
            frame.unannounced -= first
            lagging = {each for each in first if not (each.window and each.window.admit(now_ms))}
            announcement = link_pb2.Downlink(frames=[frame.announcement]).SerializeToString()
            self._emit(
                SendDownlink(
                    [each for each in recipients if each in first and each not in lagging],
                    announcement + write.downlink,
                )
            )
            self.tracker.drop(frame, lagging, "lagging")
        if rest := [each for each in recipients if each not in first]:
            self._emit(SendDownlink(rest, write.downlink))

    def _settled(self, frame: OpenFrame) -> None:
        self._calibrator.learn(frame)
        self._emit(Settled(frame.outcome))

    def _patience_ms(self, subscriber: Subscriber) -> float:
        if self._datagrams and subscriber.on_datagrams:
            return max(SILENCE_MS, self._datagrams.patience_ms(subscriber.name))
        return SILENCE_MS

    def _choose_transport(self, subscriber: Subscriber, now_ms: float) -> None:
        assert self._datagrams is not None
        reached = self._datagrams.reaches(subscriber.name, now_ms)
        subscriber.joining &= self._datagrams.is_joining(subscriber.name, now_ms)
        if not (reached or subscriber.window):
            self.unsubscribe(subscriber, "the connection closed, and its datagrams stopped")
        elif reached != subscriber.on_datagrams or now_ms >= subscriber.fall_back_ms:
            subscriber.on_datagrams, subscriber.fall_back_ms, subscriber.heard_ms = reached, math.inf, now_ms
            if reached:
                self._carrier.remove(subscriber)  # what was measured of the stream is stale by its next use
            self._emit(TransportChanged(subscriber, subscriber.on_datagrams))

    def _tidy(self, now_ms: float) -> None:
        self._tidy_ms = now_ms + _TIDY_MS
        for subscriber in list(self.registry.by_name.values()):
            if now_ms - subscriber.heard_ms > (patience_ms := self._patience_ms(subscriber)):
                cause = f"silent for {patience_ms:g} ms"
                self.unsubscribe(subscriber, cause, SilenceError(cause))
            elif subscriber.takes_datagrams:
                self._choose_transport(subscriber, now_ms)
        self.tracker.expire(now_ms)
        streams = self.pipeline.streams
        for name in [
            name for name, each in streams.items() if now_ms - each.published_ms >= _FORGET_STREAM_MS
        ]:
            if name not in self.pipeline.waiting:
                del streams[name]
                self.pipeline.buffers.drop(name)


def _pong(uplink: link_pb2.Uplink, now_ms: float) -> link_pb2.Pong | None:
    return link_pb2.Pong(ping_ms=uplink.ping_ms, sender_ms=now_ms) if uplink.HasField("ping_ms") else None
