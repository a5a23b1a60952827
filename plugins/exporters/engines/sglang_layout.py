"""How SGLang spreads a model over its ranks, and the tokens that its kernels take from each."""

import math
import re

from infer.plugin import ExportError
from infer.plugins.exporters.engines.checkpoints import expert_format, has_layers
from infer.plugins.exporters.engines.flags import Settings
from infer.plugins.exporters.engines.launcher import Job, above_one

_EXPERTS = re.compile(r"model\.layers\.\w+\.ffn\.experts")
_PAGE, _SPARSE_PAGE = 64, 256
"""The largest page that its attention backends choose by themselves, and that for sparse or compressed attention."""
_MOST_DISPATCHED = 1024
"""What DeepEP's low-latency kernels take from a rank (token_dispatcher/deepep.py)."""
_EXPERT_KERNELS = {"bf16": "deep_gemm", "mxfp4": "deep_gemm", "nvfp4": "flashinfer_cutedsl"}
"""What multiplies experts behind an all-to-all on CUDA. Unless told, it finds only fp8's (moe/ep_moe/layer.py)."""
_MORI_TOKENS = 4096
"""What MoRI takes from a rank by default (environ.py)."""


def layout(job: Job, batch: int) -> tuple[Settings, int]:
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
        sent = max(batch * (1 + job.lookahead), 0 if pool.role == "decode" else chunk(job))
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
    most = _MOST_DISPATCHED * pool.tensor // (1 + job.lookahead)
    if job.setup.metrics["running"] / pool.attention_data > most:
        problem = f"DeepEP takes at most {_MOST_DISPATCHED} tokens from a rank in a decode step"
        raise ExportError(problem, f"lower `serve.batch` to {most * pool.attention_data}", "serve.batch")
    batch = min(batch, most, pool.held_batch)  # Its buffers grow with the batch, and the plan has room for this one.
    return settings | {"dispatch_tokens": job.dispatch_tokens(batch, pool.tensor)}, batch


def _expert_kernels(job: Job) -> str | None:
    """On Hopper it finds kernels for mxfp4 only for gpt-oss and DeepSeek-V4, and widens other such experts to bf16."""
    is_mxfp4 = has_layers(job.setup, "moe") and expert_format(job.setup) == "mxfp4"
    is_hopper = job.pool.vendor == "nvidia" and not job.pool["chip.compute.mxfp4"]
    return "marlin" if is_mxfp4 and is_hopper and not has_layers(job.setup, "compressed") else None


def chunk(job: Job) -> int:
    """It will not start unless a rank's chunk is a whole number of pages."""
    page = _SPARSE_PAGE if has_layers(job.setup, "sparse_mla", "sparse_gqa", "compressed") else _PAGE
    if "prefix_cache.block" in job.setup.origins:
        page = math.lcm(page, job.setup.values["prefix_cache.block"])
    tokens = max(job.pool.chunk // page, 1) * page
    if tokens != job.pool.chunk:
        job.warnings.append(f"its chunk is {tokens} tokens, not {job.pool.chunk}, to be a multiple of its page size")
    return int(tokens)
