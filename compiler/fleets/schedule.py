"""A fleet's plan period by period, and its pools as deployments that can be simulated or exported."""

from collections.abc import Mapping

import attrs
import numpy as np

from infer.compiler.fleets.accounts import Accounts
from infer.compiler.fleets.loads import Loads
from infer.compiler.fleets.problem import Floats
from infer.dsl.resolution.nodes import Node


@attrs.frozen(kw_only=True)
class PoolInPeriod:
    replicas: int
    """With the spares. If it is disaggregated, those that decode."""
    prefill_replicas: int | None
    chips: int
    idle_chips: float
    """The billed chips beyond those that the load would keep fully busy: headroom for the targets, and spares."""
    rates: Mapping[str, float]
    """Requests a second, for each class that it serves."""


@attrs.frozen(kw_only=True)
class Period:
    hours: str
    """As in `06:00 to 12:00`."""
    pools: Mapping[str, PoolInPeriod]


@attrs.frozen(kw_only=True)
class SizedPool:
    name: str
    deployment: Node
    """At its largest, spares included, under the mixed load of its busiest period."""
    replicas: Mapping[str, tuple[int, int]]
    """By the path of each replica count, such as `shard.replicas`: its least and its most over the day."""
    workload: Mapping[str, float]
    """What an exporter must see of the workload, in place of the fields of `deployment`."""


def periods_in(accounts: Accounts) -> tuple[Period, ...]:
    problem, rates = accounts.problem, accounts.plan.rates
    replicas, idle = problem.replicas(accounts.plan.units), accounts.chips - accounts.busy_chips

    def pool_in(pool: int, period: int) -> PoolInPeriod:
        first, *others = replicas[pool, : len(problem.pools[pool].phases), period].tolist()
        served = zip(problem.names, rates[pool, :, period].tolist(), strict=True)
        return PoolInPeriod(
            replicas=round(first),
            prefill_replicas=round(sum(others)) if others else None,
            chips=round(accounts.chips[pool, period]),
            idle_chips=float(idle[pool, period]),
            rates={name: rate for name, rate in served if rate},
        )

    return tuple(
        Period(hours=problem.hours(at), pools={pool.name: pool_in(i, at) for i, pool in enumerate(problem.pools)})
        for at in range(rates.shape[2])
    )


def sized_pools(accounts: Accounts) -> list[SizedPool]:
    """The pools that get any load."""
    problem, plan, sized = accounts.problem, accounts.plan, []
    replicas = problem.replicas(plan.units)
    for index in np.flatnonzero(plan.rates.any(axis=(1, 2))).tolist():
        pool, own = problem.pools[index], replicas[index]
        rates = plan.rates[index, :, accounts.busy_chips[index].argmax()]
        counts = {phase.path: (int(own[at].min()), int(own[at].max())) for at, phase in enumerate(pool.phases)}
        deployment = under_load(accounts, index, rates, own.max(axis=1))
        served = plan.rates[index].any(axis=1)
        workload = {"most_images": float(accounts.pools.lengths.images[served].max())}
        if not accounts.pools.caches_prefixes[index]:  # A mix's `cached` then only weighs its prompts.
            mean = deployment.number("workload.input") * (1 - deployment.number("workload.cached"))
            workload |= {"input": max(mean, 1.0), "cached": 0.0}
        sized.append(SizedPool(name=pool.name, deployment=deployment, replicas=counts, workload=workload))
    return sized


def under_load(accounts: Accounts, pool: int, rates: Floats, replicas: Floats) -> Node:
    """A pool as a deployment, under those rates by class and with those replicas by phase."""
    return accounts.pools.under(Loads(np.array([pool]), rates[None], rates[None].argmax(1), replicas[None])).deployment(
        0
    )
