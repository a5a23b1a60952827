"""What an editor can tell of one name: a field, a metric, a kind, a declaration, a unit or a word of the language."""

import contextlib
import inspect
import re
from pathlib import Path
from typing import Literal

import attrs

from infer._render.kinds import takes
from infer.dsl import units
from infer.dsl.diagnostics import SpecError
from infer.dsl.fields import Field, GroupField, NumberField
from infer.dsl.metrics import Metric
from infer.dsl.resolution.lazy_block import LazyBlock
from infer.dsl.resolution.scopes import BUILT_IN, Declaration
from infer.dsl.schema import Block
from infer.dsl.text.source import Span

_MAX_LINES = 30

Category = Literal["field", "metric", "kind", "declaration", "let", "option", "function", "keyword", "unit", "file"]


@attrs.frozen
class Symbol:
    name: str
    category: Category
    detail: str = ""
    doc: str = ""
    """Markdown. Whatever comes from a spec stands in a code block."""
    home: Span | Path | None = None


def of_field(lazy: LazyBlock, name: str) -> Symbol:
    field = lazy.fields[name]
    default = f"Default: `{field.default}`." if field.default is not None else ""
    value = _value(lazy, name, field)
    parts = [field.doc, default, code(f"{name} = {value}") if value else ""]
    home = lazy.span_of(name) if name in lazy.merged.members else None
    return Symbol(name, "field", f"takes {takes(field)}", "\n\n".join(filter(None, parts)), home)


def of_metric(metric: Metric) -> Symbol:
    kind = _dimension(metric.unit) if metric.type == "number" else {"flag": "true or false"}.get(metric.type, "text")
    return Symbol(metric.name, "metric", f"a metric: {kind}", metric.doc)


def of_kind(name: str, kind: type[Block], detail: str) -> Symbol:
    return Symbol(name, "kind", detail, inspect.getdoc(kind) or "")


def of_declaration(declaration: Declaration) -> Symbol:
    span = declaration.node.span
    first = span.line
    while first > 1 and span.source.line(first - 1).lstrip().startswith("#"):
        first -= 1
    lines = [*map(span.source.line, range(first, span.line)), *span.text.split("\n")]
    shown = "\n".join([*lines[:_MAX_LINES], "..."] if len(lines) > _MAX_LINES else lines)
    detail = declaration.sort + (" from the catalogue" if declaration.scope is BUILT_IN else "")
    category: Category = "let" if declaration.sort == "let" else "declaration"
    return Symbol(declaration.name, category, detail, code(shown), declaration.word.span)


def of_unit(unit: str) -> Symbol:
    """Raises `UnitError` for an unknown one."""
    size, dimension = units.parse_unit(unit)
    plain = f"{float(size) / units.json_scale(dimension):.12g} {units.json_unit(dimension)}".rstrip()
    return Symbol(unit, "unit", units.describe(dimension), "" if plain == f"1 {unit}" else f"`1 {unit}` is `{plain}`.")


def code(text: str) -> str:
    """A block that no text can break out of."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}infer\n{text}\n{fence}"


def _dimension(unit: str) -> str:
    return units.describe(units.dimension_of(unit))


def _value(lazy: LazyBlock, name: str, field: Field) -> str | None:
    """The field's value here, after inheritance."""
    with contextlib.suppress(SpecError):
        value = lazy.value(name)
        if isinstance(field, NumberField) and isinstance(number := lazy.content(name), float):
            return units.spelled(number, field.unit, 9)
        if value.type == "flag":
            return str(value.term).lower()
        if value.type == "text" and not isinstance(field, GroupField):
            return str(value.term)
    return None
