"""Who is listening, and how well each hears."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from roadcast.radio.limits import MAX_RECEIVERS, check_range, check_sinr


@dataclass(frozen=True, eq=False)
class Group:
    """Receivers from the strongest to the weakest, so the covered ones are `names[: link.covered(n)]`."""

    names: tuple[str, ...]
    sinr_db: NDArray[np.float64]

    @classmethod
    def of(cls, sinr_db: Mapping[str, float]) -> Self:
        check_range("the number of receivers", len(sinr_db), 0, MAX_RECEIVERS)
        names = sorted(sinr_db, key=sinr_db.__getitem__, reverse=True)
        values = np.array([sinr_db[name] for name in names], dtype=np.float64)
        if names:
            check_sinr(values.min())
            check_sinr(values.max())
        return cls(tuple(names), values)

    @cached_property
    def ranks(self) -> dict[str, int]:
        return dict(zip(self.names, range(len(self.names)), strict=True))


class ReportBook:
    """Each receiver's latest SINR report, until it is too old to trust."""

    def __init__(self, max_age_ms: float = 3000.0) -> None:
        self._max_age_ms = max_age_ms
        self._reports: dict[str, tuple[float, float]] = {}

    def report(self, name: str, sinr_db: float, now_ms: float) -> None:
        check_sinr(sinr_db)
        if name not in self._reports and len(self._reports) >= MAX_RECEIVERS:
            self._age_out(now_ms)
            check_range("the number of receivers", len(self._reports) + 1, 0, MAX_RECEIVERS)
        self._reports[name] = (sinr_db, now_ms)

    def forget(self, name: str) -> None:
        self._reports.pop(name, None)

    def group(self, now_ms: float) -> Group:
        self._age_out(now_ms)
        return Group.of({name: sinr_db for name, (sinr_db, _) in self._reports.items()})

    def _age_out(self, now_ms: float) -> None:
        oldest_ms = now_ms - self._max_age_ms
        self._reports = {name: report for name, report in self._reports.items() if report[1] >= oldest_ms}
