"""The steps that the closed forms price."""

from infer.plugin import Cost, Number, Replica, Step, Workload, jnp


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


def prefill_budget(replica: Replica, workload: Workload, piggybacked_decodes: Number) -> Number:
    """The tokens of a DP attention rank's step that decodes leave for chunked prefill.

        B = max(T - d q, T / (1 + D / I))

    T is `max_num_batched_tokens`, and each of d decodes passes q tokens. A request passes I prompt tokens and D decode
    tokens, so in a steady state decodes cannot take more than the share D / (I + D) of T.
    """
    pool = replica.pool
    decoded = pool.queries * jnp.maximum(workload.output - 1, 0.0) / pool.gain
    left = replica.chunk - piggybacked_decodes * pool.queries
    return jnp.maximum(left, replica.chunk / (1 + decoded / workload.fresh))


def device_time(cost: Cost) -> Number:
    """A step's time without its fixed overheads."""
    return cost.time.total - cost.time.overhead
