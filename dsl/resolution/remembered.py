"""The values of the catalogue's formulas, which every deployment reads again, mostly with the same operands."""

import functools
from collections.abc import Callable
from typing import Any

from infer.dsl.diagnostics import SpecError
from infer.dsl.resolution.expressions import Checker
from infer.dsl.resolution.values import Value
from infer.dsl.terms import Apply, Input
from infer.dsl.text import syntax


def remembered(expression: syntax.Expression, lookup: Callable[[syntax.Name], Value]) -> Value | None:
    """None where it is to be checked as any other: it is no formula, reads more than constants, or has an error."""
    if not isinstance(expression, syntax.Binary | syntax.Call):
        return None
    try:
        read = [lookup(name) for name in _names(expression).values()]
        if any(value.items or isinstance(value.term, Input | Apply) for value in read):
            return None
        return _value(expression, tuple((each.type, each.term, each.dimension, each.slack) for each in read))
    except SpecError:
        return None


@functools.lru_cache(maxsize=1024)
def _names(expression: syntax.Expression) -> dict[str, syntax.Name]:
    return {name.text: name for name in syntax.names_in(expression)}


@functools.lru_cache(maxsize=4096)
def _value(expression: syntax.Expression, read: tuple[tuple[Any, ...], ...]) -> Value:
    values = {text: Value(*fields) for text, fields in zip(_names(expression), read, strict=True)}
    return Checker(lambda name: values[name.text]).check(expression)
