"""Residuals drawn from known normal distributions, whose 10th and 90th percentiles lie 1.282 deviations out."""

import csv

import numpy as np
from pytest import approx

import infer
from infer._api.calibration import calibrated
from infer.compiler.calibration.predictor import COLUMNS
from infer.compiler.calibration.residuals import FittedWidths, Residuals, coverage
from support import deployments

COUNT = 4000
STEP, OWN = np.random.default_rng(0).standard_normal((2, COUNT))
IS_ODD = np.arange(COUNT) % 2 == 1


def residuals(step, elasticity=1.0, **labels):
    """Measured steps take exp(step) times their prediction, and TTFT has a deviation of 0.3 of its own."""
    errors = np.full((COUNT, len(COLUMNS)), np.nan)
    errors[:, COLUMNS.index("tpot")] = -elasticity * step
    errors[:, COLUMNS.index("ttft")] = -(elasticity * step + 0.3 * OWN)
    same = {"engine": "vllm", "chip": "hopper", "regime": "dense", "series": np.arange(COUNT).astype(str)}
    same |= {"is_new_chip": False, "has_rounds": True, "has_one_round": False, **labels}
    return Residuals(
        errors=errors,
        elasticities=np.full(errors.shape, elasticity),
        acceptance=np.zeros(COUNT),
        **{name: np.broadcast_to(value, COUNT) for name, value in same.items()},
    )


def test_the_steps_width_is_what_is_left_once_the_queues_magnification_is_taken_out():
    widths = FittedWidths.of(residuals(0.05 + 0.1 * STEP, elasticity=2.0)).by_regime["vllm", "dense"]
    assert widths["step"] == approx((0.1282 - 0.05, 0.1282 + 0.05), rel=0.08)


def test_a_metrics_own_width_leaves_out_what_the_steps_explain():
    widths = FittedWidths.of(residuals(0.2 * STEP)).by_regime["vllm", "dense"]
    assert widths["ttft"] == approx((1.282 * 0.3, 1.282 * 0.3), rel=0.08)


def test_regimes_and_chips_each_get_their_own():
    step = np.where(IS_ODD, 0.2, 0.1) * STEP
    by_regime = FittedWidths.of(residuals(step, regime=np.where(IS_ODD, "moe", "dense"))).by_regime
    assert by_regime["vllm", "moe"]["step"].above == approx(2 * by_regime["vllm", "dense"]["step"].above, rel=0.1)
    by_chip = FittedWidths.of(residuals(step, chip=np.where(IS_ODD, "odd", "even"))).widenings["step_widening"]
    assert by_chip["odd"] == approx(2 * by_chip["even"], rel=0.1)


def test_a_bias_in_ttft_leaves_a_quarter_of_the_span_on_the_other_side():
    early = residuals(0.01 * STEP)
    early.errors[:, COLUMNS.index("ttft")] += 1.0
    fitted = FittedWidths.of(early)
    width = fitted.by_regime["vllm", "dense"]["ttft"].times(fitted.widenings["ttft_widening"]["hopper"])
    assert width == approx((1 + 1.282 * 0.3, (1 + 1.282 * 0.3) / 4), rel=0.05)


def test_a_family_with_few_series_is_widened():
    """Both have the same errors. One series raises the variance fourfold, and 2,000 hardly at all."""
    series = np.where(IS_ODD, "one", np.arange(COUNT).astype(str))
    fitted = FittedWidths.of(residuals(0.1 * STEP, chip=np.where(IS_ODD, "few", "many"), series=series))
    by_chip = fitted.widenings["step_widening"]
    assert by_chip["few"] == approx(2 * by_chip["many"], rel=0.05)


def test_left_out_chips_leave_the_widths_of_measured_chips_alone_and_get_wider_ones():
    runs = residuals(np.where(IS_ODD, 0.3, 0.1) * STEP, is_new_chip=IS_ODD)
    below, above = FittedWidths.of(runs).sides("tpot", runs)
    assert (below + above)[:2] / 2 == approx([0.1282, np.hypot(0.1282, 0.07)], rel=0.05)


def test_a_regime_with_few_series_borrows_all_runs_but_their_furthest():
    """4% lie beyond 1.751 deviations on each side. Its own three series happen to have no error."""
    is_few = np.arange(COUNT) < 30
    series = np.where(is_few, np.arange(COUNT) % 3, np.arange(COUNT)).astype(str)
    runs = residuals(0.1 * STEP * ~is_few, regime=np.where(is_few, "static", "dense"), series=series)
    widths = FittedWidths.of(runs).by_regime["vllm", "static"]["step"]
    # They count for 3 of 9 in the mixture, so 6% of the others are left on each side: 1.555 deviations.
    assert widths == approx((0.1555, 0.1555), rel=0.06)


def test_runs_without_a_first_round_are_held_to_the_dense_regimes_late_side():
    runs = residuals(0.001 * STEP, regime=np.where(IS_ODD, "moe", "dense"), has_rounds=np.arange(COUNT) > 1)
    runs.errors[IS_ODD, COLUMNS.index("ttft")] *= 3
    _, above = FittedWidths.of(runs).sides("ttft", runs)
    assert above[:4] == approx(1.282 * np.array([0.3, 0.3, 0.3, 0.9]), rel=0.08)


def test_four_runs_in_five_lie_inside_intervals_that_did_not_see_them():
    inside = {name: found for name, found, _ in coverage(residuals(0.1 * STEP), IS_ODD.astype(str).tolist())}
    assert (inside["tpot"].mean(), inside["ttft"].mean()) == approx((0.8, 0.8), abs=0.02)


def test_a_fit_of_the_families_writes_evidence_that_gives_intervals(tmp_path):
    grid = [(chip, clients) for chip in ("h100_sxm", "h200_sxm") for clients in range(1, 41)]
    block = "deployment d{} {{ model = llama_3_1_8b, chip = {}, workload.concurrency = {}\n"
    block += "workload {{ input = 500, output = 99 }} }}\n"
    truth = deployments("".join(block.format(index, *point) for index, point in enumerate(grid))).values()
    with (tmp_path / "runs.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["model", "engine", "input_tokens", "output_tokens", "chip", "concurrency", "tpot_ms"])
        for point, found, noise in zip(grid, truth, STEP, strict=False):
            table.writerow(["llama_3_1_8b", "vllm", 500, 99, *point, 1e3 * found["tpot"] * np.exp(0.1 * noise)])
    text = calibrated([tmp_path / "runs.csv"], None, None, None, ["run"], families=True).text
    own = "deployment it : d0 { chip.evidence = hopper.evidence, engine = vllm_fitted }"
    low, high = infer.loads(text + block.format(0, *grid[9]) + own).compile().intervals["it"]["tpot"]
    # Two series are few, so the interval leaves out 4% on each side, and not 10%.
    assert np.log(high / low) == approx(2 * 1.751 * 0.1, rel=0.15)
