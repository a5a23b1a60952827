"""A program without its staircases, made from the exact one, so that descent need not wait for a second trace."""

import functools

import attrs

from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.tape import Recorder


@functools.lru_cache(maxsize=64)
def smoothed(program: Program) -> Program:
    return attrs.evolve(program, tape=program.tape.specialized({}, _Smoother))


class _Smoother(Recorder):
    """As in `Rounding`, floor(x) becomes x, and ceil(x) becomes x, but 1 where x lies between 0.001 and 1."""

    def record(self, opcode: str, operands: tuple[int, ...]) -> int:
        record, constant, value = super().record, self.constant, operands[0]
        if opcode == "ceil":
            return record("max", (value, record("min", (record("mul", (value, constant(1e3))), constant(1)))))
        return value if opcode == "floor" else record(opcode, operands)
