"""A request's inter-token latency (ITL) where holds release open arrivals in groups. docs/queueing.md derives it.

It begins to decode as its own group's prefill ends, so the next group is most of a hold away. The groups that stall it
are then the count of a delayed renewal process.
"""

import attrs

from infer.plugin import Number, jnp
from infer.plugins.policies.continuous.open_steps import Steps, Stream, mean_itl
from infer.plugins.policies.queueing.queues import at_most, expected_min, in_burst, root
from infer.plugins.policies.queueing.steps import free_ranks_decode

_OWN_GROUP, _JOINED, _BACKLOG = 0.16, 1.43, 2.25
"""The weights of the steps that follow a request's own: its group's, those of prompts that joined, a backlog. Tuned."""
_LONG_TAILED = 3.86
"""Where prompts vary, most of a group end long before its last, which adds up to this many times as much. Tuned."""
_CARRIED = 2.59
"""Prompts beyond a full group count toward the next, which lengthens a run by this over R + 1. Tuned."""
_SHORT = 0.33
"""Short replies bear those over fewer tokens, which counts by this power of E[L²] / E[L]². Tuned."""
_FILLING, _CAME = 0.053, 1.05
"""The weights, in the variance of the time that a group takes to fill, of what it lacks and of what came. Tuned."""
_MIDWAY = 0.49
"""Where requests decode during a run, they count it as met after this share of its steps. Tuned."""
_LENGTHS, _FLOOR = 7.8, 0.066
"""The weight of the replies' variance in the steps that they take beyond the first hold, and its least root. Tuned."""
_EDGE, _EDGE_LENGTHS, _EDGE_FLOOR = 5.19, 0.79, 0.0084
"""The same in the chance that a reply outlasts that hold, after the weight of the hold's own variance. Tuned."""
_IRREGULAR, _SETTLING = 1.53, 4.96
"""That weight in the gaps between groups, and how fast their count nears its asymptote, for each gap. Tuned."""
_BURSTS, _LARGER, _MATES = 0.11, 0.59, 0.77
"""The weights of a request's own burst, of the larger groups that it sees, and of its own group in its batch. Tuned."""
_STAYS, _EVEN = 0.11, 0.3
"""The weight of variances in whether a request is still there as the next comes, and the gaps' that hides it. Tuned."""
_LOGISTIC = 1.7
"""A logistic curve with this slope is close to the normal distribution."""


def between_groups(stream: Stream, steps: Steps) -> tuple[Number, Number]:
    """A request's mean time from step to step, and the batch that it then decodes in."""
    mix, itl, step = steps.mix, mean_itl(stream, steps), steps.decode.time
    count, square = jnp.maximum(stream.decode_steps, 1.0), stream.workload.outputs.square
    # The relative variance of a reply's steps. That from drafts has no long tail, so it is spared `_LENGTHS`.
    lengths = square - 1 + (1 - 1 / stream.pool.gain) / count / _LENGTHS / 2
    gap = _Gap.of(stream, steps, itl)
    own, left = _rest_of_run(stream, steps, count, lengths, gap.again)

    soonest, variance = gap.soonest, gap.variance / gap.soonest**2
    beyond = left - expected_min(left, soonest, root(variance + _LENGTHS * lengths + _FLOOR**2))
    edge = root(_EDGE * variance + _EDGE_LENGTHS * lengths + _EDGE_FLOOR**2)
    outlasts = (1 + jnp.tanh(_LOGISTIC / 2 * jnp.log(left / soonest) / edge)) / 2
    settled = -jnp.expm1(-_SETTLING * beyond / (outlasts + 1e-6) / gap.mean)
    burst = jnp.maximum(in_burst(mix.rate * (beyond * itl + steps.own_time), stream.gaps), 0.0)
    at_first = gap.at_once + gap.offset * settled + _BURSTS * burst / gap.prompts**2
    met = jnp.maximum(beyond / gap.mean + outlasts * at_first, 0.0)
    # Prompts that find the replica idle go alone, and stall no one.
    met *= 1 + ((mix.group / (mix.prompts * mix.per_group)) ** _LARGER - 1) / (1 + count / gap.mean)

    itl = step + _meets_any(stream, steps) * (own * square**_SHORT + met * gap.mean * (itl - step)) / count
    return itl, 1 + root((stream.rate * stream.decode_steps * itl) ** 2 + (_MATES * (mix.group - 1) / square) ** 2)


def _meets_any(stream: Stream, steps: Steps) -> Number:
    """0 where arrivals are even and each request has ended before the next comes, and otherwise 1."""
    stay = steps.mix.rate * (steps.own_time + stream.decode_steps * steps.decode.time)
    deviation = root(_STAYS * (stream.gaps + steps.mix.square + stream.workload.outputs.square - 2))
    return 1 - jnp.exp(-((stream.gaps / _EVEN) ** 2)) * (1 - jnp.tanh(jnp.log(stay) / deviation)) / 2


def _rest_of_run(stream: Stream, steps: Steps, count: Number, lengths: Number, again: Number) -> tuple[Number, Number]:
    """What the mixed steps that follow a request's own without a pause add to its time, and its steps after them."""
    mix, step, advancing = steps.mix, steps.decode.time, steps.advancing
    joined = jnp.maximum(mix.run - mix.chunks, 0.0) / (1 + mix.arrivals * mix.run)
    backlog = jnp.maximum(mix.per_group - mix.run - mix.held_steps, 0.0)
    long_tailed = 1 + _LONG_TAILED * (1 - 1 / stream.workload.inputs.square)
    rest: Number = (
        _OWN_GROUP * long_tailed * jnp.maximum(mix.held_steps, 0.0) + _JOINED * joined + _BACKLOG * backlog + 1e-9
    )
    # Its own rank has no prompt then, so it decodes unless all ranks pause together.
    free = jnp.maximum(stream.mixes, free_ranks_decode(stream.pool))
    rest = expected_min(rest, count / (free + 1e-9), root(1 + _LENGTHS * lengths))
    left, groups = jnp.maximum(count - free * rest, 1e-6), again / (1 - again) * mix.per_group
    groups *= 1 + _CARRIED / (1 + stream.pool.shard.attention_data)
    outlasting = 1 / (1 + advancing * groups / left)
    stall = rest * jnp.maximum(mix.time - free * step, 0.0) + outlasting * groups * (mix.time - advancing * step)
    return stall, outlasting * left


@attrs.frozen(kw_only=True)
class _Gap:
    """The steps of a request from one run of groups to the next: a wait for a first prompt, a hold, and the run."""

    again: Number
    """The chance that a group follows the last without a pause."""
    prompts: Number
    """Of a run, with the groups that follow so."""
    mean: Number
    soonest: Number
    """The part that does not wait for a random arrival."""
    variance: Number
    """Of that part."""
    at_once: Number
    """The chance that there is no other part."""
    offset: Number
    """What the renewal theorem adds to the count of runs, (c² - 1) / 2 for gaps that vary by c, beyond those."""

    @classmethod
    def of(cls, stream: Stream, steps: Steps, itl: Number) -> "_Gap":
        mix, hold, step = steps.mix, steps.mix.hold, steps.decode.time
        arrivals = jnp.maximum(mix.rate * step, 1e-6)  # The squares of longer gaps would overflow in 32 bits.
        pausing = 1 - jnp.clip(hold.enough(mix.gathered, mix.mixing), 0.0, 0.99)
        prompts, empty = mix.prompts * mix.per_group / pausing, jnp.minimum(mix.none_came / pausing, 1.0)
        lacking = (hold.wanted + 1 - at_most(hold.wanted + 1, mix.gathered, mix.mixing)) / pausing
        lacking, limit = jnp.maximum(lacking - empty, 0.5), hold.left + 1e-3
        filling = lacking / arrivals
        deviation = root(stream.gaps * (_FILLING * lacking + _CAME * jnp.minimum(mix.gathered, lacking))) / arrivals
        held = expected_min(filling, limit, jnp.minimum(deviation / filling, 1.0))
        in_run = steps.advancing * mix.per_group / pausing
        variance = jnp.minimum(deviation, held) ** 2 / (1 + jnp.minimum(filling / limit, 100.0) ** 4) + in_run**2 / 12

        mean, even = prompts / arrivals * step / itl, jnp.maximum(1 - stream.gaps, 0.0)
        waiting = jnp.minimum(empty / arrivals, mean)
        soonest, at_once = held + _MIDWAY * in_run + even * waiting + 1e-3, 1 - empty * (1 - even)
        varying = (_IRREGULAR * variance + stream.gaps * waiting**2 * (2 - empty) / (empty + 1e-6)) / mean**2
        return cls(
            again=1 - pausing,
            prompts=prompts,
            mean=mean,
            soonest=soonest,
            variance=variance,
            at_once=at_once,
            offset=jnp.minimum(soonest / mean + (jnp.minimum(varying, 2.0) - 1) / 2 - at_once, 1.0),
        )
