"""What the sender and a link say to each other about one frame.

The link says what it has room for, and the planner chooses the frame's depth and bytes from that. Once the
frame is encoded, the link fits it to its packets or slots, on the real sizes and the time really spent.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from roadcast.protocol.processing import RESERVE_SPREADS, ProcessingTime
from roadcast.protocol.route import ByteBudget, CodedFrame
from roadcast.protocol.sender.deliveries import OpenFrame
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.radio import Group, Menu, Policy
from roadcast.v1 import link_pb2, pictures_pb2

_BARE = link_pb2.Announcement()
_SLACK_FOR_DEPTH = 0.5
"""Of the time that depth 1 would leave, the share that deeper layers may take. The rest is a margin."""
_MOST_LOAD = 0.7
"""Of the time between frames, the share that an encoder or a decoder may be busy once frames have queued."""


@dataclass(slots=True)
class FrameDemand:
    """All that a plan for one frame depends on, besides its sizes and the link's own state."""

    frame: int
    policy: Policy
    received_ms: float
    deadline_ms: float
    """From `received_ms` to the decoded picture."""
    group: Group
    """The receivers' SINR, as far as it is known."""
    flows: int
    encode: ProcessingTime
    decode: ProcessingTime
    """The slowest covered receiver's."""
    detect_ms: ProcessingTime | None = None
    """Set when the boxes, too, are to meet the deadline."""
    streams: int = 1
    """The sender's live streams, which share its encoder and its link."""
    interval_ms: float = math.inf
    """The mean time from one frame to the next, over all those streams."""
    backlogged: bool = False
    """Frames of this stream have lately waited for the encoder."""
    max_bytes: int | None = None
    max_kbps: float = math.inf
    audience: Sequence[Subscriber] = ()
    uncovered: Collection[str] = ()
    announcement: link_pb2.Announcement = field(default_factory=lambda: _BARE)
    extra_bytes: int = 0
    """Of the announcement's metadata and pose."""
    encode_again_ms: float = 0.0
    """What it would take to encode its first layer once more."""

    @property
    def deadline_at_ms(self) -> float:
        return self.received_ms + self.deadline_ms

    def afforded(self, menu: Menu, now_ms: float, granted_ms: float = 0.0) -> int:
        """The deepest option that the processors have safe time for, however fast the link.

        Deeper layers may always take `granted_ms` on average, while the processors keep up.
        """
        encode, decode, last = self.encode.cautious_factor, self.decode.cautious_factor, len(menu.depths) - 1
        least_ms = menu.encode_ms.item(0) * encode + menu.decode_ms.item(0) * decode
        left_ms = self.deadline_at_ms - now_ms - (self.detect_ms.factor if self.detect_ms else 0)
        # The streams' frames may all come at once, and then the last waits for the others.
        most_ms = least_ms + _SLACK_FOR_DEPTH * (left_ms - least_ms) / self.streams
        usual_ms = menu.encode_ms.item(0) * self.encode.factor + menu.decode_ms.item(0) * self.decode.factor
        busy_ms = _MOST_LOAD * self.interval_ms if self.backlogged else math.inf
        for option in range(last, 0, -1):
            encode_ms, decode_ms = menu.encode_ms.item(option), menu.decode_ms.item(option)
            loads_ms = encode_ms * self.encode.factor, decode_ms * self.decode.factor
            granted = sum(loads_ms) <= usual_ms + granted_ms
            if (granted or encode_ms * encode + decode_ms * decode <= most_ms) and max(loads_ms) <= busy_ms:
                return option
        return 0

    def boxes_reserve_ms(self, other_spread_ms: float) -> float:
        """What the detector adds to a reserve for other work. Independent deviations add as squares."""
        if self.detect_ms is None:
            return 0.0
        added_ms = math.hypot(other_spread_ms, self.detect_ms.spread) - other_spread_ms
        return self.detect_ms.factor + RESERVE_SPREADS * added_ms


class Slot(NamedTuple):
    """The time that the processors leave to the link."""

    start_ms: float
    due_ms: float
    spread_ms: float = 0.0
    """The deviation of their time. `due_ms` keeps `RESERVE_SPREADS` of it in reserve."""
    grace_ms: float = 0.0
    """See `SendWindow.grace_ms`."""


Room = Callable[[Slot], ByteBudget]
"""All that the planner knows of a link."""


class EncodeOrder(NamedTuple):
    depth: int
    max_bytes: int | None = None
    bound: str = ""
    """The reason code of what set `max_bytes`."""
    afforded_depth: float = math.inf
    """The processors have no time for more, however fast the link."""


class Dispatch(NamedTuple):
    """How a frame was sent."""

    depth: int
    """What the covered receivers can count on; 0 if nothing was sent."""
    sent_depth: int
    size_bytes: int
    chance: float
    """That a covered receiver has a picture by the deadline."""
    expected_latency_ms: float
    reason: str
    group_sinr_db: float | None
    presumed: Mapping[str, int] = {}
    """See `Forecast.presumed`."""
    unsent: Collection[str] = ()
    """Receivers whose paths are so far behind that they were sent nothing."""


class StreamWrite(NamedTuple):
    """Transport blocks that are due on the gRPC stream."""

    frame: int
    downlink: bytes
    """Serialised. The frame's announcement is put before the first write, which may hold nothing else."""
    receivers: Collection[str] | None = None
    """None for all of the frame's."""


class Carrier(Protocol):
    """The emulated sidelink, or a real network."""

    @property
    def blocks(self) -> Mapping[str, int]:
        """Transport blocks written to the gRPC stream, by attempt: "first" or "repeat"."""

    def uncovered(self, audience: Sequence[Subscriber], group: Group) -> Collection[str]:
        """The receivers that frames are not planned for."""

    def room(self, demand: FrameDemand, menu: Menu, now_ms: float) -> Room:
        """On forecast sizes. It changes nothing."""

    def send(
        self, demand: FrameDemand, menu: Menu, frame: CodedFrame, now_ms: float
    ) -> Dispatch | EncodeOrder:
        """On the real sizes. It may ask for the frame again, smaller."""

    def answered(
        self, subscriber: Subscriber, ack: link_pb2.Ack, frame: OpenFrame, now_ms: float
    ) -> None: ...

    def nack(self, subscriber: Subscriber, nack: link_pb2.Nack, now_ms: float) -> None: ...

    def remove(self, subscriber: Subscriber) -> None: ...

    def statistics(self, subscriber: Subscriber, now_ms: float) -> pictures_pb2.LinkStatistics: ...

    def poll(self, now_ms: float) -> list[StreamWrite]: ...

    def wake_ms(self) -> float | None: ...
