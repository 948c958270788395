"""The blocking client, the examples in docs/reference/api.md, and what the SDK imports."""

import asyncio
import inspect
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from roadcast.client import AsyncClient, Client, Credentials, OverLimit, aio, blocking, watches
from roadcast.service import rpc
from roadcast.v1 import pictures_pb2, sender_pb2
from tests.services.rig import PATIENCE_S, picture, rig, take, until

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/api.md").read_text(), re.DOTALL
)


def test_the_two_clients_take_the_same_arguments():
    def public(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        return {
            name: inspect.signature(each).parameters for name, each in methods if not name.startswith("_")
        }

    assert public(Client) == public(AsyncClient)


def test_the_sdk_imports_nothing_heavy():
    heavy = "onnxruntime", "torch", "PIL", "cv2", "numba", "typer", "roadcast.service"
    script = f"import sys, roadcast.client; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-W", "error", "-c", script], text=True) == "[]\n"


def test_mistakes_are_caught_before_anything_is_sent():
    with pytest.raises(ValueError, match="HOST:PORT"):
        Client("localhost")
    with pytest.raises(ValueError, match="together"):
        Credentials(cert="client.pem")
    with Client() as client, pytest.raises(OverLimit, match="pixels"):
        client.publish(np.zeros((4000, 4000, 3), np.uint8))


async def test_a_blocking_watch_misses_nothing_after_it_returns_and_leaves_no_thread():
    def threads_outside_pools():
        """A pool starts a thread whenever its others seem busy, and keeps it."""
        return sum(not each.name.startswith(("asyncio_", "roadcast-")) for each in threading.enumerate())

    def script():
        with Client(sender.address, timeout_s=PATIENCE_S) as camera, Client(receiver.address) as viewer:
            pictures, outcomes = viewer.watch(), camera.outcomes()
            viewer.watch()
            receipt = camera.publish(picture(), depth=2)
            assert next(pictures).frame == next(outcomes).receipt.frame == receipt.frame

    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender)
        threads = threads_outside_pools()
        await asyncio.to_thread(script)
        await until(lambda: threads_outside_pools() <= threads)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
async def test_the_documented_examples_run(example, monkeypatch, capsys):
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender)
        for module in (aio, blocking):
            monkeypatch.setattr(module, "SENDER_ADDRESS", sender.address)
            monkeypatch.setattr(module, "RECEIVER_ADDRESS", receiver.address)
        given = {"frame": picture(), "frames": [picture(), picture()]}
        running = asyncio.create_task(asyncio.to_thread(exec, example, given))
        while not (await asyncio.wait([running], timeout=0.2))[0]:
            await sender.client.publish(picture(), stream="other", depth=1)
        await running
    assert capsys.readouterr().out


@pytest.mark.parametrize("awaited", [False, True])
async def test_an_async_watch_misses_nothing_however_slowly_it_is_confirmed(awaited, monkeypatch):
    request = rpc.Call.request

    async def slow_to_start_a_watch(call):
        found = await request(call)
        if isinstance(found, pictures_pb2.WatchRequest | sender_pb2.OutcomesRequest):
            await asyncio.sleep(0.5)
        return found

    monkeypatch.setattr(rpc.Call, "request", slow_to_start_a_watch)
    monkeypatch.setattr(watches, "_CONFIRMATION_S", 0 if awaited else PATIENCE_S)
    async with rig() as live:
        sender = await live.sender()
        receiver = await live.receiver(sender)
        pictures, outcomes = receiver.client.watch(), sender.client.outcomes()
        if awaited:
            pictures, outcomes = await pictures, await outcomes
        receipt = await sender.client.publish(picture(), depth=1)
        assert (await take(pictures)).frame == (await take(outcomes)).receipt.frame == receipt.frame


async def test_a_watch_that_is_closed_unread_is_ended_at_the_service():
    async with rig() as live:
        receiver = await live.receiver(await live.sender())
        async with receiver.client.watch():
            assert receiver.metrics()["roadcast_receiver_watchers",] == 1
        await until(lambda: not receiver.metrics()["roadcast_receiver_watchers",])
