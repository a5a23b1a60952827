"""The numbers of a deployment that someone could change, each with the fields that follow from it."""

import contextlib
from collections.abc import Iterator

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from infer.compiler.ir.evidence import Evidence
from infer.compiler.ir.formats import Format
from infer.compiler.ir.model import Model
from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.structure import split
from infer.dsl.diagnostics import SpecError
from infer.dsl.document import Document
from infer.dsl.fields import NumberField
from infer.dsl.resolution.nodes import Node
from infer.dsl.resolution.points import Point
from infer.dsl.schema import fields_of
from infer.dsl.terms import Apply, Input, evaluate, inputs_of

_STEP = 1e-6


@attrs.frozen(eq=False)
class Knob:
    name: str
    """A field's path, or a `let`."""
    value: float
    unit: str
    is_fitted: bool
    node: Node
    """The deployment with this number as its one input."""

    @property
    def is_whole(self) -> bool:
        """A speed or a size is no count, although an engine's default chunk may depend on it."""
        is_count = self.unit in ("", "tok") and self.value.is_integer()
        return is_count and any(condition.wants_whole for condition in self.node.conditions)

    @property
    def reach(self) -> frozenset[int]:
        """The positions of the deployment's numbers that follow it."""
        return frozenset(row for row, term in enumerate(split(self.node)[1]) if inputs_of(term))

    def at(self, values: ArrayLike) -> Points:
        column = np.asarray(values, float)
        return Points(self.node, {self.name: column}, len(column))

    def direction(self) -> NDArray[np.float64]:
        """How fast each of the deployment's numbers moves with the logarithm of this one."""

        def slope(term: Apply) -> float:
            """The spec's own arithmetic is differenced, which needs no JAX."""
            below, above = 1.0 * evaluate(term, {self.name: self.value * np.exp([-_STEP, _STEP])})
            return float(above - below) / (2 * _STEP)

        terms = split(self.node)[1]
        return np.array([slope(t) if isinstance(t, Apply) else self.value * isinstance(t, Input) for t in terms])


def knobs_of(document: Document, point: Point) -> list[Knob]:
    knobs = []
    for name, value, unit, is_fitted in (*_fields(document.node(point)), *_lets(document, point)):
        with contextlib.suppress(SpecError):  # A `let` may stand where only a constant can.
            knobs.append(Knob(name, value, unit, is_fitted, document.node(document.with_inputs(point, [name]))))
    # Setting a field can unset a rival, as `workload.cached` does `workload.turns`. That is another deployment.
    structure = split(document.node(point))[0]
    return [knob for knob in knobs if knob.reach and split(knob.node)[0] == structure]


def _fields(node: Node, path: str = "") -> Iterator[tuple[str, float, str, bool]]:
    """Each numeric field's path, value and unit, and whether it is fitted. Models and formats are not knobs."""
    declared = fields_of(node.kind) if node.kind else {}
    for name, content in node.fields.items():
        field = declared.get(name)
        if isinstance(content, Node) and content.kind not in (Model, Format, Evidence):
            yield from _fields(content, f"{path}{name}.")
        elif isinstance(field, NumberField) and isinstance(content, float):
            yield path + name, content, field.unit, field.fit is not None


def _lets(document: Document, point: Point) -> Iterator[tuple[str, float, str, bool]]:
    resolver = point.resolver(document.resolver)
    for declaration in document.scope.names.values():
        with contextlib.suppress(SpecError):  # One that names a tier or a choice has no value of its own.
            if declaration.sort == "let" and (value := resolver.let(declaration)).type == "number":
                yield declaration.name, float(evaluate(value.in_json(), {})), value.unit, False
