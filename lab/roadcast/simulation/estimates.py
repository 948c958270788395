"""Estimates with 95% confidence intervals.

Receivers of one frame share its fate, so the trial is the independent unit: every function takes
totals for each trial.
"""

import math
from dataclasses import dataclass

import numpy as np

from roadcast.radio.arrival import Floats, Integers

_Z = 1.96
"""The normal quantile of a two-sided 95% interval."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def _ratio_and_variance(totals: Floats, counts: Floats) -> tuple[float, float]:
    value = float(totals.sum() / counts.sum())
    trials = len(totals)
    scatter = float(((totals - value * counts) ** 2).sum()) * trials / max(trials - 1, 1)
    return value, scatter / float(counts.sum()) ** 2


def ratio(totals: Floats, counts: Floats) -> Estimate | None:
    """The sum of `totals` over the sum of `counts`, by the delta method; None with nothing to count."""
    if not counts.any():
        return None
    value, variance = _ratio_and_variance(totals, counts)
    reach = _Z * math.sqrt(variance)
    return Estimate(value, max(value - reach, 0.0), value + reach)


def share(hits: Floats, counts: Floats) -> Estimate:
    """Wilson's interval at the effective sample size: seeing no miss does not prove that there is none."""
    value, variance = _ratio_and_variance(hits, counts)
    size = min(value * (1 - value) / variance, float(counts.sum())) if variance > 1e-20 else len(hits)
    centre = (value + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    reach = _Z * math.sqrt(value * (1 - value) / size + (_Z / size / 2) ** 2) / (1 + _Z**2 / size)
    # However alike the trials were, one in this many could go wholly the other way and not have been seen.
    unseen = _Z**2 / (len(hits) + _Z**2)
    low, high = min(centre - reach, value * (1 - unseen)), max(centre + reach, value + (1 - value) * unseen)
    return Estimate(value, max(low, 0.0), min(high, 1.0))


def quantile(values: Floats, trial: Integers, trials: int, level: float) -> Estimate | None:
    """Woodruff's interval: that of the share below the quantile, mapped back through the distribution."""
    if not len(values):
        return None
    value = float(np.quantile(values, level))
    counts = np.bincount(trial, minlength=trials).astype(np.float64)
    _, variance = _ratio_and_variance(np.bincount(trial, values <= value, trials).astype(np.float64), counts)
    reach = _Z * math.sqrt(variance)
    low, high = np.quantile(values, [max(level - reach, 0), min(level + reach, 1)]).tolist()
    return Estimate(value, low, high)
