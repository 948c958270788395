"""Serves a class's methods as a gRPC service, behind one check of credentials, rate and input.

Every method is registered as if it took a stream, which is the same on the wire. That way a request is read
only after its caller is known, and a stranger cannot make the service hold a large message.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from prometheus_client import CollectorRegistry, Counter

from roadcast.client.wire import Bulky, pack, unpack
from roadcast.service.access import Access, Identity, Role
from roadcast.service.limits import RateLimit, Refusal
from roadcast.service.logs import event
from roadcast.v1 import sender_pb2

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
Context = grpc.aio.ServicerContext[bytes, bytes]
_MAX_RATE_LIMITS = 4096
_REFUSALS_LOGGED_PER_S = 10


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
    _context: Context
    _parse: Callable[[bytes], R]

    async def read(self) -> R | None:
        """The next request, or None once the caller has closed its side."""
        wire = await self._context.read()
        if not isinstance(wire, bytes):
            return None
        self.rate.spend()
        try:
            return self._parse(wire)
        except DecodeError:
            raise ValueError("the request is not a valid message of this method") from None

    async def request(self) -> R:
        if (request := await self.read()) is None:
            raise ValueError("the call holds no request")
        return request

    async def confirm(self) -> None:
        """Tells the caller of a stream that it will miss nothing from now on."""
        await self._context.send_initial_metadata(())


class Gate:
    def __init__(self, access: Access, registry: CollectorRegistry) -> None:
        self._access = access
        self._rates: dict[tuple[Identity, str], RateLimit] = {}
        self._log_rate = RateLimit(_REFUSALS_LOGGED_PER_S)
        self._refused = Counter(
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
        parse = (lambda wire: unpack(kind, wire)) if kind is sender_pb2.Frame else kind.FromString

        async def answer(_: object, context: Context) -> bytes:
            async with self._statuses(name, context):
                return _serialised(await method(self._admit(context, roles, parse)))

        async def stream(_: object, context: Context) -> None:
            async with (
                self._statuses(name, context),
                aclosing(method(self._admit(context, roles, parse))) as out,
            ):
                async for message in out:
                    await context.write(_serialised(message))

        behaviour: Callable[[Any, Any], Awaitable[Any]] = stream if streams else answer
        register = grpc.stream_stream_rpc_method_handler if streams else grpc.stream_unary_rpc_method_handler
        return register(behaviour)

    def _admit(self, context: Context, roles: tuple[Role, ...], parse: Callable[[bytes], R]) -> Call[R]:
        metadata: dict[str, Any] = dict(iter(context.invocation_metadata() or ()))
        names = context.auth_context().get("x509_common_name", ()) if self._access.client_ca else ()
        common_name = next((name.decode(errors="replace") for name in names), None)
        identity = self._access.identify(metadata.get("authorization"), common_name)
        identity.require(*roles)
        caller = identity, context.peer().rpartition(":")[0]
        if caller not in self._rates and len(self._rates) >= _MAX_RATE_LIMITS:
            del self._rates[next(iter(self._rates))]
        return Call(identity, self._rates.setdefault(caller, RateLimit()), context, parse)

    @asynccontextmanager
    async def _statuses(self, method: str, context: Context) -> AsyncIterator[None]:
        try:
            yield
            return
        except Refusal as refusal:
            code, cause = refusal.code, str(refusal)
        except ValueError as error:
            code, cause = grpc.StatusCode.INVALID_ARGUMENT, str(error)
        except grpc.aio.InternalError:  # the caller went away in the middle of a write
            return
        except Exception:
            logging.getLogger(__name__).exception("%s failed", method)
            code, cause = grpc.StatusCode.INTERNAL, "the service failed; its log has the cause"
        self._refused.labels(method, code.name).inc()
        if self._log_rate.take():
            event("refused", logging.WARNING, method=method, peer=context.peer(), code=code.name, cause=cause)
        await context.abort(code, cause[:1000])


def _serialised(message: Any) -> bytes:
    if isinstance(message, bytes):
        return message
    return pack(message) if isinstance(message, Bulky) else bytes(message.SerializeToString())
