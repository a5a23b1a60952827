"""How weights and KV cache fill the memory tiers of the fullest chip."""

from collections.abc import Iterator, Sequence

import attrs

from infer.compiler.ir.engine import Engine
from infer.compiler.ir.hardware import Tier
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering import loading
from infer.compiler.lowering.pool import Pool


@attrs.frozen
class Storage:
    """Bytes that lie in one tier or several, and what it takes to read them."""

    held: tuple[tuple[int, Number], ...]
    """For each tier, its position and its bytes."""
    bandwidth: Number
    latency: Number
    energy: Number

    @classmethod
    def of(cls, tiers: Sequence[Tier], held: dict[int, Number]) -> "Storage":
        if len(held) == 1:
            (only,) = (tiers[index] for index in held)
            return cls(tuple(held.items()), only.bandwidth, only.latency, only.energy)
        # With nothing held, the first tier stands for all.
        sizes = [size + (1e-6 if order == 0 else 0.0) for order, size in enumerate(held.values())]
        shares = [(tiers[index], size / sum(sizes)) for index, size in zip(held, sizes, strict=True)]
        return cls(
            tuple(held.items()),
            bandwidth=1 / sum(share / tier.bandwidth for tier, share in shares),
            latency=sum(jnp.where(share > 0, tier.latency, 0.0) for tier, share in shares),
            energy=sum(share * tier.energy for tier, share in shares),
        )


@attrs.frozen
class Memory:
    weights: Storage
    cache: Storage
    weight_bytes: Number
    workspace: Number
    weight_room: Number
    """What the weights' tiers offer, before the workspace is taken."""
    cache_room: Number
    """What the weights and the workspace leave for the KV cache."""
    usable: Number = 0.0
    """What the engine takes of the main memory, for all three."""

    @classmethod
    def filled(
        cls,
        pool: Pool,
        fraction: Number,
        workspace: Number,
        claimed: Number,
        wanted: Number,
        engine_fraction: Number = 0.0,
    ) -> "Memory":
        """Weights spill only after the `claimed` bytes of KV cache have their room. That grows up to `wanted`."""
        tiers, weight_bytes = pool.chip.memory, pool.weight_bytes + loading.padding_bytes(pool)
        weight_bytes += loading.absorbed_bytes(pool)
        for_weights, for_cache = (
            tuple(dict.fromkeys(place or (0,))) for place in (pool.place.weights, pool.place.kv_cache)
        )
        free = [tier.capacity for tier in tiers]
        # Weights that may spill fill the main memory last, so they do not shrink a share of what is free.
        resident = weight_bytes if for_weights == (0,) else 0.0
        own = _usable(pool.engine, engine_fraction, free[0], resident, workspace)
        usable = jnp.minimum(jnp.where(engine_fraction > 0, own, fraction * free[0]), free[0] - pool.engine.headroom)
        free[0] = usable - workspace
        weight_room = sum(free[index] for index in for_weights) + (workspace if 0 in for_weights else 0.0)
        free[0] = jnp.maximum(free[0], 0.0)

        beside_cache = list(free)
        if len(for_weights) > 1:
            spare = jnp.maximum(sum(free[index] for index in for_weights) - weight_bytes, 0.0)
            claims = _fill(claimed * (1 + 1e-9), for_cache, free)
            for index in for_cache:
                if index in for_weights:
                    claim = jnp.minimum(jnp.minimum(claims[index], free[index]), spare)
                    beside_cache[index], spare = free[index] - claim, spare - claim
        weights = _fill(weight_bytes, for_weights, beside_cache)
        left = [jnp.maximum(room - weights.get(index, 0.0), 0.0) for index, room in enumerate(free)]
        cache_room = sum(left[index] for index in for_cache)
        cache = _fill(jnp.minimum(wanted, cache_room), for_cache, left)
        stored = Storage.of(tiers, weights), Storage.of(tiers, cache)
        return cls(*stored, weight_bytes, workspace, weight_room, cache_room, usable)

    def setting_aside(self, size: Number) -> "Memory":
        """Without a part of the KV cache that holds no running sequence."""
        return attrs.evolve(self, cache_room=jnp.maximum(self.cache_room - size, 0.0))

    def limits(self) -> Iterator[Limit]:
        beside = self.workspace if 0 in dict(self.weights.held) else 0.0
        yield Limit.at_most(
            self.weight_bytes + beside,
            self.weight_room,
            "each chip needs {weights:B} for weights and {workspace:B} of workspace, and has {have:B} to use; "
            "shard over more chips or quantize the weights, lower `serve.chunk` or `serve.batch` for less workspace, "
            "or raise `serve.engine_fraction` if the chip has more",
            weights=self.weight_bytes,
            workspace=beside,
        )


def _usable(engine: Engine, fraction: Number, capacity: Number, weights: Number, workspace: Number) -> Number:
    """Weights, workspace and KV cache together, at the fraction f of the engine's own flag.

    With a capacity C, weights W, workspace A and the runtime's part R of that, the KV cache gets

        vLLM           f C - W - A      (v1/worker/gpu_worker.py)
        SGLang         f (C - R) - W    (mem_cache/kv_cache_configurator.py)
        TensorRT-LLM   f (C - W - A)    (_torch/pyexecutor/_util.py)
    """
    static = fraction * (capacity - engine.reserved_memory) + workspace
    of_free = capacity - (1 - fraction) * jnp.maximum(capacity - weights - workspace, 0.0)
    return jnp.where(
        engine.static_fraction > 0, static, jnp.where(engine.free_fraction > 0, of_free, fraction * capacity)
    )


def _fill(size: Number, order: Sequence[int], room: Sequence[Number]) -> dict[int, Number]:
    """The last tier takes what is left, whether it has the room or not."""
    held = {}
    for index in order[:-1]:
        held[index] = jnp.minimum(size, room[index])
        size = size - held[index]
    return {**held, order[-1]: size}
