"""Prefill replicas take from one queue, or from a router, and send each KV cache to the least loaded decode replica."""

import heapq
from collections import deque
from collections.abc import Callable

import attrs
import simpy

from infer.plugin import Cluster, Request
from infer.plugins.policies.continuous.scheduler import Scheduler
from infer.plugins.policies.scheduling.rank_queues import RankQueues
from infer.plugins.policies.scheduling.sequences import PrefillChunks, Process, Sequence, micro_batch


def disaggregated(cluster: Cluster) -> Callable[[Request], None]:
    return _Pools(cluster).submit


@attrs.define
class _Queue:
    waiting: RankQueues
    idle: deque[simpy.Event] = attrs.field(factory=deque)
    """The replicas that wait for work from it."""
    woken: int = 0
    """Those that have been given some in this instant, and have yet to take it."""


class _Pools:
    def __init__(self, cluster: Cluster) -> None:
        self._clock, self._settings, self._prefilled = cluster.clock, cluster.settings, cluster.prefilled
        decoder, self._prefiller = cluster.machines
        self._decoders = [Scheduler(cluster, decoder, replica) for replica in range(decoder.replicas)]
        queues = self._prefiller.replicas if self._prefilled else 1
        self._queues = [_Queue(RankQueues(self._prefiller.ranks)) for _ in range(queues)]
        self._links_free = [0.0] * max(round(self._settings["links"]), 1)
        for replica in range(self._prefiller.replicas):
            self._clock.process(self._prefill(replica))

    def submit(self, request: Request) -> None:
        queue = self._queues[request.replica % len(self._queues)]
        queue.waiting.add(Sequence.new(request), request.rank)
        if queue.idle:
            queue.idle.popleft().succeed()
            queue.woken += 1

    def _prefill(self, replica: int) -> Process:
        """One prefill replica. Its first pipeline stage takes the next step as soon as it has passed one on."""
        machine, partial, last_end = self._prefiller, list[Sequence](), 0.0
        queue, caches = self._queues[replica % len(self._queues)], machine.caches_of(replica)
        waiting = queue.waiting
        while True:
            while not (partial or waiting):
                queue.idle.append(self._clock.event())
                yield queue.idle[-1]
                queue.woken -= 1
            # Prompts that come at once are spread over the idle replicas, as a router would.
            for_others = len(waiting) * queue.woken // (queue.woken + 1)
            chunks, scheduled = PrefillChunks(machine), partial
            kv_bytes, budget = [0.0] * machine.ranks, self._budget(replica, partial, waiting)
            for sequence in scheduled:
                chunks.add(sequence, budget)
                kv_bytes[sequence.rank] += machine.cache_bytes(sequence.prompt)
            while len(waiting) > for_others and (admitted := self._admit(replica, waiting, chunks, kv_bytes, budget)):
                scheduled.append(admitted)
            duration = chunks.time(budget)
            last_end = max(self._clock.now + duration, last_end + duration * machine.stage_share)
            partial = [sequence for sequence in scheduled if sequence.position < sequence.prompt]
            if done := [sequence for sequence in scheduled if sequence.position == sequence.prompt]:
                self._after(last_end - self._clock.now, self._send, done)
            yield self._clock.timeout(duration * machine.stage_share)
            for sequence in done if caches else ():
                caches[sequence.rank].release(sequence.request.segments, sequence.prompt)

    def _budget(self, replica: int, partial: list[Sequence], waiting: RankQueues) -> int:
        """A rank's tokens in the next step. Waiting prompts count as the first of them, and are shared out evenly."""
        machine = self._prefiller
        if machine.stages == 1:
            return machine.chunk
        left, first = [sequence.prompt - sequence.position for sequence in partial], 0
        for sequence, _ in waiting.heads()[:1]:
            hits = (cache.hit(sequence.request.segments) for cache in machine.caches_of(replica))
            first = sequence.prompt - max(hits, default=sequence.position)
        queued = first * len(waiting) * len(self._queues) / machine.replicas
        return micro_batch(machine, machine.chunk, max((sum(left) + queued) / machine.ranks, first, *left))

    def _admit(
        self, replica: int, waiting: RankQueues, chunks: PrefillChunks, kv_bytes: list[float], budget: int
    ) -> Sequence | None:
        """Add the head of a queue to the step's `chunks`, if its rank has the token budget and the KV cache for it."""
        machine, caches = self._prefiller, self._prefiller.caches_of(replica)
        for sequence, queue in waiting.heads():
            rank = chunks.tokens.index(min(chunks.tokens)) if queue is None else queue
            need = machine.cache_bytes(sequence.prompt)
            need -= caches[rank].shared(sequence.request.segments) if caches else 0.0
            is_full = kv_bytes[rank] and kv_bytes[rank] + need > machine.cache_room / machine.stages
            if is_full or chunks.tokens[rank] >= budget:
                continue
            waiting.take(queue).rank = rank
            kv_bytes[rank] += need
            if caches:
                sequence.reuse(caches[rank])
                caches[rank].evict(kv_bytes[rank])
            chunks.add(sequence, budget)
            return sequence
        return None

    def _send(self, sequences: list[Sequence]) -> None:
        """Each KV cache takes the first free link, for `send_time` for every `size` bytes."""
        settings, now = self._settings, self._clock.now
        for sequence in sequences:
            if self._prefilled:
                self._prefilled(sequence.request)
            sending = settings["send_time"] * self._prefiller.cache_bytes(sequence.prompt) / settings["size"]
            end = max(self._links_free[0], now) + sending
            heapq.heapreplace(self._links_free, end)
            self._after(end - now + settings["latency"], self._deliver, [sequence])

    def _deliver(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            min(self._decoders, key=lambda decoder: decoder.load).submit(sequence)

    def _after(self, delay: float, action: Callable[[list[Sequence]], None], sequences: list[Sequence]) -> None:
        self._clock.timeout(delay).callbacks.append(lambda _: action(sequences))
