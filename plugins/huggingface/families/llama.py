"""Llama, and the families that keep close to it."""

import attrs

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import Family, by_layer, maybe, part, when
from infer.plugins.huggingface.families.parts import BIASED_GQA, GATED, GQA, experts
from infer.plugins.huggingface.families.schedules import always, every, listed, sliding_or_full, where

LLAMA = Family(attention=BIASED_GQA, ffn=GATED.but(bias=when("mlp_bias")))

PHI_3 = Family(attention=GQA.but(window=maybe("sliding_window")), ffn=GATED)
MISTRAL = Family(
    attention=sliding_or_full(GQA, always("sliding"), maybe("sliding_window")),
    ffn=GATED,
).assuming(num_key_value_heads=8, sliding_window=4096)
MIXTRAL = attrs.evolve(
    PHI_3,
    ffn=experts("intermediate_size"),
    defaults={"num_key_value_heads": 8, "num_experts": 8, "num_experts_per_tok": 2},
)

GRANITE_MOE = attrs.evolve(LLAMA, ffn=MIXTRAL.ffn).assuming(num_experts=8, num_experts_per_tok=2)

_OLMO = BIASED_GQA.but(joint_qk_norm=True)
OLMO_2 = Family(attention=_OLMO, ffn=GATED)
OLMO_3 = Family(attention=sliding_or_full(_OLMO, every(4, "full", "sliding")), ffn=GATED).assuming(sliding_window=4096)

GPT_OSS = Family(
    attention=sliding_or_full(BIASED_GQA.but(sinks=True), every(2, "full", "sliding")),
    ffn=experts("intermediate_size", bias=True),
    ignored=("experts_per_token",),
).assuming(attention_bias=True, head_dim=64, num_key_value_heads=8, num_experts_per_tok=4, sliding_window=128)


def _has_experts(config: Config, index: int) -> bool:
    step, stated = config.size("interleave_moe_layer_step"), config.items("moe_layers", int)
    return (index + 1) % step == 0 if stated is None else index in stated


# Despite the name of `no_rope_layers`, a 1 marks a layer with rotary positions, and those are the chunked ones.
_CHUNKS = listed(
    "layer_types",
    {"chunked_attention": "chunked", "full_attention": "full"},
    listed("no_rope_layers", {1: "chunked", 0: "full"}, every("no_rope_layer_interval", "full", "chunked")),
    "no_rope_layers",
    "no_rope_layer_interval",
)
LLAMA_4 = Family(
    attention=by_layer(
        _CHUNKS,
        chunked=BIASED_GQA.but(
            window=maybe("attention_chunk_size"),
            chunked=lambda config: bool(config.get("attention_chunk_size")) or None,
        ),
        full=BIASED_GQA,
    ),
    ffn=by_layer(
        where(_has_experts, "moe", "dense"),
        dense=part("gated", width="intermediate_size_mlp"),
        moe=experts("intermediate_size", shared_width="intermediate_size"),
    ),
    ignored=("use_qk_norm",),  # It has no weights.
).assuming(
    head_dim=128,
    num_key_value_heads=8,
    num_experts_per_tok=1,
    attention_chunk_size=8192,
    no_rope_layer_interval=4,
    interleave_moe_layer_step=1,
    intermediate_size_mlp=16384,
)

FAMILIES = {
    "gpt_oss": GPT_OSS,
    "granite": LLAMA,
    "granitemoe": GRANITE_MOE,
    "llama": LLAMA,
    "llama4": LLAMA_4,
    "ministral": MISTRAL,
    "ministral3": MISTRAL.assuming(head_dim=128, sliding_window=None),
    "mistral": MISTRAL,
    "mixtral": MIXTRAL,
    "olmo2": OLMO_2,
    "olmo3": OLMO_3,
    "phi3": PHI_3,
}
