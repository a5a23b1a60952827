"""The servers of a deployment: one kind, or one for each pool."""

import bisect
import math

import attrs

from infer.plugin import ExportError, Setup

_CACHE_FOR_ONE_REQUEST = 0.9
"""The share of the KV cache that the longest request may take.

An engine refuses to start if its KV cache cannot hold `max_model_len` tokens, and our capacity is an estimate.
"""


@attrs.frozen(kw_only=True)
class Server:
    """What one replica is started with. Its sizes are those of its fullest chip."""

    role: str | None
    """`prefill` or `decode`, where there are two pools."""
    at: str
    """What the paths of its `chip`, `engine` and `shard` start with."""
    tensor: int
    attention_data: int
    pipeline: int
    expert: int
    context: int
    replicas: int
    rank_batch: int
    """The most sequences on one data-parallel attention rank: vLLM's `max_num_seqs`."""
    chunk: int
    memory_fraction: float
    capacity: float
    weight_bytes: float
    cache_bytes: float
    rank_tokens: float
    """The KV cache capacity of one attention rank, in tokens."""

    @property
    def stage_chips(self) -> int:
        return self.tensor * self.attention_data

    @property
    def chips(self) -> int:
        return self.stage_chips * self.pipeline


def servers(setup: Setup) -> list[Server]:
    if setup.kinds["serve"] != "disaggregated":
        return [_server(setup, None, "")]
    return [_server(setup, "prefill", "serve.prefill."), _server(setup, "decode", "")]


def main_tier(setup: Setup, at: str = "") -> str:
    tiers = f"{at}chip.memory."
    return next(path for path in setup.kinds if path.startswith(tiers)).removeprefix(tiers)


def context_length(setup: Setup, pools: list[Server]) -> int:
    """The engine's `max_model_len`: the most that the model allows and that every pool's KV cache holds."""
    least = min(pools, key=lambda server: server.rank_tokens)
    allowed = setup.values.get("model.context", math.inf)
    roomy, most = (math.floor(min(part * least.rank_tokens, allowed)) for part in (_CACHE_FOR_ONE_REQUEST, 1))
    lengths = range(max(roomy, 1), most + 1)
    enough = bisect.bisect_left(lengths, True, key=lambda length: setup.metrics_with({"model.context": length})["fits"])
    if enough == len(lengths):
        raise ExportError(
            f"set up for {least.rank_batch} sequences, an attention rank of the {least.role or 'serving'} pool caches "
            f"{least.rank_tokens:.0f} tokens, and an engine needs room for the longest request, reply included",
            "lower `serve.batch`, quantize, or shard over more chips",
            f"{least.at}shard",
        )
    return lengths[enough]


def _server(setup: Setup, role: str | None, at: str) -> Server:
    values, serve = setup.values, at or "serve."
    layout = ("tensor", "attention_data", "pipeline", "expert", "context", "replicas")
    shard = {name: values[f"{at}shard.{name}"] for name in layout}
    chunk = values[f"{serve}chunk"]
    rank_batch = min(_rank_batch(setup), chunk) if role == "prefill" else _rank_batch(setup)
    ledger = setup.ledgers[role == "prefill"]
    return Server(
        role=role,
        at=at,
        **shard,
        rank_batch=rank_batch,
        chunk=chunk,
        memory_fraction=ledger.usable / ledger.capacity,
        capacity=ledger.capacity,
        weight_bytes=ledger.weights,
        cache_bytes=ledger.kv_cache,
        rank_tokens=ledger.sequences * ledger.length,
    )


def _rank_batch(setup: Setup) -> int:
    """`max_num_seqs` for one rank: from `serve.batch`, or else the limit that the prediction assumed."""
    values, ranks = setup.values, setup.values["shard.attention_data"]
    if "serve.batch" in values:
        return math.ceil(float(values["serve.batch"] / ranks))
    in_a_step = values["serve.chunk"] * values["shard.pipeline"] // (1 + values.get("speculative.lookahead", 0))
    most = min(values["engine.max_batch"], in_a_step)
    if "workload.concurrency" in values:
        most = min(most, values["workload.concurrency"] / values["shard.replicas"] / ranks)
    return math.ceil(float(max(most, setup.metrics["running"] / ranks)))
