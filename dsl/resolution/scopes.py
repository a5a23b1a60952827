"""Which names a file can see: its own, those that it imports, and the catalogue's."""

import functools
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from importlib.resources.abc import Traversable
from pathlib import Path

import attrs

from infer.dsl.diagnostics import Problems, SpecError, error
from infer.dsl.text import syntax
from infer.dsl.text.parser import parse
from infer.dsl.text.source import CATALOGUE, Source, UnreadableError

MAX_IMPORT_DEPTH = 64
QUESTIONS = ("table", "search")

_HEADER = re.compile(r"^(\w+) (\w+)", re.MULTILINE)


@attrs.frozen(eq=False)
class Declaration:
    sort: str
    """A block's keyword, or `let`."""
    name: str
    node: syntax.Block | syntax.Let
    scope: "Scope"

    @property
    def word(self) -> syntax.Word:
        assert self.node.name is not None
        return self.node.name


@attrs.frozen(eq=False)
class Scope:
    """The user's own names, as one file sees them. Inside the catalogue there are none."""

    names: dict[str, Declaration] = attrs.field(factory=dict, repr=False)

    def find(self, sort: str, name: str) -> Declaration | None:
        found = self.names.get(name)
        return found if found is not None and found.sort == sort else None

    def own(self) -> list[Declaration]:
        """The file's own declarations, in order: not those that it imports."""
        return [found for found in self.names.values() if found.scope is self]


BUILT_IN = Scope()


def bases_first(
    declaration: Declaration, done: Container[Declaration], needs: Callable[[Declaration], Iterable[Declaration]]
) -> Iterator[Declaration]:
    """The declaration and its dependencies in topological order, skipping those that are `done` by their turn.

    It is iterative, so a long chain cannot overflow the stack. At a cycle it yields the declaration itself, so that the
    caller detects and reports the cycle.
    """
    if declaration in done:
        return
    path = {declaration: iter(needs(declaration))}
    while path:
        needed = next((found for found in next(reversed(path.values())) if found not in done), None)
        if needed in path:
            path = {declaration: iter(())}
        elif needed is not None:
            path[needed] = iter(needs(needed))
        elif (ready := path.popitem()[0]) not in done:
            yield ready


class Catalogue:
    """Declarations that need no import. Only those that a spec uses are parsed."""

    def __init__(self, *entries: Traversable) -> None:
        self._entries = entries
        self._parsed: dict[str, Declaration] = {}

    @functools.cached_property
    def _index(self) -> dict[str, tuple[str, Source, int, int]]:
        """Each name's sort, its file, and the offsets between which it is declared."""
        index: dict[str, tuple[str, Source, int, int]] = {}
        for file in (file for entry in self._entries for file in _spec_files(entry)):
            path = file if isinstance(file, Path) else None
            source = Source(f"{CATALOGUE}/{file.name}", file.read_text(encoding="utf-8"), path)
            headers = list(_HEADER.finditer(source.text))
            ends = [*(header.start() for header in headers[1:]), len(source.text)]
            index |= {
                found[2]: (found[1], source, found.start(), end) for found, end in zip(headers, ends, strict=False)
            }
        return index

    def names(self, sort: str | None = None) -> list[str]:
        return [name for name, (found, *_) in self._index.items() if sort in (None, found)]

    def find(self, sort: str | None, name: str) -> Declaration | None:
        if name not in self._index or sort not in (None, self._index[name][0]):
            return None
        if name not in self._parsed:
            (self._parsed[name],) = _declarations(parse(*self._index[name][1:]), BUILT_IN)
        return self._parsed[name]


def _spec_files(entry: Traversable) -> Iterator[Traversable]:
    if entry.is_dir():
        for child in sorted(entry.iterdir(), key=lambda child: child.name):
            yield from _spec_files(child)
    elif entry.name.endswith(".infer"):
        yield entry


def _declarations(file: syntax.File, scope: Scope) -> Iterator[Declaration]:
    for member in file.members:
        if isinstance(member, syntax.Let):
            yield Declaration("let", member.name.text, member, scope)
        elif isinstance(member, syntax.Block) and member.name is not None:
            yield Declaration(member.keyword.text, member.name.text, member, scope)


@attrs.frozen(eq=False)
class Module:
    file: syntax.File
    scope: Scope


def load_modules(source: Source, problems: Problems, read: Callable[[Path], Source] = Source.read) -> list[Module]:
    """The file and all that it imports, the file itself last. A file that cannot be read or parsed stops the run."""
    loaded: dict[object, Module] = {}
    fatal = Problems()

    def load(source: Source, chain: tuple[Source, ...]) -> Module:
        module = Module(parse(source), Scope())
        for member in module.file.members:
            if isinstance(member, syntax.Import):
                with fatal.gathering():
                    for declaration in follow(member, source, (*chain, source)).scope.names.values():
                        _declare(module.scope, declaration, problems)
        for declaration in _declarations(module.file, module.scope):
            _declare(module.scope, declaration, problems)
        loaded[_identity(source)] = module
        return module

    def follow(statement: syntax.Import, importer: Source, chain: tuple[Source, ...]) -> Module:
        span = statement.path.span
        if len(chain) > MAX_IMPORT_DEPTH:
            raise error(f"imports nest deeper than the limit of {MAX_IMPORT_DEPTH}", span)
        try:
            source = read(_as_shown(importer, statement.path.text))
        except UnreadableError as problem:
            advice = "the path is relative to the importing file"
            raise error(f"cannot import {statement.path.text}: {problem}", span, help=advice) from None
        if _identity(source) in map(_identity, chain):
            route = " -> ".join(link.name for link in (*chain, source))
            raise error("this import leads back to its own file", span, help=f"break the cycle {route}")
        if _identity(source) in failed:
            raise SpecError
        try:
            return loaded.get(_identity(source)) or load(source, chain)
        except SpecError:
            failed.add(_identity(source))
            raise

    failed: set[object] = set()
    load(source, ())
    fatal.raise_any()
    return list(loaded.values())


def _as_shown(importer: Source, relative: str) -> Path:
    """The imported path, kept as short as the importer's own where no symbolic link makes that wrong."""
    path = importer.folder / relative
    short = Path(os.path.normpath((importer.path.parent if importer.path else Path()) / relative))
    try:
        return short if short.resolve() == path.resolve() else path
    except (OSError, ValueError, RuntimeError):
        return path


def _identity(source: Source) -> object:
    return source.path.resolve() if source.path else source


def _declare(scope: Scope, declaration: Declaration, problems: Problems) -> None:
    if declaration.name in ("true", "false", "none", "not"):
        message = f"`{declaration.name}` is a word of the language, and cannot be a name"
        problems.add(error(message, declaration.word.span, help="choose another"))
    first = scope.names.setdefault(declaration.name, declaration)
    if first is not declaration:
        related = [(first.word.span, "first declared here")]
        message = f"`{declaration.name}` is declared twice"
        problems.add(error(message, declaration.word.span, help="rename one of them", related=related))
