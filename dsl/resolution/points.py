"""A point of a sweep or a search (a deployment with overrides), and name look-up at such a point."""

from collections.abc import Iterable, Mapping, Sequence

import attrs

from infer.dsl import units
from infer.dsl.diagnostics import SpecError, error, suggest
from infer.dsl.metrics import Metric
from infer.dsl.resolution.changes import Change
from infer.dsl.resolution.dependencies import Dependencies
from infer.dsl.resolution.expressions import Checker
from infer.dsl.resolution.lazy_block import LazyBlock
from infer.dsl.resolution.merged import Lets, SearchResult, Solution, solutions_in
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.resolver import Resolver, as_value
from infer.dsl.resolution.scopes import QUESTIONS, Declaration, Scope
from infer.dsl.resolution.search_bases import require_one_result
from infer.dsl.resolution.values import MetricRef, Value
from infer.dsl.schema import own_metrics
from infer.dsl.terms import Input
from infer.dsl.text import syntax


@attrs.frozen(eq=False)
class Setting:
    """A value for a field, a `let` or a search's result, from outside the deployment."""

    name: syntax.Name
    value: syntax.Expression
    scope: Scope

    @classmethod
    def solving(cls, search: Declaration, points: "tuple[Point, ...]") -> "Setting":
        span = search.word.span
        return cls(syntax.Name(span, (search.word,)), Solution(span, points), search.scope)

    @property
    def let(self) -> Declaration | None:
        return self.scope.find("search" if isinstance(self.value, Solution) else "let", self.name.text)


@attrs.frozen(eq=False)
class Point:
    deployment: Declaration
    settings: tuple[Setting, ...] = ()

    def with_settings(self, settings: Iterable[Setting]) -> "Point":
        """Outer paths are applied first, so that sweeping `chip` does not wipe a swept `chip.price`."""
        return Point(self.deployment, (*self.settings, *sorted(settings, key=lambda setting: len(setting.name.words))))

    @property
    def lets(self) -> Lets:
        return lets_of(self.settings)

    @property
    def changes(self) -> tuple[Change, ...]:
        return tuple(Change.at_root(s.name, s.value, s.scope) for s in self.settings if s.let is None)

    def as_result(self) -> SearchResult:
        return SearchResult(self.deployment, self.changes, self.lets)

    def resolver(self, base: Resolver) -> Resolver:
        """A resolver in which the `let`s that this point overrides have their new values."""
        lets = self.lets
        return base.with_lets({**base.merger.with_lets(lets).found_lets(self.deployment), **lets})

    def lazy_block(self, base: Resolver) -> LazyBlock:
        if not self.settings:
            return base.root(self.deployment)
        resolver = self.resolver(base)
        merged = resolver.merger.declaration(self.deployment)
        for change in self.changes:
            merged = resolver.merger.changed(merged, change)
        return LazyBlock(resolver, merged)


Answers = Mapping[str, tuple[Point, ...]]
"""The points that each search found. Until it has run, its subject is the placeholder."""


def lets_of(settings: Iterable[Setting]) -> Lets:
    return {let: (setting.value, setting.scope) for setting in settings if (let := setting.let)}


def answers_in(lets: Lets) -> Answers:
    return {search.name: solution.points for search, solution in solutions_in(lets).items()}


@attrs.frozen
class PointChecker:
    """Checks the expressions of tables, searches and assertions, which can read metrics."""

    resolver: Resolver
    scope: Scope
    answers: Answers
    dependencies: Dependencies
    here: LazyBlock | None = None
    columns: Mapping[str, Value] = attrs.field(factory=dict)
    _nodes: dict[tuple[LazyBlock, Declaration], Node] = attrs.field(factory=dict)
    """For each point, the other deployments that its `let`s reach."""

    def check(self, expression: syntax.Expression) -> Value:
        return Checker(self._lookup).check(expression)

    def _lookup(self, name: syntax.Name) -> Value:
        first, *rest = name.words
        own, schema = self.scope.names.get(first.text), self.resolver.schema
        if name.text in self.columns:
            return self.columns[name.text]
        if own is not None and rest and own.sort in ("search", *schema.subjects):
            return self._of_another(own, first, rest)
        if self.here is None and own is None and (sort := self._sort_with(name.text)):
            subject = next((found.name for found in self.scope.names.values() if found.sort == sort), "NAME")
            raise error(
                f"`{name.text}` belongs to no {sort} here",
                name.span,
                help=f"name the {sort}, as in `{subject}.{name.text}`",
            )
        if self.here is None:
            return as_value(self.resolver.find(name, Change((), name, self.scope, 0), None, None))
        is_added = (schema.root, name.text) in schema.added
        if is_added and own is None and any(name.text in schema.kinds[s] for s in schema.kinds if s != name.text):
            return Value("text", name.text)
        is_free = own is None or own.sort in QUESTIONS or (own.sort != "let" and not rest and not is_added)
        if is_free and (metric := self._metric(self.here, name.words)):
            return _metric_value(None, metric)
        is_known = own or first.text in self.here.fields or self.resolver.merger.catalogue.find(None, first.text)
        if not is_known:
            if not rest and any(first.text in kinds for kinds in schema.kinds.values()):
                return Value("text", first.text)
            self._refuse(self.here, first, [*self.scope.names, *self.columns])
        return as_value(self.here.resolver.find(name, Change((), name, self.scope, 0), self.here, None))

    def _of_another(self, declaration: Declaration, word: syntax.Word, path: list[syntax.Word]) -> Value:
        if declaration.sort == "search":
            require_one_result(declaration, word)
        answers = {**self.answers, **answers_in(self.here.resolver.merger.lets)} if self.here else self.answers
        if why := self.dependencies.empty_search(declaration, answers):
            return Value("flag", False) if path[0].text == "fits" else Value("none", why)
        if declaration.sort == "search" and declaration.name not in answers:
            raise SpecError  # What is wrong with its subject is reported where the search stands.
        point = answers[declaration.name][0] if declaration.sort == "search" else Point(declaration)
        resolver = self._resolver_for(declaration)
        lazy = point.lazy_block(resolver)
        if metric := self._metric(lazy, path):
            return _metric_value(declaration.name, metric, self._node(declaration, point, resolver))
        if path[0].text not in lazy.fields:
            self._refuse(lazy, path[0], [])
        return as_value(lazy.walk(path))

    def _metric(self, subject: LazyBlock, path: Sequence[syntax.Word]) -> Metric | None:
        """The subject's own metric, or that of a block inside it, named by its path."""
        text, schema = ".".join(word.text for word in path), self.resolver.schema
        if subject.merged.kind is schema.root:
            return schema.metrics.get(text)
        owner = subject.walk(path[:-1]) if path[0].text in subject.fields or len(path) == 1 else None
        metric = own_metrics(owner.merged.kind).get(path[-1].text) if isinstance(owner, LazyBlock) else None
        return metric and attrs.evolve(metric, name=text)

    def _sort_with(self, metric: str) -> str | None:
        """The sort of subject that has such a metric, among the root's and those that the file declares."""
        schema, declared = self.resolver.schema, {found.sort for found in self.scope.names.values()}
        others = (sort for sort, kind in schema.subjects.items() if sort in declared and metric in own_metrics(kind))
        return schema.root.sort if metric in schema.metrics else next(others, None)

    def _resolver_for(self, other: Declaration) -> Resolver:
        """One with the `let`s that the point at hand sets, where any of them reaches the other deployment."""
        ours, declared = self.here.resolver.merger.lets if self.here else {}, self.resolver.merger.lets
        changed = {let: value for let, value in ours.items() if declared.get(let) is not value}
        is_reached = changed and not changed.keys().isdisjoint(self.dependencies.reached_from(other))
        return self.resolver.with_lets(changed if is_reached else {})

    def _node(self, other: Declaration, point: Point, resolver: Resolver) -> Node | None:
        if resolver is self.resolver or self.here is None:
            return None
        if (self.here, other) not in self._nodes:
            lazy = point.lazy_block(resolver)
            self._nodes[self.here, other] = lazy.resolver.node(lazy)
        return self._nodes[self.here, other]

    def _refuse(self, lazy: LazyBlock, word: syntax.Word, others: list[str]) -> None:
        metrics = own_metrics(lazy.merged.kind) or self.resolver.schema.metrics
        if word.text in metrics:
            raise error(f"the metric `{word.text}` has no fields", word.span)
        nested = self.resolver.merger.hints.no_field(lazy.merged, word).diagnostics[0].help or ""
        near = suggest(word.text, [*metrics, *lazy.fields, *others])
        listing = f"`infer show {lazy.merged.sort}`" if own_metrics(lazy.merged.kind) else "`infer list metrics`"
        advice = nested if f".{word.text}`" in nested else near or f"{listing} shows the metrics"
        raise error(f"unknown field or metric `{word.text}`", word.span, help=advice)


def _metric_value(subject: str | None, metric: Metric, node: Node | None = None) -> Value:
    term = Input(MetricRef(subject, metric.name, node=node))
    if metric.type == "number":
        return Value.from_json(term, units.dimension_of(metric.unit))
    return Value("flag" if metric.type == "flag" else "text", term)
