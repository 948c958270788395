"""What a receiver has to tell its sender, gathered into as few messages as there is time to send."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from roadcast.service.clocks import Clock
from roadcast.v1 import link_pb2

_REPORT_S = 0.1
_PING_MS = 400.0
_FIRST_PINGS = 4
"""Sent back to back, since the first round trip includes the handshake and says little."""


class Uplink:
    def __init__(self, report: Callable[[], link_pb2.Report], clock: Clock) -> None:
        self.frames_read = 0
        self._report, self._clock = report, clock
        self._message = link_pb2.Uplink()
        self._urgent = asyncio.Event()
        self._pings, self._pinged_ms = 0, 0.0
        self._last, self._last_ms = link_pb2.Uplink(), clock()
        self._timer: asyncio.TimerHandle

    def next(self) -> link_pb2.Uplink:
        """The message that goes next, to add to. Asking for it sends it soon."""
        self._urgent.set()
        return self._message

    def ponged(self) -> None:
        if self._pings < _FIRST_PINGS:
            self._urgent.set()

    async def talk(self, call: Any) -> None:
        """Until the call ends. Its reading side reports why."""
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                await call.write(await self.take())

    async def take(self) -> link_pb2.Uplink:
        """With nothing urgent, a report all the same: it is also the heartbeat."""
        self._look_later()
        try:
            await self._urgent.wait()
        finally:
            self._timer.cancel()
        self._urgent.clear()
        message, self._message = self._message, link_pb2.Uplink()
        message.frames_read = self.frames_read
        message.report.CopyFrom(self._report())
        now_ms = self._clock()
        if self._pings < _FIRST_PINGS or now_ms - self._pinged_ms >= _PING_MS:
            message.ping_ms = self._pinged_ms = now_ms
            self._pings += 1
        self._last, self._last_ms = message, now_ms
        return message

    def _look_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_REPORT_S, self._look)

    def _look(self) -> None:
        """Each message costs the sender as much as sending a frame, so old news waits for the heartbeat."""
        news = (self.frames_read, self._report()) != (self._last.frames_read, self._last.report)
        if news or self._clock() - self._last_ms >= _PING_MS:
            self._urgent.set()
        else:
            self._look_later()
