"""Wafers: one kernel by hand, published speeds, and what must hold where nothing is published."""

from types import SimpleNamespace

import attrs
import pytest
from pytest import approx

import infer
from infer.plugin import Kernel

ENGINE = SimpleNamespace(kernel_factor=2.0, matmul_factor=1.0, attention_factor=1.0, expert_factor=1.0)


@pytest.fixture(scope="module")
def price(chips):
    """The microseconds, by cause, of three kernels on a wafer of 1 PFLOP/s that holds 4 layers. A row is 1 GFLOP."""
    wafer = attrs.evolve(
        chips["wse_3"], kernel_time=1e-6, reduction_time=0.5e-6, compute_efficiency=0.1, width_exponent=0.5
    )
    usual = Kernel("matmul", 0.0, 1e15, 0.0, 21e15, 16.0, 0.0, 1.0, kernels=3.0, hidden=4096.0, depth=4.0)

    def microseconds(rows=1.0, **changes):
        return wafer.kernel(attrs.evolve(usual, rows=rows, flops=rows * 1e9, **changes), ENGINE) * 1e6

    return microseconds


def test_a_kernel_pays_a_fixed_time_and_a_reduction_that_grows_with_the_width(price):
    assert price().overhead == approx(3 * 2 * 1)
    assert price().network == approx(3 * 2 * 0.5)
    assert price(hidden=16384.0).network == approx(3 * 2 * 2)


def test_one_token_has_only_its_layers_cores(price):
    assert price().compute == approx(4)
    assert price(depth=40.0).compute == approx(40)


def test_further_tokens_fill_the_wafer(price):
    assert price(rows=101.0).compute == approx(4 + 100 * 10)
    assert price(rows=101.0, hidden=16384.0).compute == approx(4 + 100 * 5)


@pytest.mark.parametrize("category", ["attention", "experts"])
def test_unshared_work_is_no_more_efficient_than_a_busy_wafer(price, category):
    assert price(category=category).compute == approx(10)


def test_a_layer_has_its_share_of_the_sram_but_all_of_another_tier(price):
    assert price(bytes=210e9).memory == approx(4 * 10)
    assert price(bytes=150e6, bandwidth=150e9).memory == approx(1000, rel=1e-3)


@pytest.fixture(scope="module")
def served(evaluate):
    def metrics(model, wafers, batch=1, input=1000, output=1000, other="chip = wse_3, engine = cerebras"):
        workload = f"workload {{ input = {input}, output = {output} }}"
        return evaluate(f"model = {model}, shard.pipeline = {wafers}, serve.batch = {batch}, {workload}, {other}")

    return metrics


@pytest.mark.parametrize(
    ("model", "wafers", "decode", "prefill"), [("llama_3_1_8b", 1, 2699.9, 27687), ("qwen2_5_72b", 5, 839.7, 4422)]
)
def test_waferllm(served, model, wafers, decode, prefill):
    """The best grids of arXiv:2502.04563, in tokens a second. The kind is fitted to them."""
    found = served(model, wafers, input=4096, output=2, other="chip = wse_2, engine = waferllm")
    assert found["speed"] == approx(decode, rel=0.05)
    assert 4096 / found["ttft"] == approx(prefill, rel=0.05)


@pytest.mark.parametrize(("model", "wafers", "speed"), [("llama_3_1_8b", 1, 1800), ("llama_3_1_70b", 4, 450)])
def test_cerebras_in_august_2024(served, model, wafers, speed):
    found = served(model, wafers)
    assert found["speed"] == approx(speed, rel=0.2)
    assert found["bound"] == "overhead"
    assert found["power"] == 25_000 * wafers


@pytest.mark.parametrize(("model", "wafers", "speed"), [("llama_3_1_8b", 1, 2221), ("glm_4_7", 23, 1201)])
def test_the_default_engine_is_todays_service(served, model, wafers, speed):
    """As Artificial Analysis measured it in 2025 and 2026. The engine is fitted to these and 13 more."""
    assert served(model, wafers, other="chip = wse_3")["speed"] == approx(speed, rel=0.1)


def test_the_default_chunk_keeps_a_long_pipeline_busy(served):
    def ttft(chunk):
        return served("glm_4_7", 23, input=8192, other=f"chip = wse_3{chunk}")["ttft"]

    assert ttft("") < 1.2 * min(ttft(f", serve.chunk = {size}") for size in (128, 512, 2048))
    assert ttft("") < ttft(", serve.chunk = 8192") / 5


def test_the_cache_shares_the_sram_with_the_weights(served):
    # The paper's largest cache for this model. The engine's memory fraction is taken from it.
    found = served("llama_3_1_8b", 1, other="chip = wse_2, engine = waferllm")
    assert found["kv_capacity"] == approx(137_548, rel=0.02)
    assert not served("llama_3_1_70b", 3)["fits"]
    assert not served("llama_3_1_70b", 4, input=100_000)["fits"]
    assert served("llama_3_1_70b", 5, input=100_000)["fits"]


def test_a_batch_trades_speed_for_throughput_below_the_peak(served):
    points = [served("llama_3_1_70b", 16, batch) for batch in (16, 64, 256)]
    speeds, rates = ([point[metric] for point in points] for metric in ("speed", "throughput"))
    assert speeds == sorted(speeds, reverse=True) and rates == sorted(rates)
    # An output token and its one input token take 2 FLOPs a parameter each. A busy wafer reaches under a tenth.
    assert rates[-1] * 2 * 2 * 69.5e9 < 16 * 15.6e15 / 10


def test_a_long_context_slows_decoding_by_its_arithmetic(served):
    short, long = (served("llama_3_1_70b", 5, input=length)["decode_step"] for length in (1000, 101_000))
    # 80 layers of 64 heads of 128, each on a sixteenth of a wafer.
    assert long - short == approx(80 * 4 * 64 * 128 * 100_000 / (15.6e15 / 16), rel=1e-3)


GLM = (
    "chip = wse_3, engine = cerebras, quantization.weights = fp8, "
    "speculative : mtp {{ lookahead = {}, acceptance = 85 % }}"
)


def test_every_expert_needs_sram_and_more_wafers_add_no_speed(served):
    few, enough, many = (served("glm_4_7", wafers, other=GLM.format(0)) for wafers in (8, 23, 92))
    assert not few["fits"]  # 353 GB of weights, and 8 * 44 GB.
    # 69 more hops, while the 15.98e9 weights outside the routed experts get a whole wafer instead of a quarter.
    hops, saved = 69 * (5e-6 + 2 * 5120 / 150e9), (4 - 1) * 2 * 15.98e9 / 15.6e15
    assert many["decode_step"] - enough["decode_step"] == approx(hops - saved, rel=1e-3)


def test_speculation_is_nearly_free_until_the_wafers_are_busy(served):
    def gain(batch):
        plain, drafted = (served("glm_4_7", 23, batch, other=GLM.format(lookahead)) for lookahead in (0, 1))
        return drafted["speed"] / plain["speed"]

    assert 1.7 < gain(1) < 1.85
    assert gain(256) < 1.5


def test_results_say_how_little_data_there_is():
    source = "deployment it { model = llama_3_1_8b, chip = wse_3, workload { input = 1000, output = 1000 } }"
    assert any("Little data stands behind wafers" in note for note in infer.loads(source).compile().notes)
