"""The model that every text renderer draws: titled sections of cells in readable units.

All text here is plain. Each renderer escapes it in its own way.
"""

import statistics
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

import attrs

from infer.dsl import units

Cell: TypeAlias = float | int | bool | str | None
Tone: TypeAlias = Literal["plain", "good", "bad", "warning", "faint"]

NULL = "-"


@attrs.frozen
class Column:
    heading: str
    cells: Sequence[str]
    unit: str = ""
    is_numeric: bool = False


@attrs.frozen
class Line:
    text: str
    tone: Tone = "plain"


@attrs.frozen
class Section:
    """A title, then a table, then some lines. Any of the three may be empty."""

    title: str = ""
    columns: Sequence[Column] = ()
    lines: Sequence[Line] = ()
    keys: int = attrs.field(default=1, kw_only=True)
    """How many leading columns name a row. A table that is too wide is split, and each part repeats them."""

    @property
    def rows(self) -> Iterable[tuple[str, ...]]:
        return zip(*(column.cells for column in self.columns), strict=True)


def column(heading: str, values: Iterable[Cell], unit: str = "", digits: int = 3) -> Column:
    """Values in a JSON unit, all in the one unit that suits them. With the unit `%` they are fractions."""
    cells = list(values)
    numbers = [value for value in cells if _is_number(value)]
    typical = statistics.median_low([abs(float(number or 0)) for number in numbers if number] or [0.0])
    name, size = ("%", 0.01) if unit == "%" else units.readable_unit(typical, unit)
    are_whole = all((float(number or 0) / size).is_integer() for number in numbers)
    texts = [_number(float(v or 0) / size, digits, are_whole) if _is_number(v) else readable(v) for v in cells]
    return Column(heading, texts, name, is_numeric=bool(numbers or unit))


def listing(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[str]], lines: Iterable[Line] = (), *, keys: int = 1
) -> Section:
    """A section from rows of words."""
    columns = [Column(heading, [row[index] for row in rows]) for index, heading in enumerate(headings)]
    return Section(title, columns if rows else (), list(lines), keys=keys)


def readable(value: Cell, unit: str = "") -> str:
    """One value in a JSON unit, with the unit that suits it."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return NULL
    return value if isinstance(value, str) else units.readable(value, unit)


def span(ends: tuple[float, float] | None, unit: str) -> str:
    """As in `21 to 33 ms`. Two digits are all that an interval deserves."""
    if ends and unit == "s" and 0 < ends[0] < ends[1] / 100:  # An overload's wait, beside a time without one.
        return " to ".join(_to_two_digits(end, unit) for end in ends)
    name, size = units.readable_unit(ends[1], unit) if ends else ("", 1.0)
    low, high = (units.readable_number(float(f"{round(end / size, 4):.2g}"), 2) for end in ends or (0, 0))
    return "" if low == high else f"{low} to {high} {name}".rstrip()


def _to_two_digits(value: float, unit: str) -> str:
    name, size = units.readable_unit(value, unit)
    return f"{units.readable_number(float(f'{value / size:.2g}'), 2)} {name}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _number(value: float, digits: int, among_whole: bool) -> str:
    """A whole number among fractions gets as many digits as they do."""
    is_short = not among_whole and 0 < abs(value) < 10 ** (digits - 1)
    return f"{value:#.{digits}g}" if is_short and value.is_integer() else units.readable_number(value, digits)


def _is_number(value: Cell) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
