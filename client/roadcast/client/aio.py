"""The SDK for asyncio."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Self

from roadcast.client import calls
from roadcast.client.connection import RECEIVER_ADDRESS, SENDER_ADDRESS, Credentials
from roadcast.client.errors import typed_errors
from roadcast.client.results import Picture, Receipt
from roadcast.v1 import receiver_pb2, sender_pb2


class AsyncClient:
    """`Client`, method for method. Make it inside the event loop that will use it."""

    def __init__(
        self, address: str | None = None, credentials: Credentials | None = None, *, timeout_s: float = 10.0
    ) -> None:
        credentials = credentials or Credentials()
        self._metadata = credentials.metadata
        self._timeout_s = timeout_s
        self._to_sender = calls.Peer(address or SENDER_ADDRESS, credentials.aio_channel)
        self._to_receiver = (
            self._to_sender if address else calls.Peer(RECEIVER_ADDRESS, credentials.aio_channel)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for peer in {self._to_sender, self._to_receiver}:
            await peer.channel.close()

    async def publish(
        self,
        image: calls.Image,
        *,
        stream: str = "",
        deadline_ms: float | None = None,
        sinr_db: float | None = None,
        depth: int | None = None,
        focus: calls.Focus = True,
        predict: bool | None = None,
    ) -> Receipt:
        request = calls.frame_request(image, stream, deadline_ms, sinr_db, depth, focus, predict)
        return Receipt.of(await self._call(self._to_sender, self._to_sender.publish, request))

    def watch(
        self, stream: str = "", *, encoding: calls.Encoding = "raw", detections: bool = True
    ) -> AsyncGenerator[Picture, None]:
        requests: asyncio.Queue[object] = asyncio.Queue()
        requests.put_nowait(calls.watch_request(stream, encoding, detections))

        async def asked() -> AsyncGenerator[object, None]:
            while (request := await requests.get()) is not None:
                yield request

        call = self._to_receiver.watch(asked(), metadata=self._metadata)
        call.add_done_callback(lambda _: requests.put_nowait(None))

        async def pictures() -> AsyncGenerator[Picture, None]:
            async with aclosing(_messages(self._to_receiver.address, call)) as messages:
                requests.put_nowait(calls.NEXT_PICTURE)
                async for bulky in messages:
                    yield Picture.of(bulky)
                    requests.put_nowait(calls.NEXT_PICTURE)

        return pictures()

    def outcomes(self) -> AsyncGenerator[sender_pb2.Outcome, None]:
        call = self._to_sender.sender.WatchOutcomes(sender_pb2.OutcomesRequest(), metadata=self._metadata)
        return _messages(self._to_sender.address, call)

    async def configure(
        self,
        *,
        deadline_ms: float | None = None,
        flows: int | None = None,
        policy: str | None = None,
        depth: int | None = None,
    ) -> sender_pb2.SenderSettings:
        request = calls.settings_request(deadline_ms, flows, policy, depth)
        settings: sender_pb2.SenderSettings = await self._call(
            self._to_sender, self._to_sender.sender.Configure, request
        )
        return settings

    async def sender_status(self) -> sender_pb2.SenderStatus:
        status: sender_pb2.SenderStatus = await self._call(
            self._to_sender, self._to_sender.sender.GetStatus, sender_pb2.SenderStatusRequest()
        )
        return status

    async def receiver_status(self) -> receiver_pb2.ReceiverStatus:
        status: receiver_pb2.ReceiverStatus = await self._call(
            self._to_receiver, self._to_receiver.receiver.GetStatus, receiver_pb2.ReceiverStatusRequest()
        )
        return status

    async def report_sinr(self, sinr_db: float) -> None:
        report = receiver_pb2.SinrReport(sinr_db=sinr_db)
        await self._call(self._to_receiver, self._to_receiver.receiver.ReportSinr, report)

    async def set_sinr(self, source: float | str) -> None:
        await self._call(self._to_receiver, self._to_receiver.receiver.Configure, calls.sinr_request(source))

    async def _call(self, peer: calls.Peer[Any], method: Any, request: object) -> Any:
        with typed_errors(peer.address):
            return await method(request, timeout=self._timeout_s, metadata=self._metadata)


async def _messages(address: str, call: Any) -> AsyncGenerator[Any, None]:
    try:
        with typed_errors(address):
            async for message in call:
                yield message
    finally:
        call.cancel()
