"""A search's optimum and its binding constraints, as sections."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from infer._render.sections import Cell, Column, Line, Section, Tone, column, counted, readable
from infer.compiler.questions.findings import Binding, Found, Search
from infer.dsl import units

_METRICS = ("chips", "ttft", "tpot", "chip_throughput", "cost", "monthly_cost", "margin")
_FRONTIER_ROWS = 16
_SWEPT_ROWS = 32  # For all the frontiers of a sweep together.


def search_section(name: str, search: Search, metric_units: Mapping[str, str]) -> Section:
    goals = ", ".join(f"{objective.goal} {objective.name}" for objective in search.objectives)
    title = f"{name}: {goals}" if goals else name
    required = (
        [Line(f"Requires {', '.join(f'`{text}`' for text in search.requirements)}.")] if search.requirements else []
    )
    closing = [*(Line(warning, "warning") for warning in search.warnings), *_method(search)]
    if search.parts:
        return _swept(name, title, search, metric_units, [*required, *_remarks(search), *closing])
    if not search.points:
        columns = _side_by_side(search, {"nearest": search.nearest}, metric_units) if search.nearest else []
        return Section(title, columns, [*required, Line(f"Found nothing: {search.why}.", "bad"), *closing])
    if len(search.objectives) == 1:
        ranked = {"best": search.points[0], **{f"runner-up {n}": p for n, p in enumerate(search.runners_up, 1)}}
        lines = [_binding(binding, search) for binding in search.binding]
        return Section(title, _side_by_side(search, ranked, metric_units), [*required, *lines, *closing])
    return _listing(name, title, search, _spread(search, _FRONTIER_ROWS), metric_units, [*required, *closing])


def settings_label(settings: Mapping[str, Cell], setting_units: Mapping[str, str]) -> str:
    """Settings in words that need no heading, as in `b200, no speculative, tensor 4`."""
    lasts = [name.rpartition(".")[2] for name in settings]
    words = []
    for (name, value), last in zip(settings.items(), lasts, strict=True):
        field = last if lasts.count(last) == 1 else name
        if value is None or isinstance(value, bool):
            words.append(field if value else f"no {field}")
        elif isinstance(value, str):
            words.append(value if name == last else f"{value} {field}")
        else:
            words.append(f"{field} {units.spelled(value, setting_units[name], 6).removesuffix(' tok')}")
    return ", ".join(words)


def verdict(searches: Mapping[str, Search], best: str | None) -> Section:
    """How the best of some searches with the same objective compares with the others."""
    if best is None:
        if any(search.nearest and search.nearest.metrics["fits"] for search in searches.values()):
            return Section(lines=[Line("No layout keeps to these limits on these chips. Loosen them.", "bad")])
        return Section(lines=[Line("No layout fits, for the reasons above.", "bad")])
    name = searches[best].objectives[0].name
    unit = searches[best].units[name]
    values = {own: readable(s.points[0].objectives[name], unit) for own, s in searches.items() if s.points}
    others = "".join(f", against {value} {own}" for own, value in values.items() if own != best)
    return Section(lines=[Line(f"Best: {best}, with {name} {values[best]}{others}.", "good")])


def _swept(name: str, title: str, search: Search, metric_units: Mapping[str, str], lines: Sequence[Line]) -> Section:
    """A row for the best point of each swept value, or a few rows for its frontier."""
    if not search.points:
        return Section(title, lines=lines)
    each = max(_SWEPT_ROWS // len(search.parts), 2)
    shown = [point for part in search.parts for point in _spread(part, min(each, _FRONTIER_ROWS))]
    return _listing(name, title, search, shown, metric_units, lines)


def _remarks(search: Search) -> list[Line]:
    """What the searches of a sweep have to say, each thing once, with the swept values that it is about."""
    about: dict[tuple[str, Tone], list[str]] = {}
    for part in search.parts:
        failure = [Line(f"Found nothing: {part.why}.", "bad")] if part.why else []
        warnings = (Line(warning, "warning") for warning in part.warnings)
        for line in (*failure, *(_binding(binding, part) for binding in part.binding), *warnings):
            about.setdefault((line.text, line.tone), []).append(settings_label(part.swept, search.units))
    return [
        Line(text if len(labels) == len(search.parts) else f"{'; '.join(labels)}: {text}", tone)
        for (text, tone), labels in about.items()
    ]


def _listing(
    name: str,
    title: str,
    search: Search,
    shown: Sequence[Found],
    metric_units: Mapping[str, str],
    lines: Sequence[Line],
) -> Section:
    """A row for each point, with the swept settings first."""
    swept = search.parts[0].swept if search.parts else {}
    figures = sorted(_figures(search, shown, metric_units), key=lambda figure: figure[0] not in swept)
    count, whose = len(search.points), "frontiers'" if search.parts else "frontier's"
    whole = f"These are {len(shown)} of the {whose} {count:,} points. `table all of {name} {{ }}` lists them all."
    return Section(
        title,
        [column(heading, values, unit) for heading, unit, values in figures],
        [Line(whole, "faint"), *lines] if len(shown) < count else lines,
        keys=len(swept) or min(len(shown[0].settings), 3),
    )


def _figures(
    search: Search, points: Sequence[Found], metric_units: Mapping[str, str]
) -> list[tuple[str, str, list[Cell]]]:
    """The settings, the objectives, what is required and the headline metrics, with their units and values."""
    rows = [{**p.metrics, **p.required, **p.objectives, **p.settings} for p in points]
    known = {**metric_units, **search.units}
    names = dict.fromkeys([*search.units, *(name for name in _METRICS if name in rows[0])])
    return [(name, known[name], [row.get(name) for row in rows]) for name in names]


def _side_by_side(search: Search, points: Mapping[str, Found], metric_units: Mapping[str, str]) -> list[Column]:
    figures = _figures(search, list(points.values()), metric_units)
    columns = [Column("", [name for name, _, _ in figures])]
    for index, heading in enumerate(points):
        columns.append(Column(heading, [readable(values[index], unit) for _, unit, values in figures], is_numeric=True))
    return columns


def _spread(search: Search, most: int) -> Sequence[Found]:
    """Points at even distances along a frontier, with both of its ends."""
    if len(search.points) <= most:
        return search.points
    values = np.array([list(point.objectives.values()) for point in search.points], float)
    values = np.log(values) if (values > 0).all() else values
    travelled = (np.abs(values - values[0]) / np.abs(values[-1] - values[0])).mean(axis=1)
    rows = {int(np.abs(travelled - mark).argmin()) for mark in np.linspace(0, 1, most)}
    return [search.points[row] for row in sorted(rows)]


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
        covered = f"evaluated all {counted(search.evaluations, 'point')}"
        if search.size and search.evaluations != search.size:
            covered = f"{counted(search.evaluations, 'evaluation')} and bounds cover all {search.size:,} points"
        yield Line(f"Exhaustive: {covered}{proof}.", "faint")
    elif search.evaluations:
        space = "a continuous space" if search.size is None else f"a space of {counted(search.size, 'point')}"
        spent = counted(search.evaluations, "evaluation")
        yield Line(f"{search.method.capitalize()}: {spent} in {space}, so this is not proven.", "faint")
