"""How long this machine takes to code beside the profile, and so when a receiver must start to decode."""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from statistics import fmean, pstdev

import numpy as np
from numpy.typing import NDArray

from roadcast.cache.deferred import deferred
from roadcast.radio.limits import check_range

RESERVE_SPREADS = 3.5
"""Standard deviations kept in reserve. Processing times have a longer tail than the normal distribution."""
PARITY_SPREADS = 1.9
"""The same for a frame that parity completes. Few receivers have to wait for that, so it may come later."""
TIMER_SLOP_MS = 1.0
"""The event loop's timers fire up to this late."""
_SPREAD_PER_MEAN_DEVIATION = 1.25
"""The ratio for a normal distribution, sqrt(pi / 2)."""
_MEMORY_FRAMES = 12
"""About a second of video, so that a change of load is followed within that time."""
_TAIL_FRAMES = 128
"""The second longest of this many times is exceeded by about one frame in 65."""
_COLD_FRAMES = 12
"""The first frames touch their buffers for the first time, and say nothing of later ones' tail."""
_STALL_RATIO = 3.0
"""A time this far over the mean is a stall, which no reserve within a deadline could have covered."""
_CALM_FRAMES, _CALM_SHARE = 6, 0.55
"""An overload is forgotten once this many times average this share of the mean at its height."""
_MAX_FACTOR = 1e6


@dataclass(frozen=True)
class ProcessingTime:
    """Mean and standard deviation of a processing time, as multiples of the profiled time.

    As a multiple, one measurement at any depth and picture size speaks for all the others.
    """

    factor: float = 1.0
    spread: float = 0.1

    def __post_init__(self) -> None:
        check_range("a processing time's factor", self.factor, 0, _MAX_FACTOR)
        check_range("a processing time's spread", self.spread, 0, _MAX_FACTOR)

    @property
    def cautious_factor(self) -> float:
        """Seldom exceeded."""
        return self.factor + RESERVE_SPREADS * self.spread

    def reserve_ms(
        self, profiled_ms: NDArray[np.float64], spreads: float = RESERVE_SPREADS
    ) -> NDArray[np.float64]:
        """How long before the deadline each of these jobs has to start."""
        return profiled_ms * (self.factor + spreads * self.spread) + TIMER_SLOP_MS


UNMEASURED = ProcessingTime(1.0, 0.25)


class ProcessingTimeEstimator:
    """A running mean and mean deviation, as TCP keeps for round trips (RFC 6298).

    On shared cores most frames are quick and a few wait for a core, which a short memory forgets. So the
    spread is widened until the reserve covers the second longest recent time. One stall is soon forgotten.
    """

    def __init__(self, first: ProcessingTime = UNMEASURED) -> None:
        self.estimate = first
        self._mean, self._spread = first.factor, first.spread
        self._highest_mean, self._count = 0.0, 0
        self._recent: deque[float] = deque(maxlen=_TAIL_FRAMES)

    def add(self, measured_ms: float, profiled_ms: float) -> None:
        """`measured_ms` should include any wait for a thread or a core."""
        check_range("a measured time", measured_ms, 0, 1e9)
        factor = float(min(measured_ms / max(profiled_ms, 1e-3), _MAX_FACTOR / 2))
        self._recent.append(factor)
        calm = list(islice(reversed(self._recent), _CALM_FRAMES))
        if len(calm) == _CALM_FRAMES and fmean(calm) < _CALM_SHARE * self._highest_mean:
            self._recent = deque(reversed(calm), maxlen=_TAIL_FRAMES)
            self._mean = self._highest_mean = fmean(calm)
            self._spread = max(pstdev(calm), UNMEASURED.spread * self._mean)
        elif len(self._recent) == 1:
            self._mean, self._spread = factor, UNMEASURED.spread * factor
        else:
            weight, error = 1 / min(len(self._recent), _MEMORY_FRAMES), factor - self._mean
            self._mean += weight * error
            self._spread += weight * (_SPREAD_PER_MEAN_DEVIATION * abs(error) - self._spread)
        self._highest_mean = max(self._highest_mean, self._mean)
        self._count += 1
        settled = sorted(islice(reversed(self._recent), max(self._count - _COLD_FRAMES, 1)))
        tail = min(settled[-2:][0], _STALL_RATIO * self._mean)
        self.estimate = ProcessingTime(self._mean, max(self._spread, (tail - self._mean) / RESERVE_SPREADS))


@deferred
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
    while layers > 1 and 0 < left_ms < reserve_ms[layers - 1] - TIMER_SLOP_MS:
        layers -= 1
    return layers, 0.0
