"""`trtllm-serve`. Its flags are in tensorrt_llm/commands/serve.py, and its config's keys in llmapi/llm_args.py."""

import math
import re
from typing import ClassVar

from infer.plugin import ExportError
from infer.plugins.exporters.checkpoints import kv_cache_dtype, ssm_state_dtype
from infer.plugins.exporters.script import Command, Flags, Job, Launcher, above_one, present, share

_KV_CACHE_DTYPES = {"fp8": "fp8", "nvfp4": "nvfp4"}
_DECODINGS = {"draft": "Draft_Target", "eagle": "Eagle3", "mtp": "MTP", "ngram": "NGram"}
_OTHER_MAKERS = re.compile(r"mi\d{3}|gaudi|m\d_")


class TensorRtLlm(Launcher):
    name = "trtllm"
    checked_against = "TensorRT-LLM's main branch at commit 000f4ba3"
    can_quantize = False
    fixed_behaviour: ClassVar = {"mixes_prefill": True, "reserves_output": True}
    across_machines = "start it on every rank through trtllm-llmapi-launch"
    between_pools = "`trtllm-serve disaggregated`, whose config lists their addresses"

    def command(self, job: Job) -> Command:
        _check(job)
        server = job.server
        batch = math.ceil(server.rank_batch / server.pipeline)  # Each stage holds a batch of its own.
        flags: Flags = {
            "--tp_size": server.stage_chips,
            "--pp_size": above_one(server.pipeline),
            "--ep_size": above_one(job.expert),
            "--max_batch_size": batch,
            "--max_num_tokens": server.chunk,
            "--max_seq_len": job.context_length,
        }
        unplanned = (1 - server.memory_fraction) * server.capacity
        cache = {
            "free_gpu_memory_fraction": share(server.cache_bytes, server.cache_bytes + unplanned),
            "dtype": kv_cache_dtype(job.setup, _KV_CACHE_DTYPES),
            "mamba_ssm_cache_dtype": ssm_state_dtype(job.setup),
            "enable_block_reuse": job.setup.values["workload.cached"] > 0 or None,
            "host_cache_size": job.host_cache_bytes and int(job.host_cache_bytes),
        }
        config = {
            "dtype": job.checkpoint.dtype,
            "enable_attention_dp": server.attention_data > 1 or None,
            "enable_chunked_prefill": True,
            "cuda_graph_config": {"max_batch_size": batch, "enable_padding": True},
            "kv_cache_config": present(cache),
            "speculative_config": _speculation(job),
            "disable_overlap_scheduler": server.role == "prefill" or job.speculation in ("draft", "ngram") or None,
            "cache_transceiver_config": server.role and {"backend": "NIXL"},
        }
        return Command(("trtllm-serve", job.checkpoint.repo), flags, config=("--config", present(config)))


def _check(job: Job) -> None:
    server, chip = job.server, job.setup.values[f"{job.server.at}chip"]
    if _OTHER_MAKERS.match(chip):
        raise job.refusal(f"it runs on NVIDIA's chips, not on `{chip}`", "export to vllm or sglang", "chip")
    if server.tensor > 1 and server.attention_data > 1:
        problem = "it splits attention either by tensor or by data, not by both"
        raise job.refusal(problem, "set `tensor` or `attention_data` to 1", "shard.attention_data")
    if server.context > 1:
        problem = "its context ranks are further chips, where `context` reuses the tensor ranks"
        raise job.refusal(problem, "set `context` to 1", "shard.context")
    if job.overlaps:
        raise job.refusal("it has no setting that overlaps two half batches", "set it to 0", "engine.overlap")
    if "deterministic" in job.setup.kinds:
        raise ExportError("it has no setting for batch-invariant kernels", "export to vllm or sglang", "deterministic")


def _speculation(job: Job) -> dict[str, object] | None:
    if job.speculation is None:
        return None
    decoding = {"decoding_type": _DECODINGS[job.speculation], "max_draft_len": job.lookahead}
    return present({**decoding, "speculative_model": job.drafter})
