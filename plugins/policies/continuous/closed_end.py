"""How a finite run of `workload.rounds` ends under continuous batching. docs/queueing.md derives it."""

from infer.plugin import Admission, Number, Workload, jnp
from infer.plugins.policies.continuous.cycle import Cycle
from infer.plugins.policies.queueing.finite_run import (
    all_clients,
    first_round_share,
    last_batch_vacancy,
    slowest_prefills,
    warmup,
)
from infer.plugins.policies.queueing.queues import root
from infer.plugins.policies.queueing.steps import reply_gain, sparsity

_LAST_ROUND = 0.18
"""The rounds' worth of stalls that scattered clients are spared at the end of a run. Tuned."""
_DRAINED = 0.7
"""The share that a draining batch saves of what its missing sequences would add to a step. Tuned."""
_SPARSE, _GROWN = 0.5, 0.5
"""It saves less where the rest still read most experts, and more where replies make up the KV cache. Tuned."""


def spared_at_the_end(
    own: Cycle, admission: Admission, workload: Workload, decoding: Number, present: Number
) -> Number:
    """What a finite run takes off a reply's time: no prompts follow its last round, and its batch then drains."""
    pool, running = admission.replica.pool, admission.running
    steps = (workload.output - 1) / reply_gain(pool, workload)
    first_round, step = first_round_share(workload), own.decode.time.total
    stalls = _LAST_ROUND * first_round * (1 - first_round) * own.scatter * jnp.maximum(decoding - steps * step, 0.0)
    gone = jnp.maximum(running - present, 0.0) / jnp.maximum(running - 1, 1e-9)
    grown = 1 - workload.input / workload.mean_context
    saves = _DRAINED * (1 - _SPARSE * sparsity(pool)) * (1 + _GROWN * grown**2)
    drained = saves * gone * steps * jnp.maximum(step - own.solo_step, 0.0)
    return jnp.minimum(stalls + drained, jnp.maximum(decoding - own.solo_decoding, 0.0))


def lost_in_a_round(own: Cycle, admission: Admission, workload: Workload) -> Number:
    """What a finite run's start and end add to each round.

    Without a router to move them, it ends with the clients of the replicas that have one more.
    """
    pool, clients, running = admission.replica.pool, admission.clients, admission.running
    fullest = pool.decoder.site.rounding.up(clients) if workload.balanced is None else clients
    shared, turn = jnp.maximum(own.period - own.prefill - own.solo_decoding, 0.0), own.period / running
    each_client = jnp.where(clients > running, turn, jnp.minimum(shared / (running - 1 + 1e-6), turn))
    vacancy = last_batch_vacancy(pool, workload, jnp.maximum(fullest / admission.slots, 1.0))
    replicas = jnp.minimum(pool.shard.replicas, all_clients(admission, workload))
    longest = own.prefill_time * slowest_prefills(workload, replicas, jnp.maximum(clients, 1.0))
    at_ends = root(own.ramps**2 + longest**2) + vacancy * own.solo_decoding + warmup(admission, workload)
    return first_round_share(workload) * at_ends + (workload.rounds > 0) * (fullest - clients) * each_client
