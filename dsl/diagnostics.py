"""Compiler diagnostics: a message, the source span that it points at, and a hint on how to fix it."""

import contextlib
import difflib
import unicodedata
from collections.abc import Collection, Iterable, Iterator

import attrs

from infer.dsl.text.source import SUFFIX, Source, Span

MAX_SHOWN = 50
_EXCERPT_WIDTH = 140


@attrs.frozen
class Diagnostic:
    message: str
    span: Span | None = None
    label: str = ""
    help: str | None = None
    related: tuple[tuple[Span, str], ...] = ()

    def render(self) -> str:
        lines = [f"error: {printable(self.message)}"]
        marked = [] if self.span is None else [(self.span, self.label, "^")]
        marked += [(span, label, "-") for span, label in self.related]
        if self.span is not None:
            home = self.span.source
            marked.sort(key=lambda mark: (mark[0].source is not home, mark[0].line))
        gutter = " " * max((len(str(span.line)) for span, _, _ in marked), default=1)
        previous: Span | None = None
        for span, label, mark in marked:
            excerpt, indent, width = _excerpt(span)
            if previous is None or previous.source is not span.source:
                lines += [f"{gutter}--> {printable(str(span if previous else self.span or span))}", f"{gutter} |"]
            if previous is None or previous.source is not span.source or previous.line != span.line:
                lines.append(f"{span.line:>{len(gutter)}} | {excerpt}".rstrip())
            lines.append(f"{gutter} | {' ' * indent}{mark * width} {printable(label)}".rstrip())
            previous = span
        if self.help:
            lines.append(f"{gutter} = help: {printable(self.help)}")
        return "\n".join(lines)


class SpecError(Exception):
    """A spec, or a call, is wrong. Printing it shows every diagnostic with its place."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        shown = [diagnostic.render() for diagnostic in self.diagnostics[:MAX_SHOWN]]
        if len(self.diagnostics) > MAX_SHOWN:
            shown.append(f"There are more errors than these {MAX_SHOWN}.")
        return "\n\n".join(shown)


def error(
    message: str,
    span: Span | None = None,
    label: str = "",
    help: str | None = None,
    related: Iterable[tuple[Span, str]] = (),
) -> SpecError:
    related = tuple(related)
    for place in filter(None, (span, *(place for place, _ in related))):
        if not place.source.is_quotable:
            return withheld(place.source, "has an error, which is not shown")
    return SpecError(Diagnostic(message, span, label, help, related))


def withheld(source: Source, problem: str) -> SpecError:
    """About a file whose text may be private."""
    advice = f"if it is a spec, end its name in {SUFFIX}; a link counts as the file that it leads to"
    return SpecError(Diagnostic(f"{source.name} {problem}, because it is not an {SUFFIX} file", help=advice))


class Problems:
    """Gathers independent errors, so that one run reports them all, each once."""

    def __init__(self) -> None:
        self._found: dict[object, Diagnostic] = {}
        self._failed = False

    def add(self, failure: SpecError) -> None:
        self._failed = True
        for diagnostic in failure.diagnostics:
            self._found.setdefault((diagnostic.span, diagnostic.message), diagnostic)

    def __bool__(self) -> bool:
        return self._failed

    @property
    def is_full(self) -> bool:
        """Whether more errors were found than are shown, so that checking can stop."""
        return len(self._found) > MAX_SHOWN

    def clear(self) -> None:
        self._found, self._failed = {}, False

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except SpecError as failure:
            self.add(failure)

    def raise_any(self) -> None:
        if self._failed:
            places = {id(d): (d.span.source.name, d.span.start) if d.span else ("", 0) for d in self._found.values()}
            raise SpecError(*sorted(self._found.values(), key=lambda diagnostic: places[id(diagnostic)]))


def suggest(word: str, options: Iterable[str], listing: str | None = None) -> str | None:
    """The nearest of the options, or else a list of them that starts with `listing`."""
    by_spelling: dict[str, str] = {}
    for option in options:
        by_spelling.setdefault(option.lower(), option)
    if close := _nearest(word.lower()[:80], by_spelling):
        return f"did you mean {' or '.join(f'`{by_spelling[option]}`' for option in close)}?"
    if listing and by_spelling:
        names = list(by_spelling.values())
        return f"{listing} {', '.join(names[:16])}{', ...' if len(names) > 16 else ''}"
    return None


def _nearest(word: str, options: Collection[str]) -> list[str]:
    """The closest spellings. A whole-word match wins: `h100` more likely means `h100_sxm` than `h800`."""
    if word in options:
        return [word]
    if longer := [option for option in options if word and f"_{word}_" in f"_{option}_"]:
        return longer[:3]
    close = difflib.get_close_matches(word, options, n=3, cutoff=0.7)
    nearness = [difflib.SequenceMatcher(None, option, word).ratio() for option in close]
    tied = sorted(option for option, ratio in zip(close, nearness, strict=True) if ratio == nearness[0])
    return tied or [option for option in options if len(word) > 2 and word in option][:3]


def a(noun: str) -> str:
    """The noun with its indefinite article."""
    return f"{'an' if noun.startswith(('a', 'e', 'i', 'o', 'ffn')) else 'a'} {noun}"


def printable(text: str) -> str:
    """The text with control characters escaped, so that it is safe to print to a terminal."""
    if text.isprintable():
        return text
    return "".join(_visible(character) for character in text)


def _visible(character: str) -> str:
    if character.isprintable():
        return character
    return " " if character == "\t" or unicodedata.category(character) == "Zs" else ascii(character)[1:-1]


def _excerpt(span: Span) -> tuple[str, int, int]:
    """The span's first line, and the indent and width of its underline."""
    line, column = span.source.position(span.start)
    text = span.source.line(line)
    start = column - 1
    end = min(start + span.end - span.start, len(text), start + _EXCERPT_WIDTH)
    before, inside, after = text[:start], text[start:end], text[end:]
    if len(before) > _EXCERPT_WIDTH:
        before = "..." + before[-_EXCERPT_WIDTH // 2 :]
    if len(after) > _EXCERPT_WIDTH:
        after = after[: _EXCERPT_WIDTH // 2] + "..."
    before, inside = printable(before), printable(inside)
    return before + inside + printable(after), _width(before), max(_width(inside), 1)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
