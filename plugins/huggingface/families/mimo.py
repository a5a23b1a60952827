"""Xiaomi's MiMo."""

import attrs

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import Family, Rule, amount, by_layer, first, maybe, times, when
from infer.plugins.huggingface.families.parts import BIAS, GATED, GQA, SHARED_EXPERTS
from infer.plugins.huggingface.families.qwen import QWEN_2
from infer.plugins.huggingface.families.schedules import EXPERTS, SLIDING, listed, where


def _mean_head_dim(prefix: str) -> Rule:
    """Values are narrower than keys. Heads of their mean size have the same weights, KV cache and arithmetic."""

    def rule(config: Config) -> int:
        keys, values = (config.maybe(prefix + key) or config.size(key) for key in ("head_dim", "v_head_dim"))
        if (keys + values) % 2:
            raise config.wrong("v_head_dim", "even or odd as `head_dim` is")
        return (keys + values) // 2

    return rule


def _sees_all(config: Config, index: int) -> bool:
    block = amount("hybrid_block_size")(config)
    return (index + 1) % block == 0 if block else index == 0 or (index + 1) % 6 == 0


_SPANS = listed("hybrid_layer_pattern", {0: "full", 1: "sliding"}, where(_sees_all, "full", "sliding"))
_FFNS = listed("moe_layer_freq", {0: "dense", 1: "moe"}, where(lambda _, index: index, "moe", "dense"))
_FULL = GQA.but(head_dim=_mean_head_dim(""), qkv_bias=BIAS, sinks=when("add_full_attention_sink_bias"))
MIMO_V2 = Family(
    attention=by_layer(
        listed("layer_types", SLIDING, _SPANS, "hybrid_layer_pattern", "hybrid_block_size"),
        full=_FULL,
        sliding=_FULL.but(
            heads=first(maybe("swa_num_attention_heads"), "num_attention_heads"),
            kv_heads=first(maybe("swa_num_key_value_heads"), times(2, "num_key_value_heads")),
            head_dim=_mean_head_dim("swa_"),
            sinks=when("add_swa_attention_sink_bias"),
            window="sliding_window",
        ),
    ),
    ffn=by_layer(listed("mlp_layer_types", EXPERTS, _FFNS, "moe_layer_freq"), dense=GATED, moe=SHARED_EXPERTS),
    aliases={"sliding_window": ("sliding_window_size",)},
    ignored=("attention_chunk_size",),
).assuming(
    head_dim=192,
    v_head_dim=128,
    num_key_value_heads=4,
    sliding_window=128,
    add_swa_attention_sink_bias=True,
    num_experts_per_tok=8,
)

FAMILIES = {
    "mimo": attrs.evolve(QWEN_2, ignored=(*QWEN_2.ignored, "attention_bias")),
    "mimo_v2": MIMO_V2,
    "mimo_v2_flash": MIMO_V2,
}
