"""Where SINR and load come from when no modem reports them."""

from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import NDArray

from roadcast.radio.limits import (
    MAX_FLOWS,
    MAX_RECEIVERS,
    MAX_SINR_DB,
    MIN_SINR_DB,
    check_deadline,
    check_range,
    check_sinr,
)


@dataclass(frozen=True)
class Scenario:
    """Receivers and flows are uniform over their ranges, ends included; SINR is normal."""

    name: str
    receivers: tuple[int, int]
    mean_sinr_db: float
    flows: tuple[int, int]
    deadline_ms: float
    sinr_spread_db: float = 4.0
    paper_deadline_ms: float | None = None
    """The deadline to use with the paper's far slower codec."""

    def __post_init__(self) -> None:
        for name, (fewest, most), limit in (
            ("receivers", self.receivers, MAX_RECEIVERS),
            ("flows", self.flows, MAX_FLOWS),
        ):
            check_range(name, fewest, 1, limit)
            check_range(f"the top of the range of {name}", most, fewest, limit)
        check_sinr(self.mean_sinr_db, "mean_sinr_db")
        check_range("sinr_spread_db", self.sinr_spread_db, 0, 50)
        check_deadline(self.deadline_ms)
        if self.paper_deadline_ms is not None:
            check_deadline(self.paper_deadline_ms, "paper_deadline_ms")

    def draw_flows(self, rng: np.random.Generator) -> int:
        return int(rng.integers(self.flows[0], self.flows[1] + 1))

    def draw_sinr_db(self, rng: np.random.Generator, receivers: int = 1) -> NDArray[np.float64]:
        return rng.normal(self.mean_sinr_db, self.sinr_spread_db, receivers).clip(MIN_SINR_DB, MAX_SINR_DB)


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("cruise", (4, 8), 20.0, (2, 4), 200.0, paper_deadline_ms=1000.0),
        Scenario("junction", (10, 20), 15.0, (4, 8), 120.0, paper_deadline_ms=700.0),
        Scenario("collision", (20, 40), 10.0, (8, 12), 100.0, paper_deadline_ms=550.0),
    )
}


@dataclass(frozen=True, eq=False)
class Trace:
    """Recorded SINR. Each value holds until the next, and the recording loops."""

    times_s: NDArray[np.float64]
    """Rising, from 0."""
    sinr_db: NDArray[np.float64]
    duration_s: float

    @overload
    def at(self, time_s: float) -> float: ...
    @overload
    def at(self, time_s: NDArray[np.float64]) -> NDArray[np.float64]: ...
    def at(self, time_s: float | NDArray[np.float64]) -> float | NDArray[np.float64]:
        return self.sinr_db[self.times_s.searchsorted(time_s % self.duration_s, side="right") - 1]
