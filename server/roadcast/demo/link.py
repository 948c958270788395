"""The demo's lossy link, on an event loop of its own: a stall in the demo's would pass for a slow link."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from threading import Thread
from typing import Any, TypeVar

from roadcast.transport.lossy import ChannelSettings, LossyLink

T = TypeVar("T")


@asynccontextmanager
async def lossy_link(
    settings: ChannelSettings, seed: int, sender: str, receivers: int
) -> AsyncIterator[tuple[LossyLink, list[str]]]:
    """Yields the link, and for each receiver the address that stands for the sender."""
    loop, link = asyncio.SelectorEventLoop(), LossyLink(settings, seed)
    thread = Thread(target=loop.run_forever, name="roadcast-link", daemon=True)
    thread.start()

    async def there(job: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(job, loop))

    async def close() -> None:
        await link.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    try:
        yield link, [await there(link.add_receiver(sender)) for _ in range(receivers)]
    finally:
        await there(close())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
