"""Records a jaxpr on a tape: arrays become their elements, loops are unrolled, and both sides of a branch run.

An array here holds the slots of its elements, so that NumPy itself can slice, stack and broadcast it.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from infer.compiler.runtime.opcodes import OPCODES
from infer.compiler.runtime.tape import Recorder, Tape

Slots = NDArray[np.int64]

MAX_ELEMENTS = 4_000_000
"""A larger program is left to XLA, which keeps its arrays and loops."""

_SYNONYMS = {"add_any": "add"}
_REDUCTIONS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or"}
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "closed_call": "call_jaxpr"}


class UnsupportedError(Exception):
    """The jaxpr has something that a tape cannot hold."""


def _broadcast(slots: Slots, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Slots:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(slots, new), shape)


def _slice(slots: Slots, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return slots[tuple(map(slice, start_indices, limit_indices, strides or itertools.repeat(1)))]


_REARRANGEMENTS: Mapping[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *slots, dimension: np.concatenate(slots, dimension),
    "copy": lambda slots: slots,
    "reshape": lambda slots, new_sizes, dimensions, **_: slots.transpose(dimensions or range(slots.ndim)).reshape(
        new_sizes
    ),
    "rev": lambda slots, dimensions: np.flip(slots, dimensions),
    "slice": _slice,
    "split": lambda slots, sizes, axis: np.split(slots, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda slots, dimensions: slots.squeeze(tuple(dimensions)),
    "stack": lambda *slots, axis: np.stack(slots, axis),
    "transpose": lambda slots, permutation: slots.transpose(permutation),
    "unstack": lambda slots, axis: list(np.moveaxis(slots, axis, 0)),
}


def unrolled(closed: Any) -> Tape:
    """Its inputs and outputs are the elements of the jaxpr's arguments and results, in order."""
    unroller = _Unroller(Recorder(count := sum(aval.size for aval in closed.in_avals)))
    with np.errstate(all="ignore"):
        outputs = unroller.call(closed, _shaped(range(count), closed.in_avals))
    return unroller.recorder.finish(_flattened(outputs))


def _flattened(arrays: Sequence[Any]) -> list[int]:
    return [int(slot) for slots in arrays for slot in (slots.flat if isinstance(slots, np.ndarray) else [slots])]


def _shaped(slots: Iterable[int], avals: Sequence[Any]) -> list[Any]:
    rest = iter(slots)
    return [np.fromiter(rest, int, aval.size).reshape(aval.shape) if aval.shape else next(rest) for aval in avals]


def _sorting_network(size: int) -> Iterator[tuple[Slots, Slots]]:
    """Batcher's odd-even merge sort: in each round, the lower and the upper positions of the pairs to put in order."""
    for level in range((size - 1).bit_length()):
        run = 1 << level
        for gap in (run >> halved for halved in range(level + 1)):
            lower = np.arange(size - gap)
            is_in_one_merge = lower // (2 * run) == (lower + gap) // (2 * run)
            lower = lower[is_in_one_merge & ((lower // gap % 2 == 0) == (gap == run))]
            yield lower, lower + gap


class _Unroller:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self._elements = recorder, 0

    def call(self, closed: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        known = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(self._constant, closed.consts), *arguments], strict=True)
        )

        def read(atom: Any) -> Any:
            return self._constant(atom.val) if hasattr(atom, "val") else known[atom]

        for equation in jaxpr.eqns:
            found = self._apply(equation, [read(atom) for atom in equation.invars])
            known.update(zip(equation.outvars, found if equation.primitive.multiple_results else [found], strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, operands: list[Any]) -> Any:
        name, params = _SYNONYMS.get(equation.primitive.name, equation.primitive.name), equation.params
        if name == "select_n":
            return self._select(operands[0], operands[1:])
        if name in OPCODES and self._is_exact(name, equation):
            return self._each(name, *operands)
        if name in _REARRANGEMENTS:
            return _REARRANGEMENTS[name](*map(np.asarray, operands), **params)
        if name in _CALLS:
            return self.call(params[_CALLS[name]], operands)
        if name.startswith("reduce_") and (opcode := _REDUCTIONS.get(name.removeprefix("reduce_"))):
            parts = np.moveaxis(operands[0], params["axes"], range(len(params["axes"])))
            if parts.size:
                return functools.reduce(
                    functools.partial(self._each, opcode), parts.reshape(-1, *equation.outvars[0].aval.shape)
                )
        if rule := getattr(self, f"_on_{name}", None):
            return rule(equation, *operands)
        raise UnsupportedError(name)

    def _is_exact(self, name: str, equation: Any) -> bool:
        """A tape has only floats and booleans, and rounds halves to even."""
        if name in ("div", "and", "or", "not"):
            return bool(equation.outvars[0].aval.dtype.kind in "fb")
        return name != "round" or equation.params["rounding_method"].name == "TO_NEAREST_EVEN"

    def _constant(self, value: Any) -> Any:
        if isinstance(value, float):
            return self.recorder.constant(value)
        values = np.asarray(value, float)
        return (
            np.reshape([*map(self.recorder.constant, values.flat)], values.shape)
            if values.ndim
            else self.recorder.constant(float(values))
        )

    def _each(self, opcode: str, *operands: Any) -> Any:
        record = self.recorder.record
        if np.ndarray not in map(type, operands):
            return record(opcode, tuple(map(int, operands)))
        self._count(np.broadcast(*operands).size)
        slots = np.asarray(np.frompyfunc(lambda *own: record(opcode, own), len(operands), 1)(*operands), int)
        return slots if slots.ndim else int(slots)

    def _count(self, elements: int) -> None:
        self._elements += elements
        if self._elements > MAX_ELEMENTS:
            raise UnsupportedError("too many operations")

    def _select(self, which: Any, cases: Sequence[Any]) -> Any:
        chosen = cases[0]
        for index, case in enumerate(cases[1:], 1):
            is_it = which if len(cases) == 2 else self._each("eq", which, self._constant(index))
            chosen = self._each("select_n", is_it, chosen, case)
        return chosen

    def _on_convert_element_type(self, equation: Any, slots: Any) -> Any:
        old, new = equation.invars[0].aval.dtype, equation.outvars[0].aval.dtype
        if old.kind == "b":
            return slots if new.kind == "b" else self._each("to_float", slots)
        if new.kind == "b":
            return self._each("ne", slots, self._constant(0.0))
        return self._each("trunc", slots) if old.kind == "f" and new.kind != "f" else slots

    def _on_integer_pow(self, equation: Any, slots: Any) -> Any:
        """By squaring, as XLA does."""
        exponent, product = equation.params["y"], self._constant(np.ones(np.shape(slots)))
        for bit in bin(abs(exponent))[:1:-1]:
            product = self._each("mul", product, slots) if bit == "1" else product
            slots = self._each("mul", slots, slots)
        return product if exponent >= 0 else self._each("div", self._constant(1.0), product)

    def _on_square(self, equation: Any, slots: Any) -> Any:
        return self._each("mul", slots, slots)

    def _on_log2(self, equation: Any, slots: Any) -> Any:
        """JAX 0.12 has this primitive, and earlier releases trace the quotient."""
        return self._each("div", self._each("log", slots), self._constant(np.log(2)))

    def _on_exp2(self, equation: Any, slots: Any) -> Any:
        return self._each("pow", self._constant(2.0), slots)

    def _on_one_minus_square(self, equation: Any, slots: Any) -> Any:
        return self._each("sub", self._constant(1.0), self._each("mul", slots, slots))

    def _on_logistic(self, equation: Any, slots: Any) -> Any:
        """(1 + tanh(x / 2)) / 2, which overflows nowhere."""
        half = self._constant(0.5)
        return self._each("add", half, self._each("mul", half, self._each("tanh", self._each("mul", half, slots))))

    def _on_custom_jvp_call(self, equation: Any, *operands: Any) -> list[Any]:
        """JAX 0.12 computes the normal distribution from a float's bits, and earlier releases from `erfc`."""
        if equation.params["call_jaxpr"].jaxpr.debug_info.func_name != "_ndtr":
            raise UnsupportedError("a derivative of the plugin's own")
        scaled = self._each("mul", self._constant(-np.sqrt(0.5)), *operands)
        return [self._each("mul", self._constant(0.5), self._each("erfc", scaled))]

    def _on_iota(self, equation: Any) -> Any:
        return self._constant(np.indices(equation.params["shape"])[equation.params["dimension"]])

    def _on_cumsum(self, equation: Any, slots: Any) -> Any:
        axis, order = equation.params["axis"], -1 if equation.params["reverse"] else 1
        sums = itertools.accumulate(np.moveaxis(slots, axis, 0)[::order], functools.partial(self._each, "add"))
        return np.stack(list(sums)[::order], axis)

    def _on_argmax(self, equation: Any, slots: Any) -> Any:
        best, *others = np.moveaxis(slots, equation.params["axes"][0], 0)
        position = self._constant(np.zeros(np.shape(best)))
        for index, other in enumerate(others, 1):
            position = self._each("select_n", self._each("gt", other, best), position, self._constant(index))
            best = self._each("max", best, other)
        return position

    def _on_sort(self, equation: Any, *operands: Any) -> list[Any]:
        """Of vectors, by the first. A network does not keep equal keys in their order."""
        if equation.params["is_stable"] or equation.params["num_keys"] != 1 or np.ndim(operands[0]) != 1:
            raise UnsupportedError("sort")
        rows = np.stack(operands)
        for lower, upper in _sorting_network(rows.shape[1]):
            first, second = rows[:, lower], rows[:, upper]
            swaps = self._each("gt", first[0], second[0])
            rows[:, lower], rows[:, upper] = self._select(swaps, (first, second)), self._select(swaps, (second, first))
        return list(rows)

    def _on_cond(self, equation: Any, which: Any, *operands: Any) -> list[Any]:
        branches = [self.call(branch, operands) for branch in equation.params["branches"]]
        return [self._select(which, cases) for cases in zip(*branches, strict=True)]

    def _on_scan(self, equation: Any, *operands: Any) -> list[Any]:
        """What is scanned over, or stacked, has an axis more outside the body than in it."""
        if not equation.params["length"]:
            raise UnsupportedError("a loop of no rounds")
        body, order = equation.params["jaxpr"], -1 if equation.params["reverse"] else 1
        whole = sum(np.ndim(outer) == inner.ndim for outer, inner in zip(operands, body.in_avals, strict=True))
        carried = sum(
            outer.aval.ndim == inner.ndim for outer, inner in zip(equation.outvars, body.out_avals, strict=True)
        )
        fixed, carry, rounds = operands[: whole - carried], list(operands[whole - carried : whole]), []
        tape = unrolled(body)  # Once: replaying a tape is several times as fast as reading a jaxpr.
        self._count(equation.params["length"] * max(len(tape.instructions), 1))
        for index in range(equation.params["length"])[::order]:
            inputs = _flattened([*fixed, *carry, *(slots[index] for slots in operands[whole:])])
            found = _shaped(self.recorder.replay(tape, inputs), body.out_avals)
            carry = found[:carried]
            rounds.append(found[carried:])
        return [*carry, *(np.stack(each[::order]) for each in zip(*rounds, strict=True))]
