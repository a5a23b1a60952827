"""Static batching under a closed load. docs/queueing.md derives it."""

import attrs

from infer.plugin import Admission, Number, Router, Service, Workload, jax, jnp
from infer.plugins.policies.queueing.finite_run import all_clients
from infer.plugins.policies.queueing.fixed_point import pick
from infer.plugins.policies.queueing.queues import Delay
from infer.plugins.policies.static.batch import between, static_batches
from infer.plugins.policies.static.scattered import scattered
from infer.plugins.policies.static.turns import Turns, in_turns


def closed_loop(admission: Admission, workload: Workload, timeout: Number, router: Router | None) -> Service:
    (full,) = static_batches(admission.replica, workload, admission.slots)
    turns = _on_their_own_replicas(admission, workload, timeout)
    if router is not None:
        moving = _moving(workload, router) * jnp.minimum(admission.replica.pool.shard.replicas - 1, 1.0)
        turns = between(turns, scattered(admission, workload, timeout, full), moving)
    rate = all_clients(admission, workload) / turns.cycle
    peak = jnp.maximum(admission.replica.pool.shard.replicas * admission.slots / full.duration, rate)
    return turns.batch.service(admission, workload, Delay(turns.ttft, turns.excess), rate, peak)


def _moving(workload: Workload, router: Router) -> Number:
    """The share of requests that go to a replica at random.

    The least loaded is the one that the client has just left, and a turn that follows at once finds its prefix there.
    """
    turns = workload.turns if workload.has_reuse else None
    following = 0.0 if turns is None else router.affinity() * (1 - 1 / turns) * (workload.pause <= 0)
    return 0.0 if workload.balanced is None else jnp.maximum(1 - workload.balanced - following, 0.0)


def _on_their_own_replicas(admission: Admission, workload: Workload, timeout: Number) -> Turns:
    """Where the clients do not divide by the replicas, some have one more, and a run of `rounds` ends with those."""
    pool, everyone, clients = admission.replica.pool, all_clients(admission, workload), admission.clients
    each = jnp.where(workload.concurrency > 0, pool.decoder.site.rounding.down(clients), clients)
    in_use = jnp.minimum(pool.shard.replicas, everyone)
    fuller = jnp.maximum(clients - each, 0.0) * in_use
    both = jax.vmap(lambda own, replicas: in_turns(admission, workload, timeout, own, replicas))(
        jnp.stack([each, each + 1]), jnp.stack([in_use, jnp.maximum(fuller, 1.0)])
    )
    fewer, more = pick(both, 0), pick(both, 1)
    longest = fewer.cycle + jnp.minimum(fuller, 1.0) * jnp.maximum(more.cycle - fewer.cycle, 0.0)
    cycles = [jnp.where(workload.rounds > 0, longest, own.cycle) for own in (fewer, more)]
    rates = (in_use - fuller) * each / cycles[0], fuller * (each + 1) / cycles[1]
    return attrs.evolve(between(fewer, more, rates[1] / sum(rates)), cycle=everyone / sum(rates))
