"""Prefixes that wait in a slower tier, and must be loaded before their prompt goes on."""

from collections.abc import Iterator

import attrs

from infer.plugin import Deployment, Limit, Number, Pool, Service, Step, Technique, Time, jnp, kind, members, share


@kind("prefix_cache")
class PrefixCache(Technique):
    """Where the `workload.cached` share of a prompt is kept. Without this block, it is already in place."""

    sort = "prefix_cache"
    stage = "step"
    one_of = ("tier",)
    tier: tuple[int, ...] | None = members("chip.memory", "The tier that holds prefixes. A list is read in turn.")
    resident: Number = share("The share of hits that are still in the main memory.", default=0)

    def lower(self, pool: Pool, deployment: Deployment) -> Pool:
        tiers = [tier for index, tier in enumerate(pool.chip.memory) if index in (self.tier or ())]

        def load(step: Step) -> Time:
            """Each prompt pays in step with its fresh tokens, and the attention ranks load side by side."""
            ranks = jnp.clip(step.prompts, 1.0, pool.shard.attention_data)
            loads = step.prefill / deployment.workload.fresh / ranks * (1 - self.resident)
            size, has_prefix = _prefix(pool, deployment)
            return Time(memory=loads * sum(size / tier.bandwidth + has_prefix * tier.latency for tier in tiers))

        return attrs.evolve(pool, delays=(*pool.delays, ("prefix load", load)))

    def service_limits(self, deployment: Deployment, service: Service) -> Iterator[Limit]:
        pool = (service.prefiller or service.replica).pool
        return (self._room(index, pool, deployment) for index in self.tier or ())

    def _room(self, index: int, pool: Pool, deployment: Deployment) -> Limit:
        """A prefill pool on another chip uses its tier in the same position."""
        if index >= len(pool.chip.memory):
            message = "prefill pool: prefixes are in memory tier {need}, and its chip has only {have}; add the tier"
            return Limit.at_most(index + 1.0, float(len(pool.chip.memory)), message)
        message = "one prefix needs {need:B} on a chip, and `prefix_cache.tier` has {have:B}; choose a larger tier"
        return Limit.at_most(_prefix(pool, deployment)[0], pool.chip.memory[index].capacity, message)


def _prefix(pool: Pool, deployment: Deployment) -> tuple[Number, Number]:
    """Its bytes on a chip, and 1 if there is any."""
    length = deployment.workload.input - deployment.workload.fresh
    has_prefix = jnp.minimum(length, 1.0)
    return has_prefix * pool.cache_bytes(length), has_prefix
