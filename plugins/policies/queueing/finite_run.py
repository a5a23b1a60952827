"""What a benchmark of `workload.rounds` requests for each client loses at its start and its end."""

import math

import attrs

from infer.plugin import Admission, Number, Pool, Workload, jnp, reply_steps
from infer.plugins.policies.queueing.queues import root

_YOUNGER = 0.9
"""In a short run the others also have less of their replies in the KV cache, which counts as fewer of them. Tuned."""
_SUPERLINEAR = 2.0
"""Attention slows long prompts most, so their times vary as this power of their lengths' E[L²] / E[L]². Tuned."""
_ON_SENDING = 0.38
"""Requests are sent earlier in a run than their tokens come, and find this power of the tokens' share. Tuned."""


def first_round_share(workload: Workload) -> Number:
    """The share of the requests that are sent at the start: 1 / rounds, and none in an endless run."""
    return jnp.where(workload.rounds > 0, 1 / jnp.maximum(workload.rounds, 1.0), 0.0)


def all_clients(admission: Admission, workload: Workload) -> Number:
    replicas = admission.replica.pool.shard.replicas
    return jnp.where(workload.concurrency > 0, workload.concurrency, replicas * admission.clients)


def warmup(admission: Admission, workload: Workload) -> Number:
    """The engine's warm-up, which the first round waits for once a replica has more than one client."""
    pool, clients = admission.replica.pool, all_clients(admission, workload)
    return pool.engine.warmup(clients / pool.shard.replicas) * jnp.clip(clients - pool.shard.replicas, 0.0, 1.0)


def slowest_of(workload: Workload, count: Number, variance: Number) -> Number:
    """What the slowest of that many takes beyond the mean, in rounds, where one round has that relative `variance`.

    A sum of rounds is taken as log-normal with the same variance (Fenton and Wilkinson).
    """
    rounds = jnp.maximum(workload.rounds, 1.0)
    totals = attrs.evolve(workload.outputs, spread=0.0, sigma=jnp.sqrt(jnp.log1p(variance / rounds) + 1e-18))
    return rounds * (totals.largest_of(count) - 1)


def slowest_prefills(workload: Workload, count: Number, prompts: Number = 1.0) -> Number:
    """`slowest_of` that many queues, each of which prefills so many `prompts` in a round."""
    return slowest_of(workload, count, (workload.inputs.square**_SUPERLINEAR - 1) / prompts)


def longest_reply(pool: Pool, workload: Workload, count: Number) -> Number:
    """The most steps of that many replies, over the mean.

    The longest seldom has the unluckiest drafts too, so those two excesses add in quadrature. Each step gives a token.
    """
    replies = reply_steps(pool, workload)
    uniform = replies.spread * (count - 1) / (count + 1)
    tail = attrs.evolve(replies, spread=0.0).largest_of(count) - 1
    without_drafts = workload.outputs.largest_of(count)
    most = without_drafts + (pool.gain - 1) * (without_drafts - 1 / workload.output)
    return jnp.minimum(1 + root(uniform**2 + (tail * (1 + uniform)) ** 2), most)


def slowest_client(pool: Pool, workload: Workload, count: Number) -> Number:
    """`slowest_of` that many clients. None has more than the longest reply in every round, which uniform ones reach."""
    replies = reply_steps(pool, workload)
    count = jnp.where(workload.concurrency > 0, jnp.minimum(count, workload.concurrency), count)
    longest = jnp.maximum(workload.rounds, 1.0) * (longest_reply(pool, workload, count) - 1)
    return jnp.minimum(slowest_of(workload, count, replies.square - 1), longest)


def last_batch_vacancy(pool: Pool, workload: Workload, batches_per_round: Number) -> Number:
    """The empty share of the last of b batches: ceil(b) - b, which fades as varied output lengths mix the batches."""
    batches = workload.rounds * batches_per_round
    mixing = jnp.minimum(3 * batches * (reply_steps(pool, workload).square - 1), 1.0)  # b spread², if uniform.
    return (1 - mixing) * (pool.decoder.site.rounding.up(batches) - batches)


def still_at_work(pool: Pool, workload: Workload, clients: Number) -> tuple[Number, Number]:
    """The clients that a token finds, and those that a new request finds, since some are done sooner than others.

    The share of the others is E[min(T, T')] / E[T] of two clients' totals: 1 less their Gini coefficient, which is
    erf(sigma / 2) if they are log-normal.
    """
    first_round = first_round_share(workload)
    sigma = root(jnp.log1p((reply_steps(pool, workload).square - 1) * first_round))
    younger = _YOUNGER * (1 - workload.input / workload.mean_context) * root(first_round)
    share = (1 + (clients - 1) * (1 - jnp.tanh(sigma / math.sqrt(math.pi))) ** (1 + younger)) / clients
    return clients * share, clients * share**_ON_SENDING
