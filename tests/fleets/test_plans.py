"""Counts and money, against searches of plain deployments, brute force and arithmetic."""

import math
import runpy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import infer
from infer.compiler.fleets import loads
from infer.compiler.fleets.caching import Hits
from infer.compiler.fleets.mixing import Lengths
from infer.compiler.fleets.problem import Problem
from infer.dsl.resolution.points import Point
from support import ROOT, reference

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "fleets.py"))
LONG = "traffic long { workload { input = 30k, output = 100, rate = 1 req/s } }"


def failures(text):
    results = infer.loads(text).compile()
    assert results.asserts
    return [(item.text, item.why) for item in results.asserts if not item.holds]


def test_the_contract_holds():
    assert failures(reference("contract", "fleets.infer").read_text(encoding="utf-8")) == []


@pytest.mark.parametrize("seed", [0, 4, 9])
def test_the_cost_is_that_of_brute_force(seed):
    solved = BENCHMARK["solved"](BENCHMARK["small_fleet"](seed))
    assert solved.metrics["monthly_cost"] == pytest.approx(BENCHMARK["brute_force"](solved))


@pytest.mark.parametrize("reuse", ["", "prefix = 1500, prefixes = 3"])
def test_one_class_on_one_pool_is_a_search_for_the_fewest_replicas(flat, reuse):
    checks = """
    search fewest of standard { vary shard.replicas in 1..32, minimize chips, require attainment >= 95 % }
    let prompt = 20 req/s * 1 month * 2000 tok
    fleet it : flat { traffic.chat.tariff { cached = 0.06 USD/Mtok, output = 0 } }
    assert it.chips == fewest.chips and near(it.utilization, fewest.utilization, 1e-6)
    assert near(it.traffic.chat.ttft, fewest.ttft, 1e-6) and near(it.traffic.chat.attainment, fewest.attainment, 1e-6)
    assert near(it.traffic.chat.cost, fewest.cost, 1e-6) and near(it.traffic.chat.cached_cost, fewest.cached_cost, 1e-6)
    assert near(it.monthly_revenue, prompt * (0.6 USD/Mtok - fewest.hit_rate * 0.54 USD/Mtok), 1e-6)
    """
    assert failures(flat.replace("rate = 20 req/s", f"rate = 20 req/s, {reuse}") + checks) == []


def test_both_phases_of_a_disaggregated_pool_are_sized(flat):
    checks = """
    deployment split : standard { workload.rate = 90 req/s, serve : disaggregated { prefill.shard.tensor = 2 } }
    search fewest of split {
      vary shard.replicas in 1..24, vary serve.prefill.shard.replicas in 1..40
      minimize hourly_cost, require attainment >= 95 %
    }
    fleet it : flat { pool main : split { }, traffic.chat.workload.rate = 90 req/s }
    assert near(it.monthly_cost, fewest.hourly_cost * 1 month, 1e-9)
    assert it.chips == 4 * it.pool.main.peak_replicas + 2 * it.pool.main.peak_prefill_replicas
    """
    assert failures(flat + checks) == []


@pytest.mark.parametrize(("node", "spares"), [(8, 2), (4, 1), (2, 1), (6, 1)])
def test_a_lost_node_takes_the_replicas_that_touch_it(fleet, node, spares):
    safe = fleet(f"pool.main {{ spare_nodes = 1, chip.node_size = {node} }}")
    assert safe["pool.main.peak_replicas"] == fleet()["pool.main.peak_replicas"] + spares


def test_whole_nodes_are_billed_whole(fleet):
    whole = fleet("pool.main { whole_nodes = true, chip.node_size = 12 }")
    assert whole["chips"] == 12 * math.ceil(fleet()["chips"] / 12)
    assert whole["monthly_cost"] == pytest.approx(whole["chips"] * 3 * 730)


def test_a_stated_count_is_checked(fleet):
    needed = fleet()["pool.main.peak_replicas"]
    assert fleet(f"pool.main.replicas = {needed + 3}")["chips"] == 4 * (needed + 3)
    assert "`pool.main.replicas`" in fleet(f"pool.main.replicas = {needed - 1}")["why"]
    assert not fleet(f"pool.main {{ replicas = {needed + 1}, spare_nodes = 1 }}")["fits"]


def test_an_elastic_pool_without_load_has_no_spares_either(fleet):
    spared = "pool.main { spare_nodes = 1, scaling = elastic }"
    half = fleet(f"{spared}, traffic.chat.curve = [0, 1]")
    assert half["monthly_cost"] == pytest.approx(fleet(spared)["monthly_cost"] / 2)


def test_long_prompts_stall_the_other_class(fleet):
    both = fleet(f"{LONG}, pool.main.replicas = 40")
    assert both["traffic.chat.ttft"] > 1.05 * fleet("pool.main.replicas = 40")["traffic.chat.ttft"]
    assert both["traffic.long.ttft"] > 5 * both["traffic.chat.ttft"]


def test_the_simulator_confirms_a_mix(flat):
    members = "traffic short { workload { input = 300, output = 100, rate = 9 req/s }, target { tpot = 30 ms } }"
    found = infer.loads(f"{flat}fleet it : flat {{ {members} }}").simulate("it", requests=1500)
    assert [(route.traffic, route.rate) for route in found.routes] == [("chat", 20), ("short", 9)]
    assert found.routes[1].measured.requests == pytest.approx(1500 * 9 / 29, rel=0.15)
    assert found.attainment["chat"] >= 0.92 and found.attainment["short"] >= 0.87


def test_wall_power_counts_the_host_and_the_site(fleet):
    owned = fleet("pool.main.chip.ownership { purchase = 30_000 USD, host_power = 300 W, pue = 1.25 }")
    assert owned["power"] == pytest.approx(owned["chips"] * (700 + 300) * 1.25)


def test_stock_counts_a_chip_under_any_name_and_price(flat):
    members = "pool other : standard { chip = mine }, stock all { chip = h200_sxm, count = 4 }"
    text = f"{flat}chip mine : h200_sxm {{ price = 1 USD/h }}\nfleet it : flat {{ {members} }}"
    assert "the stock `all` (4 chips)" in infer.loads(text).compile(only="it").fleets["it"]["why"]


@settings(max_examples=3, derandomize=True, deadline=None)
@given(st.integers(2, 5), st.sampled_from([1, 3, 24]), st.randoms(use_true_random=False))
def test_every_request_is_served_within_its_target_and_billed_once(classes, periods, rng):
    lines = [BENCHMARK["small_fleet"](0).removesuffix("}")]
    for index in range(classes):
        curve = [round(rng.uniform(0.1, 1), 2) for _ in range(periods)]
        lines.append(f"""traffic more{index} {{
          workload {{ input = {rng.randint(100, 3000)}, output = {rng.randint(50, 500)}, rate = 30 req/s }}
          target.tpot = {rng.randint(30, 80)} ms, curve = {curve}, deferrable = {str(index == 1).lower()}
        }}""")
    solved = BENCHMARK["solved"]("\n".join([*lines, "}"]))
    problem, metrics, served = solved.problem, solved.metrics, solved.solution.plan.rates.sum(axis=0)
    assert served.mean(axis=1) == pytest.approx(problem.day.demand.mean(axis=1), rel=1e-5)
    assert served[~problem.deferrable] == pytest.approx(problem.day.demand[~problem.deferrable], rel=1e-5)
    assert sum(metrics[f"traffic.{c}.monthly_cost"] for c in problem.names) == pytest.approx(metrics["monthly_cost"])
    assert all(metrics[f"traffic.{name}.attainment"] >= 0.9 for name in problem.names)


def test_the_cache_hits_of_one_class_spare_no_images_or_growth_of_another(flat):
    """Prompts grow by 4,000, and an image is 256 tokens. One class computes 5% of 34,000, and the other all 8,596."""
    document = infer.loads(f"""{flat}
        fleet mixed {{
          pool main : standard {{ agent {{ steps = 5, growth = 2000 }} }}
          traffic hits {{ workload {{ input = 30k, output = 20, rate = 1 req/s }} }}
          traffic misses {{ workload {{ input = 500, output = 20, rate = 1 req/s, images = 16 }} }}
        }}""")._document
    problem = Problem(document.node(Point(document.find("mixed", "fleet"))))
    grown = np.array([loads._grown(pool.deployment) for pool in problem.pools])
    hits = Hits(np.array([[0.95 * 34_000, 0]]), *np.ones((5, 1, 2)))
    mix = Lengths.of(problem).blended(np.ones((1, 2)), hits, np.array([[0, 4096]]), grown)
    fresh = 1 - mix["cached"]
    assert fresh * (mix["input"] + 256 * mix["images"] + 4000) == pytest.approx((1700 + 8596) / 2)
    assert fresh * mix["images"] == pytest.approx(8)
