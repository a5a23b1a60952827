"""What a plan recommends, and how far to trust it."""

from collections.abc import Iterator

import attrs

from infer._api.planning.plans import Plan
from infer._api.planning.request import Request
from infer._render.searches import verdict
from infer._render.sections import Line, Section, span
from infer.compiler.questions.error_estimates import Intervals
from infer.dsl.units import parse_quantity

_SHOWN = ("ttft", "tpot", "attainment", "cost")
_LONG_TTFT = 5.0


def conclusion(plan: Plan, request: Request) -> Section:
    section = verdict(plan.results.searches, plan.best)
    return attrs.evolve(section, lines=[*section.lines, *_doubts(plan, request), *_queue(plan, request)])


def _doubts(plan: Plan, request: Request) -> Iterator[Line]:
    """The cheapest layout lies right at a limit, so about half of all real servers would miss that."""
    if not plan.intervals:
        return
    spans = {name: span(plan.intervals.get(name), plan.results.units.get(name, "")) for name in _SHOWN}
    if shown := ", ".join(f"{name} {ends}" for name, ends in spans.items() if ends):
        yield Line(f"Its 80% intervals: {shown}.")
    if missed := ", ".join(_missed_at_the_bad_end(plan.intervals, request)):
        way_out = "Add replicas, or measure it." if request.safe else "Use --safe for a layout that does not."
        yield Line(f"At their bad end it misses {missed}. {way_out}", "warning")


def _missed_at_the_bad_end(intervals: Intervals, request: Request) -> Iterator[str]:
    if request.percentile:
        if (ends := intervals.get("attainment")) and ends[0] < parse_quantity(request.percentile)[0]:
            yield "--percentile"
    else:
        for name, limit in (("ttft", request.ttft), ("tpot", request.tpot)):
            if limit and (ends := intervals.get(name)) and ends[1] > parse_quantity(limit)[0]:
                yield f"--{name}"
    if "rate" in request.workload and (ends := intervals.get("utilization")) and ends[1] > 1:
        yield "--rate"


def _queue(plan: Plan, request: Request) -> Iterator[Line]:
    """At full use, a search can double the batch, and so the queue, for the last thousandth of throughput."""
    if plan.best and not (request.has_load or request.ttft):
        ttft = plan.results.searches[plan.best].points[0].metrics["ttft"]
        if isinstance(ttft, float) and ttft > _LONG_TTFT:
            yield Line("With no load and no --ttft, it takes any queue that adds throughput. A limit may cost little.")
