"""A sender and its receivers joined in memory on a clock that jumps, with a codec that only counts bytes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from roadcast.bench.link.radios import Packet, Path
from roadcast.bench.simulated.world import World
from roadcast.codec.profile import DepthProfile
from roadcast.codec.sizes import FRAMES_HELD
from roadcast.codec.stream import LAYER_OVERHEAD_BYTES, Header, Stream, read_stream, write_stream
from roadcast.protocol.costs import CodingCosts, timed_for
from roadcast.protocol.datagram.receiver import DatagramReceiver
from roadcast.protocol.datagram.sender import DatagramSender
from roadcast.protocol.datagram.wire import IP_UDP_BYTES
from roadcast.protocol.receiver import events as receiver_events
from roadcast.protocol.receiver.decoding import DecodedFrame
from roadcast.protocol.receiver.machine import ReceiverProtocol
from roadcast.protocol.receiver.sinr import SinrSource
from roadcast.protocol.receiver.subscription import Subscription
from roadcast.protocol.route import Address
from roadcast.protocol.sender import events as sender_events
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.protocol.sender.settings import Settings
from roadcast.protocol.sender.subscribers import NameInUseError, Subscriber
from roadcast.radio import Link
from roadcast.v1 import link_pb2, pictures_pb2, sender_pb2

MODEL = "abcdef"
HEIGHT, WIDTH = 720, 1280
PROFILE = tuple(
    DepthProfile(
        depth, 1000 * depth, 25 + depth / 2, 12 + 0.6 * depth, 10 + 0.6 * depth, float(ap), 4 + 0.24 * depth
    )
    for depth, ap in enumerate(np.interp(np.log2(range(1, 17)), range(5), [0.42, 0.58, 0.69, 0.74, 0.76]), 1)
)
_TCP_BYTES = 66
"""The headers of a gRPC message."""
GROUP = ("239.1.1.1", 5000)


class History:
    """Holds frames by checksum, and forgets them, exactly as the real codec's two ends do."""

    def __init__(self) -> None:
        self._frames: dict[object, Sequence[object]] = {}

    def use(self, name: object) -> bool:
        key = next((key for key, names in self._frames.items() if name in names), None)
        if key is not None:
            self._frames[key] = self._frames.pop(key)
        return key is not None

    def add(self, stream: Stream) -> None:
        if not stream.header.disposable and not self.use(stream.checksums[-1]):
            self._frames[stream.checksums[-1]] = stream.checksums
        if len(self._frames) > FRAMES_HELD:
            del self._frames[next(iter(self._frames))]

    def decode(self, data: bytes) -> bool:
        stream = read_stream(data)
        held = (
            stream.header.reference is None
            or self.use(stream.checksums[-1])
            or self.use(stream.header.reference)
            or stream.header.welcome
        )
        if held:
            self.add(stream)
        return held


class Node:
    """Drives one state machine, as `transport.driver.Driver` does."""

    world: World
    protocol: SenderProtocol | ReceiverProtocol
    skew_ms = 0.0
    _wake_ms: float | None = None

    def handle(self, event: Any) -> None:
        raise NotImplementedError

    @property
    def now_ms(self) -> float:
        return self.world.now_ms + self.skew_ms

    def step(self) -> None:
        for event in self.protocol.poll(self.now_ms):
            self.handle(event)
        if (wake_ms := self.protocol.wake_ms()) != self._wake_ms:
            self._wake_ms = wake_ms
            if wake_ms is not None:
                self.world.at(
                    max(wake_ms - self.skew_ms, self.world.now_ms) + 1e-6, partial(self._wake, wake_ms)
                )

    def _wake(self, wake_ms: float) -> None:
        if wake_ms == self._wake_ms:
            self._wake_ms = None
            self.step()


class SenderNode(Node):
    protocol: SenderProtocol

    def __init__(
        self,
        world: World,
        link: Link | None = None,
        settings: Settings | None = None,
        *,
        address: str = "sender",
        datagrams: bool = False,
        group: Address | None = None,
        encrypted: bool = False,
        costs: CodingCosts | None = None,
        **options: Any,
    ) -> None:
        self.world, self.address = world, address
        self.costs = costs or CodingCosts(PROFILE, models=[MODEL])
        self.protocol = SenderProtocol(
            self.costs,
            link or Link(direct=True),
            settings or Settings(),
            session=world.rng.getrandbits(32),
            **options,
        )
        if datagrams:
            self.protocol.use_datagrams(
                DatagramSender(encrypted=encrypted, group=group, random_bytes=world.rng.randbytes)
            )
        self.receipts: list[sender_pb2.Receipt] = []
        self.outcomes: list[sender_pb2.Outcome] = []
        self.log: list[sender_events.Left | sender_events.TransportChanged] = []
        self.slowness: Callable[[], float] = lambda: 1.0
        self.detail = 1.0
        self.calls: dict[Subscriber, Call] = {}
        self.peers: dict[Address, Peer] = {}
        self._histories: dict[object, History] = {}
        self.udp = Path()

    def publish(self, stream: str = "main", **options: Any) -> sender_pb2.Receipt:
        request = sender_events.PublishRequest(stream, WIDTH, HEIGHT, self.now_ms, **options)
        self.protocol.check(request)
        self.protocol.publish(request, self.now_ms)
        self.step()
        return request.receipt

    def play(self, frames: int, fps: float = 10, **options: Any) -> list[sender_pb2.Receipt]:
        """Returns the receipts."""
        receipts = []
        for _ in range(frames):
            receipts.append(self.publish(**options))
            self.world.run(1000 / fps)
        return receipts

    def handle(self, event: sender_events.SenderEvent) -> None:
        match event:
            case sender_events.Encode():
                self._encode(event)
            case sender_events.SendDownlink(subscribers, downlink):
                for subscriber in subscribers:
                    if call := self.calls.get(subscriber):
                        call.down(downlink)
            case sender_events.SendDatagram(datagram, address):
                packet = Packet(len(datagram) + IP_UDP_BYTES, multicast=address == GROUP)
                for time_ms in self.udp.arrivals_ms(packet, self.world.now_ms, self.world.rng):
                    for peer in self.peers.values() if packet.multicast else [self.peers[address]]:
                        hear = partial(peer.datagram_down, datagram, packet.multicast)
                        self.world.at(time_ms + peer.udp_delay_ms, hear)
            case sender_events.Answered(request):
                self.receipts.append(request.receipt)
            case sender_events.Settled(outcome):
                self.outcomes.append(outcome)
            case sender_events.Left(subscriber) if subscriber in self.calls:
                self.calls.pop(subscriber).end()
        if isinstance(event, sender_events.Left | sender_events.TransportChanged):
            self.log.append(event)

    def _encode(self, work: sender_events.Encode) -> None:
        history = self._histories.setdefault(work.buffer, History())
        name = read_stream(work.reference).checksums[-1] if work.reference else None
        name = name if name and history.use(name) else None
        header = Header(
            MODEL, WIDTH, HEIGHT, True, name, work.disposable, welcome=work.welcome and bool(name)
        )
        menu, size_bytes = self.costs.menu(HEIGHT, WIDTH, header.predicted), header.size_bytes
        payloads: list[bytes] = []
        for end in menu.size_bytes[: work.depth] * self.detail:
            if (
                length := int(min(end, work.max_bytes or end)) - size_bytes - LAYER_OVERHEAD_BYTES
            ) < 8 and payloads:
                break
            payloads.append(self.world.rng.randbytes(length))
            size_bytes += length + LAYER_OVERHEAD_BYTES
        data = write_stream(header, payloads)
        history.add(read_stream(data))

        def done() -> None:
            self.protocol.encoded(work.request, data, self.now_ms)
            self.step()

        encode_ms = timed_for(menu, header.predicted, work.max_bytes or math.inf).encode_ms[len(payloads) - 1]
        self.world.at(self.world.now_ms + encode_ms * self.slowness(), done)


@dataclass(eq=False)
class Peer:
    """What lies between one receiver and one sender."""

    sender: SenderNode
    receiver: "ReceiverNode"
    subscription: Subscription
    down_path: Path = field(default_factory=Path)
    up_path: Path = field(default_factory=Path)
    udp_loss: float = 0.0
    udp_faded: frozenset[str] = frozenset()
    """The directions, "down" and "up", in which no datagram passes."""
    udp_delay_ms: float = 0.0
    """Each way, beyond what the sender's other receivers have."""
    call: "Call | None" = None

    @property
    def source(self) -> Address:
        return self.receiver.name, self.subscription.address

    def connect(self) -> None:
        if self.subscription in self.receiver.protocol.subscriptions.values():
            self.call = Call(self)
            self.subscription.call_started(self.receiver.now_ms)
            self.receiver.step()

    def datagram_down(self, datagram: bytes, multicast: bool) -> None:
        if "down" not in self.udp_faded and self.sender.world.rng.random() >= self.udp_loss:
            self.subscription.receive(datagram, self.receiver.now_ms, multicast=multicast)
            self.receiver.step()

    def datagram_up(self, datagram: bytes) -> None:
        if "up" not in self.udp_faded and self.sender.world.rng.random() >= self.udp_loss:
            self.sender.protocol.receive(datagram, self.source, self.sender.now_ms)
            self.sender.step()


class Call:
    """A gRPC call. Its hello and its welcome come first, whatever the paths do to the rest."""

    def __init__(self, peer: Peer) -> None:
        self.peer, self.world, self.welcomed = peer, peer.sender.world, False
        self.subscriber: Subscriber | None = None

    def up(self, uplink: link_pb2.Uplink) -> None:
        peer, sender = self.peer, self.peer.sender

        def arrive() -> None:
            if peer.call is not self:
                return
            if self.subscriber:
                sender.protocol.hear(self.subscriber, uplink, sender.now_ms)
            elif uplink.HasField("hello"):
                try:
                    self.subscriber = sender.protocol.subscribe(uplink.hello.name, uplink, sender.now_ms)
                except NameInUseError:
                    self.end()
                else:
                    sender.calls[self.subscriber] = self
            sender.step()

        self.world.carry(peer.up_path, Packet(uplink.ByteSize() + _TCP_BYTES, peer.receiver.name), arrive)

    def down(self, wire: bytes) -> None:
        peer = self.peer

        def arrive() -> None:
            downlink = link_pb2.Downlink.FromString(wire)
            if peer.call is self and self.welcomed != downlink.HasField("welcome"):
                self.welcomed = True
                peer.subscription.hear(downlink, peer.receiver.now_ms)
                peer.receiver.step()

        self.world.carry(peer.down_path, Packet(len(wire) + _TCP_BYTES), arrive)

    def end(self) -> None:
        peer = self.peer
        if peer.call is self:
            peer.call = None
            peer.subscription.call_ended(peer.receiver.now_ms, farewell=False)
            if self.subscriber and peer.sender.calls.get(self.subscriber) is self:
                del peer.sender.calls[self.subscriber]
                peer.sender.protocol.call_broke(self.subscriber)
            self.world.at(self.world.now_ms + 250, peer.connect)


class ReceiverNode(Node):
    protocol: ReceiverProtocol

    def __init__(
        self,
        world: World,
        name: str = "car",
        sinr: SinrSource = None,
        *,
        skew_ms: float = 0.0,
        detect_ms: float | None = None,
        costs: CodingCosts | None = None,
    ) -> None:
        self.world, self.name, self.skew_ms, self.detect_ms = world, name, skew_ms, detect_ms
        self.protocol = ReceiverProtocol(
            costs or CodingCosts(PROFILE, models=[MODEL]),
            sinr,
            self.now_ms,
            instance=world.rng.getrandbits(63) + 1,
            name=name,
            connect=DatagramReceiver,
            seed=world.rng.getrandbits(32),
        )
        self.pictures: list[pictures_pb2.Picture] = []
        self.shown_ms: dict[int, float] = {}
        """By frame, on the world's clock. A picture's own age rests on a guess of the sender's clock."""
        self.decoded: list[DecodedFrame] = []
        self.peers: dict[str, Peer] = {}
        self._histories: dict[object, History] = {}
        self.slowness: Callable[[], float] = lambda: 1.0
        if detect_ms:
            self.protocol.detected(detect_ms)

    def join(
        self, sender: SenderNode, down: Path | None = None, up: Path | None = None, address: str = ""
    ) -> Peer:
        address = address or sender.address
        peer = Peer(sender, self, self.protocol.add(address), down or Path(), up or Path())
        self.peers[address] = sender.peers[peer.source] = peer
        peer.connect()
        return peer

    def leave(self, peer: Peer) -> None:
        self.protocol.drop(peer.subscription, self.now_ms)
        self.step()
        if peer.call:
            peer.call.end()

    def handle(self, event: receiver_events.ReceiverEvent) -> None:
        if isinstance(event, receiver_events.Decode):
            self._decode(event)
            return
        assert isinstance(event, receiver_events.SubscriptionEvent)
        peer = self.peers[event.address]
        match event:
            case receiver_events.SendUplink(_, uplink) if peer.call:
                peer.call.up(uplink)
            case receiver_events.SendFeedbackDatagram(_, datagram):
                packet = Packet(len(datagram) + IP_UDP_BYTES, self.name)
                for time_ms in peer.sender.udp.arrivals_ms(packet, self.world.now_ms, self.world.rng):
                    self.world.at(time_ms + peer.udp_delay_ms, partial(peer.datagram_up, datagram))
            case receiver_events.Silent() if peer.call:
                peer.call.end()

    def _decode(self, work: receiver_events.Decode) -> None:
        history = self._histories.setdefault(work.history, History()) if work.history else History()
        streams = [data for data, _ in work.references] + ([work.frame.data] if work.frame else [])
        held = all(map(history.decode, streams))
        work_ms = 4.0 * len(work.references) + (
            work.frame.profiled_ms[work.frame.depth - 1] if work.frame else 0
        )

        def done() -> None:
            if not held:
                self.protocol.decode_failed(link_pb2.Ack.LOSS_NO_REFERENCE)
            elif decoded := self.protocol.decoded(len(streams[-1]), self.now_ms):
                self.pictures.append(decoded.picture)
                self.decoded.append(decoded)
                self.shown_ms[decoded.picture.frame] = self.world.now_ms
                if self.detect_ms:
                    self.protocol.detected(self.detect_ms)
            self.step()

        self.world.at(self.world.now_ms + work_ms * self.slowness() * held, done)
