"""One sender, and how fast it serves many subscribers."""

import os
import resource
import secrets
from contextlib import AsyncExitStack
from itertools import product
from typing import Any

import numpy as np

from roadcast.bench.inputs import ping_pong
from roadcast.bench.processes import Service, cpu_ms, resident_mb, ticks, until
from roadcast.bench.results import Check, Result, Row
from roadcast.bench.setup import Setup
from roadcast.bench.subscribers import DatagramPool, SubscriberPool
from roadcast.service import tuning
from roadcast.service.clocks import monotonic_ms
from roadcast.service.tasks import alongside

_DURATION_S = 20.0
_WARM_UP_FRAMES = 5
_DEPTH = 4
_DEADLINE_MS = 10_000.0
"""So that an overloaded sender shows as a delay, and does not lighten its load by cutting layers."""
_TARGET_SUBSCRIBERS = {"stream": 200, "unicast": 100, "multicast": 1000}
"""The targets hold up to this many. More are only reported."""
_TARGET_SPREAD_MS, _TARGET_MB = 20, 500


async def fanout(setup: Setup) -> Result:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # the sender inherits it
    rows = [await _feed(setup, *case) for case in product(setup.transports, setup.subscribers)]
    return Result(rows, [check for row in rows for check in _checks(row, setup.fps)])


async def _feed(setup: Setup, transport: str, count: int) -> Row:
    clip, errors = next(setup.inputs.videos(setup.size)), list[str]()
    frames = max(round((setup.duration_s or _DURATION_S) * setup.fps), 2)
    decode_ms = next(row.decode_ms for row in setup.codec.profile if row.depth >= _DEPTH)
    # The sender listens on loopback, so the group's packets stay there.
    group = (
        f"239.255.{secrets.randbelow(256)}.{1 + secrets.randbelow(254)}:50060"
        if transport == "multicast"
        else None
    )
    async with Service("sender", setup, errors, multicast=group) as sender, AsyncExitStack() as stack:
        pool = (SubscriberPool if transport == "stream" else DatagramPool)(sender.process.address, decode_ms)
        await stack.enter_async_context(alongside(*map(pool.subscribe, range(count))))
        pid = sender.process.pid

        async def subscribed() -> bool:
            receivers = (await sender.client.sender_status()).receivers
            return sum(each.link.transport == transport for each in receivers) == count

        await until(subscribed, f"{count} subscribers by {transport}", every_s=0.5)
        tuning.after_warm_up()

        published_ms: dict[int, float] = {}
        async for number in ticks(setup.fps):
            if number == _WARM_UP_FRAMES:
                published_ms.clear()
                spent_ms = np.array([monotonic_ms(), cpu_ms(pid), cpu_ms(os.getpid())])
            if number == _WARM_UP_FRAMES + frames:
                break
            now_ms, rgb = monotonic_ms(), ping_pong(clip, number)
            receipt = await sender.client.publish(rgb, depth=_DEPTH, deadline_ms=_DEADLINE_MS, predict=True)
            published_ms[receipt.frame] = now_ms
        wall_ms, sender_ms, pool_ms = ([monotonic_ms(), cpu_ms(pid), cpu_ms(os.getpid())] - spent_ms).tolist()

        async def settled() -> bool:
            return not (await sender.client.sender_status()).all.pending

        await until(settled, "the last acknowledgements", every_s=0.5)
        dropped, peak_mb = (await sender.client.sender_status()).all.dropped, resident_mb(pid, peak=True)
    if errors:
        raise RuntimeError(errors[0])
    served = {frame: pool.served_ms[frame] for frame in published_ms if pool.served_ms[frame]}
    if not served:
        raise RuntimeError(f"no frame reached any of the {count} subscribers")
    spread_ms = [max(times) - min(times) for times in served.values()]
    last_ms = [max(times) - published_ms[frame] for frame, times in served.items()]
    return {
        "transport": transport,
        "subscribers": count,
        "frames": frames,
        "fps": 1000 * frames / wall_ms,
        "missed": max(count * frames - sum(map(len, served.values())), dropped),
        "spread_ms": None if group else float(np.median(spread_ms)),
        "spread_p99": None if group else float(np.percentile(spread_ms, 99)),
        "publish_to_last_ms": float(np.median(last_ms)),
        "publish_to_last_p99": float(np.percentile(last_ms, 99)),
        "sender_peak_mb": peak_mb,
        "sender_cpu_ms": sender_ms / frames,
        "crowd_cpu_ms": pool_ms / frames,
    }


def _checks(row: dict[str, Any], fps: float) -> list[Check]:
    if row["subscribers"] > _TARGET_SUBSCRIBERS[row["transport"]]:
        return []
    case = f"{row['subscribers']} by {row['transport']}"
    spread = Check(f"{case}: last after first, p99", row["spread_p99"], "ms", at_most=_TARGET_SPREAD_MS)
    return [
        *[spread] * (spread.measured is not None),
        Check(f"{case}: the sender's peak memory", row["sender_peak_mb"], "MB", at_most=_TARGET_MB),
        Check(f"{case}: frames a second", row["fps"], at_least=0.99 * fps),
        Check(f"{case}: frames missed", row["missed"], at_most=0),
    ]
