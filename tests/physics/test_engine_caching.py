"""Engines' rules for prefix caching and for LoRA slots. tests/reuse follows the former through to hit rates."""

import pytest

from infer.compiler.serving.reuse.checkpoints import forgets_replies
from infer.compiler.serving.reuse.prefix_cache import PrefixCache
from infer.compiler.serving.reuse.router import Router, reaches_ranks

HOST = "chip.memory.host { capacity = 30 GB, bandwidth = 50 GB/s }, prefix_cache.tier = host"
WHOLE = "engine.deduplicates_tiers = true, model.layers.all.attention { heads = 16, head_dim = 100, kv_heads = 1 }"


@pytest.mark.parametrize(
    ("members", "held"),
    [
        ("", 50),
        ("engine.exclusive_tiers = true", 80),
        (f"{WHOLE}, shard.tensor = 4", 120),
        (f"{WHOLE}, shard.tensor = 16", 240),
        (f"{WHOLE}, shard {{ tensor = 4, pipeline = 2 }}", 50),
        ("engine.deduplicates_tiers = true, shard.tensor = 2", 50),
    ],
)
def test_what_a_tier_of_30_gb_holds_with_a_kv_cache_of_50(toy, members, held):
    it = toy(f"{HOST}, {members}")
    assert PrefixCache.of(it.deployment).capacities(it.pool, 50e9) == pytest.approx([50e9, held * 1e9])


@pytest.mark.parametrize(("model", "tokens"), [("qwen3_next_80b_a3b", 544), ("deepseek_v4_flash", 256)])
def test_where_a_hit_can_end(toy, model, tokens):
    """Qwen3-Next's state is 32 x 128 x 128 + 3 x 8192 values, and a token 4 x 256. That is 536, or 34 blocks of 16."""
    pool = toy(f"model = {model}, engine.state_sized_blocks = true").pool
    assert PrefixCache().granule(pool, 10_000.0) == tokens


@pytest.mark.parametrize(("attention", "forgets"), [("window = 100", 1), ("window = 100, chunked = true", 0), ("", 0)])
def test_only_a_sliding_window_loses_the_reply(toy, attention, forgets):
    pool = toy(f"engine.forgets_reply_windows = true, model.layers.all.attention {{ {attention} }}").pool
    assert forgets_replies(pool) == forgets


@pytest.mark.parametrize(("members", "reaches"), [("", 1), ("engine.routes_only_to_replicas = true", 0)])
def test_a_router_picks_the_rank_where_the_engine_lets_it(toy, members, reaches):
    it = toy(f"router : cache_aware {{ }}, {members}")
    assert reaches_ranks(Router.of(it.deployment), it.engine) == reaches


@pytest.mark.parametrize(
    ("members", "tensor"),
    [("engine.reserves_expert_adapters = true", 1), ("lora.experts = true", 1), ("lora.experts = true", 2)],
)
def test_a_lora_slot_holds_each_experts_side_of_the_residual_stream_whole(toy, members, tensor):
    """Ten layers of eight experts, each with three matrices of 1000 x 2000."""
    dense = f"model = sparse, lora {{ adapters = 1 }}, shard.tensor = {tensor}"
    added = toy(f"{dense}, {members}").pool.weight_bytes - toy(dense).pool.weight_bytes
    assert added == pytest.approx(2 * 10 * 8 * 3 * 16 * (1000 + 2000 / tensor))
