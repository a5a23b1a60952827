"""NVIDIA's Llama-Nemotron, in which an architecture search has narrowed or dropped each sublayer."""

import math
from collections.abc import Iterator

from infer.plugins.huggingface.config import Config
from infer.plugins.huggingface.description import Family, PerLayer, Sublayer, when
from infer.plugins.huggingface.families.parts import BIASED_GQA, GATED

_WIDTH_MULTIPLE = 256


def _blocks(config: Config, side: str) -> Iterator[Config | None]:
    """One side of each layer, or None where it was dropped."""
    stated = config.get("block_configs")
    if not isinstance(stated, list) or len(stated) != config.depth or not all(type(it) is dict for it in stated):
        raise config.wrong("block_configs", f"a list with an object for each of the {config.depth} layers")
    for index, values in enumerate(stated):
        block = Config(values, path=f"block_configs.{index}.").section(side)
        for key in ("replace_with_linear", "sparsify", "num_sink_tokens"):
            if block.get(key):
                raise block.wrong(key, "off: no kind of layer describes it")
        yield None if block.flag("no_op") else block


def _attention(config: Config) -> list[Sublayer | None]:
    def sublayer(block: Config) -> Sublayer:
        heads, window = config.size("num_attention_heads"), block.maybe("window_length")
        if heads % block.size("n_heads_in_group"):
            raise block.wrong("n_heads_in_group", f"a divisor of the {heads} heads")
        kv_heads = heads // block.size("n_heads_in_group")
        label = f"kv_{kv_heads}" + (f"_window_{window}" if window else "")
        return BIASED_GQA.but(kv_heads=kv_heads, window=window).fill(config, label)

    return [sublayer(block) if block else None for block in _blocks(config, "attention")]


def _ffns(config: Config) -> list[Sublayer | None]:
    def sublayer(block: Config) -> Sublayer:
        """The width is 2/3 of `ffn_mult` times the hidden size, rounded up, as in the model's modeling_decilm.py."""
        width, factor = block.maybe("intermediate_size"), block.get("ffn_mult")
        if width is None:
            if type(factor) not in (int, float) or not 0 < factor < 1000:
                raise block.wrong("ffn_mult", "a number above zero")
            width = math.ceil(int(2 * factor * config.size("hidden_size") / 3) / _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE
        return GATED.but(width=width, bias=when("mlp_bias")).fill(config, f"ffn_{width}")

    return [sublayer(block) if block else None for block in _blocks(config, "ffn")]


FAMILIES = {
    "nemotron-nas": Family(
        attention=PerLayer(_attention), ffn=PerLayer(_ffns), ignored=("num_key_value_heads", "intermediate_size")
    )
}
