"""A service's HTTP port, under the same TLS and credentials as its gRPC port."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, generate_latest

from roadcast.client.connection import is_loopback, split_address
from roadcast.server.access import Access, Role
from roadcast.server.limits import Refusal
from roadcast.server.rpc import allow


def application(access: Access, registry: CollectorRegistry) -> web.Application:
    """A route is for operators alone, unless its handler is marked with `allow`."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # A web page can point its own name at 127.0.0.1, and then read what an open port serves.
        if access.is_open and not access.insecure and not is_loopback(request.url.host or ""):
            raise web.HTTPForbidden(text="this port answers only to localhost\n")
        subject = (request.get_extra_info("peercert") or {}).get("subject", ())
        common_name = next((value for part in subject for key, value in part if key == "commonName"), None)
        try:
            identity = access.identify(request.headers.get("Authorization"), common_name)
            identity.require(*getattr(request.match_info.handler, "roles", ()))
            return await handler(request)
        except Refusal as refusal:
            if refusal.code is grpc.StatusCode.UNAUTHENTICATED:
                raise web.HTTPUnauthorized(
                    text=f"{refusal}\n", headers={"WWW-Authenticate": "Bearer"}
                ) from None
            raise web.HTTPForbidden(text=f"{refusal}\n") from None

    @allow(Role.MONITOR, Role.VIEWER)
    async def metrics(request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = web.Application(middlewares=[guard])
    app.router.add_get("/metrics", metrics)
    return app


@asynccontextmanager
async def serving(app: web.Application, address: str, access: Access) -> AsyncIterator[int]:
    """Yields the port."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(address), ssl_context=access.ssl_context).start()
        except OSError as error:
            raise OSError(f"cannot listen on {address} for HTTP: {error.strerror}") from None
        yield int(runner.addresses[0][1])
    finally:
        await runner.cleanup()
