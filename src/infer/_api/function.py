"""A deployment as a pure JAX function."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from infer.compiler.runtime.evaluated import chips_of
from infer.compiler.runtime.structure import split
from infer.compiler.runtime.transformable import transformable
from infer.dsl.diagnostics import error
from infer.dsl.document import Document
from infer.dsl.resolution.points import Point
from infer.dsl.terms import evaluate, inputs_of

Metrics: TypeAlias = dict[str, jax.Array]


class Function:
    """From {field path or `let`: value} to {metric: array}, both in the JSON units.

    It works under `jit`, `vmap` and `grad`. Its values are finite, and mean something only where `fits` is true.
    Metrics that are text, or null for want of a price, are left out.
    """

    def __init__(self, document: Document, point: Point, smooth: bool = False, xla: bool = False) -> None:
        self._document, self._point, self._smooth, self._xla = document, point, smooth, xla
        self._bound: dict[tuple[str, ...], Callable[[jax.Array], Metrics]] = {}

    def __call__(self, fields: Mapping[str, Any] | None = None) -> Metrics:
        fields = {} if fields is None else fields
        if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in fields):
            raise error("a deployment's function takes a dict of fields", help='as in `f({"serve.batch": 8})`')
        for name, value in fields.items():
            if not isinstance(value, Real | np.ndarray | np.bool_ | jax.Array) or getattr(value, "shape", ()) != ():
                raise error(f"`{name}` takes one number, in its JSON unit", help="use `jax.vmap` for many")
        names = tuple(sorted(fields))
        if names not in self._bound:
            self._bound[names] = jax.jit(self._bind(names))
        return self._bound[names](jnp.array([fields[name] * 1.0 for name in names], float))

    def _bind(self, names: tuple[str, ...]) -> Callable[[jax.Array], Metrics]:
        node = self._document.node(self._document.with_inputs(self._point, names))
        structure, terms = split(node)
        fixed = {row: float(evaluate(term, {})) for row, term in enumerate(terms) if not inputs_of(term)}
        model = transformable(structure, fixed, float(self._smooth), self._xla)
        known = [
            metric.name
            for metric in self._document.schema.metrics.values()
            if metric.type == "number"
            and not (metric.needs and any(chip.at(metric.needs) is None for chip in chips_of(node)))
        ]
        # The smooth model takes 7.5 sequences.
        conditions = [own for own in node.conditions if not (self._smooth and own.wants_whole)]

        def formulas(values: jax.Array) -> Metrics:
            inputs = dict(zip(names, jnp.unstack(values), strict=True))
            metrics, fits = model(jnp.array([evaluate(term, inputs, jnp) for term in terms if inputs_of(term)], float))
            fits &= jnp.all(jnp.array([True, *(evaluate(own.holds, inputs, jnp) for own in conditions)]))
            return {"fits": fits, **{name: metrics[name] for name in known if name in metrics}}

        return formulas
