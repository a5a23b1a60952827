"""How weights and KV cache fill the memory tiers of the fullest chip."""

from collections.abc import Iterator, Sequence

import attrs

from infer.compiler.ir.hardware import Tier
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number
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

    @classmethod
    def filled(cls, pool: Pool, fraction: Number, workspace: Number, claimed: Number, wanted: Number) -> "Memory":
        """Weights spill only after the `claimed` bytes of KV cache have their room. That grows up to `wanted`."""
        tiers, weight_bytes = pool.chip.memory, pool.weight_bytes
        for_weights, for_cache = (
            tuple(dict.fromkeys(place or (0,))) for place in (pool.place.weights, pool.place.kv_cache)
        )
        free = [tier.capacity for tier in tiers]
        free[0] = fraction * free[0] - workspace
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
        return cls(
            Storage.of(tiers, weights), Storage.of(tiers, cache), weight_bytes, workspace, weight_room, cache_room
        )

    def limits(self) -> Iterator[Limit]:
        beside = self.workspace if 0 in dict(self.weights.held) else 0.0
        yield Limit.at_most(
            self.weight_bytes + beside,
            self.weight_room,
            "each chip needs {weights:B} for weights and {workspace:B} of workspace, and has {have:B} to use; "
            "shard over more chips or quantize the weights",
            weights=self.weight_bytes,
            workspace=beside,
        )


def _fill(size: Number, order: Sequence[int], room: Sequence[Number]) -> dict[int, Number]:
    """The last tier takes what is left, whether it has the room or not."""
    held = {}
    for index in order[:-1]:
        held[index] = jnp.minimum(size, room[index])
        size = size - held[index]
    return {**held, order[-1]: size}
