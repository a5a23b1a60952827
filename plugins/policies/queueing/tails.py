"""How far a 99th percentile lies above its mean."""

from infer.plugin import Z_99, Number, Workload, jnp
from infer.plugins.policies.queueing.queues import root

Z_90 = 1.282
"""The 90th percentile of the standard normal distribution."""
_PAUSED = 1.4
"""The p99 pause lies this many of those deviations above the mean. Tuned."""


def p90_prompt(workload: Workload) -> Number:
    """A prompt at the 90th percentile, in units of the mean."""
    lengths = workload.inputs
    return (1 + 0.8 * lengths.spread) * jnp.exp(Z_90 * lengths.sigma - lengths.sigma**2 / 2)


def long_prompt_tail(time: Number, work: Number, workload: Workload) -> Number:
    """The extra prefill time of a prompt at the 99th percentile, l times the mean: sqrt(t² + w² (l² - 1)) - t.

    Only the `work` w in the `time` t grows with the length, and it hides behind fixed costs while it is small.
    """
    return root(time**2 + work**2 * (workload.inputs.p99**2 - 1)) - time


def stall_tail(
    stalled: Number, prefills: Number, workload: Workload, other_variance: Number = 0.0, z: Number = Z_99
) -> Number:
    """p99 TPOT over mean TPOT, less one, from a compound Poisson sum with Cornish and Fisher's skew correction.

        z sqrt(s² m / N + v) + (z² - 1) / 6 * s m² / N

    N `prefills` of other requests stall a request for the share s of its decode time, m is E[L²] / E[L]² of prompts,
    and v is any other relative variance. The expansion fails for few prefills, so the skew stops at two deviations.
    """
    square = workload.inputs.square
    deviation = stalled * root(square / prefills)
    skew = jnp.minimum((Z_99**2 - 1) / 6 * stalled * square**2 / prefills, 2 * deviation)
    return z * root(deviation**2 + other_variance) + skew * (z**2 - 1) / (Z_99**2 - 1)


def pause_tail(paused: Number) -> Number:
    """p99 TPOT over mean TPOT, less one, where preemption pauses replies for that share of their time.

    A short mean pause falls on few requests, so it goes with the deviation of a Bernoulli variable.
    """
    return _PAUSED * root(paused * (1 - paused))


def short_reply_stall(prompts: Number, stall: Number, workload: Workload) -> Number:
    """What the slowest 1% add to each token, as far as they are among the shortest 5% of replies.

    Such a reply is stalled at all with the probability C = 1 - exp(-`prompts`), and then for an exponential time with
    the mean `stall`. A fifth of them exceed stall * ln(5 C).
    """
    return stall * jnp.log(jnp.maximum(-5 * jnp.expm1(-prompts), 1.0)) / jnp.maximum(workload.short_reply - 1, 1.0)


def slot_tail(queued: Number, slots: Number, period: Number, workload: Workload) -> Number:
    """The p99 wait for a slot less the mean, with q clients `queued` for each of S slots, each held for a `period` P.

        z P sqrt((q v + (1 - v) f (1 - f)) / S)

    v is the relative variance of output lengths, and f the fraction of q. The queue moves as requests finish, which
    is at even gaps only where it holds whole batches of equal outputs.
    """
    variance, fraction = jnp.minimum(workload.outputs.square - 1, 1.0), queued - jnp.floor(queued)
    return Z_99 * period * root((queued * variance + (1 - variance) * fraction * (1 - fraction)) / slots)
