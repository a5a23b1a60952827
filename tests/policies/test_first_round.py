"""Clients that all send at once, and the tails of closed loads, against the simulator."""

from statistics import harmonic_mean

import pytest

import infer

SMALL = "model = llama_3_1_8b, chip = h100_sxm"


def simulated(members):
    simulation = infer.loads(f"deployment it {{ {SMALL}, {members} }}").simulate("it", requests=1500)
    return simulation.estimates, simulation.classes["all"]


def test_replies_advance_while_the_rest_of_their_round_is_prefilled():
    load = "workload { input = 4000, output = 65, spread = 0.2, concurrency = 7, rounds = 1 }"
    estimates, found = simulated(f"engine = vllm, serve.chunk = 512, {load}")
    assert estimates["tpot"] == pytest.approx(found.tpot.mean, rel=0.05)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_first_replies_are_stalled_by_all_the_other_prompts(engine):
    load = "workload { input = 2000, output = 100, spread = 0.2, concurrency = 64, rounds = 1 }"
    estimates, found = simulated(f"engine = {engine}, serve.chunk = 2048, {load}")
    assert estimates["tpot_p99"] == pytest.approx(found.tpot.p99, rel=0.15)


@pytest.mark.parametrize("output", [1.5, 20])
def test_a_lone_clients_first_reply_is_no_slower_than_its_mean(output):
    load = f"workload {{ input = 1000, output = {output}, concurrency = 1, rounds = 1 }}"
    found = infer.loads(f"deployment it {{ {SMALL}, {load} }}").compile().deployments["it"]
    assert found["tpot_p99"] == pytest.approx(found["tpot"], rel=0.01)


def test_the_last_prompt_of_a_round_passes_a_pipeline_once():
    load = "workload { input = 500, output = 35, spread = 0.2, concurrency = 64, rounds = 1 }"
    estimates, found = simulated(f"engine = trtllm, engine.warmup_time = 0 s, shard.pipeline = 4, {load}")
    assert estimates["ttft_p99"] == pytest.approx(found.ttft.p99, rel=0.1)


def test_a_run_ends_with_the_replica_whose_prompts_were_the_longest():
    load = "workload { input = 8000, output = 20, input_sigma = 0.8, concurrency = 24, rounds = 2 }"
    spec = infer.loads(f"deployment it {{ {SMALL}, engine = vllm, shard.replicas = 8, {load} }}")
    runs = [spec.simulate("it", seed=seed) for seed in range(6)]
    assert runs[0].estimates["throughput"] == pytest.approx(harmonic_mean(run.throughput for run in runs), rel=0.15)


def test_a_draining_batch_still_reads_most_experts():
    load = "workload { input = 400, output = 125, spread = 0.5, concurrency = 212, rounds = 1 }"
    members = f"model = qwen3_30b_a3b, chip = l40s, engine = vllm, shard.tensor = 2, serve.batch = 256, {load}"
    simulation = infer.loads(f"deployment it {{ {members} }}").simulate("it")
    assert simulation.estimates["throughput"] == pytest.approx(simulation.throughput, rel=0.12)


def test_a_long_prompt_pays_the_fixed_cost_of_each_further_chunk():
    load = "workload { input = 2200, output = 800, input_sigma = 0.8, concurrency = 7 }"
    estimates, found = simulated(f"engine = vllm, shard.tensor = 4, serve.chunk = 512, {load}")
    assert estimates["ttft_p99"] == pytest.approx(found.ttft.p99, rel=0.25)
