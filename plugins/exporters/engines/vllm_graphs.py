"""The predictions run every decode step in a CUDA graph, and vLLM captures only steps of up to so many tokens."""

import math

from infer.plugins.exporters.engines.launcher import Job
from infer.plugins.exporters.engines.pools import Pool, with_deviations

_TOKENS, _SM100_TOKENS = 512, 8192
"""The widest decode graph by default, drafts included (config/compilation.py and platforms/cuda.py)."""
_TOLERATED_SHARE = 0.02
"""Of a full KV cache, what graphs may take. The planned capacity is no more exact than that."""


def captured_batch(job: Job, most: int) -> int | None:
    """The requests in the widest decode graph of a rank that runs at most `most`. None where the default will do."""
    pool, ledger, queries = job.pool, job.pool.ledger, 1 + job.lookahead
    if pool.role == "prefill":
        return None
    running = job.setup.metrics["running"] / pool.attention_data
    batch = min(math.ceil(with_deviations(running)), most, pool.chunk // queries)
    usual = _SM100_TOKENS if is_sm100(pool) else _TOKENS
    if batch * queries <= usual:
        return None
    # A graph keeps its step's activations, and vLLM takes those from the KV cache (v1/worker/gpu_worker.py).
    needed = ledger.workspace * (batch * queries - usual) / pool.chunk
    spare = ledger.kv_cache * max(1 - running / ledger.sequences, _TOLERATED_SHARE)
    if needed <= spare and not is_sm100(pool):  # There the limit is a budget of tokens, which this does not lift.
        return batch
    job.warnings.append(
        f"its decode steps reach {batch * queries} tokens, and those above {usual} run slower than predicted, outside "
        f"CUDA graphs{' that would take too much KV cache' if needed > spare else ''}: lower `serve.batch` to "
        f"{usual // queries * pool.attention_data}"
    )
    return None


def is_sm100(pool: Pool) -> bool:
    return bool(pool.vendor == "nvidia" and pool["chip.is_sm100"])
