"""Lets a few uploads in at a time. The rest wait on their callers' side, held by flow control."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache


class UploadLimiter:
    def __init__(self, places: int, turn_s: float = 0.5) -> None:
        self._places, self._turn_s = asyncio.Semaphore(places), turn_s

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """An upload that outlasts its turn goes on, but no longer holds up the next."""
        await self._places.acquire()
        release_once = cache(self._places.release)
        timer = asyncio.get_running_loop().call_later(self._turn_s, release_once)
        try:
            yield
        finally:
            timer.cancel()
            release_once()
