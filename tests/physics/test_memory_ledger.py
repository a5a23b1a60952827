"""What the fullest chip holds, in which tier, and how many sequences that leaves room for."""

import pytest
from pytest import approx

from infer.plugin import admit
from support import variant

DECODE = {"sequences": 1, "context": 1000}
DRAM = "chip { memory dram { capacity = 100 GB, bandwidth = 100 GB/s, latency = 1 us, energy = 10 pJ/B } }"
WIDE = "layers wide { count = 2, norms = 0, ffn : gated { width = 10_000 } }"  # 60 MB each, beside ten of 20 MB.


@pytest.mark.parametrize(
    ("members", "megabytes"),
    [
        ("", 200 + 100 + 100),
        ("model.tied_embeddings = true", 300),
        ("model { other_parameters = 1M, layers.all { norms = 2, other_parameters = 3000 } }", 400 + 2 + 0.1),
        ("shard.tensor = 2", 200),
        ("shard.pipeline = 3", 4 * 20 + 100),
        ("model.checkpoint { weights = fp8, head = fp8 }", 100 + 100 + 50),
        ("model.checkpoint.head = fp32, shard.pipeline = 2", 100 + 200),
        (f"model {{ {WIDE} }}, shard.pipeline = 2", 2 * 60 + 4 * 20 + 100),
        (f"model {{ {WIDE}, pattern = [all, wide] }}, shard.pipeline = 2", 60 + 5 * 20 + 100),
    ],
)
def test_the_weights_on_the_fullest_chip(toy, members, megabytes):
    assert toy(members).pool.weight_bytes == approx(megabytes * 1e6)


def test_the_parameters_and_those_that_a_token_skips(toy):
    decoder = toy("model = sparse, model { tied_embeddings = true, other_parameters = 7 }").pool.decoder
    assert decoder.parameters == approx(10 * (4e6 + 8 * 6e6 + 8000) + 50e6 + 7, abs=0.1)
    assert decoder.idle_parameters == approx(10 * 6 * 6e6)


def test_the_kv_cache_is_split_over_tensor_ranks_and_stages(toy):
    pool = toy("shard { tensor = 2, pipeline = 2 }").pool
    assert (pool.token_bytes, pool.cache_bytes(100.0), pool.decoder.sequence_bytes(100.0)) == approx((1e4, 1e6, 4e6))


@pytest.mark.parametrize(("reserves", "tokens"), [("false", 100), ("true", 1000)])
def test_a_window_saves_room_unless_the_engine_reserves_the_full_length(toy, reserves, tokens):
    pool = toy(f"model.layers.all.attention.window = 100, engine.reserves_windows = {reserves}").pool
    assert pool.cache_bytes(1000.0) == approx(tokens * 40e3)


def test_the_kv_cache_gets_what_weights_and_workspace_leave(toy):
    """A chunk's activations are 4 MB, and the fp32 logits of a rank's ten sequences 2 MB. A sequence is 40 MB."""
    engine = "engine { reserved_memory = 1 GB, activation_copies = 10, logit_copies = 5 }"
    replica = toy(f"{engine}, shard.attention_data = 2").replica(sequences=20.0, fraction=0.5)
    assert replica.room_for(1000.0) == approx(2 * (50_000 - 400 - 1000 - 40 - 10) / 40)
    assert replica.used_bytes(5.0, 1000.0) == approx((400 + 1050 + 3 * 40) * 1e6)
    assert toy(f"{engine}, shard.pipeline = 2").replica(sequences=20.0).memory.workspace == approx(1050e6)


@pytest.mark.parametrize(("capacity", "fits"), [(501, True), (499, False)])
def test_weights_and_workspace_must_fit(toy, capacity, fits):
    replica = toy(f"chip.memory.hbm.capacity = {capacity} MB, engine.reserved_memory = 100 MB").replica()
    assert all(limit.excess <= 0 for limit in replica.limits()) == fits


def test_a_kv_cache_in_another_tier_is_read_at_that_tiers_rate(toy):
    far = toy(f"{DRAM}, place.kv_cache = dram")
    assert far.parts(**DECODE)["decode attention"] == approx(400 + 10 * 1)
    assert far.cost(**DECODE).joules == approx(40e6 * 10e-12)
    assert far.replica().room_for(1000.0) == approx(100_000 / 40)


def test_weights_spill_once_the_kv_cache_has_its_room(toy):
    """Of 340 MB the sequence takes 40, so a quarter of the weights lie in DRAM. Norms stay in the main tier."""
    spilled = toy(f"{DRAM}, chip.memory.hbm.capacity = 340 MB, place.weights = [hbm, dram]")
    parts = spilled.parts(**DECODE)
    assert (parts["feed-forward"], parts["decode attention"], parts["norms"]) == approx((90 + 300 + 10, 40, 0.16))
    assert spilled.cost(**DECODE).joules == approx(300e6 / 4 * 10e-12)


def test_a_tiers_price_is_paid_over_the_chips_lifetime(toy):
    chip = toy("chip { price = 2 USD/h, lifetime = 1000 h, memory.hbm.price = 10 USD/GB }").chip
    assert chip.hourly_cost == approx(2 + 1)


@pytest.mark.parametrize(
    ("members", "slots"),
    [
        ("", 95),  # 4 GB, over 1000 tokens and half of the reply at 40 kB.
        ("engine.reserves_output = true", 90),
        ("engine.output_reserve = 40 %", 93),  # And 40% of the other half.
        ("engine { output_reserve = 100 %, reserve_limit = 20 }", 93),  # On average 18 of the other 50 tokens.
        ("engine.memory_fraction = 0.5", 42),  # 1.8 GB.
        ("engine.max_batch = 20, shard.attention_data = 2", 40),
    ],
)
def test_a_replica_admits_what_its_kv_cache_and_its_scheduler_allow(toy, members, slots):
    deployment = toy(f"chip.memory.hbm.capacity = 4.4 GB, {members}").deployment
    assert admit(deployment.serve, deployment).slots == slots


@pytest.mark.parametrize(("window", "share"), [(1000, 1), (201, 1), (67, 1 / 3)])
def test_a_full_window_takes_no_room_for_further_tokens(served, window, share):
    """A request has 201 tokens, and one within the window caches 40 B."""
    found = served(f"model.layers.all.attention.window = {window}")
    assert found["kv_per_token"] == approx(40 * share)


def test_deepseek_v4_caches_little_but_its_pooled_rows_at_a_million_tokens():
    """20 layers pool 128 tokens into a row of 584 bytes, and 21 pool 4 into one with an index key of 132 more."""
    found = variant("model = deepseek_v4_flash, chip = b200, workload.input = 1M, quantization.kv_cache = fp8")
    assert found["kv_per_token"] == approx(20 * 584 / 128 + 21 * 716 / 4, rel=0.01)


def test_an_admission_carries_the_limits_of_its_memory_for_a_policy_with_a_second_pool(toy):
    deployment = toy("chip.memory.hbm.capacity = 1 MB").deployment
    broken = [limit.message for limit in admit(deployment.serve, deployment).limits if limit.excess > 0]
    assert any("for weights" in message for message in broken)
