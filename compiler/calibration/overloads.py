"""Open loads that a user's server carried and the model would not. An overload has no slope for a fit to follow."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from infer.compiler.calibration.cases import Case
from infer.compiler.calibration.coefficients import Coefficient, SetupKey
from infer.compiler.calibration.earlier import keys_of
from infer.compiler.calibration.predictor import Array
from infer.compiler.intervals.coverage import is_open
from infer.compiler.intervals.setups import own_pools_of
from infer.compiler.runtime.evaluated import Evaluated, Scaled, evaluate_all
from infer.compiler.runtime.structure import paths

_BUSY = 0.95
"""The utilization at which the fit starts on such a run."""
_MOST_LOAD = 2.0
"""Steps that are over twice as fast as the catalogue's outrun the chip's datasheet."""


def with_faster_steps(case: Case, result: Evaluated) -> tuple[float, Evaluated] | None:
    """The factor on step times with which the model carries the run's load, and its results there.

    None unless the run's times are at least that good. An overloaded server's are those of a full batch and a backlog.
    """
    load = float(result.raw("utilization")[0])
    times = {name: case.run.measured[name] for name in ("ttft", "tpot") if name in case.run.measured}
    if not (is_open(case.node) and times and _BUSY < load <= _MOST_LOAD):
        return None
    rows = (paths(case.node).index(f"{prefix}engine.slowdown") for prefix, _, _ in own_pools_of(case.node))
    (faster,) = evaluate_all([Scaled(case.node, factors=dict.fromkeys(rows, _BUSY / load))])
    kept_up = faster.fits[0] and all(time <= faster.raw(name)[0] for name, time in times.items())
    return (_BUSY / load, faster) if kept_up else None


def starting_moves(coefficients: Sequence[Coefficient], factors: Mapping[Case, float]) -> Array:
    """Those factors on steps, put on the `slowdown` of each run's own setup."""
    moves: dict[SetupKey | str, float] = {}
    for case, factor in factors.items():
        moves |= {key: min(math.log(factor), moves.get(key, 0.0)) for key in keys_of(case.node) if key.shape}
    return np.array([moves.get(each.owner, 0.0) * (each.name == "slowdown") for each in coefficients])
