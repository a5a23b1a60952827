"""Matches the rates of a prefill pool and a decode pool, each with one queue. docs/queueing.md derives it."""

from collections.abc import Callable

import attrs

from infer.plugin import Z_99, Admission, Cost, Number, Service, Workload, as_tree, jnp, reply_steps, solve
from infer.plugins.policies.disaggregated.bunch import Bunch
from infer.plugins.policies.disaggregated.prefill_pool import PrefillPool
from infer.plugins.policies.queueing.finite_run import (
    all_clients,
    first_round_share,
    last_batch_vacancy,
    slowest_client,
    slowest_prefills,
    still_at_work,
)
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, fixed_point, larger
from infer.plugins.policies.queueing.kv_pressure import KVPressure, preempted_share
from infer.plugins.policies.queueing.queues import (
    MAX_LOAD,
    Delay,
    gap_variance,
    overload,
    relative_variance,
    root,
    scaled,
)
from infer.plugins.policies.queueing.steps import decode_step, reply_gain
from infer.plugins.policies.queueing.tails import Z_90, pause_tail, slot_tail

_SOLVER_ROUNDS = 5
"""More rounds move no result by 1%, and they are much of this policy's work."""
_PIGGYBACKED = 0.62
"""A prompt that joins a decode step adds this share of its time in the prefill pool. Tuned."""
_IN_ROUNDS = 0.9
"""The share of the clients that send together in a run of `rounds`. Tuned."""
_PARTING = 1.1
"""That share halves where the deviation of replies is one over this, in steps. Tuned."""
_BUNCHED, _SCATTERING = 0.7, 35.0
"""After the first round that share still decodes together, until replies vary by the second times as much. Tuned."""
_LONG_PROMPTS = 0.6
"""The share of the slowest client's long prompts that a run ends later by. Tuned."""
_QUEUEING = 0.5
"""The share of a steady queue for the prefill pool that stands in for the last client's lag at a run's end. Tuned."""
_LASTING, _AT_FIRST = 0.4, 0.6
"""The shares of a batch's chance excess, and of the first round's, that last for a whole reply. Tuned."""


@as_tree
@attrs.frozen
class Decode:
    """A decode replica near one batch size, and the request rate of the whole deployment at that step time."""

    cost: Cost
    step: LinearizedStep
    rate: Number


class RateMatching:
    def __init__(self, admission: Admission, workload: Workload, prefill: PrefillPool) -> None:
        self._admission, self._workload, self._prefill, self._pool = (
            admission,
            workload,
            prefill,
            admission.replica.pool,
        )
        self._replicas, self._slots = self._pool.shard.replicas, self._pool.shard.replicas * admission.slots
        self._steps = jnp.maximum(workload.output - 1, 1e-3) / reply_gain(self._pool, workload)
        self._clients = all_clients(admission, workload)
        self._bunch = Bunch(prefill, workload, self._clients)

    def open_loop(self, offered: Number) -> Service:
        # The least loaded replica takes a request, so the replicas share what its prefill step adds to the batch.
        at_random, regularly = (others / self._replicas for others in self._prefill.leaving_together(offered))
        own = 1 / self._replicas + at_random
        fullest, decode = self._steady_state(lambda *_: offered, own, fewest=lambda _: 1 + regularly)
        workload, pressure = self._workload, KVPressure.of(self._admission, self._workload, self._admission.cap)
        period = self._steps * fullest.time + self._recomputing(pressure, self._admission.slots)
        decode_peak, prefill_peak = self._slots / period, self._prefill.peak_rate
        rate = jnp.minimum(offered, MAX_LOAD * jnp.minimum(prefill_peak, decode_peak))
        step_rate, gaps = rate / self._replicas * self._steps, gap_variance(workload)
        running = jnp.minimum(step_rate * decode.step.time, self._admission.slots)
        for_slot, paused = pressure.open_wait(self._slots, rate, decode_peak, fullest.elasticity, gaps)
        ttft = self._before_decode(rate, decode.step, running) + for_slot
        # The pool's sequences are a Poisson count, widened by bursts and by their slowing one another down.
        gaps_seen = relative_variance(gaps, workload.outputs.square)
        deviation = root(gaps_seen * running / self._replicas / (1 - decode.step.feedback(step_rate)))
        batches = (jnp.minimum(decode.step.batch + z * deviation, self._admission.slots) for z in (Z_99, Z_90))
        pace = Delay.of(decode.step.time, *map(decode.step, batches))
        pace += Delay(0.0, self._long_contexts(decode.step))
        pace += scaled(paused, 1 / jnp.maximum(self._steps, 1.0))
        prefill_limit = overload(offered, prefill_peak, "add prefill replicas or speed up the KV transfer")
        limits = prefill_limit.about("prefill pool"), overload(offered, decode_peak)
        return attrs.evolve(self._service(decode, running, ttft, pace, offered, decode_peak), limits=limits)

    def closed_loop(self) -> Service:
        workload, steps, clients = self._workload, self._steps, self._clients
        fullest, decode = self._closed_state()
        step, share = decode.step, first_round_share(workload)
        before = self._before_decode(decode.rate * (clients - 1) / clients, step, step.batch - 1)
        cycle, decoding = clients / decode.rate, steps * step.time
        in_pool = jnp.maximum(cycle - before.mean, decoding)  # A request's time in the decode pool, with its wait.

        # The rate was solved for slots of the mean size. Waits for room and recomputation lengthen that cycle.
        present, sending = (count / clients for count in still_at_work(self._pool, workload, clients))
        requests = present * decode.rate * in_pool / self._replicas
        pressure = KVPressure.of(self._admission, workload, requests)
        recomputing = self._recomputing(pressure, step.batch)
        lost = in_pool * ((1 / pressure.kept - 1) * step.elasticity + recomputing / decoding)
        waiting, decoding = jnp.maximum(cycle + lost - decoding - recomputing, 0.0), decoding + recomputing
        for_slot = jnp.maximum(in_pool + lost - decoding, 0.0)

        # A finite run's queue is shorter once some clients are done, and a preempted request has its first token.
        spared = jnp.minimum((1 - sending) * (in_pool + lost), for_slot)
        ttft, at_first, at_ends = self._first_token(decode, before, waiting - spared, decoding)
        later = (1 - share) * (for_slot - spared)
        wait, paused = pressure.closed_wait(at_first, later, decoding)
        sooner = at_first + later - wait
        rate = clients / (waiting + decoding + at_ends)

        drained = step.slope * jnp.clip(step.batch - requests, 0.0, (1 - present) * (step.batch - 1))
        itl = step.time - drained + (recomputing + paused) / jnp.maximum(steps, 1.0)
        varied = root((drained + step.slope * self._crowding(step, decoding)) ** 2 + self._long_contexts(step) ** 2)
        pace = Delay(itl, root((itl * pause_tail(paused / (decoding + paused))) ** 2 + varied**2))
        running, peak = decode.rate * steps * step.time / self._replicas, self._slots / (steps * fullest.time)
        service = self._service(decode, running, Delay(ttft.mean - sooner, ttft.excess + sooner), pace, rate, peak)
        extra = {"preempted_share": preempted_share(paused + recomputing, paused + decoding)}
        return attrs.evolve(service, peak_rate=jnp.maximum(service.peak_rate, rate), extra=extra)

    def _crowding(self, step: LinearizedStep, decoding: Number) -> Number:
        """What a closed load's batch has beyond its mean for the slowest 1% of replies.

        The clients that decode are a binomial count, which the replicas share. In a run, the first round is fuller.
        """
        each = self._clients / self._replicas
        binomial = _LASTING * Z_99 * root(step.batch * (1 - step.batch / each) / self._replicas)
        at_first = (first_round_share(self._workload) > 0.01) * self._bunch.most_decoding(decoding) / self._replicas
        return jnp.minimum(
            jnp.maximum(binomial, _AT_FIRST * (at_first - step.batch)), self._admission.slots - step.batch
        )

    def _long_contexts(self, step: LinearizedStep) -> Number:
        """What long prompts add to the steps of the slowest 1% of replies: its own, and the others' on its rank.

        Each takes the time to read its KV cache, and no more than a further sequence does, as with sparse attention.
        """
        pool, lengths, ranks = self._pool, self._workload.prompts, self._pool.shard.attention_data
        reading = (pool.cache_bytes(self._workload.input) - pool.cache_bytes(0.0)) / pool.chip.memory[0].bandwidth
        others = jnp.maximum(step.batch / ranks - 1, 0.0)
        reading *= jnp.maximum(pool.shard.pipeline / (1 + others), 1.0)
        each = jnp.minimum(reading, ranks * step.slope)
        return each * root((lengths.p99 - 1) ** 2 + Z_99**2 * others * (lengths.square - 1))

    def _closed_state(self) -> tuple[LinearizedStep, Decode]:
        workload, prefill, steps, slots = self._workload, self._prefill, self._steps, self._admission.slots
        clients = self._clients
        others = (clients - 1) / clients  # The arrival theorem: a request queues only behind other clients' requests.
        most = jnp.clip(clients / self._replicas, 1.0, slots)

        # Clients that start at once come back together, as long as their replies are alike.
        apart = _PARTING * root(reply_steps(self._pool, workload).square - 1) * steps
        together = jnp.where(workload.rounds > 0, _IN_ROUNDS, 0.0) / (1 + apart)
        per_prefiller = jnp.maximum(jnp.minimum(clients, self._slots) / prefill.replicas, 1.0)
        convoy = prefill.queue.in_convoy(together * (per_prefiller - 1))
        share = first_round_share(workload)
        bunched = (1 - share) * (workload.rounds > 0) * _BUNCHED / (1 + apart / _SCATTERING)

        def fewest(step: LinearizedStep) -> Number:
            """The first round's replies overlap, and later those that one step of each prefill replica takes."""
            counts = self._bunch.decoding_together(steps * step.time)
            later, first = (jnp.clip(count / self._replicas, 1.0, most) - 1 for count in counts)
            return 1 + share * first + bunched * later

        def request_rate(step: LinearizedStep, near: Number) -> Number:
            """Solves Little's law: rate = clients / (TTFT(rate) + decode time(rate))."""
            prefill_time, floor = prefill.mean_latency_near(near * others), fewest(step)

            def too_fast(rate: Number) -> Number:
                batch = jnp.clip(step.occupancy(rate * (steps / self._replicas), own=0.0), floor, slots)
                ttft = self._entry(step, batch - 1).mean + prefill_time(rate * others)
                ttft += convoy / prefill.peak_rate * (prefill.peak_rate - rate)
                return rate - clients / (ttft + steps * step(batch))

            highest = jnp.minimum(prefill.peak_rate, self._replicas * most / (steps * step(most)))
            return solve(too_fast, 1e-9, highest, rounds=_SOLVER_ROUNDS)

        return self._steady_state(request_rate, own=0.0, fewest=fewest)

    def _first_token(
        self, decode: Decode, before: Delay, waiting: Number, decoding: Number
    ) -> tuple[Delay, Number, Number]:
        """A closed load's TTFT from its steady mean `waiting`.

        With it come the part that the first round waits for slots, and what a finite run's ends add to each round.
        """
        workload, prefill, clients = self._workload, self._prefill, self._clients
        alone, queued = self._before_decode(0.0, decode.step, 0.0).mean, jnp.maximum(clients / self._slots - 1, 0.0)
        # Only the other clients can be ahead of a request. That bounds the tail of an open queue, and so does their
        # number in prefill, which varies no more than a Poisson count of those who decode.
        varied = workload.inputs.square * workload.outputs.square - 1
        bound = Z_99 * root(decode.rate * (decoding + waiting * varied)) / prefill.peak_rate
        in_prefill = jnp.minimum(before.excess, bound + alone * (workload.inputs.p99 - 1))
        excess = root(in_prefill**2 + slot_tail(queued, self._slots, decoding, workload) ** 2)

        # A finite run begins with all prompts at once, and ends with the client whose requests were the longest.
        share, cold = first_round_share(workload), self._pool.engine.pool_warmup(clients)
        ahead, all_ahead = self._bunch.waits()
        first = alone + jnp.maximum(ahead, queued * decoding / 2)  # The first round's mean, without the warm-up.
        mean, burst = waiting + share * (cold + first - waiting), jnp.maximum(first - waiting, 0.0)
        last_ahead = jnp.maximum((1 - 0.01 * workload.rounds) * all_ahead, jnp.ceil(queued) * decoding)
        first_round_p99 = (share > 0.01) * (cold + alone + last_ahead)
        idle_rounds = last_batch_vacancy(self._pool, workload, queued + 1)
        idle_rounds += slowest_client(self._pool, workload, jnp.minimum(clients, self._slots))
        lag = jnp.maximum(all_ahead - ahead - _QUEUEING * jnp.maximum(waiting - alone, 0.0), 0.0)
        longest = _LONG_PROMPTS * prefill.queue.work * slowest_prefills(workload, clients)
        at_ends = share * (cold + burst + lag + root(longest**2 + (idle_rounds * self._steps * decode.step(1.0)) ** 2))
        ttft = Delay(mean, jnp.maximum(jnp.maximum(waiting + excess, first_round_p99) - mean, 0.0))
        return ttft, share * jnp.maximum(queued * decoding - all_ahead, 0.0) / 2, at_ends

    def _recomputing(self, pressure: KVPressure, batch: Number) -> Number:
        """What a reply is stalled while its decode replica computes the prompts of preempted requests again."""
        return _PIGGYBACKED * batch * pressure.recomputed * self._prefill.prompt_time_on(self._pool)

    def _steady_state(
        self,
        rate_at: Callable[[LinearizedStep, Number], Number],
        own: Number,
        fewest: Callable[[LinearizedStep], Number],
    ) -> tuple[LinearizedStep, Decode]:
        """The step of a full decode replica, and the one under the load, where a request adds `own` to the batch.

        `rate_at` also gets the rate of the round before.
        """

        def price(batch: Number, rate: Number) -> Decode:
            steps = (decode_step(self._workload, size) for size in (batch, larger(batch)))
            cost, slower = self._admission.replica.costs(*steps)
            step = LinearizedStep.through(batch, cost.time.total, slower.time.total)
            return Decode(cost, step, rate_at(step, rate))

        def next_round(decode: Decode) -> tuple[Number, Number]:
            batch = own + decode.step.occupancy(decode.rate / self._replicas * self._steps, own)
            return jnp.maximum(batch, fewest(decode.step)), decode.rate

        fullest, steady = fixed_point(price, next_round, self._admission.slots, 0.7 * self._prefill.peak_rate)
        return fullest.step, steady

    def _before_decode(self, rate: Number, step: LinearizedStep, others: Number) -> Delay:
        """TTFT without the wait for a slot: handling, the prefill pool, and the decode step in progress."""
        return self._entry(step, others) + self._prefill.latency(rate)

    def _entry(self, step: LinearizedStep, others: Number) -> Delay:
        engine, in_progress = self._pool.engine, jnp.minimum(others, 1.0) * step.time
        return Delay(engine.handling(self._workload.input) + engine.entry_steps * in_progress, in_progress / 2)

    def _service(
        self, decode: Decode, running: Number, ttft: Delay, pace: Delay, rate: Number, peak: Number
    ) -> Service:
        """`pace` is a reply's time from step to step. The policy fills in `prefill_share` and the limits."""
        admission, gain = self._admission, reply_gain(self._pool, self._workload)
        return Service(
            replica=admission.replica,
            step=decode_step(self._workload, decode.step.batch),
            step_cost=decode.cost,
            running=running,
            memory=admission.memory(running),
            ttft=ttft.mean,
            tpot=pace.mean / gain,
            ttft_p99=ttft.p99,
            tpot_p99=pace.p99 / gain,
            ttft_p90=ttft.p90,
            tpot_p90=pace.p90 / gain,
            request_rate=rate,
            peak_rate=jnp.minimum(self._prefill.peak_rate, peak),
            prefill_share=0.0,
            limits=(),
        )
