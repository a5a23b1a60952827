"""What a router that balances does to the arrivals that a request meets on its replica. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, jnp
from infer.plugins.policies.continuous.open_steps import Steps, Stream
from infer.plugins.policies.queueing.queues import expected_min

_BUNCHING = 0.4
"""A replica is refilled in bunches, as its requests finish. That adds up to this to the variance of its gaps. Tuned."""
_UNLEVEL = 2.8
"""How far the count of requests in flight varies, for one a replica, times the root of the replicas. Tuned."""


def as_met(stream: Stream, met: Number) -> Stream:
    """As a request sees it, which meets that share of the others that random routing would send to its replica."""
    gaps = stream.gaps + _BUNCHING * stream.diverted * met**2
    return attrs.evolve(stream, rate=met * stream.rate, stalling=met * stream.stalling, gaps=gaps)


def share_met(stream: Stream, steps: Steps, itl: Number) -> Number:
    """With n requests in flight on each of R replicas, a request meets min(n, 1 - 1 / R) others fewer than n."""
    if stream.workload.balanced is None:
        return 1.0
    in_flight = stream.rate * (steps.own_time + stream.decode_steps * itl)
    spared = expected_min(in_flight, stream.diverted + 1e-12, _UNLEVEL / jnp.sqrt(stream.pooled))
    return jnp.maximum(1 - spared / in_flight, 1e-3)
