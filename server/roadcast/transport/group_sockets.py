"""The sockets for beacons and broadcasts. They use every interface, as any may be the radio."""

import math
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import psutil

from roadcast.client.clock import monotonic_ms
from roadcast.protocol.route import Address
from roadcast.transport.udp import Reader, group_socket, join_group, send_or_lose, udp_socket

LOOK_S = 0.25
"""How often the interfaces are listed. A radio's may come and go."""
_LOOPBACK = "127.0.0.1"
_NO_SUBNET = {f"255.255.255.{last}" for last in (248, 252, 254, 255)}
"""A point-to-point interface with such a mask is a cellular modem or a tunnel, and has no neighbours."""


def multicast_hosts() -> list[str]:
    """An IPv4 address of each interface that can multicast to a subnet."""
    states, hosts = psutil.net_if_stats(), []
    for name, addresses in psutil.net_if_addrs().items():
        flags = set(states[name].flags.split(",")) if name in states else set()
        if sys.platform == "win32" or {"up", "multicast"} <= flags:
            own = (each for each in addresses if each.family == socket.AF_INET)
            hosts += [
                each.address for each in own if "pointopoint" not in flags or each.netmask not in _NO_SUBNET
            ][:1]
    return [each for each in hosts if each != _LOOPBACK]


class OpenPacketSocket:
    def __init__(self, group: Address, own_host: str | None) -> None:
        """With `own_host`, packets leave by that address's interface alone."""
        self._group, self._own_host, self._socket = group, own_host, udp_socket(socket.AF_INET)
        self._hosts: list[str] = []
        self._look_ms = -math.inf
        if own_host:
            self._socket.bind((own_host, 0))

    def send(self, datagram: bytes) -> None:
        if (now_ms := monotonic_ms()) >= self._look_ms:
            self._hosts = [self._own_host] if self._own_host else [_LOOPBACK, *multicast_hosts()]
            self._look_ms = now_ms + 1000 * LOOK_S
        for host in self._hosts:
            with suppress(OSError):  # the interface is away
                self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(host))
                send_or_lose(self._socket, datagram, self._group)

    def close(self) -> None:
        self._socket.close()


class GroupSocket:
    """A receiver's socket for the group."""

    def __init__(self, group: Address, on_datagram: Callable[[bytes, str, float], object]) -> None:
        """`on_datagram` is given each with the host that it came from, and its time."""
        self._group, self._on_datagram = group, on_datagram
        self._interfaces = socket.if_nameindex(), multicast_hosts()
        self._socket, self._reader = self._joined()

    def follow_interfaces(self) -> None:
        """A membership ends with its interface, but still counts against the socket's limit of 20."""
        if (interfaces := (socket.if_nameindex(), multicast_hosts())) != self._interfaces:
            self._interfaces, earlier = interfaces, self._reader
            self._socket, self._reader = self._joined()
            earlier.close()

    def send(self, datagram: bytes, address: Address) -> None:
        send_or_lose(self._socket, datagram, address)

    def close(self) -> None:
        self._reader.close()

    def _joined(self) -> tuple[socket.socket, Reader]:
        made = group_socket(self._group, "")
        for host in (_LOOPBACK, *self._interfaces[1]):
            with suppress(OSError):  # it has gone meanwhile
                join_group(made, self._group, host)
        return made, Reader([made], lambda _, data, source, ms, __: self._on_datagram(data, source[0], ms))
