"""NVIDIA Dynamo: a DynamoGraphDeployment. Its operator adds the probes, the Service and the flags that join hosts."""

import math
from collections.abc import Iterator, Sequence

import attrs

from infer.plugin import Command, ExportError, LaunchPlan, Packaging, Server
from infer.plugins.exporters.engines import sglang_scheduling, trtllm
from infer.plugins.exporters.engines.attention_ranks import MISSES_THE_RANK
from infer.plugins.exporters.engines.checkpoints import has_layers
from infer.plugins.exporters.engines.scope import most_images
from infer.plugins.exporters.packaging import pods
from infer.plugins.exporters.packaging.pods import Manifest

VERSION = "1.6.1"
_API = "nvidia.com/v1alpha1"
_RUNTIMES = {"vllm": "vllm-runtime", "sglang": "sglang-runtime", "trtllm": "tensorrtllm-runtime"}
_BUNDLED = {"vllm": "vLLM 0.31.0", "sglang": "SGLang 0.5.21", "trtllm": "TensorRT-LLM 1.3.0rc29"}
_ROUTER_MODES = {None: None, "random": "random", "least_loaded": "least-loaded", "cache_aware": "kv"}
_METRICS_FLAGS = {"sglang": {"--enable-metrics": True}, "trtllm": {"--publish-metrics": True}}
"""Without these, a worker does not serve what an autoscaler reads."""
_ROUTER_TTL, _LONGEST_TTL = 120, 86_400
"""The seconds for which its router remembers a prefix by default, and the most that an export asks for."""
_PREFILL_TOKENS = 16_384
"""What its SGLang prefills in a step at most, whatever the chunk. Later releases raise that by themselves."""


class Dynamo(Packaging):
    name = "dynamo"

    def package(self, plans: Sequence[LaunchPlan]) -> str:
        plans = [_under_dynamo(plan) for plan in plans]
        manifests = [each for plan in plans for each in _manifests(plan)]
        needs = [
            f"For Dynamo {VERSION}, whose image has {_BUNDLED[plans[0].engine]}.",
            f"It needs a Secret `{pods.TOKEN_SECRET}` with the key HF_TOKEN.",
            *pods.multinode_needs(plans, "an orchestrator for Dynamo's `multinode`, such as Grove,"),
        ]
        return pods.document(plans, manifests, needs)


def _under_dynamo(plan: LaunchPlan) -> LaunchPlan:
    """Its workers register each attention rank, so its router picks among those."""
    plan = sglang_scheduling.reserving_early(plan, f"{_BUNDLED['sglang']} has no `prefill_complete`")
    if plan.setup.values.get("speculative.lookahead"):
        plan = sglang_scheduling.copying_prefixes(plan, f"{_BUNDLED['sglang']} has no radix cache there with drafts")
    return attrs.evolve(plan, warnings=tuple(text for text in plan.warnings if text != MISSES_THE_RANK))


def _manifests(plan: LaunchPlan) -> Iterator[Manifest]:
    if plan.engine not in _RUNTIMES:
        raise ExportError(f"Dynamo runs {', '.join(_RUNTIMES)}", "export `--as kubernetes`")
    name, image = pods.dns_name(plan.name), f"nvcr.io/nvidia/ai-dynamo/{_RUNTIMES[plan.engine]}:{VERSION}"
    # Without events, the router remembers where it sent each prefix, as `router : cache_aware` does.
    flags = {"--router-mode": _ROUTER_MODES[plan.routing], "--no-router-kv-events": plan.routing == "cache_aware"}
    frontend = Command(
        ("python3", "-m", "dynamo.frontend"),
        {"--http-port": pods.PORT, **flags, "--router-ttl-secs": _router_ttl(plan)},
    )
    container = {"image": image, **pods.process(frontend)}
    services = {"Frontend": {"componentType": "frontend", "replicas": 1, "extraPodSpec": {"mainContainer": container}}}
    services |= {server.role or "worker": _worker(plan, server, image) for server in plan.servers}
    yield pods.manifest(
        _API, "DynamoGraphDeployment", name, spec={"backendFramework": plan.engine, "services": services}
    )
    for server in plan.servers:
        adapter = pods.manifest(_API, "DynamoGraphDeploymentScalingAdapter", f"{name}-{server.role or 'worker'}")
        yield from pods.autoscalers(plan, server, adapter)


def _router_ttl(plan: LaunchPlan) -> int | None:
    """It must remember a prefix for as long as the caches keep it, or a turn after a long pause goes anywhere."""
    lifetime = plan.setup.metrics.get("cache_lifetime") or 0
    return math.ceil(min(lifetime, _LONGEST_TTL)) if plan.routing == "cache_aware" and lifetime > _ROUTER_TTL else None


def _worker(plan: LaunchPlan, server: Server, image: str) -> Manifest:
    if server.vendor != "nvidia":
        raise ExportError(f"Dynamo's images are for NVIDIA's chips, not `{server.chip}`", "export `--as llm-d`", "chip")
    # Without that variable, a worker refuses to load an adapter.
    adapters = {"DYN_LORA_ENABLED": "true"} if plan.setup.values.get("lora.adapters") else {}
    optional = {
        "subComponentType": server.role,
        "multinode": server.nodes > 1 and {"nodeCount": server.nodes},
        "scalingAdapter": server.fewest_replicas < server.replicas and {"enabled": True},
        "envs": [{"name": name, "value": value} for name, value in {**server.command.environment, **adapters}.items()],
    }
    container = {"image": image, **pods.process(_command(plan, server))}
    return {
        "componentType": "worker",
        **{key: value for key, value in optional.items() if value},
        "replicas": server.replicas,
        "envFromSecret": pods.TOKEN_SECRET,
        "resources": {"limits": {"gpu": str(server.node_chips)}},
        "sharedMemory": {"size": pods.SHARED_MEMORY},
        "extraPodMetadata": {"annotations": {pods.CHIP_ANNOTATION: server.chip}},
        "extraPodSpec": {**pods.node_selector(server), "mainContainer": container},
    }


def _command(plan: LaunchPlan, server: Server) -> Command:
    """Its workers take the engines' own flags, but for TensorRT-LLM's, which they spell otherwise."""
    spellings = {"": "--model"}
    if plan.engine == "trtllm":
        spellings = {row.spelling: row.aliases[0] for row in trtllm.FLAGS if row.aliases}
    flags = {spellings.get(flag, flag): value for flag, value in server.command.flags.items()}
    config = dict(server.command.config)
    if plan.engine == "trtllm" and (revision := flags.pop("--revision", None)):  # That flag is for diffusion models.
        config["revision"] = revision
    flags |= {"--disaggregation-mode": server.role, "--override-engine-args": config or None}
    if plan.engine == "sglang":
        flags |= _sglang_flags(plan, server)
    else:  # These workers take no images unless told.
        flags["--enable-multimodal"] = bool(most_images(plan.setup))
    if server.fewest_replicas < server.replicas:
        flags |= _METRICS_FLAGS.get(plan.engine, {})
    if ranks := flags.pop("--attn-dp-size", None):  # The SGLang in its image is older than that flag.
        flags |= {"--dp-size": ranks, "--enable-dp-attention": True}
    # Its older vLLM counts a graph's tokens, in steps of 16.
    if isinstance(graphs := flags.pop("--compilation-config", None), dict):
        queries = 1 + plan.setup.values.get("speculative.lookahead", 0)
        tokens = graphs["max_decode_cudagraph_capture_requests"] * queries
        flags["--max-cudagraph-capture-size"] = tokens + -tokens % 16
    return Command(("python3", "-m", f"dynamo.{plan.engine}"), flags)


def _sglang_flags(plan: LaunchPlan, server: Server) -> dict[str, object]:
    given = server.command.flags
    chunk = int(str(given["--chunked-prefill-size"])) // int(str(given.get("--attn-dp-size", 1)))
    flags: dict[str, object] = {"--max-prefill-tokens": chunk if chunk > _PREFILL_TOKENS else None}
    if server.role:
        flags |= {"--disaggregation-transfer-backend": "nixl", "--host": "0.0.0.0"}
    # Its worker refuses decode context parallelism for MLA on the default backend of Hopper (sglang/args.py).
    if "--dcp-size" in given and server.role != "prefill":
        if has_layers(plan.setup, "sparse_mla"):
            problem = "Dynamo's SGLang has no decode context parallelism for sparse MLA"
            raise ExportError(problem, "set `context` to 1, or export `--as kubernetes`", "shard.context")
        if "--attention-backend" not in given and not plan.setup.values["chip.compute.fp4"]:
            flags["--attention-backend"] = "flashinfer"
    return flags
