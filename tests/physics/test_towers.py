"""What engines make of a vision tower, by hand on the toy."""

import pytest
from pytest import approx

# A layer has 100k weights. A token is four patches, and a patch's activations are 2 x (200 + 600 / tensor) bytes.
TOWER = "model.vision : native { layers = 10, hidden = 100, width = 300, patch = 16, merge = 2, max_tokens = 5000 }"
IMAGES = "workload { images = 4, image_width = 320, image_height = 320 }"


@pytest.mark.parametrize(
    ("members", "chunk", "size"),
    [
        ("", 2000, 5000 * (4 * 1600 + 2000)),  # The largest image, and its outputs of 1,000 values a token.
        ("", 8000, 8000 * (4 * 1600 + 2000)),
        (IMAGES, 8000, 8000 * (4 * 1600 + 2000)),
        ("shard.tensor = 2", 8000, 8000 * (4 * 1000 + 2000)),
        ("engine.activation_copies = 10", 8000, 8000 * (20_000 + 2000)),  # The forward pass has the higher peak.
    ],
)
def test_a_profile_keeps_room_for_images_on_any_load(toy, members, chunk, size):
    replica = toy(f"{TOWER}, engine.profiles_tower = true\n{members}").replica(chunk=float(chunk))
    assert replica.memory.workspace == approx(size)


@pytest.mark.parametrize(
    ("rules", "megabytes", "images"),
    [("", 1, 2), ("replicates_tower = true", 2, 4), ("replicates_tower = true, spreads_images = true", 2, 2)],
)
def test_two_ranks_split_the_tower_or_the_images_or_neither(toy, rules, megabytes, images):
    """An image's 400 patches attend to one another in 10 x 4 x 400 x 400 x 100 FLOPs, which take 6.4 us."""
    found = toy(f"{TOWER}, {IMAGES}, shard.tensor = 2, engine {{ {rules} }}")
    assert found.pool.weight_bytes == approx(200e6 + megabytes * 1e6)
    prompt = found.deployment.workload.input
    assert found.parts(prefill=prompt, prompts=1, end=prompt)["vision attention"] == approx(6.4 * images)


@pytest.mark.parametrize(
    ("members", "factor"),
    [
        ("model = kimi_k2_5", 0.95 * (1.1 - 0.1 * 27 * 1152**2 / (24 * 1024**2))),
        ("model = qwen3_5_397b_a17b", 0.95 * (1.1 - 0.1 * 1152**2 / 1024**2)),
        ("model = llama_4_scout", 1),
        ("model = llama_4_scout, workload.images = 1", 0.95 * (1.1 - 0.1 * 34 * 1408**2 / (24 * 1024**2))),
        ("model = kimi_k2_5, model.vision = none", 1),
        ("model = kimi_k2_5, serve : disaggregated { }", 1),  # `is_vlm` in arg_groups/memory_hook.py
    ],
)
def test_sglang_lowers_its_fraction_for_a_tower(toy, members, factor):
    plain = toy("engine = sglang").engine.engine_fraction
    assert toy(f"engine = sglang, {members}").engine.engine_fraction == approx(factor * plain)


@pytest.mark.parametrize(
    ("members", "ranks"),
    [
        ("engine = vllm, model = gemma_4_26b_a4b, shard.tensor = 2", 1),
        ("engine = sglang, model = gemma_4_26b_a4b, shard.tensor = 2", 2),
        ("engine = vllm, model = kimi_k3, shard.tensor = 4", 4),
        ("engine = vllm, model = kimi_k3, shard.tensor = 8", 1),
        ("engine = sglang, model = kimi_k3, shard.tensor = 4", 1),
    ],
)
def test_the_towers_that_engines_do_not_split(toy, members, ranks):
    assert toy(members).pool.decoder.tower_ranks == ranks
