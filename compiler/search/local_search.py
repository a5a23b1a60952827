"""Variable neighbourhood search on the exact model, for several goals at once.

An optimum lies on a constraint, so a layout is compared only after a line search on its line knob (see `Space`). The
elite (the best layouts, and the best of each topology) then have their neighbours searched, until none is new or the
budget is spent. Each round makes one call of the model, which takes all lines and all goals a step further.
"""

import itertools
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.search import line_search, neighbours
from infer.compiler.search.archive import Archive
from infer.compiler.search.goals import Elite, Goal
from infer.compiler.search.line_search import Gaps
from infer.compiler.search.resharding import resharded
from infer.compiler.search.space import SHORT, Floats, Indices, row_keys

# The sizes and the order of the neighbourhoods are tuned on seeds 0 and 1 of benchmarks/search.py.
_COARSE, _FINE = 4, 32
_ALL = 20
_THOROUGH = ((1, 4, _COARSE), (1, _ALL, _COARSE), (2, 2, _COARSE), (1, 3, _FINE), (2, _ALL, _COARSE), (3, 3, _COARSE))
"""Each neighbourhood: the knobs changed at once, the elite points expanded, and the grid cells of each line search.

A round takes them in this order until it is full. The fine grid finds a second feasible interval on a line.
"""
_MULTIMODAL = ((1, _ALL, _FINE),)
"""Added where lines turn out to have several local minima."""
_BRIEF = ((1, 4, _COARSE), (2, 2, _COARSE))
_AFTER_RESHARDING = _THOROUGH[1]
"""Separate pools get other layouts before this one, so that the budget is not spent around a poor pair of them."""
_RESHARDED = 2  # The elite points that get them.
_SCANNED = (2048, 64)  # Points in the final scans through the best layout, and through each other.
_AT_ONCE = 1000  # The points of a round. They take about as long as calling the model at all.
_RESERVE = 1 / 8  # The share of the budget that is kept for finishing the lines that have been started.


@attrs.define(eq=False)
class LocalSearch:
    archive: Archive
    goals: Sequence[Goal]
    thorough: int = 1
    """How many of the goals, from the first on, get every neighbourhood."""
    _elites: list[Elite] = attrs.field(factory=list, init=False)
    _numbers: dict[bytes, int] = attrs.field(factory=dict, init=False)
    """The number of each line."""
    _lines: Indices = attrs.field(factory=lambda: np.zeros(0, np.int64), init=False)
    """The line of each point of the archive that has been taken in."""
    _cells: dict[int, int] = attrs.field(factory=dict, init=False)
    """The finest grid that each line has had."""
    _expanded: set[tuple[int, int, int]] = attrs.field(factory=set, init=False)
    _is_multimodal: bool = attrs.field(default=False, init=False)
    _is_varying: NDArray[np.bool_] | None = attrs.field(default=None, init=False)
    """Whether the line knob moves each constraint. If not, as with a cap on chips, one point tells."""

    def run(self, points: Floats, budget: int) -> None:
        """Search from those points and the best so far, in about `budget` evaluations at most."""
        archive, end = self.archive, self.archive.evaluations + budget
        self._elites = [Elite.of(goal, archive.space, archive.scores) for goal in self.goals]
        starts = self._new(np.vstack([points, *(elite.scores["at"] for elite in self._elites)]), _COARSE)
        batch, probes = np.vstack([starts, self._gridded(starts, _COARSE)]), starts[:0]
        while archive.evaluations < end and (len(batch) or self._widens()):
            archive.scored(batch[: end - archive.evaluations])
            cuts = self._take_in()
            work, fresh = [cuts, self._gridded(self._passing(probes), _COARSE)], [starts[:0]]
            busy = set(self._lines_of(np.vstack(work)))
            expansions = self._expansions(busy) if archive.evaluations < end - _RESERVE * budget else ()
            for near, is_probe in itertools.chain(expansions, self._scans(busy)):
                (fresh if is_probe else work).append(near)
                if sum(map(len, work)) + _COARSE * sum(map(len, fresh)) >= _AT_ONCE:
                    break
            batch, probes = np.vstack([*work, *fresh]), np.vstack(fresh)

    def _widens(self) -> bool:
        """Whether there is more to search, because the best lines turn out to have several local minima."""
        if self._is_multimodal or self.archive.space.line is None:
            return False
        for elite in self._elites[: self.thorough]:
            grids = self.archive.scored(self._gridded(elite.scores["at"], _FINE)).reshape(len(elite.scores), -1)
            self._is_multimodal |= line_search.is_multimodal(elite.goal, grids)
        return self._is_multimodal

    def _take_in(self) -> Floats:
        """Rank the points that are new in the archive, and give the next points of the line searches."""
        space, scores = self.archive.space, self.archive.scores
        new = scores[len(self._lines) :]
        self._elites = [elite.joined(new) for elite in self._elites]
        touched = np.array(self._lines_of(new["at"]), np.int64)
        self._lines = np.concatenate([self._lines, touched])
        if space.line is None or not len(new):
            return scores["at"][:0]
        rows = np.flatnonzero(np.isin(self._lines, touched))
        gaps = Gaps.of(space, space.line, scores.take(rows), self._lines[rows])
        if len(gaps.lefts):
            self._is_varying = gaps.is_varying() | (False if self._is_varying is None else self._is_varying)
        chosen = [gaps.promising(elite.goal, elite.cutoffs(gaps.hopes["at"])) for elite in self._elites]
        return gaps.cut(space, space.line, np.logical_or.reduce(chosen), _AT_ONCE // 2)

    def _passing(self, probes: Floats) -> Floats:
        """The probed points whose lines may hold a feasible one. Until any is known, the nearest miss counts too."""
        scores, count = self.archive.scored(probes), self.archive.problem.requirements
        fixed = np.flatnonzero([] if self._is_varying is None else ~self._is_varying[:count])
        passes = [elite.goal.holds(scores)[:, fixed].all(axis=1) | (not elite.is_feasible) for elite in self._elites]
        return np.asarray(scores["at"][np.logical_or.reduce(passes) & ~scores["invalid"]])

    def _expansions(self, busy: set[int]) -> Iterator[tuple[Floats, bool]]:
        """The neighbours of the elite, and whether they are only probes of their lines."""
        space = self.archive.space
        for neighbourhood in (*_THOROUGH, *(_MULTIMODAL if self._is_multimodal else ())):
            changed, count, cells = neighbourhood
            if neighbourhood == _AFTER_RESHARDING:
                yield from self._reshardings(busy)
            for elite in self._elites if neighbourhood in _BRIEF else self._elites[: self.thorough]:
                for _, point, line in self._settled(elite, count, busy):
                    if self._is_first(changed, cells, line):
                        near = (
                            neighbours.together(space, point, changed)
                            if changed > 1
                            else neighbours.singles(space, point)
                        )
                        near = self._new(near, cells)
                        # One probe rules out a layout that does not divide, at the price of a round.
                        yield (near, True) if changed > 1 else (np.vstack([near, self._gridded(near, cells)]), False)

    def _reshardings(self, busy: set[int]) -> Iterator[tuple[Floats, bool]]:
        for elite in self._elites[: self.thorough]:
            for _, point, line in self._settled(elite, _RESHARDED, busy):
                if self._is_first(-1, _COARSE, line) and (near := list(resharded(self.archive, point))):
                    yield self._new(np.vstack(near), _COARSE), True

    def _scans(self, busy: set[int]) -> Iterator[tuple[Floats, bool]]:
        """Scans of each long knob through the elite."""
        space = self.archive.space
        long = [index for index in space.ordered if index == space.line or space.knobs[index].last >= SHORT]
        for number, elite in enumerate(self._elites if long else ()):
            for rank, point, line in self._settled(elite, _ALL if number < self.thorough else 1, busy):
                most = _SCANNED[0 if rank == 0 and number < self.thorough else 1]
                if self._is_first(0, most, line):
                    sizes = {
                        index: most if index == space.line and not space.continuous else _SCANNED[1] for index in long
                    }
                    yield np.vstack([line_search.scanned(space, point[None], *scan) for scan in sizes.items()]), False

    def _settled(self, elite: Elite, count: int, busy: set[int]) -> Iterator[tuple[int, Floats, int]]:
        """The rank, the point and the line of each of its best members whose line search has ended."""
        points = elite.scores["at"][:count]
        return (member for member in zip(itertools.count(), points, self._lines_of(points)) if member[2] not in busy)

    def _is_first(self, changed: int, cells: int, line: int) -> bool:
        is_first = (changed, cells, line) not in self._expanded
        self._expanded.add((changed, cells, line))
        return is_first

    def _gridded(self, points: Floats, cells: int) -> Floats:
        space = self.archive.space
        return points[:0] if space.line is None else line_search.gridded(space, points, space.line, cells)

    def _new(self, points: Floats, cells: int) -> Floats:
        """One point for each of their lines that has had no grid so fine. From now on it counts as having had one."""
        points, rows = self.archive.space.rounded(points), []
        for row, line in enumerate(self._lines_of(points)):
            if self._cells.get(line, 0) < cells:
                self._cells[line] = cells
                rows.append(row)
        return points[rows]

    def _lines_of(self, points: Floats) -> list[int]:
        others = [index for index in range(points.shape[1]) if index != self.archive.space.line]
        return [self._numbers.setdefault(key, len(self._numbers)) for key in row_keys(points[:, others]).tolist()]
