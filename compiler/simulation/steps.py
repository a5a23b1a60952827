"""Step times for a scheduler: the compiled formulas on a grid, since a call for each step would be too slow."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from infer.compiler.runtime.batched import Matrix

Exact: TypeAlias = Callable[[Matrix], Matrix]
"""From the fields of `Step`, a row each, to a time for each column."""

_CHECKED = 500
"""A grid checks between this many and twice as many of its lookups against the formulas."""


def geometric(low: float, high: float, ratio: float) -> list[float]:
    high = max(high, low + 1)
    points: list[float] = np.geomspace(low, high, 1 + math.ceil(math.log(high / low, ratio))).tolist()
    return points


class Grid:
    """Multilinear interpolation, in plain Python, which is several times faster than NumPy for one point."""

    def __init__(self, axes: Sequence[Sequence[float]], function: Callable[..., Matrix]) -> None:
        self._function = function
        self._values: list[float] = function(*(axis.ravel() for axis in np.meshgrid(*axes, indexing="ij"))).tolist()
        strides = [math.prod(map(len, axes[index + 1 :])) for index in range(len(axes))]
        self._axes = [(axis, len(axis) - 1, stride) for axis, stride in zip(axes, strides, strict=True)]
        self._asked: list[tuple[float, ...]] = []
        self._calls, self._every = 0, 1

    def __call__(self, *point: float) -> float:
        self._calls += 1
        if self._calls % self._every == 0:
            self._asked.append(point)
            if len(self._asked) == 2 * _CHECKED:
                self._asked, self._every = self._asked[1::2], 2 * self._every
        return self._at(point)

    def errors(self) -> list[float]:
        """Relative to the formulas, at an even sample of the points that were asked for."""
        if not self._asked:
            return []
        exact = self._function(*np.array(self._asked, float).T)
        return [abs(self._at(point) / time - 1) for point, time in zip(self._asked, exact.tolist(), strict=True)]

    def _at(self, point: Sequence[float]) -> float:
        corners, shares = [0], []
        base = 0
        for value, (axis, last, stride) in zip(point, self._axes, strict=True):
            below = bisect.bisect_right(axis, value, 1, last) - 1
            base += below * stride
            if value != axis[below]:
                shares.append((value - axis[below]) / (axis[below + 1] - axis[below]))
                corners += [corner + stride for corner in corners]
        values = [self._values[base + corner] for corner in corners]
        for share in shares:
            values = [low + share * (high - low) for low, high in zip(values[::2], values[1::2], strict=True)]
        return values[0]


@attrs.frozen
class Ranges:
    """What the steps of a simulation can hold."""

    sequences: float
    shortest: float
    longest: float
    chunk: float
    ranks: int


class StepTimes:
    """How long a replica's steps take."""

    def __init__(self, exact: Exact, ranges: Ranges) -> None:
        ranks, most = ranges.ranks, ranges.sequences

        def plain(sequences: Matrix, context: Matrix) -> Matrix:
            return exact(np.stack([sequences, context, *itertools.repeat(0 * context, 4)]))

        def mixed(sequences: Matrix, context: Matrix, tokens: Matrix, prompts: Matrix, position: Matrix) -> Matrix:
            half = np.minimum(position, tokens / 2)
            prefill = tokens * np.minimum(prompts, ranks)
            return exact(np.stack([sequences, context, prefill, prompts, position - half, position + half]))

        # The ratios trade set-up time for the interpolation error, which each run reports. Batches of up to eight are
        # common, and their times the least linear.
        batches = sorted({*map(float, range(1, 9)), *map(round, geometric(8, most, 1.1))})
        self._plain = Grid([batches, geometric(ranges.shortest, ranges.longest, 1.3)], plain)
        self._mixed = Grid(
            [
                [0.0, *geometric(1, most, 2.5)],
                geometric(ranges.shortest, ranges.longest, 4),
                [1.0, *geometric(min(32, ranges.chunk + 1), ranges.chunk, 1.45)],
                geometric(1, ranks, 2) if ranks > 1 else [1.0, 16.0],
                [0.5, *geometric(min(256, ranges.longest), ranges.longest, 3)],
            ],
            mixed,
        )
        self._shortest = ranges.shortest

    def plain(self, sequences: int, context: float) -> float:
        """A decode step. `context` is the fullest rank's KV cache tokens over the sequences of an average rank."""
        return self._plain(sequences, context)

    def mixed(self, sequences: int, context: float, tokens: float, prompts: float, position: float) -> float:
        """A step that also prefills `tokens` on the fullest rank, at a mean `position` in their `prompts`."""
        return self._mixed(sequences, context if sequences else self._shortest, tokens, prompts, position)

    def errors(self) -> list[float]:
        return [*self._plain.errors(), *self._mixed.errors()]
