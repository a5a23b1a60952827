"""Chips, formats and techniques that an engine has no kernels for."""

from collections.abc import Iterator

from infer.compiler.intervals.setups import halves_of, has_field, pools_of
from infer.compiler.search.refusals.conditions import (
    Departure,
    Rule,
    all_of,
    has_drafter,
    is_of_family,
    leaves_a_rest,
    listed_name,
    numbers_at,
    term_at,
    text_at,
    words_at,
)
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Term, apply

_FP8_ONLY = "the engine keeps this model's KV cache only in fp8: set `quantization.kv_cache = fp8`"
_GGUF = {"int8": "q8_0", "int4": "q4_0"}
_SUPER_BLOCK = 256.0


def stand_in(format: str | None, engine: Node) -> str | None:
    """GGUF's format of the same integers, where the engine loads only that. Its smaller groups take more scales."""
    offered, nearest = words_at(engine, "weight_formats"), _GGUF.get(format or "")
    return nearest if nearest in offered and format not in offered else None


def needs_fp8_cache(deployment: Node) -> bool:
    """Whether it plans another KV cache than the only one that its engine has for compressed attention."""
    is_other = deployment.number("quantization.kv_cache.bits", 8) != 8
    is_needed = any(engine.at("needs_fp8_compressed_cache") for _, _, engine in pools_of(deployment))
    return is_needed and is_other and has_field(deployment, "attention.output_rank")


def of_chip(deployment: Node, at: str, chip: Node, engine: Node) -> Iterator[Rule]:
    software, offered = _software(chip), words_at(engine, "runs_on")
    yield (
        bool(software and offered) and software not in offered,
        f"the engine `{engine.label}` does not run on `{chip.label}`, whose `software` is {software}: choose another "
        f"`{at}engine` or `{at}chip`",
    )
    is_sparse = any(half.kind and half.kind.kind in ("sparse_mla", "compressed") for half in halves_of(deployment))
    yield (
        is_sparse and _is_among(chip, engine, "lacks_sparse_mla_on"),
        f"the engine has no kernels for this model's sparse attention on `{chip.label}`: choose another `{at}chip`",
    )


def of_formats(deployment: Node, chip: Node, engine: Node) -> Iterator[Rule]:
    formats = deployment.at("quantization")
    assert isinstance(formats, Node)
    # An export mends a format that was left unset, and the server then holds more than planned.
    yield "kv_cache" in formats.spans and needs_fp8_cache(deployment), _FP8_ONLY
    cache, offered = listed_name(formats.at("kv_cache")), words_at(engine, "cache_formats")
    is_the_models_own = cache == listed_name(formats.at("weights")) == "fp32"
    if cache and offered and cache not in offered and not is_the_models_own:
        yield True, f"the engine has no KV cache in {cache}: set `quantization.kv_cache` to one of {', '.join(offered)}"
    if cache == "nvfp4":
        yield (
            all_of(term_at(engine, "needs_native_nvfp4_cache"), apply("<=", term_at(chip, "compute.nvfp4"), 0.0)),
            "the engine has a KV cache in nvfp4 only on a chip that computes in it: set `quantization.kv_cache = fp8`",
        )
    is_latent = has_field(deployment, "attention.kv_rank")
    yield (
        all_of(term_at(engine, "needs_plain_latent_cache"), is_latent, cache in ("nvfp4", "int8", "int4")),
        f"the engine has no KV cache in {cache} for latent attention: set `quantization.kv_cache = fp8`",
    )
    is_special = is_latent or any(half.at("sinks") is True for half in halves_of(deployment))
    lacks_fp8 = all_of(_software(chip) == "cuda", apply("<=", term_at(chip, "compute.fp8"), 0.0))
    yield (
        all_of(term_at(engine, "needs_native_fp8_cache"), is_special, cache == "fp8", lacks_fp8),
        f"the engine has no KV cache in fp8 for this model's attention on `{chip.label}`: set "
        "`quantization.kv_cache = bf16`",
    )
    yield from _of_weights(deployment, formats, chip, engine)
    is_narrow = apply("<", term_at(formats, "state.bits"), 16.0)
    yield (
        all_of(term_at(engine, "needs_wide_state"), has_field(deployment, "attention.convolution"), is_narrow),
        "the engine keeps recurrent state in 16 or 32 bits: change `quantization.state`",
    )


def _of_weights(deployment: Node, formats: Node, chip: Node, engine: Node) -> Iterator[Rule]:
    used = {(listed_name(formats.at(role)), formats.at(f"{role}.arithmetic")) for role in _roles(deployment)}
    is_weight_only = formats.at("activations.arithmetic") in ("bf16", "fp16")  # It has such kernels for nvfp4.
    way_out = "choose other `quantization.weights`, or another `chip` or `engine`"
    for arithmetic in ("fp8",) if is_weight_only else ("fp8", "nvfp4"):
        lacks_it = apply("<=", term_at(chip, f"compute.{arithmetic}"), 0.0)
        yield (
            all_of(term_at(engine, "needs_native_weights"), any(own == arithmetic for _, own in used), lacks_it),
            f"the engine runs weights in {arithmetic} only on a chip that computes in it: {way_out}",
        )
    names, offered = {stand_in(name, engine) or name for name, _ in used if name}, words_at(engine, "weight_formats")
    for name in sorted(names.difference(offered)) if offered else ():
        yield (
            True,
            f"the engine `{engine.label}` loads no weights in {name}: choose another `engine`, or set "
            f"`quantization.weights` to one of {', '.join(offered)}",
        )
    yield (
        "mxfp4" in names and _is_among(chip, engine, "lacks_mxfp4_on"),
        f"the engine has no kernels for weights in mxfp4 on `{chip.label}`: {way_out}",
    )
    if has_field(deployment, "ffn.experts") and (experts := listed_name(formats.at("experts"))) in ("fp8", "nvfp4"):
        yield (
            _is_among(chip, engine, f"lacks_{experts}_experts_on"),
            f"the engine has no kernels for experts in {experts} on `{chip.label}`: {way_out}",
        )
    yield (
        ("int8", "int8") in used and not is_weight_only and _is_among(chip, engine, "lacks_int8_on"),
        f"the engine does not multiply in int8 on `{chip.label}`: set `quantization.activations = bf16`, or {way_out}",
    )


def of_stand_ins(deployment: Node, engine: Node) -> Iterator[Departure]:
    """Formats that an export replaces with the engine's own."""
    yield Departure(needs_fp8_cache(deployment), _FP8_ONLY, "quantization.kv_cache", "fp8")
    for role in _roles(deployment):
        format = listed_name(deployment.at(field := f"quantization.{role}"))
        is_own = role == "weights" or format != listed_name(deployment.at("quantization.weights"))
        if is_own and (nearest := stand_in(format, engine)):
            yield Departure(
                True,
                f"the engine loads {format} as GGUF's {nearest}, which takes up to a tenth more memory than the "
                f"figures do: set `{field} = {nearest}`",
                field,
                nearest,
            )


def of_super_blocks(deployment: Node, engine: Node) -> Iterator[Departure]:
    """A K-quant needs rows of whole blocks. Other matrices get a wider format (`tensor_type_fallback`)."""
    for layers in deployment.children("model.layers"):
        field = "quantization.experts" if layers.at("ffn.experts") else "quantization.weights"
        format = listed_name(deployment.at(field))
        if format in words_at(engine, "weight_formats") and deployment.number(f"{field}.group", 1) == _SUPER_BLOCK:
            for row in filter(None, (term_at(deployment, "model.hidden"), term_at(layers, "ffn.width"))):
                yield Departure(
                    leaves_a_rest(row, _SUPER_BLOCK),
                    f"some matrices have rows that are no multiple of 256, and a file in {format} keeps those up to 2 "
                    f"bits wider than the figures do: check its size, or choose a wider `{field}`",
                    field,
                )


def of_techniques(deployment: Node, at: str, engine: Node) -> Iterator[Rule]:
    has_pools = deployment.at("serve.prefill") is not None
    is_deterministic = deployment.at("deterministic") is not None
    for field, is_on, what, way_out in (
        ("lacks_determinism_for", is_deterministic, "batch-invariant kernels", "remove `deterministic`"),
        ("lacks_lora_for", _is_above(deployment, "lora.adapters"), "LoRA adapters", "remove `lora`"),
        ("lacks_overlap_for", _is_above(engine, "overlap"), "two-batch overlap", f"set `{at}engine.overlap` to 0"),
        ("lacks_drafters_for", has_drafter(deployment), "drafter but MTP layers", "use `speculative : mtp`"),
        (
            "lacks_eagle_in_pipelines_for",
            all_of(_has_eagle(deployment), _is_above(deployment, f"{at}shard.pipeline", 1.0)),
            "EAGLE head in a pipeline",
            f"set `{at}shard.pipeline` to 1",
        ),
        (
            "lacks_context_in_pools_for",
            has_pools and _is_above(deployment, f"{at}shard.context", 1.0),
            "decode context parallelism in separate pools",
            f"set `{at}shard.context` to 1",
        ),
    ):
        if is_on is not False and is_of_family(deployment, engine, field):
            yield is_on, f"for this model the engine has no {what}: {way_out}, or choose another `{at}engine`"
    yield (
        all_of(term_at(engine, "lacks_determinism"), is_deterministic),
        "the engine has no batch-invariant kernels: remove `deterministic`, or choose another `engine`",
    )
    if deployment.at("lora") is not None and (ranks := numbers_at(engine, "lora_ranks")):
        differs = (apply("!=", term_at(deployment, "lora.rank"), rank) for rank in ranks)
        yield (
            all_of(_is_above(deployment, "lora.adapters"), *differs),
            f"the engine makes room for adapters only at ranks of {', '.join(f'{rank:.0f}' for rank in ranks)}: "
            "raise `lora.rank` to one of them",
        )


def _has_eagle(deployment: Node) -> Term:
    drafter = deployment.at("speculative")
    is_eagle = isinstance(drafter, Node) and drafter.kind is not None and drafter.kind.kind == "eagle"
    return is_eagle and has_drafter(deployment)


def _is_above(block: Node, path: str, least: float = 0.0) -> Term:
    return apply(">", term_at(block, path), least)


def _roles(deployment: Node) -> tuple[str, ...]:
    return ("weights", "attention", "experts") if has_field(deployment, "ffn.experts") else ("weights", "attention")


def _software(chip: Node) -> str:
    return "rocm" if chip.at("runs_rocm") else text_at(chip, "software")


def _is_among(chip: Node, engine: Node, field: str) -> bool:
    return not {*chip.lineage, _software(chip)}.isdisjoint(words_at(engine, field))
