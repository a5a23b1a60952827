"""What keeps TensorRT-LLM's KV cache to the plan (_torch/pyexecutor/_util.py, and the managers in kv_cache/)."""

import math

from infer.plugin import ExportError
from infer.plugins.exporters.engines import scope, vllm_graphs
from infer.plugins.exporters.engines.checkpoints import has_layers
from infer.plugins.exporters.engines.flags import Settings
from infer.plugins.exporters.engines.launcher import Job, share

_CHUNK_STEP = 256
"""The largest unit that it cuts prompts into."""
_ADMITTED_SHARE = 0.95
"""The share of its KV cache above which it admits no request, by default."""
_EXPANDED_CHUNKS, _PROFILED_CHUNKS = 4, 9
"""The chunks of MLA's cached tokens that a step expands at once, and those of the prompt that measures their room."""


def batch(job: Job) -> int:
    """For a pipeline stage. Its newer KV cache manager admits more requests than it can finish, and the plan not."""
    pool = job.pool
    most = pool.held_batch if pool.ledger.state else pool.rank_batch  # It sets a recurrent state aside for every slot.
    if _holds_whole_requests(job):
        most = min(most, max(math.floor(_finished(job)), math.ceil(_running(job) - 1e-6), 1))
    return math.ceil(most / pool.pipeline)


def _holds_whole_requests(job: Job) -> bool:
    """Requests that share a prefix take less."""
    return job.pool.role != "prefill" and not scope.caches_prefixes(job.setup)


def _finished(job: Job) -> float:
    """The requests that a rank holds at their full length. The ledger's are half way through their replies."""
    ledger = job.pool.ledger
    return ledger.tokens / (ledger.length + float(job.setup.values["workload.output"]) / 2)


def _running(job: Job) -> float:
    return float(job.setup.metrics["running"]) / job.pool.attention_data


def settings(job: Job) -> Settings:
    setup, ledger = job.setup, job.pool.ledger
    block = setup.values["prefix_cache.block"] if "prefix_cache.block" in setup.origins else 32
    if block < 2 or not math.log2(block).is_integer():
        raise ExportError("its blocks are a power of two above 1", "set `block` to 32", "prefix_cache.block")
    has_windows = any(path.startswith("model.layers.") and path.endswith(".window") for path in setup.values)
    has_pools = ledger.state or has_windows or has_layers(setup, "compressed")
    is_full = _holds_whole_requests(job) and _running(job) > _ADMITTED_SHARE * _finished(job)
    chunk = _chunk(job)
    return {
        "chunk": chunk,
        "engine_fraction": share(ledger.kv_cache, ledger.capacity - ledger.weights - ledger.workspace),
        "admitted_share": 1.0 if is_full else None,
        # It divides its memory among the kinds of layers once, for sequences of this length.
        "mean_length": min(math.ceil(ledger.length), job.context_length) if has_pools else None,
        "expanded_tokens": _expanded_tokens(job, chunk),
        **_prefixes(job),
    }


def _chunk(job: Job) -> int:
    """Each chip's MoE buffers hold the chunks of all attention ranks, and a decode pool needs only its batch."""
    pool = job.pool
    needed = math.ceil(batch(job) * (1 + job.lookahead) / _CHUNK_STEP) * _CHUNK_STEP
    if pool.role != "decode" or pool.attention_data == 1 or not has_layers(job.setup, "moe") or pool.chunk <= needed:
        return pool.chunk
    if "serve.chunk" not in job.setup.origins:
        return needed
    job.warnings.append(
        f"the decode pool's MoE buffers grow with its chunk, and take KV cache that was planned: set `serve.chunk` to "
        f"{needed}"
    )
    return pool.chunk


def _expanded_tokens(job: Job, chunk: int) -> int | None:
    """Where Blackwell measures no workspace for MLA in fp8, it keeps one for a whole batch of the longest requests.

    With DP attention that is up to 54% of DeepSeek-V3's KV cache (`get_mla_context_workspace_reserve`).
    """
    is_short = has_layers(job.setup, "mla") and job.context_length <= _PROFILED_CHUNKS * chunk
    is_expanded = has_layers(job.setup, "sparse_mla") and not vllm_graphs.is_sm100(job.pool)
    if not (job.pool["chip.compute.fp4"] and (is_short or is_expanded)):
        return None
    return max(job.context_length, _EXPANDED_CHUNKS * chunk)


def _prefixes(job: Job) -> Settings:
    """With recurrent layers it turns reuse off unless it is told where to save their state (model_loader.py)."""
    caches = scope.caches_prefixes(job.setup)
    if not job.pool.ledger.state:
        return {"prefix_caching": caches or None}
    if caches and job.pool.role is None and job.setup.values.get("workload.turns"):
        job.warnings.append("it saves recurrent state only within prompts, so each turn computes the last reply again")
    return {"prefix_caching": caches, "saves_prompt_ends": caches or None, "saves_branches": caches}
