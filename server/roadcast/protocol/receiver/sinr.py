"""The receiver's own channel quality, from a constant, a scenario, a trace or a modem."""

from dataclasses import dataclass

import numpy as np

from roadcast.radio import Scenario, Trace
from roadcast.radio.limits import check_sinr

_MEASUREMENT_LIFE_MS = 3000.0


@dataclass(frozen=True)
class Measurement:
    """A modem's report, which ages out."""

    sinr_db: float


SinrSource = float | Scenario | Trace | Measurement | None
"""None if nothing gives one, or while a modem's first report is awaited."""


class Sinr:
    def __init__(self, source: SinrSource, rng: np.random.Generator, now_ms: float) -> None:
        self._rng = rng
        self._sinr_db: float | None = None
        self.follow(source, now_ms)

    @property
    def source_name(self) -> str:
        if isinstance(self._source, Scenario):
            return self._source.name
        return {Trace: "trace", Measurement: "modem", type(None): ""}.get(type(self._source), "constant")

    def follow(self, source: SinrSource, now_ms: float) -> None:
        if isinstance(source, Scenario):
            self._sinr_db = float(source.draw_sinr_db(self._rng)[0])
        elif source is None or isinstance(source, Trace):
            self._sinr_db = None
        else:
            sinr_db = source.sinr_db if isinstance(source, Measurement) else source
            check_sinr(sinr_db)
            self._sinr_db = sinr_db
        self._source, self._since_ms = source, now_ms

    def db(self, now_ms: float) -> float | None:
        age_ms = now_ms - self._since_ms
        if isinstance(self._source, Trace):
            return float(self._source.at(age_ms / 1000))
        if isinstance(self._source, Measurement) and age_ms > _MEASUREMENT_LIFE_MS:
            return None
        return self._sinr_db

    def next_frame(self, now_ms: float) -> bool:
        """A scenario holds each draw for one frame, as in the simulator. True if there is news to report."""
        if isinstance(self._source, Scenario):
            self.follow(self._source, now_ms)
        return isinstance(self._source, Scenario)
