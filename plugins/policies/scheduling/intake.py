"""Requests that have reached a replica, but not yet its waiting queue."""

import math
from collections import deque
from collections.abc import Iterator

from infer.plugin import Machine
from infer.plugins.policies.scheduling.sequences import Sequence

_PERIOD = 50
"""Planned steps come whole, so a fraction of one is a whole one for that share of every this many steps."""
_REMEMBERED = 1000
"""The mean step is that of about the last this many."""


class Intake:
    """An engine that schedules ahead has planned its next `entry_steps` - 1/2 steps without a new request.

    Clients of a closed load send as a step ends, so their wait is counted in steps, which keeps them as far apart as
    they finished. Open arrivals wait for as many mean steps, which keeps the gaps that they came with.
    """

    def __init__(self, machine: Machine) -> None:
        self._planned, self._arrival_steps = max(machine.entry_steps - 0.5, 0.0), machine.arrival_steps
        self._due = deque[tuple[int, Sequence]]()
        self._step, self._free, self._mean_step = 0, 0.0, 0.0

    @property
    def planned_time(self) -> float:
        return self._planned * self._mean_step

    def add(self, sequence: Sequence, under_way: int, clients: int) -> None:
        """`under_way` steps have begun since the last `advance`.

        All of a replica's `clients`, if they send at once, come in over 1 + `arrival_steps` steps.
        """
        due: float = self._step + under_way
        if clients:
            due = max(due + int(self._planned + (due % _PERIOD + 0.5) / _PERIOD), self._free)
            self._free = due + (self._arrival_steps and (1 + self._arrival_steps) / clients)
        self._due.append((int(due), sequence))

    def advance(self, steps: int, time: float) -> None:
        self._step += steps
        if steps:
            self._mean_step += (time / steps - self._mean_step) * min(steps / min(self._step, _REMEMBERED), 1.0)

    @property
    def steps_left(self) -> float:
        """Until the next one is due."""
        return self._due[0][0] - self._step if self._due else math.inf

    def take(self, is_idle: bool) -> Iterator[Sequence]:
        """Those that are due. A replica with nothing to run has planned nothing, and takes the next at once."""
        if is_idle and self._due:
            self._step = max(self._step, self._due[0][0])
        while self._due and self._due[0][0] <= self._step:
            yield self._due.popleft()[1]
