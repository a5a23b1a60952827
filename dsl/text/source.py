"""Source text, and spans in it."""

import bisect
import functools
import json
import re
from pathlib import Path

import attrs

MAX_FILE_BYTES = 8 * 2**20


class UnreadableError(Exception):
    """Why a file gives no text."""


def _with_plain_line_ends(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


@attrs.frozen(eq=False, slots=False)
class Source:
    name: str
    """The file's name in diagnostics."""
    text: str = attrs.field(repr=False, converter=_with_plain_line_ends)
    path: Path | None = None

    @classmethod
    def read(cls, path: Path) -> "Source":
        return cls(str(path), read_text(path), path)

    @property
    def folder(self) -> Path:
        """The folder that its relative paths start from."""
        return self.path.resolve().parent if self.path else Path.cwd()

    @functools.cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def position(self, offset: int) -> tuple[int, int]:
        """The line and the column, each from 1."""
        line = bisect.bisect_right(self.line_starts, offset)
        return line, offset - self.line_starts[line - 1] + 1

    def line(self, number: int) -> str:
        start = self.line_starts[number - 1]
        end = self.text.find("\n", start)
        return self.text[start : end if end >= 0 else None]


@attrs.frozen
class Span:
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.position(self.start)[0]

    def to(self, other: "Span") -> "Span":
        return Span(self.source, self.start, other.end)

    def __str__(self) -> str:
        line, column = self.source.position(self.start)
        return f"{self.source.name}:{line}:{column}"


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """A file's text, from UTF-8, UTF-16 or UTF-32. Bytes that are none of these become U+FFFD."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except IsADirectoryError:
        raise UnreadableError("it is a folder; name a file in it") from None
    except FileNotFoundError:
        raise UnreadableError("there is no such file") from None
    except (OSError, ValueError) as error:
        raise UnreadableError(str(getattr(error, "strerror", None) or error).lower()) from None
    if len(data) > limit:
        raise UnreadableError(f"it is larger than the limit of {limit // 2**20} MiB")
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "\0" in text:
        raise UnreadableError("it holds binary data, not text; save it as UTF-8")
    return text
