"""A step as a table: a row for each operation or collective, and an array for each column."""

from collections.abc import Iterable, Iterator

import attrs

from infer.compiler.ir.hardware import Compute
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.ir.operations import Category, Collective, Operation
from infer.compiler.lowering.decoder import Decoder, Work
from infer.compiler.lowering.stacking import by_structure, stacked


@attrs.frozen(kw_only=True)
class KernelWork:
    """An operation with its number formats settled."""

    category: Category
    stored: Number
    """Bytes of weights or KV cache."""
    activations: Number
    """Bytes besides, which stay in the main memory."""
    flops: Number
    peak: Number
    bits: Number
    unpacked: Number
    rows: Number
    inner: Number
    columns: Number
    kernels: Number
    hidden: Number
    depth: Number

    @classmethod
    def of(cls, operation: Operation, decoder: Decoder, compute: Compute) -> "KernelWork":
        format = decoder.precision.of(operation.role)
        peak, unpacked = decoder.precision.arithmetic(operation.role, compute)
        inner = operation.matrices[0].inputs if operation.matrices else 0.0
        return cls(
            category=operation.category,
            stored=operation.elements * format.bytes,
            activations=2.0 * operation.activations,
            flops=1.0 * operation.flops,
            peak=peak,
            bits=format.bits,
            unpacked=1.0 * unpacked,
            rows=1.0 * operation.rows,
            inner=1.0 * inner,
            columns=operation.elements / jnp.maximum(inner, 1.0) if operation.matrices else 0.0,
            kernels=1.0 * operation.kernels,
            hidden=decoder.model.hidden,
            depth=decoder.stage_layers,
        )


@attrs.frozen
class Row:
    """One row, or with vectors in its fields, several."""

    work: KernelWork | Collective
    times: Number
    """How often it runs in the step."""
    pace: Number
    """The factor on its time from waiting for a longer pipeline stage."""


@attrs.frozen
class Table:
    named_rows: tuple[tuple[str, Row], ...] = ()

    def including(
        self,
        pieces: Iterable[Work],
        decoder: Decoder,
        compute: Compute,
        passes: Number = 1.0,
        pace: Number = 1.0,
        name: str | None = None,
    ) -> "Table":
        """With the work of `passes` forward passes of a model, under their own names or all under `name`."""

        def row(work: Work) -> Row:
            if isinstance(work, Operation):
                return Row(KernelWork.of(work, decoder, compute), work.repeats * passes, pace)
            anonymous = Collective("", work.pattern, 1.0 * work.bytes, 1.0 * work.group, 1.0 * work.stride)
            return Row(anonymous, work.repeats * passes, pace)

        return Table((*self.named_rows, *((name or work.name, row(work)) for work in pieces)))

    def blocks(self) -> Iterator[Row]:
        """The rows of each category of kernel and each pattern of collective, stacked, for a chip to price at once."""
        for rows in by_structure(row for _, row in self.named_rows):
            yield stacked(rows)
