"""DP attention ranks step together, so an engine delays a prefill until the other ranks have a prompt too.

TensorRT-LLM's `attention_dp_config` and SGLang's prefill delayer both do, for a limited number of steps. A request has
its rank from the start, so one rank may hold several prompts while it waits for another's first.
"""

import bisect
import math
from collections.abc import Iterator

from infer.plugin import Machine
from infer.plugins.policies.scheduling.sequences import Sequence


class HeldPrompts:
    """Those that have a slot and KV cache, and have not begun their prefill."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._limit = machine, round(machine.hold_steps)
        self.is_on = machine.ranks > 1 and machine.rank_alignment * self._limit > 0
        self._by_rank: dict[int, list[Sequence]] = {}
        self._waited = 0
        self._carry = 0.5
        """Ranks come whole, so the fraction of one that a group lacked is added to the next."""

    @property
    def steps_left(self) -> float:
        return self._limit - self._waited if self._by_rank else math.inf

    def add(self, sequence: Sequence) -> None:
        bisect.insort(self._by_rank.setdefault(sequence.rank, []), sequence, key=lambda it: it.precedence)

    def discard(self, sequence: Sequence) -> None:
        if sequence in (held := self._by_rank.get(sequence.rank, [])):
            held.remove(sequence)
            if not held:
                del self._by_rank[sequence.rank]

    def advance(self, steps: int) -> None:
        self._waited = self._waited + steps if self._by_rank else 0

    def release(self, budget: int, requests: int, is_decoding: bool) -> Iterator[Sequence]:
        """The prompts that may now begin, of the replica's `requests`. Without decodes there is no reason to wait."""
        machine = self._machine
        while self._by_rank:
            wanted = 1 + machine.rank_alignment * (min(machine.ranks, requests) - 1) + self._carry
            if is_decoding and len(self._by_rank) < math.floor(wanted) and self.steps_left > 0:
                return
            self._waited, self._carry = 0, wanted % 1
            for sequence in [each for held in self._by_rank.values() for each in _fitting(held, budget)]:
                self.discard(sequence)
                yield sequence


def _fitting(held: list[Sequence], budget: int) -> Iterator[Sequence]:
    """A rank's first prompt, and those behind it that fit whole in the same step. The rest wait for the next group."""
    for sequence in held:
        budget -= sequence.prompt - sequence.position
        if budget < 0 and sequence is not held[0]:
            return
        yield sequence
