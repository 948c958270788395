"""`roadcast page`."""

from typing import Annotated

import typer

from roadcast.cli import options, services
from roadcast.cli.options import SERVING, option

app = typer.Typer()


@app.command()
def page(
    sender: options.SenderAddress = "127.0.0.1:50051",
    receiver: Annotated[
        list[str] | None,
        option("receiver", "May be repeated. By default 127.0.0.1:50052.", metavar="HOST:PORT"),
    ] = None,
    controls: Annotated[
        bool, option("controls", "Add sliders for the deadline and the link's conditions.")
    ] = False,
    http: Annotated[str, option("http", "For the page.", SERVING, metavar="HOST:PORT")] = "127.0.0.1:50150",
    tls_cert: services.TlsCert = None,
    tls_key: services.TlsKey = None,
    client_ca: services.ClientCa = None,
    tokens: services.Tokens = None,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
    config: options.Config = None,
    log_json: services.LogJson = False,
) -> None:
    """Serve a live page of a sender and its receivers."""
    options.no_thread_pools()
    import asyncio

    from roadcast.client.connection import RECEIVER_ADDRESS
    from roadcast.live import Controls, Fleet, live_page
    from roadcast.service.access import Access
    from roadcast.service.logs import event, start_logging
    from roadcast.service.signals import on_stop_signal

    start_logging(as_json=log_json)
    access = Access(tls_cert, tls_key, client_ca, tokens, insecure)
    credentials = options.credentials(ca, tls, cert, key, token_file, insecure)
    fleet = Fleet(sender, receiver or [RECEIVER_ADDRESS], credentials)

    async def serve() -> None:
        stop = asyncio.Event()
        with on_stop_signal(stop.set, reloads=access.has_files):
            async with live_page(fleet, http, access, Controls(fleet) if controls else None) as url:
                event("ready", service="page", url=url)
                await stop.wait()
        event("stopped")

    asyncio.run(serve())
