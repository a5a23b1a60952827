"""Specs, saved files and plugins of 0.1 go on working. No number here depends on a fitted coefficient."""

import json

import pytest

import infer
from infer._api.runs.reading import read_runs
from infer._api.spec import registry
from infer.plugin import Shard, Workload
from support import DENSE, run


@pytest.mark.parametrize("name", ["language", "names"])
def test_a_spec_compiles_and_its_assertions_hold(fixtures, name):
    result = run("compile", fixtures / f"{name}.infer")
    assert result.exit_code == 0, result.output


def test_a_table_reads_the_specs_own_names(fixtures):
    rows = json.loads(run("compile", fixtures / "names.infer", "--format", "json").stdout)["tables"]["vision"]["rows"]
    columns = ("workload.input", "hit_rate", "chip == stock", "chip == attainment", "twice")
    assert [rows[1][column] for column in columns] == [300, 0.25, False, True, 600]
    assert [rows[2][column] for column in columns] == [900, 0.25, True, False, 1800]


def test_a_calibration_file_sets_its_coefficients(fixtures):
    text = (fixtures / "calibrated.infer").read_text(encoding="utf-8")
    stated = next(line.split("#")[0].split("=")[1] for line in text.splitlines() if " kernel_time =" in line)
    spec = infer.loads(f"{text}{DENSE}assert base.chip.kernel_time == {stated}")
    assert [assertion.holds for assertion in spec.compile().asserts] == [True]


@pytest.mark.parametrize("after", ["changed.json", "dense.infer"])
def test_saved_results_open(fixtures, after):
    result = run("diff", fixtures / "dense.json", fixtures / after)
    assert result.exit_code in (0, 1), result.output
    assert after == "dense.infer" or "shard.tensor" in result.output


def test_outside_kinds_give_their_own_figures(fixtures, outside):
    results = infer.load(fixtures / "outside.infer", plugins=[outside]).compile()
    assert [assertion.holds for assertion in results.asserts] == [True] * 4


def test_an_outside_policy_is_simulated(fixtures, outside):
    simulation = infer.load(fixtures / "outside.infer", set={"tariff": "none"}, plugins=[outside]).simulate(
        "all", requests=100
    )
    assert simulation.classes["all"].tpot.mean == pytest.approx(simulation.estimates["tpot"], rel=0.01)


def test_an_outside_exporter(outside):
    assert infer.loads(DENSE, plugins=[outside]).export("base", to="llama_cpp") == "base continuous 16 8\n"


def test_an_outside_reader(outside, tmp_path):
    (tmp_path / "laps.json").write_text('{"laps": [[1, 10.0], [8, 12.5]]}')
    runs = read_runs([tmp_path / "laps.json"], registry(outside)).runs
    assert [found.measured["tpot"] for found in runs] == pytest.approx([0.01, 0.0125])


def test_a_constructor_fills_in_what_a_spec_would():
    workload = Workload(input=100.0, output=10.0)
    assert (workload.spread, workload.concurrency, workload.rate, Shard().tensor) == (0, 0, None, 1)
    engine = infer.plugin.Engine()
    assert (engine.reserved_memory, engine.step_time, engine.mixes_prefill, engine.ideal) == (2**28, 2e-4, 1, 0)
