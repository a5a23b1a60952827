"""A point of a sweep or a search (a deployment with overrides), and name look-up at such a point."""

from collections.abc import Iterable, Mapping

import attrs

from infer.dsl import units
from infer.dsl.diagnostics import error, suggest
from infer.dsl.resolution.changes import Change
from infer.dsl.resolution.expressions import Checker
from infer.dsl.resolution.lazy_block import LazyBlock
from infer.dsl.resolution.resolver import Resolver, as_value
from infer.dsl.resolution.scopes import QUESTIONS, Declaration, Scope
from infer.dsl.resolution.values import MetricRef, Value
from infer.dsl.schema import Metric
from infer.dsl.terms import Input
from infer.dsl.text import syntax


@attrs.frozen(eq=False)
class Setting:
    """A value for a field or a `let`, from outside the deployment."""

    name: syntax.Name
    value: syntax.Expression
    scope: Scope

    @property
    def let(self) -> Declaration | None:
        return self.scope.find("let", self.name.text)


@attrs.frozen(eq=False)
class Point:
    deployment: Declaration
    settings: tuple[Setting, ...] = ()

    def with_settings(self, settings: Iterable[Setting]) -> "Point":
        """Outer paths are applied first, so that sweeping `chip` does not wipe a swept `chip.price`."""
        return Point(self.deployment, (*self.settings, *sorted(settings, key=lambda setting: len(setting.name.words))))

    def resolver(self, base: Resolver) -> Resolver:
        """A resolver in which the `let`s that this point overrides have their new values."""
        return base.with_lets({let: (s.value, s.scope) for s in self.settings if (let := s.let)})

    def lazy_block(self, base: Resolver) -> LazyBlock:
        if not self.settings:
            return base.root(self.deployment)
        resolver = self.resolver(base)
        merged = resolver.merger.declaration(self.deployment)
        for setting in self.settings:
            if setting.let is None:
                merged = resolver.merger.changed(merged, Change.at_root(setting.name, setting.value, setting.scope))
        return LazyBlock(resolver, merged)


Answers = Mapping[str, tuple[Point, ...]]
"""The points that each search found. Until it has run, its subject is the placeholder."""


@attrs.frozen
class PointChecker:
    """Checks the expressions of tables, searches and assertions, which can read metrics."""

    resolver: Resolver
    scope: Scope
    answers: Answers
    frontiers: frozenset[str]
    """The searches with two objectives."""
    here: LazyBlock | None = None
    columns: Mapping[str, Value] = attrs.field(factory=dict)

    def check(self, expression: syntax.Expression) -> Value:
        return Checker(self._lookup).check(expression)

    def _lookup(self, name: syntax.Name) -> Value:
        first, *rest = name.words
        own, schema = self.scope.names.get(first.text), self.resolver.schema
        if name.text in self.columns:
            return self.columns[name.text]
        if own is not None and rest and own.sort in ("search", schema.root.sort):
            return self._of_another(own, first, rest)
        if self.here is None and own is None and name.text in schema.metrics:
            subject = next(
                (found.name for found in self.scope.names.values() if found.sort == schema.root.sort), "NAME"
            )
            raise error(
                f"`{name.text}` belongs to no deployment here",
                name.span,
                help=f"name the deployment, as in `{subject}.{name.text}`",
            )
        if self.here is None:
            return as_value(self.resolver.find(name, Change((), name, self.scope, 0), None, None))
        is_added = (schema.root, name.text) in schema.added
        if is_added and own is None and any(name.text in schema.kinds[s] for s in schema.kinds if s != name.text):
            return Value("text", name.text)
        is_free = own is None or own.sort in QUESTIONS or (own.sort != "let" and not rest and not is_added)
        if is_free and name.text in schema.metrics:
            return _metric_value(None, schema.metrics[name.text])
        is_known = own or first.text in self.here.fields or self.resolver.merger.catalogue.find(None, first.text)
        if not is_known:
            if not rest and any(first.text in kinds for kinds in schema.kinds.values()):
                return Value("text", first.text)
            self._refuse(self.here, first, [*self.scope.names, *self.columns])
        return as_value(self.here.resolver.find(name, Change((), name, self.scope, 0), self.here, None))

    def _of_another(self, declaration: Declaration, word: syntax.Word, path: list[syntax.Word]) -> Value:
        metrics = self.resolver.schema.metrics
        if declaration.name in self.frontiers:
            advice = f"list its points with `table points of {declaration.name} {{ }}`"
            raise error(f"`{declaration.name}` is a frontier, not one deployment", word.span, help=advice)
        points = self.answers.get(declaration.name, ()) if declaration.sort == "search" else (Point(declaration),)
        if not points:
            if path[0].text == "fits":
                return Value("flag", False)
            return Value("none", f"the search `{declaration.name}` found nothing")
        if len(path) == 1 and path[0].text in metrics:
            return _metric_value(declaration.name, metrics[path[0].text])
        lazy = points[0].lazy_block(self.resolver)
        if path[0].text not in lazy.fields:
            self._refuse(lazy, path[0], [])
        return as_value(lazy.walk(path))

    def _refuse(self, lazy: LazyBlock, word: syntax.Word, others: list[str]) -> None:
        metrics = self.resolver.schema.metrics
        if word.text in metrics:
            raise error(f"the metric `{word.text}` has no fields", word.span)
        nested = self.resolver.merger.no_field(lazy.merged, word).diagnostics[0].help or ""
        near = suggest(word.text, [*metrics, *lazy.fields, *others])
        advice = nested if f".{word.text}`" in nested else near or "`infer list metrics` shows the metrics"
        raise error(f"unknown field or metric `{word.text}`", word.span, help=advice)


def _metric_value(subject: str | None, metric: Metric) -> Value:
    term = Input(MetricRef(subject, metric.name))
    if metric.type == "number":
        return Value.from_json(term, units.dimension_of(metric.unit))
    return Value("flag" if metric.type == "flag" else "text", term)
