"""Compiles a function of one point into a program that runs over any number of them."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from numpy.typing import NDArray

from infer.compiler.runtime import cache
from infer.compiler.runtime.plugin_errors import blaming_plugins
from infer.compiler.runtime.simplify import simplified
from infer.compiler.runtime.structure import Structure

Matrix = NDArray[np.float64]
"""One column for each point."""

_CPU_WIDTH = 1000  # A power of two would put all of a column in one set of the processor's cache.
_DEVICE_WIDTH = 16_384
_ONE_KERNEL = {"xla_disable_hlo_passes": "fusion", "xla_llvm_disable_expensive_passes": True}
_NO_FORMULAS = ("builtins", "infer.dsl.schema")


@attrs.frozen(eq=False)
class Program:
    """A function of matrices, in float64. A point's result does not depend on the other points."""

    function: Callable[..., Any]
    width: int
    metadata: Any

    @classmethod
    def of(
        cls,
        structure: Structure,
        point: Callable[..., tuple[Any, Any]],
        rows: Sequence[int],
        variant: str = "",
        optimized: bool = False,
    ) -> "Program":
        """`point` takes a list of numbers for each entry of `rows`. It gives a list of results, and picklable metadata.

        Whatever else decides what `point` traces must be in `structure` or `variant`, since they are the cache's key.
        """
        on_cpu = jax.default_backend() == "cpu"
        width = _CPU_WIDTH if on_cpu else _DEVICE_WIDTH

        def make() -> tuple[Any, Any]:
            metadata = []

            @jax.jit
            @simplified
            def column(*inputs: jax.Array) -> jax.Array:
                with blaming_plugins(structure):
                    results, found = point(*map(list, inputs))
                    metadata.append(found)
                    return jnp.stack([jnp.asarray(result, float) for result in results])

            examples = [jax.ShapeDtypeStruct((count, width), np.float64) for count in rows]
            return _compiled(column, (jax.ShapeDtypeStruct((), np.int64), *examples), on_cpu, optimized), metadata[0]

        sources = {base for kind in structure.kinds() for base in kind.__mro__ if base.__module__ not in _NO_FORMULAS}
        key = hashlib.sha256(repr((structure, point.__qualname__, rows, variant, optimized)).encode()).hexdigest()
        with jax.enable_x64(True):
            function, metadata = cache.compiled(key, [*sources, point], make)
        return cls(function, width, metadata)

    def __call__(self, *matrices: Matrix) -> Matrix:
        def run(start: int) -> Matrix:
            parts = [matrix[:, start : start + self.width] for matrix in matrices]
            count = parts[0].shape[1]
            with jax.enable_x64(True):
                results = self.function(np.int64(count), *(_padded(part, self.width) for part in parts))
            return np.asarray(results)[:, :count]

        starts = range(0, matrices[0].shape[1], self.width)
        return run(0) if len(starts) == 1 else np.concatenate(list(_workers().map(run, starts)), axis=1)


def _compiled(column: Callable[..., jax.Array], examples: Sequence[Any], on_cpu: bool, optimized: bool) -> Any:
    """On an accelerator the points are one `vmap`.

    On a CPU that would become hundreds of small kernels, which take four times as long to compile and to load as one
    loop over the points, and run no faster. XLA emits a call that is marked as small as a single kernel.
    """

    def mapped(count: jax.Array, *matrices: jax.Array) -> jax.Array:
        return jax.vmap(column, in_axes=1, out_axes=1)(*matrices)

    @jax.jit
    def loop(count: jax.Array, *matrices: jax.Array) -> Any:
        def one(index: jax.Array, results: jax.Array) -> Any:
            inputs = (jax.lax.dynamic_index_in_dim(matrix, index, 1, keepdims=False) for matrix in matrices)
            return jax.lax.dynamic_update_index_in_dim(results, column(*inputs), index, 1)

        size = jax.eval_shape(column, *(matrix[:, 0] for matrix in matrices)).size
        return jax.lax.fori_loop(0, count, one, jnp.zeros((size, matrices[0].shape[1])))

    def looped(*arguments: jax.Array) -> Any:
        return set_xla_metadata(loop(*arguments), xla_cpu_small_call="true", inlineable="false")

    if on_cpu:
        lowered = jax.jit(looped).lower(*examples)
        # Releases of XLA differ in their options, and a plugin may use an operation that no single kernel can hold.
        common: dict[str, Any] = {**_ONE_KERNEL, "xla_backend_optimization_level": int(optimized)}
        for options in ({**common, "xla_cpu_use_fusion_emitters": False}, common):
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                return lowered.compile(compiler_options=options)
    return jax.jit(mapped).lower(*examples).compile()


def _padded(matrix: Matrix, width: int) -> Matrix:
    padded = np.zeros((len(matrix), width))
    padded[:, : matrix.shape[1]] = matrix
    return padded


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
