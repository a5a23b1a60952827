"""Reads a trace whole, as people and spreadsheets save one."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from infer.compiler.measurements import timestamps
from infer.compiler.measurements.prefixes import Prefixes
from infer.compiler.measurements.tables import MISSING, Notation, Table, UnusableError, json_records, shown
from infer.compiler.measurements.trace_columns import (
    EXPECTED,
    MAX_TOKENS,
    Columns,
    names_both_lengths,
    positions,
    refuse_totals,
)
from infer.dsl.text.source import read_text

MAX_BYTES = 128 * 2**20

_COMMENTS = re.compile(r"^(?:```|//|# )[^\r\n]*", re.MULTILINE)
"""Comments, and the fences of a pasted block."""

Cells = dict[str, list[str]]
"""The cells of the columns `input`, `output` and `time`."""


def whole(path: Path, timed: bool) -> Columns:
    text = _COMMENTS.sub("", read_text(path, MAX_BYTES))
    if not text.strip():
        raise UnusableError("it is empty")
    if re.match(r"[\s\ufeff]*(\{|\[\s*[{\]])", text):
        prefixes = Prefixes()
        return _parsed(*_from_json(text, timed, prefixes), Notation(), prefixes)
    table = Table.parse(text)
    headings, cells, places = _from_table(table, timed)
    return _parsed(headings, cells, places, table.notation(cells.get("time", [])))


def _from_table(table: Table, timed: bool) -> tuple[Sequence[str], Cells, list[str]]:
    start = next((index for index, (_, cells) in enumerate(table.lines[:100]) if names_both_lengths(cells)), None)
    if start is None:
        raise UnusableError(f"no line names both lengths; {EXPECTED}")
    headings = table.lines[start][1]
    rows = [(number, cells) for number, cells in table.lines[start + 1 :] if cells != headings]
    for number, row in rows:
        if any(row[len(headings) :]):
            counts = f"{len(row)} cells under {len(headings)} headings"
            raise UnusableError(f"line {number} has {counts}; quote a cell that holds the separator")
    for number, row in rows[-1:]:
        refuse_totals(row[0], number)
    columns = positions(headings, timed).items()
    cells = {role: [row[at] if at < len(row) else "" for _, row in rows] for role, at in columns}
    return headings, cells, [f"line {number}" for number, _ in rows]


def _from_json(text: str, timed: bool, prefixes: Prefixes) -> tuple[Sequence[str], Cells, list[str]]:
    records = []
    for number, record in enumerate(json_records(text), 1):
        if not isinstance(record, dict):
            raise UnusableError(f"record {number} is not a JSON object")
        prefixes.add(record)
        records.append({key: value for key, value in record.items() if _is_a_column(key, value)})
    keys = list({key: None for record in records for key in record})
    if records and not names_both_lengths(keys):
        raise UnusableError(f"its keys do not name both lengths; {EXPECTED}")
    columns = positions(keys, timed).items()
    cells = {role: [str(record.get(keys[at], "")).strip() for record in records] for role, at in columns}
    return keys, cells, [f"record {number}" for number in range(1, len(records) + 1)]


def _is_a_column(key: str, value: object) -> bool:
    """OpenAI's `prompt_tokens_details` holds the cached tokens, which get a note."""
    return not isinstance(value, list | dict) or key.endswith("_details")


def _parsed(
    headings: Sequence[str], cells: Cells, places: list[str], notation: Notation, prefixes: Prefixes | None = None
) -> Columns:
    if not places:
        raise UnusableError("it holds no requests")
    named = {role: headings[at] for role, at in positions(headings, "time" in cells).items()}
    inputs, outputs = (_lengths(named[role], cells[role], places) for role in ("input", "output"))
    times, are_dates = (
        timestamps.parsed(named["time"], cells["time"], places, notation) if "time" in cells else (None, False)
    )
    return Columns(headings, inputs, outputs, times, are_dates, prefixes)


def _lengths(heading: str, cells: Sequence[str], places: Sequence[str]) -> NDArray[np.int64]:
    def length(cell: str, place: str) -> int:
        if cell.isascii() and cell.isdigit() and len(cell) < 10:
            return int(cell)
        if cell.lower() in MISSING:
            raise UnusableError(f"{place} has no `{heading}`; fill it in or remove the request")
        # A count has no fraction, so a mark before three digits groups thousands, unless they may be decimals.
        readings = set()
        for mark in ("," if "," in cell else ".") if "e" in cell.lower() else ".,":
            try:
                readings.add(Notation(mark).number(cell))
            except UnusableError:
                continue
        whole = sorted(int(value) for value in readings if 0 <= value < MAX_TOKENS and value.is_integer())
        if not whole:
            raise UnusableError(f"in {place}, `{heading}` is {shown(cell)}, which is not a count of tokens")
        if len(whole) > 1 and not is_grouped:
            raise UnusableError(f"in {place}, `{cell}` may be {whole[0]} or {whole[1]}; write it in digits alone")
        return whole[-1]

    is_grouped = not all(re.search(r"[.,]000$", cell) for cell in cells)
    return np.array([length(cell, place) for cell, place in zip(cells, places, strict=True)], np.int64)
