"""The Pareto frontier of a table's rows."""

from collections.abc import Iterator

import attrs
import numpy as np
from numpy.typing import NDArray

from infer._render.pictures.charts import MAX_POINTS, MAX_SERIES, Plot, Quantity, Series, spread
from infer._render.pictures.samples import Sample, numbers
from infer.compiler.questions.tables import CHUNK_ROWS, Table
from infer.compiler.search.goals import pareto

MAX_ROWS = 100_000
_SPEEDS = {"speed": -1, "tpot": 1}
"""Each with the sign that makes less better."""


def table_frontier(table: Table, sample: Sample) -> Iterator[Plot]:
    """Where a table shows the cost and a speed."""
    shown = {heading.name: Quantity(heading.name, heading.unit) for heading in table.columns}
    speed = next((name for name in _SPEEDS if name in shown), None)
    if speed is None or "cost" not in shown:
        return
    is_whole = len(sample.chunk) == len(table)
    chunks = [sample.chunk] if is_whole else map(table._chunk, _batches(len(table)))
    points = np.hstack([[numbers(chunk, speed), numbers(chunk, "cost")] for chunk in chunks])
    x, y = points[:, np.isfinite(points).all(axis=0)]
    if len(x) < 2:
        return
    best = pareto(_SPEEDS[speed] * x, y)
    best = best[spread(len(best), MAX_POINTS)]
    plot = Plot(
        name=(table.name,),
        title=f"The frontier of cost and {speed}",
        x=shown[speed],
        y=shown["cost"],
        front=Series("frontier", x[best], y[best]),
    )
    if is_whole and len(sample.labels) <= MAX_SERIES:
        marked = [f"Points are labelled with {sample.along.name}."] if sample.along and sample.steps() else []
        series = sample.series(speed, "cost", sample.steps())
        yield attrs.evolve(plot, series=series, legend=sample.legend, remarks=[*marked, *sample.remarks])
        return
    others = np.random.default_rng(0).permutation(len(x))[:MAX_POINTS]
    cloud = Series("rows" if len(others) == len(x) else f"{len(others)} rows at random", x[others], y[others])
    caveat = f"A sample: {MAX_ROWS:,} of {len(table):,} rows. Others may be better, and a search finds them."
    yield attrs.evolve(plot, cloud=cloud, remarks=[caveat] if len(table) > MAX_ROWS else [])


def _batches(count: int) -> list[NDArray[np.int64]]:
    """Every row, or else rows at random: even steps could fall in with a sweep and miss most of its values."""
    rows = np.sort(np.random.default_rng(0).choice(count, min(count, MAX_ROWS), replace=False))
    return np.split(rows, range(CHUNK_ROWS, len(rows), CHUNK_ROWS))
