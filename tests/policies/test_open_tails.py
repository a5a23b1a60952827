"""The 99th percentiles under open arrivals, against the simulator."""

import math
from statistics import NormalDist

import pytest

import infer
from infer.plugins.policies.continuous.long_prompts import LongPrompts

SMALL = "model = llama_3_1_8b, chip = h100_sxm"
RANKS = "model = qwen3_30b_a3b, chip = b200, engine = sglang, shard { attention_data = 8, expert = 8 }"


def simulated(members):
    return infer.loads(f"deployment it {{ {members} }}").simulate("it", requests=3000, seed=1)


@pytest.mark.parametrize(
    "members",
    [
        f"{SMALL}, engine = vllm, workload {{ input = 1200, output = 60, input_sigma = 0.8, rate = 12 req/s }}",
        f"{SMALL}, engine = vllm, workload {{ input = 1500, output = 60, burstiness = 0.5, rate = 4 req/s }}",
        f"{RANKS}, serve.chunk = 2048, workload {{ input = 2000, output = 300, spread = 0.5, rate = 25 req/s }}",
    ],
    ids=["a long prompt in its step", "a burst in its step", "left for a later group"],
)
def test_the_slowest_first_tokens_wait_for_others_prompts(members):
    simulation = simulated(members)
    assert simulation.estimates["ttft_p99"] == pytest.approx(simulation.classes["all"].ttft.p99, rel=0.25)


def test_the_slowest_replies_meet_one_very_long_prompt():
    lengths = "input = 8000, output = 100, input_sigma = 0.8, output_sigma = 0.6"
    simulation = simulated(f"{SMALL}, engine = sglang, serve.batch = 16, workload {{ {lengths}, rate = 1.5 req/s }}")
    assert simulation.estimates["tpot_p99"] == pytest.approx(simulation.classes["all"].tpot.p99, rel=0.25)


def test_no_prompt_of_a_burst_stalls_a_reply_that_has_the_only_slot():
    load = "input = 8000, output = 20, input_sigma = 0.8, rate = 0.5 req/s, burstiness = 0.1"
    text = f"deployment it {{ {SMALL}, engine = vllm, serve.batch = 1, workload {{ {load} }} }}"
    found = infer.loads(text).compile().deployments["it"]
    assert found["tpot_p99"] == pytest.approx(found["tpot"], rel=0.02)


@pytest.mark.parametrize("count", [1, 3, 10, 100])
def test_the_longest_of_several_log_normal_prompts(count):
    def at(share):
        return math.exp(0.8 * NormalDist().inv_cdf(share))

    found = LongPrompts(typical=1.0, p90=at(0.9), p99=at(0.99), widening=1.0).p99_of_longest(count)
    assert found == pytest.approx(at(0.99 ** (1 / count)), rel=0.1)
