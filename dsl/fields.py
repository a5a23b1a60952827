"""How a kind of block declares its fields. Checks, suggestions, hover text and reference pages derive from this."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from infer.dsl import units

DECLARATION = "infer.field"
"""The key of a `Field` in the metadata of its attribute."""


@attrs.frozen(kw_only=True)
class Field:
    doc: str
    default: str | None = None
    """Written in the language, so that it can have a unit or read other fields."""
    optional: bool = False
    excludes: tuple[str, ...] = attrs.field(default=(), hash=False)  # A plugin may give a list.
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
    most: int | None = None


@attrs.frozen(kw_only=True)
class MembersField(Field):
    group: tuple[str, ...]


def _declare(field: Field) -> Any:
    return attrs.field(default=_python_default(field), metadata={DECLARATION: field})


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


def group(sort: str, doc: str, *, optional: bool = False, most: int | None = None) -> Any:
    """Named blocks, such as `memory hbm { }`. Formulas see a tuple, in the order of their declaration."""
    return _declare(GroupField(doc=doc, optional=optional, sort=sort, most=most))


def members(of: str, doc: str) -> Any:
    """One name or a list of names from the group at the path `of`. Formulas see their positions, or None."""
    return _declare(MembersField(doc=doc, optional=True, group=tuple(of.split("."))))
