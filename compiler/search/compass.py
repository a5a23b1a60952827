"""Compass search (Kolda, Lewis and Torczon, 2003), for subjects that have no gradient and are slow to evaluate."""

from collections.abc import Callable

import numpy as np

from infer.compiler.search.goals import Goal
from infer.compiler.search.problem import Problem, Scores
from infer.compiler.search.space import Floats, Space, firsts

_SAMPLES = 12
_BUDGET = 400  # Evaluations for each objective.
_FIRST_STEP, _LAST_STEP = 1 / 8, 1 / 2048
"""As shares of a knob's range, on its logarithmic scale."""


def searched(problem: Problem, on_progress: Callable[[int], None]) -> Scores:
    """From the best of a sample: try each knob a step either way, and halve the step when none of them is better."""
    space, usable = problem.space, problem.usable
    scores = np.zeros(0, problem.record)

    def score(points: Floats) -> None:
        nonlocal scores
        every = np.vstack([scores["at"], space.rounded(points)])
        scores = np.concatenate([scores, problem.scores(every[firsts(every)][len(scores) :])])
        on_progress(len(scores))

    score(space.drawn(np.resize(usable, max(_SAMPLES, len(usable))), np.random.default_rng(0)))
    for goal in map(Goal, range(problem.objectives)):
        step, end = _FIRST_STEP, len(scores) + _BUDGET
        while step >= _LAST_STEP and len(scores) < end:
            best = goal.best(scores)["at"][0]
            score(_around(space, best, step))
            step /= 2 if (goal.best(scores)["at"][0] == best).all() else 1
    return scores


def _around(space: Space, point: Floats, step: float) -> Floats:
    """Every other option of a choice, and a number a step either way, or at least its next whole values."""
    moved = []
    for index, knob in enumerate(space.knobs):
        if knob.is_ordered:
            positions = knob.at_level(np.clip(knob.level(point[[index]]) + np.array([-step, step]), 0, 1))
            positions = np.append(positions, [] if knob.is_continuous else point[index] + np.array([-1, 1]))
        else:
            positions = np.arange(knob.last + 1.0)
        moved += [np.where(np.arange(len(point)) == index, position, point) for position in positions]
    return np.array(moved)
