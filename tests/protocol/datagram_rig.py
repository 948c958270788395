"""Datagram senders and receivers on one simulated channel, with a stand-in for the codec and the planner."""

import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from roadcast.clock import RemoteClock
from roadcast.protocol.channel import Channel, ChannelSettings
from roadcast.protocol.datagram.receiver import DatagramReceiver
from roadcast.protocol.datagram.sender import DatagramSender
from roadcast.protocol.datagram.wire import IP_UDP_BYTES
from roadcast.protocol.route import CodedFrame, SendWindow
from roadcast.v1 import link_pb2

GROUP = ("239.0.0.1", 9)
ENCODE_MS, DECODE_MS, MARGIN_MS = 30, 20, 5
LAYER_ENDS = [450, 600, 800, 1050, 1350, 1700, 2100, 2600, 3200, 3900, 4700, 5600, 6600, 8000, 10_000, 13_000]


@dataclass
class Frame:
    number: int
    captured_ms: float
    data: bytes
    ends: list
    reference: int
    chance: float
    shown: dict = field(default_factory=dict)
    """By receiver: when its picture was ready, and the bytes that it was made from."""
    acks: Counter = field(default_factory=Counter)


class World:
    def __init__(self, settings=None, seed=0, channel=Channel, jitter_ms=0.0):
        self.channel = channel(settings or ChannelSettings(), seed)
        self.random, self.now_ms, self.jitter_ms = random.Random(seed), 0.0, jitter_ms
        self.carried = []
        """Time, whose, whether uplink, and bytes."""
        self.tap = lambda datagram, source, target: [(datagram, source)]
        """Sees each delivery, and says what arrives in its place."""
        self._events, self._order = [], itertools.count()

    def at(self, when_ms, action, *arguments):
        heapq.heappush(self._events, (max(when_ms, self.now_ms), next(self._order), action, arguments))

    def run(self, seconds):
        end_ms = self.now_ms + 1000 * seconds
        while self._events and self._events[0][0] <= end_ms:
            self.now_ms, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now_ms = end_ms

    def transmit(self, datagram, source, targets, owner, uplink, **more):
        size_bytes = len(datagram) + IP_UDP_BYTES
        if (arrives_ms := self.channel.carry(size_bytes, self.now_ms)) is None:
            return
        self.carried.append((self.now_ms, owner, uplink, size_bytes))
        for target in targets:
            if not self.channel.loses(target):
                late_ms = self.random.expovariate(1 / self.jitter_ms) if self.jitter_ms else 0
                for each in self.tap(datagram, source, target):
                    self.at(arrives_ms + late_ms, lambda each=each, target=target: target.hear(*each, **more))

    def kbps(self, since_ms, uplink=None, owner=None):
        sizes = (
            each[3]
            for each in self.carried
            if each[0] >= since_ms and uplink in (None, each[2]) and owner in (None, each[1])
        )
        return 8 * sum(sizes) / (self.now_ms - since_ms)


class _Woken:
    wake_ms = math.inf

    def schedule(self, wake_ms):
        if wake_ms is not None and (wake_ms < self.wake_ms or self.wake_ms <= self.world.now_ms):
            self.wake_ms = max(wake_ms, self.world.now_ms + 0.01)
            self.world.at(self.wake_ms, lambda due_ms: due_ms == self.wake_ms and self.step(), self.wake_ms)


class Sender(_Woken):
    def __init__(self, world, receivers=4, *, multicast=True, encrypted=False, phase_ms=0, fps=10, **options):
        self.world, self.interval_ms = world, 1000 / fps
        self.deadline_ms, self.max_kbps = options.pop("deadline_ms", 150), options.pop("max_kbps", math.inf)
        group = GROUP if multicast else None
        self.route = DatagramSender(encrypted=encrypted, group=group, random_bytes=world.random.randbytes)
        self.frames, self.receivers, self.reports, self.playing = [], {}, {}, True
        self.sent_to = Counter()
        self._unsound = set()
        for number in range(receivers):
            world.at(world.random.uniform(0, 300), self.join, f"car-{number}")
        world.at(1000 + phase_ms, self._capture)

    def join(self, name):
        offer = self.route.admit(name)
        self.receivers[name] = Receiver(self, name, offer)

    def hear(self, datagram, source):
        if heard := self.route.receive(datagram, source, self.world.now_ms):
            name, uplink = heard
            if uplink.HasField("report"):
                self.reports[name] = uplink.report
            for ack in uplink.acks:
                frame = self.frames[ack.frame - 1]
                frame.acks[name] += 1
                if ack.loss == link_pb2.Ack.LOSS_NO_REFERENCE:
                    self._unsound.add((name, frame.reference))
        self.step()

    def step(self):
        for datagram, address in self.route.poll(self.world.now_ms):
            self.sent_to[address] += len(datagram)
            listeners = [
                each
                for each in self.receivers.values()
                if address == each.address or (address == GROUP and each.hears_group)
            ]
            self.world.transmit(datagram, None, listeners, self, False, multicast=address == GROUP)
        self.schedule(self.route.wake_ms())

    def window(self, captured_ms, start_ms):
        names = [name for name in self.receivers if self.route.reaches(name, self.world.now_ms)]
        due_ms = captured_ms + self.deadline_ms - DECODE_MS - MARGIN_MS
        return SendWindow(names, start_ms, due_ms, self.interval_ms, self.max_kbps, 0.99, 0.9)

    def _reference(self, names):
        """The newest of the last six frames that nobody covered is known to lack."""
        self._unsound.update(self.route.withdrawn())
        lacked = {
            frame
            for name, frame in self._unsound
            if name in set(names) - set(self.route.uncovered(names, 0.9))
        }
        for frame in reversed(self.frames[-6:]):
            chain = [frame]
            while chain[-1].reference and len(chain) < 30:
                chain.append(self.frames[chain[-1].reference - 1])
            if frame.ends and not any(each.number in lacked for each in chain):
                return frame.number if len(self.frames) % 50 else 0
        return 0

    def _capture(self):
        now_ms = self.world.now_ms
        self.world.at(now_ms + self.interval_ms, self._capture)
        if not self.playing:
            return
        window = self.window(now_ms, now_ms + ENCODE_MS)
        reference = self._reference(window.receivers) if window.receivers else 0
        frame = Frame(len(self.frames) + 1, now_ms, b"", [], reference, 0.0)
        self.frames.append(frame)
        announcement = link_pb2.Announcement(
            frame=frame.number, received_ms=now_ms, deadline_ms=self.deadline_ms, keep=True, captured_at_ns=1,
            reference_frame=reference,
            reference_depth=len(self.frames[reference - 1].ends) if reference else 0,
        )  # fmt: skip
        if window.receivers:
            size = min(max(self.route.budget(announcement, window, now_ms).size_bytes, 150), LAYER_ENDS[-1])
            encoded_ms = now_ms + ENCODE_MS - self.world.random.uniform(0, 4)
            self.world.at(encoded_ms, self._send, frame, announcement, size)

    def _send(self, frame, announcement, size):
        window, ends = (
            self.window(frame.captured_ms, self.world.now_ms),
            [*(end for end in LAYER_ENDS if end < size), size],
        )
        if window.receivers:
            frame.data, announcement.sent_depth = self.world.random.randbytes(size), len(ends)
            chances = self.route.send(
                CodedFrame(announcement, frame.data, ends), window, self.world.now_ms
            ).chances
            frame.ends, frame.chance = ends[: len(chances)], chances[0] if chances else 0.0
            self.step()

    def between(self, since_ms, until_ms=None):
        until_ms = self.world.now_ms - 2 * self.deadline_ms if until_ms is None else until_ms
        return [frame for frame in self.frames if since_ms <= frame.captured_ms < until_ms]

    def on_time(self, since_ms, until_ms=None, names=None):
        pairs = list(itertools.product(self.between(since_ms, until_ms), names or self.receivers))
        return sum(
            f.shown.get(name, [math.inf])[0] <= f.captured_ms + self.deadline_ms for f, name in pairs
        ) / len(pairs)

    def shown_bytes(self, since_ms, until_ms=None, names=None):
        pairs = list(itertools.product(self.between(since_ms, until_ms), names or self.receivers))
        return sum(frame.shown.get(name, (0, 0))[1] for frame, name in pairs) / len(pairs)


class Receiver(_Woken):
    def __init__(self, sender, name, offer):
        self.world, self.sender, self.name, self.offer = sender.world, sender, name, offer
        self.address, self.hears_group = (name, id(sender)), True
        self.skew_ms, self.clock = self.world.random.uniform(0, 4e6), RemoteClock()
        self.endpoint = DatagramReceiver(offer, self.clock, self.now_ms)
        self.held, self._answered = {}, set()
        self.step()

    @property
    def now_ms(self):
        return self.world.now_ms + self.skew_ms

    def hear(self, datagram, _, multicast):
        for announcement, data, complete, _ in self.endpoint.receive(
            datagram, self.now_ms, multicast=multicast
        ):
            frame = self.sender.frames[announcement.frame - 1]
            assert frame.data.startswith(data)
            if frame.number not in self.held:
                self.world.at(
                    frame.captured_ms + self.sender.deadline_ms - DECODE_MS - 1, self._decode, frame, False
                )
            needed = self.sender.frames[frame.reference - 1].ends[-1] if frame.reference else 0
            self.held[frame.number] = len(data) if (self.held.get(frame.reference) or 0) >= needed else None
            if complete or self.world.now_ms > frame.captured_ms + self.sender.deadline_ms - DECODE_MS - 1:
                self._decode(frame, complete)
        self.step()

    def _decode(self, frame, complete):
        held = self.held[frame.number]
        ends = [end for end in frame.ends if end <= (held or 0)]
        if frame.number in self._answered or not (ends or complete):
            return
        self._answered.add(frame.number)
        ready_ms = self.world.now_ms + DECODE_MS
        ack = link_pb2.Ack(
            frame=frame.number, depth=len(ends), latency_ms=ready_ms - frame.captured_ms, decode_ms=DECODE_MS
        )
        if ends:
            frame.shown[self.name] = ready_ms, ends[-1]
        else:
            ack.loss = link_pb2.Ack.LOSS_NO_REFERENCE if held is None else link_pb2.Ack.LOSS_INCOMPLETE
        self.world.at(ready_ms, lambda: (self.endpoint.acknowledge(ack, self.now_ms), self.step()))

    def step(self):
        for datagram in self.endpoint.poll(self.now_ms):
            self.world.transmit(datagram, self.address, [self.sender], self.sender, True)
        self.schedule(self.endpoint.wake_ms() - self.skew_ms)


class TokenBucket(Channel):
    """As `tc tbf`: packets pass at line rate while tokens last. With a queue of 1 ms it is a policer."""

    bucket_bytes = 4000

    def carry(self, size_bytes, now_ms):
        rate = self.settings.kbps / 8
        paid_ms = max(self._free_ms, now_ms - self.bucket_bytes / rate) + size_bytes / rate
        if paid_ms - now_ms > self.settings.queue_ms:
            return None
        self._free_ms, self._left_ms = paid_ms, max(paid_ms, now_ms, getattr(self, "_left_ms", 0) + 0.02)
        return self._left_ms + self.settings.delay_ms
