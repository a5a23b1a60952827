"""What a router does to the queues, apart from the caches. The simulator gives the expected values."""

import pytest

import infer
from support import CONVERSATIONS

SHORT_REPLIES = "workload { input = 6000, output = 40, spread = 0.5, turns = 1 }, shard.replicas = 8"
BALANCED = "router : least_loaded { }"


def simulated(members, load="rate = 0.5 req/s"):
    base = CONVERSATIONS.replace("rate = 0.5 req/s", load)
    text = f"{base}\ndeployment short : base {{ {SHORT_REPLIES} }}\ndeployment it : short {{ {members} }}"
    return infer.loads(text).simulate("it", requests=2000)


@pytest.mark.parametrize("rate", [8, 16])
def test_the_least_loaded_replica_spares_a_reply_most_stalls(rate):
    balanced, scattered = (
        simulated(f"workload.rate = {rate} req/s, router : {router} {{ }}") for router in ("least_loaded", "random")
    )
    assert balanced.classes["all"].tpot.mean < 0.85 * scattered.classes["all"].tpot.mean
    for run in (balanced, scattered):
        assert run.estimates["tpot"] == pytest.approx(run.classes["all"].tpot.mean, rel=0.1)
        assert run.estimates["ttft"] == pytest.approx(run.classes["all"].ttft.mean, rel=0.2)


def test_a_router_keeps_prompts_from_starving_a_short_reply():
    """Prefills take much of the time and go first, but a replica that has one gets few others."""
    run = simulated("workload { output = 20, rate = 48 req/s }, shard.replicas = 16, engine = sglang, " + BALANCED)
    assert run.estimates["tpot"] == pytest.approx(run.classes["all"].tpot.mean, rel=0.1)
    assert run.estimates["ttft"] == pytest.approx(run.classes["all"].ttft.mean, rel=0.1)


def test_more_load_never_helps_behind_a_balancing_router():
    text = f"""{CONVERSATIONS}
        deployment it : base {{ {SHORT_REPLIES}, {BALANCED} }}
        table rates of it {{ sweep workload.rate in steps(2 req/s, 30 req/s, 57), show [ttft, ttft_p99, tpot] }}"""
    rows = list(infer.loads(text).compile(only="rates").tables["rates"])
    for metric in ("ttft", "ttft_p99", "tpot"):
        assert [row[metric] for row in rows] == sorted(row[metric] for row in rows)


def test_clients_that_are_routed_at_random_meet_one_another():
    """Eight clients would each have a replica to themselves. At random, one finds 7 / 8 of another."""
    run = simulated("", load="concurrency = 8")
    assert run.estimates["tpot"] == pytest.approx(run.classes["all"].tpot.mean, rel=0.15)
    assert run.estimates["throughput"] == pytest.approx(run.throughput, rel=0.1)


def test_clients_that_are_routed_at_random_queue_before_the_mean_replica_is_full():
    """Six clients for every eight slots, and yet most of TTFT is the wait for one."""
    run = simulated("workload { input = 1000, output = 400 }, serve.batch = 8", load="concurrency = 48")
    assert run.estimates["ttft"] == pytest.approx(run.classes["all"].ttft.mean, rel=0.3)
    assert run.estimates["tpot"] == pytest.approx(run.classes["all"].tpot.mean, rel=0.15)


def test_a_closed_load_of_conversations_is_simulated_in_its_steady_state():
    """Were all to begin with their short first prompts, too many would open, and age together in waves of 30%."""
    run = simulated("workload { input = 20_000, turns = 10, pause = 30 s }, shard.replicas = 1", "concurrency = 200")
    assert run.throughput == pytest.approx(run.estimates["throughput"], rel=0.08)


def test_a_routed_prompt_waits_out_the_step_of_its_own_prefill_replica():
    pools = "serve : disaggregated { prefill.shard { attention_data = 8, replicas = 4 } }, shard.replicas = 16"
    run = simulated(f"{pools}, {BALANCED}", "rate = 90 req/s")
    assert run.estimates["ttft"] == pytest.approx(run.classes["all"].ttft.mean, rel=0.1)


def test_no_reply_is_faster_than_one_alone_however_clients_are_routed():
    text = f"""{CONVERSATIONS.replace("rate = 0.5 req/s", "concurrency = 1")}
        deployment it : base {{ {SHORT_REPLIES}, serve.batch = 8 }}
        table t of it {{ sweep workload.output in [2, 4, 40], sweep workload.concurrency in 1..100, show [tpot] }}"""
    tpots = [row["tpot"] for row in infer.loads(text).compile(only="t").tables["t"]]
    assert min(tpots) == pytest.approx(tpots[0], rel=0.01)


@pytest.mark.parametrize(
    "members",
    [
        "shard.attention_data = 4, router : cache_aware { }, engine.routes_only_to_replicas = true",
        "model.layers.decoder.attention.window = 128, workload.output = 2000",
    ],
)
def test_the_simulator_keeps_the_engines_rules_too(members):
    run = infer.loads(f"{CONVERSATIONS}deployment it : base {{ {members} }}").simulate("it", requests=300)
    assert run.hit_rate == pytest.approx(run.estimates["hit_rate"], abs=0.04)
