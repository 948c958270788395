"""The receivers, as the sender sees them."""

import math
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field

from roadcast.protocol.limits import MAX_RECEIVERS, MAX_STREAMS, SILENCE_MS, LimitError, checked_name
from roadcast.protocol.processing import ProcessingTime
from roadcast.radio.limits import check_sinr
from roadcast.v1 import link_pb2

_UNREAD_MS = 500.0
"""A receiver that leaves a frame unread for this long is lagging. It is longer than any round trip."""
_MAX_UNREAD_FRAMES = 64


class NameInUseError(Exception):
    """Another receiver is subscribed under that name."""


class ReadWindow:
    """Flow control for one gRPC call, by the receiver's own count of the frames that it has read.

    Small messages pile up unseen in HTTP/2 and TCP buffers, so only that count shows how far behind it is.
    One that lags gets a frame at a time, and so gets fresh ones.
    """

    def __init__(self) -> None:
        self._unread_ms: deque[float] = deque()
        self._frames_read = 0
        self._lagging = False

    def admit(self, now_ms: float) -> bool:
        """Whether one more frame may be written."""
        if self._unread_ms:
            self._lagging |= now_ms - self._unread_ms[0] > _UNREAD_MS
            if self._lagging or len(self._unread_ms) >= _MAX_UNREAD_FRAMES:
                return False
        self._unread_ms.append(now_ms)
        return True

    def has_read(self, frames: int, now_ms: float) -> None:
        while self._frames_read < frames and self._unread_ms:
            self._frames_read += 1
            self._lagging = now_ms - self._unread_ms.popleft() > _UNREAD_MS


@dataclass(eq=False)
class Subscriber:
    name: str
    instance: int
    streams: frozenset[str]
    """Empty for all."""
    heard_ms: float
    lacks_model: bool = False
    window: ReadWindow | None = field(default_factory=ReadWindow)
    """None while it has no gRPC call."""
    takes_datagrams: bool = False
    """It asked for them, and the sender has them."""
    on_datagrams: bool = False
    listens: bool = False
    """It stands for a broadcast's listeners. It is in no registry, and answers for no frame."""
    joining: bool = False
    """It is sent no frames yet. See `DatagramRoute.is_joining`."""
    fall_back_ms: float = math.inf
    """When to conclude that its datagrams do not pass, unless they have by then."""
    decode: ProcessingTime | None = None
    detect_ms: ProcessingTime | None = None
    """From a decoded picture to its boxes, as multiples of one millisecond."""
    tally: Counter[str] = field(default_factory=Counter)
    _sinr_db: float | None = None
    _reported_ms: float = 0.0

    def wants(self, stream: str) -> bool:
        return not self.streams or stream in self.streams

    def report(self, report: link_pb2.Report, now_ms: float) -> None:
        check_sinr(report.sinr_db)
        if report.decode_factor:
            self.decode = ProcessingTime(report.decode_factor, report.decode_spread)
        self.detect_ms = (
            ProcessingTime(report.detect_ms, report.detect_spread_ms) if report.detect_ms else None
        )
        self._sinr_db, self._reported_ms = report.sinr_db if report.HasField("sinr_db") else None, now_ms

    def sinr_db(self, now_ms: float) -> float | None:
        """Its report, while that is fresh. Datagrams carry a report only when it changes."""
        return self._sinr_db if self.on_datagrams or now_ms - self._reported_ms <= SILENCE_MS else None


class SubscriberRegistry:
    def __init__(self, models: Collection[str]) -> None:
        self.by_name: dict[str, Subscriber] = {}
        self._models = frozenset(models)

    def __contains__(self, subscriber: Subscriber) -> bool:
        return self.by_name.get(subscriber.name) is subscriber

    def audience(self, stream: str) -> list[Subscriber]:
        return [each for each in self.by_name.values() if each.wants(stream)]

    def candidate(self, name: str, hello: link_pb2.Hello, now_ms: float) -> Subscriber:
        """A subscriber for this hello, not yet registered. Raises if it may not join."""
        checked_name("name", name)
        if len(hello.streams) > MAX_STREAMS:
            raise LimitError(f"streams: over the limit of {MAX_STREAMS}")
        streams = frozenset(checked_name("stream", stream) for stream in hello.streams)
        if holder := self.by_name.get(name):
            # A holder without a call has probably died, and this is its next life.
            if holder.window and (not hello.instance or holder.instance != hello.instance):
                raise NameInUseError(f"another receiver has the name {name}")
        elif len(self.by_name) >= MAX_RECEIVERS:
            raise LimitError(f"over the limit of {MAX_RECEIVERS} receivers")
        lacks_model = bool(hello.models) and not self._models.issubset(hello.models)
        return Subscriber(name, hello.instance, streams, now_ms, lacks_model)
