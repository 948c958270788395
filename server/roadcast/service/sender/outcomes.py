"""Hands each frame's outcome to those who watch. One that falls behind gets an error, and never a gap."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from roadcast.service.limits import MAX_WATCHERS, over_limit
from roadcast.v1 import sender_pb2

_MOST_UNREAD = 256


class OutcomeFeed:
    def __init__(self) -> None:
        self._watchers: set[asyncio.Queue[sender_pb2.Outcome | None]] = set()

    def put(self, outcome: sender_pb2.Outcome | None) -> None:
        """None ends every watch."""
        self._watchers = {queue for queue in self._watchers if queue.qsize() < _MOST_UNREAD}
        for watcher in self._watchers:
            watcher.put_nowait(outcome)

    @contextmanager
    def watching(self) -> Iterator[AsyncIterator[sender_pb2.Outcome]]:
        if len(self._watchers) >= MAX_WATCHERS:
            raise over_limit(f"over the limit of {MAX_WATCHERS} watchers")
        queue: asyncio.Queue[sender_pb2.Outcome | None] = asyncio.Queue()

        async def outcomes() -> AsyncIterator[sender_pb2.Outcome]:
            while queue in self._watchers:
                if (outcome := await queue.get()) is None:
                    return
                yield outcome
            raise over_limit(f"the watcher fell more than {_MOST_UNREAD} outcomes behind")

        self._watchers.add(queue)
        try:
            yield outcomes()
        finally:
            self._watchers.discard(queue)
