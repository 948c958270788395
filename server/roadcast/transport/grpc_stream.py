"""The two ends of a `Link.Subscribe` call."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc
from cryptography import x509

from roadcast.client.connection import Credentials
from roadcast.client.errors import InvalidRequest, NotAllowed, RoadcastError, typed_errors
from roadcast.protocol.limits import LimitError
from roadcast.protocol.receiver.subscription import Subscription
from roadcast.transport.authorities import Authorities, common_name, proved_name, read_certificate
from roadcast.transport.handshake import certificate_at, channel_to
from roadcast.v1 import link_pb2, link_pb2_grpc

_MOST_WAITING = 4096
_SEPARATE_MESSAGES = 6
"""A frame's messages stay apart, so that the receiver can time them and use the first without the last."""
_RETRY_S = 0.25
_REFUSED_RETRY_S = 5.0


class DownlinkQueue:
    """What waits to be written to one receiver. Serialised downlinks can be joined by concatenation."""

    def __init__(self, *, always_join: bool) -> None:
        self._separate = 0 if always_join else _SEPARATE_MESSAGES
        self._waiting: deque[bytes] = deque()
        self._changed = asyncio.Event()
        self._ended = False
        self._error: Exception | None = None

    def put(self, downlink: bytes) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            self.end(LimitError("the receiver does not read what it is sent"))
        else:
            self._waiting.append(downlink)
            self._changed.set()

    def end(self, error: Exception | None = None) -> None:
        self._ended, self._error = True, self._error or error
        self._changed.set()

    async def take(self) -> bytes | None:
        """None at a farewell. A backlog goes as one message: the busier the sender, the fewer the writes."""
        while not (self._waiting or self._ended):
            self._changed.clear()
            await self._changed.wait()
        if self._error:
            raise self._error
        if self._ended:
            return None
        if len(self._waiting) <= self._separate:
            return self._waiting.popleft()
        joined = b"".join(self._waiting)
        self._waiting.clear()
        return joined


class SubscriptionCalls:
    """Keeps a call open for a subscription, whatever becomes of the sender or the network."""

    def __init__(
        self,
        subscription: Subscription,
        credentials: Credentials,
        authorities: Callable[[], Authorities | None],
        clock: Callable[[], float],
        step: Callable[[], None],
        ended: Callable[[str], None],
        announced: Callable[[], x509.Certificate | None],
    ) -> None:
        """`authorities` gives what `credentials.ca` holds now. `ended` is told why each call ended.

        `announced` gives the certificate in the sender's beacons, if any, which saves a handshake.
        """
        self._authorities, self._announced = authorities, announced
        self._certificate: x509.Certificate | None = None
        """The sender's, when it was last called."""
        self._subscription, self._credentials = subscription, credentials
        self._clock, self._step, self._ended = clock, step, ended
        self._uplinks: asyncio.Queue[link_pb2.Uplink] = asyncio.Queue()
        self._given_up: asyncio.Future[str] | None = None

    def send(self, uplink: link_pb2.Uplink) -> None:
        self._uplinks.put_nowait(uplink)

    def give_up(self, cause: str) -> None:
        """On the present call."""
        if self._given_up and not self._given_up.done():
            self._given_up.set_result(cause)

    def review(self) -> None:
        """Ends the call and the datagrams, if the sender's certificate is no longer to be believed."""
        if fault := self._fault():
            self.give_up(fault)
            self._subscription.call_ended(self._clock(), farewell=True)
            self._step()

    async def run(self) -> None:
        """Until cancelled."""
        address, refusals = self._subscription.address, 0
        while True:
            farewell = refused = False
            try:
                # A new connection each time: after an outage, TCP's own back-off can last many seconds.
                async with await self._channel() as channel:
                    with typed_errors(address, self._credentials):
                        given_up = await self._call(channel)
                cause, farewell = given_up or "the sender ended the subscription", given_up is None
            except (RoadcastError, ValueError, OSError) as error:
                cause, refused = str(error), isinstance(error, NotAllowed | InvalidRequest)
            self._subscription.call_ended(self._clock(), farewell=farewell)
            self._ended(cause)
            self._step()
            refusals = refused * (refusals + 1)  # after the first, a renewed credential may be waiting
            await asyncio.sleep(_REFUSED_RETRY_S if refusals > 1 else _RETRY_S)

    async def _channel(self) -> grpc.aio.Channel:
        subscription, credentials = self._subscription, self._credentials
        if not credentials.ca:
            return credentials.aio_channel(subscription.address)
        certificate = self._announced() or await certificate_at(subscription.address, credentials)
        if certificate != self._certificate:  # datagrams under the last one's keys must not pass for its
            subscription.call_ended(self._clock(), farewell=True)
            self._certificate = certificate
        if fault := self._fault():
            raise NotAllowed(fault, grpc.StatusCode.UNAUTHENTICATED)
        subscription.certified_name = proved_name(certificate, read_certificate(credentials.cert))
        return channel_to(subscription.address, credentials, certificate)

    def _fault(self) -> str | None:
        certificate, authorities = self._certificate, self._authorities()
        if certificate and authorities and (fault := authorities.fault(certificate)):
            return f"the sender's certificate, of {common_name(certificate)}, {fault}"
        return None

    async def _call(self, channel: grpc.aio.Channel) -> str | None:
        """Why it was given up. None if the sender ended it in good order."""
        stub: Any = link_pb2_grpc.LinkStub(channel)
        call = stub.Subscribe(metadata=self._credentials.metadata)
        self._uplinks, self._given_up = asyncio.Queue(), asyncio.get_running_loop().create_future()
        self._subscription.call_started(self._clock())
        self._step()
        reader, writer = asyncio.create_task(self._read(call)), asyncio.create_task(self._write(call))
        try:
            endings: list[asyncio.Future[Any]] = [reader, self._given_up]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            return reader.result() if reader.done() else self._given_up.result()
        finally:
            reader.cancel()
            writer.cancel()
            call.cancel()

    async def _read(self, call: Any) -> None:
        while (downlink := await call.read()) is not grpc.aio.EOF:
            if downlink is None:  # gRPC's word for bytes that it could not parse
                raise ValueError("the sender's message is no Downlink")
            self._subscription.hear(downlink, self._clock())
            self._step()

    async def _write(self, call: Any) -> None:
        """The reading side reports why the call ended."""
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                await call.write(await self._uplinks.get())
