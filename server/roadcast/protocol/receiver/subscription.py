"""A receiver's side of its subscription to one sender, over however many gRPC calls that takes."""

import math
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roadcast.clock import RemoteClock
from roadcast.protocol.datagram.open_packets import is_open
from roadcast.protocol.limits import FALL_BACK_MS, FARTHEST_MS, SILENCE_MS, checked_name
from roadcast.protocol.receiver.assembly import FrameAssembler
from roadcast.protocol.receiver.decoding import DecodeScheduler
from roadcast.protocol.receiver.events import (
    Offered,
    ReceiverEvent,
    RouteChanged,
    SendFeedbackDatagram,
    SendUplink,
    Silent,
    Subscribed,
)
from roadcast.protocol.receiver.incoming import IncomingFrame, Origin
from roadcast.protocol.receiver.sinr import Sinr
from roadcast.protocol.receiver.stream_feedback import StreamFeedback
from roadcast.protocol.route import DatagramEndpoint
from roadcast.radio import Link
from roadcast.radio.limits import check_range
from roadcast.v1 import datagram_pb2, link_pb2, pictures_pb2

EndpointFactory = Callable[[datagram_pb2.DatagramOffer, RemoteClock, float], DatagramEndpoint]

_WELCOME_MS = 2000.0
"""A call that is not answered in this time is made again."""
_LOOK_MS = 100.0
"""How often silence and the datagrams' health are looked at."""
_RENEW_MS = 10_000.0
"""Datagrams that have not passed for this long start afresh, with a new offer. Packets carry only the low
bytes of their counters, which the two ends could not agree on after a long outage."""
_STILL_REQUEST_GAP_MS = 1000.0
"""Long enough for the still to have come."""


@dataclass
class ReceiverParts:
    """What the subscriptions share with the receiver that holds them."""

    hello: link_pb2.Hello
    sinr: Sinr
    decoder: DecodeScheduler
    rng: np.random.Generator
    blocks: Counter[str]
    emit: Callable[[ReceiverEvent], None]
    connect: EndpointFactory | None


class Subscription:
    def __init__(self, address: str, parts: ReceiverParts) -> None:
        self.address = address
        self.name = parts.hello.name
        """The receiver's own, as this sender knows it."""
        self.sender = ""
        self.certified_name: str | None = None
        """The name that the sender has proved, if only by having none. None to take its word."""
        self.subscribed = self.on_datagrams = False
        self.missing_models: list[str] = []
        self._parts, self._hello = parts, link_pb2.Hello()
        self._hello.CopyFrom(parts.hello)
        # Two addresses of one sender must not pass for one subscription, or each would keep ending the other.
        # The low half, from which a sender makes a name, stays the same.
        self._hello.instance ^= zlib.crc32(address.encode()) << 32
        self._assembler: FrameAssembler | None = None
        self._feedback: StreamFeedback | None = None
        """While there is a call."""
        self._welcomed = False
        self._offer: datagram_pb2.DatagramOffer | None = None
        self._endpoint: DatagramEndpoint | None = None
        self._reported: link_pb2.Report | None = None
        self._silent_ms = self._look_ms = self._fall_back_ms = self._renew_ms = math.inf
        self._still_asked_ms = -math.inf

    @property
    def session(self) -> int | None:
        return self._assembler.origin.session if self._assembler else None

    def call_started(self, now_ms: float) -> None:
        self._feedback, self._welcomed = StreamFeedback(self._hello), False
        self._silent_ms, self._look_ms = now_ms + _WELCOME_MS, now_ms

    def call_ended(self, now_ms: float, *, farewell: bool) -> None:
        """Unless the sender said farewell, frames go on coming by datagram while a new call is made."""
        self._feedback, self._silent_ms = None, math.inf
        if farewell or not self.on_datagrams:
            self._end(now_ms)

    def leave(self, now_ms: float) -> None:
        for datagram in self._endpoint.goodbye(now_ms) if self._endpoint else ():
            self._parts.emit(SendFeedbackDatagram(self.address, datagram))
        self.call_ended(now_ms, farewell=True)
        self._assembler = None

    def hear(self, downlink: link_pb2.Downlink, now_ms: float) -> None:
        """Raises ValueError for a message that breaks the protocol."""
        if self._feedback is None:
            return
        self._silent_ms = now_ms + SILENCE_MS
        if not self._welcomed:
            self._welcome(downlink, now_ms)
        assert self._assembler is not None
        if downlink.HasField("offer") and downlink.offer != self._offer and self._parts.connect:
            self._endpoint = self._parts.connect(downlink.offer, self._assembler.origin.clock, now_ms)
            self._offer, self._reported, self.on_datagrams = downlink.offer, None, False
            self._renew_ms = now_ms + _RENEW_MS
            self._parts.emit(Offered(self.address, downlink.offer))
        if downlink.HasField("pong"):
            check_range("a pong's ping_ms", downlink.pong.ping_ms, -FARTHEST_MS, now_ms)
            check_range("a pong's sender_ms", downlink.pong.sender_ms, -FARTHEST_MS, FARTHEST_MS)
            self._assembler.origin.clock.sample(downlink.pong.ping_ms, downlink.pong.sender_ms, now_ms)
            self._feedback.ponged()
        for camera in downlink.cameras:
            self._assembler.origin.keep(camera)
        for announcement in downlink.frames:
            self._feedback.frames_read += 1
            self._announce(announcement, now_ms, by_datagram=False)
        self._assembler.hear(downlink.blocks, self._nack, now_ms)

    def receive(self, datagram: bytes, now_ms: float, *, multicast: bool = False) -> None:
        if not (self._endpoint and self._assembler) or (multicast and is_open(datagram)):
            return
        for progress in self._endpoint.receive(datagram, now_ms, multicast=multicast):
            try:
                self._announce(progress.announcement, now_ms, by_datagram=True)
            except ValueError:
                loss = link_pb2.Ack(frame=progress.announcement.frame, loss=link_pb2.Ack.LOSS_UNDECODABLE)
                self._endpoint.acknowledge(loss, now_ms)
            else:
                self._assembler.progress(progress, now_ms)
        if not self.on_datagrams:
            self._look_ms = now_ms

    def acknowledge(self, frame: IncomingFrame, ack: link_pb2.Ack, now_ms: float) -> None:
        """It goes back the way that the frame came, unless the session has changed."""
        if self._assembler is None or frame.origin is not self._assembler.origin:
            return
        if frame.by_datagram and self._endpoint:
            self._endpoint.acknowledge(ack, now_ms)
        elif self._feedback and self._welcomed:
            ack.arrivals_ms[:] = frame.arrivals_ms
            self._feedback.urgent().acks.append(ack)

    def ask_for_still(self, now_ms: float) -> None:
        if now_ms - self._still_asked_ms < _STILL_REQUEST_GAP_MS:
            return
        if self._endpoint and self.on_datagrams:
            self._endpoint.request_still()
        elif self._feedback and self._welcomed:
            self._feedback.urgent().wants_still = True
        self._still_asked_ms = now_ms

    def statistics(self, now_ms: float) -> pictures_pb2.LinkStatistics:
        if self._endpoint and self.on_datagrams:
            return self._endpoint.statistics(now_ms)
        if not (self.subscribed and self._assembler):
            return pictures_pb2.LinkStatistics()
        return pictures_pb2.LinkStatistics(transport="stream", delay_ms=self._assembler.origin.clock.error_ms)

    def review(self, now_ms: float) -> None:
        if now_ms >= self._look_ms:
            self._look(now_ms)
        if self._assembler:
            self._assembler.review(now_ms)

    def flush(self, report: link_pb2.Report, now_ms: float) -> None:
        if self._endpoint:
            if report != self._reported:
                self._reported = report
                self._endpoint.report(report)
            for datagram in self._endpoint.poll(now_ms):
                self._parts.emit(SendFeedbackDatagram(self.address, datagram))
        if self._feedback and (
            uplink := self._feedback.take(report, now_ms, quiet=self.on_datagrams or not self._welcomed)
        ):
            self._parts.emit(SendUplink(self.address, uplink))

    def wake_ms(self) -> float:
        endpoint_ms = self._endpoint.wake_ms() if self._endpoint else None
        return min(
            self._look_ms,
            self._assembler.wake_ms() if self._assembler else math.inf,
            self._feedback.wake_ms if self._feedback else math.inf,
            math.inf if endpoint_ms is None else endpoint_ms,
        )

    def _welcome(self, downlink: link_pb2.Downlink, now_ms: float) -> None:
        if not (downlink.HasField("welcome") and downlink.HasField("pong")):
            raise ValueError("the sender's first message holds no welcome")
        welcome, parts = downlink.welcome, self._parts
        if self._assembler is None or welcome.session != self._assembler.origin.session:
            self._end(now_ms)
            origin = Origin(self.address, welcome.session)
            self._assembler = FrameAssembler(origin, _link(welcome), parts.decoder, parts.rng, parts.blocks)
        name = welcome.sender if self.certified_name is None else self.certified_name
        self.sender = name and checked_name("the sender's name", name)
        self.name, self._welcomed = welcome.name, True
        self.missing_models = sorted(set(welcome.models) - set(parts.hello.models or welcome.models))
        if downlink.HasField("offer"):
            self._fall_back_ms = now_ms + FALL_BACK_MS
        elif parts.connect and not self._endpoint:
            self._renew_ms = now_ms  # the sender may be going on with keys that we have given up
        if not self.subscribed or downlink.HasField("offer"):
            self.subscribed = True
            parts.emit(Subscribed(self.address))

    def _announce(self, announcement: link_pb2.Announcement, now_ms: float, *, by_datagram: bool) -> None:
        assert self._assembler is not None
        if self._assembler.knows(announcement.frame):
            return
        self._assembler.announce(announcement, self._parts.sinr.db(now_ms), now_ms, by_datagram=by_datagram)
        transit_ms = now_ms + self._assembler.origin.clock.offset_ms - announcement.received_ms
        if self._endpoint and by_datagram and not 0 <= transit_ms <= announcement.deadline_ms:
            self._endpoint.doubt_clock()  # one of the two may have stepped
        if self._parts.sinr.next_frame(now_ms) and self._feedback and not by_datagram:
            self._feedback.urgent()

    def _nack(self, nack: link_pb2.Nack) -> None:
        assert self._feedback is not None
        self._feedback.urgent().nacks.append(nack)

    def _look(self, now_ms: float) -> None:
        self._look_ms = now_ms + _LOOK_MS if self._feedback or self._endpoint else math.inf
        live = self._endpoint is not None and self._endpoint.is_live(now_ms)
        if live != self.on_datagrams or (self._endpoint and now_ms >= self._fall_back_ms):
            self.on_datagrams, self._fall_back_ms = live, math.inf
            self._parts.emit(RouteChanged(self.address, live))
        call = self._feedback if self._welcomed else None
        if live:
            self._renew_ms = now_ms + _RENEW_MS
            self._silent_ms = now_ms + SILENCE_MS if call else self._silent_ms
        elif call is None:
            self._end(now_ms)
        elif now_ms >= self._renew_ms:
            call.urgent().wants_offer, self._renew_ms = True, now_ms + _RENEW_MS
        if now_ms >= self._silent_ms:
            self._silent_ms = math.inf
            self._parts.emit(Silent(self.address))

    def _end(self, now_ms: float) -> None:
        """The assembler stays, as it knows which frames of this session have been shown."""
        self.subscribed = self.on_datagrams = False
        self._endpoint = None
        if self._assembler:
            self._assembler.lose_all(now_ms)


def _link(welcome: link_pb2.Welcome) -> Link:
    if not welcome.HasField("emulation"):
        return Link(direct=True)
    emulation = welcome.emulation
    return Link(
        fading_db=emulation.fading_db,
        max_retransmissions=emulation.max_retransmissions,
        chase_combining=emulation.chase_combining,
    )
