"""llama.cpp's rules for memory and for several GPUs, by hand from its source."""

import pytest
from pytest import approx

import infer
from infer.plugin import admit
from support import notes_of

LLAMA = "engine = llama_cpp, quantization.weights = q4_k"


@pytest.mark.parametrize(
    ("members", "bits"),
    [
        ("", 4.5 + 6.5625),
        ("engine.embeds_on_host = true", 6.5625),
        ("model.tied_embeddings = true", 6.5625),
        ("model.tied_embeddings = true, engine.embeds_on_host = true", 6.5625),
    ],
)
def test_the_embedding_is_quantized_or_left_on_the_host(toy, members, bits):
    """The layers have 100M weights, and the embedding and the head 50M each."""
    pool = toy(f"quantization.weights = q4_k, engine.quantizes_head = true\n{members}").pool
    assert pool.weight_bytes == approx((100e6 * 4.5 + 50e6 * bits) / 8)


@pytest.mark.parametrize(
    ("chip", "on_host", "fraction"),
    [("rtx_4090", 1, 0.95), ("mi300x", 1, 0.95), ("dgx_spark", 0, 0.95), ("m2_ultra", 0, 0.75), ("m3_ultra", 0, 0.95)],
)
def test_one_memory_holds_the_embedding_too_and_metal_offers_a_part_of_it(toy, chip, on_host, fraction):
    engine = toy(f"{LLAMA}, chip = {chip}").engine
    assert (engine.embeds_on_host, engine.memory_fraction) == (on_host, fraction)


@pytest.mark.parametrize(("chunk", "rows"), [("", 1024 + 2048), (", serve.chunk = 512", 1024 + 512)])
def test_each_slot_has_a_ring_of_the_window_and_one_pass(toy, chunk, rows):
    pool = toy(f"{LLAMA}, model.layers.all.attention.window = 1024{chunk}").pool
    assert pool.cache_bytes(8192.0) == approx(rows * 40e3)


def test_fixed_slots_do_not_share_a_prefix(served):
    """A slot of 1,000 tokens takes 40 kB, and the weights of 400.08 MB leave 420 kB."""
    members = "chip.memory.hbm.capacity = 400.5 MB, workload { prefix = 90, concurrency = 500 }"
    assert served(f"{members}, engine.slot_multiple = 1000")["running"] == approx(10, abs=0.01)


def test_a_pipeline_decodes_all_slots_as_one_batch(toy):
    deployment = toy(f"{LLAMA}, shard.pipeline = 2").deployment
    assert admit(deployment.serve, deployment).replica.micro_batches(32.0) == 1


@pytest.mark.parametrize(
    ("format", "plain", "wider"),
    [
        ("q4_k_m", 4.5, (4 + 56) / 2 * (6.5625 - 4.5)),
        ("q5_k_m", 5.5, (4 + 56) / 2 * (6.5625 - 5.5)),
        ("q3_k_m", 3.4375, (4 + 16 + 56) * (4.5 - 3.4375) + (4 + 56) / 16),
    ],
)
def test_a_mix_has_the_mean_bits_of_llama_3_8b(format, plain, wider):
    """Of a layer's 208 Mi weights, the value matrix has 4, the output matrix 16 and the down matrix 56."""
    error = f"{format}.bits + {format}.scale_bits / 256 - {plain + wider / 208}"
    assert infer.loads(f"assert {error} < 0.01 and {error} > -0.01").compile().ok


@pytest.mark.parametrize(
    ("members", "cause", "is_noted"),
    [
        (f"{LLAMA}, model = deepseek_v3, shard.tensor = 8", "no tensor parallelism", True),
        (f"{LLAMA}, model = deepseek_v3, shard {{ tensor = 1, pipeline = 8 }}", "no tensor parallelism", False),
        (f"{LLAMA}, model = qwen3_32b, shard.tensor = 2", "no tensor parallelism", False),
        ("engine.needs_whole_layers = true, shard.tensor = 2", "no tensor parallelism", True),
        (f"{LLAMA}, model = glm_4_5_air", "no multiple of 256", True),  # Its experts are 1,408 wide.
        (f"{LLAMA}, model = qwen3_30b_a3b", "no multiple of 256", False),
        ("engine = llama_cpp, model = glm_4_5_air, quantization.weights = q4_0", "no multiple of 256", False),
    ],
)
def test_what_the_engine_does_otherwise_is_noted(members, cause, is_noted):
    assert any(cause in note for note in notes_of(members)) == is_noted


def test_simulated_slots_do_not_share_a_prefix_either():
    """The card's 68,000 tokens of KV cache make 15 slots of 4,352. With one prefix for all, no client would wait."""
    members = "model = llama_3_1_8b, chip = rtx_4090, engine = llama_cpp, "
    members += "workload { input = 4000, prefix = 3500, output = 200, concurrency = 64 }"
    simulated = infer.loads(f"deployment it {{ {members} }}").simulate("it", requests=400)
    assert simulated.classes["all"].ttft.mean == approx(simulated.estimates["ttft"], rel=0.1)
