"""What a first token waits for under open arrivals. docs/queueing.md derives it."""

from collections.abc import Callable
from typing import TypeAlias

from infer.plugin import Number, Workload, jnp
from infer.plugins.policies.continuous.long_prompts import LongPrompts
from infer.plugins.policies.continuous.open_steps import Steps, Stream, stalling_load, unstalled_decoding
from infer.plugins.policies.queueing.queues import (
    MAX_LOAD,
    Delay,
    gap_variance,
    on_arrival,
    queue_wait,
    relative_variance,
    root,
)

Reorder: TypeAlias = Callable[[Delay, Number, Workload], Delay]
"""The policy's `queue_wait`."""

_FRONT_LOADING = 0.7
"""The batch's variance grows with this power of the factor by which prefills stretch the ITL. Tuned."""
_BURST_RELIEF = 0.3
"""Bursts fill many slots less often than their variance says, by this power of it. Tuned."""
_STEERED = 0.54
"""A router counts requests and not their prompts' tokens, so it pools the prompts' queues by only this share. Tuned."""
_STEP_P99 = 5.7
"""At a full load, the p99 of a mixed step lies this many standard deviations above the mean. Tuned."""
_JOINING, _TWO_STEPS = 0.6, 0.77
"""The share of the prompts during a long wait that join its step, and of two full steps that they can fill. Tuned."""
_BEHIND_LONG, _QUEUED, _BESIDE = 1.5, 0.7, 0.54
"""The weight of the arrivals during a long prompt, their power of 1 / (1 - load), and that of a step's own. Tuned."""
_IN_RUN, _LATER_GROUPS = 0.8, 0.47
"""The shares that show in a hold's tail of the run before it, and of an exponential wait for later groups. Tuned."""


def slot_wait(stream: Stream, steps: Steps) -> tuple[Delay, Delay]:
    """Before the first token, and after it while preempted."""
    elasticity = jnp.clip(stream.decode_steps * steps.decode(0.0) / stream.saturated.period, 0.0, 1.0)
    gaps = gap_variance(stream.workload, stream.pool.shard.replicas / stream.pooled)
    # A prompt's work comes first and holds up the whole batch, which then varies more than in processor sharing.
    peakedness = (1 - stalling_load(stream, steps)) ** -_FRONT_LOADING / jnp.maximum(gaps, 1.0) ** _BURST_RELIEF
    slots, rate, peak = (stream.pooled * each for each in (stream.admission.slots, stream.rate, stream.peak))
    return stream.pressure.open_wait(slots, rate, peak, elasticity, gaps, peakedness)


def backlog(stream: Stream, steps: Steps, reordered: Reorder) -> Delay:
    """The wait behind other prompts, as far as it goes beyond the step in progress and the room in one's own.

    Each rank is a server, and a prompt takes its share of a full step.
    """
    mix, ranks, load = steps.mix, stream.pool.shard.attention_data, steps.load
    servers: Number = jnp.minimum(ranks, stream.admission.slots)
    pooled = 1 / (1 - _STEERED * stream.diverted)
    servers, rate, peak = (pooled * each for each in (servers, mix.rate, mix.full / steps.full_time))
    fcfs = queue_wait(servers, rate, peak, mix.square, gaps=stream.gaps)
    wait = reordered(fcfs, load, stream.workload)
    room = steps.full_time * jnp.maximum(1 - ranks / mix.full, 0.0)
    scale = (mix.gaps + mix.square - 1) / 2 * steps.full_time / mix.full / (1 - load) + 1e-12
    in_progress = jnp.minimum(1 / (mix.chunks * mix.square), 1.0) * (1 - load)
    mean = jnp.maximum(wait.mean - in_progress * fcfs.mean, 0.0) * jnp.exp(-room / scale)
    # What is left of the prompt in progress has a longer tail than an exponential where E[L³] is large.
    longer = 1 + (1 - load) * (2 * mix.square / 3 - 1)
    return Delay.of(mean, longer * wait.p99 - room, jnp.maximum(wait.p90 - room, 0.0))


def until_first_token(stream: Stream, steps: Steps, long: LongPrompts, reordered: Reorder) -> Delay:
    """From a free slot to the first token: the step in progress, a hold, the backlog and its own steps."""
    mix, ahead = steps.mix, jnp.maximum(stream.pool.engine.entry_steps - 0.5, 0.0)
    # Where prefills go first, a full batch lets no more in, so its decode steps get the time that they need.
    needed = (1 - stream.mixes) * stream.rate * unstalled_decoding(stream, steps) / stream.admission.slots
    busy: Number = jnp.minimum(mix.busy, jnp.maximum(1 - needed, 0.0))
    busy, deviation = on_arrival(busy, relative_variance(mix.gaps, mix.square)), root(steps.step_variance)
    # Without a prompt, a replica is in a decode step with probability 1 - exp(-mean batch), as in M/G/infinity.
    decoding = -jnp.expm1(1 - steps.decode.batch)
    found = mix.time + deviation**2 / mix.time  # The inspection paradox: a long step is found more often.
    # The steps that are already planned are ordinary ones, of the mean length.
    plain = (1 - busy) * decoding
    planned = ahead * (busy + plain) / (busy / mix.time + plain / steps.decode.time + 1e-12)
    own = steps.own_time + steps.lag
    mean = (busy * found + plain * steps.decode.time) / 2 + (busy + plain) * planned

    def percentile(beyond: float, deviations: Number) -> Number:
        """That share of requests waits longer. A long step in progress makes the next one long too."""
        longest = jnp.minimum(found + deviations * deviation, steps.longest)
        crowded = jnp.minimum(deviations * deviation, steps.longest - steps.own_time / mix.chunks)
        mixed = (longest + planned + crowded * steps.load) * (1 - beyond / jnp.maximum(busy, beyond))
        return jnp.maximum(mixed, (steps.decode.time + planned) * (1 - beyond / jnp.maximum(decoding, beyond)))

    p99 = jnp.maximum(percentile(0.01, _STEP_P99 * steps.load), busy * planned + _in_crowded_steps(steps, busy))
    held = Delay.of(mix.held_time, *(_hold_percentile(steps, decoding, beyond) for beyond in (0.01, 0.1)))
    behind = long.widened(backlog(stream, steps, reordered))
    return Delay(own) + Delay.of(mean, p99, percentile(0.1, steps.load)) + held + behind + _longest_met(steps, long)


def _in_crowded_steps(steps: Steps, busy: Number) -> Number:
    """The p99 of what others' prompts add to the step in progress and to one's own, while the token budget has room.

    Each adds its work, as in M/G/1, and those that come during that wait join the request's own step.
    """
    mix = steps.mix
    load = jnp.clip(mix.rate * mix.slope, 1e-9, MAX_LOAD)
    work = queue_wait(1.0, mix.rate, mix.rate / load, root(mix.square), gaps=mix.gaps).p99 * (1 + _JOINING * load)
    fixed = root(busy) * jnp.maximum(mix.time - mix.slope * mix.prompts, 0.0)
    return jnp.minimum(work + fixed, _TWO_STEPS * (2 * steps.longest - steps.own_time / mix.chunks))


def _hold_percentile(steps: Steps, decoding: Number, beyond: float) -> Number:
    """The hold that the share `beyond` of the prompts exceeds. One that is left over waits out further ones."""
    mix, hold = steps.mix, steps.mix.hold
    first = mix.held_time / (decoding + 1e-9) * jnp.log(jnp.maximum(decoding / beyond, 1.0))
    longest = hold.limit * steps.decode.time + _IN_RUN * hold.held * mix.per_group * mix.time
    left_over = jnp.minimum(hold.groups.left_over, 1.0) + 1e-6
    return jnp.minimum(first, longest) + _LATER_GROUPS * mix.left_over_time / left_over * jnp.log1p(left_over / beyond)


def _longest_met(steps: Steps, long: LongPrompts) -> Delay:
    """What the longest prompt in a request's own step, or in the one before it, takes beyond a typical one.

    Another's prompt that outlasts a full step is part of the `backlog` instead.
    """
    mix, in_one_step = steps.mix, jnp.minimum(steps.full_time / long.p99, 1.0)
    before = _BEHIND_LONG * mix.rate * long.p99 / (1 - steps.load) ** _QUEUED
    others = in_one_step * (before + _BESIDE * jnp.maximum(mix.chunks * mix.prompts - 1, 0.0))
    return Delay.of(0.0, long.p99_of_longest(1 + others) - long.typical, long.p90 - long.typical)
