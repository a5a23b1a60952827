"""The steps that a replica runs while prompts arrive at random, near one batch size. docs/queueing.md derives it."""

import functools

import attrs

from infer.plugin import Number, as_tree, jnp, solve
from infer.plugins.policies.continuous.gathering import Gathering
from infer.plugins.policies.continuous.open_runs import Runs
from infer.plugins.policies.queueing.fixed_point import MAX_FEEDBACK
from infer.plugins.policies.queueing.queues import MAX_LOAD, at_most, emptiness, relative_variance

_BACKLOG, _BACKLOG_BURSTS = 2.7, 0.33
"""A backlog keeps a run of mixed steps going with a probability near load^(2.7 / v^0.33), for Kingman's v. Tuned."""
_RISING = 0.65
"""How soon above its floor the count of requests in a step varies as a Poisson count does. Tuned."""
_LAST_STEPS = 1.61
"""A hold lasts this many steps more than its group takes to fill. Tuned."""
_UNDER_WAY, _LEFT_OVER = 0.86, 0.52
"""The shares that a held prompt waits for of the run in which it came, and of the gap between two groups. Tuned."""
_EVENED = 0.15
"""After a short step, even arrivals are due the sooner, so uneven steps count by this power of their gaps. Tuned."""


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
    hold: Gathering
    held_steps: Number
    """What the prefill of a held group takes beyond one prompt's steps."""
    last_step: Number
    """The factor on the time of a step that no prefill follows: a pipeline drains, and last chunks are short."""
    uneven: Number
    """The relative variance of a step's time that its longest prompts cause."""
    decode_time: Number
    decoding: Number
    """The chance that a replica without a prompt runs decode steps."""
    prompts: Number
    time: Number
    slope: Number

    def settled(self, most: Number) -> "StepMix":
        """At the mean mixed step: x = what arrives during one, and what arrives between them, up to `most`."""

        def excess(prompts: Number) -> Number:
            moved = self._at(prompts)
            return prompts - moved.arrivals - moved.between

        # What arrives during a step is linear in x, and what arrives between them falls with x. That brackets it.
        feedback = jnp.maximum(1 - self.rate * self.slope, 1e-4)
        low = jnp.clip(self._at(0.0).arrivals / feedback, 1 / self.chunks, self.full)
        high = jnp.clip(low - excess(low) / feedback, low, self.full)
        return self._at(jnp.minimum(solve(excess, low, high, rounds=2), most))

    def beside(self, decode_time: Number, added: Number) -> "StepMix":
        """With other decode steps, and that much `added` to a mixed step. Both gather more prompts."""
        moved = attrs.evolve(self, decode_time=decode_time)
        more = (1 - self.busy) * (moved._by_chance / self._by_chance - 1)
        more += self.busy * self.rate * added / self.prompts
        moved = moved._at(jnp.clip(self.prompts * (1 + more), 1 / self.chunks, self.full))
        return attrs.evolve(moved, time=moved.time + added)

    @functools.cached_property
    def group(self) -> Number:
        """The requests that begin a prefill together after decode steps: the held ones, or those of the last step."""
        return jnp.minimum(jnp.maximum(self._by_chance, self.hold.group), self.chunks * self.full)

    @functools.cached_property
    def arrivals(self) -> Number:
        """During one mixed step."""
        return self.rate * self.time

    @functools.cached_property
    def busy(self) -> Number:
        """The share of the time in mixed steps."""
        return jnp.minimum(self.arrivals / self.prompts, MAX_LOAD)

    @property
    def between(self) -> Number:
        """For each mixed step, the arrivals during decode steps: those of a pause, over the steps of a run."""
        unheld, held = self._pause
        return (unheld + held) * self._ending

    @functools.cached_property
    def hold_time(self) -> Number:
        """How long prompts are held after a run. Bursts change how many come in that time, and hardly the time."""
        hold, (unheld, held) = self.hold, self._pause
        held += hold.share * unheld / self._by_chance * (at_most(hold.wanted, hold.expected) - hold.joined)
        return jnp.maximum(held, 0.0) / self.rate

    @property
    def per_group(self) -> Number:
        """The mixed steps for each group of prompts that begins a run."""
        return 1 / (self._ending + 1e-4)

    @functools.cached_property
    def held_time(self) -> Number:
        """The mean prompt's wait for other ranks' prompts, by Little's law, and for the prefills of earlier groups."""
        first = jnp.clip(self.arrivals, 1.0, self.hold.wanted)
        waiting = first + jnp.minimum(self.hold.joined, self.hold.wanted - first) / 2
        under_way = _UNDER_WAY * self.hold.in_run * self.busy * self._further * self.time
        return waiting * self.hold_time * self._ending / self.prompts + under_way + self.left_over_time

    @functools.cached_property
    def left_over_time(self) -> Number:
        """The part of that in which it waits for a later group, since its rank had others before it."""
        gap, groups = self.prompts * self.per_group, self.hold.groups
        return _LEFT_OVER * groups.left_over * jnp.minimum(gap, groups.size) / self.rate

    @property
    def run(self) -> Number:
        """The steps of a run of prefills that overlap."""
        return self._runs.steps

    @functools.cached_property
    def _runs(self) -> Runs:
        joining = self.arrivals * (1 - self.hold.in_run + 1e-9)
        return Runs(arrivals=joining, chunks=self.chunks, gaps=self.gaps, square=self.square)

    @property
    def _further(self) -> Number:
        """The steps of a group's prefill before its last."""
        return self.chunks - 1 + self.held_steps

    @functools.cached_property
    def _pause(self) -> tuple[Number, Number]:
        """What comes in the decode steps after a run: until a first prompt waits, and while that is held."""
        hold, gathered = self.hold, (self.gathered, self.mixing)
        in_last_steps = _LAST_STEPS * hold.share * hold.too_few(*gathered) * self.rate * self.decode_time
        return self.none_came * self._by_chance, hold.joining(*gathered) + in_last_steps

    @property
    def gathered(self) -> Number:
        """The arrivals that wait at the end of a run: those of its last step, and those that were held before."""
        return self.arrivals * (self.last_step + self.hold.in_run * self._further)

    @functools.cached_property
    def none_came(self) -> Number:
        """The chance that there are none."""
        return jnp.exp(-emptiness(self.gathered, self.mixing))

    @functools.cached_property
    def _ending(self) -> Number:
        """The chance that a mixed step leaves no prefill unfinished: that it ends a run, and that no backlog stands."""
        power = _BACKLOG / relative_variance(self.gaps, self.square) ** _BACKLOG_BURSTS
        backlog = jnp.clip(self.arrivals / self.full, 1e-9, 1.0) ** power
        return (1 - backlog) / (self._runs.for_each_pause(self.hold.share) + self.held_steps)

    @functools.cached_property
    def _by_chance(self) -> Number:
        """The prompts of a decode step that has any."""
        during = self.rate * self.decode_time
        return 1 + self.decoding * (during / -jnp.expm1(-emptiness(during, self._from_gaps(during))) - 1)

    @functools.cached_property
    def mixing(self) -> Number:
        """Uneven steps and gaps make the arrivals in a step vary more than a Poisson count.

        A long step gathers more prompts for the next, which amplifies the variance as in an AR(1) process.
        """
        own = self.uneven + (self.slope / self.time / self.chunks) ** 2 * self.count_variance
        own *= jnp.minimum(self.gaps, 1.0) ** _EVENED
        return self._from_gaps(self.arrivals) + own / (1 - jnp.minimum(self.rate * self.slope, MAX_FEEDBACK) ** 2)

    def _from_gaps(self, arrivals: Number) -> Number:
        """A large count varies by `gaps` times its mean."""
        return (self.gaps - 1) / jnp.maximum(arrivals, 1.0)

    @functools.cached_property
    def count_variance(self) -> Number:
        """Of the requests in a mixed step: a Poisson count's, but for the floor of one held group."""
        requests, floor = self.chunks * self.prompts, self.hold.group
        poisson = requests * -jnp.expm1(-_RISING * jnp.maximum(requests - floor, 0.0) / jnp.sqrt(floor))
        varied = jnp.minimum(self.gaps, jnp.sqrt(self.gaps))  # A step holds only part of a burst.
        return jnp.maximum(poisson * varied, jnp.minimum(poisson, 0.25))  # Even gaps still give whole numbers.

    def _at(self, prompts: Number) -> "StepMix":
        return attrs.evolve(self, prompts=prompts, time=self.time + self.slope * (prompts - self.prompts))
