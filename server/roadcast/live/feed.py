"""Follows the services while a browser asks for news, and lets go of them when none does."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial

from roadcast.backports import TaskGroup, timeout
from roadcast.client import AsyncClient, RoadcastError
from roadcast.live.board import Board, Json, Tile
from roadcast.live.fleet import Fleet

MAX_TILES = 12
_LINGER_S = 3.0
_ANSWER_S = 1.0
"""A request for news waits this long for some."""
_SURVEY_S = 1.0
_LULL_S = 0.25


class Feed:
    def __init__(self, fleet: Fleet, *, boxes: bool) -> None:
        """With `boxes`, a receiver shows only the pictures that its detector had time for."""
        self._fleet, self._boxes, self._board = fleet, boxes, Board()
        self._wanted, self._changed, self._settled = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._asked_s = 0.0

    async def news(self, after: int, stream: str) -> Json:
        self._asked_s = time.monotonic()
        self._wanted.set()
        if after == self._board.stamp:
            await _next(self._changed, _ANSWER_S)
        return self._board.news(after, stream)

    async def run(self) -> None:
        while await self._wanted.wait():
            async with TaskGroup() as group:
                tasks = [
                    group.create_task(self._follow(self._fleet.sender, self._board.source, job))
                    for job in (self._outcomes, self._status, partial(self._pictures, self._board.source))
                ]
                tasks.append(group.create_task(self._survey()))
                while (left_s := self._asked_s + _LINGER_S - time.monotonic()) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(left_s)
                self._wanted.clear()
                for task in tasks:
                    task.cancel()
            self._board.clear()

    async def _survey(self) -> None:
        """Keeps a tile for each receiver, as replicas come and go."""
        tiles, tasks = self._board.receivers, dict[str, asyncio.Task[None]]()
        async with TaskGroup() as group:
            while True:
                found = (await self._fleet.find_receivers())[:MAX_TILES]
                for address in tasks.keys() - found:
                    tasks.pop(address).cancel()
                    del tiles[address]
                for address in (each for each in found if each not in tasks):
                    tile = tiles[address] = Tile(address)
                    tasks[address] = group.create_task(
                        self._follow(address, tile, partial(self._receiver, tile))
                    )
                await asyncio.sleep(_SURVEY_S)

    async def _follow(self, address: str, tile: Tile, job: Callable[[AsyncClient], Awaitable[None]]) -> None:
        async with self._fleet.client(address) as client:
            while True:
                try:
                    await job(client)
                except RoadcastError as error:
                    tile.problem = str(error)
                    tile.pictures.clear()
                await asyncio.sleep(_SURVEY_S)

    async def _status(self, client: AsyncClient) -> None:
        was_away = self._board.status is None
        try:
            self._board.status = await client.sender_status()
        except RoadcastError:
            self._board.status = None
            raise
        if was_away:
            self._board.source.problem = ""

    async def _outcomes(self, client: AsyncClient) -> None:
        async with aclosing(client.outcomes()) as outcomes:
            async for outcome in outcomes:
                self._board.add(outcome)
                self._changed.set()
                self._settled.set()

    async def _receiver(self, tile: Tile, client: AsyncClient) -> None:
        status = await client.receiver_status()
        if not status.subscribed:  # it may have no name until it is
            tile.problem = "not subscribed to a sender"
            return
        tile.name, tile.problem = status.name, ""
        await self._pictures(tile, client)

    async def _pictures(self, tile: Tile, client: AsyncClient) -> None:
        async with aclosing(client.watch(encoding="jpeg", detections=self._boxes)) as pictures:
            async for picture in pictures:
                tile.problem = ""
                self._board.show(tile, picture)
                self._changed.set()
                # Ask once a frame has reached everyone: the JPEG is then made between deadlines.
                await _next(self._settled, _LULL_S)


async def _next(event: asyncio.Event, timeout_s: float) -> None:
    event.clear()
    with suppress(TimeoutError):
        async with timeout(timeout_s):
            await event.wait()
