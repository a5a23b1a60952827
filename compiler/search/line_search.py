"""Line search on the exact model, for many lines at once. A line is the points that differ only in one knob.

A call of the model costs as much as a thousand points do. So a round cuts each promising gap between two samples in
many pieces, where bisection would cut it in two.
"""

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.search.goals import Goal
from infer.compiler.search.problem import Scores, with_violations
from infer.compiler.search.space import Floats, Indices, Space

_FINEST = 1e-10  # The narrowest gap of a continuous knob, as a share of its range.
_MOST_CUTS = 32
_SAWTOOTH = 0.05
"""A relative rise below this is sawtooth noise from rounding, and does not separate two local minima."""


@attrs.frozen(eq=False)
class Gaps:
    """The samples of some lines, sorted by line and position, and the gaps between neighbours that hold more points."""

    samples: Scores
    lines: Indices
    """For each sample, the number of its line among these."""
    lefts: Indices
    """For each gap, the sample before it."""
    hopes: Scores
    """For each gap, the best that its objectives and margins could be."""

    @classmethod
    def of(cls, space: Space, index: int, scores: Scores, lines: Indices) -> "Gaps":
        order = np.lexsort((scores["at"][:, index], lines))
        samples, is_joined = scores.take(order), np.diff(lines[order]) == 0
        narrowest = _FINEST if space.knobs[index].is_continuous else 1.0
        lefts = np.flatnonzero(is_joined & (np.diff(samples["at"][:, index]) > narrowest))
        hopes = samples.take(lefts)
        hopes["invalid"] &= samples["invalid"][lefts + 1]
        hopes["objectives"] = _floors(samples["objectives"], is_joined)[lefts]
        for margins, holds in (("margins", "holds"), ("relaxed_margins", "relaxed_holds")):
            hopes[margins] = _floors(samples[margins], is_joined)[lefts]
            hopes[holds] = hopes[margins] <= 0
        return cls(samples, np.concatenate([[0], np.cumsum(~is_joined)]), lefts, with_violations(hopes))

    def promising(self, goal: Goal, cutoffs: Floats) -> NDArray[np.bool_]:
        """Whether each gap could hold a point with less merit than its cutoff and than every sample of its line."""
        bests = np.minimum.reduceat(goal.merit(self.samples), np.flatnonzero(np.diff(self.lines, prepend=-1)))
        hopes = goal.merit(self.hopes)
        return np.asarray((hopes < bests[self.lines[self.lefts]]) & (hopes <= cutoffs))

    def cut(self, space: Space, index: int, chosen: NDArray[np.bool_], count: int) -> Floats:
        """About `count` points inside the chosen gaps, and at least one in each."""
        knob, lefts = space.knobs[index], self.lefts[chosen]
        low, high = (self.samples["at"][rows, index] for rows in (lefts, lefts + 1))
        cuts = int(np.clip(count // max(len(lefts), 1), 1, _MOST_CUTS))
        positions = knob.nearest(knob.at_level(np.linspace(knob.level(low), knob.level(high), cuts + 2)[1:-1]))
        if not knob.is_continuous:
            positions = np.clip(positions, low + 1, high - 1)
        return along(self.samples["at"][lefts], index, positions.T)

    def is_varying(self) -> NDArray[np.bool_]:
        """For each constraint, whether these lines move it. A true-or-false one, with margins of 1 or -1, may."""
        before, after = (self.samples["margins"][rows] for rows in (self.lefts, self.lefts + 1))
        return np.asarray(((before != after) | (np.abs(before) == 1)).any(axis=0))


def gridded(space: Space, points: Floats, index: int, cells: int) -> Floats:
    """The line through each point, at even steps on its logarithmic scale."""
    positions = space.knobs[index].at_level(np.linspace(0, 1, cells + 1))
    return along(points, index, np.tile(positions, (len(points), 1)))


def scanned(space: Space, points: Floats, index: int, most: int) -> Floats:
    """Points that scan whole lines, since rounding makes them sawtoothed. A long line is dense only near its point."""
    knob = space.knobs[index]
    if knob.last < most and not knob.is_continuous:
        return along(points, index, np.tile(np.arange(knob.last + 1.0), (len(points), 1)))
    offsets = (np.arange(most // 2) - most // 4) * (1e-3 if knob.is_continuous else 1.0)
    return np.vstack([along(points, index, points[:, [index]] + offsets), gridded(space, points, index, most // 2)])


def is_multimodal(goal: Goal, grids: Scores) -> bool:
    """Whether the objective has more than one feasible local minimum in any row of samples."""
    values = np.where(goal.violation(grids) == 0, goal.value(grids), np.nan)
    before, after = np.fmin.accumulate(values, axis=1), np.fmin.accumulate(values[:, ::-1], axis=1)[:, ::-1]
    return bool((values - np.fmax(before, after) > _SAWTOOTH * np.abs(values)).any())


def along(points: Floats, index: int, positions: Floats) -> Floats:
    """Each point at each of its own row of positions."""
    moved = np.repeat(points, positions.shape[1], axis=0)
    moved[:, index] = positions.ravel()
    return moved


def _floors(values: Floats, is_joined: NDArray[np.bool_]) -> Floats:
    """For each pair of neighbours and each column, how low it could be between them.

    That is the lesser of the two, unless one is a local minimum. A convex function dips below such a sample by at most
    its rise to a neighbour, where samples are evenly spaced.
    """
    with np.errstate(invalid="ignore"):
        steps = np.nan_to_num(np.where(is_joined[:, None], np.diff(values, axis=0), 0.0), posinf=0.0, neginf=0.0)
    edge = np.zeros_like(values[:1])
    falls, rises = np.vstack([edge, -steps]), np.vstack([steps, edge])
    lows = values - np.where((falls >= 0) & (rises >= 0), np.maximum(falls, rises), 0.0)
    return np.asarray(np.minimum(lows[:-1], lows[1:]))
