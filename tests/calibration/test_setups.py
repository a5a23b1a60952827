"""A user's runs are trusted for the setup that they measured, and move little else."""

import pytest
from pytest import approx

import infer
from support import run

HEADER = "model,chip,engine,tensor,input_tokens,output_tokens,concurrency,ttft_ms,tpot_ms\n"
SPEC = """
chip owned : h100_sxm { price = 1 USD/h }
model tuned : llama_3_1_8b { }
deployment same {
  model = llama_3_1_8b, chip = h100_sxm, engine = vllm
  workload { input = 1000, output = 200, concurrency = 16 }
}
deployment renamed : same { model = tuned, chip = owned }
deployment other_model : same { model = llama_3_1_70b, shard.tensor = 4 }
deployment other_engine : same { engine = sglang }
deployment other_chip : same { chip = h200_sxm }
"""
# As release 0.1 wrote it, shortened.
OF_0_1 = """
chip h100_sxm : h100_sxm {
  memory_efficiency = 60 %
  engine = vllm
  evidence { runs = 5, chips = "h100_sxm" }
}
engine vllm : vllm {
  step_time = 1 ms
  evidence { runs = 5, chips = "h100_sxm", left_out = "runs", tpot = 2.0 %, tpot_p90 = 4.0 % }
}
"""


def compiled(preamble=""):
    return infer.loads(preamble + SPEC).compile()


def measured(tmp_path, *factors):
    """A run of `same` for each pair of factors on its predicted TTFT and TPOT."""
    found = compiled().deployments["same"]
    times = (f"{1e3 * ttft * found['ttft']},{1e3 * tpot * found['tpot']}" for ttft, tpot in factors)
    rows = (f"llama_3_1_8b,h100_sxm,vllm,1,{1000 + index},200,16,{own}\n" for index, own in enumerate(times))
    (tmp_path / "runs.csv").write_text(HEADER + "".join(rows))
    return tmp_path / "runs.csv"


def width(results, name):
    low, high = results.intervals[name]["tpot"]
    return high / low


@pytest.mark.parametrize(("ttft", "tpot"), [(1.0, 0.65), (0.6, 1.0), (3.0, 1.0), (2.5, 2.5)])
def test_one_run_is_met_and_moves_less_the_further_a_setup_is_from_it(tmp_path, ttft, tpot):
    before, after = compiled(), compiled(infer.calibrate(measured(tmp_path, (ttft, tpot))).text)
    moved = {
        name: {metric: after.deployments[name][metric] / found[metric] for metric in ("ttft", "tpot")}
        for name, found in before.deployments.items()
    }
    assert moved["same"] == moved["renamed"] == approx({"ttft": ttft, "tpot": tpot}, rel=0.08)
    assert moved["other_chip"] == {"ttft": 1, "tpot": 1}
    if tpot != 1:
        assert abs(moved["other_engine"]["tpot"] - 1) < abs(moved["other_model"]["tpot"] - 1) < abs(tpot - 1) / 2


def test_one_run_claims_no_left_out_errors_and_leaves_other_chips_theirs(tmp_path):
    before, after = compiled(), compiled(infer.calibrate(measured(tmp_path, (1.0, 0.7))).text)
    assert after.errors["same"] is None
    assert after.errors["other_chip"] == before.errors["other_chip"] is not None


def test_runs_that_agree_narrow_their_own_interval_and_runs_that_scatter_widen_it(tmp_path):
    agreeing, scattered = (
        compiled(infer.calibrate(measured(tmp_path, *((1.0, tpot) for tpot in tpots))).text)
        for tpots in ((1.2, 1.22, 1.18, 1.21, 1.19), (0.6, 0.8, 1.0, 1.3, 1.7))
    )
    assert width(agreeing, "same") < width(compiled(), "same") < width(scattered, "same")
    assert width(agreeing, "other_model") == approx(width(compiled(), "other_model"), rel=0.01)
    assert agreeing.errors["same"]["tpot"]["median"] < 0.03


def test_the_larger_one_runs_correction_the_less_it_narrows_the_interval(tmp_path):
    near, far = (compiled(infer.calibrate(measured(tmp_path, (each, each))).text) for each in (1.05, 4.0))
    assert width(near, "same") < width(compiled(), "same") < width(far, "same")


def test_repeats_of_a_run_do_not_vouch_for_one_another(tmp_path):
    path = measured(tmp_path, (1.3, 1.3))
    once = compiled(infer.calibrate(path).text)
    path.write_text(path.read_text() + 3 * path.read_text().removeprefix(HEADER))
    repeated = infer.calibrate(path)
    assert not repeated.left_out
    assert "there is only one run, with its repeats" in repeated.warnings[0]
    assert width(compiled(repeated.text), "same") == approx(width(once, "same"), rel=0.02)


@pytest.mark.parametrize(
    ("factors", "warning"),
    [
        ([(4.0, 4.0)], "the measured tpot is typically 4 times the catalogue's"),
        ([(1.0, 0.5)], "the measured tpot is typically 0.5 times"),
        ([(150.0, 1.0)], "the measured ttft is typically 150 times the catalogue's; was the server overloaded"),
        ([(1.0, 0.6), (1.0, 1.7)], "the fit cannot meet these runs: their tpot is still off"),
    ],
)
def test_runs_that_may_be_of_another_deployment_get_a_warning(tmp_path, factors, warning):
    assert any(warning in each for each in infer.calibrate(measured(tmp_path, *factors)).warnings)


def test_a_tail_or_an_energy_in_a_wrong_unit_moves_nothing(tmp_path):
    path = measured(tmp_path, (1.1, 1.1))
    plain = infer.calibrate(path)
    header, row = path.read_text().splitlines()
    path.write_text(f"{header},tpot_p99_ms,joules_per_output_token\n{row},0.012,300\n")  # Seconds and millijoules.
    odd = infer.calibrate(path)
    assert odd.text == plain.text
    assert sum("is not used" in warning for warning in odd.warnings) == 2


def test_the_file_leaves_unmoved_coefficients_to_later_catalogues(tmp_path):
    assert "link_softness" not in infer.calibrate(measured(tmp_path, (1.0, 1.2))).text  # One chip uses no link.


def test_runs_without_tpot_do_not_narrow_its_interval(tmp_path):
    path = measured(tmp_path, *[(2.0, 1.0)] * 5)
    path.write_text("".join(line.rpartition(",")[0] + "\n" for line in path.read_text().splitlines()))
    assert width(compiled(infer.calibrate(path).text), "same") > width(compiled(), "same")


def test_calibrating_again_keeps_earlier_coefficients_and_setups(tmp_path):
    earlier = OF_0_1.replace("memory_efficiency = 60 %", "link_efficiency = 30 %")
    earlier = earlier.replace('"h100_sxm" }', '"h100_sxm", setup old { engine = "sglang" } }', 1)
    (tmp_path / "first.infer").write_text(earlier)
    again = infer.calibrate(measured(tmp_path, (1.0, 1.2)), spec=tmp_path / "first.infer")
    assert "link_efficiency = 30 %" in again.text
    assert "setup old" in again.text
    assert "rests on the spec's own `engine vllm`" in str(again.warnings)


@pytest.mark.parametrize(
    ("row", "moved"),
    [("llama_3_1_70b,h100_sxm,vllm,4", "other_model"), ("llama_3_1_8b,h200_sxm,vllm,1", "other_chip")],
)
def test_later_runs_of_another_setup_leave_an_earlier_one_as_it_was_measured(tmp_path, row, moved):
    path, fit = measured(tmp_path, (1.0, 1.5), (1.0, 1.45)), tmp_path / "fit.infer"
    fit.write_text(infer.calibrate(path).text)
    before, tpot = compiled(fit.read_text()), 0.7 * compiled().deployments[moved]["tpot"]
    path.write_text(f"{HEADER}{row},1000,200,16,,{1e3 * tpot}\n")
    assert "no longer holds" not in run("calibrate", path, "--spec", fit, "-o", fit).stderr
    after = compiled(fit.read_text())
    assert after.deployments[moved]["tpot"] == approx(tpot, rel=0.05)
    assert after.deployments["same"] == before.deployments["same"]
    assert (after.intervals["same"], after.errors["same"]) == (before.intervals["same"], before.errors["same"])
    assert "`vllm_llama_3_1_8b` on `h100_sxm`" in run("calibrate", path, "-o", fit).stderr


def test_a_left_out_error_that_got_worse_is_a_warning(tmp_path):
    """Each of the two runs draws the fit away from the other."""
    warnings = infer.calibrate(measured(tmp_path, (1.0, 1.15), (1.0, 0.87))).warnings
    assert any("error in tpot on left-out runs got worse" in warning for warning in warnings)


def test_the_report_lists_what_moved_whether_or_not_it_is_determined(tmp_path):
    path = measured(tmp_path, (1.0, 0.65))
    report = run("calibrate", path, "-o", tmp_path / "fit.infer", "--format", "markdown").stdout.replace("\\", "")
    moved = [found for found in infer.calibrate(path).coefficients if abs(found.after / found.before - 1) > 0.05]
    assert not all(found.determined for found in moved)
    assert all(f"| {found.block} | {found.name} |" in " ".join(report.split()) for found in moved)


def test_calibrating_again_from_an_earlier_file_counts_its_factors_once(tmp_path):
    path = measured(tmp_path, (1.0, 1.5))
    (tmp_path / "first.infer").write_text(infer.calibrate(path).text)
    again = compiled(infer.calibrate(path, spec=tmp_path / "first.infer").text)
    assert again.deployments["same"]["tpot"] == approx(1.5 * compiled().deployments["same"]["tpot"], rel=0.02)


def test_a_file_of_the_first_release_sets_its_coefficients_and_keeps_an_interval():
    stated = "deployment it : same { chip.memory_efficiency = 60 %, engine.step_time = 1 ms }"
    results = compiled(OF_0_1)
    assert results.deployments["same"] == infer.loads(SPEC + stated).compile().deployments["it"]
    assert results.errors["same"]["tpot"] == approx({"median": 0.02, "p90": 0.04})
    assert width(results, "same") > 1


def test_an_open_runs_throughput_sets_the_width_of_its_interval_and_nothing_else(tmp_path):
    header = "model,chip,engine,input_tokens,output_tokens,request_rate,tpot_ms,output_tokens_per_s\n"
    rows = (f"llama_3_1_8b,h100_sxm,vllm,1000,200,{rate},8,{0.85 * 200 * rate}\n" for rate in (1, 2, 3))
    (tmp_path / "runs.csv").write_text(header + "".join(rows))
    calibration = infer.calibrate(tmp_path / "runs.csv")
    found = infer.loads(f"{calibration.text}{SPEC}deployment it : same {{ workload.rate = 2 req/s }}").compile(
        only="it"
    )
    assert list(calibration.after) == ["tpot"]
    assert found.intervals["it"]["throughput"][0] < 0.9 * 400
    assert found.intervals["it"]["cost"] == (found.deployments["it"]["cost"],) * 2


def test_a_faster_copy_of_a_calibrated_chip_does_not_get_its_narrower_interval(tmp_path):
    text = infer.calibrate(measured(tmp_path, *[(1.0, 1.0)] * 4)).text
    faster = "deployment faster : same { chip.memory.hbm.bandwidth = 8 TB/s }\n"
    before, after = compiled(faster), compiled(text + faster)
    assert width(after, "renamed") < width(before, "renamed") < width(before, "faster")
    assert width(after, "faster") == approx(width(before, "faster"), rel=0.01)


def test_a_server_that_kept_up_with_more_than_the_models_capacity_raises_it(tmp_path):
    """The first run is the model's with steps at 0.7 times their length. The second server was overloaded."""

    def at(rate, preamble="", members=""):
        it = f"deployment it : same {{ workload {{ concurrency = none, rate = {rate} req/s }}\n{members} }}"
        return infer.loads(preamble + SPEC + it).compile(only="it").deployments["it"]

    capacity = 1 / at(1)["utilization"]
    faster = at(1.1 * capacity, members="engine.slowdown = 0.7")
    runs = [(1.1 * capacity, 1e3 * faster["ttft"], 1e3 * faster["tpot"]), (1.8 * capacity, 60_000, 300)]
    rows = "".join(f"llama_3_1_8b,h100_sxm,vllm,1,1000,200,{rate},{ttft},{tpot}\n" for rate, ttft, tpot in runs)
    (tmp_path / "runs.csv").write_text(HEADER.replace("concurrency", "request_rate") + rows)
    found = infer.calibrate(tmp_path / "runs.csv")
    assert found.runs == 1 and any("runs.csv:3: left out" in warning for warning in found.warnings)
    assert 1 / at(1, found.text)["utilization"] == approx(capacity / 0.7, rel=0.05)
