"""The steps that a replica runs while prompts arrive at random, near one batch size. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, as_tree, jnp, solve
from infer.plugins.policies.queueing.queues import MAX_LOAD

_BACKLOG_EXPONENT = 2.6
"""A step that serves k prompts at once leaves some waiting with a probability near load^(this * k). Fits M/D/k."""
_GROUP_SHARPNESS = 0.9
"""E[max(g - N, 0)] of a Poisson count with the mean r g is near g exp(-r - this * (1 - 1 / g) r²)."""


@as_tree
@attrs.frozen(kw_only=True)
class StepMix:
    """A mixed step takes t(x) = time + slope (x - prompts) for x prompts' worth of tokens."""

    rate: Number
    """Of prompts."""
    gaps: Number
    """The relative variance of the times between them."""
    square: Number
    """E[L²] / E[L]² of their lengths."""
    chunks: Number
    full: Number
    """The prompts that fill a step."""
    held: Number
    """The requests that a hold makes begin a prefill together. It is 1 where prompts are not held."""
    decode_time: Number
    decoding: Number
    """The chance that a replica without a prompt runs decode steps."""
    prompts: Number
    time: Number
    slope: Number

    def settled(self) -> "StepMix":
        """At the mean mixed step: x = what arrives during one, and what arrives between them."""

        def excess(prompts: Number) -> Number:
            moved = self._at(prompts)
            return prompts - moved.arrivals - moved.between

        return self._at(solve(excess, 1 / self.chunks, self.full, rounds=6))

    @property
    def group(self) -> Number:
        """The requests that begin a prefill together after decode steps: the held ones, or those of the last step."""
        during = self.rate * self.decode_time
        by_chance = 1 + self.decoding * self.gaps * (during / -jnp.expm1(-during) - 1)
        return jnp.minimum(jnp.maximum(by_chance, self.held), self.chunks * self.full)

    @property
    def arrivals(self) -> Number:
        """During one mixed step."""
        return self.rate * self.time

    @property
    def busy(self) -> Number:
        """The share of the time in mixed steps."""
        return jnp.minimum(self.arrivals / self.prompts, MAX_LOAD)

    @property
    def between(self) -> Number:
        """For each mixed step, the arrivals during decode steps: a `group`, unless the last step gathered one."""
        group, met = self.held, self.chunks * self.arrivals / self.held
        # Uneven steps and gaps make an empty step likelier: (1 + r v)^(-1 / v) in place of Poisson's exp(-r).
        v = self.gaps - 1 + (self.slope / self.time) ** 2 * self.prompts / self.chunks * (self.square - 1)
        v = jnp.where(jnp.abs(v) < 1e-6, 1e-6, v / group)
        stretched = jnp.log1p(jnp.maximum(met * v, -0.999)) / v
        empty = jnp.exp(-stretched - _GROUP_SHARPNESS * (1 - 1 / group) * stretched**2)
        load = jnp.clip(self.arrivals / self.full, 1e-9, 1.0)
        return self.group / self.chunks * empty * (1 - load ** (_BACKLOG_EXPONENT * self.chunks * self.full))

    @property
    def count_variance(self) -> Number:
        """Of the requests in a mixed step: a Poisson count's, but for the floor of one `group`."""
        requests = self.chunks * self.prompts
        return requests * -jnp.expm1(-jnp.maximum(requests - self.group, 0.0) / jnp.sqrt(self.group)) * self.gaps

    def _at(self, prompts: Number) -> "StepMix":
        return attrs.evolve(self, prompts=prompts, time=self.time + self.slope * (prompts - self.prompts))
