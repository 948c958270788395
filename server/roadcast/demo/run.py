"""Starts the services, plays the source through them, and records what happens."""

import asyncio
import threading
import webbrowser
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, closing, suppress
from typing import Any, TypeVar

from rich.console import Console
from rich.live import Live

from roadcast.client import AsyncClient, RoadcastError
from roadcast.demo.link import lossy_link
from roadcast.demo.process import Process, started
from roadcast.demo.record import DemoRecord
from roadcast.demo.setup import Setup, find_inputs
from roadcast.demo.view import live_table
from roadcast.live import Controls, Fleet, live_page
from roadcast.service.access import Access
from roadcast.service.signals import on_stop_signal
from roadcast.service.tasks import alongside
from roadcast.transport.lossy import LossyLink

T = TypeVar("T")
_SUBSCRIBE_S = 60.0
"""It takes a moment; this only keeps a broken run from hanging."""
_POLL_S = 0.05
_REDRAW_S = 0.25


async def run_demo(setup: Setup, console: Console) -> dict[str, Any]:
    """The summary. Ctrl-C or SIGTERM ends the playing early, and still gives one."""
    record = DemoRecord(setup, find_inputs(setup))
    for line in record.inputs.missing:
        console.print(line, style="yellow", soft_wrap=True)
    console.print("Starting the sender and its receivers (the first start compiles the codec)")

    async with AsyncExitStack() as clients, AsyncExitStack() as listeners, AsyncExitStack() as services:
        sender, processes, link = await _start(record, services)
        to_sender = await clients.enter_async_context(AsyncClient(sender.address))
        jobs = [_listen(to_sender.outcomes(), record.add)]
        for receiver, process in zip(record.receivers.values(), processes, strict=True):
            client = await clients.enter_async_context(AsyncClient(process.address))
            jobs.append(_listen(client.watch(encoding="none"), receiver.add_picture))
        tasks = await listeners.enter_async_context(alongside(*jobs))
        await _until_subscribed(to_sender, setup.receivers)
        console.print(f"Sender at {sender.address}, metrics at http://{sender.http}/metrics")
        fleet = Fleet(sender.address, [each.address for each in processes])
        controls = Controls(fleet, link)
        url = await services.enter_async_context(live_page(fleet, setup.http, Access(), controls))
        _announce_page(url, setup, console)

        with Live(live_table(record), console=console, auto_refresh=False) as live:
            async with alongside(_redraw(live, record, to_sender)):
                await _play(record, to_sender)
                while len(record.receipts) < record.published and not tasks[0].done():  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_S)
            await _read_links(record, to_sender)
            # Each service drains as it stops, and its stream ends after the last picture.
            await services.aclose()
            await asyncio.wait(tasks)
            live.update(live_table(record), refresh=True)
    console.line()
    return record.summary(adjusted=controls.were_used)


async def _start(
    record: DemoRecord, stack: AsyncExitStack
) -> tuple[Process, list[Process], LossyLink | None]:
    setup, report = record.setup, record.errors.append
    scenario = None if setup.channel else setup.scenario
    common = {"scenario": scenario, "model": setup.model, "provider": setup.provider}
    choices = {
        "name": "lead",
        "link": "direct" if setup.channel else setup.link,
        "policy": setup.policy,
        "depth": setup.depth,
        "deadline-ms": record.inputs.deadline_ms,
        "flows": setup.flows,
        "seed": setup.seed,
    }
    links = await stack.enter_async_context(AsyncExitStack())  # so that the link outlasts both of its ends
    sender = await stack.enter_async_context(started("sender", common | choices, report))
    link, addresses = None, [sender.address] * setup.receivers
    if setup.channel:
        link, addresses = await links.enter_async_context(
            lossy_link(setup.channel, setup.seed, sender.address, setup.receivers)
        )
    common |= {"detector": record.inputs.detector}
    starts = (
        stack.enter_async_context(
            started(
                "receiver", common | {"name": name, "sender": address, "seed": setup.seed + number}, report
            )
        )
        for number, (name, address) in enumerate(zip(record.receivers, addresses, strict=True), 1)
    )
    async with alongside(*starts) as tasks:
        return sender, [await task for task in tasks], link


def _announce_page(url: str, setup: Setup, console: Console) -> None:
    console.print(f"Live page at {url}" + ("" if setup.open_page else " (--open opens it)"))
    if setup.open_page:  # in a thread of its own, as some browsers do not return until they close
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


async def _until_subscribed(sender: AsyncClient, receivers: int) -> None:
    for _ in range(round(_SUBSCRIBE_S / _POLL_S)):
        if len((await sender.sender_status()).receivers) >= receivers:
            return
        await asyncio.sleep(_POLL_S)
    raise TimeoutError(f"the receivers did not all subscribe within {_SUBSCRIBE_S:g} s")


async def _play(record: DemoRecord, sender: AsyncClient) -> None:
    stop = threading.Event()
    with on_stop_signal(stop.set), closing(record.inputs.play(stop)) as frames:
        while record.published != record.setup.frames:
            if (frame := await asyncio.to_thread(next, frames, None)) is None:
                break
            await sender.publish(frame.rgb, predict=record.setup.predict)
            record.published += 1


async def _listen(items: AsyncIterator[T], take: Callable[[T], None]) -> None:
    with suppress(RoadcastError):  # the process's own end is reported, and its frames count as missed
        async for item in items:
            take(item)


async def _read_links(record: DemoRecord, sender: AsyncClient) -> None:
    if record.setup.link != "emulated":
        with suppress(RoadcastError):  # as in `_listen`
            record.add_status(await sender.sender_status())


async def _redraw(live: Live, record: DemoRecord, sender: AsyncClient) -> None:
    while True:
        await asyncio.sleep(_REDRAW_S)
        await _read_links(record, sender)
        live.update(live_table(record), refresh=True)
