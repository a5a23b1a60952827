"""Sequences, the waiting queue, and the prefill chunks of a step."""

import heapq
import math
from collections.abc import Generator
from typing import Any, TypeAlias

import attrs
import simpy

from infer.plugin import BlockCache, Machine, Request

Process: TypeAlias = Generator[simpy.Event, Any, None]


@attrs.define(eq=False)
class Sequence:
    """A request in a replica."""

    request: Request
    position: int
    """The tokens that it has in the KV cache (vLLM's `num_computed_tokens`)."""
    prompt: int
    """The tokens to prefill before it decodes. After a preemption they include its output so far."""
    precedence: tuple[bool, float, float, int]
    """The lowest is admitted first and preempted last: by class, then the policy's key, then arrival."""
    rank: int = 0
    """Its DP attention rank."""
    loading: float = 0.0
    """The time for which its first chunk waits, while its prefix comes from a slower tier."""

    @classmethod
    def new(cls, request: Request, key: float = 0.0) -> "Sequence":
        return cls(
            request, request.cached, request.input, (not request.is_priority, key, request.arrival, request.number)
        )

    def reuse(self, cache: BlockCache) -> None:
        """Take its blocks, and skip the prefill of those that are cached. The last token is always computed."""
        request, (hit, loading) = self.request, cache.acquire(self.request.segments)
        if self.position < self.prompt:
            self.position, self.loading = min(hit, self.prompt - 1), loading
            if not request.preemptions:
                request.cached = self.position


def micro_batch(machine: Machine, budget: int, backlog: float) -> int:
    """A micro-batch's prompt tokens: under the `budget` where a rank's `backlog` would leave stages idle."""
    return math.ceil(min(budget, max(machine.micro_batch_tokens, backlog / machine.stages)))


class WaitingQueue:
    def __init__(self) -> None:
        self._heap: list[tuple[tuple[float, ...], Sequence]] = []

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, sequence: Sequence) -> None:
        heapq.heappush(self._heap, (sequence.precedence, sequence))

    @property
    def first(self) -> Sequence:
        return self._heap[0][1]

    def take(self) -> Sequence:
        return heapq.heappop(self._heap)[1]


class PrefillChunks:
    """The prefill tokens of one step, on each DP attention rank."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.tokens = [0] * machine.ranks
        self.total = self._chunks = 0
        self._positions = 0.0
        self._loading: dict[int, float] = {}

    def add(self, sequence: Sequence, budget: int) -> bool:
        """Prefill as much of a prompt as its rank's token budget allows, and tell whether that completes it."""
        tokens = min(sequence.prompt - sequence.position, budget - self.tokens[sequence.rank])
        if tokens > 0:
            self.tokens[sequence.rank] += tokens
            self.total += tokens
            self._chunks += 1
            self._positions += tokens * (sequence.position + tokens / 2)
            sequence.position += tokens
            sequence.request.prefilled += tokens
            if sequence.loading:
                self._loading[sequence.rank] = self._loading.get(sequence.rank, 0.0) + sequence.loading
                sequence.loading = 0.0
        return sequence.position == sequence.prompt

    def time(self, budget: int, sequences: int = 0, context: float = 0.0) -> float:
        """The time of the fullest micro-batch through all stages, at the pace of the fullest rank."""
        fullest = max(self.tokens)
        prompts = self.total / fullest if self._machine.ranks > 1 else max(self._chunks * min(budget / fullest, 1), 1)
        return max(self._loading.values(), default=0.0) + self._machine.times.mixed(
            sequences, context, min(fullest, budget), prompts, self._positions / self.total
        )
