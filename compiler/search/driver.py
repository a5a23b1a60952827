"""Splits a search's evaluation budget between the optimum and its binding constraints, or along a Pareto frontier."""

import numpy as np

from infer.compiler.search import line_search, neighbours
from infer.compiler.search.archive import Archive
from infer.compiler.search.continuous import optimize_continuous
from infer.compiler.search.goals import Goal, feasible, frontier
from infer.compiler.search.local_search import LocalSearch
from infer.compiler.search.problem import Scores
from infer.compiler.search.space import Floats, Space, firsts, row_keys

_BUDGET_SHARE = 0.028  # Of the space's points. It keeps a search under 3% of enumeration.
_BUDGET_RANGE = (28_000, 100_000)
_CAPS = 12  # The epsilon-constraint subproblems along a frontier.


def budget_for(space: Space) -> int:
    """The most evaluations that a search with one objective and discrete knobs takes."""
    return int(np.clip(_BUDGET_SHARE * min(space.size or 0, 10**12), *_BUDGET_RANGE))


def optimize(archive: Archive, points: Floats) -> None:
    """Fill the archive with the best that can be found from those points."""
    budget = budget_for(archive.space)
    if archive.problem.objectives == 2:
        _trace_frontier(archive, points, budget)
        return
    reserve = budget // 6 if archive.problem.requirements else 0
    _optimize_goal(archive, Goal(), points, budget - reserve - archive.evaluations, rounds=6)
    blocking = _blocking(archive.scores)
    for index in blocking:
        _optimize_goal(archive, Goal(relaxed=index), points[:0], reserve // len(blocking))


def _blocking(scores: Scores) -> list[int]:
    """The constraints that are the only one violated by some point with a better objective."""
    if not len(allowed := feasible(scores)):
        return []
    better = scores["holds"][(Goal().value(scores) < Goal().value(allowed).min()) & ~scores["invalid"]]
    alone = ~better[(~better).sum(axis=1) == 1, :-1]
    return np.flatnonzero(alone.any(axis=0)).tolist()


def _optimize_goal(archive: Archive, goal: Goal, points: Floats, budget: int, rounds: int = 0) -> None:
    LocalSearch(archive, goal, is_thorough=rounds > 0).run(points, budget)
    optimize_continuous(archive, goal, rounds)


def _trace_frontier(archive: Archive, points: Floats, budget: int) -> None:
    """The epsilon-constraint method: both ends, then the optimum under each cap, then the points next to those."""
    for objective in range(2):
        _optimize_goal(archive, Goal(objective), points, budget // 4, rounds=1)
    others = frontier(archive.scores)["objectives"][:, 1]
    if len(others) > 1:
        spaced = np.geomspace if others[0] * others[-1] > 0 else np.linspace
        for cap in spaced(others[0], others[-1], _CAPS + 2)[1:-1]:
            _optimize_goal(archive, Goal(cap=float(cap)), points[:0], budget // _CAPS)
    _fill_frontier(archive, archive.evaluations + 2 * budget)


def _fill_frontier(archive: Archive, end: int) -> None:
    space = archive.space
    visited: set[bytes] = set()
    while archive.evaluations < end:
        points = frontier(archive.scores)["at"]
        if space.line is not None:
            layouts = points[firsts(points[:, space.layout])][:32]
            archive.scored(line_search.scanned(space, layouts, space.line, 64 if space.continuous else 1024))
        fresh = [row for row, key in enumerate(row_keys(points).tolist()) if key not in visited][:200]
        if not fresh:
            return
        visited.update(row_keys(points[fresh]).tolist())
        near = np.vstack([neighbours.singles(space, point) for point in points[fresh]])
        if space.line is not None and space.line not in space.continuous:
            near = line_search.along(near, space.line, near[:, [space.line]] + [-1, 0, 1])
        archive.scored(near)
        if space.continuous:
            return
