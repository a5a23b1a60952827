"""Steps that carry prefill chunks, as closed and open loads both see them. docs/queueing.md derives it.

In a pipeline a step is a round of all micro-batches, each with a token budget of its own.
"""

import attrs

from infer.plugin import Cost, Number, Replica, Step, Workload, jnp
from infer.plugins.policies.queueing.queues import expected_min, root
from infer.plugins.policies.queueing.steps import chunk_count, mixed_step, prefill_budget, rounded_up

_FULLEST_BIN = 0.75
"""Of n balls in r bins at random, the fullest has about n / r + this * sqrt(2 (n - 1) / r * ln r)."""


@attrs.frozen
class MixedStep:
    step: Step
    """Its first micro-batch."""
    micro_batches: Number
    """How many of those its prompt tokens fill."""
    requests: Number
    """The requests in prefill on one rank."""


class MixedSteps:
    """How prompts fill the steps of a replica in which `running` sequences decode."""

    def __init__(self, replica: Replica, workload: Workload, running: Number) -> None:
        pool, shard = replica.pool, replica.pool.shard
        self._pool, self._workload, self._ranks = pool, workload, shard.attention_data
        decodes = pool.engine.mixes_prefill * running
        self._budget = prefill_budget(replica, workload, decodes / self._ranks / shard.pipeline)
        self._capacity = shard.pipeline * self._budget
        self.chunks = chunk_count(pool, workload, self._capacity)
        """The steps that one prompt takes."""
        self.full = self._ranks * self._capacity / workload.fresh
        """The prompts that fill a step."""
        # The pipeline's depth in units of its longest stage. Where decodes fill it, a step's price has that pace.
        self._stages = jnp.maximum(pool.decoder.model.depth / pool.decoder.stage_layers, replica.micro_batches(decodes))

    def prompts(self, requests: Number) -> Number:
        """The prompts' worth of tokens in a step while that many requests are in prefill."""
        return jnp.minimum(requests / self.chunks, self.full)

    def side_by_side(self, group: Number, crowding: Number = 0.0) -> Number:
        """The mean requests in the steps of a `group` that starts together, and ends with its fullest rank."""
        exact = self._on_fullest_rank(group, 0.0, crowding) * self._workload.fresh / self._capacity
        steps = rounded_up(self._pool, exact, exact**2 * (self._workload.inputs.square - 1) / group)
        return group * jnp.minimum(self.chunks / steps, 1.0)

    def holding(
        self, decodes: Number, requests: Number, variance: Number, group: Number = 1.0, crowding: Number = 0.0
    ) -> MixedStep:
        """The mean step with that many `requests` in prefill, a count with that `variance`, or of an aligned `group`.

        `crowding` goes from 0, where a prompt takes the idlest rank, to 1, where it takes the one with a free slot.
        """
        workload, busy = self._workload, jnp.minimum(requests, self._ranks)
        tokens = self.prompts(requests) * workload.fresh
        deviation = root((workload.inputs.square - 1) * busy / requests + variance / requests**2)
        group = jnp.maximum(group, requests)
        longest = tokens / group * self._on_fullest_rank(group, variance, crowding)
        # All but the last chunk of a prompt fill the budget, and one such chunk on any rank that is out of step with
        # the others sets the pace.
        unused = self._capacity - expected_min(longest, self._capacity, deviation)
        unused *= self.chunks ** -jnp.minimum(variance, busy - 1)
        fullest = self._pool.decoder.site.on_busiest_rank(
            tokens / busy, jnp.maximum(self._capacity - unused, tokens / busy)
        )
        first = jnp.where(self._pool.shard.pipeline > 1, expected_min(fullest, self._budget, deviation) / fullest, 1.0)
        # A step is priced as if the ranks that prefill had equal shares.
        sharing = jnp.where(self._ranks > 1, tokens / fullest, first * self.prompts(requests) * self.chunks)
        step = mixed_step(workload, decodes, first * tokens / workload.fresh, sharing)
        return MixedStep(step, 1 / first, requests / busy)

    def alone(self, decodes: Number, length: Number) -> tuple[Step, Number]:
        """The mean chunk of one prompt of that relative `length`, and the passes that the whole prompt takes."""
        workload = self._workload
        chunks = jnp.maximum(length * workload.fresh / self._budget, 1.0)
        step, further = mixed_step(workload, decodes, length / chunks, 1.0), length / workload.inputs.square
        step = attrs.evolve(step, start=step.start * further, end=step.end * further)
        return step, self._pool.pipeline_passes(chunks, self._stages)

    def duration(self, mixed: MixedStep, cost: Cost, followed: Number) -> Number:
        """What a step takes, where the next one has a prefill too with the probability `followed`.

        Micro-batches cannot overtake one another. So a prompt's own pay the bubble of GPipe, unless the next
        step's fill it, and then a step takes one pass through the stages.
        """
        passes, filled = self._pool.pipeline_passes, mixed.micro_batches
        alone = passes(self.chunks * filled, self._stages) / self.chunks
        in_stream = jnp.maximum(passes(1.0, self._stages), filled / self._stages)
        return cost.time.total * (alone + followed * (in_stream - alone))

    def lag(self, mixed: MixedStep, cost: Cost, followed: Number) -> Number:
        """How long after the end of its last step a prompt leaves the pipeline. One early in it leaves sooner."""
        drain = cost.time.total * (self._pool.pipeline_passes(mixed.micro_batches, self._stages) - 1)
        return jnp.maximum(drain, 0.0) * (followed - (1 - 1 / mixed.requests) / 2)

    def _on_fullest_rank(self, requests: Number, variance: Number, crowding: Number) -> Number:
        """In mean prompts: a share rounded up or drawn at random, and what the longest prompt exceeds the mean by."""
        ranks = self._ranks
        even = requests / ranks
        rounded = jnp.maximum(rounded_up(self._pool, even - 0.5 / ranks, (variance + 1 / 12) / ranks**2), even)
        drawn = _FULLEST_BIN * root(2 * crowding * (requests - 1) / ranks * jnp.log(ranks))
        return jnp.maximum(rounded, even + drawn) + self._workload.inputs.largest_of(jnp.minimum(requests, ranks)) - 1


@attrs.frozen
class Hold:
    """DP attention ranks step together, so an engine delays a prefill until other ranks have a prompt too."""

    joined: Number
    """The prompts that come while the first is held."""
    steps: Number
    """The mean prompt's wait."""

    @classmethod
    def until(cls, wanted: Number, expected: Number, limit: Number) -> "Hold":
        """Until `wanted` more have come, or for `limit` steps, in which the `expected` ones come.

        The prompts of a full group wait for half of the hold. Where time runs out, the first waits for all of it.
        """
        whole = jnp.maximum(wanted, 1.0)
        # E[min(N, w)] of a Poisson count: exact for w = 1, and within 2% where both are w.
        power = jnp.minimum(jnp.sqrt(whole), 16.0)
        joined = whole * (-jnp.expm1(-(jnp.maximum(expected / whole, 1e-12) ** power))) ** (1 / power)
        used = joined / jnp.maximum(expected, 1e-12 * whole)
        held = jnp.clip(wanted, 0.0, 1.0)  # Fewer than one means one, for that share of the prompts.
        waits = held * used * limit * (1 + joined + used**2) / 2
        return cls(held * joined, waits / (1 + held * joined))
