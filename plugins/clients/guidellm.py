"""GuideLLM's benchmarks.json, from 0.2 to 0.8.

Its `time_per_output_token_ms` includes the first token; `inter_token_latency_ms` is what others call TPOT.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from infer.plugin import Reader
from infer.plugins.clients.load import SHAPES, load, spread_percent
from infer.plugins.clients.unread import IMAGES, SHARED_PREFIXES

_BRIEF_RAMP = 0.05
"""The share of the measured time in which the load may still be ramping up."""
_PREFIX = re.compile(r"prefix_tokens\W+[1-9]")
"""Releases save the settings of the data in several places, as objects or as the text that was typed."""


class GuideLLM(Reader):
    name = "GuideLLM"

    def from_json(self, record: Mapping[str, Any]) -> Iterator[Mapping[str, object]]:
        benchmarks = record.get("benchmarks")
        if isinstance(benchmarks, list) and any(isinstance(each, dict) and "metrics" in each for each in benchmarks):
            yield from (_row(each, record.get("config") or record.get("args")) for each in benchmarks)


def _row(benchmark: Mapping[str, Any], settings: object) -> dict[str, object]:
    metrics = benchmark["metrics"]
    totals = benchmark.get("request_totals") or metrics["request_totals"]
    completed, cut_off = totals["successful"], totals["incomplete"]
    counts: dict[str, object] = {"completed": completed, "failed": totals["errored"]}
    if not completed:
        return counts
    if cut_off > completed:
        return {"skip": f"it ended with {cut_off} requests unfinished and only {completed} finished; run for longer"}
    strategy = (benchmark.get("config") or benchmark["args"])["strategy"]
    ramp = (strategy.get("rampup_duration") or 0) - benchmark.get("warmup_duration", 0)
    if ramp > _BRIEF_RAMP * benchmark.get("duration", 0):
        return {"skip": "`rampup_duration` changes its load over time; measure with a warm-up that is as long"}

    def mean(metric: str, requests: str = "successful") -> Any:
        return metrics[metric][requests]["mean"]

    output = metrics["output_token_count"]["successful"]
    figures = {
        "input_tokens": mean("prompt_token_count"),
        "output_tokens": output["mean"],
        "spread_percent": spread_percent(output["mean"], output.get("std_dev")),
        "ttft_ms": mean("time_to_first_token_ms") or None,
        "tpot_ms": mean("inter_token_latency_ms") or None,
        "output_tokens_per_s": mean("output_tokens_per_second", "total"),
        "cached_percent": _cached_percent(benchmark),
    }
    doubts = []
    if cut_off:
        doubts.append(f"{cut_off} of {totals['total']} requests were cut off at its end; times are of the others")
    data = json.dumps([settings, benchmark.get("config"), benchmark.get("request_loader")])
    if figures["cached_percent"] is None and (metrics.get("turns") or _PREFIX.search(data)):
        doubts.append(SHARED_PREFIXES)
    images = ((metrics.get("image") or {}).get("images") or {}).get("input")  # Null or zeros in a run of text.
    if images and images["total"]["mean"]:
        doubts.append(IMAGES)
    figures["warning"] = "; ".join(doubts) or None
    return counts | figures | _load(strategy, completed, mean("request_concurrency", "total"))


def _cached_percent(benchmark: Mapping[str, Any]) -> float | None:
    """Only its list of requests has the hits, and only where the server reports them."""
    requests = (benchmark.get("requests") or {}).get("successful") or ()
    hits = [each["cached_tokens"] for each in requests if each.get("cached_tokens") is not None]
    prompts = sum(each.get("prompt_tokens") or 0 for each in requests)
    return 100 * sum(hits) / prompts if hits and prompts else None


def _load(strategy: Mapping[str, Any], completed: int, in_flight: float) -> dict[str, object]:
    match strategy["type_"]:
        case "synchronous":
            return load(completed, in_flight, cap=1)
        case "concurrent":
            return load(completed, in_flight, cap=strategy["streams"])
        case "throughput":  # Its cap may come from a setting that the file does not record.
            return load(completed, in_flight, cap=strategy.get("max_concurrency") or max(round(in_flight), 1))
        case "constant" | "poisson" as arrivals:
            return load(completed, in_flight, strategy.get("max_concurrency"), strategy["rate"], SHAPES[arrivals])
        case other:
            return {"skip": f"its strategy `{other}` is not a steady load"}
