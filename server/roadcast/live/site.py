"""The page's HTTP routes."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from roadcast.client import NotAllowed, RoadcastError
from roadcast.live.controls import Change, Controls
from roadcast.live.feed import Feed
from roadcast.live.fleet import Fleet
from roadcast.service.access import Access, Role
from roadcast.service.expiry import report_expiry
from roadcast.service.rpc import allow
from roadcast.service.tasks import alongside
from roadcast.service.web import guarded, public, serving

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@asynccontextmanager
async def live_page(
    fleet: Fleet, address: str, access: Access, controls: Controls | None = None
) -> AsyncIterator[str]:
    """Yields the page's URL. It has sliders only if there are `controls`."""
    access.check(address, calling=fleet.credentials)
    fleet.check()
    boxed, plain = Feed(fleet, boxes=True), Feed(fleet, boxes=False)

    @allow(Role.VIEWER)
    async def news(request: web.Request) -> web.Response:
        try:
            after = int(request.query.get("after", "0"))
        except ValueError:
            raise web.HTTPBadRequest(text="after must be a whole number\n") from None
        feed = plain if request.query.get("boxes") == "false" else boxed
        found = await feed.news(after, request.query.get("stream", ""))
        return web.json_response(found | {"controls": controls.describe() if controls else None})

    app = guarded(access)
    app.router.add_get("/news", news)
    if controls:
        app.router.add_post("/settings", _settings(controls))
    for file in (files(__package__) / "static").iterdir():
        handler = _fixed(file.read_bytes(), _TYPES[file.name.rpartition(".")[2]])
        app.router.add_get("/" + file.name.removesuffix("index.html"), handler)
    expiry = report_expiry(partial(access.certificates, fleet.credentials))
    async with (
        alongside(boxed.run(), plain.run(), expiry, access.follow()),
        serving(app, address, access) as port,
    ):
        yield f"{'https' if access.cert else 'http'}://{address.rpartition(':')[0]}:{port}/"


def _fixed(body: bytes, content_type: str) -> Handler:
    """Public, since a browser cannot show a token until the page has asked for one."""

    @public
    async def serve(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    return serve


def _settings(controls: Controls) -> Handler:
    @allow()
    async def change(request: web.Request) -> web.Response:
        if request.content_type != "application/json":  # which no form on another site can send
            raise web.HTTPUnsupportedMediaType(text="send application/json\n")
        try:
            asked = Change(**json.loads(await request.read()))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"cannot use these settings: {error}\n") from None
        try:
            await controls.apply(asked)
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from None
        except NotAllowed as error:
            raise web.HTTPForbidden(text=f"the page's own credential is refused: {error}\n") from None
        except RoadcastError as error:
            raise web.HTTPBadGateway(text=f"{error}\n") from None
        return web.Response(status=204)

    return change
