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
