"""What the sender's state machine is handed, and what it hands back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from roadcast.protocol.route import Address
from roadcast.protocol.sender.streams import ReferenceBuffer
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.v1 import pictures_pb2, sender_pb2


@dataclass(eq=False)
class PublishRequest:
    """A frame to be sent. An option that is None takes the sender's setting."""

    stream: str
    width: int
    height: int
    received_ms: float
    picture: Any = None
    """Whatever the driver's encoder needs. The protocol never looks at it."""
    age_ms: float = 0.0
    """From capture to `received_ms`."""
    deadline_ms: float | None = None
    depth: int | None = None
    max_bytes: int | None = None
    sinr_db: float | None = None
    predict: bool = True
    captured_at_ns: int | None = None
    metadata: bytes = b""
    pose: pictures_pb2.Pose | None = None
    calibration: pictures_pb2.Calibration | None = None
    receipt: sender_pb2.Receipt = field(default_factory=sender_pb2.Receipt)
    """Named on publishing, and complete once the request is `Answered`."""


class Encode(NamedTuple):
    """Work. Answer with `encoded` or `encode_failed`."""

    request: PublishRequest
    depth: int
    max_bytes: int | None
    buffer: ReferenceBuffer | None
    """None for a still that nothing will be predicted from."""
    reference: bytes | None
    disposable: bool
    welcome: bool


class PrepareReference(NamedTuple):
    """Work that needs no answer: the next frame will probably be predicted from this stream."""

    buffer: ReferenceBuffer
    reference: bytes


class SendDownlink(NamedTuple):
    subscribers: Sequence[Subscriber]
    downlink: bytes


class SendDatagram(NamedTuple):
    datagram: bytes
    address: Address


class SendOpenPacket(NamedTuple):
    """To the group, on every interface."""

    datagram: bytes


class Answered(NamedTuple):
    """The frame was sent, or never will be."""

    request: PublishRequest
    error: Exception | None = None


class Settled(NamedTuple):
    outcome: sender_pb2.Outcome


class TransportChanged(NamedTuple):
    subscriber: Subscriber
    on_datagrams: bool


class Left(NamedTuple):
    subscriber: Subscriber
    cause: str
    error: Exception | None = None
    """What its call should end with; None if it parted in good order."""


SenderEvent = (
    Encode
    | PrepareReference
    | SendDownlink
    | SendDatagram
    | SendOpenPacket
    | Answered
    | Settled
    | TransportChanged
    | Left
)
