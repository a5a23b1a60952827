"""What is reported of a fleet beyond its metrics: its notes and its explanation."""

import math
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from infer.compiler.fleets.accounts import Accounts
from infer.compiler.fleets.blocks import is_fleet
from infer.compiler.fleets.evaluated import EvaluatedFleet
from infer.compiler.fleets.schedule import Period, periods_in
from infer.compiler.fleets.solved import Solved
from infer.compiler.fleets.solver import loads_of
from infer.compiler.fleets.worth import Worth, worths
from infer.compiler.questions.cache_notes import collapse_notes, hit_rate_notes
from infer.compiler.questions.context import Context
from infer.compiler.questions.display import Displayed
from infer.compiler.questions.error_estimates import Intervals, interval_of
from infer.compiler.questions.load_notes import load_notes
from infer.compiler.questions.notes import notes_on
from infer.compiler.runtime.evaluated import Cell, cell

_WIDE_MIX = 1.0
"""From this `input_sigma` of a mix on, its classes' attainment often strays from the simulator's."""


@attrs.frozen(kw_only=True)
class FleetExplanation(Displayed):
    """What `infer explain` prints of a fleet, in the JSON units. One that does not fit has only metrics and notes."""

    name: str
    metrics: Mapping[str, Cell]
    units: Mapping[str, str]
    intervals: Intervals | None
    bill: Mapping[str, Mapping[str, Cell]]
    """By pool, then by class: USD a month."""
    worths: tuple[Worth, ...]
    periods: tuple[Period, ...]
    notes: tuple[str, ...]


def names_a_fleet(context: Context, name: str) -> bool:
    return is_fleet(context.document.node(context.point(name)))


def solved_in(context: Context, name: str) -> Solved:
    """A fleet, or a search's one result."""
    result = context.evaluated([name])[name]
    assert isinstance(result, EvaluatedFleet) and result.solved[0] is not None
    return result.solved[0]


def day_of(context: Context, name: str) -> tuple[Period, ...]:
    """Empty where it does not fit."""
    accounts = None if context.why_absent(name) else solved_in(context, name).accounts
    return periods_in(accounts) if accounts else ()


def fleet_intervals(context: Context, name: str) -> Intervals | None:
    if context.why_absent(name) or solved_in(context, name).why_no_interval:
        return None
    result = context.evaluated([name])[name]
    declared = context.document.schema.metrics_of(result.points.node).values()
    return {metric.name: interval_of(result, metric) for metric in declared if metric.type == "number"}


def fleet_explained(context: Context, name: str) -> FleetExplanation:
    result, accounts = context.evaluated([name])[name], solved_in(context, name).accounts
    declared = context.document.schema.metrics_of(result.points.node).values()
    return FleetExplanation(
        name=name,
        metrics=result.metrics(declared),
        units={metric.name: metric.unit for metric in declared},
        intervals=fleet_intervals(context, name),
        bill=dict(_bill(solved_in(context, name))),
        worths=worths(accounts) if accounts else (),
        periods=day_of(context, name),
        notes=(*notes_on([(name, result.points.node)]), *pool_notes(context, name)),
    )


def pool_notes(context: Context, name: str) -> Iterator[str]:
    """What a deployment would be told of its load, for each pool in its busiest period."""
    if context.why_absent(name) or not (accounts := solved_in(context, name).accounts):
        return
    pools, (loads, periods) = accounts.pools, loads_of(accounts.problem, accounts.plan)
    for pool in np.unique(loads.pool).tolist():
        rows = np.flatnonzero((loads.pool == pool) & (periods == accounts.busy_chips[pool].argmax()))
        peak, path = loads.only(rows[:1]), f"{name}.pool.{accounts.problem.pools[pool].name}"
        loaded = pools.under(peak)
        yield from load_notes([(path, loaded.evaluated(0))])
        if loaded.inputs["target.own_moments"][0] >= 1 and loaded.inputs["mix.input_sigma"][0] > _WIDE_MIX:
            yield (
                f"{path}: Short prompts wait there behind far longer ones, and `attainment` can be 10 points off: "
                "check it with `infer simulate`. A pool for each can take fewer chips."
            )
        if pools.hits_follow(peak).any():
            load = float(pools.after_a_restart(peak).figures("utilization")["utilization"][0])
            yield from (f"{path}: {note}" for note in collapse_notes(load))
        yield from (f"{path}: {note}" for note in dict.fromkeys(_of_hit_rates(accounts, pool)))


def _of_hit_rates(accounts: Accounts, pool: int) -> Iterator[str]:
    """For each class that the pool serves, in the busiest period in which it does."""
    problem, (loads, periods) = accounts.problem, loads_of(accounts.problem, accounts.plan)
    own = problem.pools[pool]
    for traffic in np.unique(loads.seen_by[loads.pool == pool]).tolist():
        rows = np.flatnonzero((loads.pool == pool) & (loads.seen_by == traffic))
        peak = loads.only(rows[[accounts.busy_chips[pool, periods[rows]].argmax()]])
        counts = {phase.path: float(count) for phase, count in zip(own.phases, peak.replicas[0], strict=False)}
        node = own.deployment.replaced({"workload": problem.classes[traffic].at("workload"), **counts})
        lifetime = math.inf
        if node.number("workload.cached", 0.0):
            lifetime = float(accounts.pools.under(peak).figures("cache_lifetime")["cache_lifetime"][0])
        yield from hit_rate_notes(node, lifetime)


def _bill(solved: Solved) -> Iterator[tuple[str, dict[str, Cell]]]:
    for index, charges in enumerate(solved.accounts.charges if solved.accounts else ()):
        charged = {solved.problem.names[traffic]: cell(float(charges[traffic])) for traffic in np.flatnonzero(charges)}
        yield solved.problem.pools[index].name, charged
