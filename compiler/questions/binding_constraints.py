"""Turns scored points into settings and metrics, and finds the constraints that bind at the optimum."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np

from infer.compiler.fleets.evaluated import evaluate_subjects
from infer.compiler.questions.context import Context
from infer.compiler.questions.findings import Binding, Found, Nearest, Standing
from infer.compiler.runtime.evaluated import Cell, Evaluated, Points, cell
from infer.compiler.search.goals import Goal, feasible
from infer.compiler.search.margins import Bound
from infer.compiler.search.problem import Problem, Scores, refused_in
from infer.compiler.search.space import Floats, Knob
from infer.dsl import units
from infer.dsl.resolution.axes import Options
from infer.dsl.resolution.clauses import Clause, text_of
from infer.dsl.resolution.lazy_block import LazyBlock
from infer.dsl.resolution.points import Point
from infer.dsl.resolution.questions import Question, Variant
from infer.dsl.resolution.values import Value
from infer.dsl.terms import evaluate
from infer.dsl.text import syntax

_TIGHT = 1e-6  # A constraint with a smaller margin is active.
_FLAT = 2e-3  # The elasticity below which doubling a setting gains less than a thousandth.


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

    def refusal(self, one: Scores) -> str | None:
        """Why the engine would not start at a point."""
        ((_, variant, evaluated),) = self._evaluated(one["at"])
        found = refused_in(variant, self.problem.metrics).items()
        return "; also, ".join(why for why, applies in found if evaluate(applies, evaluated.points.inputs)) or None

    def points(self, scores: Scores) -> tuple[Point, ...]:
        found = {
            row: self.problem.space.variants[variant].at({name: own[index] for name, own in points.inputs.items()})
            for rows, variant, points in self.problem.space.located(scores["at"])
            for index, row in enumerate(rows)
        }
        return tuple(found[row] for row in sorted(found))

    def loosened(self, best: Scores, scores: Scores) -> Scores:
        """For each requirement, the optimum with its limit loosened. That is `best` unless it is really better."""
        value = Goal().value(best)[0]
        optima = (Goal(relaxed=index).best(scores) for index in range(self.problem.requirements))
        return np.concatenate(
            [best[:0], *(own if value - Goal().value(own)[0] > _TIGHT * abs(value) else best for own in optima)]
        )

    def binding(self, best: Scores, loosened: Scores, found: Sequence[Found]) -> Iterator[Binding]:
        """The constraints that are active at the optimum, or whose loosening admits a better point."""
        value = float(Goal().value(best)[0])
        gains = (value - Goal().value(loosened)).tolist()
        for standing, gain, margin, then in zip(self._standings(best), gains, best["margins"][0], found, strict=False):
            if standing.limit is not None and (gain or margin > -_TIGHT):
                share = (gain / abs(value) if value else None) if gain else 0.0
                yield Binding(**attrs.asdict(standing), gain=share, relaxed=then)

    def nearest(self, closest: Scores) -> Nearest:
        found, holds = self.found(closest)[0], closest["holds"][0]
        missed = (standing for standing, is_met in zip(self._standings(closest), holds, strict=False) if not is_met)
        return Nearest(**attrs.asdict(found), misses=tuple(missed) if holds[-1] else ())

    def warnings(self, best: Scores) -> Iterator[str]:
        """Of each knob that stands at the end of its range, and of a batch that memory limits."""
        space, point = self.problem.space, best["at"][0]
        moves = np.diag([0.01 if knob.is_continuous else 1.0 for knob in self._knobs])
        lower, higher = np.split(self.problem.scores(space.rounded(np.vstack([point - moves, point + moves]))), 2)
        ((_, _, here),) = space.located(best["at"])
        for index in space.ordered:
            knob = space.knobs[index]
            at_top = point[index] >= knob.last - _TIGHT
            if knob.name in here.inputs and (at_top or point[index] <= _TIGHT):
                inner = feasible((lower if at_top else higher)[[index]])
                if (not len(inner) or _is_steep(knob, index, best, inner)) and _can_exceed(knob, here, at_top):
                    value = units.spelled(float(here.inputs[knob.name][0]), knob.axis.unit, 6)
                    end = "top" if at_top else "bottom"
                    yield f"`{knob.name}` = {value} is at the {end} of its range, so a wider range may do better."
        if space.line is not None and space.line not in space.continuous:
            further = higher[[space.line]]
            *required, fits = further["holds"][0]
            if all(required) and not fits and not further["invalid"][0] and Goal().value(further) < Goal().value(best):
                why = self.found(further)[0].metrics["why"] or self.why_null(further)
                yield f"A larger `{self._knobs[space.line].name}` would do better, but does not fit: {why}."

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
        return cell(knob.axis.labels[variant.options[knob.name]])
    return cell(points.inputs[knob.name][index]) if knob.name in points.inputs else None


def _is_steep(knob: Knob, index: int, best: Scores, inner: Scores) -> bool:
    """Whether the knob's last step gained enough for more of it to be worth a try."""
    values = np.array([Goal().value(each)[0] for each in (best, inner)])
    settings = knob.value(np.array([each["at"][0, index] for each in (best, inner)]))
    gain, step = (np.ptp(pair) / max(np.abs(pair).max(), 1e-300) for pair in (values, settings))
    return bool(gain > _FLAT * step)


def _can_exceed(knob: Knob, here: Points, upward: bool) -> bool:
    """Whether the field may take a value past that end of the knob."""
    value = here.inputs[knob.name]
    steps = (1.0, 1e-3 * (knob.numbers.high - knob.numbers.low), 1e-3 * abs(float(value[0])) or 1.0)
    beyond = {**here.inputs, knob.name: value + np.array(steps) * (1 if upward else -1)}
    holding = np.ones(len(steps), bool)
    for condition in here.node.conditions:
        holding &= evaluate(condition.holds, beyond)
    return bool(holding.any())
