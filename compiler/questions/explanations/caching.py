"""What more cache, another tier or a cache-aware router would buy."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import cast

import attrs

from infer.compiler.ir.hardware import Chip
from infer.compiler.runtime.evaluated import Cell, Points, evaluate_all
from infer.compiler.serving.reuse.hits import derives_hits
from infer.dsl import units
from infer.dsl.diagnostics import Problems, SpecError
from infer.dsl.document import Document
from infer.dsl.resolution.changes import changes_of
from infer.dsl.resolution.nodes import Members, Node
from infer.dsl.resolution.points import Point, Setting
from infer.dsl.text import syntax
from infer.dsl.text.parser import parse
from infer.dsl.text.source import Source

SHOWN = ("hit_rate", "cache_lifetime", "ttft", "tpot", "throughput", "cost")
_HOST_CAPACITY, _HOST_BANDWIDTH = "256 GB", "50 GB/s"
"""One GPU's share of a host with 2 TB and 8 GPUs, over PCIe 5.0 x16 at about 80% of its 64 GB/s."""


@attrs.frozen(kw_only=True)
class CacheOption:
    name: str
    members: str
    """What to add to the deployment."""
    metrics: Mapping[str, Cell]


def cache_options(document: Document, point: Point) -> tuple[CacheOption, ...]:
    """The first is the deployment as it is. There are none unless its hit rate follows from its traffic."""
    node, nodes = document.node(point), {}
    if not derives_hits(node):
        return ()
    for option in (("as it is", ""), *_options(node)):
        changes = changes_of(parse(Source("<option>", option[1])).members, document.scope, Problems())
        settings = [Setting(syntax.Name(c.span, c.path), cast(syntax.Expression, c.member), c.scope) for c in changes]
        with contextlib.suppress(SpecError):  # A plugin or the spec may have taken one of these names.
            nodes[option] = document.node(point.with_settings(settings))
    shown = [document.schema.metrics[name] for name in SHOWN]
    results = evaluate_all([Points(changed) for changed in nodes.values()])
    return tuple(
        CacheOption(name=name, members=members, metrics=result.metrics(shown))
        for (name, members), result in zip(nodes, results, strict=True)
    )


def _options(node: Node) -> Iterator[tuple[str, str]]:
    """The cache is on the last of a deployment's own chips, which is the prefill pool's if there is one."""
    chips = [(path, block) for path, block in node.blocks() if block.kind and issubclass(block.kind, Chip)]
    path, chip = [found for found in chips if found[0][0] in ("chip", "serve")][-1]
    tiers, chosen, own = chip.at("memory"), node.at("prefix_cache.tier"), ".".join(path)
    assert isinstance(tiers, Node)
    names, used = list(tiers.fields), {0, *(chosen.positions if isinstance(chosen, Members) else ())}
    for name in (name for index, name in enumerate(names) if index in used):
        if isinstance(capacity := tiers.at(f"{name}.capacity"), float):
            size = units.readable(2 * capacity, "B")
            yield f"twice the `{name}`: {size}", f"{own}.memory.{name}.capacity = {2 * capacity:.0f} B"
    if chosen is None and len(names) > 1:
        yield f"prefixes in `{names[1]}` too", f"prefix_cache.tier = {names[1]}"
    elif chosen is None:
        tier = f"memory.host {{ capacity = {_HOST_CAPACITY}, bandwidth = {_HOST_BANDWIDTH} }}"
        members = [*(f"{holder}.{tier}" for holder in dict.fromkeys(("chip", own))), "prefix_cache.tier = host"]
        yield f"a host tier of {_HOST_CAPACITY} at {_HOST_BANDWIDTH}", ", ".join(members)
    router, shard = node.at("router"), ".".join((*path[:-1], "shard"))
    has_several = any(node.at(f"{shard}.{field}") != 1 for field in ("replicas", "attention_data"))
    if has_several and not (isinstance(router, Node) and router.kind and router.kind.kind == "cache_aware"):
        yield "a cache-aware router", "router : cache_aware { }"
