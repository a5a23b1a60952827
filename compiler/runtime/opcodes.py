"""The scalar operations of a tape: how NumPy computes each, and its partial derivatives, which are those of JAX."""

import importlib
import operator
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

Partial = Callable[..., Any]
"""From an operation's result and then its operands, to the derivative by one of them."""


@attrs.frozen
class Opcode:
    function: Callable[..., Any]
    partials: tuple[Partial | float | None, ...] = ()
    """One for each operand: a function, a constant, or None for zero. Without any, the result has no derivative."""


def _select(condition: Any, no: Any, yes: Any) -> Any:
    return np.where(condition, yes, no) if getattr(condition, "ndim", 0) else yes if condition else no


def _share(result: Any, own: Any, other: Any) -> Any:
    """Of a maximum or minimum. Operands that tie share the derivative equally."""
    return (own == result) / (1.0 + (other == result))


def _special(name: str) -> Callable[[Any], Any]:
    """SciPy is slow to import, and only plugins use these."""
    return lambda value: getattr(importlib.import_module("scipy.special"), name)(value)


_EXTREMUM = (_share, lambda y, a, b: _share(y, b, a))

OPCODES: Mapping[str, Opcode] = {
    "add": Opcode(operator.add, (1.0, 1.0)),
    "sub": Opcode(operator.sub, (1.0, -1.0)),
    "mul": Opcode(operator.mul, (lambda y, a, b: b, lambda y, a, b: a)),
    "div": Opcode(operator.truediv, (lambda y, a, b: 1 / b, lambda y, a, b: -y / b)),
    "neg": Opcode(operator.neg, (-1.0,)),
    "abs": Opcode(operator.abs, (lambda y, a: _select(a >= 0, -1.0, 1.0),)),
    "max": Opcode(np.maximum, _EXTREMUM),
    "min": Opcode(np.minimum, _EXTREMUM),
    "pow": Opcode(
        np.power,
        (lambda y, a, b: _select(b == 0, b * np.power(a, b - 1), 0.0), lambda y, a, b: y * np.log(a + (a == 0))),
    ),
    "sqrt": Opcode(np.sqrt, (lambda y, a: 0.5 / y,)),
    "exp": Opcode(np.exp, (lambda y, a: y,)),
    "expm1": Opcode(np.expm1, (lambda y, a: y + 1,)),
    "log": Opcode(np.log, (lambda y, a: 1 / a,)),
    "log1p": Opcode(np.log1p, (lambda y, a: 1 / (1 + a),)),
    "tanh": Opcode(np.tanh, (lambda y, a: 1 - y * y,)),
    "erf": Opcode(_special("erf"), (lambda y, a: 2 / np.sqrt(np.pi) * np.exp(-a * a),)),
    "erfc": Opcode(_special("erfc"), (lambda y, a: -2 / np.sqrt(np.pi) * np.exp(-a * a),)),
    "select_n": Opcode(_select, (None, lambda y, which, no, yes: which == 0, lambda y, which, no, yes: which != 0)),
    "stop_gradient": Opcode(lambda a: a),
    "to_float": Opcode(lambda a: a * np.float64(1)),
    "ceil": Opcode(np.ceil),
    "floor": Opcode(np.floor),
    "round": Opcode(np.rint),
    "trunc": Opcode(np.trunc),
    "sign": Opcode(np.sign),
    "is_finite": Opcode(np.isfinite),
    "and": Opcode(np.logical_and),
    "or": Opcode(np.logical_or),
    "not": Opcode(np.logical_not),
    **{name: Opcode(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
