"""The parts that several families share."""

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import Part, Rule, Source, amount, first, maybe, part, read, times, when


def dividing(key: str, whole: str) -> Rule:
    """A size that must divide another. If it is null, they are equal."""

    def rule(config: Config) -> int:
        size = config.maybe(key) or config.size(whole)
        if config.size(whole) % size:
            raise config.wrong(key, f"a divisor of `{config.name(whole)}`, which is {config.size(whole)}")
        return size

    return rule


def default_head_dim(config: Config) -> int:
    """The default `head_dim`: `hidden_size / num_attention_heads`."""
    config.size("num_attention_heads")
    return config.size("hidden_size") // (read(dividing("num_attention_heads", "hidden_size"), config) or 1)


def experts(width: Source, **fields: Source) -> Part:
    def chosen(config: Config) -> int:
        return config.size("num_experts_per_tok", maximum=config.size("num_experts"))

    return part("moe", experts="num_experts", active=chosen, width=width, **fields)


BIAS = when("attention_bias")
GQA = part(
    "gqa",
    heads="num_attention_heads",
    kv_heads=dividing("num_key_value_heads", "num_attention_heads"),
    head_dim=first(maybe("head_dim"), default_head_dim),
)
BIASED_GQA = GQA.but(qkv_bias=BIAS, output_bias=BIAS)
NORMED_GQA = BIASED_GQA.but(qk_norm=True)
MLA = part(
    "mla",
    heads="num_attention_heads",
    kv_rank="kv_lora_rank",
    query_rank=maybe("q_lora_rank"),
    head_dim="qk_nope_head_dim",
    rope_dim=lambda config: config.size("qk_rope_head_dim", minimum=0),
    value_dim="v_head_dim",
    bias=BIAS,
)
GATED = part("gated", width="intermediate_size")
SHARED_EXPERTS = experts(
    "moe_intermediate_size", shared_width=times(amount("n_shared_experts"), "moe_intermediate_size")
)
