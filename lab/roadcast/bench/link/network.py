"""Hosts in network namespaces of their own, whose IP packets all cross one modelled channel."""

import fcntl
import heapq
import itertools
import os
import random
import select
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from roadcast.bench import namespaces
from roadcast.bench.link.cases import Case
from roadcast.bench.link.radios import Packet
from roadcast.protocol.channel import Channel

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_IDLE_S = 0.1


class Host(NamedTuple):
    address: str
    prefix: Sequence[str]
    """Runs a command there."""


class Carried(NamedTuple):
    at_s: float
    source: int
    """The host's index."""
    size_bytes: int


def unavailable_reason() -> str | None:
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return "/dev/net/tun cannot be opened"
    return namespaces.unavailable_reason()


class Network:
    """The senders are the first hosts."""

    def __init__(self, case: Case, seed: int, hosts: list[Host], devices: list[int]) -> None:
        self.radio, self.hosts, self.running = case.radio(), hosts, True
        self.odd_host: int | None = None
        """The one that has turned bad."""
        self.carried: list[Carried] = []
        self._case, self._devices, self._random = case, devices, random.Random(seed)
        self._losses = Channel(case.channel(), seed)
        self._odd_losses = Channel(replace(case.channel(), loss=case.odd_loss or case.loss), seed)
        self._due: list[tuple[float, int, int, bytes]] = []
        self._order, self._began_s = itertools.count(), time.monotonic()

    def relay(self) -> None:
        while self.running:
            wait_s = max(self._due[0][0] - time.monotonic(), 0) if self._due else _IDLE_S
            for device in select.select(self._devices, [], [], wait_s)[0]:
                with suppress(BlockingIOError):
                    while packet := os.read(device, 2048):
                        if packet[0] >> 4 == 4:
                            self._carry(self._devices.index(device), packet, time.monotonic())
            while self._due and self._due[0][0] <= time.monotonic():
                os.write(*heapq.heappop(self._due)[2:])

    def _carry(self, source: int, packet: bytes, now_s: float) -> None:
        multicast, last_byte = 224 <= packet[16] < 240, packet[19]  # of the destination address
        sent = Packet(len(packet), "" if source < self._case.senders else str(source), multicast)
        for arrives_ms in self.radio.arrivals_ms(sent, 1000 * (now_s - self._began_s), self._random):
            self.carried.append(Carried(now_s, source, len(packet)))
            for host, device in enumerate(self._devices):
                odd = self.odd_host in (source, host)
                addressed = host != source if multicast else host == last_byte - 1
                if addressed and not (self._odd_losses if odd else self._losses).loses(host):
                    due_s = self._began_s + (arrives_ms + odd * self._case.odd_delay_ms) / 1000
                    heapq.heappush(self._due, (due_s, next(self._order), device, packet))


@contextmanager
def network(case: Case, seed: int) -> Iterator[Network]:
    """For a process that `namespaces.run_isolated` started."""
    with ExitStack() as stack:
        hosts, devices = list[Host](), list[int]()
        for number in range(1, case.hosts + 1):
            pid, prefix = stack.enter_context(namespaces.new_namespace())
            devices.append(os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK))
            stack.callback(os.close, devices[-1])
            fcntl.ioctl(devices[-1], _TUNSETIFF, struct.pack("16sH22x", b"radio", _TUN_WITHOUT_HEADER))
            hosts.append(Host(f"10.1.0.{number}", prefix))
            namespaces.shell((), f"ip link set dev radio netns {pid}")
            namespaces.shell(
                prefix,
                f"ip address add 10.1.0.{number}/24 dev radio && ip link set radio up && ip link set lo up",
            )
        made = Network(case, seed, hosts, devices)
        relay = threading.Thread(target=made.relay, name="relay")
        relay.start()
        try:
            yield made
        finally:
            made.running = False
            relay.join()
