"""A search's optimum and its binding constraints, as sections."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from infer._render.sections import Cell, Column, Line, Section, column, counted, readable
from infer.compiler.questions.findings import Binding, Found, Search
from infer.dsl import units

_METRICS = ("chips", "ttft", "tpot", "chip_throughput", "cost")
_FRONTIER_ROWS = 16


def search_section(name: str, search: Search, metric_units: Mapping[str, str]) -> Section:
    goals = ", ".join(f"{objective.goal} {objective.name}" for objective in search.objectives)
    title = f"{name}: {goals}" if goals else name
    closing = [*(Line(warning, "warning") for warning in search.warnings), *_method(search)]
    if not search.points:
        columns = _side_by_side(search, {"nearest": search.nearest}, metric_units) if search.nearest else []
        return Section(title, columns, [Line(f"Found nothing: {search.why}.", "bad"), *closing])
    if len(search.objectives) == 1:
        ranked = {"best": search.points[0], **{f"runner-up {n}": p for n, p in enumerate(search.runners_up, 1)}}
        lines = [_binding(binding, search) for binding in search.binding]
        return Section(title, _side_by_side(search, ranked, metric_units), [*lines, *closing])
    count = len(search.points)
    shown = [search.points[row] for row in _spread(search)]
    columns = [column(heading, values, unit) for heading, unit, values in _figures(search, shown, metric_units)]
    whole = f"These are {len(shown)} of the frontier's {count:,} points. `table all of {name} {{ }}` lists them all."
    lines = [Line(whole, "faint")] if len(shown) < count else []
    return Section(title, columns, [*lines, *closing], keys=min(len(shown[0].settings), 3))


def verdict(searches: Mapping[str, Search], best: str | None) -> Section:
    """How the best of some searches with the same objective compares with the others."""
    if best is None:
        if any(search.nearest and search.nearest.metrics["fits"] for search in searches.values()):
            return Section(lines=[Line("No layout keeps to these limits. Loosen them, or allow more chips.", "bad")])
        return Section(lines=[Line("No layout fits, for the reasons above.", "bad")])
    name = searches[best].objectives[0].name
    unit = searches[best].units[name]
    values = {own: readable(s.points[0].objectives[name], unit) for own, s in searches.items() if s.points}
    others = "".join(f", against {value} {own}" for own, value in values.items() if own != best)
    return Section(lines=[Line(f"Best: {best}, with {name} {values[best]}{others}.", "good")])


def _figures(
    search: Search, points: Sequence[Found], metric_units: Mapping[str, str]
) -> list[tuple[str, str, list[Cell]]]:
    """The settings, the objectives and the headline metrics: each with its unit and its value at each point."""
    rows = [{**{name: p.metrics[name] for name in _METRICS}, **p.objectives, **p.settings} for p in points]
    known = {**metric_units, **search.units}
    return [(name, known[name], [row[name] for row in rows]) for name in dict.fromkeys([*search.units, *_METRICS])]


def _side_by_side(search: Search, points: Mapping[str, Found], metric_units: Mapping[str, str]) -> list[Column]:
    figures = _figures(search, list(points.values()), metric_units)
    columns = [Column("", [name for name, _, _ in figures])]
    for index, heading in enumerate(points):
        columns.append(Column(heading, [readable(values[index], unit) for _, unit, values in figures], is_numeric=True))
    return columns


def _spread(search: Search) -> list[int]:
    """Points at even distances along a frontier, with both of its ends."""
    if len(search.points) <= _FRONTIER_ROWS:
        return list(range(len(search.points)))
    values = np.array([list(point.objectives.values()) for point in search.points], float)
    values = np.log(values) if (values > 0).all() else values
    travelled = (np.abs(values - values[0]) / np.abs(values[-1] - values[0])).mean(axis=1)
    return sorted({int(np.abs(travelled - mark).argmin()) for mark in np.linspace(0, 1, _FRONTIER_ROWS)})


def _binding(binding: Binding, search: Search) -> Line:
    binds = f"`{binding.requirement}` binds"
    if binding.gain == 0:
        return Line(f"{binds}, but 10% more room gains nothing.")
    name = search.objectives[0].name
    better = f" ({units.readable_number(100 * binding.gain, 2)}% better)" if binding.gain else ""
    value = readable(binding.relaxed.objectives[name], search.units[name])
    return Line(f"{binds}: with 10% more room, {name} would be {value}{better}.")


def _method(search: Search) -> Iterator[Line]:
    if search.proven:
        proof = ", so this is proven" if search.points else ""
        yield Line(f"Exhaustive: evaluated all {counted(search.evaluations, 'point')}{proof}.", "faint")
    elif search.evaluations:
        space = "a continuous space" if search.size is None else f"a space of {counted(search.size, 'point')}"
        spent = counted(search.evaluations, "evaluation")
        yield Line(f"{search.method.capitalize()}: {spent} in {space}, so this is not proven.", "faint")
