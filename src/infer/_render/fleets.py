"""Fleets as sections: their summary and their explanation."""

from collections.abc import Iterator, Mapping, Sequence

from infer._render.sections import Cell, Column, Line, Section, column, readable, span
from infer.compiler.fleets.schedule import Period
from infer.compiler.fleets.worth import Worth
from infer.compiler.questions.fleets import FleetExplanation

Fleets = Mapping[str, Mapping[str, Cell]]

HEADLINE = ("chips", "power", "utilization", "monthly_cost", "monthly_revenue", "margin")
_PARTS = {
    "pool": ("peak_replicas", "peak_prefill_replicas", "mean_replicas", "chips", "utilization", "monthly_cost"),
    "traffic": ("ttft", "tpot", "attainment", "uncached_cost", "output_cost", "cost", "monthly_cost", "margin"),
}
_SHARES = ("utilization", "margin", "attainment")
_NOTABLE_GAP = 0.005
_MAX_PERIODS = 48


def summary(fleets: Fleets, units: Mapping[str, str], intervals: Mapping[str, str]) -> Iterator[Section]:
    """A row for each fleet, then for each pool and each class. `intervals` has those of the monthly costs."""
    columns = [Column("fleet", list(fleets))]
    for metric in HEADLINE:
        columns += _figure(metric, [row[metric] for row in fleets.values()], units[metric])
        if metric == "monthly_cost" and any(intervals.values()):
            columns.append(Column("80% interval", [intervals[name] for name in fleets], is_numeric=True))
    yield Section("fleets", columns, [line for name, metrics in fleets.items() for line in _caveats(name, metrics)])
    for group, metrics in _PARTS.items():
        keys = (
            (name, path.rpartition(".")[0])
            for name, row in fleets.items()
            if row["fits"]
            for path in row
            if "." in path
        )
        if rows := [(name, part) for name, part in dict.fromkeys(keys) if part.startswith(f"{group}.")]:
            owners = [Column("fleet", [name for name, _ in rows])] if len(fleets) > 1 else []
            columns = [*owners, Column(group, [part.partition(".")[2] for _, part in rows])]
            for metric in metrics:
                values = [fleets[name][f"{part}.{metric}"] for name, part in rows]
                columns += _figure(metric, values, units[f"{rows[0][1]}.{metric}"])
            yield Section("", columns, keys=1 + len(owners))


def cost_interval(intervals: Mapping[str, tuple[float, float] | None] | None) -> str:
    return span((intervals or {}).get("monthly_cost"), "USD")


def explanation_sections(explanation: FleetExplanation) -> Iterator[Section]:
    name = explanation.name
    yield from summary({name: explanation.metrics}, explanation.units, {name: cost_interval(explanation.intervals)})
    if explanation.bill:
        classes = dict.fromkeys(traffic for charges in explanation.bill.values() for traffic in charges)
        columns = [
            column(pool, [charges.get(traffic, 0) for traffic in classes], "USD")
            for pool, charges in explanation.bill.items()
            if charges
        ]
        yield Section("The month's bill, by class and pool", [Column("traffic", list(classes)), *columns])
    if explanation.worths:
        yield _worths(explanation.worths)
    if 1 < len(explanation.periods) <= _MAX_PERIODS:
        yield _day(explanation.periods)
    if explanation.notes:
        yield Section(lines=[Line(f"Note: {note}", "warning") for note in explanation.notes])


def _figure(metric: str, values: Sequence[Cell], unit: str) -> list[Column]:
    """Its column, unless it is null in every row."""
    found = column(metric, values, "%" if metric in _SHARES else unit)
    return [found] if any(value is not None for value in values) else []


def _caveats(name: str, metrics: Mapping[str, Cell]) -> Iterator[Line]:
    if not metrics["fits"]:
        yield Line(f"{name} does not fit: {metrics['why']}", "warning")
    elif isinstance(gap := metrics["gap"], float) and gap > _NOTABLE_GAP:
        yield Line(f"{name} is not proven cheapest: the solver's bound lies {gap:.1%} below its cost.", "faint")


def _worths(rows: Sequence[Worth]) -> Section:
    columns = [
        Column("field", [row.field for row in rows]),
        Column("now", [readable(row.value, row.unit) for row in rows], is_numeric=True),
        Column("more", [readable(row.step, row.unit) for row in rows], is_numeric=True),
        column("saves a month", [row.saving for row in rows], "USD"),
    ]
    remark = Line("These are slopes. The bill itself moves only when a whole replica is saved.", "faint")
    return Section("What more of a limit is worth", columns, [remark])


def _day(periods: Sequence[Period]) -> Section:
    pools = [[period.pools[name] for period in periods] for name in periods[0].pools]
    rates = [sum(sum(pool.rates.values()) for pool in period.pools.values()) for period in periods]
    columns = [Column("period", [period.hours for period in periods]), column("load", rates, "req/s")]
    for name, own in zip(periods[0].pools, pools, strict=True):
        counts = (f"{it.replicas:,}" + (f" + {it.prefill_replicas:,}" if it.prefill_replicas else "") for it in own)
        columns += [Column(name, list(counts), "replicas", is_numeric=True)] if any(it.chips for it in own) else []
    idle = [round(sum(pool.idle_chips for pool in period.pools.values()), 1) for period in periods]
    return Section("The day", [*columns, column("idle chips", idle)])
