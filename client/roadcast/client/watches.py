"""What `AsyncClient.watch` and `outcomes` return. Neither can wait for the service, as `Client`'s do."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from typing import Any, TypeVar

from typing_extensions import Self

T = TypeVar("T")
_CONFIRMATION_S = 2.0
"""Publishing waits this long for a watch at most, so that a hung receiver cannot stop a camera."""
_unconfirmed: "set[asyncio.Task[Any]]" = set()


class Watch(AsyncGenerator[T, None]):
    """Misses no frame that its own event loop publishes after it was made.

    For frames from elsewhere, `await` it first, or enter it with `async with`.
    """

    def __init__(self, call: Any, items: AsyncGenerator[T, None]) -> None:
        self._call, self._items = call, items
        self._confirmed = asyncio.ensure_future(call.initial_metadata())
        waiting = asyncio.ensure_future(asyncio.wait([self._confirmed], timeout=_CONFIRMATION_S))
        _unconfirmed.add(waiting)
        waiting.add_done_callback(_unconfirmed.discard)

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await asyncio.wait([self._confirmed])
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def asend(self, value: None) -> T:
        return await self._items.asend(value)

    async def athrow(self, *error: Any) -> T:
        return await self._items.athrow(*error)

    async def aclose(self) -> None:
        self._call.cancel()  # a generator that has not started would not
        await self._items.aclose()


async def watches_confirmed() -> None:
    loop = asyncio.get_running_loop()
    if waiting := [task for task in _unconfirmed.copy() if task.get_loop() is loop]:
        await asyncio.wait(waiting)
