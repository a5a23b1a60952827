"""Drafters for speculative decoding, which read their target's hidden states and borrow its embedding."""

import re

import attrs

from infer.plugin import LoadError
from infer.plugins.huggingface.config import BY_HAND, Config, shown
from infer.plugins.huggingface.description import read
from infer.plugins.huggingface.families.parts import GQA

_EAGLE_3_TAPS = 3
"""EAGLE-3 fuses a low, a middle and a high layer's states (Li et al. 2025, arXiv:2503.01840)."""
_BLOCK_DRAFTERS = ("dflash", "dspark", "xpress")
"""The last two add small heads to the first, which are not counted."""
_BIASES = ("bias", "qkv_bias")
_TAPPED_LAYERS = ("eagle_aux_hidden_state_layer_ids", "aux_hidden_state_layer_ids", "target_layer_ids")
_SETTINGS = (
    *_TAPPED_LAYERS,
    *("norm_before_residual", "norm_before_fc", "fc_norm", "norm_output"),
    "num_aux_hidden_states",
    "num_target_layers",
    "vocab_size",
    "draft_vocab_size",
    "block_size",
    "target_hidden_size",
    "max_window_layers",  # Left over from a Qwen target. Without a `sliding_window` it means nothing.
    *_BIASES,
)


@attrs.frozen(kw_only=True)
class Drafter:
    vocabulary: int
    """The rows of its output head."""
    parameters: int
    """Outside the layers: the matrix that fuses its inputs into one state, and the norms."""
    layer_parameters: int = 0
    caveat: str


def find_drafter(outer: Config, config: Config) -> Drafter | None:
    """The layouts are SpecForge's and, with the layer in `transformer_layer_config`, those of vLLM's speculators."""
    method = outer.text("speculators_model_type")
    # NVIDIA's Eagle, a `ForConditionalGeneration`, is a vision-language model.
    classes = [name for name in outer.items("architectures", str) or () if "ForConditionalGeneration" not in name]
    names = " ".join([*classes, method]).lower()
    if own := next((name for name in classes if re.search(r"(NextN|MTP|Assistant)(Model|ForCausalLM)?$", name)), None):
        advice = "import the model that it drafts for, and use `speculative : mtp`"
        raise LoadError(f"a {shown(own)} is only another model's layer for multi-token prediction", advice)
    drafts_blocks = any(name in names for name in _BLOCK_DRAFTERS) or outer.get("dflash_config") is not None
    if not drafts_blocks and "eagle" not in names:
        if method:
            raise LoadError(f"the drafter {shown(method)} (`speculators_model_type`) is not known", BY_HAND)
        if outer.get("draft_vocab_size") is None and not _is_first_eagle(outer):
            return None
    for key in _SETTINGS:
        config.get(key)
    hidden = config.size("hidden_size")
    target = outer.maybe("target_hidden_size") or hidden
    vocabulary = outer.maybe("draft_vocab_size") or config.size("vocab_size")
    if drafts_blocks:
        taps = _taps(outer) or config.depth
        caveat = "It drafts a whole block in one pass. A `draft` is priced at a pass a token, which is too slow."
        return Drafter(vocabulary=vocabulary, parameters=taps * target * hidden + 2 * hidden, caveat=caveat)
    caveat = f"An EAGLE head is better priced as `speculative : eagle {{ vocabulary = {vocabulary} }}`."
    if "eagle3" not in names and outer.get("draft_vocab_size") is None:
        return Drafter(vocabulary=vocabulary, parameters=2 * hidden * hidden, caveat=caveat)
    # The first layer's queries, keys and values read the token's embedding beside the state, which has its own norm.
    widened = hidden * _projected(config)
    if "kv_lora_rank" in config.defaults:  # Engines give it no experts, whatever it keeps of its target's config.
        config.values = {**config.values, "first_k_dense_replace": config.depth}
    fuses = outer.section("eagle_config").get("use_aux_hidden_state") is not False
    return Drafter(
        vocabulary=vocabulary,
        parameters=fuses * (_taps(outer) or _EAGLE_3_TAPS) * target * hidden + hidden,
        layer_parameters=widened // config.depth + hidden,
        caveat=caveat,
    )


def _projected(config: Config) -> int:
    """The outputs of the matrices that read an attention layer's input."""
    if "kv_lora_rank" in config.defaults:
        rank = config.size("kv_lora_rank")
        heads, rope = config.size("num_attention_heads"), config.size("qk_rope_head_dim", minimum=0)
        return (config.maybe("q_lora_rank") or heads * (config.size("qk_nope_head_dim") + rope)) + rank + rope
    heads, kv_heads, head_dim = (read(GQA.fields[name], config) or 0 for name in ("heads", "kv_heads", "head_dim"))
    return (heads + 2 * kv_heads) * head_dim


def _is_first_eagle(outer: Config) -> bool:
    """Those heads have their target's class. Only their single layer and a key for their biases tell them apart."""
    has_one_layer = outer.get("model_type") in ("llama", "qwen2") and outer.get("num_hidden_layers") == 1
    return has_one_layer and any(key in outer.values for key in _BIASES)


def _taps(outer: Config) -> int | None:
    """How many of the target's layers it reads, if the config says."""
    holders = (outer, outer.section("eagle_config"), outer.section("dflash_config"))
    listed = (holder.items(key, int) for holder in holders for key in _TAPPED_LAYERS)
    return outer.maybe("num_aux_hidden_states") or len(next(filter(None, listed), ())) or None
