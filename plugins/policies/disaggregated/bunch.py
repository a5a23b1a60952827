"""Clients that send at once, as in a run of `rounds`, on their way through the prefill pool."""

from infer.plugin import Number, Workload, jnp
from infer.plugins.policies.disaggregated.prefill_pool import PrefillPool
from infer.plugins.policies.queueing.queues import root

_UNEVEN, _IN_STEP = 4.8, 1.8
"""Prompts end over this many deviations of their chunks, less the second's worth that share their last steps. Tuned."""
_SENDING = 1.4
"""The factor on the time for which the first step's KV caches queue for the links. Tuned."""


class Bunch:
    """One step of every prefill replica takes the first of them, and those end together."""

    def __init__(self, pool: PrefillPool, workload: Workload, clients: Number) -> None:
        self._pool, self._workload, self._clients, chunking = pool, workload, clients, pool.queue.chunking
        self._first = jnp.minimum(pool.replicas * jnp.maximum(chunking.prompts_per_step, chunking.ranks), clients)
        self._sending = _SENDING * pool.behind_links(self._first)
        self._later = (clients - self._first) / (pool.replicas * pool.queue.peak_rate) + self._sending
        # The rest open a step of their own, and pay its fixed cost.
        self._opened = jnp.minimum(clients - self._first, 1.0) * (pool.queue.solo_time - 1 / pool.queue.peak_rate)

    def waits(self) -> tuple[Number, Number]:
        """What the mean prompt and the last take beyond a lone one."""
        pool, clients, first, later, opened = self._pool, self._clients, self._first, self._later, self._opened
        shared = pool.queue.in_convoy(jnp.maximum(first / pool.replicas - 1, 0.0))
        sending = pool.behind_links(clients)
        mean = jnp.maximum(later + opened * (1 - first / clients) / 2, sending) / 2
        return shared + mean, shared + jnp.maximum(later + opened, sending)

    def decoding_together(self, decoding: Number) -> tuple[Number, Number]:
        """How many of the first a reply meets, where it takes the time `decoding`, and how many of them all."""
        queue, deviation = self._pool.queue, root(self._workload.inputs.square - 1)
        chunks = _UNEVEN * deviation * jnp.maximum(queue.chunking.chunks - _IN_STEP, 0.0)
        uneven = chunks * queue.full_step_time / queue.chunking.stages
        first = _meeting(self._first, (self._sending + uneven) / decoding)
        return first, jnp.maximum(first, _meeting(self._clients, (self._later + self._opened + uneven) / decoding))

    def most_decoding(self, decoding: Number) -> Number:
        """Those that reach the decode pool within one reply."""
        return self._clients / jnp.maximum(self._later / decoding, 1.0)


def _meeting(count: Number, spread: Number) -> Number:
    """That many reach the decode pool uniformly over the time of x replies.

    So two replies overlap by 1 - x / 3 on average if x < 1, and otherwise by (1 - 1 / 3x) / x.
    """
    longer = jnp.maximum(spread, 1.0)
    return 1 + (count - 1) * (1 - spread / longer**2 / 3) / longer
