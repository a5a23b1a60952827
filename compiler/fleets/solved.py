"""A solved fleet: its metrics, why one is null, and their intervals."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from infer.compiler.fleets.accounts import Accounts, by_path
from infer.compiler.fleets.blocks import deployments_in
from infer.compiler.fleets.capacity import RESOLUTION
from infer.compiler.fleets.class_times import times_at_an_end
from infer.compiler.fleets.loads import Pools
from infer.compiler.fleets.problem import Floats, Problem
from infer.compiler.fleets.program import Plan
from infer.compiler.fleets.solver import Solution, needed, solve
from infer.compiler.intervals.doubt import Doubt, doubt_of
from infer.compiler.runtime.evaluated import chips_of
from infer.dsl.metrics import end_of
from infer.dsl.resolution.nodes import Node


@attrs.frozen(eq=False, slots=False)
class Solved:
    solution: Solution

    @classmethod
    def of(cls, fleet: Node) -> "Solved":
        return cls(solve(Problem(fleet)))

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @functools.cached_property
    def accounts(self) -> Accounts | None:
        plan = self.solution.plan
        return Accounts(self.solution, self.solution.capacities.pools, plan) if plan else None

    @functools.cached_property
    def metrics(self) -> Mapping[str, float]:
        """The numbers, by path. NaN is null, and a fleet that does not fit has none."""
        return self.accounts.metrics() if self.accounts else {}

    def number(self, name: str) -> float:
        """A metric, or an end of its interval such as `high(monthly_cost)`."""
        end, metric = end_of(name)
        value = self.metrics.get(metric, math.nan)
        if end is None or math.isnan(value):
            return value
        if self.why_no_interval:
            return math.nan
        fast, slow = (figures.get(metric, math.nan) for figures in self._ends)
        if math.isnan(slow):  # Slower pools cannot carry the load, so only the other end is known.
            is_known = fast != value and (fast > value) == (end == "high")
            return fast if is_known else math.nan
        return float((np.nanmax if end == "high" else np.nanmin)([fast, value, slow]))

    def why_null(self, name: str) -> str:
        """For a fleet that fits."""
        end, path = end_of(name)
        if end and not math.isnan(self.number(path)):
            return self.why_no_interval or "with steps at the slow end of their interval, a target cannot be met"
        *owner, metric = path.split(".")
        node = self.problem.node
        classes = {own: traffic for own, traffic in node.named("traffic").items() if owner in ([], ["traffic", own])}
        unsold = [own for own, traffic in classes.items() if traffic.at("tariff") is None]
        if metric in ("monthly_revenue", "margin") and unsold:
            return f"the class `{unsold[0]}` has no `tariff`"
        if metric == "margin" and self.metrics[".".join([*owner, "monthly_revenue"])] == 0:
            return "it has no revenue"
        if metric == "power" or metric.endswith(("cost", "margin")):
            field = "power" if metric == "power" else "price"
            lacking = (chip.label for chip in self._chips_used(owner) if chip.at(field) is None)
            return f"the chip `{next(lacking, '')}` has no `{field}`"
        reasons = {"attainment": "the class has no `target`", "utilization": "the pool has no chips"}
        return reasons.get(metric, "the pool is not disaggregated")

    @functools.cached_property
    def why_no_interval(self) -> str | None:
        used = self.solution.plan.units.sum(axis=(1, 2)).tolist() if self.solution.plan else itertools.repeat(True)
        return next((doubt for doubt in itertools.compress(self._doubts, used) if isinstance(doubt, str)), None)

    @functools.cached_property
    def _doubts(self) -> list[Doubt | str]:
        """By pool."""
        return [doubt_of(node) for node in deployments_in(self.problem.node)]

    @functools.cached_property
    def _ends(self) -> list[Mapping[str, float]]:
        """The metrics with every pool's steps at the fast end of their interval, and at the slow end.

        A class's times are those of the pools as planned. Counts and money are those of pools resized to meet the
        targets again, with the routing kept and their capacity's own doubt too. Where a pool cannot grow that far, the
        load spills to others at their own prices, so the fleet is planned anew.
        """
        assert self.accounts is not None
        problem, plan = self.problem, self.accounts.plan
        stepped = [self._pools_at(end) for end in range(2)]
        both = [self._burdened(pools, side) for side, pools in zip((-1, 1), stepped, strict=True)]
        wanted = [_replicas_needed(pools, plan) for pools in both]
        spills = any(serving is not None and not problem.has_room_for(serving, plan.rates) for serving in wanted)
        ends = list[Mapping[str, float]]()
        nominal = {
            time: np.array([self.metrics[f"traffic.{name}.{time}"] for name in problem.names])
            for time in ("ttft", "tpot")
        }
        for side, by_steps, pools, serving in zip((-1, 1), stepped, both, wanted, strict=True):
            money = Solved(solve(pools.problem)).metrics if spills and len(problem.pools) > 1 else {}
            if not money and serving is not None:
                resized = attrs.evolve(plan, units=problem.units_for(serving, plan.rates))
                money = Accounts(self.solution, pools, resized).metrics()
            times = times_at_an_end(by_steps, plan, self._doubts, nominal, side)
            ends.append({**money, **dict(by_path("traffic", problem.names, times))})
        return ends

    def _pools_at(self, end: int) -> Pools:
        numbers = {
            (path := f"pool.{pool.name}.{field}"): self.problem.node.number(path) * factors[end]
            for pool, doubt in zip(self.problem.pools, self._doubts, strict=True)
            if isinstance(doubt, Doubt)
            for field, factors in doubt.scalings.items()
        }
        return self.solution.capacities.pools.changed(numbers)

    def _burdened(self, pools: Pools, side: int) -> Pools:
        burdens = tuple(doubt.burden(side) if isinstance(doubt, Doubt) else 1.0 for doubt in self._doubts)
        return pools if set(burdens) == {1.0} else pools.changed({}, burdens)

    def _chips_used(self, owner: list[str]) -> Iterator[Node]:
        assert self.solution.plan is not None
        for pool, bought in zip(self.problem.pools, self.solution.plan.units, strict=True):
            if bought.any() and (owner[:1] != ["pool"] or owner[1] == pool.name):
                yield from chips_of(pool.deployment)


def _replicas_needed(pools: Pools, plan: Plan) -> Floats | None:
    """By pool, phase and period, for the plan's routing. None where even an idle pool would miss a target."""
    if not (pools.idle["meets"] > 0)[plan.rates.any(axis=2)].all():
        return None
    shares = needed(pools, plan).max(axis=1, keepdims=True)
    return np.asarray(pools.problem.serving(plan.units) * shares * (1 - RESOLUTION))
