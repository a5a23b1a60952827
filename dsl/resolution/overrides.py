"""`--set name=value`: for a `let`, for one declaration's field, or for a field of every deployment."""

from collections.abc import Iterable

from infer.dsl.diagnostics import Problems, SpecError, error, suggest
from infer.dsl.resolution.axes import field_at
from infer.dsl.resolution.changes import Change
from infer.dsl.resolution.inheritance import Merger
from infer.dsl.resolution.resolver import Resolver
from infer.dsl.resolution.scopes import QUESTIONS, Declaration, Scope
from infer.dsl.text import syntax
from infer.dsl.text.parser import parse
from infer.dsl.text.source import Source, Span


def overridden(merger: Merger, scope: Scope, settings: Iterable[str]) -> Merger:
    """A merger that applies the overrides after each declaration's own members."""
    lets: dict[Declaration, tuple[syntax.Expression, Scope]] = {}
    changes: dict[Declaration, list[Change]] = {}

    def current(problems: Problems) -> Merger:
        return Merger(merger.schema, merger.catalogue, problems, dict(lets), dict(changes), dict(merger.listed))

    def depth(field: syntax.Field) -> int:
        """Outer paths first, so that `chip=...` does not wipe `chip.price=...`. Then the more specific wins."""
        return 2 * len(field.name.words) - (field.name.words[0].text in scope.names)

    for field in sorted(map(_field, settings), key=depth):
        first, *rest = field.name.words
        own = scope.names.get(first.text)
        if own is not None and own.sort == "let" and not rest:
            lets[own] = (field.value, scope)
        elif own is not None and rest and own.sort not in ("let", *QUESTIONS):
            changes.setdefault(own, []).append(Change(tuple(rest), field.value, scope, len(rest) - 1))
        else:
            with merger.problems.gathering():
                for deployment in _having(Resolver(current(Problems())), scope, field.name):
                    changes.setdefault(deployment, []).append(Change.at_root(field.name, field.value, scope))
    return current(merger.problems)


def _field(setting: str) -> syntax.Field:
    source = Source("--set", setting)
    members = parse(source).members if "=" in setting else ()
    if len(members) != 1 or not isinstance(members[0], syntax.Field):
        raise error("expected `name=value`", Span(source, 0, len(source.text)), help="as in `--set serve.batch=8`")
    return members[0]


def _having(resolver: Resolver, scope: Scope, name: syntax.Name) -> list[Declaration]:
    found, failure = [], None
    for declaration in scope.names.values():
        if declaration.sort in resolver.schema.subjects:
            try:
                if field_at(resolver.root(declaration), name) is not None:
                    found.append(declaration)
            except SpecError as problem:
                failure = failure or problem
    if found:
        return found
    near = suggest(name.words[0].text, (own for own in scope.names if own != name.words[0].text))
    if failure is None or (near and name.words[0].text not in resolver.schema.root_fields):
        raise error(f"no deployment has `{name.text}`, and no `let` is called so", name.span, help=near)
    raise failure
