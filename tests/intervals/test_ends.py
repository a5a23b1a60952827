"""From the doubt about steps to each metric's ends. Expected values are the same deployment with a stated slowdown."""

import json
import math

import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import infer
from infer._render.sections import span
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


def test_a_networks_delay_is_in_no_doubt(compiled):
    """Steps are made certain. The server's TTFT may be 3 times as long."""
    certain = 'engine.evidence { kinds = "network", regime dense { step_low = 1, step_high = 1\n'
    certain += "throughput_low = 0.5, throughput_high = 2 } }"
    served, results = compiled(certain).deployments["it"]["ttft"], compiled(f"{certain}, network.round_trip = 1 s")
    assert results.intervals["it"]["ttft"] == approx((1 + 0.5 * served, 1 + 3 * served))


def test_a_closed_loads_wait_is_as_sure_as_its_throughput(compiled):
    """With one token to a reply, TTFT is the whole latency: the clients over the request rate."""
    found = compiled("workload { output = 1, concurrency = 256 }").intervals["it"]
    assert found["ttft"] == approx([256 / rate for rate in reversed(found["request_rate"])], rel=0.005)


def test_a_tail_is_not_below_its_mean_nor_power_above_its_rating(compiled):
    wide = "ttft_p99_low = 0.1, ttft_p99_high = 1, drawn_energy_low = 1, drawn_energy_high = 5"
    found = compiled(f"engine.evidence.regime.dense {{ {wide} }}").intervals["it"]
    assert found["ttft_p99"] == approx(found["ttft"])
    assert (found["drawn_power"][1], found["drawn_energy"][1]) == approx((8 * 700, found["energy"][1]))


def test_a_task_has_the_doubt_of_its_requests(compiled):
    own = "engine.evidence.regime.dense { throughput_low = 0.7, throughput_high = 1.1 }"
    found = compiled(f"{own}, agent {{ steps = 5, tool_time = 2 s }}").intervals["it"]
    assert found["task_time"] == approx([5 * (latency + 2) for latency in found["latency"]])
    assert found["task_cost"] == approx([5 * cost for cost in found["request_cost"]])


def test_a_limit_on_latency_has_the_doubt_of_the_ttft_in_it(compiled):
    """With one token to a reply the two limits are the same."""
    late = "workload.output = 1, engine.evidence.regime.open_loop { ttft_low = 0.5, ttft_high = 3 }"
    limit = 2 * compiled(late, "arriving").deployments["it"]["ttft"]
    on_ttft, on_latency = (
        compiled(f"{late}, target.{name} = {limit} s", "arriving").intervals["it"]["attainment"]
        for name in ("ttft", "latency")
    )
    assert on_latency == approx(on_ttft, rel=1e-3) and on_latency[0] < 0.5


def test_the_doubt_about_tpots_tail_leaves_its_mean(spec, compiled):
    """At the slow end 99% keep to the p99's own high end, and about half to the mean's."""
    doubt = "engine.evidence.regime.open_loop { step_low = 1, step_high = 1, tpot_p99_low = 1, tpot_p99_high = 2 }"
    ends = compiled(doubt, "arriving").intervals["it"]
    for limit, share in (
        (ends["tpot_p99"][1], approx(0.99, abs=1e-3)),
        (1.01 * ends["tpot"][1], approx(0.55, abs=0.1)),
    ):
        load = f"workload {{ input = 1000, output = 500, rate = 2 req/s }}, target {{ tpot = {limit} s, share = 1 % }}"
        found = spec(f"""
            deployment it : arriving {{ {doubt}, {load} }}
            fleet all {{ pool main : it {{ replicas = 1 }}, traffic chat {{ {load} }} }}
        """).compile(only=["it", "all"])
        assert found.intervals["it"]["attainment"][0] == share
        assert found.intervals["all"]["traffic.chat.attainment"][0] == share


def test_capacity_is_as_doubtful_under_an_open_load_as_under_a_closed_one(compiled):
    """Closed runs had steps of up to 1.25 times, and lost 20% of their throughput besides. Open runs had 1.05."""
    regimes = "engine.evidence { regime open_loop { step_low = 0.95, step_high = 1.05 }\n"
    regimes += "regime dense { throughput_low = 0.8, throughput_high = 1 } }"
    peak = 2 / compiled(base="arriving").deployments["it"]["utilization"]
    found = compiled(f"{regimes}, workload.rate = {0.8 * peak} req/s, target.ttft = 10 s", "arriving").intervals["it"]
    load = 0.8 * 1.25 ** math.sqrt(2)
    assert found["utilization"][1] == approx(load, rel=0.01)
    assert found["ttft"][1] == approx((load - 1) * 3600 / 2, rel=0.1) and found["attainment"][0] < 0.01


def test_a_fleets_class_has_the_doubt_of_the_same_deployment(spec):
    load = "workload { input = 1000, output = 500, rate = 2 req/s }, target { ttft = 200 ms, share = 50 % }"
    results = spec(f"""
        deployment it : arriving {{ engine.evidence.regime.open_loop {{ ttft_low = 0.5, ttft_high = 3 }}, {load} }}
        fleet all {{ pool main : it {{ replicas = 1 }}, traffic chat {{ {load} }} }}
    """).compile(only=["it", "all"])
    for metric in ("ttft", "attainment"):
        assert results.intervals["all"][f"traffic.chat.{metric}"] == approx(results.intervals["it"][metric], rel=1e-3)


def test_a_fleet_has_the_doubt_of_a_deployments_capacity(spec, compiled):
    """As above, utilization may be 1.25 ** sqrt(2) times as high, of which the steps explain 1.05."""
    regimes = "engine.evidence { regime open_loop { step_low = 0.95, step_high = 1.05 }\n"
    regimes += "regime dense { throughput_low = 0.8, throughput_high = 1 } }"
    peak = 2 / compiled(base="arriving").deployments["it"]["utilization"]
    load = f"workload {{ input = 1000, output = 500, rate = {0.8 * peak} req/s }}"
    results = spec(f"""
        deployment it : arriving {{ {regimes}, {load}, target.ttft = 10 s }}
        fleet one {{ pool main : it {{ replicas = 1 }}, traffic chat {{ {load}, target.ttft = 10 s }} }}
        fleet large {{ pool main : it {{ }}, traffic chat {{ {load} }} }}
        fleet busy : large {{ traffic.chat.workload.rate = {200 * peak} req/s }}
    """).compile(only=["it", "one", "busy"])
    expected = 200 * 0.8, 200 * 1.25 ** math.sqrt(2)
    assert results.intervals["busy"]["pool.main.peak_replicas"] == approx(expected, rel=0.02)
    for metric in ("ttft", "attainment"):
        assert results.intervals["one"][f"traffic.chat.{metric}"] == approx(results.intervals["it"][metric], rel=0.05)


def test_an_overloads_wait_is_written_in_a_unit_of_its_own():
    assert (span((0.204, 378.0), "s"), span((0.33, 1.4), "s")) == ("200 ms to 6.3 min", "0.33 to 1.4 s")
