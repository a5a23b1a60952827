"""Runs the stages of a search: for the optimum and its loosened limits, or along a Pareto frontier."""

import numpy as np

from infer.compiler.search import line_search, neighbours, starts
from infer.compiler.search.archive import Archive
from infer.compiler.search.continuous import Continuous
from infer.compiler.search.goals import Goal, feasible, frontier
from infer.compiler.search.local_search import LocalSearch
from infer.compiler.search.space import Floats, Space, firsts, row_keys

_BUDGET_SHARE = 0.028  # Of the space's points. It keeps a search under 3% of enumeration.
_BUDGET_RANGE = (28_000, 100_000)
_CAPS = 12  # The epsilon-constraint subproblems along a frontier.


def budget_for(space: Space) -> int:
    """The most evaluations that a search with one objective and discrete knobs takes."""
    return int(np.clip(_BUDGET_SHARE * min(space.size or 0, 10**12), *_BUDGET_RANGE))


def optimize(archive: Archive, points: Floats, are_descended: bool) -> None:
    """Fill the archive with the best that can be found from those points."""
    problem, budget = archive.problem, budget_for(archive.space)
    relaxed = [Goal(relaxed=index) for index in range(problem.requirements) if problem.objectives == 1]
    goals = [*map(Goal, range(problem.objectives)), *relaxed]
    # Descent has already moved the continuous knobs with the others, which is what local search cannot do.
    if are_descended and archive.space.is_coupled:
        Continuous(archive, goals, problem.objectives).run(points)
        if not len(feasible(archive.scores)):  # A condition that has no slope may be in the way.
            _optimize_goals(archive, goals, problem.objectives, starts.by_sampling(archive), budget)
    else:
        _optimize_goals(archive, goals, problem.objectives, points, budget - archive.evaluations)
    if problem.objectives == 2:
        _trace_frontier(archive, budget)


def _optimize_goals(archive: Archive, goals: list[Goal], thorough: int, points: Floats, budget: int) -> None:
    LocalSearch(archive, goals, thorough).run(points, budget)
    if archive.space.is_coupled:
        Continuous(archive, goals, thorough).run(points[:0])


def _trace_frontier(archive: Archive, budget: int) -> None:
    """The epsilon-constraint method: between both ends, the optimum under each cap, then the points next to those."""
    others = frontier(archive.scores)["objectives"][:, 1]
    if len(others) > 1:
        spaced = np.geomspace if others[0] * others[-1] > 0 else np.linspace
        caps = spaced(others[0], others[-1], _CAPS + 2)[1:-1]
        _optimize_goals(archive, [Goal(cap=float(cap)) for cap in caps], 0, archive.scores["at"][:0], budget)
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
