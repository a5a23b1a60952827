"""Families and files whose layouts are their own. Each count of parameters is by hand, from the maker's code."""

import pytest
from model_sizes import sizes

from infer.plugin import LoadError

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "vocab_size": 1000,
}
ENDS, NORMS, MLP, GQA = 2 * 64_000 + 64, 2 * 64, 3 * 64 * 160, 64 * (64 + 16 + 16 + 64)
MOE = 4 * 3 * 64 * 32 + 4 * 64
PARAMS = {"dim": 64, "n_layers": 2, "head_dim": 8, "hidden_dim": 160, "n_heads": 8, "n_kv_heads": 2, "vocab_size": 1000}
CASES = {
    "mimo": (SMALL | {"model_type": "mimo", "attention_bias": True}, ENDS + 2 * (NORMS + MLP + GQA + 96)),
    "mimo_v2_flash": (
        SMALL
        | {"model_type": "mimo_v2_flash", "head_dim": 12, "v_head_dim": 8, "swa_num_key_value_heads": 4}
        | {"hybrid_layer_pattern": [0, 1], "moe_layer_freq": [0, 1], "sliding_window_size": 16}
        | {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
        ENDS + 2 * NORMS + MLP + MOE + 64 * (96 + 24 + 16 + 64) + 64 * (96 + 48 + 32 + 64) + 8,
    ),
    "step3p7": (
        {
            "model_type": "step3p7",
            "text_config": SMALL
            | {"model_type": "step3p5", "moe_layers_enum": "1", "moe_num_experts": 4, "moe_top_k": 2}
            | {"moe_intermediate_size": 32, "share_expert_dim": 32, "sliding_window": 16, "need_fp32_gate": True}
            | {"layer_types": ["full_attention", "sliding_attention", "sliding_attention"]}
            | {"attention_other_setting": {"num_attention_heads": 12}, "moe_router_activation": "sigmoid"},
        },
        ENDS + 2 * (NORMS + 16) + MLP + MOE + 3 * 64 * 32 + GQA + 64 * (96 + 32 + 96) + 64 * (8 + 12),
    ),
    "nemotron-nas": (
        SMALL
        | {
            "model_type": "nemotron-nas",
            "block_configs": [
                {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 7.0}},
                {"attention": {"no_op": True}, "ffn": {"ffn_mult": 1.0}},
            ],
        },
        ENDS + 3 * 64 + GQA + 3 * 64 * (512 + 256),
    ),
    "params.json": (PARAMS | {"sliding_window": [None, 16]}, ENDS + 2 * (NORMS + MLP + GQA)),
    "params.json with experts": (
        PARAMS | {"moe": {"num_experts": 4, "num_experts_per_tok": 2}},
        ENDS + 2 * (NORMS + 4 * MLP + 4 * 64 + GQA),
    ),
    "eagle3": (
        SMALL
        | {"model_type": "llama", "architectures": ["LlamaForCausalLMEagle3"]}
        | {"num_hidden_layers": 1, "draft_vocab_size": 100},
        6400 + 64 + 3 * 64 * 64 + 3 * 64 + MLP + GQA + 64 * 96,
    ),
    "eagle3 with two layers and five taps": (
        {
            "speculators_model_type": "eagle3",
            "draft_vocab_size": 100,
            "eagle_aux_hidden_state_layer_ids": [1, 2, 3, 4, 5],
        }
        | {"transformer_layer_config": SMALL | {"model_type": "llama"}},
        6400 + 64 + 5 * 64 * 64 + 2 * (3 * 64 + MLP + GQA) + 64 * 96,
    ),
    "eagle3 that reads only the last layer": (
        SMALL
        | {"model_type": "llama", "num_hidden_layers": 1, "draft_vocab_size": 100, "norm_before_fc": True}
        | {"eagle_config": {"use_aux_hidden_state": False}, "max_window_layers": 36},
        6400 + 64 + 3 * 64 + MLP + GQA + 64 * 96,
    ),
    "the first eagle, which has its target's class": (
        SMALL | {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1, "bias": False},
        64_000 + 2 * 64 * 64 + NORMS + MLP + GQA,
    ),
    "dspark": (
        {"speculators_model_type": "dspark", "draft_vocab_size": 100, "aux_hidden_state_layer_ids": [1, 5, 9]}
        | {"transformer_layer_config": SMALL | {"model_type": "llama"}},
        6400 + 2 * 64 + 3 * 64 * 64 + 2 * (NORMS + MLP + GQA),
    ),
    "a vision-language model that is called Eagle": (
        {"architectures": ["Eagle2_5_VLForConditionalGeneration"], "text_config": SMALL | {"model_type": "llama"}},
        ENDS + 2 * (NORMS + MLP + GQA),
    ),
    "dflash": (
        SMALL | {"model_type": "qwen3", "block_size": 16, "dflash_config": {"target_layer_ids": [1, 5, 9]}},
        64_000 + 2 * 64 + 3 * 64 * 64 + 2 * (NORMS + 16 + MLP + GQA),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_parameters(imported, name):
    config, parameters = CASES[name]
    assert sizes("m", f"model m {{\n{imported(config)}}}")[0] == parameters


def test_a_drafter_of_an_unknown_method_is_not_taken_for_a_whole_model(imported):
    with pytest.raises(LoadError, match='"mtp"'):
        imported({"speculators_model_type": "mtp", "transformer_layer_config": SMALL | {"model_type": "llama"}})


@pytest.mark.parametrize("name", ["DeepseekV3ForCausalLMNextN", "Gemma4AssistantForCausalLM"])
def test_an_mtp_layer_that_was_saved_alone_is_not_taken_for_a_dense_model(imported, configs, name):
    alone = {"architectures": [name], "num_hidden_layers": 1}
    with pytest.raises(LoadError, match="only another model's layer"):
        imported(configs["deepseek_v3"] | alone)


def test_an_eagle3_head_with_latent_attention_is_dense_and_widens_its_low_rank_matrices(imported, configs):
    head = {"architectures": ["Eagle3DeepseekV2ForCausalLM"], "num_hidden_layers": 1, "first_k_dense_replace": 0}
    members = imported(configs["deepseek_v3"] | head)
    assert "ffn : gated { width = 160 }" in members
    assert f"  other_parameters = {64 * (24 + 16 + 64) + 64}\n" in members  # Both ranks, the rotary key, and a norm.


def test_mistrals_blocks_of_fp8_keep_their_side(imported, configs):
    block = {"qformat_weight": "fp8_e4m3", "qscheme_weight": "BLOCK", "block_size_out": 64, "block_size_in": 64}
    assert "scale_block = 64\n" in imported(configs["llama"] | {"quantization": block})
