"""Error estimates for a deployment's predictions, from cross-validation on measured runs."""

from collections.abc import Iterator

from infer.compiler.ir.model import Layer
from infer.compiler.runtime.evaluated import chips_of
from infer.compiler.serving.deployment import Policy, Technique
from infer.dsl.resolution.nodes import Node

_METRICS = ("tpot", "throughput", "ttft")

ErrorBars = dict[str, dict[str, float]]


def error_bars(deployment: Node) -> ErrorBars | None:
    """For each metric, the `median` and `p90` error on left-out runs. None where no runs are like this deployment."""
    evidence = deployment.at("engine.evidence")
    is_bound = deployment.at("engine.ideal") is True
    if is_bound or not isinstance(evidence, Node) or any(chip.at("evidence") is None for chip in chips_of(deployment)):
        return None
    pairs = {name: (evidence.at(name), evidence.at(f"{name}_p90")) for name in _METRICS}
    bars = {
        name: {"median": a, "p90": b} for name, (a, b) in pairs.items() if isinstance(a, float) and isinstance(b, float)
    }
    return bars or None


def accuracy_notes(deployment: Node) -> Iterator[str]:
    """Notes on the expected error, and on the parts of the deployment that no measurement covers."""
    engine = deployment.at("engine")
    assert isinstance(engine, Node)
    if engine.at("ideal") is True:
        yield f"`{engine.label}` gives a bound that no real server reaches, not a prediction."
        return
    if bars := error_bars(deployment):
        errors = ", ".join(f"{name} {bar['median']:.0%} ({bar['p90']:.0%})" for name, bar in bars.items())
        left_out = engine.at("evidence.left_out") or "runs"
        runs = f"{engine.at('evidence.runs'):.0f} runs of `{engine.label}`"
        yield f"Median (and 90th percentile) error on {runs}, with {left_out} left out of the fit in turn: {errors}."
    for chip in chips_of(deployment):
        yield from _coverage_notes(chip, engine)
    if unmeasured := list(dict.fromkeys(_unmeasured(deployment))):
        yield f"No fitted measurements stand behind {', '.join(unmeasured)}, so the error may be larger."


def _coverage_notes(chip: Node, engine: Node) -> Iterator[str]:
    measured, with_engine = (str(block.at("evidence.chips") or "").split(", ") for block in (chip, engine))
    if chip.at("evidence") is None:
        if not chip.at("caveat"):
            yield f"No measurements stand behind the chip `{chip.label}`: it has the defaults of its kind."
    elif chip.label not in measured:
        yield f"`{chip.label}` has no measurements of its own: it has the coefficients of {', '.join(measured)}."
    elif engine.at("evidence") is not None and chip.label not in with_engine:
        yield f"`{engine.label}` was not measured on `{chip.label}`."
    if engine.at("evidence") is None and not chip.at("caveat"):
        yield f"No measurements stand behind the engine `{engine.label}`."


def _unmeasured(deployment: Node) -> Iterator[str]:
    for _, block in deployment.blocks():
        kind = block.kind
        if kind is not None and issubclass(kind, Layer | Policy | Technique) and not kind.is_measured:
            yield f"`{kind.kind}`" if kind.kind == kind.sort else f"`{kind.sort} : {kind.kind}`"
    if deployment.at("workload.rate") is not None:
        yield "open arrivals"
    if deployment.at("shard.context") != 1:
        yield "`shard.context`"
    if any(deployment.at(f"place.{what}") is not None for what in ("weights", "kv_cache")):
        yield "`place`"
