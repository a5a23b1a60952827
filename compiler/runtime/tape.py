"""A traced function as a straight list of scalar operations, which NumPy runs and differentiates with no compiler.

Each value is one number, or an array with an entry for each point. So what no sweep touches is computed only once.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

from infer.compiler.runtime.opcodes import OPCODES

Instruction: TypeAlias = tuple[str, tuple[int, ...]]
"""An opcode, and the slots of its operands."""

_COMMUTATIVE = frozenset(("add", "mul", "max", "min", "eq", "ne", "and", "or"))
_IDENTITIES = {"add": 0.0, "sub": 0.0, "mul": 1.0, "div": 1.0, "pow": 1.0}
_ON_ARRAYS = {name: opcode.function for name, opcode in OPCODES.items()}
_ON_SCALARS: Mapping[str, Callable[..., Any]] = _ON_ARRAYS | {
    "max": lambda a, b: a if a > b or a != a else b,
    "min": lambda a, b: a if a < b or a != a else b,
}
"""NumPy takes ten times as long over these as over a sum. A NaN passes, as it does there."""


@attrs.frozen(eq=False, slots=False)
class Tape:
    """Its slots hold the inputs, then the constants, then the result of each instruction."""

    inputs: int
    constants: tuple[float, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    def run(self, inputs: Sequence[Any], functions: Mapping[str, Callable[..., Any]] | None = None) -> list[Any]:
        """Its outputs. `functions` stands in for NumPy's, by opcode."""
        values = self._values(inputs, functions)
        return [values[slot] for slot in self.outputs]

    def run_on_arrays(self, inputs: Sequence[Any]) -> list[Any]:
        """As `run`, but each array is dropped after its last use, so that the rest stay in the processor's cache."""
        values = [*inputs, *self._array_constants, *[None] * len(self.instructions)]
        steps, outputs = self._with_registers
        with np.errstate(all="ignore"):
            for function, target, first, second, third in steps:
                if second < 0:
                    values[target] = function(values[first])
                elif third < 0:
                    values[target] = function(values[first], values[second])
                else:
                    values[target] = function(values[first], values[second], values[third])
        return [values[slot] for slot in outputs]

    def jacobian(
        self, inputs: Sequence[Any], count: int, of: Sequence[int], by: Sequence[int]
    ) -> tuple[list[Any], NDArray[np.float64]]:
        """All outputs, and by reverse mode the derivatives `of` some `by` some inputs, at each of `count` points."""
        values, first = self._values(inputs), self.inputs + len(self.constants)
        is_active = self._active(frozenset(by))
        adjoints: list[Any] = [None] * len(values)

        def add(slot: int, adjoint: Any) -> None:
            adjoints[slot] = adjoint if adjoints[slot] is None else adjoints[slot] + adjoint

        for output, seed in zip(of, np.eye(len(of))[:, :, None], strict=True):
            add(self.outputs[output], seed)
        with np.errstate(all="ignore"):
            for slot in range(len(values) - 1, first - 1, -1):
                adjoint, adjoints[slot] = adjoints[slot], None
                if adjoint is None or not is_active[slot]:
                    continue
                opcode, operands = self.instructions[slot - first]
                arguments = [values[operand] for operand in operands]
                for operand, partial in zip(operands, OPCODES[opcode].partials, strict=True):
                    if partial is not None and is_active[operand]:
                        factor = partial(values[slot], *arguments) if callable(partial) else partial
                        if opcode == "select_n":  # Not a product, since 0 * NaN would leak from the other branch.
                            add(operand, np.where(factor, adjoint, 0.0))
                        else:
                            add(operand, adjoint if type(factor) is float and factor == 1 else adjoint * factor)
        jacobian = np.zeros((len(of), len(by), count))
        for column, slot in enumerate(by):
            jacobian[:, column] = 0.0 if adjoints[slot] is None else adjoints[slot]
        return [values[slot] for slot in self.outputs], jacobian

    def specialized(
        self, fixed: Mapping[int, float], kind: "type[Recorder]", outputs: Sequence[int] | None = None
    ) -> "Tape":
        """Recorded again with some inputs at fixed values, and without all that these make constant or unused."""
        recorder = kind(self.inputs)
        inputs = [recorder.constant(fixed[slot]) if slot in fixed else slot for slot in range(self.inputs)]
        with np.errstate(all="ignore"):
            found = recorder.replay(self, inputs)
        return recorder.finish(found if outputs is None else [found[output] for output in outputs])

    @functools.cached_property
    def _constants(self) -> list[np.float64]:
        """Python's own floats would raise on a division by zero."""
        return list(np.array(self.constants, float))

    @functools.cached_property
    def _array_constants(self) -> list[NDArray[np.float64]]:
        """NumPy would otherwise make an array of a scalar operand in each call, which takes a third of a short one."""
        return list(map(np.asarray, self._constants))

    def _values(self, inputs: Sequence[Any], functions: Mapping[str, Callable[..., Any]] | None = None) -> list[Any]:
        values = [*inputs, *(self._constants if functions is None else self.constants)]
        functions = functions or (_ON_SCALARS if all(type(each) is np.float64 for each in inputs) else _ON_ARRAYS)
        with np.errstate(all="ignore"):
            for opcode, operands in self.instructions:
                if len(operands) == 2:  # Most are, and unpacking them takes longer than a scalar's arithmetic.
                    values.append(functions[opcode](values[operands[0]], values[operands[1]]))
                else:
                    values.append(functions[opcode](*map(values.__getitem__, operands)))
        return values

    @functools.cached_property
    def _with_registers(self) -> tuple[list[tuple[Any, ...]], list[int]]:
        """Linear-scan register allocation, from the end: a result takes a slot from its last use back to its making."""
        first = self.inputs + len(self.constants)
        free, held, steps = list(range(first + len(self.instructions) - 1, first - 1, -1)), dict[int, int](), []

        def register(slot: int) -> int:
            if slot >= first and slot not in held:
                held[slot] = free.pop()
            return held.get(slot, slot)

        outputs = list(map(register, self.outputs))
        for slot, (opcode, operands) in reversed(list(enumerate(self.instructions, first))):
            free.append(target := held.pop(slot))
            steps.append((OPCODES[opcode].function, target, *map(register, operands), -1, -1)[:5])
        return steps[::-1], outputs

    @functools.cached_property
    def _active(self) -> Callable[[frozenset[int]], list[bool]]:
        """For each slot, whether it has a derivative by any of some inputs."""

        @functools.lru_cache(maxsize=8)
        def active(by: frozenset[int]) -> list[bool]:
            found = [slot in by for slot in range(self.inputs + len(self.constants))]
            for opcode, operands in self.instructions:
                found.append(bool(OPCODES[opcode].partials) and any(map(found.__getitem__, operands)))
            return found

        return active


class Recorder:
    """Builds a tape. It folds constants and records nothing twice, but never rounds differently for that.

    It takes 0 * x and 0 / x for 0, which drops the formulas of whatever a deployment does not use. So a tape differs
    from JAX only at a point where JAX computes a NaN on the way. Callers silence NumPy's warnings.
    """

    def __init__(self, inputs: int) -> None:
        self._inputs = inputs
        self._entries: list[Instruction | None] = [None] * inputs
        self._slots: dict[Instruction | float, int] = {}
        self.constants: dict[int, float] = {}

    def constant(self, value: float) -> int:
        slot = self._slots.setdefault(value := float(value), len(self._entries))
        if slot == len(self._entries):
            self._entries.append(None)
            self.constants[slot] = value
        return slot

    def replay(self, tape: Tape, inputs: Sequence[int]) -> list[int]:
        """Records another tape's instructions on these slots, and gives the slots of its outputs."""
        slots, record = [*inputs, *map(self.constant, tape.constants)], self.record
        for opcode, operands in tape.instructions:
            if len(operands) == 2:
                slots.append(record(opcode, (slots[operands[0]], slots[operands[1]])))
            else:
                slots.append(record(opcode, tuple(map(slots.__getitem__, operands))))
        return [slots[slot] for slot in tape.outputs]

    def record(self, opcode: str, operands: tuple[int, ...]) -> int:
        if opcode in _COMMUTATIVE and operands[0] > operands[1]:
            operands = operands[::-1]
        instruction = opcode, operands
        if (slot := self._slots.get(instruction)) is None:
            if (slot := self._folded(opcode, operands)) is None:
                slot = len(self._entries)
                self._entries.append(instruction)
            self._slots[instruction] = slot
        return slot

    def finish(self, outputs: Sequence[int]) -> Tape:
        """Without what the outputs do not need."""
        needed, kept = set(outputs), dict[int, Instruction]()
        for slot in range(len(self._entries) - 1, -1, -1):
            if slot in needed and (entry := self._entries[slot]):
                needed.update(entry[1])
                kept[slot] = entry
        constants = [slot for slot in self.constants if slot in needed]
        moved = dict(zip([*range(self._inputs), *constants, *reversed(kept)], itertools.count()))
        instructions = [
            (opcode, (moved[old[0]], moved[old[1]]) if len(old) == 2 else tuple(map(moved.__getitem__, old)))
            for opcode, old in reversed(kept.values())
        ]
        values = tuple(self.constants[slot] for slot in constants)
        return Tape(self._inputs, values, tuple(instructions), tuple(moved[slot] for slot in outputs))

    def _folded(self, opcode: str, operands: tuple[int, ...]) -> int | None:
        """The slot that already holds the result, if any does."""
        first, last = self.constants.get(operands[0]), self.constants.get(operands[-1])
        if opcode == "select_n":
            _, no, yes = operands
            return no if first == 0 or no == yes else None if first is None else yes
        if first is None and last is None:
            return operands[0] if opcode in ("max", "min") and operands[0] == operands[1] else None
        if first is not None and last is not None:
            function, first = _ON_SCALARS[opcode], np.float64(first)
            return self.constant(function(first, last) if len(operands) == 2 else function(first))
        if opcode in ("mul", "div") and (first == 0 or (opcode == "mul" and last == 0)):
            return self.constant(0.0)
        identity = _IDENTITIES.get(opcode, math.nan)
        return (
            operands[0] if last == identity else operands[1] if first == identity and opcode in _COMMUTATIVE else None
        )
