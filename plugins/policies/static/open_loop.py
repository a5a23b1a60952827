"""Static batching under open arrivals. docs/queueing.md derives it."""

import attrs

from infer.plugin import Z_99, Admission, Number, Service, Workload, jnp
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, fixed_point, larger
from infer.plugins.policies.queueing.queues import MAX_LOAD, Delay, gap_variance, overload, root
from infer.plugins.policies.static.arrivals import Arrivals
from infer.plugins.policies.static.batch import StaticBatch, static_batches

_GATHERED = 0.5
"""Those that wait longest start in a batch that is larger by this share of the p99 batch's excess. Tuned."""


def open_loop(admission: Admission, workload: Workload, timeout: Number) -> Service:
    """TTFT = handling + the wait for a batch to start + the wait behind full batches + the batch's prefill."""
    replica, pool, slots = admission.replica, admission.replica.pool, admission.slots
    assert workload.rate is not None
    gaps = gap_variance(workload, pool.shard.replicas)
    offered = Arrivals(rate=workload.rate / pool.shard.replicas, gaps=gaps, timeout=timeout, slots=slots)

    def arrivals(batch: StaticBatch, slower: StaticBatch) -> Arrivals:
        if workload.balanced is None:
            return offered
        diverted = workload.balanced * (1 - 1 / pool.shard.replicas)
        return offered.balanced(diverted, batch.prefill + batch.decoding(pool, workload), batch, slower)

    (full, _), (batch, slower) = fixed_point(
        lambda n: static_batches(replica, workload, n, larger(n), slots=slots),
        lambda near: (arrivals(*near).gathered(*near).size,),
        slots,
    )
    served = attrs.evolve(arrivals(batch, slower), rate=jnp.minimum(offered.rate, MAX_LOAD * slots / full.duration))
    ttft = Delay(pool.engine.handling(workload.input) + batch.prefill) + batch.prefill_tail(workload)
    # A long batch gathers a large one, so the same requests wait long and then share a long prefill.
    varies, wait = served.gathered(batch, slower).variance, served.wait(batch, slower, full)
    more = jnp.maximum(batch.deviations, Z_99) * root(gaps * (batch.size - 1) + varies * batch.size**2)
    more = jnp.minimum(more, slots - batch.size)
    prefill = LinearizedStep.through(batch.size, batch.prefill, slower.prefill)
    ttft += attrs.evolve(wait, excess=wait.excess + _GATHERED * more * prefill.slope)
    step = LinearizedStep.through(batch.size, batch.decode.time.total, slower.decode.time.total)
    peak = pool.shard.replicas * slots / full.duration
    service = batch.service(admission, workload, ttft, workload.rate, peak, large_batch_step=step.slope * more)
    return attrs.evolve(service, limits=(*service.limits, overload(workload.rate, peak)))
