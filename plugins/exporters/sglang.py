"""`sglang serve`. Its flags are in sglang/srt/arg_groups/fields/, and their limits in the hooks beside them."""

from typing import ClassVar

from infer.plugin import ExportError
from infer.plugins.exporters.checkpoints import kv_cache_dtype, ssm_state_dtype
from infer.plugins.exporters.script import Command, Flags, Job, Launcher, above_one, share

_KV_CACHE_DTYPES = {"fp8": "fp8_e4m3", "nvfp4": "nvfp4"}
_ALGORITHMS = {"draft": "STANDALONE", "eagle": "EAGLE3", "mtp": "NEXTN", "ngram": "NGRAM"}


class SGLang(Launcher):
    name = "sglang"
    checked_against = "SGLang 1.0.1"
    can_quantize = True
    fixed_behaviour: ClassVar = {"reserves_output": False}
    across_machines = "run this on each, with --nnodes, --node-rank and --dist-init-addr"
    between_pools = "SGLang's router, in its prefill-decode mode"

    def command(self, job: Job) -> Command:
        setup, server = job.setup, job.server
        ranks = server.attention_data  # It divides its batch and its chunk among them.
        mixes = setup.values[f"{server.at}engine.mixes_prefill"] and not (server.role or job.speculation)
        flags: Flags = {
            "--model-path": job.checkpoint.repo,
            "--tp-size": server.stage_chips,
            "--attn-dp-size": above_one(ranks),
            "--pp-size": above_one(server.pipeline),
            "--ep-size": above_one(job.expert),
            "--dcp-size": above_one(server.context),
            "--enable-two-batch-overlap": job.overlaps,
            "--moe-a2a-backend": job.overlaps and "deepep",
            "--max-running-requests": server.rank_batch * ranks,
            "--chunked-prefill-size": server.chunk * ranks,
            "--enable-mixed-chunk": bool(mixes),
            "--context-length": job.context_length,
            "--mem-fraction-static": share(server.weight_bytes + server.cache_bytes, server.capacity),
            "--dtype": job.checkpoint.dtype,
            "--quantization": job.checkpoint.to_fp8 and "fp8",
            "--kv-cache-dtype": kv_cache_dtype(setup, _KV_CACHE_DTYPES),
            "--mamba-ssm-dtype": ssm_state_dtype(setup),
            "--enable-deterministic-inference": "deterministic" in setup.kinds,
            "--disaggregation-mode": server.role,
        }
        if job.host_cache_bytes and server.role != "decode":
            flags |= {"--enable-hierarchical-cache": True, "--hicache-size": max(int(job.host_cache_bytes / 1e9), 1)}
        return Command(("sglang", "serve"), flags | _speculation(job))


def _speculation(job: Job) -> Flags:
    """Flags for a single chain of draft tokens. SGLang's default is a tree."""
    if job.speculation is None:
        return {}
    if job.server.pipeline > 1:
        raise job.refusal("it does not speculate across pipeline stages", "set `pipeline` to 1", "shard.pipeline")
    if job.server.attention_data > 1 and job.speculation in ("draft", "ngram"):
        problem = f"it has no `{job.speculation}` speculation with `attention_data` above 1"
        raise ExportError(problem, "use `mtp` or `eagle`", "speculative")
    breadth = "--speculative-ngram-max-bfs-breadth" if job.speculation == "ngram" else "--speculative-eagle-topk"
    return {
        "--speculative-algorithm": _ALGORITHMS[job.speculation],
        "--speculative-draft-model-path": job.drafter,
        "--speculative-num-steps": job.lookahead,
        breadth: 1,
        "--speculative-num-draft-tokens": job.lookahead + 1,  # It counts the model's own token.
    }
