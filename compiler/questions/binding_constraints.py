"""Turns scored points into settings and metrics, and finds the constraints that bind at the optimum."""

from collections.abc import Iterator

import attrs
import numpy as np

from infer.compiler.fleets.evaluated import evaluate_subjects
from infer.compiler.questions.context import Context
from infer.compiler.questions.findings import Binding, Found, Nearest, Standing
from infer.compiler.runtime.evaluated import Cell, Evaluated, Points, cell
from infer.compiler.search.goals import Goal, feasible
from infer.compiler.search.margins import Bound
from infer.compiler.search.problem import Problem, Scores
from infer.compiler.search.space import Floats, Knob
from infer.dsl import units
from infer.dsl.resolution.axes import Options
from infer.dsl.resolution.clauses import Clause, text_of
from infer.dsl.resolution.lazy_block import LazyBlock
from infer.dsl.resolution.points import Point
from infer.dsl.resolution.questions import Question, Variant
from infer.dsl.resolution.values import Value
from infer.dsl.text import syntax

_TIGHT = 1e-6  # A constraint with a smaller margin is active.


@attrs.frozen
class Comparison:
    """A requirement that compares a quantity with a limit. Both have the quantity's dimension."""

    name: str
    """The quantity, as it is written."""
    quantity: Value
    limit: Value


@attrs.frozen(eq=False)
class Analysis:
    question: Question
    problem: Problem
    context: Context
    _comparisons: dict[Variant, dict[Clause, Comparison]] = attrs.field(factory=dict, init=False)

    def found(self, scores: Scores) -> list[Found]:
        found: dict[int, Found] = {}
        for rows, variant, evaluated in self._evaluated(scores["at"]):
            asked = zip(self.question.clauses, variant.values, strict=True)
            objectives = {
                clause.name: self.context.column(v, evaluated) for clause, v in asked if clause.role != "require"
            }
            declared = self.context.document.schema.metrics_of(variant.node)
            metrics = {name: evaluated.column(metric) for name, metric in declared.items()}
            required = {c.name: self.context.column(c.quantity, evaluated) for c in self.comparisons(variant).values()}
            for index, row in enumerate(rows):
                settings = {knob.name: _setting(knob, variant, evaluated.points, index) for knob in self._knobs}
                cells = [
                    {name: cell(own[index]) for name, own in part.items()} for part in (objectives, metrics, required)
                ]
                found[row] = Found(settings, cells[0], cells[1], required=cells[2])
        return [found[row] for row in range(len(scores))]

    def comparisons(self, variant: Variant) -> dict[Clause, Comparison]:
        if variant not in self._comparisons:
            lazy = variant.symbolic.lazy_block(self.context.document.resolver)
            asked = zip(self.question.clauses, variant.values, strict=True)
            found = {clause: self._comparison(clause, value, lazy) for clause, value in asked}
            self._comparisons[variant] = {clause: own for clause, own in found.items() if own}
        return self._comparisons[variant]

    def why_null(self, one: Scores) -> str | None:
        """Why a clause has no value at a point, where the cause lies in another deployment."""
        ((_, variant, evaluated),) = self._evaluated(one["at"])
        return next(filter(None, (self.context.why_null(value, evaluated) for value in variant.values)), None)

    def points(self, scores: Scores) -> tuple[Point, ...]:
        found = {
            row: self.problem.space.variants[variant].at({name: own[index] for name, own in points.inputs.items()})
            for rows, variant, points in self.problem.space.located(scores["at"])
            for index, row in enumerate(rows)
        }
        return tuple(found[row] for row in sorted(found))

    def binding(self, best: Scores, scores: Scores) -> Iterator[Binding]:
        """The constraints that are active at the optimum, or whose loosening admits a better point."""
        value = Goal().value(best)[0]
        for index, standing in enumerate(self._standings(best)):
            relaxed = Goal(relaxed=index).best(scores)
            gain = float(value - Goal().value(relaxed)[0])
            is_better = gain > _TIGHT * abs(value)
            if standing.limit is not None and (is_better or best["margins"][0, index] > -_TIGHT):
                share = (gain / abs(float(value)) if value else None) if is_better else 0.0
                (then,) = self.found(relaxed if is_better else best)
                yield Binding(**attrs.asdict(standing), gain=share, relaxed=then)

    def nearest(self, closest: Scores) -> Nearest:
        found, holds = self.found(closest)[0], closest["holds"][0]
        missed = (standing for standing, is_met in zip(self._standings(closest), holds, strict=False) if not is_met)
        return Nearest(**attrs.asdict(found), misses=tuple(missed) if holds[-1] else ())

    def range_warnings(self, best: Scores) -> Iterator[str]:
        """Warn of each knob whose optimum is at the end of its range, if the field allows more and the knob matters."""
        space, point = self.problem.space, best["at"][0]
        ((_, _, here),) = space.located(best["at"])
        for index in space.ordered:
            knob = space.knobs[index]
            at_top = point[index] >= knob.last - _TIGHT
            if knob.name in here.inputs and (at_top or point[index] <= _TIGHT):
                inward = best["at"].copy()
                inward[0, index] += (-1 if at_top else 1) * (0.01 if knob.is_continuous else 1)
                inner = feasible(self.problem.scores(inward))
                matters = not len(inner) or Goal().value(inner)[0] != Goal().value(best)[0]
                if matters and _can_exceed(knob, here, at_top):
                    value = units.spelled(float(here.inputs[knob.name][0]), knob.axis.unit, 6)
                    end = "top" if at_top else "bottom"
                    yield f"`{knob.name}` = {value} is at the {end} of its range, so a wider range may do better."

    def capacity_warnings(self, best: Scores) -> Iterator[str]:
        """Warn if one more of the line knob, usually the batch size, would be better and meet the SLOs, but not fit."""
        line = self.problem.space.line
        if line is None or self.problem.space.knobs[line].is_continuous:
            return
        further = best["at"].copy()
        further[0, line] += 1
        score = self.problem.scores(self.problem.space.rounded(further))
        *required, fits = score["holds"][0]
        if all(required) and not fits and not score["invalid"][0] and Goal().value(score) < Goal().value(best):
            why = self.found(score)[0].metrics["why"] or self.why_null(score)
            yield f"A larger `{self._knobs[line].name}` would do better, but does not fit: {why}."

    @property
    def _knobs(self) -> tuple[Knob, ...]:
        return self.problem.space.knobs

    def _evaluated(self, points: Floats) -> list[tuple[list[int], Variant, Evaluated]]:
        located = list(self.problem.space.located(points))
        results = evaluate_subjects([own for _, _, own in located])
        variants = self.problem.space.variants
        return [(rows.tolist(), variants[i], result) for (rows, i, _), result in zip(located, results, strict=True)]

    def _standings(self, one: Scores) -> Iterator[Standing]:
        ((_, variant, evaluated),) = self._evaluated(one["at"])
        for clause in self.question.clauses:
            if compared := self.comparisons(variant).get(clause):
                value, limit = (self.context.column(side, evaluated)[0] for side in (compared.quantity, compared.limit))
                yield Standing(clause.name, cell(value), cell(limit), compared.quantity.unit)
            elif clause.role == "require":
                yield Standing(clause.name, None, None, "")

    def _comparison(self, clause: Clause, value: Value, lazy: LazyBlock) -> Comparison | None:
        written, bound = clause.expression, Bound.of(value.term)
        while isinstance(written, syntax.Parenthesized):
            written = written.inner
        if bound is None or not isinstance(written, syntax.Binary):
            return None
        side = written.right if bound.is_mirrored else written.left
        quantity = attrs.evolve(self.context.document.checker(clause.scope, self.context.answers), here=lazy).check(
            side
        )
        return Comparison(text_of(side), *(attrs.evolve(quantity, term=term) for term in (bound.quantity, bound.limit)))


def _setting(knob: Knob, variant: Variant, points: Points, index: int) -> Cell:
    if isinstance(knob.axis, Options):
        return knob.axis.labels[variant.options[knob.name]]
    return cell(points.inputs[knob.name][index]) if knob.name in points.inputs else None


def _can_exceed(knob: Knob, here: Points, upward: bool) -> bool:
    """Whether the field may take a value past that end of the knob."""
    value = here.inputs[knob.name]
    steps = (1.0, 1e-3 * (knob.numbers.high - knob.numbers.low), 1e-3 * abs(float(value[0])) or 1.0)
    beyond = {name: np.repeat(own, len(steps)) for name, own in here.inputs.items()}
    beyond[knob.name] = value + np.array(steps) * (1 if upward else -1)
    return bool(evaluate_subjects([Points(here.node, beyond, len(steps))])[0].in_range.any())
