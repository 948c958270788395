"""A narrow, lossy link between services on one machine, which needs no privilege.

Each receiver is given a loopback address of its own that stands for the sender. Its datagrams cross the
modelled channel. Its gRPC connection is passed on as it is, so it costs the channel nothing.
"""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from roadcast.protocol.channel import Channel, ChannelSettings
from roadcast.protocol.datagram.wire import IP_UDP_BYTES
from roadcast.protocol.route import Address
from roadcast.transport.udp import Reader, send_or_lose, udp_socket

__all__ = ["ChannelSettings", "LossyLink"]
_LOOPBACK = "127.0.0.1"
_CHUNK_BYTES = 1 << 16


class LossyLink:
    def __init__(self, settings: ChannelSettings, seed: int = 0) -> None:
        self._channel = Channel(settings, seed)
        self._closers: list[Callable[[], None]] = []
        self._streams: set[asyncio.StreamWriter] = set()
        self.stalled = False
        """While true, nothing passes on the gRPC connections."""

    @property
    def settings(self) -> ChannelSettings:
        return self._channel.settings

    @settings.setter
    def settings(self, settings: ChannelSettings) -> None:
        self._channel.settings = settings

    async def add_receiver(self, sender: str) -> str:
        """The address to give a receiver for the sender at this IPv4 `HOST:PORT`."""
        host, _, port = sender.rpartition(":")
        target = host, int(port)
        server, near = await self._listen(target)
        far, receiver = udp_socket(socket.AF_INET), list[Address]()
        far.bind((_LOOPBACK, 0))

        def on_datagram(
            through: socket.socket, datagram: bytes, source: Address, at_ms: float, *_: object
        ) -> None:
            if through is near:
                receiver[:] = [source]
                self._carry(datagram, at_ms, far, target)
            elif receiver:
                self._carry(datagram, at_ms, near, receiver[0])

        self._closers += [server.close, Reader([near, far], on_datagram).close]
        return f"{_LOOPBACK}:{near.getsockname()[1]}"

    async def close(self) -> None:
        self.stalled = False
        while self._closers:
            self._closers.pop()()
        for writer in list(self._streams):
            writer.close()
        await asyncio.sleep(0)

    async def _listen(self, target: Address) -> tuple[asyncio.AbstractServer, socket.socket]:
        """On one port number for both, as a sender does."""
        while True:
            server = await asyncio.start_server(partial(self._connect, target), _LOOPBACK)
            near = udp_socket(socket.AF_INET)
            with suppress(OSError):
                near.bind(server.sockets[0].getsockname())
                return server, near
            near.close()
            server.close()

    def _carry(self, datagram: bytes, at_ms: float, through: socket.socket, address: Address) -> None:
        arrives_ms = self._channel.carry(len(datagram) + IP_UDP_BYTES, at_ms)
        if arrives_ms is not None and not self._channel.loses(address):
            asyncio.get_running_loop().call_at(arrives_ms / 1000, send_or_lose, through, datagram, address)

    async def _connect(
        self, target: Address, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            far_reader, far_writer = await asyncio.open_connection(*target)
        except OSError:
            writer.close()
            return
        await asyncio.gather(self._pipe(reader, far_writer), self._pipe(far_reader, writer))

    async def _pipe(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._streams.add(writer)
        try:
            with suppress(OSError):
                while True:
                    chunk = await reader.read(_CHUNK_BYTES)
                    while self.stalled:  # noqa: ASYNC110, since a stall is rare and need not end promptly
                        await asyncio.sleep(0.05)
                    if not chunk:
                        return
                    writer.write(chunk)
                    await writer.drain()
        finally:
            self._streams.discard(writer)
            writer.close()
