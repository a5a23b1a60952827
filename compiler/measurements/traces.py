"""Request traces: Azure's CSV, Mooncake's JSON lines, and any table with a column for each length."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.measurements.prefix_tree import Segments, prefix_paths
from infer.compiler.measurements.tables import MISSING, Notation, Table, UnusableError, json_records, shown
from infer.compiler.measurements.timestamps import UNITS, seconds
from infer.dsl.schema import LoadError
from infer.dsl.text.source import UnreadableError, read_text, require_regular

MAX_BYTES = 128 * 2**20
MAX_TOKENS = 10**9

_LENGTH = "(?:n|num)?(?:{})(?:tokens?|toks?|len|length|size)*(?:count)?"
_COLUMNS = {
    "input": re.compile(_LENGTH.format("input|prompt|context|prefill|request(?=tok)|isl|tokensin")),
    "output": re.compile(_LENGTH.format("output|generated|completion|response|decode|osl|tokensout")),
    "time": re.compile(
        rf"(?:timestamp|time|datetime|date|ts|(?:arrival|start|request)time|arrival|arrivedat)(?:in)?({'|'.join(UNITS)})?"
    ),
}
_EXPECTED = "name the columns `input`, `output` and, for arrivals, `time_s`"
_COMMENTS = re.compile(r"^(?:```|//|# )[^\r\n]*", re.MULTILINE)
"""Comments, and the fences of a pasted block."""

Row = tuple[str, Sequence[str]]
"""Its place, and its cells."""


@attrs.frozen(eq=False)
class Trace:
    """Requests in the order of their arrival."""

    name: str
    inputs: NDArray[np.int64]
    outputs: NDArray[np.int64]
    arrivals: NDArray[np.float64] | None = None
    """Seconds since the first request."""
    notes: tuple[str, ...] = ()
    hashes: NDArray[np.object_] | None = None
    """For each request, an int64 array that names its prompt's blocks. Two prompts share their equal leading blocks."""
    block_size: int | None = None
    """Tokens in a hashed block. A prompt's last block may be partial."""
    conversations: NDArray[np.int64] | None = None
    """A number that the turns of one conversation share."""
    turns: NDArray[np.int64] | None = None
    """Each request's position in its conversation, from 0."""

    @classmethod
    def read(cls, path: Path, *, timed: bool = True) -> "Trace":
        """Raises `LoadError`. Unless it is `timed`, timestamps are not read."""
        try:
            require_regular(path)
            text = _COMMENTS.sub("", read_text(path, MAX_BYTES))
            if not text.strip():
                raise UnusableError("it is empty")
            is_json = re.match(r"[\s\ufeff]*(\{|\[\s*[{\]])", text)
            if not is_json:
                return _trace(path.name, *_from_table(text), timed, None)
            return _trace(path.name, *_from_json(text), timed, list(json_records(text)))
        except (UnusableError, UnreadableError) as problem:
            raise LoadError(f"cannot use the trace {path}: {problem}") from None

    def prefix_paths(self) -> list[Segments]:
        """Each prompt's path in the radix tree of the block hashes. There are none without hashes."""
        if self.hashes is None or self.block_size is None:
            return []
        return prefix_paths(list(self.hashes), self.inputs.tolist(), self.block_size)

    def first(self, count: int | None) -> "Trace":
        return self if self.arrivals is None else self.only(slice(count))

    def only(self, chosen: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Trace":
        fields = attrs.asdict(self, recurse=False).items()
        columns: dict[str, Any] = {name: value[chosen] for name, value in fields if isinstance(value, np.ndarray)}
        return attrs.evolve(self, **columns)


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _columns(headings: Sequence[str]) -> dict[str, list[int]]:
    matches = {
        name: [index for index, heading in enumerate(headings) if pattern.fullmatch(_letters(heading))]
        for name, pattern in _COLUMNS.items()
    }
    return {name: found for name, found in matches.items() if found}


def _from_table(text: str) -> tuple[Sequence[str], list[Row], Table]:
    table = Table.parse(text)
    for index, (_, headings) in enumerate(table.lines[:100]):
        if {"input", "output"} <= _columns(headings).keys():
            rows = [(n, cells) for n, cells in table.lines[index + 1 :] if cells != headings]
            for number, cells in rows:
                if any(cells[len(headings) :]):
                    counts = f"{len(cells)} cells under {len(headings)} headings"
                    raise UnusableError(f"line {number} has {counts}; quote a cell that holds the separator")
            return headings, [(f"line {number}", cells) for number, cells in rows], table
    raise UnusableError(f"no line names both lengths; {_EXPECTED}")


def _from_json(text: str) -> tuple[Sequence[str], list[Row], Table]:
    records = []
    for number, record in enumerate(json_records(text), 1):
        if not isinstance(record, dict):
            raise UnusableError(f"record {number} is not a JSON object")
        records.append((f"record {number}", record))
    keys = list({key: None for _, row in records for key, value in row.items() if not isinstance(value, list | dict)})
    if records and not {"input", "output"} <= _columns(keys).keys():
        raise UnusableError(f"its keys do not name both lengths; {_EXPECTED}")
    keys = [keys[index] for found in _columns(keys).values() for index in found]
    rows: list[Row] = [(place, [str(record.get(key, "")).strip() for key in keys]) for place, record in records]
    return keys, rows, Table((), ",")


def _trace(
    name: str, headings: Sequence[str], rows: list[Row], table: Table, timed: bool, records: list[Any] | None
) -> Trace:
    if not rows:
        raise UnusableError("it holds no requests")
    columns = {role: found for role, found in _columns(headings).items() if timed or role != "time"}
    for role, found in columns.items():
        if len(found) > 1:
            raise UnusableError(
                f"both `{headings[found[0]]}` and `{headings[found[1]]}` could be the {role}; rename one"
            )
    cells = {role: [row[at] if at < len(row) else "" for _, row in rows] for role, (at,) in columns.items()}
    places = [place for place, _ in rows]
    inputs, outputs = (_lengths(headings[columns[role][0]], cells[role], places) for role in ("input", "output"))
    served = (inputs > 0) & (outputs > 0)
    if not served.any():
        raise UnusableError("no request has both a prompt and a reply")
    notes = (
        [] if served.all() else [f"Left out: {(~served).sum():,} of the trace's requests, which have a length of 0."]
    )
    if "time" not in columns:
        if timed:
            notes.append(f"{name} has no column of times, such as `time_s`, so the load is the deployment's.")
        return Trace(name, inputs, outputs, None, tuple(notes)).only(served)

    heading = headings[columns["time"][0]]
    stated = _COLUMNS["time"].fullmatch(_letters(heading))
    is_mooncake = {"timestamp", "inputlength", "outputlength"} <= set(map(_letters, headings))
    is_bailian = bool(records and "parent_chat_id" in records[0])
    unit = (stated and stated[1]) or ("s" if is_bailian else "ms" if is_mooncake else None)
    notation = Notation() if records else table.notation(cells["time"])
    times = seconds(heading, cells["time"], places, unit, notation)
    order = np.flatnonzero(served)[np.argsort(times[served], kind="stable")]
    trace = Trace(name, inputs, outputs, times - times[order[0]], tuple(notes))
    if records and all("hash_ids" in record for record in records):
        hashes = np.fromiter((np.array(record["hash_ids"], np.int64) for record in records), object)
        trace = attrs.evolve(trace, hashes=hashes, block_size=16 if is_bailian else 512)
    if records and is_bailian:
        roots: dict[int, int] = {}
        ids = [roots.setdefault(it["chat_id"], roots.get(it["parent_chat_id"], it["chat_id"])) for it in records]
        trace = attrs.evolve(trace, conversations=np.array(ids), turns=np.array([it["turn"] - 1 for it in records]))
    return trace.only(order)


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
