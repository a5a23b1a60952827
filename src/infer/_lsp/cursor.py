"""Where a cursor stands, told from the text before it alone, which need not parse."""

import re

import attrs

_TOKEN = re.compile(r'(?P<string>"(?:\\.|[^"\\\n])*(?P<closed>")?)|(?P<comment>#.*)|[{}()\[\],;\n]')
_CONTINUES = re.compile(r"([-+*/^<>]|[<>=!]=|\.\.|\b(and|or))\s*$")
_SUBJECTS = re.compile(r"\s*(table|search)\s+\w+\s+of\b")
_HEADER = re.compile(r"\s*(?P<keyword>[\w.]+)(\s+(?P<name>\w+))?(\s*:\s*(?P<base>\w+))?")
_PATH = re.compile(r"(?<!\w)(?P<parents>(?:[^\W\d]\w*\.)*)(?P<word>[^\W\d]\w*)?$")
_NUMBER = re.compile(r"(?<!\w)\d[\d_]*\.?(?:[eE][+-]?\d+)?(?:[kKMGT]i?\b)?(?P<space> ?)(?P<unit>[^\W\d][\w/]*|%)?$")
_NEARBY = 300  # Characters. No name is longer, and a pattern that ends in `$` is slow on a long text.


@attrs.frozen
class Header:
    """The header of a block that is open at the cursor."""

    keyword: str
    name: str | None
    base: str | None
    offset: int

    @property
    def path(self) -> list[str]:
        return [*self.keyword.split("."), *filter(None, [self.name])]


@attrs.frozen(kw_only=True)
class Cursor:
    headers: tuple[Header, ...]
    member_start: int
    lead: str
    """The member up to the path at the cursor, with single spaces and no comments."""
    parents: tuple[str, ...] = ()
    """The words of that path but the last."""
    start: int
    end: int
    """The extent of the word, the unit or the string's content at the cursor."""
    is_string: bool = False
    is_unit: bool = False


def cursor_at(text: str, offset: int) -> Cursor | None:
    """None in a comment, in a number, and just after a string."""
    headers, member_start, last = _scan(text, offset)
    member = _without_comments(text[member_start:offset])

    def cursor(length: int, rest: str, parents: str = "", **role: bool) -> Cursor:
        tail = re.compile(rest).match(text, offset)
        return Cursor(
            headers=headers,
            member_start=member_start,
            lead=re.sub(r"\s+", " ", member[: len(member) - length - len(parents)]).lstrip(),
            parents=tuple(parents.split(".")[:-1]),
            start=offset - length,
            end=tail.end() if tail else offset,
            **role,
        )

    if last and last.end() == offset and (last["comment"] or last["string"]):
        is_open = last["string"] and not last["closed"]
        return cursor(len(last[0]) - 1, r'[^"\n]*', is_string=True) if is_open else None
    if number := _NUMBER.search(member[-_NEARBY:]):
        return (
            cursor(len(number["unit"] or ""), r"[\w/%]*", is_unit=True) if number["space"] or number["unit"] else None
        )
    path = _PATH.search(member[-_NEARBY:])
    return cursor(len(path["word"] or ""), r"\w*", path["parents"]) if path else None


def _scan(text: str, offset: int) -> tuple[tuple[Header, ...], int, re.Match[str] | None]:
    """The open blocks, the start of the member, and the last token."""
    headers: list[Header] = []
    previous = start = brackets = 0
    token = None
    for token in _TOKEN.finditer(text, 0, offset):
        mark = token[0]
        if mark in "([":
            brackets += 1
        elif mark in ")]":
            brackets = max(brackets - 1, 0)
        elif mark in "{}" or (mark in ",;\n" and not brackets and _ends(text[start : token.start()], mark)):
            is_blank = not _without_comments(text[start : token.start()]).strip()
            previous = previous if is_blank else start
            if mark == "{":
                headers.append(_header(text, previous))
            elif mark == "}" and headers:
                headers.pop()
            start, brackets = token.end(), 0
    return tuple(headers), start, token


def _ends(member: str, separator: str) -> bool:
    if separator == "\n":
        return not _CONTINUES.search(_without_comments(member).rstrip()[-4:])
    return not _SUBJECTS.match(member)


def _header(text: str, start: int) -> Header:
    found = _HEADER.match(text, start)
    if found is None:
        return Header("", None, None, start)
    return Header(found["keyword"], found["name"], found["base"], found.start("keyword"))


def _without_comments(text: str) -> str:
    return _TOKEN.sub(lambda token: " " * len(token[0]) if token["comment"] else token[0], text)
