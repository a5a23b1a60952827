"""Expected flags follow each engine's own source, at the version that its exporter names."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import infer
from support import variant

ENGINES = ("vllm", "sglang", "trtllm")
EXPERTS = "model = qwen3_235b_a22b, chip = h200_sxm, serve.batch = 60, serve.chunk = 4096"
DRAFT = "speculative : draft { model = llama_3_2_1b, lookahead = 3, acceptance = 70 % }"
POOLS = "serve : disaggregated { batch = 16, prefill { chunk = 4096, shard { tensor = 2, replicas = 3 } } }"


def test_vllm_gets_the_deployment_and_then_the_scripts_own_arguments(export, start):
    server = start(export("vllm", "shard { tensor = 4, pipeline = 2 }"), "--port", "9000")
    assert server.words[:2] == ["serve", "meta-llama/Llama-3.1-70B"]
    assert server.flags == {
        "--tensor-parallel-size": "4",
        "--pipeline-parallel-size": "2",
        "--max-num-seqs": "16",
        "--max-num-batched-tokens": "8192",
        "--max-model-len": "131072",
        "--gpu-memory-utilization": "0.92",
        "--port": "9000",
    }


def test_engines_count_attention_ranks_differently(launch):
    layout = f"{EXPERTS}, shard {{ tensor = 2, attention_data = 4, expert = 8 }}"
    vllm, sglang = launch("vllm", layout).flags, launch("sglang", layout).flags
    assert (vllm["--tensor-parallel-size"], vllm["--data-parallel-size"]) == ("2", "4")
    assert vllm["--enable-expert-parallel"] is True
    assert (vllm["--max-num-seqs"], vllm["--max-num-batched-tokens"]) == ("15", "4096")
    assert (sglang["--tp-size"], sglang["--attn-dp-size"], sglang["--ep-size"]) == ("8", "4", "8")
    assert (sglang["--max-running-requests"], sglang["--chunked-prefill-size"]) == ("60", "16384")
    trtllm = launch("trtllm", f"{EXPERTS}, engine = trtllm, shard {{ tensor = 1, attention_data = 8, expert = 4 }}")
    assert (trtllm.flags["--tp_size"], trtllm.flags["--ep_size"], trtllm.flags["--max_batch_size"]) == ("8", "4", "8")
    assert trtllm.config["enable_attention_dp"] is True


def test_trtllm_counts_its_batch_for_each_stage(launch):
    assert launch("trtllm", "shard { tensor = 4, pipeline = 2 }").flags["--max_batch_size"] == "8"


def test_each_engines_memory_fraction_gives_the_planned_cache(launch):
    members = "chip.memory.hbm.capacity = 80 GB, serve.memory_fraction = 85 %"
    metrics = variant(members)
    weights, cache = metrics["weight_memory"], metrics["kv_capacity"] * metrics["kv_per_token"]
    workspace = 0.85 * 80e9 - weights - cache
    assert launch("vllm", members).flags["--gpu-memory-utilization"] == "0.85"
    static = float(launch("sglang", members).flags["--mem-fraction-static"])
    assert static * 80e9 - weights == pytest.approx(cache, rel=1e-3)
    free = launch("trtllm", members).config["kv_cache_config"]["free_gpu_memory_fraction"]
    assert free * (80e9 - weights - workspace) == pytest.approx(cache, rel=1e-3)


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.integers(79, 110), st.integers(100, 9000), st.sampled_from(ENGINES))
def test_the_context_length_holds_a_request_and_fits_the_cache(gigabytes, prompt, engine):
    text = f"""deployment it {{
      model = llama_3_1_70b, chip : h100_sxm {{ memory.hbm.capacity = {gigabytes + 4} GB }}
      workload {{ input = {prompt}, output = 500, spread = 10 % }}, shard.tensor = 2, serve.batch = 1
    }}"""
    spec = infer.loads(text)
    length = int(re.search(r"(?:model-len|context-length|seq_len) (\d+)", spec.export("it", to=engine))[1])
    metrics = spec.compile().deployments["it"]
    assert 1.1 * (prompt + 500) <= length <= min(metrics["kv_capacity"], 131_072)
    # By hand: 80 layers of 8 keys and values of 128 numbers in 16 bits, over two chips.
    assert length * 80 * 8 * 2 * 128 * 2 / 2 + metrics["weight_memory"] < 0.92 * (gigabytes + 4) * 1e9


def test_a_request_that_nearly_fills_the_cache_still_fits_the_context(launch, refusal):
    tight = "shard.tensor = 2, serve.batch = 1"
    room = variant(tight)["kv_capacity"]
    tail = f"{tight}, workload {{ input_sigma = 1, max_length = {room - 100} }}"
    assert launch("vllm", tail).flags["--max-model-len"] == str(room - 100)
    # One client leaves that room, but an engine sets aside the workspace of its whole batch.
    idle = f"shard.tensor = 2, serve.batch = 256, workload {{ concurrency = 1, input = {room - 600} }}"
    assert "one request of" in refusal("vllm", idle)


def test_without_a_batch_it_is_the_most_clients_that_a_replica_is_dealt(launch):
    members = "serve.batch = none, workload.concurrency = 50"
    assert launch("vllm", members).flags["--max-num-seqs"] == "50"
    assert launch("vllm", f"{members}, shard.replicas = 4").flags["--max-num-seqs"] == "24"  # 12.5 + 3 * sqrt(12.5)


@pytest.mark.parametrize(
    ("members", "batch"),
    [
        ("workload.concurrency = 64, shard.replicas = 4, router : random { }", 16 + 3 * 4),
        ("workload.concurrency = 6, shard.replicas = 2, router : random { }", 6),
        ("workload.concurrency = 4, refine { rounds = 2, width = 8, workspace = 500 }", 4 * 8),
    ],
)
def test_the_batch_has_room_for_the_calls_that_can_come_at_once(launch, members, batch):
    assert launch("vllm", f"serve.batch = none, {members}").flags["--max-num-seqs"] == str(batch)


def test_a_prefill_server_has_room_for_the_prompts_of_all_decode_replicas(export, start):
    script = export("vllm", "serve : disaggregated { batch = 4, prefill { shard.tensor = 8 } }, shard.replicas = 6")
    assert [start(script, role).flags["--max-num-seqs"] for role in ("prefill", "decode")] == ["24", "4"]


def test_replicas_and_machines_are_spelled_out(export):
    script = export("sglang", "shard { tensor = 16, replicas = 3 }")
    assert "Start 3 of them" in script
    assert "--nnodes" in script
    assert "warning: the predictions are for the engine `vllm`" in script
    assert "warning" not in export("sglang", "engine = sglang")


def test_formats(launch, export):
    narrow = "quantization { weights = fp8, kv_cache = fp8 }"
    vllm, sglang = launch("vllm", narrow).flags, launch("sglang", narrow).flags
    assert (vllm["--quantization"], vllm["--kv-cache-dtype"]) == ("fp8_per_tensor", "fp8")
    assert (sglang["--quantization"], sglang["--kv-cache-dtype"]) == ("fp8", "fp8_e4m3")
    assert launch("trtllm", narrow, model="org/fp8").config["kv_cache_config"]["dtype"] == "fp8"
    assert "must be stored with weights in fp8" in export("trtllm", narrow, model="org/fp8")
    assert "--quantization" not in launch("vllm", "model.checkpoint.weights = fp8", model="org/fp8").flags
    assert launch("vllm", "quantization.weights = fp16").flags["--dtype"] == "float16"


def test_speculation(launch):
    drafter = "meta-llama/Llama-3.2-1B-Instruct"
    assert json.loads(launch("vllm", DRAFT).flags["--speculative-config"]) == {
        "method": "draft_model",
        "model": drafter,
        "num_speculative_tokens": 3,
    }
    assert {flag: value for flag, value in launch("sglang", DRAFT).flags.items() if "speculative" in flag} == {
        "--speculative-algorithm": "STANDALONE",
        "--speculative-draft-model-path": drafter,
        "--speculative-num-steps": "3",
        "--speculative-eagle-topk": "1",
        "--speculative-num-draft-tokens": "4",
    }
    assert launch("trtllm", DRAFT, draft_model="org/small").config["speculative_config"] == {
        "decoding_type": "Draft_Target",
        "max_draft_len": 3,
        "speculative_model": "org/small",
    }
    assert "--speculative-config" not in launch("vllm", DRAFT.replace("lookahead = 3", "lookahead = 0")).flags


def test_prefix_caching(launch):
    assert launch("vllm", "workload.cached = 50 %").flags["--enable-prefix-caching"] is True
    assert launch("trtllm", "workload.cached = 50 %").config["kv_cache_config"]["enable_block_reuse"] is True


def test_each_pool_gets_its_own_layout_and_both_a_context_that_fits_the_smaller(export, start):
    script = export("vllm", POOLS)
    prefill, decode = (start(script, role).flags for role in ("prefill", "decode"))
    assert (prefill["--tensor-parallel-size"], prefill["--max-num-batched-tokens"]) == ("2", "4096")
    assert (decode["--tensor-parallel-size"], decode["--max-num-batched-tokens"]) == ("8", "8192")
    assert json.loads(prefill["--kv-transfer-config"])["kv_role"] == "kv_producer"
    assert json.loads(decode["--kv-transfer-config"])["kv_role"] == "kv_consumer"
    smaller = variant("shard.tensor = 2, serve.chunk = 4096")["kv_capacity"]
    assert prefill["--max-model-len"] == decode["--max-model-len"]
    assert 0.8 * smaller < int(decode["--max-model-len"]) < smaller
    assert start(export("sglang", POOLS), "decode").flags["--disaggregation-mode"] == "decode"
    assert start(export("trtllm", POOLS), "prefill").config["cache_transceiver_config"] == {"backend": "NIXL"}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_path_stays_one_word(launch, tmp_path, engine):
    path = '/my models/it\'s "new"; $(touch ran) `touch ran` é\\'
    server = launch(engine, DRAFT, model=path, draft_model=path)
    assert path in server.words
    assert not (tmp_path / "ran").exists()


def test_a_shorter_context_leaves_it_the_same_checkpoint(launch):
    server = launch("vllm", "model.context = 4096")
    assert (server.words[1], server.flags["--max-model-len"]) == ("meta-llama/Llama-3.1-70B", "4096")


def test_prefixes_in_host_memory_and_what_is_left_to_the_client(export, start, refusal):
    members = """chip.memory.host { capacity = 64 GiB, bandwidth = 64 GB/s }, prefix_cache { tier = host }
      workload.cached = 50 %, network { round_trip = 20 ms }, deterministic { }"""
    script = export("vllm", members)
    server = start(script)
    assert (server.flags["--kv-offloading-size"], server.invariant) == ("512.0", "1")  # Eight chips' worth.
    assert '{"offload_prompt_only": false}' in server.flags["--kv-transfer-config"]
    assert "`network` is up to the client" in script
    assert "--hicache-size 68 " in export("sglang", members)  # One chip's, in GB.
    assert "batch-invariant" in refusal("trtllm", members)
    assert "prefixes in ssd" in refusal("vllm", members.replace("host", "ssd"))


@pytest.mark.parametrize(("chunk", "limit"), [(2048, {"video": 0}), (2496, {})])
def test_gemma_4_takes_no_video_that_its_chunk_cannot_hold(launch, chunk, limit):
    """vLLM prefills one whole: 32 frames of 70 tokens, and 8 more around each."""
    flags = launch("vllm", f"model = gemma_4_26b_a4b, shard.tensor = 2, serve.chunk = {chunk}").flags
    assert json.loads(flags.get("--limit-mm-per-prompt", "{}")) == limit


@pytest.mark.parametrize(
    ("members", "dtype", "kv_cache"),
    [
        ("model = gpt_oss_120b, quantization.kv_cache = fp16", "bfloat16", "bfloat16"),
        ("model = gemma_3_27b, quantization { weights = fp16, kv_cache = fp8 }", "bfloat16", "fp8"),
        ("model.checkpoint.weights = fp8, quantization.kv_cache = fp16", "float16", "float16"),
    ],
)
def test_vllm_gets_fp16_only_for_a_model_that_it_runs_in_that(launch, members, dtype, kv_cache):
    flags = launch("vllm", members, model="org/name").flags
    assert (flags["--dtype"], flags["--kv-cache-dtype"]) == (dtype, kv_cache)


@pytest.mark.parametrize(
    ("members", "asks"), [("chip = b200", True), ("chip = h200_sxm", False), ("chip = b200, lora.adapters = 1", False)]
)
def test_vllm_is_asked_for_gpt_osss_mxfp8_kernels_where_it_has_them(export, members, asks):
    assert ('{"moe": {"activation": "mxfp8"}}' in export("vllm", f"model = gpt_oss_120b, {members}")) == asks


def test_sglang_sets_aside_no_more_for_deepseek_v4_than_was_planned(launch):
    members = "model = deepseek_v4_flash, chip = h200_sxm, engine = sglang, shard.tensor = 2"
    flags = launch("sglang", f"{members}, quantization.kv_cache = fp8, serve.batch = 4096").flags
    assert flags["--disable-radix-cache"]
    assert int(flags["--max-running-requests"]) < 2000  # Under 56 GB, at over 28 MB each.


def test_vllm_caches_no_prefixes_of_deepseek_v4_that_were_not_planned(export):
    members = "model = deepseek_v4_flash, chip = h200_sxm, shard.tensor = 2, quantization.kv_cache = fp8"
    assert "--no-enable-prefix-caching" in export("vllm", members)


def test_vllms_decode_pool_has_a_chunk_that_deep_ep_has_room_for(export):
    members = "model = qwen3_30b_a3b, chip = h200_sxm, engine.overlap = 1, workload { input = 100, output = 100 }"
    layout = "shard { tensor = 1, attention_data = 2, expert = 2 }"
    script = export("vllm", f"{members}, {layout}, serve : disaggregated {{ batch = 1200, prefill.{layout} }}")
    assert "--max-num-batched-tokens 640" in script and "NVSHMEM_QP_DEPTH=1282" in script  # 600 on a rank.
