"""The receiver's own channel quality, from a constant, a scenario, a trace or a modem."""

from dataclasses import dataclass

import numpy as np

from roadcast.radio import Scenario, Trace
from roadcast.radio.limits import check_sinr
from roadcast.service.clocks import Clock

_MEASUREMENT_LIFE_MS = 3000.0


@dataclass(frozen=True)
class Measurement:
    """A modem's report, which ages out."""

    sinr_db: float


Source = float | Scenario | Trace | Measurement | None
"""None while a modem's first report is awaited."""


class Sinr:
    def __init__(self, source: Source, rng: np.random.Generator, clock: Clock) -> None:
        self._rng, self._clock = rng, clock
        self._sinr_db: float | None = None
        self.follow(source)

    def follow(self, source: Source) -> None:
        if isinstance(source, Scenario):
            self._sinr_db = float(source.draw_sinr_db(self._rng)[0])
        elif source is not None and not isinstance(source, Trace):
            sinr_db = source.sinr_db if isinstance(source, Measurement) else source
            check_sinr(sinr_db)
            self._sinr_db = sinr_db
        self._source, self._since_ms = source, self._clock()

    def now_db(self) -> float | None:
        age_ms = self._clock() - self._since_ms
        if isinstance(self._source, Trace):
            return float(self._source.at(age_ms / 1000))
        if isinstance(self._source, Measurement) and age_ms > _MEASUREMENT_LIFE_MS:
            return None
        return self._sinr_db

    def next_frame(self) -> bool:
        """A scenario holds each draw for one frame, as in the simulator. True if there is news to report."""
        if isinstance(self._source, Scenario):
            self.follow(self._source)
        return isinstance(self._source, Scenario)
