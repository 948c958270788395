"""Cameras at their own pace, through a sender and a receiver on this machine, to a watcher."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from roadcast.bench.inputs import ping_pong
from roadcast.bench.processes import cpu_ms, resident_mb, until_subscribed
from roadcast.bench.results import Check, Result, Row
from roadcast.bench.setup import Setup
from roadcast.client import AsyncClient, Receipt
from roadcast.demo.process import started
from roadcast.media.pictures import Rgb
from roadcast.service import tuning
from roadcast.service.tasks import alongside

_DURATION_S, _WARM_UP_S = 20.0, 2.0
_TARGET = 99.0


class _Case(NamedTuple):
    name: str
    cameras: int
    fps: float
    deadline_ms: float
    detects: bool = False


_CASES = (
    _Case("one camera's boxes", 1, 10, 100, detects=True),
    _Case("one fast camera", 1, 30, 50),
    _Case("four cameras", 4, 10, 100),
)


async def cameras(setup: Setup) -> Result:
    clip, rows, checks = next(setup.inputs.videos(setup.size)), [], []
    for case in _CASES:
        what = f"{case.name} at {case.fps:g} frames a second, within {case.deadline_ms:g} ms"
        if case.detects and not setup.detector:
            checks.append(Check(what, None, "%", at_least=_TARGET, detail="needs --detector"))
            continue
        on_time, row = await _play(case, clip, setup)
        rows.append(row)
        checks.append(Check(what, on_time, "%", at_least=_TARGET))
    return Result(rows, checks)


async def _play(case: _Case, clip: Sequence[Rgb], setup: Setup) -> tuple[float, Row]:
    """A frame that was skipped, or never shown, is a miss."""
    errors: list[str] = []
    receipts: list[Receipt] = []
    shown: dict[int, tuple[float, int]] = {}
    first = math.ceil(_WARM_UP_S * case.fps)
    ticks = range(first + math.ceil((setup.duration_s or _DURATION_S) * case.fps))

    async def camera(number: int, client: AsyncClient, start_s: float) -> None:
        """All the cameras fire together, which is the hardest case."""
        for tick in ticks:
            await asyncio.sleep(start_s + tick / case.fps - time.monotonic())
            if (age_s := max(time.monotonic() - start_s - tick / case.fps, 0)) < 1 / case.fps:
                rgb = ping_pong(clip, tick + number * len(clip) // case.cameras)
                receipt = await client.publish(rgb, stream=f"camera-{number}", age_ms=1000 * age_s)
                receipts.extend([receipt] * (tick >= first))

    async def watch(client: AsyncClient) -> None:
        async for picture in client.watch():
            shown[picture.frame] = picture.age_ms, picture.depth

    sending = {"model": setup.model, "deadline-ms": case.deadline_ms}
    async with started("sender", sending, errors.append) as sender:
        detector = setup.detector if case.detects else "none"
        receiving = {"model": setup.model, "sender": sender.address, "detector": detector}
        async with (
            started("receiver", receiving, errors.append) as receiver,
            AsyncClient(sender.address) as publisher,
            AsyncClient(receiver.address) as watcher,
            alongside(watch(watcher)),
        ):
            await until_subscribed(publisher, 1)
            tuning.after_warm_up()
            before_ms, start_s = [cpu_ms(each.pid) for each in (sender, receiver)], time.monotonic()
            await asyncio.gather(*(camera(number, publisher, start_s) for number in range(case.cameras)))
            await asyncio.sleep(0.5)
            spent_ms = np.subtract([cpu_ms(each.pid) for each in (sender, receiver)], before_ms)
            peak_mb = resident_mb(receiver.pid, peak=True)
    pictures = [shown[each.frame] for each in receipts if each.frame in shown]
    if errors or not pictures:
        raise RuntimeError(errors[0] if errors else f"{case.name}: no picture came")
    ages_ms, depths = zip(*pictures, strict=True)
    frames = case.cameras * len(ticks[first:])
    on_time = 100 * sum(each <= case.deadline_ms for each in ages_ms) / frames
    sender_ms, receiver_ms = (spent_ms / (case.cameras * len(ticks))).tolist()
    return on_time, {
        "case": case.name,
        "frames": frames,
        "shown": len(pictures),
        "on_time_percent": on_time,
        "promised_percent": 100 * fmean(each.chance or 0 for each in receipts),
        "age_ms": median(ages_ms),
        "age_p99": float(np.percentile(ages_ms, 99)),
        "depth": fmean(depths),
        "bound": Counter(each.reason_code for each in receipts).most_common(1)[0][0],
        "encode_ms": median(each.encode_ms for each in receipts),
        "sender_cpu_ms": sender_ms,
        "receiver_cpu_ms": receiver_ms,
        "receiver_peak_mb": peak_mb,
    }
