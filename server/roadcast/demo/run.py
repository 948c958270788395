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
from roadcast.demo.process import Process, started
from roadcast.demo.record import Record
from roadcast.demo.setup import Setup, find_parts
from roadcast.demo.view import live_table
from roadcast.live import Change, Fleet, live_page
from roadcast.service.access import Access
from roadcast.service.signals import on_stop_signal
from roadcast.service.tasks import alongside

T = TypeVar("T")
_SUBSCRIBE_S = 60.0
_POLL_S = 0.05
_REDRAW_S = 0.25


async def run_demo(setup: Setup, console: Console) -> dict[str, Any]:
    """The summary. Ctrl-C or SIGTERM ends the playing early, and still gives one."""
    record = Record(setup, find_parts(setup))
    for line in record.parts.missing:
        console.print(line, style="yellow", soft_wrap=True)
    console.print("Starting the sender and its receivers (the first start compiles the codec)")

    async with AsyncExitStack() as clients, AsyncExitStack() as listeners, AsyncExitStack() as services:
        sender, receivers = await _start(record, services)
        to_sender = await clients.enter_async_context(AsyncClient(sender.address))
        jobs = [_listen(to_sender.outcomes(), record.add)]
        for seat, receiver in zip(record.seats.values(), receivers, strict=True):
            client = await clients.enter_async_context(AsyncClient(receiver.address))
            jobs.append(_listen(client.watch(encoding="none"), seat.see))
        tasks = await listeners.enter_async_context(alongside(*jobs))
        await _until_subscribed(to_sender, setup.receivers)
        console.print(f"Sender at {sender.address}, metrics at http://{sender.http}/metrics")
        await _serve_page(
            record, Fleet(sender.address, [each.address for each in receivers]), services, console
        )

        with Live(live_table(record), console=console, auto_refresh=False) as live:
            async with alongside(_redraw(live, record)):
                await _play(record, to_sender)
                while len(record.receipts) < record.published and not tasks[0].done():  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_S)
                # Each service drains as it stops, and its stream ends after the last picture.
                await services.aclose()
                await asyncio.wait(tasks)
            live.update(live_table(record), refresh=True)
    console.line()
    return record.summary()


async def _start(record: Record, stack: AsyncExitStack) -> tuple[Process, list[Process]]:
    setup, report = record.setup, record.errors.append
    common = {"scenario": setup.scenario, "model": setup.model, "provider": setup.provider}
    choices = {
        "policy": setup.policy,
        "depth": setup.depth,
        "deadline-ms": setup.deadline_ms,
        "flows": setup.flows,
    }
    sender = await stack.enter_async_context(
        started("sender", {**common, **choices, "link": setup.link, "seed": setup.seed}, report)
    )
    common |= {"sender": sender.address, "detector": record.parts.detector}
    starts = (
        stack.enter_async_context(
            started("receiver", {**common, "name": name, "seed": setup.seed + number}, report)
        )
        for number, name in enumerate(record.seats, 1)
    )
    async with alongside(*starts) as tasks:
        return sender, [await task for task in tasks]


async def _serve_page(record: Record, fleet: Fleet, stack: AsyncExitStack, console: Console) -> None:
    async def adjust(change: Change) -> None:
        record.adjusted = True
        await fleet.apply(change)

    url = await stack.enter_async_context(live_page(fleet, record.setup.http, Access(), adjust))
    console.print(f"Live page at {url}" + ("" if record.setup.open_page else " (--open opens it)"))
    if record.setup.open_page:  # in a thread of its own, as some browsers do not return until they close
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


async def _until_subscribed(sender: AsyncClient, receivers: int) -> None:
    for _ in range(round(_SUBSCRIBE_S / _POLL_S)):
        if len((await sender.sender_status()).receivers) >= receivers:
            return
        await asyncio.sleep(_POLL_S)
    raise TimeoutError(f"the receivers did not all subscribe within {_SUBSCRIBE_S:g} s")


async def _play(record: Record, sender: AsyncClient) -> None:
    stop = threading.Event()
    with on_stop_signal(stop.set), closing(record.parts.play(stop)) as frames:
        while record.published != record.setup.frames:
            if (frame := await asyncio.to_thread(next, frames, None)) is None:
                break
            await sender.publish(frame.rgb, predict=record.setup.predict)
            record.published += 1


async def _listen(items: AsyncIterator[T], take: Callable[[T], None]) -> None:
    with suppress(RoadcastError):  # the process's own end is reported, and its frames count as missed
        async for item in items:
            take(item)


async def _redraw(live: Live, record: Record) -> None:
    while True:
        await asyncio.sleep(_REDRAW_S)
        live.update(live_table(record), refresh=True)
