"""Continuous batching under open arrivals. docs/queueing.md derives it.

Prefills take a share of a replica's time, which stretches the inter-token latency (ITL), and Little's law then gives
the batch size.
"""

import functools
from typing import Any

from infer.plugin import Admission, Number, Service, Workload, jax, jnp
from infer.plugins.policies.continuous.long_prompts import LongPrompts
from infer.plugins.policies.continuous.open_alignment import with_its_holds
from infer.plugins.policies.continuous.open_pricing import Guess, priced
from infer.plugins.policies.continuous.open_routing import as_met, share_met
from infer.plugins.policies.continuous.open_steps import Steps, Stream, unstalled_decoding
from infer.plugins.policies.continuous.open_tpot import request_itl, with_tail
from infer.plugins.policies.continuous.open_ttft import Reorder, slot_wait, until_first_token
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, larger, pick
from infer.plugins.policies.queueing.queues import MAX_LOAD, Delay, overload, scaled
from infer.plugins.policies.queueing.steps import decode_step, reply_gain

_LEAPS = (2.8, 1.8, 1.4, 1.2, 1.1)
"""Each of Newton's rounds stays within this factor of the batch that the present step times give. So it passes no
root, and a slope near 1 cannot throw the last ones off."""
_ROOMY, _CROWDED = 0.35, 0.5
"""A batch below the first share of the slots seldom takes them all, and one above the second often does. Tuned."""


def open_loop(admission: Admission, workload: Workload, offered: Number, reordered: Reorder) -> Service:
    stream, pool = Stream.of(admission, workload, offered), admission.replica.pool
    near, itl, batch, met = _steady_state(stream)
    seen = as_met(stream, met)
    steps, peak = near.at(batch), pool.shard.replicas * stream.peak
    for_slot, paused = slot_wait(stream, steps)
    long = LongPrompts.of(admission.replica, workload, steps.decode.batch - 1, stream.mixes)
    ttft = Delay(pool.engine.handling(workload.input)) + for_slot + until_first_token(seen, steps, long, reordered)
    pace = with_tail(seen, steps, long, itl, batch)
    running = jnp.minimum(stream.rate * (stream.decode_steps * pace.mean + steps.own_time), admission.slots)
    pace += scaled(paused, 1 / jnp.maximum(stream.decode_steps, 1.0))
    gain = reply_gain(pool, workload)
    congested = pool.shard.replicas * stream.congested
    capacity = peak + (congested - peak) * jnp.clip((batch / admission.slots - _ROOMY) / (_CROWDED - _ROOMY), 0.0, 1.0)
    return Service(
        replica=admission.replica,
        step=decode_step(workload, near.decode.batch),
        step_cost=near.cost,
        running=running,
        memory=admission.memory(running),
        ttft=ttft.mean,
        tpot=pace.mean / gain,
        ttft_p99=ttft.p99,
        tpot_p99=pace.p99 / gain,
        ttft_p90=ttft.p90,
        tpot_p90=pace.p90 / gain,
        request_rate=offered,
        peak_rate=capacity,
        prefill_share=_prefill_share(stream, steps, running),
        limits=(*admission.limits, overload(offered, capacity)),
        extra={"congested_load": offered / congested},
    )


def _steady_state(stream: Stream) -> tuple[Steps, LinearizedStep, Number, Number]:
    """Newton's method from an empty replica up, as a real queue grows.

    It gives the steps, a request's ITL, the batch that it decodes in, and the share of the arrivals that it meets.
    """

    def one_round(guess: Guess, leap: Number) -> tuple[Guess, tuple[Any, ...]]:
        seen = as_met(stream, guess.met)
        steps, before = priced(seen, guess, leap), guess.batch
        near = jax.vmap(steps.at)(jnp.stack([before, larger(before)]))
        found = jax.vmap(functools.partial(request_itl, seen))(near)
        itl, demand = (LinearizedStep.through(before, *jnp.asarray(values)) for values in found)
        batch = before + (demand.time - before) / jnp.maximum(1 - demand.slope, 1e-4)
        batch = jnp.clip(jnp.clip(batch, demand.time / leap, demand.time * leap), 1.0, stream.admission.slots)
        factor = with_its_holds(seen, steps, batch)
        itl, batch = LinearizedStep(factor * itl.batch, factor * itl.time, itl.slope), factor * batch
        return guess.after(steps, batch, share_met(stream, steps, itl(batch)), leap), (steps, itl, batch, guess.met)

    steps, itl, batch, met = pick(jax.lax.scan(one_round, Guess.empty(stream), jnp.asarray(_LEAPS))[1], -1)
    return steps, itl, batch, met


def _prefill_share(stream: Stream, steps: Steps, running: Number) -> Number:
    """Prefill's share of the time in which the replica works. Idle time is shared out in the same proportion."""
    mix, decode_time = steps.mix, steps.decode.time
    stall = jnp.maximum(mix.time - stream.mixes * jnp.minimum(running, 1.0) * decode_time, 0.0)
    prefill = jnp.minimum(stream.rate / mix.prompts * stall, MAX_LOAD)
    return prefill / (prefill + (1 - prefill) * -jnp.expm1(-stream.rate * unstalled_decoding(stream, steps)) + 1e-12)
