"""Settles the memory tiers of a step's operations, and has the chip price them."""

import attrs

from infer.compiler.ir.ideal import unless_ideal
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number, as_tree
from infer.compiler.ir.operations import Collective, Kernel, Time
from infer.compiler.lowering.memory import Memory
from infer.compiler.lowering.pool import Pool
from infer.compiler.lowering.stacking import vectorized
from infer.compiler.lowering.table import KernelWork, Row, Table


@as_tree
@attrs.frozen
class Cost:
    time: Time = attrs.field(factory=Time)
    joules: Number = 0.0
    """For reading one chip's memory."""
    kernels: Number = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.time + other.time, self.joules + other.joules, self.kernels + other.kernels)


@attrs.frozen
class Pricer:
    pool: Pool
    memory: Memory

    def total(self, table: Table) -> Cost:
        return sum(map(self.cost, table.blocks()), Cost())

    def cost(self, rows: Row) -> Cost:
        """The sum over stacked rows."""
        each = vectorized(self._of_one, rows)
        *causes, joules, kernels = (
            jnp.sum(part) if jnp.ndim(part) else part for part in (*each.time.causes, each.joules, each.kernels)
        )
        return Cost(Time(*causes), joules, kernels)

    def _of_one(self, row: Row) -> Cost:
        chip, engine, work = self.pool.chip, self.pool.engine, row.work
        if isinstance(work, Collective):
            return Cost(chip.collective(work, engine) * (row.times * row.pace * unless_ideal(engine, 1.0)))
        each = self._of_kernel(work)
        return Cost(each.time * (row.times * row.pace), each.joules * row.times, work.kernels * row.times)

    def _of_kernel(self, work: KernelWork) -> Cost:
        chip, engine, main = self.pool.chip, self.pool.engine, self.pool.chip.memory[0]
        storage = self.memory.cache if work.category == "attention" else self.memory.weights
        size, bandwidth = work.stored + work.activations, storage.bandwidth
        if bandwidth is not main.bandwidth:
            offloaded = work.stored / jnp.maximum(size, 1e-3)
            bandwidth = 1 / (offloaded / bandwidth + (1 - offloaded) / main.bandwidth)
        settled = attrs.asdict(work, recurse=False, filter=attrs.filters.exclude("stored", "activations"))
        latency = main.latency if work.category == "elementwise" else storage.latency
        real = chip.kernel(Kernel(bytes=size, bandwidth=bandwidth, **settled), engine)
        real += Time(memory=(size > 0) * latency)
        bound = Time.roofline(work.stored / storage.bandwidth, work.flops / work.peak)
        time = real * unless_ideal(engine, 1.0) + bound * unless_ideal(engine, 0.0, 1.0)
        return Cost(time, work.stored * storage.energy + work.activations * main.energy)
