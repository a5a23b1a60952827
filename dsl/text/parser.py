"""From source text to a syntax tree."""

import functools
import json
import threading
from collections.abc import Iterator
from importlib import resources
from typing import Any

import lark
from lark import Token

from infer.dsl.diagnostics import Problems, error
from infer.dsl.files import cache_folder, checksummed
from infer.dsl.text import syntax
from infer.dsl.text.source import Source, Span
from infer.dsl.text.syntax_hints import blank_member, explain, grouped_thousands

MAX_NESTING = 32
_MAX_SYNTAX_ERRORS = 20
_REPARSE_BUDGET = 2_000_000  # Characters. Each further syntax error costs another parse.

_CONTINUES = {"AND", "OR", "PLUS", "MINUS", "STAR", "SLASH", "CARET", "COMPARE", "DOTS"}


def parse(source: Source, start: int = 0, end: int | None = None) -> syntax.File:
    """All of a file, or its members between two offsets. Raises `SpecError` with all syntax errors that it finds."""
    problems = Problems()
    text: str | None = " " * start + source.text[start:end]
    for _ in range(max(1, min(_MAX_SYNTAX_ERRORS, _REPARSE_BUDGET // (len(source.text) + 1)))):
        if text is None:
            break
        try:
            file: syntax.File = _parser().parse(source, text, "start", problems)
        except lark.UnexpectedInput as failure:
            offset, problem = explain(failure, source, text)
            problems.add(problem)
            text = blank_member(text, offset)
        else:
            problems.raise_any()
            return file
    problems.raise_any()
    raise AssertionError("a failed parse leaves a problem")


def parse_expression(source: Source) -> syntax.Expression:
    """An expression on its own, as a default or a command's flag gives it."""
    problems = Problems()
    try:
        expression = _parser().parse(source, source.text, "expression", problems)
    except lark.UnexpectedInput as failure:
        raise explain(failure, source, source.text)[1] from None
    problems.raise_any()
    assert isinstance(expression, syntax.Expression)
    return expression


@lark.v_args(inline=True)
class _Builder(lark.Transformer[Token, Any]):
    """Builds nodes as the parser reduces, so that no second tree is made and deep input needs no recursion."""

    source: Source
    comments: list[Span]
    problems: Problems

    def span(self, token: Token) -> Span:
        return Span(self.source, token.start_pos or 0, token.end_pos or 0)

    def word(self, token: Token) -> syntax.Word:
        return syntax.Word(str(token), self.span(token))

    def start(self, *members: syntax.Member) -> syntax.File:
        return syntax.File(self.source, members, tuple(self.comments))

    def block(self, keyword: syntax.Name, name: Token | None, base: Token | None, *rest: Any) -> syntax.Block:
        subjects, opening, *members, closing = rest
        body = self.span(opening).to(self.span(closing))
        named, based = (self.word(token) if token else None for token in (name, base))
        return syntax.Block(keyword.span.to(body), keyword, named, based, subjects or (), tuple(members), body)

    def subjects(self, *names: Token) -> tuple[syntax.Word, ...]:
        return tuple(map(self.word, names))

    def field(self, name: syntax.Name, value: syntax.Expression) -> syntax.Field:
        return syntax.Field(name.span.to(value.span), name, value)

    def import_(self, keyword: Token, path: Token) -> syntax.Import:
        return syntax.Import(self.span(keyword).to(self.span(path)), self.string(path))

    def let(self, keyword: Token, name: Token, value: syntax.Expression) -> syntax.Let:
        return syntax.Let(self.span(keyword).to(value.span), self.word(name), value)

    def assert_(self, keyword: Token, condition: syntax.Expression, message: Token | None) -> syntax.Assert:
        said = self.string(message) if message else None
        return syntax.Assert(self.span(keyword).to((said or condition).span), condition, said)

    def axis(self, verb: Token, name: syntax.Name, values: syntax.Expression) -> syntax.Axis:
        return syntax.Axis(self.span(verb).to(values.span), str(verb), name, values)

    def show(self, keyword: Token, value: syntax.Expression) -> syntax.Show:
        return syntax.Show(self.span(keyword).to(value.span), None, value)

    def show_named(self, keyword: Token, name: Token, value: syntax.Expression) -> syntax.Show:
        return syntax.Show(self.span(keyword).to(value.span), self.word(name), value)

    def objective(self, verb: Token, value: syntax.Expression) -> syntax.Objective:
        return syntax.Objective(self.span(verb).to(value.span), str(verb), value)

    def require(self, keyword: Token, condition: syntax.Expression) -> syntax.Require:
        return syntax.Require(self.span(keyword).to(condition.span), condition)

    def binary(self, left: syntax.Expression, operator: Token, right: syntax.Expression) -> syntax.Binary:
        return syntax.Binary(left.span.to(right.span), str(operator), left, right)

    def unary(self, operator: Token, operand: syntax.Expression) -> syntax.Unary:
        return syntax.Unary(self.span(operator).to(operand.span), str(operator), operand)

    def quantity(self, token: Token) -> syntax.Quantity:
        return syntax.Quantity(self.span(token))

    def string(self, token: Token) -> syntax.String:
        try:
            text = json.loads(token, strict=False)
            text.encode()  # Refuses half of a surrogate pair.
        except ValueError:
            advice = "write a backslash as `\\\\`; paths may use `/` on every system"
            self.problems.add(error("this string has an unknown escape", self.span(token), help=advice))
            text = ""
        return syntax.String(self.span(token), text)

    def literal(self, token: Token) -> syntax.Literal:
        return syntax.Literal(self.span(token), {"true": True, "false": False, "none": None}[token])

    def call(self, function: Token, _: Token, *rest: Any) -> syntax.Call:
        *arguments, closing = rest
        return syntax.Call(self.span(function).to(self.span(closing)), self.word(function), tuple(arguments))

    def parenthesized(self, opening: Token, inner: syntax.Expression, closing: Token) -> syntax.Parenthesized:
        return syntax.Parenthesized(self.span(opening).to(self.span(closing)), inner)

    def name(self, *tokens: Token) -> syntax.Name:
        words = tuple(map(self.word, tokens))
        span = words[0].span.to(words[-1].span)
        if len(words) > MAX_NESTING:
            raise error(f"this path has more than the limit of {MAX_NESTING} parts", span)
        return syntax.Name(span, words)

    def list(self, opening: Token, *rest: Any) -> syntax.List:
        *items, closing = rest
        if problem := grouped_thousands([item.span for item in items]):
            self.problems.add(problem)
        return syntax.List(self.span(opening).to(self.span(closing)), tuple(items))


class _Lines(lark.lark.PostLex):
    """Drops newlines that separate nothing: inside brackets, after an operator, and after another newline."""

    always_accept = ("_NEWLINE",)

    def __init__(self, builder: _Builder) -> None:
        self._builder = builder

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[str] = []
        previous = "_NEWLINE"
        for token in stream:
            if token.type == "_NEWLINE":
                if previous == "_NEWLINE" or previous in _CONTINUES or (opened and opened[-1] != "LBRACE"):
                    continue
            elif token.type in ("LBRACE", "LPAR", "LSQB"):
                opened.append(token.type)
                if len(opened) > MAX_NESTING:
                    message = f"brackets nest deeper than the limit of {MAX_NESTING}"
                    raise error(message, self._builder.span(token), help="name the inner parts with `let`")
            elif opened and token.type in ("RBRACE", "RPAR", "RSQB"):
                opened.pop()
            previous = token.type
            yield token


class _Parser:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._builder = builder = _Builder()
        build = functools.partial(
            lark.Lark,
            resources.files("infer").joinpath("grammar.lark").read_text(encoding="utf-8"),
            parser="lalr",
            start=["start", "expression"],
            transformer=builder,
            postlex=_Lines(builder),
            lexer_callbacks={"COMMENT": self._keep_comment},
        )
        # Building the tables takes a fifth of a short run. Lark checks that saved ones are of this grammar.
        try:
            with checksummed(cache_folder() / "grammar") as tables:
                self._lark = build(cache=str(tables))
        except Exception:
            self._lark = build()

    def _keep_comment(self, token: Token) -> Token:
        self._builder.comments.append(self._builder.span(token))
        return token

    def parse(self, source: Source, text: str, start: str, problems: Problems) -> Any:
        with self._lock:
            self._builder.source, self._builder.comments, self._builder.problems = source, [], problems
            return self._lark.parse(text, start)


@functools.cache
def _parser() -> _Parser:
    return _Parser()
