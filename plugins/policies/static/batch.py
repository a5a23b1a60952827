"""One static batch, from its start to the end of its longest output."""

from typing import TypeVar

import attrs

from infer.plugin import (
    Z_99,
    Admission,
    Cost,
    Number,
    Pool,
    Replica,
    Service,
    Step,
    Workload,
    as_tree,
    jax,
    jnp,
    reply_steps,
)
from infer.plugins.policies.queueing.finite_run import longest_reply
from infer.plugins.policies.queueing.fixed_point import pick
from infer.plugins.policies.queueing.queues import Delay, expected_min, root
from infer.plugins.policies.queueing.steps import decode_step, device_time, mixed_step, reply_gain, rounded_up

_Record = TypeVar("_Record")

_SKEW, _BOUNDED = 0.7, 1.1
"""A batch's p99 lies this many more deviations out for each sigma, and that many fewer with uniform replies. Tuned."""
_LONGEST = 1.25
"""The factor on what the longest prompts add to the fullest rank, which may have one more of them too. Tuned."""


@as_tree
@attrs.frozen(kw_only=True)
class StaticBatch:
    step: Step
    """The mean token's decode step. Finished sequences stay in it as padding, so the later, slower steps give fewer."""
    decode: Cost
    long_context_step: Number
    """What prompts at the 99th percentile of a batch's mean length add to that step."""
    prefill: Number
    """From its start to its first tokens."""
    duration: Number
    variance: Number
    """The variance of its duration, over the squared mean."""
    deviations: Number
    """The standard deviations by which the p99 of its duration exceeds the mean."""

    @property
    def size(self) -> Number:
        return self.step.sequences

    @property
    def overrun(self) -> Number:
        """The p99 of its duration less the mean."""
        return self.deviations * root(self.variance) * self.duration

    def decoding(self, pool: Pool, workload: Workload) -> Number:
        """From the mean request's first token to its last."""
        return (workload.output - 1) * self.decode.time.total / reply_gain(pool, workload)

    def prefill_tail(self, workload: Workload) -> Delay:
        """The mean of n prompts varies 1 / sqrt(n) as much as one."""
        return Delay(0.0, self.prefill * (workload.inputs.p99 - 1) / jnp.sqrt(self.size))

    def service(
        self,
        admission: Admission,
        workload: Workload,
        ttft: Delay,
        rate: Number,
        peak: Number,
        large_batch_step: Number = 0.0,
    ) -> Service:
        """`large_batch_step` is what a batch at the 99th percentile of sizes adds to a decode step."""
        step, gain = self.decode.time.total, reply_gain(admission.replica.pool, workload)
        return Service(
            replica=admission.replica,
            step=self.step,
            step_cost=self.decode,
            running=self.size,
            memory=admission.memory(self.size),
            ttft=ttft.mean,
            tpot=step / gain,
            ttft_p99=ttft.p99,
            tpot_p99=(step + root(large_batch_step**2 + self.long_context_step**2)) / gain,
            request_rate=rate,
            peak_rate=peak,
            prefill_share=self.prefill / self.duration,
            limits=admission.limits,
        )


def static_batches(replica: Replica, workload: Workload, *sizes: Number, slots: Number = 0.0) -> list[StaticBatch]:
    """duration = prefill + (E[longest output] - 1) / tokens per step * t_decode, for a batch of each size.

    A size below `slots` is the mean of a Poisson count, which smooths the steps of whole prompts and chunks.
    """
    pool, ranks, replies = replica.pool, replica.pool.shard.attention_data, reply_steps(replica.pool, workload)

    def batch(size: Number) -> StaticBatch:
        per_rank, site = jnp.maximum(size / ranks, 1.0), pool.decoder.site
        fullest = site.on_busiest_rank(per_rank, _on_fullest_rank(pool, workload, size, slots))
        exact, varied = fullest * workload.fresh / replica.chunk, (workload.inputs.square - 1) / per_rank
        from_count = jnp.clip(slots - size, 0.0, 1.0) * (size - 1) / (ranks * per_rank) ** 2
        chunks = rounded_up(pool, exact, exact**2 * (varied + from_count))
        longest, varies = workload.output * longest_reply(pool, workload, size), replies.variance_of_largest(size)
        # A step falls more often in a long batch, so it lies E[L²] / (2 E[L]) into the longest reply.
        step, halfway = (
            decode_step(workload, size),
            Step(sequences=size, context=workload.input + longest * (1 + varies) / 2),
        )
        long_context = step.context + workload.input * (workload.inputs.p99 - 1) / jnp.sqrt(per_rank)
        # A step is priced as if the ranks that prefill had equal shares.
        requests = jnp.maximum(size / chunks, jnp.minimum(size, ranks))
        requests = jnp.where(ranks > 1, site.on_busiest_rank(requests, size / fullest), requests)
        prefill_step = mixed_step(workload, 0.0, size / chunks, requests)
        slow, start = (attrs.evolve(step, context=context) for context in (long_context, workload.input))
        decode, slower, padded, opening, chunk = replica.costs(step, slow, halfway, start, prefill_step)
        # All but the last chunk fill the token budget, and a pipeline's bubble is that of a full one.
        first = jnp.maximum(expected_min(exact, 1.0, root(varied)) * chunks / exact, 1.0)
        prefill = chunk.time.total * pool.pipeline_passes(chunks, pool.shard.pipeline)
        prefill += device_time(chunk) * (first - 1) * pool.pipeline_passes(0.0, pool.shard.pipeline)
        decoding = (longest - 1) / reply_gain(pool, workload) * padded.time.total
        elasticity = 2 - opening.time.total / padded.time.total  # A longer reply has slower steps too.
        duration = prefill + decoding
        of_prompts = (prefill / duration) ** 2 * (workload.inputs.square - 1) / size
        of_replies = (elasticity * decoding / duration) ** 2 * varies
        variance, uniform = of_prompts + of_replies, replies.spread**2 / 3 / (replies.square - 1 + 1e-12)
        skew = of_prompts * _SKEW * workload.inputs.sigma / jnp.sqrt(size)
        skew += of_replies * (_SKEW * replies.sigma - _BOUNDED * uniform)
        return StaticBatch(
            step=step,
            decode=decode,
            long_context_step=slower.time.total - decode.time.total,
            prefill=prefill,
            duration=duration,
            variance=variance,
            deviations=Z_99 + skew / (variance + 1e-12),
        )

    stacked = jax.vmap(batch)(jnp.stack(sizes))
    return [pick(stacked, index) for index in range(len(sizes))]


def between(one: _Record, other: _Record, share: Number) -> _Record:
    """The mean of two records, of which the `other` has that share."""
    mean: _Record = jax.tree.map(lambda one, other: one + share * (other - one), one, other)
    return mean


def _on_fullest_rank(pool: Pool, workload: Workload, size: Number, slots: Number) -> Number:
    """In mean prompts. DP attention ranks take them in turn, so one has a share rounded up, or the longest ones."""
    ranks = pool.shard.attention_data
    even = jnp.maximum(size / ranks, 1.0)
    longer = _LONGEST * (workload.inputs.largest_of(jnp.minimum(size, ranks)) - 1)
    at_random = rounded_up(pool, (size - 0.5) / ranks, (size - 1 + 1 / 12) / ranks**2)
    whole = pool.decoder.site.rounding.up(jnp.maximum(even, slots / ranks))
    whole = jnp.where(size < slots, jnp.minimum(at_random, whole), whole)
    excess = root((whole - even) ** 2 + longer**2 * even)
    return even + jnp.maximum(excess - 1e-6, 0.0)  # Even ranks stay exactly even, since tokens are rounded up later.
