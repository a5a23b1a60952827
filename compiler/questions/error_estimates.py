"""How far to trust a deployment's predictions: their intervals, and the errors on runs that the fit did not see."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from infer.compiler.intervals.coverage import acceptance_doubt, gaps_of
from infer.compiler.intervals.doubt import doubt_of
from infer.compiler.intervals.setups import own_evidence, pools_of
from infer.compiler.runtime.evaluated import Evaluated, chips_of, evaluate_ends
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import ENDS, Metric

_METRICS = ("tpot", "throughput", "ttft")

ErrorBars: TypeAlias = dict[str, dict[str, float]]
Intervals: TypeAlias = dict[str, tuple[float, float] | None]


def intervals_of(deployments: Mapping[str, Evaluated], metrics: Mapping[str, Metric]) -> dict[str, Intervals | None]:
    evaluate_ends(deployments.values())
    numeric = [metric for metric in metrics.values() if metric.type == "number"]
    return {
        name: {metric.name: interval_of(result, metric) for metric in numeric} if result.ends else None
        for name, result in deployments.items()
    }


def interval_of(result: Evaluated, metric: Metric) -> tuple[float, float] | None:
    if np.isnan(result.column(metric)[0]):
        return None
    low, high = (float(result.raw(f"{end}({metric.name})")[0]) for end in ENDS)
    return (low, high) if np.isfinite(high - low) else None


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
    if isinstance(doubt := doubt_of(deployment), str):
        yield f"There are no intervals: {doubt}."
    elif gaps := gaps_of(deployment):
        yield f"Intervals are wider, since no measurements stand behind {', '.join(gap.what for gap in gaps)}."
