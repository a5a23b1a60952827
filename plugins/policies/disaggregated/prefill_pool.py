"""The prefill replicas, which share one queue, and the transfer of each KV cache to the decode pool."""

from collections.abc import Callable

import attrs

from infer.plugin import Link, Number, Pool, Replica, Workload, jax, jnp
from infer.plugins.policies.continuous.long_prompts import LongPrompts
from infer.plugins.policies.disaggregated.prefill_queue import Chunking, PrefillQueue
from infer.plugins.policies.queueing.queues import MAX_LOAD, Delay, gap_variance, pooled, queue_wait
from infer.plugins.policies.queueing.steps import device_time


@attrs.frozen
class KVTransfer:
    send_time: Number
    """The time for which the mean prompt's KV cache occupies a link."""
    latency: Number
    """What the link and the engine's handoff add to that."""
    links: Number
    """How many KV caches move at once."""

    @classmethod
    def between(cls, pools: tuple[Pool, Pool], workload: Workload, stated_bandwidth: Number) -> "KVTransfer":
        """Every chip of a DP attention rank moves its own shard of a KV cache, and the slower pool sets the pace."""
        times, latencies, rates = [], [], []
        for pool in pools:
            bandwidth, latency = _widest(pool.chip.link)
            bandwidth = jnp.where(stated_bandwidth > 0, stated_bandwidth, bandwidth)
            times.append(pool.transfer_time(pool.cache_bytes(workload.input), bandwidth) + 1e-12)
            latencies.append(pool.transfer_time(0.0, bandwidth, latency))
            rates.append(pool.shard.replicas * pool.shard.attention_data / times[-1])
        latency = jnp.maximum(*latencies) + pools[1].engine.handoff_time
        return cls(jnp.maximum(*times), latency, jnp.maximum(*times) * jnp.minimum(*rates))


def _widest(links: tuple[Link, ...]) -> tuple[Number, Number]:
    """The bandwidth and latency of the link that joins the most chips, since pools lie in different nodes or racks."""
    found: list[Number] = [1.0, 0.0, 0.0]
    for link in links:
        own = link.bandwidth, link.latency, link.span
        found = [jnp.where(link.span >= found[2], new, old) for new, old in zip(own, found, strict=True)]
    return found[0], found[1]


class PrefillPool:
    def __init__(self, replica: Replica, workload: Workload, transfer: KVTransfer) -> None:
        chunking = Chunking.of(replica, workload)
        solo, full = replica.costs(*chunking.steps(workload))
        self.queue = PrefillQueue(chunking, solo.time.total, full.time.total, device_time(solo))
        # Pricing them would slow the search of a closed load, whose few clients also bound its tail.
        self._long = None if workload.rate is None else LongPrompts.of(replica, workload)
        self._workload, self._transfer, self.replicas = workload, transfer, replica.pool.shard.replicas
        self._pool, self._transfer_rate = replica.pool, transfer.links / transfer.send_time
        self.peak_rate = jnp.minimum(self.replicas * self.queue.peak_rate, self._transfer_rate)

    def behind_links(self, prompts: Number) -> Number:
        """How long the last of that many KV caches waits for a link, if all are ready at once."""
        return jnp.maximum(prompts - self._transfer.links, 0.0) / self._transfer_rate

    def prompt_time_on(self, pool: Pool) -> Number:
        """About what a prompt would take on a replica of another pool, by their peak arithmetic."""
        own, other = (each.shard.replica_chips * each.chip.compute.bf16 for each in (self._pool, pool))
        return own / other / self.queue.peak_rate

    def latency(self, rate: Number) -> Delay:
        """Until a KV cache is in the decode pool: M/G/c for a replica, prefill, M/G/c for a link, and transfer."""
        workload, transfer, per_replica = self._workload, self._transfer, rate / self.replicas + 1e-12
        queue = self.queue.with_stragglers(per_replica, workload)
        servers = pooled(workload, self.replicas, self.replicas)
        gaps = 1.0 if workload.rate is None else gap_variance(workload, self.replicas / servers)
        # A router counts requests, which tells less of the wait where a replica works on several side by side.
        side_by_side = 1.0 if workload.balanced is None else queue.chunking.ranks * queue.chunking.stages
        wait = queue.fcfs_wait(per_replica, workload, gaps, servers ** (side_by_side**-0.5))
        prefill = queue.latency(per_replica, workload, wait, servers, self._long)
        for_link = queue_wait(jnp.maximum(transfer.links, 1.0), rate, self._transfer_rate, workload.prompts.square)
        # A long prompt is slow both to prefill and to send, so those two excesses add in full.
        excess = prefill.excess + transfer.send_time * (workload.prompts.p99 - 1)
        return Delay(prefill.mean + transfer.send_time + transfer.latency, excess) + for_link

    def leaving_together(self, rate: Number) -> tuple[Number, Number]:
        """The other requests that a given one reaches the decode pool with, in groups at random and regular times.

        The first add to the mean batch. The second, from a few replicas that are always busy, are only its floor.
        """
        per_replica = jnp.minimum(rate, self.peak_rate) / self.replicas + 1e-12
        others = self.queue.leaving_together(per_replica)
        regularly = others * self.queue.busy(per_replica) / jnp.sqrt(self.replicas)
        return others - regularly, regularly

    def mean_latency_near(self, rate: Number) -> Callable[[Number], Number]:
        """A secant of `latency` in u / (1 - u), for the load u. It has the same pole, and is far cheaper to solve."""

        def odds(rate: Number) -> Number:
            served = jnp.minimum(rate, MAX_LOAD * self.peak_rate)
            return served / (self.peak_rate - served)

        near = odds(rate)
        points = jnp.stack([near, 0.98 * near])
        here, lower = jnp.asarray(jax.vmap(lambda at: self.latency(self.peak_rate * at / (1 + at)).mean)(points))
        slope, least = jnp.maximum(here - lower, 0.0) / (0.02 * near + 1e-12), self.latency(0.0).mean
        return lambda rate: jnp.maximum(here - slope * near + slope * odds(rate), least)
