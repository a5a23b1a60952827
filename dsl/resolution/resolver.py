"""Name resolution: looks names up, evaluates `let`s, runs loaders, and turns lazy blocks into checked nodes."""

import contextlib
from collections.abc import Iterator

import attrs

from infer.dsl import units
from infer.dsl.diagnostics import Problems, SpecError, a, error, suggest
from infer.dsl.resolution.changes import DEFAULTS, Change, built_in, changes_of
from infer.dsl.resolution.expressions import Checker
from infer.dsl.resolution.inheritance import Merger
from infer.dsl.resolution.lazy_block import LazyBlock, metric_out_of_place
from infer.dsl.resolution.merged import BROKEN, Alias, Lets, MergedBlock
from infer.dsl.resolution.nodes import Condition, Content, Node
from infer.dsl.resolution.remembered import remembered
from infer.dsl.resolution.scopes import BUILT_IN, QUESTIONS, Declaration, Scope, bases_first
from infer.dsl.resolution.search_bases import require_one_result
from infer.dsl.resolution.values import ExternalValue, Value
from infer.dsl.schema import LoadError, Measured, fields_of
from infer.dsl.terms import apply
from infer.dsl.text import syntax
from infer.dsl.text.parser import parse
from infer.dsl.text.source import Source, Span

MAX_READS = 60

Closed = dict[MergedBlock, Node]
"""Checked nodes of blocks that read no enclosing field, and so are the same wherever they appear."""


class Resolver:
    def __init__(self, merger: Merger, parent: "Resolver | None" = None, closed: Closed | None = None) -> None:
        self.merger, self.schema = merger, merger.schema
        self._loads: dict[object, MergedBlock | LoadError] = parent._loads if parent else {}
        self.closed: Closed = parent.closed if parent else dict(closed or {})
        self._latest: dict[MergedBlock, Node] = parent._latest if parent else {}
        """Of each inner block that reads an enclosing field, as a catalogue's engine reads its deployment's chip."""
        self._roots: dict[Declaration, LazyBlock] = {}
        self._lets: dict[Declaration, Value | SpecError] = {}
        self._reading: dict[object, str] = {}

    def with_lets(self, lets: Lets) -> "Resolver":
        return Resolver(self.merger.with_lets(lets), self) if lets else self

    def root(self, declaration: Declaration) -> LazyBlock:
        if declaration not in self._roots:
            with self.evaluating(declaration, declaration.name, declaration.word.span):
                resolver = self.with_lets(self.merger.found_lets(declaration))
                self._roots[declaration] = LazyBlock(resolver, resolver.merger.declaration(declaration))
        return self._roots[declaration]

    @contextlib.contextmanager
    def evaluating(self, key: object, name: str, span: Span | None) -> Iterator[None]:
        if key in self._reading:
            cycle = list(self._reading.values())[list(self._reading).index(key) :]
            advice = f"break the cycle {' -> '.join([*cycle, name])}"
            if len(cycle) == 1 and isinstance(key, tuple):
                advice = f"to build on an inherited value, read it from the base by name, as in `base.{name}`"
            raise error(f"`{name}` depends on itself", span, help=advice)
        if len(self._reading) >= MAX_READS:
            message = f"values read one another deeper than the limit of {MAX_READS}"
            raise error(message, span, help="look for a cycle, and declare each before those that read it")
        self._reading[key] = name
        try:
            yield
        finally:
            del self._reading[key]

    def check(self, change: Change, lazy: LazyBlock | None = None, asking: str | None = None) -> Value:
        assert isinstance(change.member, syntax.Expression)

        def lookup(name: syntax.Name) -> Value:
            return as_value(self.find(name, change, lazy, asking))

        if change.scope is BUILT_IN and (known := remembered(change.member, lookup)):
            return known
        return Checker(lookup).check(change.member)

    def let(self, declaration: Declaration) -> Value:
        for link in bases_first(declaration, self._lets, self._lets_read):
            with self.evaluating(link, link.name, link.word.span):
                try:
                    self._lets[link] = self._evaluate_let(link)
                except SpecError as failure:
                    self._lets[link] = failure
        found = self._lets[declaration]
        if isinstance(found, SpecError):
            raise SpecError(*found.diagnostics)
        return found

    def _lets_read(self, declaration: Declaration) -> Iterator[Declaration]:
        written, scope = self.merger.let(declaration)
        return filter(None, (scope.find("let", name.text) for name in syntax.names_in(written)))

    def _evaluate_let(self, declaration: Declaration) -> Value:
        assert isinstance(declaration.node, syntax.Let)
        written, scope = self.merger.let(declaration)
        if isinstance(written, ExternalValue):
            return written.value(self.check(Change((), declaration.node.value, declaration.scope, 0)).dimensions[0])
        return self.check(Change((), written, scope, 0))

    def find(self, name: syntax.Name, change: Change, lazy: LazyBlock | None, asking: str | None) -> Value | LazyBlock:
        """Look a name up: in the user's declarations, then the enclosing blocks' fields, then the catalogue."""
        first, *rest = name.words
        own = change.scope.names.get(first.text)
        owner = lazy.owner_of(first.text, change.up, asking) if lazy else None
        if lazy and owner and change.scope is not BUILT_IN and (owner.merged.kind, first.text) in self.schema.added:
            older = lazy.owner_before_additions(first.text, change.up, asking)
            owner = older if older or (own and own.sort not in QUESTIONS) else owner
        if own is not None and own.sort not in QUESTIONS and not (owner and not rest and own.sort != "let"):
            return self.inside(own, rest)
        if owner is not None:
            if rest and change.scope is BUILT_IN and (lenders := owner.lenders(first.text)):
                return _largest([as_value(lender.walk(name.words)) for lender in lenders])
            return owner.walk(name.words)
        listed = self.merger.catalogue.find(None, first.text)
        if listed is not None:
            return self.inside(listed, rest)
        if own is not None and own.sort == "search" and rest and not self.merger.is_taken(own.name):
            require_one_result(own, first)
            if self.merger.results.get(own, own) is None:
                return Value("none", f"the search `{own.name}` found nothing")
            return self.root(own).walk(rest)
        # A catalogue's engine reads its deployment, and the chip of a fleet's `stock` has an engine but no deployment.
        if lazy is not None and (lazy.is_partial or change.scope is BUILT_IN) and first.text in self.schema.root_fields:
            return Value("none", f"`{name.text}` is not known outside a deployment")
        is_field = any(self.schema.sort_has(sort, first.text) for sort in self.schema.kinds)
        if lazy is not None and lazy.is_partial and change.scope is BUILT_IN and is_field:
            return Value("none", f"`{name.text}` is not known outside the block that has it")
        if not rest and any(first.text in kinds for kinds in self.schema.kinds.values()) and lazy is None:
            return Value("text", first.text)
        raise self._unknown(first, change.scope, lazy, asking)

    def inside(self, declaration: Declaration, path: list[syntax.Word]) -> Value | LazyBlock:
        if declaration.sort != "let":
            if declaration.sort not in self.schema.kinds:
                raise SpecError  # Its unknown keyword is reported where it stands.
            return self.root(declaration).walk(path)
        written, scope = self.merger.let(declaration)
        if not path:
            return self.let(declaration)
        if not isinstance(written, syntax.Name):
            raise error(f"`{declaration.name}` is a value, and has no fields", path[0].span)
        with self.evaluating(declaration, declaration.name, declaration.word.span):
            longer = attrs.evolve(written, words=(*written.words, *path))
            return self.find(longer, Change((), written, scope, 0), None, None)

    def aliased(self, sort: str, alias: Alias, lazy: LazyBlock, asking: str) -> MergedBlock | None:
        origin = alias.origin
        assert origin is not None and isinstance(origin.member, syntax.Name)
        name = origin.member
        is_field = lazy.owner_of(name.text, origin.up, asking) is not None
        if len(name.words) == 1 and not is_field and not (lazy.is_partial and name.text in self.schema.root_fields):
            raise self.merger.hints.unknown(sort, name.words[0], origin.scope)
        found = self.find(name, origin, lazy, asking)
        if isinstance(found, Value) and found.type == "none":
            return None
        if not isinstance(found, LazyBlock) or found.merged.sort != sort or found.merged.kind is None:
            raise error(
                f"`{name.text}` is not {a(sort)}", name.span, help=self.merger.hints.advice(sort, "", origin.scope)
            )
        return found.merged

    def loaded(self, lazy: LazyBlock) -> MergedBlock:
        """The block that a loader gives, with the user's changes on top."""
        merged = lazy.merged
        assert merged.loader is not None
        if BROKEN in merged.members:
            raise SpecError
        arguments = {name: lazy.content(name) for name in fields_of(merged.loader)}
        key = (merged.loader, *arguments.values())
        if key not in self._loads:
            try:
                members = parse(Source(f"<{merged.loader.kind}>", merged.loader(**arguments).load())).members
            except LoadError as failure:
                self._loads[key] = failure
            except (SpecError, OSError):
                raise
            except Exception as failure:
                cause = f"the {merged.sort} kind `{merged.loader.kind}` failed: {type(failure).__name__}: {failure}"
                self._loads[key] = LoadError(cause, f"this is a fault of its plugin, {merged.loader.__module__}")
            else:
                empty = MergedBlock(merged.sort, merged.kind, merged.label)
                self._loads[key] = self.merger.overlay(empty, changes_of(members, BUILT_IN, self.merger.problems))
        found = self._loads[key]
        if isinstance(found, LoadError):
            given = [member.member.span for member in merged.members.values() if isinstance(member, Change)]
            raise error(str(found), given[0] if given else merged.span, help=found.advice)
        whole = attrs.evolve(found, label=merged.label, span=merged.span, base=merged.base)
        return self.merger.overlay(whole, merged.pending)

    def node(self, lazy: LazyBlock) -> Node:
        if lazy.given in self.closed:
            return self.closed[lazy.given]
        kind, problems = lazy.merged.kind, Problems()
        fields: dict[str, Content] = {}
        is_inner = not lazy.is_partial and lazy.parent is not None
        latest = self._latest.get(lazy.given) if is_inner and lazy.merged is lazy.given else None
        for name in self.schema.fields(kind) if kind else lazy.fields:
            if latest and lazy.is_literal(name):
                fields[name] = latest.fields[name]
                continue
            try:
                content = lazy.content(name)
                fields[name] = self.node(content) if isinstance(content, LazyBlock) else content
            except SpecError as failure:
                problems.add(failure)
        problems.raise_any()
        inner = [condition for node in fields.values() if isinstance(node, Node) for condition in node.conditions]
        conditions = (*lazy.conditions, *self._rules(lazy), *inner)
        if latest and latest.fields == fields and latest.conditions == conditions:
            return latest  # What is derived from a node is cached by its identity.
        spans = {name: span for name in lazy.merged.members if name in fields and (span := lazy.span_of(name))}
        merged = lazy.merged
        node = Node(kind, merged.label, merged.span, fields, spans, conditions, merged.unset, merged.lineage)
        if kind and issubclass(kind, Measured) and not lazy.is_partial and not lazy.is_broken:
            for fault in kind.faults(node):
                problems.add(fault)
            problems.raise_any()
        if is_inner:
            (self._latest if lazy.is_open else self.closed)[lazy.given] = node
        return node

    def _rules(self, lazy: LazyBlock) -> Iterator[Condition]:
        kind = lazy.merged.kind
        if kind is None or lazy.is_broken:
            return
        if kind.one_of and not lazy.is_partial and all(lazy.content(name) is None for name in kind.one_of):
            names = " or ".join(f"`{name}`" for name in kind.one_of)
            raise error(f"this {kind.sort} needs {names}", lazy.merged.span, help=lazy.fields[kind.one_of[0]].doc)
        for rule, advice in kind.rules.items():
            try:
                holds = self.check(built_in(rule), lazy)
            except SpecError as failure:
                if not any(found.span and found.span.source.name == DEFAULTS for found in failure.diagnostics):
                    raise
                message = (
                    f"the {kind.sort} kind `{kind.kind}` has a fault in `{rule}`: {failure.diagnostics[0].message}"
                )
                raise error(message, lazy.merged.span, help=f"fix its plugin, {kind.__module__}") from None
            if holds.term is False:
                raise error(f"this {lazy.merged.sort} breaks the rule `{rule}`", lazy.merged.span, help=advice)
            if holds.type == "flag" and holds.term is not True:
                yield Condition(holds.term, advice)

    def _unknown(self, word: syntax.Word, scope: Scope, lazy: LazyBlock | None, asking: str | None) -> SpecError:
        if word.text in scope.names:
            advice = "nothing reads a table. A search is read by its fields, under a name that no block or chip has"
            return error(f"`{word.text}` is a {scope.names[word.text].sort}", word.span, help=advice)
        if lazy is not None and word.text == asking:
            path = ".".join((*lazy.path, word.text))
            return error(
                f"`{asking}` depends on itself", word.span, help=f"read it from the base by name, as in `base.{path}`"
            )
        if word.text in self.schema.metrics:
            return metric_out_of_place(word)
        if units.is_unit(word.text):
            advice = "a unit follows its number and has no spaces inside, as in `3.35 TB/s`"
            return error(f"unknown name `{word.text}`", word.span, help=advice)
        known = [*scope.names, *(lazy.names_in_reach() if lazy else ()), *self.merger.catalogue.names()]
        advice = suggest(word.text, [*known, "true", "false", "none"]) or f"declare it with `let {word.text} = ...`"
        return error(f"unknown name `{word.text}`", word.span, help=advice)


def _largest(values: list[Value]) -> Value:
    """Of those that are set. Where they are no numbers, the first."""
    first, *others = [value for value in values if value.type != "none"] or values[:1]
    for other in others if first.type == "number" else ():
        first = attrs.evolve(first, term=apply("max", first.term, other.term))
    return first


def as_value(found: Value | LazyBlock) -> Value:
    return Value("text", found.merged.label) if isinstance(found, LazyBlock) else found
