"""The sender's UDP sockets: one for its receivers, and one for its group."""

import ipaddress
import math
import socket
import sys
from collections.abc import Callable

from roadcast.client.clock import monotonic_ms
from roadcast.protocol.route import Address
from roadcast.transport.udp import (
    Ancillary,
    Reader,
    family_of,
    ipv4_first,
    local_address_towards,
    send_or_lose,
    udp_socket,
)

_IP_PKTINFO = 8
"""Linux's number. Python names it only from 3.12."""
_INDEX_BYTES = 4
"""Of an interface's index, which comes first in IPv4's packet information and last in IPv6's."""
_REVIEW_MS = 250.0
"""How often the group's interface is looked up. One that goes and returns is a new one to the system."""
_RECEIVER_KEPT_MS = 10_000.0
"""A receiver is sent something of its own, if only a pong, more often than this."""


class SenderSocket:
    """It answers from the address that was called, since a NAT would pass no answer from another.

    So each source that it hands on is a pair of the caller's address and that one, for `send` alone.
    """

    def __init__(
        self,
        host: str,
        port: int,
        on_datagram: Callable[[bytes, Address, float], object],
        group: Address | None = None,
    ) -> None:
        """As gRPC does, it takes both IP versions if `host` names no interface."""
        address = ipv4_first(socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM))[0]
        anywhere = ipaddress.ip_address(address[0]).is_unspecified
        if anywhere and socket.has_dualstack_ipv6():
            self._socket, address = udp_socket(socket.AF_INET6), ("::", port)
            self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        else:
            self._socket = udp_socket(family_of(address))
        try:
            self._socket.bind(address)
            if group and family_of(address) != socket.AF_INET and not anywhere:
                raise OSError("multicast needs an IPv4 address to listen on")
        except OSError as error:
            self._socket.close()
            raise OSError(f"cannot use UDP port {port} of {host}: {error.strerror or error}") from error
        if sys.platform == "linux" and anywhere:
            if family_of(address) == socket.AF_INET:
                self._socket.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
            else:
                self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        self.port: int = self._socket.getsockname()[1]
        self.host: str | None = None if anywhere else address[0]
        self._group = _GroupSocket(group, self.host) if group else None
        self._reader = Reader(
            [self._socket], lambda _, data, source, ms, told: on_datagram(data, (source, _called(told)), ms)
        )

    def send(self, datagram: bytes, address: Address) -> None:
        if self._group and address == self._group.address:
            self._group.send(datagram)
            return
        send_or_lose(self._socket, datagram, *address)
        if self._group:
            self._group.follow(address[0])

    def close(self) -> None:
        self._reader.close()
        if self._group:
            self._group.socket.close()


def _called(told: Ancillary) -> Ancillary:
    """Without the interface, so that the routing table still chooses that."""
    none = bytes(_INDEX_BYTES)
    return tuple(
        (
            level,
            kind,
            none + data[_INDEX_BYTES:] if level == socket.IPPROTO_IP else data[:-_INDEX_BYTES] + none,
        )
        for level, kind, data in told
    )


class _GroupSocket:
    def __init__(self, address: Address, own_host: str | None) -> None:
        """Without `own_host`, packets leave towards the remote receiver that has been there longest."""
        self.address, self.socket, self._own_host = address, udp_socket(socket.AF_INET), own_host
        self._receivers_ms: dict[Address, float] = {}
        self._review_ms, self._has_interface = -math.inf, False

    def follow(self, receiver: Address) -> None:
        host = receiver[0].removeprefix("::ffff:")
        if not (self._own_host or ":" in host or host.startswith("127.")):
            self._review_ms = self._review_ms if self._receivers_ms else -math.inf
            self._receivers_ms[host, receiver[1]] = monotonic_ms()

    def send(self, datagram: bytes) -> None:
        if (now_ms := monotonic_ms()) >= self._review_ms:
            self._review(now_ms)
        if self._has_interface:
            send_or_lose(self.socket, datagram, self.address)

    def _review(self, now_ms: float) -> None:
        self._review_ms = now_ms + _REVIEW_MS
        self._receivers_ms = {
            each: ms for each, ms in self._receivers_ms.items() if now_ms - ms < _RECEIVER_KEPT_MS
        }
        routes = filter(None, map(local_address_towards, self._receivers_ms))
        host = self._own_host or next(routes, ("127.0.0.1",))[0]
        try:
            self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(host))
            self._has_interface = True
        except OSError:  # it is away, and the default route must not stand in for it
            self._has_interface = False
