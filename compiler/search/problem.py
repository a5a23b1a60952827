"""A search as an optimization problem: objectives and constraints, scored on the exact or the relaxed model."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.fleets.evaluated import evaluate_subjects
from infer.compiler.runtime.evaluated import Column, Evaluated, evaluate_all
from infer.compiler.search.margins import Bound, margin
from infer.compiler.search.refusals import never_picked
from infer.compiler.search.smooth import smoothed
from infer.compiler.search.space import Floats, Indices, Space
from infer.dsl.document import metric_refs
from infer.dsl.metrics import Metric, end_of
from infer.dsl.resolution.clauses import Clause
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.questions import Variant
from infer.dsl.resolution.values import MetricRef
from infer.dsl.terms import Term, apply, evaluate, evaluate_each

Scores: TypeAlias = NDArray[np.void]
"""A record for each point, with these fields:

- `at`: the point.
- `objectives`: each with the sign that makes less better. They are given even where the point does not fit.
- `margins`: for each requirement, and last for the tightest of the model's smooth limits. Positive if violated.
- `limits`: the margins of the next tightest limits, which descent must see before it runs into them.
- `holds`: whether each of those is met.
- `relaxed_margins` and `relaxed_holds`: `margins` and `holds` with each requirement's limit relaxed.
- `invalid`: whether it fails in a way that no margin measures, such as a layout that does not divide.
- `faults`: in how many such ways, which picks the point whose failure is reported.
- `violations`: the sum of the missed margins, with each requirement relaxed in turn and last with none.
- `chips`: the number of chips, which breaks ties.
- `busy`: the utilization where the search reads that, and else 0. It breaks the ties that are left.

NumPy indexes records a field at a time, and `take` and `compress` copy them ten times as fast.
"""

Sources: TypeAlias = Mapping[Node | None, Evaluated]
"""The subject at some points, under None, and each other deployment at the same points."""

_OF_A_RUNNING_SERVER = ("chips", "running", "kv_capacity")
"""They have a value even where a deployment does not fit, as the sizes of its model do."""
INVALID = 1e3  # The violation of an invalid point: far above any margin.
LEAST_VIOLATION = 1e-12
_NEXT_LIMITS = 3
_MOST_FAULTS = 100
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
    refused: tuple[Term, ...]
    """The conditions under which an engine that must run would not start."""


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
            refused = tuple(refused_in(variant, metrics).values())
            found = Criteria(tuple(objectives), required, tuple(relaxed), own, tuple(variant.nodes[1:]), refused)
            criteria.append(found if is_usable else None)
        count = sum(clause.role == "require" for clause in clauses)
        fields = [
            *(("at", float, (len(space.knobs),)), ("objectives", float, (len(clauses) - count,))),
            *((name, float, (count + 1,)) for name in ("margins", "relaxed_margins", "violations")),
            *((name, bool, (count + 1,)) for name in ("holds", "relaxed_holds")),
            *((name, float, ()) for name in ("faults", "chips", "busy")),
            *(("limits", float, (_NEXT_LIMITS,)), ("invalid", bool, ())),
        ]
        return cls(space, tuple(criteria), metrics, known, np.dtype(fields, align=True))

    @property
    def objectives(self) -> int:
        return int(self.record["objectives"].shape[0])

    @property
    def requirements(self) -> int:
        return int(self.record["margins"].shape[0]) - 1

    @property
    def usable(self) -> Indices:
        return np.flatnonzero([criteria is not None for criteria in self.criteria])

    def scores(self, points: Floats, smooth: bool = False) -> Scores:
        """Score the points on the exact model, or on the `smooth` one, which rounds nothing."""
        scores = self._blank(points)
        located = [
            (rows, criteria, own)
            for rows, index, own in self.space.located(points)
            if (criteria := self.criteria[index])
        ]
        sets = [[own, *(attrs.evolve(own, node=node) for node in criteria.others)] for _, criteria, own in located]
        reads = {ref.metric for _, criteria, _ in located for ref in criteria.metric_refs}
        every = [points for own in sets for points in own]
        results = iter(evaluate_all(every, reads, smoothed) if smooth else evaluate_subjects(every, reads))
        for rows, criteria, _ in located:
            scores[rows] = self._filled(
                scores.take(rows), criteria, {node: next(results) for node in (None, *criteria.others)}
            )
        return with_violations(scores)

    def _filled(self, scores: Scores, criteria: Criteria, sources: Sources) -> Scores:
        inputs, here = self._inputs(criteria, sources), sources[None]
        running = [sources[node] for node in _running(criteria.metric_refs, self.metrics)]
        fits = np.logical_and.reduce([each.fits for each in running])
        limits = _tightest(running)
        scores["limits"] = limits[:, 1:]
        scores["objectives"] = _objectives(criteria, here, inputs)
        for terms, margins, holds in (
            (criteria.requirements, "margins", "holds"),
            (criteria.relaxed, "relaxed_margins", "relaxed_holds"),
        ):
            scores[margins] = _clipped(_columns([*(margin(term, inputs) for term in terms), limits[:, 0]], len(scores)))
            scores[holds] = _columns([*(evaluate(term, inputs) for term in terms), fits], len(scores))
        unmeasured = np.vstack([each.excess[[not rule.smooth for rule in each.outputs.rules]] for each in running])
        in_range = np.logical_and.reduce([each.in_range for each in sources.values()])
        refused = sum(evaluate_each(criteria.refused, here.points.inputs), 0.0)
        scores["faults"] = (unmeasured > 0).sum(axis=0) + ~in_range + refused
        scores["invalid"] = (scores["faults"] > 0) | np.isinf(scores["objectives"]).any(axis=1)
        scores["chips"] = here.raw("chips")
        own = (ref for ref in criteria.metric_refs if ref.node is None and end_of(ref.metric)[1] == "utilization")
        scores["busy"] = next((inputs[ref] for ref in own), 0.0)
        return scores

    def _inputs(self, criteria: Criteria, sources: Sources) -> dict[Any, Any]:
        inputs: dict[Any, Any] = {**sources[None].points.inputs}
        for ref in criteria.metric_refs:
            metric, source = self.metrics[ref.metric], sources[ref.node]
            inputs[ref] = source.raw(metric.name) if metric.type == "number" else source.column(metric)
        return inputs | dict(self.known)

    def _blank(self, points: Floats) -> Scores:
        scores = np.zeros(len(points), self.record)
        scores["at"], scores["objectives"], scores["faults"], scores["invalid"] = points, np.inf, np.inf, True
        scores["margins"] = scores["relaxed_margins"] = _MAX_MARGIN
        return scores


def refused_in(variant: Variant, metrics: Mapping[str, Metric]) -> dict[str, Term]:
    """What is `never_picked` for its subject, and for the other deployments that its `let`s reach and that must run."""
    found = never_picked(variant.node)
    read = [ref for ref in metric_refs(variant.values) if ref.varies]
    for node, name in _running(read, metrics).items():
        found |= {f"for `{name}`, {reason}": when for reason, when in never_picked(node).items()} if node else {}
    return found


def _running(read: Sequence[MetricRef], metrics: Mapping[str, Metric]) -> dict[Node | None, str | None]:
    """The subject, and by name the other deployments of which a metric is read that means nothing unless they run."""
    judged = {ref.node for ref in read if ref.metric == "fits"}
    return {None: None} | {
        ref.node: ref.subject
        for ref in read
        if not metrics[ref.metric].always or (ref.metric in _OF_A_RUNNING_SERVER and ref.node not in judged)
    }


def with_violations(scores: Scores) -> Scores:
    """Fills them in from the margins."""
    strict, relaxed = (
        np.where(scores[f"{kind}holds"], 0.0, np.maximum(scores[f"{kind}margins"], LEAST_VIOLATION))
        for kind in ("", "relaxed_")
    )
    # Where few layouts divide, a sample may hold none. Counting the faults leads local search to one.
    faults = scores["invalid"] * np.clip(scores["faults"], 1, _MOST_FAULTS)
    scores["violations"] = strict @ (1 - np.eye(strict.shape[1])) + relaxed + INVALID * faults[:, None]
    return scores


def _signed(role: str, term: Term) -> Term:
    return apply("negate", term) if role == "maximize" and not isinstance(term, str) else term


def _objectives(criteria: Criteria, evaluated: Evaluated, inputs: Mapping[Any, Any]) -> Floats:
    values = _columns([evaluate(term, inputs) for term in criteria.objectives], evaluated.points.count)
    return np.where(np.isfinite(values), values, np.inf)


def _tightest(running: Sequence[Evaluated]) -> Floats:
    """For each point, the margins of its tightest smooth limits, the tightest first."""
    smooth = [each.excess[[rule.smooth for rule in each.outputs.rules]] for each in running]
    padding = np.full((1 + _NEXT_LIMITS, running[0].points.count), -_MAX_MARGIN)
    return -np.sort(-_clipped(np.vstack([*smooth, padding])).T)[:, : 1 + _NEXT_LIMITS]


def _clipped(margins: Floats) -> Floats:
    return np.fmax(np.fmin(margins, _MAX_MARGIN), -_MAX_MARGIN)  # A margin that has no value is a wide miss.


def _columns(values: Sequence[Any], count: int) -> Floats:
    columns = np.empty((count, len(values)))
    for index, value in enumerate(values):
        columns[:, index] = value
    return columns
