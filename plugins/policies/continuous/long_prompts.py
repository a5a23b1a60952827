"""The prefill times of the longest prompts, which make the tails under open arrivals. docs/queueing.md derives it."""

import attrs

from infer.plugin import Z_99, Number, Replica, Workload, jnp
from infer.plugins.policies.continuous.mixed_steps import MixedSteps
from infer.plugins.policies.queueing.queues import Delay, root, scaled
from infer.plugins.policies.queueing.tails import Z_90, p90_prompt

_FAR_TAIL = 1.5
"""A queue's p99 grows with this power of a factor on E[work²], since it goes with E[work³] / E[work²]. Tuned."""


@attrs.frozen
class LongPrompts:
    """What one prompt takes by itself: that of the mean length, and those at two percentiles."""

    typical: Number
    p90: Number
    p99: Number
    widening: Number
    """The factor on E[work²]. Attention makes the work grow with a power y of the length, so a log-normal's
    m = E[L²] / E[L]² becomes m^(y²)."""

    @classmethod
    def of(cls, replica: Replica, workload: Workload, others: Number = 0.0, mixes: Number = 0.0) -> "LongPrompts":
        """Beside that many `others` that decode, in the same steps where the engine `mixes` the two."""
        mixed, longer = MixedSteps(replica, workload, others, others, 0.0), p90_prompt(workload)
        alone = (mixed.alone(mixes * others, length) for length in (1.0, longer, workload.inputs.p99))
        chunks, passes = zip(*alone, strict=True)
        typical, p90, p99 = (cost.time.total * n for cost, n in zip(replica.costs(*chunks), passes, strict=True))
        power = jnp.clip(jnp.log(p90 / typical) / jnp.maximum(jnp.log(longer), 1e-3), 1.0, 2.0)
        return cls(typical, p90, p99, workload.inputs.square ** (power**2 - 1))

    def widened(self, wait: Delay) -> Delay:
        """The wait behind these prompts, from that behind prompts whose work is proportional to their length."""
        return attrs.evolve(scaled(wait, self.widening), excess=self.widening**_FAR_TAIL * wait.excess)

    def p99_of_longest(self, count: Number) -> Number:
        """Among a mean `count` of them. A normal variable exceeds about z² = 2.326² + 2 ln n with the chance 1% / n."""
        deviations = root(Z_99**2 + 2 * jnp.log(count))
        return self.p90 * (self.p99 / self.p90) ** ((deviations - Z_90) / (Z_99 - Z_90))
