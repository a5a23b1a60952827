"""The coefficients that a fit may change, and the model's predictions and Jacobian as functions of them."""

from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.calibration.cases import Case
from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import Structure, paths, split
from infer.dsl.resolution.nodes import Node
from infer.dsl.schema import NumberField, fields_of

METRICS = ("tpot", "throughput", "ttft")

Array = NDArray[np.float64]
Owner = Callable[[Node], tuple[str, Node]]
"""From a chip or an engine to the name that its coefficients are fitted under, and the block that they start from."""


@attrs.frozen
class Coefficient:
    sort: str
    owner: str
    name: str
    start: float
    field: NumberField


@attrs.frozen(eq=False)
class Group:
    """The cases of one structure."""

    structure: Structure
    cases: NDArray[np.int64]
    numbers: Array
    slots: NDArray[np.int64]
    """For each number of each case: the coefficient that it is, or -1."""

    def at(self, values: Array) -> Array:
        return np.where(self.slots >= 0, values[self.slots], self.numbers)


@attrs.frozen(eq=False)
class Predictor:
    """The logarithms of `METRICS` for each case, as a function of the coefficients."""

    coefficients: tuple[Coefficient, ...]
    groups: tuple[Group, ...]
    count: int

    @classmethod
    def of(cls, cases: Sequence[Case], owner: Owner) -> "Predictor":
        known: dict[tuple[str, str, str], tuple[int, Coefficient]] = {}
        by_structure: dict[Structure, list[int]] = {}
        for index, case in enumerate(cases):
            by_structure.setdefault(split(case.node)[0], []).append(index)
        groups = []
        for structure, members in by_structure.items():
            slots = np.full((structure.size, len(members)), -1)
            for column, node in enumerate(cases[index].node for index in members):
                rows = {path: row for row, path in enumerate(paths(node))}
                for path, found in _coefficients(node, owner):
                    slots[rows[path], column] = known.setdefault(
                        (found.sort, found.owner, found.name), (len(known), found)
                    )[0]
            numbers = np.concatenate([Points(cases[index].node).numbers() for index in members], axis=1)
            groups.append(Group(structure, np.array(members), numbers, slots))
        return cls(tuple(found for _, found in known.values()), tuple(groups), len(cases))

    def predict(self, values: Array) -> tuple[Array, NDArray[np.bool_]]:
        """One row for each case, and whether each fits."""
        logs, fits = np.empty((self.count, len(METRICS))), np.empty(self.count, bool)
        for group in self.groups:
            program = evaluator(group.structure)
            rows = program(group.at(values))
            logs[group.cases] = np.log(rows[[program.metadata.metrics.index(name) for name in METRICS]]).T
            fits[group.cases] = (rows[program.metadata.excesses] <= 0).all(axis=0)
        return logs, fits & np.isfinite(logs).all(axis=1)

    def slopes(self, values: Array) -> Array:
        """d log(metric) / d log(coefficient), indexed by case, metric and coefficient."""
        slopes = np.zeros((self.count, len(METRICS), len(values)))
        for group in self.groups:
            program, numbers = evaluator(group.structure), group.at(values)
            wanted = [program.metadata.metrics.index(name) for name in METRICS]
            by = np.flatnonzero((group.slots >= 0).any(axis=1))
            rows, jacobian = program.jacobian(numbers, wanted, by.tolist())
            elasticities = jacobian * numbers[by] / rows[wanted][:, None]
            # Two pools may share a coefficient, so their slopes add.
            row, case = np.nonzero(group.slots[by] >= 0)
            np.add.at(
                slopes, (group.cases[case], slice(None), group.slots[by][row, case]), elasticities[:, row, case].T
            )
        return np.nan_to_num(slopes, posinf=0.0, neginf=0.0)


def owned_blocks(node: Node, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Node]]:
    """The chips and engines of its pools. A chip's own `engine` is only a default."""
    for name, content in node.fields.items():
        if isinstance(content, Node) and content.kind is not None:
            if content.kind.sort in ("chip", "engine"):
                yield ".".join((*path, name)), content
            elif content.kind.sort != "model":
                yield from owned_blocks(content, (*path, name))


def _coefficients(node: Node, owner: Owner) -> Iterator[tuple[str, Coefficient]]:
    for path, block in owned_blocks(node):
        assert block.kind is not None
        name, origin = owner(block)
        for field_name, field in fields_of(block.kind).items():
            start = origin.fields.get(field_name)
            if isinstance(field, NumberField) and field.fit and isinstance(start, float) and start > 0:
                yield f"{path}.{field_name}", Coefficient(block.kind.sort, name, field_name, start, field)
