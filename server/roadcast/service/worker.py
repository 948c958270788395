"""Threads that do a state machine's heavy work."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


class Worker(ThreadPoolExecutor):
    def __init__(self, name: str, initializer: Callable[[], None] | None = None, threads: int = 1) -> None:
        super().__init__(threads, f"roadcast-{name}", initializer)

    async def run(self, job: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self, job)

    def start(
        self, job: Callable[[], T], done: Callable[[T], None], failed: Callable[[Exception], None]
    ) -> None:
        """The callbacks run on the event loop, a turn sooner than a task that awaited `run` would."""
        loop = asyncio.get_running_loop()

        def work() -> None:
            with suppress(RuntimeError):  # the event loop has closed
                try:
                    result = job()
                except Exception as error:
                    loop.call_soon_threadsafe(failed, error)
                else:
                    loop.call_soon_threadsafe(done, result)

        with suppress(RuntimeError):  # the worker has been shut down
            self.submit(work)
