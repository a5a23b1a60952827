"""Static batches under closed loads. The simulator gives the expected values."""

import statistics

import pytest

import infer
from support import DENSE

ROUTED = "router : random { }, workload { input = 500, output = 300, spread = 0.2 }"
LOADS = {
    "a request finds a batch in progress": f"{ROUTED}, shard.replicas = 4, workload.concurrency = 8, "
    "serve : static { batch = 32, timeout = 100 ms }",
    "a long timeout keeps the replicas in step": f"{ROUTED}, shard.replicas = 4, workload.concurrency = 16, "
    "serve : static { batch = 32, timeout = 20 s }",
    "one round ends with the fullest replica": f"{ROUTED}, shard.replicas = 4, "
    "serve : static { batch = 4 }, workload { concurrency = 16, rounds = 1 }",
    "clients that lag end a run in small batches": "serve : static { batch = 16, timeout = 10 s }, "
    "workload { input = 500, output = 100, spread = 0.5, concurrency = 21, rounds = 10 }",
    "the longest reply seldom has the unluckiest drafts": "speculative : eagle { lookahead = 4, acceptance = 60 % }, "
    "serve : static { batch = 32 }, workload { input = 100, output = 400, spread = 0.5, concurrency = 32 }",
    "a stated batch warms up as clients do": "serve : static { batch = 8 }, engine.warmup_time = 2 s, "
    "workload { input = 500, output = 100, rounds = 2 }",
}


def spec_of(members):
    return infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}")


@pytest.mark.parametrize("members", LOADS.values(), ids=LOADS)
def test_the_estimate_follows_the_simulator(members):
    spec = spec_of(members)
    runs = [spec.simulate("it", requests=1000, seed=seed) for seed in range(8 if "rounds" in members else 1)]
    assert runs[0].estimates["throughput"] == pytest.approx(statistics.mean(run.throughput for run in runs), rel=0.1)
    ttft = statistics.mean(run.classes["all"].ttft.mean for run in runs)
    assert runs[0].estimates["ttft"] == pytest.approx(ttft, rel=0.3)


@pytest.mark.parametrize(("replicas", "is_noted"), [(4, True), (1, False)])
def test_routed_clients_ask_for_a_simulation(replicas, is_noted):
    spec = spec_of(f"{ROUTED}, serve : static {{ batch = 4 }}, shard.replicas = {replicas}")
    assert any("stay in step" in note for note in spec.compile(only="it").notes) == is_noted


def test_drafts_add_no_steps_to_replies_of_one_token():
    members = "speculative : eagle { lookahead = 4, acceptance = 60 % }, serve : static { batch = 32 }"
    run = spec_of(f"{members}, workload {{ input = 20, output = 1, concurrency = 32 }}").simulate("it", requests=100)
    assert run.estimates["throughput"] == pytest.approx(run.throughput, rel=0.02)


def test_the_slowest_replica_has_long_replies_and_their_slow_steps():
    spec = spec_of(
        "model = llama_3_1_8b, shard { tensor = 1, replicas = 8 }, serve : static { batch = 32 }, "
        "workload { input = 50, output = 4000, output_sigma = 0.6, concurrency = 256, rounds = 1 }"
    )
    runs = [spec.simulate("it", seed=seed) for seed in range(12)]
    assert runs[0].estimates["throughput"] == pytest.approx(statistics.mean(run.throughput for run in runs), rel=0.1)
