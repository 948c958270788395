"""One run of the real services on the channel."""

import asyncio
import pickle
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from roadcast.bench import namespaces
from roadcast.bench.link import agents
from roadcast.bench.link.agents import Job, PublishedFrame, Seen
from roadcast.bench.link.cases import DEADLINE_MS, FPS, TROUBLE_S, WARM_UP_FRAMES, Case
from roadcast.bench.link.network import Carried, Host, Network, network
from roadcast.bench.processes import cpu_ms, resident_mb
from roadcast.demo.process import Process, started
from roadcast.service.certs import write_credentials

_GROUP = "239.255.82.67:50060"
_LEAD_S, _TAIL_S = 0.5, 0.5


@dataclass(frozen=True)
class RunSpec:
    case: Case
    frames: Path
    playlist: tuple[int, ...]
    """Indices into the array at `frames`, the warm-up first."""
    model: Path | None
    seed: int


@dataclass(frozen=True)
class RunRecord:
    published: list[list[PublishedFrame]]
    """By sender. The senders are the first hosts, and their receivers follow in the same spec."""
    seen: list[list[Seen]]
    """By receiver, without one that turned bad."""
    carried: list[Carried]
    steps_s: list[float]
    receiver_mb: float
    """The highest peak among them."""
    cores: float
    """That the services kept busy."""
    errors: list[str]


def run(spec: RunSpec) -> RunRecord:
    """For `namespaces.run_isolated`."""
    with network(spec.case, spec.seed) as made, TemporaryDirectory() as folder:
        return asyncio.run(_Run(spec, made, Path(folder)).run())


class _Agent:
    def __init__(self, child: asyncio.subprocess.Process) -> None:
        assert child.stdin and child.stdout
        self._input, self._output = child.stdin, child.stdout

    def tell(self, value: object) -> None:
        self._input.write(pickle.dumps(value))

    async def answer(self) -> Any:
        size = int.from_bytes(await self._output.readexactly(8), "big")
        return pickle.loads(await self._output.readexactly(size))


@asynccontextmanager
async def _agent(host: Host, job: Job) -> AsyncIterator[_Agent]:
    pipe = asyncio.subprocess.PIPE
    command = namespaces.python_command(f"import {agents.__name__} as agents; agents.main()")
    child = await asyncio.create_subprocess_exec(
        *host.prefix, *command, stdin=pipe, stdout=pipe, limit=1 << 22
    )
    try:
        (agent := _Agent(child)).tell(job)
        yield agent
    finally:
        with suppress(ProcessLookupError):
            child.kill()
        await child.communicate()  # `wait` would hang on an answer that was not read


class _Run:
    def __init__(self, spec: RunSpec, made: Network, certs: Path) -> None:
        self._spec, self._case, self._network, self._certs = spec, spec.case, made, certs
        self._stack, self._errors = AsyncExitStack(), list[str]()
        if self._case.tls:
            write_credentials(certs, [host.address for host in made.hosts], [], days=60)

    async def run(self) -> RunRecord:
        case, hosts = self._case, self._network.hosts
        async with self._stack:
            senders = await asyncio.gather(*map(self._sender, hosts[: case.senders]))
            followed = [each for each in senders for _ in range(case.receivers)]
            receivers = await asyncio.gather(*map(self._receiver, hosts[case.senders :], followed))
            visitors = [await self._visitor(hosts[-1], senders[0])] if case.joins else []
            cameras = await asyncio.gather(*map(self._camera, hosts, senders))
            watchers = await asyncio.gather(*map(self._watcher, hosts[case.senders :], receivers))
            await asyncio.gather(*(each.answer() for each in (*cameras, *watchers, *visitors)))

            start_s, used_ms = (
                time.monotonic() + _LEAD_S,
                sum(cpu_ms(each.pid) for each in senders + receivers),
            )
            end_s = start_s + len(self._spec.playlist) / FPS + _TAIL_S
            for number, camera in enumerate(cameras):
                camera.tell(start_s + number * case.phase_ms / 1000)
            for agent in (*watchers, *visitors):
                agent.tell(end_s)
            if case.odd:
                await asyncio.sleep(start_s + TROUBLE_S - time.monotonic())
                self._network.odd_host = case.senders + len(receivers) - 1
            steps_s = (
                await self._step(start_s + WARM_UP_FRAMES / FPS, end_s - _TAIL_S) if case.step_kbps else []
            )
            published = [await camera.answer() for camera in cameras]
            used_ms = sum(cpu_ms(each.pid) for each in senders + receivers) - used_ms
            seen = [await watcher.answer() for watcher in watchers[: len(watchers) - case.odd]]
            for visitor in visitors:
                await visitor.answer()
            peak_mb = max(resident_mb(each.pid, peak=True) for each in receivers)
            cores = used_ms / 1000 / (end_s - _TAIL_S - start_s)
            return RunRecord(
                published, seen, list(self._network.carried), steps_s, peak_mb, cores, list(self._errors)
            )

    async def _step(self, start_s: float, end_s: float) -> list[float]:
        steps_s = [start_s + (end_s - start_s) * third / 3 for third in (1, 2)]
        for at_s, kbps in zip(steps_s, (self._case.step_kbps, self._case.kbps), strict=True):
            await asyncio.sleep(at_s - time.monotonic())
            self._network.radio.kbps = kbps
        return steps_s

    def _start(self, command: str, host: Host, options: Mapping[str, object]) -> Any:
        common = {"model": self._spec.model, "insecure": None if self._case.tls else True}
        return self._stack.enter_async_context(
            started(command, common | dict(options), self._errors.append, prefix=host.prefix)
        )

    def _files(self, **names: str) -> dict[str, Path]:
        """Options, if the case has TLS."""
        return {
            option.replace("_", "-"): self._certs / name for option, name in names.items() if self._case.tls
        }

    def _credentials(self, role: str) -> dict[str, Any]:
        if not self._case.tls:
            return {}
        return {"ca": self._certs / "ca.pem", "token": (self._certs / f"{role}.token").read_text()}

    async def _sender(self, host: Host) -> Process:
        options = {
            "listen": "0.0.0.0:0",
            "deadline-ms": DEADLINE_MS,
            "multicast": _GROUP if self._case.multicast and self._case.datagrams else None,
            "no-datagrams": None if self._case.datagrams else True,
        }
        if (case := self._case).broadcast:
            options |= {"broadcast": True, "max-kbps": case.kbps, "broadcast-loss": case.loss}
        process: Process = await self._start(
            "sender",
            host,
            options | self._files(tls_cert="server.pem", tls_key="server.key", tokens="tokens.toml"),
        )
        return Process(process.pid, f"{host.address}:{_port(process)}", process.http)

    async def _receiver(self, host: Host, sender: Process) -> Process:
        source = {"group": _GROUP} if self._case.broadcast else {"sender": sender.address}
        options = source | {"detector": "none", "name": f"car-{host.address}"}
        files = self._files(
            ca="ca.pem",
            token_file="receiver.token",
            tls_cert="local.pem",
            tls_key="local.key",
            tokens="local-tokens.toml",
        )
        process: Process = await self._start("receiver", host, options | files)
        return process

    async def _camera(self, host: Host, sender: Process) -> _Agent:
        spec, address = self._spec, f"127.0.0.1:{_port(sender)}"
        job = Job(
            address,
            self._credentials("publisher"),
            spec.frames,
            spec.playlist,
            0 if self._case.broadcast else self._case.receivers,
            1 / FPS,
        )
        return await self._stack.enter_async_context(_agent(host, job))

    async def _watcher(self, host: Host, receiver: Process) -> _Agent:
        return await self._stack.enter_async_context(
            _agent(host, Job(receiver.address, self._credentials("viewer")))
        )

    async def _visitor(self, host: Host, sender: Process) -> _Agent:
        receiver = await self._receiver(host, sender)
        job = Job(receiver.address, {}, visits=sender.address, interval_s=TROUBLE_S)
        return await self._stack.enter_async_context(_agent(host, job))


def _port(process: Process) -> str:
    return process.address.rpartition(":")[2]
