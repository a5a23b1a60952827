"""The formatter's output: lines of code, with the source's comments and empty lines among them."""

import collections
import re
from collections.abc import Sequence

from infer.dsl.text.source import Span

INDENT = "  "


class Page:
    """The lines so far. Each comment is placed at the first line break after it."""

    def __init__(self, source: str, comments: Sequence[Span] = ()) -> None:
        self._source, self._comments = source, collections.deque(comments)
        self._lines: list[list[str]] = [[]]
        self._is_at_opening = True
        self.depth = 0
        """The indentation depth of the current line."""

    def write(self, text: str) -> None:
        line = self._lines[-1]
        line.append(text if line else INDENT * self.depth + text)
        self._is_at_opening = text in ("{", "[", "(")

    def has_break(self, start: int, end: int) -> bool:
        return self.has_comment(end) or self._source.find("\n", start, end) >= 0

    def has_comment(self, before: int) -> bool:
        return bool(self._comments) and self._comments[0].start < before

    def break_before(self, offset: int, depth: int) -> None:
        """Start a line for what stands at `offset`, after an empty one if the author left any."""
        self._place_comments(offset, depth)
        self._start_line(depth, self._follows_empty_line(offset))

    def close(self, offset: int, depth: int) -> None:
        """Start a line for the bracket at `offset`."""
        self._place_comments(offset, depth + 1)
        self._start_line(depth, False)

    def text(self) -> str:
        self.close(len(self._source), -1)
        return "\n".join(map("".join, self._lines))

    def _place_comments(self, before: int, depth: int) -> None:
        is_line_free = bool(self._lines[-1])
        while self.has_comment(before):
            comment = self._comments.popleft()
            if is_line_free and _has_code(self._line_before(comment.start)):
                self._lines[-1].append(f"  {comment.text.rstrip()}")
            else:
                self._start_line(depth, self._follows_empty_line(comment.start))
                self.write(comment.text.rstrip())
            is_line_free = False

    def _start_line(self, depth: int, after_empty: bool) -> None:
        if self._lines[-1]:
            self._lines += [[], []] if after_empty and not self._is_at_opening else [[]]
        self.depth = depth

    def _line_before(self, offset: int) -> str:
        return self._source[self._source.rfind("\n", 0, offset) + 1 : offset]

    def _follows_empty_line(self, offset: int) -> bool:
        start = offset
        while start and not _has_code(self._source[start - 1]):
            start -= 1
        return self._source.count("\n", start, offset) > 1


def _has_code(text: str) -> bool:
    return bool(re.search(r"[^\s\u200b\ufeff]", text))
