"""GuideLLM's benchmarks.json, from 0.2 to 0.8.

Its `time_per_output_token_ms` includes the first token; `inter_token_latency_ms` is what others call TPOT.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from infer.plugin import Reader
from infer.plugins.clients.load import SHAPES, load, spread_percent


class GuideLLM(Reader):
    name = "GuideLLM"

    def from_json(self, record: Mapping[str, Any]) -> Iterator[Mapping[str, object]]:
        benchmarks = record.get("benchmarks")
        if isinstance(benchmarks, list) and any(isinstance(each, dict) and "metrics" in each for each in benchmarks):
            yield from map(_row, benchmarks)


def _row(benchmark: Mapping[str, Any]) -> dict[str, object]:
    metrics = benchmark["metrics"]
    totals = benchmark.get("request_totals") or metrics["request_totals"]
    completed, cut_off = totals["successful"], totals["incomplete"]
    counts: dict[str, object] = {"completed": completed, "failed": totals["errored"]}
    if not completed:
        return counts
    if cut_off > completed:
        return {"skip": f"it ended with {cut_off} requests unfinished and only {completed} finished; run for longer"}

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
    }
    if cut_off:
        figures["warning"] = f"{cut_off} of {totals['total']} requests were cut off at its end; times are of the others"
    strategy = (benchmark.get("config") or benchmark["args"])["strategy"]
    return counts | figures | _load(strategy, completed, mean("request_concurrency", "total"))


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
