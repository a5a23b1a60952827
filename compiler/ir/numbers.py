"""The numbers that formulas work on, and the few helpers that keep them differentiable."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias, TypeVar, Union

import attrs

from infer.compiler.ir.lazy import jax, jnp, register_tree

if TYPE_CHECKING:
    Number: TypeAlias = jax.Array | float
else:
    Number = Union["jax.Array", float]

UNLIMITED = 1e12
"""Stands for no limit on a count. Infinity would turn gradients into NaN."""

_SLIP = 1e-9  # So that 3.0000000000000004 does not round up to 4.

_Record = TypeVar("_Record", bound=type)


def as_tree(cls: _Record) -> _Record:
    """Let an attrs class of numbers pass through `vmap`, `scan` and the like."""
    register_tree(cls)
    return cls


@attrs.frozen
class Rounding:
    """Reports round exactly. Descent relaxes the rounding, since a staircase has no slope."""

    relaxation: float = 0.0

    def up(self, value: Number) -> Number:
        return self._blend(jnp.ceil(value - _SLIP), jnp.maximum(value, jnp.minimum(value * 1e3, 1.0)))

    def down(self, value: Number) -> Number:
        return self._blend(jnp.floor(value + _SLIP), value)

    def _blend(self, exact: Number, smooth: Number) -> Number:
        return exact + self.relaxation * (smooth - exact) if self.relaxation else exact


@attrs.frozen
class Choice:
    """The value of a `choice` field. It is a number, so that choosing another compiles nothing."""

    index: Number
    options: tuple[str, ...]

    def equals(self, option: str) -> "jax.Array":
        return jnp.asarray(self.index == self.options.index(option))

    def pick(self, values: Mapping[str, Number], otherwise: Number = 0.0) -> Number:
        cases = jnp.broadcast_arrays(*(jnp.asarray(values.get(option, otherwise), float) for option in self.options))
        return jax.lax.select_n(jnp.asarray(self.index).astype(int), *cases)


def solve(excess: Callable[[Number], Number], low: Number, high: Number, rounds: int = 8) -> Number:
    """Where a rising function crosses zero, or the end of the range that is nearest to it.

    It uses regula falsi (the Anderson-Björck form), which needs few rounds on the nearly straight curves of serving.
    The gradient is that of the root, not of the rounds.
    """
    low, high = jnp.asarray(low, float), jnp.asarray(high, float)

    def to_point(fraction: Number) -> Number:
        return low + fraction * (high - low)

    def excess_at(fraction: Number) -> Number:
        return excess(to_point(fraction))

    def one_round(state: tuple[Number, ...], index: Number) -> tuple[tuple[Number, ...], None]:
        left, right, at_left, at_right = state
        # The first two rounds measure the ends, so that `excess` is traced once for all rounds.
        guess = jnp.where(index < 2, index, _crossing(*state))
        value = jnp.asarray(excess_at(guess))
        moves_left = jnp.where(index < 2, index == 0, value < 0)
        replaced = jnp.where(moves_left, at_left, at_right)
        shrink = 1 - value / jnp.where(replaced == 0, 1.0, replaced)
        shrink = jnp.where(index < 2, 1.0, jnp.where(shrink > 0, jnp.minimum(shrink, 1.0), 0.5))
        after_left, after_right = (guess, right, value, at_right * shrink), (left, guess, at_left * shrink, value)
        return tuple(jnp.where(moves_left, a, b) for a, b in zip(after_left, after_right, strict=True)), None

    zero = jnp.zeros_like(low)
    first: tuple[Number, ...] = (zero, zero + 1, zero - 1, zero + 1)
    root = jax.lax.stop_gradient(_crossing(*jax.lax.scan(one_round, first, jnp.arange(rounds + 2.0))[0]))
    # The implicit function theorem, as a Newton step of length zero that has the root's derivative.
    value, slope = jax.jvp(excess_at, (root,), (jnp.ones_like(root),))
    step = (value - jax.lax.stop_gradient(value)) / jax.lax.stop_gradient(jnp.where(jnp.abs(slope) > 1e-12, slope, 1.0))
    return to_point(jnp.where((root <= 0) | (root >= 1), root, root - step))


def _crossing(left: Number, right: Number, at_left: Number, at_right: Number) -> "jax.Array":
    between = left + (right - left) * at_left / jnp.where(at_left < at_right, at_left - at_right, -1.0)
    return jnp.where(at_left >= 0, left, jnp.where(at_right <= 0, right, between))
