"""StepFun's Step 3.5, and Step 3.7, which adds a vision tower to it."""

import re

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import Family, Rule, Source, amount, by_layer, read, times, when
from infer.plugins.huggingface.families.parts import GATED, NORMED_GQA, experts
from infer.plugins.huggingface.families.schedules import EXPERTS, SLIDING, always


def _spans(config: Config) -> list[str]:
    """The list goes on into the layers of multi-token prediction."""
    return config.per_layer("layer_types", SLIDING, config.depth, extra=config.depth) or always("full")(config)


def _ffns(config: Config) -> list[str]:
    stated = config.get("moe_layers_enum")
    if isinstance(stated, str) and re.fullmatch(r"\s*\d{1,9}(\s*,\s*\d{1,9})*\s*", stated):
        stated = [int(index) for index in stated.split(",")]
    else:
        stated = config.items("moe_layers_enum", int) or range(1, config.depth)
    usual = ["moe" if index in stated else "dense" for index in range(config.depth)]
    return config.per_layer("mlp_layer_types", EXPERTS, config.depth, extra=config.depth) or usual


def _sliding(key: str, otherwise: Source) -> Rule:
    return lambda config: config.section("attention_other_setting").maybe(key) or read(otherwise, config)


def _head_gates(heads: Source) -> Rule:
    """One more matrix gives each head a scalar gate."""
    return when("use_head_wise_attn_gate", times("hidden_size", heads))


_SLIDING_HEADS = _sliding(
    "num_attention_heads", lambda c: c.maybe("num_sliding_attention_heads") or c.size("num_attention_heads")
)
STEP_3_5 = Family(
    attention=by_layer(
        _spans,
        full=NORMED_GQA.adding(_head_gates("num_attention_heads")),
        sliding=NORMED_GQA.but(
            heads=_SLIDING_HEADS,
            kv_heads=_sliding("num_attention_groups", NORMED_GQA.fields["kv_heads"]),
            head_dim=_sliding("head_dim", NORMED_GQA.fields["head_dim"]),
            window="sliding_window",
        ).adding(_head_gates(_SLIDING_HEADS)),
    ),
    ffn=by_layer(_ffns, dense=GATED, moe=experts("moe_intermediate_size", shared_width=amount("share_expert_dim"))),
    aliases={
        "num_key_value_heads": ("num_attention_groups",),
        "num_experts": ("moe_num_experts", "num_local_experts", "n_routed_experts"),
        "num_experts_per_tok": ("moe_top_k",),
        "share_expert_dim": ("share_expert_dims",),
    },
    only={"use_moe": True, "use_qk_norm": True, "moe_every_n_layer": 1, "moe_layer_offset": 0},
    ignored=(
        "need_fp32_gate",
        "norm_expert_weight",
        "num_sliding_attention_heads",
        "swiglu_limits_shared",
        "use_moe_router_bias",
        "use_rope_layers",
    ),
    routed=("moe.experts", "moe"),
    shared="share_expert",
).assuming(head_dim=128, use_head_wise_attn_gate=True)

FAMILIES = {"step3p5": STEP_3_5, "step3p7": STEP_3_5}
