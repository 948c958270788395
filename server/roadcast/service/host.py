"""Puts a service on its ports, with health and reflection, and takes it off them in good order."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry

from roadcast.client.connection import SERVER_OPTIONS, split_address
from roadcast.codec.jit import telling_of_compiling
from roadcast.service import tuning, web
from roadcast.service.access import Access
from roadcast.service.logs import event
from roadcast.service.rpc import Gate

_GRACE_S = 2.0


class Service(Protocol):
    @property
    def registry(self) -> CollectorRegistry: ...

    @property
    def servicers(self) -> Mapping[ServiceDescriptor, object]: ...

    def running(self) -> AbstractAsyncContextManager[object]:
        """Entered before the service is called healthy. Leaving it drains, and ends the streams."""

    def describe(self) -> Mapping[str, object]:
        """For the log."""


@dataclass(frozen=True)
class Ports:
    listen: str
    http: str | None = None
    access: Access = field(default_factory=Access)

    def check(self) -> None:
        self.access.check(self.listen, *([self.http] if self.http else []))


@asynccontextmanager
async def hosted(service: Service, ports: Ports) -> AsyncIterator[Ports]:
    """Yields the addresses in use, with any port 0 filled in."""
    ports.check()
    _check_free(ports.listen)
    server = grpc.aio.server(options=SERVER_OPTIONS)
    gate = Gate(ports.access, service.registry)
    server.add_generic_rpc_handlers([gate.handler(*each) for each in service.servicers.items()])
    names = [descriptor.full_name for descriptor in service.servicers]
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

    async with AsyncExitStack() as stack:
        http = None
        if ports.http:
            app = web.application(ports.access, service.registry)
            http = _at(
                ports.http, await stack.enter_async_context(web.serving(app, ports.http, ports.access))
            )
        tls = ports.access.grpc_credentials()
        try:
            port = (
                server.add_secure_port(ports.listen, tls) if tls else server.add_insecure_port(ports.listen)
            )
        except RuntimeError:
            raise OSError(f"cannot listen on {ports.listen}") from None
        stack.push_async_callback(server.stop, _GRACE_S)
        await stack.enter_async_context(service.running())
        for name in ("", *names):
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        await server.start()
        stack.push_async_callback(checks.enter_graceful_shutdown)
        yield Ports(_at(ports.listen, port), http, ports.access)


def run(make: Callable[[], Service], ports: Ports, *, until_stdin_closes: bool = False) -> None:
    """Serve until SIGTERM or SIGINT."""

    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        if until_stdin_closes:
            threading.Thread(target=_at_end_of_stdin, daemon=True).start()
        ports.check()
        service = make()
        tuning.give_back_memory()
        async with hosted(service, ports) as bound:
            tuning.after_warm_up()
            security = {"tls": bool(ports.access.cert), "credentials": not ports.access.is_open}
            event("ready", listen=bound.listen, http=bound.http, **security, **service.describe())
            await stop.wait()
            event("draining")
        event("stopped")

    tuning.before_loading()
    with telling_of_compiling(lambda about: event("compiling", about=about)):
        asyncio.run(serve())


def _at_end_of_stdin() -> None:
    while os.read(0, 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _check_free(address: str) -> None:
    """gRPC would not say why, and is content if it can bind one of a name's several addresses."""
    try:
        for family, *_, place in socket.getaddrinfo(
            *split_address(address),
            type=socket.SOCK_STREAM,
            flags=socket.AI_ADDRCONFIG * (address[0].isalpha()),
        ):
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(place)
    except OSError as error:
        raise OSError(f"cannot listen on {address}: {error.strerror}") from None


def _at(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"
