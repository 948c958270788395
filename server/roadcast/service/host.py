"""Puts a service on its ports, with health and reflection, and takes it off them in good order."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry

from roadcast.client.connection import SERVER_OPTIONS, Credentials, grpc_address, split_address
from roadcast.codec.jit import telling_of_compiling
from roadcast.service import session, tuning
from roadcast.service.access import Access
from roadcast.service.expiry import report_expiry
from roadcast.service.logs import event
from roadcast.service.rpc import Dispatcher
from roadcast.service.signals import on_stop_signal
from roadcast.service.tasks import alongside

_GRACE_S = 2.0
"""For callers to read the last of their streams, once the service has drained."""


class Service(Protocol):
    @property
    def registry(self) -> CollectorRegistry: ...

    @property
    def servicers(self) -> Mapping[ServiceDescriptor, object]: ...

    def running(self, ports: "Ports") -> AbstractAsyncContextManager[object]:
        """Entered before the service is called healthy. Leaving it drains, and ends the streams."""

    def describe(self) -> Mapping[str, object]:
        """For the log."""


@dataclass(frozen=True)
class Ports:
    listen: str
    http: str | None = None
    access: Access = field(default_factory=Access)

    def check(self, calling: Credentials | None = None) -> None:
        self.access.check(self.listen, *([self.http] if self.http else []), calling=calling)


@asynccontextmanager
async def hosted(service: Service, ports: Ports, calling: Credentials | None = None) -> AsyncIterator[Ports]:
    """Yields the addresses in use, with any port 0 filled in. `calling` is what the service shows others."""
    ports.check(calling)
    _check_free(ports.listen)
    server = grpc.aio.server(options=SERVER_OPTIONS)
    dispatcher, sessions = Dispatcher(ports.access, service.registry), session.Session()
    servicers = {**service.servicers, session.SERVICE: sessions}
    server.add_generic_rpc_handlers([dispatcher.handler(*each) for each in servicers.items()])
    names = [descriptor.full_name for descriptor in servicers]
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

    async with AsyncExitStack() as stack:
        http = None
        if ports.http:
            from roadcast.service import web  # aiohttp takes 8 MB or more, which `--http none` saves

            app = web.application(ports.access, service.registry)
            http = _at(
                ports.http, await stack.enter_async_context(web.serving(app, ports.http, ports.access))
            )
        tls = ports.access.grpc_credentials()
        try:
            listen = grpc_address(ports.listen)
            port = server.add_secure_port(listen, tls) if tls else server.add_insecure_port(listen)
        except RuntimeError:
            raise OSError(f"cannot listen on {ports.listen}") from None
        stack.push_async_callback(server.stop, _GRACE_S)
        stack.callback(sessions.close)
        expiry = report_expiry(partial(ports.access.certificates, calling), service.registry)
        await stack.enter_async_context(alongside(expiry, ports.access.follow()))
        bound = Ports(_at(ports.listen, port), http, ports.access)
        await stack.enter_async_context(service.running(bound))
        for name in ("", *names):
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        await server.start()
        stack.push_async_callback(checks.enter_graceful_shutdown)
        yield bound


def run(
    make: Callable[[], Service],
    ports: Ports,
    *,
    calling: Credentials | None = None,
    until_stdin_closes: bool = False,
) -> None:
    """Serve until SIGTERM or Ctrl-C."""

    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        with on_stop_signal(stop.set, reloads=ports.access.has_files or bool(calling and calling.uses_tls)):
            if until_stdin_closes:
                _follow_parent(lambda: loop.call_soon_threadsafe(stop.set))
            ports.check(calling)
            service = make()
            tuning.give_back_memory()
            async with hosted(service, ports, calling) as bound:
                tuning.after_warm_up()
                security = {"tls": bool(ports.access.cert), "credentials": not ports.access.is_open}
                event("ready", listen=bound.listen, http=bound.http, **security, **service.describe())
                await stop.wait()
                event("draining")
        event("stopped")

    tuning.before_loading()
    with telling_of_compiling(lambda about: event("compiling", about=about)):
        asyncio.run(serve())


def _follow_parent(stop: Callable[[], object]) -> None:
    """Calls `stop` at the end of standard input."""

    def wait() -> None:
        while os.read(0, 4096):
            pass
        with suppress(RuntimeError):  # the event loop has closed already
            stop()

    if not os.isatty(0):
        # A terminal sends Ctrl-C to the parent too, which then stops its children in its own order.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def _check_free(address: str) -> None:
    """gRPC would not say why, and is content if it can bind one of a name's several addresses."""
    try:
        for family, *_, place in socket.getaddrinfo(
            *split_address(address),
            type=socket.SOCK_STREAM,
            # A name counts only for the families that this machine has, as it does for gRPC.
            flags=socket.AI_ADDRCONFIG * (address[0].isalpha()),
        ):
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(place)
    except OSError as error:
        raise OSError(f"cannot listen on {address}: {error.strerror}") from None


def _at(address: str, port: int) -> str:
    return f"{address.rpartition(':')[0]}:{port}"
