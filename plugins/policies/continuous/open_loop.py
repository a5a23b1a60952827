"""Continuous batching under open arrivals. docs/queueing.md derives it.

Requests are routed at random. Prefills take a share of a replica's time, which stretches the inter-token latency
(ITL), and Little's law then gives the batch size.
"""

from collections.abc import Callable
from typing import TypeAlias

import attrs

from infer.plugin import Admission, Cost, Number, Service, Workload, as_tree, jax, jnp
from infer.plugins.policies.continuous.cycle import cycle
from infer.plugins.policies.continuous.mixed_steps import Hold, MixedSteps
from infer.plugins.policies.continuous.step_mix import StepMix
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, larger, pick
from infer.plugins.policies.queueing.queues import (
    MAX_LOAD,
    Delay,
    gap_variance,
    in_burst,
    overload,
    pooled,
    queue_wait,
    root,
    saturating,
    shows_in_p99,
)
from infer.plugins.policies.queueing.steps import decode_step
from infer.plugins.policies.queueing.tails import long_prompt_tail, stall_tail

Reorder: TypeAlias = Callable[[Delay, Number, Workload], Delay]
"""The policy's `queue_wait`."""

_NEWTON_ROUNDS = 5
_MAX_LEAP = 4.0
"""A round goes to at most this many times the batch that the present step times give, so that it passes no root."""
_EVENING = 0.5
"""The share of the variance of a replica's arrival gaps that routing to the least loaded of many removes. Tuned."""
_FRONT_LOADING = 0.7
"""The batch's variance grows with this power of the factor by which prefills stretch the ITL. Tuned."""
_MIN_HEADROOM = 0.05
"""The ceiling on ITL lies at least this share above the mean, so that it bends smoothly. Tuned."""


@as_tree
@attrs.frozen(kw_only=True)
class Steps:
    """A replica's decode steps and mixed steps, near one batch size."""

    cost: Cost
    decode: LinearizedStep
    mix: StepMix
    mixed_slope: Number
    """What one more decoding sequence adds to a mixed step."""
    full_time: Number
    """A step whose token budget is full."""
    lag: Number
    """From the end of a prompt's last step until it leaves the pipeline."""
    aligned: Number
    """The prompts that are held until they start together."""
    held: Number
    """A prompt's wait for other ranks' prompts, in a replica that decodes."""

    def at(self, batch: Number) -> "Steps":
        added = self.mixed_slope * (batch - self.decode.batch)
        mix = attrs.evolve(self.mix, time=self.mix.time + added).settled()
        decode = attrs.evolve(self.decode, batch=batch, time=self.decode(batch))
        return attrs.evolve(self, decode=decode, mix=mix, full_time=jnp.maximum(self.full_time + added, mix.time))

    @property
    def load(self) -> Number:
        """The prompts' rate over the most that full steps take."""
        return jnp.minimum(self.mix.rate * self.full_time / self.mix.full, MAX_LOAD)

    @property
    def step_variance(self) -> Number:
        """Of a mixed step's time. A long one gathers more prompts for the next, up to the token budget."""
        mix = self.mix
        free = (mix.slope / mix.chunks) ** 2 * (mix.count_variance + mix.chunks * mix.prompts * (mix.square - 1))
        free /= 1 - (mix.busy * jnp.minimum(mix.rate * mix.slope, MAX_LOAD)) ** 2
        most = (self.full_time - mix.time) * mix.slope * mix.prompts
        return free * most / (free + most + 1e-30)

    @property
    def own_time(self) -> Number:
        """A prompt's own steps, which are more often crowded ones."""
        mix = self.mix
        count_variance = mix.count_variance + (mix.busy * mix.rate) ** 2 * self.step_variance
        more, room = mix.slope * count_variance / (mix.chunks**2 * mix.prompts), self.full_time - mix.time
        return mix.chunks * (mix.time + more * room / root(more**2 + room**2))


class OpenLoop:
    def __init__(self, admission: Admission, workload: Workload, offered: Number) -> None:
        self._admission, self._workload, self._pool = admission, workload, admission.replica.pool
        self._decode_steps = jnp.maximum(workload.output - 1, 1e-6) / self._pool.gain
        self._mixes, self._gaps = self._pool.engine.mixes_prefill, gap_variance(workload, self._pool.shard.replicas)
        self._pooled = pooled(workload, self._pool.shard.replicas, 1.0)
        self._gaps *= 1 - _EVENING * (1 - 1 / self._pooled)
        # The most that a replica finishes is what an endless queue of clients gets from it.
        self._full = cycle(admission.replica, workload, admission.slots, True)
        self._offered, self._peak = offered, admission.slots / self._full.period
        self._rate = jnp.minimum(offered / self._pool.shard.replicas, MAX_LOAD * self._peak)
        # The prefills that can stall a request: not those that take its own slot.
        self._stalling = self._rate * (1 - 1 / admission.slots + 1e-9)

    def serve(self, reordered: Reorder) -> Service:
        admission, workload, pool, rate = self._admission, self._workload, self._pool, self._rate
        priced, itl = self._steady_state()
        batch = self._batch(itl)
        steps, peak = priced.at(batch), pool.shard.replicas * self._peak
        for_slot = self._slot_wait(steps)
        ttft = Delay(pool.engine.handling(workload.input)) + for_slot + self._prefill(steps, reordered)
        pace = self._with_tail(steps, itl, batch)
        running = jnp.minimum(rate * (self._decode_steps * pace.mean + steps.own_time), admission.slots)
        return Service(
            replica=admission.replica,
            step=decode_step(workload, priced.decode.batch),
            step_cost=priced.cost,
            running=running,
            memory=admission.memory(running),
            ttft=ttft.mean,
            tpot=pace.mean / pool.gain,
            ttft_p99=ttft.p99,
            tpot_p99=pace.p99 / pool.gain,
            request_rate=self._offered,
            peak_rate=peak,
            prefill_share=self._prefill_share(steps, running),
            limits=(*admission.limits, overload(self._offered, peak)),
        )

    def _steady_state(self) -> tuple[Steps, LinearizedStep]:
        """Newton's method from an empty replica up, as a real queue grows. It gives the steps and a request's ITL."""

        def one_round(state: tuple[Number, ...], _: None) -> tuple[tuple[Number, ...], tuple[Steps, LinearizedStep]]:
            steps, batch = self._price(*state), state[0]
            near = jax.vmap(steps.at)(jnp.stack([batch, larger(batch)]))
            itl, mix = LinearizedStep.through(batch, *jax.vmap(self._request_itl)(near)), pick(near, 0).mix
            leap = _MAX_LEAP * (1 + self._rate * self._decode_steps * itl.time)
            batch = jnp.minimum(self._batch(itl), leap)
            return (batch, mix.chunks * mix.prompts, mix.count_variance, steps.aligned), (steps, itl)

        empty = tuple(jnp.asarray(value, float) for value in (1.0, 1.0, 0.0, 1.0))
        return pick(jax.lax.scan(one_round, empty, length=_NEWTON_ROUNDS)[1], -1)

    def _batch(self, itl: LinearizedStep) -> Number:
        """What a request decodes in: itself, the mean batch by Little's law, and those that came in its burst."""
        step_rate = self._rate * self._decode_steps
        own = 1 + 2 * in_burst(step_rate * itl.time / 2, self._gaps)
        return jnp.clip(own + itl.occupancy(step_rate, own), 1.0, self._admission.slots)

    def _price(self, batch: Number, requests: Number, variance: Number, aligned: Number) -> Steps:
        """Near that batch, with that many requests in the mean mixed step."""
        replica, workload, engine, rate = self._admission.replica, self._workload, self._pool.engine, self._stalling
        mixed, decodes = MixedSteps(replica, workload, batch - 1), self._mixes * (batch - 1)
        full = jnp.minimum(mixed.full, jnp.maximum(self._admission.slots, 1 + 1e-6) / mixed.chunks) * (1 + 1e-9)
        requests = jnp.minimum(requests, full * mixed.chunks)
        # The secant reaches back where a step has no room for more.
        more = jnp.minimum(1.2 * requests, full * mixed.chunks)
        fewer = jnp.maximum(jnp.minimum(requests, more / 1.2), 1.0)
        kinds = [mixed.holding(decodes, count, variance, aligned) for count in (fewer, more)]
        kinds += [mixed.holding(self._mixes * (larger(batch) - 1), fewer, variance, aligned)]
        kinds += [mixed.holding(decodes, full * mixed.chunks, 0.0)]
        plain = (decode_step(workload, size) for size in (batch, larger(batch)))
        cost, slower, *costs = replica.costs(*plain, *(kind.step for kind in kinds))
        during = rate * costs[0].time.total  # A prompt follows if one came during the last, or a backlog stands.
        followed = jnp.clip(during / full, -jnp.expm1(-mixed.chunks * during), 1.0)
        time, fuller, crowded = (mixed.duration(*pair, followed) for pair in zip(kinds[:3], costs, strict=False))
        slope = jnp.clip((fuller - time) / (more - fewer + 1e-9), 0.0, time / fewer) * mixed.chunks

        decode, ranks = (
            LinearizedStep.through(batch, cost.time.total, slower.time.total),
            self._pool.shard.attention_data,
        )
        arrivals, decoding = rate * decode.time, -jnp.expm1(1 - batch)
        # It waits for that share of the ranks, or of the requests in the replica if those are fewer.
        others = (batch - 1) / (decoding + 1e-9) / (1 - engine.rank_alignment + 1e-9)
        wanted = engine.rank_alignment * jnp.minimum(jnp.minimum(ranks, self._admission.slots) - 1, others)
        limit = jnp.minimum(engine.hold_steps, self._decode_steps * batch / (1 + batch))
        expected = arrivals * limit + followed * rate * time
        hold = Hold.until(wanted, expected + in_burst(expected, self._gaps), limit)
        by_chance = arrivals / -jnp.expm1(-arrivals) - 1
        group = 1 + decoding * jnp.maximum(self._gaps * by_chance, mixed.side_by_side(1 + hold.joined) - 1)
        mix = StepMix(
            rate=rate,
            gaps=self._gaps,
            square=workload.inputs.square,
            chunks=mixed.chunks,
            full=full,
            group=jnp.minimum(group, full * mixed.chunks),
            prompts=fewer / mixed.chunks,
            time=time,
            slope=slope,
        )
        return Steps(
            cost=cost,
            decode=decode,
            mix=mix,
            mixed_slope=LinearizedStep.through(batch, time, crowded).slope,
            full_time=mixed.duration(kinds[3], costs[3], 1.0),
            lag=mixed.lag(kinds[0], costs[0], followed),
            aligned=1 + decoding * hold.joined,
            held=decoding * hold.steps * decode.time * jnp.maximum(1 - by_chance / (hold.joined + 1e-9), 0.0),
        )

    def _mean_itl(self, steps: Steps) -> Number:
        """1 / ITL = (1 - b) / t_decode + mixed steps a second, where those take the share b of the time."""
        return 1 / ((1 - steps.mix.busy) / steps.decode.time + self._mixes * steps.mix.busy / steps.mix.time)

    def _request_itl(self, steps: Steps) -> Number:
        """A request's steps are no random sample. It begins with the prompts that came during its own prefill."""
        mix, itl, decode_time = steps.mix, self._mean_itl(steps), steps.decode.time
        backlog = self._backlog(steps, lambda fcfs, *_: fcfs).mean
        beside = (1 - 1 / mix.chunks) * (1 - 1 / self._pool.shard.attention_data) / 2
        at_start = steps.own_time * (1 - beside) + backlog - steps.lag
        at_end = jnp.where(self._mixes > 0, itl * (1 + backlog / (mix.busy * mix.time)), decode_time)
        # A renewal process has (gaps - 1) / 2 more arrivals after one of its own, and a held group's come late.
        stay = self._decode_steps * itl + at_start
        waiting = mix.group - 1 + jnp.minimum(mix.chunks * mix.arrivals, mix.group - 1)
        at_start += in_burst(mix.rate * stay, self._gaps - waiting) / mix.rate
        rise = (itl / decode_time - 1) * (at_start - at_end) / jnp.maximum(self._decode_steps, 1.0)
        headroom = jnp.where(rise > 0, self._ceiling(steps) - itl, itl - decode_time)
        headroom = jnp.maximum(headroom, 1e-9 * itl)
        return itl + jnp.where(rise > 0, headroom * -jnp.expm1(-jnp.abs(rise) / headroom), saturating(rise, headroom))

    def _ceiling(self, steps: Steps) -> Number:
        """No token takes longer than a full step, or than its part of two prompts in each of the other slots."""
        prompts = 2 * (self._admission.slots - 1) * steps.mix.time / steps.mix.prompts
        return jnp.where(self._mixes > 0, steps.full_time, steps.decode.time + prompts / self._decode_steps)

    def _backlog(self, steps: Steps, reordered: Reorder) -> Delay:
        """The wait behind other prompts, as far as it goes beyond the step in progress and the room in one's own.

        Each rank is a server, and a prompt takes its share of a full step.
        """
        mix, ranks, load = steps.mix, self._pool.shard.attention_data, steps.load
        servers = jnp.minimum(ranks, self._admission.slots)
        fcfs = queue_wait(servers, mix.rate, mix.full / steps.full_time, mix.square, gaps=self._gaps)
        wait = reordered(fcfs, load, self._workload)
        room = steps.full_time * jnp.maximum(1 - ranks / mix.full, 0.0)
        scale = (mix.gaps + mix.square - 1) / 2 * steps.full_time / mix.full / (1 - load) + 1e-12
        in_progress = jnp.minimum(1 / (mix.chunks * mix.square), 1.0) * (1 - load)
        mean = jnp.maximum(wait.mean - in_progress * fcfs.mean, 0.0) * jnp.exp(-room / scale)
        return Delay(mean, jnp.maximum(wait.p99 - room - mean, 0.0))

    def _prefill(self, steps: Steps, reordered: Reorder) -> Delay:
        """From a free slot to the first token: the step in progress, a hold, the backlog and its own steps."""
        mix, workload, engine, busy = steps.mix, self._workload, self._pool.engine, steps.mix.busy
        # Without a prompt, a replica is in a decode step with probability 1 - exp(-mean batch), as in M/G/infinity.
        decoding = -jnp.expm1(1 - steps.decode.batch) * steps.decode.time
        found = mix.time + steps.step_variance / mix.time  # The inspection paradox: a long step is found more often.
        entry = jnp.maximum(engine.entry_steps, 0.5)
        residual = entry * (busy * found + (1 - busy) * decoding)
        longest = jnp.minimum(found + 2 * root(steps.step_variance), steps.full_time) * shows_in_p99(busy)
        in_progress = Delay(residual, jnp.maximum((entry + 0.5) * jnp.maximum(longest, decoding) - residual, 0.0))
        held = steps.held * mix.between * mix.chunks / mix.group * (1 + busy)
        backlog = self._backlog(steps, reordered)
        own = steps.own_time + steps.lag
        work = jnp.minimum(jnp.maximum(mix.slope, steps.full_time * self._pool.shard.attention_data / mix.full), own)
        crowded = jnp.minimum(3 * root(steps.step_variance), steps.full_time - steps.own_time / mix.chunks) * busy
        return (
            in_progress
            + Delay(held, held)
            + backlog
            + Delay(own, root(long_prompt_tail(own, work, workload) ** 2 + crowded**2))
        )

    def _slot_wait(self, steps: Steps) -> Delay:
        admission, workload = self._admission, self._workload
        elasticity = jnp.clip(self._decode_steps * steps.decode(0.0) / self._full.period, 0.0, 1.0)
        # Where the KV cache sets the slots, a long prompt takes several.
        sizes = (
            1
            + (admission.slots < admission.cap)
            * (workload.prompts.square - 1)
            * (workload.input / admission.held_length) ** 2
        )
        stalled = 1 - steps.decode.time / self._mean_itl(steps)
        # A prompt's work comes first and holds up the whole batch, which then varies more than in processor sharing.
        peakedness = (1 - stalled * jnp.minimum(steps.load / steps.mix.busy, 1.0)) ** -_FRONT_LOADING
        square = workload.outputs.square * sizes
        slots, rate, peak = (self._pooled * each for each in (admission.slots, self._rate, self._peak))
        return queue_wait(slots, rate, peak, square, elasticity, self._gaps, peakedness)

    def _with_tail(self, steps: Steps, itl: LinearizedStep, batch: Number) -> Delay:
        """The mean and the p99, over requests, of a request's own mean time from step to step."""
        workload, slots, decode_steps = self._workload, self._admission.slots, self._decode_steps
        saturated = (self._full.period - self._full.prefill) / decode_steps
        mean = jnp.minimum(itl(batch), jnp.maximum(saturated, steps.decode.time))
        stalled = jnp.clip(1 - steps.decode.time / mean, 0.0, 0.99)
        # It varies with the prefills that a request meets, and with the batch during its stay, while slots are free.
        prefills, free = self._stalling * decode_steps * mean / workload.outputs.square + 1e-9, 1 - (batch / slots) ** 2
        from_batch = (itl.slope / mean) ** 2 * (batch - 1) * free / (1 - itl.feedback(self._rate * decode_steps))
        tail = stall_tail(stalled / (1 - stalled * free), prefills / self._gaps, workload, from_batch * self._gaps)
        return Delay(mean, saturating(mean * tail, jnp.maximum(self._ceiling(steps) - mean, _MIN_HEADROOM * mean)))

    def _prefill_share(self, steps: Steps, running: Number) -> Number:
        """Prefill's share of the time in which the replica works. Idle time is shared out in the same proportion."""
        mix, decode_time = steps.mix, steps.decode.time
        stall = jnp.maximum(mix.time - self._mixes * jnp.minimum(running, 1.0) * decode_time, 0.0)
        prefill = jnp.minimum(self._rate / mix.prompts * stall, MAX_LOAD)
        return prefill / (prefill + (1 - prefill) * -jnp.expm1(-self._rate * self._decode_steps * decode_time) + 1e-12)
