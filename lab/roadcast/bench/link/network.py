"""Hosts in network namespaces of their own, whose IP packets all cross one modelled channel."""

import fcntl
import heapq
import itertools
import os
import select
import struct
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from roadcast.bench import namespaces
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
    def __init__(self, channel: Channel, hosts: list[Host], devices: list[int]) -> None:
        self.channel, self.hosts, self.running = channel, hosts, True
        self.carried: list[Carried] = []
        self._devices = devices

    def relay(self) -> None:
        due: list[tuple[float, int, int, bytes]] = []
        order = itertools.count()
        while self.running:
            wait_s = max(due[0][0] / 1000 - time.monotonic(), 0) if due else _IDLE_S
            for device in select.select(self._devices, [], [], wait_s)[0]:
                source = self._devices.index(device)
                with suppress(BlockingIOError):
                    while packet := os.read(device, 2048):
                        now_s = time.monotonic()
                        if packet[0] >> 4 == 4 and (
                            arrives_ms := self.channel.carry(len(packet), 1000 * now_s)
                        ):
                            self.carried.append(Carried(now_s, source, len(packet)))
                            heapq.heappush(due, (arrives_ms, next(order), source, packet))
            while due and due[0][0] <= 1000 * time.monotonic():
                self._deliver(*heapq.heappop(due)[2:])

    def _deliver(self, source: int, packet: bytes) -> None:
        first_byte, last_byte = packet[16], packet[19]  # of the destination address
        for index, device in enumerate(self._devices):
            addressed = index != source if 224 <= first_byte < 240 else index == last_byte - 1
            if addressed and not self.channel.loses(index):
                os.write(device, packet)


@contextmanager
def network(channel: Channel, host_count: int) -> Iterator[Network]:
    """For a process that `namespaces.run_isolated` started."""
    with ExitStack() as stack:
        hosts, devices = list[Host](), list[int]()
        for number in range(1, host_count + 1):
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
        made = Network(channel, hosts, devices)
        relay = threading.Thread(target=made.relay, name="relay")
        relay.start()
        try:
            yield made
        finally:
            made.running = False
            relay.join()
