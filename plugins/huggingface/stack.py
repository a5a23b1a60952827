"""Groups a model's identical layers, and finds the pattern in which the groups interleave."""

import itertools
from collections import Counter
from collections.abc import Iterator

import attrs

from infer.plugin import LoadError
from infer.plugins.huggingface.description import Sublayer


@attrs.frozen
class Layer:
    attention: Sublayer | None
    ffn: Sublayer | None

    @property
    def sublayers(self) -> dict[str, Sublayer]:
        return {name: sublayer for name, sublayer in (("attention", self.attention), ("ffn", self.ffn)) if sublayer}


@attrs.frozen
class Group:
    name: str
    layer: Layer
    count: int


def gather(layers: list[Layer]) -> tuple[list[Group], list[str]]:
    """The groups, and their pattern. That is empty where they follow one another."""
    layers = list(_joined([layer for layer in layers if layer.sublayers]))
    if not layers:
        raise LoadError("every layer of the config is empty", "name the config of a language model")
    shapes: list[Layer] = []
    for layer in layers:
        if layer not in shapes:
            shapes.append(layer)
    order = [shapes.index(layer) for layer in layers]
    groups = [Group(_name(shape, shapes), shape, order.count(i)) for i, shape in enumerate(shapes)]
    # A multi-token prediction layer copies the last group, so the model's main layer goes there.
    ranked = sorted(groups, key=_importance)
    if order == sorted(order) and ranked[-1] is groups[-1]:
        return groups, []
    return ranked, [groups[i].name for i in _shortest_pattern(order)]


def _joined(layers: list[Layer]) -> Iterator[Layer]:
    """Some configs count sublayers as layers. Join each lone mixer with the lone MLP after it."""
    waiting = None
    for layer in layers:
        if waiting and not layer.attention:
            layer = Layer(waiting.attention, layer.ffn)
        elif waiting:
            yield waiting
        waiting = None if layer.ffn else layer
        if layer.ffn:
            yield layer
    if waiting:
        yield waiting


def _name(shape: Layer, shapes: list[Layer]) -> str:
    """A group's name: the labels of the sublayers that differ among the groups."""
    labels = [
        sublayer.label
        for side, sublayer in shape.sublayers.items()
        if any(other.sublayers.get(side) != sublayer for other in shapes) and sublayer.label
    ]
    return "_".join(labels) or ("decoder" if len(shapes) == 1 else "bare")


def _importance(group: Group) -> tuple[bool, bool, int]:
    attention, ffn = group.layer.attention, group.layer.ffn
    sees_all = attention is not None and attention.label in ("full", "indexed", "")
    return sees_all, ffn is not None and ffn.kind == "moe", group.count


def _shortest_pattern(order: list[int]) -> list[int]:
    """The shortest start that gives the whole order when it is repeated, skipping the groups that are used up."""
    shortest = max(map(order.index, set(order))) + 1
    starts = (order[:length] for length in range(shortest, len(order) + 1))
    return next(start for start in starts if all(a == b for a, b in zip(order, _repeated(start, order), strict=False)))


def _repeated(pattern: list[int], order: list[int]) -> Iterator[int]:
    left = Counter(order)
    for group in itertools.cycle(pattern):
        if left[group]:
            left[group] -= 1
            yield group
