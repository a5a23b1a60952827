"""Branch and bound: rules out the boxes of a large space in which no point can change what a search reports.

The model is a sawtooth in the batch, so the corners of a box do not bound it. Interval arithmetic on its tape does.
"""

import functools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.fleets.blocks import is_fleet
from infer.compiler.runtime.bounds import Bounds
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import split
from infer.compiler.runtime.tape import Tape
from infer.compiler.runtime.value_recorder import ValueRecorder
from infer.compiler.search.boxes import Boxes
from infer.compiler.search.goals import RUNNERS_UP, Goal, feasible
from infer.compiler.search.margins import Bound
from infer.compiler.search.problem import Criteria, Problem, Scores
from infer.dsl.terms import Apply, Term, evaluate, inputs_of

WORTH_BOUNDING = 500_000
"""The points of a variant from which bounds repay the search for points to beat."""
_LEAF = 256  # Bounding a box takes as long as some twenty points do, so one of this size is not cut again.
_AT_ONCE = 1024
_MOST_BOXES = 200_000
_SLACK = 1e-9  # Far above the tolerance of comparisons and of ties.

Flags = NDArray[np.bool_]


def can_be_bounded(problem: Problem, variant: int) -> bool:
    node = problem.space.variants[variant].node
    is_large = Boxes.of(problem.space, variant).sizes[0] >= WORTH_BOUNDING
    return bool(is_large) and not is_fleet(node) and isinstance(evaluator(split(node)[0]).tape, Tape)


def undecided(problem: Problem, variant: int, found: Scores) -> Boxes:
    """The boxes that may hold a point which is as good as the optimum, a runner-up or a loosened optimum `found`."""
    space, criteria = problem.space, problem.criteria[variant]
    boxes = Boxes.of(space, variant)
    if criteria is None:
        return boxes[:0]
    judge, leaves, bounded = _Judge(problem, variant, criteria, found), [], 0
    while len(boxes) and bounded < _MOST_BOXES:
        boxes = boxes.halved(space)
        if len(boxes) >= _AT_ONCE or boxes.sizes.min() <= _LEAF:
            parts = (boxes[start : start + 2 * _AT_ONCE] for start in range(0, len(boxes), 2 * _AT_ONCE))
            boxes, bounded = boxes[np.concatenate([*map(judge.may_matter, parts)])], bounded + len(boxes)
            leaves.append(boxes[boxes.sizes <= _LEAF])
            boxes = boxes[boxes.sizes > _LEAF]
    return Boxes.joined([*leaves, boxes])


@attrs.frozen(eq=False, slots=False)
class _Judge:
    problem: Problem
    variant: int
    criteria: Criteria
    found: Scores

    def may_matter(self, boxes: Boxes) -> Flags:
        with np.errstate(all="ignore"):
            inputs, may_fit = self._bounded(boxes)
            least = _bounds(self.criteria.objectives[0], inputs).low
            strict = [_may_hold(term, inputs) for term in self.criteria.requirements]
            matters = np.zeros(len(boxes), bool)
            for goal, cutoff in self._cutoffs.items():
                own = (
                    _may_hold(self.criteria.relaxed[index], inputs) if index == goal.relaxed else holds
                    for index, holds in enumerate(strict)
                )
                matters |= functools.reduce(np.logical_and, own, may_fit & ~_is_above(least, cutoff))
        return matters

    def _bounded(self, boxes: Boxes) -> tuple[dict[Any, Any], Flags]:
        """The knobs and the metrics in each box, and whether any of its points may fit."""
        inputs: dict[Any, Any] = {
            knob.name: Bounds.between(knob.value(boxes.lows[:, index]), knob.value(boxes.highs[:, index]))
            for index, knob in enumerate(self.problem.space.knobs)
            if knob.is_ordered
        }
        tape, refs = self._program
        terms = split(self.problem.space.variants[self.variant].node)[1]
        rows = [*map(Bounds.of, tape.run_on_arrays([_bounds(term, inputs) for term in terms]))]
        inputs |= dict.fromkeys(self.criteria.metric_refs, Bounds()) | dict(zip(refs, rows, strict=False))
        fitting = (excess.low <= _SLACK for excess in rows[len(refs) :])
        return inputs | dict(self.problem.known), functools.reduce(np.logical_and, fitting, np.ones(len(boxes), bool))

    @functools.cached_property
    def _program(self) -> tuple[Tape, list[Any]]:
        """A tape of these metrics, and then of each limit's excess. Others, such as `high(tpot)`, may be anything."""
        structure, terms = split(self.problem.space.variants[self.variant].node)
        program, declared = evaluator(structure), self.problem.metrics
        names, excesses = program.metadata.metrics, program.metadata.excesses
        own = (ref for ref in self.criteria.metric_refs if ref.node is None and ref.metric in names)
        refs = [ref for ref in own if declared[ref.metric].type == "number"]
        rows = [*(names.index(ref.metric) for ref in refs), *range(excesses.start, excesses.stop)]
        fixed = {slot: float(evaluate(term, {})) for slot, term in enumerate(terms) if not inputs_of(term)}
        return program.tape.specialized(fixed, ValueRecorder, rows), refs

    @functools.cached_property
    def _cutoffs(self) -> Mapping[Goal, float]:
        """For each goal, the objective above which a point is of no interest. A frontier has no such value."""
        if self.problem.objectives == 2:
            return {Goal(): np.inf}
        ranked = Goal().best(feasible(self.found), 1 + RUNNERS_UP, self.problem.space.topology)
        loosened = (Goal(relaxed=index) for index in range(self.problem.requirements))
        last = float(Goal().value(ranked)[-1]) if len(ranked) > RUNNERS_UP else np.inf
        return {Goal(): last} | {goal: float(goal.merit(self.found).min()) for goal in loosened}


def _bounds(term: Term, inputs: Mapping[Any, Any]) -> Bounds:
    try:
        return Bounds.of(evaluate(term, inputs))
    except TypeError:  # It compares texts or flags.
        return Bounds()


def _may_hold(term: Term, inputs: Mapping[Any, Any]) -> Any:
    """A comparison's tolerance grows with its sides, so its own bounds would not exclude a side that has no end."""
    if isinstance(term, Apply) and term.operator in ("and", "or"):
        either = np.logical_and if term.operator == "and" else np.logical_or
        return either(*(_may_hold(operand, inputs) for operand in term.operands))
    if (bound := Bound.of(term)) is None:
        return _bounds(term, inputs).high > 0
    less, more = (bound.quantity, bound.limit)[:: 1 if "<" in bound.operator else -1]
    return ~_is_above(_bounds(less, inputs).low, _bounds(more, inputs).high)


def _is_above(value: Any, limit: Any) -> Any:
    return np.greater(value, limit + _SLACK * np.abs(limit))
