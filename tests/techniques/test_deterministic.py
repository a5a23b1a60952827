import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infer.plugin import Collective
from support import errors, variant


def test_the_defaults_give_sglangs_mean_slowdown():
    """LMSYS, 2025-09-22: 256 requests to Qwen3-8B on an H200 took 34.35% longer, over these three lengths."""
    slowdowns = []
    for length in (1024, 4096, 8192):
        run = f"""model = qwen3_8b, chip = h200_sxm, engine = sglang, shard.tensor = 1, serve.batch = none
            workload {{ input = {length}, output = {length}, concurrency = 256, rounds = 1 }}"""
        slowdowns.append(variant(run)["request_rate"] / variant(run + "\ndeterministic { }")["request_rate"] - 1)
    assert statistics.mean(slowdowns) == pytest.approx(0.3435, abs=0.05)


@settings(max_examples=15)
@given(
    batch=st.integers(1, 64),
    prompt=st.integers(1, 8000),
    engine=st.sampled_from(["vllm", "sglang", "ideal"]),
    tensor=st.sampled_from([4, 8, 16]),
)
def test_it_is_always_slower_and_takes_no_memory(batch, prompt, engine, tensor):
    run = f"workload {{ input = {prompt}, concurrency = {batch} }}, engine = {engine}, shard.tensor = {tensor}"
    usual, repeatable = variant(run), variant(run + ", deterministic { }")
    assert all(repeatable[name] > usual[name] for name in ("decode_step", "tpot", "latency", "cost"))
    assert repeatable["memory"] == usual["memory"]


def test_it_cannot_be_free():
    assert "more than zero" in errors("deterministic free { matmul_slowdown = 0 }")


@pytest.mark.parametrize(("chips", "pattern", "factor"), [(2, "all_reduce", 1), (8, "all_reduce", 4), (8, "send", 1)])
def test_each_chip_reads_all_of_its_peers_buffers(toy, chips, pattern, factor):
    """That is 7 of them among eight, where a ring moves 14 / 8."""
    (slowed,) = toy("deterministic { }").pool.decoder.rewrites
    assert slowed(Collective("it", pattern, 1000.0, float(chips))).bytes == 1000 * factor
