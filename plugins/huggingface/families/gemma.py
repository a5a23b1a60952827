"""Gemma and Muse, which alternate sliding-window with full attention and norm both sides of each sublayer."""

import attrs

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import (
    ByLayer,
    Family,
    Part,
    Schedule,
    amount,
    by_layer,
    given,
    plus,
    times,
    when,
)
from infer.plugins.huggingface.families.parts import BIASED_GQA, GATED, NORMED_GQA, dividing, experts
from infer.plugins.huggingface.families.schedules import SLIDING, every, listed, sliding_or_full, where


def _interleaved(attention: Part, usual: Schedule) -> ByLayer:
    return sliding_or_full(attention, usual, "sliding_window", "sliding_window_pattern")


GEMMA = Family(attention=BIASED_GQA, ffn=GATED).assuming(
    tie_word_embeddings=True, vocab_size=256_000, head_dim=256, num_key_value_heads=16, max_position_embeddings=8192
)
GEMMA_2 = attrs.evolve(
    GEMMA, attention=_interleaved(BIASED_GQA, every(2, "full", "sliding")), norms=4, ignored=("sliding_window_size",)
).assuming(num_attention_heads=8, num_key_value_heads=4, intermediate_size=9216, sliding_window=4096)
GEMMA_3 = attrs.evolve(
    GEMMA_2, attention=_interleaved(NORMED_GQA, every("sliding_window_pattern", "full", "sliding"))
).assuming(vocab_size=262_208, max_position_embeddings=131_072, sliding_window_pattern=6)


def _shares_kv_cache(config: Config, index: int) -> bool:
    return index >= config.depth - config.size("num_kv_shared_layers", minimum=0, maximum=config.depth - 1)


def _gemma_4_attention(config: Config) -> list[str]:
    *earlier, _ = listed("layer_types", SLIDING, every(6, "full", "sliding"))(config)
    return [f"borrowing_{span}" if _shares_kv_cache(config, i) else span for i, span in enumerate([*earlier, "full"])]


def _gemma_4_ffn(config: Config) -> list[str]:
    usual = "moe" if config.flag("enable_moe_block") else "dense"
    widens = config.flag("use_double_wide_mlp")
    return where(lambda config, index: widens and _shares_kv_cache(config, index), f"wide_{usual}", usual)(config)


def _global_heads(config: Config) -> Config:
    """Google states the full layers' heads once. transformers saves them again for each of those layers."""
    usual = {key: config.get(key) for key in ("head_dim", "num_key_value_heads")}
    changed = {"head_dim": config.size("global_head_dim")}
    if (fewer := config.maybe("num_global_key_value_heads")) and config.flag("attention_k_eq_v"):
        changed["num_key_value_heads"] = fewer
    if config.get("per_layer_config") is not None:
        saved = config.section("per_layer_config")
        entries = {number.lstrip("0") or "0": saved.section(number).values for number in saved.values}
        changed = dict(next(iter(entries.values()), {}))
        full = [str(index) for index, span in enumerate(_gemma_4_attention(config)) if span.endswith("full")]
        if entries and (entries != dict.fromkeys(full, changed) or changed.keys() - usual.keys()):
            raise config.wrong("per_layer_config", "the same `head_dim` and `num_key_value_heads` for each full layer")
    return Config({**usual, **changed, "num_attention_heads": config.get("num_attention_heads")}, path=config.path)


_LOCAL = NORMED_GQA.but(window="sliding_window")
_GLOBAL = NORMED_GQA.but(
    kv_heads=lambda config: dividing("num_key_value_heads", "num_attention_heads")(_global_heads(config)),
    head_dim=lambda config: _global_heads(config).size("head_dim"),
    keys_as_values=when("attention_k_eq_v"),
)
_WIDE = times(2, "intermediate_size")
# The dense block runs beside the experts. The router scales its input and each expert.
_BESIDE = experts("moe_intermediate_size", shared_width="intermediate_size").adding(plus("hidden_size", "num_experts"))
_LAYER_INPUT = amount("hidden_size_per_layer_input")
GEMMA_4 = Family(
    attention=by_layer(
        _gemma_4_attention,
        sliding=_LOCAL,
        full=_GLOBAL,
        borrowing_sliding=_LOCAL.but(borrows_cache=True),
        borrowing_full=_GLOBAL.but(borrows_cache=True),
    ),
    ffn=by_layer(
        _gemma_4_ffn,
        dense=GATED,
        moe=_BESIDE,
        wide_dense=GATED.but(width=_WIDE),
        wide_moe=_BESIDE.but(shared_width=_WIDE),
    ),
    norms=when("enable_moe_block", 7, 4),
    # Small models give each layer an embedding of its own, with matrices in and out and a norm.
    layer_parameters=given(_LAYER_INPUT, times(plus(_LAYER_INPUT, _LAYER_INPUT, 1), "hidden_size")),
    other_parameters=plus(
        "hidden_size",
        times(_LAYER_INPUT, "num_hidden_layers", plus("vocab_size_per_layer_input", "hidden_size")),
        _LAYER_INPUT,
    ),
    defaults=GEMMA_3.defaults,
    aliases={"num_experts_per_tok": ("top_k_experts",)},
    ignored=("top_k_experts",),
    routed=("experts", "moe.experts", "moe"),
    shared="mlp",
).assuming(
    vocab_size=262_144,
    sliding_window=512,
    global_head_dim=512,
    num_kv_shared_layers=0,
    hidden_size_per_layer_input=256,
    vocab_size_per_layer_input=262_144,
)

MUSE = Family(
    attention=_interleaved(
        BIASED_GQA.but(output_gate=True), where(lambda c, index: (c.depth - 1 - index) % 4 == 0, "full", "sliding")
    ),
    ffn=GATED,
    norms=4,
).assuming(head_dim=128, num_key_value_heads=2, sliding_window=2048)

FAMILIES = {"gemma": GEMMA, "gemma2": GEMMA_2, "gemma3": GEMMA_3, "gemma4": GEMMA_4, "muse_glimmer": MUSE}
