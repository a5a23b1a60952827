"""What each pool costs, as its own deployment prices it, so that a plugin's fee or a tier's price is in the bill."""

import attrs
import numpy as np

from infer.compiler.fleets.loads import TRICKLE, Loads, Pools
from infer.compiler.fleets.problem import Floats

_LAST_RESORT = 100.0  # A chip without a price counts as this many times the dearest that has one.
_NEARLY_FREE = 1e-4  # Even a free chip is not taken without need.


@attrs.frozen(eq=False)
class Prices:
    """In USD an hour, and NaN for a chip without a price."""

    units: Floats
    """By pool and phase: one unit."""
    fees: Floats
    """By pool: what it costs whatever its size, while it runs."""
    weights: Floats
    """`units` as the solver weighs them: all positive, and relative to the cheapest."""

    @classmethod
    def of(cls, pools: Pools) -> "Prices":
        problem, count = pools.problem, pools.shape[0]
        sizes = 1 + np.eye(1 + problem.phases, problem.phases, -1)  # One replica in each phase, then one more of each.
        pool = np.repeat(np.arange(count), len(sizes))
        loads = Loads.alone(pool, 0 * pool, TRICKLE, np.tile(sizes, (count, 1)), pools.shape[1])
        hourly = pools.under(loads).figures("hourly_cost")["hourly_cost"].reshape(count, -1)
        replica, chips = hourly[:, 1:] - hourly[:, :1], problem.by_phase("unit_chips")
        chip = replica / np.maximum(problem.by_phase("replica_chips"), 1.0)
        for index, own in enumerate(problem.pools):
            chip[index, np.flatnonzero([phase.chip.at("price") is None for phase in own.phases])] = np.nan
        dearest = np.nanmax(chip, initial=0.0) or 1.0
        weights = chips * np.maximum(np.nan_to_num(chip, nan=_LAST_RESORT * dearest), _NEARLY_FREE * dearest)
        fees = np.round(hourly[:, 0] - replica.sum(axis=1), 9)
        return cls(chip * chips, fees, weights / weights[weights > 0].min())
