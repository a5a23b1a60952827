"""Syntax errors: messages and hints for common mistakes, and error recovery."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

import lark

from infer.dsl.diagnostics import SpecError, error, suggest
from infer.dsl.text.source import Source, Span

_VERBS = ("import", "let", "assert", "sweep", "vary", "show", "minimize", "maximize", "require")
_THOUSANDS = re.compile(r"[0-9]{1,3},[0-9]{3}\b")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_DELIMITERS = re.compile(r'"(?:\\.|[^"\\\n])*"|#[^\n]*|[{}()\[\],;\n]')

# Common mistakes: a pattern for the line before the error, one for the text from the error on, and the hint.
_HINTS = (
    (r"\d,$", r"\d{3}\b", "a comma separates members: write thousands as `4000`, `4_000` or `4k`"),
    (r"\d,$", r"\d", "a comma separates members: write decimals with a point, as in `3.35`"),
    (r"\d\s+$", r"\d{3}\b", "write thousands without a space: `4000`, `4_000` or `4k`"),
    (r"", r"[$€£]", "write money with its unit, as in `2.69 USD/h`"),
    (r"", r"['\u2018\u2019\u201c\u201d`]", 'strings take straight double quotes: "like this"'),
    (r"", r'"', 'close the string on the same line, with `"`'),
    (r"", r"/[/*]", "a comment starts with `#`"),
    (r"/$", r"[/*]", "a comment starts with `#`"),
    (r"\*$", r"\*", "write a power with `^`"),
    (r"", r"[&|!]", "the logical operators are `and`, `or` and `not`"),
    (r"", r"\ufffd", "these bytes are not UTF-8: save the file as UTF-8"),
    (r"", r"[\u00d7\u2212\u2013\u2264\u2265]", "operators are ASCII: `*`, `-`, `<=`, `>=`"),
    (r"=\s*\w+\s*$", r"\{", "a block with changes takes a colon: `chip : h100_sxm { ... }`"),
    (r"=\s*$", r"\{", "a block takes no `=`: `shard { ... }`"),
    (r"\w\s*:\s*$", r'[\d"\[]', "a field takes `=`: `batch = 8`"),
    (
        r"\w\s*:\s*\w+\s*$",
        r"\s*([\n,;}#]|$)",
        "write `name = value`, or give the block its braces: `serve : static { }`",
    ),
    (r"\b(assert|require)\b.*$", r"=", "compare with `==`"),
    (r"\b(sweep|vary)\s+[\w.]+\s*$", r"", "the values follow `in`: `sweep serve.batch in [1, 2, 4]`"),
    (r"[<>]=?[^<>]*$", r"[<>]", "comparisons do not chain: join two with `and`"),
    (r"=\s*\S+\s+\w+\s*$", r"[={]", "separate members with a comma or a new line"),
    (r"=.*\s$", r"[\w.]+\s*[={]", "separate members with a comma or a new line"),
    (r"\w$", r"-\w", "names take underscores, not hyphens"),
    (
        r"=\s*[A-Za-z][\w-]*(/[\w-]+)?$",
        r"\.\d",
        "names take underscores, as in `llama_3_1_8b`; text takes double quotes",
    ),
    (r"^\s*[\w.]+\s+$", r'[\d"\[]', "a field takes `=`: `batch = 8`"),
)

_EXPECTED = (
    ("QUANTITY", "a value"),
    ("PLUS", "an operator or the end of the line"),
    ("EQUAL", "`=` or `{`"),
    ("LBRACE", "`{`"),
    ("IMPORT", "a field or a block"),
    ("WORD", "a name"),
    ("STRING", "a string in double quotes"),
)


def explain(failure: lark.UnexpectedInput, source: Source, text: str) -> tuple[int, SpecError]:
    """Where the parser stopped, and why."""
    token = getattr(failure, "token", None)
    at_end = token is not None and token.type == "$END"
    start = len(text) if at_end else failure.pos_in_stream or 0
    found = text[start : start + 1] if token is None else str(token)
    opened = _open_brackets(text, start)
    if opened and (at_end or (text[opened[-1]] != "{" and (found == "}" or "\n" in text[opened[-1] : start]))):
        bracket = text[opened[-1]]
        span = Span(source, opened[-1], opened[-1] + 1)
        if at_end or _CLOSERS[bracket] not in text[start:].split("}")[0]:
            return len(text), error(f"this `{bracket}` is never closed", span, help=f"add `{_CLOSERS[bracket]}`")

    expected = getattr(failure, "expected", None) or getattr(failure, "allowed", None) or ()
    # A block's brace may stand on the next line, so the parser notices a line late that there is no block.
    wants_brace = set(expected) - {"_NEWLINE", "SPACE", "COMMENT"} == {"LBRACE"}
    if wants_brace and (header_end := _end_of_code(text, start)) <= text.rfind("\n", 0, start):
        start, found, at_end = header_end, "\n", False
    advice = _advice(text, start, stray=found == "}" and not opened)
    label = "" if advice else next((f"expected {words}" for name, words in _EXPECTED if name in expected), "")
    span = Span(source, start, start + len(found))
    if at_end or found == "\n":
        message = "this line is incomplete"
    elif found == '"':
        message = "this string is never closed"
    elif token is None and not found.isascii():
        message = f"unexpected character `{found}` ({unicodedata.name(found, 'unnamed').lower()})"
    else:
        message = f"unexpected `{found[:40]}`"
    return start, error(message, span, label, advice)


def grouped_thousands(items: Sequence[Span]) -> SpecError | None:
    """In `[1,500, 16,384]` the spaces show that some commas group thousands. `[64,128,256]` is three numbers."""
    pairs = list(itertools.pairwise(items))
    if any(right.start - left.end > 1 for left, right in pairs):
        for both in (left.to(right) for left, right in pairs):
            if _THOUSANDS.match(both.text):
                advice = f"write `{both.text.replace(',', '_')}` for one, or `{both.text.replace(',', ', ')}` for two"
                return error("this may be one number or two", both, help=advice)
    return None


def _end_of_code(text: str, end: int) -> int:
    """Where the last thing before `end` ends that is neither a space nor a comment. It holds no string."""
    while end > 0:
        start = text.rfind("\n", 0, end) + 1
        if code := text[start:end].partition("#")[0].rstrip():
            return start + len(code)
        end = start - 1
    return 0


def _advice(text: str, start: int, stray: bool) -> str | None:
    if stray:
        return "no block is open here: remove it"
    before = text[text.rfind("\n", 0, start) + 1 : start][-200:]
    after = text[start : start + 80]
    first = re.match(r"\s*(\w+)\s", before)
    if first and first[1] not in _VERBS and "=" not in before and (verb := suggest(first[1], _VERBS)):
        return verb
    return next((advice for left, right, advice in _HINTS if re.search(left, before) and re.match(right, after)), None)


def _open_brackets(text: str, end: int) -> list[int]:
    opened: list[int] = []
    for mark in _DELIMITERS.finditer(text, 0, end):
        if mark[0] in _CLOSERS:
            opened.append(mark.start())
        elif opened and mark[0] == _CLOSERS[text[opened[-1]]]:
            opened.pop()
    return opened


def blank_member(text: str, offset: int) -> str | None:
    """The text without the member that holds the error, at the same positions. None where that would hide nothing."""
    if offset >= len(text):
        return None
    opened = _open_brackets(text, offset)
    brace = next((at for at in reversed(opened) if text[at] == "{"), -1)
    inner = next((at for at in opened if at > brace), offset)
    start = max(text.rfind("\n", 0, inner), brace) + 1
    depth, end = 0, len(text)
    for mark in _DELIMITERS.finditer(text, start):
        depth += (mark[0] in _CLOSERS) - (mark[0] in _CLOSERS.values())
        closes_block = depth < 0 and mark[0] == "}" and brace >= 0
        if mark.start() >= offset and (closes_block or (depth <= 0 and mark[0] == "\n")):
            end = mark.start()
            break
    rest = blanked(text, start, end)
    return rest if rest != text else None


def blanked(text: str, start: int, end: int) -> str:
    return text[:start] + re.sub(r"[^\n]", " ", text[start:end]) + text[end:]
