"""How a kind of block declares its fields. Checks, suggestions, hover text and reference pages derive from this."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import attrs

from infer.dsl import units

if TYPE_CHECKING:
    from infer.dsl.diagnostics import SpecError
    from infer.dsl.resolution.nodes import Node

_DECLARATION = "infer.field"


@attrs.frozen(kw_only=True)
class Field:
    doc: str
    default: str | None = None
    """Written in the language, so that it can have a unit or read other fields."""
    optional: bool = False
    excludes: tuple[str, ...] = ()
    """Setting this field unsets those, and leaves the optional ones among them without their default."""


@attrs.frozen(kw_only=True)
class NumberField(Field):
    unit: str = ""
    """The unit of the number that formulas, JSON and the Python API see."""
    whole: bool = False
    minimum: float = 0.0
    positive: bool = False
    maximum: float = math.inf
    unset: float | None = None
    """What formulas see where the field is not set. Unlike None, it leaves the compiled program the same."""
    fit: float | None = None
    """Marks a coefficient that calibration may fit, with the spread that is expected of its logarithm."""


@attrs.frozen(kw_only=True)
class SharesField(Field):
    item = NumberField(doc="", maximum=1.0)


@attrs.frozen(kw_only=True)
class FlagField(Field):
    pass


@attrs.frozen(kw_only=True)
class TextField(Field):
    is_path: bool = False


@attrs.frozen(kw_only=True)
class ChoiceField(Field):
    options: tuple[str, ...]


@attrs.frozen(kw_only=True)
class BlockField(Field):
    sort: str
    follows: str | None = None
    derives: tuple[tuple[str, str], ...] = ()
    """Other fields of the enclosing block, each with the default that it has while this block is set."""


@attrs.frozen(kw_only=True)
class GroupField(Field):
    sort: str


@attrs.frozen(kw_only=True)
class MembersField(Field):
    group: tuple[str, ...]


def _declare(field: Field) -> Any:
    return attrs.field(default=_python_default(field), metadata={_DECLARATION: field})


def _python_default(field: Field) -> Any:
    """What formulas see where a spec leaves the field out, so that a new field breaks no call of a constructor.

    A default that reads another field, names a block or is a choice needs the language, and gives none.
    """
    if isinstance(field, TextField) or (field.default is None and field.optional):
        return () if isinstance(field, GroupField) else getattr(field, "unset", None)
    if isinstance(field, NumberField) and field.unset is not None:
        return field.unset
    if isinstance(field, FlagField) and field.default in ("true", "false"):
        return float(field.default == "true")
    if isinstance(field, NumberField) and field.default and field.default[0] in "0123456789":
        with contextlib.suppress(units.UnitError, ValueError):
            value, dimension = units.parse_quantity(field.default)
            return value / units.json_scale(dimension)
    return attrs.NOTHING


def quantity(
    unit: str,
    doc: str,
    *,
    default: str | float | None = None,
    optional: bool = False,
    whole: bool = False,
    minimum: float = 0.0,
    positive: bool = False,
    maximum: float = math.inf,
    unset: float | None = None,
    excludes: tuple[str, ...] = (),
    fit: float | None = None,
) -> Any:
    """A number in `unit` ("" for none). A default is a number in that unit, or an expression such as "4 us"."""
    if default is not None and not isinstance(default, str):
        default = f"{default!r} {unit}".strip()
    return _declare(
        NumberField(
            doc=doc,
            default=default,
            optional=optional or unset is not None,
            excludes=excludes,
            unit=unit,
            whole=whole,
            minimum=minimum,
            positive=positive,
            maximum=maximum,
            unset=unset,
            fit=fit,
        )
    )


def count(doc: str, *, minimum: int = 1, **options: Any) -> Any:
    """A whole number. It takes the options of `quantity`."""
    return quantity("", doc, whole=True, minimum=minimum, **options)


def share(doc: str, **options: Any) -> Any:
    """A fraction from 0 to 1, written as `0.9` or `90 %`. It takes the options of `quantity`."""
    return quantity("", doc, maximum=1.0, **options)


def shares(doc: str, *, default: str) -> Any:
    """A list of one or more fractions from 0 to 1."""
    return _declare(SharesField(doc=doc, default=default))


def flag(doc: str, *, default: bool | str = False) -> Any:
    """True or false. Formulas see 1 or 0."""
    return _declare(FlagField(doc=doc, default=default if isinstance(default, str) else str(default).lower()))


def text(doc: str, *, default: str | None = None, is_path: bool = False, excludes: tuple[str, ...] = ()) -> Any:
    """Words for people or for a loader. Formulas see None."""
    quoted = None if default is None else '"' + default.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return _declare(TextField(doc=doc, default=quoted, optional=True, is_path=is_path, excludes=excludes))


def choice(doc: str, options: Iterable[str], *, default: str | None = None) -> Any:
    """One of a few names. Formulas see a `Choice`."""
    return _declare(ChoiceField(doc=doc, default=default, options=tuple(options)))


def block(
    sort: str, doc: str, *, default: str | None = None, follows: str | None = None, optional: bool = False
) -> Any:
    """A nested block. Its default names a kind, a catalogue entry or another field.

    Where the spec states the field that it `follows`, that comes before the default.
    """
    return _declare(BlockField(doc=doc, default=default, optional=optional, sort=sort, follows=follows))


def deriving_block(sort: str, doc: str, *, derives: Mapping[str, str], excludes: tuple[str, ...] = ()) -> Any:
    """An optional block that gives other fields their defaults, in place of the values that they would inherit."""
    pairs = tuple(derives.items())
    return _declare(BlockField(doc=doc, optional=True, sort=sort, derives=pairs, excludes=(*derives, *excludes)))


def group(sort: str, doc: str, *, optional: bool = False) -> Any:
    """Named blocks, such as `memory hbm { }`. Formulas see a tuple, in the order of their declaration."""
    return _declare(GroupField(doc=doc, optional=optional, sort=sort))


def members(of: str, doc: str) -> Any:
    """One name or a list of names from the group at the path `of`. Formulas see their positions, or None."""
    return _declare(MembersField(doc=doc, optional=True, group=tuple(of.split("."))))


@attrs.frozen
class Metric:
    """A figure that evaluation gives."""

    name: str
    unit: str
    doc: str
    always: bool = attrs.field(default=False, kw_only=True)
    """Sizes and counts are given even where the deployment does not fit."""
    needs: str | None = attrs.field(default=None, kw_only=True)
    """The metric is null where a chip leaves this field unset."""
    type: str = attrs.field(default="number", kw_only=True)


ENDS = ("low", "high")
"""The ends of a metric's interval."""


def end_of(name: str) -> tuple[str | None, str]:
    """The end and the metric in a name such as `high(tpot)`. A plain metric has no end."""
    end, bracket, metric = name.partition("(")
    return (end, metric.removesuffix(")")) if bracket else (None, name)


class Metrics(dict[str, Metric]):
    """The root's metrics by name. Others can be looked up too, but are not listed: the ends of intervals, such as
    `high(tpot)`, and those of `Measured` blocks, such as `pool.main.chips`."""

    def __init__(self, listed: Mapping[str, Metric], measured: Iterable[Metric] = ()) -> None:
        super().__init__(listed)
        self.measured = {metric.name: metric for metric in measured}

    def __missing__(self, name: str) -> Metric:
        end, metric = end_of(name)
        return attrs.evolve(self[metric] if end else self.measured[name.rpartition(".")[2]], name=name)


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
    return {field.name: field.metadata[_DECLARATION] for field in attrs.fields(cls) if _DECLARATION in field.metadata}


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
