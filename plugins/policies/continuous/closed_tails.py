"""The 99th percentiles of continuous batching under a closed load. docs/queueing.md derives them."""

from infer.plugin import Admission, Number, Pool, Workload, jnp
from infer.plugins.policies.continuous.cycle import Cycle
from infer.plugins.policies.queueing.finite_run import warmup
from infer.plugins.policies.queueing.queues import root
from infer.plugins.policies.queueing.steps import reply_gain
from infer.plugins.policies.queueing.tails import long_prompt_tail, slot_tail, stall_tail

_DECAY_IDLE, _DECAY_SATURATED = 2.8, 0.55
"""ln P(k prompts ahead) / P(k + 1 ahead), where prefills take none of a replica's time, and all of it. Tuned."""
_SHARED_STEP = 1 / 3
"""What a prompt that meets another loses besides that one's work, as a share of its own prefill time. Tuned."""
_LONG_AND_LAST = 0.2
"""A long prompt is seldom the last of its round too, so only this share of its excess adds to that wait. Tuned."""
_AMONG_ROUNDS, _AS_THE_MEAN = 0.17, 0.6
"""Of R rounds, the first's slowest replies count by 1 / R to the first, and bear that share of later stalls. Tuned."""
_POISSON_FLOOR, _POISSON_SLOPE = 0.02, 3
"""A request's stalls have floor + slope * (deviation of output lengths) of a Poisson count's variance. Tuned."""


def ttft_tail(own: Cycle, workload: Workload, running: Number, queued: Number, stalled: Number) -> Number:
    """p99 TTFT less the mean: a long prompt, a long wait for a slot and other prompts ahead, in quadrature.

    On average m other requests are in prefill. Their count has a geometric tail, so its p99 is ln(1 + 100 m) / decay.
    Clients that still come as they started meet the same ones in each round.
    """
    in_prefill = (running - 1) * own.prefill / own.period
    decay = _DECAY_IDLE + (_DECAY_SATURATED - _DECAY_IDLE) * stalled
    ahead = own.scatter * jnp.minimum(jnp.log1p(100 * in_prefill) / decay, root(running - 1))
    others = ahead * own.prompt_work * workload.inputs.square + jnp.minimum(ahead, 1.0) * own.prefill * _SHARED_STEP
    long_prompt = jnp.maximum(long_prompt_tail(own.prefill, own.prompt_work, workload), own.further_chunks)
    return root(long_prompt**2 + slot_tail(queued, running, own.period, workload) ** 2 + others**2)


def first_round_ttft_p99(own: Cycle, admission: Admission, workload: Workload) -> Number:
    """In under 100 rounds the slowest 1% belong to the first, and wait for the others' prompts and for a slot."""
    pool, running, first = admission.replica.pool, admission.running, own.first_round
    prefill = first.prefill + (1 - 0.02 * workload.rounds) * (first.last_prefill - first.prefill)
    prefill += _LONG_AND_LAST * (own.further_chunks + own.prompt_work * (workload.inputs.p99 - 1))
    for_slot = (admission.clients / running - 1) * own.period
    ttft = pool.engine.handling(workload.input) + warmup(admission, workload) + prefill + for_slot
    return jnp.where((workload.rounds > 0) & (workload.rounds < 100), ttft, 0.0)


def first_round_tpot_p99(own: Cycle, pool: Pool, workload: Workload, tpot: Number) -> Number:
    """The first replies of a run are stalled by the prompts of all the other clients."""
    slowest = own.first_round.slowest_itl / reply_gain(pool, workload)
    share = (workload.rounds > 0) * jnp.maximum(workload.rounds, 1.0) ** -_AMONG_ROUNDS
    share *= (workload.output > 1) * jnp.clip(2 - 0.02 * workload.rounds, 0.0, 1.0)  # None from 100 rounds on.
    later = jnp.maximum(tpot - own.first_round.decoding / jnp.maximum(workload.output - 1, 1e-9), 0.0)
    return tpot + share * (slowest + _AS_THE_MEAN * later - tpot)


def tpot_tail(own: Cycle, workload: Workload, running: Number, stalled: Number) -> Number:
    """With equal outputs a request meets each other prompt exactly once, so its stalls vary less than at random.

    A short reply misses some, which adds a binomial variance, and has none where all of its steps carry a prefill.
    """
    missed, mixed = (own.reply.shortness * share for share in (own.reply.missed, own.reply.mixed))
    poisson = jnp.minimum(_POISSON_FLOOR + _POISSON_SLOPE * root(workload.outputs.square - 1) + missed, 1.0)
    prefills = running * (1 - missed) / jnp.maximum(1 - mixed, 1e-3)
    return stall_tail(stalled, prefills / workload.outputs.square / poisson, workload)
