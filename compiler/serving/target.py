"""SLOs on single requests, and the share of requests that meet them. docs/queueing.md derives it."""

import math
from collections.abc import Callable, Mapping

import attrs

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import UNLIMITED, Number
from infer.compiler.serving.deployment import Deployment, Technique
from infer.compiler.serving.outcome import Outcome
from infer.compiler.serving.workload import Z_99, Workload
from infer.dsl.fields import quantity, share
from infer.dsl.metrics import Metric
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import kind

_TTFT_SKEW, _TPOT_SKEW = 0.6, 0.25
"""Where a policy gives no p90: an exponential wait's skew for TTFT, and for TPOT that of a sum of several stalls."""
_NORMAL_ODDS, _ODDS_PER_SKEW = 0.2, 1.46
"""The log odds of (p90 - mean) / (p99 - mean) are 0.2 for a normal variable, and fall about linearly with the skew."""
_UNIFORM_SKEW = -0.77
"""The skew at which the 90th percentile lies where a uniform variable's does."""
_ODDS_SLOPE = math.sqrt(8 / math.pi)
_ODDS_BEND = (math.log(99) - _ODDS_SLOPE * Z_99) / Z_99**3
"""The normal distribution's log odds are near slope z + bend z³. These are exact at the median and at the p99."""


@attrs.frozen
class Percentiles:
    """A time over requests, as a shifted log-normal variable with a given mean and 99th percentile.

        t(z) = mean + excess * g(z) / g(z_99),   g(z) = exp(s z - s² / 2) - 1

    z is standard normal, and the `skew` s gives the shape: normal near 0, and with a long upper tail above that.
    """

    mean: Number
    excess: Number
    """The 99th percentile less the mean."""
    skew: Number

    def __add__(self, other: "Percentiles") -> "Percentiles":
        """Of independent times: the squares of the excesses add as variances do, and their cubes as skews do."""
        excess = jnp.sqrt(self.excess**2 + other.excess**2 + 1e-24)
        skew = sum(part.skew * (part.excess / excess) ** 3 for part in (self, other))
        return Percentiles(self.mean + other.mean, excess, skew)

    def within(self, limit: Number) -> Number:
        """The share of requests at or below `limit`. It never reaches 0, so that a search has a slope to follow."""
        skew = jnp.where(jnp.abs(self.skew) < 1e-3, 1e-3, self.skew)
        excess = jnp.maximum(self.excess, 1e-4 * self.mean)
        rise = 1 + (limit - self.mean) / excess * jnp.expm1(skew * Z_99 - skew**2 / 2)
        # Past the distribution's end the logarithm gives way to one that goes on rising.
        bent = jnp.where(rise > 0.1, jnp.maximum(rise, 0.1), 0.01 / (0.2 - jnp.minimum(rise, 0.1)))
        score = jnp.log(bent) / skew + skew / 2
        above, below = jnp.clip(score, 0.0, 7.0), jnp.maximum(-score, 0.0)
        odds = _ODDS_SLOPE * (above - 20 * jnp.log1p(below / 20)) + _ODDS_BEND * above**3
        return jnp.exp(jnp.minimum(odds, 0.0)) / (1 + jnp.exp(-jnp.abs(odds)))  # The logistic, which cannot overflow.


@kind("target")
class Target(Technique):
    """SLOs: limits for each request, and the share of requests that must keep to them. A miss leaves `fits` true."""

    sort = "target"
    order = 90  # After every technique that makes a user wait longer.
    is_measured = True  # It adds no physics of its own.
    metrics = (
        Metric("attainment", "", "SLO attainment: the share of requests that keep to all limits of the `target`."),
        Metric("goodput", "tok/s", "The throughput of the requests that keep to all limits of the `target`."),
    )
    ttft: Number = quantity("s", "The longest time to a request's first token.", positive=True, unset=UNLIMITED)
    tpot: Number = quantity("s", "The longest mean time between a request's tokens.", positive=True, unset=UNLIMITED)
    latency: Number = quantity("s", "The longest time of a whole request.", positive=True, unset=UNLIMITED)
    share: Number = share("The share of requests that must keep to all of these limits.", default=0.9, positive=True)
    tail_factor: Number = quantity(
        "",
        "Scales `tpot_p99`, and not the mean, in `attainment`. An interval's ends move it.",
        default=1,
        positive=True,
    )

    def serve(self, deployment: Deployment, inner: Callable[[Deployment], Outcome]) -> Outcome:
        outcome = inner(deployment)
        if not outcome.metrics.keys() >= {"ttft_p99", "tpot_p99"}:  # Means alone say nothing of a share.
            return outcome
        return outcome.with_metrics(attainment=self.attainment(outcome, deployment.workload))

    def attainment(self, outcome: Outcome, workload: Workload) -> Number:
        """Misses of TTFT and of TPOT are taken as independent, and those of latency as falling among theirs."""
        own = outcome.service
        ttft_skew = _skew(own.ttft, own.ttft_p90, own.ttft_p99, _TTFT_SKEW)
        tpot_skew = _skew(own.tpot, own.tpot_p90, own.tpot_p99, _TPOT_SKEW)
        ttft = Percentiles(outcome["ttft"], outcome["ttft_p99"] - outcome["ttft"], ttft_skew)
        tpot = Percentiles(outcome["tpot"], outcome["tpot_p99"] - outcome["tpot"], tpot_skew)
        decoding, lengths = outcome["latency"] - ttft.mean, workload.outputs
        pace = Percentiles(decoding, decoding * tpot.excess / tpot.mean, tpot.skew)
        shape = jnp.where(lengths.sigma > 0, lengths.sigma, _UNIFORM_SKEW)
        latency = ttft + pace + Percentiles(0.0, decoding * (lengths.p99 - 1), shape)
        # Only the requests above the mean are in the tail.
        tail = self.tail_factor * outcome["tpot_p99"] - tpot.mean
        tpot = attrs.evolve(tpot, excess=jnp.where(self.tpot > tpot.mean, tail, tpot.excess))
        in_ttft, in_tpot, in_latency = (
            jnp.where(limit < UNLIMITED, within(limit), 1.0)
            for within, limit in (
                (self._first_tokens(ttft), self.ttft),
                (tpot.within, self.tpot),
                (latency.within, self.latency),
            )
        )
        return jnp.minimum(in_ttft * jnp.where(workload.output > 1, in_tpot, 1.0), in_latency)

    def _first_tokens(self, ttft: Percentiles) -> Callable[[Number], Number]:
        """The share of them that come within a limit. A fleet's class knows more of that than two percentiles."""
        return ttft.within


def _skew(mean: Number, p90: Number | None, p99: Number | None, otherwise: float) -> Number:
    if p90 is None or p99 is None:
        return otherwise
    ratio = jnp.clip((p90 - mean) / (p99 - mean + 1e-12), 0.05, 0.85)
    return (_NORMAL_ODDS - jnp.log(ratio / (1 - ratio))) / _ODDS_PER_SKEW


def limits_of(deployment: Node, numbers: Mapping[str, float]) -> dict[str, float]:
    """The limits that its `target` states, from its numbers by path. A plugin's block of that name states none."""
    target = deployment.fields.get("target")
    if not isinstance(target, Node) or target.kind is not Target:
        return {}
    return {name: numbers[f"target.{name}"] for name in ("ttft", "tpot", "latency") if target.at(name) is not None}
