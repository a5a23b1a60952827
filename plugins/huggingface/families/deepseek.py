"""DeepSeek, and the families of GLM and Kimi that build on it."""

import attrs

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import Family, by_layer, part, plus, times, when
from infer.plugins.huggingface.families.parts import BIAS, GATED, GQA, MLA, SHARED_EXPERTS, experts
from infer.plugins.huggingface.families.schedules import DENSE_FIRST, LISTED_EXPERTS, always, listed, where

DEEPSEEK_V3 = Family(
    attention=MLA,
    ffn=by_layer(DENSE_FIRST, dense=GATED, moe=SHARED_EXPERTS),
    only={"moe_layer_freq": 1},
    ignored=("num_key_value_heads", "head_dim", "qk_head_dim"),
).assuming(
    kv_lora_rank=512,
    q_lora_rank=1536,
    qk_nope_head_dim=128,
    qk_rope_head_dim=64,
    v_head_dim=128,
    first_k_dense_replace=3,
    n_shared_experts=1,
    num_experts_per_tok=8,
)
_SHARED_WIDTH = SHARED_EXPERTS.fields["shared_width"]
DEEPSEEK_V2 = attrs.evolve(
    DEEPSEEK_V3,
    ffn=by_layer(
        DENSE_FIRST,
        dense=GATED.but(bias=when("mlp_bias")),
        moe=SHARED_EXPERTS.adding(when("mlp_bias", plus(_SHARED_WIDTH, _SHARED_WIDTH, "hidden_size"))),
    ),
).assuming(first_k_dense_replace=0, n_shared_experts=2, num_experts_per_tok=None)

GLM_4_MOE = Family(
    attention=GQA.but(qkv_bias=BIAS, qk_norm=when("use_qk_norm")), ffn=DEEPSEEK_V3.ffn, only=DEEPSEEK_V3.only
).assuming(num_key_value_heads=8, first_k_dense_replace=1, n_shared_experts=1, num_experts_per_tok=8)

_LISTED = attrs.evolve(DEEPSEEK_V3, ffn=by_layer(LISTED_EXPERTS, dense=GATED, moe=SHARED_EXPERTS))
GLM_4_MOE_LITE = _LISTED.assuming(
    q_lora_rank=768, qk_nope_head_dim=192, v_head_dim=256, first_k_dense_replace=1, num_experts_per_tok=4
)

_INDEXER = {"top_k": "index_topk", "index_heads": "index_n_heads", "index_dim": "index_head_dim"}
_INDEXED = attrs.evolve(MLA, kind="sparse_mla").but(query_rank="q_lora_rank", **_INDEXER)
DEEPSEEK_V3_2 = attrs.evolve(
    _LISTED,
    attention=by_layer(listed("layer_types", {"indexed_attention": "indexed"}, always("indexed")), indexed=_INDEXED),
).assuming(index_topk=2048, index_n_heads=64, index_head_dim=128)


def _has_indexer(config: Config, index: int) -> bool:
    return max(index - config.size("index_skip_topk_offset", minimum=0) + 1, 0) % config.size("index_topk_freq") == 0


_PICKS = {"full": "indexed", "shared": "reusing"}
_INDEXERS = listed(
    "indexer_types",
    _PICKS,
    listed("index_topk_pattern", {"F": "indexed", "S": "reusing", **_PICKS}, where(_has_indexer, "indexed", "reusing")),
    "index_topk_pattern",
    "index_topk_freq",
    "index_skip_topk_offset",
    "layer_types",
)
GLM_5 = attrs.evolve(
    DEEPSEEK_V3_2, attention=by_layer(_INDEXERS, indexed=_INDEXED, reusing=_INDEXED.but(index_heads=0, index_dim=None))
).assuming(
    q_lora_rank=2048,
    qk_nope_head_dim=192,
    v_head_dim=256,
    index_n_heads=32,
    index_topk_freq=1,
    index_skip_topk_offset=2,
)

_COMPRESSIONS = {
    "sliding_attention": "sliding",
    "compressed_sparse_attention": "indexed",
    "heavily_compressed_attention": "pooled",
}


def _compressions(config: Config) -> list[str]:
    """Both lists may go on into the layers of multi-token prediction."""
    depth = config.depth
    ratios = config.per_layer("compress_ratios", {0: "sliding", 4: "indexed", 128: "pooled"}, depth, extra=depth)
    usual = ["indexed" if index > 2 and index % 2 else "pooled" for index in range(depth)]
    return config.per_layer("layer_types", _COMPRESSIONS, depth, extra=depth) or ratios or usual


_WINDOWED = part(
    "compressed",
    heads="num_attention_heads",
    head_dim="head_dim",
    query_rank="q_lora_rank",
    output_groups="o_groups",
    output_rank="o_lora_rank",
    window="sliding_window",
    streams="hc_mult",
)
DEEPSEEK_V4 = Family(
    attention=by_layer(
        _compressions,
        sliding=_WINDOWED,
        pooled=_WINDOWED.but(ratio=lambda c: c.section("compress_rates").maybe("heavily_compressed_attention") or 128),
        indexed=_WINDOWED.but(
            ratio=lambda c: c.section("compress_rates").maybe("compressed_sparse_attention") or 4,
            overlap=True,
            **_INDEXER,
        ),
    ),
    ffn=experts("moe_intermediate_size", shared_width="moe_intermediate_size"),
    # The last norm, and the mix of the streams into one.
    other_parameters=plus("hidden_size", times("hc_mult", "hc_mult", "hidden_size"), "hc_mult", 1),
    only={"num_key_value_heads": 1, "n_shared_experts": 1},
    ignored=("qk_rope_head_dim", "num_hash_layers", "mlp_layer_types"),  # A hashed layer keeps its router.
).assuming(
    head_dim=512,
    q_lora_rank=1024,
    o_groups=8,
    o_lora_rank=1024,
    sliding_window=128,
    hc_mult=4,
    index_topk=512,
    index_n_heads=64,
    index_head_dim=128,
    num_experts_per_tok=6,
)

FAMILIES = {
    "deepseek_v2": DEEPSEEK_V2,
    "deepseek_v3": DEEPSEEK_V3,
    "deepseek_v32": DEEPSEEK_V3_2,
    "deepseek_v4": DEEPSEEK_V4,
    "glm4_moe": GLM_4_MOE,
    "glm4_moe_lite": GLM_4_MOE_LITE,
    "glm_moe_dsa": GLM_5,
    "kimi_k2": DEEPSEEK_V3,
}
