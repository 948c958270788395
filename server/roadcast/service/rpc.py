"""Serves a class's methods as a gRPC service, behind one check of credentials, rate and input.

Every method is registered as if it took a stream, which is the same on the wire. That way a request is read
only after its caller is known, and a stranger cannot make the service hold a large message.
"""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import grpc
import prometheus_client
from cryptography import x509
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError

from roadcast.backports import timeout
from roadcast.client import shared_memory
from roadcast.client.clock import monotonic_ms
from roadcast.client.shared_memory import SharedBuffer
from roadcast.client.wire import ZeroCopyMessage, pack, unpack
from roadcast.service.access import Access, Identity, Proof, Role
from roadcast.service.limits import MAX_STREAMS, RateLimit, Refusal
from roadcast.service.logs import event
from roadcast.v1 import sender_pb2, session_pb2

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
Context = grpc.aio.ServicerContext[bytes, bytes]
OnWithdrawal = Callable[[Callable[[Refusal], object]], Callable[[], object]]
_MAX_RATE_LIMITS = 4096
"""Twice the most receivers. Past it the oldest caller's is forgotten."""
_REFUSALS_LOGGED_PER_S = 10
_MAX_CAUSE_CHARACTERS = 1000
"""A cause travels as metadata, of which gRPC's clients take 8 KB."""
_KEEP_BUFFER_S = 2.0
"""Longer than between a camera's frames. A caller that has gone leaves its memory here this long."""
_CLOCK_ID = secrets.randbits(64)


def instant() -> session_pb2.Instant:
    """Now, on this process's clock."""
    return session_pb2.Instant(clock=_CLOCK_ID, ms=monotonic_ms())


@contextmanager
def blaming_caller() -> Iterator[None]:
    """For checks of a request. Anywhere else a ValueError is the service's fault, and is logged as such."""
    try:
        yield
    except ValueError as error:
        raise _invalid(str(error)) from None


def allow(*roles: Role) -> Callable[[F], F]:
    """Every method must name who may call it, besides an operator."""

    def mark(method: F) -> F:
        method.roles = roles  # type: ignore[attr-defined]
        return method

    return mark


@dataclass
class Call(Generic[R]):
    """One call in progress. A method takes it and returns an answer, or yields messages or their bytes."""

    identity: Identity
    rate: RateLimit
    connection: str
    """The caller's address and port."""
    is_connected: Callable[[str], bool]
    """Whether a connection has a call open."""
    on_withdrawal: OnWithdrawal
    """The call itself ends when its credential is withdrawn. This is for what outlives the call."""
    _context: Context
    _attach: Callable[[], SharedBuffer | None]
    _parse: Callable[[bytes], R]

    async def read(self) -> R | None:
        """The next request, or None once the caller has closed its side."""
        wire = await self._context.read()
        if not isinstance(wire, bytes):
            return None
        self.rate.spend()
        try:
            request: Any = self._parse(wire)
        except DecodeError:
            raise _invalid("the request is not a valid message of this method") from None
        received: R = self._received_frame(request) if isinstance(request, ZeroCopyMessage) else request
        return received

    async def request(self) -> R:
        if (request := await self.read()) is None:
            raise _invalid("the call holds no request")
        return request

    async def confirm(self) -> None:
        """Tells the caller of a stream that it will miss nothing from now on."""
        await self._context.send_initial_metadata(())

    def serialise(self, answer: Any) -> bytes:
        if not isinstance(answer, ZeroCopyMessage):
            return answer if isinstance(answer, bytes) else bytes(answer.SerializeToString())
        picture, data = answer.message, answer.data
        picture.sent_at.CopyFrom(instant())
        picture.in_shared_memory = False
        if len(data) >= shared_memory.MIN_BYTES and self._buffer:
            self._buffer.write(data)
            picture.in_shared_memory, data = True, b""
        return pack(ZeroCopyMessage(picture, data))

    @cached_property
    def _buffer(self) -> SharedBuffer | None:
        return self._attach()

    def _received_frame(self, request: ZeroCopyMessage[sender_pb2.Frame]) -> Any:
        """With its pixels in hand, and its age as of now."""
        frame, data = request.message, request.data
        if frame.in_shared_memory:
            if not self._buffer:
                raise Refusal(
                    grpc.StatusCode.FAILED_PRECONDITION,
                    "the caller's shared memory is out of reach, so its frames must come in their messages",
                )
            data = self._buffer.read()
        if frame.sent_at.clock == _CLOCK_ID:
            frame.age_ms += max(0.0, monotonic_ms() - frame.sent_at.ms)
        return ZeroCopyMessage(frame, data)


class _RecentBuffers:
    """A camera names the same buffer in each call, and mapping it anew would double the cost of its copy."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[SharedBuffer, asyncio.TimerHandle]] = {}

    def attach(self, handle: str) -> SharedBuffer | None:
        buffer, expiry = self._kept.pop(handle, None) or (SharedBuffer.attach(handle), None)
        if expiry:
            expiry.cancel()
        if buffer and len(self._kept) < MAX_STREAMS:
            self._kept[handle] = (
                buffer,
                asyncio.get_running_loop().call_later(_KEEP_BUFFER_S, self._kept.pop, handle),
            )
        return buffer


class Dispatcher:
    """Admits each call, runs its method, and turns what that raises into a status."""

    def __init__(self, access: Access, registry: prometheus_client.CollectorRegistry) -> None:
        self._access = access
        self._rates: dict[tuple[Identity, str], RateLimit] = {}
        self._buffers = _RecentBuffers()
        self._log_rate = RateLimit(_REFUSALS_LOGGED_PER_S)
        self._open_calls: Counter[str] = Counter()
        self._refused = prometheus_client.Counter(
            "roadcast_refused_calls", "Calls that ended in an error.", ["method", "code"], registry=registry
        )

    def handler(self, service: ServiceDescriptor, servicer: object) -> grpc.GenericRpcHandler:
        proto = descriptor_pb2.ServiceDescriptorProto()
        service.CopyToProto(proto)
        handlers = {
            each.name: self._method(service.methods_by_name[each.name], each.server_streaming, servicer)
            for each in proto.method
        }
        return grpc.method_handlers_generic_handler(service.full_name, handlers)

    def _method(self, descriptor: MethodDescriptor, streams: bool, servicer: object) -> Any:
        name = descriptor.name
        method = getattr(servicer, name)
        roles = method.roles
        kind: Any = message_factory.GetMessageClass(descriptor.input_type)
        parse = partial(unpack, kind) if kind is sender_pb2.Frame else kind.FromString

        async def answer(_: object, context: Context) -> bytes:
            async with self._statuses(name, context), self._admitted(context, roles, parse) as call:
                return call.serialise(await method(call))

        async def stream(_: object, context: Context) -> None:
            async with (
                self._statuses(name, context),
                self._admitted(context, roles, parse) as call,
                aclosing(method(call)) as answers,
            ):
                async for each in answers:
                    await context.write(call.serialise(each))

        behaviour: Callable[[Any, Any], Awaitable[Any]] = stream if streams else answer
        register = grpc.stream_stream_rpc_method_handler if streams else grpc.stream_unary_rpc_method_handler
        return register(behaviour)

    @asynccontextmanager
    async def _admitted(
        self, context: Context, roles: tuple[Role, ...], parse: Callable[[bytes], R]
    ) -> AsyncIterator[Call[R]]:
        metadata: dict[str, Any] = dict(iter(context.invocation_metadata() or ()))
        shown = context.auth_context().get("x509_pem_cert", ()) if self._access.client_ca else ()
        proof = Proof(metadata.get("authorization"), next(map(x509.load_pem_x509_certificate, shown), None))
        identity = self._access.identify(proof)
        identity.require(*roles)
        connection = context.peer()
        caller = identity, connection.rpartition(":")[0]
        if caller not in self._rates and len(self._rates) >= _MAX_RATE_LIMITS:
            del self._rates[next(iter(self._rates))]
        rate = self._rates.setdefault(caller, RateLimit())
        attach = partial(self._buffers.attach, metadata.get(shared_memory.METADATA_KEY, ""))
        on_withdrawal = partial(self._access.on_withdrawal, proof, identity)
        self._open_calls[connection] += 1
        try:
            async with _until_withdrawn(on_withdrawal):
                is_connected = self._open_calls.__contains__
                yield Call(identity, rate, connection, is_connected, on_withdrawal, context, attach, parse)
        finally:
            self._open_calls[connection] -= 1
            if not self._open_calls[connection]:
                del self._open_calls[connection]

    @asynccontextmanager
    async def _statuses(self, method: str, context: Context) -> AsyncIterator[None]:
        try:
            yield
            return
        except Refusal as refusal:
            code, cause = refusal.code, str(refusal)
        except grpc.aio.InternalError:  # the caller went away in the middle of a write
            return
        except Exception:
            logging.getLogger(__name__).exception("%s failed", method)
            code, cause = grpc.StatusCode.INTERNAL, "the service failed; its log has the cause"
        self._refused.labels(method, code.name).inc()
        if self._log_rate.take():
            event("refused", logging.WARNING, method=method, peer=context.peer(), code=code.name, cause=cause)
        await context.abort(code, cause[:_MAX_CAUSE_CHARACTERS])


@asynccontextmanager
async def _until_withdrawn(on_withdrawal: OnWithdrawal) -> AsyncIterator[None]:
    refusals: list[Refusal] = []

    def end(refusal: Refusal) -> None:
        refusals.append(refusal)
        scope.reschedule(0)

    cancel = on_withdrawal(end)
    try:
        async with timeout(None) as scope:
            yield
    except TimeoutError:
        if refusals:
            raise refusals[0] from None
        raise
    finally:
        cancel()


def _invalid(cause: str) -> Refusal:
    return Refusal(grpc.StatusCode.INVALID_ARGUMENT, cause)
