"""Builds a mixed-integer linear program a row at a time, for SciPy's HiGHS."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from infer.compiler.fleets.problem import Floats, Indices

Terms: TypeAlias = tuple[Any, Any]
"""Variables, and their coefficients or one for all."""

_MAX_NODES = 300  # Of branch and bound. Unlike a time limit, it gives the same answer on every machine.


class LinearProgram:
    def __init__(self) -> None:
        self._count = 0
        self._columns: list[Floats] = []
        """Each variable's least and greatest value, its cost, and whether it is whole."""
        self._variables: list[Indices] = []
        self._coefficients: list[Floats] = []
        self._ranges: list[tuple[float, float]] = []

    def variables(
        self, shape: int | tuple[int, ...], low: Any = 0.0, high: Any = np.inf, cost: Any = 0.0, is_whole: bool = False
    ) -> Indices:
        columns = np.empty((4, *np.atleast_1d(shape)))
        columns[0], columns[1], columns[2], columns[3] = low, high, cost, is_whole
        self._columns.append(columns.reshape(4, -1))
        self._count += columns[0].size
        return np.arange(self._count - columns[0].size, self._count).reshape(shape)

    def at_most(self, high: float, *terms: Terms) -> None:
        self._constrain(-np.inf, high, terms)

    def equal(self, value: float, *terms: Terms) -> None:
        self._constrain(value, value, terms)

    def solve(self, gap: float) -> tuple[Floats, float, float] | None:
        """The variables' values, their cost and a lower bound on it, or None if it finds no solution."""
        from scipy import optimize, sparse

        low, high, cost, is_whole = np.hstack(self._columns)
        starts = np.cumsum([0, *map(len, self._variables)])
        entries = np.concatenate(self._coefficients), np.concatenate(self._variables), starts
        matrix = sparse.csr_array(entries, shape=(len(self._ranges), self._count))
        matrix.sum_duplicates()
        with _silenced():
            result = optimize.milp(
                cost,
                integrality=is_whole,
                bounds=optimize.Bounds(low, high),
                constraints=optimize.LinearConstraint(matrix, *np.array(self._ranges).T),
                options={"mip_rel_gap": gap, "node_limit": _MAX_NODES},
            )
        if result.x is None:
            return None
        return result.x, result.fun, result.mip_dual_bound if is_whole.any() else result.fun

    def _constrain(self, low: float, high: float, terms: tuple[Terms, ...]) -> None:
        self._variables.append(np.concatenate([np.ravel(variables) for variables, _ in terms]))
        self._coefficients.append(
            np.concatenate([np.full(np.shape(v), factors, float).ravel() for v, factors in terms])
        )
        self._ranges.append((low, high))


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Some builds of HiGHS print a debugging line whatever their options, which would spoil JSON on standard output."""
    kept, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
        os.close(nowhere)
