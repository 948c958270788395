"""A sender and its receivers joined in memory on a clock that jumps, with a codec that only counts bytes."""

import heapq
import math
import random
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np

from roadcast.codec.profile import DepthProfile
from roadcast.codec.sizes import FRAMES_HELD
from roadcast.codec.stream import LAYER_OVERHEAD_BYTES, Header, read_stream, write_stream
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.datagram.receiver import DatagramReceiver
from roadcast.protocol.datagram.sender import DatagramSender
from roadcast.protocol.receiver import events as receiver_events
from roadcast.protocol.receiver.machine import ReceiverProtocol
from roadcast.protocol.sender import events as sender_events
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.protocol.sender.settings import Settings
from roadcast.protocol.sender.subscribers import NameInUseError
from roadcast.radio import Link
from roadcast.v1 import link_pb2

MODEL = "abcdef"
HEIGHT, WIDTH = 720, 1280
PROFILE = tuple(
    DepthProfile(
        depth, 1000 * depth, 25 + depth / 2, 12 + 0.6 * depth, 10 + 0.6 * depth, float(ap), 4 + 0.24 * depth
    )
    for depth, ap in enumerate(np.interp(np.log2(range(1, 17)), range(5), [0.42, 0.58, 0.69, 0.74, 0.76]), 1)
)
GROUP = ("239.1.1.1", 5000)


class History:
    """Holds frames by checksum, and forgets them, exactly as the real codec's two ends do."""

    def __init__(self):
        self._frames = {}

    def use(self, name):
        key = next((key for key, names in self._frames.items() if name in names), None)
        if key is not None:
            self._frames[key] = self._frames.pop(key)
        return key is not None

    def add(self, stream):
        if not stream.header.disposable and not self.use(stream.checksums[-1]):
            self._frames[stream.checksums[-1]] = stream.checksums
        if len(self._frames) > FRAMES_HELD:
            del self._frames[next(iter(self._frames))]

    def decode(self, data):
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


@dataclass
class Path:
    """One direction. Messages may queue, and be delayed, dropped, reordered and repeated."""

    delay_ms: float = 0.0
    kbps: float = math.inf
    jitter_ms: float = 0.0
    drop: float = 0.0
    repeat: float = 0.0
    free_ms: float = 0.0
    size_bytes: int = 0

    def arrivals_ms(self, size_bytes, now_ms, rng):
        self.size_bytes += size_bytes
        self.free_ms = max(self.free_ms, now_ms) + 8 * size_bytes / self.kbps
        copies = (rng.random() >= self.drop) * (1 + (rng.random() < self.repeat))
        return [self.free_ms + self.delay_ms + self.jitter_ms * rng.random() ** 3 for _ in range(copies)]


class World:
    def __init__(self, seed=0):
        self.now_ms, self.rng = 0.0, random.Random(seed)
        self._queue, self._order = [], count()

    def at(self, time_ms, action):
        heapq.heappush(self._queue, (float(max(time_ms, self.now_ms)), next(self._order), action))

    def carry(self, path, size_bytes, action):
        for time_ms in path.arrivals_ms(size_bytes, self.now_ms, self.rng):
            self.at(time_ms, action)

    def run(self, duration_ms):
        end_ms = self.now_ms + duration_ms
        for steps in count():
            assert steps < 2_000_000, "a state machine wakes without end"
            if not self._queue or self._queue[0][0] > end_ms:
                break
            self.now_ms, _, action = heapq.heappop(self._queue)
            action()
        self.now_ms = end_ms


class Node:
    """Drives one state machine, as `transport.driver.Driver` does."""

    skew_ms = 0.0
    _wake_ms = None

    @property
    def now_ms(self):
        return self.world.now_ms + self.skew_ms

    def step(self):
        for event in self.protocol.poll(self.now_ms):
            self.handle(event)
        if (wake_ms := self.protocol.wake_ms()) != self._wake_ms:
            self._wake_ms = wake_ms
            if wake_ms is not None:
                self.world.at(
                    max(wake_ms - self.skew_ms, self.world.now_ms) + 1e-6, partial(self._wake, wake_ms)
                )

    def _wake(self, wake_ms):
        if wake_ms == self._wake_ms:
            self._wake_ms = None
            self.step()


class SenderNode(Node):
    def __init__(
        self, world, link=None, settings=None, *, address="sender", datagrams=False, group=None, **options
    ):
        self.world, self.address = world, address
        encrypted = options.pop("encrypted", False)
        self.costs = options.pop("costs", None) or CodingCosts(PROFILE, models=[MODEL])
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
        self.receipts, self.outcomes, self.log = [], [], []
        self.slowness = lambda: 1.0
        self.detail = 1.0
        self.calls, self.peers, self._histories = {}, {}, {}
        self.udp = Path()

    def publish(self, stream="main", **options):
        request = sender_events.PublishRequest(stream, WIDTH, HEIGHT, self.now_ms, **options)
        self.protocol.check(request)
        self.protocol.publish(request, self.now_ms)
        self.step()
        return request.receipt

    def play(self, frames, fps=10, **options):
        """Returns the receipts."""
        receipts = []
        for _ in range(frames):
            receipts.append(self.publish(**options))
            self.world.run(1000 / fps)
        return receipts

    def handle(self, event):
        match event:
            case sender_events.Encode():
                self._encode(event)
            case sender_events.SendDownlink(subscribers, downlink):
                for subscriber in subscribers:
                    if call := self.calls.get(subscriber):
                        call.down(downlink)
            case sender_events.SendDatagram(datagram, address):
                for time_ms in self.udp.arrivals_ms(len(datagram) + 28, self.world.now_ms, self.world.rng):
                    for peer in self.peers.values() if address == GROUP else [self.peers[address]]:
                        self.world.at(time_ms, partial(peer.datagram_down, datagram, address == GROUP))
            case sender_events.Answered(request):
                self.receipts.append(request.receipt)
            case sender_events.Settled(outcome):
                self.outcomes.append(outcome)
            case sender_events.Left(subscriber) if subscriber in self.calls:
                self.calls.pop(subscriber).end()
        if isinstance(event, sender_events.Left | sender_events.TransportChanged):
            self.log.append(event)

    def _encode(self, work):
        history = self._histories.setdefault(work.buffer, History())
        name = work.reference and read_stream(work.reference).checksums[-1]
        name = name if name and history.use(name) else None
        header = Header(
            MODEL, WIDTH, HEIGHT, True, name, work.disposable, welcome=work.welcome and bool(name)
        )
        menu, payloads, size_bytes = self.costs.menu(HEIGHT, WIDTH, header.predicted), [], header.size_bytes
        for end in menu.size_bytes[: work.depth] * self.detail:
            if (
                length := int(min(end, work.max_bytes or end)) - size_bytes - LAYER_OVERHEAD_BYTES
            ) < 8 and payloads:
                break
            payloads.append(self.world.rng.randbytes(length))
            size_bytes += length + LAYER_OVERHEAD_BYTES
        data = write_stream(header, payloads)
        history.add(read_stream(data))

        def done():
            self.protocol.encoded(work.request, data, self.now_ms)
            self.step()

        self.world.at(self.world.now_ms + menu.encode_ms[len(payloads) - 1] * self.slowness(), done)


@dataclass(eq=False)
class Peer:
    """What lies between one receiver and one sender."""

    sender: SenderNode
    receiver: "ReceiverNode"
    subscription: object
    down_path: Path = field(default_factory=Path)
    up_path: Path = field(default_factory=Path)
    udp_loss: float = 0.0
    udp_faded: frozenset = frozenset()
    """The directions, "down" and "up", in which no datagram passes."""
    call: object = None

    @property
    def source(self):
        return self.receiver.name, self.subscription.address

    def connect(self):
        if self.subscription in self.receiver.protocol.subscriptions.values():
            self.call = Call(self)
            self.subscription.call_started(self.receiver.now_ms)
            self.receiver.step()

    def datagram_down(self, datagram, multicast):
        if "down" not in self.udp_faded and self.sender.world.rng.random() >= self.udp_loss:
            self.subscription.receive(datagram, self.receiver.now_ms, multicast=multicast)
            self.receiver.step()

    def datagram_up(self, datagram):
        if "up" not in self.udp_faded and self.sender.world.rng.random() >= self.udp_loss:
            self.sender.protocol.receive(datagram, self.source, self.sender.now_ms)
            self.sender.step()


class Call:
    """A gRPC call. Its hello and its welcome come first, whatever the paths do to the rest."""

    def __init__(self, peer):
        self.peer, self.world, self.subscriber, self.welcomed = peer, peer.sender.world, None, False

    def up(self, uplink):
        peer, sender = self.peer, self.peer.sender

        def arrive():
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

        self.world.carry(peer.up_path, uplink.ByteSize() + 66, arrive)

    def down(self, wire):
        peer = self.peer

        def arrive():
            downlink = link_pb2.Downlink.FromString(wire)
            if peer.call is self and self.welcomed != downlink.HasField("welcome"):
                self.welcomed = True
                peer.subscription.hear(downlink, peer.receiver.now_ms)
                peer.receiver.step()

        self.world.carry(peer.down_path, len(wire) + 66, arrive)

    def end(self):
        peer = self.peer
        if peer.call is self:
            peer.call = None
            peer.subscription.call_ended(peer.receiver.now_ms, farewell=False)
            if peer.sender.calls.get(self.subscriber) is self:
                del peer.sender.calls[self.subscriber]
                peer.sender.protocol.call_broke(self.subscriber)
            self.world.at(self.world.now_ms + 250, peer.connect)


class ReceiverNode(Node):
    def __init__(self, world, name="car", sinr=None, *, skew_ms=0.0, detect_ms=None, costs=None):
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
        self.pictures, self.decoded, self.peers, self._histories = [], [], {}, {}
        self.slowness = lambda: 1.0
        if detect_ms:
            self.protocol.detected(detect_ms)

    def join(self, sender, down=None, up=None, address=None):
        address = address or sender.address
        peer = Peer(sender, self, self.protocol.add(address), down or Path(), up or Path())
        self.peers[address] = sender.peers[peer.source] = peer
        peer.connect()
        return peer

    def leave(self, peer):
        self.protocol.drop(peer.subscription, self.now_ms)
        self.step()
        if peer.call:
            peer.call.end()

    def handle(self, event):
        if isinstance(event, receiver_events.Decode):
            self._decode(event)
            return
        peer = self.peers[event.address]
        match event:
            case receiver_events.SendUplink(_, uplink) if peer.call:
                peer.call.up(uplink)
            case receiver_events.SendFeedbackDatagram(_, datagram):
                self.world.carry(peer.sender.udp, len(datagram) + 28, partial(peer.datagram_up, datagram))
            case receiver_events.Silent() if peer.call:
                peer.call.end()

    def _decode(self, work):
        history = self._histories.setdefault(work.history, History()) if work.history else History()
        streams = [data for data, _ in work.references] + ([work.frame.data] if work.frame else [])
        held = all(map(history.decode, streams))
        work_ms = 4.0 * len(work.references) + (
            work.frame.menu.decode_ms[work.frame.depth - 1] if work.frame else 0
        )

        def done():
            if not held:
                self.protocol.decode_failed(link_pb2.Ack.LOSS_NO_REFERENCE)
            elif decoded := self.protocol.decoded(len(streams[-1]), self.now_ms):
                self.pictures.append(decoded.picture)
                self.decoded.append(decoded)
                if self.detect_ms:
                    self.protocol.detected(self.detect_ms)
            self.step()

        self.world.at(self.world.now_ms + work_ms * self.slowness() * held, done)


def pair(link=None, settings=None, sinr=None, *, seed=0, down=None, up=None, datagrams=False, **options):
    """One sender and one subscribed receiver."""
    world = World(seed)
    sender, receiver = (
        SenderNode(world, link, settings, datagrams=datagrams),
        ReceiverNode(world, sinr=sinr, **options),
    )
    receiver.join(sender, down, up)
    world.run(1000)
    return sender, receiver


def on_time(pictures, receipts):
    frames = {each.frame for each in receipts}
    return sum(each.on_time and each.frame in frames for each in pictures) / len(frames)
