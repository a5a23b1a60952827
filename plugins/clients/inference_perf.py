"""The stage_N_lifecycle_metrics.json of the Kubernetes project's inference-perf. Its times are in seconds."""

from collections.abc import Iterator, Mapping
from typing import Any

from infer.plugin import Reader
from infer.plugins.clients.load import load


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

    prompts = successes.get("prompt_tokens") or successes["prompt_len"]
    figures = {
        "input_tokens": prompts["mean"],
        "output_tokens": (successes.get("output_tokens") or successes["output_len"])["mean"],
        "cached_percent": 100 * prompts["cached"] / prompts["total"] if prompts.get("cached") else None,
        "ttft_ms": milliseconds("time_to_first_token"),
        "tpot_ms": milliseconds("time_per_output_token"),
        "output_tokens_per_s": successes["throughput"]["output_tokens_per_sec"],
    }
    # A stage of fixed concurrency states a rate too, which only fills its queue. The file names no arrival process.
    cap = stage.get("concurrency")
    return counts | figures | load(successes["count"], 0, cap, None if cap else stage["requested_rate"], None)
