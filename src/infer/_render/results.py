"""A compiled file, as sections."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from infer._render.searches import search_section
from infer._render.sections import Cell, Column, Line, Section, column, counted, readable, span
from infer.compiler.metrics.declared import METRICS
from infer.compiler.questions.assertions import Assertion
from infer.compiler.questions.results import Results
from infer.compiler.questions.tables import Chunk, Table
from infer.compiler.runtime.evaluated import cell

_MAX_REASONS = 8
_MAX_SIDE_BY_SIDE = 4
_HEADLINE = ("chips", "running", "ttft", "tpot", "speed", "chip_throughput", "cost", "memory", "bound")
_HEADLINE_INTERVALS = ("ttft", "tpot", "cost")
_SUMMARY = (
    *("chips", "running", "ttft", "ttft_p99", "tpot", "tpot_p99", "latency", "speed"),
    *("throughput", "chip_throughput", "request_rate"),
    *("cost", "input_cost", "output_cost", "hourly_cost", "energy", "memory", "kv_capacity", "bound"),
)


def sections(results: Results, max_rows: int | None = None) -> Iterator[Section]:
    """Tables are evaluated as this is read, and no further than `max_rows`."""
    subjects = {variant.subject for table in results.tables.values() for variant in table._question.variants}
    if results.deployments and subjects.isdisjoint(results.deployments):
        yield summary(results, max_rows)
    elif unfit := list(_unfit_deployments(results.deployments)):
        yield Section(lines=_at_most(unfit, len(unfit), "deployment"))
    if subjects.isdisjoint(results.fleets):
        yield from fleet_summary(results)
    elif unfit := list(_unfit_deployments(results.fleets)):
        yield Section(lines=_at_most(unfit, len(unfit), "fleet"))
    for name, search in results.searches.items():
        yield search_section(name, search, results.units)
    for table in results.tables.values():
        yield from table_sections(table, max_rows)
    if results.asserts:
        yield Section(lines=verdicts(results))
    if results.notes:
        yield Section(lines=[Line(f"Note: {note}", "warning") for note in results.notes])


def summary(results: Results, max_rows: int | None = None) -> Section:
    """A few deployments stand side by side with many metrics. Many get a row each, with the headline."""
    deployments, units = results.deployments, results.units
    shown = dict(itertools.islice(deployments.items(), max_rows))
    core = {metric.name for metric in METRICS}
    added = [name for name in units if name not in core and any(row.get(name) is not None for row in shown.values())]
    if len(shown) <= _MAX_SIDE_BY_SIDE:
        names = [*_SUMMARY, *added]
        columns = [Column("metric", names)]
        for name, metrics in shown.items():
            columns.append(Column(name, [readable(metrics[m], units[m]) for m in names], is_numeric=True))
            columns += _interval_column(f"{name}, 80%", [(name, m) for m in names], results)
    else:
        columns = [Column("deployment", list(shown))]
        for metric in (*_HEADLINE, *added):
            columns.append(column(metric, (row[metric] for row in shown.values()), units[metric]))
            if metric in _HEADLINE_INTERVALS:
                columns += _interval_column(f"{metric}, 80%", [(name, metric) for name in shown], results)
    unfit = list(_unfit_deployments(shown))
    lines = [*_at_most(unfit, len(unfit), "deployment"), *_cut(len(shown), len(deployments))]
    return Section("deployments", columns, lines)


def fleet_summary(results: Results) -> Iterator[Section]:
    if results.fleets:
        from infer._render import fleets

        intervals = {name: fleets.cost_interval(results.intervals[name]) for name in results.fleets}
        yield from fleets.summary(results.fleets, results.units, intervals)


def table_sections(table: Table, max_rows: int | None = None) -> Iterator[Section]:
    """One section, unless the table is too long to hold at once."""
    if not len(table):
        yield Section(table.name, lines=[Line("No rows.", "faint")])
    for index, chunk in enumerate(table._chunks()):
        count = min(len(chunk), max_rows or len(chunk))
        section = _page(table, chunk, count)
        if max_rows is not None:
            yield attrs.evolve(section, lines=[*section.lines, *_cut(count, len(table))])
            return
        yield attrs.evolve(section, title=f"{section.title}, continued") if index else section


def verdicts(results: Results) -> list[Line]:
    failed = [assertion for assertion in results.asserts if not assertion.holds]
    if not failed:
        count = len(results.asserts)
        return [Line("The assertion holds." if count == 1 else f"All {count:,} assertions hold.", "good")]
    lines = [line for assertion in failed for line in _failure(assertion, results._context.document.source.name)]
    return [*lines, Line(f"{len(failed):,} of {counted(len(results.asserts), 'assertion')} failed.", "bad")]


def _interval_column(heading: str, figures: Sequence[tuple[str, str]], results: Results) -> list[Column]:
    """A cell for each deployment and metric, or no column where none of them has any width."""
    cells = [span((results.intervals[name] or {}).get(metric), results.units[metric]) for name, metric in figures]
    return [Column(heading, cells, is_numeric=True)] if any(cells) else []


def _failure(assertion: Assertion, file: str) -> Iterator[Line]:
    message = f": {assertion.message}" if assertion.message else ""
    yield Line(f"{file}:{assertion.line}: assertion failed{message}", "bad")
    yield Line(f"  assert {assertion.text}")
    if assertion.why:
        yield Line(f"  where {assertion.why}")


def _page(table: Table, chunk: Chunk, count: int) -> Section:
    columns = []
    for heading in table.columns:
        values = [cell(value) for value in chunk.columns[heading.name][:count].tolist()]
        columns.append((_setting if heading.name in table.swept else column)(heading.name, values, heading.unit))
    title, keys = table.name, 1 + len(table.swept)
    if table.swept and len(subjects := set(columns[0].cells)) == 1:
        title, keys, columns = f"{title} of {subjects.pop()}", keys - 1, columns[1:]
    unfit = np.flatnonzero(~chunk.fits[:count]).tolist()
    reasons = chunk.reasons() if unfit and "why" not in chunk.columns else {}
    lines = [
        Line(f"{_label(columns[:keys], row)} does not fit: {reasons[row]}", "warning")
        for row in _firsts(unfit, reasons)
    ]
    return Section(title, columns, _at_most(lines, len(unfit) if reasons else 0, "row"), keys=keys)


def _setting(name: str, values: Sequence[Cell], unit: str) -> Column:
    """With the fewest digits that still tell the values apart."""
    distinct = set(values)
    enough = (
        digits for digits in range(3, 17) if len(set(column(name, distinct, unit, digits).cells)) == len(distinct)
    )
    return column(name, values, unit, next(enough, 17))


def _firsts(rows: Sequence[int], reasons: Mapping[int, str]) -> list[int]:
    """The first row of each run that does not fit, then the others."""
    every = set(rows)
    return sorted(sorted((row for row in rows if row in reasons), key=lambda row: row - 1 in every)[:_MAX_REASONS])


def _label(keys: Sequence[Column], row: int) -> str:
    return ", ".join(
        key.cells[row] if key.heading == "deployment" else f"{key.heading} = {key.cells[row]} {key.unit}".rstrip()
        for key in keys
    )


def _unfit_deployments(deployments: Mapping[str, Mapping[str, Cell]]) -> Iterator[Line]:
    for name, metrics in deployments.items():
        if not metrics["fits"]:
            yield Line(f"{name} does not fit: {metrics['why']}", "warning")


def _at_most(lines: Sequence[Line], total: int, noun: str) -> list[Line]:
    shown = list(lines[:_MAX_REASONS])
    if total > len(shown):
        shown.append(Line(f"And {counted(total - len(shown), f'more {noun}')}: `--format json` says why.", "warning"))
    return shown


def _cut(shown: int, total: int) -> list[Line]:
    hint = f"These are the first {shown:,} of {total:,} rows. Write them all with `-o rows.csv`."
    return [Line(hint, "faint")] if shown < total else []
