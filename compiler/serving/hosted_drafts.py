"""The speculation that a hosted service does by itself, and does not publish."""

import attrs

from infer.compiler.ir.lazy import jnp
from infer.compiler.lowering.pool import Pool
from infer.compiler.serving.workload import Workload

_DRAFTER_SHARE = 1 / 8
"""A drafter's size over the model's active weights. Assumed, after Llama 8B, which drafts for 70B.

No measurement sets it. It was chosen so that Llama 70B in 16 bits on four wafers keeps its speed of August 2024.
"""


def with_own_drafts(pool: Pool, workload: Workload) -> Pool:
    """The engine's `own_lookahead`, where the weights leave room for a drafter. Its time is `draft_time`."""
    engine, decoder = pool.engine, pool.decoder
    if engine.own_lookahead is None:
        return pool
    drafter = _DRAFTER_SHARE * pool.weight_bytes * (1 - decoder.idle_parameters / decoder.parameters)
    has_room = pool.weight_bytes + drafter <= engine.memory_fraction * pool.chip.memory[0].capacity
    lookahead = jnp.where(has_room, engine.own_lookahead, 0.0)
    gain = jnp.minimum(jnp.minimum(engine.own_accepted_length, 1 + lookahead), jnp.maximum(workload.output - 1, 1.0))
    return attrs.evolve(pool, queries=1 + lookahead, gain=gain)
