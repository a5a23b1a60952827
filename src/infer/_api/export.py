"""Hands deployments to an exporter as plain values, and its launch plans to a packaging."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from infer.compiler.exporting import Exporter, ExportError, Setup
from infer.compiler.fleets.blocks import is_fleet
from infer.compiler.intervals.setups import pools_of
from infer.compiler.ir.engine_start_up import StartUpRules
from infer.compiler.launching import Packaging
from infer.compiler.questions.ledgers import ledgers
from infer.compiler.registry import Registry, gathered
from infer.compiler.runtime.evaluated import Points, cell, evaluate_all
from infer.compiler.search.refusals import departures, refusals
from infer.dsl.diagnostics import error, suggest
from infer.dsl.document import Document
from infer.dsl.resolution.changes import DEFAULTS
from infer.dsl.resolution.nodes import Content, Members, Node, Series
from infer.dsl.schema import fields_of
from infer.dsl.terms import evaluate
from infer.dsl.text.source import Span

_Adapter = TypeVar("_Adapter", Exporter, Packaging)


@attrs.frozen
class Subject:
    """A deployment, or a fleet's pool at its peak."""

    name: str
    node: Node
    fewest_replicas: tuple[int, ...] = ()
    workload: Mapping[str, float] = attrs.field(factory=dict)
    """A `SizedPool`'s."""


def subjects(name: str, node: Node, declared: Span) -> list[Subject]:
    if not is_fleet(node):
        return [Subject(name, node)]
    from infer.compiler.fleets.evaluated import solved_fleet
    from infer.compiler.fleets.schedule import sized_pools

    solved = solved_fleet(node)
    if solved.solution.shortage:
        raise error(f"`{name}` does not fit, so it is not exported: {solved.solution.shortage.why}", declared)
    assert solved.accounts is not None
    return [
        Subject(
            f"{name}_{pool.name}",
            pool.deployment,
            tuple(fewest for fewest, _ in pool.replicas.values()),
            pool.workload,
        )
        for pool in sized_pools(solved.accounts)
    ]


@attrs.frozen(kw_only=True)
class Export:
    exporter: Exporter
    packaging: Packaging
    model: str | None
    draft_model: str | None

    @classmethod
    def of(cls, registry: Registry, to: str, form: str, model: str | None, draft_model: str | None) -> "Export":
        exporter, packaging = _named(to, registry, Exporter), _named(form, registry, Packaging)
        return cls(exporter=exporter, packaging=packaging, model=model, draft_model=draft_model)

    def text(self, document: Document, declared: Span, subjects: Sequence[Subject]) -> str:
        ruled = [self._under_its_rules(document, subject.node) for subject in subjects]
        setups = [self._setup(document, declared, *each) for each in zip(subjects, ruled, strict=True)]
        if self.model and len({setup.values["model"] for setup in setups}) > 1:
            raise error("its pools serve different models, and `--model` names one", declared, help="leave it out")
        plans = []
        for subject, setup, node in zip(subjects, setups, ruled, strict=True):
            with self._refusals(subject, declared):
                if self.packaging.name == "script" and len(subjects) == 1:  # Every exporter has a form of its own.
                    script = self.exporter.export(setup)
                    self._require_a_start(node)
                    return script
                plans.append(self.exporter.launch_plan(setup))
                self._require_a_start(node)
        with self._refusals(subjects[0], declared):
            return self.packaging.package(plans)

    def _under_its_rules(self, document: Document, node: Node) -> Node | None:
        """The deployment with the rules in the spec of the exporter's engine. None where no spec has them."""
        if declared := document.language.catalogue.find("engine", self.exporter.name):
            engine = document.resolver.node(document.resolver.root(declared))
            return node.replaced(dict(_start_up_rules(node, engine)))
        return node if _plain(node.at("engine")) == self.exporter.name else None

    def _require_a_start(self, ruled: Node | None) -> None:
        """An exporter's own refusals come first, since they name their field."""
        if ruled is None:
            return
        for reason in (reason for reason, applies in refusals(ruled).items() if applies is True):
            raise ExportError(*reason.split(": ", 1))
        if why := evaluate_all([Points(ruled)])[0].why(0):
            raise ExportError(why, f"plan with `engine = {self.exporter.name}`")

    def _setup(self, document: Document, declared: Span, subject: Subject, ruled: Node | None) -> Setup:
        node = subject.node
        found = [each for each in departures(ruled) if each.applies is True] if ruled else []

        def metrics_with(changes: Mapping[str, float | str]) -> Mapping[str, Any]:
            return evaluate_all([Points(_changed(node, changes))])[0].metrics(document.schema.metrics.values())

        def further_runs(count: int, most_clients: int) -> list[tuple[Mapping[str, float | None], float]]:
            from infer.compiler.calibration.design import candidates, most_informative

            runs = list(candidates(node, most_clients))
            picks = most_informative(node, [_changed(node, run) for run in runs], count)
            return [(runs[index], left) for index, left in picks]

        metrics = metrics_with({})
        if not metrics["fits"]:
            raise error(f"`{subject.name}` does not fit, so it is not exported: {metrics['why']}", declared)
        values = {path: _plain(content) for path, content, _ in _fields(node) if content is not None}
        return Setup(
            name=subject.name,
            values=values | {f"workload.{name}": value for name, value in subject.workload.items()},
            kinds={".".join(path): block.kind.kind for path, block in node.blocks() if path and block.kind},
            origins={path: span.source.name for path, _, span in _fields(node) if span},
            metrics=metrics,
            metrics_with=metrics_with,
            model=self.model,
            draft_model=self.draft_model,
            ledgers=ledgers(Points(node)),
            fewest_replicas=subject.fewest_replicas,
            further_runs=further_runs,
            departures={each.field: each.reason for each in reversed(found)},
            stand_ins={each.field: each.stand_in for each in found if each.stand_in},
        )

    @contextlib.contextmanager
    def _refusals(self, subject: Subject, declared: Span) -> Iterator[None]:
        try:
            yield
        except ExportError as refusal:
            spans = {path: span for path, _, span in _fields(subject.node) if span}
            message = f"cannot export `{subject.name}` to {self.exporter.name}: {refusal}"
            raise error(message, _nearest(spans, refusal.path or "") or declared, help=refusal.help) from None


def _named(name: str, registry: Registry, base: type[_Adapter]) -> _Adapter:
    sort = base.__name__.lower()
    offered = gathered(registry.manager, f"infer_{sort}s", base)
    found = [(cls, plugin) for cls, plugin in offered if getattr(cls, "name", None) == name]
    if not found:
        names = [cls.name for cls, _ in offered if hasattr(cls, "name")]
        raise error(f"there is no {sort} `{name[:40]}`", help=suggest(name, names, "choose one of"))
    if len(found) > 1:
        claim = f"both {found[0][1]} and {found[1][1]} claim the {sort} `{name}`"
        raise error(claim, help="uninstall one of these plugins")
    return found[0][0]()


def _start_up_rules(deployment: Node, engine: Node) -> Iterator[tuple[str, Content]]:
    """An engine's rules, for the pools that were planned with another. One that the user set stays."""
    for at, _, planned in pools_of(deployment):
        for rule in fields_of(StartUpRules) if planned.label != engine.label else ():
            if not _the_users(planned.spans.get(rule) or planned.unset.get(rule)):
                yield f"{at}engine.{rule}", engine.at(rule)


def _fields(node: Node) -> Iterator[tuple[str, Content, Span | None]]:
    for path, block in node.blocks():
        for name, content in block.fields.items():
            span = block.spans.get(name) or (block.unset.get(name) if content is None else None)
            if span and isinstance(content, Node) and block.kind and block.label == block.kind.kind:
                # A block that was chosen by name has its declaration's span. Without a base, its parent chose it.
                span = _the_users(span) or block.span
            yield ".".join((*path, name)), content, _the_users(span)


def _the_users(span: Span | None) -> Span | None:
    return None if span is None or span.source.is_listed or span.source.name == DEFAULTS else span


def _nearest(spans: Mapping[str, Span], path: str) -> Span | None:
    """Where the user set that field, or else a block around it."""
    return spans.get(path) or _nearest(spans, path.rpartition(".")[0]) if path else None


def _plain(content: Content) -> object:
    if isinstance(content, Node):
        return content.label
    if isinstance(content, Members):
        return content.names
    assert content is not None and not isinstance(content, Series), "only a fleet has a series"
    return cell(evaluate(content, {}))


def _changed(node: Node, changes: Mapping[str, float | str | None]) -> Node:
    def content(value: float | str | None) -> Content:
        return node.at(value) if isinstance(value, str) else None if value is None else float(value)

    return node.replaced({path: content(value) for path, value in changes.items()})
