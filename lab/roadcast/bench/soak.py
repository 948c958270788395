"""A long run through faults, in which no picture may be wrong, no frame unaccounted for, no memory lost."""

import asyncio
import os
import signal
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from statistics import median

from roadcast.bench.audited_run import AuditedRun
from roadcast.bench.malformed import REQUESTS
from roadcast.bench.processes import Service, resident_mb, ticks
from roadcast.bench.results import Check, Result
from roadcast.bench.setup import Setup
from roadcast.client import RoadcastError
from roadcast.service.limits import SILENCE_MS
from roadcast.service.tasks import alongside

_DURATION_S = 20 * 60.0
_STEADY, _FROZEN, _KILLED = "steady", "frozen", "killed"
_SINR_DB = {_STEADY: 20, _FROZEN: 14, _KILLED: 8}
"""They differ, so the depth changes as receivers come and go."""
_FREEZES_S = (SILENCE_MS / 3000, SILENCE_MS / 1000 + 2)
"""One that a subscription outlasts, and one that ends it."""
_FIRST_RESTART, _LAST_RESTART = 0.03, 0.95
"""Shares of the run. Between them the sender lives long enough to show a leak."""
_WARM_UP, _WINDOW = 0.2, 0.1
"""Shares of that life: left out, and over which memory is read at each end."""
_OPEN_S = SILENCE_MS / 1000 + 2
"""The longest that a frame may wait for its acknowledgements."""
_MALFORMED_PER_S = 2.0


async def soak(setup: Setup) -> Result:
    async with AsyncExitStack() as stack:
        run = _Soak(setup)
        await run.start(stack)
        duration_s, start_s, cause = setup.duration_s or _DURATION_S, time.monotonic(), ""
        try:
            await run.run(duration_s)
        except (TimeoutError, RoadcastError) as error:  # what was seen until then helps to find the cause
            cause = str(error)
        took = f"after {time.monotonic() - start_s:.0f} s"
    ended = Check("Runs that broke off", int(bool(cause)), at_most=0, detail=f"{cause or 'it ended'} {took}")
    return Result(checks=[ended, *run.checks()])


class _Soak:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._audited = setup, AuditedRun(setup)
        self._errors: list[str] = []
        self._sender = Service("sender", setup, self._errors)
        self._receivers: dict[str, Service] = {}
        self._faults: Counter[str] = Counter()
        self._answers: list[str | None] = []
        self._memory_mb: dict[str, list[float]] = defaultdict(list)

    async def start(self, stack: AsyncExitStack) -> None:
        await stack.enter_async_context(self._sender)
        await self._audited.follow_sender(self._sender)
        for name, sinr_db in _SINR_DB.items():
            options = {"sender": self._sender.process.address, "name": name, "sinr": sinr_db}
            receiver = Service("receiver", self._setup, self._errors, (), **options)
            self._receivers[name] = await stack.enter_async_context(receiver)
            self._audited.follow_receiver(receiver, name)

    async def run(self, duration_s: float) -> None:
        """Every fault happens at least once, however short the run or slow the machine."""
        start_s = time.monotonic()
        async with alongside(self._audited.play(self._sender)):
            await self._audited.until_shown(*_SINR_DB)
            await asyncio.sleep(duration_s * _FIRST_RESTART)
            await self._restart_sender(None)
            async with alongside(self._send_malformed(), self._read_memory()):
                await self._inject_receiver_faults(start_s + duration_s * _LAST_RESTART)
            await self._restart_sender(signal.SIGKILL)
            await asyncio.sleep(start_s + duration_s - time.monotonic())
            await self._audited.between_frames.acquire()
        for service in (self._sender, *self._receivers.values()):
            await self._audited.stop(service)

    def checks(self) -> list[Check]:
        audit, wrong = self._audited.audit, [answer for answer in self._answers if answer]
        faults = ", ".join(f"{count} {fault}" for fault, count in self._faults.items())
        return [
            Check("Faults, each followed by pictures again", self._faults.total(), detail=faults),
            *audit.picture_checks(),
            *audit.account_checks(),
            Check(
                "Malformed requests that were not refused",
                len(wrong),
                at_most=0,
                detail="; ".join([f"of {len(self._answers):,}", *dict.fromkeys(wrong)]),
            ),
            Check(
                "Errors that a service logged", len(self._errors), "", 0, None, "; ".join(self._errors[:3])
            ),
            *(memory_growth(name, samples) for name, samples in self._memory_mb.items()),
        ]

    async def _restart_sender(self, how: int | None) -> None:
        async with self._audited.between_frames:
            stopped_s = time.monotonic()
            await self._audited.stop(self._sender, how)
            if how:
                self._audited.audit.sender_killed(stopped_s - _OPEN_S)
            await self._sender.start()
            await self._audited.follow_sender(self._sender)
        self._faults["sender killed" if how else "sender stopped"] += 1
        await self._audited.until_shown(*_SINR_DB)

    async def _inject_receiver_faults(self, until_s: float) -> None:
        faults = (*_FREEZES_S, None)
        async for number in ticks(1 / self._setup.fault_every_s):
            if number >= len(faults) and time.monotonic() >= until_s:
                return
            freeze_s = faults[number % len(faults)]
            await (self._freeze(freeze_s) if freeze_s else self._kill())

    async def _freeze(self, seconds: float) -> None:
        pid = self._receivers[_FROZEN].process.pid
        os.kill(pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            os.kill(pid, signal.SIGCONT)
        self._faults[f"receiver frozen for {seconds:g} s"] += 1
        await self._audited.until_shown(_FROZEN)

    async def _kill(self) -> None:
        receiver = self._receivers[_KILLED]
        await self._audited.stop(receiver, signal.SIGKILL)
        await receiver.start()
        self._audited.follow_receiver(receiver, _KILLED)
        self._faults["receiver killed"] += 1
        await self._audited.until_shown(_KILLED)

    async def _send_malformed(self) -> None:
        async for number in ticks(_MALFORMED_PER_S):
            request = REQUESTS[number % len(REQUESTS)]
            target = self._receivers[_STEADY] if request.for_receiver else self._sender
            self._answers.append(await request.fault(target.process.address))

    async def _read_memory(self) -> None:
        lasting = {"sender": self._sender} | {
            f"{name} receiver": self._receivers[name] for name in (_STEADY, _FROZEN)
        }
        async for _ in ticks(1):
            for name, service in lasting.items():
                self._memory_mb[name].append(resident_mb(service.process.pid))


def memory_growth(name: str, samples_mb: list[float]) -> Check:
    warm = samples_mb[int(len(samples_mb) * _WARM_UP) :]
    window = max(int(len(samples_mb) * _WINDOW), 1)
    before, after = median(warm[:window]), median(warm[-window:])
    detail = f"{before:.1f} to {after:.1f} MB, at most {max(samples_mb):.1f}"
    return Check(f"Memory growth of the {name}", 100 * (after / before - 1), "%", at_most=5, detail=detail)
