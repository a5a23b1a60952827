"""Records are laid out as in each client's source. Expected values are worked out by hand from them."""

import json

import pytest

from infer._api.runs.reading import read_runs
from infer._api.spec import registry
from support import reference

# 8 clients each send 5 requests of 0.1 + 100 * 0.009 = 1 s, and so get 40 * 101 tokens in 5 s.
BENCH = {
    "request_rate": "inf",
    "max_concurrency": 8,
    "duration": 5.0,
    "completed": 40,
    "total_input_tokens": 20_000,
    "total_output_tokens": 4040,
    "output_throughput": 808.0,
    "mean_ttft_ms": 100.0,
    "mean_tpot_ms": 9.0,
}
VLLM = BENCH | {"num_prompts": 40, "burstiness": 1.0}
SGLANG = BENCH | {"request_rate": float("inf"), "mean_e2e_latency_ms": 1000.0}
AIPERF = {
    "request_count": {"unit": "requests", "avg": 40},
    "request_throughput": {"unit": "requests/sec", "avg": 8.0},
    "request_latency": {"unit": "ms", "avg": 1000.0},
    "input_sequence_length": {"unit": "tokens", "avg": 500.0},
    "output_sequence_length": {"unit": "tokens", "avg": 101.0},
    "output_token_count": {"unit": "tokens", "avg": 30.0},
    "time_to_first_token": {"unit": "sec", "avg": 0.1},
    "inter_token_latency": {"unit": "ms", "avg": 9.0},
    "output_token_throughput": {"unit": "tokens/sec", "avg": 808.0},
    "input_config": {
        "phases": [
            {"name": "warmup", "type": "concurrency", "concurrency": 1},
            {"name": "profiling", "type": "concurrency", "concurrency": 8},
        ]
    },
}
AIPERF_CSV = """Metric,avg,min
Input Sequence Length (tokens),500.00,500.00
Inter Token Latency (ms),9.00,8.00
Output Sequence Length (tokens),101.00,101.00
Request Latency (ms),1000.00,990.00
Time to First Token (ms),100.00,90.00

Metric,Value
Output Token Throughput (tokens/sec),808.00
Request Count,40.00
Request Throughput (requests/sec),8.00
"""
SETTINGS = {"workload.input": "500", "workload.output": "101", "workload.concurrency": "8", "workload.rounds": "5"}


def guidellm(*strategies):
    means = {
        "prompt_token_count": 500,
        "output_token_count": 101,
        "time_to_first_token_ms": 100,
        "inter_token_latency_ms": 9,
        "time_per_output_token_ms": 9.9,
        "output_tokens_per_second": 808,
        "request_concurrency": 8,
    }
    metrics = {name: {"successful": {"mean": mean}, "total": {"mean": mean}} for name, mean in means.items()}
    metrics["request_totals"] = {"successful": 40, "errored": 0, "incomplete": 0, "total": 40}
    return {"benchmarks": [{"config": {"strategy": strategy}, "metrics": metrics} for strategy in strategies]}


@pytest.mark.parametrize(
    "content",
    [
        VLLM,
        VLLM | {"request_rate": 1000.0},
        SGLANG,
        AIPERF,
        AIPERF_CSV,
        AIPERF_CSV.replace(",", ";").replace(".", ",").encode("utf-16"),
        guidellm({"type_": "concurrent", "streams": 8}),
    ],
)
def test_every_client_gives_the_same_run(read, content):
    (run,) = read(content).runs
    assert run.settings == SETTINGS
    assert run.measured == pytest.approx({"ttft": 0.1, "tpot": 0.009, "throughput": 808})


def test_a_cap_that_is_not_reached_leaves_the_load_open(read):
    (run,) = read(VLLM | {"request_rate": 8.0, "max_concurrency": 256}).runs
    assert run.settings["workload.rate"] == "8 req/s"
    assert "workload.concurrency" not in run.settings


def test_a_sweep_gives_a_run_for_each_steady_load(read):
    found = read(guidellm({"type_": "poisson", "rate": 8}, {"type_": "constant", "rate": 8}, {"type_": "trace"}))
    assert [sorted(run.measured) for run in found.runs] == [["tpot", "ttft"], ["tpot"]]
    assert "run 2: its arrivals are not Poisson's" in found.warnings[0]
    assert "run 3: left out" in found.warnings[1]


def test_sglang_gives_its_layout_and_the_spread_of_its_lengths(read):
    server = {"tp_size": 8, "dp_size": 4, "enable_dp_attention": True, "ep_size": 8}
    (run,) = read(SGLANG | {"server_info": server, "dataset_name": "random", "random_range_ratio": 0.6}).runs
    layout = [run.settings[f"shard.{name}"] for name in ("tensor", "attention_data", "expert", "replicas")]
    assert layout == ["2", "4", "8", "1"]
    assert run.settings["workload.spread"] == "25 %"  # 0.6 to 1 is 0.8, give or take a quarter.


@pytest.mark.parametrize(
    ("record", "kept", "cause"),
    [
        (VLLM | {"num_prompts": 42}, 1, "2 of 42 requests failed"),
        (SGLANG | {"accept_length": 2.5}, 1, "accepted_length = 2.5"),
        (SGLANG | {"errors": ["timeout"] * 20 + [""] * 40}, 0, "20 of 60 requests failed"),
        (VLLM | {"completed": 0}, 0, "40 of 40 requests failed"),
        (VLLM | {"ramp_up_strategy": "linear"}, 0, "ramps up"),
        (VLLM | {"total_output_tokens": None}, 0, "in place of a number"),
        (VLLM | {"mean_tpot_ms": 0.009}, 0, "is it in seconds"),
        (AIPERF | {"was_cancelled": True}, 0, "stopped before its end"),
        (AIPERF | {"inter_token_latency": {"unit": "tokens", "avg": 9}}, 0, "not a unit of time"),
    ],
)
def test_faults_are_named_and_spare_the_other_lines(read, record, kept, cause):
    found = read(f"{json.dumps(VLLM)}\n{json.dumps(record)}\n")
    (warning,) = found.warnings
    assert len(found.runs) == 1 + kept
    assert "run 2: " in warning
    assert cause in warning


@pytest.mark.parametrize(
    ("name", "clients", "output", "tpot"),
    [
        ("vllm_bench_serve_qwen3-32b_b200_tp8.json", 100, 128, 30.05),
        ("vllm_benchmark_serving_gpt-oss-120b_h200_1p3d.json", 128, 681.96, 10.70),
        ("sglang_bench_serving_qwen3-8b_h100_tp8.jsonl", 100, 61.08, 25.30),
        ("aiperf_gpt-oss-20b.json", 89, 242.97, 27.76),
        ("aiperf_gpt-oss-20b.csv", 87, 242.97, 27.76),
        ("guidellm_benchmarks_stripped.json", 1, 128, 4.942),
    ],
)
def test_published_result_files(name, clients, output, tpot):
    found = read_runs([reference("measurements", "clients", name)], registry())
    (run,) = found.runs
    assert run.settings["workload.concurrency"] == str(clients)
    assert (float(run.settings["workload.output"]), run.measured["tpot"]) == pytest.approx((output, tpot / 1e3), 1e-3)
    assert ("11 of 100 requests failed" in " ".join(found.warnings)) == name.startswith("aiperf")
