"""The ends of a class's times and attainment, with the doubt that slower and faster steps leave unexplained."""

import copy
from collections.abc import Sequence

import numpy as np

from infer.compiler.fleets.accounts import worst_periods
from infer.compiler.fleets.loads import Pools
from infer.compiler.fleets.problem import Floats
from infer.compiler.fleets.program import Plan
from infer.compiler.intervals.doubt import BEYOND_THE_SERVER, Doubt, Run, with_own_error
from infer.compiler.ir.numbers import UNLIMITED


def times_at_an_end(
    pools: Pools, plan: Plan, doubts: Sequence[Doubt | str], nominal: Run, side: int
) -> dict[str, Floats]:
    """By class. The steps of `pools` are the fast end's (`side` -1) or the slow end's (1), and `nominal` is as planned.

    A class that runs on several pools takes the widest of their doubts.
    """
    beyond = np.nan_to_num(pools.at_rest.figures(BEYOND_THE_SERVER)[BEYOND_THE_SERVER]).reshape(pools.shape)
    latency = nominal["ttft"] + (pools.targets["output"] - 1) * nominal["tpot"]
    widths = {name: np.zeros(pools.shape[1]) for name in ("own", "ttft", "tpot", "latency")}
    for doubt, is_served, outside in zip(doubts, plan.rates.sum(axis=2) > 0, beyond, strict=True):
        if isinstance(doubt, Doubt):
            run = {**nominal, "latency": latency, BEYOND_THE_SERVER: outside}
            for name, widest in widths.items():
                if name == "own":
                    width = doubt.own("ttft", side, run)
                else:
                    width = side * np.log(doubt.beyond_steps(name, side, run))
                np.maximum(widest, width, out=widest, where=is_served)
    own = widths.pop("own")
    strict = copy.copy(pools)
    strict.targets = pools.targets | {"tail_factor": pools.targets["tail_factor"] * np.exp(side * widths.pop("tpot"))}
    for name, width in widths.items():
        limits = pools.targets[name]
        strict.targets[name] = np.where(limits < UNLIMITED, limits * np.exp(-side * width), limits)
    burdens = np.array([doubt.burden(side) if isinstance(doubt, Doubt) else 1.0 for doubt in doubts])
    found = worst_periods(strict, plan, burdens)
    by_steps = side * np.maximum(side * found["ttft"], side * nominal["ttft"])
    return found | {"ttft": with_own_error(nominal["ttft"], by_steps, own, side)}
