"""The power that chips really draw, which is well below their rating at a small batch."""

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Number
from infer.compiler.serving.service import Service


def drawn_power(service: Service) -> Number:
    """A prefill counts as busy throughout, and a decode step while it reads memory or computes."""
    step, pool = service.step_cost.time, service.replica.pool
    prefilling = 0.0 if service.other_pools else service.prefill_share
    busy = prefilling + (1 - prefilling) * (step.memory + step.compute) / step.total
    stages = service.replica.micro_batches(service.running) / pool.shard.pipeline
    decoding = pool.chips * pool.chip.draw_at(jnp.minimum(service.running, 1.0) * stages, busy)
    load = jnp.minimum(service.request_rate / service.peak_rate, 1.0)
    return sum((other.chips * other.chip.draw_at(load, 1.0) for other in service.other_pools), decoding)
