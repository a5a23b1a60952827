"""Checks a value against a numeric field: its dimension, its range, and whether it is an integer."""

import functools
import re
from collections.abc import Iterator

from infer.dsl import units
from infer.dsl.diagnostics import error
from infer.dsl.fields import NumberField
from infer.dsl.resolution.expressions import mismatch, quantity
from infer.dsl.resolution.nodes import Condition
from infer.dsl.resolution.values import Value
from infer.dsl.terms import Apply, Term, apply
from infer.dsl.text import syntax

MAX_COUNT = 1e12
MAX_MAGNITUDE = 1e21
MIN_MAGNITUDE = 1e-15
_WHOLE = "a whole number"
_GROUPED = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}(\s*tok\w*)?$")


def coerce(name: str, field: NumberField, value: Value, written: syntax.Expression) -> tuple[Term, list[Condition]]:
    """The value in the field's unit. What cannot be checked yet comes back as conditions."""
    dimension = units.dimension_of(field.unit)
    if not value.stands_for(dimension) and not value.is_bare_zero:
        raise mismatch(dimension, value, written, f" for `{name}`")
    counts = field.whole or field.unit == "tok"
    if counts and isinstance(written, syntax.Quantity) and _GROUPED.match(digits := written.span.text):
        advice = f"write thousands as `{digits.replace('.', '_')}`, and a fraction with more or fewer decimals"
        raise error("this point may be a decimal point or may group thousands", written.span, help=advice)
    term, conditions = value.in_json(dimension), []
    for holds, demand in _demands(field, term):
        message = f"`{name}` must be {demand}"
        if holds is False:
            assert isinstance(term, float)
            found = units.spelled(term, field.unit, 6)
            advice = "round it with `ceil` or `floor`" if demand == _WHOLE else f"`{name}`: {field.doc}"
            if field.maximum == 1 and 1 < term <= 100:
                advice = f"for a percentage write `{found} %`"
            raise error(f"{message}, not {found}", written.span, help=advice)
        if holds is not True:
            conditions.append(Condition(holds, message, term, wants_whole=demand == _WHOLE))
    return (float(round(term)) if field.whole and isinstance(term, float) else term), conditions


@functools.lru_cache(maxsize=1024)
def literal(name: str, field: NumberField, written: syntax.Quantity) -> Term:
    """Most fields are defaults and the catalogue's plain numbers, which every deployment would check again."""
    return coerce(name, field, quantity(written), written)[0]


def bounds(field: NumberField) -> tuple[float, float]:
    low = max(field.minimum, MIN_MAGNITUDE) if field.positive else max(field.minimum, -MAX_MAGNITUDE)
    return low, min(field.maximum, MAX_COUNT if field.whole or field.unit == "tok" else MAX_MAGNITUDE)


def _demands(field: NumberField, term: Term) -> Iterator[tuple[Term, str]]:
    low, high = bounds(field)
    if isinstance(term, float) and low <= term <= high and (term.is_integer() or not field.whole):
        return
    if field.positive:
        yield apply(">", term, 0.0), "more than zero"
    yield apply(">=", term, low), f"at least {units.spelled(low, field.unit)}"
    yield apply("<=", term, high), f"at most {units.spelled(high, field.unit)}"
    if field.whole and not (isinstance(term, Apply) and term.operator in ("ceil", "floor")):
        yield apply("whole", term), _WHOLE
