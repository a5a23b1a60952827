"""Refusing a config whose unread keys may change the model's size."""

import re
from collections.abc import Iterator

from infer.plugin import LoadError
from infer.plugins.huggingface.config import BY_HAND, Config, shown
from infer.plugins.huggingface.description import Family, read


def _words(*alternatives: str) -> re.Pattern[str]:
    return re.compile(f"(^|_)({'|'.join(alternatives)})(_|$)")


# No list of keys can be complete, so one that a family does not read is judged by the words in its name.
_OUTSIDE_THE_DECODER = _words("mtp|nextn|image|video|audio|vision|visual|mm|summary|beams?|labels|no_repeat")
_COUNT = re.compile(r"^(num|n)_|(^|_)(size|dims?|width|rank|heads|layers|experts|source_layer_ids)$")
_STRUCTURE = _words(
    "size|dims?|width|rank|heads?|layers?|blocks?|experts?|moe|mlp|ffn|kv|qk|qkv|lora|latent|window|sliding|bias",
    "gate|gated|norm|layernorm|shared?|sharing|sparse|index|indexer|topk|mamba|ssm|conv|linear|compress|cross",
    "bidirectional|encoder|pattern|pruned|sinks?|hc|loops?|recurrent|adapters?|expand|expansion",
    "quant|quantization|quantized?|bits|[48]bit",
)
_TUNING = _words(
    "eps|epsilon|dropout|pdrop|drop|act|activation|func|loss|jitter|init|initializer|scale|scaling|scalar|multiplier",
    "alpha|beta|theta|rope|rotary|dtype|token|ids?|kernels|interleave|renormalize",
)
_HARMLESS = {
    "apply_residual_connection_post_layernorm",
    "chunk_size",
    "chunk_size_feed_forward",
    "ep_size",
    "hc_sinkhorn_iters",
    "ignore_index",
    "mamba_chunk_size",
    "mamba_dt_limit",
    "mamba_dt_max",
    "mamba_dt_min",
    "n_ctx",
    "n_group",
    "n_special",
    "norm_topk_prob",
    "num_expert_group",
    "num_logits_to_keep",
    "num_return_sequences",
    "rotary_dim",
    "topk_group",
    "topk_method",
    "use_grouped_topk",
    "use_routing_bias",  # A buffer of one number for each expert.
}


def refuse_unknown_keys(name: str, family: Family, config: Config) -> None:
    """Call this last: a key counts as understood once it has been read."""
    for key, source in family.only.items():
        expected = read(source, config)
        if config.get(key) not in (None, expected):
            problem = f"`{config.name(key)}` is {shown(config.get(key))}, and only {shown(expected)} is understood"
            raise LoadError(f"{problem} in the family {name}", BY_HAND)
    if config.get("use_bidirectional_attention") not in (None, False, "vision"):
        raise config.wrong("use_bidirectional_attention", "off: only causal decoders can be planned")
    holders = [config, *map(config.section, family.sections)]
    if unknown := [key for holder in holders for key in _unknown_size_keys(holder, family)]:
        names = ", ".join(f"`{key}`" for key in unknown[:8]) + ", ..." * (len(unknown) > 8)
        raise LoadError(
            f"{names} may change the model's size, and the family {name} has no such key",
            f"remove what changes nothing from a copy of the config, or {BY_HAND}",
        )


def _unknown_size_keys(config: Config, family: Family) -> Iterator[str]:
    for key in family.ignored:
        config.get(key)
    for key, value in config.unread():
        all_full = key == "layer_types" and isinstance(value, list) and all(kind == "full_attention" for kind in value)
        if value and _may_change_size(key.lower()) and not (all_full and not config.get("sliding_window")):
            yield config.name(key)


def _may_change_size(key: str) -> bool:
    if key in _HARMLESS or key.startswith("_") or _OUTSIDE_THE_DECODER.search(key):
        return False
    return bool(_COUNT.search(key) or (_STRUCTURE.search(key) and not _TUNING.search(key)))
