"""Matches the rates of a prefill pool and a decode pool. Each pool has one queue for all of its replicas."""

from collections.abc import Callable

import attrs
import jax.numpy as jnp

from infer.plugin import Admission, Cost, Number, Pool, Replica, Service, Step, Workload, as_tree, solve
from infer.plugins.policies.cycle import first_round, last_batch, on_chip
from infer.plugins.policies.prompts import Packing, Prompts
from infer.plugins.policies.queues import MOST_LOAD, Z_99, Delay, overload, root, slot_wait
from infer.plugins.policies.settling import Line, beside, settle
from infer.plugins.policies.tails import slot_tail


@attrs.frozen(kw_only=True)
class Handover:
    """Moving a prompt's cache from one pool to the other."""

    sending: Number
    latency: Number
    links: Number
    """How many caches move at once."""

    @property
    def peak_rate(self) -> Number:
        return self.links / self.sending


@attrs.frozen
class Supply:
    """The prefill pool and the links from it."""

    prompts: Prompts
    replicas: Number
    handover: Handover

    @classmethod
    def of(cls, replica: Replica, workload: Workload, handover: Handover) -> "Supply":
        packing = Packing.of(replica, workload, replica.chunk, replica.room_for(workload.input))
        lone, full = replica.costs(*packing.steps(workload, 0.0))
        prompts = Prompts(packing, lone.time.total, full.time.total, on_chip(lone))
        return cls(prompts, replica.pool.shard.replicas, handover)

    @property
    def peak_rate(self) -> Number:
        return jnp.minimum(self.replicas * self.prompts.peak_rate, self.handover.peak_rate)

    def time(self, rate: Number, workload: Workload) -> Delay:
        """Until the cache is in the decode pool."""
        load = jnp.minimum(rate / self.handover.peak_rate, MOST_LOAD)
        for_link = Delay.in_queue(load * workload.inputs.square / (2 * (1 - load) * self.handover.peak_rate), load)
        each = rate / self.replicas + 1e-12
        computed = self.prompts.under(each, workload).time(each, workload, self.replicas)
        moved = Delay(
            computed.mean + self.handover.sending + self.handover.latency,
            computed.excess + self.handover.sending * (workload.inputs.p99 - 1),
        )
        return moved + for_link


@as_tree
@attrs.frozen
class Decode:
    """A decode replica near one batch, and the requests a second that the deployment would then finish."""

    cost: Cost
    step: Line
    rate: Number


@attrs.frozen
class Pools:
    admission: Admission
    workload: Workload
    supply: Supply

    @property
    def _pool(self) -> Pool:
        return self.admission.replica.pool

    @property
    def _steps(self) -> Number:
        return jnp.maximum(self.workload.output - 1, 1e-3) / self._pool.gain

    def open(self, offered: Number) -> Service:
        workload, slots, replicas = self.workload, self.admission.slots, self._pool.shard.replicas
        # The emptiest replica takes a request, so the replicas share what it adds.
        fullest, own = self._settled(lambda _: offered, own=1 / replicas)
        decode_peak = replicas * slots / (self._steps * fullest.time)
        rate = jnp.minimum(offered, MOST_LOAD * jnp.minimum(self.supply.peak_rate, decode_peak))
        running = jnp.minimum(rate / replicas * self._steps * own.step.time, slots)
        for_slot = slot_wait(replicas * slots, rate, decode_peak, workload.outputs.square, fullest.elasticity)
        crowding = jnp.minimum(rate / replicas * self._steps * own.step.slope, 0.95)
        limits = (
            overload(offered, self.supply.peak_rate, "add prefill replicas or speed up the transfer").about(
                "prefill pool"
            ),
            overload(offered, decode_peak),
        )
        ttft = self._before_decoding(rate, own.step, running) + for_slot
        service = self._service(fullest, own, running, ttft, more=Z_99 * root(running / replicas / (1 - crowding)))
        return attrs.evolve(service, limits=limits)

    def closed(self) -> Service:
        workload, supply, steps = self.workload, self.supply, self._steps
        slots, replicas = self.admission.slots, self._pool.shard.replicas
        clients = jnp.where(workload.concurrency > 0, workload.concurrency, replicas * slots)
        others = (clients - 1) / clients  # A request queues only behind other clients' requests.
        most = jnp.clip(clients / replicas, 1.0, slots)

        def flow(step: Line) -> Number:
            """The rate at which the clients go round, by Little's law."""

            def too_fast(rate: Number) -> Number:
                batch = jnp.clip(step.occupancy(rate / replicas * steps, own=0.0), 1.0, slots)
                return rate - clients / (
                    self._before_decoding(rate * others, step, batch - 1).mean + steps * step(batch)
                )

            return solve(too_fast, 1e-9, jnp.minimum(supply.peak_rate, replicas * most / (steps * step(most))))

        fullest, own = self._settled(flow, own=0.0)
        decoding = steps * own.step.time
        before = self._before_decoding(own.rate * others, own.step, own.step.batch - 1)
        waiting = jnp.maximum(clients / own.rate - decoding, 0.0)
        turns = jnp.maximum(clients / (replicas * slots) - 1, 0.0)
        all_ahead = (clients - 1) / supply.peak_rate
        in_prefill = jnp.minimum(before.excess, root(all_ahead * before.mean) + before.mean * (workload.inputs.p99 - 1))
        excess = root(in_prefill**2 + slot_tail(turns, replicas * slots, decoding, workload) ** 2)

        # A finite run begins with all prompts at once, and ends with the client whose replies were the longest.
        share = first_round(workload)
        warmup = self._pool.engine.warmup_time * jnp.clip(clients - replicas, 0.0, 1.0)
        first = jnp.minimum(clients - 1, 1.0) * (supply.prompts.alone - 1 / supply.prompts.peak_rate)
        burst = jnp.maximum(all_ahead + first - 2 * (waiting - supply.prompts.alone), 0.0)
        opening = share * (warmup + burst / 2)
        last = (share > 0.01) * (warmup + before.mean + all_ahead + first + jnp.ceil(turns) * decoding)
        slowest = root(2 * jnp.log(clients) * (workload.outputs.square - 1) * share) * decoding * 0.6
        ttft = Delay(waiting + opening, jnp.maximum(excess, last - waiting - opening))
        ending = share * last_batch(self.admission.replica, workload, turns + 1) * steps * own.step(1.0)
        rate = clients / (waiting + decoding + opening + share * burst / 2 + slowest + ending)
        service = self._service(fullest, attrs.evolve(own, rate=rate), own.rate * decoding / replicas, ttft, more=0.0)
        return attrs.evolve(service, peak_rate=jnp.maximum(service.peak_rate, rate))

    def _settled(self, rate_at: Callable[[Line], Number], own: Number) -> tuple[Line, Decode]:
        """The step of a full replica, and the batch that the load settles at, where a request adds `own` to it."""

        def measure(batch: Number) -> Decode:
            steps = (Step(sequences=size, context=self.workload.mean_context) for size in (batch, beside(batch)))
            cost, larger = self.admission.replica.costs(*steps)
            step = Line.through(batch, cost.time.total, larger.time.total)
            return Decode(cost, step, rate_at(step))

        def next_batch(found: Decode) -> Number:
            return own + found.step.occupancy(found.rate / self._pool.shard.replicas * self._steps, own)

        fullest, settled = settle(measure, next_batch, self.admission.slots)
        return fullest.step, settled

    def _before_decoding(self, rate: Number, step: Line, others: Number) -> Delay:
        """With the decode steps that are under way when its cache arrives, but no wait for a slot."""
        engine, busy_step = self._pool.engine, jnp.minimum(others, 1.0) * step.time
        entry = Delay(engine.handling(self.workload.input) + engine.entry_steps * busy_step, busy_step / 2)
        return entry + self.supply.time(rate, self.workload)

    def _service(self, fullest: Line, own: Decode, running: Number, ttft: Delay, more: Number) -> Service:
        """At the 99th percentile the batch has `more` sequences. The policy adds the rest."""
        admission, step, pool = self.admission, own.step, self._pool
        return Service(
            replica=admission.replica,
            step=Step(sequences=step.batch, context=self.workload.mean_context),
            step_cost=own.cost,
            running=running,
            memory=admission.memory(running),
            ttft=ttft.mean,
            tpot=step.time / pool.gain,
            ttft_p99=ttft.p99,
            tpot_p99=step(jnp.minimum(step.batch + more, admission.slots)) / pool.gain,
            request_rate=own.rate,
            peak_rate=jnp.minimum(
                self.supply.peak_rate, pool.shard.replicas * admission.slots / (self._steps * fullest.time)
            ),
            prefill_share=0.0,
            limits=(),
        )
