"""Tables. Their rows are evaluated as they are read, a chunk at a time, so that any size fits in memory."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.fleets.blocks import is_fleet
from infer.compiler.fleets.evaluated import MAX_FLEETS, evaluate_subjects
from infer.compiler.questions.context import Context, nulls
from infer.compiler.questions.dataframe import frame_of
from infer.compiler.questions.display import Displayed
from infer.compiler.runtime.evaluated import Cell, Column, Evaluated, Points, cell
from infer.compiler.runtime.sweeps import evaluate_swept
from infer.dsl.diagnostics import error
from infer.dsl.document import metric_refs
from infer.dsl.resolution.axes import Axis, Numbers, Options
from infer.dsl.resolution.questions import Question, Variant

if TYPE_CHECKING:
    from pandas import DataFrame

CHUNK_ROWS = 64_000

Positions = NDArray[np.int64]


@attrs.frozen
class Heading:
    name: str
    unit: str
    """The JSON unit, or "" for none."""


@attrs.frozen(eq=False)
class Chunk:
    """Consecutive rows of a table."""

    columns: Mapping[str, Column]
    fits: NDArray[np.bool_]
    _parts: Sequence[tuple[Positions, Evaluated]]

    def __len__(self) -> int:
        return len(self.fits)

    def reasons(self) -> dict[int, str]:
        """Why each row that does not fit does not."""
        found = {
            int(rows[index]): str(part.why(index))
            for rows, part in self._parts
            for index in np.flatnonzero(~part.fits).tolist()
        }
        return dict(sorted(found.items()))


@attrs.frozen(eq=False, repr=False)
class Table(Displayed):
    _question: Question
    _context: Context

    def __attrs_post_init__(self) -> None:
        if len(self) > MAX_FLEETS and any(is_fleet(node) for own in self._question.variants for node in own.nodes):
            message = f"this table solves {len(self):,} fleets, and the limit is {MAX_FLEETS:,}"
            raise error(message, self._question.span, help="sweep fewer values, or make it a `search`")

    @property
    def name(self) -> str:
        return self._question.name

    @property
    def columns(self) -> tuple[Heading, ...]:
        """`deployment`, then what is swept, then what is shown."""
        question = self._question
        shown = (
            Heading(clause.name, next((v.values[index].unit for v in question.variants if v.values[index].unit), ""))
            for index, clause in enumerate(question.clauses)
        )
        return (Heading("deployment", ""), *(Heading(axis.name, axis.unit) for axis in question.axes), *shown)

    @property
    def swept(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self._question.axes)

    @property
    def rows(self) -> list[dict[str, Cell]]:
        """Every row, in memory. Iterate over the table itself to stream them."""
        return list(self)

    def to_pandas(self) -> "DataFrame":
        """Every row, in the JSON units, which `attrs["units"]` names. Null is missing."""
        chunks = [chunk.columns for chunk in self._chunks()] or [{h.name: np.empty(0) for h in self.columns}]
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return frame_of(columns, {heading.name: heading.unit for heading in self.columns})

    def __repr__(self) -> str:
        return f"<Table {self.name}, {len(self):,} rows of {', '.join(heading.name for heading in self.columns)}>"

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __iter__(self) -> Iterator[dict[str, Cell]]:
        for chunk in self._chunks():
            for row in zip(*(column.tolist() for column in chunk.columns.values()), strict=True):
                yield dict(zip(chunk.columns, map(cell, row), strict=True))

    @property
    def _shape(self) -> tuple[int, ...]:
        return shape_of(self._question)

    def _chunks(self) -> Iterator[Chunk]:
        for start in range(0, len(self), CHUNK_ROWS):
            self._context.progress(self.name, start, len(self))
            yield self._chunk(np.arange(start, min(start + CHUNK_ROWS, len(self))))
        self._context.progress(self.name, len(self), len(self))

    def _chunk(self, rows: Positions) -> Chunk:
        question = self._question
        subject, positions = positions_of(question, rows)
        located = located_points(question, subject, positions)
        refs = metric_refs(value for _, variant, _ in located for value in variant.values)
        reads = [ref.metric for ref in refs if not ref.subject]
        sets, rows_each = [points for _, _, points in located], len(self) // len(question.variants)
        has_fleets = any(is_fleet(points.node) for points in sets)
        results = evaluate_subjects(sets, reads) if has_fleets else evaluate_swept(sets, reads, rows_each)
        parts = [(own, result) for (own, _, _), result in zip(located, results, strict=True)]

        names = np.array([variants[0].subject for variants in question.subjects], object)
        columns = {"deployment": names[subject]}
        columns |= {axis.name: _swept(axis, positions[axis.name]) for axis in question.axes}
        for index, clause in enumerate(question.clauses):
            pieces = [
                (own, self._context.column(variant.values[index], result))
                for (own, variant, _), result in zip(located, results, strict=True)
            ]
            columns[clause.name] = _joined(pieces, len(rows))
        return Chunk(columns, _joined([(own, result.fits) for own, result in parts], len(rows)).astype(bool), parts)


def shape_of(table: Question) -> tuple[int, ...]:
    """The subjects, then each sweep."""
    return (len(table.subjects), *(axis.size for axis in table.axes))


def positions_of(table: Question, rows: Positions) -> tuple[Positions, dict[str, Positions]]:
    """Where rows lie among the subjects, and along each sweep."""
    subject, *along = np.unravel_index(rows, shape_of(table))
    return subject, {axis.name: own for axis, own in zip(table.axes, along, strict=True)}


def located_points(
    question: Question, subject: Positions, positions: Mapping[str, Positions]
) -> list[tuple[Positions, Variant, Points]]:
    """Rows, given by their positions along discrete axes, sorted into the variants that they belong to."""
    which = subject
    for axis in question.axes:
        if isinstance(axis, Options):
            which = which * axis.size + positions[axis.name]
    order = np.argsort(which, kind="stable")
    variants, located = question.variants, []
    for own in np.split(order, np.flatnonzero(np.diff(which[order])) + 1):
        variant = variants[which[own[0]]]
        inputs = {axis.name: axis.at(positions[axis.name][own]) for axis in variant.numbers}
        located.append((own, variant, Points(variant.node, inputs, len(own))))
    return located


def _swept(axis: Axis, positions: Positions) -> Column:
    return axis.at(positions) if isinstance(axis, Numbers) else np.array(axis.labels, object)[positions]


def _joined(pieces: Sequence[tuple[Positions, Column]], count: int) -> Column:
    has_objects = any(values.dtype == object for _, values in pieces)
    column = np.empty(count, object if has_objects else float)
    for own, values in pieces:
        column[own] = np.where(nulls(values), np.array(None), values) if has_objects else values
    return column
