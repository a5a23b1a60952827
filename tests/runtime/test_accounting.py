"""Whole deployments against "How to Scale Your Model" (jax-ml/scaling-book, inference.md), and against hand sums."""

import pytest

from support import variant

# Memory is ample, since the book's table ignores it. The links only keep the shape that other tests compile.
BOOK = """
model llama_2_13b {
  hidden = 5120, vocabulary = 32_000
  layers all { count = 40, attention : gqa { heads = 40 }, ffn : gated { width = 13_824 } }
}
deployment base {
  model = llama_2_13b
  chip : h100_sxm {
    compute { bf16 = 197 TFLOP/s, int8 = 394 TFLOP/s }, memory hbm { capacity = 1 TB, bandwidth = 820 GB/s }
    price = 2 USD/h, power = 100 W
  }
  engine = ideal
  workload { input = 8191, output = 2 }
  shard { tensor = 8 }
  serve { batch = 1 }
}
"""
BATCHES = (1, 8, 16, 32, 64, 240)
STEPS = {40: (4.98, 12.13, 20.30, 36.65, 69.33, 249.09), 8: (4.17, 5.60, 7.23, 10.50, 17.04, 52.99)}


def book(members=""):
    return variant(members, BOOK)


@pytest.mark.parametrize(("batch", "milliseconds"), list(zip(BATCHES, STEPS[40], strict=True)))
def test_the_books_step_times(batch, milliseconds):
    assert book(f"serve.batch = {batch}")["decode_step"] == pytest.approx(milliseconds / 1000, rel=0.015)


@pytest.mark.parametrize(("batch", "milliseconds"), list(zip(BATCHES, STEPS[8], strict=True)))
def test_the_books_step_times_with_a_fifth_of_the_cache(batch, milliseconds):
    """The book keeps the weights as they are, so the cache shrinks by its length here, and not by its heads."""
    found = book(f"serve.batch = {batch}, workload.input = 8192 / 5 - 1")
    assert found["decode_step"] == pytest.approx(milliseconds / 1000, rel=0.015)


def test_the_books_llama_70b_in_int8():
    formats = "quantization { weights = int8, head = int8, kv_cache = int8 }"
    found = book(f"model = llama_3_1_70b, serve.batch = 32, {formats}")
    assert 8 * found["kv_per_token"] == 163_840
    assert found["decode_step"] == pytest.approx(0.017, rel=0.015)


@pytest.mark.parametrize(("formats", "critical"), [("bf16", 240), ("int8, activations = bf16", 120), ("int8", 240)])
def test_the_books_critical_batches(formats, critical):
    short = f"workload.input = 1, quantization {{ head = weights, weights = {formats} }}"
    bounds = [book(f"{short}, serve.batch = {critical + beside}")["bound"] for beside in (-1, 1)]
    assert bounds == ["memory", "compute"]


def test_replicas_multiply_the_totals_and_change_nothing_else():
    one, three = (variant(f"shard.replicas = {n}, workload.concurrency = {12 * n}") for n in (1, 3))
    totals = {"chips", "throughput", "total_throughput", "request_rate", "hourly_cost", "power", "drawn_power"}
    assert three == pytest.approx({name: 3 * value if name in totals else value for name, value in one.items()})


def test_a_stage_holds_its_own_layers_and_one_end():
    layer, end = 2 * (4 * 5120**2 + 3 * 5120 * 13_824 + 2 * 5120), 2 * 32_000 * 5120 + 2 * 5120
    for stages, layers in ((4, 10), (3, 14), (40, 1)):
        found = book(f"shard {{ tensor = 1, pipeline = {stages} }}")
        assert (found["weight_memory"], found["chips"]) == (layers * layer + end, stages)
        assert found["kv_per_token"] == layers * 2 * 5120 * 2


def test_stages_add_throughput_and_never_speed():
    def staged(stages, batch):
        return book(f"shard.pipeline = {stages}, serve.batch = {batch}")["decode_step"]

    assert staged(4, 1) == pytest.approx(staged(1, 1))
    assert staged(4, 32) == pytest.approx(staged(1, 8))
    # Of three stages the longest has 14 of the 40 layers, and sets the pace of all but the output head.
    assert staged(3, 24) == pytest.approx(staged(1, 8) * 42 / 40, rel=1e-3)


def test_the_money_and_the_energy_add_up():
    found = book("workload { input = 1000, output = 500 }, serve.batch = 16, shard.replicas = 2")
    assert (found["hourly_cost"], found["power"]) == (32, 1600)
    assert found["throughput"] == pytest.approx(32 * 500 / found["latency"])
    assert found["cost"] == pytest.approx(32 / 3600 / found["throughput"] * 1e6)
    assert 1000 * found["input_cost"] + 500 * found["output_cost"] == pytest.approx(1e6 * found["request_cost"])
    assert found["energy"] == pytest.approx(1600 / found["throughput"])
