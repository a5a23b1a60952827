"""Every point of a discrete space, a chunk at a time."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from infer.compiler.search.goals import Goal, feasible, frontier, nearest
from infer.compiler.search.problem import Problem, Scores
from infer.compiler.search.space import Floats, Space, firsts

KEPT_LAYOUTS = 8
_CHUNK = 16_000


def enumerated(problem: Problem, on_progress: Callable[[int], None]) -> Scores:
    """Score every point, and keep those that the report needs: the best, the runners-up and the nearest miss."""
    kept, done = np.zeros(0, problem.record), 0
    for points in every_point(problem.space):
        on_progress(done)
        kept = _notable(problem, np.concatenate([kept, problem.scores(points)]))
        done += len(points)
    return kept


def every_point(space: Space) -> Iterator[Floats]:
    """The choices run slowest, so that a chunk holds few variants."""
    order = sorted(range(len(space.knobs)), key=lambda index: space.knobs[index].is_ordered)
    sizes = [space.knobs[index].last + 1 for index in order]
    for start in range(0, math.prod(sizes), _CHUNK):
        flat = np.arange(start, min(start + _CHUNK, math.prod(sizes)))
        points = np.empty((len(flat), len(sizes)))
        points[:, order] = np.stack(np.unravel_index(flat, sizes), axis=1)
        yield points[(space.canonical(points) == points).all(axis=1)]


def _notable(problem: Problem, scores: Scores) -> Scores:
    if problem.objectives == 2:
        parts = [frontier(scores)]
    else:
        parts = [Goal().best(feasible(scores), KEPT_LAYOUTS, problem.space.topology)]
        parts += [Goal(relaxed=index).best(scores) for index in range(problem.requirements)]
    notable = np.concatenate([*parts, nearest(scores)])
    return notable[firsts(notable["at"])]
