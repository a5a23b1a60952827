"""A closed load's reply of a few tokens, counted step by step. docs/queueing.md derives it."""

import attrs

from infer.plugin import Number, as_tree, jnp
from infer.plugins.policies.continuous.sharing import Sharing

_LONG = 36.0
"""From this many decode steps on, what the period leaves for a reply is closer than a count of its steps. Tuned."""


@as_tree
@attrs.frozen(kw_only=True)
class ShortReply:
    """What the period leaves for a reply is a difference, and can be off by a step: the whole of a short reply."""

    shortness: Number
    """From 1 without a decode step, to 0 for a long reply."""
    decoding: Number
    """From the first token to the last."""
    missed: Number
    """The share of the others' prefills that pass while its client is away or held."""
    mixed: Number
    """The share of its decode steps that carry a prefill."""

    @classmethod
    def of(
        cls, sharing: Sharing, mixed: Number, mixed_time: Number, decode_time: Number, advancing: Number, queued: Number
    ) -> "ShortReply":
        """The others' part of the cycle's `mixed` steps falls evenly on a reply's steps and on its client's time away.

        Where prefills go first, its own group takes `queued` steps before its first token, and as many after it.
        """
        count, steps = sharing.count, sharing.count.decode_steps
        others = jnp.maximum(mixed - count.mixed.chunks - sharing.behind_groups, 0.0)
        away, queued = count.absent + sharing.held_steps, queued - sharing.behind_groups
        behind, missed = (1 - count.mixes) * jnp.minimum(queued, others / 2), away / (jnp.maximum(steps, 1.0) + away)
        in_a_step = (behind + (others - 2 * behind) * (1 - missed)) / jnp.maximum(steps, 1.0)
        in_a_step = jnp.minimum(in_a_step, 1 / (advancing + 1e-9))
        return cls(
            shortness=jnp.maximum(1 - steps / _LONG, 0.0),
            decoding=steps * (decode_time + in_a_step * (mixed_time - advancing * decode_time)),
            missed=missed,
            mixed=advancing * in_a_step,
        )

    def beyond(self, left: Number) -> Number:
        """What the reply takes beyond the time that the period has `left` for it."""
        return self.shortness**3 * (self.decoding - left)
