"""Finds a fleet's plan: solves the linear model, checks the answer on the real mixed loads, and corrects the model."""

from collections.abc import Callable

import attrs
import numpy as np

from infer.compiler.fleets import shortages
from infer.compiler.fleets.capacity import RESOLUTION, Capacities, Cut, headroom
from infer.compiler.fleets.loads import Loads, Pools
from infer.compiler.fleets.modes import EXACT_GAP, program_of
from infer.compiler.fleets.prices import Prices
from infer.compiler.fleets.problem import Floats, Indices, Problem
from infer.compiler.fleets.program import Plan, Program

_MAX_ROUNDS = 40
_ROUNDS_TO_IMPROVE = 6  # On a plan that holds already.
_ROUNDING_LOSS = 0.005  # A large fleet needs branch and bound only where rounding up costs more than this share.
_MAX_MARGIN = 0.3
_TOO_TIGHT = 0.002  # A cut that shuts out this share of a load that the pool really carries is loosened.


@attrs.frozen(eq=False)
class Solution:
    capacities: Capacities
    prices: Prices
    program: Program | None = None
    plan: Plan | None = None
    gap: float = 0.0
    shortage: shortages.Shortage | None = None
    """Where there is no plan."""

    @property
    def problem(self) -> Problem:
        return self.capacities.pools.problem


def solve(problem: Problem) -> Solution:
    pools = Pools(problem)
    unsolved = Solution(Capacities(pools), Prices.of(pools))
    capacities = unsolved.capacities
    if shortage := shortages.without_a_pool(capacities):
        return attrs.evolve(unsolved, shortage=shortage)
    program, bound = program_of(capacities, unsolved.prices.weights)
    best = None if bound is None else _verified(program, program.rounded, capacities, None)
    if best is None or best.cost > best.bound * (1 + _ROUNDING_LOSS):
        best = _verified(program, program.solve, capacities, best)
    if best is None:
        return attrs.evolve(unsolved, shortage=shortages.of_supply(program, capacities))
    gap = max(round(1 - (best.bound if bound is None else bound) / best.cost, 6), 0.0)
    return attrs.evolve(unsolved, program=program, plan=best, gap=gap)


def _verified(
    program: Program, propose: Callable[[], Plan | None], capacities: Capacities, best: Plan | None
) -> Plan | None:
    """The cheapest proposal that holds on the real loads, or `best` if none is cheaper."""
    for _ in range(_MAX_ROUNDS if best is None else _ROUNDS_TO_IMPROVE):
        cheapest = propose()
        if cheapest is None or (best and cheapest.cost >= best.cost * (1 - program.gap)):
            return best and attrs.evolve(best, bound=(cheapest or best).bound)
        routed = program.solve("balanced", cheapest.units) or cheapest
        plan = attrs.evolve(routed, cost=cheapest.cost, bound=cheapest.bound)
        holds = _tightened(program, capacities, plan)
        best = plan if holds else best
        if not (program.gap == EXACT_GAP and _loosened(program, capacities, plan)) and holds:
            break
    return best


def loads_of(problem: Problem, plan: Plan) -> tuple[Loads, Indices]:
    """A row for each class on each pool in each period in which it is served there, and each row's period."""
    pool, seen_by, period = np.nonzero(plan.rates)
    replicas = np.maximum(problem.serving(plan.units)[pool, :, period], 1.0)
    return Loads(pool, plan.rates[pool, :, period], seen_by, replicas), period


def needed(pools: Pools, plan: Plan) -> Floats:
    """By pool, class and period: the share of its replicas that the pool needs for that class to meet its target."""
    (loads, periods), shares = loads_of(pools.problem, plan), np.zeros(plan.rates.shape)
    room = headroom(pools, loads)
    shares[loads.pool, loads.seen_by, periods] = 1 / room
    return shares


def _tightened(program: Program, capacities: Capacities, plan: Plan) -> bool:
    """Add a cut wherever a class misses its target under the plan's real load. It gives whether none does."""
    pools, (loads, periods) = capacities.pools, loads_of(program.problem, plan)
    failed = np.flatnonzero(pools.under(loads).figures("meets")["meets"] == 0)
    if not len(failed):
        return True
    room = np.minimum(headroom(pools, loads.only(failed)), 1 - RESOLUTION)
    # In each pool and period, the class with the least headroom binds.
    binding = {(loads.pool[failed[at]], periods[failed[at]]): at for at in np.argsort(-room, kind="stable")}
    modes, rows = {(mode.pool, period): mode for mode, period in plan.modes}, list(binding.values())
    admitted = np.array([modes[place].admitted for place in binding])
    for place, cut in zip(binding, capacities.tangents(loads.only(failed[rows]), room[rows], admitted), strict=True):
        mode, period = modes[place], place[1]
        mode.cuts[period].append(Cut(cut.needs / (1 - _margin(program, mode.corrections[period])), cut.gives))
        mode.corrections[period] += 1
    return False


def _loosened(program: Program, capacities: Capacities, plan: Plan) -> bool:
    """Scale down each cut that asks for more replicas than the plan's real load needs. It gives whether any did."""
    serving = np.maximum(program.problem.serving(plan.units), 1.0)
    replicas, any_did = serving * needed(capacities.pools, plan).max(axis=1, keepdims=True), False
    for mode, period in plan.modes:
        for index, cut in enumerate(mode.cuts[period]):
            excess = (cut.needs @ plan.rates[mode.pool, :, period]) / (cut.gives @ replicas[mode.pool, :, period])
            if excess > 1 + _TOO_TIGHT + _margin(program, mode.corrections[period]):
                mode.cuts[period][index], any_did = Cut(cut.needs / excess, cut.gives), True
    return any_did


def _margin(program: Program, corrections: int) -> float:
    """A cut's safety margin doubles each time that a plan fails in the same place, so that the rounds end."""
    return float(min(program.gap * 2.0**corrections, _MAX_MARGIN))
