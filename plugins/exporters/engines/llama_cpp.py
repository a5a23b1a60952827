"""`llama-server`. Its flags are those of `llama-server --help`."""

import math
from typing import ClassVar

from infer.plugin import ExportError, LaunchPlan, Setup
from infer.plugins.exporters.engines import scope
from infer.plugins.exporters.engines.checkpoints import Checkpoint, has_layers, repo
from infer.plugins.exporters.engines.flags import Flag, Settings
from infer.plugins.exporters.engines.launcher import Job, Launcher
from infer.plugins.exporters.engines.pools import Pool, context_length

_CACHE_TYPES = {"bf16": "bf16", "fp16": "f16", "fp32": "f32", "q8_0": "q8_0", "q5_0": "q5_0", "q4_0": "q4_0"}
_DRAFTS = {"draft": "draft-simple", "eagle": "draft-eagle3", "mtp": "draft-mtp"}

FLAGS = (
    Flag("model", "--model", ("-m",)),
    Flag("split_mode", "--split-mode", ("-sm",)),
    Flag("batch", "--parallel", ("-np",)),
    Flag("chunk", "--batch-size", ("-b",)),
    Flag("chunk", "--ubatch-size", ("-ub",)),  # Otherwise it would run a chunk in passes of 512 tokens.
    Flag("all_contexts", "--ctx-size", ("-c",)),
    Flag("kv_cache", "--cache-type-k", ("-ctk",), words=_CACHE_TYPES),
    Flag("kv_cache", "--cache-type-v", ("-ctv",), words=_CACHE_TYPES),
    Flag("prefix_caching", "--no-cache-prompt", switch=False),
    Flag("rank_host_cache", "--cache-ram", ("-cram",), unit=2**20),
    Flag("speculative", "--spec-type", words=_DRAFTS),
    Flag("drafter", "--spec-draft-model", ("-md", "--model-draft")),
    Flag("lookahead", "--spec-draft-n-max"),
)

_MOST_SLOTS = 256
_CONTEXT_STEP = 256
"""It pads a slot's context to a multiple of this."""
_GGUF_SCALES = 0.085
"""What q4_0 adds to int4, with a scale for every 32 values. q8_0 adds less to int8."""
_SPARE_CONTEXT = 1.1
"""A client's prompts come out a little longer than it asks, after a chat template and tokenizing."""


class LlamaCpp(Launcher):
    name = "llama_cpp"
    version = "llama.cpp at commit 3c585b3"
    program = ("llama-server",)
    flags = FLAGS
    images: ClassVar = {
        "nvidia": "ghcr.io/ggml-org/llama.cpp:server-cuda",
        "amd": "ghcr.io/ggml-org/llama.cpp:server-rocm",
        "other": "ghcr.io/ggml-org/llama.cpp:server",
    }
    fixed_behaviour: ClassVar = {"mixes_prefill": True, "reserves_output": True}

    def launch_plan(self, setup: Setup) -> LaunchPlan:
        if setup.kinds["serve"] == "disaggregated":
            raise ExportError("it has no separate pools for prefill and decode", "use `serve : continuous`", "serve")
        return super().launch_plan(setup)

    def checkpoint(self, setup: Setup) -> Checkpoint:
        if not (setup.model or "").endswith(".gguf"):
            raise ExportError("it serves a GGUF file", "name one with `--model FILE.gguf`", "model")
        loaded = {**setup.values, **setup.stand_ins}
        weights, experts = loaded["quantization.weights"], loaded["quantization.experts"]
        warning = f"the file must hold this model with its weights in {weights}"
        if experts not in (weights, setup.values["quantization.weights"]) and has_layers(setup, "moe"):
            warning += f" and its experts in {experts}"
        return Checkpoint(repo=repo(setup, "model"), warnings=(warning,))

    def context_length(self, setup: Setup, pools: list[Pool]) -> int:
        """Every slot has its whole context from the start, so that is no longer than the workload needs."""
        longest, most = context_length(setup, pools, share=0), setup.values.get("model.context", math.inf)
        shares = _tokens(pools[0]) / pools[0].held_batch // _CONTEXT_STEP * _CONTEXT_STEP
        roomy = math.ceil(longest * _SPARE_CONTEXT / _CONTEXT_STEP) * _CONTEXT_STEP
        return int(max(min(roomy, shares, most), longest))

    def settings(self, job: Job) -> Settings:
        setup, pool = job.setup, job.pool
        padded = math.ceil(job.context_length / _CONTEXT_STEP) * _CONTEXT_STEP
        slots = min(pool.rank_batch, _MOST_SLOTS, math.floor(_tokens(pool) / padded))
        if slots < (running := math.ceil(setup.metrics["running"] - 1e-6)):
            problem = f"it has room for {slots} slots of {padded} tokens, and the plan runs {running} sequences"
            raise ExportError(problem, f"set `serve.batch = {max(slots, 1)}`", "serve.batch")
        if pool.nodes > 1 or (pool.tensor > 1 and pool.pipeline > 1):
            raise pool.refusal("it splits a model in one way, on one host", "keep `tensor` or `pipeline`", "shard")
        host_cache, kv_cache = scope.host_cache_bytes(setup), setup.values["quantization.kv_cache"]
        unsplit = None if pool.vendor == "other" else "none"  # That asks for GPU 0, and fails where there is none.
        return {
            "split_mode": "tensor" if pool.tensor > 1 else "layer" if pool.pipeline > 1 else unsplit,
            "attention_data": pool.attention_data > 1,
            "expert": pool.expert > 1,
            "context": pool.context > 1,
            "overlap": job.overlaps,
            "batch": slots,
            "chunk": pool.chunk,
            "all_contexts": slots * job.context_length,
            "kv_cache": None if kv_cache in ("bf16", "fp16") else kv_cache,  # Its default is f16.
            "state": None,  # Always in 32 bits.
            "prefix_caching": scope.caches_prefixes(setup),
            "rank_host_cache": host_cache and host_cache * pool.chips,
        }


def _tokens(pool: Pool) -> float:
    """What the KV cache holds beside a GGUF file, which is larger than weights that were planned in int8 or int4."""
    ledger, is_larger = pool.ledger, bool(pool.setup.stand_ins)
    return ledger.tokens * max(1 - is_larger * _GGUF_SCALES * ledger.weights / ledger.kv_cache, 0)
