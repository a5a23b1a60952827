"""What a config becomes, and which configs are refused."""

import re

import pytest

from infer.plugin import LoadError
from infer.plugins.huggingface.families import FAMILIES
from support import ROOT


def groups(members):
    return {name: int(count) for name, count in re.findall(r"layers (\w+) \{\n  count = (\d+)", members)}


def test_a_dense_model_reads_as_one_would_write_it(imported, configs, tmp_path):
    assert imported(configs["llama"]) == (
        f'source = "{tmp_path.name}/config.json"\n'
        'family = "llama"\n'
        "hidden = 64\n"
        "vocabulary = 1000\n"
        "context = 2048\n"
        "layers decoder {\n"
        "  count = 4\n"
        "  attention : gqa { heads = 8, kv_heads = 2, head_dim = 8 }\n"
        "  ffn : gated { width = 160 }\n"
        "}\n"
    )


@pytest.mark.parametrize(
    ("family", "changes", "expected", "pattern"),
    [
        ("qwen2", {}, {"decoder": 4}, None),
        ("qwen2", {"use_sliding_window": True}, {"sliding": 1, "full": 3}, "full, full, full, sliding"),
        ("gemma2", {}, {"sliding": 2, "full": 2}, "sliding, full"),
        ("deepseek_v3", {}, {"dense": 1, "moe": 3}, None),
        ("qwen3_moe", {"mlp_only_layers": [3]}, {"dense": 1, "moe": 3}, "moe, moe, moe, dense"),
        ("qwen3_next", {}, {"recurrent": 2, "full": 2}, "recurrent, full"),
    ],
)
def test_the_main_layers_come_last_and_the_pattern_keeps_the_order(
    imported, configs, family, changes, expected, pattern
):
    members = imported(configs[family] | changes)
    assert list(groups(members).items()) == list(expected.items())
    assert re.findall(r"pattern = \[(.*)\]", members) == ([pattern] if pattern else [])


def test_halves_that_a_config_counts_as_layers_are_joined(imported, configs):
    assert groups(imported(configs["nemotron_h"])) == {"recurrent": 1, "recurrent_moe": 1, "moe": 1, "full_dense": 1}


def test_the_decoder_of_a_multimodal_model(imported, configs):
    wrapped = {"model_type": "llava", "text_config": configs["llama"], "vision_config": {"hidden_size": 7}}
    assert imported(wrapped).partition("caveat = ")[0] == imported(configs["llama"])
    assert "tied_embeddings = true" in imported(wrapped | {"tie_word_embeddings": True})
    wrapped["text_config"] = configs["llama"] | {"tie_word_embeddings": False}
    with pytest.raises(LoadError, match="disagree"):
        imported(wrapped | {"tie_word_embeddings": True})


def test_gemma_4_as_transformers_saves_it(imported, configs):
    saved = {key: value for key, value in configs["gemma4"].items() if "global" not in key}
    heads = {"head_dim": 32, "num_key_value_heads": 1}
    assert imported(saved | {"per_layer_config": {"03": heads}}) == imported(configs["gemma4"])
    with pytest.raises(LoadError, match="per_layer_config"):
        imported(saved | {"per_layer_config": {"01": heads, "03": heads}})


def test_the_manual_lists_the_families():
    table = (ROOT / "docs" / "models.md").read_text().split("| --- | --- |\n")[1].partition("\n\n")[0]
    assert sorted(re.findall(r"`([\w-]+)`", table)) == sorted(FAMILIES)


def test_yarn_stretches_the_context(imported, configs):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
    assert "context = 4096\n" in imported(configs["llama"] | {"rope_scaling": yarn})


@pytest.mark.parametrize(
    "key",
    ["kv_lora_rank", "num_experts", "num_memory_tokens", "rope_head_dim", "cross_attention_layers", "use_qk_norm"],
)
def test_an_unknown_key_that_may_change_the_size_is_named(imported, configs, key):
    with pytest.raises(LoadError, match=f"`{key}` may change the model's size"):
        imported(configs["llama"] | {key: 2})


def test_an_unknown_key_in_a_section_is_named(imported, configs):
    config = configs["kimi_linear"]
    with pytest.raises(LoadError, match=r"`linear_attn_config\.num_value_heads`"):
        imported(config | {"linear_attn_config": config["linear_attn_config"] | {"num_value_heads": 64}})


def test_keys_that_change_no_size_pass(imported, configs):
    extras = {
        "rms_norm_eps": 1e-5,
        "num_beams": 4,
        "mtp_loss_scaling_factor": 1,
        "_sliding_window_pattern": 6,
        "sliding_window": None,
        "use_qk_norm": False,
        "unsloth_fixed": True,
        "time_step_limit": [0.0, float("inf")],
        "layer_types": ["full_attention"] * 4,
    }
    assert imported(configs["llama"] | extras) == imported(configs["llama"])


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("llama", {"model_type": "lama"}, 'the family "lama"'),
        ("llama", {"model_type": None}, "no `model_type`"),
        ("llama", {"hidden_size": 0}, "`hidden_size` is 0"),
        ("llama", {"hidden_size": 64.5}, "`hidden_size` is 64.5"),
        ("llama", {"hidden_size": "64"}, '`hidden_size` is "64"'),
        ("llama", {"vocab_size": True}, "`vocab_size` is true"),
        ("llama", {"vocab_size": float("nan")}, "`vocab_size` is NaN"),
        ("llama", {"num_hidden_layers": 10**9}, "`num_hidden_layers` is 1000000000"),
        ("llama", {"num_key_value_heads": 3}, "`num_key_value_heads` is 3"),
        ("llama", {"tie_word_embeddings": "false"}, "`tie_word_embeddings`"),
        ("llama", {"layer_types": ["sliding_attention"] * 4}, "`layer_types`"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ("qwen2", {"architectures": ["Qwen2ForProcessRewardModel"]}, "does not generate"),
        ("llama", {"is_causal": False}, "`is_causal` is false"),
        ("gemma4", {"architectures": ["DiffusionGemmaForBlockDiffusion"]}, "denoises"),
        ("deepseek_v4", {"kv_source_layer_ids": [1]}, "`kv_source_layer_ids`"),
        ("gpt2", {"hidden_size": 128}, "`n_embd` is 64"),
        ("mixtral", {"num_experts_per_tok": 17}, "`num_experts_per_tok` is 17"),
        ("gemma2", {"layer_types": ["full_attention"]}, "`layer_types` is a list of 1"),
        ("nemotron_h", {"hybrid_override_pattern": "M?"}, r'has "\?"'),
        ("deepseek_v3", {"moe_layer_freq": 2}, "`moe_layer_freq` is 2"),
    ],
)
def test_wrong_values_are_named(imported, configs, family, changes, message):
    with pytest.raises(LoadError, match=message) as refusal:
        imported(configs[family] | changes)
    assert refusal.value.advice
