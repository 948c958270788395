"""A clock that jumps from one event to the next."""

import heapq
import random
from collections.abc import Callable
from itertools import count

from roadcast.bench.link.radios import Packet, Path

_MOST_STEPS = 2_000_000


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
