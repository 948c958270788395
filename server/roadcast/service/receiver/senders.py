"""The receiver's connections: for each subscription, its gRPC calls and its sockets."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cryptography import x509

from roadcast.client.connection import SENDER_ADDRESS, Credentials
from roadcast.protocol.receiver.events import (
    Offered,
    ReceiverEvent,
    SendFeedbackDatagram,
    SendUplink,
    Silent,
    Subscribed,
    SubscriptionEvent,
)
from roadcast.protocol.receiver.subscription import Subscription
from roadcast.protocol.route import Address
from roadcast.service.clocks import Clock, on_clock
from roadcast.service.limits import checked_name
from roadcast.service.logs import event
from roadcast.transport.authorities import Authorities
from roadcast.transport.driver import Driver
from roadcast.transport.grpc_stream import SubscriptionCalls
from roadcast.transport.receiver_sockets import ReceiverSockets, resolve
from roadcast.transport.udp import local_address_towards, parse_group
from roadcast.v1 import datagram_pb2

_NETWORK_LOOK_S = 0.2
"""With a heartbeat and a challenge after it, a receiver at a new address is served again within a second."""


@dataclass(frozen=True)
class Upstream:
    """The senders to subscribe to, and as whom."""

    address: str | Sequence[str] = SENDER_ADDRESS
    credentials: Credentials = field(default_factory=Credentials)
    name: str = ""
    """If empty, each sender gives one."""
    streams: tuple[str, ...] = ()
    datagrams: bool = True
    """False to take every frame on the gRPC stream."""

    @property
    def addresses(self) -> list[str]:
        return [self.address] if isinstance(self.address, str) else list(dict.fromkeys(self.address))

    def check(self) -> None:
        if self.name:
            checked_name("name", self.name)
        for stream in self.streams:
            checked_name("stream", stream)
        for address in self.addresses:
            self.credentials.check(address)


class SenderConnection:
    def __init__(
        self,
        subscription: Subscription,
        credentials: Credentials,
        authorities: Callable[[], Authorities | None],
        clock: Clock,
        driver: Driver[ReceiverEvent],
        announced: Callable[[], x509.Certificate | None],
    ) -> None:
        self.subscription = subscription
        self._calls = SubscriptionCalls(
            subscription, credentials, authorities, clock, driver.step, self._call_ended, announced
        )
        self._clock, self._driver = clock, driver
        self._cause: str | None = None
        self._socket_fault: str | None = None
        self._sockets: ReceiverSockets | None = None
        self._following: asyncio.Task[None] | None = None
        self._unsent: deque[bytes] = deque(maxlen=1)
        self._task = driver.start(self._calls.run())

    @property
    def problem(self) -> str:
        if self.subscription.subscribed and (missing := self.subscription.missing_models):
            return (
                f"this receiver lacks the sender's model ({', '.join(missing)}): give both the same --model"
            )
        return "" if self.subscription.subscribed else self._cause or "it has not answered yet"

    def review(self) -> None:
        self._calls.review()

    async def close(self) -> None:
        self._close_sockets()
        self._task.cancel()
        await asyncio.wait([self._task])

    def handle(self, news: SubscriptionEvent) -> None:
        address = self.subscription.address
        if isinstance(news, SendUplink):
            self._calls.send(news.uplink)
        elif isinstance(news, SendFeedbackDatagram):
            (self._sockets.send if self._sockets else self._unsent.append)(news.datagram)
        elif isinstance(news, Silent):
            self._calls.give_up("the sender is silent")
        elif isinstance(news, Offered):
            self._close_sockets()
            self._following = self._driver.start(self._follow_network(news.offer))
        elif isinstance(news, Subscribed):
            self._cause = self._socket_fault = None
            self._close_sockets()
            self._following = self._driver.start(self._follow_network(None))  # an offer may replace it
            event("subscribed", sender=address, name=self.subscription.name)
            if self.problem:
                event("cannot decode", logging.ERROR, sender=address, cause=self.problem)
        elif news.on_datagrams:
            event("on datagrams", sender=address)
        else:
            event(
                "falling back to the gRPC stream", logging.WARNING, sender=address, cause="UDP does not pass"
            )

    async def _follow_network(self, offer: datagram_pb2.DatagramOffer | None) -> None:
        """Keeps sockets open for the offer, and starts afresh when our way to the sender changes."""
        try:
            addresses = await resolve(self.subscription.address)
        except OSError as error:
            self._warn_once("cannot use datagrams", str(error))
            return
        own = list(map(local_address_towards, addresses))
        self._open_sockets(addresses, offer)
        while True:
            await asyncio.sleep(_NETWORK_LOOK_S)
            earlier, own = own, list(map(local_address_towards, addresses))
            if moved := own != earlier and any(own):
                self._calls.give_up("this machine's address has changed")
            if moved or (self._sockets and self._sockets.has_lost_group()):
                self._open_sockets(addresses, offer)

    def _open_sockets(self, addresses: list[Address], offer: datagram_pb2.DatagramOffer | None) -> None:
        if offer is None:
            return
        try:
            group = parse_group(f"{offer.group_host}:{offer.group_port}") if offer.group_host else None
            targets = [(host, offer.port & 0xFFFF or port, *scope) for host, port, *scope in addresses]
            earlier, self._sockets = self._sockets, ReceiverSockets(targets, group, self._receive)
        except (OSError, ValueError) as error:
            self._warn_once("cannot use datagrams", str(error))
            return
        if earlier:
            earlier.close()
        if self._sockets.group_error:
            self._warn_once("not in the multicast group", self._sockets.group_error)
        while self._unsent:
            self._sockets.send(self._unsent.pop())

    def _warn_once(self, name: str, cause: str) -> None:
        """Sockets are opened again for as long as datagrams do not pass."""
        if cause != self._socket_fault:
            event(name, logging.WARNING, sender=self.subscription.address, cause=cause)
        self._socket_fault = cause

    def _close_sockets(self) -> None:
        if self._following:
            self._following.cancel()
        if self._sockets:
            self._sockets.close()
        self._following = self._sockets = None
        self._unsent.clear()

    def _receive(self, datagram: bytes, arrived_ms: float, multicast: bool) -> None:
        now_ms = on_clock(arrived_ms, self._clock)
        self._driver.feed(self.subscription.receive, datagram, now_ms, multicast=multicast)
        self._driver.step_soon()

    def _call_ended(self, cause: str) -> None:
        """A fault is logged once, however often it is met."""
        if cause != self._cause:
            name = "control connection lost" if self.subscription.subscribed else "not subscribed"
            event(name, logging.WARNING, sender=self.subscription.address, cause=cause)
        self._cause = cause
