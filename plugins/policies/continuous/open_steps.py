"""The stream of requests at one replica, and the steps that it runs for them. docs/queueing.md derives it."""

import functools

import attrs

from infer.plugin import Admission, Cost, Number, Pool, Workload, as_tree, jax, jnp
from infer.plugins.policies.continuous.cycle import QUEUED, Cycle, cycle
from infer.plugins.policies.continuous.step_mix import StepMix
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, pick
from infer.plugins.policies.queueing.kv_pressure import KVPressure
from infer.plugins.policies.queueing.queues import MAX_LOAD, all_busy, gap_variance, on_arrival, pooled, root
from infer.plugins.policies.queueing.steps import reply_gain

_CALM_SHARE, _CALM_DEVIATIONS = 0.9, 2.0
"""A replica stays clear of its S slots up to 0.9 - 2 / sqrt(S) of the rate of a full batch on free ranks. Tuned."""
_EVENEST = 0.1
"""Even arrivals find every slot taken as often as if their gaps had this relative variance. Tuned."""


@attrs.frozen(kw_only=True)
class Stream:
    """A replica's share of an open load, up to the most that it can finish."""

    admission: Admission
    workload: Workload
    decode_steps: Number
    rate: Number
    stalling: Number
    """The rate of the prefills that can stall a request: not those that wait for its own slot."""
    gaps: Number
    """The relative variance of the times between arrivals."""
    step_gaps: Number
    """The same, as it decides how many prompts share a step. Behind a router the two differ."""
    pooled: Number
    """The replicas that a router keeps level."""
    pressure: KVPressure
    saturated: Cycle
    """With every slot taken."""
    congested: Number
    """The rate at which it then finishes requests."""
    peak: Number

    @classmethod
    def of(cls, admission: Admission, workload: Workload, offered: Number) -> "Stream":
        slots, pool = admission.slots, admission.replica.pool
        # The most that a replica finishes is what an endless queue of clients gets from it.
        full = functools.partial(cycle, admission.replica, workload, slots, QUEUED, 0.0)
        cycles = jax.vmap(full)(jnp.asarray([1.0, 0.0]))
        crowded, uncrowded = pick(cycles, 0), pick(cycles, 1)
        pressure = KVPressure.of(admission, workload, admission.cap)
        saturated = crowded.with_recomputed(slots * pressure.recomputed)
        congested = slots / saturated.period
        # With free slots none is preempted and a prompt can choose its rank, for as long as no burst takes them all.
        calm = (_CALM_SHARE - _CALM_DEVIATIONS / jnp.sqrt(slots)) * slots / uncrowded.period
        peak = jnp.maximum(congested, calm)
        rate = jnp.minimum(offered / pool.shard.replicas, MAX_LOAD * peak)
        load = rate / peak + 1e-12
        gaps = gap_variance(workload, pool.shard.replicas)
        waiting = on_arrival(all_busy(slots, load), jnp.clip(gaps, _EVENEST, 1.0))
        return cls(
            admission=admission,
            workload=workload,
            decode_steps=jnp.maximum(workload.output - 1, 1e-6) / reply_gain(pool, workload),
            rate=rate,
            stalling=rate * (1 - waiting / load / slots + 1e-9),
            gaps=gaps,
            step_gaps=gaps,
            pooled=pooled(workload, pool.shard.replicas, 1.0),
            pressure=pressure,
            saturated=saturated,
            congested=congested,
            peak=peak,
        )

    @property
    def pool(self) -> Pool:
        return self.admission.replica.pool

    @property
    def mixes(self) -> Number:
        return self.pool.engine.mixes_prefill

    @property
    def diverted(self) -> Number:
        """R level replicas share out a request's own place, so its replica gets 1 - 1 / R others fewer."""
        return 1 - 1 / self.pooled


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
    def count_variance(self) -> Number:
        """Of the requests in a mixed step, with those that a longer step before it has gathered."""
        return self.mix.count_variance + (self.mix.busy * self.mix.rate) ** 2 * self.step_variance

    @functools.cached_property
    def own_time(self) -> Number:
        """A prompt's own steps, which are more often crowded ones."""
        mix = self.mix
        more, room = mix.slope * self.count_variance / (mix.chunks**2 * mix.prompts), self.longest - mix.time
        return mix.chunks * (mix.time + more * room / root(more**2 + room**2))


def unstalled_decoding(stream: Stream, steps: Steps) -> Number:
    """The time of a reply's decode steps, without the prefills between them."""
    return stream.decode_steps * steps.decode.time


def mean_itl(stream: Stream, steps: Steps) -> Number:
    """1 / ITL = (1 - b) / t_decode + mixed steps a second, where those take the share b of the time."""
    return 1 / ((1 - steps.mix.busy) / steps.decode.time + steps.advancing * steps.mix.busy / steps.mix.time)


def stalling_load(stream: Stream, steps: Steps) -> Number:
    """The share of the time that prefills stall decoding, less the fixed costs that more of them would share."""
    return (1 - steps.decode.time / mean_itl(stream, steps)) * jnp.minimum(steps.load / steps.mix.busy, 1.0)
