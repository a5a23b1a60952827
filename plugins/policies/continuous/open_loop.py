"""Continuous batching under open arrivals. docs/queueing.md derives it.

Requests are routed at random, so each replica sees a Poisson stream. Prefills take a share of its time, which stretches
the inter-token latency (ITL), and Little's law then gives the batch size.
"""

from collections.abc import Callable

import attrs

from infer.plugin import Admission, Cost, Number, Service, Workload, as_tree, jnp, solve
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, fixed_point, larger
from infer.plugins.policies.queueing.prefill_queue import Chunking, PrefillQueue
from infer.plugins.policies.queueing.queues import MAX_LOAD, Delay, gap_variance, overload, queue_wait
from infer.plugins.policies.queueing.steps import decode_step, device_time, prefill_budget
from infer.plugins.policies.queueing.tails import stall_tail

_MIN_HEADROOM = 0.05
"""The ceiling on ITL lies at least this share above the mean, so that it bends smoothly. Tuned."""


@as_tree
@attrs.frozen
class Steps:
    """A replica's decode steps and mixed steps, near one batch size."""

    cost: Cost
    decode: LinearizedStep
    prefill: PrefillQueue
    mixes: Number

    def with_stragglers(self, rate: Number, workload: Workload) -> "Steps":
        return attrs.evolve(self, prefill=self.prefill.with_stragglers(rate, workload))

    def itl(self, rate: Number) -> Number:
        """1 / ITL = (1 - b) / t_decode + mixed steps a second, where prefills take the share b of the time."""
        decode_only = (1 - self.prefill.busy(rate)) / self.decode.time
        return 1 / (decode_only + self.mixes * rate * self.prefill.steps_per_prompt(rate) + 1e-9)

    def linearized_itl(self, rate: Number) -> LinearizedStep:
        """A larger batch adds as much to a mixed step as to a decode step."""
        decode, prefill = self.decode, self.prefill
        added = decode(larger(decode.batch)) - decode.time
        mixed = {name: getattr(prefill, name) + self.mixes * added for name in ("solo_chunk_time", "full_step_time")}
        slower = Steps(
            self.cost, attrs.evolve(decode, time=decode.time + added), attrs.evolve(prefill, **mixed), self.mixes
        )
        return LinearizedStep.through(decode.batch, self.itl(rate), slower.itl(rate))

    def prefill_share(self, rate: Number, running: Number, decode_steps: Number) -> Number:
        """Prefill's share of the time in which the replica works. Idle time is shared out in the same proportion."""
        piggybacked = self.mixes * jnp.minimum(running, 1.0) * rate * self.prefill.steps_per_prompt(rate)
        prefill = jnp.maximum(self.prefill.busy(rate) - piggybacked * self.decode.time, 0.0)
        return prefill / (prefill + (1 - prefill) * -jnp.expm1(-rate * decode_steps * self.decode.time) + 1e-12)


class OpenLoop:
    def __init__(self, admission: Admission, workload: Workload) -> None:
        self._admission, self._workload, self._pool = admission, workload, admission.replica.pool
        self._decode_steps = jnp.maximum(workload.output - 1, 1e-6) / self._pool.gain
        # The share of prefills that can stall a request: not those that take its own slot.
        self._others = 1 - 1 / admission.slots + 1e-9
        self._gaps = gap_variance(workload, self._pool.shard.replicas)

    def serve(self, offered: Number, reordered: Callable[[Delay, Number, Workload], Delay]) -> Service:
        """`reordered` is the policy's `queue_wait`."""
        admission, workload, pool, decode_steps = self._admission, self._workload, self._pool, self._decode_steps
        slots, per_replica = admission.slots, offered / pool.shard.replicas

        def next_batch(steps: Steps) -> Number:
            itl = steps.with_stragglers(per_replica, workload).linearized_itl(per_replica * self._others)
            return 1 + itl.occupancy(per_replica * decode_steps)

        fullest, steps = fixed_point(self._price, next_batch, slots)
        peak = self._peak_rate(fullest)
        rate = jnp.minimum(per_replica, MAX_LOAD * peak)
        steps, stalling = steps.with_stragglers(rate, workload), rate * self._others

        # Without a prompt, a replica is in a decode step with probability 1 - exp(-mean batch), as in M/G/infinity.
        decode_time = -jnp.expm1(-rate * decode_steps * steps.itl(stalling)) * self._others * steps.decode.time
        queue, busy = steps.prefill, steps.prefill.busy(stalling)
        wait = reordered(queue.fcfs_wait(stalling, workload, self._gaps), queue.load(stalling), workload)
        prefill = queue.latency(stalling, workload, wait, decode_time=decode_time)
        # That holds half of the step in progress. An engine that schedules steps ahead adds the rest of `entry_steps`.
        in_progress = busy * queue.mean_step_time(stalling) + (1 - busy) * decode_time
        scheduled = jnp.maximum(pool.engine.entry_steps - 0.5, 0.0) * in_progress
        elasticity = jnp.clip(peak * decode_steps * fullest.decode(0.0) / slots, 0.0, 1.0)
        for_slot = queue_wait(slots, rate, peak, workload.outputs.square, elasticity, self._gaps)
        ttft = Delay(pool.engine.handling(workload.input) + scheduled) + for_slot + prefill
        itl = self._request_itl(steps, rate, prefill.mean)
        running = jnp.minimum(rate * (decode_steps * itl.mean + queue.solo_time), slots)
        return Service(
            replica=admission.replica,
            step=decode_step(workload, steps.decode.batch),
            step_cost=steps.cost,
            running=running,
            memory=admission.memory(running),
            ttft=ttft.mean,
            tpot=itl.mean / pool.gain,
            ttft_p99=ttft.p99,
            tpot_p99=itl.p99 / pool.gain,
            request_rate=offered,
            peak_rate=pool.shard.replicas * peak,
            prefill_share=steps.prefill_share(rate, running, decode_steps),
            limits=(*admission.limits, overload(offered, pool.shard.replicas * peak)),
        )

    def _price(self, batch: Number) -> Steps:
        replica, workload, pool = self._admission.replica, self._workload, self._pool
        mixes, rank_batches = pool.engine.mixes_prefill, replica.micro_batches(batch) * pool.shard.attention_data
        budget = prefill_budget(replica, workload, mixes * (batch - 1) / rank_batches)
        chunking = Chunking.of(replica, workload, budget, self._admission.slots)
        mixed = chunking.steps(workload, piggybacked_decodes=(replica.chunk - budget) / pool.queries * rank_batches)
        own, slower, solo, full = replica.costs(*(decode_step(workload, n) for n in (batch, larger(batch))), *mixed)
        work = jnp.maximum(device_time(solo) - mixes * device_time(own), 0.0)
        prefill = PrefillQueue(chunking, solo.time.total, full.time.total, work)
        return Steps(own, LinearizedStep.through(batch, own.time.total, slower.time.total), prefill, mixes)

    def _peak_rate(self, fullest: Steps) -> Number:
        """The rate that keeps every slot taken (Little's law), or every step's token budget full of prompts."""

        def beyond_slots(rate: Number) -> Number:
            steps = fullest.with_stragglers(rate, self._workload)
            in_slot = self._decode_steps * steps.itl(rate * self._others) + steps.prefill.solo_time
            return rate - self._admission.slots / in_slot

        return solve(beyond_slots, 1e-9, fullest.prefill.peak_rate, rounds=10)

    def _request_itl(self, steps: Steps, rate: Number, prefill_latency: Number) -> Delay:
        """The mean and the p99, over requests, of a request's own mean time from step to step."""
        workload, slots, decode_steps, queue = self._workload, self._admission.slots, self._decode_steps, steps.prefill
        stalling, solo, decode_time = rate * self._others, queue.solo_time, steps.decode.time
        itl, load = steps.linearized_itl(stalling), queue.load(stalling)
        stalled = jnp.clip(1 - decode_time / itl.time, 0.0, 0.99)
        # No token takes longer than a full step, or than its part of two prompts in each of the other slots.
        ceiling = jnp.where(steps.mixes > 0, queue.full_step_time, decode_time + 2 * (slots - 1) * solo / decode_steps)
        # Prompts that queued behind a request's own, and did not share its step, stall its first tokens. They start
        # a busy period of M/G/1, which is u / (1 - u) times as long as the time in which they came.
        unshared = solo + (prefill_latency - solo) / (
            1 + load * jnp.clip(queue.chunking.prompts_per_step - 1, 0.0, 1.0)
        )
        behind = load / (1 - load) * unshared * jnp.maximum(1 - steps.mixes * decode_time / queue.solo_chunk_time, 0)
        itl = attrs.evolve(itl, time=itl.time + _saturating(behind / jnp.maximum(decode_steps, 1.0), itl.time, ceiling))
        batch = jnp.minimum(1 + itl.occupancy(rate * decode_steps), slots)
        mean = itl(batch)

        # It varies with the prefills that a request meets, and with the batch during its stay, while slots are free.
        prefills, free = stalling * decode_steps * mean / workload.outputs.square + 1e-9, 1 - (batch / slots) ** 2
        from_batch = (itl.slope / mean) ** 2 * (batch - 1) * free / (1 - itl.feedback(rate * decode_steps))
        tail = stall_tail(stalled / (1 - stalled * free), prefills / self._gaps, workload, from_batch * self._gaps)
        return Delay(mean, _saturating(mean * tail, mean, ceiling))


def _saturating(rise: Number, base: Number, ceiling: Number) -> Number:
    """A `rise` above `base`, bent so that it never passes `ceiling`: h tanh(rise / h), with the headroom h."""
    headroom = jnp.maximum(ceiling - base, _MIN_HEADROOM * base)
    return headroom * jnp.tanh(rise / headroom)
