"""How many sequences a replica runs: the least of its load, `max_num_seqs` and what its KV cache holds."""

import math

import attrs

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import UNLIMITED, Number
from infer.compiler.lowering import loading
from infer.compiler.lowering.pool import Pool
from infer.compiler.lowering.replica import Replica
from infer.compiler.serving.deployment import Deployment, Policy
from infer.compiler.serving.reuse.sharing import SharedPrefixes, room_for, saved_bytes
from infer.compiler.serving.workload import Workload

_AS_A_CAP = ", or state `workload.concurrency` or `workload.rate`, under which it is only a cap"


@attrs.frozen(kw_only=True)
class Admission:
    replica: Replica
    slots: Number
    """The most sequences that the replica can run, within `cap` and its KV cache capacity."""
    cap: Number
    """The scheduler's limit on sequences (`max_num_seqs`), ignoring KV cache capacity."""
    clients: Number
    """The replica's share of a closed load's clients. Without such a load, one for each slot."""
    held_length: Number
    """The tokens of KV cache that the mean running sequence occupies."""
    limits: tuple[Limit, ...]
    """Those of the layout, the memory and the batch. The core enforces the first two on a service's replica anyway."""
    shared: SharedPrefixes | None = None
    room: Number = math.inf
    """The mean sequences that the KV cache holds, ignoring `cap`."""

    @property
    def running(self) -> Number:
        return jnp.minimum(self.clients, self.slots)

    def memory(self, running: Number) -> Number:
        saved = saved_bytes(self.replica, self.shared, running, self.held_length)
        return self.replica.used_bytes(running, self.held_length) - saved


def admit(policy: Policy, deployment: Deployment, whole_batch: bool = False) -> Admission:
    """With `whole_batch`, a stated batch must fit even where a load could queue."""
    pool, workload, rounding = deployment.pool(), deployment.workload, deployment.rounding
    ranks, engine = pool.shard.attention_data, pool.engine
    is_stated, is_closed = policy.batch > 0, workload.concurrency > 0
    is_loaded = is_closed if workload.rate is None else jnp.asarray(True)
    # Without a load, a stated batch is the load, and has room for its whole replies. One that only restates the
    # engine's own limit need not fit: it stands for the largest batch that does.
    is_the_load = is_stated & ~is_loaded
    must_fit = is_stated if whole_batch else is_the_load & (policy.batch != engine.max_batch * ranks)
    cap = jnp.where(is_stated, policy.batch, engine.max_batch * ranks)
    refused = []
    for most, reason in loading.most_sequences(pool, policy.chunk):
        message = f"a batch of {{need}} is too large, since {reason}; lower `serve.batch` to {{have}}"
        refused.append(Limit.at_most(cap, most * ranks, message).only_if(must_fit))
        cap = jnp.where(must_fit, cap, jnp.minimum(cap, most * ranks))
    # Decodes take their tokens first, so once they fill every step no further request starts.
    filling = ranks * pool.shard.pipeline * jnp.maximum(rounding.down(policy.chunk / pool.queries), 1.0)
    cap = jnp.where(must_fit | (engine.mixes_prefill <= 0), cap, jnp.minimum(cap, filling))
    clients = jnp.maximum(workload.concurrency / pool.shard.replicas, 1.0)

    # A paged KV cache grows on demand, so it holds half of each output on average. Long outputs stay longer.
    output_share = (0.5 + 0.5 * engine.reserved_share(workload.output)) * workload.outputs.square
    reserved = 1.0 if whole_batch else jnp.where(is_the_load, 1.0, output_share)
    held_length = loading.slot_length(pool, workload.input + reserved * workload.output, workload.longest)
    expected = jnp.where(is_closed, jnp.minimum(clients, cap), cap)
    # Where nothing says how large the batch is, the KV cache takes what the weights leave, and offloads none.
    claimed = jnp.where(is_stated | is_closed, expected, 1.0)
    states_a_cache = any(technique.sort == "prefix_cache" for technique in deployment.techniques)
    # The logits of a batch that could never fit would fill the workspace, and the reason would blame the weights.
    sized = jnp.where(must_fit, jnp.minimum(cap, _beyond_any_room(pool, workload, held_length)), cap)
    replica = Replica.holding(
        pool,
        jnp.where(must_fit, jnp.minimum(expected, sized), expected),
        held_length,
        policy.chunk,
        policy.memory_fraction,
        claimed,
        cap=jnp.where(is_stated, sized, expected),
        engine_fraction=added_field(policy, "engine_fraction"),
        caches_prefixes=1.0 if states_a_cache else workload.needs_prefix_cache,
    )
    room = ranks * jnp.maximum(rounding.down(room_for(replica, workload.shared, held_length) / ranks), 1.0)
    slots = jnp.where(must_fit, cap, jnp.minimum(cap, room))

    batch = Limit.at_most(
        replica.cache_bytes(cap, held_length) - saved_bytes(replica, workload.shared, cap, held_length),
        replica.memory.cache_room,
        "a batch of {batch} needs {need:B} of KV cache on a chip, and the weights leave {have:B}; "
        "lower `serve.batch` to {room} or shard over more chips" + ("" if whole_batch else _AS_A_CAP),
        batch=cap,
        room=room,
    )
    decoding = Limit.at_most(
        jnp.minimum(slots, expected) / ranks / pool.shard.pipeline * pool.queries,
        policy.chunk,
        "decoding alone passes {need:tok} in a step, and `serve.chunk` is {have:tok}; raise it or lower `serve.batch`",
    )
    of_batch = batch.only_if(must_fit), decoding.only_if(engine.mixes_prefill > 0), *refused
    return Admission(
        replica=replica,
        slots=slots,
        cap=cap,
        clients=jnp.where(is_closed, clients, slots),
        held_length=held_length,
        shared=workload.shared,
        room=room,
        limits=(*replica.limits_for(workload.longest), *of_batch),
    )


def _beyond_any_room(pool: Pool, workload: Workload, length: Number) -> Number:
    """The sequences that would fill all of the chips' memory, if they shared nothing."""
    if workload.shared is not None:
        return UNLIMITED
    capacity = sum(tier.capacity for tier in pool.chip.memory)
    return pool.shard.attention_data * capacity / (pool.cache_bytes(length) + 1.0)
