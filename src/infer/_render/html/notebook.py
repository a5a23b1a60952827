"""Gives results their tables in a notebook. The package imports this for that effect."""

from collections.abc import Iterable

from infer._render import explanations, results
from infer._render.html.elements import element, section_elements, written
from infer._render.searches import search_section
from infer._render.sections import Section
from infer.compiler.fleets.metrics import OF_A_FLEET
from infer.compiler.metrics.declared import METRICS
from infer.compiler.questions.display import as_html
from infer.compiler.questions.explanations.explanation import Explanation
from infer.compiler.questions.findings import Search
from infer.compiler.questions.fleets import FleetExplanation
from infer.compiler.questions.results import Results
from infer.compiler.questions.tables import Table

MAX_ROWS = 60


@as_html.register
def _results(found: Results) -> str:
    return _fragment(results.sections(found, MAX_ROWS))


@as_html.register
def _table(table: Table) -> str:
    return _fragment(results.table_sections(table, MAX_ROWS))


@as_html.register
def _search(search: Search) -> str:
    return _fragment(
        [search_section("search", search, {metric.name: metric.unit for metric in (*METRICS, *OF_A_FLEET)})]
    )


@as_html.register
def _explanation(explanation: Explanation | FleetExplanation) -> str:
    return _fragment(explanations.sections(explanation))


def _fragment(sections: Iterable[Section]) -> str:
    """In the notebook's own style. The classes keep MathJax from reading `$` as mathematics."""
    parts = (part for section in sections for part in section_elements(section))
    return written(element("div", *parts, class_="tex2jax_ignore mathjax_ignore"))
