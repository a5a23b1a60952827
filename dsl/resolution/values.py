"""The result of checking an expression: a term with its type and dimension."""

from collections.abc import Sequence
from typing import Literal

import attrs

from infer.dsl import units
from infer.dsl.resolution.nodes import Node
from infer.dsl.terms import Input, Term, scaled
from infer.dsl.text import syntax
from infer.dsl.units import PLAIN, TOKENS, Dimension


@attrs.frozen(eq=False)
class Value:
    type: Literal["number", "flag", "text", "list", "range", "none"]
    term: Term = 0.0
    """For `none`, the reason why there is no value."""
    dimension: Dimension = PLAIN
    slack: tuple[int, int] = (0, 0)
    """How far the exponent of `tok` may fall and rise, since a token count may also be used as a plain number."""
    items: "Sequence[Value]" = ()

    @classmethod
    def from_json(cls, term: Term, dimension: Dimension) -> "Value":
        slack = (-1, 0) if dimension == TOKENS else (0, 0)
        return cls("number", scaled(term, units.json_scale(dimension)), dimension, slack)

    @property
    def dimensions(self) -> list[Dimension]:
        """The dimensions that it may be used as, named ones first."""
        if self.slack == (0, 0):
            return [self.dimension]
        shifts = sorted(range(self.slack[0], self.slack[1] + 1), key=abs)
        found = [self.dimension.times(TOKENS, shift) for shift in shifts]
        return sorted(found, key=lambda dimension: not units.is_named(dimension))

    def stands_for(self, dimension: Dimension) -> bool:
        dimensions = self.dimensions
        return self.type == "number" and (dimension in dimensions or (dimension == TOKENS and PLAIN in dimensions))

    @property
    def is_bare_zero(self) -> bool:
        """Zero is the same in every unit, so it needs none."""
        return self.type == "number" and self.dimension == PLAIN and self.term == 0.0

    @property
    def unit(self) -> str:
        return units.json_unit(self.dimensions[0]) if self.type == "number" else ""

    def in_json(self, dimension: Dimension | None = None) -> Term:
        if self.type != "number":
            return self.term
        return scaled(self.term, 1 / units.json_scale(self.dimensions[0] if dimension is None else dimension))

    def __str__(self) -> str:
        if self.type == "number":
            return units.describe(self.dimensions[0])
        return {"flag": "true or false", "list": "a list", "range": "a range"}.get(self.type, self.type)


@attrs.frozen(eq=False)
class ExternalValue(syntax.Expression):
    """A number that comes from outside the source, in the JSON unit of whatever it sets."""

    term: float | Input

    def value(self, dimension: Dimension) -> Value:
        return Value.from_json(self.term, dimension)


@attrs.frozen
class MetricRef:
    """The key of a metric among a term's inputs."""

    subject: str | None
    """The deployment or search whose metric it is. None for the point being evaluated."""
    metric: str
    node: Node | None = attrs.field(default=None, kw_only=True)
    """The subject as the point's own `let`s make it, where they reach it. It has the point's inputs."""

    @property
    def varies(self) -> bool:
        """Whether it must be evaluated at each point."""
        return self.subject is None or self.node is not None
