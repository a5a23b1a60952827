"""A search as an optimization problem: objectives and constraints, scored on the exact or the relaxed model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.fleets.evaluated import evaluate_subjects
from infer.compiler.runtime.batched import Matrix
from infer.compiler.runtime.evaluated import Column, Evaluated, Points
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import Structure
from infer.compiler.search.margins import Bound, margin
from infer.compiler.search.space import Floats, Indices, Space
from infer.dsl.document import metric_refs
from infer.dsl.resolution.clauses import Clause
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.values import MetricRef
from infer.dsl.schema import Metric
from infer.dsl.terms import Term, apply, evaluate, inputs_of

Scores: TypeAlias = NDArray[np.void]
"""A record for each point, with these fields:

- `at`: the point.
- `objectives`: each with the sign that makes less better. They are given even where the point does not fit.
- `margins`: for each requirement, and last for the tightest of the model's smooth limits. Positive if violated.
- `holds`: whether each of those is met.
- `relaxed_margins` and `relaxed_holds`: `margins` and `holds` with each requirement's limit relaxed.
- `invalid`: whether it fails in a way that no margin measures, such as a layout that does not divide.
- `chips`: the number of chips, which breaks ties.
"""

Sources: TypeAlias = Mapping[Node | None, Evaluated]
"""The subject at some points, under None, and each other deployment at the same points."""

_RELAXED = 1.0
_MAX_MARGIN = 30.0  # Margins are log ratios, so this clips them at a factor of 1e13.


@attrs.frozen
class Criteria:
    """One variant's objectives and requirements."""

    objectives: tuple[Term, ...]
    requirements: tuple[Term, ...]
    relaxed: tuple[Term, ...]
    metric_refs: tuple[MetricRef, ...]
    """The metrics that they read and that change from point to point."""
    others: tuple[Node, ...]
    """The other deployments that the varied `let`s reach."""


@attrs.frozen(eq=False)
class Problem:
    space: Space
    criteria: tuple[Criteria | None, ...]
    """Each variant's criteria. None where they read a null metric, so that the variant cannot be the answer."""
    metrics: Mapping[str, Metric]
    known: Mapping[MetricRef, Column]
    """The metrics of other deployments that the criteria refer to, and that no knob reaches."""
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
        criteria: list[Criteria | None] = []
        for variant, is_usable in zip(space.variants, usable, strict=True):
            terms = [(clause.role, value.in_json()) for clause, value in zip(clauses, variant.values, strict=True)]
            objectives = (_signed(role, term) for role, term in terms if role != "require")
            required = tuple(term for role, term in terms if role == "require")
            relaxed = (bound.relaxed if (bound := Bound.of(term)) else term for term in required)
            own = tuple(ref for ref in metric_refs(variant.values) if ref.varies)
            found = Criteria(tuple(objectives), required, tuple(relaxed), own, tuple(variant.nodes[1:]))
            criteria.append(found if is_usable else None)
        count = sum(clause.role == "require" for clause in clauses)
        fields = [
            *(("at", float, (len(space.knobs),)), ("objectives", float, (len(clauses) - count,))),
            *((name, float, (count + 1,)) for name in ("margins", "relaxed_margins")),
            *((name, bool, (count + 1,)) for name in ("holds", "relaxed_holds")),
            *(("invalid", bool, ()), ("chips", float, ())),
        ]
        return cls(space, tuple(criteria), metrics, known, np.dtype(fields))

    @property
    def objectives(self) -> int:
        return int(self.record["objectives"].shape[0])

    @property
    def requirements(self) -> int:
        return int(self.record["margins"].shape[0]) - 1

    @property
    def usable(self) -> Indices:
        return np.flatnonzero([criteria is not None for criteria in self.criteria])

    def scores(self, points: Floats) -> Scores:
        """Score the points on the exact model."""
        scores = self._blank(points)
        located = [
            (rows, criteria, own)
            for rows, index, own in self.space.located(points)
            if (criteria := self.criteria[index])
        ]
        sets = [[own, *(attrs.evolve(own, node=node) for node in criteria.others)] for _, criteria, own in located]
        results = iter(evaluate_subjects([points for own in sets for points in own]))
        for rows, criteria, _ in located:
            scores[rows] = self._filled(
                scores[rows], criteria, {node: next(results) for node in (None, *criteria.others)}
            )
        return scores

    def changes(self, points: Floats, nudged: Floats) -> tuple[Floats, Floats]:
        """On the relaxed model: each point's objectives and margins, and what they gain on the way to `nudged`.

        The model's part is JAX's derivative. The spec's own arithmetic, before and after the model, is differenced.
        """
        both = zip(self.space.located(points), self.space.located(nudged), strict=True)
        located = [
            (rows, criteria, here, there) for (rows, i, here), (_, _, there) in both if (criteria := self.criteria[i])
        ]
        jobs = [(here.structure, [start := here.numbers(), there.numbers() - start]) for _, _, here, there in located]
        results = _batched_by_structure(lambda structure: evaluator(structure, _RELAXED).along, jobs)
        measures = np.zeros((2, len(points), self.objectives + self.requirements + 1))
        for (rows, criteria, here, there), result in zip(located, results, strict=True):
            values, gains = np.split(result, 2)
            measures[0, rows] = self._relaxed_measures(criteria, here, values)
            measures[1, rows] = self._relaxed_measures(criteria, there, values + gains)
        measures[:, ~np.isfinite(measures).all(axis=(0, 2))] = 0.0
        return measures[0], measures[1] - measures[0]

    def _filled(self, scores: Scores, criteria: Criteria, sources: Sources) -> Scores:
        inputs, here = self._inputs(criteria, sources), sources[None]
        running = [sources[node] for node in self._must_fit(criteria)]
        fits = np.logical_and.reduce([each.fits for each in running])
        scores["objectives"] = _objectives(criteria, here, inputs)
        for terms, margins, holds in (
            (criteria.requirements, "margins", "holds"),
            (criteria.relaxed, "relaxed_margins", "relaxed_holds"),
        ):
            scores[margins] = _margins(terms, running, inputs)
            scores[holds] = _columns([*(evaluate(term, inputs) for term in terms), fits], len(scores))
        unmeasured = np.vstack([each.excess[[not rule.smooth for rule in each.outputs.rules]] for each in running])
        in_range = np.logical_and.reduce([each.in_range for each in sources.values()])
        scores["invalid"] = (unmeasured > 0).any(axis=0) | ~in_range | np.isinf(scores["objectives"]).any(axis=1)
        scores["chips"] = here.raw("chips")
        return scores

    def _must_fit(self, criteria: Criteria) -> list[Node | None]:
        """The subject, and the other deployments from which it reads a metric that is null unless they fit."""
        read = (ref for ref in criteria.metric_refs if ref.metric not in ("fits", "why"))
        return list(dict.fromkeys([None, *(ref.node for ref in read if not self.metrics[ref.metric].always)]))

    def _relaxed_measures(self, criteria: Criteria, points: Points, rows: Matrix) -> Floats:
        discrete = {ref for ref in criteria.metric_refs if self.metrics[ref.metric].type != "number"}
        differentiable = attrs.evolve(
            criteria,
            requirements=tuple(True if inputs_of(term) & discrete else term for term in criteria.requirements),
            metric_refs=tuple(ref for ref in criteria.metric_refs if ref not in discrete),
        )
        evaluated = Evaluated(points, evaluator(points.structure).metadata, rows)
        others = evaluate_subjects([attrs.evolve(points, node=node) for node in criteria.others])
        inputs = self._inputs(differentiable, {None: evaluated, **dict(zip(criteria.others, others, strict=True))})
        return np.hstack(
            [_objectives(criteria, evaluated, inputs), _margins(differentiable.requirements, [evaluated], inputs)]
        )

    def _inputs(self, criteria: Criteria, sources: Sources) -> dict[Any, Any]:
        inputs: dict[Any, Any] = {**sources[None].points.inputs}
        for ref in criteria.metric_refs:
            metric, source = self.metrics[ref.metric], sources[ref.node]
            inputs[ref] = source.raw(metric.name) if metric.type == "number" else source.column(metric)
        return inputs | dict(self.known)

    def _blank(self, points: Floats) -> Scores:
        scores = np.zeros(len(points), self.record)
        scores["at"], scores["objectives"], scores["invalid"] = points, np.inf, True
        scores["margins"] = scores["relaxed_margins"] = _MAX_MARGIN
        return scores


def _signed(role: str, term: Term) -> Term:
    return apply("negate", term) if role == "maximize" and not isinstance(term, str) else term


def _objectives(criteria: Criteria, evaluated: Evaluated, inputs: Mapping[Any, Any]) -> Floats:
    values = _columns([evaluate(term, inputs) for term in criteria.objectives], evaluated.points.count)
    return np.where(np.isfinite(values), values, np.inf)


def _margins(requirements: Sequence[Term], running: Sequence[Evaluated], inputs: Mapping[Any, Any]) -> Floats:
    smooth = np.vstack([each.excess[[rule.smooth for rule in each.outputs.rules]] for each in running])
    tightest = smooth.max(axis=0, initial=-_MAX_MARGIN)
    margins = _columns([*(margin(term, inputs) for term in requirements), tightest], len(tightest))
    return np.fmax(np.fmin(margins, _MAX_MARGIN), -_MAX_MARGIN)  # A margin that has no value is a wide miss.


def _columns(values: Sequence[Any], count: int) -> Floats:
    columns = np.empty((count, len(values)))
    for index, value in enumerate(values):
        columns[:, index] = value
    return columns


def _batched_by_structure(
    program: Callable[[Structure], Callable[..., Matrix]], jobs: Sequence[tuple[Structure, Sequence[Matrix]]]
) -> list[Matrix]:
    """The result of each job, with one call for each structure."""
    results: dict[int, Matrix] = {}
    for structure in dict.fromkeys(structure for structure, _ in jobs):
        own = {index: matrices for index, (other, matrices) in enumerate(jobs) if other == structure}
        arguments = [parts[0] if len(own) == 1 else np.hstack(parts) for parts in zip(*own.values(), strict=True)]
        ends = np.cumsum([matrices[0].shape[1] for matrices in own.values()])
        results |= zip(own, np.split(program(structure)(*arguments), ends[:-1], axis=1), strict=True)
    return [results[index] for index in range(len(jobs))]
