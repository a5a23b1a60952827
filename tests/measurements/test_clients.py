"""Records are laid out as in each client's source. Expected values are worked out by hand from them."""

import json

import pytest

import infer
from infer._api.runs.reading import read_runs
from infer._api.spec import registry
from infer.compiler.calibration.cases import cases_of
from support import DENSE, reference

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
CONSOLE = """Traffic request rate: inf
Maximum request concurrency: 8
============ Serving Benchmark Result ============
Successful requests:                     40
Benchmark duration (s):                  5.00
Total input tokens:                      20000
Total generated tokens:                  4040
Output token throughput (tok/s):         808.00
Peak output token throughput (tok/s):    900.00
Mean TTFT (ms):                          100.00
Mean TPOT (ms):                          9.00
==================================================
"""
LLMPERF = {
    "num_concurrent_requests": 8,
    "results_num_completed_requests": 40,
    "results_number_input_tokens_mean": 500,
    "results_number_output_tokens_mean": 101,
    "results_ttft_s_mean": 0.1,
    "results_inter_token_latency_s_mean": 0.0099,
    "results_end_to_end_latency_s_mean": 1.0,
    "results_mean_output_throughput_token_per_s": 808,
}
STAGE = {
    "load_summary": {"requested_rate": 40, "concurrency": 8},
    "successes": {
        "count": 40,
        "latency": {"time_to_first_token": {"mean": 0.1}, "time_per_output_token": {"mean": 0.009}},
        "throughput": {"output_tokens_per_sec": 808},
        "prompt_len": {"mean": 500},
        "output_len": {"mean": 101},
    },
}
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
        ",".join(["", "label", *VLLM]) + "\n" + ",".join(["0", "", *map(str, VLLM.values())]),
        SGLANG,
        AIPERF,
        AIPERF_CSV,
        AIPERF_CSV.replace(",", ";").replace(".", ",").encode("utf-16"),
        guidellm({"type_": "concurrent", "streams": 8}),
        CONSOLE,
        LLMPERF,
        STAGE,
    ],
)
def test_every_client_gives_the_same_run(read, content):
    (run,) = read(content).runs
    assert run.settings == SETTINGS
    assert run.measured == pytest.approx({"ttft": 0.1, "tpot": 0.009, "throughput": 808})


def test_the_metadata_that_vllms_help_suggests_is_read(read):
    (run,) = read(VLLM | {"tp": "4", "pp": "2"}).runs
    assert run.settings == SETTINGS | {"shard.tensor": "4", "shard.pipeline": "2"}


@pytest.mark.parametrize(
    ("stated", "is_warned"),
    [
        ({"datasets": [{"type": "synthetic", "entries": 10}]}, True),
        ({"datasets": [{"type": "synthetic", "entries": 40}]}, False),
        ({"datasets": [{"type": "synthetic", "entries": 10, "turns": {"mean": 4}}]}, False),
        ({"num_dataset_entries": 10}, True),
    ],
)
def test_prompts_that_are_sent_again_get_a_warning(read, stated, is_warned):
    found = read(AIPERF | {"input_config": AIPERF["input_config"] | stated})
    assert any("40 requests repeat 10 prompts" in warning for warning in found.warnings) == is_warned


def test_a_cap_that_is_not_reached_leaves_the_load_open(read):
    (run,) = read(VLLM | {"request_rate": 8.0, "max_concurrency": 256}).runs
    assert run.settings["workload.rate"] == "8 req/s"
    assert "workload.concurrency" not in run.settings


def test_a_sweep_gives_a_run_for_each_steady_load(read):
    found = read(guidellm({"type_": "poisson", "rate": 8}, {"type_": "constant", "rate": 8}, {"type_": "trace"}))
    assert [run.settings["workload.burstiness"] for run in found.runs] == ["1", "100"]
    assert "run 3: left out" in found.warnings[0]


def aiperf(**phase):
    return AIPERF | {"input_config": {"phases": [{"name": "profiling", **phase}]}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (aiperf(type="concurrency", concurrency=8, concurrency_ramp={"duration": 3}), "`concurrency_ramp` changes"),
        (aiperf(type="poisson", rate=8, rate_ramp={"duration": 3}), "`rate_ramp` changes"),
        (aiperf(type="concurrency", concurrency=8, adaptive_scale=True), "`adaptive_scale` changes"),
        (AIPERF | {"input_config": {"loadgen": {"concurrency": 8, "concurrency_ramp_duration": 3}}}, "changes"),
        (VLLM | {"max_concurrency": None, "max_concurrent_requests": 12}, "followed a trace"),
        (CONSOLE.replace("Maximum request concurrency", "Other").replace("Traffic", "Other"), "shows no load"),
        ("Traffic ramp-up strategy: linear.\n" + CONSOLE, "ramps up"),
        (STAGE | {"load_summary": {"count": 40}}, "states no load"),
        (STAGE | {"load_summary": {"requested_rate": 1, "achieved_rate": 8}}, "its stage states 1"),
        (AIPERF | {"input_config": {"perf_analyzer": {"stimulus": {"fixed_schedule": None}}}}, "a schedule"),
        (AIPERF | {"input_config": {"perf_analyzer": {"stimulus": {"session_concurrency": 8}}}}, "or sessions"),
    ],
)
def test_a_load_that_is_not_steady_is_left_out(read, content, cause):
    found = read(content)
    assert not found.runs
    assert cause in found.warnings[0]


def one_benchmark(strategy=None, **more):
    (benchmark,) = guidellm(strategy or {"type_": "concurrent", "streams": 8})["benchmarks"]
    return {"benchmarks": [benchmark | {"metrics": benchmark["metrics"] | more.pop("metrics", {})} | more]}


@pytest.mark.parametrize("strategy", [{"type_": "concurrent", "streams": 8}, {"type_": "constant", "rate": 8}])
@pytest.mark.parametrize(("warmup", "runs"), [(0, 0), (28, 1), (30, 1)])
def test_guidellms_ramp_must_lie_in_its_warm_up(read, strategy, warmup, runs):
    found = read(one_benchmark(strategy | {"rampup_duration": 30}, duration=60, warmup_duration=warmup))
    assert len(found.runs) == runs
    assert runs or "`rampup_duration` changes" in found.warnings[0]


def test_guidellm_gives_its_cache_hits(read):
    requests = [{"prompt_tokens": 400, "cached_tokens": None}, {"prompt_tokens": 600, "cached_tokens": 450}]
    found = read(one_benchmark(requests={"successful": requests}, metrics={"turns": [{"turn_index": 1}]}))
    assert (found.runs[0].settings["workload.cached"], list(found.warnings)) == ("45 %", [])


def configured(**more):
    return AIPERF | {"input_config": AIPERF["input_config"] | more}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (one_benchmark(metrics={"turns": [{"turn_index": 1}]}), "share prefixes"),
        (one_benchmark() | {"args": {"data": ["prompt_tokens=100,prefix_tokens=400"]}}, "share prefixes"),
        (one_benchmark() | {"config": {"prefix_buckets": [{"prefix_tokens": 400}]}}, "share prefixes"),
        (one_benchmark() | {"config": {"prefix_tokens": 0, "prefix_tokens_max": 9}}, None),
        (one_benchmark(metrics={"image": {"images": {"input": {"total": {"mean": 1}}}}}), "images"),
        (one_benchmark(metrics={"image": {"images": {"input": None, "output": None}}}), None),
        (configured(datasets=[{"prefix_prompts": {"shared_system_length": 400}}]), "share prefixes"),
        (configured(datasets=[{"turns": {"mean": 4}}]), "share prefixes"),
        (configured(datasets=[{"turns": {"mean": 1}}]), None),
        (configured(input={"prompt": {"prefix_prompt": {"pool_size": 2, "length": 400}}}), "share prefixes"),
        (configured(input={"conversation": {"turn": {"mean": 3}}}), "share prefixes"),
        (configured(input={"prefix_prompt": {"num": 2, "length": 100}}), "share prefixes"),
        (configured(input={"prefix_prompt": {"num": 0, "length": 100}}), None),
        (configured(datasets=[{"images": {"width": {"mean": 512}, "batch_size": 1}}]), "images"),
        (configured(endpoint={"urls": ["a", "b"]}), "over 2 servers"),
        (aiperf(type="concurrency", concurrency=8, prefill_concurrency=1), "held its requests back"),
    ],
)
def test_what_no_column_holds_gets_a_warning(read, content, cause):
    found = read(content)
    assert len(found.runs) == 1
    assert [cause in warning for warning in found.warnings] == [True] * bool(cause)


def test_a_log_gives_each_summary_its_own_load(read):
    paced = CONSOLE.replace("rate: inf", "rate: 8.0").replace("concurrency: 8", "concurrency: None")
    closed, opened = read(CONSOLE + paced).runs
    assert (closed.settings["workload.concurrency"], opened.settings["workload.rate"]) == ("8", "8 req/s")


def test_a_summary_without_streaming_has_no_ttft(read):
    """With `--disable-stream`, SGLang's client times the whole reply as its first token."""
    (run,) = read(CONSOLE.replace("100.00", "1000.00").replace(" 9.00", "-0.00")).runs
    assert list(run.measured) == ["throughput"]


def test_genai_perf_gives_its_rate_and_paces_evenly(read):
    (run,) = read(AIPERF | {"input_config": {"perf_analyzer": {"stimulus": {"request_rate": 8}}}}).runs
    assert (run.settings["workload.rate"], run.settings["workload.burstiness"]) == ("8 req/s", "100")


def test_genai_perf_without_streaming_has_no_ttft(read):
    config = {"endpoint": {"streaming": False}, "perf_analyzer": {"stimulus": {"concurrency": 8}}}
    (run,) = read(AIPERF | {"input_config": config}).runs
    assert list(run.measured) == ["throughput"]


def test_a_point_of_genai_perfs_sweep_does_not_get_the_default_load(read):
    config = {"subcommand": "analyze", "perf_analyzer": {"stimulus": {"concurrency": 1}}}
    assert read(AIPERF | {"input_config": config}).runs[0].settings == SETTINGS


def test_arrivals_of_an_unknown_shape_give_no_ttft(read):
    (run,) = read(aiperf(type="gamma", rate=8)).runs
    assert (run.settings["workload.rate"], sorted(run.measured)) == ("8 req/s", ["tpot"])


def test_inference_perfs_open_loads_are_poisson(read):
    successes = STAGE["successes"] | {"prompt_tokens": {"total": 20_000, "cached": 5000}}
    (run,) = read({"load_summary": {"requested_rate": 8, "achieved_rate": 8.9}, "successes": successes}).runs
    assert [run.settings[f"workload.{name}"] for name in ("rate", "burstiness", "cached")] == ["8 req/s", "1", "25 %"]
    assert sorted(run.measured) == ["tpot", "ttft"]


@pytest.mark.parametrize(("steps", "gain"), [(1600, 2.5), (800, 4000 / 2800)])
def test_vllms_acceptance_length_counts_the_steps_without_a_draft(read, steps, gain):
    """Of 4000 decoded tokens, 800 drafted steps give 2000, and the other 2000 take a step each."""
    counts = {"acceptance_length": 2.5, "num_drafts": steps, "draft_tokens": 2 * steps}
    counts["per_position_acceptance_rates"] = [0.8, 0.4, 0.2, 0.1]
    (run,) = read(VLLM | {f"spec_decode_{name}": value for name, value in counts.items()}).runs
    assert float(run.settings["speculative.accepted_length"]) == pytest.approx(gain)
    assert run.settings["speculative.lookahead"] == "4"


@pytest.mark.parametrize(
    ("algorithm", "path", "drafter"),
    [
        ("EAGLE", "org/target", "mtp"),
        ("EAGLE", "org/Target-NextN", "mtp"),
        ("FROZEN_KV_MTP", "org/assistant", "mtp"),
        ("EAGLE", "org/head", "eagle"),
        ("STANDALONE", "org/small", "unknown"),
    ],
)
def test_sglangs_drafters(read, algorithm, path, drafter):
    server = {"model_path": "org/target", "speculative_algorithm": algorithm, "speculative_draft_model_path": path}
    assert read(SGLANG | {"server_info": server, "accept_length": 2}).runs[0].drafter == drafter


def test_sglang_gives_its_cache_hits_and_its_limits(read):
    server = {"max_running_requests": 8, "chunked_prefill_size": 2048}
    (run,) = read(SGLANG | {"server_info": server, "cache_report": {"cache_hit_rate_pct": 62.5}}).runs
    assert [run.settings[path] for path in ("workload.cached", "serve.batch", "serve.chunk")] == ["62.5 %", "8", "2048"]


def test_what_sglangs_server_had_off_is_not_taken_from_the_base(read, tmp_path):
    members = "workload.prefix = 400, speculative : mtp { lookahead = 2 }, serve : disaggregated { }"
    (tmp_path / "spec.infer").write_text(f"{DENSE}deployment served : base {{ {members} }}")
    server = {"speculative_algorithm": None, "disaggregation_mode": "null", "disable_radix_cache": True}
    runs = read(SGLANG | {"server_info": server}).runs
    (case,), _ = cases_of(runs, infer.loads("")._document.language, tmp_path / "spec.infer", "served")
    assert [case.node.at(path) for path in ("speculative", "serve.prefill", "workload.prefix")] == [None] * 3


def test_sglangs_router_gives_both_pools(read):
    servers = {"prefill": [{"tp_size": 4}] * 3, "decode": [{"tp_size": 8, "attn_dp_size": 8, "ep_size": 8}]}
    (run,) = read(SGLANG | {"server_info": servers}).runs
    paths = ("serve.prefill.shard.tensor", "serve.prefill.shard.replicas", "shard.attention_data", "shard.replicas")
    assert [run.policy, *map(run.settings.get, paths)] == ["disaggregated", "4", "3", "8", "1"]


@pytest.mark.parametrize(
    ("stated", "drafter"), [("", ("eagle", 3)), ("speculative : mtp { lookahead = 2 }", ("mtp", 2))]
)
def test_acceptance_and_cache_hits_reach_the_deployment(read, tmp_path, stated, drafter):
    extras = {"spec_decode_acceptance_length": {"avg": 2.8}, "usage_prompt_cache_read_tokens": {"avg": 450}}
    (tmp_path / "spec.infer").write_text(f"{DENSE}deployment served : base {{ {stated} }}")
    language = infer.loads("")._document.language
    (case,), _ = cases_of(read(AIPERF | extras).runs, language, tmp_path / "spec.infer", "served")
    assert (case.node.at("speculative.accepted_length"), case.node.at("workload.cached")) == pytest.approx((2.8, 0.9))
    assert (case.node.at("speculative").label, case.node.at("speculative.lookahead")) == drafter


def test_sglang_names_its_attention_ranks_and_its_drafter(read):
    server = {"tp_size": 8, "dp_size": 1, "attn_dp_size": 8, "enable_dp_attention": True}
    server |= {"speculative_algorithm": "EAGLE3", "speculative_num_draft_tokens": 6}
    (run,) = read(SGLANG | {"server_info": server, "accept_length": 3.5}).runs
    paths = ("shard.tensor", "shard.attention_data", "speculative.lookahead", "speculative.accepted_length")
    assert [run.drafter, *map(run.settings.get, paths)] == ["eagle", "1", "8", "5", "3.5"]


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
        (SGLANG | {"errors": ["timeout"] * 20 + [""] * 40}, 0, "20 of 60 requests failed"),
        (VLLM | {"completed": 0}, 0, "40 of 40 requests failed"),
        (VLLM | {"ramp_up_strategy": "linear"}, 0, "ramps up"),
        (VLLM | {"total_output_tokens": None}, 0, "in place of a number"),
        (VLLM | {"mean_tpot_ms": 0.009}, 0, "is it in seconds"),
        (SGLANG | {"server_info": {"speculative_algorithm": "DFLASH"}}, 0, "drafts with DFLASH"),
        (SGLANG | {"server_info": {"speculative_algorithm": "EAGLE3", "speculative_eagle_topk": 8}}, 0, "a tree"),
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


def test_each_run_of_a_vllm_sweep_has_its_own_servers_settings(read):
    swept = [{"max_num_seqs": 8, "tensor-parallel-size": "2"}, {"kv_cache_dtype": "fp8_e4m3", "enforce_eager": True}]
    found = read([VLLM | overrides for overrides in swept])
    paths = ("serve.batch", "shard.tensor", "quantization.kv_cache")
    assert [[run.settings.get(path) for path in paths] for run in found.runs] == [["8", "2", None], [None, None, "fp8"]]
    assert ["`enforce_eager` cannot be read" in warning for warning in found.warnings] == [True]


@pytest.mark.parametrize(("size", "warnings"), [("1", 0), ("2", 1)])
def test_a_servers_setting_that_is_off_needs_no_warning(read, size, warnings):
    """`--metadata` saves text."""
    metadata = {"enforce_eager": "False", "quantization": "None", "data_parallel_size": size}
    assert len(read(VLLM | metadata).warnings) == warnings


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"dataset_name": "generated-shared-prefix"}, "measure with `--cache-report`"),
        ({"dataset_name": "generated-shared-prefix", "cache_report": {"cache_hit_rate_pct": 80}}, None),
        ({"dataset_name": "generated-shared-prefix", "server_info": {"disable_radix_cache": True}}, None),
        ({"total_input_vision_tokens": 9000}, "taken as text"),
        ({"server_info": {"quantization": "fp8", "disable_cuda_graph": False}}, "`quantization` cannot be read"),
    ],
)
def test_what_an_sglang_run_has_no_column_for_gets_a_warning(read, keys, cause):
    found = read(SGLANG | keys)
    assert (len(found.runs), [cause in warning for warning in found.warnings]) == (1, [True] if cause else [])


def test_a_run_with_several_sequences_a_request_is_left_out(read):
    assert len(read(VLLM | {"best_of": 1}).runs) == 1
    assert "several sequences" in str(read(VLLM | {"best_of": 4}).warnings)


def test_a_dataset_with_fewer_prompts_than_were_asked_for_has_no_failures(read):
    found = read(VLLM | {"num_prompts": 1000, "failed": 0})
    assert (len(found.runs), found.warnings) == (1, ())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (VLLM | {"run_number": -1}, "warm-up"),
        (VLLM | {"diffusion_denoising_steps": 900, "spec_decode_acceptance_length": 20}, "denoises"),
        ({key: VLLM[key] for key in VLLM if key != "mean_tpot_ms"} | {"request_rate": 9}, "its rate or its cap"),
        (SGLANG | {"dataset_name": "mooncake", "request_rate": 8, "max_concurrency": None}, "replays a trace"),
        (SGLANG | {"total_input_tokens": 0}, "conversations"),
        (SGLANG | {"server_info": {"dllm_algorithm": "LowConfidence"}}, "denoises"),
        (SGLANG | {"server_info": {"disaggregation_mode": "decode"}}, "only decodes"),
        ("Self timing is set, using the timestamps from the trace file.\n" + CONSOLE, "follows a trace"),
    ],
)
def test_a_run_that_is_no_steady_load_on_a_whole_server_is_left_out(read, content, cause):
    found = read(content)
    assert (found.runs, cause in found.warnings[0]) == ((), True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (VLLM | {"decode-context-parallel-size": 4}, "`decode_context_parallel_size`"),
        (VLLM | {"kv_cache_dtype": "turboquant_k8v4"}, "`kv_cache_dtype`"),
        (VLLM | {"random_prefix_len": 400}, "share prefixes"),
        (VLLM | {"spec_decode_draft_tokens": 700, "spec_decode_verified_tokens": 300}, "only some of its drafts"),
        (
            SGLANG | {"server_info": {"dcp_size": 4, "attn_cp_size": 1, "kv_cache_dtype": "auto"}},
            "'s `dcp_size` cannot",
        ),
        (SGLANG | {"server_info": {"disaggregation_mode": "prefill", "tp_size": 2}}, "only a prefill server"),
    ],
)
def test_a_setting_that_the_base_must_supply_gets_a_warning(read, content, cause):
    found = read(content)
    assert [cause in warning for warning in found.warnings] == [True]
    assert "shard.tensor" not in found.runs[0].settings


def test_a_4_bit_kv_cache_and_printed_cache_hits_are_read(read):
    (narrow,) = read(SGLANG | {"server_info": {"kv_cache_dtype": "nvfp4"}}).runs
    (cached,) = read(CONSOLE.replace("Mean TTFT", "Cache hit rate:     80.0%\nMean TTFT")).runs
    assert (narrow.settings["quantization.kv_cache"], cached.settings["workload.cached"]) == ("nvfp4", "80 %")


def test_a_sweeps_table_with_ten_thousand_latencies_in_a_cell_is_read(read):
    row = ",".join(map(str, VLLM.values()))
    (run,) = read(f'{",".join(VLLM)},latencies\n{row},"{[1 / 3] * 10_000}"\n').runs
    assert run.settings["workload.concurrency"] == "8"


@pytest.mark.parametrize(("share", "is_warned"), [(0.05, False), (2, True)])
def test_vllms_probes_are_requests_that_its_totals_leave_out(read, share, is_warned):
    """`--probe-request-rate` sends them beside the load, past `--max-concurrency` (benchmarks/serve.py)."""
    found = read(VLLM | {"probe_completed": round(share * VLLM["completed"])})
    assert any("probe" in warning for warning in found.warnings) is is_warned


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("benchmark_args=TrafficArgs(dataset_name='generated-shared-prefix', fake_prefill=False)", "share prefixes"),
        ("Namespace(dataset_name='prefix_repetition', random_prefix_len=0)", "share prefixes"),
        ("Namespace(dataset_name='random', random_prefix_len=400)", "share prefixes"),
        ("Namespace(dataset_name='random-mm', random_prefix_len=0)", "images"),
        ("Total input vision tokens:               9000", "images"),
        ("Probe requests completed:                80", "probe"),
        ("benchmark_args=TrafficArgs(dataset_name='random', fake_prefill=True)", "only decodes"),
    ],
)
def test_a_log_gets_the_warnings_that_its_lines_call_for(read, line, warning):
    """As the same run's JSON does. The second run of the log has no such line."""
    found = read(f"{line}\n{CONSOLE}Namespace(dataset_name='random', random_prefix_len=0)\n{CONSOLE}")
    assert [warning in each for each in found.warnings] == [True]
