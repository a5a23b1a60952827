"""How a closed load's prompts are held for those of other DP attention ranks. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, jnp
from infer.plugins.policies.continuous.held_groups import HeldGroups
from infer.plugins.policies.continuous.step_count import StepCount
from infer.plugins.policies.queueing.queues import at_most

_REACH = 1.34
"""A hold ends when no sequence runs any more: after this many windows. Tuned."""
_LAST_STEP, _LAST_STEP_QUEUED = 0.42, 0.51
"""A hold's last step brings this share of a step's prompts more than are wanted, and behind a queue. Tuned."""
_HELD_SHARE, _HELD_QUEUED = 0.57, 0.3
"""The others are held too, for this share of the longest hold, which spreads their arrivals or their slots'. Tuned."""
_BINOMIAL = 0.24
"""So few clients come that their count in a hold lies this far from Poisson's toward a binomial one. Tuned."""
_JUST_MISSING = 8.79
"""Two groups stay apart while they drift by under this many steps. Tuned."""
_TIMELY = 0.21
"""Half of the holds for all clients end before their limit where that is this share of the window. Tuned."""
_LAST, _WITH_LAST = 0.17, 0.12
"""The clients that such a hold leaves behind: the last, and this share of the half that finishes with it. Tuned."""
_HELD_AGAIN, _PASSING = 0.4, 1.8
"""The weights, in what those wait for, of a whole hold and of the prefill of the group that they missed. Tuned."""
_EARLIER, _UNDER_WAY = 0.63, 0.39
"""The shares that a prompt waits for of an earlier group's prefill, and of one that is under way. Tuned."""
_ORDERLY = 0.12
"""Clients that start at once come to the ranks at random by this power of their scatter. Tuned."""


@attrs.frozen(kw_only=True)
class Hold:
    groups: HeldGroups
    joined: Number
    """The prompts that come while the first is held."""
    group: Number
    """Those that it releases, with what its last step brings."""
    steps: Number
    """The mean prompt's wait."""
    left_behind: Number
    """The clients that come just after a hold that waited for all of them."""

    @classmethod
    def of(cls, count: StepCount, window: Number) -> "Hold":
        """It lasts until a group is full, or to its limit, where the prompts come within that `window` of steps."""
        n, pool, longest, rate = count.n, count.pool, count.pool.engine.hold_steps + 1e-9, (count.n - 1) / window
        ranks = pool.shard.attention_data
        # A client whose prompt is held sends no other, so a few on a rank come to it more evenly still.
        scatter = count.scatter**_ORDERLY * jnp.maximum(1 - ranks / n, 0.0)
        groups = HeldGroups.of(pool, count.alignment, count.mixed.fitting, n, n / count.window, count.drift, scatter)
        wanted = count.wanted * (jnp.minimum(groups.size, n) - 1) / jnp.maximum(jnp.minimum(ranks, n) - 1, 1e-9)
        limit = jnp.minimum(longest, window * _REACH)
        spread = count.scatter * jnp.where(count.is_queued, _HELD_QUEUED, _HELD_SHARE) * limit
        joined, waited = _until(wanted, (n - 1) / (window + spread) * limit, -_BINOMIAL / jnp.maximum(n - 1, 1.0))

        # A hold for all the others ends as the last of them finishes, and before that one is back.
        for_all = jnp.clip(wanted - (n - 2), 0.0, 1.0) / (1 + (_TIMELY * window / longest) ** 4)
        with_last = _WITH_LAST * count.staying_close(1 + count.absent) * jnp.maximum(n / 2 - _LAST, 0.0)
        left_behind = for_all * count.scatter * count.alignment.held * (_LAST + with_last)
        # Those that were held in vain lag by a whole hold, so with equal replies they just miss the others' next one.
        in_vain = for_all * (count.workload.rounds > 0) * (1 - 1 / n)
        in_vain *= count.staying_close(_JUST_MISSING) * limit / longest

        group = 1 + joined * jnp.maximum(1 - left_behind / jnp.maximum(n - 1, 1.0), 0.0)
        beyond = jnp.minimum(wanted, 1.0) * rate * jnp.where(count.is_queued, _LAST_STEP_QUEUED, _LAST_STEP)
        group += jnp.clip(ranks * count.mixed.fitting - group, 0.0, (1 - for_all) * beyond)
        # A rank may run out of decodes at any time. A geometric group waits twice as long as a fixed one of its size.
        waited += count.alignment.cut_short * waited * (1 - waited)
        steps = limit * (waited + in_vain * (1 - waited))
        return cls(groups=groups, joined=joined, group=jnp.minimum(group, n), steps=steps, left_behind=left_behind)

    def decode_steps(self, count: StepCount, by_chance: Number, group: Number, between: Number) -> Number:
        """Those that a prompt waits for, where a step has `by_chance` anyway, and groups are that many steps apart."""
        steps = self.steps * jnp.maximum(1 - (by_chance - 1) / (self.joined + 1e-9), 0.0)
        steps += self.groups.left_over * between
        whole = jnp.minimum(count.decode_steps, count.pool.engine.hold_steps)
        return steps + _HELD_AGAIN * self.left_behind / group * jnp.maximum(whole - steps, 0.0)

    def mixed_steps(self, group: Number, run: Number, during: Number) -> Number:
        """Those of other groups that a prompt waits for, where it comes `during` a `run` of them with that chance."""
        missed = _PASSING * self.left_behind / group + _EARLIER * self.groups.left_over
        return missed * run + _UNDER_WAY * during * (run - 1)


def _until(wanted: Number, expected: Number, mixing: Number) -> tuple[Number, Number]:
    """The prompts that join one which waits for `wanted` more, and the share of the limit that they wait on average.

    The `expected` ones come within the limit, and `mixing` is that of `at_most`. The prompts of a full group wait for
    half of the hold. Where time runs out, the first waits for all of it.
    """
    joined = at_most(jnp.maximum(wanted, 1.0), expected + 1e-12, mixing)
    used = joined / (expected + 1e-12)
    held = jnp.clip(wanted, 0.0, 1.0)  # Fewer than one means one, for that share of the prompts.
    return held * joined, held * used * (1 + joined + used**2) / 2 / (1 + held * joined)
