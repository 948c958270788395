"""Reading recorded SINR from a table of text."""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roadcast.radio import Trace
from roadcast.radio.limits import check_sinr
from roadcast.scenarios.text import read_number, read_text
from roadcast.scenarios.trace_times import read_times_s

MAX_TRACE_MB = 256
_SEPARATORS = "\t;,| "
_NO_VALUE_WORDS = {
    *("", "-", "--", "---", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "-nan", "-inf", "\\n"),
    *("null", "none", "unavailable", "unknown", "invalid"),
}
_NO_VALUE_MAGNITUDES = {
    *(99, 99.9, 200, 999, 999.9, 9999, 99999),
    *(2**bits - less for bits in (7, 8, 15, 16) for less in (0, 1)),
    *(3276.7, 3276.8, 6553.5),
}
"""What modems and loggers write for no reading, with either sign: nines, or the end of an integer type,
also in tenths of a dB. No receiver measures an SINR so far from 0 dB."""
_NO_VALUE_FROM = 2e8
"""The ends of 32-bit and 64-bit integers, such as Android's UNAVAILABLE, which spreadsheets round."""
_SRSUE_COLUMNS = {"time", "cc", "earfcn", "dl_snr"}
"""These mark srsUE's metrics file, whose `time` counts milliseconds."""
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A|##+[,;\t])")
"""A line that starts with #, unless that begins a spreadsheet's error value, such as #VALUE!."""
_TITLE_LINES = 100
"""The header is looked for this far into the file."""
_TIME_WORDS = {
    "time",
    "timestamp",
    "datetime",
    "t",
    "ts",
    "s",
    "sec",
    "secs",
    "seconds",
    "ms",
    "epoch",
    "utc",
}


class _Layout(NamedTuple):
    separator: str
    first_line: int
    """Of the data, from 0."""
    width: int
    """The number of columns."""
    sinr: int
    time: list[int]
    """No column, one, or a date and a time."""
    time_words: list[str]
    """The words of the time column's name, one of which may be its unit."""


def read_trace(path: Path, column: str | None = None, time_unit: str | None = None) -> Trace:
    """Rows without a value are passed over, and of rows with one time the last counts.

    `column` names the SINR column, and `time_unit` (s, ms, us or ns) the unit of times that are numbers.
    """
    lines = re.split(r"\r\n|\r|\n", read_text(path, MAX_TRACE_MB))
    try:
        layout = _find_layout(lines, column)
        rows = list(_rows(lines, layout))
        if not rows:
            raise ValueError("it has no SINR value")
        numbers, stamps, values = zip(*rows, strict=True)
        if layout.time:
            times_s = read_times_s(stamps, numbers, layout.time_words, time_unit)
        else:
            times_s = np.array(stamps, float)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except csv.Error as error:
        raise ValueError(f"{path}: its quotes do not pair up: {error}") from error
    if len(rows) > 2 and times_s.min() == times_s.max():
        raise ValueError(f"{path}: every row has the time {stamps[0]}; a spreadsheet may have rounded them")
    order = np.argsort(times_s, kind="stable")
    times_s, sinr_db = np.round(times_s[order] - times_s.min(), 6), np.array(values)[order]
    last = np.diff(times_s, append=np.inf) > 0
    times_s, sinr_db = times_s[last], sinr_db[last]
    step_s = float(np.median(np.diff(times_s))) if len(times_s) > 1 else 1.0
    return Trace(times_s, sinr_db, float(times_s[-1]) + step_s)


def _split(lines: Iterable[str], separator: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row's cells, with the count of lines read so far: a quoted cell may hold a line break."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return ((reader.line_num, [cell.strip() for cell in row]) for row in reader)


def _cells(line: str, separator: str) -> list[str]:
    return next(_split([line], separator))[1]


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z\u00b5]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(read_number(text))
    except ValueError:
        return False


def _find_layout(lines: list[str], column: str | None) -> _Layout:
    """The header is the last line to name the SINR before numbers start under it; a title may name it too."""
    header: tuple[str, int, list[str]] | None = None
    choices: list[int] = []
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        if header and _is_number("".join(_cells(line, header[0])[choices[0] :][:1])):
            break
        separator = _separator(line.lstrip("# "))
        # Where spaces separate, a unit in brackets belongs to the name before it.
        names = _cells(re.sub(r" +(?=[(\[])", "", line.lstrip("# ")), separator)
        if found := [index for index, name in enumerate(names) if _names_sinr(name, column)]:
            header, choices = (separator, number, names), found
    if header is None:
        if column:
            raise ValueError(f"no column is named {column!r}")
        return _headless_layout(lines)
    if len(choices) > 1:
        rivals = " and ".join(header[2][index] for index in choices)
        raise ValueError(f"{rivals} could each be the SINR; name one with --trace-column")
    return _layout(*header, choices[0])


def _separator(line: str) -> str:
    return next((each for each in _SEPARATORS if each in line.strip(" ")), ";")


def _names_sinr(name: str, column: str | None) -> bool:
    return _squeeze(name) == _squeeze(column) if column else bool({"sinr", "snr"} & set(_words(name)))


def _squeeze(name: str) -> str:
    return "".join(name.lower().split())


def _layout(separator: str, first_line: int, names: list[str], sinr: int) -> _Layout:
    words = [_words(name) for name in names]
    others = [index for index in range(len(names)) if index != sinr]
    # A unit alone names the time only when it is the whole name: `velocity(m/s)` and `delay(ms)` do not.
    time = [i for i in others if words[i] and words[i][0] in _TIME_WORDS and len(words[i]) <= 2]
    time = [i for i in others if {"time", "timestamp"} & set(words[i]) and "zone" not in words[i]] or time
    date = [i for i in others if words[i] == ["date"]]
    if not time and not date and len(names) > 1:
        raise ValueError(f"none of the columns on line {first_line} is named time or timestamp")
    time_words = ["ms"] if _SRSUE_COLUMNS.issubset(names) else words[(time or date or [0])[0]]
    return _Layout(separator, first_line, len(names), sinr, date[:1] + time[:1], time_words)


def _headless_layout(lines: list[str]) -> _Layout:
    number, line = next(((number, line) for number, line in enumerate(lines) if _has_data(line)), (0, ""))
    separator = _separator(line)
    cells = _cells(line, separator)
    if not 1 <= len(cells) <= 2 or not _is_number(cells[-1]):
        raise ValueError("no column is named SINR or SNR; add a header, or name one with --trace-column")
    return _Layout(separator, number, len(cells), len(cells) - 1, [0] * (len(cells) - 1), [])


def _has_data(line: str) -> bool:
    return bool(line.strip(_SEPARATORS + '"\x1a')) and not _COMMENT.match(line)


def _rows(lines: list[str], layout: _Layout) -> Iterator[tuple[int, str, float]]:
    """Line number, time as written, and SINR. Without a time column the rows are a second apart."""
    header = _cells(lines[layout.first_line - 1], layout.separator) if layout.first_line else None
    data = ("" if _COMMENT.match(line) else line.rstrip(" \x1a") for line in lines[layout.first_line :])
    rows = _split(data, layout.separator, strict=True)
    for count, (read, cells) in enumerate(row for row in rows if any(row[1]) and row[1] != header):
        number = layout.first_line + read
        if any(cells[layout.width :]) or (layout.separator == " " and len(cells) < layout.width):
            raise ValueError(f"line {number} has {len(cells)} columns, where {layout.width} were expected")
        cells += [""] * (layout.width - len(cells))
        value = re.sub(r"(?i)\s*db$", "", cells[layout.sinr])
        if value.lower() in _NO_VALUE_WORDS:
            continue
        if not _is_number(value):
            raise ValueError(f"line {number}: the SINR {value!r} is not a number")
        sinr_db = read_number(value)
        if abs(sinr_db) in _NO_VALUE_MAGNITUDES or abs(sinr_db) >= _NO_VALUE_FROM:
            continue
        check_sinr(sinr_db, f"line {number}: the SINR")
        yield number, " ".join(cells[index] for index in layout.time) if layout.time else str(count), sinr_db
