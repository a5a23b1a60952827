"""How the predictions schedule DP attention ranks. Engines do so only when told."""

from infer.plugin import Setup
from infer.plugins.exporters.engines import scope
from infer.plugins.exporters.engines.pools import Pool

MISSES_THE_RANK = (
    "its router picks only a replica, and the predictions have it pick the attention rank that holds a prefix, so "
    "fewer prefixes will hit: export `--as dynamo`, or plan with `engine.routes_only_to_replicas = true`"
)


def holds_prefills(pool: Pool) -> bool:
    """Whether a prompt waits for other ranks to have one, while decodes go on."""
    is_planned = pool["engine.rank_alignment"] > 0 and round(pool["engine.hold_steps"]) > 0
    return is_planned and pool.attention_data > 1 and pool.role is None


def hold_timeout(pool: Pool, warnings: list[str]) -> int | None:
    """SGLang and TensorRT-LLM count the step that ends a hold, too."""
    if not holds_prefills(pool):
        return None
    if (share := pool["engine.rank_alignment"]) < 1:
        warnings.append(
            f"it holds a prefill until every attention rank has one, not {share:.0%} of the others: plan with "
            "`engine.rank_alignment` at 0 or 100 %"
        )
    return round(float(pool["engine.hold_steps"])) + 1


def without_a_hold(reason: str) -> str:
    return f"{reason}, and the predictions hold prefills for other attention ranks: set `engine.rank_alignment = 0`"


def follows_prefixes(setup: Setup) -> bool:
    """Whether the plan's router picks among the attention ranks of the pool that prefills."""
    at = "serve.prefill." if setup.kinds["serve"] == "disaggregated" else ""
    to_ranks = setup.values[f"{at}shard.attention_data"] > 1 and not setup.values[f"{at}engine.routes_only_to_replicas"]
    return to_ranks and setup.kinds.get("router") == "cache_aware" and scope.caches_prefixes(setup)
