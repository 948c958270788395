"""Modulation and coding schemes, and how often each loses a block."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from roadcast.cache.deferred import deferred


class Mcs(NamedTuple):
    bits_per_symbol: int
    code_rate_x1024: int
    threshold_db: float
    """The SINR at which one block in ten is lost."""

    @property
    def spectral_efficiency(self) -> float:
        return self.bits_per_symbol * self.code_rate_x1024 / 1024


# Modulations and code rates are 3GPP TS 38.214, table 5.1.3.1-1; thresholds are fits to 5G-LENA's curves.
_THRESHOLDS_DB_BY_CODE_RATE = {
    2: {120: -1.04, 157: -0.5, 193: 0.24, 251: 1.22, 308: 1.95, 379: 2.78, 449: 3.52, 526: 4.15, 602: 4.87,
        679: 5.64},
    4: {340: 6.32, 378: 6.92, 434: 7.78, 490: 8.51, 553: 9.36, 616: 10.28, 658: 10.91},
    6: {438: 11.66, 466: 12.22, 517: 13.18, 567: 14.07, 616: 14.96, 666: 15.86, 719: 16.81, 772: 17.87,
        822: 18.79, 873: 19.76, 910: 20.71},
}  # fmt: skip
MCS_TABLE = tuple(
    Mcs(bits, rate, threshold_db)
    for bits, thresholds_db in _THRESHOLDS_DB_BY_CODE_RATE.items()
    for rate, threshold_db in thresholds_db.items()
)

THRESHOLD_SIGMAS = -NormalDist().inv_cdf(0.1)


_FAR_SIGMAS, _STEPS_PER_SIGMA = 6, 256
_TAIL = np.array(
    [
        math.erfc((step / _STEPS_PER_SIGMA - _FAR_SIGMAS) / math.sqrt(2)) / 2
        for step in range(2 * _FAR_SIGMAS * _STEPS_PER_SIGMA + 2)
    ]
)


@deferred
def normal_tail(sigmas: float) -> float:
    """The Q function, to within 5e-7. A depth choice needs thousands of values, so they are interpolated."""
    if not abs(sigmas) < _FAR_SIGMAS:
        return 0.0 if sigmas > 0 else 1.0
    position = (sigmas + _FAR_SIGMAS) * _STEPS_PER_SIGMA
    step = int(position)
    return float(_TAIL[step] + (position - step) * (_TAIL[step + 1] - _TAIL[step]))


@deferred
def error_rate(margin_db: float, fading_db: float) -> float:
    """The BLER at `margin_db` above an MCS's threshold."""
    return normal_tail(margin_db / fading_db + THRESHOLD_SIGMAS)
