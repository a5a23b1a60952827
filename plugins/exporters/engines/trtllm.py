"""`trtllm-serve`. Its flags are in tensorrt_llm/commands/serve.py, and its config's keys in llmapi/llm_args.py."""

from typing import ClassVar

from infer.plugin import Command, ExportError, Gateway
from infer.plugins.exporters.engines import attention_ranks, scope, trtllm_memory
from infer.plugins.exporters.engines.checkpoints import TORCH_TYPES
from infer.plugins.exporters.engines.flags import Flag, Settings
from infer.plugins.exporters.engines.launcher import Job, Launcher, above_one

_DECODINGS = {"draft": "Draft_Target", "eagle": "Eagle3", "mtp": "MTP", "ngram": "NGram"}
_SNAPSHOTS = "kv_cache_config.mamba_state_config"
_IMAGE = "nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc29"

# A flag's aliases start with the spelling of Dynamo's worker, and include its key in the config file.
FLAGS = (
    Flag("model", "", ("--model", "--model-path")),
    Flag("revision", "--revision"),
    Flag("stage_chips", "--tp_size", ("--tensor-parallel-size", "--tensor_parallel_size", "tensor_parallel_size")),
    Flag("pipeline", "--pp_size", ("--pipeline-parallel-size", "--pipeline_parallel_size", "pipeline_parallel_size")),
    Flag("expert", "--ep_size", ("--expert-parallel-size", "--moe_expert_parallel_size", "moe_expert_parallel_size")),
    Flag("stage_batch", "--max_batch_size", ("--max-batch-size", "max_batch_size")),
    Flag("chunk", "--max_num_tokens", ("--max-num-tokens", "max_num_tokens")),
    Flag("context_length", "--max_seq_len", ("--max-seq-len", "max_seq_len")),
    Flag("dtype", "dtype", words=TORCH_TYPES),
    Flag("has_attention_data", "enable_attention_dp", ("--enable-attention-dp", "--enable_attention_dp"), switch=True),
    Flag("holds_prefills", "attention_dp_config.enable_balance", switch=True),
    Flag("hold_timeout", "attention_dp_config.timeout_iters"),
    Flag("further_hold", "attention_dp_config.batching_wait_iters"),
    Flag("rank_affinity", "attention_dp_config.enable_kv_cache_aware_routing", switch=True),
    Flag("chunked_prefill", "enable_chunked_prefill", ("--enable_chunked_prefill",), switch=True),
    Flag("graph_batch", "cuda_graph_config.max_batch_size"),
    Flag("graph_padding", "cuda_graph_config.enable_padding", switch=True),
    Flag(
        "engine_fraction",
        "kv_cache_config.free_gpu_memory_fraction",
        ("--free-gpu-memory-fraction", "--free_gpu_memory_fraction", "--kv_cache_free_gpu_memory_fraction"),
    ),
    Flag("admitted_share", "kv_cache_config.max_util_for_resume"),
    Flag("mean_length", "kv_cache_config.avg_seq_len"),
    Flag("expanded_tokens", "kv_cache_config.fp8_context_mla_kv_len_cap"),
    Flag("kv_cache", "kv_cache_config.dtype", ("--kv_cache_dtype",), words={"fp8": "fp8", "nvfp4": "nvfp4"}),
    Flag("state", "kv_cache_config.mamba_ssm_cache_dtype", words=TORCH_TYPES),
    Flag("prefix_caching", "kv_cache_config.enable_block_reuse"),
    Flag("saves_prompt_ends", f"{_SNAPSHOTS}.additional_snapshot_offsets_from_end", words={True: [0]}),
    Flag("saves_branches", f"{_SNAPSHOTS}.enable_branch_snapshot", switch=True),
    Flag("block", "kv_cache_config.tokens_per_block", ("--kv-block-size",)),
    Flag("host_cache", "kv_cache_config.host_cache_size", unit=1),
    Flag("speculative", "speculative_config.decoding_type", words=_DECODINGS),
    Flag("lookahead", "speculative_config.max_draft_len"),
    Flag("mtp_lookahead", "speculative_config.num_nextn_predict_layers"),
    Flag("drafter", "speculative_config.speculative_model", ("speculative_config.speculative_model_dir",)),
    Flag("overlap_scheduler", "disable_overlap_scheduler", switch=False),
    Flag("connector", "cache_transceiver_config.backend", words={"nixl": "NIXL"}),
)


class TensorRtLlm(Launcher):
    name = "trtllm"
    version = "TensorRT-LLM's main branch at commit 000f4ba3"
    program = ("trtllm-serve",)
    flags = FLAGS
    images: ClassVar = {"nvidia": _IMAGE}
    fixed_behaviour: ClassVar = {"mixes_prefill": True, "reserves_output": True}

    def settings(self, job: Job) -> Settings:
        _check(job)
        pool, kv_cache, batch = job.pool, job.kv_cache, trtllm_memory.batch(job)
        if kv_cache in ("bf16", "fp16"):
            job.warnings.append("its KV cache is in fp8, not in 16 bits, if the checkpoint's quantization says so")
        timeout = attention_ranks.hold_timeout(pool, job.warnings)
        return {
            "stage_chips": pool.stage_chips,
            "pipeline": above_one(pool.pipeline),
            "expert": above_one(pool.expert),
            "has_attention_data": pool.attention_data > 1,
            "holds_prefills": bool(timeout),
            "hold_timeout": timeout,
            "further_hold": timeout and 0,  # Unless told, it waits 10 more steps once every rank has a prompt.
            "rank_affinity": pool.role != "decode" and attention_ranks.follows_prefixes(job.setup),
            "stage_batch": batch,
            "graph_batch": batch,
            "graph_padding": True,
            "chunked_prefill": True,
            "context_length": job.context_length,
            **trtllm_memory.settings(job),
            "kv_cache": None if kv_cache in ("bf16", "fp16") else kv_cache,
            "host_cache": scope.host_cache_bytes(job.setup),
            # Up to release 1.2, this one overwrites `max_draft_len`, and is 1 by default.
            "mtp_lookahead": job.lookahead if job.speculation == "mtp" else None,
            "overlap_scheduler": pool.role != "prefill",  # It turns that off by itself for a drafter that needs it.
            "connector": pool.role and "nixl",
            "images": None,  # It takes any number.
        }

    def router(self, routing: str | None, jobs: list[Job]) -> Gateway | None:
        return Gateway(command=Command(("trtllm-serve", "disaggregated")), image=_IMAGE) if len(jobs) > 1 else None


def _check(job: Job) -> None:
    pool = job.pool
    if pool.vendor != "nvidia":
        raise pool.refusal(f"it runs on NVIDIA's chips, not on `{pool['chip']}`", "export to vllm or sglang", "chip")
    if pool.tensor > 1 and pool.attention_data > 1:
        problem = "it splits attention either by tensor or by data, not by both"
        raise pool.refusal(problem, "set `tensor` or `attention_data` to 1", "shard.attention_data")
    if pool.context > 1:
        problem = "its context ranks are further chips, where `context` reuses the tensor ranks"
        raise pool.refusal(problem, "set `context` to 1", "shard.context")
    if job.overlaps:
        raise pool.refusal("it has no setting that overlaps two half batches", "set it to 0", "engine.overlap")
    if job.is_deterministic:
        raise ExportError("it has no setting for batch-invariant kernels", "export to vllm or sglang", "deterministic")
