"""Constraint margins (how far a `require` is from holding), and constraints with their limit loosened."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from infer.dsl.resolution.values import MetricRef
from infer.dsl.terms import Apply, Term, apply, evaluate, inputs_of

_RELAXATION = 0.1  # Reports show what a limit that is 10% looser would gain.

_MIRRORED = {"<=": ">=", "<": ">", ">=": "<=", ">": "<"}


@attrs.frozen
class Bound:
    """A requirement that compares a quantity with a limit."""

    quantity: Term
    operator: str
    limit: Term
    is_mirrored: bool
    """Whether the limit was written first."""

    @classmethod
    def of(cls, term: Term) -> "Bound | None":
        if not isinstance(term, Apply) or term.operator not in _MIRRORED:
            return None
        left, right = term.operands
        if _dependence(left) < _dependence(right):
            return cls(right, _MIRRORED[term.operator], left, True)
        return cls(left, term.operator, right, False)

    @property
    def relaxed(self) -> Term:
        room = apply("*", apply("abs", self.limit), _RELAXATION)
        return apply(self.operator, self.quantity, apply("+" if "<" in self.operator else "-", self.limit, room))


def margin(term: Term, inputs: Mapping[Any, Any]) -> Any:
    """Above zero where a condition fails. For a comparison it is the logarithm of a ratio, which descent can follow."""
    operator, operands = (term.operator, term.operands) if isinstance(term, Apply) else ("", ())
    if operator in ("and", "or"):
        return (np.maximum if operator == "and" else np.minimum)(*(margin(operand, inputs) for operand in operands))
    if operator == "not":
        return -margin(operands[0], inputs)
    if operator not in (*_MIRRORED, "==", "near"):
        return np.where(evaluate(term, inputs), -1.0, 1.0)
    left, right, *tolerance = (evaluate(operand, inputs) for operand in operands)
    above = excess(left, right)
    if operator in _MIRRORED:
        return above if "<" in operator else -above
    return np.abs(above) - sum(tolerance)


def excess(value: Any, limit: Any) -> Any:
    """log(value / limit). Where that is undefined, asinh(value - limit), which also rises with `value`."""
    with np.errstate(all="ignore"):
        ratio = np.divide(value, limit)
        has_logarithm = (ratio > 0) & (ratio < np.inf)
        return np.where(has_logarithm, np.sign(limit) * np.log(ratio), np.arcsinh(np.subtract(value, limit)))


def _dependence(term: Term) -> int:
    """2 if it reads a metric of the point at hand, 1 if only its knobs, else 0."""
    keys = inputs_of(term)
    return max((2 * key.varies if isinstance(key, MetricRef) else 1 for key in keys), default=0)
