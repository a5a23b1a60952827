"""From the doubt about steps to each metric's ends. Expected values are the same deployment with a stated slowdown."""

import json
import math

import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import infer
from support import DENSE, errors, run


def test_the_ends_are_the_deployment_with_faster_and_slower_steps(compiled):
    found = compiled().intervals["it"]
    fast, slow = (compiled(f"engine.slowdown = {by}").deployments["it"] for by in (0.8, 1.25))
    for metric in ("tpot", "cost", "decode_step"):
        assert found[metric] == approx((fast[metric], slow[metric]))
    assert found["throughput"] == approx((slow["throughput"], fast["throughput"]))


def test_a_metrics_own_doubt_adds_in_quadrature(compiled):
    results, slow = compiled(), compiled("engine.slowdown = 1.25").deployments["it"]
    ttft, found = results.deployments["it"]["ttft"], results.intervals["it"]
    high = ttft * math.exp(math.hypot(math.log(slow["ttft"] / ttft), math.log(3)))
    assert found["ttft"][1] == approx(high)
    assert found["latency"][1] == approx(high + 499 * slow["tpot"])


@pytest.mark.parametrize("metric", ["hourly_cost", "chips", "weight_memory", "parameters"])
def test_an_exact_metric_has_no_width(compiled, metric):
    results = compiled()
    assert results.intervals["it"][metric] == (results.deployments["it"][metric],) * 2


def test_a_queue_magnifies_the_doubt_and_an_overload_fails_a_requirement(spec, compiled):
    peak = 2 / compiled(base="arriving").deployments["it"]["utilization"]
    quiet, busy, brink = (
        compiled(f"workload.rate = {load * peak} req/s, target.ttft = 10 s", "arriving").intervals["it"]
        for load in (0.1, 0.6, 0.9)
    )
    assert 1.25 / 0.8 < quiet["tpot"][1] / quiet["tpot"][0] < busy["tpot"][1] / busy["tpot"][0]
    assert brink["utilization"][1] == approx(0.9 * 1.25, rel=0.01)
    # A backlog that grows by an eighth of a second each second, for an hour.
    assert 0.125 * 3600 / 2 * 0.9 < brink["ttft"][1] < math.inf
    assert brink["attainment"][0] < 0.01 < 0.99 < quiet["attainment"][0]
    assert brink["request_rate"][0] < peak / 1.25


@settings(max_examples=15, derandomize=True, deadline=None)
@given(load=st.sampled_from(["concurrency = {}", "rate = {}e-2 req/s"]), size=st.integers(1, 900))
def test_every_metric_lies_within_its_interval(load, size):
    results = infer.loads(f"{DENSE}deployment it : base {{ workload.{load.format(size)} }}").compile(only="it")
    for metric, ends in results.intervals["it"].items():
        value = results.deployments["it"][metric]
        assert ends is None if value is None else ends[0] <= value <= ends[1]


def test_ends_work_in_tables_assertions_and_searches(spec, compiled):
    results = spec(
        "table t of known { sweep serve.batch in [1, 16]; show [high(tpot), 2 * low(cost), low(arriving.tpot)] }\n"
        "assert low(known.tpot) < known.tpot and high(known.tpot) < 1 s\n"
        "search bold of known { vary serve.batch in 1..256; minimize cost; require tpot <= 25 ms }\n"
        "search safe of known { vary serve.batch in 1..256; minimize high(cost); require high(tpot) <= 25 ms }\n"
        "assert high(safe.tpot) <= 25 ms and high(bold.tpot) > 25 ms and safe.serve.batch < bold.serve.batch"
    ).compile()
    assert results.ok
    row, known = results.tables["t"].rows[1], results.intervals["known"]
    assert (row["high(tpot)"], row["2 * low(cost)"]) == approx((known["tpot"][1], 2 * known["cost"][0]))
    assert row["low(arriving.tpot)"] == results.intervals["arriving"]["tpot"][0]


def test_a_null_end_says_why(spec):
    results = spec(
        "deployment bound : known { engine = ideal }\nassert high(bound.tpot) < 1 s\n"
        "search s of bound { vary serve.batch in 1..4; minimize high(tpot) }"
    ).compile()
    assert "`ideal` gives a bound" in results.asserts[0].why
    assert "`ideal` gives a bound" in results.searches["s"].why


@pytest.mark.parametrize("wrong", ["2 * base.tpot", "base.fits", "base.shard.tensor", "low(base.tpot)", "1 s"])
def test_only_a_metric_has_an_interval(wrong):
    assert "`high` takes the name of a metric" in errors(f"{DENSE}assert high({wrong}) > 0")


def test_a_spec_keeps_its_own_low_and_high():
    assert infer.loads(f"{DENSE}let high = 1 s\nlet low = 1 ms\nassert high(base.tpot) < high").compile().ok


def test_the_summary_and_the_json_show_them(tmp_path):
    (tmp_path / "it.infer").write_text(DENSE)
    found = json.loads(run("compile", tmp_path / "it.infer", "--format", "json").stdout)
    low, high = (1e3 * end for end in found["intervals"]["base"]["tpot"])
    assert f"{low:.2g} to {high:.2g} ms" in run("compile", tmp_path / "it.infer").stdout
    assert low < 1e3 * found["deployments"]["base"]["tpot"] < high


def test_a_function_gives_the_ends_and_their_gradients(spec, compiled):
    f = spec().function("arriving", intervals=True)
    value, slope = jax.jit(jax.value_and_grad(lambda rate: f({"workload.rate": rate})["high(tpot)"]))(2.0)
    below, here, above = (
        compiled(f"workload.rate = {rate} req/s", "arriving").intervals["it"]["tpot"][1] for rate in (1.99, 2, 2.01)
    )
    assert (value, slope) == approx((here, (above - below) / 0.02), rel=1e-3)
    with pytest.raises(infer.SpecError, match="has no intervals"):
        spec("deployment bound : known { engine = ideal }").function("bound", intervals=True)()


def test_a_safe_plan_holds_its_limits_at_the_bad_end():
    plan = infer.plan("llama_3_1_8b", "h100_sxm", input=1000, output=200, tpot="15 ms", rate=30, max_chips=4, safe=True)
    checks = f"assert high({plan.best}.tpot) <= 15 ms and high({plan.best}.utilization) <= 1"
    assert "require high(tpot) <= 15 ms" in plan.spec
    assert infer.loads(plan.spec + checks).compile(method="local").asserts[0].holds
