"""The model's predictions for measured runs, and their Jacobian, as functions of the coefficients."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.calibration.cases import Case
from infer.compiler.calibration.coefficients import Coefficient, Owner, of_block, of_setups, owned_blocks
from infer.compiler.calibration.earlier import holding_earlier
from infer.compiler.intervals.coverage import is_open
from infer.compiler.intervals.setups import own_pools_of
from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import Structure, paths, split
from infer.dsl.resolution.nodes import Node

if TYPE_CHECKING:
    from scipy.sparse import csr_array

METRICS = ("tpot", "throughput", "ttft", "ttft_p99", "tpot_p99", "drawn_energy")
COLUMNS = (*METRICS, "offered")
"""`offered` is the throughput of an open load. That is its rate, so it tells nothing of a coefficient."""

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int64]


@attrs.frozen(eq=False)
class Group:
    """The cases of one structure."""

    structure: Structure
    cases: Indices
    numbers: Array
    """With every coefficient at its start."""
    links: Indices
    """Three rows: a number, a case of this group, and a coefficient that scales that number there."""
    slowdowns: list[int]
    """The numbers that are an engine's `slowdown`."""

    def at(self, moves: Array, folds: Indices | None = None) -> Array:
        row, column, coefficient = self.links
        own = moves[coefficient] if folds is None else moves[folds[self.cases[column]], coefficient]
        flat = np.bincount(row * len(self.cases) + column, own, self.numbers.size)
        return self.numbers * np.exp(flat.reshape(self.numbers.shape))

    def logs(self, numbers: Array) -> Array:
        """By point and column, the logarithm of the prediction: infinite where it does not fit."""
        program, logs = evaluator(self.structure), np.full((numbers.shape[1], len(COLUMNS)), np.nan)
        rows = program(numbers)
        fits = (rows[program.metadata.excesses] <= 0).all(axis=0)
        for column, row in self.outputs(range(len(COLUMNS))).items():
            logs[:, column] = np.where(fits, np.log(np.where(rows[row] > 0, rows[row], np.nan)), np.inf)
        return logs

    def outputs(self, columns: Sequence[int]) -> dict[int, int]:
        """The program's row for each of those columns that it gives."""
        given = evaluator(self.structure).metadata.metrics
        names = {column: COLUMNS[column].replace("offered", "throughput") for column in columns}
        return {column: given.index(name) for column, name in names.items() if name in given}


@attrs.frozen(eq=False)
class Predictor:
    """Its arguments are `moves`: for each coefficient, the logarithm of its value over its start."""

    coefficients: tuple[Coefficient, ...]
    groups: tuple[Group, ...]
    measured: Array
    """Logarithms, by case and column. NaN where nothing was measured."""

    @classmethod
    def of(cls, cases: Sequence[Case], owner: Owner, is_shipped: Callable[[Node], bool] | None) -> "Predictor":
        """With `is_shipped` it is a user's fit: it leaves the catalogue's fitted engines alone, and fits setups."""
        known: dict[Coefficient, int] = {}

        @functools.cache
        def of(block: Node) -> list[tuple[str, int, float]]:
            """Each coefficient's name and index, and the factor that takes the block's number to its start."""
            is_settled = is_shipped is not None and block.at("evidence") is not None
            if is_settled and is_shipped and is_shipped(block):
                return []
            found = of_block(block, owner, is_settled)
            return [(c.name, known.setdefault(c, len(known)), c.start / _number(block, c.name)) for c in found]

        def links(node: Node) -> Iterator[tuple[str, int, float]]:
            for path, block in owned_blocks(node):
                yield from ((f"{path}.{name}", index, reset) for name, index, reset in of(block))
            for prefix, chip, engine in own_pools_of(node) if is_shipped else ():
                for found in of_setups(node, chip, engine):
                    yield f"{prefix}engine.{found.name}", known.setdefault(found, len(known)), 1.0

        by_structure: dict[Structure, list[int]] = {}
        for index, case in enumerate(cases):
            by_structure.setdefault(split(case.node)[0], []).append(index)
        groups = [_group([cases[index].node for index in own], own, links) for own in by_structure.values()]
        coefficients = holding_earlier(known, cases) if is_shipped else tuple(known)
        return cls(coefficients, tuple(groups), np.log([_measured(case) for case in cases]))

    def errors(self, moves: Array, folds: Indices | None = None, slowdown: float = 1.0) -> Array:
        """Logarithms of prediction over measurement: NaN where either is missing, infinite where it does not fit.

        With `folds`, `moves` has a row for each fold, and each case takes that of its own.
        """
        logs = np.full(self.measured.shape, np.nan)
        for group in self.groups:
            numbers = group.at(moves, folds)
            numbers[group.slowdowns] *= slowdown
            logs[group.cases] = group.logs(numbers)
        errors: Array = logs - self.measured
        return errors

    def errors_at_each(self, moves: Array) -> Array:
        """The `errors` for each row of `moves`. A program takes them all at once, which is far faster."""
        logs = np.full((len(moves), *self.measured.shape), np.nan)
        for group in self.groups if len(moves) else ():
            found = group.logs(np.hstack([group.at(own) for own in moves]))
            logs[:, group.cases] = found.reshape(len(moves), len(group.cases), -1)
        errors: Array = logs - self.measured
        return errors

    def slopes(self, moves: Array) -> "csr_array":
        """d error / d move, with a row for each entry of the flattened errors."""
        from scipy.sparse import coo_array

        entries = [(np.empty(0), np.empty(0, int), np.empty(0, int))]
        for group in self.groups:
            is_measured = ~np.isnan(self.measured[group.cases, : len(METRICS)])
            wanted, numbers = group.outputs(np.flatnonzero(is_measured.any(axis=0)).tolist()), group.at(moves)
            row, case, coefficient = group.links
            by, position = np.unique(row, return_inverse=True)
            results, jacobian = evaluator(group.structure).jacobian(numbers, list(wanted.values()), by.tolist())
            for slopes, (column, output) in zip(jacobian, wanted.items(), strict=True):
                with np.errstate(all="ignore"):
                    elasticities = slopes[position, case] * numbers[row, case] / results[output, case]
                kept = is_measured[case, column] & np.isfinite(elasticities) & (elasticities != 0)
                entries.append((elasticities[kept], group.cases[case[kept]] * len(COLUMNS) + column, coefficient[kept]))
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        # Two pools may share a coefficient, and entries in one place add.
        return coo_array((values, tuple(places)), shape=(self.measured.size, len(self.coefficients))).tocsr()


def _group(nodes: list[Node], cases: list[int], links: Callable[[Node], Iterator[tuple[str, int, float]]]) -> Group:
    rows = {path: row for row, path in enumerate(paths(nodes[0]))}
    numbers = np.hstack([Points(node).numbers() for node in nodes])
    found = [(rows[path], column, *link) for column, node in enumerate(nodes) for path, *link in links(node)]
    *places, resets = np.array(found).reshape(-1, 4).T
    row, column, _ = indices = np.array(places, int)
    np.multiply.at(numbers, (row, column), resets)
    slowdowns = [rows[f"{prefix}engine.slowdown"] for prefix, _, _ in own_pools_of(nodes[0])]
    return Group(split(nodes[0])[0], np.array(cases), numbers, indices, slowdowns)


def _measured(case: Case) -> list[float]:
    renamed = {"throughput": "offered"} if is_open(case.node) else {}
    measured = {"offered": case.run.offered or np.nan}
    measured |= {renamed.get(name, name): value for name, value in case.run.measured.items()}
    return [measured.get(name, np.nan) for name in COLUMNS]


def _number(block: Node, name: str) -> float:
    found = block.fields[name]
    assert isinstance(found, float)
    return found
