"""A receiver's UDP sockets for one sender."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from roadcast.client.clock import monotonic_ms
from roadcast.client.connection import split_address
from roadcast.protocol.route import Address
from roadcast.transport.udp import (
    Reader,
    family_of,
    group_socket,
    ipv4_first,
    join_group,
    local_address_towards,
    send_or_lose,
    udp_socket,
)

_TURN_MS = 250.0
"""Each of a sender's addresses is called for this long in turn, until one answers (RFC 8305)."""


async def resolve(sender: str) -> list[Address]:
    """`sender` is HOST:PORT. Raises OSError if its name has no address."""
    found = await asyncio.get_running_loop().getaddrinfo(*split_address(sender), type=socket.SOCK_DGRAM)
    return [
        ("::1" if ":" in host else "127.0.0.1", *rest)
        if ipaddress.ip_address(host).is_unspecified
        else (host, *rest)
        for host, *rest in ipv4_first(found)
    ]


class ReceiverSockets:
    """One for each of the sender's addresses, which opens a NAT by speaking first, and one for its group."""

    def __init__(
        self,
        addresses: Sequence[Address],
        group: Address | None,
        on_datagram: Callable[[bytes, float, bool], object],
    ) -> None:
        """Raises OSError if there is a route to none of them."""
        self._on_datagram, self._opened_ms = on_datagram, monotonic_ms()
        self._targets: dict[socket.socket, Address] = {}
        self._answered: socket.socket | None = None
        for address in addresses:
            if own := local_address_towards(address):
                with suppress(OSError):  # the address has gone meanwhile
                    self._targets[_bound(own)] = address
        if not self._targets:
            raise OSError("there is no route to the sender")
        first = next(iter(self._targets))
        self._group, self._host = (
            group,
            first.getsockname()[0] if first.family == socket.AF_INET else "0.0.0.0",
        )
        self._group_socket: socket.socket | None = None
        self.group_error: str | None = None
        """Why the group could not be joined. The receiver is then served alone."""
        if group:
            try:
                self._group_socket = group_socket(group, self._host)
                join_group(self._group_socket, group, self._host)
            except OSError as error:
                self.group_error = f"cannot join {group[0]}:{group[1]}: {error.strerror or error}"
        self._reader = Reader([*self._targets, *filter(None, [self._group_socket])], self._receive)

    def has_lost_group(self) -> bool:
        """Joining again succeeds only if the interface has been replaced, which ends a membership."""
        if self._group and self._group_socket:
            with suppress(OSError):
                join_group(self._group_socket, self._group, self._host)
                return True
        return False

    def send(self, datagram: bytes) -> None:
        through = self._answered
        if through is None:
            turn = int((monotonic_ms() - self._opened_ms) / _TURN_MS)
            through = list(self._targets)[turn % len(self._targets)]
        send_or_lose(through, datagram, self._targets[through])

    def close(self) -> None:
        self._reader.close()

    def _receive(
        self, through: socket.socket, datagram: bytes, _: Address, arrived_ms: float, *__: object
    ) -> None:
        multicast = through is self._group_socket
        if not (multicast or self._answered):
            self._answered = through
        self._on_datagram(datagram, arrived_ms, multicast)


def _bound(address: Address) -> socket.socket:
    made = udp_socket(family_of(address))
    try:
        made.bind(address)
    except OSError:
        made.close()
        raise
    return made
