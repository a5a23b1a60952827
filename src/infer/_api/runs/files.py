"""The rows in a file of measurements, whose format shows in its content."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import methodcaller
from pathlib import Path

import attrs

from infer._api.runs.columns import COLUMNS, MEASURED, Figure, column_named
from infer.compiler.measurements.reader import Reader, Row
from infer.compiler.measurements.tables import Notation, Table, UnusableError, json_records
from infer.dsl.diagnostics import suggest
from infer.dsl.text.source import read_text

MAX_BYTES = 256 * 2**20
"""Clients can save every request's text and times."""
MAX_TABLE_BYTES = 16 * 2**20
_EVERY_REQUEST = re.compile(r'"\[[-\d.e, ]{1000,}+\]"')
"""A sweep's table has each request's latency in one cell. Nothing reads it, and it outgrows what `csv` takes."""
_OF_A_USER = {"model", "chip", "engine", "input_tokens", "output_tokens"}
"""Columns that no client writes."""


@attrs.frozen
class Entry:
    place: str
    row: Row
    notation: Notation = attrs.field(factory=Notation)


def entries(path: Path, readers: Sequence[Reader], warn: Callable[[str], None]) -> list[Entry]:
    text = read_text(path, MAX_BYTES)
    if not text.strip():
        raise UnusableError("it is empty")
    if rows := _by_clients(readers, methodcaller("from_text", text)):
        return _numbered(path, rows)
    if re.match(r"\s*(\{|\[\s*[{\]])", text):
        return _from_json(path, text, readers)
    text = _EVERY_REQUEST.sub("[]", text)
    if len(text) > MAX_TABLE_BYTES:
        raise UnusableError(f"it is larger than the limit of {MAX_TABLE_BYTES // 2**20} MiB for a table")
    table = Table.parse(text)
    named = ((index, set(map(column_named, cells))) for index, (_, cells) in enumerate(table.lines))
    header, names = next(((index, names) for index, names in named if not names.isdisjoint(MEASURED)), (None, set()))
    # A client's CSV may have a measured column too. Read as a table, it would get the base's lengths.
    rows = [] if names & _OF_A_USER else _by_clients(readers, methodcaller("from_table", table.typed()))
    if header is not None and not rows:
        return list(_under_header(path, attrs.evolve(table, lines=table.lines[header:]), warn))
    if not rows and re.search(r'^[ \t]*\{\s*"', text, re.MULTILINE):
        raise UnusableError("it has other text before its JSON; remove that")
    if not rows:
        raise UnusableError(
            f"no line names a measured column ({', '.join(MEASURED)}), each of which carries its unit; "
            + _not_a_clients(readers)
        )
    return _numbered(path, rows)


def _from_json(path: Path, text: str, readers: Sequence[Reader]) -> list[Entry]:
    rows: list[Row] = []
    for record in json_records(text):
        found = _by_clients(readers, methodcaller("from_json", record)) if isinstance(record, dict) else []
        rows += found or [{"skip": _not_a_clients(readers)}]
    if all(row == {"skip": _not_a_clients(readers)} for row in rows):
        raise UnusableError(_not_a_clients(readers))
    return _numbered(path, rows)


def _by_clients(readers: Sequence[Reader], read: Callable[[Reader], Iterable[Row]]) -> list[Row]:
    for reader in readers:
        try:
            rows = [{"source": reader.name, **row} for row in read(reader)]
        except Exception as failure:
            causes = {KeyError: f"it has no {failure}", TypeError: "a field holds text or null in place of a number"}
            cause = causes.get(type(failure), failure)
            return [{"skip": f"it looks like a result of {reader.name}, but not a whole one: {cause}"}]
        if rows:
            return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]
    return []


def _not_a_clients(readers: Sequence[Reader]) -> str:
    return f"it is not a result of {' or '.join(reader.name for reader in readers) or 'a known client'}"


def _numbered(path: Path, rows: Sequence[Row]) -> list[Entry]:
    return [Entry(f"{path}, run {number}" if len(rows) > 1 else str(path), row) for number, row in enumerate(rows, 1)]


def _under_header(path: Path, table: Table, warn: Callable[[str], None]) -> Iterator[Entry]:
    (_, headings), *lines = table.lines
    names = [column_named(heading) or heading for heading in headings]
    for name, heading in zip(names, headings, strict=True):
        if name and names.count(name) > 1 and name in COLUMNS:
            raise UnusableError(f"it has the column `{name}` twice; remove one")
        if heading and not column_named(heading):
            hint = suggest(heading, COLUMNS)
            warn(f"{path}: the column `{heading[:60]}` has no part in the fit{f'; {hint}' if hint else ''}")
    lines = [(number, cells) for number, cells in lines if cells != headings and not cells[0].startswith("# ")]
    figures = [index for index, name in enumerate(names) if isinstance(COLUMNS.get(name), Figure)]
    notation = table.notation([cells[index] for _, cells in lines for index in figures if index < len(cells)])
    last_read = max(index for index, name in enumerate(names) if name in COLUMNS)
    for number, cells in lines:
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        if any(cells[len(names) :]) or len(cells) <= last_read:
            cause = "quote a cell that holds the separator" if len(cells) > len(names) else "is it cut short?"
            row = {"skip": f"it has {len(cells)} cells under {len(names)} headings; {cause}"}
        elif any(cell.count("\n") and cell.count(table.separator) >= len(names) - 1 > 0 for cell in cells):
            row = {"skip": "a quote that is not closed has swallowed the lines after it"}
        yield Entry(f"{path}:{number}", row, notation)
