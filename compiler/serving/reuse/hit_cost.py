"""What a prompt token that hits the prefix cache costs, beside one that misses."""

from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.model import Batch
from infer.compiler.ir.numbers import Number
from infer.compiler.ir.operations import Operation
from infer.compiler.lowering.pool import Pool, Step
from infer.compiler.serving.service import Service
from infer.compiler.serving.workload import Workload

PREFIX_LOAD = "prefix load"
"""The name of the time that a step waits for prefixes from a slower tier."""
_PREFILL_MFU = 0.5
"""A round figure for the share of the peak that prefill reaches. It only weighs arithmetic against loading."""
_LEAST_HIT = 0.01
"""Where nothing hits, the price is that of the first share of a prompt that would."""


def hit_cost_ratio(service: Service, workload: Workload) -> Number:
    """A miss costs what it would with no cache, and the hits bear the rest of the prompt's work.

        r = (W(h) / W(0) - (1 - h)) / h

    W(h) is the time to prefill a prompt of which the share h hits: the arithmetic of its other tokens, which still
    attend to the cached ones, and loading those. It counts work and not money, so an idle pool does not change it.
    However few tokens are left, they read the weights and the whole KV cache as a decoding sequence does. So W has a
    sequence's share of a decode step for its floor, with a rounded ridge as in a roofline.
    """
    pool, decoding = (service.prefiller or service.replica).pool, service.replica.pool
    sharing = jnp.maximum(service.running / (decoding.shard.attention_data * decoding.shard.pipeline), 1.0)
    floor = (service.step_cost.time.total / (sharing * decoding.engine.slowdown)) ** 2
    hit = jnp.maximum(workload.hit_rate, _LEAST_HIT)
    whole, rest = (
        jnp.sqrt(floor + _arithmetic(pool, share * workload.input, workload.input) ** 2) for share in (0.0, hit)
    )
    prompt = Step(prefill=workload.fresh, prompts=1.0)
    loading = sum(delay(prompt).total for name, delay in pool.delays if name == PREFIX_LOAD)
    return jnp.maximum((rest + loading) / whole - (1 - hit), 0.0) / hit


def _arithmetic(pool: Pool, start: Number, end: Number) -> Number:
    """From the FLOPs alone, since the whole step model would double the size of every program."""
    batch = Batch(
        sequences=0.0,
        queries=1.0,
        context=1.0,
        prefill=end - start,
        prompts=1.0,
        prefill_start=start,
        prefill_end=end,
        all_sequences=0.0,
        all_prefill=(end - start) * pool.shard.attention_data,
    )
    operations = (work for work in pool.decoder.layer_work(batch) if isinstance(work, Operation))
    seconds = (
        jnp.sum(work.flops * work.repeats) / pool.decoder.precision.arithmetic(work.role, pool.chip.compute)[0]
        for work in operations
    )
    return sum(seconds, 1e-15) / _PREFILL_MFU
