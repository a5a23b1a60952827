"""Results as CSV, in the JSON units. Tables stream, so any size fits in memory."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from infer._render.fields import encoded, number_rows
from infer.compiler.questions.results import Results
from infer.compiler.questions.tables import Table
from infer.compiler.runtime.evaluated import Cell
from infer.dsl.diagnostics import printable

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NEEDS_QUOTES = re.compile(r'[",;]')


def written(results: Results) -> Iterator[bytes]:
    """The rows of its tables. Without a table, a row for each deployment and each point that a search found."""
    if results.tables:
        return _tables(list(results.tables.values()))
    return _records(*results._records())


def _records(rows: Sequence[Mapping[str, Cell]], first: Iterable[str] = ()) -> Iterator[bytes]:
    """A column for every key, after those that come `first`."""
    names = list(dict.fromkeys([*first, *(name for row in rows for name in row)]))
    yield _line(names)
    for row in rows:
        yield _line(row.get(name) for name in names)


def _tables(tables: Sequence[Table]) -> Iterator[bytes]:
    swept = (name for table in tables for name in table.swept)
    names = list(dict.fromkeys(["deployment", *swept, *(heading.name for t in tables for heading in t.columns)]))
    are_several = len(tables) > 1
    yield _line(["table", *names] if are_several else names)
    for table in tables:
        for chunk in table._chunks():
            blank = np.full(len(chunk), np.nan)
            pieces = [[_field(table.name)] * len(chunk)] if are_several else []
            columns = (chunk.columns.get(name, blank) for name in names)
            for are_numbers, run in itertools.groupby(columns, lambda values: values.dtype == np.float64):
                alike = list(run)
                pieces += [number_rows(alike, b"")] if are_numbers else [encoded(values, _field) for values in alike]
            yield b"\n".join(map(b",".join, zip(*pieces, strict=True))) + b"\n"


def _line(cells: Iterable[Cell]) -> bytes:
    return b",".join(map(_field, cells)) + b"\n"


def _field(value: Cell) -> bytes:
    if not isinstance(value, str):
        return b"" if value is None else repr(value).lower().encode()
    # A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
    text = ("'" if _FORMULA.match(value) else "") + printable(value)
    return ('"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text).encode()
