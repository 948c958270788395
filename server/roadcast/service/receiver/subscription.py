"""Keeps a receiver subscribed, whatever becomes of the sender or the network."""

import asyncio
import logging
import secrets
from dataclasses import dataclass, field
from typing import Any

import grpc
import numpy as np

from roadcast.client.connection import SENDER_ADDRESS, Credentials
from roadcast.client.errors import InvalidRequest, NotAllowed, RoadcastError, typed_errors
from roadcast.service.clocks import Clock, SenderClock
from roadcast.service.limits import SILENCE_MS, checked_name
from roadcast.service.logs import event
from roadcast.service.receiver.assembly import Assembly, Sink
from roadcast.service.receiver.sinr import Sinr
from roadcast.service.receiver.uplink import Uplink
from roadcast.service.tasks import alongside
from roadcast.v1 import link_pb2, link_pb2_grpc

_WELCOME_S = 2.0
_RETRY_S = 0.25
_REFUSED_RETRY_S = 5.0


@dataclass(frozen=True)
class Upstream:
    """The sender to subscribe to, and as whom."""

    address: str = SENDER_ADDRESS
    credentials: Credentials = field(default_factory=Credentials)
    name: str = ""
    """If empty, the sender gives one."""
    streams: tuple[str, ...] = ()

    def check(self) -> None:
        if self.name:
            checked_name("name", self.name)
        for stream in self.streams:
            checked_name("stream", stream)
        self.credentials.channel(self.address).close()


class Subscription:
    def __init__(
        self, upstream: Upstream, sinr: Sinr, sink: Sink, rng: np.random.Generator, clock: Clock
    ) -> None:
        self.name = upstream.name
        self.live = False
        self._upstream, self._sinr, self._sink, self._rng, self._clock = upstream, sinr, sink, rng, clock
        self._hello = link_pb2.Hello(
            name=upstream.name, instance=secrets.randbits(64), streams=upstream.streams
        )

    async def run(self) -> None:
        """Until cancelled. A fault is logged once, however often it is met."""
        address, told = self._upstream.address, None
        while True:
            pause_s, cause = _RETRY_S, "the sender ended the subscription"
            try:
                # A new connection each time: after an outage, TCP's own back-off can last many seconds.
                async with self._upstream.credentials.aio_channel(address) as channel:
                    with typed_errors(address, self._upstream.credentials):
                        await self._subscribe(channel)
            except TimeoutError:
                cause = "the sender is silent"
            except (RoadcastError, ValueError, OSError) as error:
                cause = str(error)
                if isinstance(error, NotAllowed | InvalidRequest):
                    pause_s = _REFUSED_RETRY_S
            if self.live or cause != told:
                event("not subscribed", logging.WARNING, sender=address, cause=cause)
            self.live, told = False, cause
            await asyncio.sleep(pause_s)

    async def _subscribe(self, channel: grpc.aio.Channel) -> None:
        stub: Any = link_pb2_grpc.LinkStub(channel)
        call = stub.Subscribe(metadata=self._upstream.credentials.metadata)
        uplink, sender_clock = Uplink(self._report, self._clock), SenderClock(self._clock)
        uplink.next().hello.CopyFrom(self._hello)
        assembly = None
        try:
            async with alongside(uplink.talk(call)), asyncio.timeout(_WELCOME_S) as watchdog:
                while (downlink := await call.read()) is not grpc.aio.EOF:
                    watchdog.reschedule(asyncio.get_running_loop().time() + SILENCE_MS / 1000)
                    if downlink.HasField("pong"):
                        sender_clock.sample(downlink.pong.ping_ms, downlink.pong.sender_ms)
                        uplink.ponged()
                    if assembly is None:
                        assembly = Assembly(downlink.welcome, uplink, sender_clock, self._sink, self._rng)
                        self.name, self.live = downlink.welcome.name, True
                        event("subscribed", sender=self._upstream.address, name=self.name)
                    for announcement in downlink.frames:
                        uplink.frames_read += 1
                        assembly.announce(announcement, self._sinr.now_db())
                        if self._sinr.next_frame():
                            uplink.next()
                    assembly.hear(downlink.blocks)
        finally:
            call.cancel()
            if assembly:
                assembly.close()

    def _report(self) -> link_pb2.Report:
        pace = self._sink.pace()
        return link_pb2.Report(
            sinr_db=self._sinr.now_db(), decode_factor=pace.factor, decode_spread=pace.spread
        )
