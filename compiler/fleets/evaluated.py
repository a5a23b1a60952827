"""A fleet at some points, in the form in which tables, searches and assertions read a deployment."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from infer.compiler.fleets.blocks import is_fleet
from infer.compiler.runtime.evaluated import Column, Evaluated, Points, evaluate_all
from infer.compiler.runtime.programs import Outputs, Rule
from infer.dsl.metrics import Metric
from infer.dsl.resolution.nodes import Node

if TYPE_CHECKING:
    from infer.compiler.fleets.solved import Solved

MAX_FLEETS = 10_000
"""The most points of one table or enumeration. Each takes a tenth of a second or more."""
_OUTPUTS = Outputs((), (Rule("", (), smooth=True),))
"""The one row is the share of a class's demand that is left unserved."""


@attrs.frozen(eq=False, slots=False, kw_only=True)
class EvaluatedFleet(Evaluated):
    solved: "Sequence[Solved | None]"
    """None at a point where a field is out of its range."""

    @classmethod
    def of(cls, points: Points) -> "EvaluatedFleet":
        in_range = Evaluated(points, _OUTPUTS, np.zeros((1, points.count))).in_range
        solved = [
            _solved(points.node, tuple((name, float(own[index])) for name, own in points.inputs.items()))
            if in_range[index]
            else None
            for index in range(points.count)
        ]
        shortages = [each and each.solution.shortage for each in solved]
        excess = np.array([[shortage.share if shortage else -1.0 for shortage in shortages]])
        return cls(points, _OUTPUTS, excess, solved=solved)

    def raw(self, name: str) -> Column:
        return np.array([each.number(name) if each else np.nan for each in self.solved])

    def column(self, metric: Metric) -> Column:
        return super().column(metric) if metric.name in ("fits", "why") else self.raw(metric.name)

    def absence(self, metric: Metric) -> str | None:
        fitting = self.fits
        if metric.name in ("fits", "why") or not fitting.any() or not np.isnan(self.raw(metric.name)).all():
            return None
        first = self.solved[int(fitting.argmax())]
        return first.why_null(metric.name) if first else None

    def why(self, index: int) -> str | None:
        solved = self.solved[index]
        return solved.solution.shortage.why if solved and solved.solution.shortage else super().why(index)

    def only(self, index: int) -> "EvaluatedFleet":
        one = super().only(index)
        return EvaluatedFleet(one.points, one.outputs, one.rows, solved=self.solved[index : index + 1])


def solved_fleet(fleet: Node) -> "Solved":
    return _solved(fleet, ())


def evaluate_subjects(sets: Sequence[Points], reads: Iterable[str] = ()) -> list[Evaluated]:
    """Deployments, which run together as in `evaluate_all`, and fleets, which are solved point by point."""
    deployments = iter(evaluate_all([points for points in sets if not is_fleet(points.node)], reads))
    return [EvaluatedFleet.of(points) if is_fleet(points.node) else next(deployments) for points in sets]


@functools.lru_cache(maxsize=256)  # A search comes back to its best points to report them.
def _solved(fleet: Node, inputs: tuple[tuple[str, float], ...]) -> "Solved":
    from infer.compiler.fleets.solved import Solved  # A file without a fleet need not wait for the solver.

    return Solved.of(fleet.with_inputs(dict(inputs)))
