"""Warnings about hit rates: one that is stated and cannot last, and one that rests on an unstated router or pause."""

from collections.abc import Iterator, Mapping

from infer.compiler.runtime.evaluated import Evaluated
from infer.dsl import units
from infer.dsl.resolution.nodes import Node

_SHORT_PAUSE = 10.0
"""Seconds. Few people answer, and few tools return, sooner: a cache that forgets within this serves no conversation."""


def derives_hits(deployment: Node) -> bool:
    """Whether its hit rate follows from its traffic."""
    if any(deployment.at(f"workload.{name}") is not None for name in ("prefix", "turns")):
        return True
    has_caches = any(deployment.at(name) is not None for name in ("prefix_cache", "router"))
    return has_caches and deployment.at("agent") is not None and deployment.at("workload.cached") == 0


def cache_notes(deployments: Mapping[str, Evaluated]) -> Iterator[str]:
    for name, result in deployments.items():
        if "cache_lifetime" in result.outputs.metrics and result.fits[0]:
            yield from (
                f"{name}: {note}" for note in _notes(result.points.node, float(result.raw("cache_lifetime")[0]))
            )


def _notes(node: Node, lifetime: float) -> Iterator[str]:
    cached, tools = node.at("workload.cached"), node.at("agent.tool_time")
    pause = tools if isinstance(tools, float) and tools else _SHORT_PAUSE
    if isinstance(cached, float) and cached and lifetime < pause:
        yield (
            f"The memory cannot sustain `workload.cached` = {cached:.0%}, unless most requests share a few prefixes: "
            f"the cache keeps an unused prefix for about {units.readable(lifetime, 's')}. "
            "State `workload.prefix`, or `turns` and `pause`, to derive the hit rate."
        )
    if not derives_hits(node):
        if node.at("workload.pause") is not None:
            yield "`workload.pause` has no effect without `workload.turns`."
        return
    if node.at("workload.turns") not in (None, 1) and node.at("workload.pause") is None:
        yield "No `workload.pause` is stated, so each turn follows the last reply at once, before much is evicted."
    pools = ("shard", "serve.prefill.shard")
    if node.at("router") is None and any(node.at(f"{shard}.replicas") not in (None, 1) for shard in pools):
        yield "No `router` is stated, so requests do not follow their prefixes. Try `router : cache_aware { }`."
