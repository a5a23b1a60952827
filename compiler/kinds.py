"""Checks a plugin's kind as it loads, so that its faults never show as faults of a user's spec."""

from collections.abc import Iterator

from infer.dsl import units
from infer.dsl.diagnostics import SpecError
from infer.dsl.document import Document, Language
from infer.dsl.fields import BlockField, GroupField, NumberField
from infer.dsl.schema import Block, Loader, fields_of
from infer.dsl.text.parser import parse_expression
from infer.dsl.text.source import Source


def check_declarations(kind: type[Block]) -> None:
    if "kind" not in vars(kind) or not hasattr(kind, "sort"):
        raise TypeError(f'{kind.__name__} needs `@kind("name")` and a `sort`')
    fields = fields_of(kind)
    declared = {name: field.unit for name, field in fields.items() if isinstance(field, NumberField)}
    for name, unit in {**declared, **{metric.name: metric.unit for metric in kind.metrics}}.items():
        if unit != (canonical := units.json_unit(units.dimension_of(unit))):
            raise ValueError(f"`{name}` of {kind.__name__} must be in `{canonical}`, not `{unit}`")
    for name in (*kind.one_of, *(name for field in fields.values() for name in field.excludes)):
        if name not in fields:
            raise ValueError(f"`one_of` or `excludes` of {kind.__name__} names `{name}`, which is not its field")


def check_expressions(kind: type[Block], language: Language) -> None:
    """Declares a block of the kind, which evaluates its defaults and rules as far as they stand without a spec."""
    fields = fields_of(kind)
    for name, field in fields.items():
        if isinstance(field, BlockField | GroupField) and field.sort not in language.schema.kinds:
            raise ValueError(f"`{name}` of {kind.__name__} takes a `{field.sort}`, and there is no such block")
    if issubclass(kind, Loader):
        return
    try:
        for written in (*kind.rules, *(field.default for field in fields.values() if field.default)):
            parse_expression(Source("<default>", written))
        Document(Source("<plugin>", f"{kind.sort} probe : {kind.kind} {{}}"), language)
    except SpecError as failure:
        raise ValueError(f"a default or rule of `{kind.kind}` is wrong: {'; '.join(_faults(failure))}") from None


def _faults(failure: SpecError) -> Iterator[str]:
    for found in failure.diagnostics:
        is_own = found.span is not None and found.span.source.name != "<plugin>"
        yield f"{found.message}, in `{found.span.source.text}`" if found.span and is_own else found.message
