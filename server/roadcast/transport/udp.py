"""What the UDP sockets of both ends share.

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

from roadcast.client.clock import monotonic_ms
from roadcast.protocol.route import Address

_READ_BYTES = 8192
"""Over the longest beacon, which has long names and a large RSA certificate."""
_BUFFER_BYTES = 4 << 20
"""Asked for; the system may give less. It holds a second of feedback from the largest group."""
_BATCH = 256
"""Datagrams read before the event loop gets a turn."""
_SO_TIMESTAMPNS, _TIMESPEC = 35, struct.Struct("@ll")
_ANCILLARY_BYTES = 128
"""Room for a stamp, and for the address that a packet went to."""
_OLDEST_STAMP_MS = 60_000.0
"""Stamps are on the wall clock. One that is older, or in the future, means that the clock was set."""
VIDEO_CLASS = 34 << 2
"""DSCP AF41, interactive video (RFC 4594). Wi-Fi sends it in its video queue."""

Ancillary = Sequence[tuple[int, int, bytes]]
OnDatagram = Callable[[socket.socket, bytes, Address, float, Ancillary], object]
"""It is given the socket, the datagram, its source, its time, and what else the socket asked to be told."""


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
    for level, option, value in (
        (socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES),
        (socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES),
        (socket.IPPROTO_IP, socket.IP_TOS, VIDEO_CLASS),
        (socket.IPPROTO_IPV6, socket.IPV6_TCLASS, VIDEO_CLASS),
    ):
        with suppress(OSError):  # each is a wish, and the last is for IPv6 alone
            made.setsockopt(level, option, value)
    return made


def group_socket(group: Address, own_host: str) -> socket.socket:
    """Bound to the group, it gets nothing else that comes to the port. Windows forbids that."""
    made = udp_socket(socket.AF_INET)
    try:
        made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        made.bind((own_host if sys.platform == "win32" else group[0], group[1]))
    except OSError as error:
        made.close()
        raise OSError(f"cannot listen on the group {group[0]}:{group[1]}: {error.strerror}") from None
    return made


def join_group(member: socket.socket, group: Address, own_host: str) -> None:
    """On the interface with that address. Raises OSError also if it is a member there already."""
    membership = socket.inet_aton(group[0]) + socket.inet_aton(own_host)
    member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address[0] else socket.AF_INET


def ipv4_first(found: Sequence[tuple[int, int, int, str, Address]]) -> list[Address]:
    """Of `getaddrinfo`. Both ends choose alike for a name such as localhost, and IPv4's header is shorter."""
    return sorted(dict.fromkeys(each[4] for each in found), key=lambda each: ":" in each[0])


def local_address_towards(address: Address) -> Address | None:
    """Ours on the interface that leads there, with port 0. None if there is no route. Nothing is sent."""
    with suppress(OSError), socket.socket(family_of(address), socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        host, _, *scope = probe.getsockname()
        return (host, 0, *scope)
    return None


def send_or_lose(
    through: socket.socket, datagram: bytes, address: Address, ancillary: Ancillary = ()
) -> None:
    """A full buffer or a route that is down loses the packet, as the network may."""
    try:
        if ancillary:
            through.sendmsg([datagram], ancillary, 0, address)
        else:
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
                    datagram, told, _, source = each.recvmsg(_READ_BYTES, _ANCILLARY_BYTES)
                    stamped = told and told[0][0] == socket.SOL_SOCKET
                    seconds, nanoseconds = _TIMESPEC.unpack(told.pop(0)[2]) if stamped else (0, 0)
                    read.append((seconds * 10**9 + nanoseconds, each, datagram, source, told))
        wall_ns, now_ms = time.time_ns(), monotonic_ms()
        for stamp_ns, each, datagram, source, told in sorted(read, key=lambda item: item[0]):
            age_ms = (wall_ns - stamp_ns) / 1e6
            if self._sockets:
                self._on_datagram(
                    each, datagram, source, now_ms - age_ms * (0 < age_ms < _OLDEST_STAMP_MS), told
                )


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
            self._on_datagram(each, datagram, source, arrived_ms, ())


if sys.platform == "linux":
    Reader = _KernelStampedReader
else:
    Reader = ThreadReader
