"""A clock that jumps from one event to the next, and the smooth path that messages take by default."""

import heapq
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import ClassVar, NamedTuple

_MOST_STEPS = 2_000_000


class Packet(NamedTuple):
    size_bytes: int
    receiver: str = ""
    """The receiver that sends it. Empty for the sender's own."""
    multicast: bool = False


@dataclass
class Path:
    """One queue. Messages may wait, and be delayed, dropped, reordered and repeated."""

    shared: ClassVar[bool] = True
    """Whether the receivers' packets take the sender's queue."""
    delay_ms: float = 0.0
    kbps: float = math.inf
    jitter_ms: float = 0.0
    drop: float = 0.0
    repeat: float = 0.0
    queue_ms: float = math.inf
    """A packet that would wait longer is dropped."""
    free_ms: float = 0.0
    size_bytes: int = 0
    """Of all that it was handed."""

    def arrivals_ms(self, packet: Packet, now_ms: float, rng: random.Random) -> list[float]:
        self.size_bytes += packet.size_bytes
        if self.free_ms - now_ms > self.queue_ms and (self.shared or not packet.receiver):
            return []
        left_ms = self.leaves_ms(packet, now_ms)
        copies = (rng.random() >= self.drop) * (1 + (rng.random() < self.repeat))
        return [left_ms + self.delay_ms + self.jitter_ms * rng.random() ** 3 for _ in range(copies)]

    def leaves_ms(self, packet: Packet, now_ms: float) -> float:
        """Queues the packet."""
        self.free_ms = max(self.free_ms, now_ms) + 8 * packet.size_bytes / self.kbps
        return self.free_ms


class World:
    def __init__(self, seed: int = 0) -> None:
        self.now_ms, self.rng = 0.0, random.Random(seed)
        self._queue: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()

    def at(self, time_ms: float, action: Callable[[], object]) -> None:
        heapq.heappush(self._queue, (float(max(time_ms, self.now_ms)), next(self._order), action))

    def carry(self, path: Path, packet: Packet, action: Callable[[], object]) -> None:
        for time_ms in path.arrivals_ms(packet, self.now_ms, self.rng):
            self.at(time_ms, action)

    def run(self, duration_ms: float) -> None:
        end_ms = self.now_ms + duration_ms
        for _ in range(_MOST_STEPS):
            if not self._queue or self._queue[0][0] > end_ms:
                self.now_ms = end_ms
                return
            self.now_ms, _, action = heapq.heappop(self._queue)
            action()
        raise RuntimeError("a state machine wakes without end")
