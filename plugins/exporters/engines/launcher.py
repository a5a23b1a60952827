"""What the engines share in making a launch plan: the checks, the settings that mean the same, and the remarks."""

import math
from collections.abc import Iterator, Mapping
from typing import ClassVar

import attrs

from infer.plugin import Exporter, ExportError, Gateway, LaunchPlan, Server, Setup
from infer.plugins.exporters.engines import scope
from infer.plugins.exporters.engines.checkpoints import (
    Checkpoint,
    checkpoint,
    format_at,
    has_layers,
    is_of_family,
    repo,
)
from infer.plugins.exporters.engines.flags import Flag, Settings, written
from infer.plugins.exporters.engines.pools import Pool, context_length, pools
from infer.plugins.exporters.packaging.script import Script

_DISPATCH_STEP = 128
ROUTER_POLICIES = {
    None: "power_of_two",
    "random": "random",
    "least_loaded": "power_of_two",
    "cache_aware": "cache_aware",
}
"""By the kind of `router`, what the routers of vLLM and SGLang call it. They compare two replicas' loads, not all."""


@attrs.frozen(kw_only=True)
class Job:
    """One pool's server, with what all of a deployment's servers share."""

    setup: Setup
    pool: Pool
    checkpoint: Checkpoint
    context_length: int
    warnings: list[str]
    """An engine adds what its server will do otherwise than planned."""

    @property
    def lookahead(self) -> int:
        return int(self.setup.values.get("speculative.lookahead", 0))

    @property
    def speculation(self) -> str | None:
        return self.setup.kinds["speculative"] if self.lookahead else None

    @property
    def drafter(self) -> str | None:
        return repo(self.setup, "speculative.model") if self.speculation in ("draft", "eagle") else None

    @property
    def kv_cache(self) -> str | None:
        """None where the engine's `auto` is sure to mean the model's dtype.

        It means fp8 for DeepSeek's sparse attention, and for a checkpoint that has a scheme for the KV cache.
        """
        if stand_in := self.setup.stand_ins.get("quantization.kv_cache"):
            return stand_in
        format = format_at(self.setup, "quantization.kv_cache")
        if format == "fp32" and format_at(self.setup, "quantization.weights") == "fp32":
            return None
        is_sure = self.checkpoint.is_plain and not has_layers(self.setup, "sparse_mla", "compressed")
        return None if is_sure and format in ("bf16", "fp16") else format

    @property
    def is_deterministic(self) -> bool:
        return "deterministic" in self.setup.kinds

    def dispatch_tokens(self, batch: int, chips: int = 1) -> int:
        """The tokens of a decode step on each of the `chips` that share it, rounded up as the plan sizes DeepEP."""
        return math.ceil(batch * (1 + self.lookahead) / chips / _DISPATCH_STEP) * _DISPATCH_STEP

    @property
    def drops_vision(self) -> bool:
        return "model.vision" in self.setup.origins and "model.vision" not in self.setup.kinds

    @property
    def overlaps(self) -> bool:
        """Whether to use two-batch overlap (vLLM's DBO), which engines offer only around the MoE all-to-all."""
        pool = self.pool
        if pool["engine.overlap"] and (pool.attention_data == 1 or pool.expert != pool.stage_chips):
            advice = "that needs `attention_data` above 1, and `expert` = tensor * attention_data"
            raise pool.refusal("it cannot overlap this layout's communication", advice, "engine.overlap")
        return bool(pool["engine.overlap"])

    def is_of(self, pattern: str) -> bool:
        return is_of_family(self.setup, self.checkpoint.repo, pattern)

    def common_settings(self) -> Settings:
        setup, values = self.setup, self.setup.values
        adapters = values.get("lora.adapters") or None
        stated = [name for name in ("block", "checkpoint") if f"prefix_cache.{name}" in setup.origins]
        return {
            "model": self.checkpoint.repo,
            "revision": self.checkpoint.revision,
            "dtype": self.checkpoint.dtype,
            "quantize": "fp8" if self.checkpoint.to_fp8 else None,
            "kv_cache": self.kv_cache,
            # Always passed, since many models' configs default to float32.
            "state": format_at(setup, "quantization.state") if self.pool.ledger.state else None,
            "speculative": self.speculation,
            "drafter": self.drafter,
            "lookahead": self.lookahead or None,
            "deterministic": self.is_deterministic,
            "images": scope.most_images(setup) or None,
            "has_lora": bool(adapters),
            "adapters": adapters,
            "lora_rank": adapters and values["lora.rank"],
            **{name: values[f"prefix_cache.{name}"] for name in stated},
        }


class Launcher(Exporter):
    version: ClassVar[str]
    program: ClassVar[tuple[str, ...]]
    flags: ClassVar[tuple[Flag, ...]]
    images: ClassVar[Mapping[str, str]]
    """Its container image, by the chip's vendor."""
    fixed_behaviour: ClassVar[Mapping[str, bool]]
    """Scheduler behaviour that the engine has no flag for, by the name of the `engine` field."""
    node_flags: ClassVar[Mapping[str, str]] = {}
    follower_flags: ClassVar[Mapping[str, object]] = {}

    def settings(self, job: Job) -> Settings:
        raise NotImplementedError

    def router(self, routing: str | None, jobs: list[Job]) -> Gateway | None:
        return None

    def checkpoint(self, setup: Setup) -> Checkpoint:
        return checkpoint(setup, can_quantize=any(flag.setting == "quantize" for flag in self.flags))

    def context_length(self, setup: Setup, pools: list[Pool]) -> int:
        return context_length(setup, pools)

    def export(self, setup: Setup) -> str:
        return Script().package([self.launch_plan(setup)])

    def launch_plan(self, setup: Setup) -> LaunchPlan:
        scope.check(setup)
        for name, usual in self.fixed_behaviour.items():
            for path in (f"engine.{name}", f"serve.prefill.engine.{name}"):
                if path in setup.origins and setup.values[path] != usual:
                    raise ExportError(f"it has no setting for `{path}`", "remove that field", path)
        if (reason := setup.departures.get(path := "quantization.kv_cache")) and path in setup.origins:
            problem, _, advice = reason.partition(": ")
            raise ExportError(problem, advice, path)
        weights, warnings = self.checkpoint(setup), list[str]()
        own = pools(setup, self.fixed_behaviour.get("mixes_prefill", False))
        length, routing = self.context_length(setup, own), setup.kinds.get("router")
        jobs = [
            Job(setup=setup, pool=pool, checkpoint=weights, context_length=length, warnings=warnings) for pool in own
        ]
        return LaunchPlan(
            name=setup.name,
            engine=self.name,
            version=self.version,
            model=weights.repo,
            context_length=length,
            servers=tuple(map(self._server, jobs)),
            routing=routing,
            router=self.router(routing, jobs) if routing or len(own) > 1 else None,
            node_flags=self.node_flags,
            follower_flags=self.follower_flags,
            remarks=tuple(_remarks(setup)),
            warnings=tuple(dict.fromkeys([*self._warnings(jobs), *warnings])),
            setup=setup,
        )

    def _server(self, job: Job) -> Server:
        pool, settings = job.pool, job.common_settings() | self.settings(job)
        on_a_rank = settings.get("rank_batch") or settings.get("stage_batch", 0) * pool.pipeline
        fewest = job.setup.fewest_replicas
        return Server(
            role=pool.role,
            command=written(self.flags, self.program, settings),
            chip=pool["chip"],
            vendor=pool.vendor,
            replicas=pool.replicas,
            fewest_replicas=fewest[pool.role == "prefill"] if fewest else pool.replicas,
            nodes=pool.nodes,
            node_chips=pool.chips // pool.nodes,
            batch=settings.get("batch") or on_a_rank * pool.attention_data,
            image=self.images.get(pool.vendor, ""),
        )

    def _warnings(self, jobs: list[Job]) -> Iterator[str]:
        for engine in (job.pool["engine"] for job in jobs):
            if self.name not in engine:
                yield f"the predictions are for the engine `{engine}`; set `engine = {self.name}` to plan for this one"
        yield from jobs[0].setup.departures.values()
        yield from jobs[0].checkpoint.warnings
        if jobs[0].drops_vision and all(flag.setting != "text_only" for flag in self.flags):
            yield "it loads a checkpoint's vision tower even so, and holds that much less KV cache than planned"
        if _spares_experts(jobs[0].setup):
            yield "its LoRA slots have room for experts, unless you leave those out of `--lora-target-modules`"
        if jobs[0].speculation == "mtp" and not jobs[0].setup.values["model.mtp_layers"]:
            yield "it starts only if the checkpoint has MTP layers, and the model states no `mtp_layers`"
        if jobs[0].setup.draft_model is not None and jobs[0].drafter is None:
            yield "`--draft-model` is not used, since no draft model or EAGLE head is on"


def _spares_experts(setup: Setup) -> bool:
    """Whether an MoE model's LoRA slots were planned without room for the routed experts."""
    has_room = setup.values.get("lora.experts") or setup.values["engine.reserves_expert_adapters"]
    return bool(setup.values.get("lora.adapters")) and has_layers(setup, "moe") and not has_room


def _remarks(setup: Setup) -> Iterator[str]:
    metrics = setup.metrics
    yield (
        f"Predicted: ttft {metrics['ttft'] * 1e3:.0f} ms, tpot {metrics['tpot'] * 1e3:.3g} ms, "
        f"{metrics['throughput']:.0f} tok/s in all."
    )
    yield from (f"`{block}` is up to the client." for block in scope.IN_THE_CLIENT if block in setup.kinds)
    if setup.values.get("lora.adapters"):
        yield "It has room for the LoRA adapters, which are yours to load."


def share(part: float, whole: float) -> float:
    """`part / whole` to four decimals, rounded down so that an engine never takes more memory than was planned."""
    return math.floor(1e4 * part / whole + 1e-6) / 1e4


def above_one(size: int) -> int | None:
    return size if size > 1 else None
