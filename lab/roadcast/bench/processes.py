"""The commands and services that are measured, and what Linux says that they use."""

import asyncio
import os
import re
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryFile

from roadcast.bench.namespaces import python_command
from roadcast.bench.setup import Setup
from roadcast.client import AsyncClient, Credentials
from roadcast.demo.process import Process, started

PATIENCE_S = 120.0
"""For what should take a moment. Past it a run has failed, however busy the machine."""


def command_lines(*arguments: object) -> Iterator[str]:
    """Runs `roadcast`, and yields each line as it is printed."""
    command = [*python_command("from roadcast.cli.main import main; main()"), *map(str, arguments)]
    with TemporaryFile("w+") as errors:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as child:
            yield from child.stdout or ()
        if child.returncode:
            errors.seek(0)
            raise RuntimeError(f"roadcast {arguments[0]} failed: {errors.read()[-500:]}")


def run_command(*arguments: object) -> str:
    return "".join(command_lines(*arguments))


def model_option(setup: Setup) -> list[str]:
    return [f"--model={setup.model}"] if setup.model else []


class Service:
    """A sender or a receiver on the direct link, with a client of its own. It restarts at its address."""

    def __init__(
        self, command: str, setup: Setup, errors: list[str], prefix: Sequence[str] = (), **options: object
    ) -> None:
        self._command, self._errors, self._prefix = command, errors, prefix
        self._options = {"model": setup.model, **options}
        if command == "receiver":
            self._options["detector"] = "none"
        self._life = AsyncExitStack()
        self._signalled = False
        self.process: Process
        self.client: AsyncClient

    async def start(self) -> None:
        self._signalled = False
        self.process = await self._life.enter_async_context(
            started(self._command, self._options, self._report, prefix=self._prefix)
        )
        credentials = Credentials(insecure=bool(self._options.get("insecure")))
        self.client = AsyncClient(self.process.address, credentials, timeout_s=PATIENCE_S)
        if self._command == "sender":
            self._options["listen"] = self.process.address

    async def stop(self, signal: int | None = None) -> None:
        """Its streams are read to their end before the client closes."""
        if signal:
            self._signalled = True
            os.kill(self.process.pid, signal)
        await self._life.aclose()

    async def __aenter__(self) -> "Service":
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()
        await self.client.close()

    def _report(self, error: str) -> None:
        if not self._signalled:
            self._errors.append(error)


async def until(check: Callable[[], Awaitable[object]], what: str, every_s: float = 0.05) -> None:
    give_up_s = time.monotonic() + PATIENCE_S
    while not await check():
        if time.monotonic() > give_up_s:
            raise TimeoutError(f"waited {PATIENCE_S:g} s for {what}")
        await asyncio.sleep(every_s)


async def until_subscribed(sender: AsyncClient, receivers: int) -> None:
    async def subscribed() -> bool:
        return len((await sender.sender_status()).receivers) >= receivers

    await until(subscribed, "the receivers to subscribe")


async def ticks(fps: float) -> AsyncIterator[int]:
    """Counts at a camera's pace. After a delay it carries on from now, and does not catch up."""
    number, due_s = 0, time.monotonic()
    while True:
        yield number
        number, due_s = number + 1, max(due_s + 1 / fps, time.monotonic())
        await asyncio.sleep(due_s - time.monotonic())


def resident_mb(pid: int, *, peak: bool = False) -> float:
    field = "VmHWM" if peak else "VmRSS"
    found = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    if not found:
        raise RuntimeError(f"process {pid} has ended")
    return int(found[1]) * 1024 / 1e6


def cpu_ms(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")
