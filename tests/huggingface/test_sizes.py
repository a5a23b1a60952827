"""Exact sizes of real models, imported and in the catalogue. The expected values are what transformers builds."""

import csv
import json
import re
from importlib import resources

import pytest
from model_sizes import sizes

import infer
from support import reference

FILES = {file.name: file.read_text() for file in (resources.files("infer") / "specs" / "models").iterdir()}
DECLARED = [found for text in FILES.values() for found in re.findall(r'^model (\w+).*\n  source = "(.*)"', text, re.M)]


@pytest.mark.parametrize("name", sorted(FILES))
def test_each_file_of_the_catalogue_stands_alone_and_gives_its_sources(name):
    infer.loads(FILES[name])
    assert len(re.findall("^model ", FILES[name], re.M)) == FILES[name].count('  source = "https://') > 0


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("llama_3_3_70b", [70_553_706_496, 70_553_706_496, 335_544_320, 10_737_418_240]),
        ("mixtral_8x7b", [46_702_792_704, 12_879_925_248, 134_217_728, 4_294_967_296]),
        ("llama_4_maverick", [400_711_848_960, 17_184_691_200, 201_326_592, 2_818_572_288]),
        ("gpt_oss_120b", [116_829_156_672, 5_711_982_912, 42_467_328, 1_212_678_144]),
        ("deepseek_v3_2", [671_877_929_216, 38_403_807_488, 87_949_312, 2_814_377_984]),
        ("deepseek_v4_flash", [284_332_230_231, 13_799_622_231, 12_681_216, 231_079_936]),
        ("minimax_m3", [426_174_565_632, 25_962_466_560, 140_771_328, 4_504_682_496]),
        ("qwen3_next_80b_a3b", [79_674_391_296, 3_874_929_408, 64_684_032, 844_824_576]),
        ("nemotron_3_nano", [31_577_937_344, 3_580_073_408, 31_256_576, 226_291_712]),
    ],
)
def test_catalogue_sizes(model, expected):
    assert sizes(model) == expected


def test_published_configs_and_their_entries_in_the_catalogue():
    by_repo = {source.rpartition("/")[2]: name for name, source in DECLARED}
    with reference("models", "truth.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    compared = 0
    for row in rows:
        config = json.dumps(str(reference("models", "configs", row["file"])))
        found = sizes("m", f"model m : huggingface {{ config = {config} }}")
        keys = ("parameters", "active_parameters", "kv_bytes_at_1k", "kv_bytes_at_32k")
        assert found == [int(row[key] or size) for key, size in zip(keys, found, strict=True)], row["file"]
        if entry := by_repo.get(row["file"].removesuffix(".json").partition("--")[2].removeprefix("Meta-")):
            assert sizes(entry) == found, entry
            compared += 1
    assert compared >= 45


def test_an_entry_of_the_catalogue_has_the_family_that_its_config_is_imported_with():
    configs = {file.stem.partition("--")[2]: file for file in reference("models", "configs").iterdir()}
    lines = [
        f"model m{name} : huggingface {{ config = {json.dumps(str(config))} }}\nassert m{name}.family == {name}.family"
        for name, source in DECLARED
        if (config := configs.get(source.rpartition("/")[2]))
    ]
    checked = infer.loads("\n".join(lines)).compile().asserts
    assert len(checked) >= 40 and [check for check in checked if not check.holds] == []
