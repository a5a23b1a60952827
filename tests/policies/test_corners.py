"""Loads at which the closed forms once went far wrong. The simulator gives the expected values."""

import pytest

import infer
from support import DENSE, variant

CORNERS = {
    "prefill is the bottleneck": "workload { input = 30_000, output = 10, concurrency = 32 }, serve.batch = none",
    "a batch as large as the chunk": "workload { output = 100, concurrency = 512 }, serve { batch = 512, chunk = 512 }",
    "prefills first, short replies": "engine = sglang, workload { input = 4000, output = 2, concurrency = 64 }, "
    "serve.batch = 64",
    "drafts that are all accepted, in rounds": "speculative : eagle { lookahead = 7, acceptance = 100 % }, "
    "workload { input = 4000, output = 400, concurrency = 32, rounds = 10 }",
    "few accepted drafts, in rounds": "speculative : eagle { lookahead = 1, acceptance = 30 % }, "
    "workload { input = 4000, output = 400, concurrency = 32, rounds = 10 }",
    "one round of equal requests": "shard { tensor = 2, pipeline = 4 }, "
    "workload { input = 8000, output = 100, concurrency = 16, rounds = 1 }",
    "a last batch of one": "workload { concurrency = 9, rounds = 1 }, serve.batch = 8",
    "one long prompt in a pipeline": "workload { input = 30_000, output = 100, concurrency = 1 }, shard.pipeline = 4",
    "two clients with long prompts": "workload { input = 7000, output = 18, spread = 0.2, concurrency = 2 }",
    "equal replies on ranks": "model = qwen3_235b_a22b, shard { tensor = 1, attention_data = 8, expert = 8 }, "
    "engine { entry_steps = 1.5, rank_alignment = 0.15, hold_steps = 8 }, "
    "workload { input = 600, output = 23, concurrency = 33 }, serve.batch = 128",
    "uneven replies in rounds, static": "serve : static { batch = 8 }, shard.replicas = 4, "
    "workload { input = 500, output = 300, output_sigma = 0.6, concurrency = 16, rounds = 40 }",
    "one rank with a prompt more, static": "model = qwen3_30b_a3b, serve : static { batch = 32, chunk = 2048 }, "
    "shard { tensor = 1, attention_data = 8, expert = 8 }, workload { input = 5000, output = 10, concurrency = 9 }",
    "a short last chunk in a pipeline, static": "serve : static { batch = 64, chunk = 8192 }, shard.pipeline = 4, "
    "workload { input = 1080, output = 10, concurrency = 8, rounds = 10 }",
    "clients that miss static batches": "serve : static { batch = 64, timeout = 50 ms }, shard.replicas = 4, "
    "workload { input = 800, output = 100, spread = 0.5, concurrency = 80, rounds = 4 }",
    "two clients that fall out of step, static": "serve : static { batch = 64, timeout = 400 ms }, "
    "workload { input = 500, output = 180, spread = 0.2, concurrency = 2 }",
    "a convoy over prefill pipelines": "workload { input = 1800, output = 60, concurrency = 7, rounds = 10 }, "
    "serve : disaggregated { prefill.shard { tensor = 2, pipeline = 4, replicas = 7 } }",
    "a convoy on separate pools": "serve : disaggregated { prefill.shard { tensor = 4, replicas = 4 } }, "
    "workload { input = 14_000, output = 20, concurrency = 4, rounds = 10 }",
    "uneven prompts in a prefill pipeline": "serve : disaggregated { prefill.shard { tensor = 1, pipeline = 8 } }, "
    "workload { input = 1300, input_sigma = 0.8, output = 28, output_sigma = 0.6, concurrency = 4 }",
    "a client for each slot": "model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 16, expert = 16 }, "
    "workload { input = 1000, output = 30, spread = 0.2, concurrency = 256 }, serve.batch = 256",
    "prefills first in a pipeline": "engine = sglang, shard { tensor = 2, pipeline = 4 }, "
    "workload { input = 1500, output = 32, spread = 0.5, concurrency = 12 }",
    "prefills first, all at once in every round": "engine = sglang, serve { batch = 128, chunk = 512 }, "
    "workload { input = 4500, output = 80, concurrency = 24, rounds = 10 }",
    "clients that holds move apart": "model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 8, expert = 8 }, "
    "engine { mixes_prefill = false, entry_steps = 2, rank_alignment = 1, hold_steps = 35 }, "
    "workload { input = 300, output = 45, concurrency = 5, rounds = 10 }, serve.batch = 16",
    "ranks that decode while others prefill": "model = qwen3_30b_a3b, engine = sglang, engine.rank_alignment = 0, "
    "shard { tensor = 1, attention_data = 8, expert = 8 }, serve { batch = 256, chunk = 1024 }, "
    "workload { input = 7000, output = 60, spread = 0.5, concurrency = 32 }",
    "a queue that keeps its slots together": "model = qwen3_30b_a3b, serve.batch = 32, "
    "shard { tensor = 1, attention_data = 16, expert = 16 }, "
    "workload { input = 2200, output = 100, concurrency = 107, rounds = 3 }",
    "clients that holds gather": "model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 8, expert = 8 }, "
    "engine { entry_steps = 2, rank_alignment = 1, hold_steps = 35 }, "
    "workload { input = 8500, output = 118, concurrency = 34, rounds = 10 }, serve.batch = 256",
    "a client more than ranks": "model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 8, expert = 8 }, "
    "workload { input = 7000, output = 100, concurrency = 9, rounds = 10 }, serve { batch = 256, chunk = 512 }",
    "prefills first, behind a short queue": "engine = sglang, serve.batch = 64, "
    "workload { input = 4800, output = 40, concurrency = 80, rounds = 10 }",
    "clients that finish while a prompt is tokenized": "model = llama_3_1_8b, engine = sglang, shard.tensor = 8, "
    "serve { batch = 64, chunk = 2048 }, workload { input = 14_000, output = 30, spread = 0.5, concurrency = 12 }",
    "a full pipeline whose prefills go first": "engine = sglang, shard { tensor = 2, pipeline = 8 }, "
    "serve { batch = 256, chunk = 8192 }, workload { input = 3200, output = 18, spread = 0.2, concurrency = 330 }",
    "one round of short prompts on ranks": "model = qwen3_30b_a3b, engine = trtllm, serve.batch = 32, "
    "shard { tensor = 1, attention_data = 16, expert = 16 }, "
    "workload { input = 600, output = 200, concurrency = 10, rounds = 1 }",
    "a first round's last prompts, held": "model = qwen3_30b_a3b, engine = sglang, engine.warmup_time = 0 s, "
    "shard { tensor = 1, attention_data = 8, expert = 8 }, "
    "workload { input = 500, output = 100, concurrency = 6, rounds = 1 }",
    "one round on prefill ranks": "model = qwen3_30b_a3b, shard.tensor = 2, engine.pool_warmup_time = 0 s, "
    "serve : disaggregated { prefill.shard { tensor = 1, attention_data = 4, expert = 4, replicas = 2 } }, "
    "workload { input = 15_000, output = 60, concurrency = 2, rounds = 1 }",
    "long prompts that end together on prefill ranks": "model = qwen3_30b_a3b, shard.tensor = 1, serve : "
    "disaggregated { chunk = 2048, prefill.shard { attention_data = 8, expert = 8 } }, "
    "workload { input = 14_000, output = 60, concurrency = 8, rounds = 1 }",
    "replicas with a client more": "shard.replicas = 4, "
    "workload { input = 6000, output = 45, concurrency = 5, rounds = 10 }",
}


@pytest.mark.parametrize("members", CORNERS.values(), ids=CORNERS)
def test_the_estimate_follows_the_simulator(members):
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}")
    estimate = spec.compile(only="it").deployments["it"]
    simulated = spec.simulate("it", **({} if "rounds" in members else {"requests": 3000}))
    assert estimate["request_rate"] == pytest.approx(simulated.request_rate, rel=0.15)
    assert estimate["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.15)
    assert estimate["ttft"] == pytest.approx(simulated.classes["all"].ttft.mean, rel=0.15)


def test_open_arrivals_are_not_refused_for_a_batch_as_large_as_the_chunk():
    assert variant("workload { output = 100, rate = 10 req/s }, serve { batch = 512, chunk = 512 }")["fits"]


@pytest.mark.parametrize("policy", ["continuous", "static"])
@pytest.mark.parametrize("batch", [1, 4, 64])
def test_no_engine_beats_the_bound_in_a_pipeline(policy, batch):
    members = f"workload {{ input = 8000, output = 100 }}, shard.pipeline = 4, serve : {policy} {{ batch = {batch} }}"
    assert variant(members)["throughput"] < variant(f"{members}, engine = ideal")["throughput"]


def test_a_reply_of_two_tokens_takes_a_whole_step():
    drafted = "speculative : draft { model = llama_3_2_1b, lookahead = 4, acceptance = 80 % }"
    found = variant(f"workload.output = 2, serve.batch = 1, {drafted}")
    assert found["tpot"] == pytest.approx(found["decode_step"])


OPEN = {
    "experts at half of capacity": "model = gpt_oss_120b, chip = b200, shard.tensor = 2, serve.batch = none, "
    "workload { input = 2000, output = 200, rate = 0.001 req/s }",
    "ranks that hold prompts back": "model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 4, expert = 4 }, "
    "serve.batch = 256, engine { rank_alignment = 0.7, hold_steps = 15 }, workload.rate = 0.001 req/s",
    "a deep pipeline": "shard { tensor = 1, pipeline = 8 }, serve { batch = 128, chunk = 512 }, "
    "workload { input = 2000, rate = 0.001 req/s }",
    "prefills first, which starve decoding": "model = qwen3_30b_a3b, shard.tensor = 2, engine.mixes_prefill = false, "
    "serve { batch = 1024, chunk = 2048 }, workload { input = 200, output = 16, rate = 0.001 req/s }",
    "short replies after long runs on ranks": "model = qwen3_30b_a3b, serve { batch = 256, chunk = 2048 }, "
    "shard { tensor = 1, attention_data = 16, expert = 16 }, "
    "engine { mixes_prefill = false, rank_alignment = 1, hold_steps = 35 }, "
    "workload { input = 1900, output = 33, spread = 0.2, rate = 0.001 req/s }",
    "even arrivals that never meet": "serve.batch = 8, "
    "workload { input = 8000, output = 10, burstiness = 100, rate = 0.001 req/s }",
    "even arrivals that a reply just escapes": "engine.mixes_prefill = false, serve.chunk = 512, "
    "workload { input = 12_000, output = 45, spread = 0.2, burstiness = 100, rate = 0.001 req/s }",
    "bursts": "serve.batch = 128, workload { input = 3000, burstiness = 0.3, rate = 0.001 req/s }",
}


@pytest.mark.parametrize("members", OPEN.values(), ids=OPEN)
def test_an_open_load_follows_the_simulator(members):
    rate = 0.5 * 0.001 / variant(members)["utilization"]
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ {members.replace('0.001 req', f'{rate:.6f} req')} }}")
    # Where decoding starves, the mean of 3,000 requests moves by a tenth from seed to seed.
    simulated = spec.simulate("it", requests=30_000 if "mixes_prefill" in members else 3000)
    assert simulated.estimates["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.15)
    assert simulated.estimates["ttft"] == pytest.approx(simulated.classes["all"].ttft.mean, rel=0.3)


def test_even_arrivals_on_several_replicas_never_meet():
    """A request takes under a second, and the next comes after 1.7 s, to whichever replica."""
    members = "shard.replicas = 2, workload { input = 8000, output = 20, burstiness = 100, rate = 0.6 req/s }"
    found = variant(members)
    assert found["latency"] < 1
    assert found["tpot"] == pytest.approx(found["decode_step"], rel=0.03)


@pytest.mark.parametrize("routing", ["", ", router : least_loaded { }"])
@pytest.mark.parametrize("rate", [2, 10])
def test_prefills_that_are_faster_than_a_step_with_drafts_stall_nothing(routing, rate):
    members = "model = llama_3_1_8b, chip = l40s, shard { tensor = 1, replicas = 4 }, serve.batch = 256, "
    members += "speculative : eagle { lookahead = 4, acceptance = 82 % }, "
    found = variant(f"{members}workload {{ input = 100, output = 130, rate = {rate} req/s }}{routing}")
    assert found["tpot"] == pytest.approx(found["decode_step"] / found["tokens_per_step"], rel=0.1)


def at_utilization(members, load):
    """A spec whose deployment `it` has an open load at that share of its capacity, and the load's rate."""
    rate = load * 0.001 / variant(f"{members}, workload.rate = 0.001 req/s")["utilization"]
    return infer.loads(f"{DENSE}\ndeployment it : base {{ {members}, workload.rate = {rate:.6f} req/s }}"), rate


def test_the_prompts_of_one_busy_period_decode_together():
    """Prefills take most of the time, so much of a request's batch queued with it, before it or after."""
    members = "model = llama_3_1_8b, chip = l40s, engine = trtllm, serve { batch = 256, chunk = 8192 }"
    members += ", workload { input = 4000, output = 400 }"
    spec, _ = at_utilization(members, 0.85)
    simulated = spec.simulate("it", requests=20_000)
    assert simulated.estimates["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.1)


def on_ranks(count):
    return (
        f"model = qwen3_30b_a3b, shard {{ tensor = 1, attention_data = {count}, expert = {count} }}, serve.batch = 256"
    )


HELD = "engine { mixes_prefill = false, entry_steps = 2, rank_alignment = 1, hold_steps = 35 }, serve.chunk = 2048"
PATTERNS = {
    "even prompts of two chunks never overlap": (
        f"{on_ranks(8)}, serve.chunk = 2048, workload {{ input = 3900, output = 200, burstiness = 100 }}",
        0.5,
    ),
    "even arrivals seldom wait for a slot": (
        "serve { batch = 3, chunk = 2048 }, workload { input = 14_000, output = 65, spread = 0.2, burstiness = 100 }",
        0.8,
    ),
    "even arrivals fill the slots from empty": (
        f"{on_ranks(8)}, {HELD}, workload {{ input = 8000, output = 100, burstiness = 100 }}",
        0.7,
    ),
    "a burst comes almost at once": (
        "serve.chunk = 512, workload { input = 4000, output = 30, burstiness = 0.3 }",
        0.15,
    ),
    "a burst shares its steps on ranks": (
        f"{on_ranks(4)}, workload {{ input = 11_000, output = 80, spread = 0.2, burstiness = 0.5 }}",
        0.5,
    ),
    "a held group waits for its longest prompt": (
        f"{on_ranks(8)}, {HELD}, workload {{ input = 4000, input_sigma = 0.8, output = 40, output_sigma = 0.6, "
        "burstiness = 0.5 }",
        0.8,
    ),
}


@pytest.mark.parametrize(("members", "load"), PATTERNS.values(), ids=PATTERNS)
def test_the_tpot_of_bursty_and_even_arrivals_follows_the_simulator(members, load):
    spec, _ = at_utilization(members, load)
    simulated = spec.simulate("it", requests=10_000)  # Bursts leave 3,000 a standard error of 5%.
    assert simulated.estimates["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.15)


@pytest.mark.parametrize(("mixes", "output"), [("false", 10), ("true", 200)])
def test_the_tpot_tail_of_light_bursts_follows_the_simulator(mixes, output):
    workload = f"workload {{ input = 4000, output = {output}, burstiness = 0.3, rate = 0.01 req/s }}"
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ engine.mixes_prefill = {mixes}, {workload} }}")
    simulated = spec.simulate("it", requests=3000)
    assert simulated.estimates["tpot_p99"] == pytest.approx(simulated.classes["all"].tpot.p99, rel=0.25)


def test_a_prompt_just_past_a_chunk_is_no_cheaper_in_a_pipeline():
    members = "shard { tensor = 2, pipeline = 4 }, serve.chunk = 8192, workload { output = 128, concurrency = 16 }"
    shorter, longer = (variant(f"{members}, workload.input = {tokens}") for tokens in (8000, 8300))
    assert 1 <= longer["ttft"] / shorter["ttft"] < 1.1 and 1 <= longer["cost"] / shorter["cost"] < 1.1


@pytest.mark.parametrize("policy", ["continuous", "static", "disaggregated"])
def test_the_ideal_engine_has_no_stragglers(policy):
    members = f"engine = ideal, shard {{ tensor = 2, attention_data = 4 }}, serve : {policy} {{ batch = 4 }}"
    members += ", serve.prefill.shard { tensor = 2, attention_data = 4 }" * (policy == "disaggregated")
    even, varied = (variant(f"{members}, workload.input_sigma = {sigma}")["throughput"] for sigma in (0, 0.5))
    assert varied == pytest.approx(even, rel=1e-3)


def test_a_second_congested_state_gives_the_calm_figures_and_a_warning():
    """A full replica's prompts pile up on the ranks that have a free slot, so it finishes less than a calm one."""
    ranks = """model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 16, expert = 16 }
        engine { mixes_prefill = false, rank_alignment = 0 }
        serve { batch = 4096, chunk = 8192 }, workload { input = 2000, output = 100 }"""
    full = variant(f"{ranks}, workload.concurrency = 8000")["request_rate"]
    text = f"""{DENSE}
        deployment safe : base {{ {ranks}, workload.rate = {0.95 * full:.6f} req/s }}
        deployment risky : safe {{ workload.rate = {1.05 * full:.6f} req/s }}
        table calm of safe {{ sweep workload.rate in [{0.5 * full:.6f} req/s, {0.95 * full:.6f} req/s] }}
        table both of safe {{ sweep workload.rate in [{0.5 * full:.6f} req/s, {1.05 * full:.6f} req/s] }}"""
    spec = infer.loads(text)
    warned = [note.split(":")[0] for note in spec.compile().notes if "stays behind for good" in note]
    assert warned == ["risky", "both"]
    simulated = spec.simulate("risky", requests=3000)
    assert simulated.estimates["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.15)
    assert simulated.estimates["ttft"] == pytest.approx(simulated.classes["all"].ttft.mean, rel=0.3)


def test_a_full_kv_cache_finishes_less_where_the_engine_preempts():
    """Waiting prompts take all free KV cache, so the running replies grow by preempting them."""
    members = "model = qwen3_30b_a3b, shard { tensor = 1, attention_data = 8, expert = 8 }, serve.batch = 4096"
    members += ", serve.memory_fraction = 23 %, workload { input = 600, output = 1200, spread = 0.5 }"
    members += ", engine.expert_traffic = 20"  # So that recomputing a prompt is dear, whatever the fit.
    queued = infer.loads(f"{DENSE}\ndeployment it : base {{ {members}, workload.concurrency = 600 }}")
    estimate, simulated = queued.compile(only="it").deployments["it"], queued.simulate("it", requests=1200)
    unqueued = variant(f"{members}, workload.concurrency = {estimate['running']:.0f}")
    assert simulated.preemptions > 1200
    assert estimate["request_rate"] < 0.97 * unqueued["request_rate"]
    assert estimate["request_rate"] == pytest.approx(simulated.request_rate, rel=0.15)


def test_utilization_reaches_one_where_attention_ranks_are_overloaded():
    ranks = """model = qwen3_30b_a3b, chip = h200_sxm, engine = sglang, serve.batch = 256
        shard { tensor = 1, attention_data = 8, expert = 8 }, workload { input = 4000, output = 500, rate = 1 req/s }"""
    table = "table t of it { sweep workload.rate in steps(5 req/s, 15 req/s, 501), show [utilization] }"
    rows = infer.loads(f"{DENSE}deployment it : base {{ {ranks} }}\n{table}").compile(only="t").tables["t"]
    served = [row["utilization"] for row in rows if row["utilization"] is not None]
    assert served == sorted(served)
    assert len(served) < len(rows) and served[-1] == pytest.approx(1, abs=0.01)


ON_RANKS = on_ranks(4)


@pytest.mark.parametrize(
    ("members", "is_noted"),
    [
        ("shard.pipeline = 2, workload { input = 8000, output = 20, rate = 3 req/s }", True),
        ("shard.pipeline = 2, workload { input = 8000, output = 20, concurrency = 2 }", True),
        ("shard.pipeline = 2, workload { input = 8000, output = 20, rate = 0.01 req/s }", False),
        ("shard.pipeline = 2, workload { input = 8000, output = 20, concurrency = 500 }", False),
        ("shard.pipeline = 2, workload { output = 400, rate = 1 req/s }", False),
        (f"{ON_RANKS}, workload {{ input = 6000, rate = 2.5 req/s, burstiness = 100 }}", True),
        (f"{ON_RANKS}, workload {{ input = 6000, rate = 2.5 req/s }}", False),
        (f"{ON_RANKS}, {HELD}, workload {{ input = 2000, output = 20, rate = 0.5 req/s }}", True),
        (f"{ON_RANKS}, {HELD}, workload {{ input = 2000, output = 200, rate = 0.5 req/s }}", False),
        (f"{ON_RANKS}, {HELD}, workload {{ input = 8000, output = 100, concurrency = 3, rounds = 10 }}", True),
        ("workload { output = 200, rate = 2 req/s, burstiness = 0.05 }", True),
        ("workload { output = 200, rate = 2 req/s, burstiness = 0.5 }", False),
    ],
)
def test_a_note_asks_for_a_simulation_where_the_estimate_often_strays(members, is_noted):
    notes = infer.loads(f"{DENSE}deployment it : base {{ {members} }}").compile(only="it").notes
    assert any("infer simulate" in note for note in notes) == is_noted


def test_prompts_bunch_only_where_a_pipeline_pauses_between_prefills():
    """A round takes as long for one prompt as for several, so the count of rounds with any decides the pace."""
    members = "model = llama_3_1_8b, chip = h200_sxm, shard.pipeline = 8, serve { batch = 256, chunk = 16_384 }, "
    members += "engine.micro_batch_tokens = 16_384, "
    members += "workload { input = 14_000, output = 35, spread = 0.5, concurrency = 60 }"
    simulated = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}").simulate("it", requests=2000)
    assert simulated.estimates["throughput"] == pytest.approx(simulated.throughput, rel=0.15)
    assert simulated.estimates["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.15)


def test_ranks_that_only_prefill_are_refilled_as_a_whole():
    """Replies of one token leave no sequence to pause, so every step is full, with or without a hold."""
    members = "model = qwen3_30b_a3b, engine = sglang, shard { tensor = 1, attention_data = 8, expert = 8 }, "
    members += "serve { batch = 32, chunk = 16_384 }, workload { input = 4096, output = 1 }, engine.rank_alignment = 0"
    simulated = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}").simulate("it", requests=320)
    assert simulated.estimates["throughput"] == pytest.approx(simulated.throughput, rel=0.03)


def test_a_prefill_pipeline_spreads_what_a_cached_prefix_leaves_over_its_stages():
    members = "model = llama_3_1_8b, chip = h200_sxm, shard.tensor = 1, "
    members += "serve : disaggregated { prefill { chunk = 32_768, shard { tensor = 1, pipeline = 4 } } }, "
    members += "workload { input = 64_000, prefix = 48_000, prefixes = 1, output = 10, concurrency = 1 }"
    simulated = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}").simulate("it", requests=100)
    assert simulated.estimates["ttft"] == pytest.approx(simulated.classes["all"].ttft.mean, rel=0.1)


def test_where_starved_decoding_takes_every_slot_littles_law_bounds_the_tpot():
    """256 slots turn over at the arrival rate, and a request spends nearly all of its stay on 15 decode steps."""
    members = "model = qwen3_30b_a3b, shard.tensor = 2, engine.mixes_prefill = false, serve.batch = 256"
    members += ", workload { input = 100, output = 16 }"
    spec, rate = at_utilization(members, 0.6)
    simulated = spec.simulate("it", requests=6000)
    assert 0.8 < simulated.estimates["tpot"] / (256 / rate / 15) < 1
    assert simulated.estimates["tpot"] == pytest.approx(simulated.classes["all"].tpot.mean, rel=0.15)


@pytest.mark.parametrize(
    ("rate", "drafts", "alignment", "is_behind"),
    [(8, True, 1, False), (20, True, 0, True), (20, True, 1, False), (20, False, 0, False)],
    ids=str,
)
def test_a_simulation_says_when_prefills_starve_decoding_throughout(rate, drafts, alignment, is_behind):
    """Evenly spaced prompts of two chunks overlap on the ranks unless held. With drafts, no rank then decodes."""
    members = "model = qwen3_30b_a3b, engine = sglang, shard { tensor = 1, attention_data = 8, expert = 8 }, "
    members += f"engine.rank_alignment = {alignment}, "
    members += drafts * "speculative : eagle { lookahead = 1, acceptance = 10 % }, "
    members += (
        f"serve {{ batch = 4096, chunk = 512 }}, workload {{ output = 74, burstiness = 100, rate = {rate} req/s }}"
    )
    simulated = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}").simulate("it", requests=300)
    assert any("no steady state" in note for note in simulated.notes) == is_behind
    assert (simulated.estimates["tpot"] > 0.5) == is_behind


@pytest.mark.parametrize(("output", "clients", "is_noted"), [(2, 6, True), (2, 1, False), (1, 6, True), (50, 6, False)])
def test_replies_of_a_few_tokens_ask_for_a_simulation(output, clients, is_noted):
    text = (
        f"{DENSE}\ndeployment it : base {{ workload {{ input = 6000, output = {output}, concurrency = {clients} }} }}"
    )
    assert any("fall into step" in note for note in infer.loads(text).compile(only="it").notes) == is_noted


def test_even_arrivals_that_never_overlap_stall_no_one_on_held_ranks():
    members = "model = qwen3_30b_a3b, engine = sglang, shard { tensor = 1, attention_data = 2, expert = 2 }, "
    members += "serve.chunk = 512, workload { input = 11_000, output = 30, burstiness = 100 }"
    alone = variant(f"{members}, workload.rate = 0.001 req/s")
    spaced = variant(f"{members}, workload.rate = {0.7 / alone['latency']} req/s")
    assert spaced["tpot"] == pytest.approx(alone["tpot"], rel=0.05)


def test_a_static_batch_ends_with_its_unluckiest_drafts():
    members = "speculative : eagle { lookahead = 4, acceptance = 60 % }, serve : static { batch = 32 }, "
    members += "workload { input = 100, output = 400, concurrency = 32 }"
    simulated = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}").simulate("it", requests=3000)
    assert simulated.estimates["throughput"] == pytest.approx(simulated.throughput, rel=0.1)


SAME_START = {
    "a client for each decode replica warms up": "serve : disaggregated { prefill.shard.tensor = 4 }, "
    "shard.replicas = 2, workload { input = 300, output = 60, concurrency = 2, rounds = 2 }",
    "short prompts do not overtake at the start": "model = llama_3_1_8b, chip = mi300x, serve.batch = 256, "
    "workload { input = 800, input_sigma = 1, output = 90, concurrency = 96, rounds = 1 }",
    "one static batch waits out its timeout": "serve : static { batch = 64, timeout = 500 ms }, "
    "workload { input = 400, output = 1000, spread = 0.5, concurrency = 2, rounds = 1 }",
    "static batches behind a router": "shard.replicas = 3, serve : static { batch = 64 }, router : least_loaded { }, "
    "workload { input = 500, output = 200, spread = 0.1, concurrency = 40, rounds = 1 }",
}


@pytest.mark.parametrize("members", SAME_START.values(), ids=SAME_START)
def test_a_short_run_starts_as_the_estimate_does(members):
    spec = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}")
    runs = [spec.simulate("it", seed=seed) for seed in range(6)]
    ttft = sum(run.classes["all"].ttft.mean for run in runs) / len(runs)
    assert runs[0].estimates["ttft"] == pytest.approx(ttft, rel=0.15)


def test_idle_replicas_add_no_clients_for_a_run_to_wait_for():
    load = "workload { output_sigma = 0.6, concurrency = 2, rounds = 1 }"
    few, many = (variant(f"{load}, shard.replicas = {count}")["throughput"] for count in (2, 8))
    assert many == pytest.approx(few, rel=1e-3)


@pytest.mark.parametrize(("load", "is_noted"), [("18, rounds = 3", True), ("18", False), ("2000, rounds = 3", False)])
def test_short_replies_behind_prefill_ranks_ask_for_a_simulation(load, is_noted):
    members = "model = qwen3_30b_a3b, shard.tensor = 1, "
    members += "serve : disaggregated { prefill.shard { tensor = 1, attention_data = 16, expert = 16 } }, "
    members += f"workload {{ input = 8000, concurrency = 16, output = {load} }}"
    notes = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}").compile(only="it").notes
    assert any("infer simulate" in note for note in notes) == is_noted
