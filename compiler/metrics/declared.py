"""The metrics that every deployment has."""

from infer.dsl.metrics import Metric

METRICS = (
    Metric("fits", "", "Whether the deployment can run.", always=True, type="flag"),
    Metric("why", "", "Why the deployment cannot run, with figures and a way out.", always=True, type="text"),
    Metric("ttft", "s", "Time to first token (TTFT): the mean, queueing included."),
    Metric("tpot", "s", "Time per output token (TPOT) after the first: the mean, prefill stalls included."),
    Metric("ttft_p99", "s", "p99 TTFT: 99% of requests get their first token within it."),
    Metric("tpot_p99", "s", "p99 TPOT: the mean time between tokens that 99% of requests keep to."),
    Metric("latency", "s", "The mean time of a request: ttft + (output - 1) * tpot."),
    Metric("decode_step", "s", "One step with no prefill in it, at the mean context."),
    Metric("speed", "tok/s", "For one user: one token per tpot."),
    Metric("throughput", "tok/s", "Output tokens of the whole deployment."),
    Metric("total_throughput", "tok/s", "Input and output tokens of the whole deployment."),
    Metric("chip_throughput", "tok/s", "Output tokens for each chip."),
    Metric("request_rate", "req/s", "Requests finished."),
    Metric("cost", "USD/Mtok", "All chip time, over output tokens.", needs="price"),
    Metric("input_cost", "USD/Mtok", "The money that prefill takes, over input tokens.", needs="price"),
    Metric("uncached_cost", "USD/Mtok", "The cost of a prompt token that misses the prefix cache.", needs="price"),
    Metric("cached_cost", "USD/Mtok", "The cost of a prompt token that hits the prefix cache.", needs="price"),
    Metric("output_cost", "USD/Mtok", "The money that decoding takes, over output tokens.", needs="price"),
    Metric("request_cost", "USD", "All chip time, over requests.", needs="price"),
    Metric("hourly_cost", "USD/h", "The price of all chips.", needs="price"),
    Metric("power", "W", "All chips, at their rated power.", needs="power"),
    Metric("energy", "J/tok", "The chips' rated power, over output tokens.", needs="power"),
    Metric("drawn_power", "W", "What all chips draw under this load, without their hosts.", needs="power"),
    Metric("drawn_energy", "J/tok", "The power that the chips draw, over output tokens.", needs="power"),
    Metric("chips", "", "Chips in all pools.", always=True),
    Metric("running", "", "Sequences in flight in one replica.", always=True),
    Metric("utilization", "", "The request rate, over the most that the deployment could finish."),
    Metric("hit_rate", "", "The share of prompt tokens that hit the prefix cache, and are not computed again."),
    Metric("cache_lifetime", "s", "How long a prefix that is not used stays cached, in the last tier."),
    Metric("memory", "B", "Weights, KV cache and workspace on the fullest chip.", always=True),
    Metric("weight_memory", "B", "Weights on the fullest chip.", always=True),
    Metric(
        "kv_per_token", "B/tok", "What a request's mean token adds to the KV cache of the fullest chip.", always=True
    ),
    Metric("kv_capacity", "tok", "One replica's KV cache, in sequences of input + output tokens.", always=True),
    Metric(
        "kv_per_sequence", "B", "KV cache and state of an unsharded sequence of input + output tokens.", always=True
    ),
    Metric("image_tokens", "tok", "What a request's images add to its prompt.", always=True),
    Metric("parameters", "", "The text decoder's parameters, with tied embeddings counted once.", always=True),
    Metric("active_parameters", "", "Parameters less the MoE experts that a token does not choose.", always=True),
    Metric("tokens_per_step", "", "Tokens that a sequence gains in a decode step.", always=True),
    Metric(
        "bound",
        "",
        "What takes most of a decode step: memory, compute (padded tiles included), network or overhead.",
        type="text",
    ),
)
