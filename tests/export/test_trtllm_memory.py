"""TensorRT-LLM holds what was planned only with options that its defaults lack."""

import pytest

import infer
from support import DENSE

HYBRID = "engine = trtllm, model = qwen3_next_80b_a3b"
RANKS = "engine = trtllm, model = deepseek_v3, chip = b200, shard { tensor = 1, attention_data = 8, expert = 8 }"
POOLS = f"{RANKS}, serve : disaggregated {{ batch = 800, prefill.shard.tensor = 8 }}"


def planned(members):
    return infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}").compile(only="it").deployments["it"]


def test_recurrent_state_is_saved_where_prefixes_are_reused(launch):
    reused, fresh = (
        launch("trtllm", HYBRID + more).config["kv_cache_config"] for more in (", workload.prefix = 512", "")
    )
    assert reused["mamba_state_config"] == {"additional_snapshot_offsets_from_end": [0], "enable_branch_snapshot": True}
    assert (reused["enable_block_reuse"], fresh["enable_block_reuse"]) == (True, False)
    assert "mamba_state_config" not in fresh


@pytest.mark.parametrize(
    ("members", "length"), [(HYBRID, 1250), ("engine = trtllm, model = gpt_oss_120b", 1250), ("engine = trtllm", None)]
)
def test_pools_are_divided_for_the_mean_running_sequence(launch, members, length):
    """It has its prompt of 1,000 tokens, and half of a reply of 500."""
    assert launch("trtllm", members).config["kv_cache_config"].get("avg_seq_len") == length


@pytest.mark.parametrize(("clients", "admitted"), [(2000, 1.0), (16, None)])
def test_it_admits_only_the_requests_that_it_can_finish(launch, clients, admitted):
    members = f"engine = trtllm, serve.batch = 2000, workload {{ output = 4000, concurrency = {clients} }}"
    server = launch("trtllm", members)
    assert int(server.flags["--max_batch_size"]) == planned(members)["kv_capacity"] // 5000
    assert server.config["kv_cache_config"].get("max_util_for_resume") == admitted


@pytest.mark.parametrize(("more", "cap"), [("", None), (", model.context = 8192", 4 * 8192)])
def test_a_short_context_bounds_the_workspace_of_mla(launch, more, cap):
    """Nine chunks are 73,728 tokens, and DeepSeek-V3's own context is 163,840."""
    assert launch("trtllm", RANKS + more).config["kv_cache_config"].get("fp8_context_mla_kv_len_cap") == cap


@pytest.mark.parametrize("members", [RANKS, f"{RANKS}, engine.gathers_tokens = true"])
def test_moe_buffers_hold_the_chunks_of_all_attention_ranks(members):
    """Eight ranks' 8,192 tokens keep 8 vectors of 7,168 values each. A rank's KV cache takes 70,272 B a token."""
    lost = planned(f"{members}, engine.expert_copies = 0")["kv_capacity"] - planned(members)["kv_capacity"]
    assert lost == pytest.approx(8 * 0.9 * (8 * 8192 * 8 * 7168 * 2) / 70_272, rel=1e-3)


def test_a_decode_pools_chunk_holds_only_a_ranks_batch(export, start):
    script = export("trtllm", f"{POOLS}, speculative : mtp {{ lookahead = 2 }}")
    assert [start(script, pool).flags["--max_num_tokens"] for pool in ("decode", "prefill")] == ["512", "8192"]
    assert "set `serve.chunk` to 256" in export("trtllm", f"{POOLS}, serve.chunk = 4096")


def test_blocks_are_a_power_of_two(refusal):
    assert "a power of two" in refusal("trtllm", "prefix_cache { block = 48 }")
