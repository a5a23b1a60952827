"""Multi-start Adam on the relaxed model, in which rounding is smoothed so that it has gradients."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from infer.compiler.ir.lazy import jax
from infer.compiler.search.archive import Archive
from infer.compiler.search.problem import Problem
from infer.compiler.search.space import Floats

# The schedule is tuned on benchmarks/search.py. Rate and penalty move geometrically from first to last.
STEPS = 40
_RATES = (0.12, 0.008)
_PENALTIES = (2.0, 100.0)
_NUDGE = 1e-6  # The finite-difference step for the spec's own arithmetic.
_GRADIENT_CLIP = 1e4


def descended(archive: Archive, starts: Floats, weights: Floats) -> Floats:
    """Where each start ends, not yet rounded.

    The loss is sum_i w_i log|f_i| + (mu / 2) sum_j max(g_j, 0)^2, with objectives f, a start's `weights` w, constraint
    margins g and a rising penalty mu (the quadratic penalty method).
    """
    problem, space = archive.problem, archive.space
    if not space.ordered:
        return starts
    levels = np.stack([space.knobs[index].level(starts[:, index]) for index in space.ordered], axis=1)
    begin, update = _adam()
    state = begin(levels.astype(np.float32))
    for rate, penalty in zip(np.geomspace(*_RATES, STEPS), np.geomspace(*_PENALTIES, STEPS), strict=True):
        measures, slopes = gradients(problem, starts, levels)
        sizes, margins = np.abs(measures[:, : problem.objectives]), measures[:, problem.objectives :]
        # An objective that passes through zero has no logarithm there.
        loss_slopes = np.hstack(
            [weights / (sizes + 1e-3 * np.median(sizes, axis=0) + 1e-200), penalty * margins.clip(0, 1)]
        )
        gradient = np.einsum("sm,skm->sk", loss_slopes, slopes).clip(-_GRADIENT_CLIP, _GRADIENT_CLIP)
        step, state = update(gradient.astype(np.float32), state)
        levels = np.clip(levels - rate * np.asarray(step, float), 0, 1)
        archive.count(len(starts))
    return _placed(problem, starts, levels)


def gradients(problem: Problem, points: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """The objectives and margins at those levels, and their gradients with respect to each level."""
    count = levels.shape[1]
    nudges = np.where(levels < 0.5, _NUDGE, -_NUDGE)[:, :, None]
    nudged = (levels[:, None] + nudges * np.eye(count)).reshape(-1, count)
    here = np.repeat(_placed(problem, points, levels), count, axis=0)
    measures, gains = problem.changes(here, _placed(problem, here, nudged))
    return measures[::count], gains.reshape(len(points), count, -1) / nudges


def _placed(problem: Problem, points: Floats, levels: Floats) -> Floats:
    placed = points.copy()
    for index, own in zip(problem.space.ordered, levels.T, strict=True):
        placed[:, index] = problem.space.knobs[index].at_level(own)
    return placed


@functools.cache
def _adam() -> tuple[Callable[..., Any], Callable[..., Any]]:
    import optax

    # Low betas, since the rising penalty changes the gradient's scale from step to step.
    optimizer = optax.scale_by_adam(b1=0.6, b2=0.9)
    return jax.jit(optimizer.init), jax.jit(optimizer.update)
