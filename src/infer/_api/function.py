"""A deployment as a pure JAX function."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from infer.compiler.intervals.doubt import doubt_of
from infer.compiler.runtime.evaluated import chips_of
from infer.compiler.runtime.structure import paths, split
from infer.compiler.runtime.transformable import transformable
from infer.dsl.diagnostics import error
from infer.dsl.document import Document
from infer.dsl.metrics import ENDS
from infer.dsl.resolution.points import Point
from infer.dsl.terms import evaluate, inputs_of

Metrics: TypeAlias = dict[str, jax.Array]


class Function:
    """From {field path or `let`: value} to {metric: array}, both in the JSON units.

    It works under `jit`, `vmap` and `grad`. Its values are finite, and mean something only where `fits` is true.
    Metrics that are text, or null for want of a price, are left out. With `intervals`, it also gives ends such as
    `high(tpot)`.
    """

    def __init__(
        self, document: Document, point: Point, smooth: bool = False, xla: bool = False, intervals: bool = False
    ) -> None:
        self._document, self._point, self._smooth, self._xla = document, point, smooth, xla
        self._intervals = intervals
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
        doubt = doubt_of(node) if self._intervals else None
        if isinstance(doubt, str):
            raise error(f"this deployment has no intervals: {doubt}", help="leave out `intervals=True`")
        places, scaled = paths(node), doubt.scaled if doubt else set()
        free = [row for row, term in enumerate(terms) if inputs_of(term) or places[row] in scaled]
        fixed = {row: float(evaluate(term, {})) for row, term in enumerate(terms) if row not in free}
        model = transformable(structure, fixed, float(self._smooth), self._xla)
        known = [
            metric.name
            for metric in self._document.schema.metrics.values()
            if metric.type == "number"
            and not (metric.needs and any(chip.at(metric.needs) is None for chip in chips_of(node)))
        ]
        # The smooth model takes 7.5 sequences.
        conditions = [own for own in node.conditions if not (self._smooth and own.wants_whole)]

        @jax.jit
        def in_range(values: jax.Array) -> jax.Array:
            inputs = dict(zip(names, jnp.unstack(values), strict=True))
            return jnp.all(jnp.array([True, *(evaluate(own.holds, inputs, jnp) for own in conditions)]))

        def formulas(values: jax.Array) -> Metrics:
            inputs = dict(zip(names, jnp.unstack(values), strict=True))
            numbers = jnp.array([evaluate(terms[row], inputs, jnp) for row in free], float)
            metrics, fits = model(numbers)
            # JAX would take longer to differentiate the arithmetic of these checks than to trace the model.
            fits &= in_range(jax.lax.stop_gradient(values))
            found = {name: metrics[name] for name in known if name in metrics}
            if doubt:
                both = doubt.factors(places, metrics, jnp)
                fast, slow = (model(numbers * jnp.array([by.get(row, 1.0) for row in free]))[0] for by in both)
                ends = [f"{end}({name})" for name in found for end in ENDS]
                found |= {end: doubt.end(end, metrics, fast, slow, jnp) for end in ends}
            return {"fits": fits, **found}

        return formulas
