"""Replies that outgrow the KV cache, and finite runs. The simulator or a hand calculation gives the expected values."""

import pytest

import infer
from support import variant

REASONING = """
deployment base {
  model = llama_3_1_8b, chip = h100_sxm
  workload { input = 250, output = 4000, spread = 0.2, concurrency = 60 }
  serve.memory_fraction = 30 %
}
"""
POOLS = "serve : disaggregated { memory_fraction = 30 % }"
RANKS = "model = qwen3_30b_a3b, shard { attention_data = 8, expert = 8 }, serve { batch = 64, memory_fraction = 90 % }"
EQUAL = "workload { input = 3000, output = 500, spread = 0 }"
LOADS = {
    "long replies": "",
    "long replies in rounds": "workload.rounds = 3",
    "long replies with a reserve": "engine = sglang",
    "long replies on separate pools": f"{POOLS}, workload.input = 1000",
    "a queue that refills slots in waves": f"{RANKS}, {EQUAL}, workload {{ concurrency = 80, rounds = 5 }}",
    "a batch that drains": "serve.memory_fraction = 90 %, "
    "workload { input = 300, output = 3000, spread = 0, output_sigma = 0.8, concurrency = 128, rounds = 2 }",
}


def spec_of(members):
    return infer.loads(f"{REASONING}\ndeployment it : base {{ {members} }}")


@pytest.mark.parametrize("members", LOADS.values(), ids=LOADS)
def test_the_estimate_follows_the_simulator(members):
    simulated = spec_of(members).simulate("it", requests=400)
    assert simulated.estimates["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.15)
    assert simulated.estimates["throughput"] == pytest.approx(simulated.throughput, rel=0.15)


def test_a_preempted_reply_waits_after_its_first_token_and_a_reserved_one_before():
    preempting, reserving = (variant(f"engine.reserves_output = {it}", REASONING) for it in ("false", "true"))
    assert preempting["tpot"] > 1.5 * preempting["decode_step"]
    assert reserving["tpot"] < 1.05 * reserving["decode_step"]
    assert reserving["ttft"] > 2 * preempting["ttft"]


def test_a_reserve_counts_its_share_of_the_rest_of_each_reply():
    """Halfway through its reply, a sequence claims 250 + 2000 + 0.4 * 2000 tokens."""
    found = variant("workload.spread = 0, engine.output_reserve = 40 %", REASONING)
    assert found["running"] == found["kv_capacity"] // 3050


@pytest.mark.parametrize("policy", ["", POOLS])
def test_a_first_round_whose_prompts_all_have_room_waits_for_no_slot(policy):
    """The cache holds 26 requests that are half done, and over 200 prompts."""
    one_round = f"{policy}\n workload.rounds = 1"
    roomy, full = (variant(f"{one_round}, workload.concurrency = {clients}", REASONING) for clients in (20, 40))
    assert roomy["ttft"] < full["ttft"] < 2 * roomy["ttft"]


def test_a_batch_that_drains_is_no_faster_than_one_client():
    members = "workload { input = 50, output = 2, spread = 0, output_sigma = 2, max_length = 20_000, rounds = 1 }"
    alone, many = (variant(f"{members}, workload.concurrency = {clients}", REASONING) for clients in (1, 512))
    assert many["tpot"] >= 0.99 * alone["tpot"]


@pytest.mark.parametrize(("rounds", "is_noted"), [(1, True), (100, False)])
def test_a_note_names_a_run_that_waits_for_its_longest_replies(rounds, is_noted):
    """The longest of 16 replies is about 3.4 times the mean, and the longest sum of 100 about 1.2 times."""
    members = f"workload {{ output = 100, spread = 0, output_sigma = 0.8, concurrency = 16, rounds = {rounds} }}"
    assert any("client is idle" in note for note in spec_of(members).compile(only="it").notes) == is_noted


@pytest.mark.parametrize(("clients", "is_noted"), [(17, True), (16, False)])
def test_a_note_names_a_run_that_waits_for_its_fullest_replica(clients, is_noted):
    members = f"shard.replicas = 16, workload {{ input = 16_000, output = 10, concurrency = {clients}, rounds = 100 }}"
    assert any("client is idle" in note for note in spec_of(members).compile(only="it").notes) == is_noted


def test_the_slowest_client_has_no_more_than_the_longest_reply():
    """Of 99 replies that are uniform from 100 to 1900 tokens, the longest has 100 + 1800 * 99 / 100."""
    members = "serve.memory_fraction = 90 %, workload { input = 1, output = 1000, spread = 0.9, rounds = 1 }"
    found = variant(f"{members}, workload.concurrency = 99", REASONING)
    assert 99 / found["request_rate"] == pytest.approx(found["ttft"] + 1882 * found["tpot"], rel=0.1)


def test_one_client_more_than_the_slots_changes_little():
    members = f"{RANKS}, {EQUAL}, workload.rounds = 10"
    full, queued = (variant(f"{members}, workload.concurrency = {clients}", REASONING) for clients in (64, 65))
    assert queued["tpot"] == pytest.approx(full["tpot"], rel=0.1)


@pytest.mark.parametrize(
    ("members", "is_noted"),
    [
        ("", True),
        (POOLS, True),
        ("serve.batch = 8", False),
        ("engine = trtllm", False),
    ],
)
def test_a_note_names_preemption_that_costs_much(members, is_noted):
    assert any("preempted" in note for note in spec_of(members).compile(only="it").notes) == is_noted


@pytest.mark.parametrize(("share", "is_noted"), [(0.5, False), (1.0, True), (2.0, False)])
def test_a_note_names_clients_that_just_fill_the_kv_cache(share, is_noted):
    """Half of them never wait for room, and twice as many wait for a whole reply, whatever their sizes."""
    room = variant("engine = trtllm", REASONING)["running"]
    notes = spec_of(f"engine = trtllm, workload.concurrency = {round(share * room)}").compile(only="it").notes
    assert any("as many clients as its KV cache holds" in note for note in notes) == is_noted


def test_a_table_that_varies_the_clients_of_a_run_gets_that_note():
    members = "shard.replicas = 16, workload { input = 16_000, output = 10, concurrency = 16, rounds = 100 }"
    table = "table rows of it { sweep workload.concurrency in [16, 17], show [throughput] }"
    spec = infer.loads(f"{REASONING}deployment it : base {{ {members} }}\n{table}")
    assert any("rows: At some points it ends" in note for note in spec.compile(only="rows").notes)


def test_a_long_pipeline_overlaps_what_it_recomputes():
    """A prompt fills half a micro-batch and pays the whole bubble. A preempted request fills several."""
    members = "model = llama_3_3_70b, chip = groq_lpu, quantization.weights = int8, "
    members += "shard { tensor = 64, pipeline = 20 }, workload { input = 128, output = 1000, concurrency = 128 }"
    simulated = infer.loads(f"deployment it {{ {members} }}").simulate("it", requests=600)
    assert simulated.preemptions > 600
    assert simulated.estimates["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.15)


def test_a_simulation_keeps_to_fixed_slots():
    """One slot has room for the longest request, so no reply shares a step, however short the others are."""
    members = "model = qwen3_30b_a3b, chip = rtx_3090, engine = llama_cpp, quantization.weights = q4_k_m, "
    members += "workload { input = 7000, input_sigma = 0.8, output = 100, rate = 0.15 req/s }"
    simulated = infer.loads(f"deployment it {{ {members} }}").simulate("it", requests=300)
    assert simulated.classes["all"].tpot.mean == pytest.approx(simulated.estimates["tpot"], rel=0.15)


def test_long_requests_take_several_slots_of_a_small_cache():
    """It holds about eight mean requests, and a long one blocks the queue. The wait for room is most of TTFT."""
    members = "model = qwen2_5_32b, chip = h100_sxm, "
    members += "workload { input = 2300, input_sigma = 1, output = 220, output_sigma = 0.4, rate = 0.75 req/s }"
    simulated = infer.loads(f"deployment it {{ {members} }}").simulate("it", requests=4000)
    assert simulated.estimates["ttft"] == pytest.approx(simulated.classes["all"].ttft.mean, rel=0.3)
