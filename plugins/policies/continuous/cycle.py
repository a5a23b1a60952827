"""The cycle of one slot under a closed load, counted in steps. docs/queueing.md derives it.

Each of n sequences is prefilled in c chunks and decodes for K steps, and then a new request takes its slot. Requests
arrive only when others finish, so the question is over how many of the cycle's steps, W, their arrivals are scattered.
That decides how many prompts share a step, and so what each waits and costs.
"""

import attrs

from infer.plugin import Cost, Number, Replica, Step, Workload, as_tree, jnp
from infer.plugins.policies.queueing.steps import decode_step, device_time, mixed_step, prefill_budget


@as_tree
@attrs.frozen(kw_only=True)
class Cycle:
    decode: Cost
    """A decode step of the whole batch, with no prefill."""
    solo_step: Number
    """The time of a decode step of one sequence."""
    period: Number
    """From one request's admission to the next one's, in a slot that is never empty."""
    residual_step: Number
    """The wait for the step in progress, which a request from the waiting queue is spared."""
    prefill: Number
    """From admission to the first token."""
    first_round_prefill: Number
    """From admission to the first token, where all clients send at once."""
    prefill_time: Number
    """What prefills add to the period."""
    prompt_work: Number
    """The device time of one prompt, without fixed costs."""
    ramps: Number
    """What a finite run loses while its batch fills and drains."""


def cycle(replica: Replica, workload: Workload, running: Number, is_queued: Number) -> Cycle:
    """P = (S - M) t_decode + M t_mixed, where M of the cycle's S steps carry a prefill."""
    count = _StepCount(replica, workload, running, is_queued)
    sharing = _Sharing(count)
    decode, solo, *with_prefill = replica.costs(*sharing.steps_to_price())
    decode_time, solo_time = decode.time.total, solo.time.total
    mixed_time, arrival_time, first_round_time = (sharing.pipelined(cost, decode_time) for cost in with_prefill)

    period = sharing.decode_only_steps() * decode_time + sharing.mixed_steps * mixed_time
    prefill = (count.chunks + sharing.queued_steps()) * arrival_time + sharing.held_steps * decode_time
    added_work = jnp.maximum(device_time(with_prefill[1]) - count.mixes * device_time(decode), 0.0)
    return Cycle(
        decode=decode,
        solo_step=solo_time,
        period=period,
        residual_step=sharing.residual_step(mixed_time, decode_time),
        prefill=jnp.minimum(prefill, period - count.decode_steps * solo_time * (1 - 1e-9)),
        first_round_prefill=(count.burst + count.chunks) / 2 * first_round_time,
        prefill_time=jnp.clip(period - count.decode_steps * decode_time, 0.0, period),
        prompt_work=added_work / count.prompts_in_step(sharing.seen_on_arrival),
        ramps=count.ramp_steps() * solo_time,
    )


class _StepCount:
    """The steps of one micro-batch's cycle, and the window of them in which its requests arrive."""

    def __init__(self, replica: Replica, workload: Workload, running: Number, is_queued: Number) -> None:
        pool, ranks = replica.pool, replica.pool.shard.attention_data
        self.pool, self.workload, self.running, self.mixes = pool, workload, running, pool.engine.mixes_prefill
        self.micro_batches = replica.micro_batches(running)
        self.n = running / self.micro_batches
        self.decode_steps = jnp.maximum(workload.output - 1, 0.0) / pool.gain  # K

        budget = prefill_budget(replica, workload, self.mixes * self.n / ranks)
        self.chunks = jnp.maximum(pool.decoder.site.rounding.up(workload.fresh / budget), 1.0)  # c
        self.full = ranks * budget / workload.fresh  # F, the prompts that fill a step.
        self.burst = jnp.maximum(self.n / self.full, self.chunks)  # The steps that prefill all n.
        self.steps = jnp.maximum(self.decode_steps + self.chunks, self.burst)  # S

        # Clients that start at once stay as bunched as the first round's prefills left them. Varied output lengths
        # and speculative decoding move them apart as a random walk, and a waiting queue scatters them fully.
        self.spread = jnp.sqrt(3 * (workload.outputs.square - 1) + 1e-18)  # Of uniform lengths with that variance.
        self.rounds = jnp.maximum(workload.rounds, 1.0)
        speculation = jnp.maximum(pool.gain - 1, 0.0) / jnp.sqrt(self.decode_steps + 1)
        drift = jnp.minimum(self.spread * jnp.sqrt(2 * self.rounds) + speculation, 1.0)
        self.scatter = jnp.where(jnp.logical_or(workload.rounds <= 0, is_queued), 1.0, drift)
        bunched = self.chunks + self.mixes * (self.burst - self.chunks) + pool.engine.arrival_steps
        bunched = jnp.minimum(bunched, self.steps)
        self.window = bunched + self.scatter * (self.steps - bunched)  # W

    def prompts_in_step(self, requests: Number) -> Number:
        """The prompts' worth of tokens in a step while that many requests are in prefill."""
        return jnp.minimum(requests / self.chunks, self.full)

    def piggybacked_decodes(self, prefilling: Number) -> Number:
        """The decodes in a mixed step: those not in prefill, and no more than full steps can keep supplied."""
        return self.mixes * self.micro_batches * jnp.clip(self.n - prefilling, 0.0, self.decode_steps * self.full)

    def ramp_steps(self) -> Number:
        """The first prefills, and the lag of the slowest client: sqrt(2 ln n) deviations, as for normal variables."""
        slowest = self.spread * jnp.sqrt(2 / 3 * jnp.log(self.n + 1e-9) * self.rounds + 1e-12) * self.decode_steps
        return self.mixes * (self.burst - self.chunks) + slowest


class _Sharing:
    """How prompts share steps. Each is in a step of the window with probability p = c / W: a binomial count."""

    def __init__(self, count: _StepCount) -> None:
        self.count, n, window, engine = count, count.n, count.window, count.pool.engine
        p = jnp.minimum(count.chunks / window, 1 - 1e-7)  # Still below 1 in 32 bits.
        # 1 - (1 - p)^n. Micro-batches cannot overtake one another, so a prefill in any of them holds up all.
        has_prefill, any_has_prefill = (-jnp.expm1(size * jnp.log1p(-p)) for size in (n, count.running))
        self.stalls_per_prefill = any_has_prefill / has_prefill
        by_chance = n * p / has_prefill

        # DP attention ranks step together, so an engine holds a prompt back until other ranks have one too.
        aligned = 1 + engine.rank_alignment * (jnp.minimum(count.pool.shard.attention_data, n) - 1)
        aligned = jnp.minimum(aligned, 1 + engine.hold_steps * n / window)
        self.prefilling = jnp.maximum(by_chance, aligned)  # The requests in prefill, in the mean mixed step.
        self.seen_on_arrival = jnp.maximum(1 + (n - 1) * p, aligned)  # Those in a new request's step, with itself.
        self.held_steps = (self.prefilling - by_chance) / 2 * window / n
        own_steps = n / count.prompts_in_step(self.prefilling)
        self.mixed_steps = jnp.minimum(own_steps * self.stalls_per_prefill, jnp.maximum(window, own_steps))  # M

    def steps_to_price(self) -> list[Step]:
        """Decode steps of all sequences and of one, then mixed steps: the mean, a new request's, the first round's."""
        count, workload = self.count, self.count.workload

        def mixed(decodes: Number, prefilling: Number) -> Step:
            prompts = count.prompts_in_step(prefilling)
            return mixed_step(workload, decodes, prompts, prompts * count.chunks)

        decodes = count.piggybacked_decodes(self.prefilling)
        # While the first round is prefilled, half of it decodes on average, with no output in the KV cache yet.
        first_round = mixed(count.piggybacked_decodes(count.prompts_in_step(count.n)) / 2, count.n)
        return [
            *(decode_step(workload, sequences) for sequences in (count.running, 1.0)),
            *(mixed(decodes, prefilling) for prefilling in (self.prefilling, self.seen_on_arrival)),
            attrs.evolve(first_round, context=workload.input),
        ]

    def pipelined(self, mixed: Cost, decode_time: Number) -> Number:
        """A mixed step's time, where a prompt's chunks follow one another through stages that no other prompt uses."""
        count, time = self.count, mixed.time.total
        free_stages = count.pool.shard.pipeline * self.stalls_per_prefill / count.micro_batches
        overlap = count.pool.pipeline_passes(count.chunks, free_stages) / count.chunks
        return jnp.maximum(time * overlap, jnp.minimum(time, decode_time))

    def decode_only_steps(self) -> Number:
        """S - M where decodes piggyback on prefills, and all K where the engine pauses them."""
        count = self.count
        return jnp.where(count.mixes > 0, jnp.maximum(count.steps - self.mixed_steps, 0.0), count.decode_steps)

    def queued_steps(self) -> Number:
        """The wait for the token budget: M/D/1's u / (2 (1 - u)), or a standing backlog if prefill is the bottleneck.

        Only n requests can queue, so 1 - u stops at 1 / sqrt(n).
        """
        count, n = self.count, self.count.n
        load = jnp.minimum((n - 1) / (count.full * count.window), 1.0)
        in_services = count.scatter * load / (2 * jnp.maximum(1 - load, 1 / jnp.sqrt(n)))
        at_random = in_services * jnp.minimum(count.chunks, 1 / count.full)
        # Where prefills pause decodes, short outputs finish together, and a request waits for half of their prompts.
        together = jnp.maximum(self.seen_on_arrival, n / jnp.maximum(count.decode_steps, 0.5))
        paused = jnp.maximum(together / count.full - count.chunks, 0.0) / 2
        backlog = count.steps - count.decode_steps - count.chunks
        return jnp.where(count.mixes > 0, jnp.maximum(backlog, at_random), paused)

    def residual_step(self, mixed_time: Number, decode_time: Number) -> Number:
        """An arrival finds a step of E[t²] / E[t] (the inspection paradox), and none if all the others wait too."""
        count = self.count
        share = jnp.minimum(self.mixed_steps / count.window, 1.0) * (1 - 1 / count.n)
        in_mixed, in_decode = share * mixed_time, (1 - share) * decode_time
        found = (in_mixed * mixed_time + in_decode * decode_time) / (in_mixed + in_decode)
        return jnp.clip(count.running - self.seen_on_arrival, 0.0, 1.0) * found * count.pool.engine.entry_steps
