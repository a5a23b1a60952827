"""Removes repeated and unused operations from a traced function, before JAX differentiates or compiles it.

Formulas are written to be read, so they compute a value again wherever they use it. XLA would find that too, but
only after autodiff has tripled the program.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs
import jax
import numpy as np
from jax.extend import core

_CALLS = ("jit", "pjit")
_IDENTITY_OPERAND = {"add": (0.0, 0.0), "sub": (None, 0.0), "mul": (1.0, 1.0), "div": (None, 1.0)}
"""The constant that leaves the other operand as it is, on the left and on the right."""


def simplified(function: Callable[..., Any]) -> Callable[..., Any]:
    def replay(*arguments: Any) -> Any:
        traced, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return jax.tree.unflatten(jax.tree.structure(results), _replayed(traced, *jax.tree.leaves(arguments)))

    return replay


@attrs.frozen(eq=False)
class _Value:
    """A result of an operation, or with none, an argument or a constant."""

    operation: "_Operation | None"
    content: Any
    """Which of the operation's results it is, or the argument or constant itself."""


@attrs.frozen(eq=False)
class _Operation:
    primitive: Any
    params: Mapping[str, Any]
    operands: Sequence[_Value]


class _Graph:
    def __init__(self) -> None:
        self.operations: list[_Operation] = []
        self._known: dict[Hashable, list[_Value]] = {}

    def inline(self, closed: Any, arguments: Sequence[_Value]) -> list[_Value]:
        jaxpr = closed.jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*(_Value(None, c) for c in closed.consts), *arguments], strict=True)
        )

        def read(atom: Any) -> _Value:
            if not isinstance(atom, core.Literal):
                return values[atom]
            aval: Any = atom.aval
            constant = np.asarray(atom.val, aval.dtype)
            return self._known.setdefault((constant.tobytes(), aval.dtype, aval.shape), [_Value(None, constant)])[0]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, operands: list[_Value]) -> list[_Value]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.inline(params["jaxpr"], operands)
        if name == "convert_element_type" and equation.invars[0].aval.dtype == params["new_dtype"]:
            return operands
        for side, identity in enumerate(_IDENTITY_OPERAND.get(name, ())):
            constant = operands[side].content
            if isinstance(constant, np.ndarray) and constant.shape == () and constant == identity:
                return [operands[1 - side]]
        if name == "scan":
            body = params["jaxpr"]
            params = {**params, "jaxpr": jax.make_jaxpr(functools.partial(_replayed, body))(*body.in_avals)}
        key = (name, tuple(params.items()), frozenset(operands) if name in ("add", "mul") else tuple(operands))
        if key not in self._known:
            self.operations.append(_Operation(equation.primitive, params, operands))
            self._known[key] = [_Value(self.operations[-1], index) for index in range(len(equation.outvars))]
        return self._known[key]


def _replayed(closed: Any, *arguments: Any) -> list[Any]:
    graph = _Graph()
    outputs = graph.inline(closed, [_Value(None, argument) for argument in arguments])
    needed = {value.operation for value in outputs}
    for operation in reversed(graph.operations):
        if operation in needed:
            needed.update(value.operation for value in operation.operands)
    results: dict[_Operation, Sequence[Any]] = {}

    def read(value: _Value) -> Any:
        return value.content if value.operation is None else results[value.operation][value.content]

    for operation in filter(needed.__contains__, graph.operations):
        primitive = operation.primitive
        found = primitive.bind(*map(read, operation.operands), **primitive.get_bind_params(operation.params))
        results[operation] = found if primitive.multiple_results else [found]
    return list(map(read, outputs))
