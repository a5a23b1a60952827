"""What an LRU cache keeps, by Che's approximation (Che, Tung and Wang, IEEE JSAC 20(7), 2002).

Whatever goes unused for a time t is evicted. That lifetime is the one at which all that was used within it fills the
room that running requests leave.
"""

import attrs

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number, solve
from infer.compiler.lowering.replica import Replica
from infer.compiler.serving.reuse.conversations import Visits
from infer.compiler.serving.reuse.flow import Flow
from infer.compiler.serving.reuse.sharing import SharedPrefixes, shareable_bytes

_STEADY_WAIT = 0.7
"""The share of a wait that is the same for all turns. The rest counts as exponential, as pauses are. Tuned."""
_LEAST_IDLE = 0.5
"""Admission stops when the next request has no room, which leaves about this share of one."""


@attrs.frozen(kw_only=True)
class Sizes:
    """Bytes on one chip."""

    running: Number
    """Of a running request, without its prefix."""
    finished: Number
    """What a finished request leaves in the cache, without its prefix."""
    reused: Number
    """The part of that which a later turn will come back for."""
    prefix: Number

    @classmethod
    def of(cls, replica: Replica, visits: Visits, running: Number, finished: Number) -> "Sizes":
        """From the tokens of a running and of a finished request. Each has its own checkpoint of windows and states."""
        pool = replica.pool
        prefix, per_token = visits.conversations.prefix, shareable_bytes(pool, finished)
        checkpoint = pool.cache_bytes(finished) - per_token * finished
        left = pool.cache_bytes(finished) - per_token * prefix + 1.0
        return cls(
            running=replica.sequence_bytes(running) - per_token * prefix,
            finished=left,
            reused=jnp.minimum(per_token * visits.reusable + checkpoint * visits.returning, (1 - 1e-6) * left),
            prefix=jnp.minimum(prefix, 1.0) * pool.cache_bytes(prefix),
        )


@attrs.frozen
class Contents:
    lifetime: Number
    kept: Number
    """The chance that a conversation is still cached when it returns."""
    prefix_absent: Number
    """The chance that no other conversation keeps a request's prefix cached."""


class Lru:
    """The prefix cache of one DP attention rank."""

    def __init__(self, visits: Visits, prefixes: SharedPrefixes, sizes: Sizes, flow: Flow) -> None:
        self._visits, self._prefixes, self._sizes, self._flow = visits, prefixes, sizes, flow
        # A conversation returns after a fixed time and an exponential one. Each turn elsewhere adds a whole cycle.
        chance, self._fixed = visits.next_chance, _STEADY_WAIT * flow.wait
        self._random = flow.pause + flow.wait - self._fixed + (1 / chance - 1) * (flow.pause + flow.latency) + 1e-3

    def contents(self, capacity: Number) -> Contents:
        """Solves `_idle_bytes`(t) = room, between the lifetimes if every byte were new and if no reuse took any."""
        sizes, flow, prefixes = self._sizes, self._flow, self._prefixes
        in_use = flow.running * sizes.running + prefixes.count * (1 - prefixes.absent(flow.running)) * sizes.prefix
        room = jnp.maximum(capacity - in_use, _LEAST_IDLE * sizes.finished)
        low, high = (room / flow.rate / size for size in (sizes.finished + sizes.prefix, sizes.finished - sizes.reused))
        lifetime = jnp.exp(
            solve(lambda t: jnp.log(self._idle_bytes(jnp.exp(t)) / room), jnp.log(low), jnp.log(high), 4)
        )
        return Contents(lifetime, self._kept(lifetime), prefixes.absent(self._conversations(lifetime)))

    def _kept(self, lifetime: Number) -> Number:
        return -jnp.expm1(-jnp.maximum(lifetime - self._fixed, 0.0) / self._random)

    def _held(self, lifetime: Number, returning: Number) -> Number:
        """Little's law for finished requests, of which that share stays only until the conversation returns."""
        until_return = jnp.minimum(lifetime, self._fixed) + self._random * self._kept(lifetime)
        return self._flow.rate * ((1 - returning) * lifetime + returning * until_return)

    def _conversations(self, lifetime: Number) -> Number:
        return self._flow.running + self._held(lifetime, self._visits.returning)

    def _idle_bytes(self, lifetime: Number) -> Number:
        sizes, prefixes = self._sizes, self._prefixes
        idle = prefixes.absent(self._flow.running) - prefixes.absent(self._conversations(lifetime))
        return (
            sizes.finished * self._held(lifetime, sizes.reused / sizes.finished) + prefixes.count * idle * sizes.prefix
        )
