"""The canonical layout of a spec. The author chooses where lines break; everything else is fixed."""

import re
from collections.abc import Iterator, Sequence

import attrs

from infer.dsl import units
from infer.dsl.diagnostics import error
from infer.dsl.text import syntax
from infer.dsl.text.page import INDENT, Page
from infer.dsl.text.parser import parse
from infer.dsl.text.source import Source, Span

WIDTH = 120

_NUMBER = re.compile(r"([0-9_.]+(?:[eE][+-]?[0-9]+)?(?:[kKMGT]i?\b)?)[\s\u200b\ufeff]*(.*)")


def formatted(source: Source) -> str:
    """Raises `SpecError` where the source does not parse."""
    file = parse(source)
    page = Page(source.text, file.comments)
    _members(page, file.members, 0, len(source.text))
    text = page.text()
    if text != source.text and list(_meaning(parse(Source(source.name, text)))) != list(_meaning(file)):
        raise error(f"formatting would change what {source.name} says, so it is left alone", help="report this fault")
    return text


def _members(page: Page, members: Sequence[syntax.Member], depth: int, end: int) -> None:
    for member in members:
        page.break_before(member.span.start, depth)
        if isinstance(member, syntax.Block) and not _suits_one_line(page, member):
            page.write(f"{_header(member)} ")
            page.write("{")
            _members(page, member.members, depth + 1, member.span.end)
            page.write("}")
        else:
            _on_one_line(page, member)
    page.close(end, depth - 1)


def _suits_one_line(page: Page, block: syntax.Block) -> bool:
    if page.has_comment(block.span.end) or (block.members and "\n" in block.body.text):
        return False
    trial = Page(block.span.source.text)
    _on_one_line(trial, block)
    return not block.members or len(INDENT * page.depth + trial.text().rstrip()) <= WIDTH


def _header(block: syntax.Block) -> str:
    name = f" {block.name.text}" if block.name else ""
    base = f" : {block.base.text}" if block.base else ""
    subjects = f" of {', '.join(word.text for word in block.subjects)}" if block.subjects else ""
    return block.keyword.text + name + base + subjects


def _on_one_line(page: Page, member: syntax.Member) -> None:
    """Write a member on one line, except for the author's line breaks inside its expressions."""
    if isinstance(member, syntax.Block):
        page.write(f"{_header(member)} {{")
        for index, inner in enumerate(member.members):
            page.write(", " if index else " ")
            _on_one_line(page, inner)
        page.write(" }")
        return
    lead, value = _statement(member)
    page.write(f"{lead} ")
    _expression(page, value, page.depth + 1)
    if isinstance(member, syntax.Assert) and member.message:
        page.write(f" {member.message.span.text}")


def _statement(member: syntax.Member) -> tuple[str, syntax.Expression]:
    """The words before a member's expression, and that expression."""
    match member:
        case syntax.Field():
            return f"{member.name.text} =", member.value
        case syntax.Import():
            return "import", member.path
        case syntax.Let():
            return f"let {member.name.text} =", member.value
        case syntax.Assert():
            return "assert", member.condition
        case syntax.Axis():
            return f"{member.verb} {member.name.text} in", member.values
        case syntax.Show():
            return f"show {member.name.text} =" if member.name else "show", member.value
        case syntax.Objective():
            return member.verb, member.value
        case syntax.Require():
            return "require", member.condition
    raise AssertionError("a block has no expression")


def _expression(page: Page, expression: syntax.Expression, hanging: int) -> None:
    """Write an expression, with continuation lines at depth `hanging`. Iterative, for long operator chains."""
    waiting: list[syntax.Expression | tuple[syntax.Binary]] = [expression]
    while waiting:
        match waiting.pop():
            case syntax.Binary() as binary:
                waiting += [binary.right, (binary,), binary.left]
            case (syntax.Binary(operator=operator, left=left, right=right),):
                if page.has_break(left.span.end, right.span.start):
                    page.write(f" {operator}")
                    page.break_before(right.span.start, hanging)
                else:
                    page.write(".." if operator == ".." and _is_bare(left) and _is_bare(right) else f" {operator} ")
            case syntax.Unary(operator=operator, operand=operand):
                page.write(operator)
                if page.has_comment(operand.span.start):
                    page.break_before(operand.span.start, hanging)
                elif operator == "not":
                    page.write(" ")
                waiting.append(operand)
            case syntax.Expression() as atom:
                _atom(page, atom)


def _is_bare(expression: syntax.Expression) -> bool:
    if isinstance(expression, syntax.Quantity):
        return " " not in _quantity(expression)
    return isinstance(expression, syntax.Name)


def _atom(page: Page, atom: syntax.Expression) -> None:
    match atom:
        case syntax.Call():
            page.write(atom.function.text)
            _bracketed(page, atom, "()", atom.arguments)
        case syntax.List():
            _bracketed(page, atom, "[]", atom.items)
        case syntax.Parenthesized():
            _bracketed(page, atom, "()", [atom.inner])
        case syntax.Name():
            page.write(atom.text)
        case syntax.Quantity():
            page.write(_quantity(atom))
        case _:
            page.write(atom.span.text)


def _bracketed(page: Page, whole: syntax.Expression, brackets: str, items: Sequence[syntax.Expression]) -> None:
    """Brackets that span lines get lines of their own, and the items keep their rows."""
    depth = page.depth
    is_open = page.has_comment(whole.span.end) or bool(items and "\n" in whole.span.text)
    page.write(brackets[0])
    for previous, item in zip([None, *items], items, strict=False):
        if is_open and (previous is None or page.has_break(previous.span.end, item.span.start)):
            page.break_before(item.span.start, depth + 1)
        elif previous:
            page.write(" ")
        _expression(page, item, depth + (1 if isinstance(whole, syntax.Parenthesized) else 2))
        if item is not items[-1]:
            page.write(",")
    if is_open:
        page.close(whole.span.end, depth)
    page.write(brackets[1])


def _quantity(quantity: syntax.Quantity) -> str:
    written = quantity.span.text
    parts = _NUMBER.fullmatch(written)
    assert parts is not None
    number, unit = parts.groups()
    # A space would make a mistake, such as `70B` for a count, look deliberate.
    if written == number + unit and (unit == "B" or not units.is_unit(unit.partition("/")[0])):
        return written
    return f"{number} {unit}"


def _meaning(file: syntax.File) -> Iterator[object]:
    """The tree and the comments, without their places."""
    yield [comment.text.rstrip() for comment in file.comments]
    waiting: list[object] = [file.members]
    while waiting:
        node = waiting.pop()
        if isinstance(node, syntax.Quantity):
            yield _value(node)
        elif isinstance(node, tuple):
            yield len(node)
            waiting += node
        elif isinstance(node, syntax.Expression | syntax.Member | syntax.Word):
            yield type(node)
            waiting += attrs.astuple(node, recurse=False)
        elif not isinstance(node, Span):
            yield node


def _value(quantity: syntax.Quantity) -> object:
    try:
        return units.parse_quantity(quantity.span.text)
    except units.UnitError as failure:
        return str(failure)
