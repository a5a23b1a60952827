"""Boxes of a discrete space: all points between two corners."""

from collections.abc import Iterator, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.search.space import Floats, Space

_LINE_WEIGHT = 0.2
"""Layouts differ more than batches do, so the line knob's range counts this much less. Tuned on two plans."""


@attrs.frozen(eq=False)
class Boxes:
    lows: Floats
    highs: Floats
    """Like `lows`, a row of positions for each box. Both corners belong to it."""

    @classmethod
    def of(cls, space: Space, variant: int) -> "Boxes":
        """All of a variant's points."""
        options = space.variants[variant].options
        corners = [(0, knob.last) if knob.is_ordered else (options[knob.name],) * 2 for knob in space.knobs]
        return cls(*space.canonical(np.array(corners, float).reshape(-1, 2).T)[:, None])

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> "Boxes":
        return cls(np.vstack([part.lows for part in parts]), np.vstack([part.highs for part in parts]))

    def __len__(self) -> int:
        return len(self.lows)

    def __getitem__(self, which: slice | NDArray[np.bool_]) -> "Boxes":
        return Boxes(self.lows[which], self.highs[which])

    @property
    def sizes(self) -> Floats:
        return np.asarray((self.highs - self.lows + 1).prod(axis=1))

    def points(self, most: int) -> Iterator[Floats]:
        """Every point, at most that many at a time."""
        edges, widths = np.append(0, self.sizes.cumsum()).astype(int), (self.highs - self.lows + 1).astype(int)
        for start in range(0, edges[-1], most):
            flat = np.arange(start, min(start + most, edges[-1]))
            box = np.searchsorted(edges, flat, side="right") - 1
            points, rest = self.lows[box], flat - edges[box]
            for index in reversed(range(points.shape[1])):
                rest, step = np.divmod(rest, widths[box, index])
                points[:, index] += step
            yield points

    def halved(self, space: Space) -> "Boxes":
        """Each is cut across the knob whose values span the largest ratio, at their geometric mean."""
        spans, middles = np.full_like(self.lows, -1.0), np.zeros_like(self.lows)
        for index in space.ordered:
            knob = space.knobs[index]
            low, high = knob.level(self.lows[:, index]), knob.level(self.highs[:, index])
            weight = knob.log_span * (_LINE_WEIGHT if index == space.line else 1.0)
            spans[:, index] = np.where(self.lows[:, index] < self.highs[:, index], weight * (high - low), -1.0)
            middles[:, index] = np.floor(knob.at_level((low + high) / 2))
        is_cut = np.arange(len(space.knobs)) == spans.argmax(axis=1, keepdims=True)
        middles = middles.clip(self.lows, self.highs - 1)
        lower = Boxes(self.lows, np.where(is_cut, middles, self.highs))
        return Boxes.joined([lower, Boxes(np.where(is_cut, middles + 1, self.lows), self.highs)])
