"""Draws parts that add up, over the hours of a day."""

import itertools

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from infer._render.pictures import style
from infer._render.pictures.charts import Stack

HEIGHT = 2.6


def draw(axes: Axes, stack: Stack) -> list[tuple[Artist, str]]:
    """Returns the legend's entries."""
    parts = np.array(list(stack.parts.values()), float)
    edges, tops = np.linspace(0, 24, parts.shape[1] + 1), parts.cumsum(axis=0)
    entries: list[tuple[Artist, str]] = []
    for name, top, part, colour in zip(stack.parts, tops, parts, itertools.cycle(style.COLOURS)):
        entries.append((axes.stairs(top, edges, baseline=top - part, fill=True, color=colour), name))
    if stack.rest:
        name, values = stack.rest
        rest = axes.stairs(tops[-1] + values, edges, baseline=tops[-1], fill=True, color=style.FAINT, alpha=0.3)
        entries.append((rest, name))
    axes.set(xlim=(0, 24), xticks=range(0, 25, 6), xlabel="hour of the day", ylabel=stack.quantity.scaled(1.0)[0])
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not stack.quantity.unit))
    axes.yaxis.set_major_formatter(FuncFormatter(style.tick))
    axes.grid(axis="y")
    return entries
