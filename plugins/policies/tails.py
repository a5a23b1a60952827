"""The 99th percentiles of continuous batching under a closed load."""

import jax.numpy as jnp

from infer.plugin import Admission, Number, Workload
from infer.plugins.policies.cycle import Cycle
from infer.plugins.policies.prompts import own_prompt
from infer.plugins.policies.queues import Z_99, root


def stall_tail(stalled: Number, met: Number, workload: Workload, other_variance: Number = 0.0) -> Number:
    """How far above the mean the 99th percentile of a request's pace lies, as a share of the mean.

    It meets a Poisson number of prompts, `met` on average, which take the share `stalled` of its time. The skew is
    Cornish and Fisher's first correction.
    """
    square = workload.inputs.square
    deviation = stalled * root(square / met)
    skew = jnp.minimum((Z_99**2 - 1) / 6 * stalled * square**2 / met, 2 * deviation)
    return Z_99 * root(deviation**2 + other_variance) + skew


def slot_tail(turns: Number, slots: Number, period: Number, workload: Workload) -> Number:
    """From the mean wait for a slot to the 99th percentile, with `turns` clients in the queue for each slot.

    The queue moves as requests end: at even gaps only where it is whole batches of equal replies long.
    """
    replies, part = jnp.minimum(workload.outputs.square - 1, 1.0), turns - jnp.floor(turns)
    return Z_99 * period * root((turns * replies + (1 - replies) * part * (1 - part)) / slots)


def closed_tails(
    admission: Admission, workload: Workload, cycle: Cycle, ttft: Number, tpot: Number
) -> tuple[Number, Number]:
    """Of `ttft` and of `tpot`."""
    running, pool = admission.running, admission.replica.pool
    replies = jnp.minimum(workload.outputs.square - 1, 1.0)
    stalled = jnp.clip(1 - cycle.decode.time.total / pool.gain / tpot, 0.0, 1.0)

    turns = jnp.maximum(admission.clients / running - 1, 0.0)
    for_slot = slot_tail(turns, running, cycle.period, workload)
    # Prompts meet by chance. A few clients with equal lengths settle into turns, and do not.
    meeting = (running - 1) * cycle.first_token / cycle.period
    scattered = jnp.minimum(running / 32 + 5 * root(replies), 1.0)
    ahead = jnp.minimum(jnp.log1p(100 * meeting) / (2.5 - 2 * stalled), root(running - 1)) * scattered
    others = ahead * cycle.prompt_work * workload.inputs.square + jnp.minimum(ahead, 1.0) * cycle.first_token / 3
    own = own_prompt(cycle.first_token, cycle.prompt_work, workload).excess
    # The last of the first round waits for all the others' prompts, and for a slot.
    rank = jnp.clip(1 - 0.01 * workload.rounds, 0.0, 1.0)
    warmup = pool.engine.warmup_time * jnp.minimum(admission.clients - 1, 1.0)
    opening = cycle.opening * (1 + rank * (running - 1) / (running + 1)) + turns * cycle.period
    opening = jnp.where(
        (workload.rounds > 0) & (rank > 0), pool.engine.handling(workload.input) + warmup + opening, 0.0
    )
    ttft_p99 = jnp.maximum(ttft + root(own**2 + for_slot**2 + others**2), opening)

    # With equal replies, a request meets each of the others' prompts exactly once.
    chance = jnp.minimum(3 * root(replies) + 0.02, 1.0)
    rise = stall_tail(stalled, running / workload.outputs.square / chance, workload)
    return ttft_p99, tpot * (1 + rise)
