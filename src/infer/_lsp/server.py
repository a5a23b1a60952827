"""The protocol's requests, over standard input and output."""

import asyncio
import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from infer import __version__
from infer._lsp.loaders import Fetched
from infer._lsp.places import Places
from infer._lsp.queries import Queries
from infer._lsp.symbols import Category
from infer.dsl.diagnostics import Diagnostic, SpecError
from infer.dsl.document import Document, Language
from infer.dsl.text.formatter import formatted
from infer.dsl.text.source import Source, Span

PAUSE = 0.15  # Seconds without a keystroke before a check starts.

_ICONS: Mapping[Category, types.CompletionItemKind] = {
    "field": types.CompletionItemKind.Field,
    "metric": types.CompletionItemKind.Property,
    "kind": types.CompletionItemKind.Class,
    "declaration": types.CompletionItemKind.Struct,
    "let": types.CompletionItemKind.Variable,
    "option": types.CompletionItemKind.EnumMember,
    "function": types.CompletionItemKind.Function,
    "keyword": types.CompletionItemKind.Keyword,
    "unit": types.CompletionItemKind.Unit,
    "file": types.CompletionItemKind.File,
}


class Server(LanguageServer):
    def __init__(self, language: Language) -> None:
        # Whole texts, because pygls applies an edit to lines that it also splits at form feeds and U+2028.
        super().__init__("infer", __version__, types.TextDocumentSyncKind.Full)
        fetched = Fetched()
        self._local, self._fetching = (fetched.language(language, may_fetch) for may_fetch in (False, True))
        self._check: asyncio.Task[None] | None = None

    def sources(self) -> dict[str, Source]:
        """The editor's text of each open file, by URI."""
        return {file.uri: _source(file.uri, file.source) for file in self.workspace.text_documents.values()}

    def places(self, uri: str) -> Places | None:
        """None for a file that is not open."""
        sources, uri = self.sources(), self.workspace.get_text_document(uri).uri
        uris = {source.path.resolve(): own for own, source in sources.items() if source.path}
        return Places(self.workspace.position_codec, uris, uri, sources[uri]) if uri in sources else None

    def queries(self) -> Queries:
        return Queries(self._local, self._reader())

    def check_soon(self, first: str) -> None:
        """Schedule a check of every open file, since any may import the one that changed."""
        if self._check:
            self._check.cancel()
        self._check = asyncio.create_task(self._check_all(first))

    async def fetch(self, uri: str) -> None:
        """Run the loaders that need the network, and check again with what they gave."""
        self.check_soon(uri)
        if places := self.places(uri):
            await asyncio.to_thread(_diagnostics, places.source, self._fetching, self._reader())
            self.check_soon(uri)

    async def _check_all(self, first: str) -> None:
        await asyncio.sleep(PAUSE)
        for uri in sorted(self.sources(), key=lambda uri: uri != first):
            if places := self.places(uri):
                version = self.workspace.get_text_document(uri).version
                faults = await asyncio.to_thread(_diagnostics, places.source, self._local, self._reader())
                diagnostics = [places.diagnostic(fault) for fault in faults]
                self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))

    def _reader(self) -> Callable[[Path], Source]:
        unsaved = {source.path.resolve(): source for source in self.sources().values() if source.path}
        return functools.partial(_read, unsaved)


def _source(uri: str, text: str) -> Source:
    path = to_fs_path(uri)
    return Source(path or uri, text, Path(path) if path else None)


def _read(unsaved: Mapping[Path, Source], path: Path) -> Source:
    with contextlib.suppress(KeyError, OSError, ValueError, RuntimeError):
        return unsaved[path.resolve()]
    return Source.read(path)


def _diagnostics(source: Source, language: Language, read: Callable[[Path], Source]) -> tuple[Diagnostic, ...]:
    try:
        Document(source, language, read=read)
    except SpecError as failure:
        return failure.diagnostics
    return ()


async def _fetch(ls: Server, params: types.DidOpenTextDocumentParams | types.DidSaveTextDocumentParams) -> None:
    await ls.fetch(params.text_document.uri)


def _changed(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    ls.check_soon(params.text_document.uri)


def _closed(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))
    ls.check_soon(params.text_document.uri)


def _complete(ls: Server, params: types.CompletionParams) -> list[types.CompletionItem] | None:
    if (places := ls.places(params.text_document.uri)) is None:
        return None
    found, replaced = ls.queries().completions(places.source, places.offset(params.position))
    return [
        types.CompletionItem(
            symbol.name,
            kind=_ICONS[symbol.category],
            detail=symbol.detail,
            documentation=types.MarkupContent(types.MarkupKind.Markdown, symbol.doc),
            sort_text=f"{rank:05}",
            text_edit=types.TextEdit(places.range(replaced), symbol.name),
        )
        for rank, symbol in enumerate(found)
    ]


def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    places = ls.places(params.text_document.uri)
    found = places and ls.queries().symbol(places.source, places.offset(params.position))
    if not places or not found or found[0].category == "file":
        return None
    symbol, word = found
    title = f"`{symbol.name}`: {symbol.detail}" if symbol.detail else f"`{symbol.name}`"
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, f"{title}\n\n{symbol.doc}"), places.range(word))


def _definition(ls: Server, params: types.DefinitionParams) -> types.Location | None:
    places = ls.places(params.text_document.uri)
    found = places and ls.queries().symbol(places.source, places.offset(params.position))
    return places.location(found[0].home) if places and found and found[0].home else None


def _format(ls: Server, params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    if (places := ls.places(params.text_document.uri)) is None:
        return None
    source = places.source
    try:
        text = formatted(source)
    except SpecError:
        return None  # The diagnostics say why.
    return [] if text == source.text else [types.TextEdit(places.range(Span(source, 0, len(source.text))), text)]


def serve(language: Language) -> None:
    server = Server(language)
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(_fetch)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(_fetch)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(_changed)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(_closed)
    server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=[".", '"']))(_complete)
    server.feature(types.TEXT_DOCUMENT_HOVER)(_hover)
    server.feature(types.TEXT_DOCUMENT_DEFINITION)(_definition)
    server.feature(types.TEXT_DOCUMENT_FORMATTING)(_format)
    channel = sys.stdout.buffer
    with contextlib.redirect_stdout(sys.stderr):  # A plugin that prints must not corrupt the protocol.
        server.start_io(sys.stdin.buffer, channel)
