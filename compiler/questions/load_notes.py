"""Warnings about loads that preempt, drain, have a congested steady state too, or that the formulas often get wrong."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from infer.compiler.fleets.blocks import is_fleet
from infer.compiler.intervals.coverage import is_open
from infer.compiler.questions.hold_notes import hold_notes
from infer.compiler.questions.tables import located_points, positions_of, shape_of
from infer.compiler.runtime.evaluated import Evaluated, Points, evaluate_all
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.questions import Question
from infer.dsl.terms import Apply, Input, evaluate

_MOST_ROWS = 2000
"""A table's rows are evaluated only as they are read, so a larger one is judged by a sample of this size."""
_STALLED, _DELAYED, _FULL = 1.25, 2.5, 0.9
"""The factors on a decode step and on a reply's steps from which the formulas often stray, below that `utilization`
of a closed load. docs/simulation.md has the figures."""
_BUSY, _STALLED_IF_BUSY, _EVEN = 0.75, 1.5, 2.0
"""An open load strays without such a delay too: from that `utilization` and that factor on a decode step, and on DP
attention ranks from that `burstiness`."""
_BURSTY = 0.25
"""Below this `burstiness` a burst holds many prompts, and `tpot` often strays without such a delay too."""
_HOLDS, _HELD = 1.5, 0.2
"""With holds, so do replies of under so many times `hold_steps` or of one length, from that share of `ttft` on."""
_BUNCHED = 0.3
"""So does a run of `rounds` on a prefill pool of attention ranks, from that share of `ttft` on."""
_SHORTEST_REPLY = 8
"""Up to this many tokens, a closed load's `tpot` or `throughput` is over 15% off on a sixth of deployments or more."""
_PREEMPTED = 0.15
"""The share of a reply's time from which preemption is worth a note."""
_LONG_QUEUE = 0.15
"""From this share of the latency on, `ttft` is a queue that hardly depends on just how many requests have room."""
_DRAINING = 0.3
"""From this idle share of a finite run on, its throughput is often 15% from the simulator's."""
_CROWDED, _CAPPED = 0.5, 0.9
"""The shares of `serve.chunk` from which decodes hold up prompts, and from which they near a decode pool's limit."""


def load_notes(results: Iterable[tuple[str, Evaluated]]) -> Iterator[str]:
    """A table or a frontier has several points, and each of its notes is of the worst that fits."""
    named: dict[str, list[Evaluated]] = {}
    for name, result in results:
        named.setdefault(name, []).append(result)
    for name, own in named.items():
        is_single = sum(result.fits.sum() for result in own) == 1
        subject, up_to = ("It", "") if is_single else ("At some points it", "up to ")
        if (load := _highest(own, "congested_load")) > 1:
            yield (
                f"{name}: {subject} keeps up only while it has free slots. Once a burst takes them all, requests are "
                "preempted or cannot choose their DP attention rank, the load is "
                f"{up_to}{load:.0%} of what it finishes, and it stays behind for good. "
                "Limit admission in front of it, or add replicas."
            )
        if (idle := max(map(_idle_share, own))) > _DRAINING:
            yield (
                f"{name}: {subject} ends its `workload.rounds` with a few clients, which have long replies or a fuller "
                f"replica, and the mean client is idle for {up_to}{idle:.0%} of the run. That "
                "lowers `throughput`: check it with `infer simulate`, or leave `rounds` out for what it sustains."
            )
        if taken := max(map(_crowding, own)):
            yield (
                f"{name}: {subject} spends {up_to}{taken:.0%} of `serve.chunk` on decoding. That limits the batch, and "
                "requests wait for what is left: raise `serve.chunk`."
            )
        yield from (f"{name}: {subject} {note}" for note in hold_notes(own))
        if (share := _highest(own, "preempted_share")) > _PREEMPTED:
            yield (
                f"{name}: {subject} is short of KV cache, and requests are preempted and computed again for "
                f"{up_to}{share:.0%} of a reply's time. Lower `serve.batch` until the replies "
                "fit, or check the estimate with `infer simulate`."
            )
        elif any(map(_is_at_capacity, own)):
            yield (
                f"{name}: {subject} has about as many clients as its KV cache holds, and a short wait for room is long "
                "beside a prefill. `ttft` can be several times off: check it with `infer simulate`."
            )
        elif any(map(_moves_between_batches, own)):
            yield (
                f"{name}: {subject} routes its clients between static batches, and their wait depends on whether the "
                "replicas stay in step. `throughput` can be half off, and `ttft` many times: check them with "
                "`infer simulate`."
            )
        elif any(map(_falls_into_step, own)):
            yield (
                f"{name}: {subject} has replies so short that its requests fall into step, and that pattern decides "
                "which prompts share a step, and whether a token waits for them. `throughput` can be a third off, and "
                "`tpot` several times: check them with `infer simulate`."
            )
        elif any(map(_is_hard_to_estimate, own)):
            yield (
                f"{name}: {subject} keeps requests waiting behind prefills for much of their latency. The estimate of "
                "`tpot` can then be far off: check it with `infer simulate`."
            )


def sampled_loads(picked: Iterable[tuple[str, Node]], tables: Sequence[Question]) -> Iterator[tuple[str, Evaluated]]:
    """The results of searches' picks, and of the rows of tables with open loads or finite runs."""
    named = [(name, Points(node)) for name, node in picked if not is_fleet(node)]
    for table in (t for t in tables if any(is_open(own.node) or _is_finite_run(own.node) for own in t.variants)):
        count = math.prod(shape_of(table))
        rows = np.arange(count) if count <= _MOST_ROWS else np.random.default_rng(0).integers(count, size=_MOST_ROWS)
        named += [(table.name, points) for _, _, points in located_points(table, *positions_of(table, rows))]
    return zip((name for name, _ in named), evaluate_all([points for _, points in named]), strict=True)


def _highest(results: Iterable[Evaluated], metric: str) -> float:
    """Of a figure that only some policies give, over the points that fit."""
    given = (result.raw(metric)[result.fits] for result in results if metric in result.outputs.metrics)
    return max((float(values.max(initial=0.0)) for values in given), default=0.0)


def _crowding(result: Evaluated) -> float:
    """The share of a step's token budget that decodes take, or 0 where they leave enough. Static batches have none."""
    node = result.points.node
    if "running" not in result.outputs.metrics or not isinstance(node.at("serve"), Node):
        return 0.0
    if not node.at("engine.mixes_prefill") or _is_static(node):
        return 0.0
    tokens = result.raw("running")[result.fits] * (1 + np.nan_to_num(_field(result, "speculative.lookahead")))
    budget = math.prod(_field(result, path) for path in ("serve.chunk", "shard.attention_data", "shard.pipeline"))
    share = float(np.nan_to_num(tokens / budget).max(initial=0.0))
    return share if share > (_CROWDED if node.at("serve.prefill") is None else _CAPPED) else 0.0


def _idle_share(result: Evaluated) -> float:
    """Of a finite run, by Little's law."""
    if not _is_finite_run(result.points.node):
        return 0.0
    in_flight = (result.raw("request_rate") * result.raw("latency"))[result.fits]
    return 1 - float((in_flight / _field(result, "workload.concurrency")).min(initial=1.0))


def _is_finite_run(node: Node) -> bool:
    return node.at("workload.concurrency") is not None and node.at("workload.rounds") is not None


def _field(result: Evaluated, path: str) -> NDArray[np.float64]:
    """At the points that fit, since a table may vary it."""
    term = result.points.node.at(path)
    values = evaluate(term, result.points.inputs) if isinstance(term, float | Input | Apply) else math.nan
    return np.broadcast_to(values, result.points.count)[result.fits]


def _is_at_capacity(result: Evaluated) -> bool:
    """Whether a wait for room that the KV cache may or may not cause would be most of `ttft`."""
    if "possible_wait" not in result.outputs.metrics:
        return False
    wait, ttft, latency = (result.raw(name)[result.fits] for name in ("possible_wait", "ttft", "latency"))
    return bool((ttft < np.minimum(wait, _LONG_QUEUE) * latency).any())


def _moves_between_batches(result: Evaluated) -> bool:
    node = result.points.node
    is_routed = _is_static(node) and node.at("router") is not None and not is_open(node)
    return is_routed and bool((_field(result, "shard.replicas") > 1).any())


def _is_static(node: Node) -> bool:
    return isinstance(policy := node.at("serve"), Node) and getattr(policy.kind, "kind", "") == "static"


def _falls_into_step(result: Evaluated) -> bool:
    """Closed loads give a `preempted_share`, except in static batches. With a prefill pool no reply is stalled."""
    if "preempted_share" not in result.outputs.metrics or result.points.node.at("serve.prefill") is not None:
        return False
    output = _field(result, "workload.output")
    return bool(((output <= _SHORTEST_REPLY) & (result.raw("running")[result.fits] > 1)).any())


def _is_hard_to_estimate(result: Evaluated) -> bool:
    if "decode_step" not in result.outputs.metrics:
        return False
    tpot, step, gain, ttft, latency, load = (
        result.raw(name)[result.fits]
        for name in ("tpot", "decode_step", "tokens_per_step", "ttft", "latency", "utilization")
    )
    # The drafts that a reply's last step accepts beyond its end lengthen `tpot` too, and are no stall.
    lost = (gain - 1) / 2 / np.maximum(_field(result, "workload.output") - 1, 1.0)
    node, stalled = result.points.node, tpot * gain / step / (1 + lost)
    strays = latency * stalled > _DELAYED * (latency - ttft)
    if is_open(node):
        strays |= (load > _BUSY) & (stalled > _STALLED_IF_BUSY)
        strays |= (_field(result, "workload.burstiness") > _EVEN) & (_field(result, "shard.attention_data") > 1)
        strays |= _field(result, "workload.burstiness") < _BURSTY
    else:
        strays &= load < _FULL
    is_held = _depends_on_its_group(result, gain) & (ttft > _HELD * latency)
    # A prefill pool's attention ranks end a run's prompts together, so short replies decode in bunches.
    has_prefill_ranks = _field(result, "serve.prefill.shard.attention_data") > 1
    is_bunched = _is_finite_run(node) & has_prefill_ranks & (ttft > _BUNCHED * latency)
    return bool((strays & (stalled > _STALLED) | (is_held | is_bunched) & (load < _FULL)).any())


def _depends_on_its_group(result: Evaluated, gain: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Whether a reply may end before the next group of held prompts, or equal clients stay in their first groups."""
    node = result.points.node
    awaited = _field(result, "engine.rank_alignment") * (_field(result, "shard.attention_data") - 1)
    is_short = _field(result, "workload.output") < _HOLDS * gain * _field(result, "engine.hold_steps")
    is_equal = (_field(result, "workload.spread") <= 0) & (_field(result, "workload.output_sigma") <= 0) & (gain <= 1)
    return (is_short | is_equal & _is_finite_run(node)) & (awaited > 0) & (node.at("serve.prefill") is None)
