"""DP attention ranks step together, so an engine delays a prefill until other ranks have a prompt too.

TensorRT-LLM's `attention_dp_config` and SGLang's prefill delayer both do, for a limited number of steps.
"""

import math

from infer.plugin import Machine


class PrefillDelay:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._since: int | None = None
        self._carry = 0.5
        """Prompts come whole, so the fraction of one that a group lacked is added to the next."""

    def steps_left(self, step: int, ready: int, requests: int) -> int:
        """The decode steps that may still run before `ready` prompts are prefilled, of the replica's `requests`."""
        machine = self._machine
        wanted = 1 + machine.rank_alignment * (min(machine.ranks, requests) - 1) + self._carry
        self._since = step if self._since is None else self._since
        left = round(self._since + machine.hold_steps - step)
        if ready < math.floor(wanted) and left > 0:
            return left
        self._since, self._carry = None, wanted % 1
        return 0
