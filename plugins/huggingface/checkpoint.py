"""The members of a model's `checkpoint` block: one format for each role."""

import json
import re
from collections import defaultdict
from typing import Any

import attrs

from infer.plugin import LoadError
from infer.plugins.huggingface.config import Config, shown
from infer.plugins.huggingface.description import Family
from infer.plugins.huggingface.files import QUANTIZATION
from infer.plugins.huggingface.modules import Matrix, Patterns, matrices
from infer.plugins.huggingface.schemes import converted, rules
from infer.plugins.huggingface.stack import Layer
from infer.plugins.huggingface.stored import ADVICE, BF16, CATALOGUE, FP8, MXFP4, Rule, Stored, chosen

EXPERT_KEYS = ("expert_dtype", "store_dtype", "routed_experts_quant_method")
"""Makers' names for the format of an 8-bit checkpoint's routed experts."""
_EXPERT_TYPES = {"fp4": MXFP4, "mxfp4": MXFP4, "fp8": FP8}
_EMBEDDING = Matrix(("model.embed_tokens", "model.embeddings", "embed"), "embedding", 1)
_EMBEDDING_CLASS = re.compile(r"^(\w+Word|VocabParallel)?Embedding$")


def checkpoint(
    config: Config, sibling: dict[str, Any] | None, layers: list[Layer], family: Family, model_type: str = ""
) -> list[str]:
    stated = _rules(config, sibling)
    if model_type == "kimi_k3":  # Its config quantizes no activations, and engines do (vLLM's models/config.py).
        stated = [(names, MXFP4 if stored == MXFP4.computed_in("bf16") else stored) for names, stored in stated]
    found = _formats(stated, layers, family) | {"embedding": _written(_embedding(stated))}
    if config.flag("tie_word_embeddings"):
        found["head"] = found["embedding"]
    weights = found.get("weights", "")
    # Leave out what the block's defaults say already.
    defaults = {
        "weights": " = bf16",
        "attention": weights or " = bf16",
        "experts": weights or " = bf16",
        "head": " = bf16",
        "embedding": " = bf16",
    }
    return [role + found[role] for role, default in defaults.items() if found.get(role, default) != default]


def scale_block(config: Config, sibling: dict[str, Any] | None) -> int:
    """The side of the square blocks that share an fp8 scale, or 1. ModelOpt's algorithms have blocks of 128."""
    if side_of_mistral := config.section("quantization").maybe("block_size_out"):
        return side_of_mistral
    text = json.dumps([config.get("quantization_config"), config.get("compression_config"), sibling])
    side = re.search(r'"(?:weight_block_size|block_structure|block_size|group_size)": [\["]([1-9]\d{0,3})\D', text)
    return int(side[1]) if side else 128 if re.search("FP8_PB_WO|FP8_BLOCK_SCALES|w4afp8", text, re.I) else 1


def _rules(config: Config, sibling: dict[str, Any] | None) -> list[Rule]:
    keys = ["quantization_config", "compression_config"]
    # MLX's own block comes first, since a converted model may still have its source's.
    keys.insert(0 if config.section("quantization").get("bits") else len(keys), "quantization")
    blocks = [config.section(key) for key in keys]
    beside = Config(sibling or {}, path=f"{QUANTIZATION}: ")
    blocks += [beside.section("quantization"), beside]
    block = next((block for block in blocks if block.values), None)
    if block is None:
        for key in ("torch_dtype", "dtype"):
            if re.match(r"float[48]|u?int", str(config.get(key))):
                raise LoadError(f"`{key}` is {shown(config.get(key))}, but there is no `quantization_config`", ADVICE)
        return []
    is_native, inherited = block.text("quant_method") in ("fp8", "mxfp8"), _experts(config, "expert_dtype")
    experts = inherited * is_native + [rule for key in EXPERT_KEYS for rule in _experts(block, key)]
    changed = next(filter(None, map(converted, blocks)), None) if is_native or inherited else None
    if changed:
        # ModelOpt converted some modules of an 8-bit checkpoint. Those that it ignores keep their format.
        native = {key: value for key, value in block.values.items() if key not in ("ignore", "exclude_modules")}
        method = "mxfp8" if block.text("quant_method") == "mxfp8" else "fp8"
        block, experts = Config(native | {"quant_method": method}, path=block.path), changed + inherited + experts
    elif is_native and (newer := next((own for own in blocks[-2:] if "4" in own.text("quant_algo")), None)):
        block, experts = newer, []  # A conversion to 4 bits has kept its source's block in the config.
    kept, *quantized = rules(block)
    # Another tool leaves its source's `expert_dtype` in the config, and vLLM reads that only beside `fp8`.
    return [kept, *experts, *quantized, *inherited]


def _experts(holder: Config, key: str) -> list[Rule]:
    return [(["experts"], chosen(holder, key, _EXPERT_TYPES))] if holder.text(key) else []


def _formats(found: list[Rule], layers: list[Layer], family: Family) -> dict[str, str]:
    if not found:
        return {}
    matchers = [(Patterns(patterns), stored) for patterns, stored in found if patterns]
    sizes: dict[str, dict[Stored, float]] = defaultdict(lambda: defaultdict(float))
    every, is_covered = list(matrices(layers, family)), True
    for matrix in every:
        stored = next((stored for patterns, stored in matchers if patterns.match(matrix)), None)
        is_covered &= stored is not None or matrix.role == "head"
        sizes[matrix.role][stored or BF16] += matrix.size
    for patterns, stored in () if is_covered else matchers:
        # The rule may mean the matrices that have none, under names that are not known here.
        if stored != BF16 and patterns.major and not any(map(patterns.match, every)):
            raise LoadError(f"{shown(patterns.major[0])} is {stored.name}, and names no known module", ADVICE)
    return {role: _blend(mix) for role, mix in sizes.items()}


def _embedding(found: list[Rule]) -> Stored:
    """Only a pattern that names it counts, since tools apply a wider one such as `*` to linear layers alone."""
    for patterns, stored in found:
        named = [_EMBEDDING_CLASS.sub("embed_tokens", pattern) for pattern in patterns if "embed" in pattern.lower()]
        if Patterns(named).match(_EMBEDDING):
            return stored
    return BF16


def _blend(sizes: dict[Stored, float]) -> str:
    """The commonest format, with the mean width of them all."""
    main = max(sizes, key=lambda stored: sizes[stored])
    if len(sizes) == 1:
        return _written(main)
    total = sum(sizes.values())
    mean = sum(size * (stored.bits + stored.scale_bits / stored.group) for stored, size in sizes.items()) / total
    mix = ", ".join(f"{size / total:.0%} {stored.name}" for stored, size in sizes.items())
    return _written(attrs.evolve(main, bits=round(mean - main.scale_bits / main.group, 2))) + f"  # About {mix}."


def _written(stored: Stored) -> str:
    usual = CATALOGUE[stored.name]
    changes = [
        f"{name} = {getattr(stored, name):.10g}"
        for name in ("bits", "group", "scale_bits")
        if getattr(stored, name) != getattr(usual, name)
    ]
    if stored.arithmetic != usual.arithmetic:
        changes.append(f"arithmetic = {stored.arithmetic}")
    return f" : {stored.name} {{ {', '.join(changes)} }}" if changes else f" = {stored.name}"
