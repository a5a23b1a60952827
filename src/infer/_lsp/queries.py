"""What an editor asks about one place in a spec."""

from collections.abc import Callable
from pathlib import Path

import attrs

from infer._lsp.candidates import Candidates
from infer._lsp.cursor import cursor_at
from infer._lsp.outline import Outline
from infer._lsp.symbols import Symbol
from infer.dsl.document import Language
from infer.dsl.text.source import Source, Span
from infer.dsl.text.syntax_hints import blanked


@attrs.frozen
class Queries:
    language: Language
    read: Callable[[Path], Source]

    def completions(self, source: Source, offset: int) -> tuple[list[Symbol], Span]:
        """What may stand there, and the text that it replaces."""
        cursor = cursor_at(source.text, offset)
        if cursor is None:
            return [], Span(source, offset, offset)
        # Without the half-written member, the others on its line still parse.
        is_closed = cursor.is_string and source.text.startswith('"', cursor.end)
        rest = attrs.evolve(source, text=blanked(source.text, cursor.member_start, cursor.end + is_closed))
        found: dict[str, Symbol] = {}
        for symbol in Candidates(Outline(rest, self.language, self.read), cursor, source.text[cursor.start : offset]):
            found.setdefault(symbol.name, symbol)
        return list(found.values()), Span(source, cursor.start, cursor.end)

    def symbol(self, source: Source, offset: int) -> tuple[Symbol, Span] | None:
        """What the word there means, and its extent."""
        cursor = cursor_at(source.text, offset)
        if cursor is None:
            return None
        word = Span(source, cursor.start, cursor.end)
        found = Candidates(Outline(source, self.language, self.read), cursor, word.text)
        return next(((symbol, word) for symbol in found if symbol.name == word.text), None)
