"""Parses CSV as spreadsheets save it, with any separator and either decimal mark, and JSON records."""

import csv
import io
import json
import re
from collections.abc import Iterator

import attrs

MISSING = frozenset({"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"})

_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff\x1a]*")
_SEPARATORS = ",;\t|"
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = r"[1-9]\d{{0,2}}(?:[{group} '\u2019_\u00a0\u202f\u2009]\d{{3}})+"
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|{_GROUPED.format(group=group)})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?", re.ASCII
    )
    for mark, group in (".,", ",.")
}


class UnusableError(Exception):
    """Why a row, or a whole file, cannot be used."""


@attrs.frozen
class Table:
    lines: tuple[tuple[int, tuple[str, ...]], ...]
    """The cells of each line that has any, with its number."""
    separator: str

    @classmethod
    def parse(cls, text: str) -> "Table":
        text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
        text = re.sub(r"\A\"?sep=.\"?$", "", text, flags=re.MULTILINE)  # Excel's hint.
        head = re.sub(r'"[^"]*"', "", text[:20_000]).split("\n")[:20]
        # A header has as many separators as a row, and no decimal commas.
        separator = max(_SEPARATORS, key=lambda mark: sum(line.count(mark) for line in head if not _has_figures(line)))
        if not any(separator in line for line in head):
            separator = max(_SEPARATORS, key=lambda mark: sum(mark in line for line in head))
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        lines, start = [], 1
        try:
            for cells in reader:
                cleaned = tuple(_cleaned(cell) for cell in cells)
                if any(cleaned):
                    lines.append((start, cleaned))
                start = reader.line_num + 1
        except csv.Error as failure:
            raise UnusableError(f"line {start} is not CSV ({failure}); look for an unclosed quote") from None
        return cls(tuple(lines), separator)

    def notation(self, cells: list[str]) -> "Notation":
        """The decimal mark that these cells show."""
        shown = [
            mark
            for mark, pattern in _NUMBERS.items()
            if any(pattern.fullmatch(cell) and not _NUMBERS[_other(mark)].fullmatch(cell) for cell in cells)
        ]
        if len(shown) == 1:
            return Notation(shown[0], is_certain=True)
        return Notation("." if self.separator != ";" and not shown else None, is_certain=False)

    def typed(self) -> list[list[str | float]]:
        """Its cells, with each number as a float."""
        notation = self.notation([cell for _, cells in self.lines for cell in cells])

        def value(cell: str) -> str | float:
            try:
                return notation.number(cell)
            except UnusableError:
                return cell

        return [[value(cell) for cell in cells] for _, cells in self.lines]


@attrs.frozen
class Notation:
    mark: str | None = "."
    """The decimal mark, where it is known or usual."""
    is_certain: bool = True

    def number(self, cell: str) -> float:
        if _EITHER_WAY.fullmatch(cell) and not self.is_certain and not (self.mark and self.mark in cell):
            whole, part = re.split("[.,]", cell)
            raise UnusableError(f"may be {whole}{part} or a fraction; write {whole}{part} or {whole}.{part}0")
        for mark in (self.mark, _other(self.mark)) if self.mark else ".,":
            if _NUMBERS[mark].fullmatch(cell):
                return float(re.sub(rf"[^\deE+\-{mark}]", "", cell).replace(mark, "."))
        raise UnusableError("is not a number")


def json_records(text: str) -> Iterator[object]:
    """The records of a JSON value, a JSON array or a JSON Lines file."""
    decoder, position = json.JSONDecoder(), 0
    while (blank := _BETWEEN_RECORDS.match(text, position)) and blank.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, blank.end())
        except json.JSONDecodeError as failure:
            where = f"line {failure.lineno}, column {failure.colno}"
            raise UnusableError(f"its JSON breaks in {where} ({failure.msg}); was it cut short or edited?") from None
        except (RecursionError, ValueError):
            raise UnusableError("its JSON is nested too deeply, or holds a number that is too long") from None
        yield from value if isinstance(value, list) else [value]


def shown(cell: str) -> str:
    """A cell for a message, if it is near enough to a number or a time. Any other may be a prompt or a secret."""
    return f"`{cell}`" if len(cell) <= 40 and sum(map(str.isalpha, cell)) <= 3 else "text"


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _has_figures(line: str) -> bool:
    return re.search(r"\d,\d", line) is not None


def _cleaned(cell: str) -> str:
    """Without the blanks and the marks by which a spreadsheet keeps a cell as text."""
    cell = cell.strip().strip("\ufeff\u200b").replace("\N{MINUS SIGN}", "-")
    return re.sub(r'\A="(.*)"\Z|\A\'(?=[\d.,]+\Z)', r"\1", cell)
