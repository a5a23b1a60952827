"""`vllm serve`. Its flags are in vllm/engine/arg_utils.py, and their meanings in vllm/config/."""

from typing import Any, ClassVar

from infer.plugin import Command, ExportError, Gateway
from infer.plugins.exporters.engines import attention_ranks, scope, vllm_graphs
from infer.plugins.exporters.engines.checkpoints import TORCH_TYPES, expert_format, has_layers
from infer.plugins.exporters.engines.flags import Flag, Settings
from infer.plugins.exporters.engines.launcher import ROUTER_POLICIES, Job, Launcher, above_one, share

_KV_CACHES = {"bf16": "bfloat16", "fp16": "float16", "fp8": "fp8", "nvfp4": "nvfp4"}
_METHODS = {"draft": "draft_model", "eagle": "eagle3", "mtp": "mtp", "ngram": "ngram"}
_GEMMA_4_VIDEO = 32 * 78
"""The tokens of its longest video (models/gemma4_mm.py)."""
_QUEUE_DEPTH = 1024
"""NVSHMEM's default."""

FLAGS = (
    Flag("model", "", ("--model",)),
    Flag("revision", "--revision"),
    Flag("tensor", "--tensor-parallel-size", ("-tp",)),
    Flag("attention_data", "--data-parallel-size", ("-dp",)),
    Flag("pipeline", "--pipeline-parallel-size", ("-pp",)),
    Flag("context", "--decode-context-parallel-size", ("-dcp",)),
    Flag("has_expert", "--enable-expert-parallel", ("-ep",), switch=True),
    Flag("overlap", "--enable-dbo", switch=True),
    Flag("all_to_all", "--all2all-backend"),
    Flag("queue_depth", "$NVSHMEM_QP_DEPTH"),
    Flag("rank_batch", "--max-num-seqs"),
    Flag("graph_batch", "--compilation-config.max_decode_cudagraph_capture_requests"),
    Flag("chunk", "--max-num-batched-tokens"),
    Flag("context_length", "--max-model-len"),
    Flag("engine_fraction", "--gpu-memory-utilization", ("--device-memory-utilization",)),
    Flag("aiter", "$VLLM_ROCM_USE_AITER", switch=True),
    Flag("dtype", "--dtype", words=TORCH_TYPES),
    Flag("quantize", "--quantization", ("-q",), words={"fp8": "fp8_per_tensor"}),
    Flag("expert_activations", "--quantization-config.moe.activation"),
    Flag("kv_cache", "--kv-cache-dtype", words=_KV_CACHES | {f"int{n}": f"int{n}_per_token_head" for n in (8, 4)}),
    Flag("state", "--mamba-ssm-cache-dtype", words=TORCH_TYPES),
    Flag("whole_windows", "--disable-hybrid-kv-cache-manager", switch=True),
    Flag("prefix_caching", "--enable-prefix-caching", switch=True),
    Flag("prefix_caching", "--no-enable-prefix-caching", ("--disable-prefix-caching",), switch=False),
    Flag("block", "--block-size"),
    Flag("rank_host_cache", "--kv-offloading-size", unit=2.0**30),
    Flag("offloads_only_prompts", "--kv-transfer-config.kv_connector_extra_config.offload_prompt_only"),
    Flag("speculative", "--speculative-config.method", words=_METHODS),
    Flag("drafter", "--speculative-config.model"),
    Flag("lookahead", "--speculative-config.num_speculative_tokens"),
    Flag("connector", "--kv-transfer-config.kv_connector", words={"nixl": "NixlConnector"}),
    Flag("role", "--kv-transfer-config.kv_role", words={"prefill": "kv_producer", "decode": "kv_consumer"}),
    Flag("state_layout", "$VLLM_SSM_CONV_STATE_LAYOUT"),
    Flag("deterministic", "$VLLM_BATCH_INVARIANT", switch=True),
    Flag("images", "--limit-mm-per-prompt.image"),
    Flag("videos", "--limit-mm-per-prompt.video"),
    Flag("text_only", "--language-model-only", switch=True),
    Flag("has_lora", "--enable-lora", switch=True),
    Flag("adapters", "--max-loras"),
    Flag("lora_rank", "--max-lora-rank", words={rank: rank for rank in (1, 8, 16, 32, 64, 128, 256, 320, 512)}),
)


class Vllm(Launcher):
    name = "vllm"
    version = "vLLM 0.35.0"
    program = ("vllm", "serve")
    flags = FLAGS
    images: ClassVar = {"nvidia": "vllm/vllm-openai:v0.35.0", "amd": "vllm/vllm-openai-rocm:v0.35.0"}
    fixed_behaviour: ClassVar = {"mixes_prefill": True, "reserves_output": False}
    node_flags: ClassVar = {"--nnodes": "{nodes}", "--node-rank": "{rank}", "--master-addr": "{leader}"}
    follower_flags: ClassVar = {"--headless": True}

    def settings(self, job: Job) -> Settings:
        setup, pool = job.setup, job.pool
        # It will not start with more sequences than it has blocks for recurrent state (config/compilation.py).
        batch = pool.held_batch if pool.ledger.state else pool.rank_batch
        if pool.role != "prefill" and (running := setup.metrics["running"] / pool.attention_data) > pool.chunk:
            problem = f"it needs a chunk of at least its {running:.0f} sequences, not {pool.chunk}"
            raise ExportError(problem, "raise `serve.chunk` or lower `serve.batch`", "serve.batch")
        if batch > pool.chunk and "serve.batch" in setup.values:
            job.warnings.append(f"it runs at most {pool.chunk} sequences, not {batch}: one for each token of its chunk")
        if attention_ranks.holds_prefills(pool):
            job.warnings.append(attention_ranks.without_a_hold("it starts every prefill at once"))
        host_cache = scope.host_cache_bytes(setup)
        if host_cache and pool.role:
            problem = "its offloading of prefixes takes the place of the connector between the pools"
            raise ExportError(problem, "remove `prefix_cache`", "prefix_cache.tier")
        chunk, depth = pool.chunk, 0
        if pool.role == "decode" and job.overlaps:
            # DeepEP's low-latency buffers hold a chunk for every expert: 120 GB for DeepSeek-V3 at 8,192 tokens.
            batch = pool.held_batch
            chunk = min(chunk, job.dispatch_tokens(batch))
            depth = 2 * (chunk + 1)  # DeepEP stops with less.
        return _layout(job) | {
            "queue_depth": depth if depth > _QUEUE_DEPTH else None,
            "rank_batch": min(batch, pool.chunk),
            "graph_batch": vllm_graphs.captured_batch(job, batch),
            "chunk": chunk,
            "context_length": job.context_length,
            "engine_fraction": share(pool.ledger.usable, pool.ledger.capacity),
            "aiter": pool.has_aiter and not job.is_deterministic,  # It is off by default, in its image too.
            **_types(job),
            "expert_activations": _expert_activations(job),
            # It is on by default, at the price of a second copy of the recurrent or the compressor's state.
            "prefix_caching": scope.caches_prefixes(setup)
            or (False if pool.ledger.state or has_layers(setup, "compressed") else None),
            "rank_host_cache": host_cache and host_cache * pool.tensor * pool.pipeline,
            "offloads_only_prompts": False if host_cache else None,  # A reply is the next turn's prefix.
            "connector": pool.role and "nixl",
            "role": pool.role,
            # NIXL does not start with convolution state in the default layout (nixl/base_worker.py).
            "state_layout": "DS" if pool.role and pool.ledger.state else None,
            "text_only": job.drops_vision,
            "videos": _videos(job),
        }

    def router(self, routing: str | None, jobs: list[Job]) -> Gateway:
        flags = {"--vllm-pd-disaggregation": len(jobs) > 1, "--policy": ROUTER_POLICIES[routing]} | _rank_routing(jobs)
        return Gateway(command=Command(("vllm-router",), flags), image="vllm/vllm-router:v0.1.17")


def _rank_routing(jobs: list[Job]) -> dict[str, Any]:
    """The router has one count of attention ranks for both pools."""
    first, last = jobs[0], jobs[-1]
    if not attention_ranks.follows_prefixes(first.setup):
        return {}
    if first.pool.attention_data != last.pool.attention_data:
        first.warnings.append(attention_ranks.MISSES_THE_RANK)
        return {}
    # Prefixes would otherwise crowd the decode pool's ranks, which the predictions load evenly. The decode pool's
    # policy is the general one, since the router refuses `--decode-policy power_of_two` for a single replica.
    policies = {"--policy": ROUTER_POLICIES["least_loaded"], "--prefill-policy": ROUTER_POLICIES["cache_aware"]}
    return {"--intra-node-data-parallel-size": first.pool.attention_data, **(policies if last.pool.role else {})}


def _types(job: Job) -> Settings:
    """Some models start only in bf16, which has the size and the speed of fp16 (config/model.py, and their kernels)."""
    setup, kv_cache = job.setup, job.kv_cache
    dtype = kv_cache if kv_cache in TORCH_TYPES else job.checkpoint.dtype  # The two must agree.
    has_mxfp4 = has_layers(setup, "moe") and expert_format(setup) == "mxfp4"
    if dtype == "fp16" and (has_mxfp4 or has_layers(setup, "sparse_mla") or job.is_of(r"gemma[-_]?[23](?!b)")):
        job.warnings.append("it does not run this model in fp16, so it gets bf16")
        return {"dtype": "bf16", "kv_cache": "bf16" if kv_cache == "fp16" else kv_cache}
    return {"dtype": dtype}


def _expert_activations(job: Job) -> str | None:
    """Unless asked, gpt-oss multiplies its experts in bf16. MXFP8's kernels take no LoRA (oracle/mxfp4.py)."""
    values = job.setup.values
    if not (job.is_of("gpt.?oss") and expert_format(job.setup) == "mxfp4" and vllm_graphs.is_sm100(job.pool)):
        return None
    arithmetic = values.get("quantization.activations.arithmetic", values["quantization.experts.arithmetic"])
    return None if arithmetic in TORCH_TYPES or values.get("lora.adapters") else "mxfp8"


def _videos(job: Job) -> int | None:
    """Gemma 4 prefills a video in one step, and does not start with a chunk too small for the longest."""
    if not job.is_of(r"gemma[-_]?4(?!b)") or job.drops_vision or job.pool.chunk >= _GEMMA_4_VIDEO:
        return None
    job.warnings.append(f"it takes no videos, since Gemma 4 needs a chunk of {_GEMMA_4_VIDEO} tokens for those")
    return 0


def _layout(job: Job) -> Settings:
    pool = job.pool
    if pool.expert not in (1, pool.stage_chips):
        problem = f"it spreads experts over all {pool.stage_chips} ranks or over none, not over {pool.expert}"
        raise pool.refusal(problem, f"set `expert` to 1 or {pool.stage_chips}", "shard.expert")
    for path, kind in job.setup.kinds.items():
        if pool.context > 1 and path.startswith("model.") and kind in ("gqa", "sparse_gqa"):
            heads = job.setup.values[f"{path}.kv_heads"]
            if pool.context * heads > pool.tensor:
                problem = f"it splits a sequence only among ranks that hold the same one of the {heads} KV heads"
                raise pool.refusal(problem, f"keep `context` within `tensor` / {heads}", "shard.context")
    if job.overlaps and pool.vendor == "amd":  # docker/Dockerfile.rocm installs it only for tests.
        job.warnings.append("its overlap needs ROCm's port of DeepEP, which its image lacks: install that first")
    gathers = job.setup.values.get(f"{pool.at}engine.gathers_tokens", True)
    if pool.attention_data > 1 and not (gathers or job.overlaps):
        job.warnings.append(
            "the plan has no room for the buffers of its default all-gather, since `engine.gathers_tokens` is false: "
            "add your `--all2all-backend`"
        )
    deepep = "deepep_low_latency" if pool.role == "decode" else "deepep_high_throughput"
    return {
        "tensor": pool.tensor,
        "attention_data": above_one(pool.attention_data),
        "pipeline": above_one(pool.pipeline),
        "context": above_one(pool.context),
        "has_expert": pool.expert > 1,
        "overlap": job.overlaps,
        "all_to_all": deepep if job.overlaps else None,
    }
