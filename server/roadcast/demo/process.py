"""One roadcast service as a child process."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

_STOP_S = 15.0
"""A service drains for 5 s at most, and is killed after this long."""
_INHERITED = ("ROADCAST_OFFLINE", "ROADCAST_CACHE")
"""Other settings in the environment are meant for a real service, and could open this one's ports."""


@dataclass(frozen=True)
class Process:
    pid: int
    address: str
    http: str


@asynccontextmanager
async def started(
    command: str,
    options: Mapping[str, object],
    on_error: Callable[[str], None],
    *,
    prefix: Sequence[str] = (),
) -> AsyncIterator[Process]:
    """Yields once the service is ready, on free loopback ports. It ends with the scope, or with us."""
    arguments = [
        f"--{name}" if value is True else f"--{name}={value}"
        for name, value in options.items()
        if value is not None
    ]
    child = await asyncio.create_subprocess_exec(
        *(*prefix, sys.executable, "-m", "roadcast.cli", command),
        *("--listen=127.0.0.1:0", "--log-json", "--until-stdin-closes", *arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
        env=_environment(),
    )
    assert child.stdin and child.stderr
    ready: asyncio.Future[Process] = asyncio.get_running_loop().create_future()
    name = command if command == "sender" else str(options.get("name", command))

    async def read_log(lines: asyncio.StreamReader) -> None:
        last = "it said nothing"
        async for line in lines:
            try:
                event = dict(json.loads(line))
            except (ValueError, TypeError):
                last = line.decode(errors="replace").strip().removeprefix("error: ")
                continue
            if event["event"] == "ready" and not ready.done():
                ready.set_result(Process(child.pid, event["listen"], event["http"]))
            elif event["level"] == "error":
                on_error(f"{name}: {event['event']} {event.get('cause', '')}")
        status = await child.wait()
        if not ready.done():
            ready.set_exception(ValueError(f"{name} did not start: {last}"))
        elif status and not ready.cancelled():
            on_error(f"{name} ended with status {status}: {last}")

    reader = asyncio.create_task(read_log(child.stderr))
    try:
        yield await ready
    finally:
        child.stdin.close()
        await asyncio.wait([reader], timeout=_STOP_S if ready.done() and not ready.cancelled() else 0)
        with suppress(ProcessLookupError):
            child.kill()
        await reader


def _environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or not name.startswith("ROADCAST_")
    }
    return kept | {"PYTHONSAFEPATH": "1"}  # a module in the working folder must not stand in for one of ours
