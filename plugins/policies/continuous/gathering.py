"""How open arrivals are held for the prompts of other DP attention ranks. docs/queueing.md derives it."""

from typing import TYPE_CHECKING

import attrs

from infer.plugin import Number, as_tree, jnp
from infer.plugins.policies.continuous.alignment import Alignment
from infer.plugins.policies.continuous.held_groups import HeldGroups
from infer.plugins.policies.continuous.mixed_steps import MixedSteps
from infer.plugins.policies.queueing.queues import at_most, emptiness, in_burst, root

if TYPE_CHECKING:
    from infer.plugins.policies.continuous.open_steps import Stream

_DRIFTING, _TIMED_OUT = 0.45, 0.42
"""Groups stay even while replies vary by under 1 / the first in steps, and a hold fills over the second. Tuned."""
_OUTLASTING = 1.7
"""The last of n running replies is longer than the mean by this times their deviation and ln n. Tuned."""
_DECODING = 0.7
"""Some request decodes during a prefill with this power of the chance that one does at any time. Tuned."""
_COUNTED = 2.6
"""The weight, toward a hold's limit, of the mixed steps that follow its first prompt. Tuned."""
_LONGEST_RUN = 3.0
"""A group's prefill takes at most this many times one prompt's steps. A longer run is of several groups."""


@as_tree
@attrs.frozen(kw_only=True)
class Gathering:
    groups: HeldGroups
    held: Number
    """The share of the prefills that wait for another rank's prompt, while requests decode."""
    share: Number
    """Of the prompts that come between prefills, those that are held."""
    in_run: Number
    """The same of those that come during a prefill. The others join it."""
    wanted: Number
    """The others that a prompt waits for."""
    limit: Number
    """The steps of the longest hold: `hold_steps`, or until the running requests have finished."""
    expected: Number
    """The arrivals within those."""
    joined: Number
    """Those that come while a lone prompt is held."""
    left: Number
    """What is left of `hold_steps` at the end of a run, for a hold that began during it."""
    after_run: Number
    """The arrivals in the rest of such a hold."""
    group: Number
    """The prompts of the mean group."""

    @classmethod
    def of(
        cls,
        stream: "Stream",
        alignment: Alignment,
        mixed: MixedSteps,
        batch: Number,
        arrivals: tuple[Number, Number],
        run: Number,
        scatter: Number,
    ) -> "Gathering":
        """With that many `arrivals` in a decode step and in a mixed one, and a `run` of that many of those."""
        pool, steps, (in_step, in_mixed) = stream.pool, stream.decode_steps, arrivals
        engine, deviation = pool.engine, root(stream.workload.outputs.square - 1)
        drift, longest = root(3 * (deviation * steps) ** 2 + (pool.gain - 1) * steps), engine.hold_steps + 1e-9
        # Replies of one length end together, and leave the same room on every rank for the next group.
        timed_out = (_TIMED_OUT * pool.shard.attention_data / (in_step * longest + 1e-6)) ** 2
        scatter *= 1 - 1 / (1 + _DRIFTING * drift) / (1 + timed_out)
        groups = HeldGroups.of(pool, alignment, mixed.fitting, batch, batch / (steps + 1), drift, scatter)
        held = alignment.held
        wanted = jnp.maximum(alignment.awaited * (jnp.minimum(groups.size, stream.admission.slots) - 1), 1.0)

        def in_group(others: Number) -> Number:
            return at_most(wanted, others + in_burst(others, stream.gaps))

        decoding, last = 1e-9 - jnp.expm1(1 - batch), steps * (1 + _OUTLASTING * deviation * jnp.log(batch))
        limit, in_run = jnp.minimum(longest, last * batch / (1 + batch)), held * decoding**_DECODING
        joined = in_group(expected := in_step * limit + 1e-12)
        further = in_run * (jnp.minimum(run, _LONGEST_RUN * mixed.chunks) - 1)
        came = in_mixed * (1 + further) + 1e-9
        any_came = -jnp.expm1(-came)
        left = longest * jnp.exp(-_COUNTED * further * (1 - any_came / came) / longest)
        after_run = in_step * jnp.minimum(left, last) + 1e-12
        with_first = any_came * in_group(jnp.maximum(came / any_came - 1, 0.0) + after_run)
        return cls(
            groups=groups,
            held=held,
            share=held * decoding,
            in_run=in_run,
            wanted=wanted,
            limit=limit,
            expected=expected,
            joined=joined,
            left=left,
            after_run=after_run,
            group=1 + held * (with_first + (1 - any_came) * decoding * joined),
        )

    def enough(self, arrivals: Number, mixing: Number) -> Number:
        """P(N > w) for the N prompts that came in a run: the chance that the next group is full at its end."""
        return at_most(self.wanted + 1, arrivals, mixing) - at_most(self.wanted, arrivals, mixing)

    def too_few(self, arrivals: Number, mixing: Number) -> Number:
        """P(0 < N <= w): the chance that they wait for more."""
        return jnp.clip(-jnp.expm1(-emptiness(arrivals, mixing)) - self.enough(arrivals, mixing), 1e-9, 1.0)

    def joining(self, arrivals: Number, mixing: Number) -> Number:
        """The prompts that come during the hold after a run.

        N came in that run. A hold ends at w, or after the time in which L more come, so it takes in
        E[min(N + L, w)] - E[min(N, w)]. Where N = 0, its time only starts with the first prompt.
        """
        whole, later = self.wanted + 1, arrivals + self.after_run
        lacking = at_most(whole, later, mixing * (arrivals / later) ** 2) - at_most(whole, arrivals, mixing)
        none_came = jnp.exp(-emptiness(arrivals, mixing))
        lacking = jnp.maximum(lacking - none_came * at_most(whole, self.after_run), 0.0)
        return self.held * lacking + none_came * self.share * self.joined
