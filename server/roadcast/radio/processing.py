"""How long this machine takes beside the profile, and so when a receiver must start to decode."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roadcast.cache.machine_code import compiled
from roadcast.radio.limits import check_range

_RESERVE_SPREADS = 3.5
_TIMER_SLOP_MS = 1.0
_SPREAD_PER_MEAN_DEVIATION = 1.25
_MEMORY_FRAMES = 12
_MAX_FACTOR = 1e6


@dataclass(frozen=True)
class ProcessingTime:
    """Mean and standard deviation of a processing time, as multiples of the profiled time.

    As a multiple, one measurement at any depth and picture size speaks for all the others.
    """

    factor: float = 1.0
    spread: float = 0.1

    def __post_init__(self) -> None:
        check_range("the pace's factor", self.factor, 0, _MAX_FACTOR)
        check_range("the pace's spread", self.spread, 0, _MAX_FACTOR)

    @property
    def cautious_factor(self) -> float:
        """Seldom exceeded."""
        return self.factor + _RESERVE_SPREADS * self.spread

    def reserve_ms(self, profiled_ms: NDArray[np.float64]) -> NDArray[np.float64]:
        """How long before the deadline each of these jobs has to start."""
        return profiled_ms * self.cautious_factor + _TIMER_SLOP_MS


class ProcessingTimeEstimator:
    """A running mean and mean deviation, as TCP keeps for round trips: one stall is soon forgotten."""

    def __init__(self) -> None:
        self._samples = 0
        self.estimate = ProcessingTime(1.0, 0.25)

    def add(self, measured_ms: float, profiled_ms: float) -> None:
        """`measured_ms` should include any wait for a thread or a core."""
        check_range("a measured time", measured_ms, 0, 1e9)
        factor = min(measured_ms / max(profiled_ms, 1e-3), _MAX_FACTOR / 2)
        self._samples += 1
        if self._samples == 1:
            self.estimate = ProcessingTime(factor, self.estimate.spread * factor)
            return
        weight = 1 / min(self._samples, _MEMORY_FRAMES)
        error = factor - self.estimate.factor
        self.estimate = ProcessingTime(
            self.estimate.factor + weight * error,
            self.estimate.spread + weight * (_SPREAD_PER_MEAN_DEVIATION * abs(error) - self.estimate.spread),
        )


@compiled
def decode_step(
    layers: int, complete: bool, left_ms: float, reserve_ms: NDArray[np.float64]
) -> tuple[int, float]:
    """With `layers` >= 1 whole and `left_ms` to the deadline: how many to decode, and how long to wait first.

    Waiting pays only while one more layer could still be decoded in time. Ask again when one arrives.
    """
    layers = min(layers, len(reserve_ms))
    if not complete and layers < len(reserve_ms):
        wait_ms = left_ms - max(reserve_ms[layers - 1], reserve_ms[layers])
        if wait_ms > 0:
            return layers, wait_ms
    # Once the deadline is past there is nothing to gain by leaving layers out.
    while layers > 1 and 0 < left_ms < reserve_ms[layers - 1] - _TIMER_SLOP_MS:
        layers -= 1
    return layers, 0.0
