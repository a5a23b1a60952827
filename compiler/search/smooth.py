"""A program without its staircases, made from the exact one, so that descent need not wait for a second trace."""

import functools

import attrs

from infer.compiler.runtime.batched import Program
from infer.compiler.runtime.tape import Recorder, Tape


@functools.lru_cache(maxsize=64)
def smoothed(program: Program) -> Program:
    """As in `Rounding`, floor(x) becomes x, and ceil(x) becomes x, but 1 where x lies between 0.001 and 1."""
    tape = program.tape
    if not isinstance(tape, Tape):
        return program
    recorder = Recorder(tape.inputs)
    record, constant = recorder.record, recorder.constant
    slots = [*range(tape.inputs), *map(constant, tape.constants)]
    for opcode, operands in tape.instructions:
        first, *rest = (slots[operand] for operand in operands)
        if opcode == "ceil":
            slots.append(record("max", first, record("min", record("mul", first, constant(1e3)), constant(1))))
        else:
            slots.append(first if opcode == "floor" else record(opcode, first, *rest))
    return attrs.evolve(program, tape=recorder.finish([slots[slot] for slot in tape.outputs]))
