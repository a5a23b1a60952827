"""Continuous batching under a closed load: each client sends its next request when it has its answer."""

import functools

from infer.plugin import Admission, Number, Service, Workload, jax, jnp
from infer.plugins.policies.continuous.closed_end import lost_in_a_round, spared_at_the_end
from infer.plugins.policies.continuous.closed_routing import as_routed, on_fuller_replicas
from infer.plugins.policies.continuous.closed_tails import (
    first_round_tpot_p99,
    first_round_ttft_p99,
    tpot_tail,
    ttft_tail,
)
from infer.plugins.policies.continuous.cycle import QUEUED, cycle
from infer.plugins.policies.queueing.finite_run import (
    all_clients,
    first_round_share,
    last_batch_vacancy,
    still_at_work,
    warmup,
)
from infer.plugins.policies.queueing.fixed_point import pick
from infer.plugins.policies.queueing.kv_pressure import KVPressure, preempted_share
from infer.plugins.policies.queueing.queues import root
from infer.plugins.policies.queueing.steps import decode_step, reply_gain
from infer.plugins.policies.queueing.tails import pause_tail

_QUEUED_FIRST = 0.7
"""With b clients for each slot, a run's first round counts for 1 / b to this power of a round. Tuned."""
_ABSENT, _RETURNING = 0.66, 2.5
"""The steps that a client misses beyond `entry_steps`, and the rate at which it returns during prefills. Tuned."""


def closed_loop(admission: Admission, workload: Workload) -> Service:
    """Little's law for N clients on n slots: a client sends every max(P + overheads, P N / n), for a period P."""
    admission = as_routed(admission, workload)
    replica, pool, clients, running = admission.replica, admission.replica.pool, admission.clients, admission.running
    (present, sending), batches = still_at_work(pool, workload, clients), clients / running
    pressure = KVPressure.of(admission, workload, present)
    batch = jnp.maximum(running * pressure.kept, 1.0)
    # The second cycle has every slot taken without end, and gives the peak rate.
    load = batch, batches, workload.rounds, _crowding(admission, workload)
    loads = (jnp.stack(pair) for pair in zip(load, (admission.slots, QUEUED, 0.0, 1.0), strict=True))
    cycles = jax.vmap(functools.partial(cycle, replica, workload))(*loads)
    recomputed = batch * pressure.recomputed
    own = pick(cycles, 0).with_recomputed(recomputed)
    overheads = pool.engine.handling(workload.input) + own.residual_step

    def for_slot(requests: Number) -> Number:
        return jnp.maximum((requests / batch - 1) * own.period - overheads, 0.0)

    # A finite run warms up, and those in its last batch wait for a whole one, however few they are.
    first_round, vacancy = first_round_share(workload), last_batch_vacancy(pool, workload, batches)
    steady, cold = for_slot(jnp.maximum(sending, running)), warmup(admission, workload)
    at_ends = (steady + vacancy * (1 - vacancy) / batches * own.period) / 2
    wait, paused = pressure.closed_wait(first_round * at_ends, (1 - first_round) * steady, own.period)
    opening = first_round * (own.first_round.prefill - own.prefill)
    uneven, queued = on_fuller_replicas(own, admission, workload)
    ttft = overheads + wait + uneven.mean + own.prefill + opening + first_round * (cold - own.residual_step)

    # Prefills that pass before a request's first token do not stall its later ones. None precede the first round.
    spared = jnp.minimum(own.decoding - own.solo_decoding, (clients <= running) * own.residual_stall)
    recounted = own.reply.beyond(own.decoding - spared)
    decoding, ttft = own.decoding - spared + recounted, ttft - (1 - first_round) * recounted
    decoding += first_round / batches**_QUEUED_FIRST * (own.first_round.decoding - decoding)
    decoding += recomputed * own.recomputing
    decoding -= spared_at_the_end(own, admission, workload, decoding, present)
    decoding -= queued * jnp.maximum(decoding - own.solo_decoding, 0.0)  # Those that wait stall no reply.
    unstalled = own.decode.time.total / reply_gain(pool, workload)
    tpot = jnp.where(workload.output > 1, (decoding + paused) / jnp.maximum(workload.output - 1, 1e-9), unstalled)
    stalled = jnp.clip(1 - unstalled / tpot, 0.0, 1.0)

    each_round = own.period - spared + overheads + for_slot(clients) + lost_in_a_round(own, admission, workload)
    each_round += queued * (own.solo_decoding + own.prefill)
    rate = all_clients(admission, workload) / each_round
    ttft_p99 = ttft + ttft_tail(own, workload, running, batches - 1, stalled) + uneven.excess
    tails = tpot_tail(own, workload, running, stalled), pause_tail(paused / (own.period + paused))
    tpot_p99 = tpot * (1 + root(sum(tail**2 for tail in tails)))
    return Service(
        replica=replica,
        step=decode_step(workload, running),
        step_cost=own.decode,
        running=running,
        memory=admission.memory(running),
        ttft=ttft,
        tpot=tpot,
        ttft_p99=jnp.maximum(ttft_p99, first_round_ttft_p99(own, admission, workload)),
        tpot_p99=jnp.maximum(tpot_p99, first_round_tpot_p99(own, pool, workload, tpot)),
        request_rate=rate,
        peak_rate=jnp.maximum(pool.shard.replicas * admission.slots / cycles.period[1], rate),  # type: ignore[index]
        prefill_share=own.prefill_time / own.period,
        limits=admission.limits,
        extra={
            "preempted_share": preempted_share(paused + recomputed * own.recomputing, own.period + paused),
            "possible_wait": (workload.concurrency > 0) * pressure.possible_wait,
        },
    )


def _crowding(admission: Admission, workload: Workload) -> Number:
    """The share of the prompts that cannot choose their DP attention rank, for want of free slots.

    Clients between two requests leave theirs free, unless others wait for them. Those even out the requests that
    finish on a rank in one step, a Poisson count: with one standard deviation of it free, 1 / e cannot choose. A long
    prefill that goes first lets them all come back.
    """
    replica, pool, running = admission.replica, admission.replica.pool, admission.running
    ranks, absent = pool.shard.attention_data, pool.engine.entry_steps + _ABSENT
    finishing = running / ranks / (jnp.maximum(workload.output - 1, 0.0) / reply_gain(pool, workload) + absent)
    prefill_steps = jnp.maximum(finishing, 1.0) * workload.fresh / replica.chunk / pool.shard.pipeline
    away = finishing * absent * jnp.exp(-_RETURNING * (1 - pool.engine.mixes_prefill) * prefill_steps)
    free = jnp.maximum((admission.slots - admission.clients) / ranks + away, 0.0)
    return jnp.exp(-free / root(finishing))
