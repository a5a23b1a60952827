"""`vllm serve`. Its flags are in vllm/engine/arg_utils.py, and their meanings in vllm/config/."""

from typing import ClassVar

from infer.plugin import ExportError
from infer.plugins.exporters.checkpoints import kv_cache_dtype, ssm_state_dtype
from infer.plugins.exporters.script import Command, Flags, Job, Launcher, above_one, present, share

_KV_CACHE_DTYPES = {"fp8": "fp8", "int8": "int8_per_token_head", "int4": "int4_per_token_head", "nvfp4": "nvfp4"}
_METHODS = {"draft": "draft_model", "eagle": "eagle3", "mtp": "mtp", "ngram": "ngram"}
_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}


class Vllm(Launcher):
    name = "vllm"
    checked_against = "vLLM 0.35.0"
    can_quantize = True
    fixed_behaviour: ClassVar = {"mixes_prefill": True, "reserves_output": False}
    across_machines = "run this on each, with --nnodes, --node-rank and --master-addr, and --headless on all but one"
    between_pools = "a proxy for vLLM's NixlConnector; on one machine, give each its own VLLM_NIXL_SIDE_CHANNEL_PORT"

    def command(self, job: Job) -> Command:
        setup, server = job.setup, job.server
        if server.rank_batch > server.chunk:
            problem = f"it needs a chunk of at least its {server.rank_batch} sequences, not {server.chunk}"
            raise ExportError(problem, "raise `serve.chunk` or lower `serve.batch`", "serve.batch")
        flags = _layout(job) | {
            "--max-num-seqs": server.rank_batch,
            "--max-num-batched-tokens": server.chunk,
            "--max-model-len": job.context_length,
            "--gpu-memory-utilization": share(server.memory_fraction, 1),
            "--dtype": job.checkpoint.dtype,
            "--quantization": job.checkpoint.to_fp8 and "fp8_per_tensor",
            "--kv-cache-dtype": kv_cache_dtype(setup, _KV_CACHE_DTYPES),
            "--mamba-ssm-cache-dtype": ssm_state_dtype(setup),
            "--enable-prefix-caching": setup.values["workload.cached"] > 0,
        }
        if job.host_cache_bytes:
            flags["--kv-offloading-size"] = _offloaded_gibibytes(job, job.host_cache_bytes)
        if job.speculation:
            method = {"method": _METHODS[job.speculation], "model": job.drafter}
            flags["--speculative-config"] = present(method) | {"num_speculative_tokens": job.lookahead}
        if server.role:
            flags["--kv-transfer-config"] = {"kv_connector": "NixlConnector", "kv_role": _ROLES[server.role]}
        environment = {"VLLM_BATCH_INVARIANT": "1"} if "deterministic" in setup.kinds else {}
        return Command(("vllm", "serve", job.checkpoint.repo), flags, environment)


def _layout(job: Job) -> Flags:
    server = job.server
    if job.expert not in (1, server.stage_chips):
        problem = f"it spreads experts over all {server.stage_chips} ranks or over none, not over {job.expert}"
        raise job.refusal(problem, f"set `expert` to 1 or {server.stage_chips}", "shard.expert")
    for path, kind in job.setup.kinds.items():
        if server.context > 1 and path.startswith("model.") and kind in ("gqa", "sparse_gqa"):
            heads = job.setup.values[f"{path}.kv_heads"]
            if server.context * heads > server.tensor:
                problem = f"it splits a sequence only among ranks that hold the same one of the {heads} KV heads"
                raise job.refusal(problem, f"keep `context` within `tensor` / {heads}", "shard.context")
    return {
        "--tensor-parallel-size": server.tensor,
        "--data-parallel-size": above_one(server.attention_data),
        "--pipeline-parallel-size": above_one(server.pipeline),
        "--decode-context-parallel-size": above_one(server.context),
        "--enable-expert-parallel": job.expert > 1,
        "--enable-dbo": job.overlaps,
        "--all2all-backend": job.overlaps
        and ("deepep_low_latency" if server.role == "decode" else "deepep_high_throughput"),
    }


def _offloaded_gibibytes(job: Job, on_a_chip: float) -> float:
    if job.server.role:
        problem = "its offloading of prefixes takes the place of the connector between the pools"
        raise ExportError(problem, "remove `prefix_cache`", "prefix_cache.tier")
    return share(on_a_chip * job.server.tensor * job.server.pipeline, 2**30)
