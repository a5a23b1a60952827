"""The catalogue, as sections: its entries of one sort, or one entry with every field."""

from collections.abc import Iterator

from infer._render.sections import Cell, Column, Line, Section, column, listing
from infer.dsl import units
from infer.dsl.diagnostics import Problems
from infer.dsl.document import Language
from infer.dsl.fields import Field, FlagField, NumberField, TextField
from infer.dsl.resolution.inheritance import Merger
from infer.dsl.resolution.nodes import Content, Members, Node
from infer.dsl.resolution.resolver import Resolver
from infer.dsl.schema import fields_of


def resolved(language: Language, names: list[str]) -> list[Node]:
    resolver = Resolver(Merger(language.schema, language.catalogue, Problems()))
    declarations = (language.catalogue.find(None, name) for name in names)
    return [resolver.node(resolver.root(declaration)) for declaration in declarations if declaration]


def entries(language: Language, sort: str) -> Section:
    nodes = resolved(language, sorted(language.catalogue.names(sort)))
    if sort == "chip":
        # Those without memory only carry a family's coefficients.
        return _chips([node for node in nodes if node.at("memory")])
    if sort == "model":
        return _models(nodes)
    if sort == "format":
        return Section(
            "formats", [_names(sort, nodes), *_fields(nodes, bits="", group="", scale_bits="", arithmetic="")]
        )
    return listing(f"{sort}s", (sort, "source"), [(node.label, str(node.at("source") or "")) for node in nodes])


def entry(node: Node) -> Section:
    assert node.kind is not None
    base = "" if node.kind.kind == node.kind.sort else f" : {node.kind.kind}"
    texts = [name for name, field in fields_of(node.kind).items() if isinstance(field, TextField) and node.at(name)]
    lines = [Line(f"{name}: {node.at(name)}", "warning" if name == "caveat" else "plain") for name in texts]
    return listing(f"{node.kind.sort} {node.label}{base}", ("field", "value", "set in"), list(_rows(node, "")), lines)


def _rows(node: Node, prefix: str) -> Iterator[tuple[str, str, str]]:
    declared = fields_of(node.kind) if node.kind else {}
    for name, content in node.fields.items():
        span = node.spans.get(name)
        place = f"{span.source.name.rpartition('/')[2]}:{span.line}" if span else "default"
        if isinstance(content, Node):
            is_entry = content.kind is not None and content.label != content.kind.kind
            if content.kind is not None and (is_entry or content.label != content.kind.sort):
                yield prefix + name, content.label, "" if is_entry and span else place
            if not is_entry:
                yield from _rows(content, f"{prefix}{name}.")
        elif content is not None and not isinstance(declared[name], TextField):
            yield prefix + name, _spelled(content, declared[name]), place


def _spelled(content: Content, field: Field) -> str:
    if isinstance(content, Members):
        return f"[{', '.join(content.names)}]"
    if isinstance(field, NumberField) and isinstance(content, float):
        return units.spelled(content, field.unit, 12 if field.whole or field.unit == "tok" else 4)
    return str(content).lower() if isinstance(field, FlagField) else str(content)


def _chips(chips: list[Node]) -> Section:
    tiers = [chip.children("memory")[0] for chip in chips]
    columns = [
        _names("chip", chips),
        Column("kind", [_kind(chip) for chip in chips]),
        column("memory", (_cell(tier, "capacity") for tier in tiers), "B"),
        column("bandwidth", (_cell(tier, "bandwidth") for tier in tiers), "B/s"),
        column("bf16", (_cell(chip, "compute.bf16") for chip in chips), "FLOP/s"),
        *_fields(chips, power="W", price="USD/h"),
        column("price_basis", (_cell(chip, "price") and _cell(chip, "price_basis") for chip in chips)),
    ]
    return Section("chips", columns)


def _models(models: list[Node]) -> Section:
    groups = [model.children("layers") for model in models]
    columns = [
        _names("model", models),
        column("layers", (sum(float(_cell(group, "count") or 0) for group in own) for own in groups)),
        *_fields(models, hidden="", context="tok"),
    ]
    for half in ("attention", "ffn"):
        columns.append(
            Column(half, [", ".join(dict.fromkeys(filter(None, (_kind(g.at(half)) for g in own)))) for own in groups])
        )
    columns.append(Column("weights", [str(_cell(model, "checkpoint.experts")) for model in models]))
    return Section("models", columns)


def _names(sort: str, nodes: list[Node]) -> Column:
    return Column(sort, [node.label for node in nodes])


def _fields(nodes: list[Node], **unit_of: str) -> list[Column]:
    return [column(name, [_cell(node, name) for node in nodes], unit) for name, unit in unit_of.items()]


def _kind(content: Content) -> str:
    return content.kind.kind if isinstance(content, Node) and content.kind else ""


def _cell(node: Node, path: str) -> Cell:
    content = node.at(path)
    return content.label if isinstance(content, Node) else content if isinstance(content, float | str) else None
