"""The steps that the closed forms price."""

from infer.plugin import Cost, Number, Pool, Replica, Step, Workload, jnp
from infer.plugins.policies.queueing.queues import root


def decode_step(workload: Workload, sequences: Number) -> Step:
    return Step(sequences=sequences, context=workload.mean_context)


def mixed_step(workload: Workload, piggybacked_decodes: Number, prompts: Number, requests: Number) -> Step:
    """A step that prefills `prompts` whole prompts' worth of tokens, which belong to `requests` requests."""
    return Step(
        sequences=piggybacked_decodes,
        context=workload.mean_context,
        prefill=prompts * workload.fresh,
        prompts=jnp.maximum(requests, 1.0),
        start=workload.prefill_span[0],
        end=workload.prefill_span[1],
    )


def reply_gain(pool: Pool, workload: Workload) -> Number:
    """The tokens that a reply keeps of each step. Those that its last step accepts beyond its end are lost.

    That is about (g - 1) / 2 for a gain of g, once a rejected draft has made the steps' ends random. The ideal engine
    loses none.
    """
    tokens = jnp.maximum(workload.output - 1, 1.0)
    rejected = jnp.clip((pool.queries / pool.gain - 1) * tokens, 0.0, 1.0)
    return pool.gain / (1 + pool.decoder.site.on_busiest_rank(0.0, rejected * (pool.gain - 1) / 2) / tokens)


def prefill_budget(replica: Replica, workload: Workload, piggybacked_decodes: Number) -> Number:
    """The tokens of a DP attention rank's step that decodes leave for chunked prefill.

        B = max(T - d q, T / (1 + D / I))

    T is `max_num_batched_tokens`, and each of d decodes passes q tokens. A request passes I prompt tokens and D decode
    tokens, so in a steady state decodes cannot take more than the share D / (I + D) of T.
    """
    pool = replica.pool
    decoded = pool.queries * jnp.maximum(workload.output - 1, 0.0) / reply_gain(pool, workload)
    left = replica.chunk - piggybacked_decodes * pool.queries
    return jnp.maximum(left, replica.chunk / (1 + decoded / workload.fresh))


def free_ranks_decode(pool: Pool) -> Number:
    """1 where prefills go first, and the DP attention ranks without one decode meanwhile.

    Each of SGLang's ranks chooses its own batch. With speculation it has those ranks idle.
    """
    return (1 - pool.engine.mixes_prefill) * jnp.minimum(pool.shard.attention_data - 1, 1.0) * (pool.queries <= 1)


def sparsity(pool: Pool) -> Number:
    """The share of the parameters that lie in experts which a token does not choose."""
    return pool.decoder.idle_parameters / pool.decoder.parameters


def rounded_up(pool: Pool, mean: Number, variance: Number) -> Number:
    """E[ceil(x)] of a positive x that is uniform with that `variance`. Over a whole unit or more it is E[x] + 1/2."""
    half = jnp.minimum(jnp.minimum(root(3 * variance), mean), 0.5)
    # A ramp that is only as wide as rounding errors would give a whole x a slope of millions.
    varies = half > 1e-3
    fewest = jnp.maximum(pool.decoder.site.rounding.up(mean - jnp.where(varies, half, 0.0)), 1.0)
    return fewest + jnp.where(varies, jnp.clip((mean + half - fewest) / (2 * half + 1e-6), 0.0, 1.0), 0.0)


def chunk_count(pool: Pool, workload: Workload, budget: Number) -> Number:
    """The mean prompt's steps, at that many tokens in each.

    Log-normal prompts that mostly fit in one step take about 1 + P(x > 1) / (1 - P(x > 2)), with the logistic
    approximation of the normal distribution.
    """
    exact, sigma = workload.fresh / budget, workload.inputs.sigma + 1e-3
    odds = jnp.exp(jnp.minimum(1.7 * (jnp.log(exact) / sigma - sigma / 2), 0.0))
    tail = jnp.minimum(sigma, 1.0) * 1.4 * odds / (1 + odds)
    return jnp.maximum(rounded_up(pool, exact, exact**2 * (workload.inputs.square - 1)), 1 + tail)


def device_time(cost: Cost) -> Number:
    """A step's time without its fixed overheads."""
    return cost.time.total - cost.time.overhead
