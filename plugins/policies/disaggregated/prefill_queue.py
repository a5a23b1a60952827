"""Prompts that arrive at random, and queue for the token budget of a replica that only prefills."""

import attrs

from infer.plugin import Number, Replica, Step, Workload, jnp
from infer.plugins.policies.continuous.long_prompts import LongPrompts
from infer.plugins.policies.queueing.queues import (
    MAX_LOAD,
    Delay,
    all_busy,
    expected_min,
    in_burst,
    queue_wait,
    root,
    saturating,
    shows_in_p99,
)
from infer.plugins.policies.queueing.steps import chunk_count, mixed_step
from infer.plugins.policies.queueing.tails import long_prompt_tail

_P99_OF_STEPS = 2.0
"""What other ranks add to the 99th percentile, over what they add to the mean. Tuned."""
_CROWDED = 2.5
"""Under open arrivals, the slowest prompts find this many times the usual arrivals in their steps. Tuned."""
_OUTLASTED = 0.3
"""The share of the prompts in flight with a long one that it holds up for about all of its time. Tuned."""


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
    solo_passes: Number
    """The passes through the pipeline that one prompt takes by itself."""
    straggling: Number
    """1 where ranks wait for the one with the longest prompt, and 0 for the ideal engine."""

    @classmethod
    def of(cls, replica: Replica, workload: Workload) -> "Chunking":
        pool, decoder, shard = replica.pool, replica.pool.decoder, replica.pool.shard
        spread = jnp.minimum(workload.fresh / pool.engine.micro_batch_tokens, shard.pipeline)
        chunks = jnp.maximum(chunk_count(pool, workload, replica.chunk), spread)
        per_stage = jnp.maximum(replica.room_for(workload.input) / shard.pipeline, 1.0)
        ranks, stages = jnp.minimum(per_stage, shard.attention_data), decoder.model.depth / decoder.stage_layers
        prompts, passes = (
            jnp.minimum(ranks * replica.chunk / workload.fresh, per_stage),
            pool.pipeline_passes(chunks, stages),
        )
        return cls(chunks, prompts, ranks, stages, passes, decoder.site.on_busiest_rank(0.0, 1.0))

    @property
    def budget(self) -> Number:
        """A rank's token budget, in units of the mean prompt's chunk."""
        return jnp.maximum(self.prompts_per_step * self.chunks / self.ranks, 1.0)

    @property
    def unevenness(self) -> Number:
        """The share by which a full chunk exceeds the mean, where a prompt is cut into full ones and a rest."""
        return jnp.clip(self.chunks - 1, 0.0, 1.0) * jnp.minimum(self.budget - 1, 1.0) / self.stages

    def steps(self, workload: Workload) -> tuple[Step, Step]:
        """A step with one chunk of one prompt, and a step whose token budget is full."""
        solo, full = mixed_step(workload, 0.0, 1 / self.chunks, 1.0), self.prompts_per_step
        return solo, mixed_step(workload, 0.0, full, jnp.maximum(full, self.ranks))


@attrs.frozen
class PrefillQueue:
    """A replica's prefills. A solo prompt pays for its steps in full, and prompts that meet share that cost."""

    chunking: Chunking
    solo_chunk_time: Number
    full_step_time: Number
    solo_chunk_work: Number
    """The device time that a chunk adds to a step."""

    @property
    def solo_time(self) -> Number:
        return self.chunking.solo_passes * self.solo_chunk_time

    @property
    def peak_rate(self) -> Number:
        full = self.chunking.stages * self.chunking.prompts_per_step / self.full_step_time
        return jnp.maximum(full, 1 / self.solo_time)

    @property
    def work(self) -> Number:
        """The part of a prompt's prefill time that grows with its length."""
        return jnp.minimum(self.chunking.ranks / self.peak_rate, self.chunking.solo_passes * self.solo_chunk_work)

    def with_stragglers(self, rate: Number, workload: Workload) -> "PrefillQueue":
        """DP attention ranks step together, so prompts that meet go at the pace of the longest."""
        step = solo = self.solo_chunk_time
        for _ in range(2):  # Slower steps make more prompts meet.
            together = jnp.minimum(root(1 + (rate * self.chunking.solo_passes * step) ** 2), self.chunking.ranks)
            longest = workload.inputs.largest_of(together)
            longest = jnp.maximum(longest, 1 + self.chunking.unevenness * (1 - 1 / together**2))
            step = solo * self._slowdown(longest)
        return attrs.evolve(self, solo_chunk_time=jnp.minimum(step, jnp.maximum(self.full_step_time, solo)))

    def _slowdown(self, length: Number) -> Number:
        """The factor on a step from one rank's prompt of that relative length, of which it takes at most a chunk."""
        own = self.chunking
        length = jnp.minimum(length, own.budget)
        return root(1 + own.straggling * (1 - 1 / own.ranks) * (self.work / self.solo_time) ** 2 * (length**2 - 1))

    def _behind_longer(self, rate: Number, workload: Workload) -> Number:
        """No micro-batch overtakes another, so a prompt leaves a pipeline at the pace of the longest chunk in it."""
        own, lengths = self.chunking, workload.inputs
        longest = lengths.largest_of(1 + rate * self.solo_time * (1 - 1 / own.stages))
        deviation = root(lengths.square - 1)
        longer = expected_min(longest, own.budget, deviation) - expected_min(1.0, own.budget, deviation)
        return own.straggling * longer * self.solo_chunk_work

    def in_convoy(self, others: Number) -> Number:
        """What that many others, which come at the same instant, add to a prompt's prefill."""
        room = (self.full_step_time - self.solo_chunk_time) * self.chunking.solo_passes + 1e-12
        work = others * self.chunking.stages / self.peak_rate
        # On DP attention ranks, most of that work is done beside its own.
        return saturating(work * root(room / (room + self.solo_time)), room)

    def leaving_together(self, rate: Number) -> Number:
        """The other prompts that end in the same step as a given one: those that came during a step before."""
        arrived = self.busy(rate) * rate * self.mean_step_time(rate) / self.chunking.stages
        return jnp.minimum(arrived, jnp.maximum(self.chunking.prompts_per_step - 1, 0.0))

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
        return shared + (self.chunking.solo_passes - shared) * root(1 - self.busy(rate) ** 2)

    def mean_step_time(self, rate: Number) -> Number:
        mean = self.busy(rate) / (rate * self.steps_per_prompt(rate))
        return jnp.clip(mean, self.solo_chunk_time, self.full_step_time + 1e-12)

    def fcfs_wait(self, rate: Number, workload: Workload, gaps: Number, replicas: Number = 1.0) -> Delay:
        """The wait behind other prompts, each at its share of a full step, at `rate` for each of the replicas."""
        return queue_wait(replicas, replicas * rate, replicas * self.peak_rate, workload.inputs.square, gaps=gaps)

    def _in_shared_steps(self, rate: Number) -> Number:
        """What the other ranks' prompts add to a prompt's own steps, although it has waited behind none of them."""
        return (
            self.chunking.solo_passes
            * (self.mean_step_time(rate) - self.solo_chunk_time)
            * (1 - 1 / self.chunking.ranks)
        )

    def _own(self, rate: Number, workload: Workload, long: LongPrompts | None) -> Delay:
        """A prompt's own chunks. The slowest take as long as the longest prompt of their step or their pipeline."""
        chunking, behind = self.chunking, self._behind_longer(rate, workload)
        if long is None:
            work = chunking.solo_passes * self.solo_chunk_work
            return Delay(self.solo_time + behind, long_prompt_tail(self.solo_time, work, workload))
        meanwhile = rate * long.p99 + jnp.maximum(in_burst(rate * long.p99, workload.gap_variance), 0.0)
        # Outside a pipeline it holds up others for at most one step.
        in_step = meanwhile * (1 - 1 / chunking.ranks) + self.leaving_together(rate)
        others = meanwhile * (1 - 1 / chunking.stages) + in_step * jnp.minimum(self.full_step_time / long.p99, 1.0)
        longest = long.p99_of_longest(1 + _OUTLASTED * others) - long.typical
        return Delay(self.solo_time + behind, jnp.maximum(longest - behind, 0.0))

    def latency(
        self, rate: Number, workload: Workload, wait: Delay, replicas: Number, long: LongPrompts | None
    ) -> Delay:
        """From arrival to the end of the prefill: `wait`, the step in progress, its own chunks, and later prompts.

        Open arrivals have their `long` prompts priced.
        """
        lengths, load, busy, stages = workload.inputs, self.load(rate), self.busy(rate), self.chunking.stages
        if long is not None:
            wait = long.widened(wait)
        # `wait` counts a chunk at its share of a full step. The step in progress takes this much more.
        unshared = jnp.maximum(self.mean_step_time(rate) / stages - 1 / (self.peak_rate * self.chunking.chunks), 0.0)
        none_idle = all_busy(replicas, busy)
        found = unshared * self._slowdown(lengths.square)  # The inspection paradox: a long step is found more often.
        # One queue feeds the replica whose step ends first. A router cannot tell which that is.
        residual = none_idle * found / (replicas + 1 if workload.balanced is None else 2)
        longest = unshared * self._slowdown(lengths.p99) * shows_in_p99(none_idle)
        wait += Delay(residual, jnp.maximum(longest - residual, 0.0))

        # Prompts that arrive while it waits fill the rest of its last step. In the later stages of a pipeline it
        # goes at the pace of that whole step, with the earlier prompts in it.
        room = jnp.maximum(self.full_step_time - self.solo_chunk_time, self.full_step_time * load / 2) + 1e-12
        slowest = wait.p99 if workload.rate is None else _CROWDED * wait.p99
        arrived = [load / (1 + load) * (2 * stages - 1) * time for time in (wait.mean, slowest)]
        filled, filled_p99 = (time * room / (time + room) for time in arrived)
        shared = self.chunking.straggling * self._in_shared_steps(rate)
        filled, filled_p99 = jnp.maximum(filled, shared), jnp.maximum(filled_p99, _P99_OF_STEPS * shared)
        return self._own(rate, workload, long) + Delay(wait.mean + filled, wait.excess + filled_p99 - filled)
