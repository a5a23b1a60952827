"""Engines hold no prefill unless told, and the catalogue's do."""

import pytest

import infer

SGLANG = "sglang serve --model-path Qwen/Qwen3-30B-A3B --tp-size 4 --attn-dp-size 4"
TRTLLM = "trtllm-serve Qwen/Qwen3-30B-A3B --tp_size 4 --enable_attention_dp"


@pytest.mark.parametrize(
    ("command", "field"),
    [
        (SGLANG, "rank_alignment = 0"),
        (TRTLLM, "rank_alignment = 0"),
        (f"{SGLANG} --enable-prefill-delayer", "hold_steps = 29"),
        (f"{SGLANG} --enable-prefill-delayer --prefill-delayer-max-delay-passes 0", "hold_steps = 0"),
    ],
)
def test_a_server_holds_prefills_only_when_told(imported, command, field):
    assert field in imported(command).stdout


def test_sglangs_own_way_of_dealing_requests_is_noted(imported):
    assert "whatever their load" in imported(SGLANG).stdout
    assert "load" not in imported(f"{SGLANG} --load-balance-method total_requests").stdout.partition("deployment")[0]


def test_the_prefill_pools_policy_is_the_routers(imported):
    router = "vllm-router --policy power_of_two --prefill-policy cache_aware"
    assert "cache_aware" in imported(f"vllm serve Qwen/Qwen3-30B-A3B &\n{router}").stdout


@pytest.mark.parametrize(("program", "picks_rank"), [("dynamo.sglang", True), ("sglang.launch_server", False)])
def test_only_dynamo_routes_to_sglangs_ranks(imported, program, picks_rank):
    server = f"python -m {program} --model-path Qwen/Qwen3-30B-A3B --tp 4 --dp 4 --enable-dp-attention"
    spec = imported(f"{server} &\npython -m dynamo.frontend --router-mode kv").stdout
    assert "cache_aware" in spec
    assert ("routes_only_to_replicas = false" in spec) == picks_rank


@pytest.mark.parametrize("engine", ["sglang", "trtllm"])
def test_a_hold_comes_back_from_its_export(imported, engine):
    spec = infer.loads(f"""deployment it {{
      model = qwen3_30b_a3b, chip = h200_sxm, engine = {engine}, engine.hold_steps = 20
      workload {{ input = 1000, output = 200, concurrency = 16 }}
      shard {{ attention_data = 4, expert = 4 }}
    }}""")
    text = imported(spec.export("it", to=engine)).stdout
    assert "hold_steps = 20" in text
    assert "rank_alignment" not in text
    assert not any(flag in text for flag in ("delayer", "balance", "attention_dp_config"))


def test_sglang_without_an_all_to_all_is_noted(imported):
    assert "gathers every token" in imported(f"{SGLANG} --ep 4").stdout
    assert "gathers every token" not in imported(f"{SGLANG} --moe-a2a-backend deepep").stdout


def test_deep_eps_normal_mode_is_listed_where_it_slows_decodes(imported):
    assert "--deepep-mode normal" in imported(f"{SGLANG} --moe-a2a-backend deepep --deepep-mode normal").stderr


@pytest.mark.parametrize(("more", "chunk"), [("", 256), ("--max-num-batched-tokens 512", 512)])
def test_vllms_low_latency_kernels_have_a_chunk_of_their_own(imported, more, chunk):
    spec = imported(f"vllm serve Qwen/Qwen3-30B-A3B -dp 4 -ep --all2all-backend deepep_low_latency {more}").stdout
    assert all(text in spec for text in (f"chunk = {chunk}", "gathers_tokens = false", "low-latency buffers"))


@pytest.mark.parametrize(("more", "is_default"), [("", True), ("--max-num-batched-tokens 512", False)])
def test_vllms_own_chunk_is_not_lowered_for_its_buffers(imported, more, is_default):
    assert ("expert_buffer_share = 1" in imported(f"vllm serve Qwen/Qwen3-30B-A3B -dp 4 {more}").stdout) is is_default


def test_vllms_default_all_gather_is_in_the_estimates(imported):
    assert not imported("vllm serve Qwen/Qwen3-30B-A3B -dp 4 -ep --all2all-backend allgather_reducescatter").stderr
