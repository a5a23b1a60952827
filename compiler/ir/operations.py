"""The operations in which layers describe their work, and the times in which chips price it."""

from collections.abc import Callable, Iterable
from typing import Literal, TypeAlias

import attrs

from infer.compiler.ir.formats import Role
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import UNLIMITED, Number, as_tree

Category: TypeAlias = Literal["matmul", "experts", "attention", "elementwise"]


@attrs.frozen
class Weights:
    """Some of a layer's parameters."""

    role: Role
    total: Number
    split: Number = 1.0
    """The fullest chip holds `total / split`."""
    idle: Number = 0.0
    """How many of them a token does not use."""
    inputs: Number = 0.0
    outputs: Number = 0.0
    """The unsharded shape, K x N, of each matrix among them. Both are zero for vectors, or where it is not stated."""
    routed: Number = 0.0
    """The activations that one token sends to these MoE experts, in elements."""
    absorbed: Number = 0.0
    """1 for the matrix that MLA folds into its queries and outputs."""
    expanded: Number = 0.0
    """The elements that a prefill makes of one cached token with this matrix, unsharded."""

    @classmethod
    def matrix(cls, role: Role, inputs: Number, outputs: Number, split: Number = 1.0, count: Number = 1.0) -> "Weights":
        """`count` matrices of one shape."""
        return cls(role, count * inputs * outputs, split, inputs=inputs, outputs=outputs)


@attrs.frozen
class State:
    """What a layer keeps for one sequence, in elements."""

    role: Role
    per_token: Number = 0.0
    window: Number = UNLIMITED
    fixed: Number = 0.0
    split: Number = 1.0
    """The fullest chip holds this many times less."""
    layout: Callable[[Number], Number] | None = None
    """From the bytes of an element, those that the engine gives a token. None for `per_token` elements."""
    pending: Number = 0.0
    """What waits to be pooled into a row. It takes room only while the sequence runs."""

    def elements(self, length: Number) -> Number:
        return self.fixed + self.per_token * jnp.minimum(length, self.window)


@attrs.frozen
class Operation:
    """Work on the busiest chip. Every count is for one of its `repeats`."""

    name: str
    role: Role
    elements: Number = 0.0
    """Weights or KV cache of that role, read or written."""
    flops: Number = 0.0
    activations: Number = 0.0
    """16-bit elements read or written besides."""
    rows: Number = 1.0
    """The tokens that share one read of `elements`: a GEMM's M."""
    kernels: Number = 1.0
    """Kernels launched, the small ones around the main one included."""
    repeats: Number = 1.0
    matrices: tuple[Weights, ...] = ()
    """The matrices that a GEMM multiplies its `rows` by, with their shapes."""

    @property
    def category(self) -> Category:
        if self.role in ("kv_cache", "state"):
            return "attention"
        if self.role == "plain":
            return "elementwise"
        return "experts" if self.role == "experts" else "matmul"


def matmul(name: str, role: Role, tokens: Number, weights: Number, kernels: Number = 1.0) -> Operation:
    """Pass tokens through the matrices that one chip holds, of `weights` elements in all."""
    return Operation(name, role, elements=weights, flops=2 * tokens * weights, rows=tokens, kernels=kernels)


def gemm(name: str, tokens: Number, matrices: Iterable[Weights], kernels: Number = 1.0) -> Operation:
    """As `matmul`, through one chip's part of these matrices. They share a role, and passes can see their shapes."""
    matrices = tuple(matrices)
    held = sum(part.total / part.split for part in matrices)
    return attrs.evolve(matmul(name, matrices[0].role, tokens, held, kernels), matrices=matrices)


@attrs.frozen
class Collective:
    """Communication among `group` chips that lie `stride` chips apart. A group of one costs nothing."""

    name: str
    pattern: Literal["all_reduce", "all_gather", "all_to_all", "send"]
    bytes: Number
    """The whole buffer on one chip."""
    group: Number
    stride: Number = 1.0
    repeats: Number = 1.0


@attrs.frozen
class Kernel:
    """An operation with its formats and memory tiers settled: all that a chip needs to price it."""

    category: Category
    flops: Number
    peak: Number
    """The datasheet's FLOP/s in the format of the arithmetic."""
    bytes: Number
    bandwidth: Number
    """The datasheet's bytes a second, over the tiers that hold those bytes."""
    bits: Number
    """The width of the stored values."""
    unpacked: Number
    """1 where the stored values must be widened before the arithmetic."""
    rows: Number
    kernels: Number
    hidden: Number
    """The model's width."""
    depth: Number
    """The layers that share this chip."""
    inner: Number = 0.0
    columns: Number = 0.0
    """A GEMM's K and N, with its matrices laid side by side; `rows` is its M. Zero where it states no shape."""


@as_tree
@attrs.frozen
class Time:
    """Seconds, by their cause."""

    memory: Number = 0.0
    compute: Number = 0.0
    network: Number = 0.0
    overhead: Number = 0.0

    @property
    def total(self) -> Number:
        return self.memory + self.compute + self.network + self.overhead

    @classmethod
    def roofline(cls, memory: Number, compute: Number, softness: Number = 0.0) -> "Time":
        """The roofline (Williams et al., 2009), with its ridge rounded, since reads and arithmetic overlap imperfectly.

            t = max(m, c) + softness * (sqrt(m^2 + c^2) - max(m, c))

        for a memory time m and a compute time c. All of t counts toward the larger of the two.
        """
        waits = memory >= compute
        both: Number = jnp.maximum(memory, compute)
        if not _is_zero(softness):
            both += softness * (jnp.sqrt(memory * memory + compute * compute + 1e-36) - both)
        waiting = waits * both
        return cls(memory=waiting, compute=both - waiting)

    def __add__(self, other: "Time") -> "Time":
        return Time(*(_sum(a, b) for a, b in zip(self.causes, other.causes, strict=True)))

    def __mul__(self, factor: Number) -> "Time":
        return Time(*(part if _is_zero(part) else part * factor for part in self.causes))

    @property
    def causes(self) -> tuple[Number, ...]:
        return (self.memory, self.compute, self.network, self.overhead)


CAUSES = tuple(field.name for field in attrs.fields(Time))


# Most causes of most operations are a plain zero. Leaving them out keeps the traced program small.
def _is_zero(value: Number) -> bool:
    return isinstance(value, float) and value == 0


def _sum(a: Number, b: Number) -> Number:
    return b if _is_zero(a) else a if _is_zero(b) else a + b
