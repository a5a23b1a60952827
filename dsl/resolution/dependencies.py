"""Which declarations read which: the order in which searches run, and the `let`s that reach a deployment."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized

import attrs

from infer.dsl.diagnostics import error
from infer.dsl.resolution.inheritance import Merger
from infer.dsl.resolution.scopes import QUESTIONS, Declaration, Scope
from infer.dsl.resolution.search_bases import members_of, subjects_of
from infer.dsl.text import syntax


@attrs.define(eq=False)
class Dependencies:
    """Read from the syntax alone, so a name counts even where a field of that name hides it."""

    merger: Merger
    _direct: dict[Declaration, list[Declaration]] = attrs.field(factory=dict, init=False)

    def read_by(self, declaration: Declaration) -> list[Declaration]:
        if declaration not in self._direct:
            found = self._in_question(declaration) if declaration.sort in QUESTIONS else self._in_value(declaration)
            self._direct[declaration] = list(dict.fromkeys(found))
        return self._direct[declaration]

    def reached_from(self, declaration: Declaration) -> list[Declaration]:
        """All that it reads, directly or not."""
        return self._reached(self.read_by(declaration), lambda found: True)

    def searches_behind(self, declarations: Iterable[Declaration]) -> list[Declaration]:
        """The searches among them, and those whose results the others read."""
        reached = self._reached(declarations, lambda found: found.sort != "search")
        return [found for found in reached if found.sort == "search"]

    def empty_search(self, declaration: Declaration, answers: Mapping[str, Sized]) -> str | None:
        """Why a deployment or a search gives no deployment: it needs the result of a search that found nothing."""
        empty = {name for name, points in answers.items() if not points}
        needed = self.searches_behind([declaration]) if empty else ()
        return next((f"the search `{search.name}` found nothing" for search in needed if search.name in empty), None)

    def search_order(self, declarations: Iterable[Declaration]) -> list[Declaration]:
        """The searches that they need, each after those that it needs itself."""
        order: dict[Declaration, None] = {}

        def visit(search: Declaration, chain: tuple[Declaration, ...]) -> None:
            if search in chain:
                route = " -> ".join(link.name for link in (*chain[chain.index(search) :], search))
                raise error(f"`{search.name}` depends on itself", search.word.span, help=f"break the cycle {route}")
            if search not in order:
                for needed in self.searches_behind(self.read_by(search)):
                    visit(needed, (*chain, search))
                order[search] = None

        for search in self.searches_behind(declarations):
            visit(search, ())
        return list(order)

    def _reached(self, starts: Iterable[Declaration], is_followed: Callable[[Declaration], bool]) -> list[Declaration]:
        reached = list(dict.fromkeys(starts))
        seen = set(reached)
        for found in filter(is_followed, reached):  # The list grows as it is read.
            fresh = [other for other in self.read_by(found) if other not in seen]
            seen.update(fresh)
            reached += fresh
        return reached

    def _in_question(self, question: Declaration) -> Iterator[Declaration]:
        words, scope = subjects_of(question)
        yield from (scope.names[word.text] for word in words if word.text in scope.names)
        if not words:
            yield from (own for own in scope.own() if own.sort == self.merger.schema.root.sort)
        for member, scope in members_of(question):
            yield from named_in(member, scope)

    def _in_value(self, declaration: Declaration) -> Iterator[Declaration]:
        """In a block or a `let`, with what `--set` gives it."""
        parts: list[tuple[object, Scope]] = [(c.member, c.scope) for c in self.merger.settings.get(declaration, ())]
        parts.append(
            self.merger.let(declaration) if declaration.sort == "let" else (declaration.node, declaration.scope)
        )
        yield from self.merger.bases_named(declaration)
        for part, scope in parts:
            named = named_in(part, scope)
            yield from (own for own in named if own.sort != "search" or not self.merger.is_taken(own.name))


def named_in(part: object, scope: Scope) -> Iterator[Declaration]:
    """The declarations whose names start a path in a piece of syntax. Only a path of several words reads a search."""
    for name in syntax.names_in(part):
        found = scope.names.get(name.words[0].text)
        if found is not None and (found.sort not in QUESTIONS or (found.sort == "search" and len(name.words) > 1)):
            yield found
