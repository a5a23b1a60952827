"""What a benchmark of `workload.rounds` requests for each client loses at its start and its end."""

import attrs

from infer.plugin import Number, Pool, Workload, jnp


def first_round_share(workload: Workload) -> Number:
    """The share of the requests that are sent at the start: 1 / rounds, and none in an endless run."""
    return jnp.where(workload.rounds > 0, 1 / jnp.maximum(workload.rounds, 1.0), 0.0)


def warmup(pool: Pool, clients: Number, replicas: Number = 1.0) -> Number:
    """The engine's warm-up, which the first round waits for once a replica has more than one client."""
    return pool.engine.warmup(clients / replicas) * jnp.clip(clients - replicas, 0.0, 1.0)


def slowest_of(workload: Workload, count: Number, variance: Number) -> Number:
    """What the slowest of that many takes beyond the mean, in rounds, where one round has that relative `variance`.

    A sum of rounds is taken as log-normal with the same variance (Fenton and Wilkinson).
    """
    rounds = jnp.maximum(workload.rounds, 1.0)
    totals = attrs.evolve(workload.outputs, spread=0.0, sigma=jnp.sqrt(jnp.log1p(variance / rounds) + 1e-18))
    return rounds * (totals.largest_of(count) - 1)


def last_batch_vacancy(pool: Pool, workload: Workload, batches_per_round: Number) -> Number:
    """The empty share of the last of b batches: ceil(b) - b, which fades as varied output lengths mix the batches."""
    batches = workload.rounds * batches_per_round
    mixing = jnp.minimum(3 * batches * (workload.outputs.square - 1), 1.0)  # b spread², for uniform lengths.
    return (1 - mixing) * (pool.decoder.site.rounding.up(batches) - batches)
