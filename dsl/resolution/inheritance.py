"""Inheritance: merges a block's base, its own members and any `--set` overrides. Nothing is evaluated yet."""

import re
from collections.abc import Iterable, Iterator, Mapping

import attrs

from infer.dsl.diagnostics import Problems, SpecError, a, error
from infer.dsl.fields import BlockField, Field, GroupField
from infer.dsl.resolution.changes import Change, built_in, changes_of
from infer.dsl.resolution.merged import BROKEN, Alias, Lets, Member, MergedBlock, SearchResult, solutions_in
from infer.dsl.resolution.name_hints import NameHints
from infer.dsl.resolution.scopes import BUILT_IN, QUESTIONS, Catalogue, Declaration, Scope, bases_first
from infer.dsl.resolution.search_bases import require_one_result, subjects_of
from infer.dsl.schema import Loader, Schema, fields_of
from infer.dsl.text import syntax
from infer.dsl.text.source import Span

MAX_INHERITANCE = 50


@attrs.define(eq=False)
class Merger:
    """Merges declarations with their bases. A bad member goes to `problems`, and the others are still merged."""

    schema: Schema
    catalogue: Catalogue
    problems: Problems
    lets: Lets = attrs.field(factory=dict)
    """Values that replace those of some `let`s."""
    settings: Mapping[Declaration, list[Change]] = attrs.field(factory=dict)
    listed: dict[Declaration, MergedBlock | SpecError] = attrs.field(factory=dict)
    """Merged catalogue entries. No `let` affects them, so the mergers of one spec share this cache."""
    _own: dict[Declaration, MergedBlock | SpecError] = attrs.field(factory=dict)
    _inheriting: list[Declaration] = attrs.field(factory=list)
    results: dict[Declaration, SearchResult | None] = attrs.field(factory=dict)
    """By search, with None where it found nothing. A search that is not here stands for its subject."""

    @property
    def hints(self) -> NameHints:
        return NameHints(self.schema, self.catalogue)

    def with_lets(self, lets: Lets) -> "Merger":
        results = self.results | {search: solution.result for search, solution in solutions_in(lets).items()}
        return attrs.evolve(self, lets={**self.lets, **lets}, results=results, own={}, inheriting=[])

    def with_results(self, results: Mapping[Declaration, SearchResult | None]) -> "Merger":
        return attrs.evolve(self, results={**self.results, **results}, own={}, inheriting=[])

    def found_lets(self, declaration: Declaration) -> Lets:
        """The values of the `let`s that were varied by the searches on which a declaration is built."""
        lets: dict[Declaration, tuple[syntax.Expression, Scope]] = {}
        bases = [declaration] if any(result and result.lets for result in self.results.values()) else []
        for base in bases:  # The list grows as it is read, and the nearest search comes first.
            result = self.with_lets(lets).results.get(base)
            lets = {**result.lets, **lets} if result else lets
            bases += [
                further for further in ([result.subject] if result else self.bases_named(base)) if further not in bases
            ]
        return lets

    def bases_named(self, declaration: Declaration) -> Iterator[Declaration]:
        """The user's declarations that a block, or any block inside it, is built on."""
        blocks: list[object] = [declaration.node]
        for block in blocks:  # The list grows as it is read.
            if isinstance(block, syntax.Block):
                blocks += block.members
                base = declaration.scope.names.get(block.base.text) if block.base else None
                if base is not None and not (base.sort in QUESTIONS and self._is_built_in(base.name, block.keyword)):
                    yield base

    def is_taken(self, name: str) -> bool:
        """Whether a block or a catalogue entry has that name, so that only a question can read a search by it."""
        return bool(self._sorts_of_field(name)) or name in self.catalogue.names()

    def _is_built_in(self, base: str, keyword: syntax.Name) -> bool:
        """Whether that base of a block is a kind or a catalogue entry, as in `serve : disaggregated`."""
        sorts = {keyword.text, *(sort for word in keyword.words for sort in self._sorts_of_field(word.text))}
        return any(base in (*self.schema.kinds.get(sort, ()), *self.catalogue.names(sort)) for sort in sorts)

    def _sorts_of_field(self, name: str) -> set[str]:
        fields = (self.schema.fields(kind).get(name) for kinds in self.schema.kinds.values() for kind in kinds.values())
        return {field.sort for field in fields if isinstance(field, BlockField | GroupField)}

    def fields(self, merged: MergedBlock) -> Mapping[str, Field]:
        return merged.fields(self.schema)

    def declaration(self, declaration: Declaration) -> MergedBlock:
        cache = self.listed if declaration.scope is BUILT_IN else self._own
        for link in bases_first(declaration, cache, _base_of):
            self._guard_inheritance(link)
            self._inheriting.append(link)
            try:
                cache[link] = self._declare(link)
            except SpecError as failure:
                cache[link] = failure
            finally:
                self._inheriting.pop()
        merged = cache[declaration]
        if isinstance(merged, SpecError):
            raise SpecError(*merged.diagnostics)
        return merged

    def overlay(self, merged: MergedBlock, changes: Iterable[Change]) -> MergedBlock:
        lost = set[tuple[str, ...]]()  # Named blocks with a bad base. Their members would only repeat the error.
        for change in changes:
            if self.problems.is_full:
                raise SpecError
            if lost and any(change.key[:length] in lost for length in range(len(change.key) + 1)):
                continue
            try:
                merged = self.changed(merged, change)
            except SpecError as failure:
                self.problems.add(failure)
                merged = attrs.evolve(merged, members={**merged.members, BROKEN: change})
                if isinstance(change.member, syntax.Block) and change.member.name:
                    lost.add(change.key)
        return merged

    def changed(self, merged: MergedBlock, change: Change) -> MergedBlock:
        name = change.path[0].text
        if merged.loader and name not in fields_of(merged.loader):
            self._field(merged, change)
            return attrs.evolve(merged, pending=change.after(merged.pending))
        field, members = self._field(merged, change), dict(merged.members)
        unsets = isinstance(change.member, syntax.Expression) and syntax.is_none(self.through_lets(change)[0])
        if unsets and len(change.path) == 1:
            members.pop(name, None)
            return attrs.evolve(
                merged, members=members, unset={**merged.unset, name: change.span.to(change.member.span)}
            )
        for rival in field.excludes:
            _refuse_both(members.pop(rival, None), change)
        if isinstance(field, BlockField | GroupField):
            current = members.get(name)
            assert not isinstance(current, Change)
            if current is None and unsets and field.default is None:
                return merged
            members[name] = self.altered(field, current, change)
            _refuse_too_many(field, members[name])
        elif len(change.path) > 1 or isinstance(change.member, syntax.Block):
            raise error(f"`{name}` is a field, not a block", change.path[0].span, help=f"write `{name} = ...`")
        else:
            members[name] = change
        return attrs.evolve(merged, members=members)

    def altered(
        self, field: BlockField | GroupField, current: MergedBlock | Alias | None, change: Change
    ) -> MergedBlock | Alias:
        """The block `current` after a change whose path starts with that block's own name."""
        itself = change.member if len(change.path) == 1 else None
        if isinstance(field, GroupField):
            if isinstance(itself, syntax.Expression) or (itself and itself.base):
                raise _needs_a_name(change.path[0].text, change.span)
            current = current or MergedBlock(field.sort, None, change.path[0].text, change.span)
        elif isinstance(itself, syntax.Expression):
            return self.assigned(field.sort, change)
        elif isinstance(current := current or self._default(field), Alias):
            return attrs.evolve(current, pending=change.after(current.pending))
        elif current is None or (itself and itself.base):
            fresh = self.start(field.sort, itself.base if itself else None, change.scope, change.path[0].span)
            current = current if current is not None and current.base is fresh.base else fresh
        assert isinstance(current, MergedBlock)
        # What is wrong with a block shows where it was last opened, or in the file that changed it last.
        if itself is not None or current.span is None or current.span.source is not change.span.source:
            current = attrs.evolve(current, span=change.path[0].span)
        return current if itself is not None else self.changed(current, change.deeper())

    def _default(self, field: BlockField) -> MergedBlock | Alias | None:
        start = None if field.default is None else self.assigned(field.sort, built_in(field.default))
        return Alias(None) if isinstance(start, Alias) or (start and field.follows) else start

    def assigned(self, sort: str, change: Change) -> MergedBlock | Alias:
        value, scope = self.through_lets(change)
        if not isinstance(value, syntax.Name):
            advice = "write the name without quotes" if isinstance(value, syntax.String) else None
            meant = re.sub(r"\W+", "_", value.span.text[:80])
            raise error(
                f"expected the name of {a(sort)}", value.span, help=advice or self.hints.advice(sort, meant, scope)
            )
        found = self.find(sort, value.words[0], scope) if len(value.words) == 1 else None
        return found or Alias(attrs.evolve(change, member=value, scope=scope))

    def through_lets(self, change: Change) -> tuple[syntax.Expression, Scope]:
        """What a change assigns, where a `let` only stands for a name or a list."""
        value, scope = change.member, change.scope
        assert isinstance(value, syntax.Expression)
        seen = set()
        while isinstance(value, syntax.Name) and (let := scope.find("let", value.text)) and let not in seen:
            seen.add(let)
            value, scope = self.let(let)
        return value, scope

    def let(self, declaration: Declaration) -> tuple[syntax.Expression, Scope]:
        assert isinstance(declaration.node, syntax.Let)
        return self.lets.get(declaration, (declaration.node.value, declaration.scope))

    def start(
        self, sort: str, base: syntax.Word | None, scope: Scope, span: Span, declaring: Declaration | None = None
    ) -> MergedBlock:
        if base is None:
            kind = self.schema.default_kind(sort, span.source.name)
            if kind is None:
                kinds = ", ".join(self.schema.kinds.get(sort, ()))
                advice = f"before the brace, put a colon and another {sort} or a kind: {kinds}"
                raise error(f"this {sort} needs a base", span, help=advice)
            return MergedBlock(sort, kind, kind.kind, span, base=kind, chain_root=span)
        named, named_in = self.through_lets(Change((base,), syntax.Name(base.span, (base,)), scope, 0))
        word = named.words[0] if isinstance(named, syntax.Name) and len(named.words) == 1 else base
        found = self.find(sort, word, named_in, declaring)
        if found is None:
            raise self.hints.unknown(sort, word, named_in, declaring)
        return attrs.evolve(found, span=span)

    def find(
        self, sort: str, word: syntax.Word, scope: Scope, declaring: Declaration | None = None
    ) -> MergedBlock | None:
        own, kind = scope.find(sort, word.text), self.schema.kinds_in(word.span.source.name, sort).get(word.text)
        if own is not None and own is not declaring:
            return self.declaration(own)
        if kind is None and self.schema.extends_root(extension := self.schema.default_kind(sort)):
            base = self.find(self.schema.root.sort, word, scope)
            return base and attrs.evolve(base, sort=sort, kind=extension)
        if kind is not None and issubclass(kind, Loader):
            return MergedBlock(sort, self.schema.default_kind(sort), word.text, word.span, base=kind, loader=kind)
        if kind is not None:
            return MergedBlock(sort, kind, word.text, word.span, base=kind)
        if listed := self.catalogue.find(sort, word.text):
            return self.declaration(listed)
        search = scope.find("search", word.text)
        if search is None or sort in self.schema.root_fields:
            return None
        require_one_result(search, word)
        result = self.declaration(search)
        return result if result.sort == sort else None

    def _field(self, merged: MergedBlock, change: Change) -> Field:
        word = change.path[0]
        if merged.kind is None and len(change.path) == 1 and isinstance(change.member, syntax.Block | syntax.Name):
            return BlockField(doc="", sort=merged.sort)
        if word.text in (fields := self.fields(merged)):
            return fields[word.text]
        if merged.kind is not None:
            raise self.hints.no_field(merged, word)
        kind = self.schema.default_kind(merged.sort)
        if kind is not None and word.text in fields_of(kind):
            raise _needs_a_name(merged.label, word.span, next(iter(fields), "main"))
        raise self.hints.no_field(merged, word)

    def _guard_inheritance(self, declaration: Declaration) -> None:
        span = declaration.word.span
        if declaration in self._inheriting:
            cycle = [*self._inheriting[self._inheriting.index(declaration) :], declaration]
            route = " -> ".join(link.name for link in cycle)
            raise error(f"`{declaration.name}` is built on itself", span, help=f"break the cycle {route}")
        if len(self._inheriting) >= MAX_INHERITANCE:
            message = f"blocks are built on one another deeper than the limit of {MAX_INHERITANCE}"
            raise error(message, span, help="look for a cycle, and declare each block before those that use it")

    def _declare(self, declaration: Declaration) -> MergedBlock:
        node = declaration.node
        assert isinstance(node, syntax.Block)
        if declaration.sort == "search":
            return attrs.evolve(self._result(declaration), label=declaration.name, base=declaration)
        merged = self.start(declaration.sort, node.base, declaration.scope, declaration.word.span, declaration)
        changes = changes_of(node.members, declaration.scope, self.problems)
        if self.schema.superseded and declaration.scope is not BUILT_IN:
            names = self.schema.superseded(declaration.sort, {change.key[0] for change in changes})
            merged = merged.without(names, declaration.word.span)
        merged = self.overlay(merged, [*changes, *self.settings.get(declaration, ())])
        lineage = (declaration.name, *merged.lineage) if declaration.scope is BUILT_IN else merged.lineage
        return attrs.evolve(merged, label=declaration.name, base=declaration, lineage=lineage)

    def _result(self, search: Declaration) -> MergedBlock:
        if search in self.results:
            if (result := self.results[search]) is None:
                raise error(f"the search `{search.name}` found nothing", search.word.span, help="loosen its limits")
            return self.overlay(self.declaration(result.subject), result.changes)
        words, scope = subjects_of(search)
        subject = scope.names.get(words[0].text) if words else None
        if subject is None or subject.sort not in (*self.schema.kinds, "search"):
            raise SpecError  # What is wrong with its subject is reported where the search stands.
        return self.declaration(subject)


def _base_of(declaration: Declaration) -> list[Declaration]:
    base = declaration.node.base if isinstance(declaration.node, syntax.Block) else None
    found = declaration.scope.find(declaration.sort, base.text) if base and declaration.sort != "search" else None
    return [found] if found else []


def _needs_a_name(group: str, span: Span, name: str = "main") -> SpecError:
    return error(f"each `{group}` block needs a name", span, help=f"write `{group} {name} {{ ... }}`")


def _refuse_too_many(field: Field, group: Member) -> None:
    most = field.most if isinstance(field, GroupField) else None
    if most and isinstance(group, MergedBlock) and len(group.members) > most:
        message = f"there are more `{group.label}` blocks than the limit of {most}"
        raise error(message, group.span, help="merge those that are alike, or nearly so")


def _refuse_both(rival: Member | None, change: Change) -> None:
    if isinstance(rival, Change) and rival.overlay is not None and rival.overlay is change.overlay:
        message = f"`{rival.path[-1].text}` and `{change.path[-1].text}` exclude each other"
        raise error(message, change.span, help="keep one", related=[(rival.span, "also set here")])
