"""One service as a client sees it: the channel, its stubs, its clock and the memory shared with it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import grpc

from roadcast.client import shared_memory
from roadcast.client.calls import OutgoingFrame
from roadcast.client.clock import ServiceClock
from roadcast.client.connection import Credentials, is_loopback, split_address
from roadcast.client.errors import RoadcastError, typed_errors
from roadcast.client.results import Picture, Receipt
from roadcast.client.shared_memory import SharedBuffer
from roadcast.client.wire import ZeroCopyMessage, pack, unpack
from roadcast.v1 import (
    pictures_pb2,
    receiver_pb2_grpc,
    sender_pb2,
    sender_pb2_grpc,
    session_pb2,
    session_pb2_grpc,
)

C = TypeVar("C", grpc.Channel, grpc.aio.Channel)
WATCH = "/roadcast.v1.Pictures/Watch"
Metadata = tuple[tuple[str, str], ...]


class ServiceChannel(Generic[C]):
    """Connects on first use. Nothing here waits, so `Client` and `AsyncClient` share it."""

    def __init__(self, address: str, credentials: Credentials, connect: Callable[[str], C]) -> None:
        self.channel: C = connect(address)
        self.clock = ServiceClock()
        self.metadata = credentials.metadata
        self._address, self._credentials = address, credentials
        self._is_local = self._shares_memory = is_loopback(split_address(address)[0])
        self._idle_buffers: list[SharedBuffer] = []
        self._hold: Any = None
        self._sender_session: int | None = None

    @cached_property
    def sender(self) -> Any:
        return sender_pb2_grpc.SenderStub(self.channel)

    @cached_property
    def receiver(self) -> Any:
        return receiver_pb2_grpc.ReceiverStub(self.channel)

    @cached_property
    def session(self) -> Any:
        return session_pb2_grpc.SessionStub(self.channel)

    @cached_property
    def publish(self) -> Any:
        return self.channel.unary_unary("/roadcast.v1.Sender/Publish", pack, sender_pb2.Receipt.FromString)

    def typed_errors(self) -> AbstractContextManager[None]:
        return typed_errors(self._address, self._credentials)

    @contextmanager
    def reading_clock(self) -> Iterator[None]:
        """A service without a clock is no fault: ages then leave out the time in transit."""
        try:
            yield
        except RoadcastError as error:
            if error.code is not grpc.StatusCode.UNIMPLEMENTED:
                self.clock.expire()
                raise

    @contextmanager
    def upload(self, frame: OutgoingFrame) -> Iterator[tuple[ZeroCopyMessage[sender_pb2.Frame], Metadata]]:
        """Yields the request and its metadata. If the scope ends without a receipt or an error, try again."""
        message = frame.message
        if (message.stream or message.predict) and (self._hold is None or self._hold.done()):
            start = getattr(self.session.HoldStreams, "future", self.session.HoldStreams)  # blocking, or not
            self._hold = start(session_pb2.HoldStreamsRequest(), metadata=self.metadata)
        if sent_at := self.clock.instant(frame.called_ms):
            message.sent_at.CopyFrom(sent_at)
        buffer = None
        if self._shares_memory and self.clock.is_known and len(frame.data) >= shared_memory.MIN_BYTES:
            buffer = self._idle_buffer()
        message.in_shared_memory = buffer is not None
        if buffer is None:
            yield ZeroCopyMessage(message, frame.data), self.metadata
            return
        buffer.write(frame.data)
        try:
            yield ZeroCopyMessage(message, b""), self.metadata + buffer.metadata
        except RoadcastError as error:
            if error.code is not grpc.StatusCode.FAILED_PRECONDITION:
                raise
            self._shares_memory = False  # the sender is another user's, or in a container
        else:
            self._idle_buffers.append(buffer)  # only now: after a time-out the sender may yet read it

    def receipt(self, message: sender_pb2.Receipt) -> Receipt:
        if self._sender_session not in (None, message.session):
            self.clock.expire()
        self._sender_session = message.session
        return Receipt.of(message)

    def watch(
        self, requests: object
    ) -> tuple[Any, Callable[[ZeroCopyMessage[pictures_pb2.Picture]], Picture]]:
        """The call, and what turns its answers into pictures. Ask for the next only once that has run."""
        buffer = SharedBuffer.create() if self._is_local else None
        self.clock.expire()
        method: Any = self.channel.stream_stream(
            WATCH,
            pictures_pb2.WatchRequest.SerializeToString,
            partial(unpack, pictures_pb2.Picture),
        )

        def picture(answer: ZeroCopyMessage[pictures_pb2.Picture]) -> Picture:
            message = answer.message
            data = buffer.read() if buffer and message.in_shared_memory else answer.data
            message.age_ms += self.clock.since_ms(message.sent_at)
            message.on_time = message.on_time and message.age_ms <= message.deadline_ms
            message.ClearField("in_shared_memory")
            message.ClearField("sent_at")
            return Picture.of(message, data)

        return method(requests, metadata=self.metadata + (buffer.metadata if buffer else ())), picture

    def release(self) -> None:
        """Before the channel closes."""
        self._idle_buffers.clear()
        if self._hold is not None:
            self._hold.cancel()

    def _idle_buffer(self) -> SharedBuffer | None:
        with suppress(IndexError):
            return self._idle_buffers.pop()
        return SharedBuffer.create()
