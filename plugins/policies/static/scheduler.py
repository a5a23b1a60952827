"""Static batching: a batch fills, runs to its end, and only then the next starts."""

import math
from collections import deque
from collections.abc import Callable

from infer.plugin import Cluster, Request
from infer.plugins.policies.scheduling.sequences import PrefillChunks, Process, Sequence, WaitingQueue


def static(cluster: Cluster) -> Callable[[Request], None]:
    replicas = [_Replica(cluster, index) for index in range(cluster.machines[0].replicas)]
    return lambda request: replicas[request.replica].submit(request)


class _Replica:
    def __init__(self, cluster: Cluster, index: int) -> None:
        self._cluster, self._clock, self._machine = cluster, cluster.clock, cluster.machines[0]
        self._index, self._cap, self._timeout = index, round(cluster.settings["batch"]), cluster.settings["timeout"]
        self._waiting, self._caches = WaitingQueue(), self._machine.caches_of(index)
        self._since: dict[Request, float] = {}
        self._enough = self._clock.event()
        self._clock.process(self._run())

    @property
    def _size(self) -> int:
        """Without a timeout, fewer clients than the batch would wait for ever."""
        clients = self._cluster.clients[self._index]
        return min(self._cap, clients) if clients and math.isinf(self._timeout) else self._cap

    def submit(self, request: Request) -> None:
        self._waiting.add(Sequence.new(request))
        self._since[request] = self._clock.now
        if (len(self._waiting) == 1 or len(self._waiting) >= self._size) and not self._enough.triggered:
            self._enough.succeed()

    def _run(self) -> Process:
        while True:
            yield from self._fill()
            batch = self._batch()
            yield self._clock.timeout(self._prefill_time(batch))
            yield from self._decode([sequence.request for sequence in batch])
            for sequence in batch if self._caches else ():
                self._caches[sequence.rank].release(
                    sequence.request.segments, sequence.prompt + sequence.request.output
                )

    def _fill(self) -> Process:
        if not self._waiting:
            self._enough = self._clock.event()
            yield self._enough
        if len(self._waiting) < self._size:
            self._enough = self._clock.event()
            left = max(next(iter(self._since.values())) + self._timeout - self._clock.now, 0.0)
            yield self._enough | (self._cluster.stalled if math.isinf(left) else self._clock.timeout(left))

    def _batch(self) -> list[Sequence]:
        """It closes early where the next request's whole length has no room in the KV cache."""
        machine, batch = self._machine, list[Sequence]()
        used = [0.0] * machine.ranks
        while self._waiting and len(batch) < self._cap:
            request = self._waiting.first.request
            rank = len(batch) % machine.ranks if request.rank is None else request.rank
            used[rank] += machine.cache_bytes(request.input + request.output)
            used[rank] -= self._caches[rank].shared(request.segments) if self._caches else 0.0
            if batch and used[rank] > machine.cache_room * (1 + 1e-6):
                break
            batch.append(self._waiting.take())
            batch[-1].rank = rank
            if self._caches:
                batch[-1].reuse(self._caches[rank])
                self._caches[rank].evict(used[rank])
            del self._since[request]
        return batch

    def _prefill_time(self, batch: list[Sequence]) -> float:
        """Chunks follow one another through the pipeline stages."""
        machine, times = self._machine, []
        ranks = [deque(sequence for sequence in batch if sequence.rank == rank) for rank in range(machine.ranks)]
        while any(ranks):
            chunks = PrefillChunks(machine)
            for prompts in ranks:
                while prompts and chunks.add(prompts[0], machine.chunk):
                    prompts.popleft()
            times.append(chunks.time(machine.chunk))
        return max(times) + (sum(times) - max(times)) * machine.stage_share

    def _decode(self, batch: list[Request]) -> Process:
        """Finished sequences stay in the batch as padding."""
        ranks, step = self._machine.ranks, 0
        fullest = max(sum(request.input for request in batch[rank::ranks]) for rank in range(ranks))
        prompt = fullest / max(len(batch) / ranks, 1)
        gain = sum(request.output - 1 for request in batch) / max(sum(request.steps for request in batch), 1)
        for request in batch:
            request.first_token = self._clock.now
        for request in sorted(batch, key=lambda request: request.steps):
            if request.steps > step:
                context = prompt + gain * (step + request.steps + 1) / 2
                yield self._clock.timeout((request.steps - step) * self._machine.times.plain(len(batch), context))
            request.stepped = step = request.steps
            self._cluster.finish(request)
