"""From a checked deployment and some options to a simulation's report."""

import random
from collections.abc import Callable, Iterator, Mapping

import attrs
import numpy as np

from infer.compiler.questions.context import Progress, silent
from infer.compiler.runtime.evaluated import Evaluated, Points, evaluate_all
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import paths
from infer.compiler.serving.deployment import Policy, Technique
from infer.compiler.serving.target import Target, limits_of
from infer.compiler.simulation.loads import Load
from infer.compiler.simulation.machines import EvaluatedSchedule
from infer.compiler.simulation.report import Simulation, grouped, rates
from infer.compiler.simulation.routing import Dispatcher
from infer.compiler.simulation.run import run
from infer.compiler.simulation.sampling import sampling_notes, standard_errors
from infer.compiler.simulation.traffic import Options, Traffic
from infer.dsl.diagnostics import error
from infer.dsl.resolution.nodes import Node

MAX_REPLICAS = 10_000
_BEHIND = 0.5
"""A run that finishes less than this share of an open load has fallen behind, and not by chance."""
_ESTIMATED = ("ttft", "ttft_p99", "tpot", "tpot_p99", "latency", "request_rate", "throughput", "hit_rate")


@attrs.define
class Simulator:
    name: str
    node: Node
    options: Options
    progress: Progress = silent
    traffic: Callable[[EvaluatedSchedule, Mapping[str, float], Evaluated, Options], Traffic] = Traffic
    notes: list[str] = attrs.field(factory=list, init=False)
    refused: int = attrs.field(default=0, init=False)
    load: Load = attrs.field(init=False)

    def simulate(self) -> Simulation:
        self._require_a_scheduler()
        self.progress("Compiling", 0, None)
        points = Points(self.node)
        (estimate,) = evaluate_all([points])
        fields = dict(zip(paths(self.node), points.numbers()[:, 0].tolist(), strict=True))
        fields["workload.input"] += float(estimate.raw("image_tokens")[0])
        self._require_a_fit(estimate)
        self.options = attrs.evolve(self.options, limits={**limits_of(self.node, fields), **self.options.limits})
        schedule = EvaluatedSchedule(points.structure, points.numbers())
        if max(pool["replicas"] for pool in schedule.pools) > MAX_REPLICAS:
            raise error(f"a simulation takes at most {MAX_REPLICAS:,} replicas", help="scale the load down with them")
        traffic = self.traffic(schedule, fields, estimate, self.options)
        self.load, self.notes, self.refused = traffic.load, traffic.notes, traffic.refused
        requests = self.load.requests
        machines = schedule.machines(requests, min(schedule.settings["slots"] * 2, self.load.clients or len(requests)))
        rng, to_ranks = random.Random(f"router {self.options.seed}"), schedule.pools[-1]["routed_to_ranks"] > 0
        dispatcher = Dispatcher(schedule.router, machines[-1], rng, to_ranks) if schedule.router else None
        run(self.load, schedule.scheduler, machines, schedule.settings, schedule.handling, self.progress, dispatcher)
        if machines[-1].caches and not any(cache.lookups for caches in machines[-1].caches for cache in caches):
            self.notes.append("The policy's scheduler does not use the prefix caches, so nothing hits.")
        errors = [error for machine in machines for error in machine.times.errors()]
        return self._report(traffic.described, estimate, errors)

    def _report(self, described: str, estimate: Evaluated, errors: list[float]) -> Simulation:
        options, counted = self.options, self.load.measured
        classes = {"all": grouped(counted, options.limits, self.refused)}
        if options.priority:
            for name, is_priority in (("priority", True), ("standard", False)):
                classes[name] = grouped([r for r in counted if r.is_priority == is_priority], options.limits)
        skipped = list(self._unsimulated())
        self.notes += (
            f"`{sort}` is not simulated: these figures are of single requests without it." for sort in skipped
        )
        is_alike = estimate.fits[0] and options.trace is None and not skipped
        achieved = rates(self.load)
        if is_alike and not self.load.clients and achieved["request_rate"] < _BEHIND * estimate.raw("request_rate")[0]:
            self.notes.append(
                "Far fewer requests finished than arrived, so it reached no steady state: the estimates do not hold, "
                "and a longer run may be slower still. A smaller `serve.batch` helps where prefills starve decoding."
            )
        is_overloaded = options.trace is None and not estimate.fits[0]  # Its waits grow by a trend, and not by chance.
        by_chance = {} if is_overloaded else standard_errors(self.load)
        self.notes += sampling_notes(by_chance, self.load)
        return Simulation(
            deployment=self.name,
            load=described,
            seed=options.seed,
            limits=dict(options.limits),
            classes=classes,
            **achieved,
            preemptions=sum(request.preemptions for request in counted),
            hit_rate=sum(request.cached for request in counted) / sum(request.input for request in counted),
            refused=self.refused,
            estimates={m: float(estimate.raw(m)[0]) for m in _ESTIMATED if is_alike and m in estimate.outputs.metrics},
            step_error=float(np.mean(errors)),
            worst_step_error=max(errors),
            standard_errors=by_chance,
            notes=tuple(self.notes),
        )

    def _require_a_scheduler(self) -> None:
        serve = self.node.at("serve")
        assert isinstance(serve, Node) and serve.kind is not None and issubclass(serve.kind, Policy)
        owners = [next(cls for cls in serve.kind.__mro__ if name in vars(cls)) for name in ("schedule", "serve")]
        # A policy that changes `serve` and inherits `schedule` would be simulated as its parent.
        if not issubclass(owners[0], owners[1]) or owners[0] is Policy:
            problem = f"the policy `{serve.kind.kind}` has no scheduler, so `{self.name}` cannot be simulated"
            raise error(problem, serve.span, help="use `infer compile`, or give the policy a `schedule` method")

    def _require_a_fit(self, estimate: Evaluated) -> None:
        """An overload can be simulated, so the limits are those at a trickle of requests."""
        points, numbers = estimate.points, estimate.points.numbers()
        numbers[[path == "workload.rate" for path in paths(self.node)]] = 1e-6
        if why := Evaluated(points, estimate.outputs, evaluator(points.structure)(numbers)).why(0):
            raise error(f"`{self.name}` cannot be simulated, since it does not fit: {why}", self.node.span)

    def _unsimulated(self) -> Iterator[str]:
        """Techniques that work on requests. Those that change steps are in the step times."""
        for content in self.node.fields.values():
            kind = content.kind if isinstance(content, Node) else None
            if kind is not None and issubclass(kind, Technique) and kind.stage == "request" and kind is not Target:
                yield kind.sort
