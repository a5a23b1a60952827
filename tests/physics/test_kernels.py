"""What each kind of chip takes for one kernel, in microseconds."""

import pytest

from infer.plugin import Kernel

# 3 us of reads and 4 us of arithmetic: 100 rows through 2M weights.
GEMM = {"category": "matmul", "flops": 4e8, "peak": 1e14, "bytes": 3e6, "bandwidth": 1e12, "bits": 16.0}
GEMM |= {"unpacked": 0.0, "rows": 100.0, "kernels": 3.0, "hidden": 4096.0, "depth": 1.0}
PACKED = "chip.unpack_read_efficiency = 0.5, engine.has_packed_gemv = true"
READS = {"flops": 0.0}
FP8, FP4 = {"peak": 2e14, "bytes": 0.0}, {"peak": 4e14, "bytes": 0.0}
ATTENTION, EXPERTS, NORM = ({"category": name} for name in ("attention", "experts", "elementwise"))


def causes(toy, **changes):
    time = toy.chip.kernel(Kernel(**GEMM | changes), toy.engine)
    return [1e6 * float(cause) for cause in (time.memory, time.compute, time.network, time.overhead)]


@pytest.mark.parametrize(
    ("members", "kernel", "expected"),
    [
        ("", {}, 4),
        ("chip.softness = 1", {}, 5),  # sqrt(3^2 + 4^2)
        ("chip.softness = 0.5", {}, 4.5),
        ("chip.kernel_time = 2 us", {}, 4 + 3 * 2),
        ("chip.kernel_time = 2 us, engine.kernel_factor = 1.5", {}, 4 + 3 * 2 * 1.5),
        ("chip { kernel_time = 2 us, port_overhead = 0.5 }", {}, 4 + 3 * 2 * 1.5),  # The GEMM itself is the maker's.
        ("chip.port_overhead = 0.5", ATTENTION, 4 * 1.5),
        ("chip.port_overhead = 0.5", ATTENTION | READS, 3 * 1.5),
        ("chip.port_overhead = 0.5", NORM, 3 * 1.5),
        ("chip { kernel_time = 2 us, port_overhead = 0.5 }, engine.is_native = true", ATTENTION, 4 + 3 * 2),
        ("chip.narrow_kernel_time = 2 us", {}, 4),
        ("chip.narrow_kernel_time = 2 us", FP8, 2 + 3 * 2),
        ("chip.narrow_kernel_time = 2 us", FP4, 1 + 3 * 2 * 2),
        ("chip.narrow_kernel_time = 2 us", FP4 | {"peak": 8e14}, 0.5 + 3 * 2 * 2),
        ("chip.memory_efficiency = 0.5", {}, 6),
        ("chip.memory_efficiency = 0.5", ATTENTION | READS, 3),
        ("chip.stream_efficiency = 0.25", NORM, 12),
        ("chip.compute_efficiency = 0.5", NORM, 4),
        ("chip.cache_efficiency = 0.6, chip.narrow_cache_efficiency = 0.5", ATTENTION, 5),
        ("chip.cache_efficiency = 0.6, chip.narrow_cache_efficiency = 0.5", ATTENTION | {"bits": 8.0}, 10),
        ("chip.cache_efficiency = 0.6, chip.narrow_cache_efficiency = 0.5", ATTENTION | {"bits": 4.0}, 10),
        ("chip.attention_efficiency = 0.5", ATTENTION, 8),
        ("chip.decode_attention_efficiency = 0.25", ATTENTION, 4),
        ("chip { attention_efficiency = 0.5, decode_attention_efficiency = 0.25 }", ATTENTION | {"rows": 1.0}, 32),
        ("engine.tile_rows = 25", {}, 4 * 3),
        ("engine.tile_rows = 200", READS, 3),
        ("engine.tile_rows = 25", EXPERTS, 4),
        ("engine.attention_factor = 2", ATTENTION, 8),
        ("engine.attention_factor = 2", ATTENTION | READS, 6),
        ("chip.compute_efficiency = 0.5", {}, 8),
        ("chip.narrow_efficiency = 0.8", {}, 4),
        ("chip.narrow_efficiency = 0.8", FP8, 2 * 1.25),
        ("chip.narrow_efficiency = 0.8", FP4, 1 * 1.5),
        ("chip.narrow_efficiency = 0.8", FP4 | {"peak": 8e14}, 0.5 * 2),  # Twice the peak is only 1.5 times as fast.
        ("chip.scaled_efficiency = 0.5", EXPERTS | FP8, 4),
        ("chip.scaled_efficiency = 0.5", EXPERTS | FP4, 1),
        ("chip.scaled_efficiency = 0.5", EXPERTS | FP8 | {"bits": 4.0}, 2),  # fp4 weights times fp8 activations.
        ("chip.scaled_efficiency = 0.5", FP8, 2),
        ("chip.unpack_efficiency = 0.5", {}, 4),
        ("chip.unpack_efficiency = 0.5", {"unpacked": 1.0}, 8),
        ("chip.expert_efficiency = 0.25", {}, 4),
        ("chip.expert_efficiency = 0.25", EXPERTS, 16),
        ("engine.expert_factor = 3, engine.matmul_factor = 2", EXPERTS, 12),
        ("engine.expert_factor = 3, engine.matmul_factor = 2", {}, 8),
        ("chip.idle_rows = 101", {}, 4 * (100 + 99) / 100),  # Tile padding.
        ("chip.idle_rows = 30", EXPERTS | {"rows": 3.0}, 4 * (3 + 15) / 3),
        ("chip.idle_rows = 26", EXPERTS | {"rows": 3.0, "unpacked": 1.0}, 4 * (3 + 4) / 3),
        ("chip { idle_rows = 90, expert_idle_rows = 30 }", EXPERTS | {"rows": 3.0}, 4 * (3 + 15) / 3),
        ("chip.expert_idle_rows = 30", {}, 4),
        ("engine.read_factor = 2", {}, 6),
        ("engine.read_factor = 2", ATTENTION | READS, 3),
        # A quarter of the silicon's peak is half of the halved one. Its fp4 peak is not halved, and is 4 times that.
        ("chip { accumulation_factor = 2, compute_efficiency = 0.25 }", {}, 8),
        ("chip { accumulation_factor = 2, compute_efficiency = 0.25 }", FP8, 4),
        ("chip { accumulation_factor = 2, attention_efficiency = 0.25 }", ATTENTION, 8),
        ("chip { accumulation_factor = 2, narrow_efficiency = 0.8 }", FP4 | {"peak": 8e14}, 0.5 * 1.5),
        ("chip { accumulation_factor = 2, compute_efficiency = 0.8, idle_weights = 1M }", {}, 4 * (2 + 1) / 2),
        ("chip.idle_rows = 50", EXPERTS | {"rows": 0.5}, 4),  # A GEMV has no tiles.
        ("chip { kernel_time = 2 us, kernel_growth = 0.5 }", {"rows": 16.0}, 4 + 3 * 2),
        ("chip { kernel_time = 2 us, kernel_growth = 0.5 }", NORM | {"rows": 48.0}, 4 + 3 * 2 * 1.25),
        ("chip { kernel_time = 2 us, kernel_growth = 0.5 }", {"rows": 4.0}, 4 + 3 * 2 * 0.7),
        ("chip { kernel_time = 2 us, kernel_growth = 0.25 }, engine.growth_factor = 2", {"rows": 4.0}, 4 + 3 * 2 * 0.7),
        ("chip { kernel_time = 2 us, kernel_growth = 0.5 }, engine.growth_factor = 9", {"rows": 4.0}, 4 + 3 * 2 * 0.4),
        ("chip { kernel_time = 2 us, kernel_growth = 0.5 }", ATTENTION, 4 + 3 * 2),
        ("chip.expert_read_efficiency = 0.5", EXPERTS, 6),
        ("chip.expert_read_efficiency = 0.5", {}, 4),
        ("chip.unpack_read_efficiency = 0.5", {"unpacked": 1.0}, 6),
        (PACKED, READS | {"unpacked": 1.0, "rows": 1.0}, 3),
        (PACKED, READS | {"unpacked": 1.0, "rows": 3.0}, 3 * 1.5),
        (PACKED, READS | EXPERTS | {"unpacked": 1.0, "rows": 1.0}, 6),
        ("chip { unpack_read_efficiency = 0.5, unpack_kernel_time = 2 us }", EXPERTS, 4),
        ("chip.unpack_kernel_time = 2 us", EXPERTS | {"unpacked": 1.0}, 4 + 3 * 2),
        ("chip.unpack_kernel_time = 2 us", {"unpacked": 1.0}, 4),
        ("engine.stream_factor = 2", NORM, 6),
        ("chip { compute_efficiency = 0.4, sustained_factor = 1.25 }", {}, 4 / 0.5),
        ("chip { attention_efficiency = 0.4, sustained_factor = 1.25 }", ATTENTION, 4 / 0.5),
        ("chip { attention_efficiency = 0.4, softmax_factor = 1.25 }", ATTENTION | {"rows": 2.0}, 4 / 0.5),
        ("chip { attention_efficiency = 0.4, softmax_factor = 1.25 }", ATTENTION | {"rows": 1.0}, 4 / 0.4),
        ("chip { attention_efficiency = 0.4, narrow_prefill_factor = 2 }", ATTENTION, 4 / 0.4),
        ("chip { attention_efficiency = 0.4, narrow_prefill_factor = 2 }", ATTENTION | {"bits": 8.0}, 4 / 0.8),
        ("chip { attention_efficiency = 0.4, narrow_decode_factor = 2 }", ATTENTION | {"bits": 8.0}, 4 / 0.4),
        (
            "chip { attention_efficiency = 0.4, narrow_decode_factor = 2 }",
            ATTENTION | {"bits": 8.0, "rows": 1.0},
            4 / 0.8,
        ),
        ("chip { attention_efficiency = 0.4, narrow_prefill_factor = 2 }", ATTENTION | {"bits": 4.0}, 4 / 0.4),
        ("chip.idle_weights = 1M", {}, 4 * (2 + 1) / 2),
        ("chip.idle_weights = 1M", EXPERTS, 4),
        ("chip.narrow_efficiency = 0.8", {"peak": 3e14, "bytes": 0.0}, 4 / 3 * 1.375),  # Between fp8 and fp4.
        # No factor takes a kernel past the datasheet.
        ("engine.matmul_factor = 0.5", {}, 4),
        ("engine.attention_factor = 0.5", ATTENTION | READS, 3),
    ],
)
def test_a_gpu(toy, members, kernel, expected):
    assert sum(causes(toy(members), **kernel)) == pytest.approx(expected)


def test_the_slower_of_reads_and_arithmetic_is_the_cause(toy):
    gpu = toy("chip.kernel_time = 1 us")
    assert causes(gpu) == pytest.approx([0, 4, 0, 3])
    assert causes(gpu, bytes=5e6) == pytest.approx([5, 0, 0, 3])


@pytest.mark.parametrize(
    ("members", "kernel", "expected"),
    [
        ("", {}, [0, 4, 0, 0]),
        ("", {"depth": 10.0}, [30, 0, 0, 0]),  # A layer has a tenth of the SRAM.
        ("", {"depth": 10.0, "bandwidth": 1e11}, [30 + 27, 0, 0, 0]),
        ("chip.kernel_time = 2 us, engine.kernel_factor = 1.5", {}, [0, 4, 0, 9]),
        ("chip.reduction_time = 1 us", {"hidden": 8192.0}, [0, 4, 6, 0]),
        # A row is 0.04 us at the peak. The first has a tenth of the cores, and 99 follow at a quarter of the peak.
        ("chip.compute_efficiency = 0.25", {"depth": 10.0, "bytes": 0.0}, [0, 0.04 * (10 + 99 * 4), 0, 0]),
        ("chip.compute_efficiency = 0.25", {}, [0, 0.04 * (1 + 99 * 4), 0, 0]),
        ("chip.compute_efficiency = 0.25", {"depth": 10.0, "bytes": 0.0, "rows": 1.0}, [0, 40, 0, 0]),
        ("chip.compute_efficiency = 0.25", ATTENTION, [0, 16, 0, 0]),
        ("chip { compute_efficiency = 0.25, width_exponent = 0.5 }", EXPERTS | {"hidden": 16384.0}, [0, 8, 0, 0]),
        ("engine { matmul_factor = 2, attention_factor = 3, expert_factor = 4 }", {}, [0, 8, 0, 0]),
        ("engine { matmul_factor = 2, attention_factor = 3, expert_factor = 4 }", ATTENTION, [0, 12, 0, 0]),
        ("engine { matmul_factor = 2, attention_factor = 3, expert_factor = 4 }", EXPERTS, [0, 16, 0, 0]),
        ("engine.matmul_factor = 0.5", {}, [0, 4, 0, 0]),
    ],
)
def test_a_wafer(toy, members, kernel, expected):
    assert causes(toy(f"chip = toy_wafer, {members}"), **kernel) == pytest.approx(expected)
