"""The programs of a structure of deployment: its metrics and limits, and their gradients."""

import functools
import threading
from collections.abc import Iterable

import attrs
import jax
import jax.numpy as jnp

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
    return [jnp.asarray(row, float) for row in rows], Outputs(tuple(outcome.metrics), rules)


WORTH_OPTIMIZING = 500_000
"""Points."""

_LOCKS: dict[Structure, threading.Lock] = {}


def evaluator(structure: Structure, optimized: bool = False) -> Program:
    """From a structure's numbers to its exact `Outputs`, which are the program's `metadata`.

    An `optimized` one takes longer to compile, which pays from `WORTH_OPTIMIZING` on.
    """
    with _LOCKS.setdefault(structure, threading.Lock()):
        return _evaluator(structure, optimized)


@functools.cache
def _evaluator(structure: Structure, optimized: bool) -> Program:
    def exact(numbers: list[jax.Array]) -> tuple[list[Number], Outputs]:
        return trace(structure, numbers)

    return Program.of(structure, exact, [structure.size], optimized=optimized)


@functools.cache
def differentiator(structure: Structure, relaxation: float) -> Program:
    """From numbers, and a direction in which they move, to each metric and excess and then to the slope of each.

    One such program serves every search, sensitivity and fit on a structure. Forward mode compiles several times faster
    than reverse mode here, and gives the slopes of all outputs at once.
    """
    count = evaluator(structure).metadata.excesses.stop

    def jvp(numbers: list[jax.Array], direction: list[jax.Array]) -> tuple[list[Number], None]:
        values, slopes = jax.jvp(
            lambda numbers: trace(structure, numbers, relaxation)[0][:count], (numbers,), (direction,)
        )
        return [*values, *slopes], None

    return Program.of(structure, jvp, [structure.size, structure.size], repr(relaxation))
