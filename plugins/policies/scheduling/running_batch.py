"""A replica's running sequences and KV cache. They share a step count, so many steps simulate as fast as one."""

import heapq
import math
from collections.abc import Iterator

import attrs

from infer.plugin import Machine
from infer.plugins.policies.scheduling.sequences import Sequence


@attrs.define
class Rank:
    """A DP attention rank. Its context tokens and KV cache bytes are linear in the replica's step count."""

    admitted: int = 0
    decoding: int = 0
    paused: int = 0
    """The steps in which other ranks' sequences decoded, and its own did not."""
    context: float = 0.0
    context_growth: float = 0.0
    cache: float = 0.0
    cache_growth: float = 0.0
    to_grow: float = 0.0
    """The bytes that its replies still lack. It falls by `cache_growth` a step."""

    def pause(self) -> None:
        """Sit out the replica's next step."""
        self.paused += 1
        self.context -= self.context_growth
        self.cache -= self.cache_growth
        self.to_grow += self.cache_growth


@attrs.frozen
class _Decode:
    first_step: int
    last_step: int
    """Both count the steps of its own rank: the replica's, less those that the rank has `paused`."""
    gain: float
    growth: float
    """KV cache bytes a step: the mean over its output, where a sliding window fills on the way."""


class RunningBatch:
    def __init__(self, machine: Machine, replica: int) -> None:
        self.machine, self.ranks = machine, [Rank() for _ in range(machine.ranks)]
        self._caches = machine.caches_of(replica)
        self.step = 0
        self._decodes: dict[Sequence, _Decode] = {}
        self._allocated: dict[Sequence, float] = {}
        self._lacking: dict[Sequence, float] = {}
        self._ends: list[tuple[int, int, int, Sequence, _Decode]] = []
        self._started = 0

    def __len__(self) -> int:
        return len(self._decodes)

    @property
    def admitted(self) -> int:
        return len(self._allocated)

    def kv_bytes(self, sequence: Sequence) -> float:
        request = sequence.request
        return self.machine.cache_bytes(
            request.input + request.output if self.machine.reserves_output else sequence.prompt
        )

    def shared(self, sequence: Sequence, rank: int) -> float:
        """The part of its `kv_bytes` that a rank's running sequences hold already."""
        return self._caches[rank].shared(sequence.request.segments) if self._caches else 0.0

    def claim(self, sequence: Sequence) -> float:
        """The room that its admission asks for: its `kv_bytes`, and a reserve for its reply."""
        need, reserve = self.kv_bytes(sequence), self.machine.output_reserve
        return need + reserve * (self._final_bytes(sequence) - need) if reserve else need

    def has_room(self, rank: Rank, need: float) -> bool:
        """Whether `need` more bytes fit after the next step. A sole request always fits: longer ones are refused."""
        return need <= self._unclaimed(rank) or not rank.admitted

    def admit(self, sequence: Sequence) -> None:
        rank, need = self.ranks[sequence.rank], self.kv_bytes(sequence)
        if self._caches:
            self._evict(sequence.rank)
            rank.cache -= self.shared(sequence, sequence.rank)
            sequence.reuse(self._caches[sequence.rank])
        rank.admitted += 1
        rank.cache += need
        self._allocated[sequence], self._lacking[sequence] = need, max(self._final_bytes(sequence) - need, 0.0)
        rank.to_grow += self._lacking[sequence]

    def start(self, sequence: Sequence) -> None:
        """Start to decode a sequence that is prefilled and has steps left."""
        request = sequence.request
        left = request.steps - request.stepped
        growth, first = self._lacking[sequence] / left, self.step - self.ranks[sequence.rank].paused
        decode = self._decodes[sequence] = _Decode(first, first + left, (request.output - 1) / request.steps, growth)
        self._count(sequence, decode, 1)
        self._started += 1
        heapq.heappush(self._ends, (self.step + left, request.number, self._started, sequence, decode))

    def release(self, sequence: Sequence) -> None:
        rank, request = self.ranks[sequence.rank], sequence.request
        if self._caches:
            self._evict(sequence.rank)
        if decode := self._decodes.pop(sequence, None):
            request.stepped += self.step - rank.paused - decode.first_step
            self._count(sequence, decode, -1)
            sequence.position = request.input + 1 + round(request.stepped * decode.gain)
        if self._caches:
            rank.cache += self._caches[sequence.rank].release(request.segments, sequence.position)
        rank.cache -= self._allocated.pop(sequence)
        rank.to_grow -= self._lacking.pop(sequence)
        rank.admitted -= 1
        if not rank.admitted:
            self.ranks[sequence.rank] = Rank()  # Without the rounding errors of its sums.

    def advance(self, steps: int) -> Iterator[Sequence]:
        """Run that many decode steps, and release and yield the sequences that finish."""
        self.step += steps
        while self._decodes and self.steps_to_a_finish() <= 0:
            sequence = heapq.heappop(self._ends)[3]
            self.release(sequence)
            yield sequence

    def steps_to_a_finish(self) -> int:
        while True:
            end, number, started, sequence, decode = self._ends[0]
            if self._decodes.get(sequence) is not decode:  # It was preempted.
                heapq.heappop(self._ends)
            elif end < (later := decode.last_step + self.ranks[sequence.rank].paused):
                heapq.heapreplace(self._ends, (later, number, started, sequence, decode))
            else:
                return end - self.step

    def steps_with_room(self, rank: Rank) -> float:
        if rank.cache_growth < 1e-3 or rank.admitted == 1:
            return math.inf
        return (self.machine.cache_room - rank.cache) // rank.cache_growth - self.step

    def preemption_victim(self, rank: int) -> Sequence:
        return max((sequence for sequence in self._allocated if sequence.rank == rank), key=lambda it: it.precedence)

    def context(self, steps: float = 1) -> float:
        """The fullest rank's context over the next steps, for each sequence of an evenly loaded rank."""
        middle = self.step + (steps - 1) / 2
        fullest = max([rank.context + rank.context_growth * middle for rank in self.ranks])
        return fullest / max(len(self._decodes) / len(self.ranks), 1.0)

    def _final_bytes(self, sequence: Sequence) -> float:
        return self.machine.cache_bytes(sequence.request.input + sequence.request.output)

    def _unclaimed(self, rank: Rank) -> float:
        """The KV cache that is neither used nor reserved after the next step."""
        grown = rank.cache_growth * (self.step + 1)
        return self.machine.cache_room - rank.cache - grown - self.machine.output_reserve * (rank.to_grow - grown)

    def _evict(self, index: int) -> None:
        """Running sequences only grow between releases, so it is enough to evict before a release or a lookup."""
        rank = self.ranks[index]
        self._caches[index].evict(rank.cache + rank.cache_growth * self.step)

    def _count(self, sequence: Sequence, decode: _Decode, sign: int) -> None:
        rank = self.ranks[sequence.rank]
        first_step = decode.first_step + rank.paused
        rank.decoding += sign
        rank.context += sign * (sequence.prompt + 1 - decode.gain * first_step)
        rank.context_growth += sign * decode.gain
        rank.cache -= sign * decode.growth * first_step
        rank.to_grow += sign * decode.growth * first_step
        rank.cache_growth += sign * decode.growth
