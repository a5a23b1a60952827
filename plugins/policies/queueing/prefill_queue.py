"""Prompts that arrive at random (Poisson) and queue for the token budget of chunked prefill."""

import attrs

from infer.plugin import Number, Replica, Step, Workload, as_tree, jnp
from infer.plugins.policies.queueing.queues import MAX_LOAD, Delay, all_busy, queue_wait, root, shows_in_p99
from infer.plugins.policies.queueing.steps import mixed_step
from infer.plugins.policies.queueing.tails import long_prompt_tail


@as_tree
@attrs.frozen
class Chunking:
    """How prompts fill a replica's steps. A step here is one pass through the whole pipeline."""

    chunks: Number
    """The chunks of one prompt."""
    prompts_per_step: Number
    """The prompts' worth of tokens in a full micro-batch."""
    ranks: Number
    """The DP attention ranks that a full micro-batch is spread over."""
    stages: Number
    """The pipeline's depth, in units of its longest stage."""

    @classmethod
    def of(cls, replica: Replica, workload: Workload, budget: Number, slots: Number) -> "Chunking":
        """`budget` is a rank's prefill tokens in a step, and `slots` the prompts that the KV cache holds."""
        decoder, shard = replica.pool.decoder, replica.pool.shard
        exact = workload.fresh / budget
        # E[ceil(x)] goes from ceil(E[x]) to E[x] + 1/2 as four standard deviations of x come to span a whole chunk.
        varied = jnp.minimum(4 * exact * root(workload.inputs.square - 1), 1.0)
        chunks = (1 - varied) * decoder.site.rounding.up(exact) + varied * (exact + 0.5)
        per_stage = jnp.maximum(slots / shard.pipeline, 1.0)
        ranks, stages = jnp.minimum(per_stage, shard.attention_data), decoder.model.depth / decoder.stage_layers
        return cls(jnp.maximum(chunks, 1.0), jnp.minimum(ranks / exact, per_stage), ranks, stages)

    def steps(self, workload: Workload, piggybacked_decodes: Number) -> tuple[Step, Step]:
        """A step with one chunk of one prompt, and a step whose token budget is full."""
        solo, full = mixed_step(workload, piggybacked_decodes, 1 / self.chunks, 1.0), self.prompts_per_step
        return solo, mixed_step(workload, piggybacked_decodes, full, jnp.maximum(full, self.ranks))


@as_tree
@attrs.frozen
class PrefillQueue:
    """A replica's prefills. A solo prompt pays for its steps in full, and prompts that meet share that cost."""

    chunking: Chunking
    solo_chunk_time: Number
    full_step_time: Number
    solo_chunk_work: Number
    """The device time that a chunk adds to a step."""

    @property
    def solo_passes(self) -> Number:
        """Prefill of c chunks over p stages takes (c + p - 1) / p forward passes (GPipe, arXiv:1811.06965)."""
        return (self.chunking.chunks + self.chunking.stages - 1) / self.chunking.stages

    @property
    def solo_time(self) -> Number:
        return self.solo_passes * self.solo_chunk_time

    @property
    def peak_rate(self) -> Number:
        full = self.chunking.stages * self.chunking.prompts_per_step / self.full_step_time
        return jnp.maximum(full, 1 / self.solo_time)

    @property
    def work(self) -> Number:
        """The part of a prompt's prefill time that grows with its length."""
        return jnp.minimum(self.chunking.ranks / self.peak_rate, self.solo_passes * self.solo_chunk_work)

    def with_stragglers(self, rate: Number, workload: Workload) -> "PrefillQueue":
        """DP attention ranks step together, so prompts that meet go at the pace of the longest."""
        step = solo = self.solo_chunk_time
        for _ in range(2):  # Slower steps make more prompts meet.
            together = jnp.minimum(root(1 + (rate * self.solo_passes * step) ** 2), self.chunking.ranks)
            step = solo * self._slowdown(workload.inputs.largest_of(together))
        return attrs.evolve(self, solo_chunk_time=jnp.minimum(step, jnp.maximum(self.full_step_time, solo)))

    def _slowdown(self, length: Number) -> Number:
        """The factor on a step from one rank's prompt of that relative length, of which it takes at most a chunk."""
        own = self.chunking
        length = jnp.minimum(length, jnp.maximum(own.prompts_per_step * own.chunks / own.ranks, 1.0))
        return root(1 + (1 - 1 / own.ranks) * (self.work / self.solo_time) ** 2 * (length**2 - 1))

    def load(self, rate: Number) -> Number:
        return jnp.minimum(rate / self.peak_rate, MAX_LOAD)

    def busy(self, rate: Number) -> Number:
        """The share b of the time in steps with a prefill. It solves b = u + a sqrt(1 - b²).

        u is the load at full steps. A step takes all prompts that came during the last one, so about sqrt(1 - b²) of
        them open a step of their own, and a is the load that this would add if all did.
        """
        load, added = self.load(rate), rate * (self.solo_time - 1 / self.peak_rate)
        return (load + added * root(1 + added**2 - load**2)) / (1 + added**2)

    def steps_per_prompt(self, rate: Number) -> Number:
        shared = 1 / (self.chunking.prompts_per_step * self.chunking.stages)
        return shared + (self.solo_passes - shared) * root(1 - self.busy(rate) ** 2)

    def mean_step_time(self, rate: Number) -> Number:
        mean = self.busy(rate) / (rate * self.steps_per_prompt(rate))
        return jnp.clip(mean, self.solo_chunk_time, self.full_step_time + 1e-12)

    def fcfs_wait(self, rate: Number, workload: Workload, gaps: Number, replicas: Number = 1.0) -> Delay:
        """The wait behind other prompts, each at its share of a full step, at `rate` for each of the replicas."""
        return queue_wait(replicas, replicas * rate, replicas * self.peak_rate, workload.inputs.square, gaps=gaps)

    def latency(
        self, rate: Number, workload: Workload, wait: Delay, replicas: Number = 1.0, decode_time: Number = 0.0
    ) -> Delay:
        """From arrival to the end of the prefill: `wait`, the step in progress, its own chunks, and later prompts.

        `decode_time` is the length of the steps that a replica runs while it has no prompt.
        """
        lengths, load, busy, stages = workload.inputs, self.load(rate), self.busy(rate), self.chunking.stages
        # `wait` counts a chunk at its share of a full step. The step in progress takes this much more.
        unshared = jnp.maximum(self.mean_step_time(rate) / stages - 1 / (self.peak_rate * self.chunking.chunks), 0.0)
        none_idle = all_busy(replicas, busy)
        found = unshared * self._slowdown(lengths.square)  # The inspection paradox: a long step is found more often.
        residual = none_idle * found / (replicas + 1) + (1 - busy) * decode_time / stages / 2
        longest = jnp.maximum(unshared * self._slowdown(lengths.p99) * shows_in_p99(none_idle), decode_time / stages)
        wait += Delay(residual, jnp.maximum(longest - residual, 0.0))

        # Prompts that arrive while it waits fill the rest of its last step.
        room = jnp.maximum(self.full_step_time - self.solo_chunk_time, self.full_step_time * load / 2) + 1e-12
        arrived = [load / (1 + load) * time for time in (wait.mean, wait.p99)]
        filled, filled_p99 = (time * room / (time + room) for time in arrived)
        own = Delay(self.solo_time, long_prompt_tail(self.solo_time, self.work, workload))
        return own + Delay(wait.mean + filled, wait.excess + filled_p99 - filled)
