"""Pieces of a spec's text, for the commands that write one."""

import json
import os
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

from infer._api.spec import registry
from infer.dsl.diagnostics import SpecError
from infer.dsl.text.parser import parse
from infer.dsl.text.source import Source


def block(header: str, members: Iterable[str]) -> str:
    body = textwrap.indent("\n".join(filter(None, members)), "  ")
    return f"{header} {{\n{body}\n}}\n"


def pairs(**values: object) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items() if value)


def declared_model(name: str, place: str | Path, spec: Path | None, revision: str | None = None) -> str:
    """A model that is read from a repository, or from a config whose path is written as seen from `spec`."""
    where = {"config": _seen_from(spec, place)} if isinstance(place, Path) else {"repo": place, "revision": revision}
    quoted = {field: text and json.dumps(text, ensure_ascii=False) for field, text in where.items()}
    return f"model {name} : huggingface {{ {pairs(**quoted)} }}\n"


def is_name(word: str) -> bool:
    try:
        return word.isidentifier() and bool(parse(Source("--name", f"model {word} {{ }}")))
    except SpecError:
        return False


def free_name(title: str, sort: str) -> str:
    """A name after that title, which hides nothing in the catalogue or the language."""
    name, language = "_".join(re.findall(r"[a-z0-9]+", title.lower())), registry().language
    taken = {
        *language.catalogue.names(),
        *language.schema.kinds,
        *language.schema.metrics,
        "none",
        "true",
        "false",
        "not",
    }
    return name if is_name(name) and name not in taken else f"{sort}_{name or 1}"


def _seen_from(spec: Path | None, config: Path) -> str:
    """Relative where it can be, so that both can be checked in."""
    try:
        return Path(os.path.relpath(config, spec.resolve().parent if spec else Path.cwd())).as_posix()
    except ValueError:  # On another drive.
        return config.absolute().as_posix()
