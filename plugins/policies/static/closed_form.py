"""Static batching under closed and open loads. docs/queueing.md derives it."""

import attrs

from infer.plugin import Z_99, Admission, Number, Service, Workload, jax, jnp, reply_steps
from infer.plugins.policies.queueing.finite_run import all_clients, first_round_share, slowest_of, warmup
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, fixed_point, larger
from infer.plugins.policies.queueing.queues import MAX_LOAD, Delay, gap_variance, overload, root, shows_in_p99
from infer.plugins.policies.static.batch import StaticBatch, static_batches

NEVER = 1e9
"""Stands for no timeout. Infinity would turn gradients into NaN."""

_SHORTEST_EXPONENT = -1.3
"""Where the longest log-normal output of a batch is l times the mean, the shortest is about l^-1.3 times it. Tuned."""
_MISSING, _SHARPNESS = 0.9, 3.6
"""The outputs' range, in timeouts, at which half of the batches leave a client behind, and the slope there. Tuned."""
_MOST_MISSES = 0.34
"""Of N clients, one misses about this times ln(2 N) batches more than the mean. Tuned."""
_UNIFORM_P99 = 1.7
"""The 99th percentile of a uniform variable, in standard deviations: 0.98 sqrt(3)."""
_SMOOTH_MAXIMUM = 0.6
"""E[max(a, b)] is near (a + b + sqrt((a - b)² + k Var(a - b))) / 2. For normals of equal means k is 2 / pi."""
_LEAP = 2.0
"""A round of Newton's method goes to at most this many times what came during the present batch. The longest output
grows fastest in a small batch, whose slope would send it back to a full one."""
_FILLING_DEVIATIONS = 1.5
"""The p99 wait for a batch to fill lies this many standard deviations above its first request's mean wait. Tuned."""


def closed_loop(admission: Admission, workload: Workload, timeout: Number) -> Service:
    """N clients in batches of n take turns, so each sends once in N / n batches."""
    pool, size, clients = admission.replica.pool, admission.running, admission.clients
    whole, short, full = static_batches(admission.replica, workload, size, jnp.maximum(size - 1, 1.0), admission.slots)
    # Where the first output ends more than the timeout before the last, the next batch leaves without the last.
    replies = reply_steps(pool, workload)
    longest, handling = replies.largest_of(size), pool.engine.handling(workload.input)
    apart = (whole.duration - whole.prefill) * (1 - jnp.maximum(2 - longest, longest**_SHORTEST_EXPONENT) / longest)
    # The wider ranges count, and of two clients without end the widest of all, since they then take turns for good.
    widest = apart * (1 + 1 / size + (workload.rounds <= 0) * jnp.clip(3 - size, 0.0, 1.0)) / (timeout + 1e-9)
    # The first round's requests all come at once, so none is left behind, and they wait out the whole timeout.
    first_round = first_round_share(workload)
    misses = jnp.clip(0.5 + _SHARPNESS * (widest - _MISSING), 0.0, 1.0) * (clients <= size) * (1 - first_round)
    batch = jax.tree.map(lambda whole, short: whole + misses * (short - whole), whole, short)
    # A load that cannot fill the batch waits out the rest of the timeout, unless one has waited since the last.
    idle = first_round * timeout + (1 - first_round - misses) * jnp.maximum(timeout - apart, 0.0)
    idle = jnp.where((size < admission.slots) & (timeout < NEVER), idle, 0.0)
    turns, decoding = clients / batch.size, (workload.output - 1) * batch.decode.time.total / pool.gain
    latency = jnp.maximum(batch.duration + idle + handling, turns * (batch.duration + idle))

    # The p99 TTFT follows a short output, a turn that is rounded up for over 1% of requests, or slow batches.
    short_output = _UNIFORM_P99 * decoding * root(replies.square - 1)
    extra_turn = (jnp.ceil(turns - 1e-9) - turns) * jnp.minimum(100 * (turns - 1), 1.0) * batch.duration
    excess = root(short_output**2 + (extra_turn + batch.overrun * jnp.sqrt(turns)) ** 2) * (1 - 1 / clients)
    # In a finite run the first round finds no batch in progress.
    first_wait = (turns - 1) * (1 - misses) * batch.duration / 2
    spared = first_round * (latency - decoding - batch.prefill - handling - idle - first_wait)
    latency += first_round * warmup(admission, workload)
    ttft = Delay(latency - decoding - spared, excess + spared) + batch.prefill_tail(workload)
    everyone, batches = all_clients(admission, workload), workload.rounds * turns
    slowest_replica = slowest_of(workload, pool.shard.replicas, batch.variance / turns) * latency
    at_end = (1 - misses) * (pool.decoder.site.rounding.up(batches) - batches) * decoding + slowest_replica
    # The client that missed the most batches sends its last requests alone, and each waits out the timeout.
    alone = decoding + (batch.prefill + batch.prefill / batch.size) / 2 + jnp.where(timeout < NEVER, timeout, 0.0)
    at_end += misses * _MOST_MISSES * jnp.log(2 * everyone) * alone
    rate = everyone / (latency + first_round * at_end)
    peak = jnp.maximum(pool.shard.replicas * admission.slots / full.duration, rate)
    return _service(admission, batch, ttft, rate, peak)


def open_loop(admission: Admission, workload: Workload, timeout: Number) -> Service:
    """TTFT = handling + the wait for a batch to start + the wait behind full batches + the batch's prefill."""
    replica, pool, slots = admission.replica, admission.replica.pool, admission.slots
    assert workload.rate is not None
    offered = workload.rate / pool.shard.replicas
    timeout = jnp.minimum(timeout, 100 * slots / offered)  # By then any batch is full.

    def next_size(near: list[StaticBatch]) -> tuple[Number]:
        """A batch holds what came within the timeout, or during the last batch if that is more."""
        duration = _linearized_duration(*near)
        waited = 1 + offered * timeout
        meanwhile = jnp.clip(duration.occupancy(offered, own=0.0), 1e-9, _LEAP * offered * duration.time)
        noise = _SMOOTH_MAXIMUM * jnp.minimum(waited, meanwhile) ** 1.5 / waited**0.5
        mean = (waited + meanwhile + root((waited - meanwhile) ** 2 + noise)) / 2
        # It varies as the arrivals do, and as the last batch's duration does.
        variance = gap_variance(workload, pool.shard.replicas) * (mean - 1) + near[0].variance * meanwhile**2
        return (mean + variance / mean,)  # E[n²] / E[n], since a request is more often in a large batch.

    (full, _), (batch, slower) = fixed_point(
        lambda n: static_batches(replica, workload, n, larger(n), slots=slots), next_size, slots
    )
    rate, peak = jnp.minimum(offered, MAX_LOAD * slots / full.duration), pool.shard.replicas * slots / full.duration
    ttft = Delay(pool.engine.handling(workload.input) + batch.prefill) + batch.prefill_tail(workload)
    ttft += _until_a_batch_starts(batch, rate, slots, timeout) + _behind_full_batches(full, rate)
    step = LinearizedStep.through(batch.size, batch.decode.time.total, slower.decode.time.total)
    more = jnp.minimum(Z_99 * root(batch.size - 1 + batch.variance * batch.size**2), slots - batch.size)
    service = _service(admission, batch, ttft, workload.rate, peak, large_batch_step=step.slope * more)
    return attrs.evolve(service, limits=(*service.limits, overload(workload.rate, peak)))


def _linearized_duration(batch: StaticBatch, more: StaticBatch) -> LinearizedStep:
    """Prefill and decoding apart, or one more prompt on a rank would hide what even a small batch takes to decode."""
    prefill = LinearizedStep.through(batch.size, batch.prefill, more.prefill)
    decoding = LinearizedStep.through(batch.size, batch.duration - batch.prefill, more.duration - more.prefill)
    return LinearizedStep(batch.size, batch.duration, prefill.slope + decoding.slope)


def _service(
    admission: Admission, batch: StaticBatch, ttft: Delay, rate: Number, peak: Number, large_batch_step: Number = 0.0
) -> Service:
    """`large_batch_step` is what a batch at the 99th percentile of sizes adds to a decode step."""
    step, gain = batch.decode.time.total, admission.replica.pool.gain
    return Service(
        replica=admission.replica,
        step=batch.step,
        step_cost=batch.decode,
        running=batch.size,
        memory=admission.memory(batch.size),
        ttft=ttft.mean,
        tpot=step / gain,
        ttft_p99=ttft.p99,
        tpot_p99=(step + root(large_batch_step**2 + batch.long_context_step**2)) / gain,
        request_rate=rate,
        peak_rate=peak,
        prefill_share=batch.prefill / batch.duration,
        limits=admission.limits,
    )


def _until_a_batch_starts(batch: StaticBatch, rate: Number, slots: Number, timeout: Number) -> Delay:
    """A request waits for its batch to fill, or for the rest of the one in progress, E[D²] / (2 E[D])."""
    gathering = jnp.minimum(timeout, (slots - 1) / rate)
    filling = gathering * jnp.where(gathering < timeout, 0.5, (1 + rate * timeout / 2) / (1 + rate * timeout))
    slow_filling = jnp.minimum(timeout, (slots - 1 + _FILLING_DEVIATIONS * root(slots - 1)) / rate)
    mean_size = (batch.size - 1 + root((batch.size - 1) ** 2 + 4)) / 2  # E[n], from E[n²] / E[n].
    # Where every batch fills in time, the one in progress is part of the queue of full batches.
    times_out = jnp.clip(slots - 1 - rate * timeout, 0.0, 1.0)
    busy = times_out * jnp.minimum(rate * batch.duration / mean_size, 1.0)
    mean = jnp.maximum(filling, busy * batch.duration * (1 + batch.variance) / 2)
    p99 = jnp.maximum(slow_filling, shows_in_p99(busy) * (batch.duration + batch.overrun))
    return Delay(mean, jnp.maximum(p99 - mean, 0.0))


def _behind_full_batches(full: StaticBatch, rate: Number) -> Delay:
    """Full batches queue as in E_n/G/1: Kingman's formula, with Kraemer and Langenbach-Belz's factor g.

        W = D u / (1 - u) * (a + s) / 2 * g,   g = exp(-2 (1 - u) (1 - a)² / (3 u (a + s)))

    D is a batch's duration and u the load. a = 1 / n and s are the relative variances of the gaps and of D.
    """
    load, variance = rate * full.duration / full.size, 1 / full.size + full.variance
    factor = jnp.exp(-2 * (1 - load) * (1 - 1 / full.size) ** 2 / (3 * load * variance))
    return Delay.in_queue(full.duration * load / (1 - load) * variance / 2 * factor, load * factor)
