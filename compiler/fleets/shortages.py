"""Why a fleet has no plan: the class, the period, and what ran out."""

from collections.abc import Iterator
from typing import NamedTuple

import attrs
import numpy as np

from infer.compiler.fleets.capacity import Capacities
from infer.compiler.fleets.loads import Pools
from infer.compiler.fleets.modes import EXACT_GAP
from infer.compiler.fleets.problem import Flags, Floats, Problem
from infer.compiler.fleets.program import Program
from infer.dsl import units
from infer.dsl.resolution.nodes import Node

_MAX_POOLS_NAMED = 3
_SOME = 1e-6  # A smaller share of a demand is within the solver's tolerance.


class Shortage(NamedTuple):
    why: str
    share: float = 1.0
    """Of the class's demand. A search follows it toward fleets that fit."""


def without_a_pool(capacities: Capacities) -> Shortage | None:
    problem = capacities.pools.problem
    for traffic in np.flatnonzero(~capacities.eligible.any(axis=0)).tolist():
        allowed = np.flatnonzero(problem.allowed[:, traffic])[:_MAX_POOLS_NAMED].tolist()
        reasons = (f"On `{problem.pools[pool].name}`, {_refusal(capacities.pools, pool, traffic)}" for pool in allowed)
        return Shortage(f"no pool can serve `{problem.names[traffic]}` in any period. {'. '.join(reasons)}")
    return None


def _refusal(pools: Pools, pool: int, traffic: int) -> str:
    idle = pools.at_rest.evaluated(pool * pools.shape[1] + traffic)
    if why := idle.why(0):
        return why
    if "attainment" not in idle.outputs.metrics:
        return "the policy gives no percentiles, so no target can be checked"
    limited = (name for name in ("ttft", "tpot", "latency") if pools.problem.classes[traffic].at(f"target.{name}"))
    times = " and ".join(f"a {name} of {units.readable(idle.raw(name)[0], 's')}" for name in limited)
    kept = round(idle.raw("attainment")[0], 4)
    if kept >= 1:
        return f"an idle replica has {times}, yet a rare request misses any target; lower `target.share`"
    serve = idle.points.node.at("serve")
    if isinstance(serve, Node) and "timeout" in serve.fields and serve.at("timeout") is None:
        return f"an idle replica waits for a full batch, and so has {times}; set `serve.timeout`"
    met = units.readable(kept, "%")
    return f"even an idle replica has {times}, so {met} meet the target; loosen it, or shard over more chips"


def of_supply(program: Program, capacities: Capacities) -> Shortage:
    """From the plan that leaves the least traffic unserved."""
    problem = program.problem
    # A large fleet's shortage is told by its linear program, which is quicker, unless only whole replicas cause it.
    plan = attrs.evolve(program, is_whole=False).solve("fullest") if program.gap > EXACT_GAP else None
    if plan is None or plan.unserved.max() < _SOME:
        plan = program.solve("fullest")
    if plan is None:
        return _stated_too_many(problem)
    if plan.unserved.max() < _SOME:
        return Shortage("no plan was found that holds on the mixed loads; give each class its own `pools`")
    missing = plan.unserved * problem.day.demand
    traffic = int(plan.unserved.max(axis=1).argmax())
    if problem.deferrable[traffic]:
        rate, when, used = missing[traffic].mean(), "over the day", plan.units
    else:
        period = int(missing[traffic].argmax())
        rate, when = missing[traffic, period], f"in period {period + 1} ({problem.hours(period)})"
        used = plan.units[..., period : period + 1]
    limits = ", ".join(_exhausted(problem, capacities.eligible[:, traffic], used)) or "the pools that admit it"
    why = f"`{problem.names[traffic]}` is short by about {units.readable(rate, 'req/s')} {when}. What ran out: {limits}"
    return Shortage(why, float(plan.unserved[traffic].max()))


def _exhausted(problem: Problem, eligible: Flags, used: Floats) -> Iterator[str]:
    """The limits that keep one of the class's pools from growing by a replica."""
    step = np.where(used.max(axis=2) > 0, 1.0, 1 + problem.spare_units) * eligible[:, None]
    for resource in problem.resources:
        taken = np.einsum("ps,pst->t", resource.use, used).max()
        if (growth := (resource.use * step).sum(axis=1).max()) and taken + growth > resource.supply:
            yield resource.label
    for index in np.flatnonzero(eligible):
        pool = problem.pools[index]
        for phase, field in zip(pool.phases, ("replicas", "prefill_replicas"), strict=False):
            if phase.stated < np.inf:
                yield f"`pool.{pool.name}.{field}` ({phase.stated:,.0f})"


def _stated_too_many(problem: Problem) -> Shortage:
    bought = problem.over_the_day(np.zeros((len(problem.pools), problem.phases, 1)))[..., 0]
    passed = [resource.label for resource in problem.resources if (resource.use * bought).sum() > resource.supply]
    if not passed:
        return Shortage("its figures are too extreme to solve; check the units of its rates")
    return Shortage(f"the stated `replicas` alone take more than {' and '.join(passed)}, in every period")
