"""Which receivers a frame is planned for, when their paths differ."""

import math
from collections.abc import Mapping
from statistics import median_high, median_low

from roadcast.protocol.path.estimator import PathEstimator

_AMPLE_KBPS = 8000.0
"""Paths faster than this are all alike: the deepest 720p frame takes under 20 ms."""
_OUTLIER_RATE, _OUTLIER_LOSS, _OUTLIER_DELAY_MS = 0.5, 0.1, 40.0
"""Against the median: a share of its rate, and what is added to its loss and to its delay. Planning for
such a path would cost the others about half of their bytes."""
_NOISE = 0.8
"""Rates within this share of each other do not rank their receivers."""


def weak_paths(paths: Mapping[str, PathEstimator], coverage: float) -> set[str]:
    """Those outside the strongest `coverage`, and outliers however few they are, unless that is 1."""
    rates = {name: min(path.rate_kbps, _AMPLE_KBPS) for name, path in paths.items() if path.measured}
    if coverage >= 1 or len(rates) < 2:
        return set()
    last_covered = sorted(rates.values(), reverse=True)[max(math.ceil(coverage * len(rates)), 1) - 1]
    least_kbps = max(_NOISE * last_covered, _OUTLIER_RATE * median_high(rates.values()))
    most_loss = median_low(paths[name].loss for name in rates) + _OUTLIER_LOSS
    delays_ms = {name: paths[name].present_delay_ms for name in rates}
    most_ms = median_low(delays_ms.values()) + _OUTLIER_DELAY_MS
    weak = {
        name
        for name, kbps in rates.items()
        if kbps < least_kbps or paths[name].losses.surely_lost > most_loss or delays_ms[name] > most_ms
    }
    return weak if len(weak) < len(rates) else set()
