"""Warnings about open loads that have a second, congested steady state (docs/queueing.md)."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from infer.compiler.questions.tables import located_points, positions_of, shape_of
from infer.compiler.runtime.evaluated import Evaluated, Points, evaluate_all
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.questions import Question

_MOST_ROWS = 2000
"""A table's rows are evaluated only as they are read, so a larger one is judged by a sample of this size."""


def congestion_notes(results: Iterable[tuple[str, Evaluated]]) -> Iterator[str]:
    """One for each name. A table or a frontier has several points, and its note is of the worst that fits."""
    loads: dict[str, list[float]] = {}
    for name, result in results:
        if "congested_load" in result.outputs.metrics:
            loads.setdefault(name, []).extend(result.raw("congested_load")[result.fits].tolist())
    for name, own in loads.items():
        if (worst := max(own, default=0.0)) > 1:
            subject, load = ("It", f"{worst:.0%}") if len(own) == 1 else ("At some points it", f"up to {worst:.0%}")
            yield (
                f"{name}: {subject} keeps up only while it has free slots. Once a burst takes them all, requests are "
                f"preempted or cannot choose their DP attention rank, the load is {load} of what it finishes, and it "
                "stays behind for good. Limit admission in front of it, or add replicas."
            )


def open_loads(picked: Iterable[tuple[str, Node]], tables: Sequence[Question]) -> Iterator[tuple[str, Evaluated]]:
    """The results of those searches' picks and tables' rows that may have such a state."""
    named = [(name, Points(node)) for name, node in picked]
    for table in (table for table in tables if any(_may_congest(variant.node) for variant in table.variants)):
        count = math.prod(shape_of(table))
        rows = np.arange(count) if count <= _MOST_ROWS else np.random.default_rng(0).integers(count, size=_MOST_ROWS)
        named += [(table.name, points) for _, _, points in located_points(table, *positions_of(table, rows))]
    named = [(name, points) for name, points in named if _may_congest(points.node)]
    return zip((name for name, _ in named), evaluate_all([points for _, points in named]), strict=True)


def _may_congest(deployment: Node) -> bool:
    """On one attention rank that never preempts, a full batch finishes the most, so a load beyond that does not fit."""
    is_steady = deployment.at("shard.attention_data") in (None, 1) and deployment.at("engine.reserves_output") == 1
    return deployment.at("workload.rate") is not None and not is_steady
