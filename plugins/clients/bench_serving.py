"""`vllm bench serve` (0.35) and SGLang's `bench_serving` (1.0), which grew from one script.

In both, totals and means are over the requests that succeeded, and TPOT leaves out the first token.
"""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from infer.plugin import Reader
from infer.plugins.clients import sglang_server, vllm_server
from infer.plugins.clients.load import drafts, load, spread_percent
from infer.plugins.clients.unread import DENOISED

_AT_ONCE = 0.8
"""Requests that are all sent at once reach at least this share of their number in flight."""


class VllmBench(Reader):
    name = "vllm bench serve"

    def from_json(self, record: Mapping[str, Any]) -> Iterator[Mapping[str, object]]:
        if "num_prompts" not in record or "completed" not in record:
            return
        if record.get("ramp_up_strategy"):
            yield {"skip": "its rate ramps up; measure at a steady load"}
            return
        if record.get("use_beam_search") or (record.get("best_of") or 1) != 1:  # Releases of 2024 save these.
            yield {"skip": "each request decodes several sequences; measure with one"}
            return
        if record.get("diffusion_denoising_steps"):
            yield {"skip": DENOISED}
            return
        if record.get("run_number") == -1:
            yield {"skip": "it is a sweep's warm-up"}
            return
        # `num_prompts` is what was asked for, and a dataset may have fewer. Older releases count no failures.
        failed = record.get("failed", record["num_prompts"] - record["completed"])
        labels = {"model_id": record.get("model_id"), "date": record.get("date")}
        yield vllm_server.columns(record) | run_of(record, failed) | labels

    def from_table(self, lines: Sequence[Sequence[str | float]]) -> Iterator[Mapping[str, object]]:
        """The summary.csv of `vllm bench sweep`: the records of its runs, as pandas writes them."""
        table = list(itertools.dropwhile(lambda cells: "total_output_tokens" not in cells, lines))
        for cells in table[1:]:
            pairs = zip(map(str, table[0]), cells, strict=False)
            yield from self.from_json({key: cell for key, cell in pairs if str(cell)[:1] not in ("", "[")})


class SGLangBench(Reader):
    name = "SGLang's bench_serving"

    def from_json(self, record: Mapping[str, Any]) -> Iterator[Mapping[str, object]]:
        if "mean_e2e_latency_ms" not in record or "completed" not in record:
            return
        if record.get("request_rate") == "trace" or record.get("dataset_name") == "mooncake":  # That ignores the rate.
            yield {"skip": "it replays a trace; measure at a steady load"}
            return
        if record["completed"] and record.get("total_input_tokens") == 0:
            yield {"skip": "it counts no input tokens, as in a run of conversations; measure single requests"}
            return
        servers = record.get("server_info") or {}
        server = next(iter(servers.get("decode") or ()), servers)
        row = run_of(record, sum(map(bool, record.get("errors", ())))) | sglang_server.columns(servers, record)
        unreported = 0 if servers.get("disable_radix_cache") else None
        row["cached_percent"] = (record.get("cache_report") or {}).get("cache_hit_rate_pct", unreported)
        row["warning"] = "; ".join(sglang_server.doubts(server, record)) or None
        if record.get("dataset_name") in ("random", "random-ids") and "random_range_ratio" in record:
            shortest = record["random_range_ratio"]  # Lengths are uniform from this share of the longest.
            row["spread_percent"] = round(100 * (1 - shortest) / (1 + shortest), 1)
        yield row | {"model_id": server.get("model_path"), "engine_version": server.get("version")}


def run_of(record: Mapping[str, Any], failed: int) -> dict[str, object]:
    completed = record["completed"]
    counts: dict[str, object] = {"completed": completed, "failed": failed}
    if not completed:
        return counts
    output = record["total_output_tokens"] / completed
    # A reply of one token has a TPOT of 0. So has one that is not streamed, whose TTFT is 0 or its whole latency.
    ttft, tpot = record.get("mean_ttft_ms") or None, record.get("mean_tpot_ms") or None
    latency = ((ttft or 0) + (output - 1) * (tpot or 0)) / 1e3
    lengths = [length for length in record.get("output_lens", ()) if length]
    figures = {
        "input_tokens": record["total_input_tokens"] / completed,
        "output_tokens": output,
        "spread_percent": spread_percent(output, statistics.pstdev(lengths) if lengths else None),
        "ttft_ms": None if record.get("mean_tpot_ms") == 0 and output > 1 else ttft,
        "tpot_ms": tpot,
        "output_tokens_per_s": record["output_throughput"],
    }
    in_flight = completed / record["duration"] * latency
    rate, cap = float(record["request_rate"] or "inf"), record.get("max_concurrency")
    if cap and not math.isinf(rate) and output > 1 and "mean_tpot_ms" not in record:
        return {"skip": "without its tpot, either its rate or its cap may have set the load; measure tpot too"}
    # A replayed trace is saved with the default rate, `inf`. Only its peak shows that requests were held back.
    peak, sent = record.get("max_concurrent_requests"), min(cap or completed, completed)
    if math.isinf(rate) and peak and peak < _AT_ONCE * sent:
        cause = f"at most {peak:g} of {sent:g} requests were in flight, so they followed a trace's times"
        return {"skip": f"{cause}; measure at a steady load"}
    own = load(completed, in_flight, cap, rate, float(record.get("burstiness", 1)))
    return counts | figures | _speculation(record) | own


def _speculation(record: Mapping[str, Any]) -> dict[str, object]:
    """vLLM counts only the steps that had a draft. An n-gram lookup often finds none, or a short one."""
    length = record.get("spec_decode_acceptance_length") or record.get("accept_length")
    steps, positions = record.get("spec_decode_num_drafts"), record.get("spec_decode_per_position_acceptance_rates")
    if not (length and steps):
        return drafts(length)
    if not positions:
        return drafts(length, math.ceil(record.get("spec_decode_draft_tokens", 0) / steps) or None)
    undrafted = max(record["total_output_tokens"] - record["completed"] - steps * length, 0)
    return drafts((steps * length + undrafted) / (steps + undrafted), len(positions))
