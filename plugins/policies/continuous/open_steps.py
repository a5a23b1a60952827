"""The stream of requests at one replica, and the steps that it runs for them. docs/queueing.md derives it."""

import functools

import attrs

from infer.plugin import Admission, Cost, Number, Workload, as_tree, jax, jnp
from infer.plugins.policies.continuous.cycle import cycle
from infer.plugins.policies.continuous.gathering import Gathering
from infer.plugins.policies.continuous.mixed_steps import MixedSteps
from infer.plugins.policies.continuous.preemption import with_preemptions
from infer.plugins.policies.continuous.step_mix import StepMix
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, larger, pick
from infer.plugins.policies.queueing.queues import MAX_LOAD, all_busy, gap_variance, pooled, root
from infer.plugins.policies.queueing.steps import decode_step

_EVENING = 0.5
"""The share of the variance of a replica's arrival gaps that routing to the least loaded of many removes. Tuned."""
_CALM_SHARE, _CALM_DEVIATIONS = 0.9, 2.0
"""A replica stays clear of its S slots up to 0.9 - 2 / sqrt(S) of the rate of a full batch on free ranks. Tuned."""
_WHILE_DRAINING = 1.25
"""A prompt that comes within this many times the last one's pass through a pipeline fills its bubble. Tuned."""
_UNEVEN, _UNEVEN_RANKS = 0.6, 2.2
"""The weight of the variance of a step's tokens in that of its time, on one DP attention rank and on more. Tuned."""


class Stream:
    """A replica's share of an open load, up to the most that it can finish."""

    def __init__(self, admission: Admission, workload: Workload, offered: Number) -> None:
        self.admission, self.workload, self.pool = admission, workload, admission.replica.pool
        self.decode_steps = jnp.maximum(workload.output - 1, 1e-6) / self.pool.gain
        self.mixes, replicas = self.pool.engine.mixes_prefill, self.pool.shard.replicas
        self.pooled = pooled(workload, replicas, 1.0)
        self.gaps = gap_variance(workload, replicas) * (1 - _EVENING * (1 - 1 / self.pooled))
        # The most that a replica finishes is what an endless queue of clients gets from it.
        full = functools.partial(cycle, admission.replica, workload, admission.slots, True)
        cycles = jax.vmap(full)(jnp.asarray([1.0, 0.0]))
        crowded, uncrowded = pick(cycles, 0), pick(cycles, 1)
        self.saturated = with_preemptions(crowded, admission, workload, admission.cap)
        self.congested = admission.slots / self.saturated.period
        # With free slots none is preempted and a prompt can choose its rank, for as long as no burst takes them all.
        calm = (_CALM_SHARE - _CALM_DEVIATIONS / jnp.sqrt(admission.slots)) * admission.slots / uncrowded.period
        self.peak = jnp.maximum(self.congested, calm)
        self.rate = jnp.minimum(offered / replicas, MAX_LOAD * self.peak)
        # The prefills that can stall a request: not those that wait for its own slot.
        load = self.rate / self.peak + 1e-12
        self.stalling = self.rate * (1 - all_busy(admission.slots, load) / load / admission.slots + 1e-9)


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
    advancing: Number
    """The share of the running sequences that decode in a mixed step."""

    def at(self, batch: Number) -> "Steps":
        added = self.mixed_slope * (batch - self.decode.batch)
        mix = self.mix.beside(self.decode(batch), added)
        decode = attrs.evolve(self.decode, batch=batch, time=self.decode(batch))
        return attrs.evolve(self, decode=decode, mix=mix, full_time=self.full_time + added)

    @property
    def longest(self) -> Number:
        """In a pipeline a step that no other prefill follows can outlast a full one, by its bubble."""
        return jnp.maximum(self.full_time, self.mix.time)

    @functools.cached_property
    def load(self) -> Number:
        """The prompts' rate over the most that full steps take."""
        return jnp.minimum(self.mix.rate * self.full_time / self.mix.full, MAX_LOAD)

    @functools.cached_property
    def step_variance(self) -> Number:
        """Of a mixed step's time. A long one gathers more prompts for the next, up to the token budget."""
        mix = self.mix
        free = (mix.slope / mix.chunks) ** 2 * (mix.count_variance + mix.chunks * mix.prompts * (mix.square - 1))
        free /= 1 - (mix.busy * jnp.minimum(mix.rate * mix.slope, MAX_LOAD)) ** 2
        most = (self.longest - mix.time) * mix.slope * mix.prompts
        return free * most / (free + most + 1e-16)

    @functools.cached_property
    def own_time(self) -> Number:
        """A prompt's own steps, which are more often crowded ones."""
        mix = self.mix
        count_variance = mix.count_variance + (mix.busy * mix.rate) ** 2 * self.step_variance
        more, room = mix.slope * count_variance / (mix.chunks**2 * mix.prompts), self.longest - mix.time
        return mix.chunks * (mix.time + more * room / root(more**2 + room**2))


def priced(stream: Stream, batch: Number, requests: Number, variance: Number, run: Number, aligned: Number) -> Steps:
    """Near that batch, with that many requests in the mean mixed step."""
    replica, workload, slots, rate = stream.admission.replica, stream.workload, stream.admission.slots, stream.stalling
    mixed, decodes = MixedSteps(replica, workload, batch - 1, batch - 1), stream.mixes * (batch - 1)
    full = jnp.minimum(mixed.full, jnp.maximum(slots, 1 + 1e-6) / mixed.chunks) * (1 + 1e-9)
    requests = jnp.minimum(requests, full * mixed.chunks)
    # The secant reaches back where a step has no room for more.
    more = jnp.minimum(1.2 * requests, full * mixed.chunks)
    fewer = jnp.maximum(jnp.minimum(requests, more / 1.2), 1.0)
    kinds = [mixed.holding(decodes, count, variance, run, aligned) for count in (fewer, more)]
    kinds += [mixed.holding(stream.mixes * (larger(batch) - 1), fewer, variance, run, aligned)]
    kinds += [mixed.holding(decodes, full * mixed.chunks, 0.0, mixed.chunks)]
    plain = (decode_step(workload, size) for size in (batch, larger(batch)))
    cost, slower, *costs = replica.costs(*plain, *(kind.step for kind in kinds))
    decode, ranks = LinearizedStep.through(batch, cost.time.total, slower.time.total), stream.pool.shard.attention_data
    hold = Gathering.of(stream.pool, slots, batch, stream.decode_steps, rate * decode.time, stream.gaps)
    alone = mixed.duration(kinds[0], costs[0], 0.0, decode.time)
    followed = _followed(_WHILE_DRAINING * rate * alone, mixed.chunks, full, hold)
    plain_times = (cost.time.total, cost.time.total, slower.time.total)
    time, fuller, crowded = map(mixed.duration, kinds, costs, 3 * [followed], plain_times)
    from_prompts = kinds[0].deviation * jnp.maximum(1 - decode.time / time, 0.0)
    mix = StepMix(
        rate=rate,
        gaps=stream.gaps,
        square=workload.inputs.square,
        chunks=mixed.chunks,
        full=full,
        hold=hold,
        held_steps=hold.share * (mixed.steps_of(1 + hold.joined) - mixed.chunks),
        bubble=jnp.maximum(alone / time, 1.0),
        uneven=jnp.where(ranks > 1, _UNEVEN_RANKS, _UNEVEN) * from_prompts**2,
        decode_time=decode.time,
        decoding=-jnp.expm1(1 - batch),
        prompts=fewer / mixed.chunks,
        time=time,
        slope=jnp.clip((fuller - time) / (more - fewer + 1e-9), 0.0, time / fewer) * mixed.chunks,
    ).settled()
    toward_more = jnp.clip((mix.prompts * mixed.chunks - fewer) / (more - fewer + 1e-9), 0.0, 1.0)
    return Steps(
        cost=cost,
        decode=decode,
        mix=mix,
        mixed_slope=LinearizedStep.through(batch, time, crowded).slope,
        full_time=mixed.duration(kinds[3], costs[3], 1.0, decode.time),
        lag=mixed.lag(kinds[0], costs[0], followed, decode.time),
        advancing=kinds[0].advancing + toward_more * (kinds[1].advancing - kinds[0].advancing),
    )


def _followed(arrivals: Number, chunks: Number, full: Number, hold: Gathering) -> Number:
    """The chance of a prefill right after a prompt's own: one came meanwhile and is not held, or a backlog stands."""
    held = hold.share * hold.too_few(arrivals, 0.0) * jnp.exp((1 - chunks) * arrivals)
    return jnp.clip(arrivals / full, -jnp.expm1(-chunks * arrivals) - held, 1.0)


def mean_itl(stream: Stream, steps: Steps) -> Number:
    """1 / ITL = (1 - b) / t_decode + mixed steps a second, where those take the share b of the time."""
    return 1 / ((1 - steps.mix.busy) / steps.decode.time + steps.advancing * steps.mix.busy / steps.mix.time)


def stalling_load(stream: Stream, steps: Steps) -> Number:
    """The share of the time that prefills stall decoding, less the fixed costs that more of them would share."""
    return (1 - steps.decode.time / mean_itl(stream, steps)) * jnp.minimum(steps.load / steps.mix.busy, 1.0)
