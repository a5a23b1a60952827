"""Static batches under open arrivals. The simulator gives the expected values."""

import numpy as np
import pytest

import infer
from support import DENSE

TAILED = "input = 130, input_sigma = 0.8, output = 1700, output_sigma = 0.6"
RANKS = "model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 4, expert = 4 }"
LOADS = {
    "long-tailed replies": f"chip = a100_sxm_80gb, workload {{ {TAILED} }}, serve : static {{ batch = 128 }}",
    "batches far below their limit": f"workload {{ {TAILED} }}, serve : static {{ batch = 512, timeout = 2 s }}",
    "a prompt more than ranks": f"{RANKS}, workload {{ input = 8000, output = 75 }}, "
    "serve : static { batch = 16, timeout = 100 ms }",
}
BURSTS = "workload { input = 7000, output = 30, spread = 0.5, burstiness = 0.1 }"
MORE_LOADS = {
    "a burst shares its batch": f"{RANKS}, {BURSTS}, serve : static {{ batch = 16, timeout = 500 ms }}",
    "even arrivals find no batch in progress": "workload { input = 500, output = 100, burstiness = 100 }, "
    "serve : static { batch = 4, timeout = 20 ms }",
    "a router finds the idle replica": "shard.replicas = 8, router : least_loaded { }, "
    "serve : static { batch = 2, timeout = 20 ms }, workload { input = 500, output = 100 }",
}


def spec_of(members, load=0.5, more=""):
    def at(rate):
        return f"{DENSE}\ndeployment it : base {{ {members}, workload.rate = {rate:.7f} req/s }}\n"

    capacity = 0.001 / infer.loads(at(0.001)).compile(only="it").deployments["it"]["utilization"]
    return infer.loads(at(load * capacity) + more.format(low=0.1 * capacity, high=0.85 * capacity))


@pytest.mark.parametrize("members", LOADS.values(), ids=LOADS)
def test_the_estimate_follows_the_simulator(members):
    run = spec_of(members).simulate("it", requests=3000)
    assert run.estimates["tpot"] == pytest.approx(run.classes["all"].tpot.mean, rel=0.07)
    assert run.estimates["ttft"] == pytest.approx(run.classes["all"].ttft.mean, rel=0.3)


@pytest.mark.parametrize("members", MORE_LOADS.values(), ids=MORE_LOADS)
def test_a_light_load_waits_as_its_arrivals_are_spread(members):
    run = spec_of(members, load=0.1).simulate("it", requests=2000)
    assert run.estimates["ttft"] == pytest.approx(run.classes["all"].ttft.mean, rel=0.3)


@pytest.mark.parametrize("members", LOADS.values(), ids=LOADS)
def test_more_requests_never_make_a_smaller_batch(members):
    table = "table t of it {{ sweep workload.rate in steps({low:.7f} req/s, {high:.7f} req/s, 60), show [running] }}"
    sizes = np.array([row["running"] for row in spec_of(members, more=table).compile(only="t").tables["t"]])
    assert (sizes >= 0.99 * np.maximum.accumulate(sizes)).all(), sizes
    assert (sizes[1:] < 1.3 * sizes[:-1]).all(), sizes


@pytest.mark.parametrize("load", [0.9, 0.95])
def test_a_batch_that_fills_its_ranks_evenly_stays_nearly_full_near_capacity(load):
    """A 17th prompt would add half to the prefill on 8 ranks."""
    ranks = "model = qwen3_235b_a22b, chip = h200_sxm, shard { tensor = 1, attention_data = 8, expert = 8 }"
    serve = "engine = sglang, workload { input = 3000, output = 100 }, serve : static { batch = 16, timeout = 50 ms }"
    run = spec_of(f"{ranks}, {serve}", load).simulate("it", requests=3000)
    assert run.estimates["tpot"] == pytest.approx(run.classes["all"].tpot.mean, rel=0.07)
    assert run.estimates["ttft"] == pytest.approx(run.classes["all"].ttft.mean, rel=0.3)
