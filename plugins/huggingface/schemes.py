"""Reads each method's `quantization_config` into number formats and the modules that have them."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import attrs

from infer.plugin import LoadError
from infer.plugins.huggingface.config import Config, shown

_ADVICE = "import the unquantized model, and state the formats in the deployment's `quantization`"


@attrs.frozen
class Stored:
    """A format of the catalogue, as one checkpoint varies it."""

    name: str
    bits: float
    group: int = 1
    scale_bits: float = 0
    weights_only: bool = False
    """Weight-only quantization: activations and GEMMs stay in 16 bits."""


BF16, FP8, INT8 = Stored("bf16", 16), Stored("fp8", 8), Stored("int8", 8)
INT4, NVFP4, MXFP4 = Stored("int4", 4, 128, 20, weights_only=True), Stored("nvfp4", 4, 16, 8), Stored("mxfp4", 4, 32, 8)
CATALOGUE = {stored.name: stored for stored in (BF16, FP8, INT8, INT4, NVFP4, MXFP4)}

EVERY_LAYER = ["layers"]
Rule = tuple[list[str], Stored]
"""Patterns of module names, and the format of those modules. The first rule that matches a module holds."""


def rules(block: Config) -> list[Rule]:
    method = block.text("quant_method").lower() or ("modelopt" if block.get("quant_algo") else "")
    if method not in _METHODS:
        known = f"known are {', '.join(_METHODS)}"
        raise LoadError(f"the `{block.name('quant_method')}` {shown(method)} is not known", f"{_ADVICE}; {known}")
    kept = [name for key in _EXCLUSIONS for name in block.items(key, str) or ()]
    return [(kept, BF16), *_METHODS[method](block)]


def _unknown(block: Config, key: str) -> LoadError:
    return LoadError(f"`{block.name(key)}` is {shown(block.get(key))}, which is not understood", _ADVICE)


def _integers(bits: int, group: int | None, zero_points: bool) -> Stored:
    """Each group has a 16-bit scale. Without groups there is one for a whole channel, which is next to nothing."""
    scale_bits = (16 + bits * zero_points) if group else 0
    return Stored("int8" if bits == 8 else "int4", bits, group or 1, scale_bits, weights_only=True)


def _group(block: Config) -> int | None:
    return None if block.get("group_size") == -1 else block.maybe("group_size")


def _fp8(block: Config) -> Iterator[Rule]:
    yield EVERY_LAYER, FP8


def _mxfp4(block: Config) -> Iterator[Rule]:
    yield ["experts"], MXFP4


def _packed(block: Config) -> Iterator[Rule]:
    """AWQ and GPTQ. Both store zero points, even symmetric ones."""
    overrides = block.section("dynamic")
    for pattern, override in overrides.values.items():
        if pattern.startswith("-:"):
            yield [f"re:{pattern[2:]}"], BF16
        elif override:
            raise _unknown(overrides, pattern)
    if block.get("modules_in_block_to_quantize"):
        raise _unknown(block, "modules_in_block_to_quantize")
    stored = _integers(block.size("bits", minimum=2, maximum=8), _group(block), zero_points=True)
    yield EVERY_LAYER + ["lm_head"] * block.flag("lm_head"), stored


def _bitsandbytes(block: Config) -> Iterator[Rule]:
    # Blocks of 64 have a 32-bit scale, or an 8-bit one that is itself quantized (Dettmers et al. 2023, QLoRA).
    scale_bits = 8.125 if block.flag("bnb_4bit_use_double_quant") else 32
    yield EVERY_LAYER, attrs.evolve(INT4, group=64, scale_bits=scale_bits) if block.flag("load_in_4bit") else INT8


def _compressed_tensors(block: Config) -> Iterator[Rule]:
    if block.section("sparsity_config").text("format") not in ("", "dense"):
        raise _unknown(block.section("sparsity_config"), "format")
    groups = [block.section("config_groups").section(name) for name in block.section("config_groups").values]
    if not groups:
        raise block.wrong("config_groups", "an object with the formats")
    # A group that names modules wins over one for every `Linear`.
    for group in sorted(groups, key=lambda group: "Linear" in (group.items("targets", str) or ())):
        targets = group.items("targets", str) or []
        stored = _tensor_format(group.section("weights"))
        weights_only = stored.name == "int4" or not group.get("input_activations")
        everything = [*EVERY_LAYER, "lm_head"] if "Linear" in targets else []
        yield targets + everything, attrs.evolve(stored, weights_only=weights_only)


def _tensor_format(weights: Config) -> Stored:
    bits, group = weights.size("num_bits", minimum=2, maximum=8), _group(weights)
    if weights.text("type") == "int":
        return _integers(bits, group, zero_points=weights.get("symmetric") is False)
    if bits == 8:
        return attrs.evolve(FP8, group=32, scale_bits=8) if group == 32 else FP8
    if bits == 4 and group in (16, 32):
        return NVFP4 if group == 16 else MXFP4
    raise _unknown(weights, "group_size" if bits == 4 else "num_bits")


_ALGORITHMS = {
    **dict.fromkeys(("FP8", "FP8_PB_WO", "FP8_PER_CHANNEL_PER_TOKEN"), FP8),
    **dict.fromkeys(("NVFP4", "NVFP4_AWQ"), NVFP4),
    **dict.fromkeys(("W4A16_AWQ", "W4A8_AWQ", "INT4_AWQ"), attrs.evolve(INT4, scale_bits=16)),
    "MXFP4": MXFP4,
    "W8A8_SQ_PER_CHANNEL": INT8,
}


def _modelopt(block: Config) -> Iterator[Rule]:
    def algorithm(of: Config) -> Stored:
        if of.text("quant_algo") not in _ALGORITHMS:
            raise _unknown(of, "quant_algo")
        stored = _ALGORITHMS[of.text("quant_algo")]
        return attrs.evolve(stored, group=_group(of) or stored.group) if stored.scale_bits else stored

    if block.text("quant_algo") == "MIXED_PRECISION" and block.section("quantized_layers").values:
        modules = defaultdict(list)
        for name in block.section("quantized_layers").values:
            modules[algorithm(block.section("quantized_layers").section(name))].append(name)
        yield from ((names, stored) for stored, names in modules.items())
    elif block.get("quant_algo") is not None or not block.get("kv_cache_quant_algo"):
        yield EVERY_LAYER, algorithm(block)


def _quark(block: Config) -> Iterator[Rule]:
    def stored(of: Config) -> Stored:
        known = {"fp4": MXFP4, "fp8_e4m3": FP8, "int8": INT8}
        if of.section("weight").text("dtype") not in known:
            raise _unknown(of.section("weight"), "dtype")
        return known[of.section("weight").text("dtype")]

    for pattern in block.section("layer_quant_config").values:
        yield [pattern], stored(block.section("layer_quant_config").section(pattern))
    yield EVERY_LAYER, stored(block.section("global_quant_config"))


_EXCLUSIONS = (
    "modules_to_not_convert",
    "ignore",
    "ignored_layers",
    "exclude",
    "exclude_modules",
    "llm_int8_skip_modules",
)
_METHODS: dict[str, Callable[[Config], Iterator[Rule]]] = {
    "awq": _packed,
    "bitsandbytes": _bitsandbytes,
    "compressed-tensors": _compressed_tensors,
    "fbgemm_fp8": _fp8,
    "fp8": _fp8,
    "gptq": _packed,
    "modelopt": _modelopt,
    "mxfp4": _mxfp4,
    "quark": _quark,
}
