"""The blocking SDK's way from `publish` to a receiver's picture, between real services."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from roadcast.bench.processes import PATIENCE_S, Service, until_subscribed
from roadcast.bench.setup import Setup
from roadcast.client import Client, Receipt
from roadcast.client.calls import Encoding, Image

T = TypeVar("T")
_DEADLINE_MS = 60_000.0
"""So that no layer is cut, however large the frame."""


@dataclass
class SdkPath:
    camera: Client
    viewer: Client

    @contextmanager
    def watching(self, encoding: Encoding) -> Iterator[Callable[..., Receipt]]:
        """Yields a function that publishes a frame, and returns once its picture has come."""
        with closing(self.viewer.watch(encoding=encoding, detections=False)) as pictures:

            def send(image: Image, depth: int, **more: Any) -> Receipt:
                receipt = self.camera.publish(image, depth=depth, deadline_ms=_DEADLINE_MS, **more)
                picture = next(pictures, None)
                if picture is None or (picture.frame, picture.depth) != (receipt.frame, depth):
                    raise RuntimeError(f"frame {receipt.frame} did not arrive at depth {depth}")
                return receipt

            yield send


def with_sdk_path(setup: Setup, work: Callable[[SdkPath], T]) -> T:
    def call(sender: Service, receiver: Service) -> T:
        with (
            Client(sender.process.address, timeout_s=PATIENCE_S) as camera,
            Client(receiver.process.address) as viewer,
        ):
            return work(SdkPath(camera, viewer))

    async def run() -> T:
        errors: list[str] = []
        async with (
            Service("sender", setup, errors) as sender,
            Service("receiver", setup, errors, sender=sender.process.address) as receiver,
        ):
            await until_subscribed(sender.client, 1)
            return await asyncio.to_thread(call, sender, receiver)

    return asyncio.run(run())
