"""The names that may stand at a cursor, in the order in which the language looks them up.

Completion offers them all. Hover and definition take the first that is spelled as the word at the cursor.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from infer._lsp import symbols
from infer._lsp.cursor import Cursor
from infer._lsp.outline import Outline
from infer._lsp.symbols import Symbol
from infer.dsl import units
from infer.dsl.fields import BlockField, ChoiceField, Field, FlagField, MembersField, NumberField, TextField
from infer.dsl.resolution.expressions import FUNCTIONS
from infer.dsl.resolution.lazy_block import LazyBlock
from infer.dsl.resolution.scopes import QUESTIONS
from infer.dsl.schema import own_metrics

_TOP_LEVEL = {
    "import": 'Use the declarations of another file: `import "relative/path.infer"`.',
    "let": "Name a value: `let budget = 2 USD/Mtok`.",
    "assert": 'Fail unless a condition holds: `assert standard.tpot <= 25 ms "too slow"`.',
    "table": "Evaluate deployments over every combination of some values.",
    "search": "Find the best settings of a deployment.",
}
_VERBS = {
    "table": {
        "sweep": "Give each value its rows: `sweep serve.batch in powers(1, 256)`.",
        "show": "Add columns: `show [speed, cost]` or `show speedup = speed / standard.speed`.",
    },
    "search": {
        "vary": "Let the search choose a value: `vary serve.batch in 1..512`.",
        "sweep": "Search once for each value: `sweep chip in [h200_sxm, b200]`.",
        "minimize": "An objective. Two give a frontier.",
        "maximize": "An objective. Two give a frontier.",
        "require": "A condition that the result must meet: `require tpot <= 25 ms`.",
    },
}
_UNITS = """ms us s min h month year MB GB GiB TB GB/s TB/s Gbit/s TFLOP/s PFLOP/s W kW J/tok USD USD/h USD/Mtok
USD/GB USD/kWh USD/kW/month tok tok/s req/s B/tok %"""

_BASE = re.compile(r"([\w.]+)(?: (\w+))? ?: ?")
_SUBJECT = re.compile(r"(table|search) \w+ of (\w+ ?, ?)*")
_AXIS = re.compile(r"(sweep|vary) ")
_TARGET = re.compile(r"([\w.]+) ?=|(?:sweep|vary) ([\w.]+) in\b")
_EXPRESSION = re.compile(r"(assert|show|minimize|maximize|require)\b|let \w+ ?=")
_NAME = re.compile(r"([\w.]+) ")


class Candidates:
    def __init__(self, outline: Outline, cursor: Cursor, written: str) -> None:
        self._outline, self._cursor, self._written = outline, cursor, written
        top, self._block = outline.around(cursor.headers)
        self._question = top.keyword if top and top.keyword in QUESTIONS else None

    def __iter__(self) -> Iterator[Symbol]:
        cursor, lead = self._cursor, self._cursor.lead
        if cursor.is_string:
            yield from self._files()
        elif cursor.is_unit:
            yield from self._units()
        elif not lead:
            yield from self._members()
        elif _AXIS.fullmatch(lead):
            yield from () if cursor.parents else self._own("let")
            yield from _fields(self._outline.walk(self._block, cursor.parents))
        elif _SUBJECT.fullmatch(lead):
            yield from self._own(*self._outline.schema.subjects, "search")
        elif header := _BASE.fullmatch(lead):
            yield from self._bases(header[1], header[2])
        elif _TARGET.match(lead) or _EXPRESSION.match(lead):
            yield from self._values() if not cursor.parents else self._inside()
        elif not cursor.headers and (header := _NAME.fullmatch(lead)):
            yield from self._own(header[1])
        elif header := _NAME.fullmatch(lead):
            group = self._outline.walk(self._block, header[1].split("."))
            yield from _fields(group) if group and group.merged.kind is None else ()

    def _members(self) -> Iterator[Symbol]:
        schema = self._outline.schema
        if self._question:
            yield from _keywords(_VERBS[self._question])
        elif self._cursor.headers:
            yield from _fields(self._outline.walk(self._block, self._cursor.parents))
        elif not self._cursor.parents:
            yield from _keywords(_TOP_LEVEL)
            for sort in schema.kinds:
                kind, field = schema.kinds[sort].get(sort), schema.root_fields.get(sort)
                described = symbols.of_kind(sort, kind, "a block").doc if kind else field.doc if field else ""
                yield Symbol(sort, "keyword", "a block", described)

    def _bases(self, keyword: str, name: str | None) -> Iterator[Symbol]:
        if not self._cursor.headers:
            yield from self._of_sort(keyword, but=name)
        elif (sort := getattr(self._field(keyword), "sort", None)) is not None:
            yield from self._of_sort(sort)

    def _values(self) -> Iterator[Symbol]:
        field = self._target()
        if isinstance(field, BlockField):
            yield from self._of_sort(field.sort)
        elif isinstance(field, ChoiceField):
            yield from (Symbol(option, "option", "a choice", field.doc) for option in field.options)
        elif isinstance(field, MembersField):
            yield from _fields(self._outline.walk(self._owner(field.group[0], self._holder()), field.group))
        else:
            yield from self._operands(wants_number=isinstance(field, NumberField), is_flag=isinstance(field, FlagField))
        yield from self._own("let")
        if field is not None and field.optional:
            yield Symbol("none", "keyword", doc="Unsets the field.")

    def _operands(self, wants_number: bool, is_flag: bool) -> Iterator[Symbol]:
        literals = _keywords({"true": "", "false": ""})
        yield from literals if is_flag else ()
        yield from self._own("let")
        yield from self._metrics(self._block) if self._question else ()
        lazy = self._block
        while lazy is not None:
            yield from _fields(lazy) if lazy.merged.kind else ()
            lazy = lazy.parent
        yield from self._own(*self._outline.schema.kinds, "search")
        yield from (Symbol(name, "function", doc) for name, doc in FUNCTIONS.items())
        if not wants_number:
            yield from literals
            yield from self._listed(None)

    def _inside(self) -> Iterator[Symbol]:
        """The names that may follow a dot in an expression."""
        outline, (first, *rest) = self._outline, self._cursor.parents
        declared = outline.scope.names.get(first)
        owner = None if declared else self._owner(first, self._block)
        declared = declared or outline.catalogue.find(None, first)
        lazy = outline.walk(owner, [first]) if owner else outline.lazy_block(declared) if declared else None
        lazy = outline.walk(lazy, rest)
        if self._question or self._cursor.lead.startswith("assert"):
            yield from self._metrics(lazy)
        yield from _fields(lazy)

    def _units(self) -> Iterator[Symbol]:
        field = self._target()
        wanted = units.dimension_of(field.unit) if isinstance(field, NumberField) else None
        yield from (symbols.of_unit(unit) for unit in _UNITS.split() if wanted in (None, units.dimension_of(unit)))
        with contextlib.suppress(units.UnitError):
            yield from [symbols.of_unit(self._written)] if self._written else ()

    def _files(self) -> Iterator[Symbol]:
        is_import, field = self._cursor.lead.startswith("import"), self._target()
        if is_import or (isinstance(field, TextField) and field.is_path):
            start = self._written[: self._written.rfind("/") + 1]
            with contextlib.suppress(OSError, ValueError):
                for path in sorted((self._outline.source.folder / start).iterdir()):
                    if path.name[0] != "." and (path.is_dir() or path.suffix == ".infer" or not is_import):
                        yield _file(start, path)

    def _target(self) -> Field | None:
        """The field that the member sets."""
        found = _TARGET.match(self._cursor.lead)
        return self._field(found[1] or found[2]) if found else None

    def _holder(self) -> LazyBlock | None:
        """The block of that field."""
        found = _TARGET.match(self._cursor.lead)
        return self._outline.walk(self._block, (found[1] or found[2]).split(".")[:-1]) if found else None

    def _field(self, path: str) -> Field | None:
        *parents, name = path.split(".")
        lazy = self._outline.walk(self._block, parents)
        return lazy.fields.get(name) if lazy else None

    @staticmethod
    def _owner(name: str, lazy: LazyBlock | None) -> LazyBlock | None:
        return lazy.owner_of(name) if lazy else None

    def _of_sort(self, sort: str, but: str | None = None) -> Iterator[Symbol]:
        schema = self._outline.schema
        sorts = (sort, schema.root.sort) if schema.extends_root(schema.default_kind(sort)) else (sort,)
        yield from (symbol for symbol in self._own(*sorts) if symbol.name != but)
        for name, kind in schema.kinds.get(sort, {}).items():
            yield from [symbols.of_kind(name, kind, f"a kind of {sort}")] if name != sort else ()
        yield from self._listed(sort)

    def _own(self, *sorts: str) -> Iterator[Symbol]:
        return (symbols.of_declaration(found) for found in self._outline.scope.names.values() if found.sort in sorts)

    def _listed(self, sort: str | None) -> Iterator[Symbol]:
        catalogue = self._outline.catalogue
        found = (catalogue.find(sort, name) for name in catalogue.names(sort))
        return map(symbols.of_declaration, filter(None, found))

    def _metrics(self, lazy: LazyBlock | None) -> Iterator[Symbol]:
        schema, kind = self._outline.schema, lazy.merged.kind if lazy else None
        return map(symbols.of_metric, (schema.metrics if kind is schema.root else own_metrics(kind)).values())


def _fields(lazy: LazyBlock | None) -> Iterator[Symbol]:
    return (symbols.of_field(lazy, name) for name in lazy.fields) if lazy else iter(())


def _keywords(docs: Mapping[str, str]) -> list[Symbol]:
    return [Symbol(word, "keyword", doc=doc) for word, doc in docs.items()]


def _file(start: str, path: Path) -> Symbol:
    return Symbol(start + path.name, "file", home=path if path.is_file() else None)
