"""A service's HTTP port, under the same TLS and credentials as its gRPC port."""

import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler
from cryptography import x509
from prometheus_client import CollectorRegistry, generate_latest

from roadcast.client.connection import is_loopback, split_address
from roadcast.service.access import Access, Proof, Role
from roadcast.service.limits import Refusal
from roadcast.service.rpc import allow

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def public(handler: Handler) -> Handler:
    """Needs no token. For answers that are the same for everyone."""
    handler.public = True  # type: ignore[attr-defined]
    return handler


def guarded(access: Access, *, any_host: bool = False) -> web.Application:
    """A route is for operators alone, unless its handler is marked with `allow` or `public`."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if access.is_open and not any_host:
            _check_host(request.url.host or "", access)
        if getattr(request.match_info.handler, "public", False):
            return await handler(request)
        _check_site(request)
        tls = request.get_extra_info("ssl_object")
        shown = tls.getpeercert(binary_form=True) if tls else None
        proof = Proof(
            request.headers.get("Authorization"), x509.load_der_x509_certificate(shown) if shown else None
        )
        try:
            identity = access.identify(proof)
            identity.require(*getattr(request.match_info.handler, "roles", ()))
            return await handler(request)
        except Refusal as refusal:
            if refusal.code is grpc.StatusCode.UNAUTHENTICATED:
                raise web.HTTPUnauthorized(
                    text=f"{refusal}\n", headers={"WWW-Authenticate": "Bearer"}
                ) from None
            raise web.HTTPForbidden(text=f"{refusal}\n") from None

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    @public
    async def alive(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    app.router.add_get("/healthz", alive)
    return app


def application(access: Access, registry: CollectorRegistry) -> web.Application:
    """Metrics hold no pictures, so under `--insecure` Prometheus may ask for them by any name."""

    @allow(Role.MONITOR, Role.VIEWER)
    async def metrics(request: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = guarded(access, any_host=access.insecure)
    app.router.add_get("/metrics", metrics)
    return app


def _check_host(host: str, access: Access) -> None:
    """A web site can point its own name at this port, and then read it as its own. It cannot own a number."""
    if is_loopback(host):
        return
    if not access.insecure:
        raise web.HTTPForbidden(text="this port answers only to localhost\n")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        raise web.HTTPForbidden(
            text="without credentials, this port answers only to localhost or an IP address\n"
        ) from None


def _check_site(request: web.Request) -> None:
    """A browser lends its place on loopback, and its certificate, to every site that it has open."""
    origin = request.headers.get("Origin")
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") or (
        origin is not None and origin.partition("://")[2] != request.host
    ):
        raise web.HTTPForbidden(text="another site may not call this port\n")


@asynccontextmanager
async def serving(app: web.Application, address: str, access: Access) -> AsyncIterator[int]:
    """Yields the port."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(address), ssl_context=access.ssl_context()).start()
        except OSError as error:
            raise OSError(f"cannot listen on {address} for HTTP: {error.strerror}") from None
        yield int(runner.addresses[0][1])
    finally:
        await runner.cleanup()
