"""Granite, Nemotron and Kimi Linear, in which most layers are recurrent."""

from functools import partial

import attrs

from infer.plugins.huggingface.config import MAX_LAYERS, Config
from infer.plugins.huggingface.description import (
    Family,
    amount,
    by_layer,
    given,
    maybe,
    nested_or_flat,
    part,
    plus,
    times,
    when,
)
from infer.plugins.huggingface.families.deepseek import DEEPSEEK_V3
from infer.plugins.huggingface.families.parts import BIASED_GQA, GATED, GQA, MLA, SHARED_EXPERTS, dividing, experts
from infer.plugins.huggingface.families.schedules import LISTED_EXPERTS, RECURRENT, always, listed, where

_MIXERS = {**RECURRENT, "mamba": "recurrent", "attention": "full"}


def _granite_head(config: Config) -> int:
    inner, heads = config.size("mamba_expand") * config.size("hidden_size"), config.size("mamba_n_heads")
    if inner % heads or config.get("mamba_d_head") not in (None, "auto", inner // heads):
        raise config.wrong("mamba_n_heads", "`mamba_expand` * `hidden_size` / `mamba_d_head`")
    return inner // heads


GRANITE_HYBRID = Family(
    attention=by_layer(
        listed("layer_types", _MIXERS, always("recurrent")),
        recurrent=part(
            "mamba2",
            heads="mamba_n_heads",
            head_dim=_granite_head,
            state_dim="mamba_d_state",
            groups=dividing("mamba_n_groups", "mamba_n_heads"),
            convolution="mamba_d_conv",
            bias=when("mamba_proj_bias"),
            convolution_bias=when("mamba_conv_bias", None, False),
        ),
        full=BIASED_GQA,
    ),
    ffn=by_layer(
        where(lambda config, _: config.size("num_experts", minimum=0), "moe", "dense"),
        dense=part("gated", width="shared_intermediate_size"),
        moe=experts("intermediate_size", shared_width=amount("shared_intermediate_size")),
    ),
    aliases={"layer_types": ("layers_block_type",)},
    ignored=("num_experts_per_tok",),
    shared="shared_mlp",
).assuming(
    mamba_n_heads=128,
    mamba_expand=2,
    mamba_d_state=256,
    mamba_n_groups=1,
    mamba_d_conv=4,
    mamba_conv_bias=True,
    num_experts_per_tok=2,
    shared_intermediate_size=1024,
)

_NEMOTRON_LAYERS = {"M": "recurrent", "*": "full", "-": "dense", "E": "moe", **_MIXERS, "mlp": "dense", "moe": "moe"}


def _nemotron_layers(config: Config) -> list[str]:
    """Each entry is one sublayer. Their number overrides `num_hidden_layers`."""
    key = "layers_block_type" if config.get("layers_block_type") else "hybrid_override_pattern"
    entries = config.get(key)
    if not isinstance(entries, str | list) or not 0 < len(entries) <= MAX_LAYERS:
        raise config.wrong(key, f"a pattern of up to {MAX_LAYERS} layers, such as M-M*-")
    return config.per_layer(key, _NEMOTRON_LAYERS, len(entries)) or []


_SHARED, _LATENT = amount("moe_shared_expert_intermediate_size"), maybe("moe_latent_size")
NEMOTRON_H = Family(
    attention=by_layer(
        _nemotron_layers,
        recurrent=part(
            "mamba2",
            heads="mamba_num_heads",
            head_dim="mamba_head_dim",
            state_dim="ssm_state_size",
            groups=dividing("n_groups", "mamba_num_heads"),
            convolution="conv_kernel",
            bias=when("use_bias"),
            convolution_bias=when("use_conv_bias", None, False),
        ),
        full=GQA,
    ),
    ffn=by_layer(
        _nemotron_layers,
        dense=part("plain", width="intermediate_size", bias=when("mlp_bias")),
        moe=experts("moe_intermediate_size", shared_width=_SHARED, gated=False, latent=_LATENT).adding(
            when("mlp_bias", plus(_SHARED, "hidden_size", given(_LATENT, plus(_LATENT, "hidden_size"))))
        ),
    ),
    aliases={
        "head_dim": ("attention_head_dim",),
        "layers_block_type": ("layer_types",),
        "n_groups": ("mamba_n_groups",),
        "conv_kernel": ("mamba_d_conv",),
        "use_conv_bias": ("mamba_conv_bias",),
    },
    only={"n_shared_experts": 1, "tie_word_embeddings": False},
    ignored=(
        "num_hidden_layers",
        "hybrid_override_pattern",
        "expand",
        "mamba_expand",
        "time_step_rank",
        "num_experts",
        "num_experts_per_tok",
        "moe_shared_expert_overlap",
    ),
    module="mixer",
).assuming(
    head_dim=128,
    num_key_value_heads=8,
    mamba_num_heads=128,
    mamba_head_dim=64,
    ssm_state_size=128,
    n_groups=8,
    conv_kernel=4,
    use_conv_bias=True,
    num_experts_per_tok=2,
    moe_shared_expert_intermediate_size=7688,
)


def _kimi_layers(config: Config) -> list[str]:
    nested = config.section("linear_attn_config")
    full, recurrent = nested.items("full_attn_layers", int) or [], nested.items("kda_layers", int) or []
    numbers = range(1, config.depth + 1)
    if sorted(full + recurrent) != list(numbers):
        raise nested.wrong("kda_layers", f"a list of the layers from 1 to {config.depth} that `full_attn_layers` lacks")
    return ["full" if number in full else "recurrent" for number in numbers]


_linear = partial(nested_or_flat, "linear_attn_config")
_KDA_HEAD = _linear("linear_head_dim", "head_dim")
_NARROWED, _BLOCKS = maybe("routed_expert_hidden_size"), maybe("attn_res_block_size")
KIMI_LINEAR = attrs.evolve(
    DEEPSEEK_V3,
    attention=by_layer(
        listed("layer_types", RECURRENT, _kimi_layers),
        recurrent=part(
            "gated_delta",
            heads=_linear("linear_num_heads", "num_heads"),
            head_dim=_KDA_HEAD,
            state_dim=_KDA_HEAD,
            convolution=_linear("linear_conv_kernel_dim", "short_conv_kernel_size"),
            decay_rank=_KDA_HEAD,
            gate_rank=lambda c: None if c.section("linear_attn_config").flag("use_full_rank_gate") else _KDA_HEAD(c),
        ),
        full=MLA.but(output_gate=when("mla_use_output_gate")),
    ),
    ffn=by_layer(
        LISTED_EXPERTS,
        dense=GATED,
        moe=SHARED_EXPERTS.but(latent=_NARROWED).adding(when("latent_moe_use_norm", _NARROWED)),
    ),
    # Attention over the residual stream: a norm and a scoring vector before each sublayer, and before the head.
    layer_parameters=given(_BLOCKS, times(4, "hidden_size")),
    other_parameters=given(_BLOCKS, times(3, "hidden_size")),
    only={**DEEPSEEK_V3.only, "tie_word_embeddings": False},
    sections=("linear_attn_config",),
    ignored=(*DEEPSEEK_V3.ignored, "full_attn_layers", "kda_layers", "gate_lower_bound"),
    aliases={"n_shared_experts": ("num_shared_experts",), "max_position_embeddings": ("model_max_length",)},
).assuming(
    q_lora_rank=None, first_k_dense_replace=1, linear_num_heads=32, linear_head_dim=128, linear_conv_kernel_dim=4
)

FAMILIES = {"granitemoehybrid": GRANITE_HYBRID, "kimi_linear": KIMI_LINEAR, "nemotron_h": NEMOTRON_H}
