"""Continuous batching under open arrivals. docs/queueing.md derives it.

Requests are routed at random. Prefills take a share of a replica's time, which stretches the inter-token latency
(ITL), and Little's law then gives the batch size.
"""

import functools

from infer.plugin import Admission, Number, Service, Workload, jax, jnp
from infer.plugins.policies.continuous.open_steps import Steps, Stream, priced, stalling_load
from infer.plugins.policies.continuous.open_tpot import request_itl, with_tail
from infer.plugins.policies.continuous.open_ttft import Reorder, slot_wait, until_first_token
from infer.plugins.policies.queueing.fixed_point import LinearizedStep, larger, pick
from infer.plugins.policies.queueing.queues import (
    MAX_LOAD,
    Delay,
    in_burst,
    overload,
    saturating,
)
from infer.plugins.policies.queueing.steps import decode_step

_NEWTON_ROUNDS = 5
_MOST_IN_RUN = 0.5
"""Runs of prefills raise the batch that a request sees by at most this share of the mean batch. Tuned."""
_MAX_LEAP = 4.0
"""A round goes to at most this many times the batch that the present step times give, so that it passes no root."""


def open_loop(admission: Admission, workload: Workload, offered: Number, reordered: Reorder) -> Service:
    stream, pool = Stream(admission, workload, offered), admission.replica.pool
    near, itl = _steady_state(stream)
    batch = _batch(stream, near.at(itl.batch), itl)
    steps, peak = near.at(batch), pool.shard.replicas * stream.peak
    for_slot = slot_wait(stream, steps)
    ttft = Delay(pool.engine.handling(workload.input)) + for_slot + until_first_token(stream, steps, reordered)
    pace = with_tail(stream, steps, itl, batch)
    running = jnp.minimum(stream.rate * (stream.decode_steps * pace.mean + steps.own_time), admission.slots)
    return Service(
        replica=admission.replica,
        step=decode_step(workload, near.decode.batch),
        step_cost=near.cost,
        running=running,
        memory=admission.memory(running),
        ttft=ttft.mean,
        tpot=pace.mean / pool.gain,
        ttft_p99=ttft.p99,
        tpot_p99=pace.p99 / pool.gain,
        ttft_p90=ttft.p90,
        tpot_p90=pace.p90 / pool.gain,
        request_rate=offered,
        peak_rate=peak,
        prefill_share=_prefill_share(stream, steps, running),
        limits=(*admission.limits, overload(offered, peak)),
    )


def _steady_state(stream: Stream) -> tuple[Steps, LinearizedStep]:
    """Newton's method from an empty replica up, as a real queue grows. It gives the steps and a request's ITL."""

    def one_round(state: tuple[Number, ...], _: None) -> tuple[tuple[Number, ...], tuple[Steps, LinearizedStep]]:
        steps, batch = priced(stream, *state), state[0]
        near = jax.vmap(steps.at)(jnp.stack([batch, larger(batch)]))
        times = jnp.asarray(jax.vmap(functools.partial(request_itl, stream))(near))
        itl, mix = (
            LinearizedStep.through(batch, times[0], times[1]),
            pick(near, 0).mix,
        )
        leap = _MAX_LEAP * (1 + stream.rate * stream.decode_steps * itl.time)
        batch = jnp.minimum(_batch(stream, pick(near, 0), itl), leap)
        return (batch, mix.chunks * mix.prompts, mix.count_variance, steps.aligned), (steps, itl)

    empty: tuple[Number, ...] = tuple(jnp.asarray(value, float) for value in (1.0, 1.0, 0.0, 1.0))
    return pick(jax.lax.scan(one_round, empty, length=_NEWTON_ROUNDS)[1], -1)


def _batch(stream: Stream, steps: Steps, itl: LinearizedStep) -> Number:
    """What a request decodes in: itself, the mean batch by Little's law, and those that came with it.

    They come in its burst, or in its run of prefills: a busy period of M/G/1 at the load u, whose size as one of its
    members sees it is (1 + u² (m - 1)) / (1 - u)².
    """
    step_rate = stream.rate * stream.decode_steps
    own = 1 + 2 * in_burst(step_rate * itl.time / 2, stream.gaps)
    load = stalling_load(stream, steps)
    own += saturating((1 + load**2 * (steps.mix.square - 1)) / (1 - load) ** 2 - 1, _MOST_IN_RUN * step_rate * itl.time)
    return jnp.clip(own + itl.occupancy(step_rate, own), 1.0, stream.admission.slots)


def _prefill_share(stream: Stream, steps: Steps, running: Number) -> Number:
    """Prefill's share of the time in which the replica works. Idle time is shared out in the same proportion."""
    mix, decode_time = steps.mix, steps.decode.time
    stall = jnp.maximum(mix.time - stream.mixes * jnp.minimum(running, 1.0) * decode_time, 0.0)
    prefill = jnp.minimum(stream.rate / mix.prompts * stall, MAX_LOAD)
    return prefill / (prefill + (1 - prefill) * -jnp.expm1(-stream.rate * stream.decode_steps * decode_time) + 1e-12)
