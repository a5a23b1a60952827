"""The catalogue of chips. Figures are checked against one another, and against the vendors' own sums."""

import re
from importlib.resources import files

import pytest
from pytest import approx

import infer
from infer.compiler.runtime.structure import split

SPECS = files("infer.specs")
FILES = [*SPECS.joinpath("chips").iterdir(), SPECS.joinpath("engines/compiled.infer")]
PROMISED = "a100_sxm_80gb h100_sxm h200_sxm b200 b300 gb200 gb300 l40s rtx_pro_6000 mi300x mi325x mi355x"


@pytest.mark.parametrize("path", sorted(FILES, key=str), ids=lambda path: path.name)
def test_each_file_compiles_alone(path):
    assert infer.load(path).compile().ok


def test_the_names_that_specs_rely_on_exist(chips):
    assert {*PROMISED.split(), "tpu_v5e", "wse_2", "wse_3"} <= set(chips)


def test_every_chip_has_a_source_and_every_price_a_date(chip_nodes):
    for name, chip in chip_nodes.items():
        assert chip.at("source"), name
        assert (chip.at("price") is None) == (chip.at("price_source") is None), name
        assert chip.at("price") is None or re.search(r"20\d\d-\d\d", chip.at("price_source")), name


def test_three_year_rentals_and_purchases_are_not_passed_off_as_on_demand(chip_nodes):
    for name, chip in chip_nodes.items():
        is_other = re.search("Three-year|four years|assumption", chip.at("price_source") or "")
        assert bool(is_other) == (chip.at("price_basis") != "on_demand"), name


def test_all_gpus_share_one_program(chip_nodes):
    shapes = {split(chip)[0] for name, chip in chip_nodes.items() if chip.kind.kind == "gpu" and name != "sn40l"}
    assert len(shapes) == 1


def test_no_peak_is_a_sparse_one_or_in_the_wrong_unit(chips):
    for name, chip in chips.items():
        # Halving the width doubles a dense peak, give or take the datasheet's rounding.
        assert chip.compute.fp8 <= 2.03 * chip.compute.bf16, name
        assert 0.3 < chip.compute.bf16 / chip.memory[0].bandwidth < 600, name
        assert all(link.bandwidth < chip.memory[0].bandwidth / 3 for link in chip.link), name


@pytest.mark.parametrize(("name", "cores", "lanes"), [("wse_2", 850_000, 4), ("wse_3", 900_000, 8)])
def test_a_wafers_peak_is_that_of_its_cores(chips, name, cores, lanes):
    assert chips[name].compute.bf16 == approx(cores * lanes * 2 * 1.1e9, rel=0.02)


def test_figures_that_were_once_another_products(chips):
    """The Server Edition's datasheet has 1597 GB/s, and a GB200's ConnectX-7 has 400 Gbit/s."""
    assert chips["rtx_pro_6000"].memory[0].bandwidth == 1597e9
    assert chips["gb200"].link[1].bandwidth == 400e9 / 8


@pytest.mark.parametrize(
    ("name", "values", "size"),
    [("q8_0", 32, 34), ("q5_0", 32, 22), ("q4_0", 32, 18)]
    + [(f"q{bits}_k", 256, size) for bits, size in {2: 84, 3: 110, 4: 144, 5: 176, 6: 210}.items()],
)
def test_gguf_formats_have_the_bytes_of_ggmls_blocks(name, values, size):
    assert infer.loads(f"assert {name}.bits * {values} + {name}.scale_bits == 8 * {size}").compile().ok


def test_a_v5e_has_the_scaling_books_critical_batch(chips):
    assert chips["tpu_v5e"].compute.bf16 / chips["tpu_v5e"].memory[0].bandwidth == approx(240, rel=0.01)


def serving(model, setup):
    return f"model = {model}, workload {{ input = 1000, output = 1000 }}, serve.batch = 1, {setup}"


@pytest.mark.parametrize(
    ("model", "shard", "speed"),
    [("llama_3_1_8b", "tensor = 8, pipeline = 16", 751), ("llama_3_1_70b", "tensor = 32, pipeline = 20", 250)],
)
def test_groq_in_september_2024(evaluate, model, shard, speed):
    """As Artificial Analysis measured it. The chip's `kernel_time` is fitted to these."""
    found = evaluate(
        serving(model, f"chip = groq_lpu, engine = groq, quantization.weights = int8, shard {{ {shard} }}")
    )
    assert found["speed"] == approx(speed, rel=0.15)


def test_an_sram_chip_alone_holds_no_model_and_without_a_price_has_no_cost(evaluate):
    groq = "chip = groq_lpu, quantization.weights = int8"
    assert not evaluate(serving("llama_3_1_8b", groq))["fits"]
    assert evaluate(serving("llama_3_1_8b", f"{groq}, shard {{ tensor = 8, pipeline = 16 }}"))["cost"] is None


def test_an_sn40l_spills_from_sram_through_hbm_to_ddr(evaluate):
    found = evaluate(serving("llama_3_1_70b", "chip = sn40l, engine = ideal, place.weights = [sram, hbm, ddr]"))
    # By hand. The cache's room in HBM is that of 2000 tokens, of which 1500 are read. No step reads the embedding.
    weights, sram, hbm = 141.107e9, 520 * 2**20, 64 * 2**30 - 2000 * 327_680
    every_weight = sram / 200e12 + hbm / 1.8e12 + (weights - sram - hbm) / 200e9
    assert found["decode_step"] == approx(every_weight * (1 - 2.101e9 / weights) + 1500 * 327_680 / 1.8e12, rel=1e-3)
