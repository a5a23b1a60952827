"""What plugins declare, as sections: kinds with their fields, and metrics."""

import inspect
import math
from collections.abc import Iterable, Mapping

from infer._render.sections import Line, Section, listing
from infer.compiler.registry import Registry
from infer.dsl import units
from infer.dsl.fields import (
    BlockField,
    ChoiceField,
    Field,
    FlagField,
    GroupField,
    MembersField,
    NumberField,
    SharesField,
)
from infer.dsl.metrics import Metric
from infer.dsl.schema import Block, own_metrics


def kinds(declared: Iterable[type[Block]]) -> Section:
    rows = [(kind.sort, kind.kind, summary_of(kind)) for kind in sorted(declared, key=lambda kind: kind.sort)]
    return listing("kinds", ("block", "kind", "meaning"), rows, keys=2)


def plugins(registry: Registry) -> Section:
    provided: dict[str, list[str]] = {name: [] for name, _ in registry.manager.list_name_plugin()}
    for kind, plugin in registry.providers.items():
        provided.setdefault(plugin, []).append(kind.kind)
    return listing("plugins", ("plugin", "kinds"), [(name, ", ".join(names)) for name, names in provided.items()])


def metrics(declared: Iterable[Metric], title: str = "metrics") -> Section:
    return listing(title, ("metric", "JSON unit", "meaning"), [(m.name, m.unit, _meaning(m)) for m in declared])


def kind_sections(kind: type[Block], registry: Registry) -> list[Section]:
    about = [Line(summary_of(kind)), Line(f"From {registry.providers[kind]}.", "faint")]
    sections = [Section(heading_of(kind), lines=about), fields("", registry.language.schema.fields(kind), rules(kind))]
    declared = own_metrics(kind).values() or kind.metrics
    return [*sections, metrics(declared, "")] if declared else sections


def fields(title: str, declared: Mapping[str, Field], lines: Iterable[Line] = ()) -> Section:
    rows = [(name, takes(field), default_of(field), field.doc) for name, field in declared.items()]
    return listing(title, ("field", "takes", "default", "meaning"), rows, lines)


def rules(kind: type[Block]) -> list[Line]:
    one_of = [Line(f"Set {' or '.join(f'`{name}`' for name in kind.one_of)}.")] if kind.one_of else []
    return [*one_of, *(Line(f"It must hold that {rule}.") for rule in kind.rules)]


def heading_of(kind: type[Block]) -> str:
    return kind.sort if kind.kind == kind.sort else f"{kind.sort} : {kind.kind}"


def summary_of(kind: type[Block]) -> str:
    return " ".join((inspect.getdoc(kind) or "").split("\n\n")[0].split())


def default_of(field: Field) -> str:
    return field.default or ("" if field.optional else "required")


def takes(field: Field) -> str:
    match field:
        case NumberField():
            return _numbers(field)
        case SharesField():
            return "list of shares"
        case ChoiceField():
            return ", ".join(field.options)
        case BlockField():
            return f"{field.sort} block"
        case GroupField():
            return f"named {field.sort} blocks"
        case MembersField():
            return f"names from {'.'.join(field.group)}"
    return "true or false" if isinstance(field, FlagField) else "text"


def _numbers(field: NumberField) -> str:
    if (field.unit, field.minimum, field.maximum) == ("", 0, 1):
        return "share"
    limits = ["> 0"] if field.positive else [f">= {field.minimum:g}"] if 0 < abs(field.minimum) < math.inf else []
    limits += [f"<= {units.spelled(field.maximum, field.unit)}"] if field.maximum < math.inf else []
    return " ".join([field.unit or ("count" if field.whole else "number"), *limits])


def _meaning(metric: Metric) -> str:
    return metric.doc + (f" Null without `chip.{metric.needs}`." if metric.needs else "")
