"""An adapter of rank 16 on Llama 3.1 8B has 32 x 16 x (2 x 8192 + 2 x 5120 + 3 x 18,432) = 41,943,040 parameters."""

import functools

import pytest

from support import deployments

BYTES = 2 * 41_943_040


@functools.cache
def results():
    return deployments("""
    deployment off {
      model = llama_3_1_8b, chip = h100_sxm, engine = ideal
      workload { input = 1000, output = 200, concurrency = 32 }, lora { adapters = 0, rank = 16 }
    }
    deployment plain : off { lora = none }
    deployment many : off { lora.adapters = 30 }
    deployment split_off : off { shard.tensor = 2 }
    deployment split : split_off { lora.adapters = 1 }
    """)


def added(metric, name="many", base="off"):
    return results()[name][metric] - results()[base][metric]


def test_no_adapters_change_nothing():
    assert results()["off"]["tpot"] == pytest.approx(results()["plain"]["tpot"], rel=1e-12)


def test_every_adapter_takes_memory():
    assert added("weight_memory") == pytest.approx(30 * BYTES)


def test_a_step_reads_only_the_adapters_of_its_requests():
    assert added("decode_step") == pytest.approx(30 * (1 - (29 / 30) ** 32) * BYTES / 3.35e12, rel=1e-6)


def test_tensor_ranks_each_hold_the_side_of_the_residual_stream():
    whole = 2 * 32 * 16 * 7 * 4096
    assert added("weight_memory", "split", "split_off") == pytest.approx(whole + (BYTES - whole) / 2)
