"""Hands a deployment to an exporter, as plain values."""

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from infer.compiler.exporting import Exporter, ExportError, Setup
from infer.compiler.questions.ledgers import ledgers
from infer.compiler.registry import Registry, gathered
from infer.compiler.runtime.evaluated import Points, cell, evaluate_all
from infer.dsl.diagnostics import error, suggest
from infer.dsl.document import Document
from infer.dsl.resolution.nodes import Content, Members, Node
from infer.dsl.terms import evaluate
from infer.dsl.text.source import Span


def exporter_named(name: str, registry: Registry) -> Exporter:
    offered = gathered(registry.manager, "infer_exporters", Exporter)
    found = [(cls, plugin) for cls, plugin in offered if getattr(cls, "name", None) == name]
    if not found:
        names = [cls.name for cls, _ in offered if hasattr(cls, "name")]
        raise error(f"there is no exporter `{name[:40]}`", help=suggest(name, names, "choose one of"))
    if len(found) > 1:
        claim = f"both {found[0][1]} and {found[1][1]} claim the exporter `{name}`"
        raise error(claim, help="uninstall one of these plugins")
    return found[0][0]()


def exported(
    exporter: Exporter, document: Document, name: str, node: Node, model: str | None, draft_model: str | None
) -> str:
    def metrics_with(changes: Mapping[str, float | str]) -> Mapping[str, Any]:
        changed = node
        for path, value in changes.items():
            changed = _replaced(changed, path, node.at(value) if isinstance(value, str) else float(value))
        return evaluate_all([Points(changed)])[0].metrics(document.schema.metrics.values())

    declared, metrics = document.find(name, "deployment", "search").word.span, metrics_with({})
    if not metrics["fits"]:
        raise error(f"`{name}` does not fit, so it is not exported: {metrics['why']}", declared)
    spans = {path: span for path, _, span in _fields(node) if span}
    setup = Setup(
        name=name,
        values={path: _plain(content) for path, content, _ in _fields(node) if content is not None},
        kinds={".".join(path): block.kind.kind for path, block in node.blocks() if path and block.kind},
        origins={path: span.source.name for path, span in spans.items()},
        metrics=metrics,
        metrics_with=metrics_with,
        model=model,
        draft_model=draft_model,
        ledgers=ledgers(Points(node)),
    )
    try:
        return exporter.export(setup)
    except ExportError as refusal:
        message = f"cannot export `{name}` to {exporter.name}: {refusal}"
        raise error(message, _nearest(spans, refusal.path or "") or declared, help=refusal.help) from None


def _fields(node: Node) -> Iterator[tuple[str, Content, Span | None]]:
    for path, block in node.blocks():
        for name, content in block.fields.items():
            span = block.spans.get(name)
            is_the_users = span is not None and not span.source.name.startswith(("<default>", "<catalogue>"))
            yield ".".join((*path, name)), content, span if is_the_users else None


def _nearest(spans: Mapping[str, Span], path: str) -> Span | None:
    """Where the user set that field, or else a block around it."""
    return spans.get(path) or _nearest(spans, path.rpartition(".")[0]) if path else None


def _plain(content: Content) -> object:
    if isinstance(content, Node):
        return content.label
    if isinstance(content, Members):
        return content.names
    assert content is not None
    return cell(evaluate(content, {}))


def _replaced(node: Node, path: str, content: Content) -> Node:
    name, _, rest = path.partition(".")
    inner = node.fields[name]
    if rest:
        assert isinstance(inner, Node), f"`{name}` is not a block"
        content = _replaced(inner, rest, content)
    return attrs.evolve(node, fields={**node.fields, name: content})
