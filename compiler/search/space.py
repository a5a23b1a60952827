"""The search space. A point is a row with a position for each knob, and a knob is one `vary`."""

import functools
import math
from collections.abc import Iterator
from typing import TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.runtime.evaluated import Points
from infer.dsl.resolution.axes import Axis, Numbers, Options
from infer.dsl.resolution.questions import Question, Variant

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]

SHORT = 32
"""A knob with no more values than this is tried value by value."""


@attrs.frozen(eq=False, slots=False)
class Knob:
    """One varied field. Its positions are 0, 1, 2 and so on, or the interval from 0 to 1 if it is continuous.

    A numeric knob also has a level: its value on a log scale from 0 to 1, in which descent and bisection move.
    """

    axis: Axis

    @classmethod
    def of(cls, axis: Axis) -> "Knob":
        if isinstance(axis, Numbers) and axis.listed is not None:
            return cls(attrs.evolve(axis, listed=np.array(sorted(set(axis.listed.tolist())))))
        return cls(axis)

    @property
    def name(self) -> str:
        return self.axis.name

    @property
    def is_ordered(self) -> bool:
        return isinstance(self.axis, Numbers)

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.axis, Numbers) and self.axis.is_continuous

    @functools.cached_property
    def last(self) -> int:
        return 1 if self.is_continuous else self.axis.size - 1

    @property
    def numbers(self) -> Numbers:
        assert isinstance(self.axis, Numbers)
        return self.axis

    def value(self, positions: Floats) -> Floats:
        """The field's values at those positions, interpolated between whole ones."""
        axis = self.numbers
        if axis.is_continuous:
            return self._at_level(positions)
        if axis.listed is None:
            return axis.low + positions
        return np.asarray(np.interp(positions, np.arange(axis.size), axis.listed))

    def position(self, values: Floats) -> Floats:
        axis = self.numbers
        if axis.is_continuous:
            return self._level_of(values)
        if axis.listed is None:
            return np.clip(values - axis.low, 0, self.last)
        return np.asarray(np.interp(values, axis.listed, np.arange(axis.size)))

    def level(self, positions: Floats) -> Floats:
        return positions if self.is_continuous else self._level_of(self.value(positions))

    def at_level(self, levels: Floats) -> Floats:
        """The positions at those levels, not yet rounded."""
        return np.clip(levels, 0, 1) if self.is_continuous else self.position(self._at_level(levels))

    def nearest(self, positions: Floats) -> Floats:
        return np.clip(positions if self.is_continuous else np.round(positions), 0, self.last)

    @property
    def log_span(self) -> float:
        """The logarithm of the ratio between its ends."""
        return self._scale[1]

    @functools.cached_property
    def _scale(self) -> tuple[float, float]:
        """The shift that makes its values positive, and the logarithm of their span."""
        axis = self.numbers
        counts = axis.listed is None and not axis.is_continuous
        shift = 0.0 if axis.low > 0 else (1.0 if counts else axis.high - axis.low or 1.0) - axis.low
        return shift, math.log(axis.high + shift) - math.log(axis.low + shift) or 1.0

    def _at_level(self, levels: Floats) -> Floats:
        axis, (shift, span) = self.numbers, self._scale
        inside = np.clip((axis.low + shift) * np.exp(levels * span) - shift, axis.low, axis.high)
        return np.where(levels <= 0, axis.low, np.where(levels >= 1, axis.high, inside))

    def _level_of(self, values: Floats) -> Floats:
        axis, (shift, span) = self.numbers, self._scale
        return np.log((np.clip(values, axis.low, axis.high) + shift) / (axis.low + shift)) / span


@attrs.frozen(eq=False, slots=False)
class Space:
    knobs: tuple[Knob, ...]
    variants: tuple[Variant, ...]

    @classmethod
    def of(cls, question: Question) -> "Space":
        return cls(tuple(map(Knob.of, question.axes)), tuple(question.variants))

    @property
    def size(self) -> int | None:
        """The number of points. None if a knob is continuous."""
        if self.continuous:
            return None
        sizes = [knob.last + 1 if knob.is_ordered else 1 for knob in self.knobs]
        return sum(math.prod(size for size, has in zip(sizes, row, strict=True) if has) for row in self._reached)

    @functools.cached_property
    def ordered(self) -> list[int]:
        """The numeric knobs that have more than one value."""
        return [index for index, knob in enumerate(self.knobs) if knob.is_ordered and knob.last]

    @functools.cached_property
    def continuous(self) -> list[int]:
        return [index for index, knob in enumerate(self.knobs) if knob.is_continuous]

    @functools.cached_property
    def line(self) -> int | None:
        """The knob that gets a line search for each layout: the one with the most values, usually the batch size."""
        long = [index for index in self.ordered if self.knobs[index].last >= SHORT]
        return max(long, key=lambda index: self.knobs[index].last, default=next(iter(self.continuous), None))

    @property
    def is_coupled(self) -> bool:
        """Whether it has continuous knobs that the line search does not solve."""
        return any(index != self.line for index in self.continuous)

    @functools.cached_property
    def layout(self) -> list[int]:
        """The discrete knobs other than `line`."""
        return [i for i, knob in enumerate(self.knobs) if i != self.line and knob.last and not knob.is_continuous]

    @functools.cached_property
    def topology(self) -> list[int]:
        """The layout knobs that tell runners-up apart: categorical choices, and the parallelism in a replica."""

        def distinguishes(knob: Knob) -> bool:
            *blocks, field = knob.name.split(".")
            return not knob.is_ordered or ("shard" in blocks and field != "replicas")

        return [index for index in self.layout if distinguishes(self.knobs[index])] or self.layout

    def variant_of(self, points: Floats) -> Indices:
        which = np.zeros(len(points), np.int64)
        for index, knob in enumerate(self.knobs):
            if isinstance(knob.axis, Options):
                which = which * knob.axis.size + points[:, index].astype(np.int64)
        return which

    def canonical(self, points: Floats) -> Floats:
        """Zero the knobs that a point's variant lacks, so that each deployment has exactly one row."""
        return np.where(self._reached[self.variant_of(points)], points + 0.0, 0.0)

    def rounded(self, points: Floats) -> Floats:
        whole = np.where([knob.is_continuous for knob in self.knobs], points, points.round())
        return self.canonical(whole.clip(0, [knob.last for knob in self.knobs]))

    def drawn(self, variants: Indices, random: np.random.Generator) -> Floats:
        """A Latin hypercube sample with a point in each of those variants, not yet rounded."""
        points = np.zeros((len(variants), len(self.knobs)))
        for index, knob in enumerate(self.knobs):
            if knob.is_ordered:
                levels = (random.permutation(len(variants)) + random.random(len(variants))) / len(variants)
                points[:, index] = knob.at_level(levels)
            else:
                points[:, index] = [self.variants[variant].options[knob.name] for variant in variants]
        return points

    def located(self, points: Floats) -> Iterator[tuple[Indices, int, Points]]:
        """For each variant among the points: its rows, its index, and what to evaluate."""
        which = self.variant_of(points)
        order = np.argsort(which, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(which[order])) + 1) if len(points) else ():
            variant = int(which[rows[0]])
            knobs = ((i, knob) for i, knob in enumerate(self.knobs) if knob.is_ordered and self._reached[variant, i])
            inputs = {knob.name: knob.value(points[rows, index]) for index, knob in knobs}
            yield rows, variant, Points(self.variants[variant].node, inputs, len(rows))

    @functools.cached_property
    def _reached(self) -> NDArray[np.bool_]:
        names = [{*variant.options, *(axis.name for axis in variant.numbers)} for variant in self.variants]
        return np.array([[knob.name in own for knob in self.knobs] for own in names])


def row_keys(points: Floats) -> NDArray[np.void]:
    """One sortable, hashable value for each row."""
    padded = np.ascontiguousarray(points if points.shape[1] else np.zeros((len(points), 1)))
    return padded.view(np.dtype((np.void, padded.itemsize * padded.shape[1]))).ravel()


def firsts(points: Floats) -> Indices:
    """Where each distinct row first occurs, in order."""
    return np.sort(np.unique(row_keys(points), return_index=True)[1])
