"""The members of a table or a search, sorted into axes and clauses."""

from collections.abc import Mapping
from typing import TypeAlias

import attrs

from infer.dsl.diagnostics import Problems, error
from infer.dsl.resolution.changes import built_in, misplaced
from infer.dsl.resolution.scopes import Declaration, Scope
from infer.dsl.resolution.search_bases import members_of
from infer.dsl.text import syntax

_RESERVED = ("table", "deployment", "why")

WrittenAxes: TypeAlias = Mapping[str, tuple[syntax.Axis, Scope]]
"""By name, each with the scope of the file that it is written in."""


@attrs.frozen(eq=False)
class Clause:
    """A column of a table, or an objective or a constraint of a search."""

    role: str
    """`show`, `minimize`, `maximize` or `require`."""
    name: str
    expression: syntax.Expression
    scope: Scope


def axes_and_clauses(question: Declaration, shown: str, problems: Problems) -> tuple[WrittenAxes, list[Clause]]:
    """`shown` is what a table without `show` shows."""
    is_table = question.sort == "table"
    axes: dict[str, tuple[syntax.Axis, Scope]] = {}
    clauses: list[Clause] = []
    for member, scope in members_of(question):
        if isinstance(member, syntax.Axis) and (member.verb == "sweep" or not is_table):
            if (first := axes.setdefault(member.name.text, (member, scope))[0]) is not member:
                message = f"`{member.name.text}` is {'swept' if member.verb == 'sweep' else 'varied'} twice"
                problems.add(
                    error(message, member.name.span, help="keep one", related=[(first.name.span, "first here")])
                )
        elif isinstance(member, syntax.Show) and is_table:
            clauses += _columns(member.value, member.name, scope)
        elif isinstance(member, syntax.Objective) and not is_table:
            clauses.append(Clause(member.verb, text_of(member.value), member.value, scope))
        elif isinstance(member, syntax.Require) and not is_table:
            clauses += [Clause("require", text_of(part), part, scope) for part in _conjuncts(member.condition)]
        else:
            misplaced(member, question.sort, problems)
    if is_table:
        default = built_in(shown).member
        assert isinstance(default, syntax.Expression)
        return axes, _distinct(clauses or _columns(default, None, question.scope), axes, problems)
    objectives = [clause for clause in clauses if clause.role != "require"]
    if not objectives:
        problems.add(error("this search has no objective", question.word.span, help="add `minimize cost` or another"))
    if len(objectives) > 2:
        advice = "turn the others into limits with `require`"
        problems.add(error("a search takes one or two objectives", objectives[2].expression.span, help=advice))
    if not any(axis.verb == "vary" for axis, _ in axes.values()):
        problems.add(error("this search varies nothing", question.word.span, help="add `vary serve.batch in 1..512`"))
    return axes, clauses


def _columns(value: syntax.Expression, name: syntax.Word | None, scope: Scope) -> list[Clause]:
    if name is not None:
        return [Clause("show", name.text, value, scope)]
    items = value.items if isinstance(value, syntax.List) else (value,)
    return [Clause("show", text_of(item), item, scope) for item in items]


def _distinct(clauses: list[Clause], axes: WrittenAxes, problems: Problems) -> list[Clause]:
    taken = {name: name for name in ("deployment", *axes)}
    kept = []
    for clause in clauses:
        if clause.name in _RESERVED and clause.name != text_of(clause.expression):
            problems.add(
                error(f"output has its own column `{clause.name}`", clause.expression.span, help="rename this one")
            )
        elif clause.name not in taken:
            taken[clause.name] = text_of(clause.expression)
            kept.append(clause)
        elif taken[clause.name] != text_of(clause.expression):
            problems.add(
                error(f"two columns are called `{clause.name}`", clause.expression.span, help="rename this one")
            )
    return kept


def _conjuncts(condition: syntax.Expression) -> list[syntax.Expression]:
    parts, waiting = [], [condition]
    while waiting:
        part = waiting.pop()
        if isinstance(part, syntax.Binary) and part.operator == "and":
            waiting += [part.right, part.left]
        else:
            parts.append(part)
    return parts


def text_of(expression: syntax.Expression) -> str:
    return " ".join(expression.span.text.split())
