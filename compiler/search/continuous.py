"""Optimizes the continuous knobs jointly on the exact model, with SLSQP.

Coordinate descent would stall at the first active constraint, where moving any one knob is infeasible or worse.
"""

import functools
import warnings

import numpy as np

from infer.compiler.search import line_search, neighbours
from infer.compiler.search.archive import Archive
from infer.compiler.search.goals import Goal
from infer.compiler.search.problem import Scores
from infer.compiler.search.space import Floats, row_keys

_LAYOUTS = 4  # The best layouts that are optimized in each round. Tuned on benchmarks/search.py.
_NUDGE = 1e-7  # The finite-difference step: near the square root of float64's epsilon.
_BACK_OFF = 1e-8
"""SLSQP meets a constraint only to its tolerance, so each is tightened by this much."""


def optimize_continuous(archive: Archive, goal: Goal, rounds: int) -> None:
    """Optimize the continuous knobs of the best layouts, then for `rounds` rounds of the best one's neighbours."""
    space = archive.space
    if not space.continuous:
        return
    done: set[bytes] = set()
    for _ in range(1 + rounds):
        for point in _candidates(archive, goal, with_neighbours=bool(done), count=_LAYOUTS if rounds else 1):
            if point.tobytes() not in done:
                _optimize_layout(archive, goal, point)
                done |= {point.tobytes(), _best_like(archive, goal, point[None])["at"][0].tobytes()}
    _slsqp(archive, goal, goal.best(archive.scores)["at"][0], space.continuous, 1e-10)
    for index in space.continuous:
        line_search.bisect(archive, goal, goal.best(archive.scores)["at"], index)


def _candidates(archive: Archive, goal: Goal, with_neighbours: bool, count: int) -> Floats:
    """The layouts to optimize. A neighbour counts even if it scores badly: its continuous knobs suit another layout."""
    space = archive.space
    points = goal.best(archive.scores, count, space.topology)["at"]
    if with_neighbours and space.line is not None:
        near = space.rounded(neighbours.together(space, points[0], 1))
        line_search.bisect(archive, goal, near[~archive.scored(near)["invalid"]], space.line)
        points = np.vstack([points, near])
    best = _best_like(archive, goal, points)
    return np.asarray(best["at"][~best["invalid"]])


def _best_like(archive: Archive, goal: Goal, points: Floats) -> Scores:
    """The best point so far of each of their layouts."""
    layout, scores = archive.space.layout, archive.scores
    alike = np.isin(row_keys(scores["at"][:, layout]), row_keys(points[:, layout]))
    return goal.best(scores[alike], len(points), layout)


def _optimize_layout(archive: Archive, goal: Goal, point: Floats) -> None:
    """A discrete line knob, such as the batch size, is relaxed and optimized with the others, and then rounded."""
    space = archive.space
    if space.line is not None and space.line not in space.continuous:
        point = space.rounded(_slsqp(archive, goal, point, [*space.continuous, space.line], 1e-6)[None])[0]
    _slsqp(archive, goal, point, space.continuous, 1e-8)


def _slsqp(archive: Archive, goal: Goal, point: Floats, free: list[int], tolerance: float) -> Floats:
    """Run SLSQP on the `free` knobs. Gradients are finite differences, since the relaxed model's optimum differs."""
    from scipy.optimize import minimize

    knobs = [archive.space.knobs[index] for index in free]
    size = abs(float(goal.value(archive.scored(point)))) or 1.0

    def placed(levels: Floats) -> Floats:
        points = np.tile(point, (len(levels), 1))
        points[:, free] = np.stack([knob.at_level(own) for knob, own in zip(knobs, levels.T, strict=True)], axis=1)
        return points

    @functools.lru_cache(maxsize=1)
    def measured(*at: float) -> tuple[Floats, Floats]:
        """The objective and each constraint's slack, and their Jacobian."""
        nudges = np.where(np.array(at) < 0.5, _NUDGE, -_NUDGE)
        scores = archive.problem.scores(placed(at + np.vstack([0 * nudges, np.diag(nudges)])))
        archive.count(len(scores))
        objective = np.arcsinh(10 * scores["objectives"][:, goal.objective] / size).clip(-1e3, 1e3)
        rows = np.vstack([objective, -goal.margins(scores).T - _BACK_OFF])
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
