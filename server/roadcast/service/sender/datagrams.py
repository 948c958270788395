"""Joins the sender's state machine to its UDP socket."""

import logging
from dataclasses import dataclass

from roadcast.client.connection import split_address
from roadcast.protocol.datagram.sender import DatagramSender
from roadcast.protocol.route import Address
from roadcast.protocol.sender.events import SenderEvent
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.service.clocks import Clock, on_clock
from roadcast.service.host import Ports
from roadcast.service.logs import event
from roadcast.transport.driver import Driver
from roadcast.transport.sender_socket import SenderSocket


@dataclass(frozen=True)
class Datagrams:
    """How a direct link uses UDP."""

    enabled: bool = True
    group: Address | None = None
    """To multicast to."""


class DatagramPort:
    """It has the gRPC port's number, so that one rule in a firewall or a port map serves both."""

    def __init__(
        self,
        protocol: SenderProtocol,
        ports: Ports,
        group: Address | None,
        driver: Driver[SenderEvent],
        clock: Clock,
    ) -> None:
        def receive(datagram: bytes, source: Address, arrived_ms: float) -> None:
            driver.feed(protocol.receive, datagram, source, on_clock(arrived_ms, clock))
            driver.step_soon()

        host, port = split_address(ports.listen)
        try:
            self.socket = SenderSocket(host, port, receive, group)
        except OSError as error:
            self.socket = SenderSocket(host, 0, receive, group)
            event("using another UDP port", logging.WARNING, port=self.socket.port, cause=error)
        offered_port = 0 if self.socket.port == port else self.socket.port
        self.route = DatagramSender(offered_port, encrypted=bool(ports.access.cert), group=group)
        protocol.use_datagrams(self.route)
