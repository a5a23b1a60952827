"""Type and dimension checking of expressions, with constant folding."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from infer.dsl import units
from infer.dsl.diagnostics import Problems, SpecError, error, suggest
from infer.dsl.metrics import ENDS, end_of
from infer.dsl.resolution.values import MetricRef, Value
from infer.dsl.terms import Input, Term, apply, depth_of
from infer.dsl.text import syntax
from infer.dsl.units import PLAIN, TOKENS, Dimension

MAX_DEPTH = 200
MAX_STEPS = 100_000

FUNCTIONS = {
    "min": "min(a, b, ...): the least",
    "max": "max(a, b, ...): the greatest",
    "ceil": "ceil(a): the next whole number up",
    "floor": "floor(a): the next whole number down",
    "abs": "abs(a): without its sign",
    "if": "if(condition, a, b): a where the condition holds, and b where it fails or reads an unset field",
    "near": "near(a, b, 3 %): whether a is within 3% of b",
    "low": "low(tpot): the 10th percentile of what a real server would show for a metric",
    "high": "high(tpot): the 90th percentile of what a real server would show for a metric",
    "powers": "powers(1, 512): the list 1, 2, 4 ... 512",
    "steps": "steps(0, 1, 5): the list of 5 evenly spaced values from 0 to 1",
}
_ARITY = {"ceil": 1, "floor": 1, "abs": 1, "if": 3, "near": 3, "low": 1, "high": 1, "powers": 2, "steps": 3}

Checked = tuple[syntax.Expression, Value]


def mismatch(expected: Dimension, found: Value, expression: syntax.Expression, context: str = "") -> SpecError:
    message = f"expected {units.describe(expected)}{context}, found {found}"
    return error(message, expression.span, str(found), _unit_advice(expected, found, expression))


def _unit_advice(expected: Dimension, found: Value, expression: syntax.Expression) -> str | None:
    written = expression.span.text
    if isinstance(expression, syntax.String) and re.match(r"[0-9]", expression.text):
        return "write numbers without quotes"
    if not isinstance(expression, syntax.Quantity) or not isinstance(found.term, float):
        return None
    digits = re.split(r"(?<=[0-9])\s*(?![eE][+-]?[0-9])(?=[^0-9_.])", written)[0]
    if expected in (PLAIN, TOKENS):
        if written.rstrip().endswith("B") and written[:-1].strip() == digits:
            return f"`{written}` is {digits} bytes; for billions write `{digits}e9`"
        return f"write `{digits}` without a unit"
    unit = units.json_unit(expected)
    if found.dimension.times(Dimension(time=1), -1) == expected:
        above = f"{written} req" if found.dimension == PLAIN and "req" not in written else written  # `6/s` divides.
        return f"write `{above}/{'h' if unit == 'USD/h' else 's'}`"
    usual = {"s": "ms", "B": "GB", "B/s": "GB/s", "FLOP/s": "TFLOP/s", "USD/B": "USD/GB", "J/B": "pJ/B"}.get(unit, unit)
    if unit == "s" and found.term < 5:
        usual = "s"
    return f"give it a unit that fits, as in `{digits} {usual}`" if units.is_named(expected) else None


def quantity(written: syntax.Quantity) -> Value:
    try:
        return _finite(Value("number", *units.parse_quantity(written.span.text)), written)
    except units.UnitError as problem:
        raise error(str(problem), written.span, help=problem.advice) from None


def _finite(value: Value, expression: syntax.Expression) -> Value:
    if isinstance(value.term, float) and not math.isfinite(value.term):
        message = "this has no real value" if math.isnan(value.term) else "this number is too large"
        raise error(message, expression.span, help="every step must give a real number below 1e308")
    return value


@attrs.frozen
class Checker:
    lookup: Callable[[syntax.Name], Value]

    def check(self, expression: syntax.Expression, depth: int = 0) -> Value:
        if depth > MAX_DEPTH:
            raise _too_deep(expression)
        value = self._check(expression, depth + 1)
        if depth_of(value.term) > MAX_DEPTH:
            raise _too_deep(expression)
        return _finite(value, expression)

    def _check(self, expression: syntax.Expression, depth: int) -> Value:
        match expression:
            case syntax.Quantity():
                return quantity(expression)
            case syntax.String():
                return Value("text", expression.text)
            case syntax.Literal():
                return Value("none", "it is none") if expression.value is None else Value("flag", expression.value)
            case syntax.Name():
                return self.lookup(expression)
            case syntax.Parenthesized():
                return self.check(expression.inner, depth)
            case syntax.List():
                return Value("list", items=tuple(value for _, value in self._all(expression.items, depth)))
            case syntax.Unary():
                return self._combine(expression, (expression.operand,), depth, functools.partial(_unary, expression))
            case syntax.Binary():
                operands = (expression.left, expression.right)
                return self._combine(expression, operands, depth, functools.partial(_binary, expression))
            case syntax.Call():
                _check_arity(expression)
                return self._combine(expression, expression.arguments, depth, functools.partial(_call, expression))
        raise AssertionError(expression)

    def _all(self, expressions: tuple[syntax.Expression, ...], depth: int) -> list[Checked]:
        problems, checked = Problems(), []
        for expression in expressions:
            try:
                checked.append((expression, self.check(expression, depth)))
            except SpecError as failure:
                problems.add(failure)
                if problems.is_full:
                    break
        problems.raise_any()
        return checked

    def _combine(
        self, whole: syntax.Expression, operands: tuple[syntax.Expression, ...], depth: int, rule: Callable[..., Value]
    ) -> Value:
        checked = self._all(operands, depth)
        for operand, value in checked:
            if value.type == "none" and isinstance(operand, syntax.Literal):
                raise error("`none` cannot be computed with", whole.span, help="it only unsets a field: `rate = none`")
        if isinstance(whole, syntax.Call) and whole.function.text == "if":
            return _conditional(*checked)
        return next((value for _, value in checked if value.type == "none"), None) or rule(*checked)


def _too_deep(expression: syntax.Expression) -> SpecError:
    message = f"this expression is deeper than the limit of {MAX_DEPTH} operations"
    return error(message, expression.span, help="name its parts with `let`")


def _require(kind: str, *operands: Checked) -> None:
    for expression, value in operands:
        if value.type != kind:
            expected = "a number" if kind == "number" else "true or false"
            advice = "compare it with something, as in `tpot <= 25 ms`" if value.type == "number" else None
            raise error(f"expected {expected}, found {value}", expression.span, str(value), advice)


def _unified(*operands: Checked) -> Value:
    """Unify the operands' dimensions, and return a value that has the common one."""
    _require("number", *operands)
    values = [value for _, value in operands]
    for value in sorted(values, key=lambda value: value.dimension == PLAIN):
        for dimension in value.dimensions:
            if all(other.stands_for(dimension) or other.is_bare_zero for other in values):
                return value if dimension == value.dimension else Value("number", dimension=dimension)
    # Blame a literal before a name: it is more likely to be the mistake.
    (anchor, anchored), *others = sorted(operands, key=lambda operand: isinstance(operand[0], syntax.Quantity))
    expected = anchored.dimensions[0]
    wrong, found = next((operand for operand in others if not operand[1].stands_for(expected)), others[0])
    diagnostic = mismatch(expected, found, wrong).diagnostics[0]
    raise SpecError(attrs.evolve(diagnostic, related=((anchor.span, str(anchored)),)))


def _unary(expression: syntax.Unary, operand: Checked) -> Value:
    kind, operator = ("flag", "not") if expression.operator == "not" else ("number", "negate")
    _require(kind, operand)
    return attrs.evolve(operand[1], term=apply(operator, operand[1].term))


def _binary(expression: syntax.Binary, first: Checked, second: Checked) -> Value:
    operator, left, right = expression.operator, first[1], second[1]
    if operator in ("and", "or"):
        _require("flag", first, second)
        return Value("flag", apply(operator, left.term, right.term))
    if operator in ("==", "!=") and left.type == right.type and left.type in ("flag", "text"):
        same = apply("is", left.term, right.term)
        return Value("flag", same if operator == "==" else apply("not", same))
    if operator in ("==", "!=") and left.type != right.type:
        raise error(f"cannot compare {left} with {right}", expression.span)
    if operator in ("*", "/"):
        return _product(operator, first, second)
    if operator == "^":
        return _power(first, second)
    common = _unified(first, second)
    if operator == "..":
        return Value("range", items=tuple(attrs.evolve(common, term=end.term) for end in (left, right)))
    term = apply(operator, left.term, right.term)
    return attrs.evolve(common, term=term) if operator in ("+", "-") else Value("flag", term)


def _product(operator: str, first: Checked, second: Checked) -> Value:
    _require("number", first, second)
    left, right = first[1], second[1]
    if operator == "/" and right.term == 0:
        raise error("division by zero", second[0].span, "this is zero")
    low, high = right.slack if operator == "*" else (-right.slack[1], -right.slack[0])
    dimension = left.dimension.times(right.dimension, 1 if operator == "*" else -1)
    slack = (max(left.slack[0] + low, -8), min(left.slack[1] + high, 8))
    return _bounded(Value("number", apply(operator, left.term, right.term), dimension, slack), first[0])


def _power(first: Checked, second: Checked) -> Value:
    _require("number", first, second)
    base, exponent = first[1], second[1]
    if not exponent.stands_for(PLAIN):
        raise mismatch(PLAIN, exponent, second[0], " as an exponent")
    term = apply("^", base.term, exponent.term)
    if base.stands_for(PLAIN):
        return Value("number", term)
    if not isinstance(exponent.term, float) or not exponent.term.is_integer():
        raise error(f"{base} can be raised only to a fixed whole power", second[0].span)
    return _bounded(Value("number", term, PLAIN.times(base.dimension, int(exponent.term))), first[0])


def _bounded(value: Value, expression: syntax.Expression) -> Value:
    if max(map(abs, value.dimension)) > 16:
        raise error("this raises a unit past the limit of its 16th power", expression.span)
    return value


def _check_arity(call: syntax.Call) -> None:
    name = call.function.text
    if name not in FUNCTIONS:
        advice = suggest(name, FUNCTIONS, "the functions are")
        raise error(f"unknown function `{name}`", call.function.span, help=advice)
    given = len(call.arguments)
    if not given or given != _ARITY.get(name, given):
        wanted = _ARITY.get(name, "one or more")
        message = f"`{name}` takes {wanted} argument{'s' * (wanted != 1)}, not {given}"
        raise error(message, call.span, help=FUNCTIONS[name])


def _call(call: syntax.Call, *arguments: Checked) -> Value:
    name = call.function.text
    if name in ENDS:
        return _interval_end(name, *arguments[0])
    if name in ("min", "max"):
        if len(arguments) == 1 and arguments[0][1].items:
            written, items = arguments[0][0], arguments[0][1].items
            ends = (items[0], items[-1]) if isinstance(items, _Series) else items
            arguments = tuple((written, item) for item in ends)
        terms = [value.term for _, value in arguments]
        return attrs.evolve(_unified(*arguments), term=functools.reduce(functools.partial(apply, name), terms))
    common = _unified(*arguments[:2])
    terms = [value.term for _, value in arguments]
    if name in ("ceil", "floor") and not common.stands_for(TOKENS):
        advice = "divide by a unit first, as in `ceil(size / 1 GB)`"
        raise error(f"`{name}` rounds a plain number, not {common}", arguments[0][0].span, help=advice)
    if len(arguments) == 1:
        return attrs.evolve(common, term=apply(name, *terms))
    if len(arguments) == 3 and not arguments[2][1].stands_for(PLAIN):
        raise mismatch(PLAIN, arguments[2][1], arguments[2][0])
    if name == "near":
        _check_tolerance(*arguments[2])
        return Value("flag", apply(name, *terms))
    numbers = _powers(call, *_fixed(call, terms)) if name == "powers" else _steps(call, *_fixed(call, terms))
    return Value("list", items=_Series(common, *numbers))


@attrs.frozen(eq=False)
class _Series(Sequence[Value]):
    """The ordered values of `steps` or `powers`. Each is made when it is read, so a long list costs nothing unused."""

    like: Value
    length: int
    number_at: Callable[[int], float]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return attrs.evolve(self.like, term=self.number_at(range(self.length)[index]))


def _interval_end(end: str, written: syntax.Expression, value: Value) -> Value:
    term = value.in_json(value.dimension)
    ref = term.key if isinstance(term, Input) else None
    if value.type != "number" or not isinstance(ref, MetricRef) or end_of(ref.metric)[0]:
        advice = f"only a metric that is a number has an interval: write `2 * {end}(tpot)` or `{end}(NAME.tpot)`"
        raise error(f"`{end}` takes the name of a metric", written.span, help=advice)
    return Value.from_json(Input(attrs.evolve(ref, metric=f"{end}({ref.metric})")), value.dimension)


def _conditional(condition: Checked, then: Checked, otherwise: Checked) -> Value:
    if condition[1].type == "none":
        return otherwise[1]
    _require("flag", condition)
    if unset := next((value for _, value in (then, otherwise) if value.type == "none"), None):
        return unset
    term = apply("if", condition[1].term, then[1].term, otherwise[1].term)
    return attrs.evolve(_unified(then, otherwise), term=term)


def _check_tolerance(written: syntax.Expression, tolerance: Value) -> None:
    if isinstance(tolerance.term, float) and tolerance.term < 0:
        raise error("a tolerance cannot be negative", written.span, help=FUNCTIONS["near"])
    is_bare = isinstance(written, syntax.Quantity) and "%" not in written.span.text
    if is_bare and isinstance(tolerance.term, float) and tolerance.term >= 1:
        message = f"this tolerance is {100 * tolerance.term:g} %"
        raise error(message, written.span, help=f"write `{written.span.text} %`, or `{100 * tolerance.term:g} %`")


def _fixed(call: syntax.Call, terms: list[Term]) -> list[float]:
    if not all(isinstance(term, float) for term in terms):
        raise error(f"`{call.function.text}` needs fixed arguments", call.span, help="they cannot be swept or measured")
    return [term for term in terms if isinstance(term, float)]


def _powers(call: syntax.Call, first: float, last: float) -> tuple[int, Callable[[int], float]]:
    if not 0 < first <= last:
        raise error("`powers` doubles from a positive number up to a larger one", call.span, help=FUNCTIONS["powers"])
    return math.floor(math.log2(last) - math.log2(first) + 1e-12) + 1, functools.partial(math.ldexp, first)


def _steps(call: syntax.Call, first: float, last: float, count: float) -> tuple[int, Callable[[int], float]]:
    if not (count.is_integer() and 2 <= count <= MAX_STEPS):
        raise error(f"`steps` makes from 2 to {MAX_STEPS:,} values", call.arguments[2].span, help=FUNCTIONS["steps"])
    step = (last - first) / (count - 1)
    return int(count), lambda index: float(f"{last if index == count - 1 else first + index * step:.15g}")
