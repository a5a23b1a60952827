"""Every policy under open and closed loads."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import infer
from infer.compiler.runtime.evaluated import Points
from infer.compiler.runtime.programs import evaluator
from infer.compiler.runtime.structure import paths
from support import DENSE, errors, variant

STATIC = "serve : static { batch = 16 }"
POOLS = "serve : disaggregated { batch = 16, prefill { shard.tensor = 8 } }"
POLICIES = {"continuous": "serve : continuous { batch = 16 }", "static": STATIC, "disaggregated": POOLS}


def at(rate, members=""):
    return variant(f"workload.rate = {rate} req/s\n{members}")


def capacity(members=""):
    return 0.01 / at(0.01, members)["utilization"]


@pytest.mark.parametrize("policy", ["continuous", "static"])
def test_a_batch_of_one_is_m_d_1(policy):
    """The mean wait is load * service / (2 (1 - load))."""
    members = f"serve : {policy} {{ batch = 1 }}"
    idle, service = at(1e-6, members), 1 / capacity(members)
    assert at(0.6 / service, members)["ttft"] - idle["ttft"] == pytest.approx(0.6 * service / 0.8, rel=1e-3)


def test_a_trickle_of_requests_is_served_as_one_client_is():
    trickle, one = at(1e-6), variant("workload.concurrency = 1")
    for name in ("ttft", "tpot", "ttft_p99", "tpot_p99"):
        assert trickle[name] == pytest.approx(one[name], rel=0.02)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_capacity_is_what_a_long_queue_of_clients_gets(policy):
    crowd = variant(f"workload.concurrency = 200\n{POLICIES[policy]}")
    assert capacity(POLICIES[policy]) == pytest.approx(crowd["request_rate"], rel=0.03)


def test_the_capacity_holds_where_prefills_go_first():
    members = "engine.mixes_prefill = false"
    assert capacity(members) == pytest.approx(
        variant(f"workload.concurrency = 200, {members}")["request_rate"], rel=0.03
    )


@pytest.mark.parametrize("policy", POLICIES)
def test_an_overload_does_not_fit(policy):
    most = capacity(POLICIES[policy])
    assert at(0.99 * most, POLICIES[policy])["fits"]
    flooded = at(1.01 * most, POLICIES[policy])
    assert (flooded["fits"], flooded["ttft"], flooded["cost"]) == (False, None, None)
    assert "the queue grows without end" in flooded["why"]


def test_the_slower_pool_is_named():
    assert at(2, f"{POOLS}, workload {{ input = 60_000, output = 2 }}")["why"].startswith("prefill pool: requests")


def test_a_static_batch_waits_to_fill_or_for_its_timeout():
    """The k-th of 16 requests waits for 16 - k gaps of 100 s. With a timeout it is nearly always alone."""
    assert at(0.01, STATIC)["ttft"] == pytest.approx(7.5 * 100, rel=0.01)
    eager, patient = (at(1e-4, f"{STATIC}, serve.timeout = {timeout} s") for timeout in (0, 2))
    assert patient["ttft"] - eager["ttft"] == pytest.approx(2, rel=0.01)


def test_a_slow_link_adds_the_caches_bytes_over_its_bandwidth():
    """80 layers keep 2 * 128 values of 2 bytes for one KV head on each chip."""
    slow, fast = (at(1e-4, f"{POOLS}, serve.transfer = {rate} GB/s") for rate in (1, 2))
    assert slow["ttft"] - fast["ttft"] == pytest.approx(1000 * 80 * 2 * 128 * 2 / 2e9, rel=1e-3)


def test_long_tails_raise_the_percentiles_and_the_memory():
    even, tailed = at(1), at(1, "workload { input_sigma = 1, output_sigma = 1 }")
    assert tailed["ttft_p99"] > 1.5 * even["ttft_p99"]
    assert tailed["memory"] > even["memory"]
    assert tailed["throughput"] == even["throughput"]


def test_the_longest_request_must_fit():
    """The 99th percentile of the prompts is 6.2 times their mean."""
    assert "longer than the model's context" in variant("workload { input = 30_000, input_sigma = 1 }")["why"]
    assert variant("workload { input = 30_000, input_sigma = 1, max_length = 100_000 }")["fits"]
    assert "uniform or log-normal" in errors(
        DENSE + "deployment it : base { workload { spread = 0.1, input_sigma = 1 } }"
    )


@settings(max_examples=150)
@given(
    policy=st.sampled_from(list(POLICIES)),
    load=st.sampled_from(
        [f"rate = {r} req/s" for r in (1e-5, 0.3, 3, 30)] + [f"concurrency = {c}" for c in (1, 7, 500)]
    ),
    rounds=st.sampled_from(["", "rounds = 1", "rounds = 5"]),
    lengths=st.tuples(st.sampled_from([1, 300, 20_000]), st.sampled_from([1, 2, 400])),
    tails=st.sampled_from(["spread = 0", "spread = 1", "input_sigma = 0.5, output_sigma = 2"]),
    batch=st.sampled_from([1, 2, 64]),
    layout=st.sampled_from(["replicas = 3", "pipeline = 2", "attention_data = 2"]),
    mixes=st.sampled_from(["true", "false"]),
)
def test_figures_keep_their_order(policy, load, rounds, lengths, tails, batch, layout, mixes):
    workload = f"input = {lengths[0]}, output = {lengths[1]}, {tails}, {load}, {'' if 'rate' in load else rounds}"
    serve = POLICIES[policy].replace("16", str(batch))
    found = variant(f"{serve}, workload {{ {workload} }}, shard.{layout}, engine.mixes_prefill = {mixes}")
    assert "too extreme" not in (found["why"] or "")
    if found["fits"]:
        assert 0 < found["ttft"] <= found["ttft_p99"]
        assert 0.8 * found["decode_step"] <= found["tpot"] <= found["tpot_p99"] < math.inf
        assert 0 < found["utilization"] <= 1 + 1e-9
        assert 0 < found["running"] <= batch + 1e-9
        assert min(found["input_cost"], found["output_cost"]) >= 0


@pytest.mark.parametrize("policy", POLICIES)
def test_the_estimates_agree_with_the_simulator(policy):
    members = f"{POLICIES[policy]}, workload {{ input_sigma = 0.8, output_sigma = 0.5 }}"
    spec = infer.loads(f"{DENSE} deployment it : base {{ {members}, workload.rate = {0.4 * capacity(members)} req/s }}")
    simulation = spec.simulate("it", requests=3000)
    found, estimates = simulation.classes["all"], simulation.estimates
    assert estimates["tpot"] == pytest.approx(found.tpot.mean, rel=0.05)
    assert estimates["ttft"] == pytest.approx(found.ttft.mean, rel=0.15)
    assert estimates["tpot_p99"] == pytest.approx(found.tpot.p99, rel=0.25)
    assert estimates["ttft_p99"] == pytest.approx(found.ttft.p99, rel=0.25)


def test_where_every_step_has_a_prompt_the_batch_stays_far_below_its_cap():
    members = (
        "model = llama_3_1_8b, shard { tensor = 1, attention_data = 8 }, serve.batch = none, workload.input = 4000"
    )
    spec = infer.loads(f"{DENSE} deployment it : base {{ {members}, workload.rate = 10 req/s }}")
    simulation = spec.simulate("it", requests=2000)
    assert simulation.estimates["tpot"] == pytest.approx(simulation.classes["all"].tpot.mean, rel=0.2)


def test_slopes_agree_with_finite_differences():
    spec = infer.loads(f"{DENSE} deployment it : base {{ workload.rate = 2 req/s }}")
    points = Points(spec._document.node(spec._subject("it")[1]))
    numbers, exact = points.numbers(), evaluator(points.structure)
    direction = np.array([[path == "workload.rate"] for path in paths(points.node)], float)
    slopes = exact.jacobian(numbers, range(exact.metadata.excesses.stop), [int(direction.argmax())])[1][:, 0, 0]
    differences = (exact(numbers + 1e-5 * direction) - exact(numbers - 1e-5 * direction))[:, 0] / 2e-5
    assert slopes == pytest.approx(differences[: len(slopes)], rel=1e-3, abs=1e-7)


@pytest.mark.parametrize(("chunk", "is_noted"), [(128, True), (512, False)])
def test_decodes_that_take_most_of_the_chunk_get_a_note(chunk, is_noted):
    members = "model = llama_3_1_8b, chip = h100_sxm, workload { input = 20, output = 500, concurrency = 96 }"
    notes = infer.loads(f"deployment it {{ {members}, serve.chunk = {chunk} }}").compile().notes
    assert any("spends 75% of `serve.chunk`" in note for note in notes) is is_noted
    assert any("of `serve.chunk` on decoding" in note for note in notes) is is_noted


def test_drafts_that_a_short_reply_loses_are_not_taken_for_a_wait_behind_prefills():
    """One client has no other prompt to wait for."""
    members = "model = llama_3_1_8b, chip = h200_sxm, workload { input = 2000, output = 5, concurrency = 1 }"
    text = f"deployment it {{ {members}, speculative : eagle {{ lookahead = 4, acceptance = 80 % }} }}"
    results = infer.loads(text).compile()
    found = results.deployments["it"]
    assert found["tpot"] > 1.25 * found["decode_step"] / found["tokens_per_step"]
    assert not any("behind prefills" in note for note in results.notes)


@pytest.mark.parametrize(("rate", "advice"), [("6", "6 req/s"), ("6k", "6k req/s"), ("6 req", "6 req/s")])
def test_the_advice_for_a_rate_without_its_unit_can_be_followed(rate, advice):
    text = f"{DENSE}deployment it : base {{ workload.rate = RATE }}"
    with pytest.raises(infer.SpecError, match=f"write `{advice}`"):
        infer.loads(text.replace("RATE", rate))
    infer.loads(text.replace("RATE", advice))


@pytest.mark.parametrize(("prompt", "load"), [(4000, 0.85), (20_000, 0.5)])
def test_a_prompt_goes_at_the_pace_of_the_other_attention_ranks_of_its_prefill_pool(prompt, load):
    """Their steps hold several short prompts each, or a long one's full chunk while it has only its rest."""
    members = (
        f"model = qwen3_30b_a3b, workload {{ input = {prompt}, output = 16 }}, shard {{ tensor = 2, replicas = 16 }}\n"
    )
    members += (
        "serve : disaggregated { prefill { chunk = 16Ki, shard { tensor = 1, attention_data = 8, replicas = 1 } } }"
    )
    spec = infer.loads(f"{DENSE}deployment it : base {{ {members}, workload.rate = {load * capacity(members)} req/s }}")
    simulated = spec.simulate("it", requests=1500).classes["all"].ttft.mean
    assert spec.compile(only="it").deployments["it"]["ttft"] == pytest.approx(simulated, rel=0.12)
