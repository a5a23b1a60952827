"""Draws a chart with matplotlib, whatever the user's settings for it, and leaves those as they were."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.text import Annotation

from infer._render.pictures import bars, plots, stacks, style
from infer._render.pictures.charts import Bars, Chart, Plot, Stack
from infer.dsl.diagnostics import printable

_PNG_DPI = 200
_LINE = 0.18
"""The inches that a line of small text takes."""
_LETTERS = 66
"""The letters of small text that fit across a picture."""


def drawn(chart: Chart, form: str) -> bytes:
    """As `svg` or `png`. The same chart gives the same bytes."""
    with matplotlib.style.context(["default", style.SETTINGS]), warnings.catch_warnings():
        # An SVG's text is set by whatever shows it, in fonts that have these letters.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        stream = io.BytesIO()
        figure_of(chart).savefig(stream, format=form, dpi=_PNG_DPI, metadata={"Date": None, "Creator": None})
        return stream.getvalue()


def figure_of(chart: Chart) -> Figure:
    figure = Figure(layout="constrained")
    axes = figure.add_subplot()
    if isinstance(chart, Plot):
        height, entries, heading = plots.HEIGHT, plots.draw(axes, chart), chart.legend
    elif isinstance(chart, Stack):
        height, entries, heading = stacks.HEIGHT, stacks.draw(axes, chart), ""
    else:
        assert isinstance(chart, Bars)
        height, entries, heading = bars.height(chart), bars.draw(axes, chart), ""
    remarks = textwrap.wrap(printable(" ".join(chart.remarks)), _LETTERS + 6)
    # The title's blank lines keep the room for the remarks.
    title = figure.suptitle(style.shortened(chart.title, 44) + "\n" * len(remarks), x=0.02, ha="left", weight="bold")
    if remarks:
        figure.add_artist(
            Annotation("\n".join(remarks), (0, 0), xycoords=title, va="bottom", size=8.5, color=style.FAINT)
        )
    lines = len(remarks) + _legend(figure, entries, heading)
    figure.set_size_inches(style.WIDTH, height + _LINE * lines)
    if isinstance(chart, Plot):
        plots.mark(figure, axes, chart)
    return figure


def _legend(figure: Figure, entries: Sequence[tuple[Artist, str]], heading: str) -> int:
    """Draw the legend, and return its number of lines."""
    named = [(artist, style.shortened(label, _LETTERS - 12)) for artist, label in entries if label]
    if not named:
        return 0
    artists, labels = zip(*named, strict=True)
    in_one_line = sum(len(label) + 5 for label in labels) <= _LETTERS
    columns = len(labels) if in_one_line else _LETTERS // (max(map(len, labels)) + 7)
    figure.legend(artists, labels, loc="outside lower center", ncols=columns, title=style.shortened(heading, _LETTERS))
    return math.ceil(len(labels) / columns) + bool(heading)
