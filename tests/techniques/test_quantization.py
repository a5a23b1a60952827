"""Expected values are by hand, from the toy's sizes and the rules in docs/techniques.md."""

import pytest

ROLES = ("attention", "weights", "experts", "head", "kv_cache", "state")
PUBLISHED = "model.checkpoint { weights = fp8, attention = bf16, experts = mxfp4, state = fp32 }"


@pytest.mark.parametrize(
    ("stated", "bits"),
    [
        ("", (16, 8, 4, 16, 16, 32)),
        ("quantization { kv_cache = fp8 }", (16, 8, 4, 16, 8, 32)),
        ("quantization { weights = int8 }", (8, 8, 8, 16, 16, 32)),
        ("quantization { weights = bf16, experts = fp8 }", (16, 16, 8, 16, 16, 32)),
        ("quantization { experts = bf16, state = bf16 }", (16, 8, 16, 16, 16, 16)),
        ("quantization { weights = none, kv_cache = none }", (16, 8, 4, 16, 16, 32)),
        ("quantization = none", (16, 8, 4, 16, 16, 32)),
    ],
)
def test_each_field_falls_back_by_itself(toy, stated, bits):
    assert toy(f"{PUBLISHED}\n{stated}").bits(*ROLES) == bits


@pytest.mark.parametrize(
    ("format", "bits"),
    [("fp32", 32), ("fp16", 16), ("fp8", 8), ("int8", 8), ("int4", 4 + 20 / 128), ("nvfp4", 4.5), ("mxfp4", 4.25)],
)
def test_scales_are_stored_and_the_ends_stay_in_16_bits(toy, format, bits):
    pool = toy(f"quantization {{ weights = {format}, kv_cache = {format} }}").pool
    assert pool.weight_bytes == pytest.approx(100e6 * bits / 8 + 100e6 * 2)
    assert pool.token_bytes == pytest.approx(10 * 2 * 1000 * bits / 8)


def test_norms_and_routers_stay_in_16_bits(toy):
    pool = toy("model : sparse { layers.all.norms = 2 }, quantization { weights = fp8, experts = mxfp4 }").pool
    layer = 4e6 + 8 * 6e6 * 4.25 / 8 + 2 * (2 * 1000 + 8 * 1000)
    assert pool.weight_bytes == pytest.approx(10 * layer + 200e6)


@pytest.mark.parametrize(
    ("stated", "peak", "widened"),
    [
        ("weights = bf16", 100, False),
        ("weights = fp32", 50, False),
        ("weights = fp8", 200, False),
        ("weights = int8", 250, False),
        ("weights = nvfp4", 400, False),
        ("weights = int4", 100, True),
        ("weights = fp8, activations = bf16", 100, True),
        ("weights = int4, activations = fp8", 200, True),
        ("weights = mxfp4, activations = fp8", 200, False),
        ("weights : nvfp4 { arithmetic = fp8 }", 200, False),
        ("weights = mxfp4, activations = int8", 250, True),
        ("weights = bf16, activations = fp8", 100, False),
        ("weights = fp8, activations = nvfp4", 200, False),
    ],
)
def test_arithmetic_is_in_the_wider_format(toy, stated, peak, widened):
    quantized = toy(f"quantization {{ {stated} }}")
    assert quantized.arithmetic("weights") == (peak, widened)
    assert quantized.arithmetic("head") == quantized.arithmetic("kv_cache") == (100, False)


@pytest.mark.parametrize("stated", ["weights = fp8", "weights = nvfp4", "weights = int4, activations = fp8"])
def test_a_format_that_the_chip_lacks_computes_in_16_bits(toy, stated):
    assert toy(f"chip = a100_sxm_80gb, quantization {{ {stated} }}").arithmetic("weights") == (312, True)


def test_a_chip_without_fp4_widens_it_to_fp8(toy):
    stated = "chip.compute.fp4 = 0 TFLOP/s, quantization { weights = mxfp4, activations = fp8 }"
    assert toy(stated).arithmetic("weights") == (200, True)


def test_such_a_format_speeds_decoding_and_slows_prefill(toy):
    plain, narrow = (toy(f"chip = a100_sxm_80gb, engine = vllm, quantization.weights = {f}") for f in ("bf16", "fp8"))
    assert narrow.time(sequences=1, context=10) < plain.time(sequences=1, context=10)
    assert narrow.time(prefill=30_000, prompts=30, end=1000) > plain.time(prefill=30_000, prompts=30, end=1000)
