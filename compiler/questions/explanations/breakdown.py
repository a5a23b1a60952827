"""Where a step's time and a chip's memory go."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from infer.compiler.ir.lazy import jax, jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.ir.operations import CAUSES, Time
from infer.compiler.lowering.pool import Step
from infer.compiler.lowering.replica import Replica
from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.programs import deployment_of
from infer.compiler.runtime.structure import Structure
from infer.compiler.serving.deployment import Deployment
from infer.compiler.serving.outcome import Outcome
from infer.compiler.serving.service import Service
from infer.compiler.serving.workload import Workload
from infer.dsl.resolution.nodes import Node


@attrs.frozen(kw_only=True)
class OperationTime:
    name: str
    time: float
    """Over all layers."""
    causes: Mapping[str, float]
    """That time, split into memory, compute, network and overhead."""


@attrs.frozen(kw_only=True)
class StepTime:
    sequences: float
    """Those that decode in it."""
    prompt_tokens: float
    context: float
    """The mean tokens that each of them attends to."""
    time: float
    causes: Mapping[str, float]
    operations: tuple[OperationTime, ...]
    """The longest first."""


@attrs.frozen(kw_only=True)
class TierUse:
    """One memory tier of the fullest chip. The uses add up to `capacity`."""

    name: str
    capacity: float
    weights: float
    kv_cache: float
    workspace: float
    withheld: float
    """What `serve.memory_fraction` or `serve.engine_fraction` keeps from the engine."""
    free: float
    """Below zero, what is lacking."""


def breakdown(point: Points) -> tuple[StepTime, StepTime, tuple[TierUse, ...]]:
    """A decode step, a prefill step and the memory of one point."""
    decode, prefill, _, tiers = _evaluated(point)
    names = point.node.at("chip.memory")
    assert isinstance(names, Node)
    memory = tuple(TierUse(name=name, **uses) for name, uses in zip(names.fields, tiers, strict=True))
    return _step_time(**decode), _step_time(**prefill), memory


def padding_notes(point: Points) -> Iterator[str]:
    """Where a decode step is compute-bound only by operations that the plain roofline has waiting for memory."""
    real, _, ideal, _ = _evaluated(point)
    step, roofline = _step_time(**real), _step_time(**ideal).operations
    reads = {each.name: each.time for each in roofline if each.causes["memory"] > each.causes["compute"]}
    padded = {each.name: each.causes["compute"] for each in step.operations if each.name in reads}
    compute, moved = step.causes["compute"], sum(padded.values())
    if compute == max(step.causes.values()) and compute - moved < step.causes["memory"] + moved:
        name = max(padded, key=padded.__getitem__)
        yield (
            f"`bound` is `compute`, but not for the tokens' own FLOPs: at the datasheet's rates, the row `{name}` "
            f"would be memory-bound, in {reads[name] / padded[name]:.0%} of its `compute` time. The rest goes to "
            "partly filled tiles and to kernels below the peak. Both differ among chips and engines, so compare those "
            "by their results, and not by FLOP/s."
        )


def _evaluated(point: Points) -> Any:
    program = _program(point.structure)
    return _filled(program.metadata, program(point.numbers())[:, 0].tolist())


def _filled(rows: Any, numbers: list[float]) -> Any:
    """Not `jax.tree.map`, since a cached program needs no JAX."""
    if isinstance(rows, dict):
        return {name: _filled(inner, numbers) for name, inner in rows.items()}
    return numbers[rows] if isinstance(rows, int) else [_filled(inner, numbers) for inner in rows]


def _step_time(operations: Mapping[str, list[float]], **size: float) -> StepTime:
    timed = [
        OperationTime(name=name, time=sum(causes), causes=dict(zip(CAUSES, causes, strict=True)))
        for name, causes in operations.items()
    ]
    causes = {cause: sum(operation.causes[cause] for operation in timed) for cause in CAUSES}
    total = sum(causes.values())
    longest = sorted((operation for operation in timed if operation.time > 1e-9 * total), key=lambda o: -o.time)
    return StepTime(**size, time=total, causes=causes, operations=tuple(longest))


@functools.cache
def _program(structure: Structure) -> Program:
    """Its metadata are its results, nested, each replaced by its row."""

    def parts(numbers: list[Number]) -> tuple[list[Number], Any]:
        deployment = deployment_of(structure, numbers)
        outcome = deployment.outcome()
        service, deployment = outcome.service, deployment.replaced(workload=_mean_call(deployment.workload, outcome))
        rows, nesting = jax.tree.flatten((*_steps(deployment, service), list(_tiers(service))))
        return rows, jax.tree.unflatten(nesting, range(len(rows)))

    return Program.of(structure, parts, [structure.size])


def _mean_call(workload: Workload, outcome: Outcome) -> Workload:
    """With the prompt that the server sees, which an agent or a refinement has made longer than the stated one."""
    prompt, call_rate = workload.input, outcome.service.peak_rate
    if usage := outcome.usage:
        prompt = usage.input_tokens * jnp.where(call_rate > 0, usage.peak_rate / call_rate, 1.0)
    cached = jnp.maximum(workload.cached * workload.input / prompt, outcome.metrics.get("hit_rate", 0.0))
    return workload.replaced(input=prompt, cached=cached)


def _steps(deployment: Deployment, service: Service) -> Iterator[dict[str, Any]]:
    """The prefill step holds one prompt, or one of the equal chunks of a long one, and nothing else.

    The third is the decode step again, with each operation at the datasheet's rates.
    """
    workload, decoder = deployment.workload, service.replica
    prefiller = service.prefiller or decoder
    tokens = workload.fresh / deployment.rounding.up(workload.fresh / prefiller.chunk)
    prompt = Step(prefill=tokens, prompts=1.0, start=workload.input - workload.fresh, end=workload.input)
    yield _described(decoder, service.step, service.step.context)
    yield _described(prefiller, prompt, (prompt.start + prompt.end) / 2)
    yield _described(_at_datasheet_rates(decoder), service.step, service.step.context)


def _at_datasheet_rates(replica: Replica) -> Replica:
    pool = replica.pool
    site = attrs.evolve(pool.decoder.site, engine=pool.engine.replaced(ideal=1.0, slowdown=1.0))
    return attrs.evolve(replica, pool=attrs.evolve(pool, decoder=attrs.evolve(pool.decoder, site=site)))


def _described(replica: Replica, step: Step, context: Number) -> dict[str, Any]:
    times: dict[str, Time] = {}
    for name, cost in replica.parts(step):
        times[name] = times.get(name, Time()) + cost.time
    operations = {name: list(time.causes) for name, time in times.items()}
    return {"sequences": step.sequences, "prompt_tokens": step.prefill, "context": context, "operations": operations}


def _tiers(service: Service) -> Iterator[dict[str, Number]]:
    memory = service.replica.memory
    weights, cache = dict(memory.weights.held), {}
    # The cache is laid out for the largest batch. What is in use fills that layout in order.
    left = jnp.maximum(service.memory - memory.weight_bytes - memory.workspace, 0.0)
    for index, room in memory.cache.held[:-1]:
        cache[index] = jnp.minimum(left, room)
        left -= cache[index]
    cache[memory.cache.held[-1][0]] = left
    for index, tier in enumerate(service.replica.pool.chip.memory):
        uses = {
            "weights": weights.get(index, 0.0),
            "kv_cache": cache.get(index, 0.0),
            "workspace": 0.0 if index else memory.workspace,
            "withheld": 0.0 if index else tier.capacity - memory.usable,
        }
        yield {"capacity": tier.capacity, **uses, "free": tier.capacity - sum(uses.values())}
