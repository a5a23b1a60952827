"""A block once it is checked: every field has its value, in the JSON unit, and its place in the source."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs

from infer.dsl.schema import Block
from infer.dsl.terms import Term
from infer.dsl.text.source import Span


@attrs.frozen(eq=False)
class Condition:
    """A run-time check on a value that depends on the inputs of a sweep or a search."""

    holds: Term
    message: str
    value: Term | None = None
    """Shown after the message."""
    wants_whole: bool = False


@attrs.frozen
class Members:
    """Some of a group's blocks."""

    names: tuple[str, ...]
    positions: tuple[int, ...]


Content: TypeAlias = "Term | Members | Node | None"


@attrs.frozen(eq=False, slots=False)
class Node:
    kind: type[Block] | None
    """None for a group of named blocks."""
    label: str
    span: Span | None
    fields: Mapping[str, Content]
    spans: Mapping[str, Span]
    """Where the fields that have no default value were set."""
    conditions: tuple[Condition, ...]
    """The run-time checks of this block and of all blocks nested in it."""

    def at(self, path: str) -> Content:
        """The value at a dotted path, or None if there is none."""
        found: Content = self
        for name in path.split("."):
            found = found.fields.get(name) if isinstance(found, Node) else None
        return found

    def children(self, path: str) -> "list[Node]":
        """The blocks directly inside the block or group at a path."""
        found = self.at(path)
        return [node for node in found.fields.values() if isinstance(node, Node)] if isinstance(found, Node) else []

    def blocks(self, path: tuple[str, ...] = ()) -> "Iterator[tuple[tuple[str, ...], Node]]":
        """This block and every nested one, with their paths."""
        yield path, self
        for name, content in self.fields.items():
            if isinstance(content, Node):
                yield from content.blocks((*path, name))
