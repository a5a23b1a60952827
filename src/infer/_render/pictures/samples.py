"""The rows of a table that its pictures show."""

import math
from collections.abc import Iterator, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from infer._render.pictures.charts import MAX_POINTS, MAX_SERIES, Quantity, Series, Values, spread
from infer._render.sections import Cell, readable
from infer.compiler.questions.tables import Chunk, Table
from infer.compiler.runtime.evaluated import cell
from infer.dsl import units
from infer.dsl.resolution.axes import Numbers

_MAX_BARS = 16
_MAX_STEPS = 16
_LARGEST = 1e100
"""Past this, the arithmetic of an axis overflows."""


@attrs.frozen(eq=False)
class Sample:
    """Groups of rows. The rows of a group differ only in the swept number `along`, and without one it is one row."""

    chunk: Chunk
    along: Quantity | None
    legend: str
    """What tells the groups apart."""
    labels: Sequence[str]
    remarks: Sequence[str]

    def series(self, x: str, y: str, marks: Sequence[str] = ()) -> list[Series]:
        xs, ys = (numbers(self.chunk, name).reshape(len(self.labels), -1) for name in (x, y))
        return [Series(*group, marks) for group in zip(self.labels, xs, ys, strict=True)]

    def steps(self) -> list[str]:
        """The values along each group, if they are few enough to write out."""
        count = len(self.chunk) // len(self.labels)
        if self.along is None or count > _MAX_STEPS:
            return []
        values = self.chunk.columns[self.along.name][:count]
        return [_spelled(value, self.along.unit) for value in values.tolist()]


def sampled(table: Table) -> Sample:
    """Along the longest sweep of numbers, and the last of equals."""
    axes, shape = table._question.axes, table._shape
    sweeps = [(axis.size, index, axis) for index, axis in enumerate(axes, 1) if isinstance(axis, Numbers)]
    size, place, axis = max(sweeps, default=(1, 0, None))
    if axis is None or size == 1:
        groups = spread(len(table), _MAX_BARS)
        return _labelled(table, table._chunk(groups), None, groups, _sampling((len(groups), len(table), "rows")))
    groups, steps = spread(len(table) // size, MAX_SERIES), _steps(axis)
    stride = math.prod(shape[place + 1 :])
    firsts = groups // stride * stride * size + groups % stride
    remarks = _sampling((len(groups), len(table) // size, "curves"), (len(steps), size, "swept values"))
    chunk = table._chunk((firsts[:, None] + stride * steps).ravel())
    return _labelled(table, chunk, Quantity(axis.name, axis.unit), groups, remarks)


def numbers(chunk: Chunk, name: str) -> Values:
    """A column, with NaN where its row does not fit or holds no number."""
    values = chunk.columns[name]
    if values.dtype == object:
        values = np.array([v if isinstance(v, float) else np.nan for v in values.tolist()])
    return np.where(chunk.fits & (np.abs(values) < _LARGEST), values, np.nan)


def _steps(axis: Numbers) -> NDArray[np.int64]:
    """Positions by rising value. Of too many, half crowd toward the start, where curves bend most."""
    ranks = np.arange(axis.size) if axis.size <= MAX_POINTS else spread(axis.size, MAX_POINTS // 2)
    ranks = np.union1d(ranks, np.geomspace(1, axis.size, MAX_POINTS // 2).round().astype(np.int64) - 1)
    return ranks if axis.listed is None else np.argsort(axis.listed, kind="stable")[ranks]


def _sampling(*counts: tuple[int, int, str]) -> list[str]:
    parts = [f"{shown:,} of {total:,} {what}" for shown, total, what in counts if shown < total]
    return [f"A sample: {' and '.join(parts)}."] if parts else []


def _labelled(
    table: Table, chunk: Chunk, along: Quantity | None, groups: NDArray[np.int64], remarks: Sequence[str]
) -> Sample:
    keys = [key for key, size in zip(table.columns, table._shape, strict=False) if size > 1]
    keys = [key for key in keys if along is None or key.name != along.name]
    firsts = range(0, len(chunk), len(chunk) // len(groups))
    labels = [", ".join(_spelled(cell(chunk.columns[key.name][row]), key.unit) for key in keys) for row in firsts]
    unfit = [] if chunk.fits.all() else ["Rows that do not fit are left out."]
    legend = ", ".join(key.name for key in keys)
    return Sample(chunk, along, legend, list(_distinguished(labels, groups.tolist())), [*remarks, *unfit])


def _distinguished(labels: Sequence[str], positions: Sequence[int]) -> Iterator[str]:
    """The points of one frontier share its name."""
    for label, position in zip(labels, positions, strict=True):
        yield f"{label} #{position + 1}" if labels.count(label) > 1 else label


def _spelled(value: Cell, unit: str) -> str:
    if value is None:
        return "none"
    return readable(value) if isinstance(value, bool | str) else units.spelled(value, unit, 7).removesuffix(" tok")
