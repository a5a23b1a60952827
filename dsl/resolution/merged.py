"""A block after inheritance and before evaluation: its members are still expressions."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, TypeAlias

import attrs

from infer.dsl.fields import BlockField, Field
from infer.dsl.resolution.changes import Change
from infer.dsl.resolution.scopes import Declaration, Scope
from infer.dsl.schema import Block, Loader, Schema, fields_of
from infer.dsl.text import syntax
from infer.dsl.text.source import Span

if TYPE_CHECKING:
    from infer.dsl.resolution.points import Point

BROKEN = "<broken>"
"""The key that marks a block which lost a member to an error. It suppresses "missing field" errors."""


@attrs.frozen(eq=False)
class MergedBlock:
    """A block with its inherited members merged in, or (with no kind) a group of named blocks."""

    sort: str
    kind: type[Block] | None
    label: str
    """The name by which it was chosen."""
    span: Span | None = None
    members: "Mapping[str, Member]" = attrs.field(factory=dict)
    base: object = None
    """The kind or declaration that it inherits from."""
    loader: type[Loader] | None = None
    pending: tuple[Change, ...] = ()
    """Changes to apply once the loader has produced the block."""
    unset: Mapping[str, Span] = attrs.field(factory=dict)
    """Where members were set to `none`."""
    chain_root: Span | None = None
    """The root of its inheritance chain, if that root has no base."""
    lineage: tuple[str, ...] = ()
    """The catalogue's entries in its inheritance chain, the nearest first."""

    def fields(self, schema: Schema) -> Mapping[str, Field]:
        if self.kind is None:
            field = BlockField(doc="", sort=self.sort)
            return {name: field for name in self.members if name != BROKEN}
        own = schema.fields(self.kind)
        return {**own, **fields_of(self.loader)} if self.loader else own

    def without(self, names: Collection[str], span: Span) -> "MergedBlock":
        """As if those members had been set to `none` there."""
        unset = {name: span for name in names if name in self.members}
        if not unset:
            return self
        members = {name: member for name, member in self.members.items() if name not in unset}
        return attrs.evolve(self, members=members, unset={**self.unset, **unset})


@attrs.frozen(eq=False)
class Alias:
    """A reference to another field's block, as `engine` defaults to `chip.engine`.

    Changes to it stay pending until the reference is resolved.
    """

    origin: Change | None
    """None for the field's default."""
    pending: tuple[Change, ...] = ()


Member: TypeAlias = Change | MergedBlock | Alias
Lets: TypeAlias = Mapping[Declaration, tuple[syntax.Expression, Scope]]


@attrs.frozen(eq=False)
class SearchResult:
    """What a search found, as a base: its subject, with these changes and these values of `let`s."""

    subject: Declaration
    changes: tuple[Change, ...]
    lets: Lets


@attrs.frozen(eq=False)
class Solution(syntax.Expression):
    """What a search found for other values of the `let`s that reach it. It travels with those, among the `Lets`."""

    points: "tuple[Point, ...]"

    @property
    def result(self) -> SearchResult | None:
        return self.points[0].as_result() if self.points else None


def solutions_in(lets: Lets) -> dict[Declaration, Solution]:
    return {search: value for search, (value, _) in lets.items() if isinstance(value, Solution)}
