"""A structure's formulas as a function that JAX can transform, with or without XLA compiling them.

XLA takes tens of seconds over a gradient of these formulas. So by default JAX sees one callback, which runs their tape
and its reverse mode in NumPy. Second derivatives go through the formulas themselves.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np

from infer.compiler.runtime.batched import Matrix
from infer.compiler.runtime.plugin_errors import blaming_plugins
from infer.compiler.runtime.programs import evaluator, trace
from infer.compiler.runtime.simplify import simplified
from infer.compiler.runtime.structure import Structure
from infer.compiler.runtime.tape import Tape


def transformable(
    structure: Structure, fixed: Mapping[int, float], relaxation: float, xla: bool
) -> Callable[[jax.Array], tuple[dict[str, jax.Array], jax.Array]]:
    """From a vector of the numbers that are not `fixed`, to the metrics and whether the deployment fits."""
    model = _Model(structure, fixed, relaxation)
    outputs, count = model.program.metadata, len(model.program.metadata.metrics)
    rows = model.formulas if xla else model.with_jacobian()

    def metrics(free: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        found = rows(free)
        is_finite = jnp.isfinite(found[:count])
        fits = jnp.all(found[count:] <= 0) & jnp.all(is_finite)
        return dict(zip(outputs.metrics, jnp.unstack(jnp.where(is_finite, found[:count], 0.0)), strict=True)), fits

    return metrics


@attrs.frozen(slots=False)
class _Model:
    """Its rows are each metric, and then each limit's excess."""

    structure: Structure
    fixed: Mapping[int, float]
    relaxation: float

    @functools.cached_property
    def program(self) -> Any:
        return evaluator(self.structure, self.relaxation)

    def formulas(self, free: jax.Array) -> jax.Array:
        def rows(free: jax.Array) -> jax.Array:
            with blaming_plugins(self.structure):
                numbers = [jnp.asarray(number, float) for number in self._numbers(jnp.unstack(free))]
                found, outputs = trace(self.structure, numbers, self.relaxation)
                return jnp.stack([jnp.asarray(row, float) for row in found[: outputs.excesses.stop]])

        found: jax.Array = simplified(rows)(free)
        return found

    def with_jacobian(self) -> Callable[[jax.Array], jax.Array]:
        """Without a tape it is the formulas in forward mode: XLA would deadlock within a callback."""
        size, is_taped = self.program.metadata.excesses.stop, isinstance(self.program.tape, Tape)
        values = jax.custom_jvp(functools.partial(_on_host, self._values, (size,)) if is_taped else self.formulas)
        on_host = functools.partial(_on_host, self._jacobian, (size, self.structure.size - len(self.fixed)))
        jacobian = jax.custom_jvp(on_host if is_taped else jax.jacfwd(self.formulas))
        # Not a matrix product, which an accelerator would round to 16 bits.
        values.defjvp(lambda at, moves: (values(*at), jnp.sum(jacobian(*at) * moves[0], axis=1)))
        jacobian.defjvp(lambda at, moves: (jacobian(*at), jax.jvp(jax.jacfwd(self.formulas), at, moves)[1]))
        return values

    def _numbers(self, free: Any) -> list[Any]:
        remaining = iter(free)
        return [self.fixed[row] if row in self.fixed else next(remaining) for row in range(self.structure.size)]

    def _values(self, free: Matrix) -> Matrix:
        rows: Matrix = self.program(self._numbers(free))[: self.program.metadata.excesses.stop]
        return rows

    def _jacobian(self, free: Matrix) -> Any:
        outputs, by = self.program.metadata, [row for row in range(self.structure.size) if row not in self.fixed]
        rows, slopes = self.program.jacobian(self._numbers(free), range(len(outputs.metrics)), by)
        # Where it fits, a slope that is not finite is a fault, which a zero would hide.
        fits = (rows[outputs.excesses] <= 0).all(axis=0) & np.isfinite(rows[: len(outputs.metrics)]).all(axis=0)
        kept = np.where(fits, slopes, np.nan_to_num(slopes, posinf=0.0, neginf=0.0).clip(-1e30, 1e30))
        return np.pad(kept, ((0, len(outputs.rules)), (0, 0), (0, 0)))


def _on_host(function: Callable[[Matrix], Any], shape: tuple[int, ...], free: jax.Array) -> jax.Array:
    """`function` has the points along its last axis, and gets all those of a `vmap` in one call."""

    def call(batch: Any) -> Any:
        points = np.asarray(batch, float).reshape(np.prod(batch.shape[:-1], dtype=int), batch.shape[-1])
        with np.errstate(over="ignore"):
            found = np.moveaxis(function(points.T), -1, 0).astype(batch.dtype)
        return np.broadcast_to(found, (len(points), *shape)).reshape(*batch.shape[:-1], *shape)

    found: jax.Array = jax.pure_callback(call, jax.ShapeDtypeStruct(shape, free.dtype), free, vmap_method="expand_dims")
    return found
