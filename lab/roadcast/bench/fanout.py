"""One sender, and a crowd of subscribers that acknowledge without decoding."""

import asyncio
import os
import resource
from collections import defaultdict
from contextlib import AsyncExitStack, suppress
from typing import Any

import grpc
import numpy as np

from roadcast.backports import timeout
from roadcast.bench.material import to_and_fro
from roadcast.bench.processes import Service, cpu_ms, resident_mb, ticks, until, until_subscribed
from roadcast.bench.results import Check, Result, Row
from roadcast.bench.setup import Setup
from roadcast.client import Credentials
from roadcast.radio import TransportBlock
from roadcast.service import tuning
from roadcast.service.clocks import monotonic_ms
from roadcast.service.tasks import alongside
from roadcast.v1 import link_pb2, link_pb2_grpc

_DURATION_S = 20.0
_WARM_UP_FRAMES = 5
_CONNECTING = 20
_DEPTH = 4
_DEADLINE_MS = 10_000.0
"""So that an overloaded sender shows as a delay, and does not lighten its load by cutting layers."""
_REPORT = link_pb2.Report(sinr_db=20)
Uplinks = asyncio.Queue[link_pb2.Uplink]
_HEARTBEAT_S = 0.4
_TARGET_SUBSCRIBERS, _TARGET_SPREAD_MS, _TARGET_MB = 200, 20, 500


async def fanout(setup: Setup) -> Result:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # the sender inherits it
    rows = [await _feed(setup, count) for count in setup.subscribers]
    return Result(rows, [check for row in rows for check in _checks(row, setup.fps)])


class _Crowd:
    """Each subscriber has a connection of its own, and reports and pings as a receiver does."""

    def __init__(self, address: str, decode_ms: float) -> None:
        self.served_ms: dict[int, list[float]] = defaultdict(list)
        """When each subscriber had a frame's last block."""
        self._address, self._decode_ms = address, decode_ms
        self._door = asyncio.Semaphore(_CONNECTING)

    async def subscribe(self, number: int) -> None:
        async with Credentials().aio_channel(self._address) as channel:
            async with self._door:
                await channel.channel_ready()
            stub: Any = link_pb2_grpc.LinkStub(channel)
            call, uplinks = stub.Subscribe(), Uplinks()
            uplinks.put_nowait(link_pb2.Uplink(hello=link_pb2.Hello(name=f"car-{number}"), report=_REPORT))
            with suppress(grpc.RpcError):  # the frames that it then misses are counted
                async with alongside(_talk(call, uplinks)):
                    await self._listen(call, uplinks)

    async def _listen(self, call: Any, uplinks: Uplinks) -> None:
        received_ms: dict[int, float] = {}
        frames_read = 0
        while (downlink := await call.read()) is not grpc.aio.EOF:
            now_ms = monotonic_ms()
            for announcement in downlink.frames:
                frames_read += 1
                received_ms[announcement.frame] = announcement.received_ms
            for sent in downlink.blocks:
                block = TransportBlock.from_bytes(sent.block)
                if block.number + 1 == block.total:
                    self.served_ms[block.frame_id].append(now_ms)
                    latency_ms = now_ms + self._decode_ms - received_ms.pop(block.frame_id)
                    ack = link_pb2.Ack(
                        frame=block.frame_id,
                        depth=block.depth,
                        latency_ms=latency_ms,
                        decode_ms=self._decode_ms,
                    )
                    uplink = link_pb2.Uplink(frames_read=frames_read, acks=[ack])
                    asyncio.get_running_loop().call_later(self._decode_ms / 1000, uplinks.put_nowait, uplink)


async def _talk(call: Any, uplinks: Uplinks) -> None:
    with suppress(grpc.RpcError, asyncio.InvalidStateError):
        while True:
            uplink = link_pb2.Uplink(report=_REPORT, ping_ms=monotonic_ms())
            with suppress(TimeoutError):
                async with timeout(_HEARTBEAT_S):
                    uplink = await uplinks.get()
            await call.write(uplink)


async def _feed(setup: Setup, count: int) -> Row:
    clip, errors = next(setup.material.videos(setup.size)), list[str]()
    frames = max(round((setup.duration_s or _DURATION_S) * setup.fps), 2)
    decode_ms = next(row.decode_ms for row in setup.codec.profile if row.depth >= _DEPTH)
    async with Service("sender", setup, errors) as sender, AsyncExitStack() as stack:
        crowd, pid = _Crowd(sender.process.address, decode_ms), sender.process.pid
        await stack.enter_async_context(alongside(*map(crowd.subscribe, range(count))))
        await until_subscribed(sender.client, count)
        tuning.after_warm_up()

        published_ms: dict[int, float] = {}
        async for number in ticks(setup.fps):
            if number == _WARM_UP_FRAMES:
                published_ms.clear()
                spent_ms = np.array([monotonic_ms(), cpu_ms(pid), cpu_ms(os.getpid())])
            if number == _WARM_UP_FRAMES + frames:
                break
            now_ms, rgb = monotonic_ms(), to_and_fro(clip, number)
            receipt = await sender.client.publish(rgb, depth=_DEPTH, deadline_ms=_DEADLINE_MS, predict=True)
            published_ms[receipt.frame] = now_ms
        wall_ms, sender_ms, crowd_ms = (
            [monotonic_ms(), cpu_ms(pid), cpu_ms(os.getpid())] - spent_ms
        ).tolist()

        async def settled() -> bool:
            return not (await sender.client.sender_status()).all.pending

        await until(settled, "the last acknowledgements")
        peak_mb = resident_mb(pid, peak=True)
    if errors:
        raise RuntimeError(errors[0])
    served = {frame: crowd.served_ms[frame] for frame in published_ms if crowd.served_ms[frame]}
    if not served:
        raise RuntimeError(f"no frame reached any of the {count} subscribers")
    spread_ms = [max(times) - min(times) for times in served.values()]
    last_ms = [max(times) - published_ms[frame] for frame, times in served.items()]
    return {
        "subscribers": count,
        "frames": frames,
        "fps": 1000 * frames / wall_ms,
        "missed": count * frames - sum(map(len, served.values())),
        "spread_ms": float(np.median(spread_ms)),
        "spread_p99": float(np.percentile(spread_ms, 99)),
        "publish_to_last_ms": float(np.median(last_ms)),
        "publish_to_last_p99": float(np.percentile(last_ms, 99)),
        "sender_peak_mb": peak_mb,
        "sender_cpu_ms": sender_ms / frames,
        "crowd_cpu_ms": crowd_ms / frames,
    }


def _checks(row: dict[str, Any], fps: float) -> list[Check]:
    """The targets hold up to a size. A larger crowd is only reported."""
    if row["subscribers"] > _TARGET_SUBSCRIBERS:
        return []
    crowd = f"{row['subscribers']} subscribers"
    return [
        Check(f"{crowd}: last after first, p99", row["spread_p99"], "ms", at_most=_TARGET_SPREAD_MS),
        Check(f"{crowd}: the sender's peak memory", row["sender_peak_mb"], "MB", at_most=_TARGET_MB),
        Check(f"{crowd}: frames a second", row["fps"], at_least=0.99 * fps),
        Check(f"{crowd}: frames missed", row["missed"], at_most=0),
    ]
