"""What the receiver's state machine hands back. An event's `address` is that of its subscription."""

from typing import NamedTuple

from roadcast.protocol.receiver.incoming import IncomingFrame
from roadcast.protocol.receiver.received_frames import ReceivedFrames
from roadcast.protocol.route import Address
from roadcast.v1 import datagram_pb2, link_pb2, receiver_pb2


class Decode(NamedTuple):
    """Work, one at a time. Answer with `decoded` or `decode_failed`."""

    history: ReceivedFrames | None
    """None for a still that nothing will be predicted from."""
    references: list[tuple[bytes, int]]
    """Streams to decode first, each at a depth, and not to show."""
    frame: IncomingFrame | None
    """None if there is only a reference to get ready."""
    post_filter: bool = True


class SendUplink(NamedTuple):
    address: str
    uplink: link_pb2.Uplink


class SendFeedbackDatagram(NamedTuple):
    address: str
    datagram: bytes


class Subscribed(NamedTuple):
    address: str


class Offered(NamedTuple):
    """Sockets are to be opened for the offer, in place of any earlier ones."""

    address: str
    offer: datagram_pb2.DatagramOffer


class RouteChanged(NamedTuple):
    address: str
    on_datagrams: bool


class Silent(NamedTuple):
    """The sender has not been heard for too long: end the call, and make a new one."""

    address: str


class Solicit(NamedTuple):
    datagram: bytes
    sender: Address


class Found(NamedTuple):
    """A sender on the group is to be subscribed to."""

    address: str
    clock_off_ms: float


class Lost(NamedTuple):
    """A subscription that `Found` asked for is to end."""

    address: str


class Distrusted(NamedTuple):
    address: str
    cause: str


class NearbyChanged(NamedTuple):
    nearby: list[receiver_pb2.Neighbour]


GroupEvent = Solicit | Found | Lost | Distrusted | NearbyChanged
SubscriptionEvent = SendUplink | SendFeedbackDatagram | Subscribed | Offered | RouteChanged | Silent
ReceiverEvent = Decode | SubscriptionEvent | GroupEvent
