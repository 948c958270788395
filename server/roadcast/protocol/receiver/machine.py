"""The receiver as a state machine: its subscriptions, and the one decoder that they share.

Hand a `Subscription` its downlinks and datagrams, and the receiver its finished work, each with the time.
Then call `poll` for what to do, and call it again at `wake_ms`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import permutations, takewhile

import numpy as np

from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.limits import MAX_SENDERS, LimitError, checked_name
from roadcast.protocol.processing import ProcessingTime, ProcessingTimeEstimator
from roadcast.protocol.receiver.decoding import DecodedFrame, DecodeScheduler
from roadcast.protocol.receiver.discovery import Discovery
from roadcast.protocol.receiver.events import ReceiverEvent, Subscribed
from roadcast.protocol.receiver.listening import WallClock
from roadcast.protocol.receiver.neighbours import NeighbourTable, Trust
from roadcast.protocol.receiver.sinr import Sinr, SinrSource
from roadcast.protocol.receiver.subscription import EndpointFactory, ReceiverParts, Subscription
from roadcast.v1 import datagram_pb2, link_pb2

_REPORT_RISE, _REPORT_FALL = 1.05, 0.85
"""A processing time is reported anew once its reserve has changed by these factors, to save air time."""


class ReceiverProtocol:
    def __init__(
        self,
        costs: CodingCosts,
        sinr: SinrSource,
        now_ms: float,
        *,
        instance: int,
        name: str = "",
        streams: Sequence[str] = (),
        connect: EndpointFactory | None = None,
        seed: int | None = None,
    ) -> None:
        """Without `connect`, every frame comes on the gRPC stream."""
        fading, errors = np.random.default_rng(seed).spawn(2)
        self.sinr = Sinr(sinr, fading, now_ms)
        self.decoder = DecodeScheduler(costs)
        self.subscriptions: dict[str, Subscription] = {}
        self.blocks: Counter[str] = Counter()
        self._events: list[ReceiverEvent] = []
        self._distinct: set[tuple[Subscription, ...]] = set()
        """Pairs that have been in different sessions at once, and so are no two addresses of one sender."""
        hello = link_pb2.Hello(
            name=name and checked_name("name", name),
            instance=instance,
            streams=[checked_name("stream", stream) for stream in streams],
            datagrams=datagram_pb2.DatagramRequest() if connect else None,
            models=sorted(costs.readable),
        )
        self._parts = ReceiverParts(
            hello, self.sinr, self.decoder, errors, self.blocks, self._events.append, connect
        )
        self._reported = [ProcessingTime(0, 0)] * 2
        self.discovery: Discovery | None = None

    def use_group(
        self,
        trust: Trust,
        wall: WallClock,
        rejected: Counter[str],
        own_name: str = "",
        most_senders: int = MAX_SENDERS,
    ) -> Discovery:
        """Hand the result what comes to the group."""
        self.discovery = Discovery(NeighbourTable(self._parts, trust, wall, rejected), own_name, most_senders)
        return self.discovery

    def add(self, address: str) -> Subscription:
        if len(self.subscriptions) >= MAX_SENDERS:
            raise LimitError(f"over the limit of {MAX_SENDERS} senders")
        return self.subscriptions.setdefault(address, Subscription(address, self._parts))

    def drop(self, subscription: Subscription, now_ms: float) -> None:
        subscription.leave(now_ms)
        del self.subscriptions[subscription.address]
        self._distinct = {pair for pair in self._distinct if subscription not in pair}

    def sender_name(self, address: str) -> str:
        """Its own name, or its address if it has none or shares it with another that was added earlier."""
        if (own := self.subscriptions.get(address)) is None:
            return self.discovery.name_of(address) if self.discovery else address
        earlier = takewhile(lambda each: each is not own, self.subscriptions.values())
        taken = {each.sender for each in earlier if (each, own) in self._distinct}
        return own.sender if own.sender and own.sender not in taken else address

    def decoded(self, size_bytes: int, now_ms: float) -> DecodedFrame | None:
        """`size_bytes` is that of the layers shown. None if the work was only to get a reference ready."""
        if decoded := self.decoder.decoded(size_bytes, now_ms):
            decoded.picture.sender = self.sender_name(decoded.frame.origin.address)
        return decoded

    def decode_failed(self, loss: "link_pb2.Ack.Loss.ValueType") -> None:
        self.decoder.failed(loss)

    def detected(self, detect_ms: float) -> None:
        """The time from a picture to its boxes, any wait for the detector included."""
        self.decoder.detect_times = self.decoder.detect_times or ProcessingTimeEstimator()
        self.decoder.detect_times.add(detect_ms, 1.0)

    def poll(self, now_ms: float) -> list[ReceiverEvent]:
        if self.discovery:
            self.discovery.poll(self.subscriptions, now_ms)
        for subscription in self.subscriptions.values():
            subscription.review(now_ms)
        if work := self.decoder.next_work(now_ms):
            self._events.append(work)
        for frame, ack in self.decoder.answers:
            if frame.origin.address in self.subscriptions:
                self.subscriptions[frame.origin.address].acknowledge(frame, ack, now_ms)
        self.decoder.answers.clear()
        report = self._report(now_ms)
        for subscription in self.subscriptions.values():
            subscription.flush(report, now_ms)
        if any(isinstance(each, Subscribed) for each in self._events):
            pairs = permutations((each for each in self.subscriptions.values() if each.subscribed), 2)
            self._distinct.update((one, other) for one, other in pairs if one.session != other.session)
        events = self._events.copy()
        self._events.clear()
        return events

    def wake_ms(self) -> float | None:
        wake_ms = min((each.wake_ms() for each in self.subscriptions.values()), default=math.inf)
        wake_ms = min(wake_ms, self.discovery.wake_ms() if self.discovery else math.inf)
        return None if wake_ms == math.inf else wake_ms

    def _report(self, now_ms: float) -> link_pb2.Report:
        for stage, times in enumerate((self.decoder.decode_times, self.decoder.detect_times)):
            told = self._reported[stage].cautious_factor
            if times and not _REPORT_FALL * told <= times.estimate.cautious_factor <= _REPORT_RISE * told:
                self._reported[stage] = times.estimate
        decode, detect = self._reported
        return link_pb2.Report(
            sinr_db=self.sinr.db(now_ms),
            decode_factor=decode.factor,
            decode_spread=decode.spread,
            detect_ms=detect.factor,
            detect_spread_ms=detect.spread,
        )
