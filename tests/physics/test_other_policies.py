"""Static batching and separate pools where a step takes 10 ms, and 0.1 ms for each token."""

from math import exp, log, sqrt

import pytest
from pytest import approx

Z = 2.326  # The 99th percentile of the standard normal distribution.
STATIC = "serve : static { batch = 4 }"  # A batch prefills for 50 ms, and then decodes for 100 * 10.4 ms.
POOLS = "serve : disaggregated { batch = 100, transfer = 1 MB/s }"  # A prompt's KV cache moves in 4 ms.


@pytest.mark.parametrize(
    ("members", "ttft", "tpot", "rate"),
    [
        ("workload.concurrency = 4", 0.05, 0.0104, 4 / 1.09),
        ("workload.concurrency = 8, shard.replicas = 2", 0.05, 0.0104, 8 / 1.09),
        ("workload.concurrency = 4, engine.request_time = 10 ms", 0.06, 0.0104, 4 / 1.1),
        ("workload.concurrency = 4, serve.chunk = 200, shard.pipeline = 2", 1.5 * 0.03, 0.0102, 4 / 1.065),
        ("workload.concurrency = 8", 1.09 + 0.05, 0.0104, 4 / 1.09),
        ("workload { concurrency = 8, rounds = 1 }", 1.09 / 2 + 0.05, 0.0104, 4 / 1.09),
        ("workload { concurrency = 4, rounds = 2 }, engine.warmup_time = 20 ms", 0.06, 0.0104, 4 / 1.1),
        ("workload.concurrency = 2, serve.timeout = 500 ms", 0.5 + 0.03, 0.0102, 2 / 1.55),
        # The fifth client has waited out the timeout, so it goes alone before the four are back, and so on in turns.
        ("workload.concurrency = 5, serve.timeout = 100 ms", 2.12 - 1.034, 0.01034, 5 / (1.09 + 1.03)),
        # A last batch of one takes 20 ms and 100 * 10.1 ms, after the rest of its timeout.
        ("workload { concurrency = 5, rounds = 1 }, serve.timeout = 3 s", 0.05 + 3 / 5, 0.0104, 5 / (3 + 1.03)),
        # The run ends with the replica that has two clients. Its batches take 30 ms and 100 * 10.2 ms.
        ("workload { concurrency = 3, rounds = 2 }, shard.replicas = 2", 0.08 / 3, 0.0305 / 3, 3 / 1.05),
        # The longest of four uniform replies is 1.3 times the mean, and the next batch waits for it.
        ("workload { concurrency = 4, spread = 0.5 }", 0.05 + 30.3 * 0.0104, 0.0104, 4 / (0.05 + 130.3 * 0.0104)),
    ],
)
def test_static_batches_under_a_closed_load(served, members, ttft, tpot, rate):
    found = served(f"{STATIC}, {members}")
    assert [found["ttft"], found["tpot"], found["request_rate"]] == approx([ttft, tpot, rate], rel=1e-4)


def test_a_static_batch_under_open_arrivals_waits_to_fill(served):
    """Gaps are 100 s. A request waits for 1.5 of them on average, and a first one for 3 and 1.5 deviations more."""
    found = served(f"{STATIC}, workload.rate = 0.01 req/s")
    assert [found["ttft"], found["ttft_p99"]] == approx([150.05, 100 * (3 + 1.5 * sqrt(3)) + 0.05], rel=1e-5)
    assert found["utilization"] == approx(0.01 * 1.09 / 4)


def test_a_request_waits_for_the_static_batch_in_progress(served):
    """Batches of 1 s follow one another at once. One gathers 1 + exp(-1) requests, which wait half a second in all."""
    flat = "serve : static { batch = 1000, timeout = 0 s }, chip.compute.fp32 = 1e20 FLOP/s, workload.output = 100"
    assert served(f"{flat}, workload.rate = 1 req/s")["ttft"] == approx(0.01 + 0.5 / (1 + exp(-1)), rel=0.01)


def test_static_batches_of_one_queue_as_m_d_1(served):
    load = 0.5 * 1.03
    wait = load * 1.03 / (2 * (1 - load))
    found = served("serve : static { batch = 1 }, workload.rate = 0.5 req/s")
    assert [found["ttft"], found["ttft_p99"]] == approx([0.02 + wait, 0.02 + wait / load * log(100 * load)], rel=1e-4)


def test_separate_pools_add_the_kv_transfer_to_the_first_token(served):
    costs = "chip { link.node.latency = 1 ms, price = 3.6 USD/h }, engine.request_time = 3 ms"
    found = served(f"{POOLS}, {costs}, workload.concurrency = 1, serve.prefill.shard.replicas = 3")
    assert [found["ttft"], found["tpot"], found["request_rate"]] == approx([0.028, 0.0101, 1 / 1.038], rel=1e-4)
    assert [found["chips"], found["input_cost"]] == approx([4, 3 * 1038 / 100], rel=1e-4)


def test_a_full_decode_pool_sets_the_rate_and_clients_queue(served):
    found = served(f"{POOLS}, workload.concurrency = 200")
    assert [found["ttft"], found["tpot"], found["request_rate"]] == approx([2, 0.02, 50], rel=1e-4)


def test_the_decode_pools_batch_follows_from_littles_law(served):
    """Decoding the others takes 10% of the time. Their number is Poisson, stretched by the same share.

    A fifth of the prompts come during a prefill step of 20 ms, and then share the next with the 0.2 others that did.
    """
    found, step = served(f"{POOLS}, workload.rate = 10 req/s"), (0.01 + 1e-4 * (1 + 0.2 * 0.2)) / 0.9
    assert [found["tpot"], found["running"], found["utilization"]] == approx([step, 1000 * step, 10 / 50], rel=1e-4)
    assert found["tpot_p99"] - found["tpot"] == approx(1e-4 * Z * sqrt(1000 * step / 0.9), rel=1e-3)


def test_a_slow_link_queues_as_m_d_1_and_caps_the_rate(served):
    """A KV cache takes 400 ms. Beside that, the prefill's own queue is under a millisecond."""
    found = served(f"{POOLS.replace('1 MB/s', '10 kB/s')}, workload.rate = 1.25 req/s")
    assert [found["ttft"], found["utilization"]] == approx([0.02 + 0.4 + 0.2, 0.5], rel=1e-3)


def test_the_prefill_pool_caps_the_rate_at_its_full_steps(served):
    found = served(f"{POOLS}, serve.prefill.chunk = 100, workload {{ output = 2, rate = 10 req/s }}")
    assert found["utilization"] == approx(10 * 0.02)
    assert found["ttft"] == approx(0.02 + 0.004 + 0.2 * 0.02 / 1.6 + 0.04 * 0.004 / 1.92, rel=0.02)  # Two M/D/1.


def test_longer_prompts_hold_the_link_longer(served):
    found = served(f"{POOLS.replace('1 MB/s', '10 kB/s')}, workload {{ rate = 1.25 req/s, spread = 0.6 }}")
    assert found["ttft"] == approx(0.02 + 0.4 + 0.2 * 1.12, rel=2e-3)


def test_a_finite_run_on_separate_pools_opens_with_a_burst_of_prompts(served):
    """A step holds one prompt and takes 20 ms. The mean one waits for half of the others."""
    load = f"{POOLS}, serve.prefill.chunk = 100, workload.concurrency = 20"
    endless, finite = (served(f"{load}, workload.rounds = {n}") for n in ("none", 4))
    ahead = 19 * 0.02
    more = 0.024 + ahead / 2 - endless["ttft"]
    assert [finite["ttft"], finite["ttft_p99"]] == approx([endless["ttft"] + more / 4, 0.024 + 0.96 * ahead], rel=1e-4)
    # The last client lags the mean one by the other half, less half of the steady queue.
    lag = ahead / 2 - (endless["ttft"] - 0.024) / 2
    assert 20 / finite["request_rate"] == approx(20 / endless["request_rate"] + (more + lag) / 4, rel=1e-4)


def test_clients_with_equal_replies_come_back_to_the_prefill_pool_as_a_convoy(served):
    """90% of the 19 others do, at 10.1 ms each. While the pool is busy, its queue counts that already."""
    apart, together = (served(f"{POOLS}, workload {{ concurrency = 20, rounds = {n} }}") for n in ("none", 10**7))
    idle = 1 - together["request_rate"] * 0.0101
    assert together["ttft"] - apart["ttft"] == approx(0.9 * 19 * 0.0101 * idle, rel=0.05)


def test_a_prefill_pool_has_its_own_pace_and_hands_each_request_over(served):
    found = served(f"{POOLS}, workload.concurrency = 1, engine {{ prefill_pool_factor = 0.5, handoff_time = 7 ms }}")
    assert [found["ttft"], found["tpot"]] == approx([0.01 + 0.004 + 0.007, 0.0101], rel=1e-4)


def test_two_links_share_one_queue(served):
    """M/D/2 at a load of 1/2 waits 0.177 service times (Crommelin's solution)."""
    slow = POOLS.replace("1 MB/s", "10 kB/s")
    found = served(f"{slow}, shard.replicas = 2, serve.prefill.shard.replicas = 2, workload.rate = 2.5 req/s")
    assert found["ttft"] - 0.42 == approx(0.177 * 0.4, rel=0.15)


def test_the_wait_for_a_decode_slot_is_erlangs(served):
    """M/M/50 at a load of 40: steps do not grow with the batch, and replies vary as exponential ones of 1 s."""
    blocking = 1
    for servers in range(1, 51):
        blocking = 40 * blocking / (servers + 40 * blocking)
    load = f"chip.compute.fp32 = 1e20 FLOP/s, workload {{ rate = 40 req/s, output_sigma = {sqrt(log(2))} }}"
    few, many = (served(f"{POOLS.replace('100', slots)}, {load}") for slots in ("50", "500"))
    assert few["ttft"] - many["ttft"] == approx(blocking / (1 - 0.8 * (1 - blocking)) / (50 - 40), rel=0.05)


def test_the_tail_of_static_batches_of_uneven_replies(served):
    """A client with a short reply waits for the longest of four, whose variance is 4 / 150 of the range squared."""
    prompts, replies = 0.05**2 / 12 / 4, (130.3 * 0.0104) ** 2 * 4 / 150
    short, overrun = 1.7 * 1.04 / sqrt(12), (Z - 1.1 * replies / (prompts + replies)) * sqrt(prompts + replies)
    for_others, own_prompts = 15 / 16 * sqrt(short**2 + overrun**2 + 0.8 * short * overrun), 0.05 * 0.49 / 2
    found = served(f"{STATIC}, workload {{ concurrency = 4, spread = 0.5 }}")
    assert found["ttft_p99"] - found["ttft"] == approx(sqrt(for_others**2 + own_prompts**2), rel=1e-5)


def test_half_of_the_clients_wait_for_one_more_static_batch(served):
    found = served(f"{STATIC}, workload.concurrency = 6")
    assert [found["ttft"], found["ttft_p99"] - found["ttft"]] == approx([0.05 + 1.09 / 2, 1.09 / 2], rel=1e-4)


def test_two_accepted_tokens_halve_a_static_batchs_steps(served):
    found = served(f"{STATIC}, speculative : ngram {{ lookahead = 1, acceptance = 1, lookup_time = 0 us }}")
    assert [found["tpot"], found["tpot_p99"], found["request_rate"]] == approx([0.0054, 0.0054, 4 / 0.59], rel=1e-4)


def test_separate_pools_open_their_connections_in_the_first_of_the_rounds(served):
    load = f"{POOLS}, workload {{ concurrency = 1, rounds = 4 }}"
    assert served(f"{load}, engine.pool_warmup_time = 2 s")["ttft"] - served(load)["ttft"] == approx(2 / 4)
    assert served(f"{load}, engine.pool_client_time = 1 s")["ttft"] - served(load)["ttft"] == approx(1 / 4)


def test_a_pool_that_only_decodes_has_its_own_pace(served):
    found = served(f"{POOLS}, workload.concurrency = 1, engine.decode_pool_factor = 0.5")
    assert (found["tpot"], found["ttft"]) == approx((0.0101 / 2, 0.02 + 0.004), rel=1e-4)
