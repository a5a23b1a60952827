"""Starting points for local search. The seed is fixed, so that results are reproducible."""

import numpy as np

from infer.compiler.search.archive import Archive
from infer.compiler.search.descent import Descent
from infer.compiler.search.goals import Goal
from infer.compiler.search.space import Floats, Indices

# Tuned on benchmarks/search.py.
STARTS = 24
_SAMPLES = 1280
_DESCENT = (1e-3, 14)  # The tolerance and the most steps.
_KEPT = 8  # The ends from which continuous knobs descend again.
_ROUNDINGS = 3
_MOST_VARIANTS = 12


def by_descent(archive: Archive) -> Floats:
    """Where descent ends: rounded to the nearest point, and to other corners of its cell at random."""
    space, random = archive.space, np.random.default_rng(0)
    starts = space.drawn(np.resize(_promising(archive, random), STARTS), random)
    goals = [Goal(start % archive.problem.objectives) for start in random.permutation(STARTS)]
    descent = Descent(space, archive.smoothed, space.ordered, *_DESCENT)
    ends, merits = descent.run(starts, goals) if space.ordered else (starts, np.zeros(STARTS))
    ranks = np.empty(STARTS)
    for own in (np.flatnonzero([goal == each for goal in goals]) for each in set(goals)):
        ranks[own] = merits[own].argsort().argsort()
    ends = ends[ranks < _KEPT] if space.is_coupled else ends
    discrete = np.array([knob.is_ordered and not knob.is_continuous for knob in space.knobs])
    return np.vstack([ends, *(ends + discrete * random.uniform(-0.5, 0.5, ends.shape) for _ in range(_ROUNDINGS - 1))])


def by_sampling(archive: Archive) -> Floats:
    """The best of a random sample."""
    _sample(archive, np.random.default_rng(0))
    goals = [Goal(objective) for objective in range(archive.problem.objectives)]
    count = STARTS * _ROUNDINGS // len(goals)
    return np.vstack([goal.best(archive.scores, count, archive.space.layout)["at"] for goal in goals])


def _promising(archive: Archive, random: np.random.Generator) -> Indices:
    """The variants to descend in. Of many, those that score best in a sample: local search reaches the others."""
    if len(archive.problem.usable) <= _MOST_VARIANTS:
        return archive.problem.usable
    _sample(archive, random)
    choices = [index for index, knob in enumerate(archive.space.knobs) if not knob.is_ordered]
    return archive.space.variant_of(Goal().best(archive.scores, _MOST_VARIANTS, choices)["at"])


def _sample(archive: Archive, random: np.random.Generator) -> None:
    usable = archive.problem.usable
    archive.scored(archive.space.drawn(np.resize(usable, max(_SAMPLES, 2 * len(usable))), random))
