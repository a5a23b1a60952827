"""Programs that XLA compiles."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from numpy.typing import NDArray


class Untaped:
    """Stands in for a tape where a plugin uses what a tape cannot hold, such as a `while_loop`. It is not cached."""

    instructions = ()

    def __init__(self, closed: Any) -> None:
        self.outputs = range(len(closed.out_avals))
        self._point: Callable[[Any], Any] = lambda numbers: jnp.stack(jaxpr_as_fun(closed)(*jnp.unstack(numbers)))
        self._values = jax.jit(jax.vmap(self._point))
        # Forward mode, since a `while_loop` has no reverse mode.
        self._slopes = jax.jit(jax.vmap(jax.jacfwd(self._point)))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        return [row if len(row) > 1 else row[0] for row in _on_points(self._values, inputs).T]

    run_on_arrays = run

    def jacobian(
        self, inputs: Sequence[Any], count: int, of: Sequence[int], by: Sequence[int]
    ) -> tuple[list[Any], NDArray[np.float64]]:
        return self.run(inputs), np.moveaxis(_on_points(self._slopes, inputs)[:, list(of)][:, :, list(by)], 0, -1)

    def specialized(self, fixed: Mapping[int, float]) -> "Untaped":
        return self


def _on_points(function: Callable[[Any], Any], inputs: Sequence[Any]) -> NDArray[np.float64]:
    """The points are padded to a power of 8, since XLA compiles again for each number of them."""
    points = np.stack(np.broadcast_arrays(*map(np.atleast_1d, inputs)), axis=1)
    padded = np.resize(points, (8 ** -(-(len(points) - 1).bit_length() // 3), points.shape[1]))
    with jax.enable_x64(True):
        return np.asarray(function(padded))[: len(points)]
