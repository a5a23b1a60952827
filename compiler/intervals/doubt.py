"""Carries the doubt about step times through the queues to each metric's interval. docs/intervals.md derives it.

A deployment's program runs twice more, with faster and with slower steps. With m the metric, c how far those runs
move its logarithm, and r the width of what step times leave unexplained:

    high = m exp(sqrt(c_up² + r_above²)),   low = m exp(-sqrt(c_down² + r_below²))
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.intervals.coverage import is_open, slow_dispatches
from infer.compiler.intervals.setups import callees_of, own_pools_of
from infer.compiler.intervals.widths import Width, Widths, widths_of
from infer.compiler.serving.target import Target
from infer.dsl.metrics import end_of
from infer.dsl.resolution.nodes import Node

Reader: TypeAlias = Callable[[str], Any]
"""From a metric's name to its values."""

OVERLOAD_SECONDS = 3600.0
"""An overloaded queue grows without end, so its wait is that of an overload which lasts this long."""

_WITH_THROUGHPUT = ("throughput", "chip_throughput", "total_throughput", "request_rate", "goodput")
_AGAINST_THROUGHPUT = ("cost", "input_cost", "output_cost", "cached_cost", "uncached_cost", "request_cost", "energy")
_OWN_SOURCES = {name: name for name in ("ttft", "ttft_p99", "tpot_p99", "drawn_energy")} | {
    "drawn_power": "drawn_energy"
}
_BACKLOG_SHARES = {"ttft": 0.5, "latency": 0.5, "ttft_p99": 0.99}
"""A backlog grows evenly, so the mean request waits for half of its final length."""
_TINY = 1e-30


@attrs.frozen
class Doubt:
    widths: Widths
    is_open: bool
    scalings: dict[str, tuple[float, float]]
    """By the path of a field, its factors at the fast and at the slow end."""

    @classmethod
    def of(cls, deployment: Node) -> "Doubt | str":
        widths = widths_of(deployment)
        if isinstance(widths, str):
            return widths
        step = widths["step"]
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
        # A request that takes longer than step times explain fares as one under a tighter limit would.
        for name, source in (("ttft", "ttft"), ("tpot", "tpot_p99")):
            if getattr(deployment.at("target"), "kind", None) is Target and deployment.at(f"target.{name}") is not None:
                own = widths.get(source, Width())
                below, above = (math.hypot(*pair) - pair[0] for pair in zip(step, own, strict=True))
                scalings[f"target.{name}"] = math.exp(below), math.exp(-above)
        return cls(widths, is_open(deployment), scalings)

    def factors(self, paths: Sequence[str]) -> NDArray[np.float64]:
        """Two rows, for the fast and the slow end: the factor on the number at each of those paths."""
        return np.array([self.scalings.get(path, (1.0, 1.0)) for path in paths]).T

    def end(self, name: str, nominal: Reader, fast: Reader, slow: Reader, xp: Any = np) -> Any:
        """An end such as `high(tpot)`, from the metrics of the three runs. `xp` is NumPy or `jax.numpy`."""
        end, metric = end_of(name)
        extreme, side = (xp.maximum, 1) if end == "high" else (xp.minimum, -1)

        def carried(metric: str) -> Any:
            return extreme(nominal(metric), extreme(fast(metric), self._under_overload(metric, slow, xp)))

        def with_own_error(metric: str) -> Any:
            own = self._own(metric)[side > 0]
            if not own:
                return carried(metric)
            moved = xp.log(xp.maximum(carried(metric), _TINY) / xp.maximum(nominal(metric), _TINY))
            return nominal(metric) * xp.exp(side * xp.sqrt(moved**2 + own**2))

        if metric == "latency":
            return carried(metric) + with_own_error("ttft") - carried("ttft")
        return with_own_error(metric)

    def _own(self, metric: str) -> Width:
        served = self.widths.get("offered" if self.is_open else "throughput", Width())
        if metric in _WITH_THROUGHPUT:
            return served
        if metric in _AGAINST_THROUGHPUT and not self.is_open:  # A steady rate fixes the cost of a token.
            return Width(served.above, served.below)
        return self.widths.get(_OWN_SOURCES.get(metric, ""), Width())

    def _under_overload(self, metric: str, slow: Reader, xp: Any) -> Any:
        """The queueing formulas stop just short of full load. Past it, what cannot be served piles up as in a fluid."""
        value = slow(metric)
        if not self.is_open:
            return value
        load = xp.maximum(slow("utilization"), 1.0)
        backlog = (load - 1) * OVERLOAD_SECONDS
        if metric in (
            "attainment",
            "goodput",
        ):  # Only those who come before a second's backlog has formed are served well.
            return value / (1 + backlog)
        if metric in _BACKLOG_SHARES:
            return value + _BACKLOG_SHARES[metric] * backlog
        return value / load if metric in _WITH_THROUGHPUT else value * load if metric in _AGAINST_THROUGHPUT else value


_DOUBTS: WeakKeyDictionary[Node, Doubt | str] = WeakKeyDictionary()


def doubt_of(deployment: Node) -> Doubt | str:
    """Its doubt, or why it has no intervals."""
    if deployment not in _DOUBTS:
        _DOUBTS[deployment] = Doubt.of(deployment)
    return _DOUBTS[deployment]
