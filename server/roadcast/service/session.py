"""The Session service, which the SDK calls by itself."""

import asyncio

from roadcast.service.access import Role
from roadcast.service.limits import over_limit
from roadcast.service.rpc import Call, allow, instant
from roadcast.v1 import session_pb2

SERVICE = session_pb2.DESCRIPTOR.services_by_name["Session"]
_MAX_HOLDS = 256
"""Far more than the streams that a sender takes, since an idle client keeps its call open."""


class Session:
    def __init__(self) -> None:
        self._closed = asyncio.Event()
        self._holds = 0

    def close(self) -> None:
        self._closed.set()

    @allow(*Role)
    async def ReadClock(self, call: Call[session_pb2.ReadClockRequest]) -> session_pb2.Instant:
        await call.request()
        return instant()

    @allow(Role.PUBLISHER)
    async def HoldStreams(self, call: Call[session_pb2.HoldStreamsRequest]) -> session_pb2.HoldStreamsReply:
        """`StreamOwners` asks only whether the caller's connection has a call open."""
        await call.request()
        if self._holds >= _MAX_HOLDS:
            raise over_limit(f"over the limit of {_MAX_HOLDS} open HoldStreams calls")
        self._holds += 1
        try:
            await self._closed.wait()
        finally:
            self._holds -= 1
        return session_pb2.HoldStreamsReply()
