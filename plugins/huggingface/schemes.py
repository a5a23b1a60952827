"""Reads each method's `quantization_config` into number formats and the modules that have them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import attrs

from infer.plugin import LoadError
from infer.plugins.huggingface.config import BY_HAND, Config, shown
from infer.plugins.huggingface.stored import (
    ADVICE,
    BF16,
    EVERY_LAYER,
    FP8,
    INT4,
    INT8,
    MXFP4,
    MXFP8,
    NVFP4,
    Rule,
    Stored,
    chosen,
    group_size,
    integers,
    unknown,
)


def rules(block: Config) -> list[Rule]:
    method = block.text("quant_method").lower() or next((_UNNAMED[key] for key in _UNNAMED if key in block.values), "")
    if not method:
        raise LoadError("the checkpoint's quantization settings name no `quant_method`", ADVICE)
    if method not in _METHODS:
        known = f"known are {', '.join(_METHODS)}"
        raise LoadError(f"the `{block.name('quant_method')}` {shown(method)} is not known", f"{ADVICE}; {known}")
    return [*_beside_experts(block.section("linear_fp8_config")), (_excluded(block), BF16), *_METHODS[method](block)]


def _excluded(block: Config) -> list[str]:
    return [name for key in _EXCLUSIONS for name in block.items(key, str) or ()]


def _beside_experts(linear: Config) -> Iterator[Rule]:
    """With this section, SGLang loads all but the routed experts in fp8, whatever the block names or excludes."""
    if linear.get("ignored_layers"):
        raise unknown(linear, "ignored_layers")
    if linear.values:
        yield [r"re:model\.layers(?!.*\.experts\b)"], chosen(linear, "quant_method", {"fp8": FP8})


def _by_module(formats: dict[str, Stored]) -> Iterator[Rule]:
    modules = defaultdict(list)
    for name, stored in formats.items():
        modules[stored].append(name)
    yield from ((names, stored) for stored, names in modules.items())


def _fp8(block: Config) -> Iterator[Rule]:
    yield EVERY_LAYER, MXFP8 if block.get("weight_block_size") == [1, 32] else FP8


def _packed(block: Config) -> Iterator[Rule]:
    """AWQ and GPTQ. Both store zero points, even symmetric ones. A pattern in `dynamic` overrides the block's keys."""

    def stored(of: Config) -> Stored:
        return integers(of.size("bits", minimum=2, maximum=8), group_size(of), zero_points=True)

    block = attrs.evolve(block, aliases={"bits": ("w_bit",), "group_size": ("q_group_size",)})
    dynamic = block.section("dynamic")
    if not block.flag("lm_head"):
        yield ["lm_head"], BF16  # Even where `dynamic` names it, as in Qwen's own checkpoints.
    for pattern in dynamic.values:
        own = BF16 if pattern.startswith("-:") else stored(_overriding(block, dynamic.section(pattern)))
        yield [f"re:{pattern.removeprefix('-:').removeprefix('+:')}"], own
    modules = _names(block, "modules_in_block_to_quantize") or EVERY_LAYER
    yield modules + ["lm_head"] * block.flag("lm_head"), stored(block)


def _awq(block: Config) -> Iterator[Rule]:
    """It leaves out a module whose name only contains a word of its list, as `self_attn` does `attn`."""
    words = [word for word in block.items("modules_to_not_convert", str) or () if word.isidentifier()]
    yield [f"*{word}*" for word in words if word != "gate"], BF16  # That is a router, and not `gate_proj`.
    yield from _packed(block)


def _overriding(block: Config, override: Config) -> Config:
    return attrs.evolve(override, defaults=block.values)


def _names(block: Config, key: str) -> list[str]:
    """Modules in a list, in a list of lists, or between commas."""
    stated = block.get(key) or []
    entries = stated.split(",") if isinstance(stated, str) else stated if isinstance(stated, list) else [stated]
    names = [name for entry in entries for name in (entry if isinstance(entry, list) else [entry])]
    if not all(isinstance(name, str) for name in names):
        raise block.wrong(key, "a list of modules' names")
    return [name.strip() for name in names]


def _auto_round(block: Config) -> Iterator[Rule]:
    """Integers are packed as GPTQ or AWQ packs them. A module's `extra_config` overrides the block's keys."""

    def stored(of: Config) -> Stored:
        bits, data_type = of.size("bits", minimum=2, maximum=32), of.text("data_type") or "int"
        if bits >= 16:
            return BF16
        # A type may go on with its width, its exponent's bits or its rounding, as in `mx_fp4e2m1` or `mx_fp_rceil`.
        floats = {("mx_fp", 4): MXFP4, ("nv_fp", 4): NVFP4, ("mx_fp", 8): MXFP8, ("fp", 8): FP8}
        found = next(
            (own for (name, width), own in floats.items() if data_type.startswith(name) and bits == width), None
        )
        if data_type == "int":
            found = integers(bits, group_size(of), zero_points=True)
        if found is None:
            raise unknown(of, "data_type")
        family = "int" if "int" in (of.text("act_data_type") or data_type) else "fp"
        return _with_activations(found, f"{family}{of.maybe('act_bits') or 16}")

    extra = block.section("extra_config")
    overrides = {name: stored(_overriding(block, extra.section(name))) for name in extra.values}
    expressions = {name: own for name, own in overrides.items() if re.search(r"[*+?^$()\[\]{}|\\]", name)}
    yield from _by_module({name: own for name, own in overrides.items() if name not in expressions})
    yield from _by_module({f"re:.*{name.removeprefix('.*')}": own for name, own in expressions.items()})
    blocks = _names(block, "block_name_to_quantize") or _names(block, "to_quant_block_names")
    yield blocks if blocks and all(name[-1:].isdigit() for name in blocks) else EVERY_LAYER, stored(block)


def _mlx(block: Config) -> Iterator[Rule]:
    """Only weights are quantized, the head's and the embedding's too. A group has a 16-bit scale and a 16-bit bias."""

    def stored(of: Config) -> Stored:
        if of.text("mode") not in ("", "affine"):
            return chosen(of, "mode", {"mxfp4": MXFP4, "nvfp4": NVFP4, "mxfp8": MXFP8}).computed_in("bf16")
        return attrs.evolve(integers(of.size("bits", 2, 8), of.maybe("group_size") or 64, False), scale_bits=32)

    overrides = {name: value for name, value in block.values.items() if value is False or isinstance(value, dict)}
    yield from _by_module({name: stored(block.section(name)) if value else BF16 for name, value in overrides.items()})
    yield [*EVERY_LAYER, "lm_head", "Embedding"], stored(block)


def _bitsandbytes(block: Config) -> Iterator[Rule]:
    # Blocks of 64 have a 32-bit scale, or an 8-bit one that is itself quantized (Dettmers et al. 2023, QLoRA).
    scale_bits = 8.125 if block.flag("bnb_4bit_use_double_quant") else 32
    is_narrow = block.flag("load_in_4bit") or block.flag("_load_in_4bit")  # Some releases save only the second.
    yield EVERY_LAYER, attrs.evolve(INT4, group=64, scale_bits=scale_bits) if is_narrow else INT8


def _compressed_tensors(block: Config) -> Iterator[Rule]:
    if block.section("sparsity_config").text("format") not in ("", "dense"):
        raise unknown(block.section("sparsity_config"), "format")
    if block.get("moe_sparsity_config"):
        raise LoadError(f"`{block.name('moe_sparsity_config')}` prunes each layer's experts, and is not read", BY_HAND)
    groups = [block.section("config_groups").section(name) for name in block.section("config_groups").values]
    if not groups and not block.get("kv_cache_scheme"):
        raise block.wrong("config_groups", "an object with at least one group of formats")
    # A group that names modules wins over one for every `Linear`. One without weights quantizes only activations.
    for group in sorted(groups, key=lambda group: "Linear" in (group.items("targets", str) or ())):
        if group.values.get("weights", ...) is not None:
            stored = _with_activations(_tensor_format(group.section("weights")), _tensor_inputs(group))
            if (targets := group.items("targets", str)) is None:
                raise group.wrong("targets", "a list of the modules that have this format")
            yield targets, stored


def _tensor_format(weights: Config) -> Stored:
    bits, group = weights.size("num_bits", minimum=2, maximum=8), group_size(weights)
    if _tensor_type(weights) == "int":
        return integers(bits, group, zero_points=weights.get("symmetric") is False)
    if bits == 8:
        return MXFP8 if group == 32 else FP8
    if bits == 4 and group in (16, 32):
        return NVFP4 if group == 16 else MXFP4
    raise unknown(weights, "group_size" if bits == 4 else "num_bits")


def _tensor_type(tensor: Config) -> str:
    """The library's default is an integer, and it takes either case."""
    if (found := tensor.text("type").lower() or "int") not in ("int", "float"):
        raise unknown(tensor, "type")
    return found


def _tensor_inputs(group: Config) -> str:
    inputs = group.section("input_activations")
    family = _tensor_type(inputs if inputs.text("type") else group.section("weights"))
    return f"{'int' if family == 'int' else 'fp'}{inputs.maybe('num_bits') or 16}"


def _with_activations(weights: Stored, activations: str) -> Stored:
    """A GEMM runs in the format of its activations. No catalogue's chip multiplies 4-bit integers."""
    if activations == "fp4" and weights.name in ("nvfp4", "mxfp4"):
        return weights
    return weights.computed_in(activations if activations in ("fp8", "int8") else "bf16")


_AWQ = attrs.evolve(INT4, scale_bits=16)
_ALGORITHMS = {
    **dict.fromkeys(("FP8", "FP8_PB_WO", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_BLOCK_SCALES"), FP8),
    **dict.fromkeys(("NVFP4", "NVFP4_AWQ"), NVFP4),
    **dict.fromkeys(("W4A16_AWQ", "INT4_AWQ"), _AWQ),
    **dict.fromkeys(("W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8"), MXFP4.computed_in("fp8")),
    "MXFP4": MXFP4,
    "MXFP8": MXFP8,
    "W4A16_MXFP4": MXFP4.computed_in("bf16"),
    "W4A16_NVFP4": NVFP4.computed_in("bf16"),
    "W4A8_AWQ": _AWQ.computed_in("fp8"),
    "W4A8_NVFP4_FP8": NVFP4.computed_in("fp8"),
    "INT8_PB_WO": integers(8, 128, zero_points=False),
    "W8A16": INT8.computed_in("bf16"),
    "W8A8_SQ_PER_CHANNEL": INT8,
}


def _algorithm(of: Config, key: str = "quant_algo") -> Stored:
    if (stored := _ALGORITHMS.get(of.text(key).upper())) is None:  # ModelOpt writes some in lower case.
        raise unknown(of, key)
    return attrs.evolve(stored, group=group_size(of) or stored.group) if stored.scale_bits else stored


def converted(block: Config) -> list[Rule]:
    """The modules that ModelOpt names one by one, or else the experts, where it gives them a format of their own."""
    layers = block.section("quantized_layers")
    found = list(_by_module({name: _algorithm(layers.section(name)) for name in layers.values}))
    return found or ([(["experts"], _algorithm(block, "moe_quant_algo"))] if block.get("moe_quant_algo") else [])


def _modelopt(block: Config) -> Iterator[Rule]:
    yield from (named := converted(block))
    if block.text("quant_algo") == "MIXED_PRECISION" and named:
        return
    if block.get("quant_algo") is not None or not block.get("kv_cache_quant_algo"):
        stored, groups = _algorithm(block), block.section("config_groups")
        # It calls weight-only NVFP4 by the same name. Only the groups show that the activations stay in 16 bits.
        inputs = [groups.section(name).get("input_activations") for name in groups.values]
        modules = EVERY_LAYER + ["lm_head"] * _lists_no_head(block)
        yield modules, stored.computed_in("bf16") if stored == NVFP4 and inputs and not any(inputs) else stored


def _lists_no_head(block: Config) -> bool:
    """ModelOpt lists every module that stays in 16 bits. Releases that wrote no list never quantized the head.

    A wrapped model's head may be listed under any parent, as in `*.lm_head`.
    """
    excluded = _excluded(block)
    return bool(excluded) and not any("lm_head" in name or "output_layer" in name for name in excluded)


def _w4afp8(block: Config) -> Iterator[Rule]:
    yield ["experts"], integers(4, group_size(block) or 128, zero_points=False).computed_in("fp8")
    yield EVERY_LAYER, FP8


def _mxfp4(block: Config) -> Iterator[Rule]:
    if block.get("fp8_channelwise_layers"):  # Written for one vendor's chips, whose dense layers are in 4 bits too.
        raise unknown(block, "fp8_channelwise_layers")
    yield ["experts"], MXFP4


def _quark(block: Config) -> Iterator[Rule]:
    def stored(of: Config) -> Stored:
        if "weight" in of.values and of.get("weight") is None:  # Only the KV cache is quantized.
            return BF16
        weight = _narrowest_stage(of, "weight")
        packed = integers(4, group_size(weight), zero_points=True)
        fp4 = NVFP4 if group_size(weight) == 16 else MXFP4
        known = dict.fromkeys(("fp8_e4m3", "fp8_e5m2"), MXFP8 if group_size(weight) == 32 else FP8)
        found = chosen(weight, "dtype", known | {"fp4": fp4, "int8": INT8, "int4": packed, "uint4": packed})
        return _with_activations(found, _narrowest_stage(of, "input_tensors").text("dtype").partition("_")[0])

    for overrides in map(block.section, ("layer_quant_config", "layer_type_quant_config")):
        yield from (([pattern], stored(overrides.section(pattern))) for pattern in overrides.values)
    yield EVERY_LAYER, stored(block.section("global_quant_config"))


def _narrowest_stage(of: Config, key: str) -> Config:
    """Quark lists two stages where it quantizes the scales too (NVFP4), or goes through fp8 to int4."""
    stages = of.get(key)
    if not isinstance(stages, list) or not stages:
        return of.section(key)
    each = [Config({key: stage}, path=of.path).section(key) for stage in stages]
    return next((stage for stage in each if stage.text("dtype").endswith(("fp4", "int4"))), each[0])


_EXCLUSIONS = (
    "modules_to_not_convert",
    "ignore",
    "ignored_layers",
    "exclude",
    "exclude_modules",
    "llm_int8_skip_modules",
)
_METHODS: dict[str, Callable[[Config], Iterator[Rule]]] = {
    **dict.fromkeys(("auto-round", "auto_round", "intel/auto-round"), _auto_round),
    "awq": _awq,
    "bitsandbytes": _bitsandbytes,
    **dict.fromkeys(("compressed-tensors", "compressed_tensors"), _compressed_tensors),
    "fbgemm_fp8": _fp8,
    "fp8": _fp8,
    "gptq": _packed,
    "mistral": lambda block: iter([(EVERY_LAYER, chosen(block, "qformat_weight", {"fp8_e4m3": FP8}))]),
    "mlx": _mlx,
    **dict.fromkeys(("modelopt", "modelopt_fp4", "modelopt_fp8", "modelopt_mixed"), _modelopt),
    "mxfp4": _mxfp4,
    "mxfp8": lambda _: iter([(EVERY_LAYER, MXFP8)]),
    "quark": _quark,
    "w4afp8": _w4afp8,
}
_UNNAMED = {
    "quant_algo": "modelopt",
    "qformat_weight": "mistral",
    **dict.fromkeys(("desc_act", "damp_percent", "sym"), "gptq"),
    **dict.fromkeys(("w_bit", "zero_point"), "awq"),
    **dict.fromkeys(("load_in_4bit", "load_in_8bit"), "bitsandbytes"),
    "bits": "mlx",
}
"""The tools that state no `quant_method`, by a key that they do state. The first that is there decides."""
