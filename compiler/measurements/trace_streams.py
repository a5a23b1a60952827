"""Reads a large trace piece by piece. It must be as programs write one: plain numbers, ISO dates, no title or gaps."""

import array
import io
import itertools
import json
import warnings
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import orjson
from numpy.typing import NDArray

from infer.compiler.measurements.prefixes import Prefixes
from infer.compiler.measurements.tables import Table, UnusableError
from infer.compiler.measurements.trace_columns import MAX_TOKENS, Columns, names_both_lengths, positions, refuse_totals
from infer.dsl.text.source import as_text, opened

MAX_REQUESTS = 50_000_000
_PIECE = 2**22
"""Characters that are parsed at a time, and the most in a line."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class NotPlainError(Exception):
    """Why a file cannot be streamed."""


def streamed(path: Path, timed: bool) -> Columns:
    with opened(path) as file:
        pieces = _pieces(io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="replace"))
        first, _, rest = next(pieces, "").partition("\n")
        is_json = first.startswith("{")
        try:
            headings = list(orjson.loads(first)) if is_json else list(Table.parse(first).lines[0][1])
        except (ValueError, IndexError, UnusableError):
            headings = []
        if not names_both_lengths(headings):
            raise NotPlainError("its first line does not name both lengths")
        at, prefixes = positions(headings, timed), Prefixes() if is_json else None
        gathered = {role: array.array("d" if role == "time" else "q") for role in at}
        are_dates, line = False, 1 if is_json else 2
        for piece in itertools.chain([f"{first}\n{rest}" if is_json else rest], pieces):
            try:
                if prefixes:
                    cells = _records(piece, {role: headings[index] for role, index in at.items()}, prefixes)
                else:
                    separator, (before, end, last) = Table.parse(first).separator, piece.rstrip().rpartition("\n")
                    refuse_totals(last.partition(separator)[0].strip('"'), line + before.count("\n") + len(end))
                    cells = _rows(piece, separator, len(headings), at)
                if len(gathered["input"]) and are_dates != _has_dates(cells):
                    raise ValueError
                are_dates = _has_dates(cells)
                for role, column in cells.items():
                    gathered[role].frombytes((_times(column) if role == "time" else _lengths(column)).tobytes())
            except (ValueError, TypeError, KeyError, Warning):
                place = f"lines {line:,} to {line + piece.count(chr(10)):,}"
                raise NotPlainError(f"{place} have a gap, or more than plain numbers and ISO dates") from None
            line += piece.count("\n")
            if line > MAX_REQUESTS:
                raise UnusableError(f"it has more than the limit of {MAX_REQUESTS:,} requests")
    inputs, outputs = (np.frombuffer(gathered[role], np.int64) for role in ("input", "output"))
    return Columns(
        headings, inputs, outputs, np.frombuffer(gathered["time"]) if "time" in at else None, are_dates, prefixes
    )


def _pieces(text: TextIO) -> Iterator[str]:
    while piece := text.read(_PIECE):
        rest = text.readline(_PIECE)
        if len(rest) == _PIECE:
            raise NotPlainError("it is not divided into lines")
        if not (whole := as_text(piece + rest)).isspace():
            yield whole


def _rows(piece: str, separator: str, width: int, at: dict[str, int]) -> dict[str, NDArray[Any]]:
    """Every column is parsed, so that a row with a cell too many fails."""
    types = ["U1"] * width
    first = Table.parse(piece.lstrip("\n").partition("\n")[0]).lines
    for role, index in at.items():
        is_date = ":" in "".join(first[0][1][index : index + 1]) if first else False
        types[index] = "i8" if role != "time" else "S40" if is_date else "f8"
    with warnings.catch_warnings(action="error"):
        table = np.loadtxt(io.StringIO(piece), ",".join(types), None, separator, quotechar='"', ndmin=1)
    return {role: table[f"f{index}"] for role, index in at.items()}


def _records(piece: str, keys: dict[str, str], prefixes: Prefixes) -> dict[str, NDArray[Any]]:
    records = [orjson.loads(line) for line in piece.split("\n") if line.strip()]
    cells = {role: np.array([record[key] for record in records]) for role, key in keys.items()}
    for record in records:
        prefixes.add(record)
    return cells


def _has_dates(cells: dict[str, NDArray[Any]]) -> bool:
    return "time" in cells and cells["time"].dtype.kind in "SU"


def _lengths(cells: NDArray[Any]) -> NDArray[np.int64]:
    if cells.ndim != 1 or cells.dtype.kind != "i" or cells.min() < 0 or cells.max() >= MAX_TOKENS:
        raise ValueError
    return cells.astype(np.int64)


def _times(cells: NDArray[Any]) -> NDArray[np.float64]:
    if cells.dtype.kind in "SU":
        cells = _unix_times(cells.astype("S40"))
    if cells.ndim != 1 or not np.all(abs(cells) < 1e20):
        raise ValueError
    return cells.astype(np.float64)


def _unix_times(dates: NDArray[np.bytes_]) -> NDArray[np.float64]:
    stamps = np.strings.replace(np.strings.rstrip(dates, b"Z"), b"+00:00", b"")
    if dates.ndim != 1 or np.strings.str_len(stamps).min() < len("2024-03-01 12:00:00"):
        raise ValueError
    try:
        with warnings.catch_warnings(action="error"):  # NumPy warns of any other time zone.
            # Through a list: NumPy 2.4's `astype` crashes the process at a bad date among more than 500.
            return np.array(stamps.tolist(), "datetime64[us]").astype(np.int64) / 1e6
    except Warning:
        return np.array([(datetime.fromisoformat(date.decode()) - _EPOCH).total_seconds() for date in dates.tolist()])
