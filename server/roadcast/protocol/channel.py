"""A model of a shared IP link, for tests, benchmarks and the demo: one queue, a delay, and losses."""

import math
import random
from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True)
class ChannelSettings:
    kbps: float = 300.0
    loss: float = 0.05
    """The share of packets that each destination loses, apart from the others."""
    delay_ms: float = 10.0
    queue_ms: float = 250.0
    """A packet that would wait longer is dropped."""
    burst: float = 1.0
    """The mean length of a run of losses, in packets; 1 for losses that are independent."""

    def __post_init__(self) -> None:
        limits = {
            "kbps": (1, 1e7),
            "loss": (0, 1),
            "delay_ms": (0, 1e4),
            "queue_ms": (1, 1e4),
            "burst": (1, 1e3),
        }
        for name, (least, most) in limits.items():
            if not least <= getattr(self, name) <= most:
                raise ValueError(
                    f"a channel's {name} is from {least:g} to {most:g}, not {getattr(self, name)}"
                )


class Channel:
    """Every packet, in either direction, takes its turn in the one queue, as on a radio channel."""

    def __init__(self, settings: ChannelSettings, seed: int = 0) -> None:
        self.settings = settings
        self._random = random.Random(seed)
        self._free_ms = -math.inf
        self._losing: set[Hashable] = set()

    def carry(self, size_bytes: int, now_ms: float) -> float | None:
        """When the packet arrives; None if the queue is full."""
        start_ms = max(self._free_ms, now_ms)
        if start_ms - now_ms > self.settings.queue_ms:
            return None
        self._free_ms = start_ms + 8 * size_bytes / self.settings.kbps
        return self._free_ms + self.settings.delay_ms

    def loses(self, destination: Hashable) -> bool:
        """Draws the fate of the next packet that was carried there."""
        chance, burst = self.settings.loss, self.settings.burst
        if burst > 1 and chance < 1:
            chance = 1 - 1 / burst if destination in self._losing else chance / burst / (1 - chance)
        lost = self._random.random() < chance
        (self._losing.add if lost else self._losing.discard)(destination)
        return lost
