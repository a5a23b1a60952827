"""Draws points and curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import FixedLocator, FuncFormatter, Locator, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from infer._render.pictures import style
from infer._render.pictures.charts import Plot, Quantity, Series, Values

HEIGHT = 3.2
_MAX_MARKED = 16
"""A longer curve is a bare line."""
_MAX_TICKS = 10
_CORNERS = (((-4, 6), "right"), ((4, -7), "left"), ((4, 6), "left"))
"""Where a mark may stand, in points from its own."""


def draw(axes: Axes, plot: Plot) -> list[tuple[Artist, str]]:
    """Returns the legend's entries."""
    entries: list[tuple[Artist, str]] = []

    def add(series: Series, **look: Any) -> None:
        entries.append((axes.plot(series.x, series.y, **look)[0], series.label))

    for index, series in enumerate(plot.series):
        if np.isfinite(series.x + series.y).any():
            colour, dashes = series.look or (index, 0)
            line = style.DASHES[dashes] if plot.is_joined and len(series.x) > 1 else ""
            marks = {"marker": style.MARKERS[colour], "markevery": _marked(series) if line else None}
            add(series, color=style.COLOURS[colour], linestyle=line, **({} if line and series.look else marks))
    if plot.cloud:
        add(plot.cloud, color=style.FAINT, marker="o", markersize=3, markeredgewidth=0, alpha=0.5, linestyle="")
    if plot.front and plot.series:
        add(plot.front, color=style.FAINT, alpha=0.25, linewidth=8, zorder=1.8, **_if_alone(plot.front))
    elif plot.front:
        add(plot.front, color=style.COLOURS[0], marker="o", markevery=_marked(plot.front))

    every = [*plot.series, *filter(None, (plot.cloud, plot.front))]
    x, y = np.hstack([[series.x, series.y] for series in every])
    x, y = x[np.isfinite(x + y)], y[np.isfinite(x + y)]
    axes.set(xscale="log" if _is_skewed(x) else "linear", yscale="log" if _is_skewed(y) else "linear")
    axes.margins(0.07)
    if axes.get_yscale() == "linear" and y.min() >= 0 and y.max() > 0:
        axes.set_ylim(0, 1.1 * y.max())
    _set_ticks(axes.xaxis, plot.x, x, at_values=plot.front is None and not any(series.look for series in every))
    _set_ticks(axes.yaxis, plot.y, y, at_values=False)
    axes.grid()
    return entries


def mark(figure: Figure, axes: Axes, plot: Plot) -> None:
    """Write the points' marks where they cover no curve and no other mark. This freezes the layout."""
    if not any(series.marks for series in plot.series):
        return
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    curves = [Path(axes.transData.transform(np.column_stack([series.x, series.y]))) for series in plot.series]
    taken: list[Bbox] = []

    def is_free(box: Bbox) -> bool:
        is_crossed = any(curve.intersects_bbox(box.padded(1), filled=False) for curve in curves)
        is_inside = axes.bbox.x0 < box.x0 and box.x1 < axes.bbox.x1
        return is_inside and not is_crossed and not box.padded(2).count_overlaps(taken)

    for series, colour in zip(plot.series, style.COLOURS, strict=False):
        for point in np.flatnonzero(np.isfinite(series.x + series.y)).tolist():
            place = (series.x[point], series.y[point])
            for offset, side in _CORNERS:
                label = axes.annotate(series.marks[point], place, offset, textcoords="offset points")
                label.set(horizontalalignment=side, verticalalignment="center", fontsize=7.5, color=colour)
                if is_free(box := label.get_window_extent()):
                    taken.append(box)
                    break
                label.remove()


def _marked(series: Series) -> Sequence[int]:
    """Every point of a short curve. Of a long one, those that no line reaches."""
    is_there = np.pad(np.isfinite(series.x + series.y), 1)
    is_alone = is_there[1:-1] & ~is_there[:-2] & ~is_there[2:]
    return list(range(len(series.x))) if len(series.x) <= _MAX_MARKED else np.flatnonzero(is_alone).tolist()


def _if_alone(front: Series) -> dict[str, object]:
    return {"marker": "o", "markersize": 14, "markeredgewidth": 0, "linestyle": ""} if len(front.x) == 1 else {}


def _is_skewed(values: Values) -> bool:
    """Whether a linear axis would crowd most of them into a corner."""
    distinct = np.unique(values)
    low, middle, high = np.quantile(distinct, [0, 0.5, 1])
    if low <= 0 or high < 15 * low:
        return False
    return bool(middle - low < 0.3 * (high - low) and np.diff(distinct).max() > 0.1 * (high - low))


def _set_ticks(axis: Axis, quantity: Quantity, values: Values, at_values: bool) -> None:
    label, size = quantity.scaled(float(np.median(np.abs(values))))
    is_log, distinct = axis.get_scale() == "log", np.unique(values)
    places = np.log(distinct) if is_log else distinct
    locator: Locator
    if at_values and len(distinct) <= _MAX_TICKS and (np.diff(places) >= np.ptp(places) / _MAX_TICKS).all():
        locator = FixedLocator((distinct / size).tolist())
    elif is_log:
        locator = LogLocator(subs=(1, 2, 5) if np.ptp(places) < np.log(300) else (1,), numticks=_MAX_TICKS)
    else:
        locator = MaxNLocator(7, steps=[1, 2, 5, 10], integer=bool((distinct / size % 1 == 0).all()))
    # Ticks are round in the unit that is shown, which may be minutes.
    low, high = axis.get_view_interval()
    axis.set_major_locator(FixedLocator([tick * size for tick in locator.tick_values(low / size, high / size)]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: style.tick(value / size)))
    axis.set_label_text(
        style.shortened(label, 40 if isinstance(axis, XAxis) else 24) + (", log scale" if is_log else "")
    )
