"""The steps that a replica runs while prompts arrive at random, near one batch size. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, as_tree, jnp, solve
from infer.plugins.policies.queueing.queues import MAX_LOAD, at_most, busy_period, emptiness

_ONE_CHUNK, _MANY_CHUNKS = 2.6, 1.6
"""A backlog keeps a run of mixed steps going with a probability near load^this. Both fit M/D/1's idle chance."""
_RANKS = 0.25
"""More DP attention ranks raise the power for many chunks by this power of their number. Tuned."""


@as_tree
@attrs.frozen(kw_only=True)
class Gathering:
    """How prompts are held for those of other DP attention ranks."""

    share: Number
    """Of the pauses between prefills, those in which they are."""
    wanted: Number
    """The others that a prompt waits for."""
    expected: Number
    """The arrivals within the longest hold."""
    joined: Number
    """Those that come while a lone prompt is held."""
    steps: Number
    """What such a group's prefill takes beyond one prompt's."""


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
    ranks: Number
    full: Number
    """The prompts that fill a step."""
    hold: Gathering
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

        # What arrives during a step is linear in x, and what arrives between them falls with x. That brackets it.
        feedback = jnp.maximum(1 - self.rate * self.slope, 1e-4)
        low = jnp.clip(self._at(0.0).arrivals / feedback, 1 / self.chunks, self.full)
        high = jnp.clip(low - excess(low) / feedback, low, self.full)
        return self._at(solve(excess, low, high, rounds=2))

    def beside(self, decode_time: Number, added: Number) -> "StepMix":
        """With other decode steps, which gather more prompts, and that much `added` to a mixed step."""
        moved = attrs.evolve(self, decode_time=decode_time)
        more = (1 - self.busy) * (moved._by_chance / self._by_chance - 1)
        moved = moved._at(jnp.clip(self.prompts * (1 + more), 1 / self.chunks, self.full))
        return attrs.evolve(moved, time=moved.time + added)

    @property
    def group(self) -> Number:
        """The requests that begin a prefill together after decode steps: the held ones, or those of the last step."""
        held = 1 + self.hold.share * self.hold.joined
        return jnp.minimum(jnp.maximum(self._by_chance, held), self.chunks * self.full)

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
        """For each mixed step, the arrivals during decode steps: those of a pause, over the steps of a run."""
        unheld, held = self._pause()
        return (unheld + held) * self._ending()

    @property
    def hold_time(self) -> Number:
        """How long prompts are held after a run. Bursts change how many come in that time, and hardly the time."""
        hold, (unheld, held) = self.hold, self._pause()
        held += hold.share * unheld / self._by_chance * (at_most(hold.wanted, hold.expected) - hold.joined)
        return jnp.maximum(held, 0.0) / self.rate

    @property
    def held_time(self) -> Number:
        """The mean prompt's wait for other ranks' prompts, by Little's law."""
        first = jnp.clip(self.arrivals, 1.0, self.hold.wanted)
        waiting = first + jnp.minimum(self.hold.joined, self.hold.wanted - first) / 2
        return waiting * self.hold_time * self._ending() / self.prompts

    @property
    def run(self) -> Number:
        """The steps of a run of prefills that overlap. Bursts leave a long gap sooner than Poisson arrivals."""
        arrivals = self.arrivals * 2 / (1 + self.gaps)
        return busy_period(arrivals, self.chunks)

    def _pause(self) -> tuple[Number, Number]:
        """What comes in the decode steps after a run: until a first prompt waits, and while that is held.

        N prompts came in the last step. A hold ends at w, or after the time in which L more come, so it takes in
        E[min(N + L, w)] - E[min(N, w)]. Where N = 0, its time only starts with the first prompt.
        """
        hold, arrivals, mixing = self.hold, self.arrivals, self._mixing
        empty, whole, later = jnp.exp(-emptiness(arrivals, mixing)), hold.wanted + 1, arrivals + hold.expected
        waiting = at_most(whole, arrivals, mixing)
        joining = at_most(whole, later, mixing * (arrivals / later) ** 2) - waiting
        joining += empty * (hold.joined - at_most(whole, hold.expected))
        # The step in which the last one comes has half a step's more.
        joining += jnp.clip(whole - waiting - empty, 0.0, 1 - empty) * self.rate * self.decode_time / 2
        return empty * self._by_chance, hold.share * jnp.maximum(joining, 0.0)

    def _ending(self) -> Number:
        """The chance that a mixed step leaves no prefill unfinished: that it ends a run, and that no backlog stands."""
        arrivals, steps = self.arrivals, self.run + self.hold.steps
        power = _MANY_CHUNKS * self.ranks**_RANKS * (1 - 1 / self.chunks) + _ONE_CHUNK / self.chunks
        return (1 - jnp.clip(arrivals / self.full, 1e-9, 1.0) ** power) / steps

    @property
    def _by_chance(self) -> Number:
        during = self.rate * self.decode_time
        return 1 + self.decoding * self.gaps * (during / -jnp.expm1(-during) - 1)

    @property
    def _mixing(self) -> Number:
        """Uneven steps and gaps make the arrivals in a step vary more than a Poisson count."""
        uneven = (self.gaps - 1) / jnp.maximum(self.arrivals, 1.0)  # A large count varies by `gaps` * mean.
        lengths = self.prompts / self.chunks * (self.square - 1)
        return uneven + (self.slope / self.time) ** 2 * (lengths + self.count_variance / self.chunks**2)

    @property
    def count_variance(self) -> Number:
        """Of the requests in a mixed step: a Poisson count's, but for the floor of one `group`."""
        requests = self.chunks * self.prompts
        poisson = requests * -jnp.expm1(-jnp.maximum(requests - self.group, 0.0) / jnp.sqrt(self.group))
        return jnp.maximum(poisson * self.gaps, jnp.minimum(poisson, 0.25))  # Even gaps still give whole numbers.

    def _at(self, prompts: Number) -> "StepMix":
        return attrs.evolve(self, prompts=prompts, time=self.time + self.slope * (prompts - self.prompts))
