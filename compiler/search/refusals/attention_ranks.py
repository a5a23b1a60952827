"""Where SGLang runs DP attention with the MoE all-to-all that is priced, and what it does elsewhere."""

import functools
from collections.abc import Iterator

from infer.compiler.intervals.setups import halves_of, has_field
from infer.compiler.search.refusals.conditions import (
    Departure,
    all_of,
    is_of_family,
    leaves_a_rest,
    listed_name,
    none_of,
    numbers_at,
    prefills,
    term_at,
    text_at,
)
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Term, apply

_PEAKS = {"bf16": "fp8", "fp8": "fp8", "nvfp4": "nvfp4", "mxfp4": "mxfp4"}
"""By the experts' format, the peak that marks a chip with a GEMM for it behind DeepEP (layers/moe/ep_moe/layer.py)."""
_LOW_LATENCY_WIDTHS = (2048.0, 2560.0, 3072.0, 3584.0, 4096.0, 5120.0, 6144.0, 7168.0, 8192.0)
_LOW_LATENCY_EXPERTS = 16.0
"""The tokens that the kernels in sgl-deep-ep 0.1.2 are built for: their widths, and the most experts that one picks."""
_PREFILL_WIDTH_STEP = 256.0
"""Its kernels for prefills move a token's 16-bit values with whole warps of 16 B each."""
_GATHERS = "gathers every token on every attention rank"


def of_attention_ranks(deployment: Node, at: str, chip: Node, engine: Node) -> Iterator[Departure]:
    if (has_ranks := _has_ranks(deployment, at, engine)) is False:
        return
    # Without expert parallelism, the figures too have every token on every chip.
    has_parts = all_of(has_ranks, apply(">", term_at(deployment, f"{at}shard.expert"), 1.0))
    for each in _without_all_to_all(deployment, at, chip, engine):
        yield each._replace(applies=all_of(has_parts, each.applies))
    # Its `moe_dense_tp_size` is 1 or all ranks. So are shared experts, whole behind an all-to-all as in the figures.
    blocks = [ffn for group in deployment.children("model.layers") if isinstance(ffn := group.at("ffn"), Node)]
    differs: Term = any(ffn.at("experts") is None for ffn in blocks)
    if not differs and any(ffn.at("shared_width") for ffn in blocks):
        differs = gathers_tokens(deployment, at, chip, engine)
    yield Departure(
        all_of(has_ranks, differs, apply(">", term_at(deployment, f"{at}shard.tensor"), 1.0)),
        "the engine does not split dense layers or shared experts among an attention rank's chips, as the figures "
        f"do: set `{at}shard.tensor` or `{at}shard.attention_data` to 1",
        f"{at}shard.tensor",
    )


def has_all_to_all(deployment: Node, at: str, chip: Node, engine: Node) -> Term:
    """Whether it is DeepEP's, or one that stands in for that."""
    if (has_ranks := _has_ranks(deployment, at, engine)) is False:
        return False
    return all_of(has_ranks, none_of(*(each.applies for each in _without_all_to_all(deployment, at, chip, engine))))


def gathers_tokens(deployment: Node, at: str, chip: Node, engine: Node) -> Term:
    return all_of(_has_ranks(deployment, at, engine), none_of(has_all_to_all(deployment, at, chip, engine)))


def _has_ranks(deployment: Node, at: str, engine: Node) -> Term:
    if not (text_at(engine, "deep_ep_ranks") and has_field(deployment, "ffn.experts")):
        return False
    return apply(">", term_at(deployment, f"{at}shard.attention_data"), 1.0)


def _without_all_to_all(deployment: Node, at: str, chip: Node, engine: Node) -> Iterator[Departure]:
    tensor, data, expert = (term_at(deployment, f"{at}shard.{way}") for way in ("tensor", "attention_data", "expert"))
    ranks, field = apply("*", tensor, data), f"{at}shard.attention_data"

    def lacks(applies: Term, where: str, way_out: str) -> Departure:
        problem = f"the engine has no all-to-all {where}, and {_GATHERS} instead"
        return Departure(applies, f"{problem}: {way_out}, or set `{at}shard.expert` to 1 to price that", field)

    if is_of_family(deployment, engine, "lacks_all_to_all_for"):
        yield lacks(True, "for this model", f"use `{at}shard.replicas` in place of `{field}`")
        return
    # With DeepEP or MoRI, SGLang raises `ep_size` to `tp_size` (`_a2a_ep_size` in arg_groups/overrides.py).
    yield Departure(
        apply("<", expert, ranks),
        f"the engine {_GATHERS}, where the figures are for an all-to-all: set `expert = tensor * attention_data` in "
        f"`{at}shard`, or `expert = 1` to price that",
        f"{at}shard.expert",
    )
    if chip.at("runs_rocm") or (software := text_at(chip, "software")) not in ("cuda", ""):
        return
    links, format = chip.children("link"), listed_name(deployment.at("quantization.experts"))
    span = term_at(chip, "link.nvlink.span")
    if any(link.at("topology") == "pcie" for link in links) or (software and not span):
        yield lacks(True, f"without NVLink, as on `{chip.label}`", f"set `{field}` to 1")
        return
    if span:  # DeepEP crosses the network only between groups of eight chips that have NVLink.
        yield lacks(all_of(apply("<", span, 8.0), apply(">", ranks, span)), "beyond NVLink here", f"lower `{field}`")
    has_no_gemm = format is not None and (
        format not in _PEAKS or all_of(software == "cuda", apply("<=", term_at(chip, f"compute.{_PEAKS[format]}"), 0.0))
    )
    yield lacks(has_no_gemm, f"for experts in this format on `{chip.label}`", f"set `{field}` to 1")
    if format != "nvfp4" or not prefills(deployment, at):  # Otherwise it is FlashInfer's.
        for is_odd in _odd_tokens(deployment, decodes=not at):
            yield lacks(is_odd, "for this model's hidden size or active experts", f"set `{field}` to 1")
    if not prefills(deployment, at):
        host = term_at(chip, "node_size")
        is_ragged = all_of(apply(">", ranks, host), leaves_a_rest(ranks, host))
        yield lacks(is_ragged, "among parts of several hosts", f"make `{field}` fill whole hosts")
    elif format == "nvfp4":  # DeepEP then takes no chunk of a prefill, and FlashInfer's all-to-all stays within NVLink.
        is_beyond = span and apply(">", ranks, span)
        yield lacks(is_beyond, "beyond NVLink for prefills with experts in nvfp4", f"lower `{field}`")
    else:
        sizes = numbers_at(engine, "deep_ep_ranks")
        yield lacks(
            none_of(*map(functools.partial(apply, "==", ranks), sizes)),
            f"for prefills on other than {', '.join(f'{size:.0f}' for size in sizes)} chips",
            f"change `{field}`",
        )


def _odd_tokens(deployment: Node, decodes: bool) -> Iterator[Term]:
    """SGLang pads no token for DeepEP, which stops at the first that it has no kernel for."""
    for half in (half for half in halves_of(deployment) if half.at("experts")):
        width = term_at(half, "latent") or term_at(deployment, "model.hidden")
        if decodes:
            yield all_of(*(apply("!=", width, built) for built in _LOW_LATENCY_WIDTHS))
            yield apply(">", term_at(half, "active"), _LOW_LATENCY_EXPERTS)
        else:
            yield leaves_a_rest(width, _PREFILL_WIDTH_STEP)
