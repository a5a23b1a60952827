"""The *_summary.json of Ray's LLMPerf.

Its inter-token latency includes the first token, so TPOT comes from the latency and the TTFT.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from infer.plugin import Reader
from infer.plugins.clients.load import load, spread_percent


class LLMPerf(Reader):
    name = "LLMPerf"

    def from_json(self, record: Mapping[str, Any]) -> Iterator[Mapping[str, object]]:
        if "results_num_completed_requests" not in record:
            return
        completed = record["results_num_completed_requests"]
        counts = {"completed": completed, "failed": record.get("results_number_errors")}
        if not completed:
            yield counts
            return
        ttft, output = record["results_ttft_s_mean"], record["results_number_output_tokens_mean"]
        decoding = record["results_end_to_end_latency_s_mean"] - ttft
        clients = record["num_concurrent_requests"]
        figures = {
            "model_id": record.get("model"),
            "input_tokens": record["results_number_input_tokens_mean"],
            "output_tokens": output,
            "spread_percent": spread_percent(output, record.get("results_number_output_tokens_stddev")),
            "ttft_ms": 1e3 * ttft,
            "tpot_ms": 1e3 * decoding / (output - 1) if output > 1 else None,
            "output_tokens_per_s": record["results_mean_output_throughput_token_per_s"],
            "warning": "LLMPerf counts tokens with Llama's first tokenizer; with another, its lengths and TPOT are off",
        }
        yield counts | figures | load(completed, clients, clients)
