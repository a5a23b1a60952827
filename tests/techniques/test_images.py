"""Token counts are those of each family's image processor in transformers, worked by hand."""

import functools
import json

import pytest

import infer
from infer.plugin import Rounding
from infer.plugins.layers.vision import Tiled
from support import deployments, reference, run

BASE = """
deployment text {
  model = gemma_3_27b, chip = h200_sxm, engine = ideal, workload { input = 300, output = 20, concurrency = 1 }
}
deployment pictures : text { workload { images = 4, image_width = 1024, image_height = 768 } }
"""
TOWER = dict.fromkeys(("layers", "hidden", "width", "attention_width", "gated", "global_layers"), 1.0)


@functools.cache
def results():
    return deployments(f"""{BASE}
    deployment as_long : pictures {{ workload {{ images = 0, input = 300 + 4 * 256 }} }}
    deployment blind : pictures {{ model.vision = none }}
    """)


@pytest.mark.parametrize(
    ("model", "sizes", "tokens"),
    [
        ("gemma_3_27b", [(64, 64), (4000, 300), (1, 10**6)], [256] * 3),
        # Scaled to 280 tokens of 48 pixels, and rounded down: 19.3 x 14.5, and 16.7 x 16.7.
        ("gemma_4_26b_a4b", [(1024, 768), (100, 100)], [19 * 14, 16 * 16]),
        # To the nearest 32 pixels, but from 64 to 16,384 tokens.
        ("qwen3_5_397b_a17b", [(1000, 700), (64, 64), (8192, 8192)], [31 * 22, 8 * 8, 128 * 128]),
        # 144 tokens a tile, and a thumbnail. The largest is reduced to 4 x 3 tiles, which 5 x 3 does not better.
        ("llama_4_scout", [(300, 300), (1024, 768), (4000, 3000)], [144, 13 * 144, 13 * 144]),
        ("kimi_k2_5", [(100, 100), (1024, 768)], [4 * 4, 37 * 28]),
        ("kimi_k3", [(4000, 3000)], [143 * 108]),
        ("minimax_m3", [(100, 100), (4032, 1000)], [6 * 6, 72 * 18]),  # To 168 pixels a side, and halved.
        # A token ends each row. The second is halved, to 1540 x 770, and the third's 224.8 rows of pixels are 224.
        ("mistral_small_3_2_24b", [(1024, 768), (3080, 1540), (3508, 512)], [38 * 28, 56 * 28, 56 * 8]),
    ],
)
def test_tokens_of_an_image(model, sizes, tokens):
    variants = (
        f"deployment d{index} : pictures {{ model.vision = {model}.vision\n"
        f"workload {{ images = 1, image_width = {width}, image_height = {height} }} }}\n"
        for index, (width, height) in enumerate(sizes)
    )
    found = deployments(BASE + "".join(variants))
    assert [found[f"d{index}"]["image_tokens"] for index in range(len(sizes))] == tokens


def test_the_tower_is_loaded_whether_or_not_there_are_images():
    found = results()
    assert found["text"]["weight_memory"] == 2 * (found["text"]["parameters"] + 423_060_336)
    assert found["pictures"]["kv_per_sequence"] == found["as_long"]["kv_per_sequence"]


def test_the_tower_adds_its_flops_to_the_first_token():
    matrices, patches = 27 * (4 * 1152**2 + 2 * 1152 * 4304), 4096
    flops = 4 * (2 * patches * matrices + 27 * 4 * patches**2 * 1152)
    assert results()["pictures"]["ttft"] - results()["as_long"]["ttft"] == pytest.approx(flops / 989e12, rel=0.01)


def test_the_smooth_model_gives_a_small_image_a_whole_tile():
    image = Tiled(tile=896.0, patch=14.0, merge=4.0, **TOWER).image(300.0, 300.0, Rounding(1.0))
    assert image.tokens == 256


def test_a_shared_prefix_is_text_and_spares_no_image():
    found = deployments(f"""{BASE}
    deployment shared : pictures {{ workload {{ input = 8300, prefix = 8192 }} }}
    deployment as_long : shared {{ workload {{ images = 0, input = 8300 + 4 * 256 }} }}
    deployment too_long : shared {{ workload.prefix = 9000 }}
    """)
    encoding = results()["pictures"]["ttft"] - results()["as_long"]["ttft"]
    assert found["shared"]["ttft"] - found["as_long"]["ttft"] == pytest.approx(encoding, rel=0.01)
    assert "`workload.input` is 8,300 tok" in found["too_long"]["why"]


def test_a_model_without_a_tower_refuses_images():
    assert "has no vision tower" in results()["blind"]["why"]


def test_the_simulator_sends_the_images_too():
    simulation = infer.loads(BASE).simulate("pictures", requests=20)
    assert simulation.classes["all"].ttft.mean == pytest.approx(results()["pictures"]["ttft"], rel=0.03)


def test_a_config_gives_the_tower_of_the_catalogue():
    config = json.dumps(str(reference("models", "configs", "google--gemma-3-27b-it.json")))
    text = f"model m : huggingface {{ config = {config} }}{BASE}deployment it : pictures {{ model = m }}"
    assert deployments(text)["it"]["weight_memory"] == results()["pictures"]["weight_memory"]


def test_minimaxs_config_gives_the_tower_of_the_catalogue():
    """Biases and norms, the patch embedding of two frames, and four projector matrices, as vLLM builds them."""
    projector = (1280 + 1) * 6144 + (4 * 6144 + 1) * 6144 + 2 * (6144 + 1) * 6144
    other = 32 * (9 * 1280 + 5120) + 2 * 1280 + 2 * 3 * 14 * 14 * 1280 + projector
    config = json.dumps(str(reference("models", "configs", "MiniMaxAI--MiniMax-M3.json")))
    fields = ("layers", "hidden", "width", "patch", "merge", "min_tokens", "max_side", "pads")
    checks = [f"assert m.vision.{field} == minimax_m3.vision.{field}" for field in fields]
    checks += [f"assert {model}.vision.other_parameters == {other}" for model in ("m", "minimax_m3")]
    found = infer.loads("\n".join([f"model m : huggingface {{ config = {config} }}", *checks])).compile()
    assert [assertion.holds for assertion in found.asserts] == [True] * 10


def test_a_config_with_half_a_tower_says_that_it_is_left_out(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 8}
    text = {"model_type": "mistral", "vocab_size": 100, **sizes}
    config = {"model_type": "mistral3", "text_config": text, "vision_config": {"hidden_size": 32}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    printed = run("import", tmp_path / "config.json", "--name", "m").stdout
    assert "vision tower's weights are not counted" in printed and "vision :" not in printed
