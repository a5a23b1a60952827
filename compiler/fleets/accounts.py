"""From a fleet's plan to its metrics: chips, the bill, each class's share of it, and its worst period."""

import functools
from collections.abc import Iterator

import attrs
import numpy as np

from infer.compiler.economics.costs import SECONDS_IN_AN_HOUR, TOKENS_IN_A_PRICE
from infer.compiler.fleets.loads import Pools
from infer.compiler.fleets.problem import Floats, Problem
from infer.compiler.fleets.program import Plan
from infer.compiler.fleets.solver import Solution, loads_of
from infer.compiler.intervals.doubt import overloaded
from infer.dsl import units

HOURS_IN_A_MONTH = units.parse_quantity("1 month")[0] / SECONDS_IN_AN_HOUR
_TOKEN_COSTS = ("uncached_cost", "cached_cost", "output_cost")


@attrs.frozen(eq=False, slots=False)
class Accounts:
    """Arrays run over pools, then classes or phases, then periods. NaN stands for null."""

    solution: Solution
    pools: Pools
    plan: Plan

    def metrics(self) -> dict[str, float]:
        """By path, such as `pool.main.chips`."""
        with np.errstate(all="ignore"):
            of_classes, of_pools = self._of_classes(), self._of_pools()
            cost, revenue = of_pools["monthly_cost"].sum(), of_classes["monthly_revenue"].sum()
            found = {
                "chips": self.chips.sum(axis=0).max(),
                "power": self._summed(self.problem.by_phase("unit_chips") * self.problem.by_phase("wall_power"))
                .sum(axis=0)
                .max(),
                "utilization": self.busy_chips.sum() / self.chips.sum(),
                "monthly_cost": cost,
                "monthly_revenue": revenue,
                "margin": 1 - cost / revenue,
                "gap": self.solution.gap,
            }
        found |= by_path("pool", [pool.name for pool in self.problem.pools], of_pools)
        found |= by_path("traffic", self.problem.names, of_classes)
        return {name: float(value) if np.isfinite(value) else np.nan for name, value in found.items()}

    @property
    def problem(self) -> Problem:
        return self.solution.problem

    @functools.cached_property
    def chips(self) -> Floats:
        """By pool and period: those that are billed."""
        return self._summed(self.problem.by_phase("unit_chips"))

    @functools.cached_property
    def busy_chips(self) -> Floats:
        """By pool and period: the chips that its load would keep fully busy, without any target."""
        loads, periods = loads_of(self.problem, self.plan)
        busy = np.zeros_like(self.chips)
        serving = (loads.replicas * self.problem.by_phase("replica_chips")[loads.pool]).sum(axis=1)
        busy[loads.pool, periods] = serving * self.pools.under(loads).figures("utilization")["utilization"]
        return busy

    @functools.cached_property
    def bill(self) -> Floats:
        """By pool, for a month."""
        prices = self.solution.prices
        hourly = self._summed(prices.units) + prices.fees[:, None] * (self.chips > 0)
        return np.asarray(hourly.mean(axis=1) * HOURS_IN_A_MONTH)

    @functools.cached_property
    def requests(self) -> Floats:
        """By pool and class, for a month."""
        return np.asarray(self.plan.rates.mean(axis=2) * SECONDS_IN_AN_HOUR * HOURS_IN_A_MONTH)

    @functools.cached_property
    def charges(self) -> Floats:
        """By pool and class: the pool's bill, split by the chips that each class would need there alone."""
        work = self.solution.capacities.work * self.requests
        # A pool with stated replicas may get no load. All classes then pay for it, by their work elsewhere.
        work = np.where(work.any(axis=1, keepdims=True), work, work.sum(axis=0))
        return np.where(work > 0, self.bill[:, None] * work / work.sum(axis=1, keepdims=True), 0.0)

    def _summed(self, by_unit: Floats) -> Floats:
        """By pool and period. A phase that is not bought adds nothing, even where its figure is null."""
        return np.asarray(np.where(self.plan.units > 0, by_unit[..., None] * self.plan.units, 0.0).sum(axis=1))

    def _of_pools(self) -> dict[str, Floats]:
        replicas = self.problem.replicas(self.plan.units)
        is_split = [len(pool.phases) > 1 for pool in self.problem.pools]
        return {
            "peak_replicas": replicas[:, 0].max(axis=1),
            "mean_replicas": replicas[:, 0].mean(axis=1),
            "peak_prefill_replicas": np.where(is_split, replicas[:, 1:].sum(axis=1).max(axis=1), np.nan),
            "chips": self.chips.max(axis=1),
            "monthly_cost": self.bill,
            "utilization": self.busy_chips.sum(axis=1) / self.chips.sum(axis=1),
        }

    def _of_classes(self) -> dict[str, Floats]:
        alone, cost = self._alone(), self.charges.sum(axis=0)
        # Tokens are counted in millions, by pool and class.
        prompts, replies = (self.requests * alone[name] / TOKENS_IN_A_PRICE for name in ("prompt", "reply"))
        tokens = {"input": prompts * (1 - alone["hit_rate"]), "cached": prompts * alone["hit_rate"], "output": replies}
        revenue = sum(sold.sum(axis=0) * self.problem.by_class(f"tariff.{name}") for name, sold in tokens.items())
        # Each kind of token keeps its part in a request's cost, and bears the idle time in proportion.
        mean = {name: (self.requests * alone[name]).sum(axis=0) for name in (*_TOKEN_COSTS, "request_cost")}
        markup = np.where(cost == 0, 0.0, cost / mean["request_cost"] / self.requests.sum(axis=0))
        return {
            "cost": cost / replies.sum(axis=0),
            **{name: mean[name] * markup for name in _TOKEN_COSTS},
            "monthly_cost": cost,
            "monthly_revenue": np.asarray(revenue),
            "margin": 1 - cost / revenue,
            **worst_periods(self.pools, self.plan),
        }

    def _alone(self) -> dict[str, Floats]:
        """By pool and class, over the day: the class's metrics alone, at a rate that fills the pool as the mix does."""
        loads = loads_of(self.problem, self.plan)[0]
        names = (*_TOKEN_COSTS, "request_cost", "hit_rate", "throughput", "total_throughput", "request_rate")
        rows = np.arange(len(loads.pool))
        found = {name: values[rows, loads.seen_by] for name, values in self.pools.apart(loads, *names).items()}
        found["reply"] = found["throughput"] / found["request_rate"]
        found["prompt"] = found["total_throughput"] / found["request_rate"] - found["reply"]
        shares = loads.rates[rows, loads.seen_by] / self.plan.rates.sum(axis=2)[loads.pool, loads.seen_by]
        means = {name: np.zeros(self.pools.shape) for name in found}
        for name, values in found.items():
            np.add.at(means[name], (loads.pool, loads.seen_by), shares * values)
        return means


def worst_periods(pools: Pools, plan: Plan, burdens: Floats | None = None) -> dict[str, Floats]:
    """By class. In each period a class's figure is the mean over its requests, on whichever pools they run.

    At an end of an interval, `burdens` are by pool the factors on its utilization, and may take that above 1.
    """
    loads, periods = loads_of(pools.problem, plan)
    served = plan.rates.sum(axis=0)
    shares = plan.rates[loads.pool, loads.seen_by, periods] / served[loads.seen_by, periods]
    found = pools.under(loads).figures("fits", "ttft", "tpot", "attainment", "utilization")
    busy = np.zeros(len(periods)) if burdens is None else found["utilization"] * burdens[loads.pool]
    runs, worst = (found["fits"] > 0) | (busy >= 1), {}
    for name in ("ttft", "tpot", "attainment"):
        sign, means = -1 if name == "attainment" else 1, np.zeros(served.shape)
        values = overloaded(name, found[name], np.maximum(busy, 1.0))
        np.add.at(means, (loads.seen_by, periods), shares * np.where(runs, values, 0.0 if sign < 0 else np.nan))
        worst[name] = sign * np.max(sign * means, axis=1, where=served > 0, initial=-np.inf)
    return {**worst, "attainment": np.where(pools.has_target, worst["attainment"], np.nan)}


def by_path(group: str, names: list[str], figures: dict[str, Floats]) -> Iterator[tuple[str, float]]:
    for index, name in enumerate(names):
        yield from ((f"{group}.{name}.{metric}", values[index]) for metric, values in figures.items())
