"""Continuous batching under open arrivals.

Requests go to a replica at random, so each replica sees a Poisson stream. Prompts take a share of its time, which
stretches the decode steps, and Little's law then gives the batch.
"""

import attrs
import jax.numpy as jnp

from infer.plugin import Admission, Cost, Number, Service, Step, Workload, as_tree, solve
from infer.plugins.policies.cycle import on_chip, prompt_budget
from infer.plugins.policies.prompts import Packing, Prompts
from infer.plugins.policies.queues import MOST_LOAD, Delay, overload, slot_wait
from infer.plugins.policies.settling import Line, beside, settle
from infer.plugins.policies.tails import stall_tail


@as_tree
@attrs.frozen
class Steps:
    """The steps of a replica near one batch."""

    cost: Cost
    decode: Line
    prompts: Prompts
    mixes: Number

    def under(self, rate: Number, workload: Workload) -> "Steps":
        return attrs.evolve(self, prompts=self.prompts.under(rate, workload))

    def pace(self, rate: Number) -> Number:
        """The mean time from one token to the next, stalls included. Mixed steps yield tokens too."""
        plain = (1 - self.prompts.busy(rate)) / self.decode.time
        return 1 / (plain + self.mixes * rate * self.prompts.steps_each(rate) + 1e-9)

    def in_progress(self, rate: Number, is_working: Number) -> Number:
        """The mean length of the step that a request finds."""
        busy = self.prompts.busy(rate)
        return busy * self.prompts.mean_step(rate) + (1 - busy) * is_working * self.decode.time

    def paces(self, rate: Number) -> Line:
        """A larger batch adds as much to a mixed step as to a plain one."""
        decode, prompts = self.decode, self.prompts
        added = decode(beside(decode.batch)) - decode.time
        mixed = {name: getattr(prompts, name) + self.mixes * added for name in ("lone_step", "full_step")}
        larger = attrs.evolve(
            self, decode=attrs.evolve(decode, time=decode.time + added), prompts=attrs.evolve(prompts, **mixed)
        )
        return Line.through(decode.batch, self.pace(rate), larger.pace(rate))


@attrs.frozen
class Replicas:
    admission: Admission
    workload: Workload

    @property
    def _decoding(self) -> Number:
        """The steps of a reply."""
        return jnp.maximum(self.workload.output - 1, 1e-6) / self.admission.replica.pool.gain

    @property
    def _others(self) -> Number:
        """The share of prompts that can stall a request: not those that take its own slot."""
        return 1 - 1 / self.admission.slots + 1e-9

    def serve(self, offered: Number) -> Service:
        admission, workload, decoding = self.admission, self.workload, self._decoding
        pool, slots = admission.replica.pool, admission.slots
        each = offered / pool.shard.replicas

        def next_batch(steps: Steps) -> Number:
            return 1 + steps.under(each, workload).paces(each * self._others).occupancy(each * decoding)

        fullest, steps = settle(self._measure, next_batch, slots)
        peak = self._peak_rate(fullest)
        rate = jnp.minimum(each, MOST_LOAD * peak)
        steps, stalling = steps.under(rate, workload), rate * self._others

        is_working = -jnp.expm1(-rate * decoding * steps.pace(stalling)) * self._others
        prefill = steps.prompts.time(stalling, workload, pause=is_working * steps.decode.time)
        planned = jnp.maximum(pool.engine.entry_steps - 0.5, 0.0) * steps.in_progress(stalling, is_working)
        elasticity = jnp.clip(peak * decoding * fullest.decode(0.0) / slots, 0.0, 1.0)
        for_slot = slot_wait(slots, rate, peak, workload.outputs.square, elasticity)
        ttft = Delay(pool.engine.handling(workload.input) + planned) + for_slot + prefill
        pace = self._pace(steps, rate, prefill.mean)
        running = jnp.minimum(rate * (decoding * pace.mean + steps.prompts.alone), slots)
        return Service(
            replica=admission.replica,
            step=Step(sequences=steps.decode.batch, context=workload.mean_context),
            step_cost=steps.cost,
            running=running,
            memory=admission.memory(running),
            ttft=ttft.mean,
            tpot=pace.mean / pool.gain,
            ttft_p99=ttft.p99,
            tpot_p99=pace.p99 / pool.gain,
            request_rate=offered,
            peak_rate=pool.shard.replicas * peak,
            prefill_share=_prefill_share(steps, rate, running, decoding),
            limits=(*admission.limits, overload(offered, pool.shard.replicas * peak)),
        )

    def _measure(self, batch: Number) -> Steps:
        replica, workload = self.admission.replica, self.workload
        pool, mixes = replica.pool, replica.pool.engine.mixes_prefill
        lanes = replica.micro_batches(batch) * pool.shard.attention_data
        budget = prompt_budget(replica, workload, mixes * (batch - 1) / lanes)
        riders = (replica.chunk - budget) / pool.queries * lanes
        packing = Packing.of(replica, workload, budget, self.admission.slots)
        own, larger, lone, full = replica.costs(
            Step(sequences=batch, context=workload.mean_context),
            Step(sequences=beside(batch), context=workload.mean_context),
            *packing.steps(workload, riders),
        )
        work = jnp.maximum(on_chip(lone) - mixes * on_chip(own), 0.0)
        prompts = Prompts(packing, lone.time.total, full.time.total, work)
        return Steps(own, Line.through(batch, own.time.total, larger.time.total), prompts, mixes)

    def _peak_rate(self, fullest: Steps) -> Number:
        """The rate that keeps every slot taken, or every step full of prompts."""

        def beyond_slots(rate: Number) -> Number:
            steps = fullest.under(rate, self.workload)
            stay = self._decoding * steps.pace(rate * self._others) + steps.prompts.alone
            return rate - self.admission.slots / stay

        return solve(beyond_slots, 1e-9, fullest.prompts.peak_rate, rounds=10)

    def _pace(self, steps: Steps, rate: Number, prefill: Number) -> Delay:
        """A request's mean time for a step, where it took `prefill` to get its first token."""
        workload, slots, decoding, prompts = self.workload, self.admission.slots, self._decoding, steps.prompts
        stalling = rate * self._others
        paces, load = steps.paces(stalling), prompts.load(stalling)
        stalled = jnp.clip(1 - steps.decode.time / paces.time, 0.0, 0.99)
        # No token takes longer than a full step, or than its part of two prompts in each of the other slots.
        unmixed = steps.decode.time + 2 * (slots - 1) * prompts.alone / decoding
        slowest = jnp.where(steps.mixes > 0, prompts.full_step, unmixed)
        # The prompts that queued behind a request's own, and did not share its step, stall its first tokens.
        unshared = prompts.alone + (prefill - prompts.alone) / (1 + load * jnp.clip(prompts.packing.full - 1, 0.0, 1.0))
        behind = load / (1 - load) * unshared * jnp.maximum(1 - steps.mixes * steps.decode.time / prompts.lone_step, 0)
        paces = attrs.evolve(paces, time=_capped(paces.time + behind / jnp.maximum(decoding, 1.0), paces.time, slowest))
        batch = jnp.minimum(1 + paces.occupancy(rate * decoding), slots)
        pace = paces(batch)

        # It varies with the prompts that a request meets, and with the batch during its stay, while there are slots.
        met = stalling * decoding * pace / workload.outputs.square + 1e-9
        crowding, free = jnp.minimum(rate * decoding * paces.slope, 0.95), 1 - (batch / slots) ** 2
        from_batch = (paces.slope / pace) ** 2 * (batch - 1) * free / (1 - crowding)
        rise = stall_tail(stalled / (1 - stalled * free), met, workload, from_batch)
        return Delay(pace, _capped(pace * (1 + rise), pace, slowest) - pace)


def _capped(value: Number, least: Number, most: Number) -> Number:
    """It rises from `least` and bends toward `most`."""
    room = jnp.maximum(most - least, 0.05 * least)
    return least + room * jnp.tanh((value - least) / room)


def _prefill_share(steps: Steps, rate: Number, running: Number, decoding: Number) -> Number:
    """Of the time in which the replica works. Idle time is shared out in the same proportion."""
    prompts = steps.prompts
    riding = steps.mixes * jnp.minimum(running, 1.0) * rate * prompts.steps_each(rate) * steps.decode.time
    prefill = jnp.maximum(prompts.busy(rate) - riding, 0.0)
    return prefill / (prefill + (1 - prefill) * -jnp.expm1(-rate * decoding * steps.decode.time) + 1e-12)
