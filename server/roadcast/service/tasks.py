"""Background tasks that end with their scope."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from roadcast.backports import BaseExceptionGroup, TaskGroup

T = TypeVar("T")


@asynccontextmanager
async def alongside(*jobs: Coroutine[Any, Any, T]) -> AsyncIterator[list[asyncio.Task[T]]]:
    """Cancels the jobs on leaving. One that fails takes the scope down, rather than leave it half alive."""
    try:
        async with TaskGroup() as group:
            tasks: list[asyncio.Task[T]] = [group.create_task(job) for job in jobs]
            yield tasks
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
