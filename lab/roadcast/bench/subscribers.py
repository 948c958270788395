"""Many subscribers in one process, which acknowledge frames without decoding them."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import grpc

from roadcast.backports import timeout
from roadcast.client import Credentials
from roadcast.clock import RemoteClock
from roadcast.protocol.datagram.receiver import DatagramReceiver
from roadcast.radio import TransportBlock
from roadcast.service.clocks import monotonic_ms
from roadcast.service.tasks import alongside
from roadcast.transport.receiver_sockets import ReceiverSockets
from roadcast.v1 import datagram_pb2, link_pb2, link_pb2_grpc

_CONNECTING = 20
"""At once. More would overflow the sender's queue of new connections."""
_HEARTBEAT_S = 0.4
_TIMED_PACKETS = 12
"""As many as a receiver in a large group reports on."""
_Uplinks = asyncio.Queue[link_pb2.Uplink]


class SubscriberPool:
    """Each subscriber has a gRPC connection of its own, and takes its frames on that."""

    def __init__(self, address: str, decode_ms: float) -> None:
        self.served_ms: dict[int, list[float]] = defaultdict(list)
        """By frame, when each subscriber had the whole of it."""
        self._address, self._decode_ms = address, decode_ms
        self._connecting = asyncio.Semaphore(_CONNECTING)

    async def subscribe(self, number: int) -> None:
        uplinks = _Uplinks()
        async with self._call(link_pb2.Hello(name=f"car-{number}")) as call, alongside(_talk(call, uplinks)):
            await self._listen(call, uplinks)

    @asynccontextmanager
    async def _call(self, hello: link_pb2.Hello) -> AsyncIterator[Any]:
        async with Credentials().aio_channel(self._address) as channel:
            async with self._connecting:
                await channel.channel_ready()
            stub: Any = link_pb2_grpc.LinkStub(channel)
            call = stub.Subscribe()
            with suppress(grpc.RpcError):  # the frames that it then misses are counted
                await call.write(link_pb2.Uplink(hello=hello, ping_ms=monotonic_ms()))
                yield call

    def _ack(self, frame: int, depth: int, received_ms: float, now_ms: float) -> link_pb2.Ack:
        latency_ms = now_ms + self._decode_ms - received_ms
        return link_pb2.Ack(frame=frame, depth=depth, latency_ms=latency_ms, decode_ms=self._decode_ms)

    async def _listen(self, call: Any, uplinks: _Uplinks) -> None:
        received_ms: dict[int, float] = {}
        frames_read = 0
        while (downlink := await call.read()) is not grpc.aio.EOF:
            now_ms = monotonic_ms()
            for announcement in downlink.frames:
                frames_read += 1
                received_ms[announcement.frame] = announcement.received_ms
            for block in (TransportBlock.from_bytes(sent.block) for sent in downlink.blocks):
                if block.number + 1 == block.total:
                    self.served_ms[block.frame_id].append(now_ms)
                    ack = self._ack(block.frame_id, block.depth, received_ms.pop(block.frame_id), now_ms)
                    uplink = link_pb2.Uplink(frames_read=frames_read, acks=[ack])
                    asyncio.get_running_loop().call_later(self._decode_ms / 1000, uplinks.put_nowait, uplink)


async def _talk(call: Any, uplinks: _Uplinks) -> None:
    with suppress(grpc.RpcError, asyncio.InvalidStateError):
        while True:
            uplink = link_pb2.Uplink(ping_ms=monotonic_ms())
            with suppress(TimeoutError):
                async with timeout(_HEARTBEAT_S):
                    uplink = await uplinks.get()
            await call.write(uplink)


class DatagramPool(SubscriberPool):
    """Each also has a UDP socket, keys and feedback of its own.

    One process could not read every multicast packet a thousand times. So the first subscriber alone joins
    the group, and all acknowledge the frames that it gets. Each of the others reads the group's newest
    packets just before it reports on them.
    """

    def __init__(self, address: str, decode_ms: float) -> None:
        super().__init__(address, decode_ms)
        self._members: list[_Member] = []
        self._group: deque[list[tuple[bytes, float]]] = deque([[]], maxlen=_TIMED_PACKETS)
        """The group's recent packets, cut where frames end."""

    async def subscribe(self, number: int) -> None:
        hello = link_pb2.Hello(name=f"car-{number}", datagrams=datagram_pb2.DatagramRequest())
        async with self._call(hello) as call:
            first, clock = await call.read(), RemoteClock()
            clock.sample(first.pong.ping_ms, first.pong.sender_ms, monotonic_ms())
            offer, (host, _, port) = first.offer, self._address.rpartition(":")
            group = (offer.group_host, offer.group_port) if offer.group_host and not self._members else None
            follows = bool(offer.group_host) and group is None
            member = _Member(
                self, DatagramReceiver(offer, clock, monotonic_ms(), ["none"] * follows), follows
            )
            member.sockets = ReceiverSockets([(host, offer.port or int(port))], group, member.hear)
            self._members.append(member)
            with closing(member):
                member.step()
                while await call.read() is not grpc.aio.EOF:
                    pass

    def keep(self, datagram: bytes, arrived_ms: float) -> None:
        self._group[-1].append((datagram, arrived_ms))

    def group_since(self, since_ms: float) -> list[tuple[bytes, float]]:
        packets: list[tuple[bytes, float]] = []
        for frame in reversed(self._group):
            packets[:0] = [each for each in frame if each[1] > since_ms]
            if len(packets) >= _TIMED_PACKETS:
                break
        return packets

    def served(self, member: "_Member", announcement: link_pb2.Announcement, multicast: bool) -> None:
        now_ms, members = monotonic_ms(), self._members if multicast else [member]
        self.served_ms[announcement.frame] += [now_ms] * len(members)
        ack = self._ack(announcement.frame, announcement.sent_depth, announcement.received_ms, now_ms)
        asyncio.get_running_loop().call_later(
            self._decode_ms / 1000, self._acknowledge, members, ack, multicast
        )

    def _acknowledge(self, members: list["_Member"], ack: link_pb2.Ack, multicast: bool) -> None:
        if multicast:
            self._group.append([])
        now_ms = monotonic_ms()
        for member in members:
            member.endpoint.acknowledge(ack, now_ms)
            member.wake_at(member.endpoint.wake_ms())


class _Member:
    sockets: ReceiverSockets

    def __init__(self, pool: DatagramPool, endpoint: DatagramReceiver, follows: bool) -> None:
        self.endpoint, self._pool, self._follows = endpoint, pool, follows
        self._timer: asyncio.TimerHandle | None = None
        self._read_ms = monotonic_ms()

    def hear(self, datagram: bytes, arrived_ms: float, multicast: bool) -> None:
        if multicast:
            self._pool.keep(datagram, arrived_ms)
        for progress in self.endpoint.receive(datagram, arrived_ms, multicast=multicast):
            if progress.complete:
                self._pool.served(self, progress.announcement, multicast)
        self.wake_at(self.endpoint.wake_ms())

    def step(self) -> None:
        self._timer = None
        for datagram, arrived_ms in self._pool.group_since(self._read_ms) if self._follows else ():
            self.endpoint.receive(datagram, arrived_ms, multicast=True)
            self._read_ms = arrived_ms
        for datagram in self.endpoint.poll(monotonic_ms()):
            self.sockets.send(datagram)
        self.wake_at(self.endpoint.wake_ms())

    def wake_at(self, wake_ms: float) -> None:
        if self._timer is None or wake_ms < 1000 * self._timer.when() - 1:
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_at(wake_ms / 1000, self.step)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.sockets.close()
