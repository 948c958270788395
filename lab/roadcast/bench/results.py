"""What a part of the benchmark gives: rows of figures, or checks against a target."""

import os
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich import box
from rich.table import Column, Table
from rich.text import Text

Value = str | float | None
Row = dict[str, Value]


@dataclass(frozen=True)
class Check:
    what: str
    measured: float | None
    """None if it could not be measured; `detail` then says why."""
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool | None:
        """None without a target or without a figure."""
        if self.measured is None:
            return None
        if self.at_most is not None:
            return self.measured <= self.at_most
        return None if self.at_least is None else self.measured >= self.at_least

    def row(self) -> Row:
        bound, sign = (self.at_most, "≤") if self.at_least is None else (self.at_least, "≥")
        return {
            "what": self.what,
            "target": "" if bound is None else f"{sign} {_text(bound)} {self.unit}",
            "measured": "not measured" if self.measured is None else f"{_text(self.measured)} {self.unit}",
            "met": {True: "yes", False: "NO", None: ""}[self.met],
            "detail": self.detail,
        }


@dataclass(frozen=True)
class Result:
    rows: list[Row] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        return {"rows": self.rows, "checks": [vars(check) | {"met": check.met} for check in self.checks]}


def machine() -> Row:
    """The load is that of the minute before the run: figures from a busy machine mean little."""
    if sys.platform != "linux":
        raise OSError("the benchmarks need Linux")
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": name[1] if name else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
    }


def table(title: str, rows: Sequence[Row]) -> Table:
    names = list(dict.fromkeys(name for row in rows for name in row))
    words = {name for row in rows for name, value in row.items() if isinstance(value, str)}
    columns = [
        Column(name.replace("_", " "), justify="left" if name in words else "right", overflow="fold")
        for name in names
    ]
    drawn = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)
    for row in rows:
        drawn.add_row(*(Text(_text(row.get(name))) for name in names))
    return drawn


def _text(value: Value) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
