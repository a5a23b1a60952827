"""Evaluates a whole file: its searches, deployments, tables and assertions."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import attrs
import numpy as np

from infer.compiler.questions.assertions import Assertion, checked
from infer.compiler.questions.cache_notes import cache_notes
from infer.compiler.questions.context import Context
from infer.compiler.questions.dataframe import frame_of
from infer.compiler.questions.display import Displayed
from infer.compiler.questions.error_estimates import ErrorBars, Intervals, error_bars, intervals_of
from infer.compiler.questions.findings import Search
from infer.compiler.questions.notes import notes_on
from infer.compiler.questions.tables import Table
from infer.compiler.runtime.evaluated import Cell
from infer.compiler.search.methods import check_method
from infer.dsl.resolution.scopes import Declaration

if TYPE_CHECKING:
    from pandas import DataFrame


@attrs.frozen(eq=False, kw_only=True)
class Results(Displayed):
    """What `infer compile` prints. Numbers are in the JSON units, and null is None."""

    deployments: Mapping[str, Mapping[str, Cell]]
    """The metrics of each deployment, by name."""
    tables: Mapping[str, Table]
    searches: Mapping[str, Search]
    asserts: tuple[Assertion, ...]
    errors: Mapping[str, ErrorBars | None]
    """For each deployment, the median and p90 errors on measured runs like it that the fit did not see."""
    notes: tuple[str, ...]
    """Assumptions and warnings."""
    units: Mapping[str, str]
    """The unit of each metric."""
    _context: Context = attrs.field(repr=False)

    @functools.cached_property
    def intervals(self) -> Mapping[str, Intervals | None]:
        """For each deployment and metric, the 10th and 90th percentile of what a real server would show.

        It is None for a deployment that no measured runs are like, and for a metric that is null.
        """
        context = self._context
        present = context.evaluated(name for name in self.deployments if not context.why_absent(name))
        return {**dict.fromkeys(self.deployments), **intervals_of(present, context.document.schema.metrics)}

    @property
    def ok(self) -> bool:
        """Whether every assertion holds and every search found something."""
        return all(item.holds for item in self.asserts) and all(search.points for search in self.searches.values())

    def to_pandas(self) -> "DataFrame":
        """A row for each deployment, and for each point that a search found. Each table has its own `to_pandas`."""
        rows, first = self._records()
        metrics = self._context.document.schema.metrics
        kinds = {name: float if metric.type == "number" else object for name, metric in metrics.items()}
        columns = {
            name: np.array([row.get(name) for row in rows], kinds.get(name, object)) for name in [*first, *kinds]
        }
        units = {name: unit for search in self.searches.values() for name, unit in search.units.items()}
        return frame_of(columns, {**units, **self.units})

    def _records(self) -> tuple[list[dict[str, Cell]], list[str]]:
        """The rows of `to_pandas`, and the columns that come before the metrics."""
        rows = [{"deployment": name, **metrics} for name, metrics in self.deployments.items()]
        points = [(name, point) for name, search in self.searches.items() for point in search.points]
        rows += [{"deployment": name, **point.settings, **point.metrics} for name, point in points]
        return rows, ["deployment", *(setting for _, point in points for setting in point.settings)]


def compile_document(context: Context, only: Sequence[str] = (), method: str = "auto") -> Results:
    """With `only`, just those deployments, tables and searches, and no assertion."""
    document = context.document
    sorts = (document.schema.root.sort, "table", "search")
    chosen = [document.find(name, *sorts) for name in only] or [found for sort in sorts for found in document.own(sort)]
    deployments, tables, searches = ([found for found in chosen if found.sort == sort] for sort in sorts)
    assertions = [] if only else document.assertions

    needed = [*(found.name for found in chosen), *document.names_in(*assertions)]
    found = run_searches(context, document.search_order(needed), method)
    document = context.document
    absent = {each.name: why for each in deployments if (why := context.why_absent(each.name))}
    evaluated = context.evaluated(each.name for each in deployments if each.name not in absent)
    questions = [document.question(table, context.answers) for table in tables]

    nodes = [(name, result.points.node) for name, result in evaluated.items()]
    nodes += [(variant.subject, variant.node) for question in questions for variant in question.variants]
    nodes += [(search.name, document.node(point)) for search in searches for point in context.answers[search.name]]
    empty = dict.fromkeys(name for name, search in found.items() if not search.points and tables)
    metrics = document.schema.metrics
    rows = {name: result.metrics(metrics.values()) for name, result in evaluated.items()}
    rows |= {name: {**dict.fromkeys(metrics), "fits": False, "why": why} for name, why in absent.items()}
    return Results(
        deployments={each.name: rows[each.name] for each in deployments},
        tables={question.name: Table(question, context) for question in questions},
        searches={search.name: found[search.name] for search in searches},
        asserts=tuple(checked(assertion, context) for assertion in assertions),
        notes=(
            *notes_on(nodes),
            *cache_notes(evaluated),
            *(f"`{name}` found nothing, so no table has a row for it." for name in empty),
        ),
        errors={name: error_bars(result.points.node) for name, result in evaluated.items()} | dict.fromkeys(absent),
        units={name: metric.unit for name, metric in metrics.items()},
        context=context,
    )


def run_searches(context: Context, order: Sequence[Declaration], method: str = "auto") -> dict[str, Search]:
    check_method(method)
    found = {}
    for declaration in order:
        from infer.compiler.questions.searches import searched  # A file without a search need not wait for it.

        question = context.document.question(declaration, context.answers)
        found[declaration.name], points = searched(question, context, method)
        context.record(declaration, points)
    return found
