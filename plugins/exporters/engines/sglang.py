"""`sglang serve`. Its flags are in sglang/srt/arg_groups/fields/, and their limits in the hooks beside them."""

import math
import re
from typing import ClassVar

import attrs

from infer.plugin import Command, ExportError, Gateway, LaunchPlan
from infer.plugins.exporters.engines import attention_ranks, scope
from infer.plugins.exporters.engines.checkpoints import TORCH_TYPES, expert_format, has_layers
from infer.plugins.exporters.engines.flags import Flag, Settings
from infer.plugins.exporters.engines.launcher import ROUTER_POLICIES, Job, Launcher, above_one, share

_ALGORITHMS = {"draft": "STANDALONE", "eagle": "EAGLE3", "mtp": "NEXTN", "ngram": "NGRAM", "own_head": "EAGLE"}
_ALLOCATION = "--disaggregation-decode-allocation-policy"
RESERVES_EARLY = (
    "its decode pool reserves a request's KV cache before the prefill starts, and the predictions only after it, so "
    "it peaks lower where that cache is the limit"
)

FLAGS = (
    Flag("model", "--model-path", ("--model",)),
    Flag("revision", "--revision"),
    Flag("stage_chips", "--tp-size", ("--tensor-parallel-size", "--tp")),
    Flag("attention_data", "--attn-dp-size", ("--attention-data-parallel-size",)),
    Flag("pipeline", "--pp-size", ("--pipeline-parallel-size",)),
    Flag("expert", "--ep-size", ("--expert-parallel-size", "--ep")),
    Flag("context", "--dcp-size"),
    Flag("overlap", "--enable-two-batch-overlap", switch=True),
    Flag("all_to_all", "--moe-a2a-backend"),
    Flag("all_to_all_mode", "--deepep-mode"),
    Flag("redundant_experts", "--ep-num-redundant-experts"),
    Flag("expert_kernels", "--moe-runner-backend"),
    Flag("dispatch_tokens", "$SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"),
    Flag("mori_tokens", "$SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK"),
    Flag("dense_tensor", "--moe-dense-tp-size"),
    Flag("local_head", "--enable-dp-lm-head", switch=True),
    Flag("holds_prefills", "--enable-prefill-delayer", switch=True),
    Flag("hold_timeout", "--prefill-delayer-max-delay-passes"),
    Flag("rank_balance", "--load-balance-method"),
    Flag("batch", "--max-running-requests"),
    Flag("all_chunks", "--chunked-prefill-size"),
    Flag("mixes_prefill", "--enable-mixed-chunk", switch=True),
    Flag("context_length", "--context-length"),
    Flag("engine_fraction", "--mem-fraction-static"),
    Flag("exact_fraction", "$SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION", switch=True),
    Flag("window_ratio", "--swa-full-tokens-ratio"),
    Flag("state_slots", "--max-mamba-cache-size"),
    Flag("attention_backend", "--attention-backend"),
    Flag("dtype", "--dtype", words=TORCH_TYPES),
    Flag("quantize", "--quantization", words={"fp8": "fp8"}),
    # Its MLA backend for Blackwell does not know `bfloat16` (arg_groups/overrides.py).
    Flag("kv_cache", "--kv-cache-dtype", words={"bf16": "bf16", "fp8": "fp8_e4m3", "nvfp4": "nvfp4"}),
    Flag("state", "--mamba-ssm-dtype", words=TORCH_TYPES),
    Flag("prefix_caching", "--disable-radix-cache", switch=False),
    Flag("block", "--page-size"),
    Flag("checkpoint", "--mamba-track-interval"),
    Flag("has_host_cache", "--enable-hierarchical-cache", switch=True),
    Flag("host_cache", "--hicache-size", unit=10**9),
    Flag("speculative", "--speculative-algorithm", words=_ALGORITHMS),
    Flag("drafter", "--speculative-draft-model-path", ("--speculative-draft-model",)),
    Flag("lookahead", "--speculative-num-steps"),
    Flag("draft_branches", "--speculative-eagle-topk"),
    Flag("ngram_branches", "--speculative-ngram-max-bfs-breadth"),
    Flag("verified_tokens", "--speculative-num-draft-tokens"),
    Flag("role", "--disaggregation-mode"),
    Flag("connector", "--disaggregation-transfer-backend"),
    Flag("decode_allocation", _ALLOCATION),
    Flag("deterministic", "--enable-deterministic-inference", switch=True),
    Flag("images", "--limit-mm-data-per-request.image"),
    Flag("has_lora", "--enable-lora", switch=True),
    Flag("adapters", "--max-loras-per-batch"),
    Flag("lora_rank", "--max-lora-rank"),
    Flag("lora_modules", "--lora-target-modules"),
)

_EXPERTS = re.compile(r"model\.layers\.\w+\.ffn\.experts")
_PAGE, _SPARSE_PAGE = 64, 256
"""The largest page that its attention backends choose by themselves, and that for sparse or compressed attention."""
_DISPATCH_TOKENS = range(128, 1025)
"""What DeepEP's low-latency kernels take from a rank: their default, and their limit (token_dispatcher/deepep.py)."""
_EXPERT_KERNELS = {"bf16": "deep_gemm", "mxfp4": "deep_gemm", "nvfp4": "flashinfer_cutedsl"}
"""What multiplies experts behind an all-to-all on CUDA. Unless told, it finds only fp8's (moe/ep_moe/layer.py)."""
_MORI_TOKENS = 4096
"""What MoRI takes from a rank by default (environ.py)."""
_EVICTION_INTERVAL = 128
_STATE_SLOTS = 5
"""Recurrent states for each running request while the radix cache is on (mem_cache/kv_cache_configurator.py)."""


class SGLang(Launcher):
    name = "sglang"
    version = "SGLang 1.0.1"
    program = ("sglang", "serve")
    flags = FLAGS
    images: ClassVar = {"nvidia": "lmsysorg/sglang:v1.0.1"}
    fixed_behaviour: ClassVar = {"reserves_output": False}
    node_flags: ClassVar = {"--nnodes": "{nodes}", "--node-rank": "{rank}", "--dist-init-addr": "{leader}:20000"}

    def settings(self, job: Job) -> Settings:
        setup, pool = job.setup, job.pool
        # It captures CUDA graphs, and sizes the pool of recurrent state, for every request that it may run.
        batch = pool.rank_batch if "serve.batch" in setup.values and not pool.ledger.state else pool.held_batch
        layout, batch = _layout(job, batch)
        host_cache = None if pool.role == "decode" else scope.host_cache_bytes(setup)
        common = {
            "batch": batch * pool.attention_data,  # It divides its batch and its chunk among the attention ranks.
            "all_chunks": _chunk(job) * pool.attention_data,
            "mixes_prefill": bool(pool["engine.mixes_prefill"]) and not (pool.role or job.speculation),
            "context_length": job.context_length,
            "kv_cache": "bf16" if job.kv_cache == "fp16" else job.kv_cache,
            "has_host_cache": bool(host_cache),
            "host_cache": host_cache,
            "role": pool.role,
            "decode_allocation": _decode_allocation(job),
            "attention_backend": _attention_backend(job),
            "lora_modules": "all" if setup.values.get("lora.adapters") else None,
        }
        memory = _fraction(job) | _state_pool(job, batch) | _window_pool(job)
        return layout | _ranks(job) | common | memory | _speculation(job)

    def router(self, routing: str | None, jobs: list[Job]) -> Gateway:
        flags = {"--pd-disaggregation": len(jobs) > 1, "--policy": ROUTER_POLICIES[routing]}
        command = Command(("python3", "-m", "sglang_router.launch_router"), flags)
        return Gateway(command=command, image="lmsysorg/sgl-model-gateway:v0.3.2")


def reserving_early(plan: LaunchPlan, reason: str) -> LaunchPlan:
    """The plan for a packaging in which `prefill_complete` would not start."""
    if not any(_ALLOCATION in server.command.flags for server in plan.servers):
        return plan
    servers = tuple(attrs.evolve(each, command=each.command.with_flags({_ALLOCATION: None})) for each in plan.servers)
    return attrs.evolve(plan, servers=servers, warnings=(*plan.warnings, f"{RESERVES_EARLY}: {reason}"))


def _layout(job: Job, batch: int) -> tuple[Settings, int]:
    """With the batch of a rank, which DeepEP may lower."""
    pool = job.pool
    settings: Settings = {
        "stage_chips": pool.stage_chips,
        "attention_data": above_one(pool.attention_data),
        "pipeline": above_one(pool.pipeline),
        "expert": above_one(pool.expert),
        "context": above_one(pool.context),
        "overlap": job.overlaps,
        "expert_kernels": _expert_kernels(job),
    }
    if pool.attention_data == 1:
        return settings, batch
    if job.speculation in ("draft", "ngram"):
        problem = f"it has no `{job.speculation}` speculation with `attention_data` above 1"
        raise ExportError(problem, "use `mtp` or `eagle`", "speculative")
    if not has_layers(job.setup, "moe"):  # Llama's and Gemma's attention is split over all of `--tp-size`.
        problem = "it has DP attention only for MoE models"
        raise pool.refusal(problem, "use `replicas` in place of `attention_data`", "shard.attention_data")
    # Unless told, it gathers all ranks' tokens for the dense layers, the experts and the output head.
    settings |= {"local_head": True, "dense_tensor": 1 if pool.tensor == 1 else None}
    if pool.expert != pool.stage_chips or f"{pool.at}shard.attention_data" in job.setup.departures:
        if job.overlaps:
            raise pool.refusal("it has no all-to-all here to overlap", "set it to 0", "engine.overlap")
        return settings, batch
    counts = (count for path, count in job.setup.values.items() if _EXPERTS.fullmatch(path))
    settings["redundant_experts"] = -max(counts) % pool.expert or None  # Every rank must hold the same number.
    if pool.vendor == "amd":  # It will not start unless MoRI's buffer holds a chunk (arg_groups/moe_hook.py).
        sent = max(batch * (1 + job.lookahead), 0 if pool.role == "decode" else _chunk(job))
        return settings | {"all_to_all": "mori", "mori_tokens": sent if sent > _MORI_TOKENS else None}, batch
    format = expert_format(job.setup)
    # For nvfp4 DeepEP has only its low-latency kernels, which take no chunk of a prefill (arg_groups/moe_hook.py).
    has_deep_ep = format != "nvfp4" or pool.role == "decode"
    settings["all_to_all"] = "deepep" if has_deep_ep else "flashinfer_nvlink_one_sided"
    settings["expert_kernels"] = _EXPERT_KERNELS.get(format)
    if pool.role == "prefill" or not has_deep_ep:
        return settings, batch
    # Its kernels for prefills would take buffers, and run on only some numbers of ranks.
    settings["all_to_all_mode"] = "low_latency" if pool.role else None
    most = _DISPATCH_TOKENS[-1] * pool.tensor // (1 + job.lookahead)
    if job.setup.metrics["running"] / pool.attention_data > most:
        problem = f"DeepEP takes at most {_DISPATCH_TOKENS[-1]} tokens from a rank in a decode step"
        raise ExportError(problem, f"lower `serve.batch` to {most * pool.attention_data}", "serve.batch")
    tokens = math.ceil(min(batch, most) * (1 + job.lookahead) / pool.tensor / _DISPATCH_TOKENS[0]) * _DISPATCH_TOKENS[0]
    return settings | {"dispatch_tokens": tokens}, min(batch, most)


def _ranks(job: Job) -> Settings:
    """Unless told, it deals requests to its ranks in turn, or at random in a prefill pool, and holds none back."""
    pool = job.pool
    if pool.attention_data == 1:
        return {}
    # The router's `--dp-aware` is no help: 0.3.2 counts ranks by `dp_size`, which `--attn-dp-size` leaves at 1, and
    # names one in `data_parallel_rank`, which the server does not read.
    if attention_ranks.follows_prefixes(job.setup):
        job.warnings.append(attention_ranks.MISSES_THE_RANK)
    settings: Settings = {"rank_balance": "total_tokens" if pool.role == "prefill" else "total_requests"}
    # The delayer needs the overlap scheduler, which a pipeline turns off (managers/prefill_delayer.py).
    if pool.pipeline > 1 and attention_ranks.holds_prefills(pool):
        job.warnings.append(attention_ranks.without_a_hold("its prefill delayer does not start with a pipeline"))
        return settings
    timeout = attention_ranks.hold_timeout(pool, job.warnings)
    return settings | {"holds_prefills": bool(timeout), "hold_timeout": timeout}


def _decode_allocation(job: Job) -> str | None:
    """Both pools must agree. Its limits are in arg_groups/pd_disaggregation_hook.py and disaggregation/common/."""
    setup, values = job.setup, job.setup.values
    if job.pool.role is None:
        return None
    has_windows = any(f"{path}.window" in values for path, kind in setup.kinds.items() if kind == "gqa")
    has_other_pools = has_windows or job.pool.ledger.state or has_layers(setup, "sparse_gqa", "compressed")
    is_narrower = values["shard.tensor"] < values["serve.prefill.shard.tensor"]
    obstacles = {
        "this model's layers": has_other_pools,
        "a KV cache in nvfp4": job.kv_cache == "nvfp4",
        "a pipeline in the decode pool": values["shard.pipeline"] > 1,
        "MLA on fewer tensor ranks than prefill it": is_narrower and has_layers(setup, "mla", "sparse_mla"),
        "prefixes that are written through to the host": scope.host_cache_bytes(setup),
    }
    if obstacle := next((name for name, applies in obstacles.items() if applies), None):
        job.warnings.append(f"{RESERVES_EARLY}: it has no `prefill_complete` for {obstacle}")
        return None
    return "prefill_complete"


def _expert_kernels(job: Job) -> str | None:
    """On Hopper it finds kernels for mxfp4 only for gpt-oss and DeepSeek-V4, and widens other such experts to bf16."""
    is_mxfp4 = has_layers(job.setup, "moe") and expert_format(job.setup) == "mxfp4"
    is_hopper = job.pool.vendor == "nvidia" and not job.pool["chip.compute.mxfp4"]
    return "marlin" if is_mxfp4 and is_hopper and not has_layers(job.setup, "compressed") else None


def _chunk(job: Job) -> int:
    """It will not start unless a rank's chunk is a whole number of pages."""
    page = _SPARSE_PAGE if has_layers(job.setup, "sparse_mla", "sparse_gqa", "compressed") else _PAGE
    if "prefix_cache.block" in job.setup.origins:
        page = math.lcm(page, job.setup.values["prefix_cache.block"])
    chunk = max(job.pool.chunk // page, 1) * page
    if chunk != job.pool.chunk:
        job.warnings.append(f"its chunk is {chunk} tokens, not {job.pool.chunk}, to be a multiple of its page size")
    return int(chunk)


def _fraction(job: Job) -> Settings:
    pool, ledger = job.pool, job.pool.ledger
    runtime = pool["engine.reserved_memory"] * pool["engine.static_fraction"]
    fraction = share(ledger.weights + ledger.kv_cache, ledger.capacity - runtime)
    # On ROCm it would otherwise scale the fraction by 0.85 for a context above 8192.
    return {"engine_fraction": fraction, "exact_fraction": pool.vendor == "amd"}


def _state_pool(job: Job, batch: int) -> Settings:
    """Unless told, it gives recurrent state 47% of the memory, whatever the requests' lengths."""
    if not job.pool.ledger.state:
        return {}
    caches = scope.caches_prefixes(job.setup)
    return {"prefix_caching": caches, "state_slots": batch * job.pool.attention_data * (_STATE_SLOTS if caches else 1)}


def _window_pool(job: Job) -> Settings:
    """Unless told, sliding-window layers get 0.8 tokens for each token of the others, however short the window."""
    setup, pool, ledger = job.setup, job.pool, job.pool.ledger
    layers = [path for path, kind in setup.kinds.items() if kind == "gqa" and path.startswith("model.layers.")]
    windows = [setup.values[f"{path}.window"] for path in layers if f"{path}.window" in setup.values]
    if not windows:
        return {}
    if len(windows) == len(layers):
        if ledger.length > min(windows) and not (pool["engine.reserves_windows"] or pool["engine.window_pool"]):
            problem = "it keeps the whole KV cache of a model whose layers all have a sliding window"
            raise pool.refusal(problem, "plan with `engine.reserves_windows = true`", "engine")
        return {}
    # Each sequence holds its window, and the one that is being prefilled a whole chunk.
    held = min(max(windows) + _EVICTION_INTERVAL, ledger.length)
    in_prefill = (ledger.length - held) * min(pool.chunk / ledger.length, 1)
    ratio = 1 if pool["engine.reserves_windows"] else (held + in_prefill / ledger.sequences) / ledger.length
    return {"window_ratio": min(math.ceil(1e4 * ratio) / 1e4, 1.0)}


def _attention_backend(job: Job) -> str | None:
    is_amd, has_fp4 = job.pool.vendor == "amd", job.pool["chip.compute.fp4"]
    # Many MoE models default to TensorRT-LLM's kernels or to aiter, which it then refuses as not batch-invariant.
    if "deterministic" in job.setup.kinds and has_layers(job.setup, "moe") and (has_fp4 or is_amd):
        return "triton"
    # Gemma 3 gets no pool for its windows on fa3 and aiter, the default backends of Hopper and ROCm.
    if job.is_of(r"gemma.?3"):
        return "triton" if is_amd else None if has_fp4 else "flashinfer"
    return None


def _speculation(job: Job) -> Settings:
    """A single chain of draft tokens. SGLang's default is a tree."""
    if job.speculation is None:
        return {}
    if job.pool.pipeline > 1:
        raise job.pool.refusal("it does not speculate across pipeline stages", "set `pipeline` to 1", "shard.pipeline")
    # NEXTN is another name for EAGLE, which DeepSeek-V4's checks do not know (arg_groups/deepseek_v4_hook.py).
    is_unnamed = job.speculation == "mtp" and has_layers(job.setup, "compressed")
    return {
        "speculative": "own_head" if is_unnamed else job.speculation,
        "ngram_branches" if job.speculation == "ngram" else "draft_branches": 1,
        "verified_tokens": job.lookahead + 1,
    }
