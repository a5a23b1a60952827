"""The mixed steps in a row that a group of a closed load's prompts starts. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, jnp
from infer.plugins.policies.continuous.closed_holds import Hold
from infer.plugins.policies.continuous.step_count import StepCount
from infer.plugins.policies.queueing.queues import busy_period

_OVERFLOW = 1.76
"""A group that overflows a step grows by this many times the prompts that find room in its steps. Tuned."""
_FREE, _JOINING = 1.65, 0.65
"""Where the share f of the ranks decodes beside a group's prefill, 0.65 f^1.65 of the usual prompts join it. Tuned."""
_CHAIN, _IN_CHAIN = 0.42, 1.28
"""The factors on the steps that those add to the run, and on the prompts that come during them. Tuned."""
_LONG_RUN, _LATE = 1.56, 0.38
"""Half join a run of `hold_steps` over the first, and a hold keeps the second's share of a group's late ones. Tuned."""
_CROWDING = 1.36
"""The factor on how far a held group's prompts fall at random, for its fullest rank. Tuned."""
_CHAINED = 0.59
"""Prefills of several steps chain a bunch together over at least this share of its `arrival_steps`. Tuned."""


@attrs.frozen(kw_only=True)
class PrefillRun:
    held: Number
    """The share of the prompts that come during it which wait for the next."""
    group: Number
    """The requests that start it together."""
    crowding: Number
    """The share of those that cannot choose their DP attention rank."""
    steps: Number
    prefilling: Number
    """The requests in its mean step."""
    paused_for: Number
    """The prompts that decoding waits for, where prefills go first."""

    @classmethod
    def of(cls, count: StepCount, window: Number, hold: Hold, by_chance: Number, crowding: Number) -> "PrefillRun":
        """Prompts come within a `window` of steps. A `hold` gathers some, and a step has `by_chance` anyway."""
        n, chunks, rate = count.n, count.mixed.chunks, (count.n - 1) / window
        # A prompt that comes during a run is held too, if any request decodes and the run is shorter than a hold.
        held = count.alignment.held * -jnp.expm1((hold.group - n) * count.decode_steps / count.window)
        held /= 1 + (_LONG_RUN * chunks / (count.pool.engine.hold_steps + 1e-9)) ** 2
        # Those that are already on their way join a prefill of several steps too.
        in_bunch = (1 - count.scatter) * count.arrival_steps
        on_their_way = count.absent + in_bunch
        late = (1 - count.mixes) * jnp.minimum(chunks - 1, on_their_way) * (1 - _LATE * held)
        together, with_one = count.sharing_a_step(1 / window)
        group = jnp.minimum(jnp.maximum(hold.group, together) + rate * late, n)
        crowding = jnp.maximum(crowding, _CROWDING * hold.groups.at_random) * (1 - jnp.maximum(by_chance, group) / n)

        staggered = jnp.maximum(-late * jnp.expm1(-rate), _CHAINED * jnp.minimum(late, 1.0) * in_bunch * (1 - 1 / n))
        uneven = jnp.where(together < n * (1 - 1e-6), together * (with_one - together), 0.0)  # All n are always n.
        joining = count.mixes * rate * (1 - held) + 1e-9
        steps = jnp.maximum(count.mixed.steps_of(group, uneven, crowding), chunks + staggered)
        steps += busy_period(joining, chunks) - chunks
        # The further steps of a group that overflows have room for about half of those on their way.
        later = rate * (1 - count.mixes) * jnp.minimum(steps - chunks - staggered, on_their_way - late) / 2
        later, longer, joined = (
            (1 - held) * each for each in (later, *_from_free_ranks(count, window, group, steps, late))
        )
        return cls(
            held=held,
            group=group,
            crowding=crowding,
            steps=steps + longer,
            prefilling=jnp.clip((group + joining * (steps - 1) + later + joined) * chunks / (steps + longer), 1.0, n),
            paused_for=jnp.minimum(group + _OVERFLOW * later, n),
        )


def _from_free_ranks(
    count: StepCount, window: Number, group: Number, steps: Number, late: Number
) -> tuple[Number, Number]:
    """The steps and the prompts by which a run grows, where requests finish on the ranks that have no prompt.

    A rank prefills for a steps in each that it decodes, so the count of those that prefill is binomial, and none of
    R others does with the chance (1 + a)^-R. That is Engset's model, in place of M/D/infinity.
    """
    n, chunks = count.n, count.mixed.chunks
    ranks = jnp.minimum(count.pool.shard.attention_data, n)
    free = jnp.maximum(1 - group * chunks / steps / ranks, 0.0) ** _FREE
    early = (
        _JOINING * count.free_ranks_decode * count.at_random * free * n / window * jnp.maximum(steps - 1 - late, 0.0)
    )
    odds = n / ranks * chunks / window  # a
    joining = (ranks - 1) * jnp.log1p(odds) / chunks + 1e-9
    # A run of one prompt grows only if another joins it, and a group's only if one comes `early`.
    chain = (busy_period(joining, chunks) - chunks) * jnp.expm1(-early) / jnp.expm1(-joining * (chunks - 1 + 1e-3))
    longer = jnp.clip(_CHAIN * chain, 0.0, jnp.maximum(count.apart + count.burst - steps, 0.0))
    return longer, jnp.minimum(early + _IN_CHAIN * longer * (ranks - 1) * odds / (1 + odds) / chunks, n - group)
