"""Publishes the panorama through running services, and gives their pictures and outcomes to an audit."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TypeVar

from roadcast.bench.audit import Audit
from roadcast.bench.panorama import Panorama
from roadcast.bench.processes import Service, ticks, until
from roadcast.bench.setup import Setup
from roadcast.client import Unavailable

T = TypeVar("T")


class AuditedRun:
    def __init__(self, setup: Setup) -> None:
        self.audit = Audit(Panorama(setup.size))
        self.between_frames = asyncio.Lock()
        """Held to keep the camera from publishing."""
        self._fps = setup.fps
        self._listeners: dict[Service, asyncio.Task[None]] = {}

    async def play(self, sender: Service) -> None:
        async for number in ticks(self._fps):
            async with self.between_frames:
                at_s = time.monotonic()
                receipt = await sender.client.publish(self.audit.panorama.frame(number), predict=True)
                self.audit.publish(receipt, number, at_s)

    async def follow_sender(self, sender: Service) -> None:
        self._listen(sender, await sender.client.outcomes(), self.audit.settle)

    def follow_receiver(self, receiver: Service, name: str) -> None:
        pictures = receiver.client.watch(detections=False)
        self._listen(receiver, pictures, lambda picture: self.audit.see(name, picture, time.monotonic()))

    async def stop(self, service: Service, signal: int | None = None) -> None:
        await service.stop(signal)
        await self._listeners.pop(service)
        await service.client.close()

    async def until_shown(self, *names: str) -> None:
        """Until each of these receivers has shown one more picture."""
        seen = len(self.audit.shown)

        async def shown() -> bool:
            return set(names) <= {each.receiver for each in self.audit.shown[seen:]}

        await until(shown, f"pictures at {', '.join(names)}")

    def _listen(self, service: Service, items: AsyncIterator[T], take: Callable[[T], None]) -> None:
        async def listen() -> None:
            with suppress(Unavailable):  # it was killed
                async for item in items:
                    take(item)

        self._listeners[service] = asyncio.create_task(listen())
