"""What can be known of a spec that is half written: its names, and its blocks with their kinds."""

import contextlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import attrs

from infer._lsp.cursor import Header
from infer.dsl.diagnostics import Problems, SpecError
from infer.dsl.document import Language
from infer.dsl.fields import BlockField, GroupField
from infer.dsl.resolution.inheritance import Merger
from infer.dsl.resolution.lazy_block import LazyBlock
from infer.dsl.resolution.merged import MergedBlock
from infer.dsl.resolution.resolver import Resolver
from infer.dsl.resolution.scopes import QUESTIONS, Declaration, load_modules
from infer.dsl.text import syntax
from infer.dsl.text.parser import parse
from infer.dsl.text.source import Source, UnreadableError
from infer.dsl.text.syntax_hints import blank_member, blanked

_MAX_REPAIRS = 12
_NEXT_DECLARATION = re.compile(r"(#.*)?\n(\s*#.*\n|\s*\n)*(?=\w+ +[\w\"])|\Z")


class Outline:
    def __init__(self, source: Source, language: Language, read: Callable[[Path], Source]) -> None:
        self.schema, self.catalogue = language.schema, language.catalogue
        self.source = repaired(source)

        def read_what_can_be(path: Path) -> Source:
            try:
                return repaired(read(path))
            except UnreadableError:
                return Source(str(path), "")

        try:
            modules = load_modules(self.source, Problems(), read_what_can_be)
        except SpecError:  # The imports form a cycle.
            modules = load_modules(self.source, Problems(), lambda path: Source(str(path), ""))
        self.scope = modules[-1].scope
        self._resolver = Resolver(Merger(self.schema, self.catalogue, Problems()))

    def around(self, headers: Iterable[Header]) -> tuple[Header | None, LazyBlock | None]:
        """The top-level block that is open, and the innermost one. Inside a question, that is its subject."""
        top, lazy = None, None
        for header in headers:
            declared = self.scope.find(header.keyword, header.name or "")
            if declared and declared.word.span.line == self.source.position(header.offset)[0]:
                top, lazy = header, self.lazy_block(declared)
            elif top is None:
                top, lazy = header, self._first_subject(()) if header.keyword in QUESTIONS else None
                lazy = lazy or self._fresh(header.keyword, header.base)
            else:
                lazy = self.walk(lazy, header.path, header.base)
        return top, lazy

    def lazy_block(self, declaration: Declaration, chain: tuple[Declaration, ...] = ()) -> LazyBlock | None:
        block = declaration.node
        if not isinstance(block, syntax.Block) or declaration in chain:
            return None
        if block.base and not block.subjects and (base := self.scope.find("search", block.base.text)):
            if declaration.sort == "search":
                return self.lazy_block(base, (*chain, declaration))
        elif declaration.sort in QUESTIONS:
            return self._first_subject(block.subjects, (*chain, declaration))
        with contextlib.suppress(SpecError):
            return self._resolver.root(declaration)
        with contextlib.suppress(SpecError):
            return self._unloaded(self._resolver.merger.declaration(declaration))
        return self._fresh(declaration.sort)

    def walk(self, lazy: LazyBlock | None, path: Iterable[str], base: str | None = None) -> LazyBlock | None:
        """The block at that path, or an empty one of its sort where the spec has none yet."""
        for name in path:
            if lazy is None:
                break
            lazy = self._inner(lazy, name, base)
        return lazy

    def _inner(self, lazy: LazyBlock, name: str, base: str | None) -> LazyBlock | None:
        field = lazy.fields.get(name)
        if field is None and lazy.merged.kind is None:
            return self._fresh(lazy.merged.sort, base, lazy)
        if not isinstance(field, BlockField | GroupField):
            return None
        with contextlib.suppress(SpecError):
            if isinstance(content := lazy.content(name), LazyBlock):
                return content
        if isinstance(merged := lazy.merged.members.get(name), MergedBlock):
            return self._unloaded(merged, lazy)
        if isinstance(field, GroupField):
            return LazyBlock(self._resolver, MergedBlock(field.sort, None, name), lazy, name)
        return self._fresh(field.sort, base, lazy)

    def _first_subject(self, words: Iterable[syntax.Word], chain: tuple[Declaration, ...] = ()) -> LazyBlock | None:
        sort = self.schema.root.sort
        named = (self.scope.names[word.text] for word in words if word.text in self.scope.names)
        subject = next(named, None) or next((found for found in self.scope.names.values() if found.sort == sort), None)
        return (self.lazy_block(subject, chain) if subject else None) or self._fresh(sort)

    def _fresh(self, sort: str, base: str | None = None, parent: LazyBlock | None = None) -> LazyBlock | None:
        kind = self.schema.kinds.get(sort, {}).get(base or "") or self.schema.default_kind(sort)
        return LazyBlock(self._resolver, MergedBlock(sort, kind, kind.kind), parent, sort) if kind else None

    def _unloaded(self, merged: MergedBlock, parent: LazyBlock | None = None) -> LazyBlock:
        """A block whose loader gives nothing yet."""
        lazy = LazyBlock(self._resolver, attrs.evolve(merged, loader=None), parent, merged.sort)
        lazy.fields = self._resolver.merger.fields(merged)
        return lazy


def repaired(source: Source) -> Source:
    """The source without the members that do not parse. The rest keep their lines and columns."""
    for _ in range(_MAX_REPAIRS):
        try:
            parse(source)
        except SpecError as failure:
            faults = [found.span.start for found in failure.diagnostics if found.span]
            source = attrs.evolve(source, text=_repair_once(source.text, faults))
        else:
            return source
    return attrs.evolve(source, text="")


def _repair_once(text: str, faults: list[int]) -> str:
    if len(faults) == 1 and text.startswith("{", faults[0]) and text.count("{") > text.count("}"):
        end = _NEXT_DECLARATION.search(text, faults[0])
        assert end is not None
        return text[: end.start()] + ("}" if end[0] else "\n}") + text[end.start() :]
    for at in faults:
        if not text.startswith("{", at) or len(faults) == 1 or text.count("{") <= text.count("}"):
            line_end = text.find("\n", at) % (len(text) + 1)
            text = blank_member(text, at) or blanked(text, text.rfind("\n", 0, at) + 1, line_end)
    return text
