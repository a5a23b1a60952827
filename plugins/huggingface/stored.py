"""The number formats of a checkpoint's weights, and the rules that give modules a format."""

import attrs

from infer.plugin import LoadError
from infer.plugins.huggingface.config import Config, shown

ADVICE = "import the unquantized model, and state the formats in the deployment's `quantization`"


@attrs.frozen
class Stored:
    """A format of the catalogue, as one checkpoint varies it."""

    name: str
    bits: float
    arithmetic: str
    """The format of its GEMMs, which is that of the activations where only the weights are narrower."""
    group: int = 1
    scale_bits: float = 0

    def computed_in(self, arithmetic: str) -> "Stored":
        return attrs.evolve(self, arithmetic=arithmetic)


BF16, FP8, INT8 = Stored("bf16", 16, "bf16"), Stored("fp8", 8, "fp8"), Stored("int8", 8, "int8")
INT4 = Stored("int4", 4, "bf16", 128, 20)
NVFP4, MXFP4 = Stored("nvfp4", 4, "nvfp4", 16, 8), Stored("mxfp4", 4, "mxfp4", 32, 8)
CATALOGUE = {stored.name: stored for stored in (BF16, FP8, INT8, INT4, NVFP4, MXFP4)}
MXFP8 = attrs.evolve(FP8, group=32, scale_bits=8)

EVERY_LAYER = ["layers"]
Rule = tuple[list[str], Stored]
"""Patterns of module names, and the format of those modules. The first rule that matches a module holds."""


def unknown(block: Config, key: str) -> LoadError:
    return LoadError(f"`{block.name(key)}` is {shown(block.get(key))}, which is not understood", ADVICE)


def chosen(block: Config, key: str, known: dict[str, Stored]) -> Stored:
    if block.text(key) not in known:
        raise unknown(block, key)
    return known[block.text(key)]


def integers(bits: int, group: int | None, zero_points: bool) -> Stored:
    """Each group has a 16-bit scale. Without groups there is one for a whole channel, which is next to nothing."""
    scale_bits = (16 + bits * zero_points) if group else 0
    return Stored("int8" if bits == 8 else "int4", bits, "bf16", group or 1, scale_bits)


def group_size(block: Config) -> int | None:
    return None if block.get("group_size") == -1 else block.maybe("group_size")
