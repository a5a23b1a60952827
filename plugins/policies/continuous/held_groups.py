"""The groups of prompts that a hold gathers on DP attention ranks. docs/queueing.md derives it.

A request goes to the rank with the fewest, which is the one where another has just finished. So prompts fall on the
ranks almost at random, and some ranks hold several before every rank has one.
"""

import attrs

from infer.plugin import Number, Pool, as_tree, jnp
from infer.plugins.policies.continuous.alignment import Alignment
from infer.plugins.policies.queueing.queues import root

_EULER = 0.5772
_COVERING, _ROOM = 0.87, 0.57
"""The weights of the coupon collector's further prompts in a group, and of the room that a step has for them. Tuned."""
_QUEUE, _QUEUEING = 0.5, 2.18
"""Where u groups' worth of prompts come in the longest hold, one waits for `_QUEUE` (exp(this u) - 1) more. Tuned."""
_IMBALANCE = 0.7
"""In standard deviations, how far the ranks' queues drift apart at most. Tuned."""
_ALWAYS_FULL = 8.0
"""From that u on, no hold lasts until its limit."""


@as_tree
@attrs.frozen(kw_only=True)
class HeldGroups:
    at_random: Number
    """From 0, where each prompt finds a rank without one, to 1."""
    size: Number
    """The prompts of a group that has one on every rank."""
    left_over: Number
    """The further groups that a prompt waits for, since earlier ones fill its rank's step."""

    @classmethod
    def of(
        cls,
        pool: Pool,
        alignment: Alignment,
        fitting: Number,
        sequences: Number,
        arrivals: Number,
        drift: Number,
        scatter: Number,
    ) -> "HeldGroups":
        """With that many `arrivals` in a step, of which `fitting` fit in one rank's, and replies that vary by `drift`.

        `scatter` is 0 where requests finish in the even groups in which they began.
        """
        ranks, engine = pool.shard.attention_data, pool.engine
        shared = alignment.held * jnp.maximum(1 - ranks / sequences, 0.0)
        at_random, for_all = shared * scatter, alignment.awaited**2
        # R ranks all have a prompt after R (1 + 1/2 + ... + 1/R), unless those left over from the last group help.
        more = for_all * _COVERING * at_random * (jnp.log(ranks) + _EULER + 0.5 / ranks - 1)
        room = _ROOM * (fitting - 1) + 1e-6
        load = jnp.minimum(arrivals * engine.hold_steps / ranks / fitting, _ALWAYS_FULL)
        queued = _QUEUE * at_random * jnp.expm1(_QUEUEING * load)
        # Only the requests that finish within one drift of each other can change their order.
        most = _IMBALANCE * root(shared * jnp.minimum(arrivals * drift, sequences) / ranks * jnp.log(ranks)) / fitting
        return cls(
            at_random=at_random,
            size=ranks * (1 + more * room / root(more**2 + room**2)),
            left_over=for_all * queued * most / (queued + most + 1e-6) / fitting,
        )
