"""What preemption costs a replica whose KV cache is full while requests wait. docs/queueing.md derives it."""

import attrs

from infer.plugin import Admission, Number, Workload, jnp
from infer.plugins.policies.continuous.cycle import Cycle

_RECOMPUTED = 1.24
"""The prompts that are recomputed for each prompt's worth of growth. A preempted reply is recomputed too. Tuned."""
_FREED = 2.1
"""A sequence that finishes leaves the others room to grow for about this many steps. Tuned."""


def with_preemptions(cycle: Cycle, admission: Admission, workload: Workload, clients: Number) -> Cycle:
    """An engine that admits a request when its prompt fits gives all free KV cache to those that wait.

    Running sequences then grow only by preempting others, unless one finishes in that step. So a request whose KV
    cache grows by g times its prompt's has about g prompts recomputed.
    """
    replica, pool, ranks = admission.replica, admission.replica.pool, admission.replica.pool.shard.attention_data
    growth = replica.sequence_bytes(workload.length) / jnp.maximum(replica.sequence_bytes(workload.input), 1.0)
    waiting = jnp.maximum(jnp.minimum(clients, admission.cap) - admission.slots, 0.0) / ranks
    finishing = admission.slots / ranks * pool.gain / workload.output
    refilled = (1 - pool.engine.reserves_output) * -jnp.expm1(-waiting / jnp.maximum(growth, 1.0))
    refilled *= jnp.exp(-_FREED * finishing)
    time = _RECOMPUTED * refilled * jnp.maximum(growth - 1, 0.0) * admission.slots * cycle.prompt_work
    return attrs.evolve(cycle, period=cycle.period + time, prefill_time=cycle.prefill_time + time)
