"""The kinds of block, and the schema that gathers all that specs may use."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import attrs

from infer.dsl.fields import DECLARATION, BlockField, Field
from infer.dsl.metrics import Metric

if TYPE_CHECKING:
    from infer.dsl.diagnostics import SpecError
    from infer.dsl.resolution.nodes import Node


class Block:
    """The base of every kind."""

    sort: ClassVar[str]
    """The keyword that declares such a block. Kinds of one sort can stand in for one another."""
    kind: ClassVar[str]
    is_default: ClassVar[bool] = False
    rules: ClassVar[Mapping[str, str]] = {}
    """Conditions among the fields, written in the language, each with the advice to give where it fails."""
    is_measured: ClassVar[bool] = False
    """For a layer, policy or technique: whether runs of it are among those that the coefficients were fitted to."""
    is_descriptive: ClassVar[bool] = False
    """Formulas see None in its place, so that it makes no other program."""
    one_of: ClassVar[tuple[str, ...]] = ()
    """Optional fields of which one must be set."""
    metrics: ClassVar[tuple[Metric, ...]] = ()
    """The metrics that a deployment gains from this block."""

    def replaced(self, **fields: Any) -> Self:
        """A copy with other values in these fields."""
        return attrs.evolve(self, **fields)  # type: ignore[misc]  # mypy cannot see that `kind` makes attrs classes.


class Measured(Block):
    """A block with metrics of its own, which are read by its path, as in `flat.pool.main.chips`."""

    own_metrics: ClassVar[tuple[Metric, ...]] = ()
    shown: ClassVar[str | None] = None
    """For a kind that questions are asked of, as they are of the root: the columns of a table without `show`."""
    borrows: ClassVar[Mapping[str, tuple[str, str]]] = {}
    """For a field that other blocks give it: their group, and their field that lists whom they give it to.

    The catalogue and the defaults read the largest of those blocks' values.
    """

    @classmethod
    def faults(cls, node: "Node") -> "Iterable[SpecError]":
        """What is wrong with a checked block, beyond what `rules` can say."""
        return ()


def own_metrics(cls: type[Block] | None) -> Mapping[str, Metric]:
    return {metric.name: metric for metric in cls.own_metrics} if cls and issubclass(cls, Measured) else {}


class Loader(Block):
    """A base that reads a block's members from elsewhere. Its fields are all `text`."""

    def load(self) -> str:
        """The members, written in the language."""
        raise NotImplementedError


class LoadError(Exception):
    """Why a loader cannot go on, and the way out."""

    def __init__(self, message: str, advice: str | None = None) -> None:
        super().__init__(message)
        self.advice = advice


_Kind = TypeVar("_Kind", bound=type[Block])


@dataclass_transform(frozen_default=True, kw_only_default=True)
def kind(name: str | None = None, *, default: bool = False) -> Callable[[_Kind], _Kind]:
    """Make a class a frozen attrs class, and the kind `name`. Without a name it is only a base for other kinds.

    A block without a base gets the kind that is marked `default`, or the one that is named as its sort.
    """

    def declare(cls: _Kind) -> _Kind:
        if name is not None:
            cls.kind = name
            cls.is_default = default or name == cls.sort
        return attrs.frozen(kw_only=True, slots=False, eq=False, repr=False)(cls)

    return declare


def fields_of(cls: type[Block]) -> Mapping[str, Field]:
    return _declared_fields(cls)  # type: ignore[arg-type]  # mypy does not know that a class is hashable.


@functools.cache
def _declared_fields(cls: Any) -> Mapping[str, Field]:
    return {field.name: field.metadata[DECLARATION] for field in attrs.fields(cls) if DECLARATION in field.metadata}


@functools.cache
def derived_fields(cls: Any) -> Mapping[str, tuple[str, str]]:
    """For each field that a block derives: that block's field, and the default that it gives."""
    blocks = ((name, field) for name, field in fields_of(cls).items() if isinstance(field, BlockField))
    return {derived: (name, default) for name, field in blocks for derived, default in field.derives}


@attrs.frozen(eq=False)
class Schema:
    """Every kind that specs may use."""

    kinds: Mapping[str, Mapping[str, type[Block]]]
    """By sort, then by name."""
    root: type[Block]
    """The kind that questions are asked of."""
    root_fields: Mapping[str, Field]
    """Its own fields, and those that plugins add."""
    metrics: Mapping[str, Metric]
    added: frozenset[tuple[type[Block], str]] = frozenset()
    """Fields and metrics that came after the first release. Whatever else has such a name comes before them."""
    displaced: tuple[type[Block], ...] = ()
    """Built-in kinds whose names outside plugins have taken."""
    built_in_sources: tuple[str, ...] = ()
    """How the names of the texts begin that still mean those kinds: the catalogue, and what built-in loaders give."""
    superseded: Callable[[str, Collection[str]], Collection[str]] | None = None
    """From a declaration's sort and the fields that it states, those that it does not inherit."""

    def kinds_in(self, source: str, sort: str) -> Mapping[str, type[Block]]:
        """The kinds of a sort by name, as the text called `source` means them."""
        ours = self.displaced if source.startswith(self.built_in_sources) else ()
        return {**self.kinds.get(sort, {}), **{cls.kind: cls for cls in ours if cls.sort == sort}}

    def fields(self, cls: type[Block]) -> Mapping[str, Field]:
        if cls is self.root:
            return self.root_fields
        return {**self.root_fields, **fields_of(cls)} if self.extends_root(cls) else fields_of(cls)

    def extends_root(self, cls: type[Block] | None) -> bool:
        """Whether it is the root with more fields, under another keyword. Its base may be of the root's sort."""
        return cls is not None and issubclass(cls, self.root) and cls.sort != self.root.sort

    @functools.cached_property
    def subjects(self) -> Mapping[str, type[Block]]:
        """By sort: the kinds that questions are asked of, the root first."""
        kinds = (cls for of_sort in self.kinds.values() for cls in of_sort.values())
        return {cls.sort: cls for cls in (self.root, *(k for k in kinds if issubclass(k, Measured) and k.shown))}

    def metrics_of(self, node: "Node") -> Mapping[str, Metric]:
        """Every metric of a subject, by path."""
        if node.kind is self.root:
            return self.metrics
        owned = ((path, metric) for path, inner in node.blocks() for metric in own_metrics(inner.kind).values())
        return {(name := ".".join((*path, metric.name))): attrs.evolve(metric, name=name) for path, metric in owned}

    def default_kind(self, sort: str, source: str = "") -> type[Block] | None:
        return next((cls for cls in reversed([*self.kinds_in(source, sort).values()]) if cls.is_default), None)

    def sort_has(self, sort: str, field: str) -> bool:
        return any(field in self.fields(cls) for cls in self.kinds.get(sort, {}).values())
