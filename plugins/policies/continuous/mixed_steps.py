"""Steps that carry prefill chunks, as closed and open loads both see them. docs/queueing.md derives it.

In a pipeline a step is a round of all micro-batches, each with a token budget of its own.
"""

import attrs

from infer.plugin import Cost, Number, Replica, Step, Workload, jnp
from infer.plugins.policies.queueing.queues import expected_min, root
from infer.plugins.policies.queueing.steps import chunk_count, free_ranks_decode, mixed_step, prefill_budget, rounded_up

_FULLEST_BIN, _SKEW = 0.62, 0.17
"""Of n balls in r bins at random, the fullest has about n / r + a sqrt(2 (n - 1) / r * ln r) + b ln r. Tuned."""
_OUT_OF_STEP = 0.98
"""Last chunks leave less of the token budget unused, by this power of a prompt's share of its run's steps. Tuned."""
_UNEVEN_ROUNDS = 2.0
"""The factor on the deviation of a step's tokens, in how often those exceed the least micro-batches. Tuned."""
_IDLEST = 0.7
"""Beside f ranks without a prompt, those with one have exp(-0.7 f / n) of their share of n sequences. Tuned."""
_PARTIAL = 0.29
"""Whole prompts leave this share of one unused in a step. Tuned."""
_NONE_DECODING = 1.46
"""No request decodes beside a group with this power of its share of the sequences. Tuned."""
_VARIED = 0.45
"""From this relative deviation on, a step that is not full may hold any number of tokens. Tuned."""


@attrs.frozen
class MixedStep:
    step: Step
    """Its first micro-batch."""
    micro_batches: Number
    """How many of those its prompt tokens fill."""
    requests: Number
    """The requests in prefill on one rank."""
    deviation: Number
    """The relative deviation of the fullest rank's tokens."""
    advancing: Number
    """The share of the running sequences that decode in it: all, or those of other micro-batches and ranks."""
    last_chunk_saves: Number
    """The share of the fullest rank's tokens by which the last of a prompt's several chunks falls short."""


class MixedSteps:
    """How prompts fill the steps of a replica in which `running` sequences decode, `others` beside a prompt.

    The share `held` of the prompts waits for those of other DP attention ranks.
    """

    def __init__(self, replica: Replica, workload: Workload, running: Number, others: Number, held: Number) -> None:
        pool, shard = replica.pool, replica.pool.shard
        self._pool, self._workload, self._ranks, self._held = pool, workload, shard.attention_data, held
        self._running, self._rank_slots = running, pool.decoder.site.rounding.up(running / self._ranks)
        decodes, self._others = pool.engine.mixes_prefill * running, jnp.minimum(others, 1.0)
        self._budget = prefill_budget(replica, workload, decodes / self._ranks / shard.pipeline)
        self._capacity = shard.pipeline * self._budget
        self.chunks = chunk_count(pool, workload, self._capacity)
        """The steps that one prompt takes."""
        self.full = self._ranks * self._capacity / workload.fresh
        """The prompts that fill a step."""
        self.fitting = jnp.maximum(self._capacity / workload.fresh - _PARTIAL, 1.0)
        """The whole prompts that fit in a rank's step, or one."""
        # The pipeline's depth in units of its longest stage. Where decodes fill it, a step's price has that pace.
        self._stages = jnp.maximum(pool.decoder.model.depth / pool.decoder.stage_layers, replica.micro_batches(decodes))

    def prompts(self, requests: Number) -> Number:
        """The prompts' worth of tokens in a step while that many requests are in prefill."""
        return jnp.minimum(requests / self.chunks, self.full)

    def steps_of(self, group: Number, variance: Number = 0.0, crowding: Number = 0.0) -> Number:
        """The steps of a `group`, a count with that `variance`, that starts together and ends with its fullest rank."""
        each = self._workload.fresh / self._capacity
        exact = self._on_fullest_rank(group, variance, crowding) * each
        variance = exact**2 * (self._workload.inputs.square - 1) / group + variance * (each / self._ranks) ** 2
        steps = rounded_up(self._pool, exact, variance)
        # Only a rank's first prompt outlasts the first step of a held group.
        longest = self._workload.inputs.largest_of(jnp.minimum(group, self._ranks)) * each
        of_firsts = rounded_up(self._pool, longest, longest**2 * (self._workload.inputs.square - 1) / group)
        of_firsts *= jnp.maximum(group / self._ranks / self.fitting, 1.0)
        return jnp.maximum(steps - self._kept(group) * jnp.maximum(steps - of_firsts, 0.0), self.chunks)

    def holding(
        self,
        decodes: Number,
        requests: Number,
        variance: Number,
        run: Number,
        group: Number = 1.0,
        crowding: Number = 0.0,
    ) -> MixedStep:
        """The mean step with that many `requests` in prefill, a count with that `variance`, or of an aligned `group`.

        `crowding` goes from 0, where a prompt takes the idlest rank, to 1, where it takes the one with a free slot.
        """
        workload, busy = self._workload, jnp.minimum(requests, self._ranks)
        tokens = self.prompts(requests) * workload.fresh
        # On the fullest rank. The longest of several prompts varies less than one, and idle ranks fill first.
        deviation = root(
            (workload.inputs.square - 1) * jnp.sqrt(busy) / requests + variance / (requests + self._ranks - 1) ** 2
        )
        group = jnp.maximum(group, requests)
        longest = tokens / group * self._on_fullest_rank(group, variance, crowding)
        # All but the last chunk of a prompt fill the budget, and one such chunk on any rank sets the pace. So a
        # longer `run` of overlapping prompts has fewer short steps, but those of a held group begin together.
        unused = self._capacity - expected_min(longest, self._capacity, deviation)
        out_of_step = _OUT_OF_STEP * jnp.minimum(self._ranks - 1, 1.0) * (1 - self._kept(group))
        unused *= jnp.minimum(self.chunks / run, 1.0) ** out_of_step
        # A long-tailed run has one long prompt, of whose chunks only the last is short, by half on average.
        tailed = jnp.minimum(workload.inputs.square - 1, 1.0) * jnp.minimum(self._ranks - 1, 1.0)
        unused = jnp.minimum(unused, self._capacity / (2 * run - 1) / (tailed + 1e-9))
        fullest = self._pool.decoder.site.on_busiest_rank(
            tokens / busy, jnp.maximum(self._capacity - unused, tokens / busy)
        )
        deviation = jnp.minimum(deviation, root(self._capacity / fullest - 1))  # The Bhatia-Davis bound.
        budget = self._micro_batch(fullest, _UNEVEN_ROUNDS * deviation)
        first = jnp.where(self._pool.shard.pipeline > 1, expected_min(fullest, budget, deviation) / fullest, 1.0)
        # A step is priced as if the ranks that prefill had equal shares.
        sharing = jnp.where(self._ranks > 1, tokens / fullest, first * self.prompts(requests) * self.chunks)
        step = mixed_step(workload, decodes, first * tokens / workload.fresh, sharing)
        # Long prompts overflow the first micro-batch, so its tokens are less often theirs, and attend to fewer.
        nearer = jnp.maximum(first, 1 / workload.inputs.square) ** jnp.maximum(1 - fullest / self._capacity, 0.0)
        step = attrs.evolve(step, start=step.start * nearer, end=step.end * nearer)
        paused = self._filled(fullest / budget, deviation) / self._pool.shard.pipeline
        advancing = jnp.maximum(self._pool.engine.mixes_prefill, 1 - paused * self._on_ranks(busy))
        last = (workload.fresh - (self.chunks - 1) * self._capacity) / fullest
        saves = jnp.minimum(self.chunks - 1, 1.0) * jnp.clip(1 - last, 0.0, 1.0)
        return MixedStep(step, 1 / first, requests / busy, deviation, advancing, saves)

    def alone(self, decodes: Number, length: Number) -> tuple[Step, Number]:
        """The mean chunk of one prompt of that relative `length`, and the passes that the whole prompt takes."""
        workload = self._workload
        chunks = self._micro_batches_of(length * workload.fresh)
        step, further = mixed_step(workload, decodes, length / chunks, 1.0), length / workload.inputs.square
        step = attrs.evolve(step, start=step.start * further, end=step.end * further)
        return step, self._pool.pipeline_passes(chunks, self._stages)

    def further_chunks(self, length: Number) -> Number:
        """The steps that a prompt of that relative `length` takes beyond the mean one's."""
        return (length - 1) * jnp.maximum(self._workload.fresh / self._capacity - 0.5 / length, 0.0)

    def pipelining(self, tokens: Number) -> Number:
        """The passes for each micro-batch of a prefill of that many `tokens`: 1 for one, and less as they overlap."""
        chunks = self._micro_batches_of(tokens)
        return self._pool.pipeline_passes(chunks, self._stages) / chunks

    def duration(self, mixed: MixedStep, cost: Cost, followed: Number, decode_time: Number) -> Number:
        """What a step takes, where the next one has a prefill too with the probability `followed`.

        Micro-batches cannot overtake one another. So a prompt's own pay the bubble of GPipe, unless the next
        step's fill it, and then a step takes one pass through the stages.
        """
        passes, filled = self._pool.pipeline_passes, mixed.micro_batches
        alone = passes(self.chunks * filled, self._stages) / self.chunks
        in_stream = jnp.maximum(passes(1.0, self._stages), filled / self._stages)
        own = cost.time.total * (alone + followed * (in_stream - alone))
        own -= (1 - followed) * self._hidden(mixed, cost, decode_time) / self.chunks
        own = jnp.maximum(own, jnp.minimum(cost.time.total, decode_time))
        # Micro-batches and ranks that only decode take their time too. A step that has any has about half of them.
        beside = (1 - self._pool.engine.mixes_prefill) * jnp.minimum(2 * mixed.advancing, 1.0)
        return own + beside * jnp.maximum(decode_time - own, 0.0)

    def lag(self, mixed: MixedStep, cost: Cost, followed: Number, decode_time: Number) -> Number:
        """How long after the end of its last step a prompt leaves the pipeline. One early in it leaves sooner."""
        in_stream = self._drain(mixed, cost) * (followed - (1 - 1 / mixed.requests) / 2)
        return in_stream + (1 - followed) * self._hidden(mixed, cost, decode_time)

    def _micro_batch(self, tokens: Number, deviation: Number) -> Number:
        """The token budget of one, which is lower where a step's `tokens` would leave stages of a pipeline idle."""
        least = jnp.minimum(self._pool.engine.micro_batch_tokens, self._budget)
        spread = tokens / self._pool.shard.pipeline
        return jnp.minimum(least + spread - expected_min(spread, least, deviation), self._budget)

    def _micro_batches_of(self, tokens: Number) -> Number:
        """Those that one prefill of that many `tokens` fills by itself."""
        return jnp.maximum(tokens / self._micro_batch(tokens, 0.0), 1.0)

    def _on_ranks(self, busy: Number) -> Number:
        """The share of the running sequences that wait while `busy` ranks prefill. Those were the idlest ones."""
        share = busy / self._ranks * jnp.exp(-_IDLEST * (self._ranks - busy) / (1 + self._running))
        return 1 - free_ranks_decode(self._pool) * (1 - share)

    def _filled(self, mean: Number, deviation: Number) -> Number:
        """The micro-batches with prompt tokens, E[min(ceil(x), p)], for a shifted exponential x.

        Where x varies and is near p, it is mostly p itself, and only its other values are rounded up.
        """
        stages, scale = self._pool.shard.pipeline, jnp.minimum(deviation, 1.0) * mean + 1e-6
        fewest = jnp.maximum(self._pool.decoder.site.rounding.up(mean - scale), 1.0)
        beyond = jnp.minimum(100 * scale, 1.0) * jnp.exp(jnp.minimum(mean - scale - fewest, 0.0) / scale)
        filled = fewest + beyond * jnp.expm1(jnp.minimum(fewest - stages, 0.0) / scale) / jnp.expm1(-1 / scale)
        most = jnp.maximum(mean + 1 - mean / stages, 1.0)
        return filled - jnp.minimum(deviation / _VARIED, 1.0) * jnp.maximum(filled - most, 0.0)

    def _drain(self, mixed: MixedStep, cost: Cost) -> Number:
        return cost.time.total * jnp.maximum(self._pool.pipeline_passes(mixed.micro_batches, self._stages) - 1, 0.0)

    def _hidden(self, mixed: MixedStep, cost: Cost, decode_time: Number) -> Number:
        """The part of the bubble in which the next decode step already goes through the earlier stages."""
        return self._others * jnp.minimum(self._drain(mixed, cost), decode_time * (1 - 1 / self._stages))

    def _kept(self, group: Number) -> Number:
        """The share that a hold keeps back of the prompts that do not fit in a step: none if no request decodes."""
        decoding = 1 - (group / jnp.maximum(self._running, group)) ** _NONE_DECODING
        return self._held * decoding

    def _on_fullest_rank(self, requests: Number, variance: Number, crowding: Number) -> Number:
        """In mean prompts: a share rounded up or drawn at random, and what the longest prompt exceeds the mean by.

        Later prompts go to the ranks with the shorter ones, so the two excesses add in quadrature. That is within 5% of
        a Monte Carlo run of list scheduling, and within 15% of one with random ranks.
        """
        ranks = self._ranks
        even = requests / ranks
        rounded = jnp.maximum(rounded_up(self._pool, even - 0.5 / ranks, (variance + 1 / 12) / ranks**2), even)
        drawn = _FULLEST_BIN * root(2 * crowding * (requests - 1) / ranks * jnp.log(ranks))
        drawn += _SKEW * crowding * jnp.minimum(requests - 1, 1.0) * jnp.log(ranks)
        least, longest = jnp.maximum(even, 1.0), self._workload.inputs.largest_of(jnp.minimum(requests, ranks)) - 1
        uneven = jnp.maximum(rounded, jnp.minimum(even + drawn, self._rank_slots)) - least
        uneven -= self._kept(requests) * jnp.maximum(uneven - jnp.maximum(self.fitting - least, 0.0), 0.0)
        return least + root(uneven**2 + longest**2 * (1 + crowding * (least - 1) / 2))
