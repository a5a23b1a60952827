"""Descent from many starts at once, by sequential quadratic programming (SQP) on the knobs' logarithmic scales.

A step makes one call of the model, which holds a few step lengths for each start and a nudge of each knob around each.
Those finite differences take a fifth of the time of reverse mode, since a call costs as much as a thousand points.
"""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from infer.compiler.search import quadratic
from infer.compiler.search.goals import Goal
from infer.compiler.search.problem import Scores
from infer.compiler.search.space import Floats, Indices, Space

# Tuned on seeds 0 to 5 of benchmarks/search_codesign.py.
_LENGTHS = np.array([1.0, 0.25])
_RADIUS = 0.4  # The longest step, as a share of a knob's range.
_PENALTIES = (0.05, 100.0)  # The bounds on the price of a violation, which is twice its multiplier.
_RANKING_PENALTY = 3.0  # An end that just misses a limit is about as good as it looks.
_NUDGES = (1e-8, 1e-3)
"""A nudge is a tenth of the step, within these bounds. So it shrinks as descent closes in on a kink."""


@attrs.frozen(eq=False)
class Descent:
    space: Space
    score: Callable[[Floats], Scores]
    free: list[int]
    """The knobs that move. Discrete ones take values between their own."""
    tolerance: float
    """It stops where a step would gain less than this share, and stays this far inside each constraint."""
    steps: int

    def run(self, starts: Floats, goals: Sequence[Goal]) -> tuple[Floats, Floats]:
        """Where each start ends for its own goal, and a merit by which to compare the ends of one goal."""
        levels = np.stack([self.space.knobs[index].level(starts[:, index]) for index in self.free], axis=1)
        rows, radii = np.arange(len(starts)), np.full(len(starts), _RADIUS)
        measure = _Measure(self, starts, goals)
        values, slopes = (found[:, 0] for found in measure(rows, levels[:, None], radii))
        hessians = np.tile(np.eye(len(self.free)), (len(starts), 1, 1))
        penalties = np.full_like(values[:, 1:], _PENALTIES[0])
        for _ in range(self.steps):
            step, weights = _step(levels[rows], values[rows], slopes[rows], hessians[rows], radii[rows])
            penalties[rows] = np.maximum(penalties[rows] / 2, 2 * weights[:, 1:]).clip(*_PENALTIES)
            here = _merit(values[rows], penalties[rows])
            foreseen = _merit(values[rows] + np.vecmat(step, slopes[rows]), penalties[rows])
            is_open = here - foreseen > self.tolerance
            if not is_open.any():
                break
            rows, step, weights, here = rows[is_open], step[is_open], weights[is_open], here[is_open]

            tried, length = _LENGTHS[:, None] * step[:, None], np.abs(step).max(axis=1)
            new_values, new_slopes = measure(rows, levels[rows, None] + tried, length)
            merits = _merit(new_values, penalties[rows, None])
            best = np.arange(len(rows)), merits.argmin(axis=1)
            change = np.matvec(new_slopes[best] - slopes[rows], weights)
            hessians[rows] = quadratic.updated(hessians[rows], tried[best], change)
            gains = merits[best] < here
            moved = rows[gains]
            levels[moved] += tried[best][gains]
            values[moved], slopes[moved] = new_values[best][gains], new_slopes[best][gains]
            radii[rows] = np.where(gains, np.minimum(3 * _LENGTHS[best[1]] * radii[rows], _RADIUS), 0.1 * length)
        return self.placed(starts, levels), _merit(values, np.array(_RANKING_PENALTY))

    def placed(self, points: Floats, levels: Floats) -> Floats:
        placed = points.copy()
        for index, own in zip(self.free, levels.T, strict=True):
            placed[:, index] = self.space.knobs[index].at_level(own)
        return placed


@attrs.define(eq=False)
class _Measure:
    descent: Descent
    starts: Floats
    goals: Sequence[Goal]
    _sizes: dict[Goal, float] = attrs.field(factory=dict, init=False)
    """The typical size of each goal's objective, below which its scale is linear and not logarithmic."""

    def __call__(self, rows: Indices, levels: Floats, lengths: Floats) -> tuple[Floats, Floats]:
        """At some levels for each of those starts: the objective and then the margins, and their slopes."""
        count = levels.shape[-1]
        nudges = np.where(levels < 0.5, 1, -1) * (lengths / 10).clip(*_NUDGES)[:, None, None]
        stencils = levels[:, :, None] + nudges[:, :, None] * np.eye(count + 1, count, -1)
        points = np.repeat(self.starts[rows], stencils[0, ..., 0].size, axis=0)
        scores = self.descent.score(self.descent.placed(points, stencils.reshape(-1, count))).reshape(
            stencils.shape[:3]
        )
        values = np.full((*scores.shape, scores["margins"].shape[-1] + scores["limits"].shape[-1] + 2), -1.0)
        for goal in dict.fromkeys(self.goals[row] for row in rows):
            own = np.array([self.goals[row] == goal for row in rows])
            objectives = scores["objectives"][own, ..., goal.objective]
            margins = np.concatenate([scores["limits"][own], goal.margins(scores[own])], axis=-1)
            size = self._sizes.setdefault(goal, float(np.median(np.abs(objectives).clip(max=1e300))) or 1.0)
            values[own, ..., 0] = np.arcsinh(100 * objectives / size).clip(-1e3, 1e3)
            values[own, ..., 1 : 1 + margins.shape[-1]] = margins + self.descent.tolerance
        return values[:, :, 0], ((values[:, :, 1:] - values[:, :, :1]) / nudges[..., None]).clip(-1e4, 1e4)


def _step(levels: Floats, values: Floats, slopes: Floats, hessians: Floats, radii: Floats) -> tuple[Floats, Floats]:
    """The best step within the ranges and the trust region, and the weight of each measure in the Lagrangian."""
    margins, identity = values[:, 1:], np.broadcast_to(np.eye(levels.shape[1]), hessians.shape)
    up, down = np.minimum(1 - levels, radii[:, None]), np.minimum(levels, radii[:, None])
    step, multipliers = quadratic.best_steps(
        hessians,
        slopes[..., 0],
        normals=np.hstack([slopes[..., 1:].mT, identity, -identity]),
        room=np.hstack([-margins, up, down]),
        give=np.hstack([margins.clip(min=0) / _PENALTIES[1], 0 * up, 0 * down]),
    )
    return step.clip(-down, up), np.hstack([np.ones((len(step), 1)), multipliers[:, : margins.shape[1]]])


def _merit(values: Floats, penalties: Floats) -> Floats:
    """The exact penalty function f + sum p max(g, 0), of the objective f and the margins g."""
    return np.asarray(values[..., 0] + (penalties * values[..., 1:].clip(min=0)).sum(axis=-1))
