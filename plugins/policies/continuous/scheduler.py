"""Continuous batching, with chunked prefill, admission by free KV cache, and preemption by recomputation."""

import math
from collections.abc import Callable

import simpy

from infer.plugin import Admission, Cluster, Machine, Number, Request, jnp
from infer.plugins.policies.scheduling.intake import Intake
from infer.plugins.policies.scheduling.placement import Placement
from infer.plugins.policies.scheduling.prefill_first import PausedDecodes
from infer.plugins.policies.scheduling.rank_alignment import HeldPrompts
from infer.plugins.policies.scheduling.rank_queues import RankQueues
from infer.plugins.policies.scheduling.running_batch import RunningBatch
from infer.plugins.policies.scheduling.sequences import PrefillChunks, Process, Sequence, micro_batch


def max_num_seqs(admission: Admission) -> Number:
    """A fixed slot has room for the longest request, so shorter ones leave none for a further sequence."""
    return jnp.where(admission.replica.pool.engine.slot_multiple > 0, admission.slots, admission.cap)


def continuous(cluster: Cluster, key: Callable[[Request], float] = lambda _: 0.0) -> Callable[[Request], None]:
    machine = cluster.machines[0]
    schedulers = [Scheduler(cluster, machine, replica) for replica in range(machine.replicas)]
    return lambda request: schedulers[request.replica].submit(Sequence.new(request, key(request)))


class Scheduler:
    """The scheduler of one replica.

    In a pipeline a step is a round of all micro-batches. They follow one another through the stages and none can
    overtake, so the slowest sets the pace of all, and a step ends only behind the last one's prefill chunks.
    """

    def __init__(self, cluster: Cluster, machine: Machine, replica: int) -> None:
        self._cluster, self._clock, self._machine = cluster, cluster.clock, machine
        self._max_num_seqs = round(cluster.settings["batch"])
        self._waiting, self._running = RankQueues(machine.ranks), RunningBatch(machine, replica)
        self._placement = Placement(self._waiting, self._running, self._max_num_seqs)
        self._prefilling: list[Sequence] = []
        self.load, self._preempted_in = 0, -1
        self._intake, self._replica, self._can_be_woken = Intake(machine), replica, False
        self._under_way: Callable[[], int] = lambda: 0
        """The steps that have begun, and that the intake has not been told of."""
        self._held, self._drained = HeldPrompts(machine), 0.0
        self._paused = PausedDecodes(machine, self._running)
        self._process = self._clock.process(self._run())

    def submit(self, sequence: Sequence) -> None:
        self.load += 1
        clients = self._cluster.clients[self._replica]
        if not (clients or self._is_idle) and (planned := self._intake.planned_time):
            self._clock.timeout(planned).callbacks.append(lambda _: self._take_in(sequence, clients))
        else:
            self._take_in(sequence, clients)

    def _take_in(self, sequence: Sequence, clients: int) -> None:
        self._intake.add(sequence, self._under_way(), clients)
        if self._can_be_woken and self._has_slot:
            self._can_be_woken = False
            self._process.interrupt()

    @property
    def _is_idle(self) -> bool:
        return not (self._running.admitted or self._waiting)

    @property
    def _has_slot(self) -> bool:
        return self._running.admitted < self._max_num_seqs

    @property
    def _is_holding(self) -> bool:
        if not self._held.is_on:
            return False
        on_which = all if self._machine.holds_beside_decodes else any
        return on_which(rank.decoding for rank in self._running.ranks)

    def _run(self) -> Process:
        while True:
            for sequence in self._intake.take(self._is_idle):
                self._waiting.add(sequence, sequence.request.rank)
            room = self._hold_prompts() if self._held.is_on else self._make_room()
            if self._prefilling or (self._waiting and self._has_slot and not self._is_holding):
                budget = self._budget()
                chunks, completed = self._schedule_prefills(budget)
                if chunks.total:
                    yield from self._mixed_step(
                        chunks, completed, micro_batch(self._machine, budget, max(chunks.tokens))
                    )
                    continue
                room = self._make_room()
            if self._running:
                yield from self._decode_steps(min(room, self._held.steps_left))
            elif math.isinf(self._intake.steps_left):
                yield from self._until_woken(self._clock.event())
                # Requests of one instant share the first step.
                yield self._clock.timeout(0)

    def _hold_prompts(self) -> float:
        """Admit prompts to be held, and release those whose hold is over. It gives the steps that have room."""
        running, nothing = self._running, PrefillChunks(self._machine)
        self._make_room()  # Running replies come before new prompts.
        while self._is_holding and (sequence := self._admit(nothing, 1)):
            if sequence.position == sequence.prompt:  # Its KV cache came from the prefill pool.
                self._begin(sequence, self._clock.now)
            else:
                self._held.add(sequence)
        room, budget = self._make_room(), self._budget() * self._machine.stages
        self._prefilling += self._held.release(budget, running.admitted, is_decoding=self._is_holding)
        return room

    def _until_woken(self, event: simpy.Event) -> Process:
        self._can_be_woken = True
        try:
            yield event
        except simpy.Interrupt:
            return
        self._can_be_woken = False

    def _decode_steps(self, most: float) -> Process:
        """Run that many decode steps, or until a request finishes or a new one is due."""
        running, times, start = self._running, self._machine.times, self._clock.now
        steps = int(min(most, running.steps_to_a_finish(), self._intake.steps_left if self._has_slot else most))
        each = times.plain(len(running), running.context(steps))
        if (stall := self._drained - start - each * (1 - self._machine.stage_share)) > 1e-12 * start:
            yield from self._until_woken(self._clock.timeout(stall))
            return
        end, self._under_way = start + steps * each, lambda: math.ceil((self._clock.now - start) / each)
        yield from self._until_woken(self._clock.timeout(steps * each))
        if self._clock.now < end:
            if self._intake.steps_left < steps:
                steps = int(self._intake.steps_left)
                end = start + steps * times.plain(len(running), running.context(max(steps, 1)))
            yield self._clock.timeout(max(end - self._clock.now, 0.0))
        self._end_steps(steps, start)
        self._advance(steps)

    def _end_steps(self, steps: int, start: float) -> None:
        self._intake.advance(steps, self._clock.now - start)
        self._held.advance(steps)
        self._under_way = lambda: 0

    def _mixed_step(self, chunks: PrefillChunks, completed: list[tuple[Sequence, int]], budget: int) -> Process:
        running, machine, start = self._running, self._machine, self._clock.now
        piggybacked_decodes = len(running) if machine.mixes_prefill else 0
        unpaused = {} if machine.mixes_prefill else self._paused.beside(chunks.tokens, budget)
        through = chunks.time(budget, piggybacked_decodes, running.context())
        beside = machine.times.plain(len(running), running.context()) if unpaused else 0.0
        self._under_way = lambda: 1
        # Where decodes fill an uneven pipeline, `through` is already at the pace of its longest stage.
        in_stage = through * min(
            machine.stage_share, 1 / min(max(piggybacked_decodes / machine.ranks, 1), machine.stages)
        )
        yield self._clock.timeout(max(through, beside, self._drained + in_stage - start))
        self._end_steps(1, start)
        self._drained = self._clock.now + in_stage * max(max(chunks.tokens) / budget - 1, 0.0)
        self._advance(1 if piggybacked_decodes else self._paused.steps_after(unpaused))
        ends = [self._clock.now + in_stage * max(tokens / budget - 1, 0.0) for _, tokens in completed]
        is_last = not (self._waiting or running.admitted > len(completed)) and math.isinf(self._intake.steps_left)
        if is_last and max(ends, default=0.0) > self._clock.now:
            # With nothing else to do, the replica waits for the last chunk to leave the pipeline.
            yield self._clock.timeout(max(ends) - self._clock.now)
        for (sequence, _), end in zip(completed, ends, strict=True):
            self._begin(sequence, end)

    def _advance(self, steps: int) -> None:
        for sequence in self._running.advance(steps):
            self._finish(sequence.request)

    def _begin(self, sequence: Sequence, time: float) -> None:
        request = sequence.request
        if request.first_token is None:
            request.first_token = time
        if request.stepped < request.steps:
            self._running.start(sequence)
        else:
            self._running.release(sequence)
            self._finish(request)

    def _finish(self, request: Request) -> None:
        self.load -= 1
        self._cluster.finish(request)

    def _budget(self) -> int:
        """The prefill token budget of one DP attention rank in one micro-batch."""
        machine = self._machine
        piggybacked_decodes = len(self._running) / machine.ranks / machine.stages if machine.mixes_prefill else 0
        return max(int(machine.chunk - piggybacked_decodes * machine.queries), 1)

    def _schedule_prefills(self, budget: int) -> tuple[PrefillChunks, list[tuple[Sequence, int]]]:
        """The step's prefill chunks, and each prompt that they complete, with its rank's tokens up to its last."""
        chunks, completed, whole = PrefillChunks(self._machine), [], budget * self._machine.stages
        partial, self._prefilling = sorted(self._prefilling, key=lambda it: it.precedence, reverse=True), []
        for_new = 0 if self._is_holding else whole
        while sequence := partial.pop() if partial else self._admit(chunks, for_new):
            if sequence.position == sequence.prompt:  # Its KV cache came from the prefill pool.
                self._begin(sequence, self._clock.now)
            elif chunks.add(sequence, whole):
                completed.append((sequence, chunks.tokens[sequence.rank]))
            else:
                self._prefilling.append(sequence)
        return chunks, completed

    def _admit(self, chunks: PrefillChunks, budget: int) -> Sequence | None:
        has_preempted = self._running and self._running.step == self._preempted_in  # That room is for this step.
        return self._placement.admit(chunks, budget) if self._waiting and self._has_slot and not has_preempted else None

    def _make_room(self) -> float:
        """Preempt until the next step fits. It gives the number of steps that then fit in the KV cache."""
        running, least = self._running, math.inf
        for index, rank in enumerate(running.ranks if not self._machine.reserves_output else ()):
            while (steps := running.steps_with_room(rank)) < 1:
                self._preempt(running.preemption_victim(index))
            least = min(least, steps)
        return least

    def _preempt(self, sequence: Sequence) -> None:
        request = sequence.request
        self._running.release(sequence)
        if sequence in self._prefilling:
            self._prefilling.remove(sequence)
        self._held.discard(sequence)
        request.preemptions += 1
        self._preempted_in = self._running.step
        generated = request.stepped * (request.output - 1) // max(request.steps, 1)
        again = Sequence(request, request.cached, request.input + generated, sequence.precedence)
        self._waiting.add(again, sequence.rank)
