"""Spans and diagnostics as the protocol gives them: by URI, and in the code units that the editor counts."""

import re
from collections.abc import Mapping
from pathlib import Path

import attrs
from lsprotocol import types
from pygls.workspace import PositionCodec

from infer._lsp.loaders import POSTPONED
from infer.dsl.diagnostics import Diagnostic
from infer.dsl.text.source import Source, Span

_IMPORT = re.compile(r'^\s*import\s*("([^"\n]*)")', re.MULTILINE)


@attrs.frozen
class Places:
    codec: PositionCodec
    uris: Mapping[Path, str]
    """The URIs of the open files, by their real paths."""
    uri: str
    source: Source
    """The file that the editor asks about."""

    def offset(self, position: types.Position) -> int:
        if position.line >= len(self.source.line_starts):
            return len(self.source.text)
        offset, remaining = self.source.line_starts[position.line], position.character
        for character in self.source.line(position.line + 1):
            remaining -= self.codec.client_num_units(character)
            if remaining < 0:
                break
            offset += 1
        return offset

    def range(self, span: Span) -> types.Range:
        return types.Range(self._position(span.source, span.start), self._position(span.source, span.end))

    def location(self, home: Span | Path) -> types.Location | None:
        """None for text that is in no file, such as a default."""
        span = home if isinstance(home, Span) else Span(Source(str(home), "", home), 0, 0)
        if span.source.name == self.source.name:
            return types.Location(self.uri, self.range(span))
        path = span.source.path.resolve() if span.source.path else None
        return types.Location(self.uris.get(path, path.as_uri()), self.range(span)) if path else None

    def diagnostic(self, found: Diagnostic) -> types.Diagnostic:
        message = "\n".join(filter(None, [found.message, found.help]))
        span, related = found.span, list(found.related)
        if span is None or span.source.name != self.source.name:
            if span is not None:
                message, related = f"in {span}: {message}", [(span, found.message), *related]
            span = self._import_of(span.source.path if span else None)
        located = [(self.location(place), label) for place, label in related]
        return types.Diagnostic(
            self.range(span),
            message,
            types.DiagnosticSeverity.Information if found.message == POSTPONED else types.DiagnosticSeverity.Error,
            source="infer",
            related_information=[types.DiagnosticRelatedInformation(at, label) for at, label in located if at] or None,
        )

    def _import_of(self, path: Path | None) -> Span:
        """Where to show a fault of another file: at its import, else at the first one, else at the start."""
        imports = list(_IMPORT.finditer(self.source.text))
        named = (found for found in imports if path and Path(found[2]).name == path.name)
        chosen = next(named, imports[0] if imports else None)
        return Span(self.source, *chosen.span(1)) if chosen else Span(self.source, 0, len(self.source.line(1)))

    def _position(self, source: Source, offset: int) -> types.Position:
        line, column = source.position(offset)
        return types.Position(line - 1, self.codec.client_num_units(source.line(line)[: column - 1]))
