"""Which sequences still decode in a step with prompts, on an engine whose prefills go first.

SGLang keeps a running batch for each micro-batch of each DP attention rank, and a prompt displaces only its own. With
speculation the other ranks idle instead (`get_next_batch_to_run` in its scheduler).
"""

import math

from infer.plugin import Machine
from infer.plugins.policies.scheduling.running_batch import RunningBatch


class PausedDecodes:
    def __init__(self, machine: Machine, running: RunningBatch) -> None:
        self._machine, self._running = machine, running
        self._decoded = [0] * machine.ranks
        """Each rank's micro-batches that have decoded beside prefills, since all of its sequences last advanced."""

    def beside(self, tokens: list[int], budget: int) -> dict[int, int]:
        """The micro-batches that decode while the ranks prefill those `tokens`, for each rank that has any."""
        machine, ranks = self._machine, self._running.ranks
        filled = [math.ceil((own if machine.queries == 1 else max(tokens)) / budget) for own in tokens]
        free = ((index, machine.stages - own) for index, own in enumerate(filled))
        return {index: count for index, count in free if count and ranks[index].decoding}

    def steps_after(self, beside: dict[int, int]) -> int:
        """The steps by which the running batch then advances, 0 or 1. It pauses the ranks that take no part."""
        advancing = set()
        for index, count in beside.items():
            whole, self._decoded[index] = divmod(self._decoded[index] + count, self._machine.stages)
            if whole:
                advancing.add(index)
        for index, rank in enumerate(self._running.ranks if advancing else ()):
            if index not in advancing:
                rank.pause()
        return int(bool(advancing))
