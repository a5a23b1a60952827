"""Continuous batching where a step takes 10 ms, and 0.1 ms for each token. Hand calculations are in milliseconds."""

from math import exp, log, log1p, sqrt

import pytest
from pytest import approx

Z = 2.326  # The 99th percentile of the standard normal distribution.
TEN = "workload.concurrency = 10"
# Each of ten clients prefills in one step of its 101.
WITH_PREFILL = 1 - (100 / 101) ** 10
PROMPTS = 10 / 101 / WITH_PREFILL  # In a step that has any.
MET = 1 + 9 / 101  # In the step of a given request.
TTFT = 10 + 0.1 * (10 - PROMPTS + 100 * MET)
PERIOD = 101 * 10 + 0.1 * 10 * 200  # 101 steps, in which ten requests pass 200 tokens each.
TPOT = (PERIOD - TTFT) / 100


def ms(*values, rel=1e-4):
    return approx([value / 1e3 for value in values], rel=rel)


def of(metrics, *names):
    return [metrics[name] for name in names]


def test_one_client_pays_for_handling_its_prefill_and_its_decode_steps(served):
    found = served("workload.concurrency = 1, engine { request_time = 3 ms, tokenize_time = 10 us }")
    assert of(found, "ttft", "ttft_p99", "tpot", "tpot_p99", "latency") == ms(24, 24, 10.1, 10.1, 1034)
    assert found["request_rate"] == approx(1 / 1.034)


@pytest.mark.parametrize(
    ("members", "ttft"),
    [
        ("workload.cached = 50 %", 15),
        ("engine.chunk = 51", 2 * 15),  # One token of the budget is kept for decoding.
        ("engine.chunk = 51, shard.pipeline = 2", (1 + 49.5 / 50.5 / 2) * 15.05),  # Two chunks through two stages.
    ],
)
def test_the_prefill_of_one_client(served, members, ttft):
    assert of(served(f"workload.concurrency = 1, {members}"), "ttft") == ms(ttft)


def test_ten_clients_share_the_steps(served):
    found = served(f"{TEN}, serve.batch = 20, chip.price = 3.6 USD/h")
    assert of(found, "ttft", "tpot", "latency", "decode_step") == ms(TTFT, TPOT, PERIOD, 11)
    assert of(found, "request_rate", "utilization") == approx([10 / 1.21, (10 / 1210) / (20 / 1410)])
    # A request costs 121 ms of the chip, and prefills make the period 110 ms longer than 100 decode steps.
    assert of(found, "input_cost", "output_cost") == approx([11 / 100, 110 / 101])


def test_the_tails_count_the_other_clients_prompts(served):
    stalled = 1 - 11 / TPOT
    ahead = log1p(100 * 9 * TTFT / PERIOD) / (2.8 - 2.25 * stalled)
    prompt = 0.1 * (100 * MET - PROMPTS) / MET
    ttft_p99 = TTFT + ahead * prompt + min(ahead, 1) * TTFT / 3
    rise = stalled * (Z / sqrt(500) + (Z**2 - 1) / 6 / 500)  # Equal replies count as 50 prompts for each client.
    found = served(TEN)
    assert [found["ttft_p99"], found["tpot_p99"] - found["tpot"]] == ms(ttft_p99, TPOT * rise)


def test_a_long_prompt_adds_its_own_work_to_the_tail(served):
    longest = exp(Z * 0.5 - 0.5**2 / 2)
    found = served("workload { concurrency = 1, input_sigma = 0.5 }")
    assert of(found, "ttft", "ttft_p99") == ms(20, sqrt(20**2 + 9.9**2 * (longest**2 - 1)), rel=1e-3)


def among_the_others(absent):
    """For clients that miss that many steps a cycle: the time from admission, and the steps that they find."""
    steps = 101 + absent
    with_prefill = 1 - (1 - 1 / steps) ** 10
    prompts, decoding = 10 / steps / with_prefill, 1 + 9 * 100 / (100 + absent)
    own, mixed = (10 + 0.1 * (decoding - prompts + 100 * count) for count in (1 + 9 / steps, prompts))
    share, plain = with_prefill * 9 / 10, 10 + 0.1 * decoding
    return own, share, plain, share * mixed + (1 - share) * plain


def test_a_client_that_sends_as_a_step_ends_waits_for_all_of_the_next(served):
    own, _, _, mean = among_the_others(absent=1)
    assert of(served(f"{TEN}, engine.entry_steps = 0.5"), "ttft") == ms(own + mean)


def test_the_steps_that_are_already_planned_are_of_the_mean_length(served):
    own, _, _, mean = among_the_others(absent=2.5)
    assert of(served(f"{TEN}, engine.entry_steps = 2"), "ttft") == ms(own + 2.5 * mean)


def test_a_long_handling_passes_over_decode_steps_until_a_mixed_one_comes(served):
    """Of 16.4 ms, a step and a half. It outlasts the first step unless that is a mixed one."""
    own, share, plain, mean = among_the_others(absent=1)
    # Equal replies keep clients close, and they meet 0.82 m / (1 + m) more often, for the m = 1 step outlasted.
    share, mean = 1.41 * share, plain + 1.41 * (mean - plain)
    assert 16.4 / plain == approx(1.5, abs=0.01)
    steps = 1 + (1 - share)
    assert of(served(f"{TEN}, engine {{ entry_steps = 0.5, request_time = 16.4 ms }}"), "ttft") == ms(
        own + steps * mean, rel=0.002
    )


def test_clients_beyond_the_batch_wait_for_a_slot(served):
    """Half of the requests wait a whole period, which varies as the mean of ten coins."""
    found, unqueued = served("workload.concurrency = 15, serve.batch = 10"), served(TEN)
    assert of(found, "ttft", "tpot") == ms(TTFT + PERIOD / 2, TPOT)
    others, for_slot = 1e3 * unqueued["ttft_p99"] - TTFT, Z * PERIOD * sqrt(0.25 / 10)
    assert of(found, "ttft_p99") == ms(TTFT + PERIOD / 2 + sqrt(others**2 + for_slot**2))


def test_where_prefills_go_first_each_takes_a_step_of_its_own(served):
    found = served(f"{TEN}, engine.mixes_prefill = false")
    assert of(found, "ttft", "latency") == ms(10 + 10 * MET, 100 * 11 + 101 * WITH_PREFILL * 10 + 100)


def test_clients_that_start_together_prefill_together_and_warm_up_once(served):
    found = served(f"{TEN}, workload.rounds = 4, engine.warmup_time = 40 ms")
    assert of(found, "ttft", "tpot") == ms(110 + 40 / 4, 11)
    assert found["request_rate"] == approx(40 / (4 * 1.21 + 0.04), rel=1e-4)
    assert of(found, "ttft_p99") == ms(40 + 110)


def test_each_client_of_a_replica_up_to_256_lengthens_the_warm_up(served, toy):
    found = served(f"{TEN}, workload.rounds = 4, engine.client_warmup_time = 4 ms")
    assert of(found, "ttft") == ms(110 + 10 * 4 / 4)
    assert toy("engine.client_warmup_time = 4 ms").engine.warmup(1000.0) == approx(256 * 0.004)


def test_clients_that_send_together_arrive_over_more_steps(served):
    """Five come in each of two steps. Half of the first round waits for both, beside 2.5 decodes on average."""
    first, later = 1.5 * (10 + 0.1 * (500 + 2.5)), 10 + 0.1 * (500 + 5)
    assert of(served(f"{TEN}, workload.rounds = 2, engine.arrival_steps = 1"), "ttft") == ms((first + later) / 2)


def test_in_a_pipeline_a_prefill_that_goes_first_pauses_only_its_own_micro_batch(served):
    """One of two micro-batches decodes beside each prompt, so the cycle needs fewer than 100 decode steps."""
    found = served(f"{TEN}, engine.mixes_prefill = false, shard.pipeline = 2")
    mixed_steps = 101 * WITH_PREFILL
    decode_steps = 100 - 0.5 * (mixed_steps - 1)
    assert of(found, "latency") == ms(decode_steps * 10.5 + mixed_steps * 10 + 100, rel=2e-3)


def test_a_burst_that_is_larger_than_the_chunk_takes_several_steps(served):
    """Two prompts fill a step, beside four sequences on average. A request's is the third of five."""
    assert of(served(f"{TEN}, workload.rounds = 1, engine.chunk = 210"), "ttft") == ms(3 * (10 + 20.4))


@pytest.mark.parametrize("hold", [4, 40])
def test_a_prompt_is_held_until_another_attention_rank_has_one(served, hold):
    """Nine others send in 1001 steps. The first of a pair waits an exponential time, cut off at `hold_steps`."""
    joined = 1 - exp(-hold * 9 / 1001)
    members = f"{TEN}, workload.output = 1001, shard.attention_data = 5, engine.hold_steps = {hold}"
    eager, patient = (served(f"{members}, engine.rank_alignment = {share}")["ttft"] for share in (0, 0.25))
    by_chance = 9 / 1001 / 2  # Prompts that meet anyway are not held.
    assert [patient - eager] == ms((joined - by_chance) * 1001 / 9 / (1 + joined) * 10.2, rel=0.05)


@pytest.mark.parametrize(
    ("load", "is_held"),
    [("concurrency = 5", False), ("rate = 0.05 req/s", False), ("concurrency = 60", True), ("rate = 5 req/s", True)],
)
def test_some_engines_hold_no_prompt_beside_an_idle_rank(served, load, is_held):
    """A reply takes about 10 s, so the rates keep half a sequence and over 50 on the five ranks."""
    members = f"workload {{ output = 1001, {load} }}, shard.attention_data = 5, engine.hold_steps = 40"
    never, always, beside_decodes = (
        served(f"{members}, engine {{ {hold} }}")["ttft"]
        for hold in ("rank_alignment = 0", "rank_alignment = 1", "rank_alignment = 1, holds_beside_decodes = true")
    )
    assert always > 2 * never
    assert beside_decodes == approx(always if is_held else never, rel=0.02)


def test_ranks_that_only_prefill_fill_each_step_exactly(served):
    """Eight ranks each take their four prompts in one step, of 10 ms and 40 ms for 400 tokens."""
    engine = "engine { mixes_prefill = false, entry_steps = 2, rank_alignment = 1, hold_steps = 30 }"
    found = served(f"{engine}, workload.output = 1, shard.attention_data = 8, serve {{ batch = 32, chunk = 400 }}")
    assert found["request_rate"] == approx(32 / 0.05, rel=0.01)


def test_replicas_share_the_clients(served):
    assert served("workload.concurrency = 30, shard.replicas = 3")["request_rate"] == approx(30 / 1.21)


@pytest.mark.parametrize(("lengths", "square"), [("", 1), ("spread = 0.6", 1.12), ("output_sigma = 1", exp(1))])
def test_open_arrivals_at_one_slot_queue_as_pollaczek_and_khinchine_say(served, lengths, square):
    load = 0.5 * 1.03
    found = served(f"workload {{ rate = 1 req/s, {lengths} }}, serve.batch = 1, shard.replicas = 2")
    wait = load * 1030 * square / (2 * (1 - load))
    assert of(found, "ttft", "tpot") == ms(20 + wait, 10.1)
    assert found["utilization"] == approx(load, rel=1e-4)
    assert of(found, "ttft_p99") == ms(20 + wait / load * log(100 * load), rel=1e-3)


def test_open_arrivals_share_the_chip_as_in_processor_sharing(served):
    """Twenty requests a second bring 200 tokens each, which take 40% of the time. The steps' fixed 10 ms stretch."""
    found = served("workload.rate = 20 req/s")
    assert of(found, "tpot") == ms(10.1 / 0.6, rel=0.01)
    own_step = found["decode_step"] + 0.01 * (1 + 20 * found["tpot"])  # With the prompts that came in the last one.
    assert found["running"] == approx(20 * (100 * found["tpot"] + own_step), rel=1e-3)


def test_open_arrivals_wait_for_the_steps_that_are_already_planned(served):
    """With prompts of one token every step is as long as a decode step. Half of one is in progress anyway."""
    load = "workload { input = 1, rate = 20 req/s }"
    half, more = (served(f"{load}, engine.entry_steps = {steps}") for steps in (0.5, 2.5))
    assert more["ttft"] - half["ttft"] == approx(2 * half["decode_step"], rel=0.01)
    assert half["ttft"] == approx(1.5 * half["decode_step"], rel=0.01)


def test_energy_is_the_power_over_the_output_tokens(served):
    assert served(f"{TEN}, chip.power = 500 W")["energy"] == approx(500 * 1.21 / (10 * 101))


def test_the_last_batch_of_a_finite_run_is_half_empty(served):
    """Five of fifteen clients wait a whole period, after a first batch that prefills in 110 ms."""
    assert of(served("workload { concurrency = 15, rounds = 1 }, serve.batch = 10"), "ttft") == ms(110 + PERIOD / 3)


def test_two_accepted_tokens_share_a_step(served):
    drafts = "speculative : ngram { lookahead = 1, acceptance = 1, lookup_time = 0 us }"
    assert of(served(f"{drafts}, workload {{ concurrency = 1 }}"), "tpot") == ms(10.2 / 2)


@pytest.mark.parametrize("load", ["concurrency = 1", "rate = 0.001 req/s", "concurrency = 1, rounds = 3"])
@pytest.mark.parametrize("policy", ["continuous { }", "static { batch = 1 }"])
def test_a_short_reply_loses_what_its_last_step_accepts_beyond_its_end(served, load, policy):
    """With one or two tokens a step, equally often, t tokens take 1, 1.5, 2.25 and 2.875 steps for t from 1 to 4."""
    drafts = "speculative : ngram { lookahead = 1, acceptance = 0.5, lookup_time = 0 us }"
    found = served(f"{drafts}, workload {{ output = 5, {load} }}, serve : {policy}")
    assert of(found, "tpot") == ms(2.875 * 10.2 / 4, rel=0.02)


def test_under_open_arrivals_the_batch_varies_as_a_stretched_poisson_number(served):
    """Decoding takes 20% of the time, so 2000 tokens a second keep 2 * 10.1 / 0.8 others in flight."""
    found = served("workload { input = 1, rate = 20 req/s }")
    assert [found["tpot_p99"] - found["tpot"]] == ms(0.1 * Z * sqrt(2 * 10.1 / 0.8 / 0.8), rel=0.03)


def test_uneven_replies_scatter_the_clients_of_a_finite_run(served):
    """After eight rounds at a spread of 10%, they arrive over 40% of the other 100 steps."""
    prompts = 10 / 41 / (1 - (40 / 41) ** 10)
    later = 10 + 0.1 * (10 - prompts + 100 * (1 + 9 / 41))
    assert of(served(f"{TEN}, workload {{ rounds = 8, spread = 0.1 }}"), "ttft") == ms((110 + 7 * later) / 8)


def test_with_uneven_lengths_a_request_meets_a_poisson_number_of_prompts(served):
    met, square, stalled = 10 / 1.12, 1.12, 1 - 11 / TPOT
    rise = stalled * (Z * sqrt(square / met) + (Z**2 - 1) / 6 * square**2 / met)
    assert of(served(f"{TEN}, workload.spread = 0.6"), "tpot_p99") == ms(TPOT * (1 + rise))
