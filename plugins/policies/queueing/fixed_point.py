"""Finds the steady-state batch size: the batch sets the step time, and by Little's law the step time sets the batch."""

from collections.abc import Callable
from typing import TypeVar

import attrs

from infer.plugin import Number, as_tree, jax, jnp

_Priced = TypeVar("_Priced")

_NEWTON_ROUNDS = 4
"""Step times are nearly linear in the batch, so a few rounds are enough."""
MAX_FEEDBACK = 0.95
"""Keeps the variance of a batch or a step, which grows as 1 / (1 - feedback), finite at saturation. Tuned."""


@as_tree
@attrs.frozen
class LinearizedStep:
    """A step's time near one batch size: t(n) = time + slope (n - batch)."""

    batch: Number
    time: Number
    slope: Number

    @classmethod
    def through(cls, batch: Number, time: Number, larger_time: Number) -> "LinearizedStep":
        """The secant to `larger(batch)`. A batch never costs less than a smaller one, or more than its parts."""
        return cls(batch, time, jnp.clip((larger_time - time) / (larger(batch) - batch), 0.0, time / batch))

    def __call__(self, batch: Number) -> Number:
        return self.time + self.slope * (batch - self.batch)

    @property
    def elasticity(self) -> Number:
        """d ln(throughput) / d ln(batch): 1 while memory-bound on weights, and 0 once compute-bound."""
        return 1 - self.slope * self.batch / self.time

    def occupancy(self, rate: Number, own: Number = 1.0) -> Number:
        """Solves Little's law, n = rate t(n + own), at a `rate` of sequence steps. A request adds `own` to a batch."""
        return rate * self(own) / jnp.maximum(1 - rate * self.slope, 1e-4)

    def feedback(self, rate: Number) -> Number:
        """The sequences that one more sequence adds to the batch, by slowing it down."""
        return jnp.minimum(rate * self.slope, MAX_FEEDBACK)


def larger(batch: Number) -> Number:
    """The second point of a secant."""
    return 1.1 * batch + 0.1


def fixed_point(
    price: Callable[..., _Priced], next_round: Callable[[_Priced], tuple[Number, ...]], slots: Number, *more: Number
) -> tuple[_Priced, _Priced]:
    """Newton's method from a full batch down. It gives what `price` found for that batch, and for the last.

    `next_round` gives what `price` takes: the batch, and any other unknowns, which start at `more`.
    """

    def one_round(state: tuple[Number, ...], _: None) -> tuple[tuple[Number, ...], _Priced]:
        priced = price(*state)
        batch, *others = next_round(priced)
        return (jnp.clip(batch, 1.0, slots), *others), priced

    start: tuple[Number, ...] = tuple(jnp.asarray(value, float) for value in (slots, *more))
    _, rounds = jax.lax.scan(one_round, start, length=_NEWTON_ROUNDS)
    return pick(rounds, 0), pick(rounds, -1)


def pick(stacked: _Priced, index: int) -> _Priced:
    """One of the records that `scan` or `vmap` has stacked."""
    picked: _Priced = jax.tree.map(lambda values: values[index], stacked)
    return picked
