"""GPT-2 and its relatives: two-matrix feed-forward blocks, and norms with biases."""

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import Family, Value, first, maybe, part, plus, times, when
from infer.plugins.huggingface.families.parts import BIAS, GQA, default_head_dim, dividing

_MULTI_HEAD = part("gqa", heads="num_attention_heads", head_dim=default_head_dim)
_FOUR_TIMES = times(4, "hidden_size")

GPT_2 = Family(
    attention=_MULTI_HEAD.but(qkv_bias=True, output_bias=True),
    ffn=part("plain", width=first(maybe("n_inner"), _FOUR_TIMES), bias=True),
    norms=4,
    other_parameters=times(plus("max_position_embeddings", 2), "hidden_size"),  # Positions, and the last norm.
    aliases={
        "hidden_size": ("n_embd",),
        "num_hidden_layers": ("n_layer",),
        "num_attention_heads": ("n_head",),
        "max_position_embeddings": ("n_positions",),
    },
).assuming(tie_word_embeddings=True, vocab_size=50257, max_position_embeddings=1024)

_OPT_BIAS = when("enable_bias")
_OPT_LAST_NORM = when("do_layer_norm_before", when("_remove_final_layer_norm", None, 2))
OPT = Family(
    attention=_MULTI_HEAD.but(qkv_bias=_OPT_BIAS, output_bias=_OPT_BIAS),
    ffn=part("plain", width="ffn_dim", bias=_OPT_BIAS),
    norms=when("layer_norm_elementwise_affine", 4, 0),
    # Its table of positions has two spare rows.
    other_parameters=times(
        plus("max_position_embeddings", 2, when("layer_norm_elementwise_affine", _OPT_LAST_NORM)), "hidden_size"
    ),
    only={"word_embed_proj_dim": "hidden_size"},
    ignored=("do_layer_norm_before", "_remove_final_layer_norm"),
).assuming(
    tie_word_embeddings=True,
    vocab_size=50272,
    max_position_embeddings=2048,
    enable_bias=True,
    do_layer_norm_before=True,
    layer_norm_elementwise_affine=True,
)


def _falcon_norms(config: Config) -> Value:
    """Attention and MLP that run in parallel may share one norm."""
    parallel = config.maybe("num_ln_in_parallel_attn") or 1 + config.flag("new_decoder_architecture")
    return 4 if parallel == 2 or not config.flag("parallel_attn") else 2


_FALCON_BIAS = when("bias")
FALCON = Family(
    attention=_MULTI_HEAD.but(
        kv_heads=when(
            "new_decoder_architecture", dividing("num_kv_heads", "num_attention_heads"), when("multi_query", 1)
        ),
        qkv_bias=_FALCON_BIAS,
        output_bias=_FALCON_BIAS,
    ),
    ffn=part("plain", width=first(maybe("ffn_hidden_size"), _FOUR_TIMES), bias=_FALCON_BIAS),
    norms=_falcon_norms,
    other_parameters=times(2, "hidden_size"),
    aliases={"hidden_size": ("n_embed",)},
    ignored=("multi_query", "num_kv_heads", "num_key_value_heads", "parallel_attn", "n_layer", "n_head"),
).assuming(
    tie_word_embeddings=True, vocab_size=65024, max_position_embeddings=2048, multi_query=True, parallel_attn=True
)

PHI = Family(
    attention=GQA.but(qkv_bias=True, output_bias=True),
    ffn=part("plain", width="intermediate_size", bias=True),
    other_parameters=plus(times(2, "hidden_size"), "vocab_size"),  # The last norm, and the head's bias.
)

GPT_NEOX = Family(
    attention=_MULTI_HEAD.but(qkv_bias=BIAS, output_bias=BIAS),
    ffn=part("plain", width="intermediate_size", bias=True),
    norms=4,
    other_parameters=times(2, "hidden_size"),
).assuming(attention_bias=True)

_STARCODER_BIAS = when("use_bias")
STARCODER_2 = Family(
    attention=GQA.but(qkv_bias=_STARCODER_BIAS, output_bias=_STARCODER_BIAS, window=maybe("sliding_window")),
    ffn=part("plain", width="intermediate_size", bias=_STARCODER_BIAS),
    norms=4,
    other_parameters=times(2, "hidden_size"),
    ignored=("mlp_type", "norm_type"),
).assuming(tie_word_embeddings=True, use_bias=True, num_key_value_heads=2)

FAMILIES = {"falcon": FALCON, "gpt2": GPT_2, "gpt_neox": GPT_NEOX, "opt": OPT, "phi": PHI, "starcoder2": STARCODER_2}
