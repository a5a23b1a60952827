"""A closed load whose requests pick their replica at random. docs/queueing.md derives it."""

import attrs

from infer.plugin import Admission, Number, Workload, jnp
from infer.plugins.policies.continuous.cycle import Cycle
from infer.plugins.policies.queueing.queues import Delay, root

_WIDTH = 0.6
"""Clients begin to queue within this many deviations of a replica's count from its slots. Tuned."""
_FULLEST = 2.4
"""One request in 100 finds that count this many deviations above its mean. Tuned."""
_LEVELLING = 3.0
"""A few balanced requests level the replicas far more than their share: by this times its root. Tuned."""


def as_routed(admission: Admission, workload: Workload) -> Admission:
    """By the arrival theorem, a request finds 1 / R of the other clients on its replica."""
    if workload.balanced is None:
        return admission
    more = 1 + (workload.concurrency - 1) / admission.replica.pool.shard.replicas - admission.clients
    return attrs.evolve(admission, clients=admission.clients + (1 - workload.balanced) * jnp.maximum(more, 0.0))


def on_fuller_replicas(own: Cycle, admission: Admission, workload: Workload) -> tuple[Delay, Number]:
    """The wait for a slot beyond the mean replica's, and the share of the clients that are in it."""
    if workload.balanced is None:
        return Delay(0.0), 0.0
    clients, slots = admission.clients, admission.slots
    deviation = _count_deviation(own, admission, workload, workload.balanced)
    width = _WIDTH * deviation + 1e-9
    queued = width * jnp.log1p(jnp.exp(-jnp.minimum(jnp.abs(clients - slots) / width, 30.0))) / clients
    fullest = jnp.minimum(clients + _FULLEST * deviation, workload.concurrency)
    longest = jnp.maximum(fullest - jnp.maximum(clients, slots), 0.0) / slots
    return Delay(queued * own.period, jnp.maximum(longest - queued, 0.0) * own.period), queued


def _count_deviation(own: Cycle, admission: Admission, workload: Workload, balanced: Number) -> Number:
    """Of a replica's clients: binomial where they do not slow one another, and geometric where more finish no more."""
    others, pull = admission.clients - 1, own.solo_decoding / own.period + _LEVELLING * root(balanced)
    can_queue = jnp.clip(workload.concurrency - admission.slots, 0.0, 1.0)
    scattered = can_queue * (1 - balanced) * (1 - 1 / admission.replica.pool.shard.replicas)
    return others * root(scattered / (1 + pull * others))
