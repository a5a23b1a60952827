"""For how many other DP attention ranks a prompt is held. docs/queueing.md derives it.

Some engines end a hold as soon as a rank has nothing to decode, so a light load has none.
"""

import attrs

from infer.plugin import Number, Pool, as_tree, jnp

_SPARE, _SPARE_POWER = 0.64, 1.47
"""Ranks are uneven, so s further sequences on each count as the first times s to the second. Tuned."""
_HALFWAY = 1.8
"""Under open arrivals a hold reaches half of the ranks at this mean batch on each. Tuned."""
_STEEP, _STEEPER = 1.5, 0.6
"""Its odds grow with a power of the batch: the first times R to the second, since a large count varies less. Tuned."""


@as_tree
@attrs.frozen(kw_only=True)
class Alignment:
    awaited: Number
    """The share of the other ranks for whose prompts one waits."""
    held: Number
    """The share of the prefills that wait at all."""
    cut_short: Number
    """The share of `engine.rank_alignment` that is not awaited, since a rank runs out of decodes first."""

    @classmethod
    def of_clients(cls, pool: Pool, clients: Number) -> "Alignment":
        """Of R ranks with m sequences each, one is empty when the share R^(-1 / m) of all have finished.

        That is the birthday problem. The ranks where any has finished then have a prompt.
        """
        ranks = pool.shard.attention_data
        each = 1 + _SPARE * jnp.maximum(clients / ranks - 1, 1e-9) ** _SPARE_POWER
        with_prompt = ranks * (1 - (1 + 1e-6 - ranks ** (-1 / each)) ** each)
        return cls._until(pool, jnp.clip((with_prompt - 1) / jnp.maximum(ranks - 1, 1.0), 0.0, 1.0))

    @classmethod
    def of_arrivals(cls, pool: Pool, batch: Number) -> "Alignment":
        """The count of running sequences varies around that `batch`, so holds set in gradually."""
        ranks = pool.shard.attention_data
        log_odds = _STEEP * ranks**_STEEPER * jnp.log(batch / (_HALFWAY * ranks))
        return cls._until(pool, (1 + jnp.tanh(log_odds / 2)) / 2)

    @classmethod
    def _until(cls, pool: Pool, reached: Number) -> "Alignment":
        """Where that share of the other ranks has a prompt by the time that one has nothing to decode."""
        engine = pool.engine
        awaited = jnp.minimum(engine.rank_alignment, jnp.where(engine.holds_beside_decodes > 0, reached, 1.0))
        held = jnp.minimum(awaited * (pool.shard.attention_data - 1), 1.0) * jnp.minimum(engine.hold_steps, 1.0)
        return cls(awaited=awaited, held=held, cut_short=1 - (awaited + 1e-9) / (engine.rank_alignment + 1e-9))
