"""How far to trust a deployment's predictions: their intervals, and the errors on runs that the fit did not see."""

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from infer.compiler.intervals.coverage import (
    acceptance_doubt,
    dispatches_between_nodes,
    gaps_of,
    slow_dispatches,
    stale_fit,
)
from infer.compiler.intervals.doubt import doubt_of
from infer.compiler.intervals.setups import own_evidence, pools_of
from infer.compiler.runtime.evaluated import Evaluated, chips_of, evaluate_ends
from infer.dsl.metrics import ENDS, Metric
from infer.dsl.resolution.nodes import Node

_METRICS = ("tpot", "throughput", "ttft")

ErrorBars: TypeAlias = dict[str, dict[str, float]]
Interval: TypeAlias = tuple[float, float]
Intervals: TypeAlias = dict[str, Interval | None]


def intervals_of(deployments: Mapping[str, Evaluated], metrics: Mapping[str, Metric]) -> dict[str, Intervals | None]:
    """Those that have the same metrics and the same doubt are worked out together, as the columns of one matrix."""
    evaluate_ends(deployments.values())
    alike: dict[tuple[tuple[str, ...], str], dict[str, Evaluated]] = {}
    for name, result in deployments.items():
        if result.ends:
            alike.setdefault((result.outputs.metrics, repr(doubt_of(result.points.node))), {})[name] = result
    numeric = [metric for metric in metrics.values() if metric.type == "number"]
    found: dict[str, Intervals | None] = dict.fromkeys(deployments)
    for group in alike.values():
        together = Evaluated.joined(list(group.values()))
        ends = {metric.name: _ends(together, metric) for metric in numeric if metric.name in together.outputs.metrics}
        for index, (name, result) in enumerate(group.items()):
            found[name] = {each.name: None if _is_null(result, each) else ends[each.name][index] for each in numeric}
    return found


def interval_of(result: Evaluated, metric: Metric) -> Interval | None:
    return None if _is_null(result, metric) else _ends(result, metric)[0]


def _is_null(result: Evaluated, metric: Metric) -> bool:
    return math.isnan(result.column(metric)[0])


def _ends(result: Evaluated, metric: Metric) -> list[Interval | None]:
    lows, highs = (result.raw(f"{end}({metric.name})").tolist() for end in ENDS)
    return [(low, high) if math.isfinite(high - low) else None for low, high in zip(lows, highs, strict=True)]


def error_bars(deployment: Node) -> ErrorBars | None:
    """For each metric, the `median` and `p90` error on left-out runs. None where no runs are like this deployment."""
    _, chip, engine = next(pools_of(deployment))
    evidence = own_evidence(deployment, chip, engine) or engine.at("evidence")
    is_bound = deployment.at("engine.ideal") is True
    if is_bound or not isinstance(evidence, Node) or any(chip.at("evidence") is None for chip in chips_of(deployment)):
        return None
    pairs = {name: (evidence.at(name), evidence.at(f"{name}_p90")) for name in _METRICS}
    bars = {
        name: {"median": a, "p90": b} for name, (a, b) in pairs.items() if isinstance(a, float) and isinstance(b, float)
    }
    return bars or None


def accuracy_notes(deployment: Node) -> Iterator[str]:
    """Why it has no intervals, or wider ones than measured runs like it."""
    if acceptance_doubt(deployment):
        yield "The acceptance is typical of trained heads on coding prompts; n-gram lookups get less. Measure yours."
    for label in dict.fromkeys(
        stale.label
        for _, chip, engine in pools_of(deployment)
        if (stale := stale_fit(chip, engine)) and not own_evidence(deployment, chip, engine)
    ):
        yield (
            f"Release 0.1 fitted `{label}` to formulas that have since changed, so it can miss the very runs that it "
            "was fitted to. Run `infer calibrate` on them again, without the old file."
        )
    for prefix, factor in slow_dispatches(deployment).items():
        if dispatches_between_nodes(deployment, prefix):
            yield (
                f"MoE all-to-alls between nodes take {factor:.2g} times the network's time. The catalogue's factor is "
                f"that of one cluster: with DeepEP or its like, set `{prefix}engine.network_dispatch_factor = 1`."
            )
    if isinstance(doubt := doubt_of(deployment), str):
        yield f"There are no intervals: {doubt}."
    elif gaps := gaps_of(deployment):
        yield f"Intervals are wider, since no measurements stand behind {', '.join(gap.what for gap in gaps)}."
