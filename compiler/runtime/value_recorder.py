"""Shortens a tape of which only values are wanted, by the range that each slot can take at any inputs.

Formulas guard themselves for the general case: clip(x, 1, stages) is 1 where there is one stage, and max(0, 1 + x²)
needs no maximum. Rounding is monotonic, so the ends of a range, computed in floats, bound what floats compute.

It does not use bounds.py, whose rules work on arrays and follow NaN. They take 70 times as long for one product, and
this runs once for each of a tape's thousands of operations, before a search's first step.
"""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from infer.compiler.runtime.opcodes import OPCODES
from infer.compiler.runtime.tape import Recorder

Range: TypeAlias = tuple[float, float]
"""The least and the greatest value, other than NaN. False is 0 and true is 1."""

_ANY, _NOT_NEGATIVE = (-math.inf, math.inf), (0.0, math.inf)


def _product(x: Range, y: Range) -> Range:
    """Formulas are nearly all of positive numbers, so other signs are not followed. 0 * inf counts as 0."""
    if x[0] < 0 or y[0] < 0:
        return _ANY
    return x[0] and y[0] and x[0] * y[0], x[1] and y[1] and x[1] * y[1]


def _quotient(x: Range, y: Range) -> Range:
    """A divisor that can be zero can be -0.0."""
    return (x[0] / y[1], x[1] / y[0]) if x[0] >= 0 and y[0] > 0 else _ANY


def _rising(opcode: str) -> Callable[[Range], Range]:
    return lambda x: tuple(OPCODES[opcode].function(np.array(x)).tolist())


_RULES: Mapping[str, Callable[..., Range]] = {
    "add": lambda x, y: (x[0] + y[0], x[1] + y[1]),
    "sub": lambda x, y: (x[0] - y[1], x[1] - y[0]),
    "mul": _product,
    "div": _quotient,
    "neg": lambda x: (-x[1], -x[0]),
    "abs": lambda x: _NOT_NEGATIVE,
    "pow": lambda x, y: (1.0, 1.0) if x == (1, 1) else _NOT_NEGATIVE if x[0] > 0 else _ANY,
    "sqrt": lambda x: (math.sqrt(max(x[0], 0.0)), math.sqrt(max(x[1], 0.0))),
    **dict.fromkeys(("max", "or"), lambda x, y: (max(x[0], y[0]), max(x[1], y[1]))),
    **dict.fromkeys(("min", "and"), lambda x, y: (min(x[0], y[0]), min(x[1], y[1]))),
    "select_n": lambda _, x, y: (min(x[0], y[0]), max(x[1], y[1])),
    "gt": lambda x, y: (x[0] > y[1], x[1] > y[0]),
    "ge": lambda x, y: (x[0] >= y[1], x[1] >= y[0]),
    "lt": lambda x, y: (x[1] < y[0], x[0] < y[1]),
    "le": lambda x, y: (x[1] <= y[0], x[0] <= y[1]),
    **dict.fromkeys(("eq", "ne", "not"), lambda *_: (False, True)),
    **{name: _rising(name) for name in ("exp", "expm1", "log", "log1p", "tanh", "ceil", "floor", "to_float")},
}


class ValueRecorder(Recorder):
    """It gives the values of a `Recorder`'s tape, where those are not NaN on the way, but not its derivatives.

    So it also drops what is there only for a derivative, such as the Newton step of length zero in `solve`.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs)
        self._ranges = dict.fromkeys(range(inputs), _ANY)

    def _range(self, slot: int) -> Range:
        """Of a slot that has none yet, which is a constant. Most constants are folded before theirs is wanted."""
        value = self.constants[slot]
        self._ranges[slot] = _ANY if math.isnan(value) else (value, value)
        return self._ranges[slot]

    def _folded(self, opcode: str, operands: tuple[int, ...]) -> int | None:
        if (slot := Recorder._folded(self, opcode, operands)) is not None:
            return slot
        first, last = operands[0], operands[-1]
        if opcode == "stop_gradient":
            return first
        if opcode == "sub" and first == last:
            return self.constant(0.0)
        ranges = [self._ranges.get(slot) or self._range(slot) for slot in operands]
        if opcode in ("max", "min") and (ranges[0][1] <= ranges[1][0] or ranges[1][1] <= ranges[0][0]):
            return last if (ranges[0][1] <= ranges[1][0]) == (opcode == "max") else first
        low, high = _RULES[opcode](*ranges) if opcode in _RULES else _ANY
        if low == high:
            return self.constant(low)
        low = max(0.0, low) if opcode == "mul" and first == last else low
        self._ranges[len(self._entries)] = (low, high) if low < high else _ANY  # An end may be NaN.
        return None
