"""Shadow prices: what one more chip, kilowatt or millisecond would save. They count fractions of a replica."""

from collections.abc import Iterator

import attrs
import numpy as np

from infer.compiler.fleets.accounts import HOURS_IN_A_MONTH, Accounts
from infer.compiler.fleets.problem import Floats, Problem
from infer.compiler.fleets.solver import needed

_STEPS = {"": 1.0, "W": 1e3, "s": 1e-3}
"""By unit: a chip, a kilowatt and a millisecond."""
_SLACK = 0.05  # A limit is loosened by this share, which is well above the error of a headroom.


@attrs.frozen
class Worth:
    field: str
    value: float
    step: float
    unit: str
    saving: float | None
    """In USD a month, for `step` more of the field. None where only whole replicas make the fleet fit."""


def worths(accounts: Accounts) -> tuple[Worth, ...]:
    """None at all where the bill is null."""
    if np.isnan(accounts.bill).any():
        return ()
    return (*_of_resources(accounts), *_of_slack(accounts))


def _of_resources(accounts: Accounts) -> Iterator[Worth]:
    """From the linear program, in which traffic moves freely among the modes that the plan uses."""
    problem, program, used = accounts.problem, accounts.solution.program, {mode for mode, _ in accounts.plan.modes}
    assert program is not None
    running = accounts.plan.rates.sum(axis=(1, 2)) > 0
    modes = [mode for mode in program.modes if mode in used or not running[mode.pool]]
    relaxed = attrs.evolve(program, modes=modes, is_whole=False, held_back=problem.spare_units * running[:, None])
    before = relaxed.solve() if problem.resources else None
    for resource in problem.resources:
        unit = "W" if resource.name == "power_limit" else ""
        more = Problem(problem.node.replaced({resource.name: resource.supply + _STEPS[unit]}))
        after = attrs.evolve(relaxed, problem=more).solve()
        saving = _monthly(accounts, before.units - after.units) if before and after else None
        yield Worth(resource.name, resource.supply, _STEPS[unit], unit, saving)


def _of_slack(accounts: Accounts) -> Iterator[Worth]:
    """With the routing kept: the replicas that the pools could then do without."""
    problem, plan = accounts.problem, accounts.plan
    serving = problem.serving(plan.units) / np.maximum(problem.by_phase("unit_replicas"), 1)[..., None]
    now = needed(accounts.pools, plan)

    def units(shares: Floats) -> Floats:
        return problem.over_the_day(serving * shares.max(axis=1, keepdims=True))

    for limit in ("ttft", "tpot", "latency"):
        paths = {index: f"traffic.{name}.target.{limit}" for index, name in enumerate(problem.names)}
        stated = {index: problem.node.number(path) for index, path in paths.items() if problem.node.at(path)}
        loosened = {paths[index]: value * (1 + _SLACK) for index, value in stated.items()}
        then = needed(accounts.pools.changed(loosened), plan) if stated else now
        for index, value in stated.items():
            only_this = np.where(np.arange(len(paths))[:, None] == index, then, now)
            saving = _monthly(accounts, units(now) - units(only_this)) * _STEPS["s"] / (_SLACK * value)
            yield Worth(paths[index], value, _STEPS["s"], "s", saving)


def _monthly(accounts: Accounts, units: Floats) -> float:
    hourly = np.nan_to_num(accounts.solution.prices.units)[..., None] * units
    return round(float(hourly.sum(axis=(0, 1)).mean() * HOURS_IN_A_MONTH), 6) + 0.0
