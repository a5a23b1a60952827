"""The text of a plan's spec."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from infer._api.planning.request import DRAFTERS, MAX_CHIPS, Request
from infer._api.writing import block, declared_model, pairs
from infer.compiler.runtime.evaluated import Evaluated
from infer.dsl.resolution.nodes import Node

SEARCHES = {"aggregated": "one_pool", "disaggregated": "two_pools"}
"""Each search, and the deployment that it varies."""

_MAX_TENSOR_PARALLEL = 16
_SMALL_MEMORY, _MAX_TENSOR_OF_SMALL_CHIPS = 1e9, 128
"""Chips with only their SRAM, as Groq's are, need dozens of ranks to hold one layer or the output head."""
_LONGEST_DRAFT = 4
_LARGEST_BATCH = 1024
_ROOM_FOR_WEIGHTS = 0.75  # The share of memory that weights may fill and still leave a useful KV cache.


@attrs.frozen
class Traits:
    """What decides which layouts are worth trying."""

    has_experts: bool
    has_price: bool
    needs_pipeline: bool
    """Whether the weights overflow the chips that the narrowest link joins."""
    max_tensor: int
    """The largest tensor parallel size worth trying."""
    has_fabric: bool
    """Whether some link joins a limited number of chips, as a node's does. Chips without one form long pipelines."""
    has_drafter: bool = False
    is_small: bool = False
    heads: int = 0
    """What a tensor parallel size must divide."""

    @classmethod
    def of(cls, on_one_chip: Evaluated) -> "Traits":
        node = on_one_chip.points.node
        spans, capacities = _of_each(node, "chip.link", "span"), _of_each(node, "chip.memory", "capacity")
        joined = min([*spans, _MAX_TENSOR_PARALLEL])
        overflows = on_one_chip.raw("weight_memory")[0] > _ROOM_FOR_WEIGHTS * joined * capacities[0]
        return cls(
            has_experts=bool(_of_each(node, "model.layers", "ffn.experts")),
            has_price=node.at("chip.price") is not None,
            needs_pipeline=bool(overflows or not spans),
            max_tensor=_MAX_TENSOR_PARALLEL if overflows else max(int(joined), 8),
            has_fabric=bool(spans),
            is_small=has_small_chip(node),
            heads=math.gcd(*map(int, _of_each(node, "model.layers", "attention.heads"))),
            has_drafter=node.at("speculative") is not None,
        )


def has_small_chip(deployment: Node) -> bool:
    return _of_each(deployment, "chip.memory", "capacity")[0] < _SMALL_MEMORY


def called(name: str, chip: str, request: Request) -> str:
    """Each of several chips has deployments and searches of its own, so that the answer compares them."""
    return name if len(request.chips) == 1 else f"{name}_{chip}"


def deployments(request: Request, path: Path | None, drafter: str | None = None) -> str:
    """The spec's deployments, with file paths relative to `path`."""
    model, blocks = request.model, ["# Written by `infer plan`. `infer compile --method local` repeats its searches.\n"]
    if isinstance(model, Path) or "/" in model:
        blocks.append(declared_model("planned", model, path))
        model = "planned"
    first = next(iter(request.chips))
    for chip, price in request.chips.items():
        own, base = called("one_pool", chip, request), called("one_pool", first, request)
        hardware = f"chip : {chip} {{ price = {price} }}" if price else f"chip = {chip}"
        if chip == first:
            blocks.append(block(f"deployment {own}", [f"model = {model}", hardware, *_job(request, drafter)]))
        else:
            blocks.append(block(f"deployment {own} : {base}", [hardware]))
        prefill = pairs(engine=request.engine)
        serve = f"serve : disaggregated {{ prefill {{ {prefill and f'{prefill}, '}shard {{ tensor = 1 }} }} }}"
        blocks.append(block(f"deployment {called('two_pools', chip, request)} : {own}", [serve]))
    return "\n".join(blocks)


def _job(request: Request, drafter: str | None) -> Iterator[str]:
    if request.drops_tower:
        yield "# The prompts are text, and a chip of this size has no room for the vision tower beside its layers."
        yield "model.vision = none"
    yield pairs(engine=request.engine)
    yield f"workload {{ {pairs(**request.workload)} }}"
    if formats := pairs(weights=request.weights, kv_cache=request.kv_cache):
        yield f"quantization {{ {formats} }}"
    if request.workload.keys() & {"prefix", "turns"}:
        yield "router : cache_aware { }"
    if request.percentile:
        yield f"target {{ {pairs(ttft=request.ttft, tpot=request.tpot, share=request.percentile)} }}"
    if drafter:
        kind, own = (drafter, "") if drafter in DRAFTERS else ("draft", f"model = {drafter}, ")
        yield "# Drafts are accepted at a typical rate. Set `acceptance` to that of your own traffic."
        yield f"speculative : {kind} {{ {own}lookahead = 1 }}"


def searches(request: Request, chip: str, traits: Traits) -> str:
    most = request.max_chips
    cheapest = "minimize cost" if traits.has_price else "maximize chip_throughput"
    goals = ["minimize chips" if request.minimizes_chips else cheapest]
    goals += [f"require {limit}" for limit in _limits(request)]
    # With a load, the batch is only a cap, and the engine's own will do. Without one, replicas only multiply.
    both = [] if request.has_load else [f"vary serve.batch in 1..{_LARGEST_BATCH * (8 if traits.has_experts else 1)}"]
    both += [f"vary speculative.lookahead in 0..{_LONGEST_DRAFT}"] * traits.has_drafter
    replicas = [f"vary shard.replicas in 1..{most}"] if request.has_load else []
    one = [*_layout("shard", most, traits, True), *replicas, *both]
    one += [f"vary serve.chunk in powers({128 if traits.is_small else '1Ki'}, 16Ki)"]  # Activations crowd out weights.
    two = [
        line
        for shard in ("shard", "serve.prefill.shard")
        for line in (*_layout(shard, most, traits, traits.needs_pipeline), f"vary {shard}.replicas in 1..{most}")
    ]
    aggregated, disaggregated = (
        f"search {called(search, chip, request)} of {called(base, chip, request)}" for search, base in SEARCHES.items()
    )
    return (
        "\n# Every chip runs both prefill and decode.\n"
        + block(aggregated, [*one, *goals])
        + "\n# `shard` is the decode pool, and `serve.prefill.shard` is the prefill pool.\n"
        + block(disaggregated, [*two, *both, *goals])
    )


def chosen(request: Request, search: str, settings: Mapping[str, Any]) -> str:
    """The answer as a plain deployment, which stays as it is when a search would no longer find it."""
    kind, _, chip = search.partition("_")
    members = []
    for owner, paths in itertools.groupby(sorted(settings, key=_place), key=lambda path: path.rpartition(".")[0]):
        values = ", ".join(f"{path.rpartition('.')[2]} = {settings[path]:.0f}" for path in paths)
        members.append(f"{owner} {{ {values} }}")
    header = f"deployment chosen : {called(SEARCHES[kind], chip, request)}"
    return f"\n# What `{search}` found, to export, simulate or edit.\n" + block(header, members)


def _place(path: str) -> tuple[bool, str]:
    return not path.startswith("shard."), path.rpartition(".")[0]


def _limits(request: Request) -> Iterator[str]:
    high, low = ("high({})", "low({})") if request.safe else ("{}", "{}")
    if request.percentile:
        yield f"{low.format('attainment')} >= {request.percentile}"
    else:
        means = {"ttft": request.ttft, "tpot": request.tpot}
        yield from (f"{high.format(metric)} <= {limit}" for metric, limit in means.items() if limit)
    if "rate" in request.workload:  # All layouts of a size then cost the same, and this takes the least busy of them.
        yield f"{high.format('utilization')} <= 1"
    yield f"chips <= {request.max_chips}"


def _layout(shard: str, most: int, traits: Traits, with_pipeline: bool) -> list[str]:
    axes: dict[str, object] = {"tensor": _powers(min(most, traits.max_tensor))}
    if traits.is_small:
        axes["tensor"] = [size for size in range(1, _MAX_TENSOR_OF_SMALL_CHIPS + 1) if traits.heads % size == 0]
        most = MAX_CHIPS  # So that a search which finds nothing says how many chips it would take.
    if traits.has_experts and traits.has_fabric:
        axes |= {"attention_data": _powers(min(most, 64)), "expert": _powers(min(most, 256))}
    if traits.needs_pipeline:
        axes["pipeline"] = f"1..{min(most, 128)}"
    elif with_pipeline:
        axes["pipeline"] = _powers(min(most, 4))
    return [f"vary {shard}.{field} in {values}" for field, values in axes.items()]


def _powers(most: int) -> list[int]:
    return [2**exponent for exponent in range(most.bit_length())]


def _of_each(node: Node, group: str, field: str) -> list[float]:
    return [value for block in node.children(group) if isinstance(value := block.at(field), float)]
