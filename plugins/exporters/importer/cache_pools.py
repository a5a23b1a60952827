"""How SGLang divides its cache among the kinds of layers, where the estimates divide it to suit the workload."""

from typing import Any

from infer.plugins.exporters.engines.sglang_memory import STATE_SLOTS

_WINDOW_RATIO = 0.8
"""Its `--swa-full-tokens-ratio`, where that is unset (arg_groups/fields/schedule.py)."""


def for_states(slots: object, batch: int | None, has_radix_cache: bool, notes: list[str]) -> dict[str, Any]:
    """`slots` is its `--max-mamba-cache-size` (mem_cache/kv_cache_configurator.py)."""
    if isinstance(slots, int):
        most = max(slots // (STATE_SLOTS if has_radix_cache else 1), 1)
        return {"serve.batch": min(batch or most, most)}
    if has_radix_cache or not batch:
        notes.append(
            "it gives recurrent states a fixed share of its cache, 47% unless told, so it may hold half the requests "
            "that the estimates do; `infer export` sizes that pool to the workload"
        )
    return {}


def for_windows(ratio: object, batch: int | None, has_radix_cache: bool, notes: list[str]) -> dict[str, Any]:
    """Only a known batch without a radix cache gets a pool to its measure (model_executor/pool_configurator.py)."""
    ratio = ratio if isinstance(ratio, int | float) else _WINDOW_RATIO
    if (batch and not has_radix_cache) or ratio < _WINDOW_RATIO:
        return {}
    notes.append(
        f"its sliding-window layers keep {ratio:.0%} as many tokens as the others, which is taken as all; "
        "`infer export` without `reserves_windows` sizes their pool to the workload"
    )
    return {"engine.reserves_windows": True}
