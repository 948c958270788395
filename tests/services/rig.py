"""Real services on loopback, in this process or as children."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from threading import Thread

import grpc
import numpy as np
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from roadcast.backports import timeout
from roadcast.client import AsyncClient, Credentials
from roadcast.codec import Codec
from roadcast.radio import Link
from roadcast.service.access import Access
from roadcast.service.host import Ports, hosted
from roadcast.service.receiver import Receiver, Upstream
from roadcast.service.sender import Sender, Settings
from roadcast.v1 import link_pb2, link_pb2_grpc

PATIENCE_S = 120
ROOMY_MS = 30_000.0
"""A deadline that holds on any machine."""
COMMAND = (sys.executable, "-m", "roadcast.cli")


shared_codec = cache(Codec.load)


def picture(seed=0, width=160, height=96):
    """Smooth colours that differ with the seed."""
    y, x = np.mgrid[:height, :width]
    phases = np.random.default_rng(seed).uniform(0, 6.3, 3)
    return np.dstack([128 + 90 * np.sin(x / 17 + y / 23 + phase) for phase in phases]).astype(np.uint8)


async def until(check):
    async with timeout(PATIENCE_S):
        while not (result := await value if asyncio.iscoroutine(value := check()) else value):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return result


async def take(stream):
    async with timeout(PATIENCE_S):
        return await anext(stream)


def samples(text):
    families = text_string_to_metric_families(text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


@dataclass
class Running:
    service: object
    address: str
    http: str
    client: AsyncClient
    stack: AsyncExitStack

    async def stop(self):
        await self.stack.aclose()

    def metrics(self):
        return samples(generate_latest(self.service.registry).decode())

    async def names(self):
        return sorted(each.name for each in (await self.client.sender_status()).receivers)

    async def has(self, *names):
        return await self.names() == sorted(names)


class Rig:
    def __init__(self, stack):
        self._stack = stack

    async def sender(
        self, link=None, settings=None, *, listen="127.0.0.1:0", access=None, calling=None, **more
    ):
        codec = more.pop("codec", None) or shared_codec()
        service = Sender(codec, link or Link(direct=True), settings or Settings(deadline_ms=ROOMY_MS), **more)
        return await self._host(service, listen, access, calling)

    async def receiver(
        self, sender, name="car", sinr=25.0, *, detector=None, streams=(), credentials=None, wait=True, **more
    ):
        address, datagrams = getattr(sender, "address", sender), more.pop("datagrams", True)
        upstream = Upstream(address, credentials or Credentials(), name, streams, datagrams)
        access, calling = more.pop("access", None), more.pop("calling", None)
        service = Receiver(more.pop("codec", None) or shared_codec(), detector, upstream, sinr, **more)
        running = await self._host(service, "127.0.0.1:0", access, calling)
        await running.client.receiver_status()  # connected now, so a watch starts ahead of any frame
        if wait:
            await until(lambda: running.metrics()["roadcast_receiver_subscribed",])
        return running

    async def _host(self, service, listen, access, calling):
        stack = await self._stack.enter_async_context(AsyncExitStack())
        ports = await stack.enter_async_context(
            hosted(service, Ports(listen, "127.0.0.1:0", access or Access()))
        )
        client = await self._stack.enter_async_context(
            AsyncClient(ports.listen, calling, timeout_s=PATIENCE_S)
        )
        return Running(service, ports.listen, ports.http, client, stack)


@asynccontextmanager
async def rig():
    async with AsyncExitStack() as stack:
        yield Rig(stack)


@asynccontextmanager
async def subscriber(address, name, *, sinr_db=25.0, instance=1, credentials=None, heartbeat=True):
    """A bare subscription that reads only when the test does. Yields the call and a way to speak on it."""
    credentials = credentials or Credentials()
    report = link_pb2.Report(sinr_db=sinr_db)
    said = asyncio.Queue()
    said.put_nowait(link_pb2.Uplink(hello=link_pb2.Hello(name=name, instance=instance), report=report))

    async def uplink():
        while True:
            try:
                async with timeout(0.2 if heartbeat else None):
                    message = await said.get()
            except TimeoutError:
                message = link_pb2.Uplink(report=report)
            yield message

    async with credentials.aio_channel(address) as channel:
        call = link_pb2_grpc.LinkStub(channel).Subscribe(uplink(), metadata=credentials.metadata)
        assert (await call.read()).HasField("welcome")
        yield call, said.put_nowait


async def status_of(awaitable):
    try:
        await awaitable
    except grpc.aio.AioRpcError as error:
        return error.code(), error.details()
    raise AssertionError("the call succeeded")


def run(*arguments, **env):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | env, timeout=400
    )


class Child:
    """A service started by its own command line."""

    def __init__(self, *arguments, **env):
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, arguments), "--log-json"],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | env,
        )
        self.log, self._events = [], SimpleQueue()
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stderr:
            self.log.append(line)
            self._events.put(line)
        self._events.put(None)

    def wait_for(self, name):
        give_up_s = time.monotonic() + 3 * PATIENCE_S
        while line := self._events.get(timeout=max(give_up_s - time.monotonic(), 0)):
            if line.startswith("{") and (event := json.loads(line))["event"] == name:
                return event
        raise AssertionError(f"it ended before {name!r}: {''.join(self.log)}")

    def stop(self):
        self.process.terminate()
        status = self.process.wait(PATIENCE_S)
        self._reader.join()
        return status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        self.process.stderr.close()
