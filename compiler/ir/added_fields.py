"""Reads a field that a base class gained after release 0.1, whose name an outside kind may use for its own."""

from typing import Any

import attrs

from infer.dsl.schema import Block


def is_outside(kind: type) -> bool:
    return not kind.__module__.startswith("infer.")


def added_field(block: Block, name: str) -> Any:
    """A field that a base class gained after 0.1, or its default where an outside kind has a field of that name."""
    owners = [cls for cls in type(block).__mro__ if _declares(cls, name)]
    if not is_outside(owners[0]):
        return getattr(block, name)
    return attrs.fields_dict(owners[-1])[name].default


def declarer(kind: type, name: str) -> type:
    return next(cls for cls in kind.__mro__ if _declares(cls, name))


def _declares(cls: type, name: str) -> bool:
    return name in vars(cls) or any(f.name == name and not f.inherited for f in vars(cls).get("__attrs_attrs__", ()))
