"""A trace's column of times."""

import contextlib
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from infer.compiler.measurements.tables import MISSING, Notation, UnusableError, shown

UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
}
_EPOCH = (0.9e9, 4e9)
"""Unix times from 1998 to 2096, which no two units share."""
_EXPECTED = "write times as 2024-03-01 12:00:00.250, or as seconds under the heading `time_s`"
_DATE = re.compile(r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{2,4}|\d),?[ T]+(.+)")
_CLOCK = re.compile(r"(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(?:utc|gmt)? ?(z|[-+][\d:]+)?", re.IGNORECASE)


def parsed(
    heading: str, cells: Sequence[str], places: Sequence[str], notation: Notation
) -> tuple[NDArray[np.float64], bool]:
    """Dates as seconds, or numbers as they stand, and whether they were dates."""

    def each(read: Callable[[str], float]) -> NDArray[np.float64]:
        times = np.empty(len(cells))
        for index, cell in enumerate(cells):
            try:
                times[index] = read(cell)
                if not abs(times[index]) < 1e20:
                    raise ValueError
            except (UnusableError, ValueError, OverflowError) as problem:
                if cell.lower() in MISSING:
                    raise UnusableError(f"{places[index]} has no `{heading}`; fill it in or remove it") from None
                cause = problem if isinstance(problem, UnusableError) else f"is not a time; {_EXPECTED}"
                raise UnusableError(f"in {places[index]}, `{heading}` is {shown(cell)}, which {cause}") from None
        return times

    if not re.search(r"\d[-/:]\d|[a-df-z]|\.\d+\.\d+ ", cells[0], re.IGNORECASE):
        return each(notation.number), False
    readings: list[NDArray[np.float64]] = []
    failure = None
    for is_day_first in (False, True) if _DATE.fullmatch(cells[0]) and not cells[0][:4].isdigit() else (False,):
        try:
            times = each(lambda cell, is_day_first=is_day_first: _moment(cell, is_day_first))  # type: ignore[misc]
            readings.append(times - times[0])
        except UnusableError as problem:
            failure = problem
    if failure and not readings:
        raise failure
    if not np.allclose(readings[0], readings[-1], rtol=0, atol=1e-3):
        raise UnusableError(f"`{cells[0]}` may give the day or the month first; {_EXPECTED}")
    if len(cells) > 1 and not any(re.search(r":\d\d:\d\d|T\d{6}", cell) for cell in cells):
        raise UnusableError(f"its times, such as `{cells[0][:40]}`, have no seconds; {_EXPECTED}")
    return readings[0], True


def epoch_unit(numbers: NDArray[np.float64]) -> str | None:
    """The unit in which they are all Unix times, if there is one."""
    first, last = numbers.min(), numbers.max()
    units = ("s", "ms", "us", "ns")
    return next((unit for unit in units if _EPOCH[0] < first * UNITS[unit] and last * UNITS[unit] < _EPOCH[1]), None)


def ambiguous(heading: str) -> UnusableError:
    return UnusableError(f"`{heading}` may be in seconds or milliseconds; name the column `time_s` or `time_ms`")


def _moment(cell: str, is_day_first: bool) -> float:
    """Without a zone it is taken for UTC, since only differences matter."""
    moment = None
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(cell)
    moment = moment or datetime.fromisoformat(_as_iso(cell, is_day_first))
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _as_iso(cell: str, is_day_first: bool) -> str:
    date = _DATE.fullmatch(re.sub(r"\s", " ", cell))
    clock = date and _CLOCK.fullmatch(date[4])
    if not date or not clock:
        raise ValueError
    first, second, third = map(int, date.groups()[:3])
    year, month, day = (first, second, third) if len(date[1]) == 4 else (third, first, second)
    if is_day_first and len(date[1]) < 4:
        month, day = day, month
    hour = int(clock[1]) % 12 + 12 * (clock[3].lower() == "pm") if clock[3] else int(clock[1])
    return f"{year + 2000 * (year < 100):04}-{month:02}-{day:02} {hour:02}{clock[2]}{(clock[4] or '').upper()}"
