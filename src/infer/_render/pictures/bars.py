"""Draws horizontal bars."""

import itertools

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from infer._render.pictures import style
from infer._render.pictures.charts import Bars
from infer.dsl.units import readable_number

_THICKNESS = 0.7
"""A bar's thickness, as a share of the distance between rows."""


def height(bars: Bars) -> float:
    """In inches."""
    return 1.0 + max(len(bars.rows) * (0.23 if bars.is_stacked else 0.3), 0.5)


def draw(axes: Axes, bars: Bars) -> list[tuple[Artist, str]]:
    """Returns the legend's entries."""
    parts = np.array(list(bars.parts.values()), float)
    label, size = bars.quantity.scaled(float(np.abs(parts).sum(axis=0).max()))
    rows, ends = np.arange(len(bars.rows)), np.zeros(len(bars.rows))
    entries: list[tuple[Artist, str]] = []
    for index, (name, values, colour) in enumerate(zip(bars.parts, parts / size, itertools.cycle(style.COLOURS))):
        if not values.any():
            continue
        if bars.is_stacked:
            drawn = axes.barh(rows, values, _THICKNESS, ends, color=colour)
            ends = ends + values
        else:
            thickness = _THICKNESS / len(parts)
            drawn = axes.barh(rows + thickness * (index - (len(parts) - 1) / 2), values, thickness, color=colour)
        entries.append((drawn[0], name))
    if bars.capacities:
        outlines = axes.barh(rows, np.divide(bars.capacities, size), _THICKNESS, fill=False, edgecolor=style.INK)
        entries.append((outlines[0], "capacity"))
    totals = bars.totals or ([readable_number(end) for end in ends] if len(parts) == 1 and bars.is_stacked else [])
    for row, end, total in zip(rows, ends, totals, strict=False):
        axes.annotate(total, (max(end, 0), row), (4, 0), textcoords="offset points", va="center", size=8.5)

    axes.use_sticky_edges = bars.is_stacked and not bars.capacities and bool(ends.min() >= 0)
    axes.margins(x=0.16 if totals else 0.02)
    axes.set_yticks(rows, [style.shortened(row, 28) for row in bars.rows], color=style.INK)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(style.shortened(label, 32))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(style.tick))
    axes.grid(axis="x")
    if not bars.is_stacked:
        axes.axvline(0, color=style.FAINT, linewidth=0.8)
    return entries
