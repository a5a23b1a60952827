"""A chip whose matmuls run on a systolic array, which a small batch leaves partly idle."""

from infer.plugin import Block, Chip, Engine, Kernel, Number, Time, count, hook, jnp, kind, quantity, share


@kind("systolic")
class Systolic(Chip):
    """A systolic array, fed from memory."""

    array_rows: Number = count("The array's rows. A matmul of fewer tokens takes as long as a full one.", default=128)
    fill_time: Number = quantity("s", "Filling and draining the array, for each kernel.", default="2 us")
    efficiency: Number = share("The share of the datasheet's bandwidth that it reaches.", default=0.8, positive=True)

    def kernel(self, kernel: Kernel, engine: Engine) -> Time:
        reading = kernel.bytes / (kernel.bandwidth * self.efficiency)
        arithmetic = kernel.flops / kernel.peak
        if kernel.category in ("matmul", "experts"):  # A category is text, so `if` is fine here.
            arithmetic *= jnp.maximum(self.array_rows / jnp.maximum(kernel.rows, 1.0), 1.0)
        return Time.roofline(reading, arithmetic) + Time(overhead=kernel.kernels * self.fill_time)


@hook
def infer_kinds() -> list[type[Block]]:
    return [Systolic]
