"""The SDK for asyncio."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Literal

import grpc
from typing_extensions import Self

from roadcast.backports import timeout
from roadcast.client import calls
from roadcast.client.clock import READINGS, monotonic_ms
from roadcast.client.connection import RECEIVER_ADDRESS, SENDER_ADDRESS, Credentials
from roadcast.client.errors import RoadcastError, Unavailable
from roadcast.client.geometry import Calibration, Pose
from roadcast.client.peer import WATCH, ServiceChannel
from roadcast.client.pixels import PixelFormat, YuvCoding
from roadcast.client.results import Neighbour, Picture, Receipt
from roadcast.client.watches import Watch, watches_confirmed
from roadcast.v1 import pictures_pb2, receiver_pb2, sender_pb2, session_pb2

_REFUSAL_S = 2.0
"""A service that refuses a watch has said so by then."""


class AsyncClient:
    """`Client`, method for method. Make it inside the event loop that will use it."""

    def __init__(
        self, address: str | None = None, credentials: Credentials | None = None, *, timeout_s: float = 10.0
    ) -> None:
        credentials = credentials or Credentials()
        credentials.warn_of_expiry()
        self._timeout_s = timeout_s
        self._to_sender = ServiceChannel(address or SENDER_ADDRESS, credentials, credentials.aio_channel)
        self._to_receiver = (
            self._to_sender
            if address
            else ServiceChannel(RECEIVER_ADDRESS, credentials, credentials.aio_channel)
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for peer in {self._to_sender, self._to_receiver}:
            peer.release()
            await peer.channel.close()

    async def publish(
        self,
        image: calls.Image,
        *,
        stream: str = "",
        format: PixelFormat = "rgb",
        yuv: YuvCoding | None = None,
        captured_at_ns: int | None = None,
        age_ms: float | None = None,
        metadata: bytes = b"",
        pose: Pose | None = None,
        calibration: Calibration | None = None,
        deadline_ms: float | None = None,
        sinr_db: float | None = None,
        depth: int | None = None,
        max_bytes: int | None = None,
        focus: calls.Focus = True,
        predict: bool | None = None,
    ) -> Receipt:
        frame = calls.outgoing_frame(
            image, format, yuv, focus, stream=stream, captured_at_ns=captured_at_ns, age_ms=age_ms,
            metadata=metadata, pose=pose, calibration=calibration, deadline_ms=deadline_ms, sinr_db=sinr_db,
            depth=depth, max_bytes=max_bytes, predict=predict,
        )  # fmt: skip
        peer = self._to_sender
        await watches_confirmed()
        await self._read_clock(peer)
        while True:
            with peer.upload(frame) as (request, headers), peer.typed_errors():
                return peer.receipt(await peer.publish(request, timeout=self._timeout_s, metadata=headers))

    def watch(
        self,
        stream: str = "",
        *,
        sender: str = "",
        encoding: calls.Encoding = "raw",
        detections: bool = True,
    ) -> Watch[Picture]:
        peer = self._to_receiver
        requests: asyncio.Queue[object] = asyncio.Queue()
        requests.put_nowait(request := calls.watch_request(stream, sender, encoding, detections))

        async def asked() -> AsyncGenerator[object, None]:
            while (each := await requests.get()) is not None:
                yield each

        call, picture = peer.watch(asked())
        call.add_done_callback(lambda _: requests.put_nowait(None))

        async def ask() -> None:
            requests.put_nowait(calls.NEXT_PICTURE)
            with suppress(RoadcastError):  # the watch itself tells of a service that is gone
                await self._read_clock(peer)

        async def pictures() -> AsyncGenerator[Picture, None]:
            try:
                async with aclosing(_answers(peer, call)) as answers:
                    await ask()
                    async for answer in answers:
                        yield picture(answer)
                        await ask()
            except RoadcastError as error:
                if "Internal error from Core" not in str(error):
                    raise
                await _raise_true_status(peer, request)

        return Watch(call, pictures())

    def outcomes(self) -> Watch[sender_pb2.Outcome]:
        peer = self._to_sender
        call = peer.sender.WatchOutcomes(sender_pb2.OutcomesRequest(), metadata=peer.metadata)
        return Watch(call, _answers(peer, call))

    async def nearby(self) -> list[Neighbour]:
        async with aclosing(self._nearby(self._timeout_s)) as changes:
            return await anext(changes, [])

    def watch_nearby(self) -> AsyncGenerator[list[Neighbour], None]:
        return self._nearby(None)

    async def report_pose(self, pose: Pose) -> None:
        await self._call(self._to_receiver, self._to_receiver.receiver.ReportPose, pose.message())

    async def configure(
        self,
        *,
        deadline_ms: float | None = None,
        flows: int | Literal["restore"] | None = None,
        policy: str | None = None,
        depth: int | None = None,
        max_kbps: float | None = None,
    ) -> sender_pb2.SenderSettings:
        request = calls.settings_request(
            flows, deadline_ms=deadline_ms, policy=policy, depth=depth, max_kbps=max_kbps
        )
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

    async def set_sinr(self, source: float | str | None) -> None:
        await self._call(self._to_receiver, self._to_receiver.receiver.Configure, calls.sinr_request(source))

    async def add_sender(self, address: str) -> None:
        request = receiver_pb2.SenderAddress(address=address)
        await self._call(self._to_receiver, self._to_receiver.receiver.AddSender, request)

    async def drop_sender(self, address: str) -> None:
        request = receiver_pb2.SenderAddress(address=address)
        await self._call(self._to_receiver, self._to_receiver.receiver.DropSender, request)

    async def _nearby(self, timeout_s: float | None) -> AsyncGenerator[list[Neighbour], None]:
        peer = self._to_receiver
        call = peer.receiver.WatchNearby(
            receiver_pb2.NearbyRequest(), timeout=timeout_s, metadata=peer.metadata
        )
        async with aclosing(_answers(peer, call)) as answers:
            async for answer in answers:
                yield list(map(Neighbour.of, answer.senders))

    async def _call(self, peer: ServiceChannel[Any], method: Any, request: object) -> Any:
        with peer.typed_errors():
            return await method(request, timeout=self._timeout_s, metadata=peer.metadata)

    async def _read_clock(self, peer: ServiceChannel[Any]) -> None:
        if peer.clock.claim_refresh():
            with peer.reading_clock():
                for _ in range(READINGS):
                    asked_ms = monotonic_ms()
                    reading = await self._call(peer, peer.session.ReadClock, session_pb2.ReadClockRequest())
                    peer.clock.add(asked_ms, reading)


async def _answers(peer: ServiceChannel[Any], call: Any) -> AsyncGenerator[Any, None]:
    try:
        with peer.typed_errors():
            async for answer in call:
                yield answer
    finally:
        call.cancel()


async def _raise_true_status(peer: ServiceChannel[Any], request: pictures_pb2.WatchRequest) -> None:
    """If a request crosses the end of its call, grpc.aio loses the status. A call of one request keeps it."""
    call = peer.channel.unary_stream(WATCH)(request.SerializeToString(), metadata=peer.metadata)
    with suppress(TimeoutError):
        async with timeout(_REFUSAL_S), aclosing(_answers(peer, call)) as answers:
            await anext(answers, None)
    raise Unavailable("the service ended the watch", grpc.StatusCode.UNAVAILABLE)
