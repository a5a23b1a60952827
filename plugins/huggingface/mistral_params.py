"""Mistral AI's own params.json, which some of its repositories have in place of a config.json."""

from typing import Any

from infer.plugins.huggingface.config import Config

ALIASES = {
    "hidden_size": ("dim",),
    "num_hidden_layers": ("n_layers",),
    "num_attention_heads": ("n_heads",),
    "num_key_value_heads": ("n_kv_heads",),
    "intermediate_size": ("hidden_dim",),
    "moe_intermediate_size": ("expert_hidden_dim",),
    "n_shared_experts": ("num_shared_experts",),
    "moe_layer_freq": ("route_every_n",),
    "tie_word_embeddings": ("tied_embeddings",),
}
_ROUTING = ("expert_parallel", "expert_model_parallel", "num_expert_groups", "num_expert_groups_per_tok")


def is_params(values: dict[str, Any]) -> bool:
    return "model_type" not in values and {"dim", "n_layers", "hidden_dim"} <= values.keys()


def as_config(params: dict[str, Any]) -> dict[str, Any]:
    """With the family that its keys imply, and its `moe` section flattened."""
    stated = Config(params)
    moe = {key: value for key, value in stated.section("moe").values.items() if key not in _ROUTING}
    family = "deepseek_v3" if params.get("kv_lora_rank") else "mixtral" if moe else "ministral3"
    values = {key: value for key, value in params.items() if key != "moe"} | moe | {"model_type": family}
    windows = params.get("sliding_window")
    if isinstance(windows, list) and windows:  # A pattern that repeats, with null for full attention.
        spans = ["sliding_attention" if window else "full_attention" for window in windows]
        depth = Config(params, aliases=ALIASES).depth
        sizes = [window for window in windows if window]
        values["layer_types"] = [spans[index % len(spans)] for index in range(depth)]
        values["sliding_window"] = next(iter(sizes), None) if all(size == sizes[0] for size in sizes) else windows
    return values
