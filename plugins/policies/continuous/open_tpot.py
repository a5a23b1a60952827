"""A request's inter-token latency (ITL) under open arrivals. docs/queueing.md derives it."""

from infer.plugin import Z_99, Number, jnp
from infer.plugins.policies.continuous.long_prompts import LongPrompts
from infer.plugins.policies.continuous.open_held import between_groups
from infer.plugins.policies.continuous.open_steps import Steps, Stream, mean_itl
from infer.plugins.policies.continuous.open_ttft import backlog
from infer.plugins.policies.queueing.fixed_point import LinearizedStep
from infer.plugins.policies.queueing.queues import MAX_LOAD, Delay, in_burst, root, saturating
from infer.plugins.policies.queueing.steps import free_ranks_decode
from infer.plugins.policies.queueing.tails import Z_90, short_reply_stall, stall_tail

_BENDING = 1.52
"""A rise r in ITL, where the ceiling leaves room for h, becomes r / (1 + this * r / h). Tuned."""
_STARVED = 0.75
"""At the load u, starved decoding takes u^-this times a full replica's ITL. A batch that stayed full gives 1. Tuned."""
_PER_SLOT = 1.4
"""Where prefills go first, a request meets at most this many prompts for each other slot. Tuned."""
_SMOOTHED = 0.5
"""With this variance in the count of prompts that a request meets, 1 / e of its staircase is left. Tuned."""
_LEVELLED = 0.81
"""The share of the variance of a request's stalls that routing to the least loaded of many replicas removes. Tuned."""
_PASSED_OVER = 0.41
"""The share of the prompts during a request's own prefill that such a router sends elsewhere. Tuned."""
_PILING = 0.59
"""At the load u, the prompts of a burst count 1 + this * u times. A single queue gives 1. Tuned."""
_SAWTOOTH, _TOGETHER = 0.36, 16.0
"""Starved replies of one length wait this share less, and 1 / e of that at a deviation of 1 / 16. Tuned."""
_WHOLE, _SINGLE, _SHORTER = 0.6, 0.9, 1.3
"""The share of the prompts that a reply bears whole, the longest's weight, and its power of E[K²] / E[K]². Tuned."""
_UNCAPPED = 0.5
"""Where prefills go first, long prompts raise the ceiling on ITL by this share of their p99 over their p90. Tuned."""
_MIN_HEADROOM = 0.05
"""The ceiling on ITL lies at least this share above the mean, so that it bends smoothly. Tuned."""


def request_itl(stream: Stream, steps: Steps) -> tuple[Number, Number]:
    """A request's mean time from step to step, and the batch that it then decodes in.

    Its steps are no random sample. It begins with the prompts that came during its own prefill.
    """
    mix, itl, decode_time = steps.mix, mean_itl(stream, steps), steps.decode.time
    count, ahead = jnp.maximum(stream.decode_steps, 1.0), _prompts_ahead(stream, steps, itl)
    headroom = jnp.where(ahead > 0, _ceiling(stream, steps) - itl, itl - decode_time)
    ahead /= 1 + _BENDING * jnp.abs(ahead) * (itl - decode_time) / count / jnp.maximum(headroom, 1e-9 * itl)
    # By Little's law. Those prompts join its batch too, and as many earlier ones that its own prefill held up.
    earlier = jnp.maximum(ahead, 0.0) / stream.workload.outputs.square
    batch = (stream.rate + mix.rate * (ahead + earlier) / count) * stream.decode_steps * itl
    stall = (itl - decode_time) * (1 + ahead / count)
    meets, held = _in_whole_prompts(stream, steps, count, stall), mix.hold.held
    unheld = decode_time + meets * stall, 1 + meets * jnp.maximum(batch, 0.0)
    itl, batch = (free + held * (own - free) for free, own in zip(unheld, between_groups(stream, steps), strict=True))
    return itl, batch


def _prompts_ahead(stream: Stream, steps: Steps, itl: Number) -> Number:
    """The prefills left at its first token less those at its last, in units of what arrives during one decode step."""
    mix, decode_time = steps.mix, steps.decode.time
    # A router sends few prompts to a replica that has yet to prefill the last ones.
    waited = backlog(stream, steps, lambda fcfs, *_: fcfs).mean / stream.pooled
    at_start = steps.own_time * (1 - _PASSED_OVER * stream.diverted) + waited
    burst = in_burst(mix.rate * (stream.decode_steps * itl + at_start), stream.gaps)
    at_start += burst * (1 + _PILING * steps.load) / mix.rate
    at_end = itl * (1 - mix.busy + steps.advancing * (mix.busy + waited / (mix.busy * mix.time + 1e-15)))

    # Below one micro-batch's token budget, a prompt adds its whole pass through a pipeline to a step.
    work, gap = jnp.minimum(jnp.maximum(steps.load, mix.rate * mix.slope) / mix.busy, 1.0), 1 / mix.rate

    def stalling(time: Number) -> Number:
        """The work of the prompts that come in that time adds up. The fixed cost of their step does not."""
        return work * time - (1 - work) * gap * jnp.expm1(-jnp.maximum(time, -gap) / gap)

    # On other ranks they have run beside its own chunks, and E[L²] / 2 E[L] of each is left. That fades in a long run.
    beside = (1 - 1 / mix.chunks) * (1 - 1 / stream.pool.shard.attention_data) * (1 - mix.square / 2)
    done = beside * stalling(steps.own_time) * jnp.exp(-mix.rate * steps.own_time / 2)
    done += work * _in_last_chunk(stream, steps) / mix.rate
    return (stalling(at_start) - done - stalling(at_end)) / stalling(decode_time)


def _in_last_chunk(stream: Stream, steps: Steps) -> Number:
    """The part of a prompt that came during a request's earlier chunks, and fits in the budget that its last leaves."""
    mix, ranks = steps.mix, stream.pool.shard.attention_data
    per_step = mix.full / ranks
    room = jnp.clip(mix.chunks * per_step - 1, 0.0, 1.0) * jnp.minimum(mix.chunks - 1, 1.0)
    earlier = steps.own_time * jnp.minimum((mix.chunks - 1) * per_step, 1.0)
    return room * -jnp.expm1(-mix.rate * earlier) / mix.square / ranks


def _in_whole_prompts(stream: Stream, steps: Steps, count: Number, stall: Number) -> Number:
    """The factor on that `stall` of each step where arrivals are even, so that a request meets a whole number of them.

    In mean gaps, a prompt stalls it for s and its decode steps take w. The k-th comes before its end if
    k < y = (w + its own prefill - s) / (1 - s). So it meets E[floor(y)], a staircase that the variance of y smooths.
    Of R replicas that are picked at random, the staircase is that of all arrivals, and it meets 1 / R of those.
    """
    workload, at_random = stream.workload, (stream.pool.shard.replicas, stream.workload.gap_variance)
    replicas, gaps = at_random if workload.balanced is None else (1.0, stream.gaps)
    mix, step = steps.mix, steps.mix.rate * steps.decode.time
    each, decoding = jnp.minimum(1 - steps.decode.time / mean_itl(stream, steps), MAX_LOAD), count * step
    # It advances during a prompt's chunks, and may end partway through them.
    partway = steps.advancing * (mix.chunks - 1) * step / 2
    due = jnp.maximum(replicas * (decoding + mix.rate * steps.own_time - partway) - each, 1e-6) / (1 - each)
    variance = jnp.maximum(due, 1.0) * (gaps + (mix.square - 1) * replicas * each**2)
    variance += jnp.maximum(due - 1, 0.0) * (replicas - 1) * each**2
    variance = (variance + (workload.outputs.square - 1) * (replicas * decoding) ** 2) / (1 - each) ** 2
    steep, nearest = 1 / root(variance), jnp.maximum(jnp.floor(due + 0.5), 1.0)
    met = jnp.maximum(nearest - 0.5 + jnp.tanh(steep * (due - nearest)) / jnp.tanh(steep / 2) / 2, 0.0)
    sign = jnp.where(each < 0, -1.0, 1.0)  # A short prompt's step can be faster than a decode step with drafts.
    factor = jnp.minimum(met * sign * each / replicas / jnp.maximum(mix.rate * count * sign * stall, 1e-12), 2.0)
    return 1 + jnp.exp(-variance / _SMOOTHED) * (factor - 1)


def with_tail(stream: Stream, steps: Steps, long: LongPrompts, itl: LinearizedStep, batch: Number) -> Delay:
    """The mean and the p99, over requests, of a request's own mean time from step to step."""
    workload, slots, decode_steps = stream.workload, stream.admission.slots, stream.decode_steps
    mean = jnp.minimum(itl(batch), jnp.maximum(_when_full(stream), steps.decode.time))
    stalled = jnp.clip(1 - steps.decode.time / mean, 0.0, 0.99)
    # It varies with the prefills that a request meets, and with the batch during its stay, while slots are free.
    at_random = stream.stalling * (decode_steps * mean + steps.own_time) + 1e-12
    burst = jnp.maximum(in_burst(at_random, stream.gaps), 0.0)  # At a light load these are most of its stalls.
    prefills, random_share = (at_random + burst) / workload.outputs.square + 1e-9, at_random / (at_random + burst)
    free = 1 - (batch / slots) ** 2
    from_batch = (itl.slope / mean) ** 2 * (batch - 1) * free / (1 - itl.feedback(stream.rate * decode_steps))
    # The requests whose prompts stall it also enlarge its batch. A longer stay meets no more of its burst.
    stretched = stalled / (1 - stalled * free * random_share)
    from_batch += 2 * stretched * root(from_batch / prefills)
    varied = stream.gaps * (1 - _LEVELLED * stream.diverted)
    # The count's variance over its mean. The rest of a burst is about geometric.
    dispersion = random_share * varied + (1 - random_share) * (1 + burst)
    p99, p90 = (
        mean * stall_tail(stretched, prefills / dispersion, workload, from_batch * varied, z) for z in (Z_99, Z_90)
    )
    exposed = stream.stalling * (steps.own_time / (1 - steps.load) + workload.short_reply * steps.decode.time)
    prompts, stall = exposed + in_burst(exposed, stream.gaps), random_share * stretched / stream.stalling
    p99 = jnp.maximum(p99, stream.pool.gain * short_reply_stall(prompts, stall, workload) + steps.decode.time - mean)
    # With long-tailed prompts one alone makes the tail, with the queue that forms behind it.
    longest = jnp.maximum(long.p99_of_longest(_WHOLE * (at_random + burst)) - long.p90, 0.0) / (1 - stalled)
    longest *= _SINGLE * workload.outputs.square**_SHORTER / jnp.maximum(decode_steps, 1.0)
    longest *= jnp.minimum(slots - 1, 1.0)  # With a single slot, even the rest of its burst waits for it to end.
    ceiling = _ceiling(stream, steps) * (1 + _UNCAPPED * (1 - stream.mixes) * (long.p99 / long.p90 - 1))
    headroom = jnp.maximum(ceiling - mean, _MIN_HEADROOM * mean)
    decodes = workload.output > 1  # Nothing can stall a reply that ends with its first token.
    tails = (decodes * saturating(excess, headroom) for excess in (root(p99**2 + longest**2), p90))
    return Delay(jnp.where(decodes, mean, steps.decode.time), *tails)


def _when_full(stream: Stream) -> Number:
    """The ITL of a replica that reaches its slots.

    Where prefills go first they can starve decoding until every slot is taken, which Little's law bounds. On DP
    attention ranks that all pause together, no step decodes until then. So replies of one length all end together,
    and the slots fill from empty again.
    """
    full, first = stream.saturated, 1 - stream.mixes
    itl = (full.period - full.prefill) / stream.decode_steps * (stream.congested / stream.rate) ** (_STARVED * first)
    together = jnp.exp(-_TOGETHER * root(stream.workload.outputs.square - 1))
    all_pause = first * (stream.pool.shard.attention_data > 1) * (1 - free_ranks_decode(stream.pool))
    stall = all_pause * jnp.maximum(itl - full.decode.time.total, 0.0)
    return itl - _SAWTOOTH * together * stall


def _ceiling(stream: Stream, steps: Steps) -> Number:
    """No token takes longer than full steps until its rank decodes, or than its part of the other slots' prompts."""
    prompts = _PER_SLOT * (stream.admission.slots - 1) * steps.mix.time / steps.mix.prompts
    paused = steps.decode.time + prompts / stream.decode_steps
    at_times = jnp.minimum(paused, steps.longest / (steps.advancing + 1e-6))
    return jnp.where(stream.mixes > 0, steps.longest, jnp.where(free_ranks_decode(stream.pool) > 0, at_times, paused))
