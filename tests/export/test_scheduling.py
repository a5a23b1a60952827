"""A server must schedule as predicted, or its export must warn. The flags' meanings are from the engines' source."""

import json
import re

import pytest

SHARD = "shard { tensor = 1, attention_data = 4, expert = 4 }"
RANKS = f"model = qwen3_30b_a3b, chip = h200_sxm, {SHARD}"
HELD = f"{RANKS}, engine {{ rank_alignment = 100 %, hold_steps = 20.2 }}"
POOLS = f"{RANKS}, serve : disaggregated {{ prefill {{ {SHARD} }} }}"
FOLLOWING = "router : cache_aware { }, workload { prefix = 500, prefixes = 8 }"
LATE, EARLY = "prefill_complete ", "reserves a request's KV cache before the prefill"
MISSES = "its router picks only a replica"


def test_a_hold_is_exported_with_the_step_that_ends_it(launch):
    flags = launch("sglang", HELD).flags
    assert (flags["--enable-prefill-delayer"], flags["--prefill-delayer-max-delay-passes"]) == (True, "21")
    held = {"enable_balance": True, "timeout_iters": 21, "batching_wait_iters": 0}
    assert launch("trtllm", HELD).config["attention_dp_config"] == held


@pytest.mark.parametrize("members", [f"{RANKS}, engine.rank_alignment = 0", f"{POOLS}, engine.rank_alignment = 1"])
def test_no_hold_is_exported_where_none_is_predicted(export, members):
    assert "delayer" not in export("sglang", members)
    assert "attention_dp_config" not in export("trtllm", members)


def test_sglang_is_predicted_without_a_hold_in_a_pipeline(export):
    """Its prefill delayer needs the overlap scheduler, which a pipeline turns off."""
    assert "--enable-prefill-delayer" in export("sglang", f"{RANKS}, engine = sglang")
    assert "delayer" not in export("sglang", f"{RANKS}, engine = sglang, shard.pipeline = 2")


def test_a_hold_that_the_engine_lacks_gets_a_warning(export):
    assert "set `engine.rank_alignment = 0`" in export("vllm", HELD)
    assert "rank_alignment" not in export("vllm", f"{RANKS}, engine = vllm")
    staged = export("sglang", f"{HELD}, shard.pipeline = 2")
    assert "set `engine.rank_alignment = 0`" in staged
    assert "--enable-prefill-delayer" not in staged
    assert "not 40% of the others" in export("trtllm", f"{RANKS}, engine.rank_alignment = 40 %")


def test_sglang_sends_a_request_to_its_idlest_rank(export, start):
    script = export("sglang", POOLS)
    methods = [start(script, role).flags["--load-balance-method"] for role in ("prefill", "decode")]
    assert methods == ["total_tokens", "total_requests"]


def test_each_rank_has_slots_to_spare(launch):
    """A rank's mean is 16 of the 64 clients, and three deviations are 12 more."""
    flags = launch("sglang", f"{RANKS}, workload.concurrency = 64, serve.batch = none").flags
    assert (flags["--max-running-requests"], flags["--load-balance-method"]) == (str(4 * 28), "total_requests")


def test_a_router_picks_the_rank_that_holds_a_prefix(export, launch):
    script = export("vllm", f"{POOLS}, {FOLLOWING}")
    assert "--policy power_of_two --intra-node-data-parallel-size 4 --prefill-policy cache_aware" in script
    assert MISSES not in script
    assert launch("trtllm", f"{RANKS}, {FOLLOWING}").config["attention_dp_config"]["enable_kv_cache_aware_routing"]
    assert MISSES not in export("sglang", f"{RANKS}, {FOLLOWING}", form="dynamo")


def test_a_plan_that_expects_no_rank_to_be_picked_gets_no_warning(export):
    assert MISSES not in export("sglang", f"{RANKS}, {FOLLOWING}, engine = sglang", form="kubernetes")


@pytest.mark.parametrize(
    ("engine", "form", "members"),
    [
        ("sglang", "kubernetes", f"{RANKS}, engine = sglang, engine.routes_only_to_replicas = false"),
        ("vllm", "llm-d", RANKS),
        ("vllm", "script", POOLS.replace("= 4", "= 2", 2)),
    ],
)
def test_a_router_that_cannot_pick_a_rank_gets_a_warning(export, engine, form, members):
    text = export(engine, f"{members}, {FOLLOWING}", form=form)
    assert MISSES in text
    assert "--dp-aware" not in text
    assert "--intra-node" not in text


def test_sglang_reserves_a_decode_pools_cache_after_the_prefill(export):
    script = export("sglang", POOLS)
    assert (script.count(LATE), EARLY in script) == (2, False)


@pytest.mark.parametrize(
    ("form", "members"),
    [
        ("dynamo", POOLS),
        ("llm-d", f"{POOLS}, serve.prefill.shard.pipeline = 2"),
        ("script", f"{POOLS}, shard.pipeline = 2, serve.prefill.shard.pipeline = 2"),
        ("script", POOLS.replace("qwen3_30b_a3b", "gpt_oss_120b")),
        ("script", POOLS.replace("qwen3_30b_a3b", "qwen3_next_80b_a3b")),
        (
            "script",
            "model = deepseek_v2_lite, shard.tensor = 1, serve : disaggregated { prefill.shard.tensor = 2 }",
        ),
    ],
)
def test_where_sglang_must_reserve_early_the_export_warns(export, form, members):
    text = export("sglang", members, form=form)
    assert EARLY in text
    assert "allocation-policy" not in text


@pytest.mark.parametrize(("members", "slots"), [("shard.tensor = 2", "8"), (RANKS, "16")])
def test_sglangs_micro_batches_hold_the_whole_batch(launch, members, slots):
    """Each of four stages runs a quarter of a rank's slots, rounded down."""
    assert launch("sglang", f"{members}, shard.pipeline = 4, serve.batch = 7").flags["--max-running-requests"] == slots


@pytest.mark.parametrize(
    "obstacle", ["", "deterministic { }", "speculative : ngram { lookahead = 2, acceptance = 0.5 }"]
)
def test_sglang_mixes_prefills_or_warns(export, obstacle):
    text = export("sglang", f"engine : sglang {{ mixes_prefill = true }}, {obstacle}")
    assert ("--enable-mixed-chunk" in text, "its prefills pause decoding" in text) == (not obstacle, bool(obstacle))


SHARED = f"{POOLS}, workload.prefix = 500"
RADIX, COPIES = "--disaggregation-decode-enable-radix-cache", "a copy of a shared prefix for each request"


def test_sglangs_decode_pool_holds_one_copy_of_a_prefix(export, start):
    """SGLang refuses that cache together with `prefill_complete`."""
    script = export("sglang", SHARED)
    assert [RADIX in start(script, role).flags for role in ("prefill", "decode")] == [False, True]
    assert ("allocation-policy" in script, EARLY in script, COPIES in script) == (False, True, False)
    assert RADIX in export("sglang", SHARED, form="dynamo")
    assert RADIX not in export("sglang", POOLS)


@pytest.mark.parametrize(
    ("form", "members"),
    [
        ("script", "speculative : ngram { lookahead = 2, acceptance = 30 % }"),
        ("script", "model = gemma_4_26b_a4b, shard.tensor = 2"),
        ("dynamo", "model = glm_4_5_air, speculative : mtp { lookahead = 1 }"),
    ],
)
def test_where_sglangs_decode_pool_copies_a_prefix_the_export_warns(export, form, members):
    pools = "workload.prefix = 500, serve : disaggregated { prefill.shard.tensor = 8 }"
    text = export("sglang", f"{pools}, {members}", form=form)
    assert (RADIX in text, COPIES in text) == (False, True)


@pytest.mark.parametrize(
    ("members", "backend"),
    [
        ("chip = b200, workload.cached = 50 %", "triton"),
        ("model = gemma_3_27b, workload.cached = 50 %", "triton"),
        ("chip = b200", None),
        ("workload.cached = 50 %", None),
    ],
)
def test_deterministic_sglang_keeps_its_radix_cache(launch, members, backend):
    assert launch("sglang", f"{members}, deterministic {{ }}").flags.get("--attention-backend") == backend


WIDE = "model = llama_3_1_8b, shard.tensor = 1, engine = vllm, workload { input = 100, output = 400 }"
DRAFTS = f"{WIDE}, serve.batch = 201, speculative : ngram {{ lookahead = 3, acceptance = 30 % }}"


def test_vllm_captures_graphs_for_a_wide_decode_step(export, launch):
    """201 requests verify 804 tokens, and the default graphs end at 512."""
    assert json.loads(launch("vllm", DRAFTS).flags["--compilation-config"]) == {
        "max_decode_cudagraph_capture_requests": 201
    }
    assert re.search(r"--max-cudagraph-capture-size\W+816", export("vllm", DRAFTS, form="dynamo"))
    assert "cudagraph" in export("vllm", f"{DRAFTS}, chip = rtx_pro_6000")


@pytest.mark.parametrize("members", [f"{DRAFTS}, chip = b200", f"{WIDE}, serve.batch = 512"])
def test_vllm_keeps_its_own_graphs_where_they_are_wide_enough(export, members):
    assert "graph" not in export("vllm", members)


def test_graphs_that_the_kv_cache_has_no_room_for_get_a_warning(export):
    full = "serve { batch = none, chunk = 1024, memory_fraction = 65 % }, workload.concurrency = 1000"
    script = export("vllm", f"{WIDE}, {full}")
    assert "outside CUDA graphs that would take too much KV cache" in script
    assert "cudagraph" not in script


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_router_compares_two_replicas_only_where_there_are_two(export, engine):
    assert "--policy random" in export(engine, "router : least_loaded { }")
    assert "--policy power_of_two" in export(engine, "router : least_loaded { }, shard.replicas = 2")
