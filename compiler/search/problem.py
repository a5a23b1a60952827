"""What a search asks of a point, and how points score."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.runtime.batched import Matrix, Program
from infer.compiler.runtime.evaluated import Column, Evaluated, Points
from infer.compiler.runtime.programs import differentiator, evaluator
from infer.compiler.runtime.structure import Structure
from infer.compiler.search.margins import Bound, margin
from infer.compiler.search.space import Floats, Indices, Space
from infer.dsl.document import metric_refs
from infer.dsl.resolution.questions import Clause
from infer.dsl.resolution.values import MetricRef
from infer.dsl.schema import Metric
from infer.dsl.terms import Term, apply, evaluate, inputs_of

Scores: TypeAlias = NDArray[np.void]
"""A record for each point, with these fields:

- `at`: the point.
- `objectives`: each with the sign that makes less better. They are given even where the point does not fit.
- `margins`: for each requirement, and last for the tightest of the model's smooth limits. Above zero is a miss.
- `holds`: whether each of those is met.
- `looser` and `nearly`: the same two, with each requirement's limit relaxed.
- `broken`: whether it fails in a way that no margin measures, such as a layout that does not divide.
- `chips`: which decides ties.
"""

_RELAXED = 1.0
_FAR = 30.0


@attrs.frozen
class Aims:
    """One variant's objectives and requirements."""

    objectives: tuple[Term, ...]
    requirements: tuple[Term, ...]
    relaxed: tuple[Term, ...]
    metric_refs: tuple[MetricRef, ...]


@attrs.frozen(eq=False)
class Problem:
    space: Space
    aims: tuple[Aims | None, ...]
    """For each variant. None where it reads a null, and so cannot be the answer."""
    metrics: Mapping[str, Metric]
    known: Mapping[MetricRef, Column]
    """What it reads of other deployments."""
    record: np.dtype[np.void]

    @classmethod
    def of(
        cls,
        space: Space,
        clauses: Sequence[Clause],
        usable: Sequence[bool],
        metrics: Mapping[str, Metric],
        known: Mapping[MetricRef, Column],
    ) -> "Problem":
        aims: list[Aims | None] = []
        for variant, is_usable in zip(space.variants, usable, strict=True):
            terms = [(clause.role, value.in_json()) for clause, value in zip(clauses, variant.values, strict=True)]
            objectives = (_signed(role, term) for role, term in terms if role != "require")
            required = tuple(term for role, term in terms if role == "require")
            relaxed = (bound.relaxed if (bound := Bound.of(term)) else term for term in required)
            own = tuple(ref for ref in metric_refs(variant.values) if ref.subject is None)
            aims.append(Aims(tuple(objectives), required, tuple(relaxed), own) if is_usable else None)
        count = sum(clause.role == "require" for clause in clauses)
        fields = [
            *(("at", float, (len(space.knobs),)), ("objectives", float, (len(clauses) - count,))),
            *((name, float, (count + 1,)) for name in ("margins", "looser")),
            *((name, bool, (count + 1,)) for name in ("holds", "nearly")),
            *(("broken", bool, ()), ("chips", float, ())),
        ]
        return cls(space, tuple(aims), metrics, known, np.dtype(fields))

    @property
    def objectives(self) -> int:
        return int(self.record["objectives"].shape[0])

    @property
    def requirements(self) -> int:
        return int(self.record["margins"].shape[0]) - 1

    @property
    def usable(self) -> Indices:
        return np.flatnonzero([aims is not None for aims in self.aims])

    def scores(self, points: Floats, optimized: bool = False) -> Scores:
        """On the exact model."""
        scores = self._blank(points)
        located = [(rows, aims, own) for rows, index, own in self.space.located(points) if (aims := self.aims[index])]
        jobs = [(own.structure, [own.numbers()]) for _, _, own in located]
        results = _together(lambda structure: evaluator(structure, optimized), jobs)
        for (rows, aims, own), result in zip(located, results, strict=True):
            scores[rows] = self._judged(
                scores[rows], aims, Evaluated(own, evaluator(own.structure, optimized).metadata, result)
            )
        return scores

    def changes(self, points: Floats, nudged: Floats) -> tuple[Floats, Floats]:
        """On the relaxed model: each point's objectives and margins, and what they gain on the way to `nudged`.

        The model's part is JAX's derivative. The spec's own arithmetic, before and after the model, is differenced.
        """
        both = zip(self.space.located(points), self.space.located(nudged), strict=True)
        located = [(rows, aims, here, there) for (rows, i, here), (_, _, there) in both if (aims := self.aims[i])]
        jobs = [(here.structure, [start := here.numbers(), there.numbers() - start]) for _, _, here, there in located]
        results = _together(lambda structure: differentiator(structure, _RELAXED), jobs)
        measures = np.zeros((2, len(points), self.objectives + self.requirements + 1))
        for (rows, aims, here, there), result in zip(located, results, strict=True):
            values, gains = np.split(result, 2)
            measures[0, rows] = self._relaxed_measures(aims, here, values)
            measures[1, rows] = self._relaxed_measures(aims, there, values + gains)
        measures[:, ~np.isfinite(measures).all(axis=(0, 2))] = 0.0
        return measures[0], measures[1] - measures[0]

    def _judged(self, scores: Scores, aims: Aims, evaluated: Evaluated) -> Scores:
        inputs = self._inputs(aims, evaluated)
        scores["objectives"] = _objectives(aims, evaluated, inputs)
        for terms, margins, holds in ((aims.requirements, "margins", "holds"), (aims.relaxed, "looser", "nearly")):
            scores[margins] = _margins(terms, evaluated, inputs)
            scores[holds] = _columns([*(evaluate(term, inputs) for term in terms), evaluated.fits], len(scores))
        unmeasured = evaluated.excess[[not rule.smooth for rule in evaluated.outputs.rules]]
        is_null = np.isinf(scores["objectives"]).any(axis=1)
        scores["broken"] = (unmeasured > 0).any(axis=0) | ~evaluated.in_range | is_null
        scores["chips"] = evaluated.raw("chips")
        return scores

    def _relaxed_measures(self, aims: Aims, points: Points, rows: Matrix) -> Floats:
        words = {ref for ref in aims.metric_refs if self.metrics[ref.metric].type != "number"}
        followed = attrs.evolve(
            aims,
            requirements=tuple(True if inputs_of(term) & words else term for term in aims.requirements),
            metric_refs=tuple(ref for ref in aims.metric_refs if ref not in words),
        )
        evaluated = Evaluated(points, evaluator(points.structure).metadata, rows)
        inputs = self._inputs(followed, evaluated)
        return np.hstack([_objectives(aims, evaluated, inputs), _margins(followed.requirements, evaluated, inputs)])

    def _inputs(self, aims: Aims, evaluated: Evaluated) -> dict[Any, Any]:
        inputs: dict[Any, Any] = {**evaluated.points.inputs}
        for ref in aims.metric_refs:
            metric = self.metrics[ref.metric]
            inputs[ref] = evaluated.raw(metric.name) if metric.type == "number" else evaluated.column(metric)
        return inputs | dict(self.known)

    def _blank(self, points: Floats) -> Scores:
        scores = np.zeros(len(points), self.record)
        scores["at"], scores["objectives"], scores["broken"] = points, np.inf, True
        scores["margins"] = scores["looser"] = _FAR
        return scores


def _signed(role: str, term: Term) -> Term:
    return apply("negate", term) if role == "maximize" and not isinstance(term, str) else term


def _objectives(aims: Aims, evaluated: Evaluated, inputs: Mapping[Any, Any]) -> Floats:
    values = _columns([evaluate(term, inputs) for term in aims.objectives], evaluated.points.count)
    return np.where(np.isfinite(values), values, np.inf)


def _margins(requirements: Sequence[Term], evaluated: Evaluated, inputs: Mapping[Any, Any]) -> Floats:
    tightest = evaluated.excess[[rule.smooth for rule in evaluated.outputs.rules]].max(axis=0, initial=-_FAR)
    margins = _columns([*(margin(term, inputs) for term in requirements), tightest], evaluated.points.count)
    return np.fmax(np.fmin(margins, _FAR), -_FAR)  # A margin that has no value is a wide miss.


def _columns(values: Sequence[Any], count: int) -> Floats:
    columns = np.empty((count, len(values)))
    for index, value in enumerate(values):
        columns[:, index] = value
    return columns


def _together(
    program: Callable[[Structure], Program], jobs: Sequence[tuple[Structure, Sequence[Matrix]]]
) -> list[Matrix]:
    """The result of each job, with one call for each structure."""
    results: dict[int, Matrix] = {}
    for structure in dict.fromkeys(structure for structure, _ in jobs):
        own = {index: matrices for index, (other, matrices) in enumerate(jobs) if other == structure}
        arguments = [parts[0] if len(own) == 1 else np.hstack(parts) for parts in zip(*own.values(), strict=True)]
        ends = np.cumsum([matrices[0].shape[1] for matrices in own.values()])
        results |= zip(own, np.split(program(structure)(*arguments), ends[:-1], axis=1), strict=True)
    return [results[index] for index in range(len(jobs))]
