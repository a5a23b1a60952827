"""A deployment as a pure JAX function."""

import functools
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from infer.compiler.runtime.evaluated import chips_of
from infer.compiler.runtime.plugin_errors import blaming_plugins
from infer.compiler.runtime.programs import trace
from infer.compiler.runtime.simplify import simplified
from infer.compiler.runtime.structure import Structure, split
from infer.dsl.diagnostics import error
from infer.dsl.document import Document
from infer.dsl.resolution.points import Point
from infer.dsl.terms import evaluate

Metrics: TypeAlias = dict[str, jax.Array]
Formulas: TypeAlias = Callable[[jax.Array], Metrics]
"""From a vector of inputs to metrics, with `fits` as 1 or 0."""


class Function:
    """From {field path or `let`: value} to {metric: array}, both in the JSON units.

    It works under `jit`, `vmap` and `grad`. Its values are finite, and mean something only where `fits` is true.
    Metrics that are text, or null for want of a price, are left out.
    """

    def __init__(self, document: Document, point: Point) -> None:
        self._document, self._point = document, point
        self._bound: dict[tuple[str, ...], Formulas] = {}

    def __call__(self, fields: Mapping[str, Any] | None = None) -> Metrics:
        fields = {} if fields is None else fields
        if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in fields):
            raise error("a deployment's function takes a dict of fields", help='as in `f({"serve.batch": 8})`')
        for name, value in fields.items():
            if not isinstance(value, Real | np.ndarray | np.bool_ | jax.Array) or getattr(value, "shape", ()) != ():
                raise error(f"`{name}` takes one number, in its JSON unit", help="use `jax.vmap` for many")
        names = tuple(sorted(fields))
        if names not in self._bound:
            self._bound[names] = jax.jit(_forward_mode(self._bind(names)))
        metrics = self._bound[names](jnp.array([fields[name] * 1.0 for name in names], float))
        return {**metrics, "fits": metrics["fits"] > 0}

    def _bind(self, names: tuple[str, ...]) -> Formulas:
        node = self._document.node(self._document.with_inputs(self._point, names))
        structure, terms = split(node)
        known = [
            metric.name
            for metric in self._document.schema.metrics.values()
            if metric.type == "number"
            and not (metric.needs and any(c.at(metric.needs) is None for c in chips_of(node)))
        ]

        def formulas(values: jax.Array) -> Metrics:
            inputs = dict(zip(names, values, strict=True))
            # Unstacked, the numbers that no input moves have no slope to carry.
            metrics, fits = _traced(structure)([jnp.asarray(evaluate(term, inputs, jnp), float) for term in terms])
            fits &= jnp.all(jnp.array([True, *(evaluate(c.holds, inputs, jnp) for c in node.conditions)]))
            return {"fits": fits.astype(float), **{name: metrics[name] for name in known if name in metrics}}

        return formulas


@functools.cache
def _traced(structure: Structure) -> Callable[[list[jax.Array]], tuple[Metrics, jax.Array]]:
    """Traced once for each structure, whichever of its fields are varied."""

    def formulas(numbers: list[jax.Array]) -> tuple[Metrics, jax.Array]:
        with blaming_plugins(structure):
            rows, outputs = trace(structure, numbers)
            rows = [jnp.asarray(row, float) for row in rows]
            metrics = jnp.stack(rows[: len(outputs.metrics)])
        fits = jnp.all(jnp.stack(rows[outputs.excesses]) <= 0) & jnp.all(jnp.isfinite(metrics))
        return dict(zip(outputs.metrics, jnp.where(jnp.isfinite(metrics), metrics, 0.0), strict=True)), fits

    return jax.jit(simplified(formulas))


def _forward_mode(formulas: Formulas) -> Formulas:
    """Gives every derivative by one loop over the inputs. XLA takes four times as long to compile reverse mode."""
    wrapped = jax.custom_jvp(formulas)

    @wrapped.defjvp
    def jvp(values: tuple[jax.Array], moves: tuple[jax.Array]) -> tuple[Metrics, Metrics]:
        repeated, slopes = jax.lax.map(lambda unit: jax.jvp(formulas, values, (unit,)), jnp.eye(len(values[0])))
        metrics = {name: each[0] for name, each in repeated.items()}
        # Where it fits, a slope that is not finite is a fault, which a zero would hide.
        kept = {name: jnp.where(jnp.isfinite(each) | (metrics["fits"] > 0), each, 0.0) for name, each in slopes.items()}
        return metrics, {name: jnp.sum(each * moves[0]) for name, each in kept.items()}

    return wrapped
