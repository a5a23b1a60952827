"""Checks tables and searches: the points that they cover, and the clauses evaluated at each."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import attrs

from infer.dsl.diagnostics import Problems, SpecError, error
from infer.dsl.resolution import axes as axis_rules
from infer.dsl.resolution.axes import Axis, Numbers, Options
from infer.dsl.resolution.changes import built_in, misplaced
from infer.dsl.resolution.lazy_block import LazyBlock
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.points import Point, PointChecker
from infer.dsl.resolution.values import Value
from infer.dsl.schema import NumberField
from infer.dsl.terms import inputs_of
from infer.dsl.text import syntax
from infer.dsl.text.source import Span

MAX_VARIANTS = 4096
MAX_ROWS = 100_000_000
_RESERVED = ("table", "deployment", "why")


@attrs.frozen(eq=False)
class Clause:
    """A column of a table, or an objective or a constraint of a search."""

    role: str
    """`show`, `minimize`, `maximize` or `require`."""
    name: str
    expression: syntax.Expression


@attrs.frozen(eq=False)
class Variant:
    """One subject with one value of each categorical axis. The numeric axes are still symbolic inputs."""

    subject: str
    options: Mapping[str, int]
    point: Point
    """The subject with the categorical axes set and the numeric ones unset."""
    node: Node
    numbers: tuple[Numbers, ...]
    """The numeric axes that apply to it: an unset block has no fields to vary."""
    values: tuple[Value, ...]
    """The checked expression of each clause."""

    def at(self, numbers: Mapping[str, float]) -> Point:
        return self.point.with_settings(axis.setting(numbers[axis.name]) for axis in self.numbers)


@attrs.frozen(eq=False)
class Question:
    name: str
    span: Span
    axes: tuple[Axis, ...]
    clauses: tuple[Clause, ...]
    subjects: tuple[tuple[Variant, ...], ...]
    """For each subject, its variants, with the first axis outermost."""

    @property
    def variants(self) -> list[Variant]:
        return [variant for variants in self.subjects for variant in variants]


def question(block: syntax.Block, subjects: Sequence[tuple[str, Point]], checker: PointChecker, shown: str) -> Question:
    """`shown` is what a table without `show` shows."""
    assert block.name is not None
    problems = Problems()
    written, clauses = _members(block, shown, problems)
    found: dict[str, Axis] = {}
    # An axis is looked up where the outer options are set, since each may bring other fields.
    for axis in sorted(written, key=lambda axis: len(axis.name.words)) if subjects else ():
        with problems.gathering():
            outer = [earlier for earlier in found.values() if isinstance(earlier, Options)]
            found[axis.name.text] = _axis(axis, [point for _, point in subjects], outer, checker)
    axes = [found[axis.name.text] for axis in written if axis.name.text in found]
    _refuse_too_large(block, len(subjects), axes)
    faults: list[list[SpecError]] = [[] for _ in clauses]
    variants, tried = [], 0
    for name, point in subjects:
        own = []
        for options, chosen in _combinations(point, [axis for axis in axes if isinstance(axis, Options)]):
            if problems.is_full:
                break
            with problems.gathering():
                numbers, lazy = _with_inputs(chosen, options, axes, checker)
                values, tried = _clause_values(name, clauses, attrs.evolve(checker, here=lazy), faults), tried + 1
                own.append(Variant(name, options, chosen, lazy.resolver.node(lazy), numbers, values))
        variants.append(tuple(own))
    for clause, failures in zip(clauses, faults, strict=True):
        # A column may be missing for some chips or policies, but not for all.
        if failures and (clause.role != "show" or len(failures) == tried):
            problems.add(failures[0])
    problems.raise_any()
    whole = Question(block.name.text, block.name.span, tuple(axes), tuple(clauses), tuple(variants))
    return _free_lets(whole) if block.keyword.text == "search" else whole


def _members(block: syntax.Block, shown: str, problems: Problems) -> tuple[list[syntax.Axis], list[Clause]]:
    is_table = block.keyword.text == "table"
    axes: dict[str, syntax.Axis] = {}
    clauses: list[Clause] = []
    for member in block.members:
        if isinstance(member, syntax.Axis) and is_table == (member.verb == "sweep"):
            if (first := axes.setdefault(member.name.text, member)) is not member:
                message = f"`{member.name.text}` is {'swept' if is_table else 'varied'} twice"
                problems.add(
                    error(message, member.name.span, help="keep one", related=[(first.name.span, "first here")])
                )
        elif isinstance(member, syntax.Show) and is_table:
            clauses += _columns(member.value, member.name)
        elif isinstance(member, syntax.Objective) and not is_table:
            clauses.append(Clause(member.verb, _text(member.value), member.value))
        elif isinstance(member, syntax.Require) and not is_table:
            clauses += [Clause("require", _text(part), part) for part in _conjuncts(member.condition)]
        else:
            misplaced(member, block.keyword.text, problems)
    assert block.name is not None
    if is_table:
        default = built_in(shown).member
        assert isinstance(default, syntax.Expression)
        return list(axes.values()), _distinct(clauses or _columns(default, None), axes, problems)
    objectives = [clause for clause in clauses if clause.role != "require"]
    if not objectives:
        problems.add(error("this search has no objective", block.name.span, help="add `minimize cost` or another"))
    if len(objectives) > 2:
        advice = "turn the others into limits with `require`"
        problems.add(error("a search takes one or two objectives", objectives[2].expression.span, help=advice))
    if not axes:
        problems.add(error("this search varies nothing", block.name.span, help="add `vary serve.batch in 1..512`"))
    return list(axes.values()), clauses


def _columns(value: syntax.Expression, name: syntax.Word | None) -> list[Clause]:
    if name is not None:
        return [Clause("show", name.text, value)]
    return [Clause("show", _text(item), item) for item in (value.items if isinstance(value, syntax.List) else (value,))]


def _distinct(clauses: list[Clause], axes: Mapping[str, syntax.Axis], problems: Problems) -> list[Clause]:
    taken = {name: name for name in ("deployment", *axes)}
    kept = []
    for clause in clauses:
        if clause.name in _RESERVED and clause.name != _text(clause.expression):
            problems.add(
                error(f"output has its own column `{clause.name}`", clause.expression.span, help="rename this one")
            )
        elif clause.name not in taken:
            taken[clause.name] = _text(clause.expression)
            kept.append(clause)
        elif taken[clause.name] != _text(clause.expression):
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


def _text(expression: syntax.Expression) -> str:
    return " ".join(expression.span.text.split())


def _combinations(point: Point, options: Sequence[Options]) -> Iterator[tuple[dict[str, int], Point]]:
    for chosen in itertools.product(*(range(axis.size) for axis in options)):
        settings = [axis.settings[index] for axis, index in zip(options, chosen, strict=True)]
        yield dict(zip((axis.name for axis in options), chosen, strict=True)), point.with_settings(settings)


def _axis(axis: syntax.Axis, subjects: list[Point], options: list[Options], checker: PointChecker) -> Axis:
    if let := checker.scope.find("let", axis.name.text):
        declared = checker.resolver.let(let)
        if declared.type == "number":
            return axis_rules.numbers_of(axis, declared, checker)
        return axis_rules.options_of(axis, checker)
    points = (point for subject in subjects for _, point in _combinations(subject, options))
    fields = (
        axis_rules.field_at(p.lazy_block(checker.resolver), axis.name) for p in itertools.islice(points, MAX_VARIANTS)
    )
    field = next((field for field in fields if field is not None), None)
    if field is None:
        block = ".".join(word.text for word in axis.name.words[:-1])
        raise error(f"`{block}` is not set", axis.name.span, help=f"give the deployment a `{block}` block first")
    has_none = isinstance(axis.values, syntax.List) and any(isinstance(i, syntax.Literal) for i in axis.values.items)
    if isinstance(field, NumberField) and not has_none:
        return axis_rules.numbers_of(axis, field, checker)
    return axis_rules.options_of(axis, checker)


def _refuse_too_large(block: syntax.Block, subjects: int, axes: Sequence[Axis]) -> None:
    assert block.name is not None
    variants = subjects * math.prod(axis.size for axis in axes if isinstance(axis, Options))
    if variants > max(MAX_VARIANTS, subjects):
        message = f"this has {variants:,} combinations of blocks and choices, and the limit is {MAX_VARIANTS:,}"
        raise error(message, block.name.span, help="split it, or shorten its lists")
    if block.keyword.text == "table" and (rows := subjects * math.prod(axis.size for axis in axes)) > MAX_ROWS:
        message = f"this table has {rows:,} rows, and the limit is {MAX_ROWS:,}"
        raise error(message, block.name.span, help="sweep `powers(...)` or `steps(...)`, or make it a `search`")


def _with_inputs(
    point: Point, options: Mapping[str, int], axes: Sequence[Axis], checker: PointChecker
) -> tuple[tuple[Numbers, ...], LazyBlock]:
    """The numeric axes that apply to a point, and its block with symbolic inputs in their place."""
    bare = point.lazy_block(checker.resolver)
    numbers = tuple(axis for axis in axes if isinstance(axis, Numbers) and _reaches(axis, bare, options))
    return numbers, point.with_settings(axis.placeholder for axis in numbers).lazy_block(checker.resolver)


def _clause_values(
    subject: str, clauses: Sequence[Clause], checker: PointChecker, faults: list[list[SpecError]]
) -> tuple[Value, ...]:
    columns: dict[str, Value] = {}
    values = []
    for clause, failures in zip(clauses, faults, strict=True):
        try:
            value = _typed(clause, attrs.evolve(checker, columns=columns).check(clause.expression))
        except SpecError as failure:
            failures.append(failure)
            value = Value("none", f"`{subject}` has no such field")
        values.append(value)
        if clause.role == "show" and clause.name != _text(clause.expression):
            columns[clause.name] = value
    return tuple(values)


def _reaches(axis: Numbers, lazy: LazyBlock, options: Mapping[str, int]) -> bool:
    """False where one of the options has unset the block that holds the field."""
    name = axis.placeholder.name
    outer = [list(name.words[:end]) for end in range(1, len(name.words))]
    chosen = (path for path in outer if ".".join(word.text for word in path) in options)
    if any(not isinstance(lazy.walk(path), LazyBlock) for path in chosen):
        return False
    if axis.placeholder.let is None:
        field = axis_rules.field_at(lazy, name)
        if field is not None and not (isinstance(field, NumberField) and field.unit == axis.unit):
            raise error(f"`{name.text}` is not the same sort of field in every deployment here", name.span)
    return True


def _typed(clause: Clause, value: Value) -> Value:
    wanted = {"show": ("number", "flag", "text"), "require": ("flag",)}.get(clause.role, ("number",))
    if value.type not in (*wanted, "none"):
        expected = "one value" if clause.role == "show" else "true or false" if clause.role == "require" else "a number"
        advice = "compare it with something, as in `tpot <= 25 ms`" if clause.role == "require" else None
        raise error(f"`{clause.role}` takes {expected}, found {value}", clause.expression.span, str(value), advice)
    return value


def _free_lets(search: Question) -> Question:
    """A range of a `let` is discrete only where the `let` reaches a field that counts."""
    conditions = [condition for variant in search.variants for condition in variant.node.conditions]
    counted = {key for condition in conditions if condition.wants_whole for key in inputs_of(condition.holds)}
    freed = {
        axis.name: attrs.evolve(axis, is_continuous=True)
        for axis in search.axes
        if isinstance(axis, Numbers) and axis.placeholder.let and axis.listed is None and axis.low < axis.high
        if axis.name not in counted
    }
    subjects = tuple(
        tuple(attrs.evolve(v, numbers=tuple(freed.get(axis.name, axis) for axis in v.numbers)) for v in variants)
        for variants in search.subjects
    )
    return attrs.evolve(search, axes=tuple(freed.get(axis.name, axis) for axis in search.axes), subjects=subjects)
