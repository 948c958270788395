"""A trace's time column, as seconds from an arbitrary start."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
from dateutil import parser

from roadcast.radio.arrival import Floats
from roadcast.scenarios.text import read_number

_DAY_S = 86400.0
_UNITS_S = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "\u00b5s", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("min", "minutes"), 60.0),
}
_SOME_DAY = datetime(2000, 1, 1)


def read_times_s(stamps: Sequence[str], lines: Sequence[int], name_words: Sequence[str]) -> Floats:
    if (unit := re.fullmatch(r"[\d.,]+ ?(\w+)", stamps[0])) and unit[1] in _UNITS_S:
        stamps, name_words = [stamp.removesuffix(unit[1]) for stamp in stamps], [unit[1]]
    try:
        read_number(stamps[0])
    except ValueError:
        return _from_dates(stamps, lines)
    numbers = np.full(len(stamps), np.nan)
    for row, stamp in enumerate(stamps):
        with suppress(ValueError):
            numbers[row] = read_number(stamp)
        if not abs(numbers[row]) < 1e20:
            raise ValueError(f"line {lines[row]}: the time {stamp!r} is not a number")
    unit_s = next((_UNITS_S[word] for word in name_words if word in _UNITS_S), None) or _unit_s(numbers)
    # Seconds are often written to three decimals, and finer units often in thousands.
    doubtful = [row for row, stamp in enumerate(stamps) if re.fullmatch(r"[1-9]\d{0,2},\d{3}", stamp)]
    if doubtful and unit_s < 1:
        row = doubtful[0]
        raise ValueError(f"line {lines[row]}: the comma in {stamps[row]} may mark thousands or decimals")
    return np.asarray((numbers - numbers.min()) * unit_s)


def _unit_s(numbers: Floats) -> float:
    """Seconds, unless the size shows a finer Unix time, or a spreadsheet's count of days."""
    steps = np.diff(np.unique(numbers))
    if 30_000 < numbers[0] < 70_000 and len(steps) and np.median(steps) < 5e-4:
        return _DAY_S
    return next(
        (unit for least, unit in ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3)) if numbers[0] > least), 1.0
    )


def _from_dates(stamps: Sequence[str], lines: Sequence[int]) -> Floats:
    """Only intervals matter, so the order of day and month does too only if the trace passes midnight."""
    readings, fault = [], ValueError()
    for day_first in (False, True):
        try:
            seconds = np.array([_instant_s(*row, day_first) for row in zip(stamps, lines, strict=True)])
        except ValueError as error:
            fault = error
            continue
        readings.append(seconds - seconds[0])
    if not readings:
        raise fault
    seconds = min(readings, key=np.ptp)
    if np.ptp(seconds) > 2 * _DAY_S and not np.array_equal(readings[0], readings[-1]):
        raise ValueError(
            f"line {lines[0]}: {stamps[0]!r} may be day or month first; write dates as 2024-01-31"
        )
    if np.ptp(seconds) < _DAY_S and not re.search(r"\d[-/. ]\w+[-/. ]\d", stamps[0]):
        seconds = np.unwrap(seconds, period=_DAY_S)  # A clock without a date, passing midnight.
    return np.asarray(seconds)


def _instant_s(stamp: str, line: int, day_first: bool) -> float:
    # G-NetTrack writes 2020.01.16_12.10.03.
    text = re.sub(r"[_ T](\d\d?)[.-](\d\d)[.-](\d\d)(?=$|[.,]\d+$)", r" \1:\2:\3", stamp)
    text = re.sub(r"^(\d{4})[./](\d\d)[./](\d\d)", r"\1-\2-\3", text).replace("_", " ")
    if re.fullmatch(r"\d\d?:\d\d[.,]\d+", text):
        text = f"00:{text}"  # A spreadsheet's minutes and seconds.
    try:
        try:
            instant = datetime.fromisoformat(text)
        except ValueError:
            instant = parser.parse(text, default=_SOME_DAY, dayfirst=day_first and not text[:4].isdigit())
    except (ValueError, OverflowError):
        raise ValueError(f"line {line}: cannot read the time {stamp!r}") from None
    return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()
