"""Runs a state machine on the event loop's clock."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
E = TypeVar("E")
E_co = TypeVar("E_co", covariant=True)


class StateMachine(Protocol[E_co]):
    def poll(self, now_ms: float) -> Iterable[E_co]: ...

    def wake_ms(self) -> float | None: ...


class Driver(Generic[E]):
    """After handing the machine anything, call `step` or `step_soon`."""

    def __init__(
        self, machine: StateMachine[E], handle: Callable[[E], None], clock: Callable[[], float]
    ) -> None:
        self._machine, self._handle, self._clock = machine, handle, clock
        self._timer: asyncio.Handle | None = None
        self._wake_ms: float | None = None
        self._queued = self._stopped = False
        self._failures: asyncio.Queue[Exception] = asyncio.Queue()
        self._stepped = asyncio.Event()

    async def run(self) -> None:
        """Until cancelled. A fault in the machine is raised here, and does not leave it half alive."""
        try:
            raise await self._failures.get()
        finally:
            self._stopped = True
            if self._timer:
                self._timer.cancel()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._stepped.clear()
            await self._stepped.wait()

    def feed(self, give: Callable[P, object], *arguments: P.args, **options: P.kwargs) -> None:
        """Hands the machine something. For callbacks, whose faults the event loop would only log."""
        try:
            give(*arguments, **options)
        except Exception as error:
            self._failures.put_nowait(error)

    def start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that hands the machine things, and that nobody awaits."""
        task = asyncio.create_task(job)
        task.add_done_callback(lambda _: None if task.cancelled() else self.feed(task.result))
        return task

    def step_soon(self) -> None:
        """One step serves all that arrives in this turn of the loop."""
        if not self._queued:
            self._queued = True
            asyncio.get_running_loop().call_soon(self.step)

    def step(self) -> None:
        self._queued = False
        if self._stopped:
            return
        try:
            for event in self._machine.poll(self._clock()):
                self._handle(event)
            self._set_timer(self._machine.wake_ms())
        except Exception as error:
            self._failures.put_nowait(error)
        self._stepped.set()

    def _set_timer(self, wake_ms: float | None) -> None:
        if wake_ms == self._wake_ms:
            return
        if self._timer:
            self._timer.cancel()
        self._wake_ms = wake_ms
        if wake_ms is not None:
            self._timer = asyncio.get_running_loop().call_later(
                max(wake_ms - self._clock(), 0) / 1000, self._wake
            )

    def _wake(self) -> None:
        self._wake_ms = None
        self.step()
