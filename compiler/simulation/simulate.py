"""From a checked deployment and some options to a simulation's report."""

import math
import random
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from infer.compiler.measurements.traces import Trace
from infer.compiler.questions.context import Progress, silent
from infer.compiler.runtime.evaluated import Evaluated, Points, evaluate_all
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import paths
from infer.compiler.serving.deployment import Policy, Technique
from infer.compiler.serving.target import Target, limits_of
from infer.compiler.simulation.loads import Distribution, Load, Maker, resampled
from infer.compiler.simulation.machines import Compiled
from infer.compiler.simulation.report import Simulation, grouped, rates
from infer.compiler.simulation.run import run
from infer.dsl import units
from infer.dsl.diagnostics import error
from infer.dsl.resolution.nodes import Node

MAX_REQUESTS = 2_000_000
MAX_REPLICAS = 10_000
_ESTIMATED = ("ttft", "ttft_p99", "tpot", "tpot_p99", "latency", "request_rate", "throughput")


@attrs.frozen(kw_only=True)
class Options:
    requests: int | None = None
    seed: int = 0
    priority: float = 0.0
    limits: Mapping[str, float] = attrs.field(factory=dict)
    trace: Trace | None = None
    speedup: float = 1.0


@attrs.define
class Simulator:
    name: str
    node: Node
    options: Options
    progress: Progress = silent
    notes: list[str] = attrs.field(factory=list, init=False)
    refused: int = attrs.field(default=0, init=False)
    load: Load = attrs.field(init=False)

    def simulate(self) -> Simulation:
        self._require_a_scheduler()
        self.progress("Compiling", 0, None)
        points = Points(self.node)
        (estimate,) = evaluate_all([points])
        fields = dict(zip(paths(self.node), points.numbers()[:, 0].tolist(), strict=True))
        self._require_a_fit(estimate)
        self.options = attrs.evolve(self.options, limits={**limits_of(self.node, fields), **self.options.limits})
        compiled = Compiled(points.structure, points.numbers())
        if max(pool["replicas"] for pool in compiled.pools) > MAX_REPLICAS:
            raise error(f"a simulation takes at most {MAX_REPLICAS:,} replicas", help="scale the load down with them")
        self.load, described = self._load(compiled, fields, estimate)
        requests = self.load.requests
        machines = compiled.machines(
            sequences=min(compiled.settings["slots"] * 2, self.load.clients or len(requests)),
            shortest=min(request.input for request in requests),
            longest=max(request.input + request.output for request in requests),
        )
        run(self.load, compiled.scheduler, machines, compiled.settings, compiled.handling, self.progress)
        errors = [error for machine in machines for error in machine.times.errors()]
        return self._report(described, estimate, errors)

    def _report(self, described: str, estimate: Evaluated, errors: list[float]) -> Simulation:
        options, counted = self.options, self.load.requests[self.load.counted.start : self.load.counted.stop]
        classes = {"all": grouped(counted, options.limits, self.refused)}
        if options.priority:
            for name, is_priority in (("priority", True), ("standard", False)):
                classes[name] = grouped([r for r in counted if r.is_priority == is_priority], options.limits)
        skipped = list(self._unsimulated())
        self.notes += (
            f"`{sort}` is not simulated: these figures are of single requests without it." for sort in skipped
        )
        is_alike = estimate.fits[0] and options.trace is None and not skipped
        return Simulation(
            deployment=self.name,
            load=described,
            seed=options.seed,
            limits=dict(options.limits),
            classes=classes,
            **rates(self.load),
            preemptions=sum(request.preemptions for request in counted),
            refused=self.refused,
            estimates={m: float(estimate.raw(m)[0]) for m in _ESTIMATED if is_alike and m in estimate.outputs.metrics},
            step_error=float(np.mean(errors)),
            worst_step_error=max(errors),
            notes=tuple(self.notes),
        )

    def _load(self, compiled: Compiled, fields: Mapping[str, float], estimate: Evaluated) -> tuple[Load, str]:
        options, pool, rng = self.options, compiled.pools[0], random.Random(self.options.seed)
        workload = {path.removeprefix("workload."): v for path, v in fields.items() if path.startswith("workload.")}
        maker = Maker(
            rng=random.Random(f"requests {options.seed}"),
            replicas=round(pool["replicas"]),
            cached=workload["cached"],
            priority=options.priority,
            gain=pool["gain"],
            queries=pool["queries"],
        )
        longest = compiled.longest(fields["model.context"])
        trace = options.trace and self._runnable(options.trace.first(options.requests), longest)
        if trace and trace.arrivals is not None:
            sent = list(maker.requests(zip(trace.inputs.tolist(), trace.outputs.tolist(), strict=True)))
            arrivals = (trace.arrivals / options.speedup).tolist()
            described = f"{trace.name}, replayed over {units.readable(arrivals[-1], 's')}"
            return Load(requests=sent, counted=range(len(sent)), arrivals=arrivals), described

        names = attrs.fields_dict(Distribution)
        lengths = Distribution(**{name: workload[name] for name in names})
        if workload["max_length"] and lengths.input_sigma + lengths.output_sigma:
            longest = min(longest, int(max(workload["max_length"], lengths.input + lengths.output)))
        requests = maker.requests(resampled(trace, rng) if trace else lengths.draws(rng, longest))
        source, count = f", with the lengths of {trace.name}" if trace else "", options.requests or 10_000
        if "rate" in workload:
            if not estimate.fits[0] and not trace:
                self.notes.append(f"It is overloaded, so the waits grow with the run: {estimate.why(0)}.")
            in_flight = workload["rate"] * estimate.raw("latency")[0] if estimate.fits[0] else 0.0
            margin = _bounded(max(count // 10, min(math.ceil(4 * in_flight), 10 * count), 1))
            described = f"{units.readable(workload['rate'], 'req/s')}, at random times{source}"
            load = Load.at_random(requests, workload["rate"], count, margin, options.seed, workload["burstiness"])
            return load, described
        clients = round(workload["concurrency"] or pool["replicas"] * math.floor(compiled.settings["slots"]))
        if rounds := round(workload["rounds"]):
            if options.requests:
                self.notes.append("`workload.rounds` sets the number of requests.")
            _bounded(clients * rounds)
            return Load.in_rounds(requests, clients, rounds), f"{clients:,} clients that each send {rounds:,}{source}"
        _bounded(7 * clients)
        return Load.steady(requests, clients, count, None if compiled.in_step else rng), f"{clients:,} clients{source}"

    def _runnable(self, trace: Trace, longest: int) -> Trace:
        self.notes += trace.notes
        fitting = trace.inputs + trace.outputs <= longest
        problem = f"longer than the {longest:,} tokens that the model's context and the cache allow"
        if not fitting.any():
            raise error(f"every request of {trace.name} is {problem}", help="shard over more chips, or quantize")
        if not fitting.all():
            self.refused = int((~fitting).sum()) if trace.arrivals is not None else 0
            self.notes.append(f"Left out: {(~fitting).sum():,} of the trace's {len(fitting):,} requests, {problem}.")
        return trace.only(fitting)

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


def _bounded(requests: int) -> int:
    if requests > MAX_REQUESTS:
        problem = f"this load takes {requests:,} requests to simulate, and the limit is {MAX_REQUESTS:,}"
        raise error(problem, help="simulate fewer replicas or rounds, under a load that is as much smaller")
    return requests
