"""Carries the doubt about step times through the queues to each metric's interval. docs/intervals.md derives it.

A deployment's program runs twice more, with faster and with slower steps. With m the metric, c how far those runs
move its logarithm, and r the width of what step times leave unexplained:

    high = m exp(sqrt(c_up² + r_above²)),   low = m exp(-sqrt(c_down² + r_below²))
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import attrs
import numpy as np

from infer.compiler.intervals.coverage import Gap, acceptance_doubt, is_open, slow_dispatches, varied_gaps
from infer.compiler.intervals.setups import callees_of, own_pools_of
from infer.compiler.intervals.widths import FIRST_TOKEN, Width, Widths, capacity_width, widths_of
from infer.compiler.serving.target import Target
from infer.dsl.metrics import end_of
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Term, evaluate

Run: TypeAlias = Mapping[str, Any]
"""By name, the values of each metric that a program gives."""

OVERLOAD_SECONDS = 3600.0
"""An overloaded queue grows without end, so its wait is that of an overload which lasts this long."""
BEYOND_THE_SERVER = "ttft_beyond_the_server"
"""A technique's output: the seconds of a TTFT that are no server's time to a first token, such as a round trip."""

_WITH_THROUGHPUT = ("throughput", "chip_throughput", "total_throughput", "request_rate", "goodput")
_TOKEN_COSTS = ("cost", "input_cost", "output_cost", "cached_cost", "uncached_cost")
_AGAINST_THROUGHPUT = (*_TOKEN_COSTS, "request_cost", "task_cost", "energy")
_OWN_SOURCES = {"tpot_p99": "tpot_p99", "drawn_energy": "drawn_energy", "drawn_power": "drawn_energy"}
_BACKLOG_SHARES = {"ttft": 0.5, "ttft_p99": 0.99}
"""A backlog grows evenly, so the mean request waits for half of its final length."""
_MEANS = {"ttft_p99": "ttft", "tpot_p99": "tpot"}
_RATINGS = {"drawn_power": "power", "drawn_energy": "energy"}
_ACCEPTED_DRAFTS = 0.62, 1.2
"""The 10th and 90th percentile of accepted drafts over the typical number, in 155 published acceptance lengths.

The second is 1.25 there, which would accept more than all of a single draft.
"""
_TINY = 1e-30
_IN_TARGET = {"ttft": "target.ttft", "tpot": "target.tail_factor", "latency": "target.latency"}
"""For each limit, the field that carries its own doubt. TPOT's mean has none beyond that of the steps."""


@attrs.frozen
class Doubt:
    widths: Widths
    is_open: bool
    scalings: dict[str, tuple[float, float]]
    """By the path of an engine's field, its factors at the fast and at the slow end."""
    limits: tuple[str, ...]
    """Those that its `target` states."""
    has_typical_acceptance: bool

    @classmethod
    def of(cls, deployment: Node, more: float = 0.0) -> "Doubt | str":
        """`more` widens the doubt about steps."""
        widths = widths_of(deployment)
        if isinstance(widths, str):
            return widths
        step = widths["step"].widened(more)
        widths = {**widths, "step": step}
        scalings = {
            f"{prefix}engine.slowdown": (math.exp(-step.below), math.exp(step.above))
            for prefix, _, _ in own_pools_of(deployment)
        }
        for prefix, factor in slow_dispatches(deployment).items():
            scalings[f"{prefix}engine.network_dispatch_factor"] = 1 / factor, 1.0
        for prefix, callee in callees_of(deployment):
            if isinstance(doubt := doubt_of(callee), str):
                return doubt
            scalings |= {prefix + path: factors for path, factors in doubt.scalings.items()}
        has_target = getattr(deployment.at("target"), "kind", None) is Target
        stated = (name for name in ("ttft", "tpot", "latency") if deployment.at(f"target.{name}") is not None)
        if is_open(deployment):
            widths = {**widths, "capacity": capacity_width(deployment, widths)}
        limits = tuple(stated) if has_target else ()
        return cls(widths, is_open(deployment), scalings, limits, acceptance_doubt(deployment) > 0)

    @property
    def scaled(self) -> set[str]:
        """The paths whose numbers differ at the ends."""
        return {*self.scalings, *(_IN_TARGET[name] for name in self.limits)}

    def factors(self, paths: Sequence[str], nominal: Run, xp: Any = np) -> list[dict[int, Any]]:
        """For the fast and the slow end: by the position of a path, the factor on its number."""
        both = []
        for index, side in enumerate((-1, 1)):
            by_path = {path: factors[index] for path, factors in self.scalings.items()}
            for name in self.limits:
                # A request that takes longer than step times explain fares as one under a tighter limit would.
                longer = self.beyond_steps(name, side, nominal, xp)
                by_path[_IN_TARGET[name]] = longer if name == "tpot" else 1 / longer
            both.append({paths.index(path): factor for path, factor in by_path.items() if path in paths})
        return both

    def end(self, name: str, nominal: Run, fast: Run, slow: Run, xp: Any = np) -> Any:
        """An end such as `high(tpot)`, from the metrics of the three runs. `xp` is NumPy or `jax.numpy`."""
        end, metric = end_of(name)
        extreme, side = (xp.maximum, 1) if end == "high" else (xp.minimum, -1)

        def carried(metric: str, at_slow_end: Any) -> Any:
            return extreme(nominal[metric], extreme(fast[metric], at_slow_end))

        def of(metric: str) -> Any:
            return self.end(f"{end}({metric})", nominal, fast, slow, xp)

        if metric == "tokens_per_step" and self.has_typical_acceptance:  # Times have this in the steps' doubt.
            return 1 + (nominal[metric] - 1) * _ACCEPTED_DRAFTS[side > 0]
        if metric in ("latency", "task_time"):  # They hold one TTFT, or several, and that one's wait in an overload.
            waits = nominal.get("ttfts_in_a_task", 0.0) if metric == "task_time" else 1.0
            return carried(metric, slow[metric]) + waits * (of("ttft") - carried("ttft", slow["ttft"]))
        by_steps = carried(metric, self._under_overload(metric, nominal, slow, xp))
        found = with_own_error(nominal[metric], by_steps, self.own(metric, side, nominal, xp), side, xp)
        if metric in _MEANS:  # On each server a tail lies above its mean, so each of its percentiles does too.
            return xp.maximum(found, of(_MEANS[metric]) * xp.minimum(nominal[metric] / nominal[_MEANS[metric]], 1.0))
        if metric in _RATINGS and side > 0:
            return xp.minimum(found, xp.maximum(of(_RATINGS[metric]), by_steps))
        return found

    def own(self, metric: str, side: int, nominal: Run, xp: Any = np) -> Any:
        """The width, on one side, of what step times leave unexplained."""
        if metric in FIRST_TOKEN:
            return self._of_first_token(metric, side, nominal, xp)
        if metric in _WITH_THROUGHPUT:
            return self._width("offered" if self.is_open else "throughput", side)
        if metric in _AGAINST_THROUGHPUT and not self.is_open:  # A steady rate fixes the cost of a token.
            return self._width("throughput", -side)
        if metric == "utilization":
            return self._width("capacity", -side)
        return self._width(_OWN_SOURCES.get(metric, ""), side)

    def _width(self, source: str, side: int) -> float:
        return self.widths.get(source, Width())[side > 0]

    def _of_first_token(self, metric: str, side: int, nominal: Run, xp: Any) -> Any:
        """The measured doubt is that of a server's own time to a first token, not of all that a TTFT can hold."""
        whole = xp.maximum(nominal[metric], _TINY)
        served = xp.clip(whole - nominal.get(BEYOND_THE_SERVER, 0.0), 0.0, whole)
        seconds = served * abs(math.expm1(side * self._width(metric, side)))
        if metric == "ttft" and not self.is_open:
            # By Little's law a closed load's latency is as sure as its throughput. TTFT is that less the decoding.
            latency, step = nominal["latency"], self.widths["step"]
            decoding = xp.maximum(latency - whole, 0.0) * (math.exp(step.above) - math.exp(-step.below))
            seconds = xp.minimum(seconds, decoding + latency * abs(math.expm1(side * self._width("throughput", -side))))
        return side * xp.log1p(side * seconds / whole)

    def beyond_steps(self, limit: str, side: int, nominal: Run, xp: Any = np) -> Any:
        """The factor by which a time at that end passes what step times explain, with the queues taken as linear.

        For `tpot`, that time is the p99 alone.
        """
        step = self._width("step", side)
        if limit == "tpot":
            return math.exp(side * (math.hypot(step, self._width("tpot_p99", side)) - step))
        whole = xp.maximum(nominal["ttft"], _TINY)
        moved = step * xp.clip(1 - nominal.get(BEYOND_THE_SERVER, 0.0) / whole, 1e-6, 1.0) + 1e-9
        more = xp.expm1(side * (xp.hypot(moved, self._of_first_token("ttft", side, nominal, xp)) - moved))
        return 1 + more * whole / xp.maximum(nominal[limit], _TINY)

    def burden(self, side: int) -> float:
        """The factor on an open load that takes `utilization` from where the steps of that end leave it to its end."""
        step = self._width("step", side)
        return math.exp(side * (math.hypot(step, self._width("capacity", -side)) - step))

    def _under_overload(self, metric: str, nominal: Run, slow: Run, xp: Any) -> Any:
        value = slow[metric]
        if not self.is_open:
            return value
        busiest = xp.maximum(nominal["utilization"], slow["utilization"])
        load = with_own_error(nominal["utilization"], busiest, self._width("capacity", -1), 1, xp)
        return overloaded(metric, value, xp.maximum(load, 1.0))


def overloaded(metric: str, value: Any, load: Any) -> Any:
    """The queueing formulas stop just short of full load. Past it, what cannot be served piles up as in a fluid."""
    backlog = (load - 1) * OVERLOAD_SECONDS
    if metric in ("attainment", "goodput"):
        return value / (1 + backlog)  # Only those who come before a second's backlog has formed are served well.
    if metric in _BACKLOG_SHARES:
        return value + _BACKLOG_SHARES[metric] * backlog
    return value / load if metric in _WITH_THROUGHPUT else value * load if metric in _AGAINST_THROUGHPUT else value


def with_own_error(nominal: Any, by_steps: Any, own: Any, side: int, xp: Any = np) -> Any:
    """Takes an end further out, by a width that adds in quadrature to the one that step times gave."""
    if isinstance(own, float) and not own:
        return by_steps
    moved = side * xp.log(xp.maximum(by_steps, _TINY) / xp.maximum(nominal, _TINY))
    return by_steps * xp.exp(side * (xp.sqrt(moved**2 + own**2 + _TINY) - moved))


_DOUBTS: WeakKeyDictionary[Node, Doubt | str] = WeakKeyDictionary()
_WIDER: WeakKeyDictionary[Node, tuple[list[tuple[Term, Gap]], dict[float, Doubt | str]]] = WeakKeyDictionary()


def doubt_of(deployment: Node) -> Doubt | str:
    """Its doubt, or why it has no intervals."""
    if deployment not in _DOUBTS:
        _DOUBTS[deployment] = Doubt.of(deployment)
    return _DOUBTS[deployment]


def wider_doubts_of(deployment: Node, inputs: Any) -> list[tuple[Any, Doubt]]:
    """Where its layout is varied: for each doubt beyond that of all points, which of these points have it."""
    if deployment not in _WIDER:
        _WIDER[deployment] = varied_gaps(deployment), {}
    gaps, known = _WIDER[deployment]
    if not gaps:
        return []
    more = np.sqrt(sum(np.where(evaluate(applies, inputs), gap.width**2, 0.0) for applies, gap in gaps))
    widths = [width for width in np.unique(more).tolist() if width]
    known |= {width: Doubt.of(deployment, width) for width in widths if width not in known}
    return [(more == width, doubt) for width in widths if isinstance(doubt := known[width], Doubt)]
