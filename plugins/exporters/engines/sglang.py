"""`sglang serve`. Its flags are in sglang/srt/arg_groups/fields/, and their limits in the hooks beside them."""

from typing import ClassVar

from infer.plugin import Command, Gateway
from infer.plugins.exporters.engines import scope, sglang_layout, sglang_memory, sglang_scheduling
from infer.plugins.exporters.engines.checkpoints import TORCH_TYPES, has_layers
from infer.plugins.exporters.engines.flags import Flag, Settings
from infer.plugins.exporters.engines.launcher import ROUTER_POLICIES, Job, Launcher
from infer.plugins.exporters.engines.vllm_graphs import is_sm100

_ALGORITHMS = {"draft": "STANDALONE", "eagle": "EAGLE3", "mtp": "NEXTN", "ngram": "NGRAM", "own_head": "EAGLE"}

FLAGS = (
    Flag("model", "--model-path", ("--model",)),
    Flag("revision", "--revision"),
    Flag("stage_chips", "--tp-size", ("--tensor-parallel-size", "--tp")),
    Flag("attention_data", "--attn-dp-size", ("--attention-data-parallel-size",)),
    Flag("pipeline", "--pp-size", ("--pipeline-parallel-size",)),
    Flag("expert", "--ep-size", ("--expert-parallel-size", "--ep")),
    Flag("context", "--dcp-size", ("--decode-context-parallel-size",)),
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
    Flag("whole_windows", "--disable-hybrid-swa-memory", switch=True),
    Flag("state_slots", "--max-mamba-cache-size"),
    Flag("attention_backend", "--attention-backend"),
    Flag("aiter", "$SGLANG_USE_AITER", switch=True),
    Flag("dtype", "--dtype", words=TORCH_TYPES),
    Flag("quantize", "--quantization", words={"fp8": "fp8"}),
    # Its MLA backend for Blackwell does not know `bfloat16` (arg_groups/overrides.py).
    Flag("kv_cache", "--kv-cache-dtype", words={"bf16": "bf16", "fp8": "fp8_e4m3", "nvfp4": "nvfp4"}),
    Flag("state", "--mamba-ssm-dtype", words=TORCH_TYPES),
    Flag("prefix_caching", "--disable-radix-cache", switch=False),
    Flag("block", "--page-size"),
    Flag("checkpoint", "--mamba-track-interval"),
    Flag("has_host_cache", "--enable-hierarchical-cache", ("--enable-hicache",), switch=True),
    Flag("host_cache", "--hicache-size", unit=10**9),
    Flag("speculative", "--speculative-algorithm", words=_ALGORITHMS),
    Flag("drafter", "--speculative-draft-model-path", ("--speculative-draft-model",)),
    Flag("lookahead", "--speculative-num-steps"),
    Flag("draft_branches", "--speculative-eagle-topk"),
    Flag("ngram_branches", "--speculative-ngram-max-bfs-breadth"),
    Flag("verified_tokens", "--speculative-num-draft-tokens"),
    Flag("role", "--disaggregation-mode"),
    Flag("connector", "--disaggregation-transfer-backend"),
    Flag("decode_allocation", sglang_scheduling.ALLOCATION),
    Flag("decode_prefix_caching", sglang_scheduling.DECODE_CACHE, switch=True),
    Flag("deterministic", "--enable-deterministic-inference", switch=True),
    Flag("images", "--limit-mm-data-per-request.image"),
    Flag("multimodal", "--enable-multimodal", switch=True),
    Flag("has_lora", "--enable-lora", switch=True),
    Flag("adapters", "--max-loras-per-batch", ("--max-device-loras",)),
    Flag("lora_rank", "--max-lora-rank"),
    Flag("lora_modules", "--lora-target-modules"),
)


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
        # It captures CUDA graphs, and sizes recurrent or compressor state, for every request that it may run.
        has_slots = pool.ledger.state or has_layers(setup, "compressed")
        batch = pool.rank_batch if "serve.batch" in setup.values and not has_slots else pool.held_batch
        layout, batch = sglang_layout.layout(job, batch)
        # Each stage's micro-batch gets a share that is rounded down (managers/scheduler.py).
        batch += -batch % pool.pipeline
        host_cache = None if pool.role == "decode" else scope.host_cache_bytes(setup)
        common = {
            "batch": batch * pool.attention_data,  # It divides its batch and its chunk among the attention ranks.
            "all_chunks": sglang_layout.chunk(job) * pool.attention_data,
            "mixes_prefill": sglang_scheduling.mixes_prefill(job),
            "context_length": job.context_length,
            "kv_cache": "bf16" if job.kv_cache == "fp16" else job.kv_cache,
            "has_host_cache": bool(host_cache),
            "host_cache": host_cache,
            "role": pool.role,
            **sglang_scheduling.separate_pools(job),
            "attention_backend": _attention_backend(job),
            "aiter": pool.has_aiter,  # Only its images turn that on.
            # Otherwise it serves Gemma 3 and Llama 4 as text models (configs/model_config.py).
            "multimodal": bool(scope.most_images(setup)),
            "lora_modules": "all" if setup.values.get("lora.adapters") else None,
        }
        memory = sglang_memory.settings(job, batch)
        return layout | sglang_scheduling.ranks(job) | common | memory | _speculation(job)

    def router(self, routing: str | None, jobs: list[Job]) -> Gateway:
        flags = {"--pd-disaggregation": len(jobs) > 1, "--policy": ROUTER_POLICIES[routing]}
        command = Command(("python3", "-m", "sglang_router.launch_router"), flags)
        return Gateway(command=command, image="lmsysorg/sgl-model-gateway:v0.3.2")


def _attention_backend(job: Job) -> str | None:
    is_amd, has_fp4 = job.pool.vendor == "amd", job.pool["chip.compute.fp4"]
    # Many MoE models default to TensorRT-LLM's kernels or to aiter, which it then refuses as not batch-invariant.
    if job.is_deterministic and has_layers(job.setup, "moe") and (has_fp4 or is_amd):
        return "triton"
    if job.pool.context > 1 and (backend := _context_backend(job)):
        return backend
    is_gemma_3 = job.is_of(r"gemma.?3")
    # Batch-invariant FlashInfer, its choice on Blackwell, turns the radix cache off (arg_groups/attention_hook.py).
    if job.is_deterministic and scope.caches_prefixes(job.setup) and (has_fp4 or is_gemma_3):
        return "triton"
    # Gemma 3 gets no pool for its windows on fa3 and aiter, the default backends of Hopper and ROCm.
    if is_gemma_3 and is_amd:
        return "triton"
    return "flashinfer" if is_gemma_3 and not has_fp4 else None


def _context_backend(job: Job) -> str | None:
    """With `--dcp-size` it keeps its usual backend, which may then fail at the first request (layers/attention/)."""
    if has_layers(job.setup, "gqa") and not has_layers(job.setup, "sparse_gqa"):
        job.warnings.append(
            "only its Triton kernels take `shard.context` for GQA, and the predictions are for faster ones"
        )
        return "triton"
    verifies_mla = job.speculation and has_layers(job.setup, "mla") and not job.is_of("kimi.?k3")  # That picks its own.
    return "cutedsl_mla" if verifies_mla and is_sm100(job.pool) else None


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
