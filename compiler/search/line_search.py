"""The best value of one knob, on the exact model, for many points at once."""

import math

import numpy as np
from numpy.typing import NDArray

from infer.compiler.search.archive import Archive
from infer.compiler.search.goals import Goal
from infer.compiler.search.problem import Scores
from infer.compiler.search.space import Floats, Indices, Space

_FINEST = 1e-10
_DIPS = 3
_TOOTH = 0.05
"""A rise smaller than this share is a tooth that rounding left, and no divide between two dips."""


def bisect(archive: Archive, goal: Goal, points: Floats, index: int, rival: float = math.inf, cells: int = 4) -> None:
    """Try each line on a grid, then halve a bracket around its best dips. Give one up once it cannot beat `rival`."""
    knob, step = archive.space.knobs[index], 1 / cells
    levels = np.tile(np.linspace(0, 1, cells + 1), (len(points), 1))
    positions = knob.nearest(knob.at_level(levels))
    while len(points) and step > _FINEST:
        scores = archive.scored(along(points, index, positions))
        rows, columns = _dips(goal.order(scores), _DIPS if positions.shape[1] > 3 else 1)
        is_open = ~_is_beaten(goal, scores[rows], columns, rival)
        best, centre = positions[rows, columns], levels[rows, columns]
        if not knob.is_continuous:
            is_open &= (np.abs(positions[rows] - best[:, None]) > 1).any(axis=1) | (columns != 1)
        points, best, step = points[rows][is_open], best[is_open], step / 2
        levels = np.clip(centre[is_open, None] + [-step, 0, step], 0, 1)
        positions = knob.nearest(knob.at_level(levels))
        if not knob.is_continuous:
            lower, upper = np.minimum(positions[:, 0], best - 1), np.maximum(positions[:, 2], best + 1)
            positions = knob.nearest(np.stack([lower, best, upper], axis=1))


def scanned(space: Space, points: Floats, index: int, most: int) -> Floats:
    """Whole lines, since rounding gives them teeth. A long one is tried in full near each point, and thinly beyond."""
    knob = space.knobs[index]
    if knob.last < most and not knob.is_continuous:
        positions = np.tile(np.arange(knob.last + 1.0), (len(points), 1))
    else:
        offsets = (np.arange(most // 2) - most // 4) * (1e-3 if knob.is_continuous else 1.0)
        spread = np.tile(knob.at_level(np.linspace(0, 1, most // 2)), (len(points), 1))
        positions = np.hstack([points[:, [index]] + offsets, spread])
    return along(points, index, positions).reshape(-1, points.shape[1])


def steady(archive: Archive, points: Floats, index: int) -> Indices:
    """The requirements whose margins are the same at both ends of all those lines, and in their middles."""
    knob = archive.space.knobs[index]
    positions = np.tile(knob.at_level(np.array([0, 0.5, 1])), (len(points), 1))
    scores = archive.scored(along(points, index, positions))
    margins = scores["margins"][~scores["broken"].any(axis=1), :, :-1]
    # A condition that is only true or false has the margin 1 or -1, and may change anywhere between.
    is_steady = (margins == margins[:, :1]) & (np.abs(margins) != 1)
    return np.flatnonzero(is_steady.all(axis=(0, 1)) & bool(len(margins)))


def have_two_dips(archive: Archive, goal: Goal, points: Floats, index: int, cells: int) -> bool:
    """Whether, on that grid, the objective of one of those lines turns and gets better again while it is feasible."""
    positions = archive.space.knobs[index].at_level(np.linspace(0, 1, cells + 1))
    scores = archive.scored(along(points, index, np.tile(positions, (len(points), 1))))
    values = np.where(goal.miss(scores) == 0, goal.value(scores), np.nan)
    before, after = np.fmin.accumulate(values, axis=1), np.fmin.accumulate(values[:, ::-1], axis=1)[:, ::-1]
    return bool((values - np.fmax(before, after) > _TOOTH * np.abs(values)).any())


def along(points: Floats, index: int, positions: Floats) -> Floats:
    """Each point at each of its own row of positions."""
    moved = np.repeat(points[:, None], positions.shape[1], axis=1)
    moved[:, :, index] = positions
    return moved


def _dips(order: Indices, most: int) -> tuple[Indices, Indices]:
    """The rows and columns of the best points that rank before both of their neighbours."""
    ranks = np.pad(np.argsort(order, axis=1), ((0, 0), (1, 1)), constant_values=order.shape[1])
    is_dip = np.take_along_axis(ranks[:, 1:-1] < np.minimum(ranks[:, :-2], ranks[:, 2:]), order, axis=1)
    rows, places = np.nonzero(is_dip & (is_dip.cumsum(axis=1) <= most))
    return rows, order[rows, places]


def _is_beaten(goal: Goal, scores: Scores, best: Indices, rival: float) -> NDArray[np.bool_]:
    """Within its bracket, a convex line gains no more on its best point than it differs at the bracket's ends."""
    if rival == math.inf:
        return np.zeros(len(scores), bool)
    bracket = np.take_along_axis(scores, np.clip(best[:, None] + [-1, 0, 1], 0, scores.shape[1] - 1), axis=1)
    with np.errstate(invalid="ignore"):
        value, miss = (
            measure[:, 1] - np.abs(measure - measure[:, [1]]).max(axis=1)
            for measure in (goal.value(bracket), goal.miss(bracket))
        )
    return np.asarray((value > rival) | (miss > 0))
