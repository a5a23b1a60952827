"""Traces a policy's `Schedule`, and turns it into plain numbers for one deployment."""

import bisect
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.pool import Step
from infer.compiler.lowering.replica import Replica
from infer.compiler.runtime.batched import Matrix, Program
from infer.compiler.runtime.programs import deployment_of
from infer.compiler.runtime.structure import Structure
from infer.compiler.serving.reuse.checkpoints import forgets_replies, needs_checkpoints
from infer.compiler.serving.reuse.conversations import Conversations
from infer.compiler.serving.reuse.hits import sharing
from infer.compiler.serving.reuse.prefix_cache import PrefixCache
from infer.compiler.serving.reuse.router import Router, reaches_ranks
from infer.compiler.serving.reuse.sharing import shareable_bytes
from infer.compiler.simulation.caches import BlockCache, CacheLayout, SlowTier
from infer.compiler.simulation.cluster import Machine, Request
from infer.compiler.simulation.steps import Ranges, StepTimes, geometric

_STEP = tuple(field.name for field in attrs.fields(Step))
_STEPS_PER_CALL = 10_000
_CONVERSATIONS = -1
"""In place of a pool, for the results that describe the workload's conversations."""


@attrs.frozen
class _Metadata:
    rows: tuple[tuple[int | None, str], ...]
    """Each result's pool, or None for a setting, and its name."""
    scheduler: Callable[..., Any]
    in_step: bool


@functools.cache
def _program(structure: Structure) -> Program:
    def scheduled(numbers: list[Number], fields: list[Number]) -> tuple[list[Number], _Metadata]:
        deployment = sharing(deployment_of(structure, numbers))
        schedule, step = deployment.serve.schedule(deployment), Step(**dict(zip(_STEP, fields, strict=True)))
        rows: dict[tuple[int | None, str], Number] = {(None, name): v for name, v in schedule.settings.items()}
        rows[None, "slots"] = schedule.slots
        for pool, replica in enumerate(schedule.replicas):
            figures = _figures(replica, step) | _cache_figures(PrefixCache.of(deployment), replica, step.context)
            figures["output_reserve"] = replica.pool.engine.reserved_share(deployment.workload.output)
            figures["routed_to_ranks"] = reaches_ranks(Router.of(deployment), replica.pool.engine)
            rows |= {(pool, name): value for name, value in figures.items()}
        stated, engine = deployment.workload.concurrency, deployment.engine
        clients = jnp.where(stated > 0, stated, deployment.shard.replicas * schedule.slots)
        is_bunched = (deployment.workload.rounds > 0) * (len(schedule.replicas) == 1)
        rows[0, "arrival_steps"] = is_bunched * engine.arrival_steps
        each = clients / deployment.shard.replicas
        rows[0, "warmup_time"] = (
            engine.pool_warmup(clients) if len(schedule.replicas) > 1 else (each > 1) * engine.warmup(each)
        )
        rows[0, "mean_prompt"] = deployment.workload.input
        if deployment.workload.has_reuse:
            shape = attrs.asdict(Conversations.of(deployment.workload))
            shape["forgets_replies"] = forgets_replies(schedule.replicas[-1].pool)
            rows |= {(_CONVERSATIONS, name): value for name, value in shape.items()}
        return list(rows.values()), _Metadata(tuple(rows), schedule.scheduler, schedule.in_step)

    return Program.of(structure, scheduled, [structure.size, len(_STEP)])


def _figures(replica: Replica, step: Step) -> dict[str, Number]:
    pool = replica.pool
    return {
        "time": replica.time(step).total,
        "cache_bytes": replica.sequence_bytes(step.context),
        "cache_room": replica.memory.cache_room,
        "replicas": pool.shard.replicas,
        "ranks": pool.shard.attention_data,
        "stages": pool.shard.pipeline,
        "stage_share": pool.decoder.stage_layers / pool.decoder.model.depth,
        "chunk": replica.chunk,
        "micro_batch_tokens": pool.engine.micro_batch_tokens,
        "queries": pool.queries,
        "gain": pool.gain,
        "mixes_prefill": pool.engine.mixes_prefill,
        "reserves_output": pool.engine.reserves_output,
        "entry_steps": pool.engine.entry_steps,
        "rank_alignment": pool.engine.rank_alignment,
        "hold_steps": pool.engine.hold_steps,
        "holds_beside_decodes": pool.engine.holds_beside_decodes,
        "request_time": pool.engine.request_time,
        "tokenize_time": pool.engine.tokenize_time,
    }


def _cache_figures(cache: PrefixCache, replica: Replica, length: Number) -> dict[str, Number]:
    pool, capacities = replica.pool, cache.capacities(replica.pool, replica.memory.cache_room)[1:]
    tiers = [tier.replaced(capacity=held) for tier, held in zip(cache.tiers(pool), capacities, strict=True)]
    return {
        "token_bytes": shareable_bytes(pool, length),
        "granule": cache.granule(pool, length),
        "checkpoints": needs_checkpoints(pool, length),
        "spare_state": replica.spare_state,
        "slot_multiple": pool.engine.slot_multiple,
        "tiers": float(len(tiers)),
        **{f"{name} {i}": getattr(tier, name) for i, tier in enumerate(tiers) for name in attrs.fields_dict(SlowTier)},
    }


class EvaluatedSchedule:
    """The schedule of one deployment, as plain numbers."""

    def __init__(self, structure: Structure, numbers: Matrix) -> None:
        self._program, self._numbers = _program(structure), numbers
        metadata: _Metadata = self._program.metadata
        self._rows = metadata.rows
        values = dict(zip(metadata.rows, self._program(numbers, np.ones((len(_STEP), 1)))[:, 0].tolist(), strict=True))
        pools = sorted({pool for pool, _ in values if pool is not None and pool != _CONVERSATIONS})
        self.scheduler, self.in_step = metadata.scheduler, metadata.in_step
        self.settings = {name: value for (pool, name), value in values.items() if pool is None}
        self.conversations = {name: value for (pool, name), value in values.items() if pool == _CONVERSATIONS}
        self.router = Router.of(deployment_of(structure, numbers[:, 0].tolist()))
        self.pools: list[dict[str, float]] = [
            {name: value for (pool, name), value in values.items() if pool == own} for own in pools
        ]

    def machines(self, requests: Sequence[Request], sequences: float) -> tuple[Machine, ...]:
        """For at most that many of these requests in a replica."""
        lengths = [request.input + request.output for request in requests]
        shortest, longest = min(request.input for request in requests), max(lengths)
        machines = [self._machine(pool, own, sequences, shortest, longest) for pool, own in enumerate(self.pools)]
        for pool, machine in enumerate(machines if requests[0].segments else ()):
            layout = self._layout(pool, machine, sum(lengths) / len(lengths))
            caches = [[BlockCache(layout) for _ in range(machine.ranks)] for _ in range(machine.replicas)]
            machines[pool] = attrs.evolve(machine, caches=caches)
        return tuple(machines)

    def longest(self, context: float) -> int:
        """The longest request that the model's context and every pool's KV cache allow."""
        for pool, own in enumerate(self.pools):
            size = self._kv_bytes(pool, context)
            context = bisect.bisect_right(range(1, int(context) + 1), own["cache_room"] * (1 - 1e-9), key=size)
        return int(context)

    def handling(self, request: Request, is_cold: bool) -> float:
        """The time before a request reaches the scheduler. Those that open a run keep their order, however long."""
        own = self.pools[0]
        tokens = own["mean_prompt"] if is_cold else request.input
        return own["request_time"] + own["tokenize_time"] * tokens + is_cold * own["warmup_time"]

    def _machine(self, pool: int, own: Mapping[str, float], most: float, shortest: float, longest: float) -> Machine:
        whole: dict[str, Any] = {name: round(own[name]) for name in ("replicas", "ranks", "stages", "chunk")}
        prompt_tokens = min(own["chunk"], most * longest)
        ranges = Ranges(most, shortest, longest, prompt_tokens, whole["ranks"])
        return Machine(
            **whole,
            stage_share=own["stage_share"],
            entry_steps=own["entry_steps"],
            arrival_steps=own.get("arrival_steps", 0.0),
            rank_alignment=own["rank_alignment"],
            hold_steps=own["hold_steps"],
            holds_beside_decodes=own["holds_beside_decodes"] > 0,
            micro_batch_tokens=own["micro_batch_tokens"],
            queries=own["queries"],
            mixes_prefill=own["mixes_prefill"] > 0,
            reserves_output=own["reserves_output"] > 0,
            output_reserve=own["output_reserve"],
            cache_room=own["cache_room"],
            cache_bytes=self._kv_bytes(pool, longest),
            times=StepTimes(functools.partial(self._row, pool, "time"), ranges),
        )

    def _layout(self, pool: int, machine: Machine, length: float) -> CacheLayout:
        """Only the pool that prefills, which is the last, has tiers."""
        own, step = self.pools[pool], np.full((len(_STEP), 1), length)
        token_bytes, block, checkpoints = (
            float(self._row(pool, name, step)[0]) for name in ("token_bytes", "granule", "checkpoints")
        )
        tiers = range(round(own["tiers"]) if pool == len(self.pools) - 1 else 0)
        return CacheLayout(
            room=machine.cache_room,
            token_bytes=token_bytes,
            has_fixed_slots=self.pools[pool]["slot_multiple"] > 0,
            block=round(block),
            sequence_bytes=(lambda end: machine.cache_bytes(end) - own["spare_state"]) if checkpoints else None,
            tiers=tuple(SlowTier(*(own[f"{name} {i}"] for name in attrs.fields_dict(SlowTier))) for i in tiers),
        )

    def _kv_bytes(self, pool: int, longest: float) -> Callable[[float], float]:
        lengths = geometric(1, longest, 1.02)
        steps = np.ones((len(_STEP), len(lengths)))
        steps[_STEP.index("context")] = lengths
        sizes: list[float] = self._row(pool, "cache_bytes", steps).tolist()

        def size(length: float) -> float:
            above = bisect.bisect_right(lengths, length, 1, len(lengths) - 1)
            share = (length - lengths[above - 1]) / (lengths[above] - lengths[above - 1])
            return sizes[above - 1] + share * (sizes[above] - sizes[above - 1])

        return size

    def _row(self, pool: int, name: str, steps: Matrix) -> Matrix:
        numbers, row = self._numbers, self._rows.index((pool, name))
        parts = np.array_split(steps, -(-steps.shape[1] // _STEPS_PER_CALL), axis=1)
        return np.concatenate(
            [self._program(np.broadcast_to(numbers, (len(numbers), part.shape[1])), part)[row] for part in parts]
        )
