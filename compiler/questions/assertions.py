"""Assertions, and what to say when one fails."""

import attrs

from infer.compiler.questions.context import Context
from infer.compiler.runtime.evaluated import cell
from infer.dsl import units
from infer.dsl.diagnostics import SpecError
from infer.dsl.text import syntax

_MAX_VALUES = 6


@attrs.frozen
class Assertion:
    line: int
    text: str
    holds: bool
    message: str | None
    """The message that the spec gives the assertion."""
    why: str | None
    """Where it fails: the values that it read, or why one of them is null."""


def checked(assertion: syntax.Assert, context: Context) -> Assertion:
    value = context.document.condition(assertion, context.answers)
    null = context.why_null(value)
    holds = null is None and bool(context.column(value)[0])
    why = None if holds else null or _values_read(assertion, context)
    text = " ".join(assertion.condition.span.text.split())
    return Assertion(assertion.span.line, text, holds, assertion.message.text if assertion.message else None, why)


def _values_read(assertion: syntax.Assert, context: Context) -> str | None:
    checker = context.document.checker(context.document.scope, context.answers)
    shown_values = []
    for text, name in {name.text: name for name in syntax.names_in(assertion.condition)}.items():
        try:
            value = checker.check(name)
        except SpecError:
            continue
        if value.type in ("number", "flag", "text"):
            found = cell(context.column(value)[0])
            shown = units.spelled(float(found or 0), value.unit, 5) if value.type == "number" else str(found)
            shown_values.append(f"{text} = {shown.lower() if value.type == 'flag' else shown}")
            if (
                name.words[-1].text == "fits"
                and found is False
                and (owner := name.words[0].text) not in context.answers
            ):
                shown_values[-1] += f" ({context.why_absent(owner) or context.evaluated([owner])[owner].why(0)})"
    return ", ".join(shown_values[:_MAX_VALUES]) or None
