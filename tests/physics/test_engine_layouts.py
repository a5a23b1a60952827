"""Where engines keep more than a model's sizes say, by hand on the toy: ten layers, a thousand wide."""

import pytest
from pytest import approx

ATTENTION = "model.layers.all.attention"
SHAPE = "heads = 10, kv_rank = 512, head_dim = 100, rope_dim = 64"
MLA = f"{ATTENTION} : mla {{ {SHAPE} }}"
DSA = f"{ATTENTION} : sparse_mla {{ {SHAPE}, top_k = 100, index_heads = 4 }}"
SELECTED = f"{ATTENTION} : sparse_gqa {{ heads = 10, kv_heads = 1, top_k = 100, index_heads = 1, index_dim = 50 }}"
POOLED = (
    f"{ATTENTION} : compressed {{ heads = 10, head_dim = 512, query_rank = 100, output_groups = 1, output_rank = 100, "
    "window = 100, ratio = 4, overlap = true, index_heads = 4 }"
)
FP8 = "quantization.kv_cache = fp8"
CONTEXT = "shard { tensor = 2, context = 2 }, engine.replicates_side_caches = true"
SHARED = "model = sparse, model.layers.all.ffn.shared_width = 1000, engine.replicates_shared_experts = true"
RANKS = "model = sparse, shard { tensor = 2, attention_data = 2 }"
DRAFTS = "speculative : ngram { lookahead = 3 }"


@pytest.mark.parametrize(
    ("members", "in_a_layer"),
    [
        (f"{DSA}, {FP8}", 576 + 128),
        (f"{DSA}, {FP8}, engine {{ packs_sparse_cache = true, index_key_bits = 8.25 }}", 656 + 132),
        (f"{DSA}, engine {{ packs_sparse_cache = true, index_key_bits = 8.25 }}", 1152 + 132),
        (f"{DSA}, {FP8}, {CONTEXT}", 576 / 2 + 128),
        (f"{MLA}, {FP8}, {CONTEXT}, speculative : mtp {{ lookahead = 1 }}", 576 / 2 + 576 / 10),
        (f"{SELECTED}, {FP8}, engine.selector_key_bits = 16", 200 + 100),
        (f"{POOLED}, {FP8}, engine.needs_fp8_compressed_cache = true", 584 + (584 + 128) / 4),
    ],
)
def test_the_bytes_of_a_token(toy, members, in_a_layer):
    assert toy(members).pool.token_bytes == approx(10 * in_a_layer)


@pytest.mark.parametrize(
    ("members", "caches", "sets"),
    [("prefix_states = 4", 0.0, 2), ("prefix_states = 4", 1.0, 6), ("window_pool = true", 0.0, 2 + 1.3 + 3 * 0.4)],
)
def test_tokens_that_wait_to_be_pooled(toy, members, caches, sets):
    """Eight tokens, each with values and gates for two rows of 512 + 128, in four bytes."""
    replica = toy(f"{POOLED}, {DRAFTS}, engine {{ compressor_states = 2, {members} }}").replica(caches_prefixes=caches)
    assert replica.spare_state == approx(sets * 10 * 8 * 2 * 2 * 640 * 4)


@pytest.mark.parametrize(
    ("full", "members", "added"), [(4, "", 2), (5, "", 0), (5, "speculative : mtp { lookahead = 1 }", 2), (20, "", 0)]
)
def test_windowed_layers_are_padded_to_a_multiple_of_the_full_ones(toy, full, members, added):
    layers = f"model.layers.full {{ count = {full}, attention : gqa {{ heads = 10 }} }}, {ATTENTION}.window = 100"
    assert toy(f"{layers}, engine.pads_layer_groups = true, {members}").replica().spare_state == approx(added * 400e3)


@pytest.mark.parametrize(("expert", "megabytes"), [(4, 60), (1, 30)])
def test_shared_experts_are_whole_behind_an_all_to_all(toy, expert, megabytes):
    """A layer's have 3M weights. Whole, they take half of their attention rank's 1,000 tokens: 30 GFLOP either way."""
    layout = f"shard {{ tensor = 2, attention_data = 2, expert = {expert} }}"
    shared = toy(f"{SHARED}, {layout}")
    assert shared.pool.weight_bytes - toy(f"model = sparse, {layout}").pool.weight_bytes == approx(megabytes * 1e6)
    assert shared.parts(sequences=2, context=1)["shared experts"] == approx(megabytes)
    assert shared.parts(prefill=1000, prompts=1, end=1000)["shared experts"] == approx(300)


def test_mla_has_a_copy_of_its_expansion_and_room_to_expand(toy):
    """A chip's five heads have 1,000 keys and values. The attention block is the one with most activations."""
    plain = f"{MLA}, shard.tensor = 2, model.layers.all.ffn.width = 2, engine.inner_copies = 1"
    rules = "engine { copies_absorbed_weights = true, expanded_tokens = 50_000 }"
    before, after = (toy(members).replica().memory for members in (plain, f"{plain}, {rules}"))
    assert after.weight_bytes - before.weight_bytes == approx(10 * 512 * 1000 * 2)
    assert after.workspace - before.workspace == approx(50_000 * 1000 * 2)


@pytest.mark.parametrize(
    ("expert", "members", "length", "tokens"),
    [
        (4, "", 10.0, 512),
        (4, DRAFTS, 10.0, 1664),
        (4, f"{DRAFTS}, engine.dispatch_tokens = 1024", 10.0, 896),  # Each of two chips sends half of 1,600.
        (4, f"{DRAFTS}, engine.dispatch_tokens = 256", 10.0, 256),
        (4, "", 25_000.0, 256),  # The chip holds under 200 sequences of 500 MB.
        (1, "", 10.0, 0),
    ],
)
def test_deep_ep_has_room_for_every_token_at_every_expert(toy, expert, members, length, tokens):
    """400 sequences on a rank, and 2 kB for each of eight experts."""
    ranks = toy(f"{RANKS}, shard.expert = {expert}, engine.dispatch_copies = 5, {members}")
    assert ranks.replica(sequences=800.0, length=length).memory.workspace == approx(5 * tokens * 8 * 2000)


@pytest.mark.parametrize(("format", "size"), [("nvfp4", 2), ("mxfp4", 4.25 / 8), ("fp8", 1)])
def test_an_mtp_layer_stays_in_16_bits_beside_nvfp4(toy, format, size):
    """It has 10M weights, and a 16-bit matrix of 2M that joins state and token."""
    (drafter,) = toy(f"quantization.weights = {format}, speculative : mtp {{ lookahead = 1 }}").pool.companions
    assert drafter.weight_bytes == approx(10e6 * size + 4e6)


def test_deepseek_v4s_mtp_layer_keeps_the_models_format(toy):
    (drafter,) = toy(f"{POOLED}, quantization.weights = nvfp4, speculative : mtp {{ lookahead = 1 }}").pool.companions
    assert drafter.decoder.precision.weights.bits == 4


@pytest.mark.parametrize(("members", "megabytes"), [(DRAFTS, 2), ("", 0)])
def test_the_accepted_state_is_copied_back_after_drafts(toy, members, megabytes):
    """A sequence's state is 1 MB."""
    layers = f"{ATTENTION} : mamba2 {{ heads = 10, head_dim = 50, state_dim = 100, convolution = 1 }}"
    plain, copying = (
        toy(f"{layers}, {rule}, {members}").parts(sequences=1, context=10)
        for rule in ("engine.copies_accepted_state = false", "engine.copies_accepted_state = true")
    )
    assert copying["decode recurrence"] - plain["decode recurrence"] == approx(megabytes)


def test_a_prefill_pool_has_no_buffers_for_decode_steps(toy):
    layout = "shard { attention_data = 2, expert = 2 }"
    members = f"model = sparse, {layout}, serve : disaggregated {{ prefill {{ {layout} }} }}"
    deployments = (toy(f"{members}, engine.dispatch_copies = {copies}").deployment for copies in (0, 5))
    without, with_buffers = (it.serve.prefill_replica(it).memory.workspace for it in deployments)
    assert with_buffers == without
