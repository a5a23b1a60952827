"""Splits a checked block into its structure, which decides the program, and its numbers, which are the arguments."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias, cast
from weakref import WeakKeyDictionary

import attrs

from infer.compiler.intervals.setups import measured_factors
from infer.compiler.ir.model import Model
from infer.compiler.ir.numbers import Choice, Number, Rounding
from infer.compiler.serving.deployment import Deployment, Technique
from infer.dsl.diagnostics import error
from infer.dsl.fields import ChoiceField, FlagField, GroupField, NumberField
from infer.dsl.resolution.nodes import Members, Node, Series
from infer.dsl.schema import Block, fields_of
from infer.dsl.terms import Term, apply

Slot: TypeAlias = "Structure | tuple[int, ...] | bool | None"
"""A nested block, positions in a group, True for a number, or None for nothing."""

_MOST_KEPT_APART = 64
"""Of more groups of layers than this, those that are equal share their formulas."""
_MOST_DISTINCT = 256
"""A tape holds a model with this many groups. XLA would compile a larger program for minutes."""


class Structure(NamedTuple):
    """It holds no names and no values, so that as many deployments as possible share it."""

    kind: type[Block] | None
    slots: tuple[Slot, ...]

    def kinds(self) -> Iterator[type[Block]]:
        if self.kind is not None:
            yield self.kind
        for slot in self.slots:
            if isinstance(slot, Structure):
                yield from slot.kinds()

    @property
    def size(self) -> int:
        return sum(slot.size if isinstance(slot, Structure) else slot is True for slot in self.slots)


_SPLIT: WeakKeyDictionary[Node, tuple[Structure, tuple[Term, ...]]] = WeakKeyDictionary()


def split(node: Node) -> tuple[Structure, tuple[Term, ...]]:
    if node not in _SPLIT:
        slots: list[Slot] = []
        terms: list[Term] = []
        for _, slot, own in _slots(_with_few_groups(node)):
            slots.append(slot)
            terms += own
        if node.kind is Deployment and (factors := measured_factors(node)):
            named = zip(paths(node), terms, strict=True)
            terms = [apply("*", term, factors[path]) if path in factors else term for path, term in named]
        _SPLIT[node] = Structure(node.kind, tuple(slots)), tuple(terms)
    return _SPLIT[node]


def paths(node: Node) -> list[str]:
    """The field behind each of its numbers."""
    found: list[str] = []
    node = _with_few_groups(node)
    for name, slot, terms in _slots(node):
        content = slot and node.fields[name]
        found += _paths_under(name, content) if isinstance(content, Node) else [name] * len(terms)
    return found


@functools.lru_cache(maxsize=256)  # Deployments share most of their blocks.
def _paths_under(name: str, node: Node) -> tuple[str, ...]:
    return tuple(f"{name}.{path}" for path in paths(node))


def _with_few_groups(node: Node) -> Node:
    """In a model that is written layer by layer, equal groups become the last of them, since MTP copies the last."""
    if not (node.kind and issubclass(node.kind, Model)) or len(groups := node.named("layers")) <= _MOST_KEPT_APART:
        return node
    forms = {name: split(group.replaced({"count": 1.0})) for name, group in groups.items()}
    last = {form: name for name, form in forms.items()}
    if len(last) > _MOST_DISTINCT:
        message = f"{len(last)} of the model's `layers` blocks differ, and the limit is {_MOST_DISTINCT}"
        raise error(message, node.span, help="merge those that are nearly alike")
    counts: dict[str, Term] = {name: 0.0 for name, form in forms.items() if last[form] == name}
    for name, form in forms.items():
        counts[last[form]] = apply("+", counts[last[form]], cast(Term, groups[name].at("count")))
    merged = {name: groups[name].replaced({"count": count}) for name, count in counts.items()}
    if isinstance(pattern := node.at("pattern"), Members):
        names = tuple(last[forms[name]] for name in pattern.names)
        pattern = Members(names, tuple(map(list(merged).index, names)))
    return node.replaced({"layers": attrs.evolve(cast(Node, node.at("layers")), fields=merged), "pattern": pattern})


def _slots(node: Node) -> Iterator[tuple[str, Slot, tuple[Term, ...]]]:
    declared = fields_of(node.kind) if node.kind else {}
    names = list(node.fields)
    if node.kind is Deployment:
        kinds = {name: inner.kind for name in names if isinstance(inner := node.at(name), Node)}
        orders = {name: kind.order for name, kind in kinds.items() if kind and issubclass(kind, Technique)}
        # An outside technique may have the name of a field that came later. That field is then unset.
        names = [
            *("" if name in orders else name for name in declared),
            *sorted(sorted(orders), key=orders.__getitem__),
        ]
    for name in names:
        content, field = node.fields.get(name), declared.get(name)
        if isinstance(content, Node) and content.kind is not None and content.kind.is_descriptive:
            yield name, None, ()
        elif isinstance(content, Node):
            yield name, *split(content)
        elif isinstance(content, Members):
            yield name, content.positions, ()
        elif isinstance(field, ChoiceField) and isinstance(content, str):
            yield name, True, (float(field.options.index(content)),)
        elif isinstance(field, NumberField | FlagField) and not isinstance(content, Series | None):
            yield name, True, (content,)
        elif isinstance(field, NumberField) and field.unset is not None:
            yield name, True, (field.unset,)
        else:
            yield name, None, ()


def build(structure: Structure, numbers: Iterator[Number], rounding: Rounding) -> Any:
    """The block of that structure, made of the next numbers."""
    values: list[Any] = [
        build(slot, numbers, rounding) if isinstance(slot, Structure) else next(numbers) if slot is True else slot
        for slot in structure.slots
    ]
    if structure.kind is None:
        return tuple(values)
    declared = fields_of(structure.kind)
    fields: dict[str, Any] = {}
    for (name, field), value in zip(declared.items(), values, strict=False):
        if isinstance(field, ChoiceField) and value is not None:
            value = Choice(value, field.options)
        fields[name] = () if value is None and isinstance(field, GroupField) else value
    if structure.kind is Deployment:
        fields = {name: value for name, value in fields.items() if value is not None}
        return Deployment(**fields, techniques=tuple(values[len(declared) :]), rounding=rounding).with_image_tokens()
    return structure.kind(**fields)
