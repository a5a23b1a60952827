"""Static batching: a batch fills, runs to its end, and only then the next starts."""

import attrs
import jax
import jax.numpy as jnp

from infer.plugin import Admission, Deployment, Number, Policy, Schedule, Service, Workload, admit, kind, quantity
from infer.plugins.policies.cycle import first_round, last_batch
from infer.plugins.policies.queues import MOST_LOAD, Z_99, Delay, overload, root
from infer.plugins.policies.runs import Run, overrun, runs
from infer.plugins.policies.settling import Line, beside, settle
from infer.plugins.schedulers.static import static

NEVER = 1e9


@attrs.frozen(kw_only=True)
class Batches:
    """What a load makes of the batches."""

    run: Run
    """The one that a typical request is in."""
    fullest: Run
    ttft: Delay
    slower_step: Number
    """What a large batch, at the 99th percentile, adds to a step."""
    rate: Number


@kind("static")
class Static(Policy):
    """A batch fills, runs to its end, and only then the next starts."""

    is_measured = True
    timeout: Number = quantity(
        "s", "Start a batch that is not full once its first request has waited this long.", unset=NEVER
    )

    def serve(self, deployment: Deployment) -> Service:
        workload, admission = deployment.workload, admit(self, deployment, whole_batch=True)
        pool = admission.replica.pool
        batches = self._closed(admission, workload) if workload.rate is None else self._open(admission, workload)
        run, peak = batches.run, pool.shard.replicas * admission.slots / batches.fullest.duration
        step = run.decode.time.total
        return Service(
            replica=admission.replica,
            step=run.step,
            step_cost=run.decode,
            running=run.size,
            memory=admission.memory(run.size),
            ttft=batches.ttft.mean,
            tpot=step / pool.gain,
            ttft_p99=batches.ttft.p99,
            tpot_p99=(step + root(batches.slower_step**2 + run.longer_step**2)) / pool.gain,
            request_rate=batches.rate,
            peak_rate=jnp.maximum(peak, batches.rate) if workload.rate is None else peak,
            prefill_share=run.prefill / run.duration,
            limits=admission.limits if workload.rate is None else (*admission.limits, overload(workload.rate, peak)),
        )

    def schedule(self, deployment: Deployment) -> Schedule:
        admission = admit(self, deployment, whole_batch=True)
        settings = {"batch": admission.slots, "timeout": jnp.where(self.timeout < NEVER, self.timeout, jnp.inf)}
        return Schedule(
            replicas=(admission.replica,), slots=admission.slots, settings=settings, in_step=True, scheduler=static
        )

    def _closed(self, admission: Admission, workload: Workload) -> Batches:
        pool, size, clients = admission.replica.pool, admission.running, admission.clients
        whole, short, fullest = runs(admission.replica, workload, size, jnp.maximum(size - 1, 1.0), admission.slots)
        handling, has_timeout = pool.engine.handling(workload.input), self.timeout < NEVER
        # Where the first reply ends more than the timeout before the last, the next batch leaves without the last.
        longest = workload.outputs.largest_of(size)
        apart = (whole.duration - whole.prefill) * (1 - jnp.maximum(2 - longest, longest**-1.3) / longest)
        misses = jnp.clip(apart / (self.timeout + 1e-9) - 0.5, 0.0, 1.0) * (clients <= size)
        run = jax.tree.map(lambda whole, short: whole + misses * (short - whole), whole, short)
        # A load that cannot fill the batch waits out the rest of the timeout.
        idle = jnp.where((size < admission.slots) & has_timeout, jnp.maximum(self.timeout - apart, 0.0), 0.0)
        turns = clients / run.size
        lap = jnp.maximum(run.duration + idle + handling, turns * (run.duration + idle))
        replicas = jnp.where(workload.concurrency > 0, workload.concurrency / clients, pool.shard.replicas)

        decoding = (workload.output - 1) * run.decode.time.total / pool.gain
        early = 1.7 * decoding * root(workload.outputs.square - 1)  # After a short reply a client waits the longest.
        uneven = (jnp.ceil(turns - 1e-9) - turns) * jnp.minimum(turns - 1, 0.01) * 100 * run.duration
        late = overrun(run) * jnp.sqrt(turns)
        # In a finite run the first round finds no batch in progress.
        share = first_round(workload)
        spared = share * (
            lap - decoding - run.prefill - handling - idle - (turns - 1) * (1 - misses) * run.duration / 2
        )
        excess = root(early**2 + (uneven + late) ** 2) * (1 - 1 / clients)
        warmup = share * pool.engine.warmup_time * jnp.minimum(clients - 1, 1.0)
        ttft = Delay(lap - decoding - spared + warmup, excess + spared) + _prompts_vary(run, workload)
        ending = share * last_batch(admission.replica, workload, turns) * decoding
        rate = replicas * clients / (lap + warmup + ending)
        return Batches(run=run, fullest=fullest, ttft=ttft, slower_step=0.0, rate=rate)

    def _open(self, admission: Admission, workload: Workload) -> Batches:
        replica, slots = admission.replica, admission.slots
        assert workload.rate is not None
        offered = workload.rate / replica.pool.shard.replicas
        timeout = jnp.minimum(self.timeout, 100 * slots / offered)

        def size_of(near: list[Run]) -> Number:
            """A batch holds what came within the timeout, or during the last batch if that is more."""
            duration = Line.through(near[0].size, near[0].duration, near[1].duration)
            waited, meanwhile = 1 + offered * timeout, duration.occupancy(offered, own=0.0)
            noise = 0.6 * jnp.minimum(waited, meanwhile) ** 1.5 / waited**0.5
            mean = (waited + meanwhile + root((waited - meanwhile) ** 2 + noise)) / 2
            return mean + (mean - 1) / mean  # A request is more often in a large one.

        (fullest, _), (run, larger) = settle(lambda size: runs(replica, workload, size, beside(size)), size_of, slots)
        rate = jnp.minimum(offered, MOST_LOAD * slots / fullest.duration)
        ttft = Delay(replica.pool.engine.handling(workload.input) + run.prefill) + _prompts_vary(run, workload)
        ttft += _until_a_batch_starts(run, rate, slots, timeout) + _behind_full_batches(fullest, rate)
        step = Line.through(run.size, run.decode.time.total, larger.decode.time.total)
        more = jnp.minimum(Z_99 * root(run.size - 1 + run.variance * run.size**2), slots - run.size)
        return Batches(run=run, fullest=fullest, ttft=ttft, slower_step=step.slope * more, rate=workload.rate)


def _until_a_batch_starts(run: Run, rate: Number, slots: Number, timeout: Number) -> Delay:
    """A request waits for its batch to fill, or for the one in progress to end."""
    gathering = jnp.minimum(timeout, (slots - 1) / rate)
    filling = gathering * jnp.where(gathering < timeout, 0.5, (1 + rate * timeout / 2) / (1 + rate * timeout))
    slow_filling = jnp.minimum(timeout, (slots - 1 + 1.5 * root(slots - 1)) / rate)
    mean_size = (run.size - 1 + root((run.size - 1) ** 2 + 4)) / 2
    # Where every batch fills in time, the one in progress is part of the queue of full batches.
    hurried = jnp.clip(slots - 1 - rate * timeout, 0.0, 1.0)
    busy = hurried * jnp.minimum(rate * run.duration / mean_size, 1.0)
    mean = jnp.maximum(filling, busy * run.duration * (1 + run.variance) / 2)
    p99 = jnp.maximum(slow_filling, busy / (busy + 0.02) * (run.duration + overrun(run)))
    return Delay(mean, jnp.maximum(p99 - mean, 0.0))


def _behind_full_batches(fullest: Run, rate: Number) -> Delay:
    """They queue as in E/G/1: Kingman's formula, with Kraemer and Langenbach-Belz's factor."""
    load, variance = rate * fullest.duration / fullest.size, 1 / fullest.size + fullest.variance
    light = jnp.exp(-2 * (1 - load) * (1 - 1 / fullest.size) ** 2 / (3 * load * variance))
    return Delay.in_queue(fullest.duration * load / (1 - load) * variance / 2 * light, load * light)


def _prompts_vary(run: Run, workload: Workload) -> Delay:
    return Delay(0.0, run.prefill * (workload.inputs.p99 - 1) / jnp.sqrt(run.size))
