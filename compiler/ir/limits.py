"""Why a deployment cannot run, as numbers and a sentence. Nothing raises inside a compiled program."""

import string
from collections.abc import Mapping

import attrs

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number


@attrs.frozen
class Limit:
    excess: Number
    """Above zero where the limit is broken. For a smooth limit it is the logarithm of need over supply."""
    message: str
    """A format string over `figures`, with a unit as the format: "{need:B} is more than {have:B}"."""
    figures: Mapping[str, Number]
    smooth: bool = True
    """Whether descent can follow `excess`."""

    def __attrs_post_init__(self) -> None:
        """A faulty message fails now, and not on the day that the limit is first broken."""
        for _, name, _, _ in string.Formatter().parse(self.message):
            if name is not None and name not in self.figures:
                raise ValueError(f"a limit's message shows `{name}`, which is not among its figures")

    @classmethod
    def at_most(cls, need: Number, have: Number, message: str, **figures: Number) -> "Limit":
        excess = jnp.log(jnp.maximum(need, 1e-9) / jnp.maximum(have, 1e-9)) - 1e-14
        return cls(excess, message, {"need": need, "have": have, **figures})

    @classmethod
    def divides(cls, part: Number, whole: Number, message: str, **figures: Number) -> "Limit":
        remainder = jnp.abs(whole - jnp.round(whole / part) * part)
        return cls(remainder - 0.5, message, {"part": part, "whole": whole, **figures}, smooth=False)

    def about(self, subject: str) -> "Limit":
        return attrs.evolve(self, message=f"{subject}: {self.message}")

    def only_if(self, condition: Number) -> "Limit":
        return attrs.evolve(self, excess=jnp.where(condition, self.excess, -1.0))
