"""The typical and the large error of each metric, over some runs."""

import math
from collections.abc import Mapping

import attrs
import numpy as np

from infer.compiler.calibration.predictor import METRICS, Array


@attrs.frozen
class Error:
    """Absolute relative errors of one metric."""

    median: float
    p90: float
    runs: int


Errors = Mapping[str, Error]


def summary(logs: Array) -> Errors:
    found = {}
    for name, column in zip(METRICS, logs.T, strict=False):
        errors = np.sort(np.abs(np.expm1(column[~np.isnan(column)])))
        if len(errors):
            found[name] = Error(float(np.median(errors)), float(errors[math.ceil(0.9 * len(errors)) - 1]), len(errors))
    return found
