"""The first of a run's `rounds`, whose prompts all come at once. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, as_tree, jnp
from infer.plugins.policies.continuous.sharing import Sharing
from infer.plugins.policies.continuous.step_count import StepCount

_FURTHER_PREFILL, _STILL_BEHIND = 0.45, 0.25
"""The shares of a prefill that held prompts add, and of their lag that a run's end shows. Tuned."""
_UNEVEN, _UNEVEN_AT_END = 1.7, 0.85
"""The weights of the steps that only the fullest DP attention rank needs: in a reply, and in the run. Tuned."""
_LATE = 0.3
"""The share of a held prompt's steps that stall a reply which outlasts the hold. Tuned."""
_THINNER = 0.13
"""A reply that ends before the last prompt begins is spared this share of what the others add to its steps. Tuned."""


@attrs.frozen(kw_only=True)
class _HeldLast:
    """The first clients begin to decode at once, so the last find no group to join, and wait out a hold."""

    chance: Number
    mean_wait: Number
    """What they add to the round's mean wait for a first token."""
    in_period: Number
    """The same for its period, with the prefill of theirs that stalls the others."""
    at_the_end: Number
    """What they still lag behind the mean client as the run ends."""

    @classmethod
    def of(cls, count: StepCount, decode_time: Number, mixed_time: Number) -> "_HeldLast":
        n, pool, alignment = count.n, count.pool, count.alignment
        can_be_late = jnp.minimum(jnp.minimum(count.arrival_steps, n - 1), jnp.minimum(count.decode_steps, 1.0))
        chance = alignment.held * alignment.awaited * can_be_late
        later = jnp.maximum(n - jnp.maximum(n / (1 + count.arrival_steps) + 0.5, 1.0), 0.0)
        share = chance * jnp.minimum(later, pool.shard.attention_data) / n
        held = jnp.minimum(count.decode_steps, pool.engine.hold_steps) * decode_time
        prefill = _FURTHER_PREFILL * count.mixed.chunks * mixed_time
        return cls(
            chance=chance,
            mean_wait=share * (held + prefill),
            in_period=share * held + chance * prefill,
            at_the_end=_STILL_BEHIND * (chance - share) * held,
        )


@as_tree
@attrs.frozen(kw_only=True)
class FirstRound:
    prefill: Number
    """From admission to the first token."""
    last_prefill: Number
    """The same of the prompt that ends last."""
    period: Number
    is_held: Number
    """The chance that its last prompts wait out a hold."""
    at_the_end: Number
    """What its last clients still lag behind the mean one as the run ends."""
    decoding: Number
    """From the first token to the last, were there no later round.

    The prompts of the second round stall it too, but as many are missing from the last.
    """
    slowest_itl: Number
    """From step to step of a short reply that begins first, and so meets all the other prompts."""

    @classmethod
    def of(
        cls, sharing: Sharing, step: Number, advancing: Number, lag: Number, solo: Number, plain: Number, later: Number
    ) -> "FirstRound":
        """Its mixed steps take `step`, and later rounds' `later`. A decode step takes `plain`, and `solo` for one.

        The share `advancing` of the sequences decodes in those steps, and a prompt leaves a pipeline `lag` after them.
        """
        count, filled = sharing.count, sharing.first_round_steps
        workload, chunks, steps = count.workload, count.mixed.chunks, count.decode_steps + 1e-9
        held, has_ranks = _HeldLast.of(count, plain, later), count.pool.shard.attention_data > 1
        uneven = has_ranks * jnp.maximum(count.mixed.steps_of(count.n) - filled, 0.0)
        late = held.chance * chunks * jnp.minimum(steps / (count.pool.engine.hold_steps + 1e-9), 1.0) ** 2
        # The mixed steps behind the first reply's start. The others start evenly within those, and a reply of K
        # steps outlasts K / y of them. A long one makes up for no short one.
        behind = filled - chunks + _UNEVEN * uneven + _LATE * late + 1e-9
        stall, varied = jnp.maximum(step - advancing * plain, 0.0), jnp.sqrt(workload.outputs.square)
        outlasted = jnp.minimum(steps / varied / (advancing + 1e-9) / behind, 1.0)
        met = behind * outlasted * (1 - outlasted / 2)
        short = jnp.maximum(steps * workload.short_reply / workload.output, 1.0)
        return cls(
            prefill=(filled + chunks) / 2 * step + held.mean_wait + lag,
            last_prefill=(filled + (uneven + late) / 2) * step + 2 * held.mean_wait + lag,
            period=filled * step + count.decode_steps * plain + held.in_period,
            is_held=held.chance,
            at_the_end=held.at_the_end + _UNEVEN_AT_END * uneven * stall,
            decoding=steps * plain + met * (stall - _THINNER * advancing * (plain - solo)),
            slowest_itl=plain + stall * jnp.minimum(behind / varied / short, 1 / (advancing + 1e-9)),
        )
