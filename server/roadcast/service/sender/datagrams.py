"""Joins the sender's state machine to its UDP socket."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from roadcast.client.connection import is_loopback, split_address
from roadcast.protocol.datagram.open_packets import Kind
from roadcast.protocol.datagram.sender import DatagramSender
from roadcast.protocol.route import Address
from roadcast.protocol.sender.beacons import Announcer
from roadcast.protocol.sender.broadcast import BroadcastRoute
from roadcast.protocol.sender.events import SenderEvent
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.service.clocks import Clock, on_clock, unix_ms
from roadcast.service.host import Ports
from roadcast.service.logs import event
from roadcast.transport.driver import Driver
from roadcast.transport.group_sockets import OpenPacketSocket
from roadcast.transport.sender_socket import SenderSocket
from roadcast.v1 import beacon_pb2


@dataclass(frozen=True)
class Datagrams:
    """How a direct link uses UDP."""

    enabled: bool = True
    group: Address | None = None
    """To multicast to."""
    announce: bool = True
    """Send beacons to the group."""
    broadcast_loss: float | None = None
    """If set, frames go to the group for anyone in range, with parity for this share of lost packets."""

    def check(self, *, direct: bool) -> None:
        if self.group and not (direct and self.enabled):
            raise ValueError("--multicast needs datagrams on a direct link")
        if self.broadcast_loss is not None and not (self.group and self.announce):
            raise ValueError("--broadcast needs --multicast, and cannot go with --no-announce")


class DatagramPort:
    """It has the gRPC port's number, so that one rule in a firewall or a port map serves both."""

    def __init__(
        self,
        protocol: SenderProtocol,
        ports: Ports,
        datagrams: Datagrams,
        driver: Driver[SenderEvent],
        clock: Clock,
        models: Collection[str],
    ) -> None:
        def receive(datagram: bytes, source: Address, arrived_ms: float) -> None:
            driver.feed(protocol.receive, datagram, source, on_clock(arrived_ms, clock))
            driver.step_soon()

        (host, port), group = split_address(ports.listen), datagrams.group
        try:
            self.socket = SenderSocket(host, port, receive, group)
        except OSError as error:
            self.socket = SenderSocket(host, 0, receive, group)
            event("using another UDP port", logging.WARNING, port=self.socket.port, cause=error)
        offered_port = 0 if self.socket.port == port else self.socket.port
        self.route = DatagramSender(offered_port, encrypted=bool(ports.access.cert), group=group)
        protocol.use_datagrams(self.route)
        self._open_socket: OpenPacketSocket | None = None
        if group and datagrams.announce:
            # A broadcast needs no open port, so it goes out even from a sender that listens on loopback.
            loss = datagrams.broadcast_loss
            everywhere = loss is not None and is_loopback(host)
            self._open_socket = OpenPacketSocket(group, None if everywhere else self.socket.host)
            identity = beacon_pb2.Beacon(
                session=protocol.session,
                name=protocol.name,
                port=port,
                models=sorted(models),
                broadcast=loss is not None,
            )
            certify = ports.access.certify if ports.access.cert else None
            announcer = Announcer(identity, self.socket.port, unix_ms, certify)
            protocol.announce(announcer, None if loss is None else BroadcastRoute(announcer, loss))

    def send_open(self, datagram: bytes) -> None:
        assert self._open_socket is not None
        self._open_socket.send(datagram)
        self.route.counts.add("broadcast" if datagram[0] == Kind.SHARD else "beacon", datagram)

    def close(self) -> None:
        self.socket.close()
        if self._open_socket:
            self._open_socket.close()
