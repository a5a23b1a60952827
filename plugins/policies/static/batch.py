"""One static batch, from its start to the end of its longest output."""

import attrs

from infer.plugin import Cost, Number, Replica, Step, Workload, as_tree, jax, jnp
from infer.plugins.policies.queueing.fixed_point import pick
from infer.plugins.policies.queueing.queues import Delay, root
from infer.plugins.policies.queueing.steps import mixed_step

_OVERRUN_DEVIATIONS = 2.5
"""The p99 of a batch's duration as an arrival finds it, in standard deviations: a little over a normal's. Tuned."""


@as_tree
@attrs.frozen(kw_only=True)
class StaticBatch:
    step: Step
    """Its mean decode step. Finished sequences stay in it as padding."""
    decode: Cost
    long_context_step: Number
    """What prompts at the 99th percentile of a batch's mean length add to that step."""
    prefill: Number
    """From its start to its first tokens."""
    duration: Number
    variance: Number
    """The variance of its duration, over the squared mean."""

    @property
    def size(self) -> Number:
        return self.step.sequences

    @property
    def overrun(self) -> Number:
        """The p99 of its duration less the mean."""
        return _OVERRUN_DEVIATIONS * root(self.variance) * self.duration

    def prefill_tail(self, workload: Workload) -> Delay:
        """The mean of n prompts varies 1 / sqrt(n) as much as one."""
        return Delay(0.0, self.prefill * (workload.inputs.p99 - 1) / jnp.sqrt(self.size))


def static_batches(replica: Replica, workload: Workload, *sizes: Number) -> list[StaticBatch]:
    """duration = prefill + (E[longest output] - 1) / tokens per step * t_decode, for a batch of each size."""
    pool, ranks = replica.pool, replica.pool.shard.attention_data

    def batch(size: Number) -> StaticBatch:
        per_rank, busy_ranks = jnp.maximum(size / ranks, 1.0), jnp.minimum(size, ranks)
        chunks = jnp.maximum(pool.decoder.site.rounding.up(per_rank * workload.fresh / replica.chunk), 1.0)
        longest = workload.output * workload.outputs.largest_of(size)
        step = Step(sequences=size, context=workload.input + longest / 2)
        long_context = step.context + workload.input * (workload.inputs.p99 - 1) / jnp.sqrt(per_rank)
        prefill_step = mixed_step(workload, 0.0, size / chunks, jnp.maximum(size / chunks, busy_ranks))
        decode, slower, chunk = replica.costs(step, attrs.evolve(step, context=long_context), prefill_step)
        # DP attention ranks wait for the one with the most tokens, whose excess counts half (tuned).
        excess = (workload.inputs.largest_of(busy_ranks) - 1) / jnp.sqrt(per_rank) / 2
        straggler = pool.decoder.site.on_busiest_rank(1.0, 1 + excess)
        prefill = straggler * chunk.time.total * pool.pipeline_passes(chunks, pool.shard.pipeline)
        decoding = (longest - 1) / pool.gain * decode.time.total
        variance = prefill**2 * (
            workload.inputs.square - 1
        ) / size + decoding**2 * workload.outputs.variance_of_largest(size)
        return StaticBatch(
            step=step,
            decode=decode,
            long_context_step=slower.time.total - decode.time.total,
            prefill=prefill,
            duration=prefill + decoding,
            variance=variance / (prefill + decoding) ** 2,
        )

    stacked = jax.vmap(batch)(jnp.stack(sizes))
    return [pick(stacked, index) for index in range(len(sizes))]
