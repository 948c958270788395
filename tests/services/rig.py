"""Real services on loopback, in this process or as children."""

import asyncio
import json
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from threading import Thread
from types import SimpleNamespace

import cv2
import grpc
import numpy as np
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from roadcast.backports import timeout
from roadcast.client import AsyncClient, Credentials
from roadcast.client.connection import split_address
from roadcast.codec import Codec
from roadcast.perception import Detections, Detector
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


class Dazzled(Detector):
    """A user's detector that finds nothing, and fails on a bright picture."""

    class_names = ("car",)

    def find(self, rgb, min_score):
        if rgb.mean() > 100:
            raise OverflowError("too bright\n\udc80")
        return Detections([], [], [])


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

    async def serves_by(self, *transports):
        return sorted(
            each.link.transport for each in (await self.client.sender_status()).receivers
        ) == sorted(transports)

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


@asynccontextmanager
async def relay(address, *, udp):
    """Stands before a sender. While `stalled`, TCP carries nothing, and those connections stay dead."""
    target, loop = split_address(address), asyncio.get_running_loop()
    state, dead, closing = SimpleNamespace(stalled=False, datagrams=[]), set(), []

    async def serve(reader, writer):
        async def copy(source, sink):
            with suppress(ConnectionError):
                while data := await source.read(65536):
                    if state.stalled:
                        dead.add(writer)
                    if writer not in dead:
                        sink.write(data)

        far_reader, far_writer = await asyncio.open_connection(*target)
        closing.extend((writer, far_writer))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    class Forwarder(asyncio.DatagramProtocol):
        def datagram_received(self, data, source):
            if source != target:
                self.receiver = source
            state.datagrams.append(data)
            transport.sendto(data, self.receiver if source == target else target)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        near = server.sockets[0].getsockname()
        state.hang_up = lambda: [each.close() for each in closing if isinstance(each, asyncio.StreamWriter)]
        state.address = f"127.0.0.1:{near[1]}"
        if udp:
            transport, _ = await loop.create_datagram_endpoint(Forwarder, near)
            closing.append(transport)
        try:
            yield state
        finally:
            for each in closing:
                each.close()


def drive(frames=20):
    """A pan over a texture, which is dear as a still and cheap to predict."""
    blobs = np.random.default_rng(0).integers(0, 256, (6, 16, 3), np.uint8)
    scene = cv2.resize(blobs, (256, 96), interpolation=cv2.INTER_CUBIC)
    return [scene[:, frame : frame + 160].copy() for frame in range(frames)]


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
