"""What tables, searches and assertions share while a file is compiled: the answers so far."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from infer.compiler.fleets.evaluated import evaluate_subjects
from infer.compiler.runtime.evaluated import Column, Evaluated, Points
from infer.dsl.document import Document, metric_refs
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.points import Point
from infer.dsl.resolution.scopes import Declaration
from infer.dsl.resolution.values import MetricRef, Value
from infer.dsl.terms import evaluate

Progress = Callable[[str, int, int | None], None]
"""Called with a task's name, the work done, and the work in all if that is known."""


def silent(task: str, done: int, total: int | None) -> None:
    pass


@attrs.define(eq=False)
class Context:
    document: Document
    progress: Progress = silent
    answers: dict[str, tuple[Point, ...]] = attrs.field(factory=dict)
    """What each search that has run found."""
    _evaluated: dict[str, Evaluated] = attrs.field(factory=dict, init=False)
    _beside: WeakKeyDictionary[Evaluated, dict[Node, Evaluated]] = attrs.field(factory=WeakKeyDictionary, init=False)
    """For some points, the other deployments that their `let`s reach."""

    def record(self, search: Declaration, points: tuple[Point, ...]) -> None:
        """Keep what a search found, and give it to the deployments that are built on it."""
        self.answers[search.name] = points
        self.document = self.document.given(search, points)

    def why_absent(self, name: str) -> str | None:
        """Why a name stands for no deployment: a search that it needs found nothing."""
        return self.document.dependencies.empty_search(self.document.scope.names[name], self.answers)

    def point(self, name: str) -> Point:
        """A deployment, or the one result of a search that has run."""
        return self.answers[name][0] if name in self.answers else Point(self.document.scope.names[name])

    def evaluated(self, names: Iterable[str]) -> dict[str, Evaluated]:
        wanted = list(dict.fromkeys(names))
        missing = [name for name in wanted if name not in self._evaluated]
        if missing:
            self.progress("Compiling", 0, None)
            sets = [Points(self.document.node(self.point(name))) for name in missing]
            self._evaluated |= zip(missing, evaluate_subjects(sets), strict=True)
        return {name: self._evaluated[name] for name in wanted}

    def source(self, ref: MetricRef, here: Evaluated | None = None) -> Evaluated:
        """The deployment whose metric it is: the points at hand, another at each of them, or another as declared."""
        if ref.subject is not None and ref.node is None:
            return self.evaluated([ref.subject])[ref.subject]
        assert here is not None
        others = self._beside.setdefault(here, {})
        if ref.node is not None and ref.node not in others:
            (others[ref.node],) = evaluate_subjects([attrs.evolve(here.points, node=ref.node)])
        return here if ref.node is None else others[ref.node]

    def metric(self, ref: MetricRef, here: Evaluated | None = None) -> Column:
        return self.source(ref, here).column(self.document.schema.metrics[ref.metric])

    def column(self, value: Value, here: Evaluated | None = None) -> Column:
        """An expression, in its JSON unit, at each of the points. It is null wherever it reads a null."""
        count = here.points.count if here else 1
        if value.type == "none":
            return np.full(count, np.nan)
        inputs: dict[Any, Any] = dict(here.points.inputs) if here else {}
        is_null = np.zeros(count, bool)
        for ref in metric_refs([value]):
            inputs[ref] = self.metric(ref, here)
            is_null |= nulls(inputs[ref])
        found = np.broadcast_to(evaluate(value.in_json(), inputs), count)
        if value.type == "number":
            return np.where(is_null | ~np.isfinite(found), np.nan, found)
        return np.where(is_null, np.array(None), found.astype(object))

    def why_null(self, value: Value, here: Evaluated | None = None) -> str | None:
        """The null that an expression reads from another deployment. Without a point, only from those as declared."""
        if value.type == "none":
            return str(value.term)
        for ref in metric_refs([value]):
            if ref.subject is not None and (here or not ref.varies) and nulls(self.metric(ref, here))[0]:
                source = self.source(ref, here)
                unfit = source.why(0) and f"`{ref.subject}` does not fit: {source.why(0)}"
                cause = unfit or source.absence(self.document.schema.metrics[ref.metric]) or "it fits"
                return f"`{ref.subject}.{ref.metric}` is null, because {cause}"
        return None


def nulls(column: Column) -> Column:
    found: Column = np.equal(column, np.array(None)) if column.dtype == object else np.isnan(column)
    return found
