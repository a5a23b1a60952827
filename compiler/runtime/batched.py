"""Traces a function of one point into a program that runs over any number of them, in float64."""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.ir.lazy import jax, jnp
from infer.compiler.runtime import cache
from infer.compiler.runtime.plugin_errors import blaming_plugins
from infer.compiler.runtime.specializations import Fixed, Specializations
from infer.compiler.runtime.stack import with_room
from infer.compiler.runtime.structure import Structure
from infer.compiler.runtime.tape import Recorder, Tape
from infer.compiler.runtime.value_recorder import ValueRecorder

Matrix: TypeAlias = NDArray[np.float64]
"""One column for each point."""
Rows: TypeAlias = Matrix | Sequence[Any]
"""A matrix, or its rows, where a plain number stands for a row that is the same at every point."""
_Runner: TypeAlias = Callable[[Sequence[Any], int], Matrix]

_POINTS_AT_ONCE = 4096
_SAVED_VALUES = 30_000_000
"""Reverse mode keeps every value of every point, so it takes no more points at once than fit in this many."""
_NO_FORMULAS = ("builtins", "infer.dsl.schema")


@attrs.frozen(eq=False, slots=False)
class Program:
    """A point's result does not depend on the other points."""

    tape: Tape
    metadata: Any

    @classmethod
    def of(
        cls, structure: Structure, point: Callable[..., tuple[Any, Any]], rows: Sequence[int], variant: str = ""
    ) -> "Program":
        """`point` takes a list of numbers for each entry of `rows`. It gives a list of results, and picklable metadata.

        Whatever else decides what `point` traces must be in `structure` or `variant`, since they are the cache's key.
        """
        bases = {base for kind in structure.kinds() for base in kind.__mro__ if base.__module__ not in _NO_FORMULAS}
        key = hashlib.sha256(repr((structure, point.__qualname__, rows, variant)).encode()).hexdigest()
        return cls(*cache.cached(key, [*bases, point], functools.partial(_traced, structure, point, rows)))

    def __call__(self, *matrices: Rows) -> Matrix:
        inputs, count = _inputs(matrices)
        return _in_numpy(self._for_values.tape_for(_fixed(inputs), count), inputs, count)

    def jitted(self, numbers: Rows, results: tuple[int, ...]) -> Matrix:
        """Some of the results, by XLA where it can. It compiles again for other results, or other fixed numbers."""
        inputs, count = _inputs([numbers])
        if count == 1 or not isinstance(self.tape, Tape):
            return self(numbers)[list(results)]
        return self._jitted(_fixed(inputs), results)(inputs, count)

    def jacobian(self, numbers: Rows, of: Sequence[int], by: Sequence[int]) -> tuple[Matrix, NDArray[np.float64]]:
        """All results, and the derivatives `of` some `by` some numbers, indexed by result, number and point.

        It runs in reverse mode: the time grows with the results, and hardly with the numbers.
        """
        inputs, count = _inputs([numbers])
        tape = self._for_derivatives.tape_for(_fixed(inputs, frozenset(by)), count)
        results, slopes = np.empty((len(tape.outputs), count)), np.empty((len(of), len(by), count))
        for own, part in _in_parts(inputs, count, max(_SAVED_VALUES // (len(tape.instructions) + 1), 1)):
            found, slopes[:, :, own] = tape.jacobian(part, own.stop - own.start, of, by)
            _fill(results[:, own], found)
        return results, slopes

    @functools.cached_property
    def _for_values(self) -> Specializations:
        return Specializations(self.tape, ValueRecorder)

    @functools.cached_property
    def _for_derivatives(self) -> Specializations:
        return Specializations(self.tape, Recorder)

    @functools.cached_property
    def _jitted(self) -> Callable[[Fixed, tuple[int, ...]], _Runner]:
        from infer.compiler.runtime.xla import Jitted, can_be_jitted

        def compiled(fixed: Fixed, results: tuple[int, ...]) -> _Runner:
            free = sorted(set(range(self.tape.inputs)) - dict(fixed).keys())
            tape = self.tape.specialized(dict(fixed), ValueRecorder, results)
            return Jitted(tape, free) if can_be_jitted(tape) else functools.partial(_in_numpy, tape)

        return functools.lru_cache(maxsize=32)(compiled)


def _in_numpy(tape: Tape, inputs: Sequence[Any], count: int) -> Matrix:
    results = np.empty((len(tape.outputs), count))
    for own, part in _in_parts(inputs, count, _POINTS_AT_ONCE):
        _fill(results[:, own], tape.run(part) if count == 1 else tape.run_on_arrays(part))
    return results


def _fixed(inputs: Sequence[Any], free: frozenset[int] = frozenset()) -> Fixed:
    return frozenset((slot, float(row)) for slot, row in enumerate(inputs) if not row.ndim and slot not in free)


def _traced(structure: Structure, point: Callable[..., tuple[Any, Any]], rows: Sequence[int]) -> tuple[Any, Any]:
    from infer.compiler.runtime.shortcuts import shortcuts
    from infer.compiler.runtime.unrolling import UnsupportedError, unrolled
    from infer.compiler.runtime.xla import Untaped

    metadata = []

    def results(*inputs: Any) -> list[Any]:
        with blaming_plugins(structure):
            found, own = point(*inputs)
            metadata.append(own)
            return [jnp.asarray(result, float).reshape(()) for result in found]

    with jax.enable_x64(True), _one_traceback(), shortcuts():
        closed = with_room(lambda: jax.make_jaxpr(results)(*([np.float64(1)] * count for count in rows)))
    try:
        return unrolled(closed), metadata[0]
    except UnsupportedError:
        return Untaped(closed), metadata[0]


@contextlib.contextmanager
def _one_traceback() -> Iterator[None]:
    """JAX would record the call stack for each of many thousand operations, and a tape keeps none of them."""
    from jax.extend import source_info_util

    stack = contextlib.ExitStack()
    stack.enter_context(source_info_util.user_context(source_info_util.current().traceback))
    with contextlib.closing(stack):  # JAX does not see an error pass, or it would replace the error's cause.
        yield


def _inputs(matrices: Sequence[Rows]) -> tuple[list[Any], int]:
    """Each row as an array, or as a scalar where all points agree. Then the number of points."""
    inputs, count = list[Any](), 1
    for matrix in matrices:
        if isinstance(matrix, np.ndarray):
            count = matrix.shape[1]
            is_same = (matrix == matrix[:, :1]).all(axis=1) & (count > 0)
            inputs += (row[0] if same else row for row, same in zip(matrix, is_same.tolist(), strict=True))
        else:
            rows: list[Any] = [np.float64(row) for row in matrix]  # An array stays one.
            count = next((len(row) for row in rows if row.ndim), count)
            inputs += (row[0] if row.ndim and row.size == 1 else row for row in rows)
    return inputs, count


def _in_parts(inputs: Sequence[Any], count: int, most: int) -> Iterator[tuple[slice, list[Any]]]:
    for start in range(0, count, most):
        own = slice(start, min(start + most, count))
        yield own, [row[own] if row.ndim else row for row in inputs]


def _fill(matrix: Matrix, rows: Sequence[Any]) -> None:
    for index, row in enumerate(rows):
        matrix[index] = row
