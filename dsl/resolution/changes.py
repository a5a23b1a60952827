"""A block's members as a flat list of changes, each to one path."""

import functools
from collections.abc import Iterable, Iterator

import attrs

from infer.dsl.diagnostics import Problems, error
from infer.dsl.resolution.scopes import BUILT_IN, Scope
from infer.dsl.text import syntax
from infer.dsl.text.parser import parse_expression
from infer.dsl.text.source import Source, Span

DEFAULTS = "<default>"

_ALLOWED_PLACES = {
    syntax.Import: "at the top level",
    syntax.Let: "at the top level",
    syntax.Assert: "at the top level",
    syntax.Axis: "in a question: a `table` takes `sweep`, and a `search` takes `vary` and `sweep`",
    syntax.Show: "in a `table`",
    syntax.Objective: "in a `search`",
    syntax.Require: "in a `search`",
    syntax.Field: "in a block; name a value at the top level with `let`",
    syntax.Block: "in a deployment",
}


@attrs.frozen(eq=False)
class Change:
    path: tuple[syntax.Word, ...]
    member: syntax.Expression | syntax.Block
    """The value that is assigned, or the block that is opened."""
    scope: Scope
    up: int
    """How many blocks above the changed one the assignment was written. Name look-up starts there."""
    overlay: object = None
    """A token shared by all changes of one declaration, to detect mutually exclusive fields set together."""

    @classmethod
    def at_root(cls, name: syntax.Name, value: syntax.Expression, scope: Scope) -> "Change":
        return cls(name.words, value, scope, len(name.words) - 1)

    @property
    def key(self) -> tuple[str, ...]:
        return tuple(word.text for word in self.path)

    @property
    def span(self) -> Span:
        return self.path[-1].span

    @property
    def unsets(self) -> bool:
        return syntax.is_none(self.member)

    def after(self, earlier: "tuple[Change, ...]") -> "tuple[Change, ...]":
        """`earlier` and then this change, without those it overrides, so long inheritance chains stay short."""
        if isinstance(self.member, syntax.Expression) and not self.unsets:
            earlier = tuple(c for c in earlier if c.key != self.key or isinstance(c.member, syntax.Block))
        return (*earlier, self)

    def deeper(self) -> "Change":
        return Change(self.path[1:], self.member, self.scope, self.up, self.overlay)


@functools.cache
def built_in(text: str) -> Change:
    """Parse a field's default or a kind's rule, which the schema holds as source text."""
    expression = parse_expression(Source(DEFAULTS, text))
    return Change((syntax.Word(text, expression.span),), expression, BUILT_IN, 0)


def misplaced(member: syntax.Member, place: str, problems: Problems) -> None:
    """Report a member that is not allowed in `place`, which is `table`, `search`, `file` or `block`."""
    what = "a field" if isinstance(member, syntax.Field) else f"`{member.span.text.split()[0][:40]}`"
    advice = f"it belongs {_ALLOWED_PLACES[type(member)]}"
    if isinstance(member, syntax.Field | syntax.Block) and place != "file":
        advice = f"a {place} changes no field of its subject: set it in a deployment that inherits from that"
    where = "at the top level" if place == "file" else f"in a {place}"
    problems.add(error(f"{what} cannot stand {where}", member.span, help=advice))


def changes_of(members: Iterable[syntax.Member], scope: Scope, problems: Problems) -> list[Change]:
    """Outer changes come first, so that `chip = other` never wipes a `chip.price` of the same block."""
    assigned: dict[tuple[str, ...], Change] = {}
    changes = []
    for change in _flatten(members, (), scope, object(), problems):
        merges = isinstance(change.member, syntax.Block) and change.member.base is None
        first = change if merges else assigned.setdefault(change.key, change)
        if first is change:
            changes.append(change)
        else:
            related = [(first.span, "first set here")]
            problems.add(error(f"`{'.'.join(change.key)}` is set twice", change.span, "", "keep one", related))
    return sorted(changes, key=lambda change: (len(change.path), assigned.get(change.key, change) is not change))


def _flatten(
    members: Iterable[syntax.Member], prefix: tuple[syntax.Word, ...], scope: Scope, overlay: object, problems: Problems
) -> Iterator[Change]:
    for member in members:
        if isinstance(member, syntax.Field):
            yield Change(prefix + member.name.words, member.value, scope, len(member.name.words) - 1, overlay)
        elif isinstance(member, syntax.Block):
            if member.subjects:
                problems.add(error("only a top-level `table` or `search` takes `of`", member.subjects[0].span))
                continue
            own = member.keyword.words + ((member.name,) if member.name else ())
            yield Change(prefix + own, member, scope, len(own) - 1, overlay)
            yield from _flatten(member.members, prefix + own, scope, overlay, problems)
        else:
            misplaced(member, "block", problems)
