"""Running requests hold one copy of a shared prefix."""

import attrs

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.lowering.pool import Pool
from infer.compiler.lowering.replica import Replica

_NEWTON_ROUNDS = 5
"""Where all prefixes are in use, or none twice, one round is exact. Five are within 0.1% in between."""


def shareable_bytes(pool: Pool, length: Number) -> Number:
    """What a token adds to a sequence of about that length. A full window or a recurrent state is each one's own."""
    return (pool.cache_bytes(1.01 * length) - pool.cache_bytes(length)) / (0.01 * length)


@attrs.frozen
class SharedPrefixes:
    """The prefixes that one DP attention rank serves, all equally popular."""

    tokens: Number
    count: Number

    def absent(self, requests: Number) -> Number:
        """The chance that none of n requests has a given one of the K prefixes: (1 - 1 / K)^n."""
        return jnp.exp(requests * self.log_other)

    @property
    def log_other(self) -> Number:
        return jnp.log1p(-1 / jnp.maximum(self.count, 1 + 1e-6))


def saved_bytes(replica: Replica, shared: SharedPrefixes | None, sequences: Number, length: Number) -> Number:
    """What a replica's sequences save on its fullest chip: a prefix for each that is not the first to hold it."""
    if shared is None:
        return 0.0
    on_a_rank = replica.pool.decoder.site.rounding.up(sequences / replica.pool.shard.attention_data)
    distinct = jnp.minimum(shared.count * (1 - shared.absent(on_a_rank)), on_a_rank)
    return (on_a_rank - distinct) * _held_once(replica.pool, shared, length)


def room_for(replica: Replica, shared: SharedPrefixes | None, length: Number) -> Number:
    """How many sequences a replica holds. Their bytes are concave in their number, so Newton's method climbs to it."""
    if shared is None:
        return replica.room_for(length)
    pool, ranks = replica.pool, replica.pool.shard.attention_data
    prefix = _held_once(pool, shared, length)
    own, sequences = jnp.maximum(replica.sequence_bytes(length) - prefix, 1.0), replica.room_for(length) / ranks
    for _ in range(_NEWTON_ROUNDS):
        unused = shared.count * shared.absent(sequences)
        left = replica.memory.cache_room - sequences * own - (shared.count - unused) * prefix
        sequences += left / (own - unused * shared.log_other * prefix)
    return jnp.maximum(ranks * sequences, replica.room_for(length))


def _held_once(pool: Pool, shared: SharedPrefixes, length: Number) -> Number:
    """The bytes of a prefix that its requests share. Fixed slots each have a copy."""
    return jnp.where(pool.engine.slot_multiple > 0, 0.0, shared.tokens * shareable_bytes(pool, length))
