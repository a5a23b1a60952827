"""The settings of prefix caching, and the slower tiers from which a prefix is loaded before its prompt goes on."""

from collections.abc import Iterator, Sequence

import attrs

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.hardware import Tier
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number
from infer.compiler.ir.operations import Time
from infer.compiler.lowering.pool import Pool, Step
from infer.compiler.serving.deployment import Deployment, Technique
from infer.compiler.serving.reuse.checkpoints import has_intervals, needs_checkpoints, state_block
from infer.compiler.serving.reuse.hit_cost import PREFIX_LOAD
from infer.compiler.serving.reuse.settled import Settled, TierReads
from infer.compiler.serving.service import Service
from infer.compiler.serving.workload import Workload
from infer.dsl.fields import members, quantity, share
from infer.dsl.schema import kind


@kind("prefix_cache")
class PrefixCache(Technique):
    """How prefixes are cached. Without this block, they are kept in the KV cache that running requests leave."""

    sort = "prefix_cache"
    stage = "step"
    tier: tuple[int, ...] | None = members(
        "chip.memory", "Slower tiers that prefixes are also written to. A hit passes each tier on its way to the chip."
    )
    resident: Number = share("The share of a stated `workload.cached` that is still in the main memory.", default=0)
    block: Number = quantity(
        "tok", "Prefixes are reused in whole blocks of this size (`block_size`).", default=16, whole=True, minimum=1
    )
    checkpoint: Number = quantity(
        "tok",
        "Recurrent states and compressed KV caches are saved only at multiples of this (`--mamba-track-interval`).",
        default=256,
        whole=True,
        minimum=1,
    )

    @classmethod
    def of(cls, deployment: Deployment) -> "PrefixCache":
        return next((technique for technique in deployment.techniques if isinstance(technique, cls)), None) or cls()

    def tiers(self, pool: Pool) -> list[Tier]:
        """In the chip's order, which is the nearest first."""
        return [tier for index, tier in enumerate(pool.chip.memory) if index in (self.tier or ())]

    def capacities(self, pool: Pool, main: Number) -> list[Number]:
        """The bytes of one chip's KV cache that the `main` memory holds, and then each tier with all before it."""
        capacities = [main]
        for tier in self.tiers(pool):
            own, nearer = tier.capacity * _chips_to_a_copy(pool), capacities[-1]
            is_exclusive = added_field(pool.engine, "exclusive_tiers") > 0
            capacities.append(jnp.where(is_exclusive, own + nearer, jnp.maximum(own, nearer)))
        return capacities

    def granule(self, pool: Pool, length: Number) -> Number:
        """A hit ends at a multiple of this many tokens."""
        block = self.block * jnp.maximum(pool.decoder.site.rounding.up(state_block(pool) / self.block), 1.0)
        is_saved_rarely = needs_checkpoints(pool, length) * has_intervals(pool) > 0
        return jnp.where(is_saved_rarely, jnp.maximum(self.checkpoint, block), block)

    def load_time(self, pool: Pool, reads: Sequence[TierReads]) -> Number:
        """For the mean request. Each read has a whole checkpoint of windows and states."""
        return sum(
            own.chance * (pool.cache_bytes(own.tokens / jnp.maximum(own.chance, 1e-9)) / tier.bandwidth + tier.latency)
            for own, tier in zip(reads, self.tiers(pool), strict=False)
        )

    def stated_reads(self, workload: Workload) -> TierReads:
        tokens = workload.input - workload.fresh
        return TierReads(tokens * (1 - self.resident), jnp.minimum(tokens, 1.0) * (1 - self.resident))

    def lower(self, pool: Pool, deployment: Deployment) -> Pool:
        workload = deployment.workload
        if self.tier is None:
            return pool
        reuse = workload.reuse if isinstance(workload, Settled) else None
        reads = reuse.reads if reuse else [self.stated_reads(workload)] * len(self.tier)

        def load(step: Step) -> Time:
            """Each prompt pays in step with its fresh tokens, and the attention ranks load side by side."""
            ranks = jnp.clip(step.prompts, 1.0, pool.shard.attention_data)
            return Time(memory=step.prefill / workload.fresh / ranks * self.load_time(pool, reads))

        return attrs.evolve(pool, delays=(*pool.delays, (PREFIX_LOAD, load)))

    def service_limits(self, deployment: Deployment, service: Service) -> Iterator[Limit]:
        """A prefill pool on another chip uses its tier in the same position. A stated hit must fit each tier."""
        pool, workload = (service.prefiller or service.replica).pool, deployment.workload
        tokens = workload.input - workload.fresh
        for index in self.tier or ():
            if index >= len(pool.chip.memory):
                message = "prefill pool: prefixes are in memory tier {need}, and its chip has only {have}; add the tier"
                yield Limit.at_most(index + 1.0, float(len(pool.chip.memory)), message)
            elif not (isinstance(workload, Settled) and workload.reuse):
                yield Limit.at_most(
                    jnp.minimum(tokens, 1.0) * pool.cache_bytes(tokens),
                    pool.chip.memory[index].capacity * _chips_to_a_copy(pool),
                    "one prefix needs {need:B} on a chip, and `prefix_cache.tier` has {have:B}; choose a larger tier",
                )


def _chips_to_a_copy(pool: Pool) -> Number:
    """The chips that pool their parts of a tier. Each must hold a whole KV cache, the drafter's included."""
    drafters = (jnp.minimum(each.passes, 1.0) * each.decoder.sequence_bytes(1.0) for each in pool.companions)
    is_whole = pool.cache_bytes(1.0) >= (1 - 1e-9) * sum(drafters, pool.decoder.sequence_bytes(1.0))
    shares = is_whole & (added_field(pool.engine, "deduplicates_tiers") > 0)
    return jnp.where(shares, jnp.minimum(pool.shard.tensor, added_field(pool.chip, "node_size")), 1.0)
