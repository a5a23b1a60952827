"""Optimizes the continuous knobs of many layouts on the exact model, by descent.

Moving one knob at a time would stall at the first active constraint, where each such move is infeasible or worse.
"""

from collections.abc import Sequence

import attrs
import numpy as np

from infer.compiler.search import line_search, neighbours
from infer.compiler.search.archive import Archive
from infer.compiler.search.descent import Descent
from infer.compiler.search.goals import RUNNERS_UP, Elite, Goal
from infer.compiler.search.space import Floats, firsts, row_keys

# Tuned on seeds 0 to 5 of benchmarks/search_codesign.py.
_ROUGH, _NEAR, _EXACT = (1e-3, 9), (1e-4, 7), (1e-9, 16)  # The tolerance and the most steps.
_ROUNDS = 8
_LINE_ROUNDS = 3
_LINE_STEPS, _LINE_FACTORS = np.arange(-3, 4), np.array([0.8, 0.87, 0.93, 1.07, 1.15, 1.25])
_LADDER = np.geomspace(1e-9, 1, 64)
_CLIMBS = 16


@attrs.define(eq=False)
class Continuous:
    archive: Archive
    goals: Sequence[Goal]
    thorough: int
    """How many of the goals, from the first on, have the neighbours of their best layouts tried."""
    _ends: dict[Goal, dict[bytes, tuple[float, Floats]]] = attrs.field(factory=dict, init=False)
    """For each goal and layout, the merit and the end of a rough descent."""

    def run(self, points: Floats) -> None:
        self._explore(points)
        self._finish()
        self._climb()

    def _explore(self, points: Floats) -> None:
        """Descend roughly from those points and the best so far, and then from the neighbours of the best end."""
        archive, wanted = self.archive, {}
        points = archive.scored(points)["at"]
        for goal in self.goals:
            self._ends.setdefault(goal, {})
            best = Elite.of(goal, archive.space, archive.scores).scores["at"][: self._count(goal)]
            wanted[goal] = np.vstack([best, points if goal in self.goals[: self.thorough] else points[:0]])
        for _ in range(_ROUNDS):
            self._descend(wanted)
            wanted = {goal: self._near(goal, best[0]) for goal in self.goals if len(best := self._ranked(goal))}

    def _finish(self) -> None:
        """Descend on the exact model, with discrete knobs fixed: at many values of the line knob, then precisely."""
        starts = {goal: self._rounded(goal) for goal in self.goals}
        tried: set[tuple[Goal, bytes]] = set()
        for _ in range(_LINE_ROUNDS):
            self._descend_exactly(starts, _NEAR, tried)
            starts = {goal: self._along_line(self._best(goal)[:1]) for goal in self.goals[: self.thorough]}
        self._descend_exactly({goal: self._best(goal) for goal in self.goals}, _EXACT, set())

    def _descend_exactly(
        self, starts: dict[Goal, Floats], effort: tuple[float, int], tried: set[tuple[Goal, bytes]]
    ) -> None:
        """From each start whose discrete knobs have not been `tried` for its goal."""
        space = self.archive.space
        discrete = [index for index in range(len(space.knobs)) if index not in space.continuous]
        jobs = {(goal, point[discrete].tobytes()): point for goal, points in starts.items() for point in points}
        jobs = {key: point for key, point in jobs.items() if key not in tried}
        tried.update(jobs)
        if jobs:
            descent = Descent(space, self.archive.scored, space.continuous, *effort)
            descent.run(np.array(list(jobs.values())), [goal for goal, _ in jobs])

    def _best(self, goal: Goal) -> Floats:
        return np.asarray(goal.best(self.archive.scores, self._count(goal), self.archive.space.topology)["at"])

    def _along_line(self, points: Floats) -> Floats:
        """The smooth model hides the sawtooth of whole micro-batches and chunks, so its batch is only a start."""
        space = self.archive.space
        if space.line is None or space.line in space.continuous:
            return points
        knob, at = space.knobs[space.line], points[:, [space.line]]
        positions = np.hstack([at + _LINE_STEPS, knob.position(knob.value(at) * _LINE_FACTORS)])
        return space.rounded(line_search.along(points, space.line, positions))

    def _count(self, goal: Goal) -> int:
        return 1 + RUNNERS_UP if goal in self.goals[: self.thorough] else 1

    def _near(self, goal: Goal, point: Floats) -> Floats:
        """A neighbour counts even if it scores badly as it is: its continuous knobs suit another layout."""
        if goal in self.goals[: self.thorough]:
            return np.vstack([neighbours.together(self.archive.space, point, changed) for changed in (1, 2)])
        leaders = [self._ranked(leader)[:2] for leader in self.goals[: self.thorough]]
        return np.vstack([point, *leaders])

    def _descend(self, wanted: dict[Goal, Floats]) -> None:
        """From each new layout, on the smooth model. A discrete line knob, such as the batch size, moves too."""
        space = self.archive.space
        jobs = {
            (goal, key): point
            for goal, points in wanted.items()
            for key, point in reversed(list(zip(row_keys(points[:, space.layout]).tolist(), points, strict=True)))
            if key not in self._ends[goal]
        }
        if not jobs:
            return
        starts = np.array(list(jobs.values()))
        free = sorted({*space.continuous, *([] if space.line is None else [space.line])})
        merits, valid = np.full(len(jobs), np.inf), np.flatnonzero(~self.archive.scored(starts)["invalid"])
        if len(valid):
            goals = [goal for goal, _ in jobs]
            descent = Descent(space, self.archive.smoothed, free, *_ROUGH)
            starts[valid], merits[valid] = descent.run(starts[valid], [goals[row] for row in valid])
        for (goal, key), merit, end in zip(jobs, merits.tolist(), starts, strict=True):
            self._ends[goal][key] = merit, end

    def _ranked(self, goal: Goal) -> Floats:
        ends = sorted((end for end in self._ends[goal].values() if end[0] < np.inf), key=lambda end: end[0])
        return np.array([point for _, point in ends]).reshape(-1, len(self.archive.space.knobs))

    def _rounded(self, goal: Goal) -> Floats:
        """The best rough ends, as points of the space. There are many, since the exact model ranks them otherwise."""
        space, ranked, count = self.archive.space, self._ranked(goal), self._count(goal)
        points = np.vstack([ranked[: count**2], ranked[firsts(ranked[:, space.topology])[:count]]])
        if space.line is not None and space.line not in space.continuous:
            points = line_search.along(points, space.line, np.floor(points[:, [space.line]]) + np.arange(2))
        points = np.vstack([points, self._along_line(ranked[:count])])
        points = space.rounded(points)
        return points[firsts(points)]

    def _climb(self) -> None:
        """Move one knob at a time, by steps of every size. That finds the edge of a staircase, which has no slope."""
        archive, offsets = self.archive, np.concatenate([-_LADDER, _LADDER])
        for goal in self.goals[: max(self.thorough, 1)]:
            best = goal.best(archive.scores)
            for _ in range(_CLIMBS):
                at, before = best["at"], goal.merit(best)[0]
                moves = [line_search.along(at, index, at[:, [index]] + offsets) for index in archive.space.continuous]
                best = goal.best(archive.scored(np.vstack([at, *moves])))
                if before - goal.merit(best)[0] <= 1e-7 * abs(before):
                    break
