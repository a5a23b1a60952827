"""For each file of runs: the errors on left-out runs, and how often they lie inside their intervals."""

from pathlib import Path

import attrs
import numpy as np

from infer.compiler.calibration.calibrate import Findings
from infer.compiler.calibration.coefficients import Owner
from infer.compiler.calibration.errors import summary
from infer.compiler.calibration.predictor import METRICS
from infer.compiler.calibration.residuals import coverage

_FOLDS = 5


@attrs.frozen
class Score:
    median: float
    p90: float
    inside: float
    """The share of runs inside the 80% interval, whose width was also found without that run's model."""
    width: float
    """The median of `high / low`."""


def by_file(findings: Findings, owner: Owner) -> dict[str, dict[str, Score]]:
    residuals, rows = findings.residuals(owner)
    models = [findings.cases[row].model for row in rows]
    fold_of = {model: str(index % _FOLDS) for index, model in enumerate(dict.fromkeys(models))}
    if len(fold_of) < 2 or not findings.left_out:
        return {}
    checked = {name: np.stack(found) for name, *found in coverage(residuals, [fold_of[model] for model in models])}
    checked["throughput"] = np.where(np.isnan(checked["offered"][0]), checked["throughput"], checked["offered"])
    files = np.array([Path(findings.cases[row].run.place.rpartition(":")[0]).name for row in rows])
    scores: dict[str, dict[str, Score]] = {}
    for file, own in {
        **{file: files == file for file in dict.fromkeys(files.tolist())},
        "all": np.ones(len(files), bool),
    }.items():
        errors = summary(residuals.errors[own])
        for name in METRICS:
            inside, widths = checked[name][:, own & ~np.isnan(checked[name][0])]
            if len(inside):
                median, p90 = (errors[name].median, errors[name].p90) if name in errors else (0.0, 0.0)
                scores.setdefault(file, {})[name] = Score(median, p90, inside.mean().item(), np.median(widths).item())
    return scores
