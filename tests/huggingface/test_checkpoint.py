"""Quantization blocks, in the shapes that their tools write."""

import types

import pytest

import infer
from infer.plugin import LoadError
from infer.plugins.huggingface import modules
from infer.plugins.huggingface.files import Files, read_local
from infer.plugins.huggingface.modules import Matrix, Patterns
from infer.plugins.huggingface.translate import translate


def formats(members):
    _, _, block = members.partition("checkpoint {\n")
    return [line.strip() for line in block.splitlines()[:-1]]


def tensors(bits, kind, ignore, activations=None, **weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": bits, "type": kind, **weights}}
    groups = {"group_0": group | {"input_activations": activations}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}


def targeting(*targets):
    block = tensors(8, "float", [], {"num_bits": 8})
    block["config_groups"]["group_0"]["targets"] = list(targets)
    return block


FP4 = {"dtype": "fp4"}
ONLY_EXPERTS = ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj.*"]


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, ["weights = fp8"]),
        ({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.1.mlp.gate"]}, ["weights = fp8"]),
        ({"quant_method": "fp8", "expert_dtype": "fp4"}, ["weights = fp8", "experts = mxfp4"]),
        ({"quant_method": "fp8", "routed_experts_quant_method": "mxfp4"}, ["weights = fp8", "experts = mxfp4"]),
        ({"quant_method": "mxfp4"}, ["experts = mxfp4"]),
        ({"quant_algo": "fp8_pb_wo"}, ["weights = fp8"]),
        (
            {"quant_algo": "INT8_PB_WO", "group_size": 32},
            ["weights : int8 { group = 32, scale_bits = 16, arithmetic = bf16 }"],
        ),
        (
            tensors(4, "float", ["lm_head"], group_size=16) | {"quant_method": "modelopt", "quant_algo": "NVFP4"},
            ["weights : nvfp4 { arithmetic = bf16 }"],
        ),
        (
            tensors(4, "int", ONLY_EXPERTS, group_size=32) | {"linear_fp8_config": {"quant_method": "fp8"}},
            ["weights = fp8", "experts : int4 { group = 32, scale_bits = 16 }"],
        ),
        (
            {"quant_method": "w4afp8", "group_size": 32},
            ["weights = fp8", "experts : int4 { group = 32, scale_bits = 16, arithmetic = fp8 }"],
        ),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, ["weights = int4"]),
        ({"quant_method": "awq", "bits": 4, "group_size": 64}, ["weights : int4 { group = 64 }"]),
        (
            {"quant_method": "gptq", "bits": 4, "group_size": 128, "dynamic": {"-:.*attn.*": {}}},
            ["weights = int4", "attention = bf16"],
        ),
        ({"quant_method": "gptq", "bits": 4, "group_size": 128, "dynamic": {"lm_head": {}}}, ["weights = int4"]),
        (
            {"quant_method": "gptq", "bits": 4, "group_size": 128, "lm_head": True, "dynamic": {"lm_head": {}}},
            ["weights = int4", "head = int4"],
        ),
        (
            {"quant_method": "awq", "bits": 4, "group_size": 128, "modules_to_not_convert": ["attn", "gate"]},
            ["weights = int4", "attention = bf16"],
        ),
        ({"quant_method": "fp8", "ignored_layers": ["fc1", "re:.*fc2"]}, ["weights = fp8"]),  # A vision tower's.
        ({"quant_method": "w4afp8"}, ["weights = fp8", "experts : int4 { scale_bits = 16, arithmetic = fp8 }"]),
        (tensors(8, "float", ["lm_head"], {"num_bits": 8}), ["weights = fp8"]),
        (tensors(8, "float", [], {"num_bits": 8}), ["weights = fp8", "head = fp8"]),
        (tensors(8, "float", ["lm_head"]), ["weights : fp8 { arithmetic = bf16 }"]),
        (tensors(4, "int", ONLY_EXPERTS, group_size=32), ["experts : int4 { group = 32, scale_bits = 16 }"]),
        (
            {"quant_algo": "NVFP4", "ignore": ["lm_head", "model.layers.*.self_attn*"]},
            ["weights = nvfp4", "attention = bf16"],
        ),
        ({"quant_method": "quark", "global_quant_config": {"weight": FP4, "input_tensors": FP4}}, ["weights = mxfp4"]),
        ({"quant_method": "quark", "global_quant_config": {"weight": FP4}}, ["weights : mxfp4 { arithmetic = bf16 }"]),
        (tensors(4, "float", ["lm_head"], {"num_bits": 8}, group_size=32), ["weights : mxfp4 { arithmetic = fp8 }"]),
        (targeting("Qwen3MoeExperts"), ["experts = fp8"]),
        (targeting("DeepseekV3Attention"), ["attention = fp8"]),
        (targeting("re:.*experts.gate_up_proj", "re:.*experts.down_proj"), ["experts = fp8"]),
        ({"quant_algo": "MXFP8"}, ["weights : fp8 { group = 32, scale_bits = 8 }"]),
        ({"quant_algo": "W4A16_NVFP4"}, ["weights : nvfp4 { arithmetic = bf16 }"]),
        (
            {"quant_method": "fp8", "expert_dtype": "fp4", "moe_quant_algo": "NVFP4", "ignore": ["*.attn.*"]},
            ["weights = fp8", "experts = nvfp4"],
        ),
        ({"quant_method": "auto-round", "bits": 4, "group_size": 128}, ["weights = int4"]),
        (
            {"quant_method": "auto-round", "bits": 4, "group_size": 128, "extra_config": {".*attn.*": {"bits": 16}}},
            ["weights = int4", "attention = bf16"],
        ),
        (
            {"bits": 4, "group_size": 64, "lm_head": False},  # MLX.
            [f"{role} : int4 {{ group = 64, scale_bits = 32 }}" for role in ("weights", "embedding")],
        ),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, ["weights : int4 { group = 64, scale_bits = 32 }"]),
        ({"quant_method": "bitsandbytes", "_load_in_4bit": True}, ["weights : int4 { group = 64, scale_bits = 32 }"]),
        ({"load_in_8bit": True, "load_in_4bit": False}, ["weights = int8"]),
        ({"bits": 4, "group_size": 128, "desc_act": False}, ["weights = int4"]),
        ({"quant_method": "compressed-tensors", "config_groups": {}, "kv_cache_scheme": {"num_bits": 8}}, []),
    ],
)
def test_formats_by_role(imported, configs, block, expected):
    assert formats(imported(configs["deepseek_v3"] | {"quantization_config": block})) == expected


def quark(weight, inputs=None, **keys):
    return {"quant_method": "quark", "global_quant_config": {"weight": weight, "input_tensors": inputs}, **keys}


def auto_round(**keys):
    return {"quant_method": "auto-round", "bits": 4, "group_size": 128, **keys}


FP8 = {"dtype": "fp8_e4m3"}
TWO_STAGES = [{"dtype": "fp4", "group_size": 16}, FP8 | {"is_scale_quant": True}]
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
MLP = [["mlp.gate_proj", "mlp.up_proj"], ["mlp.down_proj"]]


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (quark(TWO_STAGES, TWO_STAGES), ["weights = nvfp4"]),
        (quark([FP8, {"dtype": "int4"}], FP8), ["weights : int4 { group = 1, scale_bits = 0, arithmetic = fp8 }"]),
        (quark(None), []),
        (quark(FP8, FP8, layer_quant_config={"*self_attn*": {"weight": None}}), ["weights = fp8", "attention = bf16"]),
        (auto_round(data_type="mx_fp4e2m1", act_bits=4, act_data_type="mx_fp_rceil"), ["weights = mxfp4"]),
        (auto_round(data_type="nv_fp", act_bits=4, act_data_type="nv_fp4_with_static_gs"), ["weights = nvfp4"]),
        (auto_round(bits=8, group_size=-1, act_bits=8, act_data_type="int"), ["weights = int8"]),
        (auto_round(bits=8, data_type="fp", group_size=[128, 128], act_bits=8), ["weights = fp8"]),
        (auto_round(extra_config={"(q|k|v|o)_proj": {"bits": 16}}), ["weights = int4", "attention = bf16"]),
        (
            auto_round(block_name_to_quantize="model.layers.1,model.layers.2,model.layers.3"),
            ["weights : int4 { bits = 6.96 }  # About 25% bf16, 75% int4."],  # (16 + 3 * 4.156) / 4 - 0.156
        ),
        (auto_round(block_name_to_quantize="thinker.model.layers"), ["weights = int4"]),
        (
            GPTQ | {"dynamic": {"+:.*attn.*": {"bits": 8}}},
            ["weights = int4", "attention : int8 { group = 128, scale_bits = 24, arithmetic = bf16 }"],
        ),
        (GPTQ | {"modules_in_block_to_quantize": MLP}, ["weights = int4", "attention = bf16"]),
    ],
)
def test_variants_as_quark_and_auto_round_write_them(imported, configs, block, expected):
    assert formats(imported(configs["llama"] | {"quantization_config": block})) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        "re:^model[.]language_model[.]layers[.][0-9]+[.]self_attn",
        "re:.*language_model.*self_attn",
        r"re:.*language_model\..*self_attn",
        "*language_model*self_attn*",
        ".*self_attn",
        r"model.layers.\d+.self_attn.(q|k|v|o)_proj",
        "model.layers.[0-3].self_attn",
    ],
)
def test_an_exclusion_holds_however_it_is_spelled(imported, configs, pattern):
    block = {"quant_method": "fp8", "modules_to_not_convert": [pattern, ".*mlp.gate", "re:^(?!.*language_model)"]}
    assert formats(imported(configs["llama"] | {"quantization_config": block})) == ["weights = fp8", "attention = bf16"]


def test_mixtrals_names_count_within_an_expression(imported, configs):
    block = {"quant_method": "fp8", "ignore": ["re:.*experts.*(w1|w2|w3)$"]}
    assert formats(imported(configs["mixtral"] | {"quantization_config": block})) == ["attention = fp8"]


@pytest.mark.parametrize("key", ["vision_config", "audio_config"])
def test_an_encoder_that_is_not_counted_is_named(imported, configs, key):
    members = imported({"model_type": "idefics3", "text_config": configs["llama"], key: {"hidden_size": 768}})
    assert f"`{key}` is incomplete or of no known kind" in members


@pytest.mark.parametrize("name", ["", "model-Q4_K_M.gguf"])
def test_gguf_is_refused_by_name(tmp_path, name):
    (tmp_path / "model-Q4_K_M.gguf").write_bytes(b"GGUF\3\0\0\0")
    with pytest.raises(LoadError, match="is a model in GGUF"):
        read_local(tmp_path / name)


def test_mlxs_block_comes_before_that_of_the_model_that_it_was_converted_from(imported, configs):
    own = {"bits": 4, "group_size": 32, "mode": "mxfp4", "lm_head": {"bits": 4, "group_size": None, "mode": "affine"}}
    members = imported(configs["llama"] | {"quantization_config": {"quant_method": "fp8"}, "quantization": own})
    assert formats(members)[:2] == [
        "weights : mxfp4 { arithmetic = bf16 }",
        "head : int4 { group = 64, scale_bits = 32 }",
    ]


@pytest.mark.parametrize("target", ["NovelBlock", "re:.*novel_proj"])
def test_a_target_that_is_not_known_is_not_left_in_16_bits(imported, configs, target):
    with pytest.raises(LoadError, match="names no known module"):
        imported(configs["deepseek_v3"] | {"quantization_config": targeting(target)})


def test_a_conversion_in_the_sibling_file_overrides_the_native_experts(imported, configs):
    config = configs["deepseek_v4"] | {"expert_dtype": "fp4", "quantization_config": {"quant_method": "fp8"}}
    layers = {f"layers.{index}.ffn.experts": {"quant_algo": "NVFP4", "group_size": 16} for index in range(4)}
    sibling = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    assert formats(imported(config, sibling)) == ["weights = fp8", "experts = nvfp4"]


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        (GPTQ, ["weights = int4"]),
        ({"quant_algo": "NVFP4", "ignore": ["head", "layers.*.attn.*"]}, ["weights = nvfp4", "attention = bf16"]),
        (targeting(r"re:.*\.attn\.(wq_a|wq_b|wkv|wo_a|wo_b)$"), ["attention = fp8", "experts = mxfp4"]),
        (tensors(8, "float", ["head"], {"num_bits": 8}), ["weights = fp8"]),
    ],
)
def test_deepseek_v4_as_other_tools_quantize_it(imported, configs, block, expected):
    assert formats(imported(configs["deepseek_v4"] | {"expert_dtype": "fp4", "quantization_config": block})) == expected


@pytest.mark.parametrize(("stated", "is_doubted"), [({}, True), ({"expert_dtype": "fp8"}, False)])
def test_deepseek_v4_without_a_type_for_its_experts_gets_a_caveat(imported, configs, stated, is_doubted):
    members = imported(configs["deepseek_v4"] | stated | {"quantization_config": {"quant_method": "fp8"}})
    assert "weights = fp8" in members and "  experts = mxfp4" not in members
    assert ("set `quantization.experts = mxfp4`" in members) == is_doubted


@pytest.mark.parametrize(
    ("target", "ignore", "is_quantized"),
    [
        ("Embedding", [], True),
        ("re:.*embed_tokens$", [], True),
        ("model.language_model.embed_tokens", [], True),
        ("Embedding", ["re:.*embed_tokens"], False),
        ("re:.*embed_tokens_per_layer", [], False),
        ("re:.*patch_embed", [], False),
        ("re:.*", [], False),
    ],
)
def test_an_embedding_is_quantized_where_a_rule_names_it(imported, configs, target, ignore, is_quantized):
    block = tensors(4, "int", ["lm_head", *ignore], group_size=128)
    block["config_groups"]["group_1"] = {"targets": [target], "weights": {"num_bits": 8}}
    found = formats(imported(configs["llama"] | {"quantization_config": block}))
    assert ("embedding : int8 { arithmetic = bf16 }" in found) == is_quantized


@pytest.mark.parametrize("is_tied", [False, True])
def test_mlx_stores_all_but_the_norms_in_four_and_a_half_bits(imported, configs, is_tied):
    """A group of 64 has a 16-bit scale and a 16-bit bias."""
    members = imported(
        configs["llama"] | {"tie_word_embeddings": is_tied, "quantization": {"bits": 4, "group_size": 64}}
    )
    text = (
        f"model m {{ {members} }}\ndeployment it {{ model = m, chip = h100_sxm, workload {{ input = 9, output = 9 }} }}"
    )
    found = infer.loads(text).compile().deployments["it"]
    assert 8 * found["weight_memory"] / found["parameters"] == pytest.approx(4.5, rel=0.01)


def test_a_whole_conversion_in_the_sibling_file_overrides_its_sources_block(imported, configs):
    config = configs["deepseek_v3"] | {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    sibling = {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["lm_head", "*self_attn*"]}}
    assert formats(imported(config, sibling)) == ["weights = nvfp4", "attention = bf16"]


def test_a_recurrent_layer_is_excluded_by_its_class(imported, configs):
    block = tensors(8, "float", ["lm_head", "Qwen3NextGatedDeltaNet", "Qwen3NextAttention"], {"num_bits": 8})
    assert "attention = bf16" in formats(imported(configs["qwen3_next"] | {"quantization_config": block}))


def test_gemma_4s_experts_are_not_under_its_mlp(imported, configs):
    moe = {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 2, "moe_intermediate_size": 32}
    block = {"quant_algo": "NVFP4", "ignore": ["model.language_model.layers.*.mlp*", "*self_attn*"]}
    assert formats(imported(configs["gemma4"] | moe | {"quantization_config": block})) == ["experts = nvfp4"]


def test_kimi_excludes_its_recurrent_layers_as_self_attn(imported, configs):
    block = tensors(4, "float", ONLY_EXPERTS, {"num_bits": 4}, group_size=32)
    assert formats(imported(configs["kimi_linear"] | {"quantization_config": block})) == ["experts = mxfp4"]


def test_kimi_k3s_experts_get_quantized_activations_that_its_config_does_not_state(imported, configs):
    text = configs["kimi_linear"] | {"quantization_config": tensors(4, "float", ONLY_EXPERTS, None, group_size=32)}
    assert formats(imported(text)) == ["experts : mxfp4 { arithmetic = bf16 }"]
    assert formats(imported({"model_type": "kimi_k3", "text_config": text})) == ["experts = mxfp4"]


def test_a_role_in_two_formats_gets_their_mean_width(imported, configs):
    block = {"quant_method": "fp8", "modules_to_not_convert": ["model.layers.0."]}
    members = imported(configs["llama"] | {"quantization_config": block})
    assert formats(members) == ["weights : fp8 { bits = 10 }  # About 25% bf16, 75% fp8."]  # (16 + 3 * 8) / 4


@pytest.mark.parametrize("wrap", [lambda block: {"quantization": block}, lambda block: block])
def test_a_sibling_file_states_the_formats(imported, configs, wrap):
    sibling = wrap({"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]})
    assert formats(imported(configs["llama"], sibling)) == ["weights = nvfp4"]


@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("quantize_config.json", '{"bits": 4, "group_size": 64, "desc_act": true}'),
        ("quant_config.json", '{"w_bit": 4, "q_group_size": 64, "zero_point": true, "version": "GEMM"}'),
    ],
)
def test_older_checkpoints_keep_their_block_in_a_file_of_its_own(imported, configs, tmp_path, name, block):
    (tmp_path / name).write_text(block)
    assert formats(imported(configs["llama"])) == ["weights : int4 { group = 64 }"]


@pytest.mark.parametrize("key", ["quantize", "quant_method", "quant_config", "bits", "load_in_4bit"])
def test_a_scheme_outside_any_block_is_not_read_as_16_bits(imported, configs, key):
    with pytest.raises(LoadError, match=f"`{key}` may change"):
        imported(configs["llama"] | {key: "w8a8_dynamic"})


def test_compressed_tensors_are_integers_unless_they_say_otherwise_and_need_targets(imported, configs):
    def load(**group):
        block = {"quant_method": "compressed-tensors", "config_groups": {"only": group}, "ignore": ["lm_head"]}
        return formats(imported(configs["llama"] | {"quantization_config": block}))

    weights = {"num_bits": 4, "group_size": 32}
    assert load(weights=weights, targets=["Linear"]) == ["weights : int4 { group = 32, scale_bits = 16 }"]
    with pytest.raises(LoadError, match="targets"):
        load(weights=weights)


def test_the_block_may_stand_beside_the_text_config(imported, configs):
    config = {"model_type": "llava", "text_config": configs["llama"], "quantization_config": {"quant_method": "fp8"}}
    assert formats(imported(config)) == ["weights = fp8"]


def test_a_wish_for_32_bit_state_is_passed_on(imported, configs):
    assert "state = fp32" in imported(configs["qwen3_next"] | {"mamba_ssm_dtype": "float32"})


def test_a_narrow_dtype_without_a_scheme_is_not_read_as_16_bits(imported, configs):
    with pytest.raises(LoadError, match="no `quantization_config`"):
        imported(configs["llama"] | {"torch_dtype": "float8_e4m3fn"})


def test_a_float32_checkpoint_is_served_in_16_bits(imported, configs):
    assert formats(imported(configs["llama"] | {"torch_dtype": "float32"})) == []


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"quant_method": "aqlm"}, '"aqlm" is not known'),
        ({"quant_algo": "W3A3"}, '"W3A3", which is not understood'),
        (tensors(6, "float", []), "num_bits` is 6"),
        (tensors(8, "int", ["re:("]), "not a regular expression"),
        (tensors(8, "int", ["re:(.*)*x"]), "too intricate"),
        (tensors(8, "int", []) | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
    ],
)
def test_what_is_not_understood_is_named(imported, configs, block, message):
    with pytest.raises(LoadError, match=message):
        imported(configs["llama"] | {"quantization_config": block})


@pytest.mark.parametrize(
    ("block", "side"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, None),
        ({"quant_method": "fp8", "weight_block_size": [64, 64]}, "64"),
        (tensors(8, "float", ["lm_head"], {"num_bits": 8}, block_structure=[128, 128]), None),
        (tensors(8, "float", ["lm_head"], {"num_bits": 8}, strategy="channel"), "1"),
        ({"quant_algo": "FP8"}, "1"),
        (quark(FP8 | {"qscheme": "per_block", "block_size": [128, 128]}, FP8), None),
        (auto_round(bits=8, data_type="fp", group_size=[128, 128], act_bits=8), None),
    ],
)
def test_only_a_checkpoint_with_blocks_of_scales_keeps_the_default(configs, imported, block, side):
    members = imported(configs["llama"] | {"quantization_config": block})
    assert (members.partition("scale_block = ")[2].split() or [None])[0] == side


@pytest.mark.parametrize(
    "expression",
    [
        r".*layers\.120?\.",
        r".*layers\.123*\.",
        r".*layers\.123{0,1}\.",
        r".*layers\.\d2\.",
        r".*layers\.[0-9]2\.",
        r".*layers\.(7|12)\.",
        r".*layers\.7\.|.*up_proj",
        r".*layers\.7[(]|.*up_proj[)]?",
        r"(?i).*LAYERS",
    ],
)
def test_an_expression_matches_a_name_without_its_optional_words(expression):
    assert Patterns([f"re:{expression}"]).match(Matrix(("model.layers.12.mlp.up_proj",), "weights", 1))


def test_a_name_is_tried_only_on_the_patterns_of_its_layer(monkeypatch):
    tried = []
    monkeypatch.setattr(modules, "_compiled", lambda *_: types.SimpleNamespace(match=tried.append))
    patterns = Patterns([rf"re:.*layers\.{index // 39}\.part{index}$" for index in range(3900)])
    assert not patterns.match(Matrix(("model.layers.7.mlp.up_proj",), "weights", 1))
    assert len(tried) == 39


@pytest.mark.parametrize(("name", "is_noted"), [("Small-8B-GGUF", True), ("small-int4-ov", True), ("Small-8B", False)])
def test_a_format_that_only_the_name_has_gets_a_caveat(configs, name, is_noted):
    members = translate(Files(configs["llama"], source=f"https://huggingface.co/org/{name}"))
    assert ("has weights in 16 bits" in members) == is_noted


@pytest.mark.parametrize("key", ["ignore", "exclude_modules"])
@pytest.mark.parametrize(
    ("excluded", "is_quantized"),
    [
        (["model.embed_tokens"], True),
        (["mtp*", "model.visual*", "model.layers.61.shared_head.head"], True),
        *(([name], False) for name in ("lm_head*", "*lm_head*", "head*", "output_layer", "language_model.lm_head")),
        *(([name], False) for name in ("*.lm_head", "decoder.lm_head", "lm_head.*", "*output_layer*")),
        ([], False),  # Early releases wrote no list, and never quantized the head.
    ],
)
def test_modelopt_quantizes_a_head_that_its_list_leaves_out(imported, configs, key, excluded, is_quantized):
    """It lists every module that it kept in 16 bits (export/quant_utils.py), and vLLM and SGLang load by that list."""
    found = formats(imported(configs["llama"] | {"quantization_config": {"quant_algo": "NVFP4", key: excluded}}))
    assert found == ["weights = nvfp4", *["head = nvfp4"] * is_quantized]


@pytest.mark.parametrize("head", ["lm_head", "model.language_model.lm_head", "llm.lm_head", "thinker.lm_head"])
def test_the_head_of_a_wrapped_model_is_found(imported, configs, head):
    layers = {"model.layers.*": "FP8", head: "NVFP4", "model.language_model.embed_tokens": "W4A16_NVFP4"}
    mixed = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {at: {"quant_algo": layers[at]} for at in layers}}
    assert formats(imported(configs["llama"] | {"quantization_config": mixed})) == [
        "weights = fp8",
        "head = nvfp4",
        "embedding : nvfp4 { arithmetic = bf16 }",
    ]
    excluded = tensors(8, "float", [head], {"num_bits": 8})
    assert formats(imported(configs["llama"] | {"quantization_config": excluded})) == ["weights = fp8"]


_SIZES = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 8, "vocab_size": 1000}
_GPT_MLP, _NEOX_MLP = "mlp.c_fc mlp.c_proj", "mlp.dense_h_to_4h mlp.dense_4h_to_h"
_MLP = "mlp.gate_proj mlp.up_proj mlp.down_proj"


@pytest.mark.parametrize(
    ("family", "layers", "attention", "mlp"),
    [
        ("gpt2", "transformer.h", "attn.c_attn attn.c_proj", _GPT_MLP),
        ("starcoder2", "model.layers", "self_attn.qkv_proj self_attn.o_proj", _GPT_MLP),
        ("falcon", "transformer.h", "self_attention.query_key_value self_attention.dense", _NEOX_MLP),
        ("gpt_neox", "gpt_neox.layers", "attention.query_key_value attention.dense", _NEOX_MLP),
        ("phi", "model.layers", "self_attn.qkv_proj self_attn.dense", "mlp.fc1 mlp.fc2"),
        ("opt", "model.decoder.layers", "self_attn.qkv_proj self_attn.out_proj", "fc1 fc2"),
        ("mistral", "layers", "attention.wq attention.wk attention.wv attention.wo", _MLP),
    ],
)
def test_each_familys_own_names_for_its_matrices_are_known(imported, family, layers, attention, mlp):
    """Tools list the modules of transformers' model, one by one."""
    config = _SIZES | {"model_type": family, "ffn_dim" if family == "opt" else "intermediate_size": 256}
    config.pop("intermediate_size" if family in ("gpt2", "falcon") else "", None)

    def found(names):
        block = targeting(*(f"{layers}.{index}.{name}" for index in range(4) for name in names.split()))
        return formats(imported(config | {"num_key_value_heads": None, "quantization_config": block}))

    assert (found(attention), found(mlp)) == (["attention = fp8"], ["weights = fp8", "attention = bf16"])


@pytest.mark.parametrize("family", ["kimi_linear", "deepseek_v3"])
def test_kdas_and_mlas_plain_projections_are_excluded_by_name(imported, configs, family):
    """MLA without a bottleneck has a `q_proj`. So has KDA, which vLLM only fuses as it loads (models/kimi_k3)."""
    leaves = ("q_proj", "k_proj", "v_proj", "o_proj", "kv_a_proj_with_mqa", "kv_b_proj")
    names = [f"model.layers.{index}.self_attn.{leaf}" for index in range(4) for leaf in leaves]
    block = tensors(8, "float", ["lm_head", *names], {"num_bits": 8})
    found = formats(imported(configs[family] | {"q_lora_rank": None, "quantization_config": block}))
    assert found == ["weights = fp8", "attention = bf16"]


def test_granites_shared_block_is_not_under_its_experts(imported):
    config = _SIZES | {"model_type": "granitemoehybrid", "intermediate_size": 32, "num_local_experts": 8}
    config |= {"layer_types": ["attention"] * 4}
    block = {"quant_algo": "FP8", "ignore": ["lm_head", "model.layers.*.block_sparse_moe*"]}
    assert formats(imported(config | {"quantization_config": block})) == ["weights = fp8", "experts = bf16"]


def test_experts_that_were_pruned_layer_by_layer_are_not_counted_whole(imported, configs):
    """compressed-tensors 0.21 states what each layer keeps only in its own block."""
    pruned = {"moe_sparsity_config": {"method": "prune", "num_experts": [8, 12, 8, 4]}}
    with pytest.raises(LoadError, match="moe_sparsity_config` prunes"):
        imported(configs["qwen3_moe"] | {"quantization_config": tensors(8, "float", ["lm_head"]) | pruned})
