"""Continuous knobs, moved together along the constraints of the exact model.

One knob at a time would stop at the first constraint, where each alone can only break it or lose.
"""

import functools
import warnings

import numpy as np

from infer.compiler.search import line_search, neighbours
from infer.compiler.search.archive import Archive
from infer.compiler.search.goals import Goal
from infer.compiler.search.problem import Scores
from infer.compiler.search.space import Floats, row_keys

_LAYOUTS = 4
_NUDGE = 1e-7
_INSIDE = 1e-8
"""The solver meets a constraint only to its tolerance, so it aims this far inside."""


def settle(archive: Archive, goal: Goal, rounds: int) -> None:
    """Settle the best layouts, and for some rounds the neighbours of the very best."""
    space = archive.space
    if not space.continuous:
        return
    done: set[bytes] = set()
    for _ in range(1 + rounds):
        for point in _candidates(archive, goal, with_neighbours=bool(done), count=_LAYOUTS if rounds else 1):
            if point.tobytes() not in done:
                _settle_layout(archive, goal, point)
                done |= {point.tobytes(), _best_like(archive, goal, point[None])["at"][0].tobytes()}
    _solved(archive, goal, goal.best(archive.scores)["at"][0], space.continuous, 1e-10)
    for index in space.continuous:
        line_search.bisect(archive, goal, goal.best(archive.scores)["at"], index)


def _candidates(archive: Archive, goal: Goal, with_neighbours: bool, count: int) -> Floats:
    """A neighbour is settled however bad it looks, since the continuous knobs were fitted to another layout."""
    space = archive.space
    points = goal.best(archive.scores, count, space.outline)["at"]
    if with_neighbours and space.line is not None:
        near = space.rounded(neighbours.together(space, points[0], 1))
        line_search.bisect(archive, goal, near[~archive.scored(near)["broken"]], space.line)
        points = np.vstack([points, near])
    best = _best_like(archive, goal, points)
    return np.asarray(best["at"][~best["broken"]])


def _best_like(archive: Archive, goal: Goal, points: Floats) -> Scores:
    """The best point so far of each of their layouts."""
    layout, scores = archive.space.layout, archive.scores
    alike = np.isin(row_keys(scores["at"][:, layout]), row_keys(points[:, layout]))
    return goal.best(scores[alike], len(points), layout)


def _settle_layout(archive: Archive, goal: Goal, point: Floats) -> None:
    """A discrete line moves with them as if it were continuous, and is then rounded."""
    space = archive.space
    if space.line is not None and space.line not in space.continuous:
        point = space.rounded(_solved(archive, goal, point, [*space.continuous, space.line], 1e-6)[None])[0]
    _solved(archive, goal, point, space.continuous, 1e-8)


def _solved(archive: Archive, goal: Goal, point: Floats, free: list[int], tolerance: float) -> Floats:
    """By sequential quadratic programming. The slopes are differences, since the relaxed model's optimum lies apart."""
    from scipy.optimize import minimize

    knobs = [archive.space.knobs[index] for index in free]
    size = abs(float(goal.value(archive.scored(point)))) or 1.0

    def placed(levels: Floats) -> Floats:
        points = np.tile(point, (len(levels), 1))
        points[:, free] = np.stack([knob.at_level(own) for knob, own in zip(knobs, levels.T, strict=True)], axis=1)
        return points

    @functools.lru_cache(maxsize=1)
    def measured(*at: float) -> tuple[Floats, Floats]:
        """The objective and then the room in each constraint, with their slopes."""
        nudges = np.where(np.array(at) < 0.5, _NUDGE, -_NUDGE)
        scores = archive.problem.scores(placed(at + np.vstack([0 * nudges, np.diag(nudges)])))
        archive.count(len(scores))
        objective = np.arcsinh(10 * scores["objectives"][:, goal.objective] / size).clip(-1e3, 1e3)
        rows = np.vstack([objective, -goal.margins(scores).T - _INSIDE])
        return rows[:, 0], (rows[:, 1:] - rows[:, :1]) / nudges

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # It says so when it steps past a bound and back.
        levels = minimize(
            lambda at: measured(*at)[0][0],
            [knob.level(point[index]) for knob, index in zip(knobs, free, strict=True)],
            jac=lambda at: measured(*at)[1][0].copy(),
            bounds=[(0, 1)] * len(free),
            constraints={
                "type": "ineq",
                "fun": lambda at: measured(*at)[0][1:],
                "jac": lambda at: measured(*at)[1][1:],
            },
            method="SLSQP",
            options={"maxiter": 30, "ftol": tolerance},
        ).x
    end = placed(np.nan_to_num(levels)[None])
    archive.scored(end)
    return np.asarray(end[0])
