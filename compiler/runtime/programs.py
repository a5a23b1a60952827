"""The programs of a structure of deployment: its metrics and limits, and their gradients."""

import functools
from collections.abc import Iterable

import attrs

from infer.compiler.ir.limits import Limit
from infer.compiler.ir.numbers import Number, Rounding
from infer.compiler.lowering.replica import Replica
from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.structure import Structure, build
from infer.compiler.serving.deployment import Deployment
from infer.compiler.serving.outcome import Outcome


@attrs.frozen
class Rule:
    """What is fixed about a `Limit`."""

    message: str
    figures: tuple[str, ...]
    smooth: bool


@attrs.frozen
class Outputs:
    """The rows of a program's result: the metrics, the limits' excesses, their figures, and each pool's memory."""

    metrics: tuple[str, ...]
    rules: tuple[Rule, ...]
    ledger: tuple[str, ...] = ()
    """The figures of a pool's memory. Only exports read them, which would otherwise trace the whole policy again."""

    @property
    def excesses(self) -> slice:
        return slice(len(self.metrics), len(self.metrics) + len(self.rules))

    @property
    def ledgers(self) -> slice:
        return slice(self.excesses.stop + sum(len(rule.figures) for rule in self.rules), None)

    def figures(self, rule: int) -> slice:
        start = self.excesses.stop + sum(len(earlier.figures) for earlier in self.rules[:rule])
        return slice(start, start + len(self.rules[rule].figures))


def deployment_of(structure: Structure, numbers: Iterable[Number], relaxation: float = 0.0) -> Deployment:
    deployment: Deployment = build(structure, iter(numbers), Rounding(relaxation))
    return deployment


def trace(structure: Structure, numbers: Iterable[Number], relaxation: float = 0.0) -> tuple[list[Number], Outputs]:
    """The formulas of a structure, for one point."""
    deployment = deployment_of(structure, numbers, relaxation)
    outcome = deployment.outcome()
    limits, service = outcome.limits, outcome.service
    rows = [*outcome.metrics.values(), *(limit.excess for limit in limits)]
    rows += [figure for limit in limits for figure in _figures(limit, outcome)]
    rules = tuple(Rule(limit.message, tuple(limit.figures), limit.smooth) for limit in limits)
    pools = [_ledger(service.replica, service.step.context)]
    pools += [_ledger(service.prefiller, deployment.workload.input)] if service.prefiller else []
    rows += [figure for pool in pools for figure in pool.values()]
    return rows, Outputs(tuple(outcome.metrics), rules, tuple(pools[0]))


def _figures(limit: Limit, outcome: Outcome) -> list[Number]:
    """A policy's rates count calls to the model, and a technique may make several of them for one of the user's."""
    service = outcome.service
    if outcome["request_rate"] is service.request_rate or all(own.message != limit.message for own in service.limits):
        return list(limit.figures.values())
    share = outcome["request_rate"] / service.request_rate
    return [value * share if f"{{{name}:req/s}}" in limit.message else value for name, value in limit.figures.items()]


def _ledger(replica: Replica, length: Number) -> dict[str, Number]:
    pool, memory = replica.pool, replica.memory
    return {
        "capacity": pool.chip.memory[0].capacity,
        "usable": memory.usable,
        "weights": memory.weight_bytes,
        "workspace": memory.workspace,
        "state": pool.cache_bytes(0.0),
        "length": length,
        "sequences": replica.room_for(length) / pool.shard.attention_data,
    }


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
