"""From where descent ended to the best point nearby, on the exact model.

An optimum sits on a constraint, so a layout is judged only once its line is solved. The best layouts, and the best of
each outline, then have their neighbours solved, until none is new or the budget is spent.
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

_LEADERS = 12
_OUTLINES = 8
_ALL = _LEADERS + _OUTLINES
_COARSE, _FINE = 4, 32
_WIDENING = ((1, 4, _COARSE), (1, _ALL, _COARSE), (2, 2, _COARSE), (1, 3, _FINE), (2, _ALL, _COARSE), (3, 3, _COARSE))
"""How many knobs change at once, around how many of the leaders, and the cells of the grid on each line.

Each is tried once those before it are spent. The fine grid finds a second stretch of a line that is feasible.
"""
_TWO_DIPS = ((1, _ALL, _FINE),)
"""Added where lines turn out to have more than one dip."""
_BRIEF = ((1, 4, _COARSE), (2, 2, _COARSE))
_AT_ONCE = 400
_LINE_COST = 12
_SCANNED = 256


@attrs.define(eq=False)
class Polish:
    archive: Archive
    goal: Goal
    is_thorough: bool = True
    _solved: dict[bytes, int] = attrs.field(factory=dict, init=False)
    """The finest grid that each line has had."""
    _expanded: set[tuple[int, int, bytes]] = attrs.field(factory=set, init=False)
    _steady: Indices | None = attrs.field(default=None, init=False)
    """The requirements that the line does not move, such as one on chips. One point shows that a layout breaks them."""

    def run(self, points: Floats, budget: int) -> None:
        """From those points and the best so far. It spends about `budget` evaluations at most."""
        end = self.archive.evaluations + budget
        self.archive.scored(points)
        leaders = self._leaders()
        self._solve(np.vstack([leaders["at"], points]), self._rival(leaders))
        while (room := end - budget // 8 - self.archive.evaluations) > _LINE_COST + _FINE:
            leaders = self._leaders()
            candidates = next(self._candidates(leaders["at"], room), None)
            if candidates is None:
                break
            self._solve(candidates[0], self._rival(leaders), candidates[1])
        self._finish(end)

    def _leaders(self) -> Scores:
        space, scores = self.archive.space, self.archive.scores
        layouts = self.goal.best(scores, len(scores), space.layout)
        return layouts[
            np.union1d(np.arange(len(layouts))[:_LEADERS], firsts(layouts["at"][:, space.outline])[:_OUTLINES])
        ]

    def _solve(self, points: Floats, rival: float, cells: int = _COARSE) -> None:
        points = self._unsolved(points, cells)
        self._solved |= dict.fromkeys(self._keys(points), cells)
        scores, line = self.archive.scored(points), self.archive.space.line
        if line is None:
            return
        scores = scores[~scores["broken"]]
        if self._steady is None and len(scores):
            self._steady = line_search.steady(self.archive, scores["at"], line)
        if rival < math.inf and self._steady is not None:
            scores = scores[self.goal.holds(scores)[:, self._steady].all(axis=1)]
        line_search.bisect(self.archive, self.goal, scores["at"], line, rival, cells)

    def _candidates(self, leaders: Floats, room: int) -> Iterator[tuple[Floats, int]]:
        space = self.archive.space
        for changed, count, cells in self._widening(leaders):
            found = [leaders]
            for leader, key in zip(leaders[:count], self._keys(leaders), strict=False):
                if (changed, cells, key) not in self._expanded and sum(map(len, found)) < _AT_ONCE:
                    self._expanded.add((changed, cells, key))
                    near = (
                        neighbours.singles(space, leader)
                        if changed == 1
                        else neighbours.together(space, leader, changed)
                    )
                    found.append(self._unsolved(near, cells))
            if len(found) > 1:
                yield self._unsolved(np.vstack(found), cells)[: room // (_LINE_COST + cells)], cells

    def _widening(self, leaders: Floats) -> Iterator[tuple[int, int, int]]:
        line = self.archive.space.line
        yield from _WIDENING if self.is_thorough else _BRIEF
        if (
            self.is_thorough
            and line is not None
            and line_search.have_two_dips(self.archive, self.goal, leaders, line, _FINE)
        ):
            yield from _TWO_DIPS

    def _rival(self, leaders: Scores) -> float:
        """What a layout must beat to be of use. Until some point is feasible, any layout may show the way."""
        values = self.goal.value(leaders)[self.goal.miss(leaders) == 0]
        return float(values[:_LEADERS].max()) if len(values) else math.inf

    def _finish(self, end: int) -> None:
        """Solve the leaders whose lines were given up, since they are the runners-up. Then scan the best lines."""
        space = self.archive.space
        if self.is_thorough and space.line is not None:
            line_search.bisect(self.archive, self.goal, self._leaders()["at"], space.line)
        leaders = self._leaders()["at"]
        long = [index for index in space.ordered if index == space.line or space.knobs[index].last >= SHORT]
        parts = ((leaders[:1], _SCANNED), (leaders[1 : _LEADERS if self.is_thorough else 1], _SCANNED // 8))
        points = [line_search.scanned(space, part, index, most) for part, most in parts for index in long]
        self.archive.scored(np.vstack([leaders, *points])[: max(end - self.archive.evaluations, 1)])

    def _unsolved(self, points: Floats, cells: int) -> Floats:
        points = self.archive.space.rounded(points)
        rows = {key: row for row, key in reversed(list(enumerate(self._keys(points))))}
        return points[sorted(row for key, row in rows.items() if self._solved.get(key, 0) < cells)]

    def _keys(self, points: Floats) -> list[bytes]:
        others = [index for index in range(points.shape[1]) if index != self.archive.space.line]
        keys: list[bytes] = row_keys(points[:, others]).tolist()
        return keys
