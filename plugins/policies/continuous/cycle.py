"""The cycle of one slot under a closed load, counted in steps. docs/queueing.md derives it.

Each of n sequences is prefilled in c chunks and decodes for K steps, and then a new request takes its slot. Requests
arrive only when others finish, so the question is over how many of the cycle's steps, W, their arrivals are scattered.
That decides how many prompts share a step, and so what each waits and costs.
"""

import attrs

from infer.plugin import Cost, Number, Replica, Workload, as_tree, jnp
from infer.plugins.policies.continuous.mixed_steps import Hold, MixedStep, MixedSteps
from infer.plugins.policies.queueing.steps import decode_step, device_time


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
    residual_stall: Number
    """The part of that which other requests' prefills take. It is in the period too."""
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
    sharing, steps = _Sharing(count), count.mixed
    mean, own, first = sharing.steps_to_price()
    plain = (decode_step(workload, sequences) for sequences in (running, 1.0))
    decode, solo, mean_cost, own_cost, first_cost = replica.costs(*plain, mean.step, own.step, first.step)
    decode_time, solo_time = decode.time.total, solo.time.total

    def duration(mixed: MixedStep, cost: Cost, followed: Number) -> Number:
        return jnp.maximum(steps.duration(mixed, cost, followed), jnp.minimum(cost.time.total, decode_time))

    followed = sharing.followed
    mixed_time, own_time = duration(mean, mean_cost, followed), duration(own, own_cost, followed)
    period = sharing.decode_only_steps() * decode_time + sharing.mixed_steps * mixed_time
    found, missed = sharing.step_in_progress(mixed_time, decode_time)
    queued = sharing.queued_steps(decode_time, jnp.where(is_queued, 0.0, missed))
    prefill = (steps.chunks + queued) * own_time + steps.lag(own, own_cost, followed)
    first_time = duration(first, first_cost, 1 - steps.chunks / count.burst)
    first_lag = steps.lag(first, first_cost, 1 - steps.chunks / count.burst)
    added_work = jnp.maximum(device_time(own_cost) - count.mixes * device_time(decode), 0.0)
    return Cycle(
        decode=decode,
        solo_step=solo_time,
        period=period,
        residual_step=missed * found,
        residual_stall=missed * jnp.maximum(found - decode_time, 0.0),
        prefill=jnp.minimum(
            prefill + sharing.held_steps * decode_time, period - count.decode_steps * solo_time * (1 - 1e-9)
        ),
        first_round_prefill=(count.burst + steps.chunks) / 2 * first_time + first_lag,
        prefill_time=jnp.clip(period - count.decode_steps * decode_time, 0.0, period),
        prompt_work=added_work * own_time / own_cost.time.total / steps.prompts(sharing.seen_on_arrival),
        ramps=count.ramp_steps() * solo_time,
    )


class _StepCount:
    """The steps of a cycle, and the window of them in which requests arrive."""

    def __init__(self, replica: Replica, workload: Workload, running: Number, is_queued: Number) -> None:
        pool, self.mixed = replica.pool, MixedSteps(replica, workload, running)
        self.pool, self.workload, self.n, self.mixes = pool, workload, running, pool.engine.mixes_prefill
        self.is_queued, chunks = is_queued, self.mixed.chunks  # c
        self.decode_steps = jnp.maximum(workload.output - 1, 0.0) / pool.gain  # K
        self.burst = jnp.maximum(self.n / self.mixed.full, chunks)  # The steps that prefill all n.
        self.steps = jnp.maximum(self.decode_steps + chunks, self.burst)  # S

        # Clients that start at once stay as bunched as the first round's prefills left them. Varied output lengths
        # and speculative decoding move them apart as a random walk, and a waiting queue scatters them fully.
        self.spread = jnp.sqrt(3 * (workload.outputs.square - 1) + 1e-18)  # Of uniform lengths with that variance.
        self.rounds = jnp.maximum(workload.rounds, 1.0)
        speculation = jnp.maximum(pool.gain - 1, 0.0) / jnp.sqrt(self.decode_steps + 1)
        drift = jnp.minimum(self.spread * jnp.sqrt(2 * self.rounds) + speculation, 1.0)
        self.scatter = jnp.where(jnp.logical_or(workload.rounds <= 0, is_queued), 1.0, drift)
        bunched = chunks + self.mixes * (self.burst - chunks) + pool.engine.arrival_steps
        bunched = jnp.minimum(bunched, self.steps)
        self.window = bunched + self.scatter * (self.steps - bunched)  # W

    def piggybacked_decodes(self, prefilling: Number) -> Number:
        """The decodes in a mixed step: those not in prefill, and no more than full steps can keep supplied."""
        return self.mixes * jnp.clip(self.n - prefilling, 0.0, self.decode_steps * self.mixed.full)

    def ramp_steps(self) -> Number:
        """The first prefills, and the lag of the slowest client: sqrt(2 ln n) deviations, as for normal variables."""
        slowest = self.spread * jnp.sqrt(2 / 3 * jnp.log(self.n + 1e-9) * self.rounds + 1e-12) * self.decode_steps
        return self.mixes * (self.burst - self.mixed.chunks) + slowest


class _Sharing:
    """How prompts share steps. Each is in a step of the window with probability p = c / W: a binomial count."""

    def __init__(self, count: _StepCount) -> None:
        self.count, n, window, engine, mixed = count, count.n, count.window, count.pool.engine, count.mixed
        p = jnp.minimum(mixed.chunks / window, 1 - 1e-7)  # Still below 1 in 32 bits.
        by_chance, met = n * p / -jnp.expm1(n * jnp.log1p(-p)), 1 + (n - 1) * p
        self._variance = by_chance * (met - by_chance)

        wanted = engine.rank_alignment * (jnp.minimum(count.pool.shard.attention_data, n) - 1)
        limit = jnp.minimum(engine.hold_steps, window / 2)
        hold = Hold.until(wanted, (n - 1) / window * limit, limit)
        self._group = 1 + hold.joined
        self._crowding = count.is_queued * (1 - jnp.maximum(by_chance, self._group) / n)
        aligned = mixed.side_by_side(self._group, self._crowding)
        self.prefilling = jnp.maximum(by_chance, aligned)  # The requests in prefill, in the mean mixed step.
        self.seen_on_arrival = jnp.maximum(met, aligned)  # Those in a new request's step, with itself.
        self.held_steps = hold.steps * jnp.maximum(1 - (by_chance - 1) / (hold.joined + 1e-9), 0.0)
        self.mixed_steps = n / mixed.prompts(self.prefilling)  # M
        self.followed = jnp.minimum(self.mixed_steps / window, 1.0) * (1 - self.prefilling / n)

    def steps_to_price(self) -> tuple[MixedStep, MixedStep, MixedStep]:
        """The mean mixed step, a new request's, and the first round's."""
        count, mixed = self.count, self.count.mixed
        decodes, together = count.piggybacked_decodes(self.prefilling), (self._variance, self._group, self._crowding)
        mean, own = (mixed.holding(decodes, n, *together) for n in (self.prefilling, self.seen_on_arrival))
        # While the first round is prefilled, half of it decodes on average, with no output in the KV cache yet.
        first = mixed.holding(count.piggybacked_decodes(mixed.prompts(count.n)) / 2, count.n, 0.0)
        return mean, own, attrs.evolve(first, step=attrs.evolve(first.step, context=count.workload.input))

    def decode_only_steps(self) -> Number:
        """S - M where decodes piggyback on prefills, and all K where the engine pauses them."""
        count = self.count
        beside = jnp.maximum(count.steps + self.held_steps - self.mixed_steps, 0.0)
        return jnp.where(count.mixes > 0, beside, count.decode_steps + self.held_steps)

    def queued_steps(self, decode_time: Number, missed: Number) -> Number:
        """The wait for the token budget: M/D/1's u / (2 (1 - u)), or a standing backlog if prefill is the bottleneck.

        Only n requests can queue, so 1 - u stops at 1 / sqrt(n).
        """
        count, n, chunks, full = self.count, self.count.n, self.count.mixed.chunks, self.count.mixed.full
        load = jnp.minimum((n - 1) / (full * count.window), 1.0)
        in_services = count.scatter * load / (2 * jnp.maximum(1 - load, 1 / jnp.sqrt(n)))
        at_random = in_services * jnp.minimum(chunks, 1 / full)
        # Where prefills pause decodes, short outputs finish together, and a request waits for half of their prompts.
        together = jnp.maximum(self.seen_on_arrival, n / jnp.maximum(count.decode_steps, 0.5))
        paused = jnp.maximum(together / full - chunks, 0.0) / 2
        backlog = count.steps - count.decode_steps - chunks - missed  # It moves on during the `missed` steps too.
        # Decode steps go on while the first of a bunch is handled, and those that finish in them catch up with it.
        caught_up = count.pool.engine.handling(count.workload.input) / decode_time - 1
        bunched = jnp.minimum(caught_up, (count.burst - chunks) / 2) * count.burst / count.window
        return jnp.where(count.mixes > 0, jnp.maximum(backlog, jnp.maximum(at_random, bunched)), paused)

    def step_in_progress(self, mixed_time: Number, decode_time: Number) -> tuple[Number, Number]:
        """The step that an arrival finds, E[t²] / E[t] by the inspection paradox, and how many of them it waits for.

        A client sends as a step ends, so unless handling outlasts the next step, it waits for all of that one and
        not for half. It waits for none if all the others are waiting too.
        """
        count, engine = self.count, self.count.pool.engine
        handling = engine.handling(count.workload.input)
        share = jnp.minimum(self.mixed_steps / count.window, 1.0) * (1 - 1 / count.n)
        in_mixed, in_decode = share * mixed_time, (1 - share) * decode_time
        mean = in_mixed + in_decode
        just_missed = jnp.maximum(1 - handling / mean, 0.0)
        at_random = (in_mixed * mixed_time + in_decode * decode_time) / mean
        steps = engine.entry_steps + just_missed * jnp.minimum(engine.entry_steps, 0.5)
        return at_random + just_missed * (mean - at_random), jnp.clip(count.n - self.seen_on_arrival, 0.0, 1.0) * steps
