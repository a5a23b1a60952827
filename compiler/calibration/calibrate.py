"""Runs a calibration: the fit, its cross-validated errors, and how well each coefficient is determined."""

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from infer.compiler.calibration.cases import Case
from infer.compiler.calibration.coefficients import METRICS, Array, Coefficient, Owner, Predictor
from infer.compiler.calibration.fitting import OUTLIER, Fit, Fitter
from infer.compiler.questions.context import Progress, silent
from infer.compiler.runtime.evaluated import Points, evaluate_all
from infer.dsl.diagnostics import error

LEAVE_OUT = {"run": "runs", "series": "series", "model": "models", "chip": "chips"}
MAX_FOLDS = 10
IMPLAUSIBLE = 20.0
"""A TPOT or throughput that is off by this factor is a mistake in units or set-up. A TTFT may really be that late."""
_DETERMINED = 0.2


@attrs.frozen
class Error:
    """Absolute relative errors of one metric."""

    median: float
    p90: float
    runs: int


Errors = Mapping[str, Error]


@attrs.frozen
class Fitted:
    coefficient: Coefficient
    value: float
    certainty: float
    """One minus the ratio of its posterior to its prior standard deviation."""

    @property
    def is_determined(self) -> bool:
        return self.certainty >= _DETERMINED


@attrs.frozen(eq=False, kw_only=True)
class Findings:
    cases: Sequence[Case]
    fitted: tuple[Fitted, ...]
    before: Array
    after: Array
    left_out: Mapping[str, Array]
    """Like `before` and `after`: the logarithm of prediction over measurement, by case and metric."""
    warnings: tuple[str, ...]


def calibrate(cases: Sequence[Case], owner: Owner, leave_out: Sequence[str], progress: Progress = silent) -> Findings:
    progress("Compiling", 0, None)
    cases, warnings = _usable(cases)
    predictor = Predictor.of(cases, owner)
    if not predictor.coefficients:
        raise error("these runs' chips and engines have no coefficient to fit", help="name a real chip and engine")
    fitter = Fitter(predictor, cases)
    fit = fitter.fit(np.ones(len(cases), bool), on_step=lambda: progress("Fitting", 0, None))
    after = fitter.errors(fit.factors)
    left_out = {}
    for what in dict.fromkeys(leave_out):
        folds = _folds(cases, what)
        if folds.max() == 0:
            warnings.append(f"there is only one {what}, so none could be left out to check the fit")
        else:
            left_out[LEAVE_OUT[what]] = _cross_validated(fitter, fit, folds, progress, f"Leaving out {LEAVE_OUT[what]}")
    values = fitter.values(fit.factors)
    return Findings(
        cases=cases,
        fitted=tuple(map(Fitted, predictor.coefficients, values.tolist(), fit.certainty.tolist())),
        before=fitter.errors(fitter.prior),
        after=after,
        left_out=left_out,
        warnings=(*warnings, *_outlier_warnings(cases, after)),
    )


def summary(logs: Array) -> Errors:
    found = {}
    for name, column in zip(METRICS, logs.T, strict=True):
        errors = np.sort(np.abs(np.expm1(column[~np.isnan(column)])))
        if len(errors):
            found[name] = Error(float(np.median(errors)), float(errors[math.ceil(0.9 * len(errors)) - 1]), len(errors))
    return found


def _usable(cases: Sequence[Case]) -> tuple[list[Case], list[str]]:
    kept, warnings = [], []
    for case, result in zip(cases, evaluate_all([Points(case.node) for case in cases]), strict=True):
        problem = result.why(0) and f"the model says that it cannot run: {result.why(0)}"
        if case.node.at("engine.ideal") is True:
            problem = "its engine is a bound, not a server"
        for name in (name for name in METRICS if name in case.run.measured):
            ratio = case.run.measured[name] / float(result.raw(name)[0])
            if not problem and (ratio < 1 / IMPLAUSIBLE or (ratio > IMPLAUSIBLE and name != "ttft")):
                problem = f"its {name} is {ratio:.3g} times the model's; check its unit, chip and layout"
        if problem:
            warnings.append(f"{case.run.place}: left out: {problem}")
        else:
            kept.append(case)
    if not kept:
        raise error("no run can be used", help="; ".join(warnings[:3]) or "give a file with at least one run")
    return kept, warnings


def _folds(cases: Sequence[Case], what: str) -> np.ndarray:
    keys = [index if what == "run" else getattr(case, what) for index, case in enumerate(cases)]
    order = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    count = MAX_FOLDS if what in ("run", "series") else len(order)
    return np.array([order[key] % count for key in keys])


def _cross_validated(fitter: Fitter, whole: Fit, folds: np.ndarray, progress: Progress, task: str) -> Array:
    errors = np.empty_like(fitter.measured)
    for fold in range(folds.max() + 1):
        progress(task, fold, int(folds.max()) + 1)
        fit = fitter.fit(folds != fold, whole.slopes)
        errors[folds == fold] = fitter.errors(fit.factors)[folds == fold]
    return errors


def _outlier_warnings(cases: Sequence[Case], after: Array) -> Iterator[str]:
    for name, column in zip(METRICS, after.T, strict=True):
        far = [case.run.label for case, log in zip(cases, column, strict=True) if abs(log) > math.log(OUTLIER)]
        if far:
            some = ", ".join(far[:5]) + (f" and {len(far) - 5} more" if len(far) > 5 else "")
            yield f"the {name} of {some} is still more than {OUTLIER:g} times off, and hardly counted"
