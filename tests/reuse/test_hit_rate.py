"""The closed forms, against hand calculations and direct sums. All cases share a few programs."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import infer
from support import CONVERSATIONS as BASE
from support import errors, variant

GROWTH = (20_000 - 4.5 * 500) / 5.5 + 500
TOKEN = 32 * 2 * 8 * 128 * 2
"""Bytes of KV cache."""
WINDOW = "model.layers.decoder.attention.window = 128"
RECURRENT = "model = qwen3_next_80b_a3b, shard.tensor = 2, workload { turns = 1, input = 1200, prefix = 1000 }"


def found(members=""):
    return variant(members, BASE)


@pytest.mark.parametrize("replicas", [1, 2, 8, 64])
def test_a_turn_finds_the_last_that_its_replica_served(replicas):
    """Turn k finds turn k - m with the chance p (1 - p)^(m - 1), summed term by term."""
    p = 1 / replicas
    turns = sum(p * (1 - p) ** (m - 1) * (k - m) for k in range(1, 11) for m in range(1, k)) / 10
    assert found(f"shard.replicas = {replicas}")["hit_rate"] == pytest.approx(turns * GROWTH / 20_000, rel=1e-3)


def test_a_long_pause_finds_what_the_cache_has_not_yet_turned_over():
    """Hardly anything returns, so the idle room fills at 20,500 tokens a request. Pauses are exponential."""
    it = found("workload.pause = 1 h")
    lifetime = (it["kv_capacity"] - it["running"] * 20_250) / (0.5 * 20_500)
    assert it["cache_lifetime"] == pytest.approx(lifetime, rel=0.05)
    assert it["hit_rate"] == pytest.approx(4.5 * GROWTH / 20_000 * -math.expm1(-lifetime / 3600), rel=0.05)


def test_equally_popular_prefixes_hit_in_the_share_that_fits():
    """Under independent references any policy that holds C of K equal items hits C / K of the time."""
    tier = f"chip.memory.host.capacity = {1000 * 20_000 * TOKEN} B"
    it = found(f"{tier}, workload {{ turns = 1, prefix = 19_999, prefixes = 4000, output = 1, rate = 0.1 req/s }}")
    assert it["hit_rate"] == pytest.approx(1000 / 4000, rel=0.01)


def test_a_hit_in_a_tier_waits_for_its_bytes():
    slow, fast = (
        found(f"workload {{ pause = 100 h, rate = 0.01 req/s }}, chip.memory.host {{ capacity = 1e6 TB, {bandwidth} }}")
        for bandwidth in ("bandwidth = 10 GB/s", "bandwidth = 1e6 GB/s")
    )
    assert slow["ttft"] - fast["ttft"] == pytest.approx(4.5 * GROWTH * TOKEN / 10e9, rel=0.03)


def test_a_prefix_is_reused_in_whole_blocks():
    it = found("prefix_cache.block = 256, workload { turns = 1, input = 1200, prefix = 1000 }")
    assert it["hit_rate"] == pytest.approx(768 / 1200, rel=1e-4)


def test_recurrent_layers_are_reused_only_at_checkpoints():
    it = found(f"{RECURRENT}, engine.state_sized_blocks = false")
    assert it["hit_rate"] == pytest.approx(768 / 1200, rel=1e-4)


def test_vllm_reuses_recurrent_layers_in_blocks_as_large_as_a_state():
    """A chip's state is 16 x 128 x 128 + 3 x 4096 values, and a token 2 x 256. That is 536, or 34 blocks of 16."""
    assert found(f"{RECURRENT}, prefix_cache.block = 16")["hit_rate"] == pytest.approx(544 / 1200, rel=1e-4)


def test_a_window_is_reused_up_to_any_block():
    it = found(f"{WINDOW}, prefix_cache.block = 16, workload {{ turns = 1, input = 1200, prefix = 1000 }}")
    assert it["hit_rate"] == pytest.approx(992 / 1200, rel=1e-4)


@pytest.mark.parametrize(
    ("members", "lost"),
    [("", 500), ("engine.forgets_reply_windows = false", 0), ("model.layers.decoder.attention.chunked = true", 0)],
)
def test_vllm_computes_the_last_reply_again_behind_a_sliding_window(members, lost):
    it = found(f"{WINDOW}, {members}")
    assert it["hit_rate"] == pytest.approx((4.5 * GROWTH - 0.9 * lost) / 20_000, rel=1e-3)


def test_a_tier_of_trtllm_adds_to_the_kv_cache():
    """As in the test of equally popular prefixes, with a tier as large as the KV cache."""
    load = "workload { turns = 1, prefix = 19_999, prefixes = 4000, output = 1, rate = 0.01 req/s }"
    tokens = found(load)["kv_capacity"]
    it = found(f"{load}, chip.memory.host.capacity = {tokens * TOKEN} B, engine.exclusive_tiers = true")
    assert it["hit_rate"] == pytest.approx(2 * tokens / 20_000 / 4000, rel=0.02)


@pytest.mark.parametrize(("members", "copies"), [("", 1), ("engine.deduplicates_tiers = false", 8)])
def test_vllm_keeps_one_copy_of_a_latent_cache_for_the_ranks_of_a_host(members, copies):
    """Eight chips' tiers have room for 8,000 prefixes of one KV head, which is whole on each rank as MLA's is."""
    tier = f"chip.memory.host.capacity = {8000 * 20_000 * TOKEN / 8 / 8} B"
    load = "workload { turns = 1, prefix = 19_999, prefixes = 32_000, output = 1, rate = 0.01 req/s }"
    it = found(f"model.layers.decoder.attention.kv_heads = 1, shard.tensor = 8, {tier}, {load}, {members}")
    assert it["hit_rate"] == pytest.approx(8000 / copies / 32_000, rel=0.02)


@pytest.mark.parametrize(("only_replicas", "p"), [("true", 1 / 4), ("false", 0.98 + 0.02 / 4)])
def test_a_router_that_picks_only_replicas_leaves_the_rank_to_luck(only_replicas, p):
    it = found(
        f"shard.attention_data = 4, router : cache_aware {{ }}, engine.routes_only_to_replicas = {only_replicas}"
    )
    turns = sum(p * (1 - p) ** (m - 1) * (k - m) for k in range(1, 11) for m in range(1, k)) / 10
    assert it["hit_rate"] == pytest.approx(turns * GROWTH / 20_000, rel=1e-3)


def test_a_prefill_pool_has_to_compute_the_last_reply():
    it = found("serve : disaggregated { }")
    assert it["hit_rate"] == pytest.approx((4.5 * GROWTH - 0.9 * 500) / 20_000, rel=1e-3)


def test_a_prefill_pool_that_fits_does_so_with_more_replicas_too():
    """The simulator collapses on 8 of them, to a hit rate of 20% and two thirds of the load."""
    text = f"""{BASE}
        deployment it : base {{
          workload {{ output = 300, pause = 10 s, rate = 38 req/s }}
          shard.replicas = 8, serve : disaggregated {{ }}, router : cache_aware {{ }}
        }}
        table pools of it {{ sweep serve.prefill.shard.replicas in 8..20, show [fits] }}"""
    fits = [row["fits"] for row in infer.loads(text).compile(only="pools").tables["pools"]]
    assert (fits[0], fits[-1], fits) == (False, True, sorted(fits))


def test_running_requests_hold_one_copy_of_each_prefix():
    """Two prefixes of 8,000, and 1,000 tokens and half a reply for each request."""
    it = found("workload { turns = 1, input = 9000, prefix = 8000, prefixes = 2, concurrency = 5000 }")
    assert it["running"] == pytest.approx((it["kv_capacity"] - 16_000) / 1250, rel=0.015)


def test_a_finite_run_misses_each_prefix_once():
    it = found("workload { turns = 1, input = 1100, prefix = 1000, prefixes = 4, concurrency = 4, rounds = 10 }")
    assert it["hit_rate"] == pytest.approx(36 / 40 * 1000 / 1100, rel=1e-3)


def test_an_agent_is_a_conversation_once_the_cache_is_described():
    """The mean prompt is 4,000 + 9.5 * 600. The first step computes 4,000 tokens, and each later one 100."""
    task = "workload { input = 4000, turns = none, prefix = none }, agent { steps = 20, growth = 600, tool_time = 1 s }"
    assert found(task)["hit_rate"] == pytest.approx(1 - (4000 + 19 * 100) / 20 / 9700, rel=1e-3)
    assert found(f"{task}, workload.cached = 30 %")["hit_rate"] == pytest.approx(0.3)


def test_a_stated_hit_rate_gives_an_agent_the_same_figures_with_a_cache_block():
    task = "workload { input = 4000, cached = 80 %, input_sigma = 0.5 }, agent { steps = 20, growth = 600 }"
    plain = found(f"{task}, router = none, prefix_cache = none")
    described = found(f"{task}, prefix_cache.resident = 100 %")
    assert [described[name] for name in ("ttft", "tpot", "task_time")] == pytest.approx(
        [plain[name] for name in ("ttft", "tpot", "task_time")], rel=1e-9
    )


def test_prompts_too_short_for_their_history_do_not_fit():
    assert "at least 2,256 tok" in found("workload.input = 2000")["why"]


def test_a_hit_rate_is_stated_or_derived():
    assert "exclude each other" in errors(f"{BASE}deployment it : base {{ workload {{ cached = 0.5, turns = 2 }} }}")


@pytest.fixture(scope="module")
def hit_rate():
    function = infer.loads(BASE).function("base")
    return lambda **fields: float(function({name.replace("__", "."): v for name, v in fields.items()})["hit_rate"])


@given(pause=st.floats(1, 1e4), capacity=st.floats(1e9, 1e13), turns=st.floats(1, 30))
def test_more_room_or_a_shorter_pause_never_loses_hits(hit_rate, pause, capacity, turns):
    here = {"workload__pause": pause, "chip__memory__host__capacity": capacity, "workload__turns": turns}
    before = hit_rate(**here)
    assert 0 <= before < 1
    for change in ({"workload__pause": pause / 2}, {"chip__memory__host__capacity": 2 * capacity}):
        assert hit_rate(**here | change) >= before - 1e-3


def test_refinement_hits_only_the_users_last_prompt():
    """9 of 10 turns find the last prompt. The 11 calls of an answer read 5 workspaces and 8 drafts besides."""
    quiet = "workload.rate = 0.001 req/s, refine { width = 4, workspace = 8000 }"
    mean_call = 20_000 + (5 * 8000 + 8 * 500) / 11
    assert found(f"{quiet}, refine.rounds = 2")["hit_rate"] == pytest.approx(
        (4.5 * GROWTH - 0.9 * 500) / mean_call, rel=1e-3
    )
    assert found(f"{quiet}, refine.rounds = 0")["hit_rate"] == pytest.approx(4.5 * GROWTH / 20_000, rel=1e-3)
