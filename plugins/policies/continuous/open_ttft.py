"""What a first token waits for under open arrivals. docs/queueing.md derives it."""

from collections.abc import Callable
from typing import TypeAlias

from infer.plugin import Number, Workload, jnp
from infer.plugins.policies.continuous.mixed_steps import MixedSteps
from infer.plugins.policies.continuous.open_steps import Steps, Stream, stalling_load, unstalled_decoding
from infer.plugins.policies.queueing.queues import (
    Delay,
    gap_variance,
    on_arrival,
    queue_wait,
    relative_variance,
    root,
)
from infer.plugins.policies.queueing.tails import p90_prompt

Reorder: TypeAlias = Callable[[Delay, Number, Workload], Delay]
"""The policy's `queue_wait`."""

_FRONT_LOADING = 0.7
"""The batch's variance grows with this power of the factor by which prefills stretch the ITL. Tuned."""
_BURST_RELIEF = 0.3
"""Bursts fill many slots less often than their variance says, by this power of it. Tuned."""
_STEERED = 0.54
"""A router counts requests and not their prompts' tokens, so it pools the prompts' queues by only this share. Tuned."""
_STEP_P99 = 4.0
"""At a full load, the p99 of a mixed step lies this many standard deviations above the mean. Tuned."""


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


def until_first_token(stream: Stream, steps: Steps, reordered: Reorder) -> Delay:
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
    own, held = steps.own_time + steps.lag, mix.held_time
    mean = (busy * found + plain * steps.decode.time) / 2 + (busy + plain) * planned + own

    def percentile(beyond: float, deviations: Number) -> tuple[Number, Number]:
        """That share of requests waits longer. A long step in progress makes the next one long too."""
        longest = jnp.minimum(found + deviations * deviation, steps.longest)
        crowded = jnp.minimum(deviations * deviation, steps.longest - steps.own_time / mix.chunks)
        mixed = (longest + planned + crowded * steps.load) * (1 - beyond / jnp.maximum(busy, beyond))
        unmixed = (steps.decode.time + planned) * (1 - beyond / jnp.maximum(decoding, beyond))
        holding = held / (decoding + 1e-9) * jnp.log(jnp.maximum(decoding / beyond, 1.0))
        return own + jnp.maximum(mixed, unmixed), jnp.minimum(holding, mix.hold.limit * steps.decode.time)

    (p99, held_p99), (p90, held_p90) = percentile(0.01, _STEP_P99 * steps.load), percentile(0.1, steps.load)
    waits = Delay.of(mean, p99, p90) + Delay.of(held, held_p99, held_p90)
    (long_prompts, widening), behind = _long_prompts(stream, steps), backlog(stream, steps, reordered)
    # The mean wait goes with E[work²], and its far tail with E[work³] / E[work²], which is that squared.
    return (
        waits + Delay(widening * behind.mean, widening**2 * behind.excess, widening * behind.excess_90) + long_prompts
    )


def _long_prompts(stream: Stream, steps: Steps) -> tuple[Delay, Number]:
    """What the prompts at the 99th and the 90th percentile take beyond the mean one, and the factor on E[work²].

    Attention makes the work grow with a power y of the length, so a log-normal's m = E[L²] / E[L]² becomes m^(y²).
    """
    workload, replica, others = stream.workload, stream.admission.replica, steps.decode.batch - 1
    mixed, lengths = (
        MixedSteps(replica, workload, others, others, 0.0),
        (1.0, workload.inputs.p99, p90_prompt(workload)),
    )
    chunks, passes = zip(*(mixed.alone(stream.mixes * others, length) for length in lengths), strict=True)
    mean, p99, p90 = (cost.time.total * count for cost, count in zip(replica.costs(*chunks), passes, strict=True))
    power = jnp.clip(jnp.log(p90 / mean) / jnp.maximum(jnp.log(lengths[2]), 1e-3), 1.0, 2.0)
    return Delay.of(0.0, p99 - mean, p90 - mean), workload.inputs.square ** (power**2 - 1)
