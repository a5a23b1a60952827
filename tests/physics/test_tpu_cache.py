"""vLLM on TPUs, by hand from tpu-inference 0.32: its cache shapes, its windows and its defaults."""

import pytest
from pytest import approx

ATTENTION = "model.layers.all.attention"
FP8 = "quantization.kv_cache = fp8"


@pytest.mark.parametrize(
    ("heads", "members", "size"),
    [
        ("kv_heads = 2, head_dim = 128", "", 2 * 2 * 128 * 2),
        ("kv_heads = 2, head_dim = 96", "", 2 * 2 * 128 * 2),
        ("kv_heads = 2, head_dim = 128", FP8, 2 * 2 * 128),
        ("kv_heads = 2, head_dim = 128", f"{FP8}, shard.tensor = 2", 4 * 128),  # Four vectors fill a word, not two.
        ("kv_heads = 2, head_dim = 64", "", 2 * 2 * 64 * 2),
        ("kv_heads = 2, head_dim = 64", "shard.tensor = 2", 2 * 128 * 2),
        ("kv_heads = 2, head_dim = 128, borrows_cache = true", "", 0),
    ],
)
def test_a_tokens_heads_fill_whole_lanes_and_words(toy, heads, members, size):
    pool = toy(f"chip = toy_tpu, engine.cache_word = 4 B, {ATTENTION} {{ {heads} }}\n{members}").pool
    assert pool.token_bytes == approx(10 * size)


@pytest.mark.parametrize(("members", "row"), [("engine.cache_word = 4 B", 512 + 128), ("", 512 + 64)])
def test_a_latents_rotary_part_fills_whole_lanes(toy, members, row):
    pool = toy(f"chip = toy_tpu, {ATTENTION} : mla {{ heads = 10, kv_rank = 512 }}\n{members}").pool
    assert pool.token_bytes == approx(10 * 2 * row)


@pytest.mark.parametrize(("chip", "copies"), [("tpu_v5p", 1), ("tpu_v7", 2)])
def test_a_v7_is_two_devices_and_no_tpu_gets_the_defaults_of_its_memory(toy, chip, copies):
    """Llama 70B has 80 layers, and eight KV heads for eight chips."""
    found = toy(f"model = llama_3_1_70b, chip = {chip}, engine = vllm, shard.tensor = 8")
    assert found.pool.token_bytes == approx(copies * 80 * 2 * 128 * 2)
    assert (found.engine.chunk, found.engine.max_batch, found.engine.logit_copies) == (2048, 256, 0)


@pytest.mark.parametrize(
    ("model", "chip", "keeps_all"),
    [("gemma_4_26b_a4b", "tpu_v5p", True), ("gemma_3_27b", "tpu_v5p", False), ("gemma_4_26b_a4b", "h100_sxm", False)],
)
def test_layers_with_different_head_sizes_keep_every_token(toy, model, chip, keeps_all):
    pool = toy(f"model = {model}, chip = {chip}, engine = vllm").pool
    assert (pool.cache_bytes(8000.0) == approx(8000 * pool.token_bytes)) == keeps_all
