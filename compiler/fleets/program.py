"""The mixed-integer program of a fleet, for HiGHS. docs/fleets.md states it.

In each period a pool runs in one mode, which is a set of classes that it admits. Each mode has its own routing and its
own cuts, so a class's target binds only where the class is served. This is the convex hull form of that disjunction
(Balas, 1979), whose relaxation is much tighter than one with a big M.
"""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from infer.compiler.fleets.capacity import Cut
from infer.compiler.fleets.linear import LinearProgram
from infer.compiler.fleets.problem import Day, Flags, Floats, Indices, Problem

Goal: TypeAlias = Literal["cheapest", "fullest", "balanced"]
"""The least cost; the least unserved traffic; or, for given counts, the routing that leaves the most slack."""

_LOAD_STEPS = np.array([0.25, 0.25, 0.25, 0.15, 0.07, 0.03])
_LOAD_COSTS = np.array([1.0, 1.05, 1.1, 1.4, 3.0, 10.0])
"""A convex cost of load over capacity. It sends a class where it is cheapest, and elsewhere before a pool is full."""
_NOTHING = 1e-7  # Of a class's demand. The solver leaves such crumbs within its tolerance.


@attrs.define(eq=False)
class Mode:
    pool: int
    admitted: Flags
    """By class."""
    cuts: list[list[Cut]]
    """By period."""
    corrections: Indices
    """By period: how many of its cuts came from plans that failed."""


@attrs.frozen(eq=False)
class Plan:
    units: Floats
    """By pool, phase and period."""
    rates: Floats
    """By pool, class and period."""
    modes: list[tuple[Mode, int]]
    """Each mode that has a load, with the period."""
    unserved: Floats
    """By class and period, as a share of the demand."""
    cost: float
    bound: float
    """No plan that keeps to the cuts costs less."""


@attrs.frozen(eq=False)
class Program:
    problem: Problem
    day: Day
    weights: Floats
    """By pool and phase: the cost of a unit."""
    modes: Sequence[Mode]
    gap: float
    """The solver stops within this share of its bound."""
    is_whole: bool = True
    """Otherwise replicas are fractional, spares are left out, and a pool may split into modes."""
    held_back: Floats | float = 0.0
    """By pool and phase: units that count against every resource beyond those that are bought."""

    def solve(self, goal: Goal = "cheapest", units: Floats | None = None) -> Plan | None:
        """None where there is no plan. A `balanced` one keeps to the given `units`."""
        lp, (classes, periods) = LinearProgram(), self.day.demand.shape
        bought = self._units(lp, goal, units)
        routes: list[tuple[Mode, int, Indices]] = []
        for pool in range(len(self.problem.pools)):
            modes = [mode for mode in self.modes if mode.pool == pool]
            may_idle = units is None and self.problem.pools[pool].phases[0].spares > 0  # And then it needs no spares.
            has_choice = self.is_whole and (len(modes) > 1 or may_idle)
            for period in range(periods if modes else 0):
                chosen = lp.variables(len(modes), high=1, is_whole=True) if has_choice else None
                if has_choice:
                    lp.at_most(1, (chosen, 1))
                shares, busy = self._route(lp, modes, period, chosen)
                self._house(lp, pool, bought[pool, :, period], shares, busy, chosen)
                if units is not None:
                    self._charge(lp, pool, self.problem.serving(units)[pool, :, period], busy)
                routes += zip(modes, itertools.repeat(period), shares)
        unserved = lp.variables((classes, periods), high=goal == "fullest", cost=self.day.weights)
        self._serve(lp, routes, unserved)
        for resource, period in itertools.product(self.problem.resources, range(periods)):
            supply = max(resource.supply - np.sum(resource.use * self.held_back), 0.0)
            lp.at_most(supply, (bought[..., period], resource.use))
        if (solved := lp.solve(self.gap)) is None:
            return None
        values, cost, bound = solved
        rates, modes_run = np.zeros((len(bought), classes, periods)), []
        for mode, period, share in routes:
            if (own := np.where(values[share] > _NOTHING, values[share], 0.0)).any():
                rates[mode.pool, mode.admitted, period] += own * self.day.demand[mode.admitted, period]
                modes_run.append((mode, period))
        counts = values[bought].round() if self.is_whole else values[bought]
        return Plan(counts, rates, modes_run, values[unserved], cost, bound)

    def rounded(self) -> Plan | None:
        """The linear program's plan, rounded up. For a large fleet it is as good as the cheapest, and far quicker."""
        problem, spares = self.problem, self.problem.spare_units
        plan = attrs.evolve(self, is_whole=False, held_back=spares + 1).solve()
        if plan is None:
            return None
        units = problem.units_for(plan.units * problem.by_phase("unit_replicas")[..., None], plan.rates)
        cost = float(np.einsum("ps,pst,t", self.weights, units, self.day.weights))
        return attrs.evolve(plan, units=units, cost=cost)

    def _units(self, lp: LinearProgram, goal: Goal, given: Floats | None) -> Indices:
        """Variables by pool, phase and period. A fixed pool has the same ones in every period."""
        problem, weights = self.problem, self.day.weights
        most = problem.stated_units
        bought = np.zeros((*most.shape, len(weights)), np.int64)
        for index, pool in enumerate(problem.pools):
            spans = weights if pool.is_elastic else np.ones(1)
            high = most[index, :, None]
            low = np.where(np.isinf(high) | pool.is_elastic, 0.0, high)
            if given is not None:
                low = high = given[index, :, : len(spans)]
            cost = self.weights[index, :, None] * spans * (goal == "cheapest")
            bought[index] = lp.variables(cost.shape, low, high, cost, is_whole=self.is_whole and given is None)
        return bought

    def _route(
        self, lp: LinearProgram, modes: Sequence[Mode], period: int, chosen: Indices | None
    ) -> tuple[list[Indices], Indices]:
        """For each mode: the share of each admitted class's demand that it takes, and the replicas that this needs."""
        shares, busy = [], lp.variables((len(modes), self.problem.phases))
        for index, mode in enumerate(modes):
            demand, most = self.day.demand[mode.admitted, period], self._most(period)[mode.admitted]
            shares.append(share := lp.variables(len(demand), high=most))
            for cut in mode.cuts[period]:
                lp.at_most(0, (share, cut.needs[mode.admitted] * demand), (busy[index], -cut.gives))
            if chosen is not None:
                for variable, limit in zip(share, most, strict=True):
                    lp.at_most(0, (variable, 1), (chosen[index], -limit))
        return shares, busy

    def _house(
        self,
        lp: LinearProgram,
        pool: int,
        bought: Indices,
        shares: list[Indices],
        busy: Indices,
        chosen: Indices | None,
    ) -> None:
        """The units hold the busy replicas and the spares, and one replica for however small a load."""
        every = np.concatenate(shares)
        for index, phase in enumerate(self.problem.pools[pool].phases):
            spares: list[Any] = [] if chosen is None else [(chosen, phase.spares)]
            held = (bought[index], -phase.unit_replicas)
            lp.at_most(0, (busy[:, index], 1), *spares, held)
            if self.is_whole:
                lp.at_most(0, (every, self.day.weights.min() / len(every)), *spares, held)
            if phase.stated < np.inf:
                lp.at_most(
                    phase.stated if spares else max(phase.stated - phase.spares, 0), (busy[:, index], 1), *spares
                )

    def _charge(self, lp: LinearProgram, pool: int, serving: Floats, busy: Indices) -> None:
        for index, phase in enumerate(self.problem.pools[pool].phases):
            cost = _LOAD_COSTS * self.weights[pool, index] / phase.unit_replicas
            steps = lp.variables(len(_LOAD_STEPS), high=_LOAD_STEPS * serving[index], cost=cost)
            lp.at_most(0, (busy[:, index], 1), (steps, -1))

    def _serve(self, lp: LinearProgram, routes: Sequence[tuple[Mode, int, Indices]], unserved: Indices) -> None:
        """Every request is served in its own period, or if deferrable within the day."""
        shares = [[[variable] for variable in own] for own in unserved.tolist()]
        for mode, period, share in routes:
            for traffic, variable in zip(np.flatnonzero(mode.admitted).tolist(), share.tolist(), strict=True):
                shares[traffic][period].append(variable)
        for traffic, own in enumerate(shares):
            if self.problem.deferrable[traffic]:
                lp.equal(1, *zip(own, self.day.weights, strict=True))
            else:
                for period in np.flatnonzero(self.day.demand[traffic]).tolist():
                    lp.equal(1, (own[period], 1))

    def _most(self, period: int) -> Floats:
        """By class: the largest multiple of its demand that the period can get."""
        return np.where(self.problem.deferrable, 1 / self.day.weights[period], 1.0) * (self.day.demand[:, period] > 0)
