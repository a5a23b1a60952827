"""The pools of a deployment, with the sizes that an engine is started with."""

import bisect
import math
from typing import Any, Literal

import attrs

from infer.plugin import ExportError, Ledger, Setup

_CACHE_FOR_ONE_REQUEST = 0.9
"""The share of the KV cache that the longest request may take.

An engine refuses to start if its KV cache cannot hold `max_model_len` tokens, and our capacity is an estimate.
"""
_DEVIATIONS = 3
"""Any load balancer deals clients unevenly. Room for all of them would take memory that the plan has for KV cache."""
_LEAST_PREFILL_BATCH = 32
_PREFILL_STEPS = 4
"""A prefill server admits the prompts of this many steps, so that short ones fill a step while others are sent on."""


@attrs.frozen(kw_only=True)
class Pool:
    setup: Setup
    role: Literal["prefill", "decode"] | None
    at: str
    """What the paths of its `chip`, `engine` and `shard` start with."""
    ledger: Ledger
    tensor: int
    attention_data: int
    pipeline: int
    expert: int
    context: int
    replicas: int
    chunk: int
    decodes_in_chunk: bool
    """Whether the engine counts decoded tokens against its chunk."""

    def __getitem__(self, path: str) -> Any:
        return self.setup.values[self.at + path]

    @property
    def stage_chips(self) -> int:
        return self.tensor * self.attention_data

    @property
    def chips(self) -> int:
        return self.stage_chips * self.pipeline

    @property
    def nodes(self) -> int:
        """The fewest hosts that take equal shares of a replica, as engines need.

        A tensor-parallel group or a stage lies within a host if it can, as it was priced, and else on whole ones.
        """
        size, groups = self.setup.values.get(f"{self.at}chip.node_size", 8), (self.tensor, self.stage_chips)
        shares = (own for own in range(min(size, self.chips), 0, -1) if self.chips % own == 0)
        fitting = (own for own in shares if not any(own % n if n <= size else n % own for n in groups))
        return self.chips // int(next(fitting))

    @property
    def vendor(self) -> Literal["nvidia", "amd", "other"]:
        """A chip of the user's own that states no `software` is NVIDIA's, unless it has AMD's links or is a `cpu`."""
        software, rocm, links = (
            self.setup.values.get(f"{self.at}chip.{name}") for name in ("software", "runs_rocm", "link.xgmi")
        )
        if software == "rocm" or rocm or (links and not software):
            return "amd"
        return "nvidia" if software == "cuda" or not (software or self["chip"].startswith("cpu")) else "other"

    @property
    def has_aiter(self) -> bool:
        """AITER, AMD's library of kernels, is for its Instinct chips. Only those have its links."""
        return self.vendor == "amd" and f"{self.at}chip.link.xgmi" in self.setup.values

    @property
    def rank_batch(self) -> int:
        """`max_num_seqs` for one attention rank: from `serve.batch`, or else the limit that the prediction assumed."""
        values, ranks = self.setup.values, self.setup.values["shard.attention_data"]
        if "serve.batch" in values:
            most = values["serve.batch"] / ranks
        else:
            most = values["engine.max_batch"]
            if self.decodes_in_chunk:
                queries = 1 + values.get("speculative.lookahead", 0)
                most = min(most, values["serve.chunk"] * values["shard.pipeline"] // queries)
            if "workload.concurrency" in values:
                most = min(most, _busiest_share(self.setup))
            most = max(most, self.setup.metrics["running"] / ranks)
        if self.role == "prefill":  # It feeds every rank of every decode replica.
            fed = min(most * ranks * values["shard.replicas"] / self.attention_data, self["engine.max_batch"])
            fresh = max(self.ledger.length * (1 - (self.setup.metrics.get("hit_rate") or 0)), 1)
            prompts = _PREFILL_STEPS * self.pipeline * self.chunk / fresh
            most = min(max(fed, most), self.chunk, max(prompts, _LEAST_PREFILL_BATCH))
        return math.ceil(float(most) - 1e-9)

    @property
    def held_batch(self) -> int:
        """`rank_batch`, within what the KV cache holds: for an engine that sets memory aside for every slot."""
        running = 1 if self.role == "prefill" else self.setup.metrics["running"] / self.attention_data
        return min(self.rank_batch, max(math.floor(self.ledger.sequences), math.ceil(float(running) - 1e-6), 1))

    def refusal(self, message: str, help: str, path: str) -> ExportError:
        """An error that points at a field of this pool."""
        return ExportError((f"in the {self.role} pool, " if self.role else "") + message, help, self.at + path)


def _busiest_share(setup: Setup) -> float:
    """The most calls of a closed load that an attention rank gets. A cap at their mean would queue some."""
    values = setup.values
    width = values["refine.width"] if values.get("refine.rounds") else 1
    every = values["workload.concurrency"] * width
    mean = every / (values["shard.replicas"] * values["shard.attention_data"])
    return float(min(with_deviations(mean), every))


def with_deviations(mean: float) -> float:
    """What a count of requests with that mean seldom exceeds."""
    return mean + _DEVIATIONS * math.sqrt(mean)


def pools(setup: Setup, always_mixes: bool) -> list[Pool]:
    if setup.kinds["serve"] != "disaggregated":
        return [_pool(setup, None, "", always_mixes)]
    return [_pool(setup, "prefill", "serve.prefill.", always_mixes), _pool(setup, "decode", "", always_mixes)]


def main_tier(setup: Setup, at: str = "") -> str:
    tiers = f"{at}chip.memory."
    return next(path for path in setup.kinds if path.startswith(tiers)).removeprefix(tiers)


def context_length(setup: Setup, pools: list[Pool], share: float = _CACHE_FOR_ONE_REQUEST) -> int:
    """The engine's `max_model_len`: that share of every pool's KV cache, or more if the longest request needs it."""
    least = min(pools, key=lambda pool: pool.ledger.tokens)
    allowed = setup.values.get("model.context", math.inf)
    roomy, most = (math.floor(min(part * least.ledger.tokens, allowed)) for part in (share, 1))
    lengths = range(max(roomy, 1), most + 1)

    def holds_a_request(length: int) -> bool:
        return bool(setup.metrics_with({"model.context": length})["fits"])

    enough = 0 if lengths and holds_a_request(lengths[0]) else bisect.bisect_left(lengths, True, key=holds_a_request)
    if enough == len(lengths):
        raise ExportError(
            f"an attention rank of the {least.role or 'serving'} pool caches {least.ledger.tokens:.0f} tokens, "
            "and an engine needs room for the longest request, reply included",
            "lower `serve.batch`, quantize, or shard over more chips",
            f"{least.at}shard",
        )
    return lengths[enough]


def _pool(setup: Setup, role: Literal["prefill", "decode"] | None, at: str, always_mixes: bool) -> Pool:
    layout = ("tensor", "attention_data", "pipeline", "expert", "context", "replicas")
    shard = {name: setup.values[f"{at}shard.{name}"] for name in layout}
    if "moe" not in setup.kinds.values():  # Engines refuse expert parallelism for a dense model.
        shard["expert"] = 1
    chunk, ledger = setup.values[f"{at or 'serve.'}chunk"], setup.ledgers[role == "prefill"]
    mixes = always_mixes or setup.values["engine.mixes_prefill"]
    return Pool(setup=setup, role=role, at=at, ledger=ledger, chunk=chunk, decodes_in_chunk=mixes, **shard)
