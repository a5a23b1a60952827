"""The searches that a question's `let`s reach. A search solves them again for a few values; a table never does."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import attrs

from infer.dsl.resolution.axes import Numbers, Options, let_axis
from infer.dsl.resolution.dependencies import Dependencies, named_in
from infer.dsl.resolution.points import PointChecker, Setting
from infer.dsl.resolution.scopes import Declaration, Scope
from infer.dsl.resolution.search_bases import members_of, subjects_of
from infer.dsl.text import syntax

MAX_SEARCHES = 256
"""The most times that one search is solved, for its own sweeps or for the `let`s of others."""

Positions: TypeAlias = tuple[int, ...]
Solutions: TypeAlias = Mapping[Positions, tuple[Setting, ...]]
"""For each combination of the `let`s' values, what the inner searches found."""


@attrs.frozen(eq=False)
class InnerSearches:
    searches: tuple[Declaration, ...] = ()
    """Each after those that it needs."""
    axes: tuple[Options, ...] = ()
    """The `let`s that reach them. Numbers are options too, since each value gives other deployments."""
    pairs: tuple[tuple[Declaration, Declaration], ...] = ()
    """Each search that is read, with a `let` that reaches it. With no `axes`, they keep their choices."""

    @classmethod
    def of(cls, asked: Declaration, checker: PointChecker, repeats: float = 1) -> "InnerSearches":
        """`repeats` is how often `asked` itself is being solved."""
        dependencies = checker.dependencies
        pairs = tuple(searches_of_lets(asked, dependencies)) if asked.sort == "search" else ()
        reaching = {let for _, let in pairs}
        axes = []
        for let, (written, scope) in _lets_on_axes(asked).items():
            if let in reaching:
                axis = let_axis(written, let, attrs.evolve(checker, scope=scope))
                repeats *= math.inf if isinstance(axis, Numbers) and axis.is_continuous else axis.size
                if repeats > MAX_SEARCHES:
                    return cls(pairs=pairs)
                axes.append(axis.as_options() if isinstance(axis, Numbers) else axis)
        order = dependencies.search_order(search for search, _ in pairs)
        searches = tuple(search for search in order if not reaching.isdisjoint(dependencies.reached_from(search)))
        return cls(searches, tuple(axes), pairs)

    def combinations(self) -> dict[Positions, tuple[Setting, ...]]:
        return {
            positions: tuple(axis.settings[at] for axis, at in zip(self.axes, positions, strict=True))
            for positions in itertools.product(*(range(axis.size) for axis in self.axes))
        }


def searches_of_lets(asked: Declaration, dependencies: Dependencies) -> Iterator[tuple[Declaration, Declaration]]:
    """Each search whose result it reads, with each `let` on its axes that reaches that search and is not its own."""
    lets = _lets_on_axes(asked)
    read = dependencies.searches_behind(_named_by(asked) if lets else ())
    for search in dependencies.searches_behind(dependencies.read_by(asked) if lets else ()):
        # A subject's result is there to be changed, so a `let` counts only where the clauses behind it read it.
        is_only_subject = search in _subjects(asked) and search not in read
        starts = list(_named_by_chain(search, dependencies)) if is_only_subject else dependencies.read_by(search)
        reached = {*starts, *(found for start in starts for found in dependencies.reached_from(start))}
        yield from ((search, let) for let in lets if let in reached and let not in _lets_on_axes(search))


def _lets_on_axes(question: Declaration) -> dict[Declaration, tuple[syntax.Axis, Scope]]:
    axes = ((member, scope) for member, scope in members_of(question) if isinstance(member, syntax.Axis))
    return {let: (axis, scope) for axis, scope in axes if (let := scope.find("let", axis.name.text))}


def _subjects(question: Declaration) -> list[Declaration]:
    words, scope = subjects_of(question)
    return [scope.names[word.text] for word in words if word.text in scope.names]


def _named_by(question: Declaration) -> Iterator[Declaration]:
    """In its clauses and in the values of its axes."""
    for member, scope in members_of(question):
        yield from named_in(member.values if isinstance(member, syntax.Axis) else member, scope)


def _named_by_chain(search: Declaration, dependencies: Dependencies) -> Iterator[Declaration]:
    """By it, and by the searches behind it, which may be behind a deployment that it starts from."""
    chain = [search]
    for link in chain:  # The list grows as it is read.
        yield from _named_by(link)
        chain += [found for found in dependencies.searches_behind(dependencies.read_by(link)) if found not in chain]
