"""The sizes of SGLang's memory pools."""

import math

from infer.plugins.exporters.engines import scope
from infer.plugins.exporters.engines.checkpoints import has_layers
from infer.plugins.exporters.engines.flags import Settings
from infer.plugins.exporters.engines.launcher import Job, share

_EVICTION_INTERVAL = 128
STATE_SLOTS = 5
"""Recurrent states for each running request while the radix cache is on (mem_cache/kv_cache_configurator.py)."""


def settings(job: Job, batch: int) -> Settings:
    return _fraction(job) | _state_pool(job, batch) | _window_pool(job)


def _fraction(job: Job) -> Settings:
    pool, ledger = job.pool, job.pool.ledger
    runtime = pool["engine.reserved_memory"] * pool["engine.static_fraction"]
    fraction = share(ledger.weights + ledger.kv_cache, ledger.capacity - runtime)
    # On ROCm it would otherwise scale the fraction by 0.85 for a context above 8192.
    return {"engine_fraction": fraction, "exact_fraction": pool.vendor == "amd"}


def _state_pool(job: Job, batch: int) -> Settings:
    """Unless told, it gives recurrent state 47% of the memory, whatever the requests' lengths."""
    caches = scope.caches_prefixes(job.setup)
    if not job.pool.ledger.state:
        # With the radix cache on, DeepSeek-V4 sets aside the windows of four prefixes for every request.
        return {"prefix_caching": caches} if has_layers(job.setup, "compressed") else {}
    # A decode pool has no radix cache unless told (arg_groups/pd_disaggregation_hook.py).
    is_told = job.setup.values.get("workload.prefix") or "prefix_cache" in job.setup.kinds
    each = STATE_SLOTS if caches and (job.pool.role != "decode" or is_told) else 1
    return {"prefix_caching": caches, "state_slots": batch * job.pool.attention_data * each}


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
