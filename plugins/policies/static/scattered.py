"""Clients whose every request goes to a replica at random. docs/queueing.md derives it."""

import math

import attrs

from infer.plugin import Admission, Number, Workload, jax, jnp, reply_steps, solve
from infer.plugins.policies.queueing.finite_run import all_clients, first_round_share
from infer.plugins.policies.queueing.fixed_point import fixed_point, larger, pick
from infer.plugins.policies.queueing.queues import MAX_LOAD, root
from infer.plugins.policies.static.arrivals import Arrivals, linearized_duration
from infer.plugins.policies.static.batch import StaticBatch, between, static_batches
from infer.plugins.policies.static.turns import NEVER, Ends, Turns, exceeds, in_turns, largest_score

_CATCHING_UP = 0.35
"""The share of its lag that the slowest client of a run keeps, since the batches shrink as others end. Tuned."""


def scattered(admission: Admission, workload: Workload, timeout: Number, full: StaticBatch) -> Turns:
    """The replicas start in step, with their clients as balls in bins, and a long timeout keeps them so."""
    pool, everyone = admission.replica.pool, all_clients(admission, workload)
    replicas, first_round = pool.shard.replicas, first_round_share(workload)
    met, deviation = 1 + (everyone - 1) / replicas, jnp.sqrt(everyone * (replicas - 1) + 1e-4) / replicas
    most = jnp.clip(everyone / replicas + largest_score(replicas) * deviation, met, everyone)
    stacked = jax.vmap(
        lambda count, rounds, alike: in_turns(admission, workload.replaced(rounds=rounds), timeout, count, alike)
    )(jnp.stack([met, most, met]), jnp.asarray([1.0, 1.0, 0.0]), jnp.stack([replicas, 1.0, 1.0]))
    first, fullest, in_step = (pick(stacked, index) for index in range(3))

    # Without a timeout, a batch waits only for the requests that are on their way to it.
    patience = jnp.where(timeout < NEVER, timeout, 0.0)
    ends = Ends.of(first.batch, admission, workload)
    all_back = ends.apart + 2 * (fullest.batch.duration - first.batch.duration)
    locked = exceeds(patience, ends.deviation + all_back / 4, all_back) * exceeds(admission.slots - 0.5, deviation, met)
    later = between(_out_of_step(admission, workload, patience, full), in_step, locked)

    own = later.batch.decoding(pool, workload) ** 2 * (reply_steps(pool, workload).square - 1)
    varies = (1 - locked) * root(own + later.cycle**2 / 12)
    lag = _CATCHING_UP * largest_score(everyone) * varies * root(workload.rounds - 1)
    return between(later, attrs.evolve(first, cycle=jnp.maximum(first.cycle, fullest.cycle) + lag), first_round)


def _out_of_step(admission: Admission, workload: Workload, timeout: Number, full: StaticBatch) -> Turns:
    """Little's law gives the rate of an open load. By the arrival theorem, a request meets only the others' part."""
    replica, pool, everyone = admission.replica, admission.replica.pool, all_clients(admission, workload)
    replicas, slots, others = pool.shard.replicas, admission.slots, 1 - 1 / everyone + 1e-6
    clients, handling = everyone / replicas, pool.engine.handling(workload.input)

    def met(rate: Number) -> Arrivals:
        return Arrivals(rate=rate * others, gaps=1.0, timeout=timeout, slots=slots)

    def settled(batch: StaticBatch, slower: StaticBatch) -> tuple[Number, Number]:
        """The rate, and the size of a request's batch, where its own time there grows as the batch's does."""
        line, own = linearized_duration(batch, slower), batch.prefill + batch.decoding(pool, workload)
        alone, slope = handling + own * line(1.0) / line.time, own * line.slope / line.time

        def size_at(rate: Number) -> Number:
            """By Little's law, those that are not in a batch wait for one, and a request has twice as many mates."""
            return jnp.clip(1 + 2 * others * (clients - rate * alone) / (1 + 2 * others * rate * slope), 1.0, slots)

        def excess(log_rate: Number) -> Number:
            rate = jnp.exp(log_rate)
            latency = alone + slope * (size_at(rate) - 1) + met(rate).wait(batch, slower, full).mean
            return jnp.log(rate * latency / clients)

        slowest = clients / (handling + timeout + (3 + everyone / slots) * full.duration)
        fastest = jnp.minimum(clients / alone, MAX_LOAD * slots / full.duration)
        rate = jnp.exp(solve(excess, jnp.log(slowest), jnp.log(fastest)))
        return size_at(rate), rate

    _, (batch, slower) = fixed_point(
        lambda n: static_batches(replica, workload, n, larger(n), slots=slots),
        lambda near: settled(*near)[:1],
        jnp.minimum(slots, everyone),
    )
    _, rate = settled(batch, slower)
    ttft = jnp.maximum(clients / rate - batch.decoding(pool, workload), handling + batch.prefill)
    # A queue has no exponential tail here, since it holds a share of the clients: a beta variable.
    longest = math.log(100 / math.e) * (replicas - 1) / (replicas + 1) * (ttft - batch.prefill) + batch.overrun
    excess = jnp.minimum(met(rate).wait(batch, slower, full).excess, jnp.maximum(longest, batch.duration))
    tail = root(excess**2 + batch.prefill_tail(workload).excess ** 2)
    return Turns(batch=batch, ttft=ttft, excess=tail, cycle=clients / rate)
