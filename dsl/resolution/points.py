"""A deployment with settings on top, and what expressions mean at such a point."""

from collections.abc import Iterable, Mapping

import attrs

from infer.dsl import units
from infer.dsl.diagnostics import error, suggest
from infer.dsl.resolution.changes import Change
from infer.dsl.resolution.expressions import Checker
from infer.dsl.resolution.lazy_block import Frame
from infer.dsl.resolution.resolver import Resolver, as_value
from infer.dsl.resolution.scopes import Declaration, Scope
from infer.dsl.resolution.values import Reading, Value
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
        """Outer settings come first, so that another chip keeps a swept price."""
        return Point(self.deployment, (*self.settings, *sorted(settings, key=lambda setting: len(setting.name.words))))

    def resolver(self, base: Resolver) -> Resolver:
        """With the `let`s that it sets."""
        return base.with_lets({let: (s.value, s.scope) for s in self.settings if (let := s.let)})

    def frame(self, base: Resolver) -> Frame:
        if not self.settings:
            return base.root(self.deployment)
        resolver = self.resolver(base)
        draft = resolver.drafter.declaration(self.deployment)
        for setting in self.settings:
            if setting.let is None:
                draft = resolver.drafter.changed(draft, Change.at_root(setting.name, setting.value, setting.scope))
        return Frame(resolver, draft)


Answers = Mapping[str, tuple[Point, ...]]
"""What each search has found. Before it has run, its subject stands in for it."""


@attrs.frozen
class Reader:
    """Checks the expressions of tables, searches and assertions, which can read metrics."""

    resolver: Resolver
    scope: Scope
    answers: Answers
    frontiers: frozenset[str]
    """The searches with two objectives."""
    here: Frame | None = None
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
        is_free = own is None or (own.sort != "let" and not rest)
        if is_free and name.text in schema.metrics:
            return _reading(None, schema.metrics[name.text])
        is_known = own or first.text in self.here.fields or self.resolver.drafter.catalogue.find(None, first.text)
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
            return _reading(declaration.name, metrics[path[0].text])
        frame = points[0].frame(self.resolver)
        if path[0].text not in frame.fields:
            self._refuse(frame, path[0], [])
        return as_value(frame.walk(path))

    def _refuse(self, frame: Frame, word: syntax.Word, others: list[str]) -> None:
        metrics = self.resolver.schema.metrics
        if word.text in metrics:
            raise error(f"the metric `{word.text}` has no fields", word.span)
        nested = self.resolver.drafter.no_field(frame.draft, word).diagnostics[0].help or ""
        near = suggest(word.text, [*metrics, *frame.fields, *others])
        advice = nested if f".{word.text}`" in nested else near or "`infer list metrics` shows the metrics"
        raise error(f"unknown field or metric `{word.text}`", word.span, help=advice)


def _reading(subject: str | None, metric: Metric) -> Value:
    term = Input(Reading(subject, metric.name))
    if metric.type == "number":
        return Value.from_json(term, units.dimension_of(metric.unit))
    return Value("flag" if metric.type == "flag" else "text", term)
