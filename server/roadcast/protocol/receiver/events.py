"""What the receiver's state machine hands back."""

from typing import TYPE_CHECKING, NamedTuple

from roadcast.protocol.receiver.incoming import IncomingFrame
from roadcast.protocol.receiver.received_frames import ReceivedFrames
from roadcast.v1 import datagram_pb2, link_pb2

if TYPE_CHECKING:
    from roadcast.protocol.receiver.subscription import Subscription


class Decode(NamedTuple):
    """Work, one at a time. Answer with `decoded` or `decode_failed`."""

    history: ReceivedFrames | None
    """None for a still that nothing will be predicted from."""
    references: list[tuple[bytes, int]]
    """Streams to decode first, each at a depth, and not to show."""
    frame: IncomingFrame | None
    """None if there is only a reference to get ready."""


class SendUplink(NamedTuple):
    subscription: "Subscription"
    uplink: link_pb2.Uplink


class SendFeedbackDatagram(NamedTuple):
    subscription: "Subscription"
    datagram: bytes


class Subscribed(NamedTuple):
    subscription: "Subscription"


class Offered(NamedTuple):
    """Sockets are to be opened for the offer, in place of any earlier ones."""

    subscription: "Subscription"
    offer: datagram_pb2.DatagramOffer


class RouteChanged(NamedTuple):
    subscription: "Subscription"
    on_datagrams: bool


class Silent(NamedTuple):
    """The sender has not been heard for too long: end the call, and make a new one."""

    subscription: "Subscription"


SubscriptionEvent = SendUplink | SendFeedbackDatagram | Subscribed | Offered | RouteChanged | Silent
ReceiverEvent = Decode | SubscriptionEvent
