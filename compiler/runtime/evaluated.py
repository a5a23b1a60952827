"""Runs checked deployments through their programs, and reads the results as metrics, nulls and reasons."""

import functools
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.ir.hardware import Chip
from infer.compiler.ir.operations import CAUSES
from infer.compiler.runtime.batched import Matrix
from infer.compiler.runtime.programs import Outputs, evaluator
from infer.compiler.runtime.structure import Structure, split
from infer.dsl import units
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import Metric
from infer.dsl.terms import Apply, Input, evaluate

Inputs: TypeAlias = Mapping[str, NDArray[np.float64]]
Column: TypeAlias = NDArray[Any]
"""Floats with NaN for null, or objects with None for null."""
Cell: TypeAlias = float | int | bool | str | None


@attrs.frozen(eq=False)
class Points:
    """A deployment at some values of its inputs."""

    node: Node
    inputs: Inputs = attrs.field(factory=dict)
    count: int = 1

    @property
    def structure(self) -> Structure:
        return split(self.node)[0]

    def rows(self) -> list[Any]:
        """Each of the structure's numbers: an array over the points, or one value where no input moves it."""
        terms = split(self.node)[1]
        first, *rest = (evaluate(term, self.inputs) if isinstance(term, Input | Apply) else term for term in terms)
        is_counted = any(isinstance(row, np.ndarray) and row.ndim for row in rest)
        return [first if is_counted else np.broadcast_to(first, self.count), *rest]

    def numbers(self) -> Matrix:
        terms = split(self.node)[1]
        numbers = np.empty((len(terms), self.count))
        numbers[:] = np.array([0.0 if isinstance(term, Input | Apply) else term for term in terms], float)[:, None]
        for row, term in enumerate(terms):
            if isinstance(term, Input | Apply):
                numbers[row] = evaluate(term, self.inputs)
        return numbers


@attrs.frozen(eq=False, slots=False)
class Evaluated:
    points: Points
    outputs: Outputs
    rows: Matrix

    @property
    def excess(self) -> Matrix:
        """For each limit and point. Above zero, the limit is broken."""
        return self.rows[self.outputs.excesses]

    @functools.cached_property
    def in_range(self) -> NDArray[np.bool_]:
        """Whether the fields that follow from the inputs have values that they may take."""
        holding = np.ones(self.points.count, bool)
        for condition in self.points.node.conditions:
            holding &= evaluate(condition.holds, self.points.inputs)
        return holding

    @functools.cached_property
    def fits(self) -> NDArray[np.bool_]:
        is_finite = np.isfinite(self.rows[: len(self.outputs.metrics)]).all(axis=0)
        fitting: NDArray[np.bool_] = (self.excess <= 0).all(axis=0) & is_finite & self.in_range
        return fitting

    def raw(self, name: str) -> NDArray[np.float64]:
        """A metric even where it means nothing."""
        row: NDArray[np.float64] = self.rows[self.outputs.metrics.index(name)]
        return row

    def column(self, metric: Metric) -> Column:
        if metric.name == "fits":
            return self.fits
        if metric.name == "why":
            reasons = np.full(self.points.count, None, object)
            unfit = np.flatnonzero(~self.fits)
            reasons[unfit] = [self.why(index) for index in unfit.tolist()]
            return reasons
        if self.absence(metric):
            return np.full(self.points.count, np.nan)
        values = self.raw(metric.name)
        given = np.isfinite(values) & self.in_range if metric.always else self.fits
        if metric.type == "text":
            causes: Column = np.array([*CAUSES, None], object)[np.where(given, values, len(CAUSES)).astype(int)]
            return causes
        return np.where(given, values, np.nan)

    def absence(self, metric: Metric) -> str | None:
        """Why this deployment has no such metric, whether it fits or not."""
        # An outside plugin's metric may have the name of a built-in one that came later.
        namesakes = [own for kind in self.points.structure.kinds() for own in kind.metrics if own.name == metric.name]
        if metric.name not in (*self.outputs.metrics, "fits", "why") or (namesakes and metric not in namesakes):
            return f"it has no block that gives `{metric.name}`"
        lacking = [chip.label for chip in chips_of(self.points.node) if metric.needs and chip.at(metric.needs) is None]
        return f"the chip `{lacking[0]}` has no `{metric.needs}`" if lacking else None

    def why(self, index: int) -> str | None:
        if self.fits[index]:
            return None
        if not self.in_range[index]:
            inputs = {name: values[index] for name, values in self.points.inputs.items()}
            broken = next(c for c in self.points.node.conditions if not evaluate(c.holds, inputs))
            return broken.message + ("" if broken.value is None else f", not {evaluate(broken.value, inputs):.6g}")
        for position, rule in enumerate(self.outputs.rules):
            if self.rows[self.outputs.excesses.start + position, index] > 0:
                figures = self.rows[self.outputs.figures(position), index].tolist()
                return _sentence(rule.message, tuple(zip(rule.figures, figures, strict=True)))
        return "its figures are too extreme to compute; check the units of its fields"

    def metrics(self, declared: Iterable[Metric], index: int = 0) -> dict[str, Cell]:
        one = self if self.points.count == 1 else self.only(index)
        return {metric.name: cell(one.column(metric)[0]) for metric in declared}

    def only(self, index: int) -> "Evaluated":
        inputs = {name: values[index : index + 1] for name, values in self.points.inputs.items()}
        return Evaluated(Points(self.points.node, inputs), self.outputs, self.rows[:, index : index + 1])


class _Figures(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return units.readable(value, format_spec) if np.isfinite(value) else "too much"


@functools.lru_cache(maxsize=4096)
def _sentence(message: str, figures: tuple[tuple[str, float], ...]) -> str:
    return _Figures().format(message, **dict(figures))


def cell(value: Any) -> Cell:
    """A column's entry as plain data: None for null, and an int for a whole number."""
    if isinstance(value, float):
        return (
            None
            if not np.isfinite(value)
            else int(value)
            if value.is_integer() and abs(value) < 2**53
            else float(value)
        )
    found: Cell = value.item() if isinstance(value, np.generic) else value
    return found


def chips_of(deployment: Node) -> list[Node]:
    """The chips of its pools. A chip's own blocks hold none."""
    found = []
    for content in deployment.fields.values():
        if isinstance(content, Node) and content.kind is not None and content.kind.sort not in ("model", "engine"):
            found += [content] if issubclass(content.kind, Chip) else chips_of(content)
    return found


def evaluate_all(sets: Sequence[Points]) -> list[Evaluated]:
    """Those of one structure run together."""
    by_structure: dict[Structure, list[Points]] = {}
    for points in sets:
        by_structure.setdefault(points.structure, []).append(points)
    done: dict[Points, Evaluated] = {}
    for structure, members in by_structure.items():
        program, ends = evaluator(structure), np.cumsum([points.count for points in members])
        rows = program(members[0].rows() if len(members) == 1 else np.hstack([each.numbers() for each in members]))
        for points, own in zip(members, np.split(rows, ends[:-1], axis=1), strict=True):
            done[points] = Evaluated(points, program.metadata, own)
    return [done[points] for points in sets]
