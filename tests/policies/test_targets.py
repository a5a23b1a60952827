"""`target`, `attainment` and `goodput`, and the tails that they rest on."""

import math

import numpy as np
import pytest
from scipy.stats import lognorm

import infer
from infer.compiler.serving.target import Percentiles
from support import DENSE, reference, variant

LOAD = "serve.batch = 128, workload { input = 2000, input_sigma = 0.6, output_sigma = 0.5, rate = 4 req/s }"


def simulated(members, **options):
    return infer.loads(f"{DENSE} deployment it : base {{ {members} }}").simulate("it", requests=4000, **options)


@pytest.mark.parametrize("sigma", [0.2, 0.8])
def test_the_shares_are_those_of_scipys_log_normal(sigma):
    times = lognorm(sigma)
    own = Percentiles(times.mean(), times.ppf(0.99) - times.mean(), sigma)
    for share in (0.5, 0.9, 0.99, 0.999):
        assert float(own.within(times.ppf(share))) == pytest.approx(share, abs=0.002)


def test_far_from_its_limit_the_share_still_rises_with_it():
    shares = [float(Percentiles(1.0, 0.05, 0.25).within(limit)) for limit in np.linspace(0.1, 1.05, 12)]
    assert shares[0] > 0 and (np.diff(shares) > 0).all()


@pytest.mark.parametrize("metric", ["ttft", "tpot"])
def test_a_limit_at_the_p99_is_kept_by_99_percent(metric):
    found = variant(f"{LOAD}, target.{metric} = {variant(LOAD)[f'{metric}_p99']:.9f} s")
    assert found["attainment"] == pytest.approx(0.99, abs=1e-4)
    assert found["goodput"] == pytest.approx(0.99 * 4 * 500, rel=1e-4)
    assert found["total_throughput"] == pytest.approx(4 * 2500)


@pytest.mark.parametrize("metric", ["ttft", "tpot", "latency"])
def test_attainment_is_within_three_points_of_the_simulator_which_reads_the_target(metric):
    times = getattr(simulated(LOAD).classes["all"], metric)
    members = f"{LOAD}, target.{metric} = {math.sqrt(times.p90 * times.p99):.9f} s"
    assert variant(members)["attainment"] == pytest.approx(simulated(members).classes["all"].within["all"], abs=0.03)


def test_a_missed_target_still_fits():
    found = variant(f"{LOAD}, target.tpot = 1 ms")
    assert found["fits"] and found["attainment"] < 1e-3


def test_bursts_lengthen_the_waits_and_even_arrivals_shorten_them():
    bursty, poisson, even = (variant(f"{LOAD}, workload.burstiness = {shape}")["ttft"] for shape in (0.2, 1, 100))
    assert bursty > 1.2 * poisson > 1.2 * even


def test_the_very_short_replies_of_a_real_trace_set_the_tail_of_tpot():
    trace = reference("measurements", "traces", "mooncake_conversation_first2000.jsonl")
    members = f'serve.batch = none, shard.replicas = 4, workload : trace {{ file = "{trace}", rate = 2 req/s }}'
    replay = simulated(members, trace=trace, speedup=2 / 2.99)
    assert 1 / 1.5 < variant(members)["tpot_p99"] / replay.classes["all"].tpot.p99 < 1.5


def test_acceptance_widens_the_tail_of_tpot_as_in_the_simulator():
    members = "speculative : ngram { lookahead = 3, acceptance = 70 % }, workload.concurrency = 1"
    found = simulated(members)
    assert found.estimates["tpot_p99"] == pytest.approx(found.classes["all"].tpot.p99, rel=0.05)
    assert found.estimates["tpot_p99"] > 1.2 * found.estimates["tpot"]
