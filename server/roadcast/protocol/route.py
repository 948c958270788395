"""What the state machines ask of a way to carry frames over a real network.

Times are in milliseconds on the clock of the end that holds the object, unless they say otherwise.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from roadcast.v1 import datagram_pb2, link_pb2, pictures_pb2

Address = tuple[Any, ...]
"""As the socket module gives it."""


@dataclass(frozen=True)
class SendWindow:
    """The time and the share of the path that one frame may use."""

    receivers: Sequence[str]
    """Those that take the frame by this route. Never empty."""
    start_ms: float
    """When the frame will be encoded."""
    due_ms: float
    """When it must have arrived, to be decoded by the deadline."""
    interval_ms: float
    """The mean time from one frame to the next, over all the sender's streams."""
    max_kbps: float
    """The operator's limit on what this route sends, headers and parity included; infinite for none."""
    target: float
    """The chance of being in time that is wanted."""
    coverage: float
    """The share of the receivers, strongest first, that must be served."""
    grace_ms: float = 0.0
    """How long after `due_ms` parity may still arrive, out of the decoders' reserve."""
    free_kbps: float = 0.0
    """What datagrams are to leave free for other traffic that is expected."""


class ByteBudget(NamedTuple):
    size_bytes: int
    """The longest coded stream worth sending, with the announcement, headers and parity set aside."""
    capped: bool = False
    """`max_kbps` set it, and not the path."""


class CodedFrame(NamedTuple):
    announcement: link_pb2.Announcement
    data: bytes
    layer_ends: Sequence[int]
    """`data[:layer_ends[n]]` can be decoded. A stream that is not layered has one end."""
    fixed_depth: bool = False
    """The depth was asked for, so no layer is left out, however late it will be."""
    welcome: bool = False
    """It is predicted, but a receiver need not hold its reference."""


class Forecast(NamedTuple):
    chances: Sequence[float]
    """For each layer that is sent: that a covered receiver holds it, and all before it, by `due_ms`.
    Empty if the path is so far behind that the frame was not sent."""
    arrival_ms: float
    """When the covered receivers are expected to hold all that is sent."""
    presumed: Mapping[str, int]
    """How many layers each receiver can be counted on to get, by repair if need be. The next frame may be
    predicted from these before they are acknowledged."""


class Route(Protocol):
    def budget(self, announcement: link_pb2.Announcement, window: SendWindow, now_ms: float) -> ByteBudget:
        """Asked before encoding, perhaps several times, so it changes nothing."""

    def send(self, frame: CodedFrame, window: SendWindow, now_ms: float) -> Forecast:
        """Sends the first layer, and as many more as fit. The frame may be over the budget."""

    def uncovered(self, receivers: Sequence[str], coverage: float) -> Collection[str]:
        """Those whose paths are too weak to plan for."""

    def statistics(self, receiver: str, now_ms: float) -> pictures_pb2.LinkStatistics: ...


class DatagramRoute(Route, Protocol):
    """The sending end of the datagram transport."""

    def admit(self, receiver: str) -> datagram_pb2.DatagramOffer:
        """New keys and counters, in place of any that it had. Send the offer once, and keep no copy."""

    def remove(self, receiver: str) -> None: ...

    def reaches(self, receiver: str, now_ms: float) -> bool:
        """Whether datagrams pass both ways. While they do not, its frames go on the gRPC stream."""

    def is_joining(self, receiver: str, now_ms: float) -> bool:
        """Whether it is new, and should be sent no frames yet: the link has no room for a copy of its own."""

    def patience_ms(self, receiver: str) -> float:
        """How long it may go without feedback, or take to acknowledge a frame, in a group of this size."""

    def receive(self, datagram: bytes, source: Address, now_ms: float) -> tuple[str, link_pb2.Uplink] | None:
        """Whose sound feedback this is, and the acknowledgements and the report in it, if any."""

    def charge(self, datagram: bytes, now_ms: float) -> None:
        """Counts what was sent beside this route against the operator's limit."""

    def withdrawn(self) -> list[tuple[str, int]]:
        """Receivers, each with a frame that was presumed for it and will not be repaired. Told once."""

    def poll(self, now_ms: float) -> list[tuple[bytes, Address]]:
        """The datagrams that are due."""

    def wake_ms(self) -> float | None:
        """When `poll` next has work."""


class FrameProgress(NamedTuple):
    announcement: link_pb2.Announcement
    data: bytes
    """The longest prefix of the coded stream that has arrived. It may be empty, or end within a layer."""
    complete: bool
    """Nothing more will come."""
    lacks_reference: bool = False
    """It was given up because the frame that it is predicted from was."""


class DatagramEndpoint(Protocol):
    """The receiving end of the datagram transport, for one subscription."""

    def receive(self, datagram: bytes, now_ms: float, *, multicast: bool) -> list[FrameProgress]:
        """The frames that this datagram made known or longer. A frame may be told of many times,
        even once acknowledged: later frames may be predicted from layers that came too late to show."""

    def acknowledge(self, ack: link_pb2.Ack, now_ms: float) -> None:
        """The frame is done with. Called once for each frame that `receive` made known."""

    def report(self, report: link_pb2.Report) -> None:
        """The receiver's newest report, to be passed on when there is room."""

    def request_still(self) -> None:
        """Asks the sender for a still of every stream soon."""

    def doubt_clock(self) -> None:
        """Has the sender's clock read again soon."""

    def is_live(self, now_ms: float) -> bool:
        """Whether datagrams pass both ways, so that the gRPC stream can fall silent."""

    def goodbye(self, now_ms: float) -> list[bytes]:
        """The last datagrams, with which the receiver leaves."""

    def statistics(self, now_ms: float) -> pictures_pb2.LinkStatistics: ...

    def poll(self, now_ms: float) -> list[bytes]:
        """The datagrams that are due to go to the sender."""

    def wake_ms(self) -> float | None:
        """When `poll` next has work."""
