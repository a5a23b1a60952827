"""Results as strict JSON, in the JSON units. Tables stream, a row to a line."""

import json
from collections.abc import Iterator
from typing import Any

import attrs

from infer import __version__
from infer._api.diff.fields import fields_behind
from infer._render.fields import encoded
from infer.compiler.questions.results import Results
from infer.compiler.questions.tables import Chunk, Table

SCHEMA = 1


def document(**members: Any) -> str:
    """Any command's JSON: the schema and the version, then its own members."""
    return _text({"schema": SCHEMA, "version": __version__, **members}) + "\n"


def written(results: Results, **more: Any) -> Iterator[bytes]:
    yield document(deployments=results.deployments).removesuffix("\n}\n").encode() + b',\n "tables": {'
    for index, table in enumerate(results.tables.values()):
        yield b",\n" if index else b"\n"
        yield from _table(table)
    fields = fields_behind(results)
    rest = {
        "fleets": results.fleets,
        "days": {name: list(map(attrs.asdict, periods)) for name, periods in results.days.items()},
        "searches": {name: attrs.asdict(search) for name, search in results.searches.items()},
        "asserts": [attrs.asdict(assertion) for assertion in results.asserts],
        "intervals": results.intervals,
        "errors": results.errors,
        "notes": results.notes,
        "fields": fields.stated,
        "units": fields.units,
        **more,
    }
    yield (b"\n }," if results.tables else b"},") + _text(rest).removeprefix("{").encode() + b"\n"


def _text(value: Any) -> str:
    return json.dumps(value, indent=1, allow_nan=False)


def _value(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False).encode()


def _table(table: Table) -> Iterator[bytes]:
    columns = _value([attrs.asdict(heading) for heading in table.columns])
    yield b'  %b: {\n   "columns": %b,\n   "swept": %b,\n   "rows": [' % (
        _value(table.name),
        columns,
        _value(table.swept),
    )
    for index, chunk in enumerate(table._chunks()):
        yield (b",\n" if index else b"\n") + b",\n".join(_rows(chunk))
    yield b"\n   ]\n  }"


def _rows(chunk: Chunk) -> list[bytes]:
    template = b"    {%b}" % b", ".join(_value(name).replace(b"%", b"%%") + b": %b" for name in chunk.columns)
    columns = [encoded(values, _value) for values in chunk.columns.values()]
    rows = [template % cells for cells in zip(*columns, strict=True)]
    if "why" not in chunk.columns:
        for row, why in chunk.reasons().items():
            rows[row] = rows[row][:-1] + b', "why": %b}' % _value(why)
    return rows
