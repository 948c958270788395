"""A trace's time column, as seconds from an arbitrary start."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timezone

import numpy as np
from dateutil import parser

from roadcast.radio.arrival import Floats
from roadcast.scenarios.text import read_number

_DAY_S = 86400.0
_UNITS_S = {
    **dict.fromkeys(("ns", "nsec", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "\u00b5s", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisec", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("min", "minutes"), 60.0),
}
_SOME_DAY = datetime(2000, 1, 1)
"""The date of a time of day that is given without one."""
_UNIX_TIME_UNITS_S = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3), (1e9, 1.0))
"""A number over the first of a pair is a Unix time of recent decades in the unit that the second gives."""


def read_times_s(
    stamps: Sequence[str], lines: Sequence[int], name_words: Sequence[str], given_unit: str | None
) -> Floats:
    """Numbers are in `given_unit`, or else in the unit that the cells or the column's name give."""
    if given_unit is not None:
        if given_unit.lower() not in _UNITS_S:
            raise ValueError(f"the time unit must be s, ms, us, ns or min, not {given_unit!r}")
        name_words = [given_unit.lower()]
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
    named_s = next((_UNITS_S[word] for word in name_words if word in _UNITS_S), None)
    unit_s = named_s or _unnamed_unit_s(numbers)
    # Seconds are often written to three decimals, and finer units often in thousands.
    doubtful = [row for row, stamp in enumerate(stamps) if re.fullmatch(r"[1-9]\d{0,2},\d{3}", stamp)]
    if doubtful and unit_s < 1:
        row = doubtful[0]
        raise ValueError(f"line {lines[row]}: the comma in {stamps[row]} may mark thousands or decimals")
    return np.asarray((numbers - numbers.min()) * unit_s)


def _unnamed_unit_s(numbers: Floats) -> float:
    """Seconds, unless the size shows a Unix time or a spreadsheet's count of days. Doubt is an error."""
    steps = np.diff(np.unique(numbers))
    if not len(steps):
        return 1.0
    step = float(np.median(steps))
    if 30_000 < numbers[0] < 70_000 and step < 5e-4:  # days since 1900, with rows under a minute apart
        return _DAY_S
    unix_unit_s = next((unit_s for least, unit_s in _UNIX_TIME_UNITS_S if numbers[0] > least), None)
    if unix_unit_s and step * unix_unit_s < 1000:  # if not, it is a finer count since a machine started
        return unix_unit_s
    # No log of a drive has rows 10 s apart, though a few steps typed by hand may be.
    if step >= 100 or (step >= 10 and np.ptp(numbers) > 600):
        raise ValueError(
            f"its times are {step:,.0f} apart, which could be seconds, milliseconds or less: "
            "give --trace-time-unit, or name the column time_ms or time_s"
        )
    return 1.0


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
    return instant.replace(tzinfo=instant.tzinfo or timezone.utc).timestamp()
