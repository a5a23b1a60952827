"""A memo of every point scored on the exact model, so that none is evaluated twice."""

from collections.abc import Callable

import attrs
import numpy as np

from infer.compiler.search.problem import Problem, Scores
from infer.compiler.search.space import Floats, Space, row_keys


@attrs.define(eq=False)
class Archive:
    problem: Problem
    on_progress: Callable[[int], None]
    """Called with the number of evaluations so far."""
    evaluations: int = 0
    _rows: dict[bytes, int] = attrs.field(factory=dict, init=False)
    _store: Scores = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self._store = np.zeros(0, self.problem.record)

    @property
    def space(self) -> Space:
        return self.problem.space

    @property
    def scores(self) -> Scores:
        return self._store[: len(self._rows)]

    def scored(self, points: Floats) -> Scores:
        """Round the points to the space and score them. The last axis holds the knobs, and the others are free."""
        flat = self.space.rounded(points.reshape(-1, points.shape[-1]))
        keys, held = row_keys(flat).tolist(), len(self._rows)
        new = {key: index for index, key in enumerate(keys) if key not in self._rows}
        if new:
            if held + len(new) > len(self._store):
                self._store, earlier = np.zeros(4 * (held + len(new)), self.problem.record), self.scores
                self._store[:held] = earlier
            self._store[held : held + len(new)] = self.problem.scores(flat[list(new.values())])
            self._rows.update(zip(new, range(held, held + len(new)), strict=True))
            self.count(len(new))
        return self._store.take([self._rows[key] for key in keys]).reshape(points.shape[:-1])

    def smoothed(self, points: Floats) -> Scores:
        """Score points on the smooth model, where discrete knobs may lie between their values. None is kept."""
        self.count(len(points))
        return self.problem.scores(points, smooth=True)

    def count(self, evaluations: int) -> None:
        self.evaluations += evaluations
        self.on_progress(self.evaluations)
