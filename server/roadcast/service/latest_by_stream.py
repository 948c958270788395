"""The hand-over between a quick producer and a slower consumer."""

import asyncio
from collections.abc import Hashable
from typing import Generic, TypeVar

from roadcast.protocol.limits import MAX_SENDERS, MAX_STREAMS

T = TypeVar("T")

MOST_WAITING = MAX_STREAMS + MAX_SENDERS
"""Names come and go while a consumer stalls, and each item may hold a picture."""


class LatestByStream(Generic[T]):
    """Holds the newest item of each stream. Streams take turns, so a fast one cannot starve a slow one."""

    def __init__(self) -> None:
        self._items: dict[Hashable, T] = {}
        self._changed = asyncio.Event()
        self._closed = False

    def put(self, stream: Hashable, item: T) -> T | None:
        """Returns the item that this one displaced."""
        displaced = self._items.get(stream)
        if displaced is None and len(self._items) >= MOST_WAITING:
            displaced = self._items.pop(next(iter(self._items)))
        self._items[stream] = item
        self._changed.set()
        return displaced

    async def take(self) -> T | None:
        """None once it is closed and empty."""
        while not self._items:
            if self._closed:
                return None
            self._changed.clear()
            await self._changed.wait()
        return self._items.pop(next(iter(self._items)))

    def close(self) -> None:
        self._closed = True
        self._changed.set()
