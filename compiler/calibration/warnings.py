"""What a user should know before trusting a fit."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from infer.compiler.calibration.cases import Case
from infer.compiler.calibration.errors import summary
from infer.compiler.calibration.fitting import OUTLIER
from infer.compiler.calibration.predictor import METRICS, Array

_PLAUSIBLE = {"tpot": (1 / 1.7, 2.5), "throughput": (1 / 2.5, 1.7), "ttft": (1 / 5, 5.0)}
"""Measurement over the catalogue's prediction. About 1% of published runs are over 2.5 times from its TPOT, and steps
that are 1.7 times as fast mostly outrun the chip's datasheet."""
_UNMET = {"tpot": 0.2, "throughput": 0.2, "ttft": 0.4}
"""Median errors that are worse, after a fit, than the catalogue's on a model that it has not seen."""
_NOTICEABLE = 0.005


def about_the_fit(
    cases: Sequence[Case], before: Array, after: Array, left_out: Mapping[str, Array], is_users: bool
) -> Iterator[str]:
    """From the logarithms of prediction over measurement, by case and column."""
    yield from _outliers(cases, after)
    yield from _regressions(before, after, left_out)
    if is_users:
        yield from _mismatches(before, after)


def _outliers(cases: Sequence[Case], after: Array) -> Iterator[str]:
    for name, column in zip(METRICS, after.T, strict=False):
        far = [case.run.label for case, log in zip(cases, column, strict=True) if abs(log) > math.log(OUTLIER)]
        if far:
            some = ", ".join(far[:5]) + (f" and {len(far) - 5} more" if len(far) > 5 else "")
            yield f"the {name} of {some} is still more than {OUTLIER:g} times off, and hardly counted"


def _mismatches(before: Array, after: Array) -> Iterator[str]:
    """Signs that a user's runs are not of the deployments that their files describe."""
    advice = "check the runs' units, chips, layouts and formats"
    for name, column in zip(METRICS, before.T, strict=False):
        logs = column[np.isfinite(column)]
        least, most = _PLAUSIBLE.get(name, (0, math.inf))
        if len(logs) and not least <= (ratio := math.exp(-np.median(logs))) <= most:
            cause = "was the server overloaded or cold? If not, " if name == "ttft" and ratio > 1 else ""
            yield f"the measured {name} is typically {float(f'{ratio:.2g}'):g} times the catalogue's; {cause}{advice}"
    for name, now in summary(after).items():
        if name in _UNMET and now.median > _UNMET[name]:
            error = f"{min(now.median, 99):.0%}"
            yield f"the fit cannot meet these runs: their {name} is still off by a median of {error}; {advice}"


def _regressions(before: Array, after: Array, left_out: Mapping[str, Array]) -> Iterator[str]:
    stages = {"the fitted runs": after} | {f"left-out {what}": logs for what, logs in left_out.items()}
    earlier = summary(before)
    for stage, logs in stages.items():
        for name, now in summary(logs).items():
            if now.median > earlier[name].median + _NOTICEABLE:
                change = f"from {min(earlier[name].median, 99):.1%} to {min(now.median, 99):.1%}"
                yield f"the median error in {name} on {stage} got worse, {change}; check the runs or add more"
