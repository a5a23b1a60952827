"""The options that make SGLang schedule prefills, attention ranks and separate pools as the predictions do."""

from collections.abc import Mapping

import attrs

from infer.plugin import LaunchPlan
from infer.plugins.exporters.engines import attention_ranks, scope
from infer.plugins.exporters.engines.checkpoints import has_layers
from infer.plugins.exporters.engines.flags import Settings
from infer.plugins.exporters.engines.launcher import Job

ALLOCATION = "--disaggregation-decode-allocation-policy"
LATE_ALLOCATION = "prefill_complete"
DECODE_CACHE = "--disaggregation-decode-enable-radix-cache"
_COPIES_PREFIXES = (
    "its decode pool keeps a copy of a shared prefix for each request, and the predictions one for all, so it holds "
    "fewer requests than planned"
)
RESERVES_EARLY = (
    "its decode pool reserves a request's KV cache before the prefill starts, and the predictions only after it, so "
    "it peaks lower where that cache is the limit"
)


def mixes_prefill(job: Job) -> bool:
    """Deterministic mode turns mixed chunks off (arg_groups/attention_hook.py), and no mixed step verifies drafts."""
    if job.pool.role or not job.pool["engine.mixes_prefill"]:
        return False
    if obstacle := _first({"`deterministic`": job.is_deterministic, "speculation": job.speculation}):
        job.warnings.append(
            f"with {obstacle} its prefills pause decoding, and the predictions mix the two: set "
            "`engine.mixes_prefill = false`"
        )
    return not obstacle


def ranks(job: Job) -> Settings:
    """Unless told, it deals requests to its ranks in turn, or at random in a prefill pool, and holds none back."""
    pool = job.pool
    if pool.attention_data == 1:
        return {}
    # The router's `--dp-aware` is no help: 0.3.2 counts ranks by `dp_size`, which `--attn-dp-size` leaves at 1, and
    # names one in `data_parallel_rank`, which the server does not read.
    if attention_ranks.follows_prefixes(job.setup):
        job.warnings.append(attention_ranks.MISSES_THE_RANK)
    settings: Settings = {"rank_balance": "total_tokens" if pool.role == "prefill" else "total_requests"}
    # The delayer needs the overlap scheduler, which a pipeline turns off (managers/prefill_delayer.py).
    if pool.pipeline > 1 and attention_ranks.holds_prefills(pool):
        job.warnings.append(attention_ranks.without_a_hold("its prefill delayer does not start with a pipeline"))
        return settings
    timeout = attention_ranks.hold_timeout(pool, job.warnings)
    return settings | {"holds_prefills": bool(timeout), "hold_timeout": timeout}


def separate_pools(job: Job) -> Settings:
    if job.pool.role is None:
        return {}
    shares = _shares_prefixes(job)
    return {
        "decode_prefix_caching": shares and job.pool.role == "decode",
        "decode_allocation": _decode_allocation(job, shares),
    }


def _shares_prefixes(job: Job) -> bool:
    """Unless told, a decode pool has no radix cache.

    The option's limits are in arg_groups/speculative_hook.py and mem_cache/kv_cache_builder.py.
    """
    if not job.setup.values.get("workload.prefix"):
        return False
    obstacles = {
        f"`{job.speculation}` speculation": job.speculation in ("draft", "ngram"),
        "this model's layers": has_layers(job.setup, "compressed") or job.is_of(r"gemma[-_]?4(?!b)|mimo[-_]?v2"),
    }
    if obstacle := _first(obstacles):
        job.warnings.append(f"{_COPIES_PREFIXES}: it has no radix cache there for {obstacle}")
    return not obstacle


def _first(obstacles: Mapping[str, object]) -> str | None:
    return next((name for name, applies in obstacles.items() if applies), None)


def _decode_allocation(job: Job, shares_prefixes: bool) -> str | None:
    """Both pools must agree. Its limits are in arg_groups/pd_disaggregation_hook.py and disaggregation/common/."""
    setup, values = job.setup, job.setup.values
    has_windows = any(f"{path}.window" in values for path, kind in setup.kinds.items() if kind == "gqa")
    has_other_pools = has_windows or job.pool.ledger.state or has_layers(setup, "sparse_gqa", "compressed")
    is_narrower = values["shard.tensor"] < values["serve.prefill.shard.tensor"]
    obstacles = {
        "this model's layers": has_other_pools,
        "a KV cache in nvfp4": job.kv_cache == "nvfp4",
        "a pipeline in the decode pool": values["shard.pipeline"] > 1,
        "MLA on fewer tensor ranks than prefill it": is_narrower and has_layers(setup, "mla", "sparse_mla"),
        "prefixes that are written through to the host": scope.host_cache_bytes(setup),
        "a decode pool that shares prefixes": shares_prefixes,
    }
    if obstacle := _first(obstacles):
        job.warnings.append(f"{RESERVES_EARLY}: it has no `prefill_complete` for {obstacle}")
        return None
    return LATE_ALLOCATION


def reserving_early(plan: LaunchPlan, reason: str) -> LaunchPlan:
    """The plan for a packaging in which `prefill_complete` would not start."""
    return _without(plan, ALLOCATION, f"{RESERVES_EARLY}: {reason}")


def copying_prefixes(plan: LaunchPlan, reason: str) -> LaunchPlan:
    """The plan for a packaging in which a decode pool's radix cache would not start."""
    return _without(plan, DECODE_CACHE, f"{_COPIES_PREFIXES}: {reason}")


def _without(plan: LaunchPlan, flag: str, warning: str) -> LaunchPlan:
    if not any(flag in server.command.flags for server in plan.servers):
        return plan
    servers = tuple(attrs.evolve(each, command=each.command.with_flags({flag: None})) for each in plan.servers)
    return attrs.evolve(plan, servers=servers, warnings=(*plan.warnings, warning))
