"""Prices a replica's steps under open arrivals, near a guess of its steady state. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, as_tree, jnp
from infer.plugins.policies.continuous.alignment import Alignment
from infer.plugins.policies.continuous.gathering import Gathering
from infer.plugins.policies.continuous.mixed_steps import MixedSteps
from infer.plugins.policies.continuous.open_steps import Steps, Stream
from infer.plugins.policies.continuous.step_mix import StepMix
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, larger
from infer.plugins.policies.queueing.steps import decode_step

_UNEVEN, _UNEVEN_RANKS = 0.29, 0.54
"""The weight of the variance of a step's tokens in that of its time, on one DP attention rank and on more. Tuned."""
_AROUND, _AROUND_RANKS = 0.28, 0.45
"""The share of the variance of a step's requests that stays around each priced count, on one rank and more. Tuned."""
_LENGTHS, _NEAR_BUDGET = 2.0, 5.2
"""The weight of the prompts' lengths in that variance, down to 0 where a step holds 1 / 5.2 of a budget. Tuned."""
_SHAPE = 0.36
"""The shape of a Weibull variable is about one over this power of its relative variance. Tuned."""
_SECANT = 1.2
"""The two priced counts lie at least this factor apart."""
_SHORTER = 0.87
"""The share of what a short last chunk saves that shows in the last step of a run on DP attention ranks. Tuned."""
_LEVELLING, _LEVEL_POWER, _FINISHING, _CROWDING = 3.21, 1.76, 4.38, 1.41
"""The constants of how unevenly a held group falls on the ranks, in `Guess.after`. Tuned."""
_OVERFLOWING = 0.17
"""The share of that unevenness which lengthens a group's prefill, and is not kept for the next. Tuned."""
_KEPT = 0.5
"""A guess keeps the share 0.5 / leap² of the last one's mixed step, so that the late rounds cannot swing. Tuned."""


@as_tree
@attrs.frozen
class Guess:
    batch: Number
    requests: Number
    """In the mean mixed step."""
    variance: Number
    """Of their count."""
    run: Number
    group: Number
    crowding: Number
    scatter: Number
    """How far the ranks' loads differ when a held group comes."""
    met: Number
    """The share of its replica's arrivals that a request meets."""

    @classmethod
    def empty(cls, stream: Stream) -> "Guess":
        return cls(*(jnp.asarray(value, float) for value in (1.0, 1.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1 / stream.pooled)))

    def after(self, steps: Steps, batch: Number, met: Number, leap: Number) -> "Guess":
        """The next one, from the `steps` that this one gave."""
        mix, kept = steps.mix, _KEPT / leap**2
        requests, variance = mix.chunks * mix.prompts, steps.count_variance
        requests *= (self.requests / requests) ** kept
        variance += kept * (self.variance - variance)
        # Prompts that come during a run level the ranks, unless requests finish meanwhile.
        in_run = jnp.clip(mix.gathered / (mix.hold.wanted + 1), 1e-6, 1.0) ** _LEVEL_POWER
        scatter = 1 / (1 + _LEVELLING * in_run / (1 + _FINISHING * steps.advancing))
        crowding = _CROWDING * mix.hold.groups.at_random
        return Guess(batch, requests, variance, mix.run + mix.held_steps, mix.group, crowding, scatter, met)


def priced(stream: Stream, guess: Guess, leap: Number) -> Steps:
    """The mean mixed step moves no further from the priced ones than that `leap` allows."""
    replica, workload, slots, rate = stream.admission.replica, stream.workload, stream.admission.slots, stream.stalling
    batch, has_ranks = guess.batch, stream.pool.shard.attention_data > 1
    alignment = Alignment.of_arrivals(stream.pool, batch)
    mixed, decodes = MixedSteps(replica, workload, batch - 1, batch - 1, alignment.held), stream.mixes * (batch - 1)
    full = jnp.minimum(mixed.full, jnp.maximum(slots, 1 + 1e-6) / mixed.chunks) * (1 + 1e-9)
    fewer, more = _two_counts(stream, mixed, guess, full * mixed.chunks)
    around = jnp.where(has_ranks, _AROUND_RANKS, _AROUND) * guess.variance, guess.run, guess.group, guess.crowding
    kinds = [mixed.holding(decodes, count, *around) for count in (fewer, more)]
    kinds += [mixed.holding(stream.mixes * (larger(batch) - 1), fewer, *around)]
    kinds += [mixed.holding(decodes, full * mixed.chunks, 0.0, mixed.chunks)]
    plain = (decode_step(workload, size) for size in (batch, larger(batch)))
    cost, slower, *costs = replica.costs(*plain, *(kind.step for kind in kinds))
    decode = LinearizedStep.through(batch, cost.time.total, slower.time.total)
    alone = mixed.duration(kinds[0], costs[0], 0.0, decode.time)
    hold = Gathering.of(stream, alignment, mixed, batch, (rate * decode.time, rate * alone), guess.run, guess.scatter)
    followed = _followed(stream, rate * alone, mixed.chunks, full, hold)
    plain_times = (cost.time.total, cost.time.total, slower.time.total)
    time, fuller, crowded = map(mixed.duration, kinds, costs, 3 * [followed], plain_times)
    prefilling = jnp.maximum(1 - decode.time / time, 0.0)
    # The last step of a run holds only last chunks. Those of a held group differ, so its longest is seldom short.
    shorter = _SHORTER * has_ranks * (1 - hold.share) * kinds[0].last_chunk_saves * prefilling
    # The secant holds only near its ends. Past a feedback of 1 it would lead straight to a full step.
    held_group = jnp.maximum(1 + hold.joined, hold.group)
    most = jnp.sqrt(leap) * jnp.maximum(rate * fuller, jnp.maximum(more, held_group) / mixed.chunks)
    group_steps = mixed.steps_of(hold.group, hold.group - 1, _OVERFLOWING * guess.crowding)
    mix = StepMix(
        rate=rate,
        gaps=stream.step_gaps,
        square=workload.inputs.square,
        chunks=mixed.chunks,
        full=full,
        hold=hold,
        held_steps=hold.held * (group_steps - mixed.chunks),
        last_step=jnp.maximum(alone / time, 1.0) * (1 - shorter),
        uneven=jnp.where(has_ranks, _UNEVEN_RANKS, _UNEVEN) * (kinds[0].deviation * prefilling) ** 2,
        decode_time=decode.time,
        decoding=-jnp.expm1(1 - batch),
        prompts=fewer / mixed.chunks,
        time=time,
        slope=jnp.clip((fuller - time) / (more - fewer + 1e-9), 0.0, time / fewer) * mixed.chunks,
    ).settled(most)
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


def _two_counts(stream: Stream, mixed: MixedSteps, guess: Guess, most: Number) -> tuple[Number, Number]:
    """Two counts of requests that stand for all mixed steps: the nodes of a two-point Gauss quadrature.

    A step's time is flat while fixed costs hide its tokens, and again once a pipeline's first micro-batch is full, so
    the mean step is not that of the mean count. The nodes match the count's variance V, and a third moment k V that
    grows as the mean nears the floor of one request: mean + (k ± sqrt(k² + 4 V)) / 2.
    """
    shard, mean = stream.pool.shard, jnp.minimum(guess.requests, most)
    # Near the token budget, and on DP attention ranks, `holding` allows for the prompts' lengths itself.
    roomy = jnp.maximum(1 - _NEAR_BUDGET * mean * shard.pipeline / mixed.full / mixed.chunks, 0.0)
    lengths = jnp.where(shard.attention_data > 1, 0.0, roomy) * (stream.workload.inputs.square - 1) / mixed.chunks**2
    variance = guess.variance + _LENGTHS * lengths * mean
    skew = jnp.maximum(variance / (mean - 1 + 1e-3), 1.0)
    more = jnp.minimum(jnp.maximum(mean + (skew + jnp.sqrt(skew**2 + 4 * variance)) / 2, _SECANT * mean), most)
    below = jnp.minimum(variance / (more - mean + 1e-6), more - mean)
    return jnp.maximum(jnp.minimum(mean - below, more / _SECANT), 1.0), more


def _followed(stream: Stream, arrivals: Number, chunks: Number, full: Number, hold: Gathering) -> Number:
    """The chance of a prefill right after a prompt's own: one came meanwhile and is not held, or a backlog stands.

    The gap is taken as a Weibull variable, so that under even arrivals the next seldom comes that soon.
    """
    held = hold.held * hold.too_few(chunks * arrivals, 0.0) * jnp.exp((1 - chunks) * (1 - hold.in_run) * arrivals)
    shape = jnp.minimum(stream.gaps + stream.workload.inputs.square - 1, jnp.maximum(stream.gaps, 1.0)) ** -_SHAPE
    came = -jnp.expm1(-((chunks * arrivals) ** shape))
    return jnp.clip(jnp.minimum(arrivals / full, 1.0) ** shape, came - held, 1.0)
