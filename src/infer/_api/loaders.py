"""Intercepts a language's loaders, so that an editor can defer them and a diff can run them on a git revision."""

from collections.abc import Callable
from typing import TypeAlias

import attrs

from infer.dsl.document import Language
from infer.dsl.fields import TextField
from infer.dsl.schema import Block, Loader, fields_of

Load: TypeAlias = Callable[[Loader], str]


def intercepted(language: Language, run: Callable[[Loader, Load], str]) -> Language:
    """`run` gets each loader and its own `load`, and gives the members."""

    def wrapped(kind: type[Block]) -> type[Block]:
        if not issubclass(kind, Loader):
            return kind
        load: Load = kind.load
        return type(kind.__name__, (kind,), {"load": lambda loader: run(loader, load), "__doc__": kind.__doc__})

    kinds = {
        sort: {name: wrapped(kind) for name, kind in named.items()} for sort, named in language.schema.kinds.items()
    }
    return attrs.evolve(language, schema=attrs.evolve(language.schema, kinds=kinds))


def arguments(loader: Loader) -> dict[str, str]:
    return {name: value for name in fields_of(type(loader)) if (value := getattr(loader, name)) is not None}


def paths(loader: Loader) -> dict[str, str]:
    """The arguments that name local files."""
    named = {name for name, field in fields_of(type(loader)).items() if isinstance(field, TextField) and field.is_path}
    return {name: value for name, value in arguments(loader).items() if name in named}
