"""The stage_N_lifecycle_metrics.json of the Kubernetes project's inference-perf (0.7). Its times are in seconds."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from infer.plugin import Reader
from infer.plugins.clients.load import load

_OFF_THE_RATE = 0.2
"""How far the rate that was sent may be from the stated one, unless three deviations of a Poisson count are more."""


class InferencePerf(Reader):
    name = "inference-perf"

    def from_json(self, record: Mapping[str, Any]) -> Iterator[Mapping[str, object]]:
        if "load_summary" in record and "successes" in record:
            yield _row(record["load_summary"], record["successes"], record.get("failures") or {})


def _row(stage: Mapping[str, Any], successes: Mapping[str, Any], failures: Mapping[str, Any]) -> dict[str, object]:
    if "requested_rate" not in stage:
        return {"skip": "it states no load; give each stage's stage_N_lifecycle_metrics.json"}
    counts: dict[str, object] = {"completed": successes["count"], "failed": failures.get("count")}
    if not successes["count"]:
        return counts

    def milliseconds(name: str) -> float | None:
        times = successes["latency"].get(name)  # Null where the server did not stream.
        return 1e3 * times["mean"] if times else None

    def tokens(side: str) -> Any:
        """The server's count, or else the client's."""
        return (successes.get(f"{side}_tokens") or {}).get("mean") or successes[f"{side}_len"]["mean"]

    prompts = successes.get("prompt_tokens") or {}
    figures = {
        "input_tokens": tokens("prompt"),
        "output_tokens": tokens("output"),
        "cached_percent": 100 * prompts["cached"] / prompts["total"] if prompts.get("cached") else None,
        "ttft_ms": milliseconds("time_to_first_token"),
        "tpot_ms": milliseconds("time_per_output_token"),
        "output_tokens_per_s": successes["throughput"]["output_tokens_per_sec"],
    }
    if cap := stage.get("concurrency"):  # Its rate only fills its queue.
        return counts | figures | load(successes["count"], 0, cap)
    # A replayed trace and one adapter's part of a stage are saved with a rate that they did not follow.
    rate, sent = stage["requested_rate"], stage.get("achieved_rate", stage["requested_rate"])
    if abs(sent - rate) > max(_OFF_THE_RATE, 3 / math.sqrt(successes["count"])) * rate:
        return {
            "skip": f"it sent {sent:.3g} requests a second, and its stage states {rate:g}; measure at a steady load"
        }
    # Both its `constant` and its `poisson` load draw exponential gaps (loadgen/load_timer.py).
    return counts | figures | load(successes["count"], 0, rate=rate)
