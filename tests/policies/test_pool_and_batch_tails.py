"""The 99th percentiles of separate pools and of static batches, against the simulator."""

import pytest

import infer

SMALL = "model = llama_3_1_8b, chip = h100_sxm, engine = vllm"
VARIED = "input_sigma = 0.8, output_sigma = 0.6"
POOLS = "serve : disaggregated { batch = 64 }"
PIPELINED = "serve : disaggregated { batch = 64, prefill { shard.pipeline = 8 } }"


def both(members, metric, requests=2000):
    """The estimate of that metric's p99, and the simulated one."""
    simulation = infer.loads(f"deployment it {{ {SMALL}, {members} }}").simulate("it", requests=requests, seed=1)
    return simulation.estimates[f"{metric}_p99"], getattr(simulation.classes["all"], metric).p99


@pytest.mark.parametrize(
    "members",
    [
        f"{PIPELINED}, workload {{ input = 12000, output = 20, {VARIED}, rate = 3 req/s }}",
        f"{PIPELINED}, workload {{ input = 2000, output = 20, {VARIED}, concurrency = 3 }}",
        f"{POOLS}, workload {{ input = 12000, output = 20, {VARIED}, rate = 0.8 req/s }}",
    ],
    ids=["in a pipeline", "in a pipeline under a closed load", "behind its attention"],
)
def test_the_slowest_first_tokens_of_separate_pools_come_with_a_long_prompt(members):
    estimated, simulated = both(members, "ttft")
    assert estimated == pytest.approx(simulated, rel=0.2)


@pytest.mark.parametrize("load", ["rate = 0.5 req/s", "concurrency = 3"])
def test_the_slowest_replies_of_a_decode_pool_read_a_long_prompt(load):
    estimated, simulated = both(f"{POOLS}, workload {{ input = 12000, output = 50, {VARIED}, {load} }}", "tpot")
    assert estimated == pytest.approx(simulated, rel=0.07)


def test_a_single_round_decodes_together_although_it_takes_two_prefill_steps():
    pools = "serve : disaggregated { batch = 512, prefill { chunk = 8192, shard.replicas = 4 } }"
    load = "workload { input = 200, output = 30, concurrency = 320, rounds = 1 }"
    simulation = infer.loads(f"deployment it {{ {SMALL}, {pools}, {load} }}").simulate("it")
    assert simulation.estimates["tpot"] == pytest.approx(simulation.classes["all"].tpot.mean, rel=0.07)


@pytest.mark.parametrize(
    ("timeout", "load"),
    [
        ("", "input = 500, output = 300, concurrency = 2"),
        (", timeout = 100 ms", "input = 200, output = 300, concurrency = 40"),
        (", timeout = 100 ms", "input = 200, output = 300, burstiness = 100, rate = 0.35 req/s"),
        (", timeout = 100 ms", "input = 4000, output = 40, rate = 2 req/s"),
    ],
    ids=["one long reply", "left behind after a long reply", "even arrivals", "a long batch gathers a large one"],
)
def test_the_slowest_first_tokens_of_static_batches_wait_for_a_long_one(timeout, load):
    members = f"serve : static {{ batch = 48{timeout} }}, workload {{ {load}, {VARIED} }}"
    estimated, simulated = both(members, "ttft", requests=8000)
    assert estimated == pytest.approx(simulated, rel=0.2)
