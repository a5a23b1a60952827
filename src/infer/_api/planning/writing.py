"""The text of a plan's spec."""

import json
import os
import textwrap
from collections.abc import Iterable
from pathlib import Path

import attrs

from infer._api.planning.request import Request
from infer.compiler.runtime.evaluated import Evaluated
from infer.dsl.resolution.nodes import Node

_MAX_TENSOR_PARALLEL = 16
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
        )


def deployments(request: Request, path: Path | None) -> str:
    """The spec's deployments, with file paths relative to `path`."""
    model, declared = request.model, ""
    if isinstance(model, Path) or "/" in model:
        field = "config" if isinstance(model, Path) else "repo"
        place = json.dumps(_seen_from(path, model) if isinstance(model, Path) else model)
        model, declared = "planned", f"model planned : huggingface {{ {field} = {place} }}\n\n"
    workload = _fields(input=request.input, output=request.output, rate=request.rate, concurrency=request.concurrency)
    formats = _fields(weights=request.weights, kv_cache=request.kv_cache)
    members = [
        f"model = {model}",
        f"chip = {request.chip}",
        _fields(engine=request.engine),
        f"workload {{ {workload} }}",
    ]
    return (
        "# Written by `infer plan`. `infer compile --method local` repeats its searches.\n\n"
        + declared
        + _block("deployment one_pool", [*members, formats and f"quantization {{ {formats} }}"])
        + "\n"
        + _block("deployment two_pools : one_pool", ["serve : disaggregated { prefill { shard { tensor = 1 } } }"])
    )


def searches(request: Request, traits: Traits) -> str:
    most = request.max_chips
    limits: dict[str, object] = {"ttft": request.ttft, "tpot": request.tpot}
    if request.safe:
        limits["utilization"] = request.rate and 1
        limits = {f"high({metric})": limit for metric, limit in limits.items()}
    limits["chips"] = most
    goals = ["minimize cost" if traits.has_price else "maximize chip_throughput"]
    goals += [f"require {metric} <= {limit}" for metric, limit in limits.items() if limit]
    # With a load, the batch is only a cap, and the engine's own will do. Without one, replicas only multiply.
    batch = [] if request.has_load else [f"vary serve.batch in 1..{_LARGEST_BATCH * (8 if traits.has_experts else 1)}"]
    replicas = [f"vary shard.replicas in 1..{most}"] if request.has_load else []
    one = [*_layout("shard", most, traits, True), *replicas, *batch, "vary serve.chunk in powers(1Ki, 16Ki)"]
    two = [
        line
        for shard in ("shard", "serve.prefill.shard")
        for line in (*_layout(shard, most, traits, traits.needs_pipeline), f"vary {shard}.replicas in 1..{most}")
    ]
    return (
        "\n# Every chip runs both prefill and decode.\n"
        + _block("search aggregated of one_pool", [*one, *goals])
        + "\n# `shard` is the decode pool, and `serve.prefill.shard` is the prefill pool.\n"
        + _block("search disaggregated of two_pools", [*two, *batch, *goals])
    )


def _layout(shard: str, most: int, traits: Traits, with_pipeline: bool) -> list[str]:
    axes = {"tensor": _powers(min(most, traits.max_tensor))}
    if traits.has_experts and traits.has_fabric:
        axes |= {"attention_data": _powers(min(most, 64)), "expert": _powers(min(most, 256))}
    if traits.needs_pipeline:
        axes["pipeline"] = f"1..{min(most, 128)}"
    elif with_pipeline:
        axes["pipeline"] = _powers(min(most, 4))
    return [f"vary {shard}.{field} in {values}" for field, values in axes.items()]


def _powers(most: int) -> str:
    return str([2**exponent for exponent in range(most.bit_length())])


def _fields(**values: str | None) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items() if value)


def _block(header: str, members: Iterable[str]) -> str:
    body = textwrap.indent("\n".join(filter(None, members)), "  ")
    return f"{header} {{\n{body}\n}}\n"


def _seen_from(spec: Path | None, config: Path) -> str:
    """Relative where it can be, so that both can be checked in."""
    try:
        return Path(os.path.relpath(config, spec.resolve().parent if spec else Path.cwd())).as_posix()
    except ValueError:  # On another drive.
        return config.absolute().as_posix()


def _of_each(node: Node, group: str, field: str) -> list[float]:
    return [value for block in node.children(group) if isinstance(value := block.at(field), float)]
