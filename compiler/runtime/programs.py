"""The programs of a structure of deployment: its metrics and limits, and their gradients."""

import functools
from collections.abc import Iterable

import attrs

from infer.compiler.ir.numbers import Number, Rounding
from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.structure import Structure, build
from infer.compiler.serving.deployment import Deployment


@attrs.frozen
class Rule:
    """What is fixed about a `Limit`."""

    message: str
    figures: tuple[str, ...]
    smooth: bool


@attrs.frozen
class Outputs:
    """The rows of a program's result: each metric, then each limit's excess, then each limit's figures."""

    metrics: tuple[str, ...]
    rules: tuple[Rule, ...]

    @property
    def excesses(self) -> slice:
        return slice(len(self.metrics), len(self.metrics) + len(self.rules))

    def figures(self, rule: int) -> slice:
        start = self.excesses.stop + sum(len(earlier.figures) for earlier in self.rules[:rule])
        return slice(start, start + len(self.rules[rule].figures))


def deployment_of(structure: Structure, numbers: Iterable[Number], relaxation: float = 0.0) -> Deployment:
    deployment: Deployment = build(structure, iter(numbers), Rounding(relaxation))
    return deployment


def trace(structure: Structure, numbers: Iterable[Number], relaxation: float = 0.0) -> tuple[list[Number], Outputs]:
    """The formulas of a structure, for one point."""
    outcome = deployment_of(structure, numbers, relaxation).outcome()
    limits = outcome.limits
    rows = [*outcome.metrics.values(), *(limit.excess for limit in limits)]
    rows += [figure for limit in limits for figure in limit.figures.values()]
    rules = tuple(Rule(limit.message, tuple(limit.figures), limit.smooth) for limit in limits)
    return rows, Outputs(tuple(outcome.metrics), rules)


def evaluator(structure: Structure, relaxation: float = 0.0) -> Program:
    """From a structure's numbers to its `Outputs`, which are the program's `metadata`.

    At a `relaxation` of 1 it is the smooth model, in which nothing is rounded to whole sequences, chunks or layers.
    """
    return _evaluator(structure, float(relaxation))


@functools.cache
def _evaluator(structure: Structure, relaxation: float) -> Program:
    def formulas(numbers: list[Number]) -> tuple[list[Number], Outputs]:
        return trace(structure, numbers, relaxation)

    return Program.of(structure, formulas, [structure.size], repr(relaxation))
