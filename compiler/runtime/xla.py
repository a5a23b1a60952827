"""What XLA compiles: the tapes of very large sweeps, and formulas that no tape can hold."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxpr_as_fun
from numpy.typing import NDArray

from infer.compiler.runtime.opcodes import OPCODES
from infer.compiler.runtime.tape import Tape

_CPU_WIDTH = 1000  # A power of two would put all of a column in one set of the processor's cache.
_DEVICE_WIDTH = 65_536
_ONE_KERNEL: dict[str, Any] = {
    "xla_disable_hlo_passes": "fusion",
    "xla_llvm_disable_expensive_passes": True,
    "xla_backend_optimization_level": 1,
}
_NOT_IN_LAX: Mapping[str, Callable[..., Any]] = {
    "select_n": lambda which, no, yes: jnp.where(which, yes, no),
    "to_float": lambda value: value * 1.0,
    "round": jnp.rint,
    "trunc": jnp.trunc,
    **{name: getattr(jnp, f"logical_{name}") for name in ("and", "or", "not")},
    **{name: getattr(jnp, full) for name, full in {"eq": "equal", "ne": "not_equal"}.items()},
}
_FUNCTIONS = {name: _NOT_IN_LAX.get(name) or getattr(jax.lax, name) for name in OPCODES}


class Jitted:
    """A tape whose inputs are all fixed, but for the `free` ones.

    On an accelerator the points are one `vmap`. On a CPU that would become hundreds of small kernels, which take five
    times as long to compile as one loop over the points, and run slower. XLA emits a call that is marked as small as a
    single kernel.
    """

    def __init__(self, tape: Tape, free: Sequence[int]) -> None:
        def column(numbers: jax.Array) -> jax.Array:
            inputs = dict(zip(free, jnp.unstack(numbers), strict=True))
            found = tape.run([inputs.get(slot) for slot in range(tape.inputs)], _FUNCTIONS)
            return jnp.stack([jnp.asarray(row, float) for row in found])

        @jax.jit
        def loop(matrix: jax.Array) -> Any:
            def one(index: jax.Array, results: jax.Array) -> Any:
                numbers = jax.lax.dynamic_index_in_dim(matrix, index, 1, keepdims=False)
                return jax.lax.dynamic_update_index_in_dim(results, column(numbers), index, 1)

            return jax.lax.fori_loop(0, _CPU_WIDTH, one, jnp.zeros((len(tape.outputs), _CPU_WIDTH)))

        def one_kernel(matrix: jax.Array) -> Any:
            return set_xla_metadata(loop(matrix), xla_cpu_small_call="true", inlineable="false")

        on_cpu = jax.default_backend() == "cpu"
        self._free, self._outputs, self._width = free, len(tape.outputs), _CPU_WIDTH if on_cpu else _DEVICE_WIDTH
        self._workers = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        with jax.enable_x64(True):
            lowered = jax.jit(one_kernel if on_cpu else jax.vmap(column, 1, 1)).lower(np.ones((len(free), self._width)))
            self._function = lowered.compile(compiler_options=_ONE_KERNEL if on_cpu else None)

    def __call__(self, inputs: Sequence[Any], count: int) -> NDArray[np.float64]:
        numbers = np.ones((len(self._free), count + -count % self._width))
        numbers[:, :count] = [inputs[slot] for slot in self._free]
        results = np.empty((self._outputs, numbers.shape[1]))

        def run(start: int) -> None:
            own = slice(start, start + self._width)
            with jax.enable_x64(True):
                results[:, own] = self._function(numbers[:, own])

        list(self._workers.map(run, range(0, count, self._width)))
        return results[:, :count]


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
