"""A merged block in its lexical scope. Each field is evaluated on first read, and memoized."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeAlias

import attrs

from infer.dsl import units
from infer.dsl.diagnostics import SpecError, error, suggest
from infer.dsl.fields import (
    BlockField,
    ChoiceField,
    Field,
    FlagField,
    GroupField,
    MembersField,
    NumberField,
    SharesField,
    TextField,
)
from infer.dsl.resolution import numbers
from infer.dsl.resolution.changes import DEFAULTS, Change, built_in
from infer.dsl.resolution.inheritance import Merger
from infer.dsl.resolution.merged import BROKEN, Alias, MergedBlock
from infer.dsl.resolution.nodes import Condition, Members, Node, Series
from infer.dsl.resolution.values import ExternalValue, Value
from infer.dsl.schema import Measured, derived_fields, fields_of, own_metrics
from infer.dsl.terms import Term
from infer.dsl.text import syntax
from infer.dsl.text.source import Span

Content: TypeAlias = "Term | Members | Series | LazyBlock | None"
_LITERALS = syntax.Quantity, syntax.String, syntax.Literal


class Environment(Protocol):
    """The part of `Resolver` that a block calls back into. A protocol, because the resolver imports this module."""

    merger: Merger

    def evaluating(self, key: object, name: str, span: Span | None) -> contextlib.AbstractContextManager[None]: ...
    def check(self, change: Change, lazy: "LazyBlock | None" = None, asking: str | None = None) -> Value: ...
    def find(
        self, name: syntax.Name, change: Change, lazy: "LazyBlock | None", asking: str | None
    ) -> "Value | LazyBlock": ...
    def aliased(self, sort: str, alias: Alias, lazy: "LazyBlock", asking: str) -> MergedBlock | None: ...
    def loaded(self, lazy: "LazyBlock") -> MergedBlock: ...
    def node(self, lazy: "LazyBlock") -> Node: ...


class LazyBlock:
    def __init__(
        self, resolver: Environment, merged: MergedBlock, parent: "LazyBlock | None" = None, name: str = ""
    ) -> None:
        self.resolver, self.merged, self.parent = resolver, merged, parent
        self.given = merged
        """The merged block before any loader ran."""
        self.path: tuple[str, ...] = (*parent.path, name) if parent else ()
        self.is_partial: bool = (
            parent.is_partial if parent else merged.kind not in resolver.merger.schema.subjects.values()
        )
        """Outside a deployment or a fleet, a block may leave fields for its users to set."""
        self.is_open = False
        """Whether it has read a field of an enclosing block, which makes its checked node unfit for caching."""
        self.fields = resolver.merger.fields(merged)
        self.conditions: list[Condition] = []
        self._contents: dict[str, Content | SpecError] = {}
        if merged.loader:
            self.merged = resolver.loaded(self)
            # A loader may take an argument that is named as a field which its block gained later.
            self.fields = {**fields_of(merged.loader), **(own := resolver.merger.fields(self.merged))}
            self._contents = {name: content for name, content in self._contents.items() if name not in own}

    def content(self, name: str) -> Content:
        if name not in self._contents:
            with self.resolver.evaluating((self, name), ".".join((*self.path, name)), self.span_of(name)):
                try:
                    self._contents[name] = self._evaluate(name, self.fields[name])
                except SpecError as failure:
                    self._contents[name] = failure
        found = self._contents[name]
        if isinstance(found, SpecError):
            raise SpecError(*found.diagnostics)
        return found

    def is_literal(self, name: str) -> bool:
        """Whether a field has the same content wherever the block appears."""
        field, member = self.fields[name], self.merged.members.get(name)
        if not isinstance(field, NumberField | FlagField | TextField):
            return False
        if member is None and (default := self._default_of(name, field)) is not None:
            member = built_in(default)
        return member is None or (isinstance(member, Change) and isinstance(member.member, _LITERALS))

    def value(self, name: str) -> Value:
        """A field as expressions see it. A block reads as its name."""
        content, field = self.content(name), self.fields[name]
        if content is None:
            return Value("none", f"`{'.'.join((*self.path, name))}` is not set")
        if isinstance(content, LazyBlock):
            return Value("text", content.merged.label)
        if isinstance(content, Members):
            return Value("text", ", ".join(content.names))
        if isinstance(content, Series):
            return Value("list", items=tuple(Value("number", term) for term in content))
        if isinstance(field, NumberField):
            return Value.from_json(content, units.dimension_of(field.unit))
        return Value("flag" if isinstance(field, FlagField) else "text", content)

    def walk(self, path: Sequence[syntax.Word]) -> "Value | LazyBlock":
        """What a path leads to. Inside a block that is not set, every field is none."""
        if not path:
            return self
        word, *rest = path
        merger = self.resolver.merger
        if word.text not in self.fields:
            first = next(iter(self.fields), None) if self.merged.kind is None else None
            if first and merger.schema.sort_has(self.merged.sort, word.text):  # As in `chip.memory.capacity`.
                return self.walk([attrs.evolve(word, text=first), *path])
            kind = self.merged.kind
            if word.text in (merger.schema.metrics if kind is merger.schema.root else own_metrics(kind)):
                raise metric_out_of_place(word)
            raise SpecError() if BROKEN in self.merged.members else merger.hints.no_field(self.merged, word)
        content, field = self.content(word.text), self.fields[word.text]
        if isinstance(content, LazyBlock):
            return content.walk(rest)
        if rest and not (content is None and (self.is_partial or _may_hold(field, rest[0].text, merger))):
            raise error(f"`{word.text}` has no field `{rest[0].text}`", rest[0].span)
        return self.value(word.text)

    def owner_of(self, name: str, up: int = 0, asking: str | None = None) -> "LazyBlock | None":
        """The nearest block that has such a field, from `up` blocks above this one. No field reads itself."""
        chain = list(self._chain())
        for index, lazy in enumerate(chain):
            is_reachable = index >= min(up, len(chain) - 1) and lazy.merged.kind is not None
            if is_reachable and name in lazy.fields and not (lazy is self and name == asking):
                for inner in chain[:index]:
                    # A block that reads the very field that holds it is the same wherever it appears.
                    inner.is_open |= not (inner.parent is lazy and inner.path[-1] == name)
                return lazy
        return None

    def owner_before_additions(self, name: str, up: int, asking: str | None) -> "LazyBlock | None":
        """The nearest block that has had such a field since the first release, or has it from an outside plugin."""
        added = self.resolver.merger.schema.added
        owners = (self.owner_of(name, level, asking) for level in range(up, max(up, len(self.path)) + 1))
        return next((owner for owner in owners if owner and (owner.merged.kind, name) not in added), None)

    def lenders(self, name: str) -> "list[LazyBlock]":
        """The blocks whose field of that name takes the place of its own. See `Measured.borrows`."""
        kind = self.merged.kind
        if not (kind and issubclass(kind, Measured) and name in kind.borrows):
            return []
        group, listing = kind.borrows[name]
        owner = self.owner_of(group, up=1)
        if not (owner and group in owner.merged.members and isinstance(blocks := owner.content(group), LazyBlock)):
            return []
        return [
            lender
            for lender in map(blocks.content, blocks.fields)
            if isinstance(lender, LazyBlock)
            and (not isinstance(listed := lender.content(listing), Members) or self.path[-1] in listed.names)
        ]

    @property
    def is_broken(self) -> bool:
        """Whether this block or an enclosing one lost a member to an error."""
        return any(BROKEN in lazy.merged.members for lazy in self._chain())

    def names_in_reach(self) -> list[str]:
        return [name for lazy in self._chain() if lazy.merged.kind for name in lazy.fields]

    def _chain(self) -> "Iterator[LazyBlock]":
        lazy: LazyBlock | None = self
        while lazy is not None:
            yield lazy
            lazy = lazy.parent

    def span_of(self, name: str) -> Span | None:
        member = self.merged.members.get(name)
        member = member.origin if isinstance(member, Alias) else member
        return member.span if member is not None else self.merged.span

    def _evaluate(self, name: str, field: Field) -> Content:
        member = self.merged.members.get(name)
        found: Content = None
        if isinstance(field, BlockField | GroupField):
            assert not isinstance(member, Change)
            merged = (
                member if isinstance(member, MergedBlock) else self._resolve_alias(name, field, member or Alias(None))
            )
            if merged is not None and (merged.kind or merged.members):
                found = LazyBlock(self.resolver, merged, self, name)
        elif member is not None:
            assert isinstance(member, Change)
            found = self._scalar(name, field, member)
        elif (default := self._default_of(name, field)) is not None:
            with self._reporting_at_block(name, default):
                found = self._scalar(name, field, built_in(default))
        if found is None and not field.optional and not self.is_partial:
            raise self._missing(name, field)
        return found

    def _default_of(self, name: str, field: Field) -> str | None:
        block, derived = derived_fields(self.merged.kind).get(name, (None, None))  # type: ignore[arg-type]  # Hashable.
        if block in self.merged.members:
            return derived
        return None if field.default is None or self._is_excluded(name) else field.default

    def _is_excluded(self, name: str) -> bool:
        stated = (self.fields[other] for other in self.merged.members if other in self.fields)
        return self.fields[name].optional and any(name in field.excludes for field in stated)

    def _resolve_alias(self, name: str, field: BlockField | GroupField, alias: Alias) -> MergedBlock | None:
        if isinstance(field, GroupField) or (alias.origin is None and field.default is None):
            return None
        merger = self.resolver.merger
        start = alias if alias.origin else self._default(name, field)
        merged = start if isinstance(start, MergedBlock) else self.resolver.aliased(field.sort, start, self, name)
        for change in alias.pending if merged else ():
            assert merged is not None
            try:
                altered = merger.altered(field, merged, change)
                assert isinstance(altered, MergedBlock)
                merged = altered
            except SpecError as failure:
                merger.problems.add(failure)
                merged = attrs.evolve(merged, members={**merged.members, BROKEN: change})
        return merged

    def _default(self, name: str, field: BlockField) -> MergedBlock | Alias:
        assert field.default is not None
        leader = self.owner_of(field.follows, asking=name) if field.follows else None
        if leader is not None and field.follows in leader.merged.members:
            return Alias(built_in(field.follows))
        return self.resolver.merger.assigned(field.sort, built_in(field.default))

    def _scalar(self, name: str, field: Field, change: Change) -> Term | Members | Series | None:
        written = change.member
        assert isinstance(written, syntax.Expression)
        if isinstance(field, NumberField) and isinstance(written, syntax.Quantity):
            return numbers.literal(name, field, written)
        if isinstance(field, MembersField):
            return self._members(field, change)
        if isinstance(field, ChoiceField):
            return self._choice(name, field, change)
        if isinstance(written, ExternalValue):
            assert isinstance(field, NumberField)
            value = written.value(units.dimension_of(field.unit))
        else:
            value = self.resolver.check(change, self, name)
        if value.type == "none":
            if not field.optional and not self.is_partial:
                raise error(f"`{name}` needs a value, but {value.term}", written.span)
            return None
        if isinstance(field, NumberField):
            term, conditions = numbers.coerce(name, field, value, written)
            self.conditions += conditions
            return term
        if isinstance(field, SharesField):
            return self._series(name, field, value, written)
        if isinstance(field, FlagField) and value.type != "flag":
            raise error(f"expected true or false for `{name}`, found {value}", written.span, str(value))
        if isinstance(field, TextField):
            if not isinstance(value.term, str):
                raise error(f"expected text for `{name}`, found {value}", written.span, help="put it in double quotes")
            source = self.resolver.merger.through_lets(change)[0].span.source
            return str(source.folder / value.term) if field.is_path else value.term
        return value.term

    def _series(self, name: str, field: SharesField, value: Value, written: syntax.Expression) -> Series:
        if value.type != "list" or not value.items:
            problem = "this list is empty" if value.type == "list" else f"expected a list for `{name}`, found {value}"
            raise error(problem, written.span, help="write one or more shares, as in `[25 %, 100 %]`")
        places = written.items if isinstance(written, syntax.List) else [written] * len(value.items)
        checked = [numbers.coerce(name, field.item, *item) for item in zip(value.items, places, strict=True)]
        self.conditions += (condition for _, conditions in checked for condition in conditions)
        return Series(term for term, _ in checked)

    def _choice(self, name: str, field: ChoiceField, change: Change) -> str:
        written, _ = self.resolver.merger.through_lets(change)
        chosen = written.text if isinstance(written, syntax.Name | syntax.String) else written.span.text
        if chosen not in field.options and isinstance(written, syntax.Name) and len(written.words) > 1:
            chosen = str(self.resolver.check(change, self, name).term)
        if chosen not in field.options:
            advice = suggest(chosen, field.options, "choose one of")
            raise error(f"`{name}` cannot be `{chosen[:40]}`", written.span, help=advice)
        return chosen

    def _members(self, field: MembersField, change: Change) -> Members | None:
        written, _ = self.resolver.merger.through_lets(change)
        group: object = self.owner_of(field.group[0])
        for step in field.group:
            group = group.content(step) if isinstance(group, LazyBlock) else None
        if not isinstance(group, LazyBlock):
            return None
        known, names = list(group.fields), []
        for item in written.items if isinstance(written, syntax.List) else (written,):
            name = item.text if isinstance(item, syntax.Name | syntax.String) else item.span.text
            if name not in known:
                message = f"`{'.'.join(field.group)}` has nothing called `{name[:40]}`"
                raise error(message, item.span, help=suggest(name, known, "it has"))
            names.append(name)
        if not names:
            raise error("this list is empty", written.span, help=suggest("", known, "name some of"))
        return Members(tuple(names), tuple(map(known.index, names)))

    @contextlib.contextmanager
    def _reporting_at_block(self, name: str, default: str) -> Iterator[None]:
        """A default has no place in the user's file, so its errors are reported at the block."""
        try:
            yield
        except SpecError as failure:
            advice = f"its default is `{default}`: set `{name}` yourself"
            raise SpecError(
                *(
                    attrs.evolve(found, span=self.merged.span, label="", help=advice, related=())
                    if found.span is not None and found.span.source.name == DEFAULTS
                    else found
                    for found in failure.diagnostics
                )
            ) from None

    def _missing(self, name: str, field: Field) -> SpecError:
        if self.is_broken:
            return SpecError()
        if name in self.merged.unset:
            message = f"this {self.merged.sort} cannot do without `{name}`"
            return error(message, self.merged.unset[name], help="give it another value, or keep the one that it has")
        form = {BlockField: f"{name} = ...` or `{name} {{ ... }}", GroupField: f"{name} main {{ ... }}"}
        advice = f"add `{form.get(type(field), f'{name} = ...')}`. {field.doc}"
        placed = (lazy.merged.span for lazy in self._chain() if lazy.merged.span)
        span = next((span for span in placed if span.source.name != DEFAULTS), None)
        # Report at the root of the chain, or every deployment that inherits from it would repeat the error.
        span = (self.parent is None and self.merged.chain_root) or span
        return error(f"this {self.merged.sort} needs `{name}`", span, help=advice)


def _may_hold(field: Field, name: str, merger: Merger) -> bool:
    return isinstance(field, GroupField) or (isinstance(field, BlockField) and merger.schema.sort_has(field.sort, name))


def metric_out_of_place(word: syntax.Word) -> SpecError:
    advice = "only a `table`, a `search` or an `assert` can read a metric"
    return error(f"the metric `{word.text}` cannot be read here", word.span, help=advice)
