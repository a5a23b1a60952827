"""Line search on the exact model: the best value of one knob, for many points at once."""

import math

import numpy as np
from numpy.typing import NDArray

from infer.compiler.search.archive import Archive
from infer.compiler.search.goals import Goal
from infer.compiler.search.problem import Scores
from infer.compiler.search.space import Floats, Indices, Space

_FINEST = 1e-10
_MINIMA = 3  # The local minima that are refined on each line.
_SAWTOOTH = 0.05
"""A relative rise below this is sawtooth noise from rounding, and does not separate two local minima."""


def bisect(archive: Archive, goal: Goal, points: Floats, index: int, cutoff: float = math.inf, cells: int = 4) -> None:
    """Sample each line on a grid, then bisect around its best local minima. Prune those that cannot beat `cutoff`."""
    knob, step = archive.space.knobs[index], 1 / cells
    levels = np.tile(np.linspace(0, 1, cells + 1), (len(points), 1))
    positions = knob.nearest(knob.at_level(levels))
    while len(points) and step > _FINEST:
        scores = archive.scored(along(points, index, positions))
        rows, columns = _local_minima(goal.order(scores), _MINIMA if positions.shape[1] > 3 else 1)
        is_open = ~_is_beaten(goal, scores[rows], columns, cutoff)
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
    """Points that scan whole lines, since rounding makes them sawtoothed. A long line is dense only near its point."""
    knob = space.knobs[index]
    if knob.last < most and not knob.is_continuous:
        positions = np.tile(np.arange(knob.last + 1.0), (len(points), 1))
    else:
        offsets = (np.arange(most // 2) - most // 4) * (1e-3 if knob.is_continuous else 1.0)
        spread = np.tile(knob.at_level(np.linspace(0, 1, most // 2)), (len(points), 1))
        positions = np.hstack([points[:, [index]] + offsets, spread])
    return along(points, index, positions).reshape(-1, points.shape[1])


def constant_constraints(archive: Archive, points: Floats, index: int) -> Indices:
    """The constraints that do not depend on the knob: their margins agree at both ends and the middle of all lines."""
    knob = archive.space.knobs[index]
    positions = np.tile(knob.at_level(np.array([0, 0.5, 1])), (len(points), 1))
    scores = archive.scored(along(points, index, positions))
    margins = scores["margins"][~scores["invalid"].any(axis=1), :, :-1]
    # A condition that is only true or false has the margin 1 or -1, and may change anywhere between.
    is_constant = (margins == margins[:, :1]) & (np.abs(margins) != 1)
    return np.flatnonzero(is_constant.all(axis=(0, 1)) & bool(len(margins)))


def is_multimodal(archive: Archive, goal: Goal, points: Floats, index: int, cells: int) -> bool:
    """Whether the objective has more than one feasible local minimum on any of the lines."""
    positions = archive.space.knobs[index].at_level(np.linspace(0, 1, cells + 1))
    scores = archive.scored(along(points, index, np.tile(positions, (len(points), 1))))
    values = np.where(goal.violation(scores) == 0, goal.value(scores), np.nan)
    before, after = np.fmin.accumulate(values, axis=1), np.fmin.accumulate(values[:, ::-1], axis=1)[:, ::-1]
    return bool((values - np.fmax(before, after) > _SAWTOOTH * np.abs(values)).any())


def along(points: Floats, index: int, positions: Floats) -> Floats:
    """Each point at each of its own row of positions."""
    moved = np.repeat(points[:, None], positions.shape[1], axis=1)
    moved[:, :, index] = positions
    return moved


def _local_minima(order: Indices, most: int) -> tuple[Indices, Indices]:
    """The rows and columns of the best local minima."""
    ranks = np.pad(np.argsort(order, axis=1), ((0, 0), (1, 1)), constant_values=order.shape[1])
    is_minimum = np.take_along_axis(ranks[:, 1:-1] < np.minimum(ranks[:, :-2], ranks[:, 2:]), order, axis=1)
    rows, places = np.nonzero(is_minimum & (is_minimum.cumsum(axis=1) <= most))
    return rows, order[rows, places]


def _is_beaten(goal: Goal, scores: Scores, best: Indices, cutoff: float) -> NDArray[np.bool_]:
    """Whether to prune. In its bracket, a convex function improves by at most its difference to the bracket's ends."""
    if cutoff == math.inf:
        return np.zeros(len(scores), bool)
    bracket = np.take_along_axis(scores, np.clip(best[:, None] + [-1, 0, 1], 0, scores.shape[1] - 1), axis=1)
    with np.errstate(invalid="ignore"):
        value, violation = (
            measure[:, 1] - np.abs(measure - measure[:, [1]]).max(axis=1)
            for measure in (goal.value(bracket), goal.violation(bracket))
        )
    return np.asarray((value > cutoff) | (violation > 0))
