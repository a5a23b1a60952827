"""Clients that send at once, as in a run of `rounds`, on their way through the prefill pool."""

from infer.plugin import Number, Workload, jnp
from infer.plugins.policies.disaggregated.prefill_pool import PrefillPool
from infer.plugins.policies.queueing.queues import root, saturating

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

    def waits(self) -> tuple[Number, Number]:
        """What the mean prompt and the last take beyond a lone one."""
        pool, queue, clients, first = self._pool, self._pool.queue, self._clients, self._first
        room = (queue.full_step_time - queue.solo_chunk_time) * queue.chunking.solo_passes + 1e-12
        work = jnp.maximum(first / pool.replicas - 1, 0.0) * queue.chunking.stages / queue.peak_rate
        # On DP attention ranks, most of that work is done beside its own.
        shared = saturating(work * root(room / (room + queue.solo_time)), room)
        later = (clients - first) / (pool.replicas * queue.peak_rate) + self._sending
        opened = jnp.minimum(clients - first, 1.0) * (queue.solo_time - 1 / queue.peak_rate)
        sending = pool.behind_links(clients)
        mean = jnp.maximum(later + opened * (1 - first / clients) / 2, sending) / 2
        return shared + mean, shared + jnp.maximum(later + opened, sending)

    def decoding_together(self, decoding: Number) -> Number:
        """How many of the first a reply meets, where it takes the time `decoding`.

        They reach the decode pool uniformly over x such times. So two replies overlap by 1 - x / 3 on average if x < 1,
        and otherwise by (1 - 1 / 3x) / x.
        """
        queue, deviation = self._pool.queue, root(self._workload.inputs.square - 1)
        chunks = _UNEVEN * deviation * jnp.maximum(queue.chunking.chunks - _IN_STEP, 0.0)
        spread = (self._sending + chunks * queue.full_step_time / queue.chunking.stages) / decoding + 1e-9
        return 1 + (self._first - 1) * (1 - jnp.minimum(spread, 1 / spread) / 3) / jnp.maximum(spread, 1.0)
