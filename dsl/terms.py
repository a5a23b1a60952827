"""Expression trees over symbolic inputs. They evaluate with NumPy or `jax.numpy`."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np


@attrs.frozen
class Input:
    key: Hashable


@attrs.frozen(eq=False)
class Apply:
    operator: str
    operands: "tuple[Term, ...]"
    inputs: frozenset[Hashable]
    depth: int


Term: TypeAlias = float | bool | str | Input | Apply


def _same(xp: Any, a: Any, b: Any) -> Any:
    """Equality up to the rounding error of a unit conversion."""
    return xp.abs(a - b) <= 1e-14 * xp.maximum(xp.abs(a), xp.abs(b))


_OPERATORS: Mapping[str, Callable[..., Any]] = {
    "+": lambda xp, a, b: a + b,
    "-": lambda xp, a, b: a - b,
    "*": lambda xp, a, b: a * b,
    "scale": lambda xp, a, b: a * b,
    "/": lambda xp, a, b: xp.divide(a, b),
    "^": lambda xp, a, b: xp.power(a, b),
    "negate": lambda xp, a: -a,
    "abs": lambda xp, a: xp.abs(a),
    "ceil": lambda xp, a: xp.where(_same(xp, a, xp.round(a)), xp.round(a), xp.ceil(a)),
    "floor": lambda xp, a: xp.where(_same(xp, a, xp.round(a)), xp.round(a), xp.floor(a)),
    "if": lambda xp, condition, a, b: xp.where(condition, a, b),
    "min": lambda xp, a, b: xp.minimum(a, b),
    "max": lambda xp, a, b: xp.maximum(a, b),
    "==": _same,
    "!=": lambda xp, a, b: ~_same(xp, a, b),
    "<=": lambda xp, a, b: (a < b) | _same(xp, a, b),
    ">=": lambda xp, a, b: (a > b) | _same(xp, a, b),
    "<": lambda xp, a, b: (a < b) & ~_same(xp, a, b),
    ">": lambda xp, a, b: (a > b) & ~_same(xp, a, b),
    "near": lambda xp, a, b, tolerance: (xp.abs(a - b) <= tolerance * xp.abs(b)) | _same(xp, a, b),
    "whole": lambda xp, a: _same(xp, a, xp.round(a)),
    "is": lambda xp, a, b: xp.asarray(a) == xp.asarray(b),
    "and": lambda xp, a, b: xp.logical_and(a, b),
    "or": lambda xp, a, b: xp.logical_or(a, b),
    "not": lambda xp, a: xp.logical_not(a),
}


def inputs_of(term: Term) -> frozenset[Hashable]:
    if isinstance(term, Apply):
        return term.inputs
    return frozenset((term.key,)) if isinstance(term, Input) else frozenset()


def depth_of(term: Term) -> int:
    return term.depth if isinstance(term, Apply) else 0


def apply(operator: str, *operands: Term) -> Term:
    """Build an operation, and fold it if all operands are constants."""
    if any(isinstance(operand, Input | Apply) for operand in operands):
        inputs = frozenset().union(*map(inputs_of, operands))
        return Apply(operator, operands, inputs, 1 + max(map(depth_of, operands)))
    with np.errstate(all="ignore"):
        result: Term = np.asarray(_OPERATORS[operator](np, *operands)).item()
    return result


def scaled(term: Term, factor: float) -> Term:
    """Convert a unit, such that a round trip gives exactly the same float."""
    if factor == 1:
        return term
    if isinstance(term, float):
        product = term * factor
        short = float(f"{product:.12g}")
        return short if math.isclose(short, product, rel_tol=1e-15) else product
    if isinstance(term, Apply) and term.operator == "scale":
        inner, earlier = term.operands
        if isinstance(earlier, float) and math.isclose(earlier * factor, 1, rel_tol=1e-14):
            return inner
    return apply("scale", term, factor)


def evaluate(term: Term, inputs: Mapping[Any, Any], xp: Any = np) -> Any:
    with np.errstate(all="ignore"):
        return _visit(term, inputs, xp, {})


def evaluate_each(terms: Iterable[Term], inputs: Mapping[Any, Any]) -> list[Any]:
    """What they have in common is computed once."""
    done: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        return [_visit(term, inputs, np, done) if isinstance(term, Input | Apply) else term for term in terms]


def _visit(term: Term, inputs: Mapping[Any, Any], xp: Any, done: dict[int, Any]) -> Any:
    """Not a closure: one that calls itself would keep a sweep's arrays alive until the garbage collector runs."""
    if isinstance(term, Input):
        return inputs[term.key]
    if not isinstance(term, Apply):
        return term
    if id(term) not in done:
        done[id(term)] = _OPERATORS[term.operator](xp, *(_visit(part, inputs, xp, done) for part in term.operands))
    return done[id(term)]
