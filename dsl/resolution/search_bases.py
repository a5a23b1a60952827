"""A search that is built on another: it inherits the subject, the axes, the objectives and the requirements."""

from typing import TypeAlias

from infer.dsl.diagnostics import a, error, suggest
from infer.dsl.resolution.scopes import Declaration, Scope
from infer.dsl.text import syntax

Scoped: TypeAlias = tuple[syntax.Member, Scope]
"""A member, and the scope of the file that it is written in."""


def members_of(question: Declaration) -> list[Scoped]:
    """Requirements add up. An axis replaces the inherited one of its name, and any objective all inherited ones."""
    members: list[Scoped] = []
    for block, scope in _lineage(question):
        replaced = {_role(member) for member in block.members} - {None}
        members = [(member, where) for member, where in members if _role(member) not in replaced]
        members += [(member, scope) for member in block.members]
    return members


def subjects_of(question: Declaration) -> tuple[tuple[syntax.Word, ...], Scope]:
    """The words after the nearest `of`, and the scope in which they are looked up."""
    lineage = _lineage(question)
    block, scope = next((link for link in reversed(lineage) if link[0].subjects), lineage[0])
    return block.subjects, scope


def require_one_result(search: Declaration, word: syntax.Word) -> None:
    """Refuse a frontier, or a search with a `sweep`, where `word` needs it to be one deployment."""
    members = [member for member, _ in members_of(search)]
    advice = f"list its points with `table points of {search.name} {{ }}`"
    if sum(isinstance(member, syntax.Objective) for member in members) > 1:
        raise error(f"`{search.name}` is a frontier, not one deployment", word.span, help=advice)
    if any(isinstance(member, syntax.Axis) and member.verb == "sweep" for member in members):
        raise error(f"`{search.name}` has a result for each swept value, not one deployment", word.span, help=advice)


def _role(member: syntax.Member) -> object:
    """Members with the same role replace one another. None for those that add up."""
    if isinstance(member, syntax.Axis):
        return member.name.text
    return syntax.Objective if isinstance(member, syntax.Objective) else None


def _lineage(question: Declaration) -> list[tuple[syntax.Block, Scope]]:
    """The question's block and those of its bases, the furthest base first."""
    chain: dict[Declaration, syntax.Block] = {}
    while True:
        assert isinstance(question.node, syntax.Block)
        chain[question] = question.node
        if question.sort != "search" or question.node.base is None:
            return [(block, link.scope) for link, block in reversed(chain.items())]
        question = _base(question, question.node.base)
        if question in chain:
            cycle = [link.name for link in chain][list(chain).index(question) :]
            advice = f"break the cycle {' -> '.join([*cycle, question.name])}"
            raise error(f"`{question.name}` is built on itself", question.word.span, help=advice)


def _base(search: Declaration, word: syntax.Word) -> Declaration:
    names = search.scope.names
    if word.text not in names:
        known = [name for name, other in names.items() if other.sort == "search" and other is not search]
        raise error(f"unknown search `{word.text}`", word.span, help=suggest(word.text, known, "there is"))
    if (base := names[word.text]).sort != "search":
        message = f"the base of a search is another search, but `{word.text}` is {a(base.sort)}"
        raise error(message, word.span, help=f"write `search {search.name} of {word.text}`")
    return base
