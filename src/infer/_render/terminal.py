"""Draws sections with Rich, to suit a terminal's width."""

import io
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from infer._render.sections import Column, Line, Section
from infer.dsl.diagnostics import printable

_STYLES = {"plain": "", "good": "green", "bad": "bold red", "warning": "yellow", "faint": "dim"}
_GAP = 2
_PROSE = 32
"""Text that is wider than this wraps before a table is split."""


def drawn(sections: Iterable[Section], width: int, *, coloured: bool = False) -> Iterator[str]:
    console = Console(file=io.StringIO(), width=width, force_terminal=coloured, highlight=False, force_jupyter=False)
    separator = ""
    for section in sections:
        with console.capture() as capture:
            if section.title:
                console.print(_text(section.title, "bold"))
            for index, columns in enumerate(_parts(section, width)):
                console.line(min(index, 1))
                _print_table(columns, console)
            console.line(1 if section.columns and section.lines else 0)
            for line in section.lines:
                console.print(_paragraph(line, console))
        yield separator + "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines())
        separator = "\n"


def _text(text: str, style: str = "") -> Text:
    """Rich reads no markup in a `Text`."""
    return Text(printable(text), style)


def _paragraph(line: Line, console: Console) -> Text:
    """With a hanging indent, so that each line's start stands out."""
    indent = len(line.text) - len(line.text.lstrip()) + _GAP
    wrapped = _text(line.text, _STYLES[line.tone]).wrap(console, max(console.width - indent, 1))
    return Text("\n" + " " * indent).join(wrapped)


def _width(column: Column) -> int:
    return max(cell_len(printable(text)) for text in (column.heading, column.unit, *column.cells))


def _parts(section: Section, width: int) -> Iterator[Sequence[Column]]:
    """As many columns as fit, again and again, each time after the keys."""
    needs = [min(_width(column), _PROSE) + _GAP for column in section.columns]
    keys, room = section.columns[: section.keys], width + _GAP - sum(needs[: section.keys])
    part: list[Column] = []
    used = 0
    for column, need in zip(section.columns[section.keys :], needs[section.keys :], strict=True):
        if part and used + need > room:
            yield [*keys, *part]
            part, used = [], 0
        part.append(column)
        used += need
    if section.columns:
        yield [*keys, *part]


def _print_table(columns: Sequence[Column], console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="")
    widths, has_units = list(map(_width, columns)), any(column.unit for column in columns)
    has_room = sum(min(width, _PROSE) + _GAP for width in widths) <= console.width + _GAP
    wraps = not has_room or max(widths) > _PROSE
    for column, width in zip(columns, widths, strict=True):
        heading = _text(column.heading, "bold")
        table.add_column(
            Text.assemble(heading, "\n", _text(column.unit, "dim")) if has_units else heading,
            justify="right" if column.is_numeric else "left",
            overflow="fold",
            no_wrap=has_room and width <= _PROSE,
            min_width=None if wraps else width,
        )
    if wraps:
        for cells in zip(*(column.cells for column in columns), strict=True):
            table.add_row(*map(_text, cells))
    console.print(table)
    if not wraps:  # Rich takes a millisecond over a row, and a sweep may have a million.
        rows = map((" " * _GAP).join, zip(*map(_padded, columns, widths), strict=True))
        console.print(Segments(Segment(f"{row}\n") for row in rows), crop=False)


def _padded(column: Column, width: int) -> Iterator[str]:
    for text in map(printable, column.cells):
        room = " " * (width - cell_len(text))
        yield room + text if column.is_numeric else text + room
