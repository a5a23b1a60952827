"""Variable neighbourhood search on the exact model, from the points at which descent ended.

An optimum lies on a constraint, so a layout is compared only after a line search on its line knob (see `Space`). The
elite (the best layouts, and the best of each topology) then have their neighbours searched, until none is new or the
budget is spent.
"""

import math
from collections.abc import Iterator

import attrs
import numpy as np

from infer.compiler.search import line_search, neighbours
from infer.compiler.search.archive import Archive
from infer.compiler.search.goals import Goal
from infer.compiler.search.problem import Scores
from infer.compiler.search.space import SHORT, Floats, Indices, firsts, row_keys

# The sizes and the order of the neighbourhoods are tuned on benchmarks/search.py.
_ELITE = 12
_TOPOLOGIES = 8
_ALL = _ELITE + _TOPOLOGIES
_COARSE, _FINE = 4, 32
_NEIGHBOURHOODS = (
    (1, 4, _COARSE),
    (1, _ALL, _COARSE),
    (2, 2, _COARSE),
    (1, 3, _FINE),
    (2, _ALL, _COARSE),
    (3, 3, _COARSE),
)
"""Each neighbourhood: the knobs changed at once, the elite points expanded, and the grid cells of each line search.

Each is tried once those before it are exhausted. The fine grid finds a second feasible interval on a line.
"""
_MULTIMODAL = ((1, _ALL, _FINE),)
"""Added where lines turn out to have several local minima."""
_BRIEF = ((1, 4, _COARSE), (2, 2, _COARSE))
_AT_ONCE = 400  # Candidates in one batch.
_LINE_COST = 12  # Evaluations in a typical line search, beyond its grid.
_SCANNED = 256  # Points in the final scan of a line.


@attrs.define(eq=False)
class LocalSearch:
    archive: Archive
    goal: Goal
    is_thorough: bool = True
    _solved: dict[bytes, int] = attrs.field(factory=dict, init=False)
    """The finest grid that each line has had."""
    _expanded: set[tuple[int, int, bytes]] = attrs.field(factory=set, init=False)
    _constant: Indices | None = attrs.field(default=None, init=False)
    """The constraints that the line knob cannot affect, such as a cap on chips. One point shows a violation."""

    def run(self, points: Floats, budget: int) -> None:
        """Search from those points and the best so far, in about `budget` evaluations at most."""
        end = self.archive.evaluations + budget
        self.archive.scored(points)
        elite = self._elite()
        self._solve(np.vstack([elite["at"], points]), self._cutoff(elite))
        while (room := end - budget // 8 - self.archive.evaluations) > _LINE_COST + _FINE:
            elite = self._elite()
            candidates = next(self._candidates(elite["at"], room), None)
            if candidates is None:
                break
            self._solve(candidates[0], self._cutoff(elite), candidates[1])
        self._finish(end)

    def _elite(self) -> Scores:
        space, scores = self.archive.space, self.archive.scores
        layouts = self.goal.best(scores, len(scores), space.layout)
        return layouts[
            np.union1d(np.arange(len(layouts))[:_ELITE], firsts(layouts["at"][:, space.topology])[:_TOPOLOGIES])
        ]

    def _solve(self, points: Floats, cutoff: float, cells: int = _COARSE) -> None:
        points = self._unsolved(points, cells)
        self._solved |= dict.fromkeys(self._keys(points), cells)
        scores, line = self.archive.scored(points), self.archive.space.line
        if line is None:
            return
        scores = scores[~scores["invalid"]]
        if self._constant is None and len(scores):
            self._constant = line_search.constant_constraints(self.archive, scores["at"], line)
        if cutoff < math.inf and self._constant is not None:
            scores = scores[self.goal.holds(scores)[:, self._constant].all(axis=1)]
        line_search.bisect(self.archive, self.goal, scores["at"], line, cutoff, cells)

    def _candidates(self, elite: Floats, room: int) -> Iterator[tuple[Floats, int]]:
        space = self.archive.space
        for changed, count, cells in self._neighbourhoods(elite):
            found = [elite]
            for point, key in zip(elite[:count], self._keys(elite), strict=False):
                if (changed, cells, key) not in self._expanded and sum(map(len, found)) < _AT_ONCE:
                    self._expanded.add((changed, cells, key))
                    near = (
                        neighbours.singles(space, point) if changed == 1 else neighbours.together(space, point, changed)
                    )
                    found.append(self._unsolved(near, cells))
            if len(found) > 1:
                yield self._unsolved(np.vstack(found), cells)[: room // (_LINE_COST + cells)], cells

    def _neighbourhoods(self, elite: Floats) -> Iterator[tuple[int, int, int]]:
        line = self.archive.space.line
        yield from _NEIGHBOURHOODS if self.is_thorough else _BRIEF
        if (
            self.is_thorough
            and line is not None
            and line_search.is_multimodal(self.archive, self.goal, elite, line, _FINE)
        ):
            yield from _MULTIMODAL

    def _cutoff(self, elite: Scores) -> float:
        """The objective that a layout must beat to join the elite. Infinite until some point is feasible."""
        values = self.goal.value(elite)[self.goal.violation(elite) == 0]
        return float(values[:_ELITE].max()) if len(values) else math.inf

    def _finish(self, end: int) -> None:
        """Finish the elite's pruned line searches, since they are the runners-up. Then scan the best lines."""
        space = self.archive.space
        if self.is_thorough and space.line is not None:
            line_search.bisect(self.archive, self.goal, self._elite()["at"], space.line)
        elite = self._elite()["at"]
        long = [index for index in space.ordered if index == space.line or space.knobs[index].last >= SHORT]
        parts = ((elite[:1], _SCANNED), (elite[1 : _ELITE if self.is_thorough else 1], _SCANNED // 8))
        points = [line_search.scanned(space, part, index, most) for part, most in parts for index in long]
        self.archive.scored(np.vstack([elite, *points])[: max(end - self.archive.evaluations, 1)])

    def _unsolved(self, points: Floats, cells: int) -> Floats:
        points = self.archive.space.rounded(points)
        rows = {key: row for row, key in reversed(list(enumerate(self._keys(points))))}
        return points[sorted(row for key, row in rows.items() if self._solved.get(key, 0) < cells)]

    def _keys(self, points: Floats) -> list[bytes]:
        others = [index for index in range(points.shape[1]) if index != self.archive.space.line]
        keys: list[bytes] = row_keys(points[:, others]).tolist()
        return keys
