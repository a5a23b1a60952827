"""Drafters for speculative decoding, which read their target's hidden states and borrow its embedding."""

import attrs

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import read
from infer.plugins.huggingface.families.parts import GQA

_EAGLE_3_TAPS = 3
"""EAGLE-3 fuses a low, a middle and a high layer's states (Li et al. 2025, arXiv:2503.01840)."""
_SETTINGS = (
    "num_target_layers",
    "norm_before_residual",
    "vocab_size",
    "draft_vocab_size",
    "block_size",
    "target_hidden_size",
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
    names = " ".join([*(outer.items("architectures", str) or ()), outer.text("speculators_model_type")]).lower()
    is_dflash = "dflash" in names or outer.get("dflash_config") is not None
    if not is_dflash and "eagle" not in names and outer.get("draft_vocab_size") is None:
        return None
    for key in _SETTINGS:
        config.get(key)
    hidden = config.size("hidden_size")
    target = outer.maybe("target_hidden_size") or hidden
    vocabulary = outer.maybe("draft_vocab_size") or config.size("vocab_size")
    if is_dflash:
        taps = len(outer.section("dflash_config").items("target_layer_ids", int) or ()) or config.depth
        caveat = "DFlash drafts a whole block in one pass. A `draft` is priced at a pass a token, which is too slow."
        return Drafter(vocabulary=vocabulary, parameters=taps * target * hidden + 2 * hidden, caveat=caveat)
    caveat = f"An EAGLE head is better priced as `speculative : eagle {{ vocabulary = {vocabulary} }}`."
    if "eagle3" not in names and outer.get("draft_vocab_size") is None:
        return Drafter(vocabulary=vocabulary, parameters=2 * hidden * hidden, caveat=caveat)
    # Its queries, keys and values read the token's embedding beside the state, and the state has its own norm.
    heads, kv_heads, head_dim = (read(GQA.fields[name], config) or 0 for name in ("heads", "kv_heads", "head_dim"))
    return Drafter(
        vocabulary=vocabulary,
        parameters=_EAGLE_3_TAPS * target * hidden + hidden,
        layer_parameters=hidden * (heads + 2 * kv_heads) * head_dim + hidden,
        caveat=caveat,
    )
