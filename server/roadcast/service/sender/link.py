"""The Link service: joins each receiver's gRPC call to the state machine."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial

import grpc

from roadcast.protocol.sender.events import Left, SendDownlink, TransportChanged
from roadcast.protocol.sender.machine import SenderProtocol
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.service.access import ANY_NAME, Identity, Role
from roadcast.service.clocks import Clock
from roadcast.service.limits import RateLimit, Refusal, checked_name
from roadcast.service.logs import event
from roadcast.service.refusals import refusing
from roadcast.service.rpc import Call, allow
from roadcast.transport.grpc_stream import DownlinkQueue
from roadcast.v1 import link_pb2

SERVICE = link_pb2.DESCRIPTOR.services_by_name["Link"]


class LinkService:
    def __init__(self, protocol: SenderProtocol, step: Callable[[], None], clock: Clock) -> None:
        self._protocol, self._step, self._clock = protocol, step, clock
        self._queues: dict[Subscriber, DownlinkQueue] = {}
        self._releases: dict[Subscriber, Callable[[], object]] = {}
        """Each ends the watch on a subscriber's credential. Its datagrams can outlive its call."""

    def handle(self, news: SendDownlink | TransportChanged | Left) -> None:
        if isinstance(news, SendDownlink):
            for subscriber in news.subscribers:
                if queue := self._queues.get(subscriber):
                    queue.put(news.downlink)
        elif isinstance(news, Left):
            if queue := self._queues.pop(news.subscriber, None):
                queue.end(news.error)
            self._releases.pop(news.subscriber)()
            level, receivers = (
                logging.WARNING if news.error else logging.INFO,
                len(self._protocol.registry.by_name),
            )
            event("receiver left", level, name=news.subscriber.name, cause=news.cause, receivers=receivers)
        elif news.on_datagrams:
            event("receiver on datagrams", name=news.subscriber.name)
        else:
            cause = "UDP does not pass"
            event("falling back to the gRPC stream", logging.WARNING, name=news.subscriber.name, cause=cause)

    @allow(Role.RECEIVER)
    async def Subscribe(self, call: Call[link_pb2.Uplink]) -> AsyncIterator[bytes]:
        first = await call.request()
        call.rate = RateLimit()  # many receivers may share one credential and one host
        with refusing():
            subscriber = self._protocol.subscribe(_name(first, call.identity), first, self._clock())
        if release := self._releases.get(subscriber):
            release()
        self._releases[subscriber] = call.on_withdrawal(partial(self._expel, subscriber))
        if earlier := self._queues.get(subscriber):
            earlier.end()
        else:
            self._log_joining(subscriber)
        queue = self._queues[subscriber] = DownlinkQueue(always_join=not self._protocol.link.direct)
        self._step()
        listener = asyncio.create_task(self._listen(call, subscriber, queue))
        try:
            while True:
                with refusing():
                    downlink = await queue.take()
                if downlink is None:
                    return
                yield downlink
        finally:
            listener.cancel()
            if self._queues.get(subscriber) is queue:
                del self._queues[subscriber]
                self._protocol.call_broke(subscriber)
                self._step()

    async def _listen(
        self, call: Call[link_pb2.Uplink], subscriber: Subscriber, queue: DownlinkQueue
    ) -> None:
        try:
            while (uplink := await call.read()) is not None and self._queues.get(subscriber) is queue:
                self._protocol.hear(subscriber, uplink, self._clock())
                self._step()
            # A broken connection, too, reads as the end of the stream. One on datagrams says goodbye instead.
            if self._queues.get(subscriber) is queue and not subscriber.on_datagrams:
                self._protocol.unsubscribe(subscriber, "it closed its side")
        except grpc.aio.BaseError:
            return
        except Exception as error:  # it becomes the call's status
            self._protocol.unsubscribe(subscriber, str(error), error)
        self._step()

    def _expel(self, subscriber: Subscriber, refusal: Refusal) -> None:
        self._protocol.unsubscribe(subscriber, str(refusal), refusal)
        self._step()

    def _log_joining(self, subscriber: Subscriber) -> None:
        event("receiver joined", name=subscriber.name, receivers=len(self._protocol.registry.by_name))
        if subscriber.lacks_model:
            cause = "give both ends the same --model, or the same release"
            event("receiver lacks the model", logging.ERROR, name=subscriber.name, cause=cause)


def _name(first: link_pb2.Uplink, identity: Identity) -> str:
    if not first.HasField("hello"):
        raise ValueError("the first message must hold a hello")
    name = first.hello.name or identity.name
    if not first.hello.name and (name == ANY_NAME or identity.role is not Role.RECEIVER):
        name = f"receiver-{first.hello.instance & 0xFFFFFFFF:08x}"
    identity.require_name(checked_name("name", name))
    return name
