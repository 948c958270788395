"""The sockets under the datagram transport.

Each datagram is handed on with its time of arrival, as `monotonic_ms` reads it. On Linux that is
the kernel's stamp: a busy process reads packets in clumps, and a path's rate is measured from their spacing.
"""

import asyncio
import ipaddress
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from typing_extensions import Self

from roadcast.client.clock import monotonic_ms
from roadcast.protocol.route import Address
from roadcast.v1 import datagram_pb2

_READ_BYTES = 2048
"""Over the longest packet, so that a longer datagram shows as one."""
_BUFFER_BYTES = 4 << 20
"""Asked for; the system may give less. It holds a second of feedback from the largest group."""
_BATCH = 256
"""Datagrams read before the event loop gets a turn."""
_SO_TIMESTAMPNS, _TIMESPEC = 35, struct.Struct("@ll")
_OLDEST_STAMP_MS = 60_000.0
"""Stamps are on the wall clock. One that is older, or in the future, means that the clock was set."""

OnDatagram = Callable[[socket.socket, bytes, Address, float], object]


def parse_group(text: str) -> Address:
    host, _, port = text.strip().rpartition(":")
    with suppress(ValueError):
        if ipaddress.IPv4Address(host).is_multicast and 0 < int(port) < 65536:
            return host, int(port)
    raise ValueError(
        f"a multicast group is an IPv4 group and a port, such as 239.255.82.67:50060, not {text!r}"
    )


def udp_socket(family: int) -> socket.socket:
    made = socket.socket(family, socket.SOCK_DGRAM)
    made.setblocking(False)
    for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
        with suppress(OSError):
            made.setsockopt(socket.SOL_SOCKET, option, _BUFFER_BYTES)
    return made


def local_host_towards(family: int, address: Address) -> str:
    """Our address on the interface that leads there. Nothing is sent."""
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def send_or_lose(through: socket.socket, datagram: bytes, address: Address) -> None:
    """A full buffer or a route that is down loses the packet, as the network may."""
    try:  # noqa: SIM105, since `suppress` would add a tenth to the time
        through.sendto(datagram, address)
    except OSError:
        pass


class _KernelStampedReader:
    def __init__(self, sockets: Sequence[socket.socket], on_datagram: OnDatagram) -> None:
        self._sockets, self._on_datagram, self._loop = list(sockets), on_datagram, asyncio.get_running_loop()
        for each in sockets:
            each.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
            self._loop.add_reader(each, self._read)

    def close(self) -> None:
        while self._sockets:
            self._loop.remove_reader(self._sockets[-1])
            self._sockets.pop().close()

    def _read(self) -> None:
        read = []
        for each in self._sockets:
            with suppress(OSError):  # there is no more
                for _ in range(_BATCH):
                    datagram, stamps, _, source = each.recvmsg(_READ_BYTES, socket.CMSG_SPACE(_TIMESPEC.size))
                    seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2]) if stamps else (0, 0)
                    read.append((seconds * 10**9 + nanoseconds, each, datagram, source))
        wall_ns, now_ms = time.time_ns(), monotonic_ms()
        for stamp_ns, each, datagram, source in sorted(read, key=lambda item: item[0]):
            age_ms = (wall_ns - stamp_ns) / 1e6
            if self._sockets:
                self._on_datagram(each, datagram, source, now_ms - age_ms * (0 < age_ms < _OLDEST_STAMP_MS))


class ThreadReader:
    """For other systems. A thread of its own stamps each datagram while the event loop is busy."""

    def __init__(self, sockets: Sequence[socket.socket], on_datagram: OnDatagram) -> None:
        self._sockets, self._on_datagram, self._loop = sockets, on_datagram, asyncio.get_running_loop()
        self._open, self._room = True, threading.Semaphore(_BATCH)
        self._thread = threading.Thread(target=self._read, name="roadcast-udp", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._open = False
        self._thread.join()
        for each in self._sockets:
            each.close()

    def _read(self) -> None:
        while self._open:
            for each in select.select(self._sockets, [], [], 0.05)[0]:
                with suppress(OSError):  # Windows reports here that an earlier datagram was refused
                    read = *each.recvfrom(_READ_BYTES), monotonic_ms()
                    if self._room.acquire(timeout=0.05):
                        self._loop.call_soon_threadsafe(self._hand_on, each, *read)

    def _hand_on(self, each: socket.socket, datagram: bytes, source: Address, arrived_ms: float) -> None:
        self._room.release()
        if self._open:
            self._on_datagram(each, datagram, source, arrived_ms)


Reader = _KernelStampedReader if sys.platform == "linux" else ThreadReader


class SenderSocket:
    def __init__(
        self,
        host: str,
        port: int,
        on_datagram: Callable[[bytes, Address, float], object],
        group: Address | None = None,
    ) -> None:
        """As gRPC does, it takes both IP versions if `host` names no interface."""
        family, _, _, _, address = _ipv4_first(
            socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_DGRAM)
        )
        self._anywhere = ipaddress.ip_address(address[0]).is_unspecified
        if self._anywhere and socket.has_dualstack_ipv6():
            self._socket, address = udp_socket(socket.AF_INET6), ("::", port)
            self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        else:
            self._socket = udp_socket(family)
        try:
            self._socket.bind(address)
            if group and family != socket.AF_INET and not self._anywhere:
                raise OSError("multicast needs an IPv4 address to listen on")
        except OSError as error:
            self._socket.close()
            raise OSError(f"cannot use UDP port {port} of {host}: {error.strerror or error}") from error
        self.port: int = self._socket.getsockname()[1]
        self._group, self._group_socket = group, udp_socket(socket.AF_INET) if group else None
        self._multicast_from("127.0.0.1" if self._anywhere else str(address[0]))
        self._reader = Reader([self._socket], lambda _, *read: on_datagram(*read))

    def send(self, datagram: bytes, address: Address) -> None:
        if self._group_socket and address == self._group:
            send_or_lose(self._group_socket, datagram, address)
            return
        send_or_lose(self._socket, datagram, address)
        if self._group_socket and self._anywhere:
            self._follow(address)

    def close(self) -> None:
        self._reader.close()
        if self._group_socket:
            self._group_socket.close()

    def _multicast_from(self, host: str) -> None:
        if self._group_socket:
            self._group_socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(host))

    def _follow(self, receiver: Address) -> None:
        """The group's packets leave by the interface of the first receiver that is not on this machine."""
        host = receiver[0].removeprefix("::ffff:")
        if ":" not in host and not host.startswith("127."):
            with suppress(OSError):
                self._multicast_from(local_host_towards(socket.AF_INET, (host, receiver[1])))
                self._anywhere = False


class ReceiverSockets:
    """One for the sender, which opens a NAT by speaking first, and one for its group, if it has one."""

    def __init__(
        self,
        family: int,
        sender: Address,
        group: Address | None,
        on_datagram: Callable[[bytes, float, bool], object],
    ) -> None:
        host = local_host_towards(family, sender)
        self._sender, self._socket = sender, udp_socket(family)
        self._socket.bind((host, 0, *sender[2:]))
        self.group_error: str | None = None
        """Why the group could not be joined. The receiver is then served alone."""
        sockets = [self._socket]
        if group:
            try:
                sockets.append(_joined(group, host if family == socket.AF_INET else "0.0.0.0"))
            except OSError as error:
                self.group_error = f"cannot join {group[0]}:{group[1]}: {error.strerror or error}"
        self._reader = Reader(
            sockets, lambda each, data, _, ms: on_datagram(data, ms, each is not self._socket)
        )

    @classmethod
    async def open(
        cls,
        offer: datagram_pb2.DatagramOffer,
        sender: str,
        on_datagram: Callable[[bytes, float, bool], object],
    ) -> Self:
        """`sender` is the gRPC address. Raises OSError if it names no host that UDP could reach."""
        target = urlsplit(
            "//" + sender.rpartition("/")[2].removeprefix("dns:").removeprefix("ipv4:").removeprefix("ipv6:")
        )
        try:
            port, group = (
                offer.port or target.port,
                offer.group_host and parse_group(f"{offer.group_host}:{offer.group_port}"),
            )
        except ValueError as error:
            raise OSError(f"no datagrams from {sender}: {error}") from error
        if not port or sender.startswith("unix"):
            raise OSError(f"{sender} names no UDP port")
        found = await asyncio.get_running_loop().getaddrinfo(target.hostname, port, type=socket.SOCK_DGRAM)
        family, _, _, _, address = _ipv4_first(found)
        if ipaddress.ip_address(address[0]).is_unspecified:
            address = ("127.0.0.1" if family == socket.AF_INET else "::1", *address[1:])
        return cls(family, address, group or None, on_datagram)

    def send(self, datagram: bytes) -> None:
        send_or_lose(self._socket, datagram, self._sender)

    def close(self) -> None:
        self._reader.close()


def _ipv4_first(found: Sequence[tuple[int, int, int, str, Address]]) -> tuple[int, int, int, str, Address]:
    """Both ends choose alike for a name such as localhost, and IPv4's header is the shorter."""
    return min(found, key=lambda each: each[0] != socket.AF_INET)


def _joined(group: Address, interface_host: str) -> socket.socket:
    made = udp_socket(socket.AF_INET)
    try:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Bound to the group, it gets nothing else that comes to the port. Windows does not allow that.
        made.bind((interface_host if sys.platform == "win32" else group[0], group[1]))
        membership = socket.inet_aton(group[0]) + socket.inet_aton(interface_host)
        made.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
    except OSError:
        made.close()
        raise
    return made
