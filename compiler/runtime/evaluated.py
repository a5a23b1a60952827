"""Runs checked deployments through their programs, and reads the results as metrics, nulls and reasons."""

import functools
import math
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.intervals.doubt import Doubt, Run, doubt_of, wider_doubts_of
from infer.compiler.ir.hardware import Chip
from infer.compiler.ir.operations import CAUSES
from infer.compiler.runtime.batched import Matrix, Program
from infer.compiler.runtime.programs import Outputs, evaluator
from infer.compiler.runtime.structure import Structure, paths, split
from infer.dsl import units
from infer.dsl.metrics import Metric, end_of
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Apply, Input, evaluate, evaluate_each

Inputs: TypeAlias = Mapping[str, NDArray[np.float64]]
Column: TypeAlias = NDArray[Any]
"""Floats with NaN for null, or objects with None for null."""
Cell: TypeAlias = float | int | bool | str | None

_RUN_ALONE = 4000
"""This many points repay a tape of their own, which has all of their deployment's other numbers folded in."""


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
        first, *rest = evaluate_each(split(self.node)[1], self.inputs)
        is_counted = any(isinstance(row, np.ndarray) and row.ndim for row in rest)
        return [first if is_counted else np.broadcast_to(first, self.count), *rest]

    def numbers(self) -> Matrix:
        terms = split(self.node)[1]
        numbers = np.empty((len(terms), self.count))
        numbers[:] = np.array([0.0 if isinstance(term, Input | Apply) else term for term in terms], float)[:, None]
        varying = {row: term for row, term in enumerate(terms) if isinstance(term, Input | Apply)}
        for row, values in zip(varying, evaluate_each(varying.values(), self.inputs), strict=True):
            numbers[row] = values
        return numbers


@attrs.frozen(eq=False, kw_only=True)
class Scaled(Points):
    """With some of its numbers times a factor."""

    factors: Mapping[int, Any]
    """By row: one factor, or one for each point."""

    def rows(self) -> list[Any]:
        return [row * self.factors[at] if at in self.factors else row for at, row in enumerate(super().rows())]

    def numbers(self) -> Matrix:
        numbers = super().numbers()
        for row, factor in self.factors.items():
            numbers[row] *= factor
        return numbers


@attrs.frozen(eq=False, slots=False)
class Evaluated:
    points: Points
    outputs: Outputs
    rows: Matrix
    ends: "list[Evaluated]" = attrs.field(factory=list)
    """The same points with faster and with slower steps, once an interval has been asked for."""

    @classmethod
    def blank(cls, points: Points) -> "Evaluated":
        """Without running anything: it has no rows, and knows only of each metric's `absence`."""
        return cls(points, evaluator(points.structure).metadata, np.empty((0, points.count)))

    @classmethod
    def joined(cls, results: "Sequence[Evaluated]") -> "Evaluated":
        """The `raw` metrics of single points that have the same ones, side by side. The first stands for their node."""
        first, count = results[0], len(results[0].outputs.metrics)
        ends = [cls.joined(each) for each in zip(*(result.ends for result in results), strict=True)]
        rows = np.hstack([result.rows[:count] for result in results])
        return cls(Points(first.points.node, count=len(results)), first.outputs, rows, ends)

    @property
    def excess(self) -> Matrix:
        """For each limit and point. Above zero, the limit is broken."""
        return self.rows[self.outputs.excesses]

    @functools.cached_property
    def in_range(self) -> NDArray[np.bool_]:
        """Whether the fields that follow from the inputs have values that they may take."""
        holding = np.ones(self.points.count, bool)
        for holds in evaluate_each((condition.holds for condition in self.points.node.conditions), self.points.inputs):
            holding &= holds
        return holding

    @functools.cached_property
    def fits(self) -> NDArray[np.bool_]:
        is_finite = np.isfinite(self.rows[: len(self.outputs.metrics)]).all(axis=0)
        fitting: NDArray[np.bool_] = (self.excess <= 0).all(axis=0) & is_finite & self.in_range
        return fitting

    @functools.cached_property
    def by_name(self) -> Run:
        return dict(zip(self.outputs.metrics, self.rows, strict=False))

    def raw(self, name: str) -> NDArray[np.float64]:
        """A metric even where it means nothing."""
        if end_of(name)[0]:
            return self._interval_end(name)
        row: NDArray[np.float64] = self.rows[self.outputs.metrics.index(name)]
        return row

    def _interval_end(self, name: str) -> NDArray[np.float64]:
        doubt = doubt_of(self.points.node)
        if not isinstance(doubt, Doubt):
            return np.full(self.points.count, np.nan)
        evaluate_ends([self])
        runs = self.by_name, *(end.by_name for end in self.ends)
        with np.errstate(all="ignore"):
            found = doubt.end(name, *runs)
            for applies, wider in wider_doubts_of(self.points.node, self.points.inputs):
                found = np.where(applies, wider.end(name, *runs), found)
        return np.asarray(found)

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
        end, name = end_of(metric.name)
        if end:
            doubt = doubt_of(self.points.node)
            return self.absence(attrs.evolve(metric, name=name)) or (doubt if isinstance(doubt, str) else None)
        # An outside plugin's metric may have the name of a built-in one that came later.
        namesakes = self._declared.get(metric.name)
        if metric.name not in (*self.outputs.metrics, "fits", "why") or (namesakes and metric not in namesakes):
            return f"it has no block that gives `{metric.name}`"
        lacking = [chip.label for chip in self._chips if metric.needs and chip.at(metric.needs) is None]
        return f"the chip `{lacking[0]}` has no `{metric.needs}`" if lacking else None

    @functools.cached_property
    def _declared(self) -> Mapping[str, list[Metric]]:
        declared: dict[str, list[Metric]] = {}
        for metric in (metric for kind in self.points.structure.kinds() for metric in kind.metrics):
            declared.setdefault(metric.name, []).append(metric)
        return declared

    @functools.cached_property
    def _chips(self) -> list[Node]:
        return chips_of(self.points.node)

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
        if not math.isfinite(value):
            return None
        return int(value) if value.is_integer() and abs(value) < 2**53 else float(value)
    found: Cell = value.item() if isinstance(value, np.generic) else value
    return found


def chips_of(deployment: Node) -> list[Node]:
    """The chips of its pools. A chip's own blocks hold none."""
    found = []
    for content in deployment.fields.values():
        if isinstance(content, Node) and content.kind is not None and content.kind.sort not in ("model", "engine"):
            found += [content] if issubclass(content.kind, Chip) else chips_of(content)
    return found


def evaluate_ends(results: Iterable[Evaluated]) -> None:
    """Fills in their `ends`. Those of one structure run together."""
    with np.errstate(all="ignore"):
        waiting = [
            (result, Scaled(result.points.node, result.points.inputs, result.points.count, factors=factors))
            for result in results
            if not result.ends and isinstance(doubt := doubt_of(result.points.node), Doubt)
            for factors in _factors(doubt, result)
        ]
    for (result, _), end in zip(waiting, evaluate_all([scaled for _, scaled in waiting]), strict=True):
        result.ends.append(end)


def _factors(doubt: Doubt, result: Evaluated) -> list[dict[int, Any]]:
    node = result.points.node
    both = doubt.factors(paths(node), result.by_name)
    for applies, wider in wider_doubts_of(node, result.points.inputs):
        both = [
            {row: np.where(applies, others[row], factor) for row, factor in usual.items()}
            for usual, others in zip(both, wider.factors(paths(node), result.by_name), strict=True)
        ]
    return both


def evaluate_all(
    sets: Sequence[Points], reads: Iterable[str] = (), rewrite: Callable[[Program], Program] | None = None
) -> list[Evaluated]:
    """Small sets of one structure run together, and so do their intervals if the metrics that one `reads` have any."""
    together: dict[tuple[Structure, Points | None], list[Points]] = {}
    for points in sets:
        together.setdefault((points.structure, points if points.count >= _RUN_ALONE else None), []).append(points)
    done: dict[Points, Evaluated] = {}
    for (structure, _), members in together.items():
        program, ends = evaluator(structure), np.cumsum([points.count for points in members])
        program = rewrite(program) if rewrite else program
        rows = program(members[0].rows() if len(members) == 1 else np.hstack([each.numbers() for each in members]))
        for points, own in zip(members, np.split(rows, ends[:-1], axis=1), strict=True):
            done[points] = Evaluated(points, program.metadata, own)
    if any(end_of(name)[0] for name in reads):
        evaluate_ends(done.values())
    return [done[points] for points in sets]
