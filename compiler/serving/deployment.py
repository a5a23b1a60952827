"""A deployment, and the two interfaces that turn its steps into metrics: policies and techniques."""

import functools
from collections.abc import Callable, Iterable
from typing import ClassVar, Literal

import attrs

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.engine import Engine
from infer.compiler.ir.hardware import Chip
from infer.compiler.ir.layout import Place, Shard
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.model import Model, Site
from infer.compiler.ir.numbers import Number, Rounding
from infer.compiler.lowering.decoder import Decoder
from infer.compiler.lowering.pool import Pool
from infer.compiler.lowering.precision import Precision
from infer.compiler.lowering.replica import Replica
from infer.compiler.metrics.declared import METRICS
from infer.compiler.serving import images
from infer.compiler.serving.hosted_drafts import with_own_drafts
from infer.compiler.serving.outcome import Outcome
from infer.compiler.serving.service import Schedule, Service
from infer.compiler.serving.workload import Workload
from infer.dsl.fields import block, count, quantity, share
from infer.dsl.schema import Block, kind


@kind()
class Policy(Block):
    """How requests share the steps."""

    sort = "serve"
    batch: Number = count("The most sequences that one replica runs at once (`max_num_seqs`).", unset=0.0)
    chunk: Number = quantity(
        "tok",
        "The token budget of an attention rank's step, for chunked prefill (`max_num_batched_tokens`).",
        default="engine.chunk",
        whole=True,
        minimum=1,
    )
    memory_fraction: Number = share(
        "The share of the main memory for weights, workspace and KV cache, where no `engine_fraction` applies.",
        default="engine.memory_fraction",
        positive=True,
        excludes=("engine_fraction",),
    )
    engine_fraction: Number = share(
        "The engine's own flag, in its own meaning: vLLM's `gpu_memory_utilization`, SGLang's `mem_fraction_static`, "
        "TensorRT-LLM's `free_gpu_memory_fraction`.",
        default="engine.engine_fraction",
        positive=True,
        unset=0.0,
        excludes=("memory_fraction",),
    )

    def serve(self, deployment: "Deployment") -> Service:
        raise NotImplementedError

    def prefill_replica(self, deployment: "Deployment") -> Replica | None:
        """A replica of its prefill pool, if it has one. That pool then holds the prefix cache."""
        return None

    def schedule(self, deployment: "Deployment") -> Schedule:
        """A policy that leaves this out cannot be simulated."""
        raise NotImplementedError


_FIRST_ORDER = {"graph": 20, "step": 40, "request": 60}


@kind()
class Technique(Block):
    """A block that a deployment may add. Its `sort` becomes a field of every deployment."""

    stage: ClassVar[Literal["graph", "step", "request"]] = "step"
    """What it changes: a pass's formats and operations, what else a step does, or the requests and their metrics.

    The simulator runs the first two. Unstated, it is `request` for a technique that defines `serve`.
    """
    order: ClassVar[int] = 50
    """Techniques apply from the lowest order up. Unstated, it is 20, 40 or 60 for the three stages."""
    always: ClassVar[bool] = False
    """Every deployment has one, with the default fields."""

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        if "stage" in own and "order" not in own:
            cls.order = _FIRST_ORDER[cls.stage]
        if "serve" in own and "stage" not in own:
            cls.stage = "request"

    def lower(self, pool: Pool, deployment: "Deployment") -> Pool:
        """Change formats, operations or steps, or reserve memory."""
        return pool

    def service_limits(self, deployment: "Deployment", service: Service) -> Iterable[Limit]:
        """What it needs of the deployment."""
        return ()

    def serve(self, deployment: "Deployment", inner: "Callable[[Deployment], Outcome]") -> Outcome:
        """Change the requests that `inner` serves, or what it makes of them."""
        return inner(deployment)


@kind("deployment")
class Deployment(Block):
    """A model on chips, under a load."""

    sort = "deployment"
    metrics = METRICS
    model: Model = block("model", "The model that is served.")
    chip: Chip = block("chip", "The accelerator.")
    engine: Engine = block("engine", "The serving software.", default="chip.engine")
    workload: Workload = block("workload", "The requests.")
    shard: Shard = block("shard", "The layout.", default="shard")
    place: Place = block("place", "Which memory tiers hold what.", default="place")
    serve: Policy = block("serve", "The serving policy.", default="continuous")
    techniques: tuple[Technique, ...] = ()
    rounding: Rounding = attrs.field(factory=Rounding)

    def pool(self) -> Pool:
        """Its chips with the model on them, after every technique."""
        unfused = 1 + added_field(self.chip, "fallback_overhead")
        site = Site(self.model.hidden, self.shard, self.engine, self.rounding, unfused, self.chip.tiles_arrays is True)
        pool = Pool(self.chip, self.place, Decoder(self.model, site, Precision.published(self.model.checkpoint)))
        for technique in self.techniques:
            pool = technique.lower(pool, self)
        if all(technique.sort != "speculative" for technique in self.techniques):
            pool = with_own_drafts(pool, self.workload)
        return images.encoding(pool, self.workload)

    def with_image_tokens(self) -> "Deployment":
        """As policies and techniques see it: `workload.input` counts the images' tokens too."""
        added = images.image_tokens(self.model, self.workload, self.rounding)
        return self.replaced(workload=self.workload.replaced(input=self.workload.input + added))

    def outcome(self) -> Outcome:
        serve: Callable[[Deployment], Outcome] = _served
        for technique in self.techniques:
            serve = functools.partial(technique.serve, inner=serve)
        outcome = serve(self)
        return attrs.evolve(outcome, limits=(*images.limits(self.model, self.workload, self.rounding), *outcome.limits))


def _served(deployment: Deployment) -> Outcome:
    from infer.compiler.serving.reuse import hits  # Routers and caches are techniques, so they import this module.

    deployment = hits.settled(deployment)
    service = deployment.serve.serve(deployment)
    needs = (limit for technique in deployment.techniques for limit in technique.service_limits(deployment, service))
    outcome = Outcome.of(service, deployment.workload).with_limits(*needs)
    outcome = attrs.evolve(outcome, limits=(*hits.reuse_limits(deployment.workload), *outcome.limits))
    later = {
        "cache_lifetime": hits.cache_lifetime(deployment, service),
        "image_tokens": images.image_tokens(deployment.model, deployment.workload, deployment.rounding),
    }
    # An outside policy may have metrics of these names.
    return outcome.with_metrics(**{name: value for name, value in later.items() if name not in service.extra})
