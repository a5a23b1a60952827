"""The options that make SGLang schedule attention ranks and separate pools as the predictions do."""

import attrs

from infer.plugin import LaunchPlan
from infer.plugins.exporters.engines import attention_ranks, scope
from infer.plugins.exporters.engines.checkpoints import has_layers
from infer.plugins.exporters.engines.flags import Settings
from infer.plugins.exporters.engines.launcher import Job

ALLOCATION = "--disaggregation-decode-allocation-policy"
RESERVES_EARLY = (
    "its decode pool reserves a request's KV cache before the prefill starts, and the predictions only after it, so "
    "it peaks lower where that cache is the limit"
)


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


def decode_allocation(job: Job) -> str | None:
    """Both pools must agree. Its limits are in arg_groups/pd_disaggregation_hook.py and disaggregation/common/."""
    setup, values = job.setup, job.setup.values
    if job.pool.role is None:
        return None
    has_windows = any(f"{path}.window" in values for path, kind in setup.kinds.items() if kind == "gqa")
    has_other_pools = has_windows or job.pool.ledger.state or has_layers(setup, "sparse_gqa", "compressed")
    is_narrower = values["shard.tensor"] < values["serve.prefill.shard.tensor"]
    obstacles = {
        "this model's layers": has_other_pools,
        "a KV cache in nvfp4": job.kv_cache == "nvfp4",
        "a pipeline in the decode pool": values["shard.pipeline"] > 1,
        "MLA on fewer tensor ranks than prefill it": is_narrower and has_layers(setup, "mla", "sparse_mla"),
        "prefixes that are written through to the host": scope.host_cache_bytes(setup),
    }
    if obstacle := next((name for name, applies in obstacles.items() if applies), None):
        job.warnings.append(f"{RESERVES_EARLY}: it has no `prefill_complete` for {obstacle}")
        return None
    return "prefill_complete"


def reserving_early(plan: LaunchPlan, reason: str) -> LaunchPlan:
    """The plan for a packaging in which `prefill_complete` would not start."""
    if not any(ALLOCATION in server.command.flags for server in plan.servers):
        return plan
    servers = tuple(attrs.evolve(each, command=each.command.with_flags({ALLOCATION: None})) for each in plan.servers)
    return attrs.evolve(plan, servers=servers, warnings=(*plan.warnings, f"{RESERVES_EARLY}: {reason}"))
