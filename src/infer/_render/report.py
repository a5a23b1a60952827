"""Results as a report: chapters of sections and charts, for a page or for files of pictures."""

import itertools
from collections.abc import Iterator, Sequence

import attrs

from infer._render import explanations
from infer._render.pictures.charts import Chart
from infer._render.pictures.explanations import explanation_charts
from infer._render.pictures.fleets import day_charts
from infer._render.pictures.searches import search_charts
from infer._render.pictures.tables import table_charts
from infer._render.results import fleet_summary, summary, table_sections, verdicts
from infer._render.searches import search_section
from infer._render.sections import Line, Section, counted, listing, readable
from infer.compiler.questions.explanations.explanation import Explanation, explained
from infer.compiler.questions.fleets import FleetExplanation, fleet_explained, names_a_fleet
from infer.compiler.questions.results import Results

MAX_ROWS = 200
MAX_EXPLAINED = 3
MAX_CHARTS = 60
"""The most charts that are drawn of searches and tables."""
_NAMES_LISTED = 10


@attrs.frozen
class Chapter:
    name: str
    sort: str = ""
    """What it is about, where the name is the user's."""
    subtitle: str = attrs.field(default="", kw_only=True)
    lead: Sequence[Section] = ()
    charts: Sequence[Chart] = ()
    sections: Sequence[Section] = ()
    details: Sequence[Section] = ()
    """Folded away at first."""


@attrs.frozen
class Report:
    chapters: Sequence[Chapter]
    verdicts: Sequence[Line] = ()
    """What to know before reading on."""
    omissions: Sequence[str] = ()

    @property
    def charts(self) -> list[Chart]:
        return [chart for chapter in self.chapters for chart in chapter.charts]


def of_results(results: Results) -> Report:
    chapters: list[Chapter] = []
    omissions: list[str] = []
    room = MAX_CHARTS
    for chapter, charts in _questions(results):
        kept = list(itertools.islice(charts, room))
        if len(kept) == room and not omissions and next(charts, None):
            omissions.append(f"Only the first {MAX_CHARTS} pictures of searches and tables are drawn. Use `--only`.")
        chapters.append(attrs.evolve(chapter, charts=kept))
        room -= len(kept)
    if results.deployments:
        chapters.append(Chapter("Deployments", sections=[_bare(summary(results, MAX_ROWS))]))

    if results.fleets:
        chapters.append(Chapter("Fleets", sections=list(map(_bare, fleet_summary(results)))))

    context, names = results._context, _explainable(results)
    for name in names[:MAX_EXPLAINED]:
        context.progress(f"Explaining {name}", 0, None)
        is_fleet = names_a_fleet(context, name)
        whole = _explanation(
            fleet_explained(context, name) if is_fleet else explained(context, name, context.point(name))
        )
        chapters.append(attrs.evolve(whole, sections=(), details=whole.sections))
    if rest := names[MAX_EXPLAINED:]:
        listed = ", ".join(rest[:_NAMES_LISTED]) + (" and others" if rest[_NAMES_LISTED:] else "")
        omissions.append(
            f"Explanations are slow, so only the first {MAX_EXPLAINED} of {len(names):,} deployments have one. "
            f"For {listed}, use `--only` or `infer explain`."
        )
    if results.asserts:
        chapters.append(Chapter("Assertions", sections=[_assertions(results)]))
    return Report([*chapters, *_notes(results.notes)], list(_verdicts(results)), omissions)


def of_explanation(explanation: Explanation | FleetExplanation) -> Report:
    return Report([_explanation(explanation), *_notes(explanation.notes)])


def _questions(results: Results) -> Iterator[tuple[Chapter, Iterator[Chart]]]:
    """Each with its charts, which cost nothing until they are read."""
    for name, search in results.searches.items():
        section = search_section(name, search, results.units)
        yield _question(name, "search", section), search_charts(name, search)
    for table in results.tables.values():
        (section,) = table_sections(table, MAX_ROWS)
        yield _question(table.name, "table", section), table_charts(table)


def _question(name: str, sort: str, section: Section) -> Chapter:
    return Chapter(name, sort, subtitle=section.title.removeprefix(name), sections=[_bare(section)])


def _explainable(results: Results) -> list[str]:
    """Fleets, then deployments and the searches with one result, in the file's order."""
    names = [name for name in (*results.fleets, *results.deployments) if not results._context.why_absent(name)]
    names += [name for name, search in results.searches.items() if len(search.points) == 1]
    declared = results._context.document.scope.names
    return sorted(names, key=lambda name: (name not in results.fleets, declared[name].word.span.line))


def _explanation(explanation: Explanation | FleetExplanation) -> Chapter:
    """Without its notes, which have a chapter of their own."""
    name, (headline, *rest) = explanation.name, explanations.sections(attrs.evolve(explanation, notes=()))
    is_fleet = isinstance(explanation, FleetExplanation)
    charts = (
        day_charts(name, explanation.periods)
        if isinstance(explanation, FleetExplanation)
        else explanation_charts(explanation)
    )
    return Chapter(name, "fleet" if is_fleet else "explanation", [_bare(headline)], list(charts), rest)


def _assertions(results: Results) -> Section:
    shown = sorted(results.asserts, key=lambda assertion: assertion.holds)[:MAX_ROWS]
    rows = [(readable(item.holds), str(item.line), item.text, item.message or "") for item in shown]
    hidden = len(results.asserts) - len(shown)
    cut = [Line(f"The table leaves out {counted(hidden, 'assertion')}.", "faint")] if hidden else []
    section = listing("", ("holds", "line", "assertion", "message"), rows, [*verdicts(results), *cut])
    return attrs.evolve(section, columns=[column for column in section.columns if any(column.cells)])


def _verdicts(results: Results) -> Iterator[Line]:
    if results.asserts:
        yield verdicts(results)[-1]
    for name, search in results.searches.items():
        if not search.points:
            yield Line(f"The search `{name}` found nothing.", "bad")


def _notes(notes: Sequence[str]) -> list[Chapter]:
    return [Chapter("Notes", sections=[Section(lines=[Line(note) for note in notes])])] if notes else []


def _bare(section: Section) -> Section:
    """Its chapter has the title."""
    return attrs.evolve(section, title="")
