"""Follows the services while a browser asks for news, and lets go of them when none does."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from roadcast.backports import TaskGroup, timeout
from roadcast.client import AsyncClient, RoadcastError
from roadcast.client.watches import Watch
from roadcast.live.fleet import Fleet
from roadcast.live.snapshot import MAX_TILES, Json, Snapshot, Tile

T = TypeVar("T")
_LINGER_S = 3.0
"""The services are let go this long after the last request, which is longer than a reload takes."""
_ANSWER_S = 0.5
"""A request for news waits this long for some."""
_POLL_S = 0.5
"""Between two statuses of a service, two tries of a call that failed, and two looks for replicas."""
_MAX_PICTURE_WAIT_S = 0.25
"""The next picture is asked for when a frame has reached everyone, or else after this long."""


class Feed:
    def __init__(self, fleet: Fleet, *, boxes: bool) -> None:
        """With `boxes`, a receiver shows only the pictures that its detector had time for."""
        self._fleet, self._boxes, self._snapshot = fleet, boxes, Snapshot(fleet.sender)
        self._wanted, self._changed, self._delivered = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._asked_s = 0.0

    async def news(self, after: int, stream: str) -> Json:
        self._asked_s = time.monotonic()
        self._wanted.set()
        if after == self._snapshot.sequence:
            await _next(self._changed, _ANSWER_S)
        return self._snapshot.news(after, stream)

    async def run(self) -> None:
        while await self._wanted.wait():
            async with TaskGroup() as group:
                tasks = [group.create_task(job) for job in (self._follow_sender(), self._follow_receivers())]
                while (left_s := self._asked_s + _LINGER_S - time.monotonic()) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(left_s)
                self._wanted.clear()
                for task in tasks:
                    task.cancel()
            self._snapshot.clear()

    async def _follow_sender(self) -> None:
        tile = self._snapshot.source
        async with self._fleet.client(tile.address) as client, TaskGroup() as group:
            group.create_task(_repeat(tile, "status", lambda: _status(tile, client.sender_status())))
            group.create_task(_repeat(tile, "outcomes", lambda: self._outcomes(tile, client)))
            group.create_task(_repeat(tile, "pictures", lambda: self._pictures(tile, client)))

    async def _follow_receivers(self) -> None:
        """Keeps a tile for each, as replicas come and go."""
        tiles, tasks = self._snapshot.receivers, dict[str, asyncio.Task[None]]()
        async with TaskGroup() as group:
            while True:
                found = (await self._fleet.find_receivers())[:MAX_TILES]
                for address in tasks.keys() - found:
                    tasks.pop(address).cancel()
                    del tiles[address]
                for address in (each for each in found if each not in tasks):
                    tiles[address] = Tile(address, address)
                    tasks[address] = group.create_task(self._follow_receiver(tiles[address]))
                await asyncio.sleep(_POLL_S)

    async def _follow_receiver(self, tile: Tile[Any]) -> None:
        async def status() -> None:
            tile.name = (await _status(tile, client.receiver_status())).name or tile.address

        async with self._fleet.client(tile.address) as client, TaskGroup() as group:
            group.create_task(_repeat(tile, "status", status))
            group.create_task(_repeat(tile, "pictures", lambda: self._pictures(tile, client)))

    async def _outcomes(self, tile: Tile[Any], client: AsyncClient) -> None:
        async with _opened(tile, "outcomes", client.outcomes()) as outcomes:
            async for outcome in outcomes:
                self._snapshot.add(outcome)
                self._changed.set()
                self._delivered.set()

    async def _pictures(self, tile: Tile[Any], client: AsyncClient) -> None:
        watch = client.watch(encoding="jpeg", detections=self._boxes)
        async with _opened(tile, "pictures", watch) as pictures:
            async for picture in pictures:
                self._snapshot.show(tile, picture)
                self._changed.set()
                if not getattr(tile.status, "group", ""):  # strangers' frames keep no rhythm with ours
                    await _next(
                        self._delivered, _MAX_PICTURE_WAIT_S
                    )  # the JPEG is then made between deadlines


async def _repeat(tile: Tile[Any], kind: str, call: Callable[[], Awaitable[object]]) -> None:
    while True:
        try:
            await call()
            tile.errors.pop(kind, None)
        except RoadcastError as error:
            tile.errors[kind] = error
        await asyncio.sleep(_POLL_S)


async def _status(tile: Tile[Any], answer: Awaitable[T]) -> T:
    try:
        tile.add_status(status := await answer)
    except RoadcastError:
        tile.statuses.clear()
        raise
    return status


@asynccontextmanager
async def _opened(tile: Tile[Any], kind: str, watch: Watch[T]) -> AsyncIterator[Watch[T]]:
    """A watch may stay silent, so its last error goes once it has been open for a while without a new one."""
    async with watch:
        mended = asyncio.get_running_loop().call_later(_POLL_S, tile.errors.pop, kind, None)
        try:
            yield watch
        finally:
            mended.cancel()


async def _next(event: asyncio.Event, timeout_s: float) -> None:
    event.clear()
    with suppress(TimeoutError):
        async with timeout(timeout_s):
            await event.wait()
