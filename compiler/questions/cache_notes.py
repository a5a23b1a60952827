"""Warnings about hit rates: one that may not last, and one that rests on something unstated."""

from collections.abc import Iterator, Mapping

import attrs

from infer.compiler.runtime.evaluated import Evaluated, evaluate_all
from infer.compiler.serving.reuse.hits import derives_hits
from infer.dsl import units
from infer.dsl.resolution.nodes import Node

_SHORT_PAUSE = 10.0
"""Seconds. Few people answer, and few tools return, sooner: a cache that forgets within this serves no conversation."""
_PAUSING = 0.15
"""The share of a finite run's time from which one conversation's pauses leave its clients idle."""
_NO_HITS = 1e-12
"""Any stated `cached` above zero takes the place of the derived hit rate, in the same program."""


def cache_notes(deployments: Mapping[str, Evaluated]) -> Iterator[str]:
    for name, result in deployments.items():
        if "cache_lifetime" in result.outputs.metrics and result.fits[0]:
            notes = hit_rate_notes(result.points.node, float(result.raw("cache_lifetime")[0]))
            yield from (f"{name}: {note}" for note in (*notes, *_collapse(result), *_idle_clients(result)))


def _collapse(result: Evaluated) -> Iterator[str]:
    """Under an open load, conversations have a second steady state where the deployment is too slow without hits."""
    node = result.points.node
    has_turns = node.at("workload.turns") not in (None, 1) or node.at("agent.growth") not in (None, 0)
    if not (has_turns and derives_hits(node) and node.at("workload.rate") is not None):
        return
    (missing,) = evaluate_all([attrs.evolve(result.points, node=node.replaced({"workload.cached": _NO_HITS}))])
    yield from collapse_notes(float(missing.raw("utilization")[0]))


def collapse_notes(load: float) -> Iterator[str]:
    """`load` is the `utilization` without the hits of conversations."""
    if load >= 1:
        yield (
            f"It keeps up only thanks to its cache hits: without them the load is {load:.0%} of its capacity. A burst "
            "or a restart that empties the cache can leave it behind for good. Limit admission, or add replicas."
        )


def _idle_clients(result: Evaluated) -> Iterator[str]:
    node = result.points.node
    pauses = (node.number("workload.turns", 1) - 1) * node.number("workload.pause", 0)
    if 0 < _PAUSING * (run := node.number("workload.rounds", 0) * float(result.raw("latency")[0])) < pauses:
        yield (
            f"Its clients need {units.readable(run, 's')} for their `workload.rounds`, and one conversation pauses for "
            f"{units.readable(pauses, 's')}. The estimates keep every client busy, while such a run would wait for its "
            "last turns, at a lower throughput. Leave `rounds` out, or take the figures of `infer simulate`."
        )


def hit_rate_notes(node: Node, lifetime: float) -> Iterator[str]:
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
    if node.number("workload.prefix", 0) and node.number("lora.adapters", 0) > node.number("workload.prefixes"):
        yield (
            "LoRA adapters share no KV cache, so the hit rate is too high: "
            "count each pair of an adapter and a text in `workload.prefixes`."
        )
    pools = ("shard", "serve.prefill.shard")
    if node.at("router") is None and any(node.at(f"{shard}.replicas") not in (None, 1) for shard in pools):
        yield "No `router` is stated, so requests do not follow their prefixes. Try `router : cache_aware { }`."
    router, at = node.at("router"), "serve.prefill." if node.at("serve.prefill") is not None else ""
    picks_rank = isinstance(router, Node) and getattr(router.kind, "picks_rank", False)
    has_ranks = node.number(f"{at}shard.attention_data", 1) > 1
    if picks_rank and has_ranks and node.at(f"{at}engine.routes_only_to_replicas"):
        yield (
            "The engine's own router picks only a replica, so a request finds its attention rank's prefixes by luck. "
            f"Behind Dynamo, which picks the rank, set `{at}engine.routes_only_to_replicas = false`."
        )
