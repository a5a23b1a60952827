"""A search's pictures: its Pareto frontier, or with a `sweep` a frontier or a bar for each swept value."""

from collections.abc import Iterator, Sequence

import numpy as np

from infer._render.pictures.charts import (
    MAX_DASHES,
    MAX_POINTS,
    MAX_SERIES,
    Bars,
    Chart,
    Plot,
    Quantity,
    Series,
    spread,
)
from infer._render.searches import settings_label
from infer.compiler.questions.findings import Found, Search

_ACROSS = ("speed", "tpot", "latency", "ttft")
"""What a user feels goes across, and what the operator pays or gets goes upward."""
_MAX_BARS = 16


def search_charts(name: str, search: Search) -> Iterator[Chart]:
    if len(search.points) < 2:
        return
    if len(search.objectives) == 1:
        yield _bars(name, search)
    else:
        yield _frontiers(name, search) if search.parts else _frontier(name, search)


def _frontier(name: str, search: Search) -> Plot:
    """Its points are coloured by layout."""
    x, y = _axes(search)
    points = _thinned(search.points)
    keys = _layout_settings(points)
    groups: dict[str, list[Found]] = {}
    for point in points:
        groups.setdefault(settings_label({key: point.settings[key] for key in keys}, search.units), []).append(point)
    sampling = [f"A sample: {len(points)} of {len(search.points):,} points."] if search.points[MAX_POINTS:] else []
    return Plot(
        name=(name,),
        title=f"The frontier of {y.name} and {x.name}",
        remarks=[*sampling, *_caveats(search)],
        x=x,
        y=y,
        series=[_series(label, own, x, y) for label, own in groups.items()],
        is_joined=False,
        front=_series("frontier", points, x, y),
    )


def _frontiers(name: str, search: Search) -> Plot:
    """A curve for each swept value."""
    x, y = _axes(search)
    looks = _looks(search.parts)
    series = [
        _series(settings_label(part.swept, search.units), _thinned(part.points), x, y, look)
        for part, look in looks
        if part.points
    ]
    answered = sum(bool(part.points) for part in search.parts)
    sampling = [f"A sample: {len(series)} of {answered:,} frontiers."] if len(series) < answered else []
    title = f"The best {y.name} at each {x.name}"
    return Plot(name=(name,), title=title, remarks=[*sampling, *_caveats(search)], x=x, y=y, series=series)


def _bars(name: str, search: Search) -> Bars:
    objective = search.objectives[0].name
    answered = [part for part in search.parts if part.points]
    shown = [answered[index] for index in spread(len(answered), _MAX_BARS)]
    sampling = [f"A sample: {len(shown)} of {len(answered):,} results."] if len(shown) < len(answered) else []
    return Bars(
        name=(name,),
        title=f"The best {objective} by {', '.join(shown[0].swept)}",
        remarks=[*sampling, *_caveats(search)],
        quantity=Quantity(objective, search.units[objective]),
        rows=[settings_label(part.swept, search.units) for part in shown],
        parts={"": [float(part.points[0].objectives[objective] or 0) for part in shown]},
    )


def _looks(parts: Sequence[Search]) -> list[tuple[Search, tuple[int, int]]]:
    """A colour for each value of the first sweep, and dashes for the others. Where those run out, colours alone."""
    inner = len({tuple(part.swept.values())[1:] for part in parts})
    if inner <= MAX_DASHES and len(parts) <= MAX_SERIES * inner:
        return [(part, divmod(index, inner)) for index, part in enumerate(parts)]
    answered = [part for part in parts if part.points]
    return [(answered[index], (colour, 0)) for colour, index in enumerate(spread(len(answered), MAX_SERIES))]


def _axes(search: Search) -> list[Quantity]:
    names = sorted((each.name for each in search.objectives), key=lambda name: (name not in _ACROSS, name == "cost"))
    return [Quantity(name, search.units[name]) for name in names]


def _caveats(search: Search) -> Iterator[str]:
    if search.requirements:
        yield f"With {' and '.join(search.requirements)}."
    if empty := [settings_label(part.swept, search.units) for part in search.parts if not part.points]:
        yield f"Nothing found for {'; '.join(empty[:MAX_SERIES])}{' and others' * (len(empty) > MAX_SERIES)}."
    if not search.proven:
        yield "Not proven: there may be better points."


def _thinned(points: Sequence[Found]) -> list[Found]:
    return [points[position] for position in spread(len(points), MAX_POINTS)]


def _series(
    label: str, points: Sequence[Found], x: Quantity, y: Quantity, look: tuple[int, int] | None = None
) -> Series:
    xs, ys = (np.array([point.objectives[axis.name] for point in points], float) for axis in (x, y))
    return Series(label, xs, ys, look=look)


def _layout_settings(points: Sequence[Found]) -> list[str]:
    """As many of the settings that change along the frontier as the colours can tell apart."""

    def distinct(*names: str) -> int:
        return len({tuple(point.settings[name] for name in names) for point in points})

    chosen: list[str] = []
    for name in sorted(points[0].settings, key=distinct):
        if distinct(name) > 1 and distinct(*chosen, name) <= MAX_SERIES:
            chosen.append(name)
    return chosen
