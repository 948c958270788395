"""The set of SINR traces that a simulation is run over."""

from collections.abc import Iterable
from pathlib import Path

from roadcast.radio import Trace
from roadcast.scenarios.traces import read_trace

_SUFFIXES = (".csv", ".tsv", ".txt")


def read_traces(
    paths: Iterable[Path], column: str | None = None, time_unit: str | None = None
) -> dict[str, Trace]:
    """By file name, or by path where names repeat. A folder stands for its .csv, .tsv and .txt files."""
    files = []
    for path in paths:
        inside = [each for each in sorted(path.glob("*")) if each.suffix.lower() in _SUFFIXES]
        files += inside or [path]
    unique = len({file.name for file in files}) == len(files)
    return {file.name if unique else str(file): read_trace(file, column, time_unit) for file in files}
