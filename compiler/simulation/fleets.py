"""Replays a fleet's busiest period: each pool gets its classes' requests, mixed as they arrive."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from infer.compiler.fleets.accounts import Accounts
from infer.compiler.fleets.loads import Loads
from infer.compiler.fleets.problem import Floats
from infer.compiler.fleets.schedule import under_load
from infer.compiler.fleets.solved import Solved
from infer.compiler.questions.context import Progress, silent
from infer.compiler.runtime.evaluated import Cell, cell
from infer.compiler.simulation.cluster import Request
from infer.compiler.simulation.loads import Distribution, Load, arrival_times
from infer.compiler.simulation.report import Group, grouped
from infer.compiler.simulation.simulate import Simulator
from infer.compiler.simulation.traffic import Options, Traffic
from infer.dsl.diagnostics import error

_MOST_REPLICAS = 8
"""A larger pool is scaled down with its load, so that the requests cover minutes of its time, and not seconds."""
_LIMITS = ("ttft", "tpot", "latency")


@attrs.frozen(kw_only=True)
class Route:
    """One class on one pool."""

    traffic: str
    pool: str
    rate: float
    measured: Group
    estimates: Mapping[str, Cell]
    """The `ttft`, `tpot` and `attainment` that the plan rests on."""


@attrs.frozen(kw_only=True)
class FleetSimulation:
    """In seconds and requests."""

    fleet: str
    hours: str
    seed: int
    routes: tuple[Route, ...]
    attainment: Mapping[str, float]
    """For each class with a target, over all of its pools."""
    shares: Mapping[str, float]
    """The attainment that each of those targets asks for."""
    notes: tuple[str, ...]


class MixedTraffic(Traffic):
    """Several classes, each with its own lengths, hit rate and arrivals. `classes` tells them apart afterwards."""

    def __init__(self, streams: Sequence[Mapping[str, float]], classes: dict[Request, int], *arguments: Any) -> None:
        self._streams, self._classes = streams, classes
        super().__init__(*arguments)

    def _chosen(self) -> tuple[Load, str]:
        margin = max(self._count // 10, min(math.ceil(4 * self._in_flight()), 10 * self._count), 1)
        total, seed = self._count + 2 * margin, self._options.seed * len(self._streams)
        streams = list(enumerate(self._streams))
        times = np.array([arrival_times(own["rate"], total, seed + at, own["burstiness"]) for at, own in streams])
        earliest = np.argsort(times, axis=None)[:total]
        draws = [self._draws(own) for own in self._streams]
        for stream in (earliest // total).tolist():
            self._factory.cached = self._streams[stream]["hit_rate"]
            self._classes[self._factory.request(*next(draws[stream]))] = stream
        arrivals = times.ravel()[earliest].tolist()
        return Load(requests=list(self._classes), counted=range(margin, total - margin), arrivals=arrivals), ""

    def _draws(self, stream: Mapping[str, float]) -> Iterator[tuple[int, int]]:
        lengths = Distribution(**{name: stream[name] for name in attrs.fields_dict(Distribution)})
        stated = max(stream["max_length"], lengths.input + lengths.output) if stream["max_length"] else math.inf
        return lengths.draws(self._rng, int(min(self._longest, stated)))


def simulated(name: str, solved: Solved, options: Options, progress: Progress = silent) -> FleetSimulation:
    problem, accounts = solved.problem, solved.accounts
    if options.trace or options.priority or options.limits:
        advice = "a fleet's classes have their own lengths and targets; simulate a deployment for that"
        raise error("a fleet takes no trace, priority or limit", help=advice)
    if accounts is None:
        assert solved.solution.shortage is not None
        why = solved.solution.shortage.why
        raise error(f"`{name}` cannot be simulated, since it does not fit: {why}", problem.node.span)
    period, notes = int(accounts.busy_chips.sum(axis=0).argmax()), list[str]()
    pools = np.flatnonzero(accounts.plan.rates[..., period].any(axis=1)).tolist()
    routes = tuple(route for pool in pools for route in _routes(accounts, pool, period, options, progress, notes))
    attainment = {}
    for traffic, own in itertools.groupby(sorted(routes, key=lambda route: route.traffic), lambda route: route.traffic):
        if judged := [(route.measured.within["all"], route.rate) for route in own if route.measured.within]:
            attainment[traffic] = sum(share * rate for share, rate in judged) / sum(rate for _, rate in judged)
    return FleetSimulation(
        fleet=name,
        hours=problem.hours(period),
        seed=options.seed,
        routes=routes,
        attainment=attainment,
        shares={traffic: problem.node.number(f"traffic.{traffic}.target.share") for traffic in attainment},
        notes=tuple(dict.fromkeys(notes)),
    )


def _routes(
    accounts: Accounts, pool: int, period: int, options: Options, progress: Progress, notes: list[str]
) -> Iterator[Route]:
    problem, rates = accounts.problem, accounts.plan.rates[pool, :, period]
    name, served = problem.pools[pool].name, np.flatnonzero(rates)
    planned = np.maximum(problem.serving(accounts.plan.units)[pool, :, period], 1.0)
    replicas, scale = _scaled_down(planned, len(problem.pools[pool].phases))
    if scale < 1:
        notes.append(f"`{name}` runs at {scale:.1%} of its load, on as large a share of its replicas.")
    if problem.pools[pool].phases[0].spares:
        notes.append(f"`{name}` runs with its spare nodes lost.")
    loads = Loads(
        np.full(len(served), pool), np.tile(rates, (len(served), 1)), served, np.tile(planned, (len(served), 1))
    )
    estimates = accounts.pools.under(loads).figures("ttft", "tpot", "attainment")

    classes: dict[Request, int] = {}
    simulator = Simulator(name, under_load(accounts, pool, rates * scale, replicas), options, progress)
    if len(served) > 1:
        hit_rates = (accounts.pools.hits(loads).hit_tokens / accounts.pools.prompts(loads.pool))[0]
        streams = [
            {**_workload(accounts, pool, traffic), "rate": rates[traffic] * scale, "hit_rate": hit_rates[traffic]}
            for traffic in served.tolist()
        ]
        simulator.traffic = functools.partial(MixedTraffic, streams, classes)
    notes += simulator.simulate().notes
    counted = simulator.load.measured
    for stream, traffic in enumerate(served.tolist()):
        node = problem.classes[traffic]
        limits = {limit: node.number(f"target.{limit}") for limit in _LIMITS if node.at(f"target.{limit}")}
        yield Route(
            traffic=problem.names[traffic],
            pool=name,
            rate=float(rates[traffic]),
            measured=grouped([request for request in counted if classes.get(request, 0) == stream], limits),
            estimates={m: cell(float(own[stream])) for m, own in estimates.items() if limits or m != "attainment"},
        )


def _scaled_down(replicas: Floats, phases: int) -> tuple[Floats, float]:
    """Fewer replicas, and the share of the load that leaves no phase with more room than it has in the plan."""
    fewer = np.round(replicas * min(_MOST_REPLICAS / replicas[:phases].min(), 1.0)).clip(1)
    return fewer, float((fewer / replicas)[:phases].max())


def _workload(accounts: Accounts, pool: int, traffic: int) -> dict[str, float]:
    node, pools = accounts.problem.classes[traffic], accounts.pools
    fields = {name: node.number(f"workload.{name}", 0.0) for name in pools.fields}
    fields["input"] += pools.idle["image_tokens"][pool, traffic]
    return fields
