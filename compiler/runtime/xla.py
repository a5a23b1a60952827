"""What XLA compiles: the tapes of very large sweeps, and formulas that no tape can hold."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from numpy.typing import NDArray

from infer.compiler.runtime.opcodes import OPCODES
from infer.compiler.runtime.tape import Recorder, Tape

_CPU_WIDTH, _DEVICE_WIDTH = 8000, 64_000
"""The points of one call. Both divide a table's chunk."""
_LONGEST_KERNEL = 2500
"""In operations, constants and results. XLA splits a much longer reducer into functions that each compute their
operands again, which takes exponential time. That sets in past 3,500 on JAX 0.10 and 0.12."""
_CPU_OPTIONS: dict[str, Any] = {"xla_disable_hlo_passes": "algsimp", "xla_cpu_prefer_vector_width": 512}
"""The algebraic simplifier would drop a reduction of one element, and make scalar instructions of 1 / sqrt(x)."""
_OWN_RULES: Mapping[str, Callable[..., Any]] = {
    "select_n": lambda which, no, yes: jnp.where(which, yes, no),
    "to_float": lambda value: value * 1.0,
    "div": lambda a, b: a * (1 / np.float64(b)) if isinstance(b, float) else jax.lax.div(a, b),
    "round": jnp.rint,
    "trunc": jnp.trunc,
    **{name: getattr(jnp, f"logical_{name}") for name in ("and", "or", "not")},
    **{name: getattr(jnp, full) for name, full in {"eq": "equal", "ne": "not_equal"}.items()},
}
_FUNCTIONS = {name: _OWN_RULES.get(name) or getattr(jax.lax, name) for name in OPCODES}


def can_be_jitted(tape: Tape) -> bool:
    length = len(tape.instructions) + len(tape.constants) + len(tape.outputs)
    return length <= _LONGEST_KERNEL or jax.default_backend() != "cpu"


class Jitted:
    """A tape whose inputs are all fixed, but for the `free` ones."""

    def __init__(self, tape: Tape, free: Sequence[int]) -> None:
        def point(numbers: Sequence[jax.Array]) -> list[jax.Array]:
            inputs = dict(zip(free, numbers, strict=True))
            found = tape.run([inputs.get(slot) for slot in range(tape.inputs)], _FUNCTIONS)
            return [jnp.asarray(row, float) for row in found]

        on_cpu = jax.default_backend() == "cpu"
        self._free, self._outputs, self._width = free, len(tape.outputs), _CPU_WIDTH if on_cpu else _DEVICE_WIDTH
        self._workers = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
        function = functools.partial(_in_one_kernel, point, self._outputs) if on_cpu else jax.vmap(point, 1)
        with jax.enable_x64(True):
            lowered = jax.jit(function).lower(np.ones((len(free), self._width)))
            self._function = lowered.compile(compiler_options=_CPU_OPTIONS if on_cpu else None)

    def __call__(self, inputs: Sequence[Any], count: int) -> NDArray[np.float64]:
        numbers = np.ones((len(self._free), count + -count % self._width))
        numbers[:, :count] = [inputs[slot] for slot in self._free]
        results = np.empty((self._outputs, numbers.shape[1]))

        def run(start: int) -> None:
            own = slice(start, start + self._width)
            with jax.enable_x64(True):
                np.stack(self._function(numbers[:, own])[-self._outputs :], out=results[:, own])

        list(self._workers.map(run, range(0, count, self._width)))
        return results[:, :count]


def _in_one_kernel(point: Callable[[Any], list[jax.Array]], outputs: int, numbers: jax.Array) -> Any:
    """The rows of `numbers`, and then those of `vmap(point)`.

    On a CPU, XLA splits a `vmap` into hundreds of kernels, and a loop over the points is not vectorized. But it emits
    a reduction as one loop with the reducer inlined, which LLVM does vectorize. So this reduces each point x alone,
    from -inf, by (x, _), (x', _) -> (max(x, x'), point(max(x, x'))).
    """

    def reducer(first: Any, second: Any) -> tuple[jax.Array, ...]:
        inputs = list(map(jax.lax.max, first[:-outputs], second[:-outputs]))
        return *inputs, *point(inputs)

    rows = tuple(jnp.broadcast_to(row, (1, numbers.shape[1])) for row in (*numbers, *[np.nan] * outputs))
    # Every result is kept: XLA takes exponential time to remove an unused one from a reducer.
    return jax.lax.reduce(rows, (-np.inf,) * len(rows), reducer, (0,))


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

    def specialized(self, fixed: Mapping[int, float], kind: type[Recorder]) -> "Untaped":
        return self


def _on_points(function: Callable[[Any], Any], inputs: Sequence[Any]) -> NDArray[np.float64]:
    """The points are padded to a power of 8, since XLA compiles again for each number of them."""
    points = np.stack(np.broadcast_arrays(*map(np.atleast_1d, inputs)), axis=1)
    padded = np.resize(points, (8 ** -(-(len(points) - 1).bit_length() // 3), points.shape[1]))
    with jax.enable_x64(True):
        return np.asarray(function(padded))[: len(points)]
