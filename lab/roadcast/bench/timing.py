"""Times jobs in turn, so that whatever slows the machine slows them all alike."""

import os
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from roadcast.bench.results import Row

K = TypeVar("K", bound=Hashable)
Job = Callable[[int], object]
"""Takes the round's number."""


@dataclass
class Times:
    wall_ms: list[float] = field(default_factory=list)
    cpu_ms: list[float] = field(default_factory=list)
    """Of all threads, and of the commands that were waited for."""

    @property
    def median_ms(self) -> float:
        return float(np.median(self.wall_ms))

    @property
    def mean_ms(self) -> float:
        return float(np.mean(self.wall_ms))

    @property
    def p99_ms(self) -> float:
        return float(np.percentile(self.wall_ms, 99))

    @property
    def cores(self) -> float:
        return sum(self.cpu_ms) / sum(self.wall_ms)

    def __str__(self) -> str:
        return f"{self.median_ms:.1f} ms (mean {self.mean_ms:.1f}, p99 {self.p99_ms:.1f})"

    def columns(self, name: str) -> Row:
        return {f"{name}_ms": self.median_ms, f"{name}_p99": self.p99_ms}

    def only(self, kept: Sequence[bool]) -> "Times":
        return Times(*(np.compress(kept, values).tolist() for values in (self.wall_ms, self.cpu_ms)))

    def minus(self, other: "Times") -> "Times":
        """The difference in each round."""
        wall_ms, cpu_ms = np.subtract([self.wall_ms, self.cpu_ms], [other.wall_ms, other.cpu_ms]).tolist()
        return Times(wall_ms, cpu_ms)

    def add(self, job: Job, number: int) -> None:
        cpu_s, wall_s = _cpu_s(), time.perf_counter()
        job(number)
        self.wall_ms.append((time.perf_counter() - wall_s) * 1000)
        self.cpu_ms.append((_cpu_s() - cpu_s) * 1000)


@dataclass(frozen=True)
class TimingBudget:
    """How long to go on timing one group of jobs."""

    seconds: float = 3.0
    least_rounds: int = 3

    def scaled(self, factor: float) -> "TimingBudget":
        return TimingBudget(self.seconds * factor, self.least_rounds)


def time_interleaved(jobs: Mapping[K, Job], timing: TimingBudget, *, warm_up: bool = True) -> dict[K, Times]:
    """Round 0 warms up and is not timed."""
    for job in jobs.values() if warm_up else ():
        job(0)
    times, rounds = {name: Times() for name in jobs}, 0
    stop_s = time.perf_counter() + timing.seconds
    while rounds < timing.least_rounds or time.perf_counter() < stop_s:
        rounds += 1
        for name, job in jobs.items():
            times[name].add(job, rounds)
    return times


def _cpu_s() -> float:
    spent = os.times()
    return time.process_time() + spent.children_user + spent.children_system
